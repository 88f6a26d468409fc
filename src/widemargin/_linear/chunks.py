"""Fitting the linear machines to a Dask array, by the driver of `_passes/`."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from .._base.calibration import N_FOLDS, wants_probabilities
from .._base.limits import Control
from .._base.underflow import warn_of_underflow
from .._core.solver import RESULT
from .._passes.calibration import calibrate
from .._passes.driver import minimise
from .._passes.loss import SquaredLoss
from .._passes.planes import FeatureColumns, PlaneSpace
from .._passes.sources import open_source
from .._passes.survey import measure_rows
from .._passes.tiny_targets import in_given_units, raise_targets
from .._solvers.lockstep import Planes
from .._typing import Data

# The form that the driver solves: a squared loss, with the L2 penalty, for each machine apart.
_CLASSIFIER_FORM = {"loss": "squared_hinge", "penalty": "l2", "multi_class": "ovr"}
_REGRESSOR_FORM = {"loss": "squared_epsilon_insensitive"}


def _require_smooth_form(model: Any) -> None:
    for name, value in (_CLASSIFIER_FORM if is_classifier(model) else _REGRESSOR_FORM).items():
        if (given := getattr(model, name)) != value:
            raise ValueError(
                f"{type(model).__name__} cannot fit a Dask array with {name}={given!r}. Use "
                f"{name}={value!r}, or load the rows with X.compute()."
            )


def fit_chunks(model: Any, X: Data, y: Data, sample_weight: Data, control: Control) -> None:
    """Fit a `LinearSVC` or a `LinearSVR`. No row leaves its worker."""
    _require_smooth_form(model)
    has_labels, bias = is_classifier(model), model._bias()
    source = open_source(
        model, X, y, sample_weight, has_labels=has_labels, n_threads=control.n_threads
    )
    if has_labels:
        factors = model._weigh_columns(source.classes, source.totals, source.weight)
        loss = source.hinge(float(model.C), factors)
    else:
        loss = SquaredLoss(float(model.C), float(model.epsilon))
    source.require_costs(loss)
    moments = measure_rows(source.rows)  # which also finds any value that is not finite
    # The weights are at most about the total cost times the size of X, and the scores that again.
    if size := max(abs(float(moments.mean)), float(moments.variance) ** 0.5):
        with np.errstate(over="ignore"):
            warn_of_underflow(source.total_costs(loss).max() * size * min(size, 1))
    rows, n_features, n_machines = source.rows, model.n_features_in_, len(source.constants(loss))
    space = PlaneSpace(FeatureColumns(bias), n_features + 1, rows.row_values, control.n_threads)

    # A point is the weights, the bias, and a free intercept that stays zero.
    start = np.zeros((n_machines, n_features + 2))
    if model.warm_start and (last := model._last_planes((0, n_features), n_machines)):
        start[:, :-2], start[:, -2] = last.weights.T, last.intercepts / bias if bias else 0
    calibrated = has_labels and wants_probabilities(model)
    control.n_planned = n_machines * (1 + N_FOLDS * calibrated)
    loss, start = raise_targets(source, loss, start)
    found = in_given_units(minimise(rows, space, loss, start, control), loss)

    results = np.zeros(n_machines, RESULT)
    results["gap"], results["objective"] = found.gap, found.objective
    results["n_iter"], results["outcome"] = found.n_steps, found.outcome
    weights = np.ascontiguousarray(found.points[:, :-2].T)
    model._adopt(Planes(weights, bias * found.points[:, -2]), results, control.tol)
    if calibrated:
        model.probA_, model.probB_ = calibrate(source, space, loss, found, control)
