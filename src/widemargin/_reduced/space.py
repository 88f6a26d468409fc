"""The coordinates of a reduced machine: w = R a, where K = R'R is the basis's kernel matrix.

K is often singular, or singular to rounding. Its factorisation therefore takes the vectors in the
order of how much each adds to the span of those before it, and stops when the rest add nothing that
float64 can resolve. Those keep a coefficient of zero, and cost nothing in a pass.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from .._base.limits import Control
from .._core import reduced
from .._core.runtime import note_route
from .._kernel.basis import basis_vectors
from .._kernel.kernels import Kernel
from .._passes.driver import Minimum
from .._passes.loss import SquaredLoss
from .._passes.sources import Source
from .._passes.space import ActiveRows, Preconditioner, invert_hessian
from .._passes.survey import mean_diagonal
from .._typing import Floats, Indices
from .basis import Basis
from .columns import LEAST_SHARE, KernelColumns
from .grams import FLOAT32_GRAM_ERROR, sum_grams

# What remains of a vector is uncertain by about this share.
_SHARE_ROUNDING = 2.0**-50
# Float32 is tried only if every vector that is kept has at least this share unexplained. The
# features' errors are those of the kernel values, divided by the square root of such a share.
_LEAST_FLOAT32_SHARE = 1e-6
# The kernel's function and its sums cost as much as this many features, and a stored value of a
# sparse row costs as much as this many.
_FUNCTION_COST, _SPARSE_COST = 16, 3
# A Hessian may cover only the first half, quarter and so on of the coordinates, down to this many.
# The pivoting has put those first in which the rows vary most.
_LEAST_HESSIAN = 500
# It covers at most this many. Making it takes two and a half square matrices, beside R.
_MOST_HESSIAN, _HESSIAN_SQUARES = 10_000, 2.5


def require_memory(n_vectors: int) -> None:
    """Raise `MemoryError` at once if the system would refuse what a fit on this basis needs."""
    n_bytes = 8 * int(n_vectors**2 + _HESSIAN_SQUARES * min(n_vectors, _MOST_HESSIAN) ** 2)
    try:
        np.empty(n_bytes, np.uint8)  # its pages are never touched
    except (MemoryError, ValueError):
        raise MemoryError(
            f"A basis of {n_vectors:,} vectors needs {n_bytes / 2**20:,.0f} MB of working memory, "
            "which could not be allocated. Lower n_basis."
        ) from None


@dataclass
class KernelSpace:
    """The `Space` of a reduced machine."""

    columns: Any  # the `KernelColumns` of the vectors that are kept, in the order of R
    factor: Floats
    size: int
    allows_float32: bool
    row_values: float
    n_threads: int
    has_intercept: bool = True

    def leading(self, size: int) -> Self:
        return replace(self, columns=self.columns.leading(size), size=min(size, self.size))

    def coefficients(self, coordinates: Floats) -> Floats:
        return reduced.solve_triangular(self.factor, coordinates, False, self.n_threads)

    def gradients(self, sums: Floats) -> Floats:
        return reduced.solve_triangular(self.factor, sums, True, self.n_threads)

    def row_cost(self, n_machines: int) -> float:
        per_value = _SPARSE_COST if sp.issparse(self.columns.vectors) else 1
        return self.size * (per_value * self.row_values + _FUNCTION_COST + 2 * n_machines)

    def hessian_costs(self, size: int) -> tuple[float, float]:
        return size**2 + self.row_cost(1), size**3

    def hessian_sizes(self) -> list[int]:
        halves = (self.size >> n for n in range(self.size.bit_length(), 0, -1))
        sizes = [*(size for size in halves if size >= _LEAST_HESSIAN), self.size]
        return [size for size in sizes if size <= _MOST_HESSIAN]

    @cached_property
    def _mean_squares(self) -> Floats:
        """Of each coordinate, over the basis vectors. Theirs are the columns of R."""
        R = self.factor[: self.size, : self.size]
        return np.einsum("ij,ij->i", R, R) / self.size

    def preconditioners(
        self, active: ActiveRows, size: int, deadline: float
    ) -> list[Preconditioner] | None:
        if size < self.size:
            note_route("passes/partial Hessian")
        if (sums := sum_grams(active, size, deadline)) is None:
            return None
        rest = self._mean_squares[size:] if size < self.size else np.empty(0)
        options = FLOAT32_GRAM_ERROR * sums.float32, self.n_threads
        # Each matrix is freed as soon as it has been factored.
        found = [
            invert_hessian(sums.grams.pop(0).matrix, size, total * rest, *options)
            for total in sums.totals
        ]
        return [found[place] for place in sums.places]


class Span(NamedTuple):
    """The part of a basis that a fit uses."""

    space: KernelSpace
    kept: Indices  # the vectors, in the order of the space's columns
    # The most that any other vector may add to their span, as a squared length in feature space.
    left_out: float
    is_cut_short: bool  # by the time limit
    lengths: Floats  # sqrt(k(z, z)) of the vectors that are kept
    mean_diagonal: float  # of k(x, x) over the rows

    def hidden_gaps(
        self, coef: Floats, found: Minimum, loss: SquaredLoss, source: Source
    ) -> Floats:
        """An estimate of each machine's relative gap that float64 cannot show. It has two parts.

        A vector that was left out could lower the loss of a row near it by the share
        ``2 cost left_out``. And an error e in the score of a row x, which is a roundoff of the sum
        of its terms, moves the dual point's w by up to ``2 cost e sqrt(k(x, x))``.
        """
        with np.errstate(all="ignore"):
            length, total_cost = np.sqrt(self.mean_diagonal), source.total_costs(loss)
            sizes = length * (np.abs(coef) * self.lengths).sum(axis=1) + np.abs(found.points[:, -1])
            moves = 2 * total_cost * length * np.finfo(float).eps * sizes
            gaps = 2 * total_cost / source.n_weighted * self.left_out + moves**2 / found.objective
        return np.where(found.objective > 0, np.nan_to_num(gaps, nan=1), 0)


def span_of(basis: Basis, kernel: Kernel, source: Source, control: Control) -> Span:
    """Factor the basis's kernel matrix."""
    samples = KernelColumns(kernel, basis.vectors).samples(False)
    factor, rank, order, diagonal, remaining = reduced.factor_basis(
        samples, LEAST_SHARE, control.seconds_left(), control.n_threads
    )
    rest, whole = remaining[rank:], diagonal[rank:]
    left_out = float(np.maximum(rest, _SHARE_ROUNDING * whole).max(initial=0))
    if kernel.is_linear and rank >= basis.vectors.shape[1]:
        left_out = 0.0  # the span is everything
    is_cut_short = bool((rest > np.maximum(LEAST_SHARE * whole, np.finfo(float).tiny)).any())
    if not rank:  # every kernel value is zero, so any factor leaves the coefficient at zero
        factor[0, 0] = remaining[0] = diagonal[0] = rank = 1
    columns = KernelColumns(kernel, basis_vectors(basis.vectors, order[:rank]), factor)
    is_resolved = (remaining[:rank] >= _LEAST_FLOAT32_SHARE * diagonal[:rank]).all()
    allows_float32 = bool(is_resolved) and columns.encoded(True) is not None
    space = KernelSpace(columns, factor, rank, allows_float32, basis.row_values, control.n_threads)
    sizes = np.sqrt(diagonal[:rank]), mean_diagonal(source.rows, kernel, source.weight)
    return Span(space, order[:rank], left_out, is_cut_short, *sizes)
