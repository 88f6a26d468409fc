"""Scaling a regression target."""

from typing import Any

import numpy as np
from sklearn.preprocessing import RobustScaler, StandardScaler

from .._typing import Floats

# y has outliers if its standard deviation is this many times the range between these percentiles.
_OUTLYING, _PERCENTILES = 3.0, (5.0, 95.0)
# `RobustScaler` takes a far smaller range for a constant.
_LEAST_RANGE = 1e-12


def target_scaler(y: Floats) -> Any:
    """The transformer that gives the bulk of y a standard deviation of about 1.

    Dividing by a standard deviation that a few wild values make up would put all the other targets
    inside the tube, and the model would be a constant.
    """
    low, high = np.percentile(y, _PERCENTILES)
    if y.std() / _OUTLYING > high - low > _LEAST_RANGE:
        return RobustScaler(quantile_range=_PERCENTILES, unit_variance=True)
    return StandardScaler()


def target_units(y: Floats) -> tuple[float, float]:
    """The centre that `target_scaler` subtracts, and the spread by which it then divides."""
    if isinstance(scaler := target_scaler(y), StandardScaler):  # whose own checks are slow
        return y.mean(), y.std() or 1
    scaler.fit(y[:, None])
    return scaler.center_[0], scaler.scale_[0]
