"""Classifiers with one machine for each column of an indicator matrix.

The matrix is y itself if y is multi-label. Otherwise it has a column per class, so that each class
is set against the rest, or with two classes a single column for ``classes_[1]``.
"""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metaestimators import available_if

from .._checks.data import check_labels, check_weights
from .._checks.fields import Field
from .._checks.parameters import BOOLEAN
from .._checks.targets import check_label_columns
from .._core.multiclass import fit_sigmoids
from .._typing import Array, Data, Floats, Indices
from .calibration import N_FOLDS, against_rest_probabilities, offers_probabilities, stratified_folds
from .classes import class_weights, weigh_classes
from .estimator import Estimator
from .scores import Classifier
from .sides import sort_by_group


class LabelColumns(NamedTuple):
    """The checked labels and weights. The indicator matrix is given by the parts of a CSC array."""

    positive_start: Indices
    positives: Indices
    sample_weight: Floats
    factors: Floats  # (n_columns, 2): the class weights of its negative rows, and of its positive
    labels: Indices | None  # each row's class, unless y is multi-label

    def signs(self, first: int, end: int) -> Floats:
        """The columns from `first` up to `end` as rows of +1 and -1."""
        signs = np.full((end - first, len(self.sample_weight)), -1.0)
        start = self.positive_start[first : end + 1]
        signs[
            np.arange(end - first).repeat(np.diff(start)), self.positives[start[0] : start[-1]]
        ] = 1
        return signs

    def folds(self, random_state: Any) -> Array:
        """A calibration fold for each row. Multi-label rows are stratified by their label count."""
        n_rows = len(self.sample_weight)
        strata = (
            np.bincount(self.positives, minlength=n_rows) if self.labels is None else self.labels
        )
        strata = np.where(self.sample_weight > 0, strata, -1)
        return stratified_folds(strata, N_FOLDS, check_random_state(random_state))

    def sigmoids(self, first: int, scores: Floats, n_threads: int) -> Floats:
        """Platt's A and B, as two rows, from held-out scores with a row per column from `first`."""
        signed = self.signs(first, first + len(scores)) * self.sample_weight
        offsets = np.arange(len(scores) + 1) * scores.shape[1]
        return -np.array(fit_sigmoids(offsets, scores.ravel(), signed.ravel(), n_threads))


def weigh_labels(model: Any, totals: Array, weight: float) -> Floats:
    """Set a multi-label model's `classes_` and `class_weight_`, and return `LabelColumns.factors`.

    `totals` holds the weight of each label's ones, and `weight` is that of all the rows.
    """
    pairs, both = np.column_stack([weight - totals, totals]).clip(0), np.arange(2)
    factors = np.array([class_weights(model.class_weight, both, each) for each in pairs])
    if not np.isfinite(factors).all():
        raise ValueError(f"class_weight must be finite; got {model.class_weight}.")
    model.classes_, model.class_weight_ = np.arange(len(factors)), factors[:, 1].copy()
    return factors


class ColumnClassifier(Classifier, Estimator):
    """A subclass's fit calls `_fit_columns`. To evaluate the machines it has `_map_scores`."""

    _stored: ClassVar[Mapping[str, Field]] = {
        "classes_": Field("label", ("classes",)),
        "class_weight_": Field("float", ("classes",), optional=True),
        "intercept_": Field("finite", ("machines",)),
        # A machine's column has the probability 1 / (1 + exp(A f + B)) at the score f.
        "probA_": Field("finite", ("machines",), optional=True),
        "probB_": Field("finite", ("machines",), optional=True),
        "_is_multilabel": Field(BOOLEAN, optional=True),
    }

    class_weight: Any
    probability: bool | str
    classes_: Array
    class_weight_: Floats
    intercept_: Floats
    probA_: Floats
    probB_: Floats
    _is_multilabel = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _fit_columns(self, y: Data, sample_weight: Data, n_samples: int) -> LabelColumns:
        """Check the labels and weights, and set `classes_` and `class_weight_`."""
        indicator = check_label_columns(y, n_samples)
        if indicator is not None:
            weights = check_weights(sample_weight, n_samples)
            factors = self._weigh_columns(None, weights @ indicator, weights.sum())
            parts = (part.astype(np.intp) for part in (indicator.indptr, indicator.indices))
            return LabelColumns(next(parts), next(parts), weights, factors, None)
        classes, labels = check_labels(y, n_samples)
        weights = check_weights(sample_weight, n_samples)
        factors = self._weigh_columns(classes, np.bincount(labels, weights), weights.sum())
        positives, start = sort_by_group(labels, len(classes))
        start = start[1:] if len(classes) == 2 else start  # one machine, for the second class
        return LabelColumns(start, positives, weights, factors, labels)

    def _weigh_columns(self, classes: Array | None, totals: Array, weight: float) -> Floats:
        """Set `classes_` and `class_weight_`, and return `LabelColumns.factors`.

        `totals` holds the weight of each class, or of each label's ones if `classes` is None, and
        `weight` is that of all the rows.
        """
        for name in ("probA_", "probB_"):
            self.__dict__.pop(name, None)
        self._is_multilabel = classes is None
        if classes is None:
            return weigh_labels(self, totals, weight)
        self.classes_ = classes
        weigh_classes(self, totals)
        if len(classes) == 2:
            return self.class_weight_[None]
        return np.column_stack([np.ones(len(classes)), self.class_weight_])

    def _check_state(self) -> None:
        # Only a model that was imported, or made by assigning its arrays, has neither of these.
        if "class_weight_" in self.__dict__ and self.__dict__.get("_is_multilabel") is None:
            raise ValueError("_is_multilabel is missing")
        is_binary = len(self.classes_) == 2 and not self._is_multilabel
        if len(self.intercept_) != (1 if is_binary else len(self.classes_)):
            raise ValueError("intercept_ does not have an entry per machine")
        if (self.__dict__.get("probA_") is None) != (self.__dict__.get("probB_") is None):
            raise ValueError("it has only one of probA_ and probB_")
        super()._check_state()

    def _map_scores(self, X: Data, finish: Callable[[Floats], Array]) -> Array:
        """Validate `X`, and apply `finish` to its (n_samples, n_machines) scores, in blocks."""
        raise NotImplementedError

    def decision_function(self, X: Data) -> Floats:
        """Scores of shape (n_samples, n_classes), or (n_samples,) for two classes.

        With two classes a positive score stands for ``classes_[1]``.
        """
        return self._map_scores(X, lambda scores: scores[:, 0] if scores.shape[1] == 1 else scores)

    def _labels_of(self, scores: Floats) -> Array:
        if self._is_multilabel:
            return (scores > 0).astype(int)
        return self.classes_.take(
            scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(axis=1)
        )

    def predict(self, X: Data) -> Array:
        """The class with the highest score, or a multi-label model's indicator matrix."""
        return self._map_scores(X, self._labels_of)

    def _probabilities_of(self, scores: Floats) -> Floats:
        logits = -self.probA_ * scores - self.probB_
        if self._is_multilabel:
            return expit(logits)
        return (
            expit(logits * [-1, 1]) if scores.shape[1] == 1 else against_rest_probabilities(logits)
        )

    @available_if(offers_probabilities)
    def predict_proba(self, X: Data) -> Floats:
        """The probability of each class, or of each label. Needs ``probability=True`` in `fit`."""
        self._check_fitted()
        if self.__dict__.get("probA_") is None:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return self._map_scores(X, self._probabilities_of)

    @available_if(offers_probabilities)
    def predict_log_proba(self, X: Data) -> Floats:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))
