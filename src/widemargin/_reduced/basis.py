"""The basis of `ReducedSVC` and `ReducedSVR`: k-means centres of a sample of the rows.

The sample stays in its pools. They give a checksum of each row, by which the starting vectors are
chosen, then those vectors, and in each round of k-means the sum of every cluster.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from .._base.limits import Control
from .._base.sides import sort_by_group
from .._checks.foreign import take_to_host
from .._checks.sparse import compressed_rows, dense
from .._core.reduced import find_nearest
from .._core.runtime import note_route
from .._kernel.basis import basis_vectors, draw_rows
from .._kernel.kernels import Kernel, survey_rows
from .._passes.rows import Block, Pool, Pools, stack_rows
from .._passes.sources import Source
from .._typing import Array, Floats, Indices, Matrix

# The sample has this many rows for each basis vector. Wide rows are fewer, so that the sample holds
# about _SAMPLE_VALUES values, but never fewer than _LEAST_ROWS_PER_VECTOR.
_ROWS_PER_VECTOR, _LEAST_ROWS_PER_VECTOR, _SAMPLE_VALUES = 32, 2, 1 << 23
# Passes treat rows as sparse below this density, however they are stored.
_SPARSE_BELOW = 1 / 4
# Sparse rows are replaced by centres, which are far denser, only up to this many columns.
_WIDEST_CENTRES = 2048
_CLUSTER_ROUNDS = 4
# A cluster with less than this share of the weight keeps its vector, since its sum may underflow.
_LEAST_WEIGHT = 1e-100
# What a pool knows of a row. Its position is that among all the training rows.
_SAMPLED = np.dtype([("position", np.int64), ("group", np.int32), ("weight", np.float64)])


class Basis(NamedTuple):
    vectors: Matrix  # sparse if the passes should treat the rows as sparse
    row_values: float  # the values of a row, in that layout
    is_input_sparse: bool


class _Listing(NamedTuple):
    """A pool without its rows."""

    positions: Indices
    groups: Array
    checksums: Floats  # equal for equal rows
    n_stored: int  # the values that are not zero
    is_sparse: bool


def _sample_block(shares: Floats, seed: int, block: Block, n_threads: int) -> tuple[Matrix, Array]:
    rows, groups = block.sample(shares, seed)
    sampled = np.empty(len(rows), _SAMPLED)
    sampled["position"], sampled["group"] = block.offset + rows, groups
    sampled["weight"] = block.weights_of(rows)
    return take_to_host(block.X, rows), sampled


def _list_pool(factors: Floats, pool: Pool, n_threads: int) -> _Listing:
    """A row's checksum is the sum of its values times these factors, which repeat if too few."""
    X = pool.X
    with np.errstate(over="ignore", invalid="ignore"):
        if sp.issparse(X):
            terms = X.data * factors[X.indices % len(factors)]
            sums = sp.csr_array((terms, X.indices, X.indptr), X.shape).sum(axis=1)
        else:
            sums = np.einsum("ij,j->i", X, np.resize(factors, X.shape[1]))
    n_stored = int(X.count_nonzero() if sp.issparse(X) else np.count_nonzero(X))
    return _Listing(pool.values["position"], pool.values["group"], sums, n_stored, sp.issparse(X))


def _seed_rows(checksums: Floats, groups: Array, n_basis: int, rng: np.random.Generator) -> Indices:
    """`n_basis` rows, equally from each group, and with no duplicates while others are left."""
    rows = np.sort(np.unique(checksums, return_index=True)[1])
    if len(rows) <= n_basis:
        others = np.setdiff1d(np.arange(len(checksums)), rows, assume_unique=True)
        return np.append(rows, rng.permutation(others)[: n_basis - len(rows)])
    order, group_start = sort_by_group(groups[rows], int(groups.max()) + 1)
    drawn = rows[order[draw_rows(group_start, n_basis, rng)]]
    return drawn if len(drawn) == n_basis else rng.permutation(drawn)[:n_basis]


def _laid_out(X: Matrix, is_sparse: bool) -> Matrix:
    return compressed_rows(X) if is_sparse else dense(X)


def _take_seeds(
    positions: Indices, is_sparse: bool, pool: Pool, n_threads: int
) -> tuple[Matrix, Indices]:
    rows = np.flatnonzero(np.isin(pool.values["position"], positions))
    return _laid_out(pool.X[rows], is_sparse), pool.values["position"][rows]


def _starting_vectors(pools: Pools, positions: Indices, is_sparse: bool) -> Matrix:
    """The rows at these positions, in their order."""
    parts, found = zip(*pools.map(partial(_take_seeds, positions, is_sparse)), strict=True)
    order = np.argsort(held := np.concatenate(found))
    return basis_vectors(stack_rows(parts), order[held.searchsorted(positions, sorter=order)])


