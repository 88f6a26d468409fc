"""Converting fitted models to and from `sklearn.svm`, without fitting them again."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

from .._base.estimator import MALFORMED, Estimator
from .._checks.sparse import as_sparse
from .._checks.stack import user_stacklevel
from .._compat import BaseLibSVM, copy_metadata_request, svm, svm_state, svm_value, take_rows
from .._linear.model import LinearModel
from .._linear.svc import LinearSVC
from .._linear.svr import LinearSVR
from .._search.search import PathSearchCV
from .._svm.machine import in_format_of
from .._svm.nu import NuSVC, NuSVR, OneClassSVM
from .._svm.sequential import SequentialSVC, SequentialSVR
from .._svm.svc import SVC
from .._svm.svr import SVR
from ._dual import dual_of, dual_of_attributes, fitted_from, require_kernel_machine
from ._linear import export_linear, import_linear
from ._nested import copy_replacing, full_name, instances_within

_OURS = {
    svm.SVC: SVC,
    svm.NuSVC: NuSVC,
    svm.SVR: SVR,
    svm.NuSVR: NuSVR,
    svm.OneClassSVM: OneClassSVM,
    svm.LinearSVC: LinearSVC,
    svm.LinearSVR: LinearSVR,
}
_THEIRS = {ours: theirs for theirs, ours in _OURS.items()} | {
    SequentialSVC: svm.SVC,
    SequentialSVR: svm.SVR,
}

# Fitted attributes that mean the same in both libraries, and are copied as they are.
_SHARED = (
    "class_weight_",
    "feature_names_in_",
    "fit_status_",
    "n_features_in_",
    "n_iter_",
    "shape_fit_",
)

# An instance of a subclass is compared with its converted copy on about this many queries.
_N_PROBES = 64
# Scores must agree to this share of the largest, which allows for a subclass that works in float32.
_SCORE_AGREEMENT = 1e-3
# Probabilities must agree to this. scikit-learn's pairwise coupling has errors of half as much.
_PROBABILITY_AGREEMENT = 1e-2


def _is_fitted(model: Any) -> bool:
    return any(name.endswith("_") and not name.startswith("__") for name in vars(model))


def _counterpart(model: Any, classes: dict[Any, Any]) -> Any:
    """An unfitted model of the other library, with the parameters that both have."""
    cls = next((other for own, other in classes.items() if isinstance(model, own)), None)
    if cls is None:
        raise TypeError(
            f"{full_name(model)} cannot be converted: it is not derived from scikit-learn's SVC, "
            "NuSVC, SVR, NuSVR, OneClassSVM, LinearSVC or LinearSVR."
        )
    other = cls()
    given = {name: getattr(model, name) for name in other.get_params() if hasattr(model, name)}
    # Recent releases of scikit-learn default to probability="deprecated", and warn about False.
    if not hasattr(model, "predict_proba"):
        given.pop("probability", None)
    elif "probability" not in other.get_params():
        raise ValueError(
            f"{full_name(other)} has no 'probability' parameter, so this {type(model).__name__} "
            "would lose its probabilities. To convert it without them, first call "
            "set_params(probability=False). To keep them, fit and convert "
            f"CalibratedClassifierCV({type(model).__name__}(), ensemble=False)."
        )
    if isinstance(model, SVR) and model.quantile != 0.5:
        warnings.warn(
            f"{full_name(other)} has no 'quantile' parameter. The converted model predicts the "
            f"same, but if it is fitted again it ignores quantile={model.quantile}.",
            stacklevel=user_stacklevel(),
        )
    if isinstance(model, LinearModel):  # scikit-learn refuses some values that we ignore or allow
        given.pop("dual")
        if given["max_iter"] < 0:
            given.pop("max_iter")
    copy_metadata_request(model, other)
    return other.set_params(**copy.deepcopy(given))


def _shared_attributes(model: Any) -> dict[str, Any]:
    return {name: getattr(model, name) for name in _SHARED if hasattr(model, name)}


def _probes(ours: Any) -> Any:
    """Queries on which to compare two models: random points between support vectors.

    A precomputed kernel gets random kernel values, and a callable one its first training samples.
    """
    if isinstance(ours, LinearModel):
        return np.random.default_rng(0).normal(size=(_N_PROBES, ours.n_features_in_))
    if callable(ours.kernel):
        return take_rows(ours._training_data, slice(_N_PROBES))
    rng, vectors = np.random.default_rng(0), ours.support_vectors_
    if not vectors.shape[0]:
        return rng.random((_N_PROBES, ours.n_features_in_))
    first, second = (vectors[rows] for rows in rng.integers(vectors.shape[0], size=(2, _N_PROBES)))
    return first + sp.diags_array(rng.random(_N_PROBES)) @ (second - first)


def _agree(method: str, found: Any, expected: Any) -> bool:
    if found.shape != np.shape(expected):
        return False
    if method == "predict_proba":
        return np.allclose(found, expected, rtol=0, atol=_PROBABILITY_AGREEMENT)
    if found.dtype.kind != "f":
        return np.array_equal(found, expected)
    return np.allclose(found, expected, rtol=0, atol=_SCORE_AGREEMENT * abs(found).max())


def _convert_subclass(model: Any, result: Any, convert: Callable[[Any, Any], None]) -> None:
    """Convert, then check the result's outputs, since a subclass may override how it predicts."""
    try:
        convert(model, result)
        queries = _probes(result if isinstance(result, Estimator) else model)
        for method in ("decision_function", "predict", "predict_proba"):
            if hasattr(model, method):
                with warnings.catch_warnings(action="ignore"):  # the queries have no feature names
                    found, expected = (getattr(each, method)(queries) for each in (result, model))
                if not _agree(method, found, expected):
                    raise ValueError(f"its {method} does not follow from its fitted attributes.")
    except MALFORMED as error:
        raise ValueError(
            f"The subclass {full_name(model)} cannot be converted to {full_name(result)}: {error}"
        ) from error


