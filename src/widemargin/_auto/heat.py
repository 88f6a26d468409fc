"""Scoring candidates on some splits, by the search's paths.

Every step is fitted on one split's training rows alone, and its result is kept for all the
candidates that begin with it. So each split has its own version of the rows. The versions are
stacked in one matrix, on which the search runs as on any other, with splits that point into it.
"""

import threading
import time
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import FunctionTransformer

from .._search.folds import Split, take
from .._search.job import Job, run_job
from .._search.plan import plan_paths
from .._search.results import Trial
from .._search.scoring import Scoring
from .._typing import Data, Indices, Matrix
from . import shortcuts
from .judge import Fitting, Judge
from .space import Candidate, Steps, Task
from .targets import target_units

# The rounds of `RelevanceScaler` that are tried. Each number continues from the one before it.
ROUNDS = (0, 1, 3, 7)
# Candidates are compared at these loose tolerances. An exact regressor's also stays below epsilon.
_TOL = {"exact": 2e-2, "reduced": 1e-2, "linear": 1e-3}
_MOST_TOL_OVER_EPSILON = 0.25


class _Version(NamedTuple):
    """One split's rows after some steps."""

    train: Matrix
    test: Matrix
    steps: Steps
    seconds: float


class Heat:
    """Some of a rung's splits, on which candidates are scored together."""

    def __init__(
        self, task: Task, splits: list[Split], judge: Judge, cancelled: threading.Event | None
    ) -> None:
        self._task, self._splits, self._judge, self._cancelled = task, splits, judge, cancelled
        self.trials: dict[Candidate, list[Trial]] = {}  # in the order of the splits
        self._versions: dict[tuple[str, int], list[_Version]] = {}
        self._stacks: dict[tuple[str, int], Matrix] = {}

        parts = [rows for split in splits for rows in (split.train, split.test)]
        self._rows, lengths = np.concatenate(parts), list(map(len, parts))
        self._split_of = np.repeat(np.arange(len(parts)) // 2, lengths)
        places = np.split(np.arange(len(self._rows)), np.cumsum(lengths)[:-1])
        self._places = [Split(n, *places[2 * n : 2 * n + 2]) for n in range(len(splits))]
        self._y, self._units = task.y[self._rows], np.tile([0.0, 1.0], (len(splits), 1))
        if task.regression:
            self._units = np.array([target_units(task.y[split.train]) for split in splits])
            self._y = (self._y - self._units[self._split_of, 0]) / self._units[self._split_of, 1]

    def _advance(self, version: _Version, split: Split, name: str, step: Any) -> _Version:
        if self._cancelled and self._cancelled.is_set():
            raise KeyboardInterrupt
        begun = time.perf_counter()
        train = shortcuts.fit_transform(step, version.train, self._task.y[split.train])
        test, steps = shortcuts.transform(step, version.test), [*version.steps, (name, step)]
        return _Version(train, test, steps, version.seconds + time.perf_counter() - begun)

    def _prepared(self, scaling: str, rounds: int) -> list[_Version]:
        """Each split's rows after encoding, this scaling and so many rounds of weighting."""
        if (scaling, rounds) not in self._versions:
            task, splits = self._task, self._splits
            if rounds:
                done = ROUNDS[ROUNDS.index(rounds) - 1]
                name, before = f"weigh{rounds}", self._prepared(scaling, done)
                steps = [task.weigher(rounds - done) for _ in splits]
            elif scaling != "none":
                name, before = "scale", self._prepared("none", 0)
                steps = [task.scaler(scaling, len(split.train)) for split in splits]
            else:
                name = "encode"
                before = [_Version(task.X[s.train], task.X[s.test], [], 0) for s in splits]
                steps = [task.encoder(split.train) for split in splits if task.needs_encoding]
            self._versions[scaling, rounds] = [
                self._advance(version, split, name, step)
                for version, split, step in zip(before, splits, steps, strict=False)
            ] or before
        return self._versions[scaling, rounds]

    def _stack(self, scaling: str, rounds: int) -> Matrix:
        """All versions of the rows. Those with fewer categories are padded with zeros."""
        if (scaling, rounds) not in self._stacks:
            parts = [part for each in self._prepared(scaling, rounds) for part in each[:2]]
            if sp.issparse(parts[0]):
                stack = sp.vstack(parts, format="csr")
            else:
                shape = len(self._rows), max(part.shape[1] for part in parts)
                stack, start = np.zeros(shape, parts[0].dtype), 0
                for part in parts:
                    stack[start : start + len(part), : part.shape[1]] = part
                    start += len(part)
            self._stacks[scaling, rounds] = stack
        return self._stacks[scaling, rounds]

    def training_rows(self, candidate: Candidate) -> tuple[Matrix, float]:
        """The first split's rows as the candidate's machine gets them, and its steps' seconds."""
        version = self._prepared(candidate.scaling, candidate.rounds)[0]
        return version.train, version.seconds

    def score(self, parameters: dict[Candidate, dict[str, Any]]) -> None:
        """Add these candidates to `trials`. Raises `KeyboardInterrupt` once cancelled."""
        alike = defaultdict(list)
        for each in parameters:
            if each not in self.trials:
                alike[each.scaling, each.rounds, each.kernel, each.reduced].append(each)
        for group in alike.values():
            self._search(group, [parameters[each] for each in group])

    def _search(self, candidates: list[Candidate], grid: list[dict[str, Any]]) -> None:
        """Score candidates that differ only in their machine's parameters, which `grid` has."""
        task, first = self._task, candidates[0]
        versions, X = self._prepared(*first[1:3]), self._stack(*first[1:3])
        tol = _TOL[first.machine]
        tol = min(tol, *(_MOST_TOL_OVER_EPSILON * each.get("epsilon", 1) for each in grid))
        options = {"probability": True} if self._judge.needs_probabilities else {}
        machine = task.machine(first, tol=tol, **options)

        def score(model: Any, X: Data, y: Data, places: Indices) -> float:
            number = self._split_of[places[0]]
            steps, width = versions[number].steps, versions[number].train.shape[1]
            if width < X.shape[1]:
                padding = {"pad_width": ((0, 0), (0, X.shape[1] - width))}
                steps = [*steps, ("pad", FunctionTransformer(np.pad, kw_args=padding))]
            fitting = Fitting(steps, *self._units[number])
            return self._judge.score(model, fitting, X, self._rows[places])

        scoring = Scoring(machine, score, "raise")
        scoring.by_prediction, scoring.built_in = True, self._judge.built_in
        weighted = {} if task.weights is None else {"sample_weight": take(task.weights, self._rows)}
        paths, places = plan_paths(machine, grid, X, weighted), {"places": np.arange(X.shape[0])}
        job = Job(paths, self._places, X, self._y, X.shape[0], scoring, places, False)
        job.cancelled = self._cancelled
        trials = sorted(run_job(job), key=lambda trial: trial.split)
        # A linear path solves all values of C together, so each is charged the whole time.
        if first.machine == "linear":
            for trial in trials:
                trial.fit_time = max(each.fit_time for each in trials if each.split == trial.split)
        for index, candidate in enumerate(candidates):
            self.trials[candidate] = [trial for trial in trials if trial.candidate == index]
