"""A row's kernel values against the basis, as the passes compute and use them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._checks.foreign import like, namespace_of, to_host
from .._checks.sparse import dense
from .._core import reduced
from .._core.kernel import Samples
from .._core.runtime import instruction_set, note_route
from .._kernel.basis import basis_vectors
from .._kernel.kernels import Kernel, survey_rows
from .._passes.loss import Query, packed_sums
from .._typing import Data, Floats, Indices, Matrix

# A vector is left out if the others explain all but this share of its k(z, z).
LEAST_SHARE = 2.0**-40
# A device holds about this many kernel values at a time.
_DEVICE_VALUES = 1 << 25


def device_values(
    kernel: Kernel, vectors: Matrix, X: Data, rows: Indices, dtype: Any
) -> Iterator[tuple[slice, Any]]:
    """Slices of `rows`, and their kernel values against the vectors, on the device of X."""
    note_route("device/kernel values")
    xp = namespace_of(X)
    basis = like(dense(vectors), X, xp.float64)
    step = _DEVICE_VALUES // max(vectors.shape) + 1
    for start in range(0, len(rows), step):
        part = slice(start, min(start + step, len(rows)))
        chosen = xp.take(X, like(rows[part], X), axis=0)
        yield part, kernel.array_values(xp, xp.astype(chosen, xp.float64), basis, dtype)


class KernelColumns:
    """The `Columns` of a reduced machine. Only the kernel and the vectors travel to a worker.

    If `is_stored`, each X that its methods are given holds the `values` of the rows.
    """

    def __init__(
        self, kernel: Kernel, vectors: Matrix, factor: Floats | None = None, is_stored: bool = False
    ) -> None:
        self.kernel, self.vectors, self._factor, self.is_stored = kernel, vectors, factor, is_stored
        self._leading: KernelColumns | None = None
        self._encoded: dict[tuple[str, bool], Samples | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.kernel, self.vectors)

    def factor(self, n_threads: int) -> Floats:
        """R, for vectors that are in its order. It is large, so a worker computes its own."""
        if self._factor is None:
            samples = self.samples(False)
            self._factor = reduced.factor_basis(samples, LEAST_SHARE, math.inf, n_threads, True)[0]
        return self._factor

    def leading(self, size: int) -> "KernelColumns":
        """The columns of the first vectors."""
        if size >= self.vectors.shape[0]:
            return self
        if self._leading is None or self._leading.vectors.shape[0] != size:
            vectors = basis_vectors(self.vectors, np.arange(size))
            self._leading = KernelColumns(self.kernel, vectors, self._factor, self.is_stored)
        return self._leading

    def encoded(self, float32: bool) -> Samples | None:
        """The vectors in this precision, or None if it cannot hold their kernel values."""
        key = (instruction_set(), float32)
        if key not in self._encoded:
            samples = survey_rows(self.vectors, self.kernel.name, 1).encoded(
                self.kernel, float32, False
            )
            self._encoded[key] = samples and samples.store(1)
        return self._encoded[key]

    def samples(self, float32: bool) -> Samples:
        samples = self.encoded(float32) or self.encoded(False)
        assert samples is not None
        return samples

    def values(self, X: Matrix, n_threads: int) -> Floats:
        """The kernel values of all these rows, in float64."""
        return reduced.basis_values(self.samples(False), X, n_threads)

    def _on_device(self, X: Data, rows: Indices, query: Query) -> Iterator[tuple[slice, Any, Any]]:
        """Slices of `rows`, with their kernel values and scores."""
        xp = namespace_of(X)
        dtype = xp.float32 if query.float32 else xp.float64
        coef, intercept = like(query.coef.T, X, dtype), like(query.intercept, X)
        for part, values in device_values(self.kernel, self.vectors, X, rows, dtype):
            yield part, values, xp.astype(values @ coef, xp.float64) + intercept

    def scores(self, X: Data, rows: Indices, query: Query, n_threads: int) -> Floats:
        if (xp := namespace_of(X)) is not None:
            return to_host(xp.concat([scores for *_, scores in self._on_device(X, rows, query)]))
        model = self.samples(query.float32), X, rows, query.coef, query.intercept
        return reduced.pass_scores(*model, n_threads, self.is_stored)

    def sums(
        self, X: Data, rows: Indices, query: Query, targets: Floats, costs: Floats, n_threads: int
    ) -> Floats:
        epsilon = query.loss.epsilon
        if (xp := namespace_of(X)) is None:
            model = self.samples(query.float32), X, rows, query.coef, query.intercept
            return reduced.pass_sums(*model, targets, costs, epsilon, n_threads, self.is_stored)
        total, wanted, prices = 0.0, like(targets, X), like(costs, X)
        for part, values, scores in self._on_device(X, rows, query):
            total += packed_sums(xp, values, scores, wanted[part, :], prices[part, :], epsilon)
        return to_host(total)
