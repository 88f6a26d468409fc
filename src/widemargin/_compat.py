"""Every private name of scikit-learn that the package relies on, and what its versions differ in.

If a release of scikit-learn renames one, only this module has to follow. The exceptions are the
hooks that its mixins call, `_n_features_out`, and the `fn` of its `available_if` descriptor.
"""

import copy
import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.externals import array_api_compat as array_api
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.preprocessing import TargetEncoder
from sklearn.svm import _classes as svm  # accelerators such as intelex replace the public names
from sklearn.svm._base import BaseLibSVM
from sklearn.utils import _safe_indexing as take_rows
from sklearn.utils.metadata_routing import MetadataRequest

__all__ = ["BaseLibSVM", "array_api", "svm", "take_rows"]

# The attribute in which an estimator keeps what `set_fit_request` and the like have asked for.
METADATA_REQUEST = "_metadata_request"
# The entry that scikit-learn's own estimators add to their pickled state.
SKLEARN_VERSION = "_sklearn_version"

# Private classes that fitted estimators of scikit-learn hold, and that themselves hold only data.
HELPER_CLASSES = (
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.calibration._TemperatureScaling",
    "sklearn.metrics._scorer._CurveScorer",
    "sklearn.metrics._scorer._MultimetricScorer",
    "sklearn.metrics._scorer._PassthroughScorer",
    "sklearn.metrics._scorer._Scorer",
    "sklearn.multiclass._ConstantPredictor",
    "sklearn.utils._metadata_requests.MetadataRequest",
    "sklearn.utils._metadata_requests.MethodMetadataRequest",
)

# The private attributes of a model of `sklearn.svm`, keyed by the names that we use for them.
_SVM_STATE = {
    "coef": "_dual_coef_",
    "intercept": "_intercept_",
    "n_support": "_n_support",
    "n_iter": "_num_iter",
    "gamma": "_gamma",
    "sparse": "_sparse",
    "prob_a": "_probA",
    "prob_b": "_probB",
    "has_probabilities": "_effective_probability",
    "training_data": "_BaseLibSVM__Xfit",
}


class KnownParameters(BaseEstimator):
    """Reads its constructor's signature once, and not in every `get_params` and `clone`."""

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        return super()._get_param_names()


def svm_state(**values: Any) -> dict[str, Any]:
    """These values under the private names that a model of `sklearn.svm` gives them."""
    return {_SVM_STATE[name]: value for name, value in values.items()}


def svm_value(model: Any, name: str, *default: Any) -> Any:
    """Read a private attribute of a model of `sklearn.svm`, given its key in `_SVM_STATE`."""
    return getattr(model, _SVM_STATE[name], *default)


def copy_metadata_request(model: Any, other: Any) -> None:
    """Make `other` ask for the metadata that `model` asks for."""
    if (request := vars(model).get(METADATA_REQUEST)) is not None:
        setattr(other, METADATA_REQUEST, copy.deepcopy(request, {id(model): other}))


def is_metadata_request(value: Any) -> bool:
    return type(value) is MetadataRequest


def without_owner(request: MetadataRequest) -> MetadataRequest:
    """A copy that only names its owner. From scikit-learn 1.8 on, a request holds it."""
    owner = request.owner
    return copy.deepcopy(
        request, {id(owner): owner if isinstance(owner, str) else type(owner).__name__}
    )


def has_own_callbacks(estimator: Any) -> bool:
    return bool(getattr(estimator, "_skl_callbacks", None))


def scorer_takes_weights(scorer: Callable[..., Any]) -> bool:
    if hasattr(scorer, "_accept_sample_weight"):  # its signature does not show its metric's
        return bool(scorer._accept_sample_weight())
    return "sample_weight" in inspect.signature(scorer).parameters


def scorer_needs_probabilities(scorer: Callable[..., Any]) -> bool:
    """Whether a metric's scorer can use nothing but `predict_proba`."""
    return getattr(scorer, "_response_method", None) in ("predict_proba", ("predict_proba",))


def target_encoder(target_type: str, smooth: float, n_folds: int, seed: int) -> TargetEncoder:
    """A `TargetEncoder` with seeded folds. From scikit-learn 1.9 on, a splitter takes the seed."""
    encoder = TargetEncoder(target_type=target_type, smooth=smooth)
    if getattr(encoder, "shuffle", None) is True:
        return encoder.set_params(cv=n_folds, random_state=seed)
    splitter = KFold if target_type == "continuous" else StratifiedKFold
    return encoder.set_params(cv=splitter(n_folds, shuffle=True, random_state=seed))
