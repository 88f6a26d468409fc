"""Choosing the basis of a reduced machine: rows of every class, or centres made from them."""

import numpy as np
import scipy.sparse as sp

from .._base.limits import Control
from .._checks.sparse import compressed_rows
from .._core.reduced import find_nearest
from .._typing import Floats, Indices, Matrix
from .kernels import Kernel, survey_rows

_CLUSTER_ROUNDS = 4


def draw_rows(group_start: Indices, n_basis: int, rng: np.random.Generator) -> Indices:
    """Draw rows at random, as ascending positions among rows that are sorted by group.

    The groups take turns to give one row, so each gives the same number until it runs out. Every
    group that has rows gives at least one.
    """
    sizes = np.diff(group_start)
    if n_basis >= group_start[-1]:
        return np.arange(group_start[-1])
    turns = np.concatenate([rng.permutation(size) for size in sizes])
    return np.sort(np.argsort(turns, kind="stable")[: max(n_basis, np.count_nonzero(sizes))])


def basis_vectors(X: Matrix, rows: Indices) -> Matrix:
    """These rows in float64, as a model stores them."""
    vectors = X[rows].astype(np.float64, copy=False)
    return compressed_rows(vectors) if sp.issparse(vectors) else np.ascontiguousarray(vectors)


def move_to_centres(X: Matrix, weights: Floats, vectors: Matrix, control: Control) -> Matrix:
    """A few rounds of weighted k-means on the rows X, starting from these vectors.

    The nearest vector is the one with the largest value of a wide rbf kernel. A row so far from all
    of them that those values underflow, as one with a fill value is, moves none.
    """
    n_vectors, n_threads = vectors.shape[0], control.n_threads
    spread = float(np.median(survey_rows(vectors, "rbf", n_threads).norms))
    if not 1e-300 < spread < 1e300:
        return vectors
    kernel = Kernel("rbf", 1 / spread)
    for _ in range(_CLUSTER_ROUNDS):
        if control.seconds_left() <= 0:
            break
        survey = survey_rows(vectors, kernel.name, n_threads)
        samples = survey.encoded(kernel, True, False) or survey.encoded(kernel, False, False)
        assert samples is not None
        nearest = find_nearest(samples.store(n_threads), X, n_threads)
        rows = np.flatnonzero(nearest >= 0)
        totals = np.bincount(nearest[rows], weights[rows], n_vectors)
        shares = weights[rows] / totals[nearest[rows]]
        members = sp.csr_array((shares, (nearest[rows], rows)), shape=(n_vectors, X.shape[0]))
        moved = members @ X + sp.diags_array((totals == 0).astype(np.float64)) @ vectors
        vectors = compressed_rows(moved) if sp.issparse(moved) else moved
    return vectors
