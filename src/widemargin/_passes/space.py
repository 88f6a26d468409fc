"""What the driver needs to know about a model. Costs are counted in multiply-adds."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.linalg import lapack

from .._core import reduced
from .._typing import Floats
from .loss import Columns, Query
from .rows import Pools

Preconditioner = Callable[[Floats], Floats]  # multiplies by an estimate of the inverse Hessian


class ActiveRows(NamedTuple):
    """A sample of some machines' active rows, as `sample_active` draws it.

    Machine j's Hessian is the penalty's plus ``sum_i values[i, j] u_i u_i'`` over the pools' rows,
    where u_i is the coordinates of row i, followed by a 1.
    """

    pools: Pools
    columns: Any  # the space's, as `Rows.share` gives them
    query: Query
    shares: Floats  # of each machine's active rows, that the sample has


class Gram:
    """A symmetric matrix, of which only the upper triangle counts and only that is pickled."""

    def __init__(self, matrix: Floats) -> None:
        self.matrix = matrix

    def __add__(self, other: "Gram") -> "Gram":
        with np.errstate(over="ignore", invalid="ignore"):  # its factorisation reports an overflow
            return Gram(self.matrix + other.matrix)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack_gram, (len(self.matrix), lapack.dtrttp(self.matrix.T, "L")[0])


def _unpack_gram(order: int, packed: Floats) -> Gram:
    return Gram(lapack.dtpttr(order, packed, "L")[0].T)


class Space(Protocol):
    """Coordinates w in which a model's penalty is ``|w|^2 / 2``. They never leave the driver.

    A point is `size` coordinates followed by the intercept, which is not penalised.
    """

    columns: Columns
    size: int
    has_intercept: bool  # if not, the intercept stays zero
    allows_float32: bool

    def leading(self, size: int) -> "Space":
        """The space of the first coordinates, or all of it if those matter no more than others."""

    def coefficients(self, coordinates: Floats) -> Floats:
        """The coefficients of the columns, for coordinates along the last axis."""

    def gradients(self, sums: Floats) -> Floats:
        """The transpose of `coefficients`: from sums of columns to sums of coordinates."""

    def row_cost(self, n_machines: int) -> float:
        """What a row costs in a pass."""

    def hessian_costs(self, size: int) -> tuple[float, float]:
        """What a Hessian of this size costs for each row, and apart from its rows."""

    def hessian_sizes(self) -> list[int]:
        """The numbers of leading coordinates for which a Hessian can be made, ascending."""

    def preconditioners(
        self, active: ActiveRows, size: int, deadline: float
    ) -> list[Preconditioner] | None:
        """Each machine's, or None at the deadline. Later coordinates get only a diagonal."""


def _divide(factor: Floats, size: int, rest: Floats, gradient: Floats) -> Floats:
    # At a tiny C the factor and the gradient are both tiny, and their products would underflow.
    unit = math.ldexp(1, math.frexp(np.abs(gradient).max())[1] - 1)
    leading = np.append(gradient[:size], gradient[-1]) / unit
    for transposed in (True, False):
        leading = reduced.solve_triangular(factor, leading, transposed, 1)
    return np.concatenate([unit * leading[:size], gradient[size:-1] / rest, unit * leading[size:]])


def invert_hessian(
    gram: Floats, size: int, rest: Floats, rounding: float, n_threads: int
) -> Preconditioner:
    """The inverse of the penalty's Hessian plus a Gram matrix, which is overwritten.

    `gram` is that of the first `size` coordinates and the intercept, padded to `padded_order`.
    Its diagonal is raised by the share `rounding`, to cover the errors of its entries. `rest` is
    the diagonal of the Gram matrix of the other coordinates.
    """
    penalty = np.ones(len(gram))
    penalty[size] = gram[size, size] == 0  # if no row is active, any positive number serves
    np.fill_diagonal(gram, gram.diagonal() * (1 + rounding) + penalty)
    return partial(_divide, reduced.factor_hessian(gram, n_threads), size, 1 + rest)
