"""A good model by the deadline, even if the problems cannot be solved by then.

Until it is nearly done, the working-set solver's iterate is a poor model: it has just been fitted
to the worst violators. The optimum of a sample of the rows is a good one. So nested samples of
growing size are solved first, each from the solution of the last, and their times predict that of
the whole problem.

- Once the whole problem is sure to end in time, it is solved exactly as it is without a deadline.
  The samples have then cost a few percent.
- Otherwise the samples grow for as long as the time allows, and the whole problem starts from the
  largest.

A problem that the deadline stops takes its iterate or the sample's solution, whichever has the
lower loss over all rows.

The linear solver's iterates are poor only in its first steps, and its time is nearly linear in the
rows, so samples would cost it more. They are solved only after it has been stopped.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._base.limits import Control, Outcome
from .._core.runtime import note_route
from .._typing import Array, Floats
from .problems import BOTH_SIDES, Formulation, Problems, Solution
from .scale import clipped_targets

# The first sample has _FIRST_ROWS rows, and every sample has _LEAST_GROUP rows of each group that
# has as many. No sample has more than _LARGEST_SHARE of the rows.
_FIRST_ROWS, _LEAST_GROUP, _LARGEST_SHARE = 500, 4, 0.8
# The first sample gets this long even if the input's checks or a callable kernel took all the time.
# It seldom needs a tenth of that, but on a busy machine it may have to wait for a core.
_LEAST_SECONDS = 0.1
# The time to solve a problem of n variables is taken to grow as n (n + _OVERHEAD). It seldom grows
# faster.
_OVERHEAD = 1000
# A sample is sized to take at most this share of the time that is left.
_PLANNED_SHARE = 0.7
# A sample of less than _CHEAP_SHARE of the rows predicts poorly, and the next one costs little. So
# it is the last only if _SAFETY times all the rows would be solved in time.
_CHEAP_SHARE, _SAFETY = 1 / 16, 3.0
# Samples double in size, but go straight to the largest affordable one if that is under _LAST_STEP
# times larger. A step of less than _LEAST_STEP is not worth taking.
_LAST_STEP, _LEAST_STEP = 3.0, 1.15
# Samples are solved to _LOOSENING times the tolerance, if that is below _LOOSE_TOL. That changes
# their predictions very little.
_LOOSENING, _LOOSE_TOL = 10.0, 0.01
# The share of the time that goes into estimating the loss and the gap of a sample's solution.
_MEASURING_SHARE = 0.02
# The time of a warm fit cannot be predicted from samples, so it first gets this share of the time.
# If its gap is then below _GOOD_GAP, its iterate is a good model, and it needs no samples.
_WARM_SHARE, _GOOD_GAP = 0.5, 0.5
# A linear fit that is stopped overruns by up to this share of its time, to solve samples.
_LINEAR_OVERRUN = 0.15

Solve = Callable[[Problems, Control, float], Solution]


class Fallback(NamedTuple):
    """A model to return if the solver's iterate is worse. The fields are those of `Solution`."""

    coef: Floats
    intercept: Floats
    margin: Floats


class _Sample(NamedTuple):
    variables: Array  # a mask over the variables of the whole problems
    solution: Solution

    def extended(self, variables: Array | slice = slice(None)) -> Fallback:
        """The solution, with zeros for the other variables of a larger sample or of the whole."""
        found, coef = self.solution, np.zeros(len(self.variables))
        coef[self.variables] = found.coef
        return Fallback(coef[variables], found.intercept, found.margin)


def _first_share(problems: Problems) -> float:
    return max(_FIRST_ROWS, _LEAST_GROUP * problems.sides.n_groups) / len(problems.order)


def _affordable_step(n: int, times: float) -> float:
    """How many times more than `n` variables can be solved in `times` the time."""
    half = _OVERHEAD / 2
    return (math.sqrt(half**2 + max(times, 0) * n * (n + _OVERHEAD)) - half) / n


