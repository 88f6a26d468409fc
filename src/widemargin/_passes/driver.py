"""Minimises the squared losses of `loss.py` by passes over the rows, and certifies the result.

A pass gives each machine's objective, gradient and duality gap, and `descent.py` turns those into
the next point. Four things keep the number of passes over all rows small:

- Samples are solved first, each eight times as large as the last. The first has fewer coordinates.
- Steps are preconditioned by the Hessian of a sample of the active rows: see `hessian.py`.
- If steps keep being cut short, smaller values of C are solved first: see `continuation.py`.
- Passes are in float32, where that is accurate enough, until the gap is nearly closed. Only a
  float64 pass can end the fit.

Costs are counted in multiply-adds and never timed, so the same rows give the same steps anywhere.
"""

import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from .._base.limits import Control, Outcome
from .._core.runtime import TINY_FIT, note_route
from .._typing import Array, Floats, Indices
from .continuation import Continuation, has_even_weights
from .descent import Descent, Evaluation, dot, norm
from .hessian import Plan, make_hessians, next_hessian
from .loss import ROUNDED_BALANCE, Columns, Query, SquaredLoss, Sums, sum_block
from .rows import Rows
from .space import Space

# Each sample has this many times the rows of the last, and this many rows per coordinate or more.
_GROWTH, _ROWS_PER_COORDINATE = 8, 32
# A sample is solved to this gap, or for this many passes.
_SAMPLE_TOL, _SAMPLE_PASSES = 0.1, 12
# The first sample has a quarter of the coordinates, but at most this many.
_MOST_FIRST_COORDINATES = 512
# The first sample makes this many passes whatever `max_time` is, so that there is always a model.
_PASSES_OF_GRACE = 3
# A problem whose pass costs less than this is solved at once, in float64.
_SMALL_PASS = 1e8
# What a pass costs apart from its rows.
_PASS_OVERHEAD = 3e7
# The machines that share passes are at most this many, and take about this much memory.
_MOST_MACHINES, _GROUP_BYTES = 64, 1 << 29
# Passes without progress, after which float32 gives way to float64, and float64 stalls.
_PATIENCE = {True: 6, False: 40}
# Float32 is not expected to close the gap any further than this.
_FLOAT32_GAP = 1e-5
# A tiny problem is solved to this gap, which is near the precision of float64 in the model.
_TINY_TOL = 1e-22
# Below this, the sums of a float32 pass may have lost their terms to underflow.
_LEAST_FLOAT32_SUM = 1e-25


class Minimum(NamedTuple):
    """The result, with an entry for each machine."""

    points: Floats
    objective: Floats
    gap: Floats
    n_steps: Array  # the passes over all the rows, after the first
    n_active: Floats
    outcome: Array


def _evaluation(
    point: Floats, full: Sums, has_intercept: bool, float32: bool, factor: float = 1.0
) -> Evaluation:
    """From one machine's sums, whose columns have been turned into coordinates.

    The costs are multiplied by `factor`.

    The dual point is the rows' dual coefficients. With a free intercept they must add up to zero,
    so those of the heavier side are multiplied by a factor s < 1. The gap is then the sum over the
    sides of ``(1 - s)^2 loss``, plus ``|w - sum_i dual_i u_i|^2 / 2``. Neither term cancels.
    """
    sums = Sums(factor * full.columns, factor * full.coef, factor * full.loss, *full[3:])
    w, loss = point[:-1], float(sums.loss.sum())
    gradient = np.append(w - (sums.columns[0] - sums.columns[1]), 0.0)
    kept = np.ones(2)
    # Sides that balance to rounding leave the intercept alone, since at a tiny C even a step of
    # that size would swamp the scores.
    if has_intercept and sums.coef.min() < (1 - ROUNDED_BALANCE) * sums.coef.max():
        gradient[-1], kept[sums.coef.argmax()] = (
            np.diff(sums.coef)[0],
            sums.coef.min() / sums.coef.max(),
        )
    rest = w - (kept[0] * sums.columns[0] - kept[1] * sums.columns[1])
    distance = math.hypot(norm(rest), math.sqrt(2) * norm((1 - kept) * np.sqrt(sums.loss)))
    objective = dot(w, w) / 2 + loss
    if not math.isfinite(objective + distance * distance):
        objective = gap = math.inf
    elif objective >= sys.float_info.min:
        gap = distance / objective * distance / 2
    else:  # the optimum if no row is active, and otherwise an underflow that proves nothing
        gap = float(sums.n_active.any())
    active = float(sums.n_active.sum()), float(sums.cost.sum())
    squares = (full.loss / full.cost)[sums.cost > 0]
    residual = math.sqrt(min(squares, default=0))
    return Evaluation(
        point, objective, gradient, gap, distance, loss, *active, residual, float32, full
    )


