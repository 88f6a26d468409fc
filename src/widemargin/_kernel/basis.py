"""Choosing the basis of a reduced machine or a kernel twin machine: rows of every class."""

import numpy as np
import scipy.sparse as sp

from .._checks.sparse import compressed_rows
from .._typing import Indices, Matrix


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
