"""The classes that a model file may name, and how their instances are saved and restored.

A file names a class only by a key of these tables, so loading imports and runs nothing else. The
parts that skops stores have their own list, in `_foreign.py`.
"""

import copy
from inspect import signature
from typing import Any

from sklearn import config_context, model_selection
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from .._auto.estimators import AutoSVC, AutoSVR
from .._auto.reader import TableReader
from .._auto.relevance import RelevanceScaler
from .._base.estimator import FORMAT_VERSION, Estimator
from .._checks.fields import Field, check_fields
from .._checks.parameters import BOOLEAN, Rule, check_parameters, integer
from .._compat import METADATA_REQUEST, SKLEARN_VERSION
from .._linear.svc import LinearSVC
from .._linear.svr import LinearSVR
from .._planes.multirank import MultiRankSVC, MultiRankTwinSVC
from .._planes.support_matrix import SupportMatrixClassifier
from .._planes.svd_twin import SVDTwinSVC
from .._planes.twin import TwinSVC
from .._reduced.svc import ReducedSVC
from .._reduced.svr import ReducedSVR
from .._search.scoring import Scoring
from .._search.search import PathSearchCV
from .._svd.subspace import SubspaceClassifier
from .._svd.value_map import SingularValueMap
from .._svm.nu import NuSVC, NuSVR, OneClassSVM
from .._svm.sequential import SequentialSVC, SequentialSVR
from .._svm.svc import SVC
from .._svm.svr import SVR

_SPLITTERS = (
    "GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut LeaveOneOut LeavePGroupsOut LeavePOut "
    "PredefinedSplit RepeatedKFold RepeatedStratifiedKFold ShuffleSplit StratifiedGroupKFold "
    "StratifiedKFold StratifiedShuffleSplit TimeSeriesSplit"
)

# scikit-learn's classes whose whole state is the arguments of their constructors.
CONSTRUCTED = {name: getattr(model_selection, name) for name in _SPLITTERS.split()} | {
    "Pipeline": Pipeline
}

# A file must not set these, which would override the class's checks of the other attributes.
_NEVER_STORED = ("_derived", "_fields", "_inconsistent", "_rules", "_stored")

# The methods whose metadata requests, from `set_fit_request` and the like, are saved.
_ROUTED_METHODS = ("fit", "score", "predict", "decision_function", "transform")


ESTIMATORS: dict[str, Any] = {
    cls.__name__: cls
    for cls in (
        SVC, SVR, NuSVC, NuSVR, OneClassSVM, SequentialSVC, SequentialSVR, TwinSVC, MultiRankSVC,
        MultiRankTwinSVC, SVDTwinSVC, SubspaceClassifier, SingularValueMap, PathSearchCV,
        LinearSVC, LinearSVR, ReducedSVC, ReducedSVR, SupportMatrixClassifier,
        AutoSVC, AutoSVR, TableReader, RelevanceScaler,
    )
}  # fmt: skip


def is_ours_or_derived(value: Any) -> bool:
    """Whether this is one of our estimators, or an instance of a subclass."""
    return issubclass(type(value), (Estimator, PathSearchCV))


def is_model(value: Any) -> bool:
    return isinstance(value, BaseEstimator)


def arguments_of(value: Any) -> dict[str, Any]:
    """The constructor's arguments, for a `CONSTRUCTED` class. Repeated splitters use `cvargs`."""
    kept = getattr(value, "cvargs", {}) | vars(value)
    return {name: kept[name] for name in signature(type(value)).parameters}


def state_of(model: Any) -> dict[str, Any]:
    """What pickle would store, with plain values in place of scikit-learn's helper objects."""
    # A fitted model reads some parameters when it predicts, so they must be valid.
    if isinstance(model, Estimator) and model.__sklearn_is_fitted__():
        check_parameters(type(model).__name__, vars(model), model._rules)
    state = dict(model.__getstate__())
    if "_inconsistent" in state:
        copy.copy(model)._check_fitted()  # a copy checks all its state, and names the fault
    for name in ("_format_version", SKLEARN_VERSION, "scorer_"):
        state.pop(name, None)
    if (routing := state.get(METADATA_REQUEST)) is not None:
        requests = {method: getattr(routing, method).requests for method in _ROUTED_METHODS}
        state[METADATA_REQUEST] = {method: asked for method, asked in requests.items() if asked}
    return state


def restore(cls: Any, state: dict[str, Any], version: int = FORMAT_VERSION) -> Any:
    """The inverse of `state_of`. It raises an error if the state is inconsistent."""
    if issubclass(cls, Estimator):  # an earlier version may lack a parameter
        cls._migrate(state, version)
    for name in signature(cls).parameters:
        if name not in state:
            raise ValueError(f"the {name!r} parameter of {cls.__name__} is missing")
    for name in state:
        if name in _NEVER_STORED or callable(getattr(cls, name, None)):
            raise ValueError(f"{name!r} is not a field of {cls.__name__}")
    requests = state.pop(METADATA_REQUEST, {})
    model = cls.__new__(cls)
    if isinstance(model, Estimator):
        if not cls._fields.keys().isdisjoint(state):
            check_parameters(cls.__name__, state, cls._rules)
        model.__setstate__(state | {"_format_version": version})
    else:
        model.__dict__.update(state)
        _restore_search(model)
    with config_context(enable_metadata_routing=True):
        for method, asked in requests.items():
            getattr(model, f"set_{method}_request")(**asked)
    return model


def _restore_search(search: Any) -> None:
    """Check a search's own attributes, and rebuild its scorers. Its estimators check themselves."""
    state = vars(search)
    if not any(name.endswith("_") for name in state):
        return
    model = Rule(is_model, "an estimator")
    fields = {
        "estimator": Field(model),
        "best_estimator_": Field(model, optional=not search.refit),
        "cv_results_": Field(Rule(lambda value: isinstance(value, dict), "a dict")),
        "multimetric_": Field(BOOLEAN),
        "n_splits_": Field(integer(1)),
    }
    check_fields(state, fields)
    lengths = set(map(len, search.cv_results_.values()))
    if lengths != {len(search.cv_results_["params"])}:
        raise ValueError("the columns of cv_results_ differ in length")
    if not integer(0, lengths.pop() - 1).accepts(state.get("best_index_", 0)):
        raise ValueError("best_index_ is not a row of cv_results_")
    search.scorer_ = Scoring(search.estimator, search.scoring, search.error_score).scorers
