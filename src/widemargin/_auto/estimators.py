"""`AutoSVC` and `AutoSVR`: their parameters, the steps of a fit, and prediction."""

import math
import threading
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn import config_context
from sklearn.base import is_regressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metaestimators import available_if

from .._base.calibration import offers_probabilities
from .._base.classes import class_weights
from .._base.estimator import Estimator, fit_method
from .._base.limits import Control, cancellable, progress_bar
from .._base.scores import Classifier, Regressor
from .._checks.data import check_labels, check_targets, check_weights
from .._checks.fields import Field
from .._checks.parameters import BOOLEAN, KERNEL_NAMES, NONE, RULES, Rule, either, integer, one_of
from .._checks.sparse import dense
from .._checks.stack import user_stacklevel
from .._search.folds import take
from .._typing import Array, Data, Floats, Indices
from . import shortcuts
from .docs import documented
from .judge import Judge
from .outcome import describe, tabulate
from .race import Race, Report, start_of
from .reader import LARGEST_VALUE, TableReader, as_table, category_counts
from .refit import refit
from .rung import Result
from .samples import Sampler, make_splits
from .space import Task

# The race may take this share of the time that is left once the table has been read.
_RACE_SHARE = 0.6
_DENSE_KERNELS, _SPARSE_KERNELS = ("laplacian", "rbf", "linear"), ("linear", "rbf")

_KERNEL = one_of(*KERNEL_NAMES)
_KERNELS = Rule(
    lambda value: (
        isinstance(value, (list, tuple)) and bool(value) and all(map(_KERNEL.accepts, value))
    ),
    f"a list of names among {KERNEL_NAMES}",
)
_SCORER = Rule(
    lambda value: isinstance(value, str) or callable(value), "one metric's name or scorer"
)
_SPLITS = Rule(
    lambda value: (
        not isinstance(value, str) and (hasattr(value, "split") or isinstance(value, Iterable))
    ),
    "a splitter or an iterable of splits",
)


@contextmanager
def _time_limit(seconds: float) -> Iterator[threading.Event | None]:
    """Leave the block after so many seconds, as Ctrl-C would. The event is then set."""
    if seconds == math.inf:
        yield None
        return
    expired = threading.Event()
    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), expired.set)
    timer.start()
    try:
        with cancellable(expired):
            yield expired
    except KeyboardInterrupt:
        if not expired.is_set():
            raise
    finally:
        timer.cancel()
        expired.set()  # which stops any threads of the search that still run


