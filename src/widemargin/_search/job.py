"""One process's part of a search: some paths on some folds, side by side on threads.

One fit keeps few cores busy, because each step of the solver depends on the one before. Paths are
independent, so several run at once. Only our own code and scikit-learn's metrics run concurrently.
Pipeline steps and other libraries' estimators run on the calling thread, and a user's scorer or
kernel is never called by two threads at once.
"""

import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from traceback import format_exception
from typing import Any, NamedTuple

from sklearn import clone, config_context, get_config
from sklearn.pipeline import Pipeline

from .._base.config import thread_count
from .._base.limits import cancellable
from .._base.paths import Fitted, SharesFolds, Training
from .._base.pool import ThreadPool
from .._solvers.smo import DEFAULT_CACHE_SIZE
from .._typing import Data
from .folds import Fold, FoldTrail, Split, cut_fold, take, take_metadata, take_samples
from .plan import Path
from .results import Trial
from .scoring import Scoring
from .spectra import Decomposition

# Fits on fewer rows spend their time in Python, where threads only wait for each other.
_FEWEST_ROWS_SIDE_BY_SIDE = 320
# Threads take longer to start than they save on a job whose fits have fewer rows than this in all.
_FEWEST_ROWS_FOR_THREADS = 5000
# The paths that run at once may together fill this many times `cache_size`.
_CACHES_AT_ONCE = 4


def shares_folds(path: Path) -> bool:
    """Whether the path's folds share work, and so are best kept together."""
    model, bare = path.models[0], path.shares_work and not path.steps
    return bare and isinstance(model, SharesFolds) and model._can_share_folds(path.source)


@dataclass
class Job:
    """Paths and splits for one worker.

    The paths have the same `source`, and either all have pipeline steps or none has.
    """

    paths: list[Path]
    splits: list[Split]
    X: Data  # None if the paths' source is all that is needed
    y: Data
    n_samples: int
    scoring: Scoring
    score_metadata: dict[str, Any]
    train_score: bool
    most_threads: int | None = None
    # Set by the search to stop a job that runs on one of joblib's threads, out of Ctrl-C's reach.
    cancelled: threading.Event | None = None


class _Assignment(NamedTuple):
    """A path and the folds on which one thread fits it. The thread cuts a `Split` into a `Fold`."""

    path: Path
    folds: list[Fold] | list[Split]


