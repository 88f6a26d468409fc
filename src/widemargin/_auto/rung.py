"""One rung of a race: candidates compared on the same samples of the splits.

Most candidates are worse than the one that they challenge, and a few splits show it. So the splits
are divided into two heats, and a challenger that loses the first does not run in the second.
"""

import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._search.folds import Split
from .._typing import Floats
from .heat import Heat
from .judge import Judge
from .space import Candidate, Task, typical_distance

# The first heat has this share of the splits, rounded up.
_FIRST_HEAT_SHARE = 0.4


class Result(NamedTuple):
    """A candidate's outcome on one rung."""

    candidate: Candidate
    parameters: dict[str, Any]  # of its machine
    scores: Floats  # on each split that it ran on, or NaN where the score is undefined
    # Their mean, or -inf if there are none. After a lost first heat it is the score of the winner,
    # less the margin in that heat, so that it can be compared with means over all the splits.
    score: float
    n_rows: int  # of training, in the largest split
    fit_time: float  # seconds for the machine of one split
    steps_time: float  # and for the steps before it


def _mean(scores: Floats) -> float:
    defined = scores[~np.isnan(scores)]
    return float(defined.mean()) if len(defined) else -math.inf


class Rung:
    """Scores candidates, and remembers the results."""

    def __init__(
        self, task: Task, splits: list[Split], judge: Judge, cancelled: threading.Event | None
    ) -> None:
        n_first = math.ceil(_FIRST_HEAT_SHARE * len(splits))
        parts = filter(None, (splits[:n_first], splits[n_first:]))
        self._task, self._heats = task, [Heat(task, part, judge, cancelled) for part in parts]
        self._distances: dict[tuple[str, int, str], float] = {}
        self.n_rows = max(len(split.train) for split in splits)
        self.n_test_rows = sum(len(split.test) for split in splits)
        self.results: dict[Candidate, Result] = {}

    def close(self) -> None:
        """Free the transformed rows. Only `results` remains."""
        self._heats.clear()

    def _parameters(self, candidate: Candidate) -> dict[str, Any]:
        key = candidate.scaling, candidate.rounds, candidate.kernel
        if candidate.has_gamma and key not in self._distances:
            rows = self._heats[0].training_rows(candidate)[0]
            self._distances[key] = typical_distance(rows, candidate.kernel)
        return self._task.parameters(candidate, self._distances.get(key, 1.0))

    def _result(self, candidate: Candidate, heats: list[Heat]) -> Result:
        trials = [trial for heat in heats for trial in heat.trials[candidate]]
        scores = np.array([trial.test for trial in trials])
        times = sum(t.fit_time for t in trials) / len(trials), heats[0].training_rows(candidate)[1]
        parameters = self._parameters(candidate)
        return Result(candidate, parameters, scores, _mean(scores), self.n_rows, *times)

    def score(self, candidates: Sequence[Candidate]) -> None:
        """Score the candidates on all the splits."""
        parameters = {each: self._parameters(each) for each in candidates}
        for heat in self._heats:
            heat.score(parameters)
        self.results |= {each: self._result(each, self._heats) for each in candidates}

    def challenge(self, holder: Candidate, challengers: Sequence[Candidate]) -> None:
        """Score the holder, and each challenger for as long as it keeps up with the holder."""
        first, everyone = self._heats[:1], [holder, *challengers]
        first[0].score({each: self._parameters(each) for each in everyone})
        early = {each: self._result(each, first) for each in everyone}
        behind = [each for each in challengers if early[each].score < early[holder].score]
        self.score([e for e in everyone if e not in behind or e in self._heats[-1].trials])
        for each in behind:
            if each not in self._heats[-1].trials:
                margin = early[holder].score - early[each].score
                self.results[each] = early[each]._replace(score=self.results[holder].score - margin)
