"""Working with a linear machine whose sum ``w = sum_i b_i x_i`` cancels.

On features with a large offset, such as timestamps, the terms are many orders of magnitude larger
than w, and the rounding of the coefficients b_i alone can swamp it. The linear solver's own w is
still accurate. So an edit of the coefficients is applied to that w as a difference, and an export
first estimates the error of the sum.
"""

import numpy as np
import scipy.sparse as sp

from .._checks.sparse import dense
from .._typing import Floats, Matrix

_EPS = np.finfo(np.float64).eps
# The typical size of a machine's scores is measured at about this many support vectors.
_N_SAMPLED_VECTORS = 32


def sampled_rows(vectors: Matrix) -> Matrix:
    """A few evenly spaced support vectors, to stand for typical queries."""
    return vectors[:: vectors.shape[0] // _N_SAMPLED_VECTORS + 1]


def product_bounds(vectors: Matrix) -> tuple[Floats, Floats]:
    """The largest ``|x_ij|`` in each column j, and a bound on ``|x_i| . |x|`` for each row i.

    The bound holds for every query x whose features are within those largest values.
    """
    sizes = abs(sp.csr_array(vectors) if sp.issparse(vectors) else vectors)
    largest = dense(sizes.max(axis=0)).ravel()
    return largest, sizes @ largest


def split_edit(old: Matrix, new: Matrix) -> tuple[Matrix, Matrix]:
    """A diagonal F and a sparse D with ``new = F @ old + D``, for CSR rows of coefficients.

    The new weights are then ``F @ weights + D @ vectors``. A row's factor is 1, or the ratio by
    which its first coefficient changed, whichever leaves less in D. Differences that are only the
    rounding of ``F @ old`` are left out of D.
    """

    def remainder(factors: Floats) -> Matrix:
        rest = new - sp.diags_array(factors) @ old
        return sp.csr_array(rest.multiply(abs(rest) > 4 * _EPS * abs(new)))

    ones, ratios = np.ones(old.shape[0]), np.ones(old.shape[0])
    if len(rows := np.flatnonzero(np.diff(old.indptr))):
        ratios[rows] = new[rows, old.indices[old.indptr[rows]]] / old.data[old.indptr[rows]]
    scaled, plain = (abs(remainder(factors)).sum(axis=1) for factors in (ratios, ones))
    factors = np.where(scaled < plain, ratios, ones)
    return sp.diags_array(factors, format="csr"), remainder(factors)


def harmful_error(
    terms: Matrix, vectors: Matrix, weights: Matrix | None, intercept: Floats, tol: float
) -> float:
    """The most that rounding in ``terms @ vectors`` can move a score, or 0 if that is harmless.

    The bound is ``eps sum_i |b_i| |x_i|.|x|``. It is harmless below ``tol * max(1, |score|)`` for
    a typical score, which comes from the `weights` or, without them, from the sum itself.
    """
    if not terms.nnz or (errors := _EPS * (abs(terms) @ product_bounds(vectors)[1])).max() <= tol:
        return 0.0
    queries = sampled_rows(vectors).T
    sums = dense(terms @ (vectors @ queries) if weights is None else weights @ queries)
    scores = np.median(abs(sums + intercept[:, None]), axis=1)
    return float(errors[errors > tol * np.maximum(scores, 1)].max(initial=0))
