"""The `score` methods.

scikit-learn's metrics take longer to check their input than a small model takes to fit. So plain
arrays are scored here, and everything else goes to those metrics and gets their error messages.
"""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score

from .._checks.data import holds_text, plain_column
from .._typing import Array, Data


def _beside(predicted: Any, y: Data) -> Any:
    """y as an array, if it and the predictions are plain columns of two or more values."""
    column = plain_column(y) if type(predicted) is np.ndarray else None
    is_plain = column is not None and column.shape == predicted.shape and len(column) > 1
    return column if is_plain else None


def _are_whole(values: Array) -> bool:
    return bool(((values == np.rint(values)) & (abs(values) < 2.0**63)).all())


def accuracy(predicted: Any, y: Data, sample_weight: Data = None) -> float:
    if sample_weight is None and (labels := _beside(predicted, y)) is not None:
        kinds = {labels.dtype.kind, predicted.dtype.kind}
        if (
            kinds <= {"b", "i", "u"}
            or (kinds <= {"U", "O"} and (predicted.dtype.kind == "U" or holds_text(predicted)))
            or (kinds == {"f"} and all(map(_are_whole, (labels, predicted))))
        ):
            return int(np.count_nonzero(predicted == labels)) / len(labels)
    return accuracy_score(y, predicted, sample_weight=sample_weight)


class Classifier(ClassifierMixin):
    predict: Any

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """The share of the samples that are labelled correctly."""
        return accuracy(self.predict(X), y, sample_weight)


class Regressor(RegressorMixin):
    predict: Any

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """The coefficient of determination, R², as `sklearn.metrics.r2_score` gives it."""
        predicted = self.predict(X)
        targets = _beside(predicted, y) if sample_weight is None else None
        if targets is not None and targets.dtype == np.float64:
            errors, spread = (((targets - each) ** 2).sum() for each in (predicted, targets.mean()))
            if errors < np.inf and 0 < spread < np.inf:
                return float(1 - errors / spread)
        return r2_score(y, predicted, sample_weight=sample_weight)