def _convert_within(
    root: Any, found: list[Any], classes: dict[Any, Any], convert: Callable[[Any, Any], None]
) -> Any:
    """A deep copy of `root`, with each model or search in `found` replaced by its conversion.

    `classes` maps each class to the other library's. `convert` fills in a fitted model's state.
    """
    searches = [each for each in found if isinstance(each, PathSearchCV)]
    models = [each for each in found if not isinstance(each, PathSearchCV)]
    if models and not any(map(_is_fitted, models)):
        raise NotFittedError(f"This {type(root).__name__} is not fitted yet. Call 'fit' first.")
    memo: dict[int, Any] = {id(each): GridSearchCV.__new__(GridSearchCV) for each in searches}
    for model in models:
        # A meta-estimator keeps an unfitted model as a parameter, which is converted too.
        memo[id(model)] = result = _counterpart(model, classes)
        if _is_fitted(model) and type(model) in classes:
            convert(model, result)
        elif _is_fitted(model):
            _convert_subclass(model, result, convert)
    for search in searches:
        vars(memo[id(search)]).update(copy_replacing(vars(search), memo))
    return copy_replacing(root, memo)


def to_sklearn(model: Any) -> Any:
    """The `sklearn.svm` model that predicts the same, for tools such as skl2onnx.

    Parameters
    ----------
    model : estimator
        A fitted estimator of `widemargin.svm`, `SequentialSVC` or `SequentialSVR`,
        or anything that holds some at any depth: a pipeline, search, ensemble, list or dict.
        Three or more classes need ``multi_class="ovo"``, and a kernel machine's y one column.

    Returns
    -------
    estimator
        A fitted copy. The sequential machines become `SVC` and `SVR`, and a `PathSearchCV`
        becomes a `GridSearchCV`.

    Warns
    -----
    UserWarning
        If a float32 sum, as in ONNX, would lose the model's scores. Also if a class has no weight,
        since scikit-learn then turns the machines' scores into class scores differently, and if an
        `SVR` has a `quantile`, which a new fit of the copy would ignore.

    Examples
    --------
    >>> from widemargin import SVC
    >>> from widemargin.io import to_sklearn
    >>> converted = to_sklearn(SVC().fit([[0], [1]], ["low", "high"]))
    >>> type(converted).__module__, converted.predict([[0.9]]).tolist()
    ('sklearn.svm._classes', ['high'])
    """
    found = instances_within(model, Estimator, through=(PathSearchCV,))
    for each in found if found or isinstance(model, Pipeline) else [model]:
        if not isinstance(each, (PathSearchCV, LinearModel)):
            require_kernel_machine(each, "scikit-learn", "LinearSVC and LinearSVR convert too.")
    return _convert_within(model, found, _THEIRS, _export)


