"""What all classifiers with `probability=True` share: their folds, and how their logits combine."""

from typing import Any

import numpy as np
from scipy.special import expit

from .._typing import Array, Floats

N_FOLDS = 5
# Far below zero, expit(x) is exp(x). If all of a row's logits are below minus this, they are all
# raised by the same amount, which keeps the ratios of their probabilities and avoids underflow.
_DEEP_LOGIT = 50.0


def wants_probabilities(model: Any) -> bool:
    """Whether `probability` is set. A model that lacks that parameter has none."""
    wanted = getattr(model, "probability", False)
    return bool(wanted) and wanted != "deprecated"


def offers_probabilities(model: Any) -> bool:
    if not wants_probabilities(model):
        raise AttributeError("predict_proba is not available when probability=False")
    return True


def against_rest_probabilities(logits: Floats) -> Floats:
    """Class probabilities from the logit of each class against the rest."""
    own = expit(logits - np.minimum(logits.max(axis=1, keepdims=True) + _DEEP_LOGIT, 0))
    return own / own.sum(axis=1, keepdims=True)


def stratified_folds(labels: Array, n_folds: int, random: np.random.RandomState) -> Array:
    """A fold for each row, drawn so that every label is spread evenly over the folds."""
    fold_of = np.empty(len(labels), dtype=np.int8)
    fold_of[np.argsort(labels + random.random_sample(len(labels)))] = (
        np.arange(len(labels)) % n_folds
    )
    return fold_of
