"""Linear machines on few, long rows, solved in the span of those rows.

With XX' = LL', the rows of L pose the same L2 problem with only as many features as rows, and its
weights u give v = X' L'^-1 u. That solution is then the start of a fit on X, which certifies it.
So an inaccurate L can only cost time.
"""

import numpy as np

from .._base.limits import Control
from .._core.lockstep import score_by_weights
from .._core.reduced import factor_hessian, padded_order, solve_triangular
from .._typing import Array, Floats, Matrix

# Dense rows are wide from this many features per row, and this many entries in all.
_WIDE, _LEAST_ENTRIES = 4, 100_000
# Two float64 matrices of the size of XX' may take this many bytes, or as many as X.
_LEAST_BYTES = 128 << 20
# XX' is formed this many columns at a time, which bounds the float64 copy of X.
_BLOCK = 32
# This share of its diagonal is added to XX'. That gives an empty or repeated row a feature of its
# own, of the size of the rounding.
_SHIFT = 1e-13
# A tenth of the squared pivots must keep this share of their diagonal entries. A timestamp, or a
# fill value in most rows, leaves less.
_LEAST_PIVOT = 1e-9


def is_wide(X: Matrix) -> bool:
    if not isinstance(X, np.ndarray) or X.shape[1] < _WIDE * len(X) or X.size < _LEAST_ENTRIES:
        return False
    return 16 * len(X) ** 2 <= max(X.nbytes, _LEAST_BYTES)


def span_epochs(n_rows: int, n_machines: int) -> int:
    """The epochs of coordinate descent that take as long as XX', as measured on images."""
    return int((200 + n_rows) / (13 + 7 * n_machines))


def factor_products(X: Array, control: Control) -> Floats | None:
    """L', padded. It is None if rounding leaves too little of XX', or if the time runs out."""
    n, order = len(X), padded_order(len(X))
    products = np.eye(order)
    for first in range(0, n, _BLOCK):
        if control.seconds_left() <= 0:
            return None
        block = np.ascontiguousarray(X[first : first + _BLOCK].T, np.float64)
        width = block.shape[1]
        scores, is_finite = score_by_weights(X[first:], block, np.zeros(width), control.n_threads)
        if not is_finite:
            return None
        products[first : first + width, first:n] = scores.T
    squares = products.diagonal()[:n].copy()
    products[range(n), range(n)] += _SHIFT * np.where(squares > 0, squares, squares.max())
    try:
        factor = factor_hessian(products, control.n_threads)
    except ValueError:  # XX' has underflowed or overflowed
        return None
    factor[np.tri(order, k=-1, dtype=bool)] = 0  # the factorisation leaves scratch values there
    is_resolved = factor.diagonal()[:n] ** 2 > _LEAST_PIVOT * squares
    return factor if squares.any() and is_resolved.mean() >= 0.1 else None


def weights_from_span(X: Array, factor: Floats, weights: Floats, n_threads: int) -> Floats:
    shares = np.ascontiguousarray(solve_triangular(factor, weights.T, False, n_threads).T)
    return score_by_weights(X.T, shares, np.zeros(shares.shape[1]), n_threads)[0]