class AutoMachine(Estimator):
    """Base of `AutoSVC` and `AutoSVR`."""

    _rules = RULES | {
        "cv": either(NONE, integer(2, 127), _SPLITS),
        "kernels": either(NONE, _KERNELS),
        "probability": BOOLEAN,
        "scoring": either(NONE, _SCORER),
    }
    _stored: ClassVar[Mapping[str, Field]] = {
        "n_features_in_": Field(integer(1)),
        "best_estimator_": Field(Rule(lambda value: isinstance(value, Pipeline), "a Pipeline")),
    }

    kernels: Any
    cv: Any
    random_state: Any
    tol: float
    max_iter: int
    max_time: float | None
    n_jobs: int | None
    verbose: bool

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    @fit_method
    def fit(self, X: Data, y: Data, sample_weight: Data = None, groups: Data = None) -> Self:
        """Choose a pipeline by cross-validation, and fit it.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_samples, n_features)
            A pandas or polars frame, an Arrow table or an array may hold numbers, booleans,
            categories, strings, dates and missing values.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            Weighs the rows in the machines and in the scores. Only the ratios matter, and rows of
            weight zero are left out.
        groups : array-like of shape (n_samples,), default=None
            No group is on both sides of a split. A splitter given as `cv` is passed the groups.
        """
        deadline = Control.of(self).deadline
        random, reader, table = check_random_state(self.random_state), TableReader(), as_table(X)
        with config_context(transform_output="default", enable_metadata_routing=False):
            task, sampler, table = self._prepare(reader, table, y, sample_weight, groups, random)
            race = Race(task, sampler, Judge(self, task, reader, table))
            n_stages = len(race.sizes) + 1
            with progress_bar(n_stages, "stage") if self.verbose else nullcontext() as bar:
                report = _reporter(bar)
                best = self._choose(race, task, deadline, report)
                report(n_stages - 1, best)
                steps, best, is_cut = refit(task, best, deadline, self._options())
                report(n_stages, best)
        self.best_estimator_ = Pipeline([("read", reader), *steps])
        self.best_params_, self.n_samples_fit_ = describe(best), best.n_rows
        self.n_features_in_ = reader.n_features_in_
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(reader, "feature_names_in_"):
            self.feature_names_in_ = reader.feature_names_in_
        if is_cut or not race.is_finished:
            warnings.warn(
                f"{type(self).__name__} reached max_time. It scored "
                f"{sum(map(len, race.results()))} candidates, and fitted the best on up to "
                f"{best.n_rows} of {len(task.y)} rows. Raise max_time for a better model.",
                ConvergenceWarning,
                stacklevel=user_stacklevel(),
            )
        elif math.isnan(self.best_score_):
            warnings.warn(
                f"{type(self).__name__} is not tuned: no split had both training rows with "
                "different targets and a defined score. Check y, cv, groups and scoring.",
                stacklevel=user_stacklevel(),
            )
        return self

    def _choose(self, race: Race, task: Task, deadline: float, report: Report) -> Result:
        """Run the race, set the attributes that describe it, and return its best result."""
        default = _SPARSE_KERNELS if sp.issparse(task.X) else _DENSE_KERNELS
        kernels = list(dict.fromkeys(self.kernels or default))
        with (
            _time_limit(_RACE_SHARE * (deadline - time.monotonic())) as expired,
            warnings.catch_warnings(action="ignore"),  # of candidates that nobody will use
            config_context(skip_parameter_validation=True, assume_finite=True),
        ):
            race.run(kernels, expired, report)
        if not (stages := race.results()):  # there was no time, or no split to score on
            start = start_of(task, kernels[0], np.arange(len(task.y)))
            stages = [[Result(start, {}, np.empty(0), -math.inf, 0, 0.0, 0.0)]]
        self.cv_results_ = tabulate(stages, race.preferred)
        self.best_index_ = int(self.cv_results_["rank_test_score"].argmin())
        self.best_score_ = float(self.cv_results_["mean_test_score"][self.best_index_])
        return [result for stage in stages for result in stage][self.best_index_]

    def _prepare(
        self,
        reader: TableReader,
        table: Data,
        y: Data,
        sample_weight: Data,
        groups: Data,
        random: np.random.RandomState,
    ) -> tuple[Task, Sampler, Data]:
        """Check the input and split it. Rows without weight are dropped, from the table too."""
        n_rows, regression = table.shape[0], is_regressor(self)
        y, labels, weights, class_weight = self._check_targets(y, sample_weight, n_rows)
        seed = int(random.randint(2**31))
        splits = make_splits(self.cv, table, y, labels, groups, random)
        if not (kept := weights > 0).all():
            table, y, weights = take(table, np.flatnonzero(kept)), y[kept], weights[kept]
            labels, places = np.unique(labels[kept], return_inverse=True)[1], kept.cumsum() - 1
            splits = [(places[a[kept[a]]], places[b[kept[b]]]) for a, b in splits]
            if not regression and not labels.any():
                raise ValueError("Only one class has rows of positive weight.")
        # A split whose training rows all have one target says nothing about any candidate.
        splits = [(a, b) for a, b in splits if len(a) and len(b) and (y[a] != y[a[0]]).any()]
        X = reader.fit_transform(table)
        weights = weights / weights.max()  # so that their sum cannot overflow
        relative = None if weights.min() == weights.max() else weights / weights.mean()
        counts = category_counts(reader)
        task = Task(X, y, labels, relative, counts, regression, class_weight, seed, self.n_jobs)
        return task, Sampler(splits, labels, self.cv is None, random), table

    def _check_targets(
        self, y: Data, sample_weight: Data, n_rows: int
    ) -> tuple[Array, Indices, Floats, Any]:
        """y as an array, each row's class and weight, and the machines' `class_weight`."""
        raise NotImplementedError

    def _options(self) -> dict[str, Any]:
        """The parameters of the final machine that are not searched."""
        return {"tol": self.tol, "max_iter": self.max_iter}

    def _answer(self, method: str, X: Data) -> Array:
        """The pipeline's answer, with this class's name in any error about the columns."""
        self._check_fitted()
        (_, reader), *steps, (_, model) = self.best_estimator_.steps
        with config_context(transform_output="default"):
            X = reader._transform(X, type(self).__name__)
            if "encode" in dict(steps):  # it was fitted on dense rows
                X = dense(X)
            elif not sp.issparse(X) and (has_gaps := np.isnan(X).any(axis=0)).any():
                raise ValueError(
                    f"Column {has_gaps.argmax()} of X has NaN, which a model that was fitted on "
                    "a sparse matrix cannot fill."
                )
            for _, step in steps:
                X = shortcuts.transform(step, X)
            return getattr(model, method)(X)

    def predict(self, X: Data) -> Array:
        """The predictions of `best_estimator_`. A frame's columns are found by name."""
        return self._answer("predict", X)

    def _machine(self) -> Any:
        self._check_fitted()
        return getattr(self.best_estimator_[-1], "regressor_", self.best_estimator_[-1])

    @property
    def n_iter_(self) -> int:
        """The most iterations of any sub-problem of the final fit."""
        return int(np.max(self._machine().n_iter_))

    @property
    def kkt_violation_(self) -> Floats:
        """The gap of each sub-problem of the final fit."""
        return self._machine().kkt_violation_


