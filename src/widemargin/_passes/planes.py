"""Linear machines for the driver. A row's columns are its features, and a constant for the bias."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from .._core.reduced import padded_order
from .._core.runtime import note_route
from .._typing import Floats, Indices, Matrix
from .loss import N_TOTALS, Query, packed_sums
from .rows import Pool
from .space import ActiveRows, Gram, Preconditioner, invert_hessian

# Dense rows are converted to float64 about this many values at a time.
_PIECE_VALUES = 1 << 18
# A Hessian is whole up to the first order, and only a diagonal beyond the second. Between them, it
# is whole once the passes that it would save cost more than it does.
_ALWAYS_HESSIAN, _MOST_HESSIAN = 1024, 8192
# What a stored value and a machine's score cost in a pass, which is bound by memory.
_VALUE_COST, _SCORE_COST = 100, 1000
# The share of the Gram matrix's diagonal that goes into a diagonal preconditioner. All of it would
# overrate the frequent words of a text.
_DIAGONAL_SHARE = 0.01


@dataclass(frozen=True)
class FeatureColumns:
    """The `Columns` of a linear machine."""

    bias: float

    def _pieces(self, X: Matrix, rows: Indices) -> Iterator[tuple[slice, Matrix]]:
        step = len(rows) if sp.issparse(X) else _PIECE_VALUES // X.shape[1] + 1
        for start in range(0, len(rows), step):
            own = rows[part := slice(start, start + step)]
            if len(own) == X.shape[0]:
                yield part, X.astype(np.float64, copy=False)
            else:
                is_run = own[-1] - own[0] == len(own) - 1
                chosen = X[own[0] : own[-1] + 1] if is_run else X[own]
                yield part, chosen.astype(np.float64, copy=False)

    def _scores(self, X: Matrix, query: Query) -> Floats:
        return X @ query.coef[:, :-1].T + self.bias * query.coef[:, -1]

    def scores(self, X: Matrix, rows: Indices, query: Query, n_threads: int) -> Floats:
        return np.concatenate([self._scores(piece, query) for _, piece in self._pieces(X, rows)])

    def sums(
        self, X: Matrix, rows: Indices, query: Query, targets: Floats, costs: Floats, n_threads: int
    ) -> Floats:
        total: Any = 0.0
        with np.errstate(over="ignore", invalid="ignore"):  # the driver reports an overflow
            for part, piece in self._pieces(X, rows):
                terms = targets[part], costs[part], query.loss.epsilon
                total += packed_sums(np, piece, self._scores(piece, query), *terms)
        return np.insert(total, -N_TOTALS, self.bias * total[..., -N_TOTALS], axis=-1)

    def _with_bias(self, X: Matrix) -> Matrix:
        constant = np.full((X.shape[0], 1), self.bias)
        if not sp.issparse(X):
            return np.hstack([X, constant])
        # A pool's two index arrays may differ in type, which SciPy's conversions refuse.
        X = sp.csr_array((X.data, X.indices, X.indptr), X.shape)
        return sp.hstack([X, sp.csr_array(constant)], format="csr")

    def grams(self, pool: Pool, n_threads: int) -> list[Gram]:
        """For each machine, the weighted Gram matrix of the columns of the pool's rows."""
        X, multipliers = pool.X, pool.values
        grams = np.zeros((multipliers.shape[1], X.shape[1] + 1, X.shape[1] + 1))
        for gram, each in zip(grams, multipliers.T, strict=True):
            rows = np.flatnonzero(each)
            for part, piece in self._pieces(X, rows) if len(rows) else ():
                scaled = self._with_bias(piece) * np.sqrt(each[rows[part], None])
                with np.errstate(over="ignore", invalid="ignore"):
                    gram += (scaled.T @ scaled).toarray() if sp.issparse(X) else scaled.T @ scaled
        return list(map(Gram, grams))

    def diagonals(self, pool: Pool, n_threads: int) -> Floats:
        """The diagonals of `grams`."""
        with np.errstate(over="ignore"):
            return (self._with_bias(pool.X) ** 2).T.dot(pool.values).T


@dataclass
class PlaneSpace:
    """The `Space` of a linear machine, whose coordinates are its weights and its bias."""

    columns: Any  # its `FeatureColumns`
    size: int
    row_values: float
    n_threads: int
    has_intercept: bool = False
    allows_float32: bool = False

    def leading(self, size: int) -> Self:
        return self

    def coefficients(self, coordinates: Floats) -> Floats:
        return coordinates

    def gradients(self, sums: Floats) -> Floats:
        return sums

    def row_cost(self, n_machines: int) -> float:
        return _VALUE_COST * self.row_values + _SCORE_COST * n_machines

    def hessian_costs(self, size: int) -> tuple[float, float]:
        return 2 * self.row_cost(1) + 2 * size * self.row_values, size**3

    def hessian_sizes(self) -> list[int]:
        return [0] * (self.size > _ALWAYS_HESSIAN) + [self.size] * (self.size <= _MOST_HESSIAN)

    def preconditioners(
        self, active: ActiveRows, size: int, deadline: float
    ) -> list[Preconditioner] | None:
        note_route("planes/Hessian" if size else "planes/diagonal")
        totals = active.pools.total(
            self.columns.grams if size else self.columns.diagonals, deadline
        )
        if totals is None:
            return None
        found, padding = [], (0, padded_order(size + 1) - size)
        for total in totals:
            gram, rest = (
                (total.matrix, np.empty(0)) if size else (np.empty((0, 0)), _DIAGONAL_SHARE * total)
            )
            found.append(invert_hessian(np.pad(gram, padding), size, rest, 0.0, self.n_threads))
        return found
