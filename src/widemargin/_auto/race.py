"""Which candidates are tried, and in what order.

Each kernel has one runner, its best candidate so far. A runner improves by a search along one axis
at a time, which goes on in a direction for as long as the score rises, so no range is fixed in
advance. All runners are tuned on the first rung, a small sample. On each later rung they are scored
again, the leader is tuned further, and those that are not catching up are dropped.

On pixels, many candidates score alike, and the highest of them is mostly the luckiest. So the plain
one, an rbf kernel on the pixels as they are, wins unless it is clearly behind.
"""

import math
import threading
from collections.abc import Callable, Iterable, Sequence

from .._kernel.kernels import Kernel
from .._typing import Indices
from .heat import ROUNDS
from .judge import Judge
from .rung import Result, Rung
from .samples import Sampler
from .space import Candidate, Task

# An exact machine is tuned on at most the first number of rows, and fitted on at most the second.
_MOST_TUNING_ROWS, MOST_EXACT_ROWS = 32_000, 100_000
# Above this many rows, the reduced machine joins the last rung.
_REDUCED_FROM = 50_000
# From this many training rows on, a last stage compares the linear and reduced machines on this
# many rows with the exact one on MOST_EXACT_ROWS.
_FINAL_ROWS = 500_000
# The test rows that are enough for the first rung and for the others, and the most that are used.
_FIRST_TEST_ROWS, _TEST_ROWS, _MOST_TEST_ROWS = 1000, 3000, 16_000
# Above this many training rows, a rung tunes only C and gamma.
_MOST_CHEAP_ROWS = 10_000
# A search along an axis goes on only if its last step raised the score by this share.
_LEAST_GAIN = 2e-4
# Where the runners start, and the one far narrower kernel that is tried, as powers of two.
_START_C, _START_LINEAR_C, _NARROW_GAMMA = 1, -3, 6
# The limits of each axis, as powers of two. Beyond them a fit is constant, or hardly ends.
_LIMITS = {"C": (-16, 14), "gamma": (-12, 16), "epsilon": (-7, 0)}
_BOTH_WAYS = (-1, 1)
# Where the plain candidate starts: on the narrow side, since the final fit has more rows than a
# split.
_PLAIN = Candidate("rbf", "none", C=3, gamma=1.5)
# Another candidate's lead over it is put down to luck up to so many standard errors, and this size.
_LUCKY_ERRORS, _MOST_LUCK = 1.5, 0.01

# Is told the number of finished rungs, and the best result on the current one.
Report = Callable[[int, Result], None]


def start_of(task: Task, kernel: str, rows: Indices) -> Candidate:
    return Candidate(
        kernel,
        task.scalings(kernel, rows)[0],
        C=_START_LINEAR_C if kernel == "linear" else _START_C,
    )