def _sampled(problems: Problems, draws: Floats, share: float) -> tuple[Array, Problems]:
    """A mask of the rows of each group whose `draws` are below `share`, and their problems.

    A small group keeps more than its share. Its bounds shrink to keep the groups in balance.
    """
    sizes = np.diff(problems.group_start)
    shares = np.clip(_LEAST_GROUP / np.maximum(sizes, 1), share, 1).repeat(sizes)
    kept = draws < shares
    part = problems.on_rows(kept)
    part = replace(part, bounds=part.bounds * (share / shares[kept]))
    return kept, part.with_totals_like(problems)


def _stratified_draws(problems: Problems) -> Floats:
    """For each group of m rows, the numbers 0, 1/m, 2/m, ... in a fixed random order."""
    random = np.random.default_rng(0)
    return np.concatenate(
        [random.permutation(m) / max(m, 1) for m in np.diff(problems.group_start)]
    )


def _losses(problems: Problems, solution: Solution) -> Floats:
    """Each problem's weighted hinge loss, or in regression its weighted pinball loss."""
    offsets, scores = problems.offsets(), solution.scores
    if problems.formulation == Formulation.NU_CLASSIFIER:
        scores = scores / solution.divisors().repeat(np.diff(offsets))
    if problems.target is not None and BOTH_SIDES in problems.sides.signs:
        # Clipped, so that no far target decides the sum.
        directions = clipped_targets(problems, 0.001) - scores
        losses = np.abs(directions)
    else:
        directions = problems.variable_sides()
        losses = np.maximum(1 - directions * scores, 0)
    weights = problems.bounds_toward(directions)
    hard = np.isinf(weights)
    weights[hard] = weights.max(where=~hard, initial=1.0)
    return np.add.reduceat(weights * losses, offsets[:-1])


