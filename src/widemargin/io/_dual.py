"""A fitted kernel machine in LIBSVM's terms, which scikit-learn shares: the hub of all interchange.

Support vectors are grouped by class. Column s of `coef` holds vector s's coefficient in its class's
machine against each other class in turn, and a machine's score is positive for the first class of
its pair. widemargin's attributes differ only in that two classes have the opposite sign.

LIBSVM decides by ``sum + intercept > 0``, so a score of exactly zero goes to the second class of a
pair, and is an outlier. Where zero must go the other way, the intercept moves to the next float:
``sum + b >= 0`` holds exactly when ``sum + nextafter(b, inf) > 0`` does. The way back undoes this.
"""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier, is_regressor

from .._checks.sparse import compressed_rows
from .._core.runtime import note_route
from .._kernel.kernels import Kernel, kernel_matrix
from .._kernel.weights import weights_of
from .._svm.machine import KernelMachine
from .._svm.model import as_sparse, dense, product_bounds, sampled_rows
from .._svm.nu import OneClassSVM
from .._svm.svc import KernelClassifier
from .._typing import Array, Floats, Indices, Matrix

# A linear model is exported as its support vectors only if they give its scores to within this.
_SCORE_ERROR = 1e-6
# For ONNX they should also give the scores in float32, to this share of their spread. Where terms
# cancel, onnxruntime's error is mostly under a tenth of our estimate of it.
_FLOAT32_ERROR = 2e-3
# Float32 alone is no reason to export the weights if they would take both this many times the room
# of the support vectors and their coefficients, and this many values.
_MOST_GROWTH, _FEW_VALUES = 8, 1 << 22
# A warning says that float32 will not do if a typical score would be off by this share.
_HARMFUL_FLOAT32_ERROR = 0.1
# Machines are examined this many at a time, since there may be a million.
_BLOCK_MACHINES = 2048

_EPS32, _EPS64 = float(np.finfo(np.float32).eps), float(np.finfo(np.float64).eps)


@dataclass
class DualModel:
    """`classes` is None for one machine that is no classifier, and `prob_a` is empty if unused."""

    kernel: Kernel
    n_features: int
    classes: Array | None
    n_support: Array
    support: Array
    vectors: Matrix  # empty for a precomputed kernel
    coef: Floats
    intercept: Floats
    prob_a: Floats
    prob_b: Floats

    def in_order(self, order: Indices) -> Self:
        """The same classifier, with ``classes[order]`` as its classes."""
        assert self.classes is not None
        n_classes, starts = len(order), np.cumsum(self.n_support) - self.n_support
        if (order == np.arange(n_classes)).all():
            return self
        first, second = np.triu_indices(n_classes, 1)
        machine_of = np.zeros((n_classes, n_classes), dtype=np.intp)
        machine_of[first, second] = machine_of[second, first] = np.arange(len(first))
        machines = machine_of[order[first], order[second]]
        signs = np.where(order[first] < order[second], 1.0, -1.0)

        members = [starts[own] + np.arange(self.n_support[own]) for own in order]
        blocks = []
        for place, own in enumerate(order):
            others = np.delete(order, place)
            kept = (others > own) == (np.arange(n_classes - 1) >= place)
            block = self.coef[np.ix_(others - (others > own), members[place])]
            blocks.append(np.where(kept[:, None], block, -block))
        moved, calibrated = np.concatenate(members), len(self.prob_a) > 0
        intercept = signs * self.intercept[machines]
        if n_classes == 2:  # with more, `_vote_order` records where zeros and tied votes go
            intercept = np.nextafter(intercept, np.inf)
        return replace(
            self,
            classes=self.classes[order],
            n_support=self.n_support[order],
            support=self.support[moved],
            vectors=self.vectors if self.kernel.name == "precomputed" else self.vectors[moved],
            coef=np.hstack(blocks),
            intercept=intercept,
            prob_a=self.prob_a[machines] if calibrated else self.prob_a,
            prob_b=signs * self.prob_b[machines] if calibrated else self.prob_b,
        )

    @property
    def public_sign(self) -> float:
        """What turns `coef` and `intercept` into `dual_coef_` and `intercept_`, and back."""
        return -1.0 if self.classes is not None and len(self.classes) == 2 else 1.0

    def coef_like_vectors(self, sign: float) -> Matrix:
        """`sign` times `coef`. Beside sparse vectors it is a CSR matrix that stores its zeros."""
        if not sp.issparse(self.vectors):
            return np.ascontiguousarray(sign * self.coef)
        full = sp.csr_array(np.ones(self.coef.shape))
        full.data = sign * self.coef.ravel()
        return as_sparse(full)


