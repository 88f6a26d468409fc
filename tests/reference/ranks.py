"""Each value's level among its column's quantiles."""

import numpy as np


def ranks(X, quantiles, levels):
    result = np.empty(X.shape)
    for j, (values, knots) in enumerate(zip(X.T, quantiles.T, strict=True)):
        from_below = np.interp(values, knots, levels)
        from_above = np.interp(-values, -knots[::-1], levels[::-1])
        result[:, j] = (from_below + from_above) / 2
    return np.where(quantiles[0] >= X, 0, np.where(quantiles[-1] <= X, 1, result))