def _reporter(bar: Any) -> Report:
    """A function that shows the number of finished stages, and the best result."""

    def report(n_done: int, best: Result) -> None:
        if bar is not None:
            summary = f"{best.candidate.kernel} on {best.n_rows} rows, score {best.score:.4g}"
            bar.set_postfix_str(summary, refresh=False)
            bar.update(min(n_done, bar.total) - bar.n)

    return report


@documented
class AutoSVC(Classifier, AutoMachine):
    """A support vector classifier that prepares a raw table and tunes itself.

    {summary}

    Parameters
    ----------
    {search}
    class_weight : dict or "balanced", default=None
        A factor for the weights of each class. The default score weighs the classes likewise, so
        with "balanced" it is the balanced accuracy.
    probability : bool, default=False
        Whether to calibrate `predict_proba`.
    {limits}

    Attributes
    ----------
    {attributes}
    classes_ : ndarray of shape (n_classes,)

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from widemargin import AutoSVC
    >>> X, y = load_wine(return_X_y=True)
    >>> AutoSVC(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    class_weight: Any
    probability: bool

    def __init__(
        self,
        *,
        kernels: Any = None,
        scoring: Any = None,
        cv: Any = None,
        random_state: Any = None,
        class_weight: Any = None,
        probability: bool = False,
        tol: float = 1e-3,
        max_iter: int = -1,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def _check_targets(
        self, y: Data, sample_weight: Data, n_rows: int
    ) -> tuple[Array, Indices, Floats, Any]:
        classes, labels = check_labels(y, n_rows)
        weights, class_weight = check_weights(sample_weight, n_rows), self.class_weight
        if isinstance(class_weight, Mapping):  # name every class, since a split may lack some
            factors = class_weights(class_weight, classes, np.ones(len(classes)))
            class_weight = dict(zip(classes.tolist(), factors.tolist(), strict=True))
            weights = weights * (factors[labels] > 0)
        return classes[labels], labels, weights, class_weight

    def _options(self) -> dict[str, Any]:
        return super()._options() | {"probability": self.probability}

    @property
    def classes_(self) -> Array:
        """The classes that had rows of positive weight."""
        return self._machine().classes_

    def decision_function(self, X: Data) -> Floats:
        """Scores of shape (n_samples, n_classes), or (n_samples,) for two classes."""
        return self._answer("decision_function", X)

    @available_if(offers_probabilities)
    def predict_proba(self, X: Data) -> Floats:
        """The probability of each class. Needs ``probability=True`` in `fit`."""
        return self._answer("predict_proba", X)

    @available_if(offers_probabilities)
    def predict_log_proba(self, X: Data) -> Floats:
        """The logarithm of `predict_proba`."""
        return self._answer("predict_log_proba", X)


@documented
class AutoSVR(Regressor, AutoMachine):
    """A support vector regressor that prepares a raw table and tunes itself.

    {summary}
    The target is standardised, and epsilon is searched too.

    Parameters
    ----------
    {search}
    {limits}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from widemargin import AutoSVR
    >>> X, y = make_friedman1(400, random_state=0)
    >>> AutoSVR(random_state=0).fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.95
    True
    """

    def __init__(
        self,
        *,
        kernels: Any = None,
        scoring: Any = None,
        cv: Any = None,
        random_state: Any = None,
        tol: float = 1e-3,
        max_iter: int = -1,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def _check_targets(
        self, y: Data, sample_weight: Data, n_rows: int
    ) -> tuple[Array, Indices, Floats, Any]:
        y = check_targets(y, n_rows)
        if (size := np.abs(y).max()) > LARGEST_VALUE:
            raise ValueError(f"y has a value of size {size:.3g}, whose square overflows.")
        if 0 < (span := np.ptp(y)) < 1 / LARGEST_VALUE:
            raise ValueError(f"y has a range of {span:.3g}, whose square underflows.")
        return y, np.zeros(n_rows, np.intp), check_weights(sample_weight, n_rows), None
