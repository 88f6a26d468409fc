"""Scoring a candidate's machine as if it were the whole pipeline, on the user's own rows and y."""

import math
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.pipeline import Pipeline

from .._base.calibration import wants_probabilities
from .._base.classes import class_weights
from .._compat import scorer_needs_probabilities, scorer_takes_weights
from .._search.folds import take
from .._search.scoring import Scoring
from .._typing import Data, Floats, Indices
from .reader import TableReader
from .space import Steps, Task


class Fitting(NamedTuple):
    """What was learned from one split's training rows before the machine was fitted."""

    steps: Steps
    centre: float  # the machine predicts (y - centre) / spread
    spread: float


class _InUnitsOfY(RegressorMixin, BaseEstimator):
    """A fitted machine of the standardised target, predicting the target itself."""

    def __init__(self, machine: Any, fitting: Fitting) -> None:
        self.machine, self.fitting = machine, fitting

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, X: Data, y: Data) -> None:
        raise NotImplementedError("A scorer is given a model that has been fitted already.")

    def predict(self, X: Data) -> Floats:
        return self.machine.predict(X) * self.fitting.spread + self.fitting.centre


class Judge:
    """Scores by the `scoring` parameter.

    The default scores are computed here, since scikit-learn's checks take longer than a small fit.
    """

    def __init__(self, estimator: Any, task: Task, reader: TableReader, table: Data) -> None:
        self._task, self._reader, self._table = task, reader, table
        self._scoring = Scoring(estimator, estimator.scoring, "raise")
        self._is_default, self._weights = estimator.scoring is None, task.weights
        # Scorers that run none of the user's code may be called by several threads at once.
        self.built_in = self._scoring.built_in
        self.needs_probabilities = False
        if self._is_default:
            if task.class_weight is not None:
                self._weigh_classes()
            return
        if task.weights is not None and not scorer_takes_weights(self._scoring.scorers):
            self._scoring.accepts_weights()  # for its warning
            self._weights = None
        has_probabilities = wants_probabilities(estimator)
        if not self._scoring.by_prediction:
            self.needs_probabilities = has_probabilities
        elif scorer_needs_probabilities(self._scoring.scorers):
            if not has_probabilities:
                raise ValueError(f"scoring={estimator.scoring!r} needs AutoSVC(probability=True).")
            self.needs_probabilities = True

    def _weigh_classes(self) -> None:
        """Count errors as the fit does. Plain accuracy would favour candidates that ignore that."""
        task = self._task
        totals = np.bincount(task.labels, task.weights).astype(np.float64)
        factors = class_weights(task.class_weight, np.unique(task.y), totals)[task.labels]
        self._weights = factors if task.weights is None else factors * task.weights

    def standard_error(self, score: float, n_rows: int) -> float:
        """That of an accuracy on so many rows, or 0 for any other score."""
        is_accuracy = self._is_default and not self._task.regression and 0 < score < 1
        return math.sqrt(score * (1 - score) / n_rows) if is_accuracy else 0.0

    def score(self, machine: Any, fitting: Fitting, X: Data, rows: Indices) -> float:
        """The score on these rows of the task. X is those rows as the machine takes them."""
        y, weights = self._task.y[rows], take(self._weights, rows)
        model = _InUnitsOfY(machine, fitting) if self._task.regression else machine
        if not self._is_default:
            if not self._scoring.by_prediction:  # a plain function may read the raw rows
                model = Pipeline([("read", self._reader), *fitting.steps, ("svm", model)])
                X = take(self._table, rows)
            metadata = {} if weights is None else {"sample_weight": weights}
            try:
                score = self._scoring.score(model, X, y, metadata, [])
            except ValueError:
                # Some metrics, such as the log loss, are undefined where a rare class is absent.
                if self._task.regression or np.array_equal(np.unique(y), machine.classes_):
                    raise
                return np.nan
            if isinstance(score, dict):
                raise ValueError("scoring must return one number; it returned a dict.")
            return float(score)
        if weights is not None and not weights.any():
            return np.nan
        if not self._task.regression:
            return float(np.average(model.predict(X) == y, weights=weights))
        variance = np.average((y - np.average(y, weights=weights)) ** 2, weights=weights)
        error = np.average((y - model.predict(X)) ** 2, weights=weights)
        # Test rows that do not vary, as in leaving one out, are measured by the training rows.
        return float(1 - error / (variance or fitting.spread**2))
