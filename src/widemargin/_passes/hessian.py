"""From a Gram matrix of the active rows to a preconditioner."""

from functools import partial

import numpy as np

from .._core import reduced
from .._typing import Floats
from .descent import Preconditioner


def _divide(factor: Floats, gradient: Floats) -> Floats:
    halfway = reduced.solve_triangular(factor, gradient, True, 1)
    return reduced.solve_triangular(factor, halfway, False, 1)


def invert_hessian(gram: Floats, size: int, rounding: float, n_threads: int) -> Preconditioner:
    """The inverse of a Gram matrix plus the penalty's Hessian. It overwrites the matrix.

    `gram` is padded to `padded_order(size + 1)`, and has the intercept at position `size`. Its
    diagonal is raised by the share `rounding`, to cover the errors of its entries.
    """
    penalty = np.ones(len(gram))
    penalty[size] = gram[size, size] == 0  # if no row is active, any positive number serves
    np.fill_diagonal(gram, gram.diagonal() * (1 + rounding) + penalty)
    return partial(_divide, reduced.factor_hessian(gram, n_threads))
