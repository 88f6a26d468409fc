"""`PathSearchCV`: the arguments of a search, the choice of its best candidate, and the refit."""

import sys
import time
from collections.abc import Mapping
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn import clone, get_config
from sklearn.base import is_classifier
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.utils import indexable
from sklearn.utils.metadata_routing import process_routing

from .._base.limits import progress_bar
from .._checks.parameters import BOOLEAN, RULES, Rule, check_parameters, either, number, one_of
from .._compat import has_own_callbacks
from .._typing import Data
from .edges import edge_advice, grid_edges
from .folds import Split, count_rows
from .job import Job
from .plan import plan_paths
from .results import Trial, metric_names, report_failures, tabulate
from .scoring import Scoring
from .spectra import share_singular_values
from .workers import run_search

_RULES = {
    "estimator": Rule(lambda value: hasattr(value, "fit"), "an estimator"),
    "error_score": either(one_of("raise"), number(lambda value: True, "a number")),
    "n_jobs": RULES["n_jobs"],
    "refit": either(
        BOOLEAN,
        Rule(lambda value: isinstance(value, str), "a metric's name"),
        Rule(callable, "a callable"),
    ),
    "return_train_score": BOOLEAN,
    "verbose": RULES["verbose"],
}


def _has_callbacks(value: Any) -> bool:
    """Whether scikit-learn callbacks are set on an estimator anywhere in the value."""
    if hasattr(value, "get_params") and not isinstance(value, type):
        return has_own_callbacks(value) or _has_callbacks(value.get_params(deep=False))
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    return isinstance(value, (list, tuple)) and any(map(_has_callbacks, value))