def dual_of_attributes(model: Any, kernel: Kernel, prob_a: Floats, prob_b: Floats) -> DualModel:
    """From the public attributes, which widemargin's and scikit-learn's models have in common."""
    dual = DualModel(
        kernel,
        model.shape_fit_[0] if kernel.name == "precomputed" else model.n_features_in_,
        getattr(model, "classes_", None),
        model.n_support_,
        model.support_,
        model.support_vectors_,
        dense(model.dual_coef_),
        model.intercept_,
        prob_a,
        prob_b,
    )
    sign = dual.public_sign
    return replace(dual, coef=sign * dual.coef, intercept=sign * dual.intercept)


def _vectors_give_weights(model: Any, terms: Matrix, float32: bool) -> bool:
    """Whether a sum over the support vectors gives a linear model's scores, in `float32` too.

    It does not after an early stop, nor if its terms cancel, as on raw or offset features. The
    rounding error of a sum of n terms a_i x_i.x is estimated as sqrt(n) eps/2 sum_i |a_i| |x_i|.|x|
    for queries x that are no larger than the support vectors.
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
        spread = abs(scores - scores.mean(axis=1, keepdims=True)).mean(axis=1)
        limit = _SCORE_ERROR * (np.minimum(spread, 1) if is_regressor(model) else 1)
        serves = mismatch + _EPS64 * roundings <= limit
        if float32:
            limit = _FLOAT32_ERROR * (np.minimum(spread, 1) if is_classifier(model) else spread)
            serves &= mismatch + _EPS32 * roundings <= limit
        if not serves.all():
            return False
    return True


def _weights_would_dwarf(dual: DualModel) -> bool:
    """Whether `_with_weights_as_vectors` would give a much larger model."""
    n_rows, width = len(dual.coef), dual.vectors.shape[1]
    n_vectors = min(len(dual.intercept), n_rows * width)
    # The size of a sparse matrix counts its stored values. A machine's weights are no sparser than
    # a support vector.
    vector_size = dual.vectors.size / max(len(dual.support), 1)
    limit = max(_MOST_GROWTH * (dual.vectors.size + dual.coef.size), _FEW_VALUES)
    return bool(n_vectors * (vector_size + n_rows) > limit)


def _warn_if_float32_fails(model: Any, dual: DualModel) -> None:
    """Warn if a score's float32 error, about eps sum_i |a_i K(x_i, x)|, is large beside it.

    The queries x are some support vectors, and midpoints between them. Either half may have scores
    of zero, so the upper quartile stands for a typical score. Only some machines are examined.
    """
    if dual.kernel.name == "precomputed" or not len(dual.support):
        return
    (name, gamma, degree, coef0), rows = dual.kernel, sampled_rows(dual.vectors)
    own = np.arange(rows.shape[0])
    queries = (rows[np.r_[own, own]] + rows[np.r_[own, np.roll(own, len(own) // 2)]]) / 2
    values = kernel_matrix(
        dual.vectors, queries, kernel=name, gamma=gamma, degree=degree, coef0=coef0, n_jobs=1
    )
    some = slice(None, None, len(dual.intercept) // _BLOCK_MACHINES + 1)
    terms = model._machines().matrix(len(dual.support))[some]
    errors = _EPS32 * np.median(abs(terms) @ abs(values), axis=1)
    scores = np.quantile(abs(terms @ values + model.intercept_[some, None]), 0.75, axis=1)
    if is_classifier(model):
        scores = np.minimum(scores, 1)  # labels are decided within the margin
    if (errors > _HARMFUL_FLOAT32_ERROR * scores).any():
        warnings.warn(
            f"In float32, as in ONNX, the scores of this {type(model).__name__} would be off by "
            f"about {errors.max():.1g}, because the terms of its sum over the support vectors "
            "cancel. scikit-learn itself sums in float64. For ONNX, scale the features or "
            "regularise more, and compare the graph's predictions with the model's.",
            stacklevel=6,
        )


def _with_weights_as_vectors(dual: DualModel, weights: Matrix) -> DualModel:
    """The same machines with no terms that cancel, each counted under the first class of its pair.

    A machine is one support vector, its weights. That takes n_classes - 1 coefficients for each
    machine, so with many classes and few features the support vectors are instead the unit
    vectors, once for each class, and the weights are their coefficients.
    """
    n_classes, (n_machines, width) = len(dual.coef) + 1, weights.shape
    first, second = np.triu_indices(n_classes, 1)
    if n_machines <= (n_classes - 1) * width:
        note_route("export/weights")
        vectors, owners = weights, first
        coef = np.zeros((n_classes - 1, n_machines))
        coef[second - 1, np.arange(n_machines)] = dual.public_sign
    else:
        note_route("export/unit vectors")
        vectors = np.tile(np.eye(width), (n_classes - 1, 1))
        owners = np.arange(n_classes - 1).repeat(width)
        coef = np.zeros((n_classes - 1, len(owners)))
        coef.reshape(n_classes - 1, n_classes - 1, width)[second - 1, first] = dense(weights)
    return replace(
        dual,
        n_support=np.bincount(owners, minlength=len(dual.n_support)),
        support=np.arange(len(owners)),
        vectors=compressed_rows(vectors) if sp.issparse(dual.vectors) else dense(vectors),
        coef=coef,
    )


def full_name(model: Any) -> str:
    return f"{type(model).__module__}.{type(model).__qualname__}"


def require_kernel_machine(model: Any, destination: str) -> None:
    if not isinstance(model, KernelMachine):
        raise TypeError(
            f"{destination} has no model like {full_name(model)}: "
            "model must be widemargin's SVC, NuSVC, SVR, NuSVR, OneClassSVM, SequentialSVC or "
            "SequentialSVR. Of a search, pass its best_estimator_."
        )


def dual_of(model: Any, destination: str, *, float32: bool = False) -> DualModel:
    """The terms of one of our models, or an error that says why `destination` cannot hold it.

    `float32` says that they may be summed in that type.
    """
    require_kernel_machine(model, destination)
    model._check_fitted()
    prob_a = prob_b = np.empty(0)
    if isinstance(model, KernelClassifier):
        if model._scheme != "ovo":
            raise ValueError(
                f"{destination} has only one-vs-one machines, but this model was fitted with "
                f"multi_class={model._scheme!r}. Fit it with multi_class='ovo'."
            )
        prob_a, prob_b = model.probA_, model.probB_
    dual = dual_of_attributes(model, Kernel(*model._kernel), prob_a, prob_b)
    if isinstance(model, OneClassSVM):
        dual.intercept = np.nextafter(dual.intercept, np.inf)
    if dual.kernel.name == "linear":
        terms = model._machines().matrix(len(model.support_))
        if not _vectors_give_weights(model, terms, float32 and not _weights_would_dwarf(dual)):
            weights = terms @ model.support_vectors_ if model._weights is None else model._weights
            return _with_weights_as_vectors(dual, weights)
        note_route("export/support vectors")
    if float32:
        _warn_if_float32_fails(model, dual)
    return dual


def fitted_from(model: Any, dual: DualModel, **known: Any) -> Any:
    """Give one of our unfitted models these terms, and any attributes that are `known` besides.

    The result passes the checks of a loaded model. What the source does not record is NaN or zero.
    """
    n_machines, extra = len(dual.intercept), dict[str, Any](n_iter_=0)
    if dual.classes is not None:
        n_classes, order = len(dual.classes), np.argsort(dual.classes)
        dual = dual.in_order(order)
        extra = {
            "classes_": dual.classes,
            "class_weight_": np.ones(n_classes),
            "probA_": dual.prob_a,
            "probB_": dual.prob_b,
            "n_iter_": np.zeros(n_machines, dtype=np.int32),
            "_scheme": "ovo",
            "_weighted": np.ones(n_classes, dtype=bool),
        }
        if n_classes > 2 and (np.diff(order) < 0).any():
            extra["_vote_order"] = np.argsort(order)
    elif isinstance(model, OneClassSVM):
        dual = replace(dual, intercept=np.nextafter(dual.intercept, -np.inf))
        extra["offset_"] = -dual.intercept
    n_rows = dual.n_features if dual.kernel.name == "precomputed" else len(dual.support)
    state = {
        "support_": dual.support.astype(np.int32),
        "support_vectors_": as_sparse(dual.vectors) if sp.issparse(dual.vectors) else dual.vectors,
        "n_support_": dual.n_support.astype(np.int32),
        "dual_coef_": dual.coef_like_vectors(dual.public_sign),
        "intercept_": dual.public_sign * dual.intercept,
        "kkt_violation_": np.full(n_machines, np.nan),
        "objective_": np.full(n_machines, np.nan),
        "fit_status_": 0,
        "shape_fit_": (n_rows, dual.n_features),
        "_dual_scale": np.ones(n_machines),
        "_gamma": dual.kernel.gamma,
        "_kernel": tuple(dual.kernel),
        "_training_data": None,
        "_weights": None,
    }
    if not callable(model.kernel):
        state["n_features_in_"] = dual.n_features
    model.__setstate__(model.__getstate__() | state | extra | known)
    if dual.kernel.name == "linear":
        model._weights = weights_of(model._machines(), model.support_vectors_)
        model._rebuild()
    return model
