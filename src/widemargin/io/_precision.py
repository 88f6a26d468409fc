"""Estimates of the rounding error in another program's sum over a model's support vectors.

LIBSVM and scikit-learn compute ``sum_i a_i K(x_i, x)`` in float64, and the graph that skl2onnx
makes of scikit-learn's model does so in float32. Either can lose the score if the terms cancel.
"""

import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier, is_regressor

from .._checks.sparse import dense
from .._checks.stack import user_stacklevel
from .._kernel.matrix import kernel_matrix
from .._svm.cancellation import product_bounds, sampled_rows
from .._typing import Matrix

# A linear model is exported as its support vectors only if they give its scores to within this.
_SCORE_ERROR = 1e-6
# For skl2onnx, a float32 sum over them must also give the scores, to this share of their mean
# absolute deviation. Where terms cancel, onnxruntime's error is mostly under a tenth of our
# estimate.
_FLOAT32_ERROR = 2e-3
# An export warns if the float32 error would exceed this share of a typical score.
_HARMFUL_FLOAT32_ERROR = 0.1
# Machines are examined this many at a time, since there may be a million.
_BLOCK_MACHINES = 2048

_EPS32, _EPS64 = float(np.finfo(np.float32).eps), float(np.finfo(np.float64).eps)


def vectors_give_weights(model: Any, terms: Matrix, float32: bool) -> bool:
    """Whether a sum over the support vectors gives a linear model's scores.

    `terms` holds the coefficients, a row per machine. With `float32`, a float32 sum must do too.
    The sum fails after an early stop, when it differs from the solver's weights, or if its terms
    cancel. The rounding error of n terms a_i x_i.x is estimated as
    ``sqrt(n) eps/2 sum_i |a_i| |x_i|.|x|``, for queries x no larger than the support vectors.
    """
    vectors, all_weights = model.support_vectors_, model._weights
    if not terms.nnz:
        return all_weights is None or not abs(all_weights).sum()
    vectors = sp.csr_array(vectors) if sp.issparse(vectors) else vectors
    (largest, bounds), queries = product_bounds(vectors), sampled_rows(vectors).T
    products = vectors @ queries
    for start in range(0, terms.shape[0], _BLOCK_MACHINES):
        block = terms[start : start + _BLOCK_MACHINES]
        roundings = np.sqrt(np.diff(block.indptr)) * (abs(block) @ bounds) / 2
        if all_weights is None:
            mismatch, scores = 0.0, dense(block @ products)
        else:
            weights = all_weights[start : start + _BLOCK_MACHINES]
            mismatch, scores = abs(block @ vectors - weights) @ largest, dense(weights @ queries)
        deviation = abs(scores - scores.mean(axis=1, keepdims=True)).mean(axis=1)
        limit = _SCORE_ERROR * (np.minimum(deviation, 1) if is_regressor(model) else 1)
        serves = mismatch + _EPS64 * roundings <= limit
        if float32:
            limit = _FLOAT32_ERROR * (
                np.minimum(deviation, 1) if is_classifier(model) else deviation
            )
            serves &= mismatch + _EPS32 * roundings <= limit
        if not serves.all():
            return False
    return True


def warn_if_float32_fails(model: Any) -> None:
    """Warn if a score's float32 error, about eps sum_i |a_i K(x_i, x)|, is large beside it.

    The queries x are some support vectors, and midpoints between them. Either half may have scores
    of zero, so the upper quartile stands for a typical score. Only some machines are examined.
    """
    kernel, vectors = model._fitted_kernel(), model.support_vectors_
    if not vectors.shape[0]:  # as with a precomputed kernel, which skl2onnx lacks
        return
    (name, gamma, degree, coef0), rows = kernel, sampled_rows(vectors)
    own = np.arange(rows.shape[0])
    queries = (rows[np.r_[own, own]] + rows[np.r_[own, np.roll(own, len(own) // 2)]]) / 2
    values = kernel_matrix(
        vectors, queries, kernel=name, gamma=gamma, degree=degree, coef0=coef0, n_jobs=1
    )
    some = slice(None, None, len(model.intercept_) // _BLOCK_MACHINES + 1)
    terms = model._machines().matrix(vectors.shape[0])[some]
    errors = _EPS32 * np.median(abs(terms) @ abs(values), axis=1)
    scores = np.quantile(abs(terms @ values + model.intercept_[some, None]), 0.75, axis=1)
    if is_classifier(model):
        scores = np.minimum(scores, 1)  # labels are decided within the margin
    if (errors > _HARMFUL_FLOAT32_ERROR * scores).any():
        warnings.warn(
            f"In float32, as in skl2onnx, the scores of this {type(model).__name__} would be off "
            f"by about {errors.max():.1g}, because the terms of its sum over the support vectors "
            "cancel. scikit-learn itself sums in float64. For ONNX, use widemargin.io.to_onnx.",
            stacklevel=user_stacklevel(),
        )
