"""A search's scorers: what they are given, and what happens when they fail."""

import warnings
from collections.abc import Mapping
from numbers import Number
from traceback import format_exc
from typing import Any, TypeAlias

import numpy as np
from sklearn.metrics import check_scoring, get_scorer

from .._base.scores import accuracy
from .._checks.stack import user_stacklevel
from .._compat import scorer_takes_weights
from .._typing import Data

Scores: TypeAlias = Any  # a number, or a dict of them

# Scorers of this type read only an estimator's predictions.
_METRIC_SCORER = type(get_scorer("accuracy"))


def scorers_of(estimator: Any, scoring: Any) -> Any:
    """A search's `scorer_`: one scorer, or a dict of them."""
    if not isinstance(scoring, (list, tuple, set, dict)):
        return check_scoring(estimator, scoring)
    named = scoring if isinstance(scoring, dict) else dict(zip(scoring, scoring, strict=True))
    return {name: check_scoring(estimator, each) for name, each in named.items()}


def _as_number(score: Any, source: Any) -> Any:
    score = score.item() if hasattr(score, "item") and np.size(score) == 1 else score
    if not isinstance(score, Number):
        raise ValueError(
            f"scoring must return a number, got {score} ({type(score)}) instead. (scorer={source})"
        )
    return score


class Scoring:
    """Scores fitted models as `GridSearchCV` does."""

    def __init__(self, estimator: Any, scoring: Any, error_score: Any) -> None:
        self.error_score = error_score
        self._is_accuracy = isinstance(scoring, str) and scoring == "accuracy"
        self._scorer = check_scoring(estimator, scoring, raise_exc=error_score == "raise")
        self.scorers = scorers_of(estimator, scoring)
        self.listed = isinstance(self.scorers, dict)
        given = scoring.values() if isinstance(scoring, dict) else scoring
        given = list(given) if self.listed else [scoring]
        # Without any of the user's code, scorers may run on several threads at once.
        self.built_in = all(each is None or isinstance(each, str) for each in given)
        # Scorers that read only predictions can be given a pipeline's last step, with rows that
        # have been transformed once for all candidates.
        self.by_prediction = all(
            each is None or isinstance(each, str) or type(each) is _METRIC_SCORER for each in given
        )

    def accepts_weights(self) -> bool:
        """Whether any scorer takes `sample_weight`. Warns of each that does not."""
        scorers = list(self.scorers.values()) if self.listed else [self.scorers]
        refusing = [scorer for scorer in scorers if not scorer_takes_weights(scorer)]
        for scorer in refusing:
            warnings.warn(
                f"The scoring {scorer} does not support sample_weight, so the weights change the "
                "fits but not this score.",
                stacklevel=user_stacklevel(),
            )
        return len(refusing) < len(scorers)

    def score(
        self, model: Any, X: Data, y: Data, metadata: dict[str, Any], failures: list[str]
    ) -> Scores:
        """The scores, with `error_score` for any that fails. Its traceback joins `failures`."""
        try:
            if not metadata and self._is_accuracy:
                return accuracy(model.predict(X), y)
            scores: Scores = self._scorer(model, *((X,) if y is None else (X, y)), **metadata)
        except Exception:
            if self.error_score == "raise" or self.listed:
                raise
            failures.append(format_exc())
            return self.error_score
        if not isinstance(scores, Mapping):
            return _as_number(scores, self._scorer)
        if self.listed:
            failed = {name: text for name, text in scores.items() if isinstance(text, str)}
            failures.extend(failed.values())
            scores = {**scores, **dict.fromkeys(failed, self.error_score)}
        return {name: _as_number(score, name) for name, score in scores.items()}
