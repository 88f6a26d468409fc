"""The weights w = sum_i b_i x_i of linear machines: how a model keeps them, and scores by them."""

import numpy as np
import scipy.sparse as sp

from .._checks.data import check_finite
from .._checks.sparse import compressed_rows, is_very_wide, only_columns, used_columns
from .._core import runtime
from .._typing import Array, Floats, Matrix
from .expansion import Expansion, Machines, Wanted
from .kernels import Kernel

# A model keeps its weights if they number at most this many times the values in its support vectors
# and coefficients. It is then under three times the size of a model without them.
_WEIGHTS_PER_STORED_VALUE = 1.9
# If this many machines each use most of the support vectors, a dense product sums them faster.
_MANY_MACHINES = 16


def is_compact(n_weights: int, rows: Matrix, n_terms: int) -> bool:
    """Whether `n_weights` values take little memory beside `rows` and `n_terms` coefficients."""
    n_values = rows.nnz if sp.issparse(rows) else max(len(rows), 1) * rows.shape[1]
    return bool(n_weights <= _WEIGHTS_PER_STORED_VALUE * (n_values + n_terms))


def summed_weights(machines: Machines, vectors: Matrix) -> Matrix:
    """Each machine's w = sum_i b_i x_i, as a sparse matrix if the support vectors are sparse."""
    terms = machines.matrix(vectors.shape[0])
    n_machines, n_vectors = terms.shape
    is_full = n_machines >= _MANY_MACHINES and 2 * terms.nnz > n_machines * n_vectors
    if is_full and not sp.issparse(vectors):
        runtime.note_route("weights/dense product")
        return terms.toarray() @ vectors
    if not is_very_wide(vectors):
        return terms @ vectors
    used = used_columns(vectors)
    sums = terms @ only_columns(vectors, used)
    shape = (terms.shape[0], vectors.shape[1])
    return sp.csr_array((sums.data, used[sums.indices], sums.indptr), shape=shape)


def smaller_form(weights: Matrix) -> Matrix:
    """The weights as a dense array, which scores faster, unless that is much larger than CSR."""
    if not sp.issparse(weights):
        return weights
    if is_compact(weights.shape[0] * weights.shape[1], weights, 0):
        return weights.toarray()
    return compressed_rows(weights)


def weights_of(machines: Machines, vectors: Matrix, solved: Matrix | None = None) -> Matrix | None:
    """Weights for a linear kernel, dense or CSR, or None if they would dwarf the support vectors.

    They are summed from the support vectors, unless the solver's own weights are given as `solved`.
    """
    n_weights, n_terms = len(machines.intercept) * vectors.shape[1], len(machines.term_coef)
    dense = is_compact(n_weights, vectors, n_terms)
    if not dense and sp.issparse(vectors):
        n_weights = np.diff(vectors.indptr)[machines.term_support].sum()
    if not is_compact(n_weights, vectors, n_terms):
        runtime.note_route("weights/none")
        return None
    weights = summed_weights(machines, vectors) if solved is None else solved
    return weights.toarray() if dense and sp.issparse(weights) else smaller_form(weights)


class UsedColumns(Expansion):
    """Linear machines on very wide sparse support vectors, for which weights would be too large.

    The vectors and the queries are both reduced to the columns that the vectors use.
    """

    def __init__(self, vectors: Matrix, machines: Machines) -> None:
        self._columns, self._wide = used_columns(vectors), vectors
        super().__init__(Kernel("linear"), only_columns(vectors, self._columns), machines)

    def vectors_as_given(self) -> Matrix:
        return self._wide

    def _settle(self, X: Matrix, allow_float32: bool, n_threads: int, wanted: Wanted) -> None:
        runtime.note_route("weights/used columns")
        check_finite(X)
        X = compressed_rows(only_columns(X, self._columns))
        return super()._settle(X, allow_float32, n_threads, wanted)


class Weights(Expansion):
    """Linear machines that score by their weights.

    This is an `Expansion` in which machine m has one "support vector", its weights, with a
    coefficient of 1.
    """

    def __init__(self, weights: Matrix, intercept: Floats) -> None:
        each = np.arange(len(intercept))
        machines = Machines.from_terms(each, each, np.ones(len(each)), intercept)
        super().__init__(Kernel("linear"), weights, machines)
        self._by_column: tuple[Array, Matrix] | None = None

    def _products(self, X: Matrix) -> Floats:
        if not sp.issparse(self._vectors):
            return X @ self._vectors.T
        runtime.note_route("weights/sparse")
        if self._by_column is None:
            used = used_columns(self._vectors)
            self._by_column = used, only_columns(self._vectors, used).T.tocsr()
        used, weights = self._by_column
        if sp.issparse(X):
            return (only_columns(X, used) @ weights).toarray()
        return X[:, used].astype(np.float64, copy=False) @ weights

    def _settle(self, X: Matrix, allow_float32: bool, n_threads: int, wanted: Wanted) -> None:
        if not sp.issparse(X) and not sp.issparse(self._vectors):
            # The time goes into reading the queries, so float32 would save nothing.
            return super()._settle(X, False, n_threads, wanted)
        check_finite(X)
        # SciPy computes the products. The core adds the intercepts and counts the votes, by
        # reading them as a precomputed kernel.
        products = np.asfortranarray(self._products(X))
        lookup = Expansion(
            Kernel("precomputed"), products[:0], self.machines, np.arange(products.shape[1])
        )
        return lookup._settle(products, False, n_threads, wanted)
