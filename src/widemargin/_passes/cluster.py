"""The chunks of a Dask array as blocks of rows. This module is imported only for such an array.

With `dask.distributed` the checked blocks are persisted, and each task is pinned to the worker that
holds its block. Left to itself, the scheduler would copy blocks to whichever worker is idle for a
moment. If a worker is lost, the scheduler computes its blocks again from their graph, and the pass
starts over. Other schedulers read the chunks anew for each pass, and so never hold all of them.
"""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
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
# While a pass runs, the workers are counted this often.
_WATCH_SECONDS = 0.5
# A worker that holds more than this multiple of its share of the rows gives blocks to others, once.
_MOST_LOAD = 1.1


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


def _weight_chunks(weights: Data, X: Data) -> list[Any]:
    """Delayed chunks of `sample_weight`, or None for each chunk of X if there are no weights."""
    if weights is None:
        return [None] * X.numblocks[0]
    if np.ndim(weights) == 0:
        weights = da.full(X.shape[0], check_weights(weights, 1)[0], chunks=X.chunks[:1])
    elif not dask.is_dask_collection(weights):
        weights = check_weights(weights, X.shape[0])
    elif weights.ndim > 1:
        raise ValueError(f"sample_weight has shape {weights.shape}, expected ({X.shape[0]},).")
    return chunks_beside(weights, X, "sample_weight")


def _checked_block(
    X: Data,
    y: Data,
    weights: Data,
    offset: int,
    shape: tuple[int, int],
    read_y: Callable[..., Matrix],
) -> Block:
    # Dask never checks a chunk's declared shape. A wrong one would pair rows with others' labels.
    for name, chunk, declared in ("X", X, shape), ("sample_weight", weights, shape[:1]):
        if chunk is not None and chunk.shape != declared:
            raise ValueError(
                f"The chunk of {name} at row {offset} has the shape {chunk.shape}, but its Dask "
                f"array declares {declared}. Call compute_chunk_sizes() on that array."
            )
    if weights is not None:  # the extra 1 allows a chunk whose weights are all zero
        weights = check_weights(np.append(weights, 1), shape[0] + 1)[:-1]
    return Block(check_matrix(X, sparse=True), read_y(y, shape[0]), weights, offset, 0, shape[0])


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


def _balanced(owners: list[Any], sizes: list[int], threads: dict[str, int]) -> list[Any]:
    """The blocks' workers, after the overloaded ones have given blocks to the least loaded."""
    owners, loads = owners.copy(), dict.fromkeys(threads, 0.0)  # in rows for each thread
    for owner, size in zip(owners, sizes, strict=True):
        loads[owner] += size / threads[owner]
    most = _MOST_LOAD * sum(sizes) / sum(threads.values())
    for index, (owner, size) in enumerate(zip(owners, sizes, strict=True)):
        other = min(loads, key=loads.__getitem__)
        if loads[owner] > max(most, loads[other] + size / threads[other]):
            loads[owner] -= size / threads[owner]
            loads[other] += size / threads[other]
            owners[index] = other
    return owners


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
        offsets, reader = np.cumsum([0, *X.chunks[0]]).tolist(), _delayed_value(read_y)
        weights, check = _weight_chunks(weights, X), dask.delayed(_checked_block, pure=False)
        self._blocks = [
            check(chunk, y[i], weights[i], offsets[i], (X.chunks[0][i], X.shape[1]), reader)
            for i, chunk in enumerate(X.to_delayed().ravel())
            if X.chunks[0][i]
        ]
        self._sizes = [size for size in X.chunks[0] if size]
        self._owners: list[str | None] = [None] * len(self._blocks)
        if self._client is not None:
            self._blocks = list(dask.persist(*self._blocks))
            self._find_owners()
        self.row_values = sum(self.map(_stored_values)) / self.n_rows

    def _find_owners(self) -> None:
        """Wait for the blocks, and give each to a worker: the one that holds it, within reason."""
        from distributed import futures_of, wait

        futures = [futures_of(block)[0] for block in self._blocks]
        while True:
            wait(futures)
            for future in futures:
                if future.status in ("error", "cancelled"):
                    future.result()  # raises the error of its check
            holders, threads = self._client.who_has(futures), self._client.nthreads()
            owners = [min(threads.keys() & holders[each.key], default=None) for each in futures]
            if None not in owners:
                self._owners = _balanced(owners, self._sizes, threads)
                return
            time.sleep(_WATCH_SECONDS)  # a worker has just been lost

    def share(self, value: Any) -> Any:
        shared = _delayed_value(value)
        return shared if self._client is None else shared.persist()

    def _results(self, task: Task[Result]) -> list[Any]:
        function, given = (task.func, task.args) if isinstance(task, partial) else (task, ())
        # Each argument is one node of the graph, so a worker receives it once for all its blocks.
        arguments = [a if dask.is_dask_collection(a) else _delayed_value(a) for a in given]
        results = []
        for block, owner in zip(self._blocks, self._owners, strict=True):
            with dask.annotate(workers=[owner]) if owner else nullcontext():
                results.append(dask.delayed(_run, pure=False)(function, block, *arguments))
        return results

    def _compute(self, graph: Callable[[], list[Any]], deadline: float) -> list[Any] | None:
        """The values of what `graph` returns, or None if the deadline comes first."""
        if self._client is None:
            return list(dask.compute(*graph())) if time.monotonic() < deadline else None
        from distributed import wait

        while time.monotonic() < deadline:
            futures = self._client.compute(graph(), optimize_graph=False)
            try:
                while (seconds := deadline - time.monotonic()) > 0:
                    with suppress(TimeoutError):
                        wait(futures, min(seconds, _WATCH_SECONDS))
                        return list(self._client.gather(futures))
                    if not self._client.nthreads().keys() >= set(self._owners):
                        break
            finally:
                self._client.cancel(futures)
            if time.monotonic() < deadline:
                self._find_owners()
        return None

    def map(self, task: Task[Result]) -> list[Result]:
        return self._compute(partial(self._results, task), math.inf) or []

    def total(self, task: Task[Floats], deadline: float = math.inf) -> Floats | None:
        def tree_of_sums() -> list[Any]:
            terms, add = self._results(task), dask.delayed(_add, pure=False)
            while len(terms) > 1:
                terms = [add(*terms[i : i + _FAN_IN]) for i in range(0, len(terms), _FAN_IN)]
            return terms

        return found[0] if (found := self._compute(tree_of_sums, deadline)) else None
