"""From the trials of a search to its `cv_results_`, and to warnings of what failed."""

import warnings
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.exceptions import FitFailedWarning

from .._checks.stack import user_stacklevel
from .._typing import Floats
from .scoring import Scores


@dataclass
class Trial:
    """One candidate on one split."""

    candidate: int
    split: int
    fit_time: float
    score_time: float = 0.0
    test: Scores = None
    train: Scores = None
    fit_error: str | None = None
    score_errors: list[str] = field(default_factory=list)


def _details(errors: list[str], what: str) -> str:
    counted = Counter(errors).items()
    return "\n".join(f"{n} {what} failed with the following error:\n{text}" for text, n in counted)


def report_failures(trials: list[Trial], error_score: Any) -> None:
    """Warn of failed fits and scorers, and raise `ValueError` if no fit succeeded."""
    errors = [trial.fit_error for trial in trials if trial.fit_error is not None]
    advice = "Set error_score='raise' to stop at the first failure.\n\n"
    if len(errors) == len(trials):
        raise ValueError(f"All the {len(trials)} fits failed. {advice}{_details(errors, 'fits')}")
    if errors:
        warnings.warn(
            f"{len(errors)} fits failed out of a total of {len(trials)}. Their scores are set to "
            f"{error_score}. {advice}{_details(errors, 'fits')}",
            FitFailedWarning,
            stacklevel=user_stacklevel(),
        )
    if errors := [error for trial in trials for error in trial.score_errors]:
        warnings.warn(
            f"Scoring failed. Those scores are set to {error_score}. "
            f"{advice}{_details(errors, 'scorers')}",
            stacklevel=user_stacklevel(),
        )


def metric_names(trials: list[Trial]) -> list[str] | None:
    """The metrics' names, or None if there is only one.

    They are read from the trials, since a callable scorer's are known only once it has been called.
    """
    return next((list(trial.test) for trial in trials if isinstance(trial.test, dict)), None)


def parameter_columns(grid: list[dict[str, Any]]) -> dict[str, Any]:
    """A column per parameter, masked for the candidates that do not set it."""
    columns = {}
    for name in dict.fromkeys(name for parameters in grid for name in parameters):
        values = {index: each[name] for index, each in enumerate(grid) if name in each}
        numeric = all(
            isinstance(value, (int, float, np.number, np.bool_)) for value in values.values()
        )
        dtype = np.array(list(values.values())).dtype if numeric else object
        column = columns[f"param_{name}"] = np.ma.MaskedArray(np.zeros(len(grid), dtype), mask=True)
        for index, value in values.items():
            column[index] = value
    return columns


def _ranks(means: Floats) -> Any:
    """1 for the best. Ties share the better rank, and failures come last."""
    return (np.sort(-means).searchsorted(-means) + 1).astype(np.int32)


def tabulate(
    trials: list[Trial], grid: list[dict[str, Any]], error_score: Any, train_score: bool
) -> dict[str, Any]:
    """`GridSearchCV.cv_results_`, from trials sorted by candidate and then by split."""
    results: dict[str, Any] = {}

    def store(key: str, values: list[Any], by_split: bool) -> None:
        table = np.array(values, dtype=np.float64).reshape(len(grid), -1)
        if by_split:
            results.update({f"split{n}_{key}": column for n, column in enumerate(table.T)})
        with np.errstate(invalid="ignore"):
            results[f"mean_{key}"], results[f"std_{key}"] = table.mean(axis=1), table.std(axis=1)

    for key in ("fit_time", "score_time"):
        store(key, [getattr(trial, key) for trial in trials], by_split=False)
    results |= parameter_columns(grid) | {"params": grid}
    for metric in metric_names(trials) or ["score"]:
        for part in ("test", "train") if train_score else ("test",):
            scores = [error_score if each.fit_error else getattr(each, part) for each in trials]
            scores = [each[metric] if isinstance(each, dict) else each for each in scores]
            store(f"{part}_{metric}", scores, by_split=True)
            means = results[f"mean_{part}_{metric}"]
            if part == "test":
                results[f"rank_test_{metric}"] = _ranks(means)
            if not np.isfinite(means).all():
                warnings.warn(
                    f"One or more of the {part} scores are non-finite: {means}",
                    stacklevel=user_stacklevel(),
                )
    return results
