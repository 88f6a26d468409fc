"""Linear machines on few, long rows, solved in the span of those rows.

With XX' = LL', the rows of L pose the same L2 problem with only as many features as rows, and its
weights u give v = X' L'^-1 u. That solution is then the start of a fit on X, which certifies it.
So an inaccurate L can only cost time.
"""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpotrf

from .._core.lockstep import score_by_weights
from .._typing import Array, Floats, Matrix

# Dense rows are wide from this many features per row, and this many entries in all.
_WIDE, _LEAST_ENTRIES = 4, 100_000
# XX' is formed this many columns at a time, which bounds the float64 copy of X.
_BLOCK = 32
# This share of its diagonal is added to XX'. That gives an empty or repeated row a feature of its
# own, of the size of the rounding.
_SHIFT = 1e-13
# A tenth of the squared pivots must keep this share of their diagonal entries. A timestamp, or a
# fill value in most rows, leaves less.
_LEAST_PIVOT = 1e-9


def is_wide(X: Matrix) -> bool:
    return isinstance(X, np.ndarray) and X.shape[1] >= _WIDE * len(X) and X.size >= _LEAST_ENTRIES


def span_epochs(n_rows: int, n_machines: int) -> int:
    """The epochs of coordinate descent that take as long as XX', as measured on images."""
    return int((200 + n_rows) / (13 + 7 * n_machines))


def rows_in_span(X: Array, n_threads: int) -> Floats | None:
    """L, or None if rounding leaves too little of XX'."""
    products = np.zeros((len(X), len(X)))
    for first in range(0, len(X), _BLOCK):
        block = np.ascontiguousarray(X[first : first + _BLOCK].T, np.float64)
        scores, is_finite = score_by_weights(X[first:], block, np.zeros(block.shape[1]), n_threads)
        if not is_finite:
            return None
        products[first:, first : first + _BLOCK] = scores
    squares = products.diagonal().copy()
    products.flat[:: len(X) + 1] += _SHIFT * np.where(squares > 0, squares, squares.max())
    upper, failure = dpotrf(products.T, overwrite_a=True)
    is_resolved = upper.diagonal() ** 2 > _LEAST_PIVOT * squares
    return None if failure or is_resolved.mean() < 0.1 else np.ascontiguousarray(upper.T)


def weights_from_span(X: Array, lower: Floats, weights: Floats, n_threads: int) -> Floats:
    shares = np.ascontiguousarray(solve_triangular(lower, weights, trans="T", lower=True))
    return score_by_weights(X.T, shares, np.zeros(shares.shape[1]), n_threads)[0]
