"""A fitted kernel machine in LIBSVM's layout, through which every import and export passes.

scikit-learn's private attributes have this layout too. Support vectors are grouped by class. Column
s of `coef` holds vector s's coefficients in the machines of its class against each other class, in
order. A machine's score is positive for the first class of its pair. The public attributes, ours
and scikit-learn's, differ only in that a two-class model has the opposite sign.

LIBSVM tests ``sum + intercept > 0``, so a score of exactly zero goes to the second class of a pair,
or is an outlier. Where our model sends zero the other way, an export raises the intercept to the
next float, since ``sum + b >= 0`` exactly when ``sum + nextafter(b, inf) > 0``. An import undoes
this.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from .._base.estimator import FORMAT_VERSION
from .._checks.sparse import compressed_rows, dense
from .._core.runtime import note_route
from .._kernel.kernels import Kernel
from .._kernel.weights import weights_of
from .._svm.machine import KernelMachine
from .._svm.nu import OneClassSVM
from .._svm.svc import KernelClassifier
from .._typing import Array, Floats, Indices, Matrix
from ._nested import full_name
from ._precision import vectors_give_weights, warn_if_float32_fails

# Rounding in float32 alone does not make an export replace a linear model's support vectors by its
# weights, if the result would be over _MOST_GROWTH times as large and over _FEW_VALUES values.
_MOST_GROWTH, _FEW_VALUES = 8, 1 << 22


@dataclass
class DualModel:
    """The fields of LIBSVM's `svm_model`."""

    kernel: Kernel
    n_features: int
    classes: Array | None  # None for a regressor or a one-class machine
    n_support: Array  # the number of support vectors in each class
    support: Array  # their rows in the training data
    vectors: Matrix  # empty for a precomputed kernel
    coef: Floats
    intercept: Floats  # minus LIBSVM's rho
    prob_a: Floats  # Platt's A and B for each machine, or empty
    prob_b: Floats

    def in_order(self, order: Indices) -> Self:
        """The same classifier, with its classes listed as ``classes[order]``.

        A machine whose two classes change places changes its sign.
        """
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
        # Keep the label of a zero score. With more classes, a model's `_vote_order` does that.
        if n_classes == 2:
            intercept = np.nextafter(intercept, np.inf)
        return replace(
            self,
            classes=self.classes[order],
            n_support=self.n_support[order],
            support=self.support[moved],
            vectors=self.vectors if self.kernel.is_precomputed else self.vectors[moved],
            coef=np.hstack(blocks),
            intercept=intercept,
            prob_a=self.prob_a[machines] if calibrated else self.prob_a,
            prob_b=signs * self.prob_b[machines] if calibrated else self.prob_b,
        )

    @property
    def public_sign(self) -> float:
        """The factor between `coef` and `dual_coef_`, and between `intercept` and `intercept_`."""
        return -1.0 if self.classes is not None and len(self.classes) == 2 else 1.0