@dataclass
class TimedBatch:
    """A batch of problems with a deadline.

    `solve_all` takes problems on all the rows, and `solver_for` makes its like for fewer rows.
    """

    problems: Problems
    control: Control
    tol: float
    solve_all: Solve
    solver_for: Callable[[Problems], Solve]

    def __post_init__(self) -> None:
        self._allowed = max(self.control.seconds_left(), 0.0)
        self._unit = self.tol / self.control.tol  # the size of the scores

    def _within(self, seconds: float) -> Control:
        return replace(self.control, deadline=time.monotonic() + seconds)

    def _measured(self, solve: Solve, problems: Problems, model: Fallback) -> Solution:
        """`model` as a solution of `problems`. Its scores and gap may be estimates."""
        offsets, totals = problems.offsets(), problems.totals
        if totals is not None:  # the model's own, so that the solver leaves it as it is
            totals = np.add.reduceat(np.maximum(model.coef, 0), offsets[:-1])
        start = replace(problems, totals=totals, start=model.coef, start_products=None)
        limits = replace(self._within(_MEASURING_SHARE * self._allowed), max_iter=0)
        found = solve(start, limits, self.tol)
        return replace(
            found,
            scores=found.scores_with(model.intercept, problems),
            intercept=model.intercept,
            margin=model.margin,
            outcome=np.full_like(found.outcome, Outcome.MAX_TIME),
        )

    def _better(
        self, solve: Solve, problems: Problems, found: Solution, model: Fallback
    ) -> Solution:
        """`found`, with `model` for each problem that was stopped at a worse iterate."""
        measured = self._measured(solve, problems, model)
        if problems.formulation == Formulation.ONE_CLASS:  # which has no labels to judge it by
            worse = found.gap > _LOOSENING * self.tol
        else:
            worse = ~(_losses(problems, found) < _losses(problems, measured))
        if self.problems.start is None:  # without a step, `found` is at best a copy of `model`
            worse |= found.n_iter == 0
        worse &= found.outcome == Outcome.MAX_TIME
        if not worse.any():
            return found
        note_route("deadline/fallback")
        chosen = measured.where(worse, np.diff(problems.offsets()), found)
        n_iter = np.maximum(found.n_iter, 1)
        return replace(chosen, n_iter=n_iter, unfinished=found.coef)

    def _largest_sample(self, control: Control) -> tuple[_Sample, bool]:
        """The solution of the last sample, and whether the whole is sure to be solved in time."""
        problems = self.problems
        draws, places = _stratified_draws(problems), problems.variables()[1]
        tol = max(self.tol, min(_LOOSENING * self.tol, _LOOSE_TOL * self._unit))
        share, last = _first_share(problems), None
        while True:
            began = time.monotonic()
            kept, part = _sampled(problems, draws, share)
            solve, variables = self.solver_for(part), kept[places]
            model = last.extended(variables) if last else None
            if last and model and (last.solution.outcome < Outcome.STALLED).all():
                part = replace(part, start=model.coef)
            late = last is None and control.seconds_left() < _LEAST_SECONDS
            found = solve(part, self._within(_LEAST_SECONDS) if late else control, tol)
            if model and Outcome.MAX_TIME in found.outcome:
                found = self._better(solve, part, found, model)
            last, seconds = _Sample(variables, found), max(time.monotonic() - began, 1e-6)
            affordable = _PLANNED_SHARE * control.seconds_left() / seconds
            step = _affordable_step(part.largest(), affordable)
            in_time = share * step >= (_SAFETY if share < _CHEAP_SHARE else 1)
            step = min(step if step < _LAST_STEP else 2, _LARGEST_SHARE / share)
            if in_time or step < _LEAST_STEP:
                # Past an eighth of the rows, a sample has done too much of the work to discard.
                return last, in_time and share <= 1 / 8
            share *= step

    def solve(self, model: Fallback | None) -> Solution:
        """Solve. `model` is the result of an earlier fit that this one resumes, if it is good."""
        problems, control, tol = self.problems, self.control, self.tol
        sampling = model is None and _first_share(problems) <= 1 / 4
        n_iter: Array | int = 0
        if sampling and problems.start is not None:
            begun = self.solve_all(problems, self._within(_WARM_SHARE * self._allowed), tol)
            if Outcome.MAX_TIME not in begun.outcome:
                return begun
            problems = replace(problems, start=begun.coef, start_products=None)
            n_iter = begun.n_iter
            if control.max_iter >= 0:
                control = replace(control, max_iter=max(control.max_iter - np.max(n_iter), 0))
            is_nu = problems.formulation == Formulation.NU_CLASSIFIER
            sampling = any(begun.gap > _GOOD_GAP * (begun.margin if is_nu else self._unit))
        if sampling:
            note_route("deadline/samples")
            sample, from_zero = self._largest_sample(self.control)
            model = sample.extended()
            if problems.start is None and not from_zero:
                note_route("deadline/started from a sample")
                problems = replace(problems, start=model.coef)
        found = self.solve_all(problems, control, tol)
        found = replace(found, n_iter=found.n_iter + n_iter)
        if model is None or Outcome.MAX_TIME not in found.outcome:
            return found
        return self._better(self.solve_all, problems, found, model)

    def solve_linear(self, certify: Callable[[Solution], Solution]) -> Solution:
        """Solve for a linear kernel. `certify` measures given coefficients on all the rows."""
        problems = self.problems
        found = self.solve_all(problems, self.control, self.tol)
        if Outcome.MAX_TIME not in found.outcome or _first_share(problems) > 1 / 4:
            return found
        sample, _ = self._largest_sample(self._within(_LINEAR_OVERRUN * self._allowed))
        model = replace(sample.solution, coef=sample.extended().coef)
        measured = certify(model)
        model = replace(
            model,
            scores=measured.scores_with(model.intercept, problems),
            gap=measured.gap,
            n_iter=found.n_iter + model.n_iter,
            outcome=np.full_like(found.outcome, Outcome.MAX_TIME),
            unfinished=found.coef,
        )
        if problems.formulation == Formulation.ONE_CLASS:
            better = found.gap.max() > _LOOSENING * self.tol
        else:
            better = _losses(problems, model).sum() < _losses(problems, found).sum()
        note_route("deadline/linear sample" if better else "deadline/linear iterate")
        return model if better else found
