"""The chunks of a Dask array as blocks of rows. This module is imported only for such an array.

With `dask.distributed` the checked blocks are persisted, and each task is pinned to the worker that
holds its block. Left to itself, the scheduler would copy blocks to whichever worker is idle for a
moment. If a worker is lost, the scheduler computes its blocks again from their graph, and the pass
starts over. Other schedulers read the chunks anew for each pass, and so never hold all of them.

A sample is drawn by one task on each worker, and persisted there as that worker's pool.
"""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp

from .._base.lazy import whole_rows
from .._checks.data import check_matrix, check_weights, finite_weights
from .._checks.foreign import is_dask
from .._typing import Data, Matrix
from .rows import Block, Draw, LocalPools, Pool, Pools, Result, pool_of, stored_per_row

# In a pass, a worker's small blocks share a task of about this many rows, to spare the scheduler.
_TASK_ROWS = 1 << 18
# The results of this many tasks are added in one.
_FAN_IN = 16
# The same for pools, whose results can be large matrices.
_POOL_FAN_IN = 2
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
    block = Block(check_matrix(X, sparse=True), read_y(y, shape[0]), None, offset, 0, shape[0])
    if weights is None:
        return block
    weights = finite_weights(weights, shape[0])
    return block._replace(weights=np.maximum(weights, 0), n_negative=int((weights < 0).sum()))


def _run(function: Callable[..., Result], part: Any, n_threads: int, *arguments: Any) -> Result:
    return function(*arguments, part, n_threads)


def _draw_pool(draw: Callable[..., Any], holding: Any, n_threads: int, *arguments: Any) -> Pool:
    blocks, *place = holding
    return pool_of([draw(*arguments, block, n_threads) for block in blocks], *place)


def _add(*terms: Any) -> Any:
    if any(term is None for term in terms):
        return None
    if isinstance(terms[0], list):
        return [_add(*each) for each in zip(*terms, strict=True)]
    return sum(terms[1:], terms[0])


def _sum_blocks(
    task: Callable[..., Any], blocks: list[Block], n_threads: int, *arguments: Any
) -> Any:
    return _add(*(task(*arguments, block, n_threads) for block in blocks))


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


class _Part(NamedTuple):
    """What one task works on, and where."""

    value: Any  # delayed
    owner: str | None
    n_threads: int


def _tasks(task: Any, parts: list[_Part], run: Callable[..., Any] = _run) -> list[Any]:
    """The delayed result of a task for each part, pinned to the part's worker."""
    function, given = (task.func, task.args) if isinstance(task, partial) else (task, ())
    # Each argument is one node of the graph, so a worker receives it once for all its blocks.
    arguments = [a if dask.is_dask_collection(a) else _delayed_value(a) for a in given]
    results = []
    for value, owner, n_threads in parts:
        with dask.annotate(workers=[owner]) if owner else nullcontext():
            results.append(dask.delayed(run, pure=False)(function, value, n_threads, *arguments))
    return results


class _Spread:
    """Blocks or pools, on which tasks run where they lie."""

    _fan_in: int

    def _parts(self) -> list[_Part]:
        raise NotImplementedError

    def _compute(self, graph: Callable[[], list[Any]], deadline: float) -> list[Any] | None:
        """The values of what `graph` returns, or None if the deadline comes first."""
        raise NotImplementedError

    def _terms(self, task: Callable[[Any, int], Any]) -> list[Any]:
        return _tasks(task, self._parts())

    def map(self, task: Callable[[Any, int], Result]) -> list[Result]:
        return self._compute(lambda: _tasks(task, self._parts()), math.inf) or []

    def total(self, task: Callable[[Any, int], Any], deadline: float = math.inf) -> Any:
        def tree_of_sums() -> list[Any]:
            terms, add, n = self._terms(task), dask.delayed(_add, pure=False), self._fan_in
            while len(terms) > 1:
                terms = [add(*terms[i : i + n]) for i in range(0, len(terms), n)]
            return terms

        return found[0] if (found := self._compute(tree_of_sums, deadline)) else None


class _WorkerPools(_Spread):
    """A pool on each worker. They are drawn again if the blocks have changed hands."""

    _fan_in = _POOL_FAN_IN

    def __init__(self, rows: "DaskRows", draw: Draw) -> None:
        self._rows, self._draw = rows, draw
        self._holdings: list[_Part] | None = None

    def _parts(self) -> list[_Part]:
        if self._holdings is not self._rows.holdings:
            self._holdings = self._rows.holdings
            pools = _tasks(self._draw, self._holdings, _draw_pool)
            pools = dask.persist(*pools, optimize_graph=False)
            self._pools = [
                holding._replace(value=pool)
                for holding, pool in zip(self._holdings, pools, strict=True)
            ]
        return self._pools

    def _compute(self, graph: Callable[[], list[Any]], deadline: float) -> list[Any] | None:
        return self._rows._compute(graph, deadline)


