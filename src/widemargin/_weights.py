"""Scoring with linear machines, through their weights."""

import numpy as np
import scipy.sparse as sp

from ._expansion import Expansion, Machines, Wanted
from ._kernels import Kernel
from ._typing import Floats, Matrix
from ._validation import check_finite

# Dense weights replace sparse support vectors if they hold at most this many times their values.
_WEIGHTS_PER_STORED_VALUE = 4


def weights_of(machines: Machines, vectors: Matrix) -> Floats | None:
    """Dense weights for a linear kernel, unless they would dwarf sparse support vectors."""
    if not sp.issparse(vectors):
        return machines.matrix(len(vectors)) @ vectors
    if len(machines.intercept) * vectors.shape[1] <= _WEIGHTS_PER_STORED_VALUE * vectors.nnz:
        return (machines.matrix(vectors.shape[0]) @ vectors).toarray()
    return None


class Weights(Expansion):
    """Linear machines, whose "support vectors" are their weights."""

    def __init__(self, weights: Floats, intercept: Floats) -> None:
        each = np.arange(len(weights))
        machines = Machines.from_terms(each, each, np.ones(len(weights)), intercept)
        super().__init__(Kernel("linear"), weights, machines)

    def _settle(self, X: Matrix, allow_narrow: bool, n_threads: int, wanted: Wanted) -> None:
        if not sp.issparse(X):
            # Reading the rows is all the work there is, so float32 would save nothing.
            return super()._settle(X, False, n_threads, wanted)
        check_finite(X)
        products = np.asfortranarray(X @ self._vectors.T)
        lookup = Expansion(
            Kernel("precomputed"), products[:0], self.machines, np.arange(products.shape[1])
        )
        return lookup._settle(products, False, n_threads, wanted)
