"""The Gram matrices of a reduced machine's Hessian, summed over the pools of its active rows."""

import time
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from .._core import reduced
from .._passes.rows import Pool, stack_rows
from .._passes.space import ActiveRows, Gram
from .._typing import Floats, Indices
from .columns import KernelColumns

# The relative rounding error of a float32 Gram matrix, whose partial sums are added in float64.
FLOAT32_GRAM_ERROR = 2.0**-23


class GramSums(NamedTuple):
    """Machines whose active rows are the same, as they are at the start, share a Gram matrix."""

    grams: list[Gram]
    totals: Floats  # the sum of each one's multipliers
    places: Indices  # each machine's, among those
    float32: bool


def _describe(pool: Pool, n_threads: int) -> Floats:
    """Of each machine's multipliers: the count, sum, sum of logarithms, largest, and a checksum."""
    multipliers = np.ascontiguousarray(pool.values.T)
    taken, mixed = multipliers > 0, np.random.default_rng(pool.number).random(len(pool.values))
    logs = np.log(multipliers, out=np.zeros_like(multipliers), where=taken)
    with np.errstate(over="ignore"):
        sums = [each.sum(axis=1) for each in (taken, multipliers, logs, multipliers * mixed)]
    return np.array([*sums[:3], multipliers.max(axis=1, initial=0), sums[3]])


def _pool_grams(
    columns: KernelColumns,
    size: int,
    machines: Indices,
    of_vectors: Floats,
    float32: bool,
    seconds: float,
    pool: Pool,
    n_threads: int,
) -> list[Gram] | None:
    """The Gram matrices of the pool's rows, and of its share of the first `size` basis vectors."""
    columns, X, multipliers = columns.leading(size), pool.X, pool.values[:, machines]
    if of_vectors.any():
        vectors = columns.vectors[pool.number :: pool.n_pools]
        if columns.is_stored:
            X, vectors = X[:, :size], columns.values(stack_rows([vectors]), n_threads)
        is_dense = sp.issparse(vectors) and not sp.issparse(X)
        X = stack_rows([X, vectors.toarray() if is_dense else vectors])
        multipliers = np.vstack([multipliers, np.tile(of_vectors, (vectors.shape[0], 1))])
    operands = columns.samples(float32), columns.factor(n_threads), X
    grams = reduced.feature_grams(
        *operands, np.ascontiguousarray(multipliers.T), seconds, n_threads, columns.is_stored
    )
    return None if grams is None else list(map(Gram, grams))


def sum_grams(active: ActiveRows, size: int, deadline: float) -> GramSums | None:
    """The Gram matrices of the first `size` coordinates, or None at the deadline."""
    described = np.array(active.pools.map(_describe))
    keys = [each.tobytes() for each in np.moveaxis(described, -1, 0)]
    machines, places = np.unique(list(map(keys.index, keys)), return_inverse=True)
    described = described[..., machines]
    with np.errstate(over="ignore"):
        counts, totals, logs = described[:, :3].sum(axis=0)
    typical = np.exp(logs / np.maximum(counts, 1)) * (counts > 0)
    # In float32, the rounding of a few rows of huge weight would swamp all the other rows.
    is_even = bool((FLOAT32_GRAM_ERROR * described[:, 3] <= typical).all())
    # A sample misses the few rows around many a vector, and steps would overshoot there. Counting
    # each vector as one more sampled row halves the passes on heavy-tailed data.
    of_vectors = (1 - active.shares[machines]) * typical
    for float32 in (active.query.float32 and is_even, False):
        options = size, machines, of_vectors, float32, deadline - time.monotonic()
        grams = active.pools.total(partial(_pool_grams, active.columns, *options), deadline)
        if grams is None:
            return None
        if not float32 or all(np.isfinite(gram.matrix.diagonal()).all() for gram in grams):
            break
    return GramSums(grams, totals, places, float32)
