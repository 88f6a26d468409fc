"""The training rows as blocks, and how samples of them are drawn.

Each row has a lot: a number in [0, 1) that depends only on its position among all the rows. A
sample is the rows whose lots lie below some share, so it is the same however the rows are cut into
blocks, and a smaller sample is part of a larger one. A sample that several tasks need is kept in
pools, one in each process that holds blocks, so its rows never travel either.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import scipy.sparse as sp

from .._checks.sparse import compressed_rows
from .._typing import Array, Data, Floats, Indices, Matrix

# Row i's lot is the fractional part of i times the golden ratio, in 32-bit arithmetic. Such numbers
# are spread evenly over any run of rows, and over every k-th row, so sorted data do no harm.
_GOLDEN_RATIO = 0x9E3779B9
# The same with the square root of 2, which is independent of the lots.
_ROOT_OF_TWO = 0x6A09E667
# A local block has at most this many rows, and about this many stored values. A time limit is
# noticed between blocks.
_BLOCK_ROWS, _BLOCK_VALUES = 1 << 18, 1 << 23
_LEAST_BLOCK_ROWS = 1 << 13

Result = TypeVar("Result")


class Block(NamedTuple):
    """Rows `start` to `stop - 1` of arrays that begin at row `offset` of the training data."""

    X: Data  # a checked matrix, or an array on a device
    y: Matrix  # class numbers, or a column per machine: indicators (CSR) or regression targets
    weights: Floats | None
    offset: int
    start: int
    stop: int
    n_negative: int = 0  # the weights of a Dask chunk that were negative, and are now zero

    def pieces(self, n_rows: int) -> Iterator["Block"]:
        for start in range(self.start, self.stop, n_rows):
            yield self._replace(start=start, stop=min(start + n_rows, self.stop))

    def rows(self, share: float = 1.0) -> Indices:
        """The rows whose lots are below `share`."""
        rows = np.arange(self.start, self.stop)
        if share >= 1:
            return rows
        return rows[self._fractions(rows, _GOLDEN_RATIO) < np.uint32(share * 2**32)]

    def sample(self, shares: Floats, seed: int = 0) -> tuple[Indices, Array]:
        """Rows that have weight, and their groups: their classes if there is a share for each."""
        rows = self.rows()
        groups = (
            self.y[self.start : self.stop] if len(shares) > 1 else np.zeros(len(rows), np.uint8)
        )
        taken = np.flatnonzero(self.lots(rows, seed) < shares[groups])
        taken = taken[self.weights_of(rows[taken]) > 0]
        return rows[taken], groups[taken]

    def lots(self, rows: Indices, seed: int = 0) -> Floats:
        return self._fractions(rows, _GOLDEN_RATIO, seed) * 2.0**-32

    def folds(self, rows: Indices, n_folds: int) -> Array:
        """Each row's fold for cross-validation."""
        return self._fractions(rows, _ROOT_OF_TWO) // np.uint32(2**32 // n_folds + 1)

    def weights_of(self, rows: Indices) -> Floats:
        return np.ones(len(rows)) if self.weights is None else self.weights[rows]

    def _fractions(self, rows: Indices, multiplier: int, seed: int = 0) -> Array:
        fractions = rows.astype(np.uint32)
        fractions *= np.uint32(multiplier)
        fractions += np.uint32((self.offset * multiplier + seed) % 2**32)
        return fractions


class Pool(NamedTuple):
    """The rows of a sample that one process holds. Their order has no meaning."""

    X: Matrix
    values: Array  # an entry for each row
    number: int
    n_pools: int


# The work on one block, given a number of threads. For a cluster it must pickle.
Task = Callable[[Block, int], Result]
# A task that gives some rows of its block, and an entry for each.
Draw = Task[tuple[Matrix, Array]]


class Pools(Protocol):
    """A sample of the rows. A task takes a `Pool` and a number of threads."""

    def map(self, task: Callable[[Pool, int], Result]) -> list[Result]:
        """The task's result for each pool. The pools change between calls if a worker is lost."""

    def total(self, task: Callable[[Pool, int], Any], deadline: float = math.inf) -> Any:
        """The sum of the results, which may be lists of terms.

        It is None if a task gives None, or if the deadline comes first.
        """


class Rows(Protocol):
    """The training rows, as blocks that are never brought together."""

    n_rows: int
    row_values: float  # the values that a row stores, on average

    def map(self, task: Task[Result]) -> list[Result]:
        """The task's result for each block, in the order of the rows."""

    def total(self, task: Task[Floats], deadline: float = math.inf) -> Floats | None:
        """The sum of the results, or None if `time.monotonic` reaches the deadline first."""

    def pools(self, draw: Draw) -> Pools:
        """The rows that `draw` takes from the blocks, kept where those are."""

    def share(self, value: Any) -> Any:
        """A handle for a large value that many tasks need, as an argument of a `partial` task."""


def pool_of(drawn: Sequence[tuple[Matrix, Array]], number: int = 0, n_pools: int = 1) -> Pool:
    parts, values = zip(*drawn, strict=True)
    return Pool(stack_rows(parts), np.concatenate(values), number, n_pools)


class LocalPools(NamedTuple):
    """A sample that this process holds whole."""

    pool: Pool
    n_threads: int

    def map(self, task: Callable[[Pool, int], Result]) -> list[Result]:
        return [self.total(task)]

    def total(self, task: Callable[[Pool, int], Any], deadline: float = math.inf) -> Any:
        return task(self.pool, self.n_threads) if time.monotonic() < deadline else None


class LocalRows:
    """Rows that this process can address: in memory, memory-mapped, or on its device."""

    def __init__(self, X: Data, y: Matrix, weights: Floats | None, n_threads: int) -> None:
        self.n_rows, self._n_threads = X.shape[0], n_threads
        self.row_values = stored_per_row(X)
        n_rows = min(max(int(_BLOCK_VALUES / self.row_values), _LEAST_BLOCK_ROWS), _BLOCK_ROWS)
        self.whole = Block(X, y, weights, 0, 0, self.n_rows)
        self._blocks = list(self.whole.pieces(n_rows))

    def map(self, task: Task[Result]) -> list[Result]:
        return [task(block, self._n_threads) for block in self._blocks]

    def total(self, task: Task[Floats], deadline: float = math.inf) -> Floats | None:
        total: Any = 0.0
        for block in self._blocks:
            if time.monotonic() >= deadline:
                return None
            total = total + task(block, self._n_threads)
        return total

    def pools(self, draw: Draw) -> Pools:
        return LocalPools(pool_of(self.map(draw)), self._n_threads)

    def share(self, value: Any) -> Any:
        return value


def stored_per_row(X: Data) -> float:
    """The mean number of values that a row stores, and at least 1."""
    return max(X.nnz / max(X.shape[0], 1) if sp.issparse(X) else X.shape[1], 1)


def stack_rows(parts: Sequence[Matrix]) -> Matrix:
    """Checked matrices, one below the other. The result is sparse if any of them is."""
    if len(parts) == 1:
        return compressed_rows(parts[0]) if sp.issparse(parts[0]) else parts[0]
    if any(map(sp.issparse, parts)):
        return compressed_rows(sp.vstack([sp.csr_array(part) for part in parts], format="csr"))
    return np.concatenate(parts)