def _has_left_start(descent: Descent, best: Evaluation) -> bool:
    """Whether a step was taken, or the gap puts w within a tenth of its length of the optimum.

    At a tiny C the loss hardly depends on w, so even w = 0 meets `tol`, though it scores all rows
    alike. One step finds the optimum, since the Hessian is then nearly the penalty's.
    """
    return descent.n_steps > 0 or best.distance <= 0.1 * norm(best.point[:-1])


@dataclass
class _Machine:
    number: int
    descent: Descent
    continuation: Continuation
    n_passes: int = 0
    outcome: Outcome | None = None  # None while it is being solved
    hessian: Plan | None = None
    fallback: Evaluation | None = None  # the best point of its earlier descents, at the full costs


@dataclass
class _Stage:
    """Some machines on one sample of the rows, which may be all of them."""

    rows: Rows
    space: Space
    loss: SquaredLoss
    control: Control
    share: float
    tol: float
    most_passes: float
    is_last: bool
    n_grace: int  # the passes that ignore the deadline
    n_reported: int  # the sub-problems that were done before this stage
    columns: Columns = field(init=False)

    def __post_init__(self) -> None:
        self.columns = self.rows.share(self.space.columns)

    def solve(self, machines: list[_Machine]) -> None:
        is_small = self._pass_cost(len(machines)) < _SMALL_PASS
        if self.space.allows_float32 and not is_small:
            note_route("passes/float32")
            self._iterate(machines, float32=True)
        if self.is_last or is_small or not self.space.allows_float32:
            note_route("passes/float64")
            for machine in machines:
                if machine.outcome != Outcome.MAX_TIME:
                    machine.outcome, machine.descent.n_idle = None, 0
            self._iterate(machines, float32=False)

    def _iterate(self, machines: list[_Machine], float32: bool) -> None:
        while True:
            for machine in machines:
                if machine.outcome is None:
                    self._continue(machine)
                    machine.outcome = self._outcome(machine, float32)
            if not (live := [machine for machine in machines if machine.outcome is None]):
                return
            deadline = math.inf if live[0].n_passes < self.n_grace else self.control.deadline
            if not (
                self._precondition(live, float32, deadline) and self._step(live, float32, deadline)
            ):
                for machine in live:
                    machine.outcome = Outcome.MAX_TIME
                return
            if gaps := [each.descent.best.gap for each in live if each.descent.best]:
                n_done = self.n_reported + self.is_last * (len(machines) - len(live))
                self.control.progress(n_done, min(max(gaps), 1))

    def _outcome(self, machine: _Machine, float32: bool) -> Outcome | None:
        """Why the machine needs no more passes in this precision, or None if it does."""
        descent, best = machine.descent, machine.descent.best
        hands_over = float32 and self.is_last
        if best is not None and best.objective == math.inf:
            if not float32:
                raise ValueError(
                    "The objective overflows float64. Scale X and y, or lower C or the weights."
                )
            machine.descent = Descent(best.point, self.tol)
            return Outcome.STALLED
        is_eased = self.is_last and machine.continuation.factor < 1
        if best is not None and (float32 or not best.float32) and not is_eased:
            gap = best.gap
            if hands_over and len(descent.gaps) > 1:  # the gap that the next pass should find
                gap *= min(descent.gaps[-1] / (descent.gaps[-2] or 1), 1)
            is_close = gap <= (max(self.tol, _FLOAT32_GAP) if float32 else self.tol)
            if is_close and (float32 or not self.is_last or _has_left_start(descent, best)):
                return Outcome.CONVERGED
            is_enough = not float32 and best.gap <= self.control.tol  # for a tiny problem
            if descent.n_idle >= (2 if is_enough else _PATIENCE[float32]):
                return Outcome.STALLED
        return Outcome.MAX_ITER if machine.n_passes + hands_over >= self.most_passes else None

    @cached_property
    def _allows_continuation(self) -> bool:
        return not self.loss.is_quadratic and has_even_weights(self.rows)

    def _continue(self, machine: _Machine) -> None:
        """If the factor of the costs should change, begin a new descent from the best point.

        A sample never raises it, since the next one has a higher total cost anyway.
        """
        is_wanted = machine.descent.blockage > 0 or machine.continuation.factor < 1
        if not (is_wanted and self._allows_continuation):
            return
        if not machine.continuation.adjust(machine.descent, self.is_last):
            return
        note_route("passes/continuation")
        last, machine.fallback = machine.descent.best, self.best_of(machine)
        assert last is not None
        machine.descent = Descent(last.point, self.tol)
        machine.descent.observe(self._at_factor(last, machine.continuation.factor))

    def _at_factor(self, found: Evaluation, factor: float) -> Evaluation:
        return _evaluation(found.point, found.sums, self.space.has_intercept, found.float32, factor)

    def best_of(self, machine: _Machine) -> Evaluation | None:
        """The machine's result at the full costs. A sample's is where the next one should start."""
        if (best := machine.descent.best) is None:
            return machine.fallback
        best, earlier = self._at_factor(best, 1.0), machine.fallback
        if self.is_last and earlier and earlier.objective < best.objective and best.gap > self.tol:
            return earlier
        return best

    def _query(self, machines: Sequence[_Machine], points: Floats, float32: bool) -> Query:
        numbers = np.array([machine.number for machine in machines])
        coef = self.space.coefficients(points[:, :-1])
        return Query(self.loss, numbers, coef, points[:, -1].copy(), float32, self.share)

    def _step(self, machines: list[_Machine], float32: bool, deadline: float) -> bool:
        """Make one pass for these machines. Returns False if the deadline came first."""
        points = np.array([machine.descent.propose() for machine in machines])
        query = self._query(machines, points, float32)
        if (packed := self.rows.total(partial(sum_block, self.columns, query), deadline)) is None:
            return False
        sums = Sums.unpack(packed)
        if float32:  # an underflow is treated as an overflow is: float64 starts afresh
            is_faint = np.abs(sums.columns).max(axis=(1, 2)) < _LEAST_FLOAT32_SUM
            sums.loss[is_faint & sums.n_active.any(axis=1)] = math.inf
        sums = sums._replace(columns=self.space.gradients(sums.columns))
        for machine, point, *own in zip(machines, points, *sums, strict=True):
            machine.descent.observe(
                _evaluation(
                    point,
                    Sums(*own),
                    self.space.has_intercept,
                    float32,
                    machine.continuation.factor,
                )
            )
            machine.n_passes += 1
        return True

    def _pass_cost(self, n_machines: int) -> float:
        return _PASS_OVERHEAD + self.share * self.rows.n_rows * self.space.row_cost(n_machines)

    def _precondition(self, live: list[_Machine], float32: bool, deadline: float) -> bool:
        """Give a new Hessian to the machines that want one. Returns False at the deadline."""
        costs = self._pass_cost(len(live)) / len(live), len(live), self.loss.is_quadratic
        by_size = defaultdict(list)
        for machine in live:
            if plan := next_hessian(
                self.rows, self.space, machine.descent, machine.hessian, *costs
            ):
                machine.hessian = plan
                by_size[plan.size].append((machine, plan))
        for machines, plans in (zip(*each, strict=True) for each in by_size.values()):
            query = self._query(machines, np.array([plan.base.point for plan in plans]), float32)
            factors = np.array([machine.continuation.factor for machine in machines])
            found = make_hessians(
                self.rows, self.space, self.columns, query, plans, factors, deadline
            )
            if found is None:
                return False
            for machine, precondition in zip(machines, found, strict=True):
                machine.descent.restart(precondition)
        return True