class PathSearchCV(GridSearchCV):
    """A replacement for `sklearn.model_selection.GridSearchCV` that shares work between candidates.

    For this library's estimators, alone or at the end of a `Pipeline`, candidates that differ only
    in a parameter such as C form a path. A path is fitted in order, each candidate reusing work
    from the one before, and several paths run at once. Candidates share encoded rows, kernel
    values, singular values, factorisations and a pipeline's unchanged steps. No model learns
    anything from its test fold. Any other estimator is fitted candidate by candidate.

    Parameters
    ----------
    estimator : estimator
    param_grid : dict or list of dicts
        The values to try for each parameter, or several such grids.
    scoring : str, callable, list, tuple or dict, default=None
        One metric or several. None uses the estimator's `score`.
    n_jobs : int, default=None
        The number of joblib workers, which divide the cores among them. None follows the active
        `joblib.parallel_config`. Without one, the search runs in this process, on as many threads
        as the estimator's own `n_jobs` allows.
    refit : bool, str or callable, default=True
        Whether to fit the best candidate on all rows. With several metrics, the name of the one
        that decides. A callable takes `cv_results_` and returns `best_index_`.
    cv : int, splitter or iterable of (train, test), default=None
        None is 5 folds, stratified for a classifier.
    verbose : int, default=0
        Above zero, show a progress bar of the fits, and say if a best value is on the grid's edge.
    pre_dispatch : int or str, default="2*n_jobs"
        How many jobs are handed to the workers ahead of time.
    error_score : "raise" or float, default=nan
        The score of a candidate whose fit or scorer fails.
    return_train_score : bool, default=False
        Whether `cv_results_` also has the scores on the training folds.

    Attributes
    ----------
    cv_results_ : dict of arrays
        As in `GridSearchCV`. Shared work counts toward the fit time of the candidate that first
        needs it, but a pipeline's earlier steps count toward every candidate's.
    best_estimator_, best_index_, best_params_, best_score_, refit_time_
    scorer_, multimetric_, n_splits_, classes_, n_features_in_, feature_names_in_
        As in `GridSearchCV`.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from widemargin import SVC, PathSearchCV
    >>> grid = {"C": [0.1, 1, 10], "gamma": [1e-4, 1e-3, 1e-2]}
    >>> search = PathSearchCV(SVC(), grid).fit(*load_digits(return_X_y=True))
    >>> search.best_params_["gamma"], round(float(search.best_score_), 2)
    (0.001, 0.97)
    """

    def _sort_metadata(
        self, params: dict[str, Any], scoring: Scoring
    ) -> tuple[dict[str, Any], ...]:
        """The arguments for the estimator's `fit`, for the splitter and for the scorers."""
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **params)
            for_scorers = dict(routed.scorer.score)
            scoring.by_prediction &= not for_scorers  # a pipeline may pass them to its steps
            return dict(routed.estimator.fit), dict(routed.splitter.split), for_scorers
        for_fit, weights = dict(params), params.get("sample_weight")
        weighted = weights is not None and scoring.accepts_weights()
        for_splitter = {"groups": for_fit.pop("groups", None)}
        return for_fit, for_splitter, {"sample_weight": weights} if weighted else {}

    def _split(self, X: Data, y: Data, metadata: dict[str, Any]) -> list[Split]:
        splitter = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        expected = splitter.get_n_splits(X, y, **metadata)
        rows = np.arange(count_rows(X) or 0)  # a split may also be lists, or masks
        splits = [
            Split(number, rows[train], rows[test])
            for number, (train, test) in enumerate(splitter.split(X, y, **metadata))
        ]
        if len(splits) != expected:
            raise ValueError(
                "cv.split and cv.get_n_splits return inconsistent results. "
                f"Expected {expected} splits, got {len(splits)}."
            )
        return splits

    def _deciding_metric(self, names: list[str] | None) -> Any:
        if names is None:
            return "score"
        if not (self.refit is False or callable(self.refit) or self.refit in names):
            raise ValueError(
                "For multi-metric scoring, the parameter refit must be set to a scorer key "
                f"({', '.join(map(repr, names))}), a callable or False. {self.refit!r} was passed."
            )
        return self.refit

    def _choose(self, results: dict[str, Any], metric: str) -> dict[str, Any]:
        """The `best_*` attributes but the estimator."""
        if callable(self.refit):
            index, score = self.refit(results), {}
            if not isinstance(index, Integral):
                raise TypeError("best_index_ returned is not an integer")
            if not 0 <= int(index) < len(results["params"]):
                raise IndexError("best_index_ index out of range")
        else:
            index = results[f"rank_test_{metric}"].argmin()
            score = {"best_score_": results[f"mean_test_{metric}"][index]}
        return {"best_index_": index, "best_params_": results["params"][index], **score}

    def _refit(
        self, parameters: dict[str, Any], X: Data, y: Data, metadata: dict[str, Any]
    ) -> dict[str, Any]:
        model = clone(self.estimator).set_params(**clone(parameters, safe=False))
        begun = time.perf_counter()
        model.fit(*((X,) if y is None else (X, y)), **metadata)
        found = {"best_estimator_": model, "refit_time_": time.perf_counter() - begun}
        if hasattr(model, "feature_names_in_"):
            found["feature_names_in_"] = model.feature_names_in_
        return found

    def _try_all(self, search: Job, n_trials: int) -> list[Trial]:
        if not self.verbose:
            return run_search(search, self.n_jobs, self.pre_dispatch, None)
        with progress_bar(n_trials, "fit") as bar:
            return run_search(search, self.n_jobs, self.pre_dispatch, bar.update)

    def fit(self, X: Data, y: Data = None, **params: Any) -> Self:
        """Score every candidate on every split, and refit the best.

        Parameters
        ----------
        X : array-like or sparse matrix with a row, or a matrix, per sample
        y : array-like of shape (n_samples,), default=None
        **params
            `groups` for the splitter, and the rest for the estimator's `fit`; `sample_weight` also
            reaches the scorers. With metadata routing enabled, each goes where it is requested.
        """
        # Callbacks expect to see every candidate's own fit, and may cut it short.
        if has_own_callbacks(self) or _has_callbacks([self.estimator, self.param_grid]):
            return super().fit(X, y, **params)
        check_parameters(type(self).__name__, self.__dict__, _RULES)
        scoring = Scoring(self.estimator, self.scoring, self.error_score)
        self._deciding_metric(list(scoring.scorers) if scoring.listed else None)
        X, y = indexable(X, y)
        for_fit, for_splitter, for_scorers = self._sort_metadata(params, scoring)
        grid, splits = list(ParameterGrid(self.param_grid)), self._split(X, y, for_splitter)
        if not grid or not splits:
            raise ValueError("No fits were performed: param_grid or cv is empty.")

        paths = plan_paths(self.estimator, grid, X, for_fit)
        share_singular_values(paths, X)
        train_score = bool(self.return_train_score)
        search = Job(paths, splits, X, y, count_rows(X) or 0, scoring, for_scorers, train_score)
        trials = self._try_all(search, len(grid) * len(splits))
        trials.sort(key=lambda trial: (trial.candidate, trial.split))
        report_failures(trials, self.error_score)

        results, names = tabulate(trials, grid, self.error_score, train_score), metric_names(trials)
        metric = self._deciding_metric(names)
        found = {
            "cv_results_": results,
            "multimetric_": names is not None,
            "n_splits_": len(splits),
            "scorer_": scoring.scorers,
        }
        if self.refit or names is None:
            found |= self._choose(results, metric)
            if self.verbose and (edges := grid_edges(grid, found["best_index_"])):
                print(edge_advice(edges), file=sys.stderr)
        if self.refit:
            found |= self._refit(found["best_params_"], X, y, for_fit)
        for name in [name for name in self.__dict__ if name.endswith("_")]:
            del self.__dict__[name]
        self.__dict__.update(found)
        return self
