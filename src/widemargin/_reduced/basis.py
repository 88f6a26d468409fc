"""The basis of `ReducedSVC` and `ReducedSVR`: k-means centres of a sample of the rows."""

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from .._base.limits import Control
from .._base.sides import sort_by_group
from .._checks.foreign import take_to_host
from .._checks.sparse import compressed_rows
from .._core.runtime import note_route
from .._kernel.basis import basis_vectors, draw_rows, move_to_centres
from .._passes.rows import Block, stack_rows, stored_per_row
from .._passes.sources import Source
from .._typing import Array, Floats, Indices, Matrix

# The sample has this many rows for each basis vector. Wide rows are fewer, so that the sample holds
# about _SAMPLE_VALUES values, but never fewer than _LEAST_ROWS_PER_VECTOR.
_ROWS_PER_VECTOR, _LEAST_ROWS_PER_VECTOR, _SAMPLE_VALUES = 32, 2, 1 << 23
# Passes treat rows as sparse below this density, however they are stored.
_SPARSE_BELOW = 1 / 4
# Sparse rows are replaced by centres, which are far denser, only up to this many columns.
_WIDEST_CENTRES = 2048


class Basis(NamedTuple):
    vectors: Matrix  # sparse if the passes should treat the rows as sparse
    row_values: float  # the values of a row, in that layout
    is_input_sparse: bool


def _sample_block(
    shares: Floats, seed: int, block: Block, n_threads: int
) -> tuple[Matrix, Array, Floats]:
    """The sampled rows, with their groups and weights."""
    rows, groups = block.sample(shares, seed)
    return take_to_host(block.X, rows), groups, block.weights_of(rows)


def _distinct_rows(X: Matrix, rng: np.random.Generator) -> Indices:
    """The first of each set of equal rows, judged by a random weighted sum of their values."""
    with np.errstate(over="ignore", invalid="ignore"):
        if sp.issparse(X):
            factors = rng.random(min(X.shape[1], 1 << 16))
            terms = X.data * factors[X.indices % len(factors)]
            sums = sp.csr_array((terms, X.indices, X.indptr), X.shape).sum(axis=1)
        else:
            sums = np.einsum("ij,j->i", X, rng.random(X.shape[1]))
    return np.sort(np.unique(sums, return_index=True)[1])


def _seed_rows(X: Matrix, groups: Array, n_basis: int, rng: np.random.Generator) -> Indices:
    """`n_basis` rows, equally from each group, and with no duplicates while others are left."""
    rows = _distinct_rows(X, rng)
    if len(rows) <= n_basis:
        others = np.setdiff1d(np.arange(X.shape[0]), rows, assume_unique=True)
        return np.append(rows, rng.permutation(others)[: n_basis - len(rows)])
    order, group_start = sort_by_group(groups[rows], int(groups.max()) + 1)
    drawn = rows[order[draw_rows(group_start, n_basis, rng)]]
    return drawn if len(drawn) == n_basis else rng.permutation(drawn)[:n_basis]


def _vectors_of(
    X: Matrix,
    groups: Array,
    weights: Floats,
    n_basis: int,
    rng: np.random.Generator,
    control: Control,
) -> Matrix:
    if X.shape[0] <= n_basis:
        note_route("basis/all rows")
        return basis_vectors(X, np.arange(X.shape[0]))
    seeds = _seed_rows(X, groups, n_basis, rng)
    if sp.issparse(X) and X.shape[1] > _WIDEST_CENTRES:
        note_route("basis/sampled rows")
        return basis_vectors(X, seeds)
    note_route("basis/centres")
    # Each class is clustered apart, since a centre of mixed rows would not help to separate them.
    centres = []
    for group in np.unique(groups[seeds]):
        rows, own = np.flatnonzero(groups == group), seeds[groups[seeds] == group]
        members = compressed_rows(X[rows]) if sp.issparse(X) else X[rows]
        centres.append(move_to_centres(members, weights[rows], basis_vectors(X, own), control))
    return stack_rows(centres)


def choose_basis(
    source: Source, n_features: int, n_basis: int, seed: int, control: Control
) -> Basis:
    """`n_basis` vectors, or all the rows that have weight if those are no more.

    Every class gives the same number of rows to the sample, and to the starting centres, until it
    runs out. The result does not depend on how the rows are stored or cut into blocks.
    """
    rng = np.random.default_rng(seed)
    n_wanted = min(_ROWS_PER_VECTOR * n_basis, _SAMPLE_VALUES // n_features)
    n_wanted = max(n_wanted, _LEAST_ROWS_PER_VECTOR * n_basis)
    shares, n_found = source.sample_shares(n_wanted), -1
    while n_found < min(n_basis, source.n_weighted):  # a small sample can fall short by chance
        parts, groups, weights = zip(
            *source.rows.map(partial(_sample_block, shares, seed)), strict=True
        )
        n_found, shares = sum(map(len, weights)), 2 * shares
    X, is_input_sparse = stack_rows(parts), sp.issparse(parts[0])
    n_stored = X.count_nonzero() if sp.issparse(X) else np.count_nonzero(X)
    if n_stored < _SPARSE_BELOW * X.shape[0] * X.shape[1]:
        X = compressed_rows(X)
    elif sp.issparse(X):
        X = X.toarray()
    vectors = _vectors_of(X, np.concatenate(groups), np.concatenate(weights), n_basis, rng, control)
    return Basis(vectors, stored_per_row(X), is_input_sparse)