def _samples(rows: Rows, space: Space) -> list[tuple[float, Space]]:
    """The share of the rows and the coordinates of each sample to solve first, smallest first."""
    if rows.n_rows * space.row_cost(1) < _SMALL_PASS:
        return []
    samples, share = [], 1.0
    while (share := share / _GROWTH) * rows.n_rows >= _ROWS_PER_COORDINATE * space.size and (
        share * rows.n_rows * space.row_cost(1) >= _SMALL_PASS
    ):
        samples.append((share, space))
    first = space.leading(min(space.size // 4 + 1, _MOST_FIRST_COORDINATES))
    if first.size < space.size:
        samples.append((min(_ROWS_PER_COORDINATE * first.size / rows.n_rows, 1.0), first))
    return samples[::-1]


def _groups(space: Space, loss: SquaredLoss, n_machines: int) -> list[Indices]:
    """The machines that share their passes."""
    # Each needs its Hessian, and the steps that it remembers.
    n_bytes = 8 * space.hessian_sizes()[-1] ** 2 * (not loss.is_quadratic) + 200 * space.size
    most = _GROUP_BYTES // n_bytes
    return np.array_split(
        np.arange(n_machines), math.ceil(n_machines / min(max(most, 1), _MOST_MACHINES))
    )


def minimise(
    rows: Rows,
    space: Space,
    loss: SquaredLoss,
    start: Floats,
    control: Control,
    tol: float | None = None,
) -> Minimum:
    """Solve a machine for each row of `start`, to `tol` or by default to the control's.

    A start whose coordinates are not all zero is taken to be better than a sample's solution. If a
    limit ends the fit on a sample, the objective is estimated from it, and the gap is 1.
    """
    n_machines, tol = len(start), tol or control.tol
    result = Minimum(
        start.copy(),
        np.full(n_machines, np.nan),
        np.ones(n_machines),
        np.zeros(n_machines, np.int32),
        np.zeros(n_machines),
        np.full(n_machines, Outcome.MAX_TIME, np.int8),
    )
    control.expect(n_machines)
    samples = [] if start[:, :-1].any() else _samples(rows, space)
    continuations = [Continuation() for _ in start]
    last_passes = math.inf if control.max_iter < 0 else control.max_iter + 1
    for index, (share, part) in enumerate([*samples, (1.0, space)]):
        is_last = index == len(samples)
        note_route("passes/all rows" if is_last else "passes/sample")
        goal = min(tol, _TINY_TOL) if rows.n_rows <= TINY_FIT else tol
        limits = (goal, last_passes) if is_last else (max(tol, _SAMPLE_TOL), _SAMPLE_PASSES)
        stage = _Stage(
            rows, part, loss, control, share, *limits, is_last, 0 if index else _PASSES_OF_GRACE, 0
        )
        used = np.append(np.arange(part.size), -1)
        for group in _groups(part, loss, n_machines):
            machines = [
                _Machine(
                    int(each), Descent(result.points[each, used], stage.tol), continuations[each]
                )
                for each in group
            ]
            with np.errstate(over="ignore", invalid="ignore"):  # these give an infinite objective
                stage.solve(machines)
                for machine in machines:
                    _record(result, machine, used, stage, tol)
            stage.n_reported += is_last * len(group)
    control.progress(n_machines, float(result.gap.max()))
    return result


def _record(result: Minimum, machine: _Machine, used: Indices, stage: _Stage, tol: float) -> None:
    """Put a machine's best point into the result."""
    if (best := stage.best_of(machine)) is None:
        return
    number = machine.number
    result.points[number, used] = best.point
    result.objective[number] = best.objective + best.loss * (1 / stage.share - 1)
    result.n_active[number] = best.n_active / stage.share
    if stage.is_last:
        is_certified = best.gap <= tol and not best.float32
        result.gap[number], result.n_steps[number] = min(best.gap, 1), machine.n_passes - 1
        result.outcome[number] = (
            Outcome.CONVERGED if is_certified else machine.outcome or Outcome.STALLED
        )