def dual_of_attributes(model: Any, kernel: Kernel, prob_a: Floats, prob_b: Floats) -> DualModel:
    """Read a fitted model of either library through its public attributes."""
    dual = DualModel(
        kernel,
        model.shape_fit_[0] if kernel.is_precomputed else model.n_features_in_,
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


def _weights_would_dwarf(dual: DualModel) -> bool:
    """Whether `_with_weights_as_vectors` would give a much larger model."""
    n_rows, width = len(dual.coef), dual.vectors.shape[1]
    n_vectors = min(len(dual.intercept), n_rows * width)
    # `size` counts a sparse matrix's stored values. A machine's weights have at least as many as a
    # support vector, so this underestimates their size.
    vector_size = dual.vectors.size / max(len(dual.support), 1)
    limit = max(_MOST_GROWTH * (dual.vectors.size + dual.coef.size), _FEW_VALUES)
    return bool(n_vectors * (vector_size + n_rows) > limit)


def _with_weights_as_vectors(dual: DualModel, weights: Matrix) -> DualModel:
    """The same linear machines, rewritten so that their sums have no terms that cancel.

    Each machine becomes one support vector, its weights, with a coefficient of 1. The vector counts
    as a member of the first class of the machine's pair. Since every vector has n_classes - 1
    coefficients, that is wasteful with many classes and few features. Then the support vectors are
    the unit vectors, repeated for each class but the last, and the weights are their coefficients.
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


def require_kernel_machine(model: Any, destination: str, others: str) -> None:
    """`others` is a sentence on what else the destination takes."""
    if not isinstance(model, KernelMachine):
        raise TypeError(
            f"{destination} has no model like {full_name(model)}: "
            "model must be widemargin's SVC, NuSVC, SVR, NuSVR, OneClassSVM, SequentialSVC or "
            f"SequentialSVR. {others}"
        )


def dual_of(model: Any, destination: str, *, float32: bool = False) -> DualModel:
    """One of our fitted models in LIBSVM's layout, or an error if `destination` cannot hold it.

    `float32` says that the destination may sum the terms in float32.
    """
    require_kernel_machine(model, destination, "Of a search over one, pass its best_estimator_.")
    model._check_fitted()
    if not model._fitted_kernel().libsvm_name:
        raise ValueError(f"{destination} has no {model._kernel[0]} kernel.")
    if model._is_multilabel if isinstance(model, KernelClassifier) else len(model.intercept_) > 1:
        raise ValueError(
            f"{destination} has no kernel machine for a y of several columns, and this "
            f"{type(model).__name__} has {len(model.intercept_)}. Fit a model to each column."
        )
    prob_a = prob_b = np.empty(0)
    if isinstance(model, KernelClassifier):
        if model._scheme != "ovo":
            raise ValueError(
                f"{destination} has only one-vs-one machines, but this model was fitted with "
                f"multi_class={model._scheme!r}. Fit it with multi_class='ovo'."
            )
        prob_a, prob_b = model.probA_, model.probB_
    dual = dual_of_attributes(model, model._fitted_kernel(), prob_a, prob_b)
    if isinstance(model, OneClassSVM):
        dual.intercept = np.nextafter(dual.intercept, np.inf)
    if dual.kernel.is_linear:
        terms = model._machines().matrix(len(model.support_))
        if not vectors_give_weights(model, terms, float32 and not _weights_would_dwarf(dual)):
            weights = terms @ model.support_vectors_ if model._weights is None else model._weights
            return _with_weights_as_vectors(dual, weights)
        note_route("export/support vectors")
    if float32:
        warn_if_float32_fails(model)
    return dual


def fitted_from(model: Any, dual: DualModel, **known: Any) -> Any:
    """Make one of our unfitted models equal to `dual`, with any other attributes that are `known`.

    The result is checked as a loaded model is.
    """
    state: dict[str, Any] = {"_format_version": FORMAT_VERSION, "_training_data": None}
    if dual.classes is not None:
        n_classes, order = len(dual.classes), np.argsort(dual.classes)
        dual = dual.in_order(order)
        state |= {
            "classes_": dual.classes,
            "class_weight_": np.ones(n_classes),
            "probA_": dual.prob_a,
            "probB_": dual.prob_b,
            "_scheme": "ovo",
            "_weighted": np.ones(n_classes, dtype=bool),
        }
        if n_classes > 2 and (np.diff(order) < 0).any():
            state["_vote_order"] = np.argsort(order)
    elif isinstance(model, OneClassSVM):
        dual = replace(dual, intercept=np.nextafter(dual.intercept, -np.inf))
    n_rows = dual.n_features if dual.kernel.is_precomputed else len(dual.support)
    model.shape_fit_ = (n_rows, dual.n_features)
    model._gamma, model._kernel = dual.kernel.gamma, tuple(dual.kernel)
    if not callable(model.kernel):
        model.n_features_in_ = dual.n_features
    sign = dual.public_sign
    model._set_fitted_state(
        dual.support, dual.n_support, dual.vectors, sign * dual.coef, sign * dual.intercept
    )
    model.__setstate__(vars(model) | state | known)
    if dual.kernel.is_linear:
        model._weights = weights_of(model._machines(), model.support_vectors_)
        model._rebuild()
    return model