class _Runner:
    def __init__(self, job: Job, report: Callable[[], Any] | None) -> None:
        self._job, self._report = job, report or (lambda: None)
        self._cancelled = job.cancelled or threading.Event()
        self._user_code: AbstractContextManager[Any] = threading.Lock()
        if job.scoring.built_in and job.scoring.by_prediction:
            self._user_code = nullcontext()
        ours = [path.models[0] for path in job.paths if path.shares_work]
        self._n_threads = min((thread_count(model.n_jobs) for model in ours), default=1)
        if job.most_threads is not None:
            self._n_threads = min(self._n_threads, job.most_threads, thread_count(None))
        self._n_left = sum(1 if shares_folds(each) else len(job.splits) for each in job.paths)
        self._counting = threading.Lock()
        self._n_at_once = min(self._n_threads, self._n_left, self._most_at_once(ours))

    def _most_at_once(self, models: list[Any]) -> int:
        job = self._job
        sizes = [len(split.train) for split in job.splits]
        if (
            max(sizes) < _FEWEST_ROWS_SIDE_BY_SIDE
            or sum(sizes) * sum(len(path.models) for path in job.paths) < _FEWEST_ROWS_FOR_THREADS
            or any(callable(getattr(model, "kernel", None)) for model in models)
        ):
            return 1
        cache = 2**20 * min(
            (getattr(model, "cache_size", DEFAULT_CACHE_SIZE) for model in models), default=1
        )
        copies = 2 * getattr(job.paths[0].source, "nbytes", 0)  # the fold, and its packed rows
        cache = min(cache, 2**60)
        return max(int(_CACHES_AT_ONCE * cache / (min(4 * job.n_samples**2, cache) + copies)), 1)

    def _threads_each(self) -> int:
        """The threads for one fit. As paths finish, those that remain get their threads."""
        return self._n_threads // max(min(self._n_at_once, self._n_left), 1)

    def _assignments(self) -> Iterator[_Assignment]:
        job = self._job
        if job.paths[0].steps:
            for split in job.splits:
                start = cut_fold(job.paths[0], job.y, split, job.train_score)
                trail = FoldTrail(start, job.n_samples, self._n_threads)
                yield from (_Assignment(path, [trail.follow(path.steps)]) for path in job.paths)
            return
        for path in job.paths:
            if shares_folds(path):
                yield _Assignment(path, job.splits)
            else:
                yield from (_Assignment(path, [split]) for split in job.splits)

    def run(self) -> list[Trial]:
        wanted = self._n_at_once if self._n_at_once > 1 else 0
        # scikit-learn's checks swap the warning filters, which threads can leave in disorder.
        with (
            warnings.catch_warnings() if wanted else nullcontext(),
            ThreadPool[Any](wanted) as pool,
        ):
            self._n_at_once = len(pool)
            try:
                return [trial for trials in self._dispatch(pool) for trial in trials]
            finally:
                # Stop this job's threads. An event that came with the job also stops other jobs,
                # so only the search may set it.
                if self._job.cancelled is None:
                    self._cancelled.set()

    def _dispatch(self, pool: ThreadPool[list[Trial]]) -> Iterator[list[Trial]]:
        config = get_config()

        def on_thread(assignment: _Assignment) -> list[Trial]:
            with config_context(**config), cancellable(self._cancelled):
                return self._do(assignment)

        for assignment in self._assignments():
            if pool and assignment.path.shares_work:
                pool.submit(partial(on_thread, assignment))
                yield from pool.collect(len(pool))
            else:
                yield from pool.collect(0)
                yield self._do(assignment)
        yield from pool.collect(0)

    def _do(self, assignment: _Assignment) -> list[Trial]:
        job, path = self._job, assignment.path
        shared = None
        if shares_folds(path):
            weights = path.metadata.get("sample_weight")
            shared = path.models[0]._share_folds(path.source, job.y, weights)
        trials = []
        for fold in assignment.folds:
            if isinstance(fold, Split):
                fold = cut_fold(path, job.y, fold, job.train_score)
            for trial in self._walk(path, fold, shared):
                trials.append(trial)
                self._report()
        with self._counting:
            self._n_left -= 1
        return trials

    def _fit_from(self, first: int, path: Path, fold: Fold, shared: Any) -> Iterator[Fitted]:
        """Yield the fitted model of each of a path's candidates, from index `first` on."""
        metadata = take_metadata(path.metadata, fold.split.train, self._job.n_samples)
        X, y, model = fold.X_fit, fold.y_train, path.models[first]
        if path.shares_work:
            weights = metadata.get("sample_weight")
            training = Training(X, y, weights, fold.split.train, self._threads_each, shared)
            yield from model._fit_path(path.models[first:], training)
        else:
            model = clone(model)
            model.fit(*((X,) if y is None else (X, y)), **metadata)
            yield Fitted(model)

    def _fit_each(self, path: Path, fold: Fold, shared: Any) -> Iterator[Fitted | Exception]:
        """Each candidate's model, or the error that its fit raised, for `error_score` to handle."""
        fits = None
        for place in range(len(path.models)):
            fits = fits or self._fit_from(place, path, fold, shared)
            try:
                yield fold.fit_error or next(fits)
            except Exception as error:
                fits = None
                yield error

    def _walk(self, path: Path, fold: Fold, shared: Any) -> Iterator[Trial]:
        job, fits = self._job, self._fit_each(path, fold, shared)
        last = None
        for candidate in path.candidates:
            if self._cancelled.is_set():
                raise KeyboardInterrupt
            begun, fitted = time.perf_counter(), next(fits)
            trial = Trial(candidate, fold.split.number, fold.seconds + time.perf_counter() - begun)
            if isinstance(fitted, Exception):
                if job.scoring.error_score == "raise":
                    raise fitted
                trial.fit_error = "".join(format_exception(fitted))
            elif fitted.repeats and last and job.scoring.by_prediction:
                trial.test, trial.train, trial.score_errors = (
                    last.test,
                    last.train,
                    last.score_errors,
                )
            else:
                with self._user_code:
                    self._score(trial, path, fold, fitted.model)
            yield (last := trial)

    def _score(self, trial: Trial, path: Path, fold: Fold, model: Any) -> None:
        job, split = self._job, fold.split
        whole = path.shares_work and not (job.scoring.by_prediction and fold.transformed)
        if whole and path.final_name is not None:
            steps = [step for step in fold.steps if type(step[1]) is not Decomposition]
            model = Pipeline([*steps, (path.final_name, model)])

        def score(rows: Any, X: Data, y: Data) -> Any:
            if whole:
                X, y = take_samples(job.X, rows, split, path.pairwise), take(job.y, rows)
            metadata = take_metadata(job.score_metadata, rows, job.n_samples)
            return job.scoring.score(model, X, y, metadata, trial.score_errors)

        begun = time.perf_counter()
        trial.test = score(split.test, fold.X_test, fold.y_test)
        trial.score_time = time.perf_counter() - begun
        if job.train_score:
            trial.train = score(split.train, fold.X_train, fold.y_train)


def run_job(job: Job, report: Callable[[], Any] | None = None) -> list[Trial]:
    """Every trial of the job, in any order. `report` is called after each."""
    with cancellable(job.cancelled) if job.cancelled else nullcontext():
        return _Runner(job, report).run()
