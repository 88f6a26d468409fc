"""A row's kernel values against the basis, computed and used without ever being stored."""

from collections.abc import Iterator
from typing import Any

import scipy.sparse as sp

from .._checks.foreign import like, namespace_of, to_host
from .._core import reduced
from .._core.kernel import Samples
from .._core.runtime import instruction_set, note_route
from .._kernel.kernels import Kernel, survey_rows
from .._passes.loss import Query, packed_sums
from .._typing import Data, Floats, Indices, Matrix

# A device holds about this many kernel values at a time.
_DEVICE_VALUES = 1 << 25


def device_values(
    kernel: Kernel, vectors: Matrix, X: Data, rows: Indices, dtype: Any
) -> Iterator[tuple[slice, Any]]:
    """Slices of `rows`, and their kernel values against the vectors, on the device of X."""
    note_route("device/kernel values")
    xp = namespace_of(X)
    basis = like(vectors.toarray() if sp.issparse(vectors) else vectors, X, xp.float64)
    step = _DEVICE_VALUES // max(vectors.shape) + 1
    for start in range(0, len(rows), step):
        part = slice(start, min(start + step, len(rows)))
        chosen = xp.take(X, like(rows[part], X), axis=0)
        yield part, kernel.array_values(xp, xp.astype(chosen, xp.float64), basis, dtype)


class KernelColumns:
    """The `Columns` of a reduced machine. Only the kernel and the vectors travel to a worker."""

    def __init__(self, kernel: Kernel, vectors: Matrix) -> None:
        self.kernel, self.vectors = kernel, vectors
        self._encoded: dict[tuple[str, bool], Samples | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.kernel, self.vectors)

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
        samples = self.samples(query.float32)
        return reduced.pass_scores(samples, X, rows, query.coef, query.intercept, n_threads)

    def sums(
        self, X: Data, rows: Indices, query: Query, targets: Floats, costs: Floats, n_threads: int
    ) -> Floats:
        epsilon = query.loss.epsilon
        if (xp := namespace_of(X)) is None:
            model = self.samples(query.float32), X, rows, query.coef, query.intercept
            return reduced.pass_sums(*model, targets, costs, epsilon, n_threads)
        total, wanted, prices = 0.0, like(targets, X), like(costs, X)
        for part, values, scores in self._on_device(X, rows, query):
            total += packed_sums(xp, values, scores, wanted[part, :], prices[part, :], epsilon)
        return to_host(total)
