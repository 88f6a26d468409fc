"""The chunks of a Dask array as blocks of rows. This module is imported only for such an array.

With `dask.distributed` the checked blocks are persisted, so each stays on its worker, and a pass
sends only its task there. Everything is kept as a graph and nothing is scattered, so the scheduler
can compute again whatever a lost worker held. Other schedulers read the chunks anew for each pass,
and so never hold all of them.
"""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp

from .._base.lazy import whole_rows
from .._checks.data import check_matrix, check_weights
from .._checks.foreign import is_dask
from .._typing import Data, Floats, Matrix
from .rows import Block, Result, Task, stored_per_row

# The results of this many blocks are added in one task. The order of the sum is thus fixed.
_FAN_IN = 16


def with_known_rows(X: Data) -> Data:
    """X in chunks of whole rows, whose sizes are known."""
    return whole_rows(X.copy().compute_chunk_sizes() if np.isnan(X.shape).any() else X)


def chunks_beside(values: Data, X: Data, name: str) -> list[Any]:
    """Delayed chunks of an array with an entry per row of X, cut where X is cut."""
    if hasattr(values, "to_dask_array"):
        values = values.to_dask_array(lengths=True)
    if is_dask(values):
        values = with_known_rows(values)
    elif not sp.issparse(values):
        values = np.asarray(values)
    if values.shape[:1] != X.shape[:1]:
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: X has {X.shape[0]}, and {name} "
            f"has the shape {values.shape}."
        )
    chunks = (X.chunks[0], *values.shape[1:])
    if is_dask(values):
        return list(values.rechunk(chunks).to_delayed().ravel())
    values = sp.csr_array(values) if sp.issparse(values) else values
    return list(da.from_array(values, chunks, name=False, asarray=False).to_delayed().ravel())


def _checked_block(
    X: Data, y: Data, weights: Data, offset: int, read_y: Callable[..., Matrix]
) -> Block:
    X = check_matrix(X, sparse=True)
    if weights is not None:  # the extra 1 allows a chunk whose weights are all zero
        weights = check_weights(np.append(weights, 1), X.shape[0] + 1)[:-1]
    return Block(X, read_y(y, X.shape[0]), weights, offset, 0, X.shape[0])


def _run(function: Callable[..., Result], block: Block, *arguments: Any) -> Result:
    return function(*arguments, block, 1)  # Dask supplies the threads


def _add(*terms: Floats) -> Floats:
    return sum(terms[1:], terms[0])


def _stored_values(block: Block, n_threads: int) -> float:
    return stored_per_row(block.X) * block.stop


def _current_client() -> Any:
    """The `distributed` client that computes Dask's graphs, or None for another scheduler."""
    owner = getattr(dask.base.get_scheduler(), "__self__", None)
    return owner if hasattr(owner, "scheduler_info") else None


class _Opaque:
    """A value in a graph, which Dask must neither search for collections nor hash."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _unwrap(opaque: _Opaque) -> Any:
    return opaque.value


def _delayed_value(value: Any) -> Any:
    return dask.delayed(_unwrap, pure=False)(_Opaque(value))


class DaskRows:
    """The rows of a Dask array. `read_y(chunk, n_rows)` checks and converts a chunk of y."""

    def __init__(self, X: Data, y: list[Any], weights: Data, read_y: Callable[..., Matrix]) -> None:
        self.n_rows, self._client = int(X.shape[0]), _current_client()
        if weights is not None and np.ndim(weights) == 0:
            weights = da.full(self.n_rows, weights, chunks=X.chunks[:1])
        weights = [None] * len(y) if weights is None else chunks_beside(weights, X, "sample_weight")
        offsets, reader = np.cumsum([0, *X.chunks[0]]).tolist(), _delayed_value(read_y)
        self._blocks = [
            dask.delayed(_checked_block, pure=False)(chunk, y[i], weights[i], offsets[i], reader)
            for i, chunk in enumerate(X.to_delayed().ravel())
            if X.chunks[0][i]
        ]
        if self._client is not None:
            self._blocks = list(dask.persist(*self._blocks))
        self.row_values = sum(self.map(_stored_values)) / self.n_rows

    def share(self, value: Any) -> Any:
        shared = _delayed_value(value)
        return shared if self._client is None else shared.persist()

    def _results(self, task: Task[Result]) -> list[Any]:
        function, given = (task.func, task.args) if isinstance(task, partial) else (task, ())
        # Each argument is one node of the graph, so a worker receives it once for all its blocks.
        arguments = [
            each if dask.is_dask_collection(each) else _delayed_value(each) for each in given
        ]
        return [dask.delayed(_run, pure=False)(function, each, *arguments) for each in self._blocks]

    def map(self, task: Task[Result]) -> list[Result]:
        return list(dask.compute(*self._results(task)))

    def total(self, task: Task[Floats], deadline: float = math.inf) -> Floats | None:
        if time.monotonic() >= deadline:
            return None
        terms, add = self._results(task), dask.delayed(_add, pure=False)
        while len(terms) > 1:
            terms = [add(*terms[i : i + _FAN_IN]) for i in range(0, len(terms), _FAN_IN)]
        if self._client is None or deadline == math.inf:
            return terms[0].compute()
        future = self._client.compute(terms[0])
        try:
            return future.result(max(deadline - time.monotonic(), 1e-3))
        except TimeoutError:
            return None
        finally:
            future.cancel()