class DaskRows(_Spread):
    """The rows of a Dask array. `read_y(chunk, n_rows)` checks and converts a chunk of y."""

    _fan_in = _FAN_IN

    def __init__(
        self, X: Data, y: list[Any], weights: Data, read_y: Callable[..., Matrix], n_threads: int
    ) -> None:
        self.n_rows, self._client, self._n_threads = int(X.shape[0]), _current_client(), n_threads
        self._shared: tuple[Any, Any] = None, None  # the last shared value, and its handle
        offsets, reader = np.cumsum([0, *X.chunks[0]]).tolist(), _delayed_value(read_y)
        weights, check = _weight_chunks(weights, X), dask.delayed(_checked_block, pure=False)
        self._blocks = [
            check(chunk, y[i], weights[i], offsets[i], (X.chunks[0][i], X.shape[1]), reader)
            for i, chunk in enumerate(X.to_delayed().ravel())
            if X.chunks[0][i]
        ]
        self._sizes = [size for size in X.chunks[0] if size]
        self.holdings: list[_Part] = []  # for each worker: its blocks, its number, and the count
        self._batches: list[_Part] = []  # the blocks of each task of a pass
        self._owners: list[str | None] = [None] * len(self._blocks)
        if self._client is not None:
            self._blocks = list(dask.persist(*self._blocks))
            self._find_owners()
        self.row_values = sum(self.map(_stored_values)) / self.n_rows

    def _wait(self, futures: list[Any], seconds: float | None = None) -> None:
        from distributed import wait

        with self._client.as_current():  # it need not be the default client
            wait(futures, seconds)

    def _find_owners(self) -> None:
        """Wait for the blocks, and give each to a worker: the one that holds it, within reason."""
        from distributed import futures_of

        futures = [futures_of(block)[0] for block in self._blocks]
        while True:
            self._wait(futures)
            for future in futures:
                if future.status in ("error", "cancelled"):
                    future.result()  # raises the error of its check
            holders, threads = self._client.who_has(futures), self._client.nthreads()
            owners = [min(threads.keys() & holders[each.key], default=None) for each in futures]
            if None not in owners:
                return self._assign(_balanced(owners, self._sizes, threads), threads)
            time.sleep(_WATCH_SECONDS)  # a worker has just been lost

    def _assign(self, owners: list[Any], threads: dict[str, int]) -> None:
        """Give the blocks to these workers."""
        held: dict[str, list[int]] = {}
        for index, owner in enumerate(owners):
            held.setdefault(owner, []).append(index)
        self._owners, self.holdings, self._batches = owners, [], []
        for number, (owner, own) in enumerate(held.items()):
            blocks, n_threads = [self._blocks[index] for index in own], threads[owner]
            self.holdings.append(_Part((blocks, number, len(held)), owner, n_threads))
            n_rounds = math.ceil(sum(self._sizes[index] for index in own) / n_threads / _TASK_ROWS)
            n_tasks = min(n_rounds * n_threads, len(blocks))
            self._batches += [_Part(blocks[k::n_tasks], owner, 1) for k in range(n_tasks)]

    def _terms(self, task: Callable[[Any, int], Any]) -> list[Any]:
        return _tasks(task, self._batches, _sum_blocks) if self._batches else super()._terms(task)

    def pools(self, draw: Draw) -> Pools:
        if self._client is None:
            return LocalPools(pool_of(self.map(draw)), self._n_threads)
        return _WorkerPools(self, draw)

    def share(self, value: Any) -> Any:
        if self._client is None:
            return value
        if value is not self._shared[0]:
            self._shared = value, _delayed_value(value).persist()
        return self._shared[1]

    def _parts(self) -> list[_Part]:
        # A block's task has one thread, since a worker runs as many tasks as it has threads.
        return [_Part(*each, 1) for each in zip(self._blocks, self._owners, strict=True)]

    def _compute(self, graph: Callable[[], list[Any]], deadline: float) -> list[Any] | None:
        if self._client is None:
            return list(dask.compute(*graph())) if time.monotonic() < deadline else None
        while time.monotonic() < deadline:
            futures = self._client.compute(graph(), optimize_graph=False)
            try:
                while (seconds := deadline - time.monotonic()) > 0:
                    with suppress(TimeoutError):
                        self._wait(futures, min(seconds, _WATCH_SECONDS))
                        return list(self._client.gather(futures))
                    if not self._client.nthreads().keys() >= set(self._owners):
                        break
            finally:
                self._client.cancel(futures)
            if time.monotonic() < deadline:
                self._find_owners()
        return None
