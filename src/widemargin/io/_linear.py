"""The fitted state of `LinearSVC` and `LinearSVR`, to and from their scikit-learn namesakes."""

import copy
from typing import Any

import numpy as np

from .._base.estimator import FORMAT_VERSION

# Fitted attributes that mean the same in both libraries.
_SHARED = ("classes_", "coef_", "feature_names_in_", "intercept_", "n_features_in_", "n_iter_")


def _shared_state(model: Any) -> dict[str, Any]:
    return copy.deepcopy({name: getattr(model, name) for name in _SHARED if hasattr(model, name)})


def export_linear(model: Any, result: Any) -> None:
    """Give scikit-learn's unfitted `result` the fitted state of our `model`."""
    model._check_fitted()
    if getattr(model, "_is_multilabel", len(model.intercept_) > 1):
        raise ValueError(
            f"scikit-learn's {type(result).__name__} has one target, but this model was fitted on "
            f"a y of {len(model.intercept_)} columns."
        )
    vars(result).update(_shared_state(model))


def import_linear(model: Any, result: Any) -> None:
    """Give our unfitted `result` the fitted state of scikit-learn's `model`."""
    state = _shared_state(model)
    coef = state["coef_"] = state["coef_"].astype(np.float64, copy=False)
    # Without an intercept, scikit-learn stores the number 0.0.
    shape = coef.shape[:-1] or (1,)
    state["intercept_"] = np.broadcast_to(state["intercept_"], shape).astype(np.float64)
    state |= {name: np.full(shape, np.nan) for name in ("kkt_violation_", "objective_")}
    result.__setstate__(vars(result) | state | {"_format_version": FORMAT_VERSION})