class _Clusters(NamedTuple):
    """One group's centres."""

    group: int
    vectors: Matrix
    spread: float  # of the starting vectors: their median squared distance from their middle


def _sum_clusters(
    each_group: list[_Clusters], weight: float, pool: Pool, n_threads: int
) -> list[list[Any]]:
    """For each group, the weighted sum and the weight of the rows that are nearest to each vector.

    The nearest vector is the one with the largest value of a wide rbf kernel. A row so far from all
    of them that those values underflow, as one with a fill value is, counts for none. The weights
    are divided by `weight`, that of all the rows, so that no sum overflows.
    """
    sums = []
    for group, vectors, spread in each_group:
        kernel, survey = Kernel("rbf", 1 / spread), survey_rows(vectors, "rbf", n_threads)
        samples = survey.encoded(kernel, True, False) or survey.encoded(kernel, False, False)
        assert samples is not None
        nearest = rows = np.flatnonzero(pool.values["group"] == group)
        if len(rows):
            nearest = find_nearest(samples.store(n_threads), pool.X, rows, n_threads)
        rows, nearest = rows[nearest >= 0], nearest[nearest >= 0]
        shares = pool.values["weight"][rows] / weight
        members = sp.csr_array((shares, (nearest, rows)), (vectors.shape[0], pool.X.shape[0]))
        sums.append([_laid_out(members @ pool.X, sp.issparse(vectors)), members.sum(axis=1)])
    return sums


def _centres(
    pools: Pools, vectors: Matrix, groups: Array, weight: float, control: Control
) -> Matrix:
    """A few rounds of weighted k-means, starting from these vectors of these groups.

    Each class is clustered apart, since a centre of mixed rows would not help to separate them.
    """
    clusters = {}
    for group in np.unique(groups).tolist():
        own = basis_vectors(vectors, np.flatnonzero(groups == group))
        spread = float(np.median(survey_rows(own, "rbf", control.n_threads).norms))
        clusters[group] = _Clusters(group, own, spread)
    for _ in range(_CLUSTER_ROUNDS):
        moving = [each for each in clusters.values() if 1e-300 < each.spread < 1e300]
        found = pools.total(partial(_sum_clusters, moving, weight), control.deadline)
        if found is None:
            break
        for each, (sums, totals) in zip(moving, found, strict=True):
            stays = totals < _LEAST_WEIGHT
            moved = sp.diags_array(~stays / np.maximum(totals, _LEAST_WEIGHT)) @ sums
            moved = moved + sp.diags_array(stays.astype(np.float64)) @ each.vectors
            clusters[each.group] = each._replace(vectors=_laid_out(moved, sp.issparse(vectors)))
    return stack_rows([each.vectors for each in clusters.values()])


def choose_basis(
    source: Source, n_features: int, n_basis: int, seed: int, control: Control
) -> Basis:
    """`n_basis` vectors, or all the rows that have weight if those are no more.

    Every class gives the same number of rows to the sample, and to the starting centres, until it
    runs out. The result does not depend on how the rows are stored or cut into blocks.
    """
    rng = np.random.default_rng(seed)
    factors = rng.random(min(n_features, 1 << 16))
    n_wanted = min(_ROWS_PER_VECTOR * n_basis, _SAMPLE_VALUES // n_features)
    n_wanted = max(n_wanted, _LEAST_ROWS_PER_VECTOR * n_basis)
    shares, n_found = source.sample_shares(n_wanted), -1
    while n_found < min(n_basis, source.n_weighted):  # a small sample can fall short by chance
        pools = source.rows.pools(partial(_sample_block, shares, seed))
        *lists, n_stored, layouts = zip(*pools.map(partial(_list_pool, factors)), strict=True)
        n_found, shares = sum(map(len, lists[0])), 2 * shares
    order = np.argsort(np.concatenate(lists[0]), kind="stable")
    positions, groups, checksums = (np.concatenate(each)[order] for each in lists)
    is_sparse = sum(n_stored) < _SPARSE_BELOW * n_found * n_features

    takes_all = n_found <= n_basis
    seeds = np.arange(n_found) if takes_all else _seed_rows(checksums, groups, n_basis, rng)
    vectors = _starting_vectors(pools, positions[seeds], is_sparse)
    if takes_all:
        note_route("basis/all rows")
    elif is_sparse and n_features > _WIDEST_CENTRES:
        note_route("basis/sampled rows")
    else:
        note_route("basis/centres")
        vectors = _centres(pools, vectors, groups[seeds], source.weight, control)
    return Basis(vectors, max(sum(n_stored) / n_found, 1) if is_sparse else n_features, layouts[0])