class Race:
    """Runs the rungs. `results` has what was found so far, even after a cancellation."""

    def __init__(self, task: Task, sampler: Sampler, judge: Judge) -> None:
        self._task, self._sampler, self._judge = task, sampler, judge
        self.sizes, self.is_finished = sampler.sizes(_MOST_TUNING_ROWS), False
        self._stages: list[list[Rung]] = []  # the rungs whose scores can be compared
        self._rung: Rung
        self._scalings: dict[str, list[str]] = {}
        self.preferred: Result | None = None  # the winner, if that need not have the highest score

    def results(self) -> list[list[Result]]:
        """The results of each stage that has any."""
        found = ([r for rung in stage for r in rung.results.values()] for stage in self._stages)
        return [results for results in found if results]

    def run(
        self, kernels: Sequence[str], cancelled: threading.Event | None, report: Report
    ) -> None:
        """Race these kernels. Raises `KeyboardInterrupt` soon after the event is set."""
        self._cancelled, self._report = cancelled, report
        if self._sampler.n_train:
            self._run_rungs(kernels)
        self.is_finished = True

    def _run_rungs(self, kernels: Sequence[str]) -> None:
        rows = self._sampler.draw(self.sizes[0], 1, 1)[0].train
        self._scalings = {kernel: self._task.scalings(kernel, rows) for kernel in kernels}
        self._open(self.sizes[0], _FIRST_TEST_ROWS if len(self.sizes) > 1 else _TEST_ROWS)
        runners = self._first_rung([start_of(self._task, kernel, rows) for kernel in kernels])
        lags: dict[str, float] = {}
        for size in self.sizes[1:]:
            self._open(size, _TEST_ROWS)
            runners, lags = self._later_rung(runners, lags, kernels[0], size == self.sizes[-1])
        if self._sampler.n_train > _REDUCED_FROM:
            self._weigh_machines(runners)
        elif "none" in self._scalings.get("rbf", ()) and self._task.is_wide_and_dense():
            self._weigh_plain(runners[0])

    def _open(self, n_rows: int, n_test: int, is_new_stage: bool = True) -> None:
        for rung in self._stages[-1] if self._stages else ():
            rung.close()
        most_test = min(max(n_rows, _TEST_ROWS), _MOST_TEST_ROWS)
        splits = self._sampler.draw(n_rows, n_test, most_test)
        self._rung = Rung(self._task, splits, self._judge, self._cancelled)
        if is_new_stage:
            self._stages.append([])
        self._stages[-1].append(self._rung)

    def _score(self, candidate: Candidate) -> float:
        return self._rung.results[candidate].score

    def _ranked(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """The candidates from best to worst. Among equals, the earlier one comes first."""
        self._rung.score(candidates)
        return sorted(candidates, key=self._score, reverse=True)

    def _winner(self, holder: Candidate, challengers: Iterable[Candidate]) -> Candidate:
        """The best of them, and the holder among equals."""
        self._rung.challenge(holder, challengers := list(challengers))
        self._report(len(self._stages) - 1, max(self._rung.results.values(), key=lambda r: r.score))
        return max([holder, *challengers], key=self._score)

    def _climb(self, start: Candidate, signs: Sequence[int], **step: float) -> Candidate:
        """The best candidate on the line through `start` with this step, as far as it improves.

        `signs` are the directions in which a first step is tried.
        """

        def moved(candidate: Candidate, signs: Sequence[int]) -> dict[Candidate, int]:
            found = {}
            for sign in signs:
                new = {name: getattr(candidate, name) + sign * by for name, by in step.items()}
                if all(_LIMITS[name][0] <= new[name] <= _LIMITS[name][1] for name in new):
                    found[candidate._replace(**new)] = sign
            return found

        while True:
            ahead = moved(start, signs)
            best = self._winner(start, ahead)
            if not self._score(best) - self._score(start) > _LEAST_GAIN * abs(self._score(start)):
                return best
            start, signs = best, [ahead[best]]

    def _tune_C(self, runner: Candidate, step: int = 2) -> Candidate:
        return self._climb(runner, _BOTH_WAYS, C=step)

    def _tune_gamma(
        self, runner: Candidate, step: int = 2, signs: Sequence[int] = _BOTH_WAYS
    ) -> Candidate:
        """A wider kernel needs a larger C to fit as closely, so C moves against gamma."""
        return self._climb(runner, signs if runner.has_gamma else (), gamma=step, C=-(step // 2))

    def _tune_epsilon(self, runner: Candidate, step: int = 2) -> Candidate:
        has_epsilon = self._task.regression and runner.machine == "exact"
        return self._climb(runner, _BOTH_WAYS if has_epsilon else (), epsilon=step)

    def _tune_scaling(self, runner: Candidate, guide: Candidate | None) -> Candidate:
        """Of the costly scalings, a later runner tries only the one that the first has chosen."""
        scalings = self._scalings[runner.kernel]
        wanted = [each for each in scalings if not guide or each in (guide.scaling, "none")]
        return self._winner(runner, (runner._replace(scaling=each) for each in wanted))

    def _tune_rounds(self, runner: Candidate, guide: Candidate | None = None) -> Candidate:
        """A later runner tries weights only if they have helped the first."""
        if runner.kernel == "linear" or not self._task.can_weigh():
            return runner
        if guide and guide.kernel != "linear":
            return self._winner(runner, [runner._replace(rounds=guide.rounds)])
        place = ROUNDS.index(runner.rounds)
        nearest = ROUNDS[max(place - 1, 0) : place + 2]
        best = self._winner(runner, (runner._replace(rounds=each) for each in nearest))
        return best if best == runner else self._tune_rounds(best)

    def _tune_numbers(self, runner: Candidate) -> Candidate:
        return self._tune_C(self._tune_epsilon(self._tune_gamma(runner)))

    def _first_rung(self, starts: list[Candidate]) -> list[Candidate]:
        runners: list[Candidate] = []
        for runner in starts:
            guide = runners[0] if runners else None
            runner = self._tune_C(runner._replace(epsilon=(guide or runner).epsilon))
            runner = self._tune_rounds(self._tune_scaling(runner, guide), guide)
            runners.append(self._tune_numbers(runner))
        runners = self._ranked(runners)
        # Detail that is far finer than the kernel gives the search along gamma no slope to follow.
        if best := next((each for each in runners if each.has_gamma), None):
            narrow = best._replace(gamma=max(best.gamma, _NARROW_GAMMA), C=_START_C)
            if self._winner(best, [narrow]) != best:
                runners[runners.index(best)] = self._tune_numbers(narrow)
        return self._ranked(runners)

    def _retune(self, runner: Candidate, is_last: bool) -> Candidate:
        if self._rung.n_rows > _MOST_CHEAP_ROWS:  # more rows never call for a wider kernel
            return self._tune_C(self._tune_gamma(runner, 1, signs=[1]), 1)
        runner = self._tune_rounds(runner if is_last else self._tune_scaling(runner, None))
        return self._tune_C(self._tune_epsilon(self._tune_gamma(runner, 1), 1), 1)

    def _later_rung(
        self, runners: list[Candidate], lags: dict[str, float], favourite: str, is_last: bool
    ) -> tuple[list[Candidate], dict[str, float]]:
        """The runners that go on, and how far each kernel lagged behind the leader.

        A small sample of noisy rows flatters simple models. So the favourite kernel goes on, and is
        tuned on the way, wherever it stands.
        """
        runners, kept = self._ranked(runners), []
        now = {each.kernel: self._score(runners[0]) - self._score(each) for each in runners}
        for runner in runners:
            if runner is runners[0] or (runner.kernel == favourite and not is_last):
                kept.append(self._retune(runner, is_last))
            # A runner whose lag has halved would draw level on the next rung.
            elif is_last or not now[runner.kernel] > lags.get(runner.kernel, math.inf) / 2:
                kept.append(runner)
        return self._ranked(kept), now

    def _weigh_machines(self, runners: list[Candidate]) -> None:
        """Let the reduced machine compete, and on very many rows give each machine its due."""
        exact = next((each for each in runners if each.machine == "exact"), None)
        if exact is not None and Kernel(exact.kernel, coef0=1.0).is_semidefinite:
            start = exact._replace(reduced=True, C=min(exact.C, 2) - 1, gamma=exact.gamma - 1)
            runners = self._ranked([*runners, self._tune_gamma(start)])
        cheap = [each for each in runners if each.machine != "exact"]
        if runners[0].machine == "exact" and cheap and self._sampler.n_train >= _FINAL_ROWS:
            self._open(MOST_EXACT_ROWS, _TEST_ROWS)
            self._ranked(runners[:1])
            self._open(_FINAL_ROWS, _TEST_ROWS, is_new_stage=False)
            self._ranked(cheap)

    def _weigh_plain(self, leader: Candidate) -> None:
        """Tune the plain candidate, and prefer it unless it is clearly behind the leader."""
        best = self._score(leader)
        error = self._judge.standard_error(best, self._rung.n_test_rows)
        if not (margin := min(_LUCKY_ERRORS * error, _MOST_LUCK)):
            return
        self._rung.score([_PLAIN])
        if self._score(_PLAIN) >= best - 2 * margin:  # which tuning may make up
            plain = self._tune_C(self._climb(_PLAIN, _BOTH_WAYS, gamma=0.5), 1)
            if self._score(plain) >= best - margin:
                self.preferred = self._rung.results[plain]