def _export(model: Any, result: Any) -> None:
    """Give scikit-learn's unfitted `result` the fitted state of our `model`."""
    if isinstance(model, LinearModel):
        return export_linear(model, result)
    dual = dual_of(model, "scikit-learn", float32=True)
    vectors = dual.vectors
    if dual.classes is not None and not model._weighted.all():
        warnings.warn(
            f"The classes {dual.classes[~model._weighted].tolist()} have no weight. The converted "
            "model gives the same labels, but scikit-learn counts the votes against those classes "
            "too. So its decision_function differs, unless decision_function_shape='ovo', and so "
            "does a calibration of it. Leave those classes' rows out of the fit to avoid this.",
            stacklevel=user_stacklevel(),
        )
    result.set_params(degree=dual.kernel.degree, coef0=dual.kernel.coef0)
    if not callable(model.kernel):
        result.set_params(kernel=dual.kernel.name)
    if sparse := sp.issparse(vectors):
        vectors = sp.csr_array(vectors)
        vectors.indices, vectors.indptr = (
            part.astype(np.int32) for part in (vectors.indices, vectors.indptr)
        )
    # LIBSVM treats a regressor or a one-class machine as having two classes.
    n_support = dual.n_support if dual.classes is not None else dual.n_support.repeat(2)
    state = _shared_attributes(model) | {
        "support_": dual.support.astype(np.int32),
        "support_vectors_": as_sparse(vectors) if sparse else vectors,
        "dual_coef_": in_format_of(vectors, dual.public_sign * dual.coef),
        "intercept_": dual.public_sign * dual.intercept,
    }
    state |= svm_state(
        coef=in_format_of(vectors, dual.coef),
        intercept=dual.intercept,
        n_support=n_support.astype(np.int32),
        n_iter=np.atleast_1d(model.n_iter_),
        gamma=dual.kernel.gamma,
        sparse=sparse,
        prob_a=dual.prob_a,
        prob_b=dual.prob_b,
        has_probabilities=len(dual.prob_a) > 0,
    )
    if dual.classes is not None:
        state["classes_"] = dual.classes
    elif isinstance(model, OneClassSVM):
        state["offset_"] = -dual.intercept
    if callable(model.kernel):
        state |= svm_state(training_data=model._training_data)
    vars(result).update(copy.deepcopy(state))


def from_sklearn(model: Any) -> Any:
    """The widemargin model that predicts the same as a fitted `sklearn.svm` model.

    Parameters
    ----------
    model : estimator
        A fitted estimator of `sklearn.svm`, or anything that holds some at any depth. A subclass
        is refused unless its conversion predicts as it does.

    Returns
    -------
    estimator
        A fitted copy. `kkt_violation_` and `objective_` are NaN, since scikit-learn does not
        record them.

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> from widemargin.io import from_sklearn
    >>> from_sklearn(SVC().fit([[0], [1]], ["low", "high"])).predict([[0.9]]).tolist()
    ['high']
    """
    found = instances_within(model, (BaseLibSVM, svm.LinearSVC, svm.LinearSVR))
    if not found and not isinstance(model, Pipeline):
        raise TypeError(
            f"model must be, or hold, an estimator of sklearn.svm; got {full_name(model)}."
        )
    return _convert_within(model, found, _OURS, _import)


def _import(model: Any, result: Any) -> None:
    """Give our unfitted `result` the fitted state of scikit-learn's `model`."""
    if isinstance(result, LinearModel):
        return import_linear(model, result)
    known = _shared_attributes(model)
    kernel = result._given_kernel()._replace(gamma=float(svm_value(model, "gamma")))
    sigmoids = [np.empty(0)] * 2
    if hasattr(model, "predict_proba"):
        sigmoids = [svm_value(model, each, np.empty(0)) for each in ("prob_a", "prob_b")]
    dual = dual_of_attributes(model, kernel, *sigmoids)
    if dual.classes is not None and len(dual.n_support) != len(dual.classes):
        raise ValueError(
            f"The model has {len(dual.classes)} classes but machines for {len(dual.n_support)}, "
            "as happens when a class has no weight, and its labels are unreliable. Fit it again."
        )
    dual.vectors, dual.coef, dual.intercept = (  # a subclass may keep them in float32
        each.astype(np.float64, copy=False) for each in (dual.vectors, dual.coef, dual.intercept)
    )
    if not len(dual.support):  # scikit-learn's empty arrays have no particular shape
        dual.n_support = np.zeros_like(dual.n_support)
        dual.coef = np.empty((max(len(dual.n_support) - 1, 1), 0))
        dual.vectors = np.empty((0, 0 if kernel.is_precomputed else dual.n_features))
    if callable(model.kernel):
        known["_training_data"] = svm_value(model, "training_data")
    fitted_from(result, copy.deepcopy(dual), **copy.deepcopy(known))
