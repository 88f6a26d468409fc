"""One machine's descent: limited-memory BFGS under a preconditioner, at one pass a step.

The objective is piecewise quadratic. Where it is quadratic along a step, the pass at the end of
that step gives the minimum on the line, and the gradient there, by interpolation. The descent moves
there without another pass, which makes it the method of conjugate gradients. Where rows become
active along the step, it searches the line instead.

Near the optimum the duality gap still falls when changes of the objective are lost in rounding. So
a change within the noise counts as quadratic, and only the slopes decide.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from .._typing import Floats
from .loss import Sums
from .space import Preconditioner

# The steps that BFGS remembers, unless their vectors would take more than _MEMORY_VALUES.
_MOST_PAIRS, _LEAST_PAIRS, _MEMORY_VALUES = 50, 5, 1 << 22
# The relative change of the objective that rounding can explain, in float32 and in float64.
_NOISE = {True: 1e-5, False: 1e-10}
# A step counts as quadratic if its objective is off by at most this share of its gain.
_MOST_DEPARTURE = 0.02
# The minimum on a line is interpolated up to this multiple of the step, unless it is
# this near to the step's end.
_FARTHEST, _NEAR_ENOUGH = 1.5, 0.02
# Wolfe's conditions: the share of the first slope that the decrease must reach, and the share of it
# that the last slope may keep.
_LEAST_DECREASE, _MOST_SLOPE = 1e-4, 0.9
# A search makes at most this many passes, and each moves by at least this share of its bracket.
_MOST_LINE_PASSES, _SHORTEST = 16, 1e-4
# A step is blocked if rows that became active stopped it before this share of its length.
_BLOCKED = 0.7
# Such a step adds -log(its length) to the blockage, but at most this.
_MOST_BLOCKAGE = 2.0


class Evaluation(NamedTuple):
    """What one pass has found at a point."""

    point: Floats
    objective: float
    gradient: Floats
    gap: float  # relative to the objective; it can be far above 1
    distance: float  # sqrt(2 gap objective), which bounds |w - w*| and does not underflow
    loss: float
    n_active: float
    active_cost: float
    residual: float  # the root mean square of the active rows, on the side where that is less
    float32: bool
    sums: Sums  # of the pass, at the full costs


class _OnLine(NamedTuple):
    length: float
    objective: float
    slope: float


def dot(a: Floats, b: Floats) -> float:
    """A dot product that does not depend on the threads of BLAS."""
    return float(np.einsum("i,i", a, b))


def norm(vector: Floats) -> float:
    """The Euclidean length, even if the squares underflow or overflow."""
    largest = float(np.abs(vector).max(initial=0))
    if not 0 < largest < math.inf:
        return largest
    return largest * math.sqrt(dot(scaled := vector / largest, scaled))


def _between(low: _OnLine, high: _OnLine) -> float:
    """An estimate of the minimum between two points.

    The slope is taken to be constant up to a kink, where rows become active, and then to rise
    linearly. The objective at the far point tells where that is: for a quadratic, at the start.
    """
    width, rise = high.length - low.length, high.slope - low.slope
    excess = high.objective - low.objective - low.slope * width
    if not (width > 0 and 0 < excess < math.inf and -low.slope < rise < math.inf):
        return low.length + width / 4
    rising = min(2 * excess / rise / width, 1)  # the share of the width that lies past the kink
    length = low.length + width * min(1 - rising * (1 + low.slope / rise), 0.9)
    if high.length > 4 * low.length:  # after a step that fell short, halve the bracket's logarithm
        length = max(length, math.sqrt(low.length * high.length))
    return max(length, low.length + width * _SHORTEST)


class Descent:
    """Call `propose` for a point, evaluate it, and give the result to `observe`."""

    def __init__(self, start: Floats, tol: float) -> None:
        self._trial, self.tol = start, tol
        self.base: Evaluation | None = None  # where the next step starts
        self.best: Evaluation | None = None
        self.gaps: list[float] = []  # of the points since the last preconditioner
        self.n_idle = 0  # passes since the objective or the gap last improved
        self.n_steps = self.n_since_restart = self._n_float64 = 0
        self.blockage = 0.0
        self.free_gain = math.inf  # the share of the objective that the last step gained, if free
        self.precondition: Preconditioner | None = None
        n_pairs = min(max(_MEMORY_VALUES // len(start), _LEAST_PAIRS), _MOST_PAIRS)
        self._pairs: deque[tuple[Floats, Floats, float]] = deque(maxlen=n_pairs)
        self._direction: Floats | None = None  # set while a line is being searched
        self._is_interpolated = False  # whether the base's objective and gradient are estimates
        self._least_gap = math.inf

    @property
    def is_searching(self) -> bool:
        return self._direction is not None

    def restart(self, precondition: Preconditioner) -> None:
        """Take a new preconditioner, and forget the steps that corrected the last one."""
        self.precondition, self._direction, self.gaps = precondition, None, self.gaps[-1:]
        self.n_since_restart = 0
        self._pairs.clear()

    def propose(self) -> Floats:
        if self.base is not None and self._direction is None:
            self._direction = -self._divide(self.base.gradient)
            self._low = _OnLine(0.0, self.base.objective, dot(self.base.gradient, self._direction))
            self._first_slope, self._n_line_passes = self._low.slope, 0
            self._high: _OnLine | None = None
            self._move_to(1.0)
        return self._trial

    def _move_to(self, length: float) -> None:
        assert self.base is not None and self._direction is not None
        self._length, self._trial = length, self.base.point + length * self._direction

    def _divide(self, gradient: Floats) -> Floats:
        """The gradient times BFGS's inverse Hessian, by the two-loop recursion."""
        assert self.precondition is not None
        shares = []
        for step, change, curvature in reversed(self._pairs):
            shares.append(dot(step, gradient) / curvature)
            gradient = gradient - shares[-1] * change
        result = self.precondition(gradient)
        if self._pairs:  # scale the preconditioner to the curvature that the last step found
            _, change, curvature = self._pairs[-1]
            result = result * (curvature / (dot(change, self.precondition(change)) or curvature))
        for step, change, curvature in self._pairs:
            result = result + (shares.pop() - dot(change, result) / curvature) * step
        return result

    def observe(self, found: Evaluation) -> None:
        self.n_since_restart += 1
        self._keep_if_best(found)
        base, direction = self.base, self._direction
        if base is None or direction is None:
            return self._settle(found)
        here = _OnLine(self._length, found.objective, dot(found.gradient, direction))
        first, last = here.length * self._first_slope, here.length * here.slope
        rise, curvature = here.objective - base.objective, last - first
        noise = _NOISE[found.float32 or base.float32] * base.objective
        self._n_line_passes += 1
        if first < 0 < curvature < math.inf and (share := -first / curvature) <= _FARTHEST:
            # The objective is not quite quadratic. Judge that against what the step would gain.
            departure, gain = abs(rise - (first + last) / 2), -share * first / 2
            if departure <= _MOST_DEPARTURE * gain + noise:
                self._remember(base, found, curvature)
                return self._interpolate(base, found, share, gain)
        fell = rise <= _LEAST_DECREASE * first + noise and last < math.inf
        is_last_try = self._n_line_passes >= (2 if self._is_interpolated else _MOST_LINE_PASSES)
        if fell and (last >= _MOST_SLOPE * first or is_last_try):
            self._remember(base, found, curvature)
            return self._settle(found, is_blocked=here.length < _BLOCKED)
        if is_last_try:  # go back to a point whose gradient is known
            if not self._is_interpolated:
                self._pairs.clear()
            return self._settle(self.best or found, is_blocked=True)
        if fell:
            self._low = here
        else:
            self._high = here
        length = 4 * here.length if self._high is None else _between(self._low, self._high)
        if not self._low.length and self._n_line_passes > 2:  # the estimates keep overshooting
            length = min(length, here.length / 10)
        self._move_to(length)

    def _remember(self, base: Evaluation, found: Evaluation, curvature: float) -> None:
        if curvature > 0:
            step, change = found.point - base.point, found.gradient - base.gradient
            self._pairs.append((step, change, curvature))

    def _settle(
        self, base: Evaluation, is_interpolated: bool = False, is_blocked: bool = False
    ) -> None:
        if self.base is not None:
            self.n_steps, self.free_gain = self.n_steps + 1, math.inf
            if is_blocked:
                self.blockage -= max(math.log(min(self._length, 1)), -_MOST_BLOCKAGE)
            elif self.base.objective > 0:
                self.free_gain = 1 - base.objective / self.base.objective
        self.base, self._is_interpolated, self._direction = base, is_interpolated, None
        self.gaps.append(base.gap)

    def _interpolate(self, base: Evaluation, found: Evaluation, share: float, gain: float) -> None:
        """Move to the minimum of the quadratic, which lies at this share of the step."""
        if abs(share - 1) < _NEAR_ENOUGH:
            return self._settle(found)
        least = found._replace(
            point=base.point + share * (found.point - base.point),
            objective=base.objective - gain,
            gradient=base.gradient + share * (found.gradient - base.gradient),
        )
        self._settle(least, is_interpolated=True)

    def _keep_if_best(self, found: Evaluation) -> None:
        """The best point meets `tol`, or has the least objective, or within noise the least gap."""
        best, self.n_idle = self.best or found, self.n_idle + 1
        self._n_float64 += not found.float32
        change = found.objective - best.objective
        noise = _NOISE[found.float32 or best.float32] * best.objective
        if change < -noise or found.gap < 0.9 * self._least_gap:
            self.n_idle = 0
        self._least_gap = min(self._least_gap, found.gap)
        if best.float32 and not found.float32:  # its objective may be off by more than the noise
            is_better = change <= noise or self._n_float64 > 1
        else:
            is_better = change < -noise or (change <= noise and found.gap < best.gap)
        self.best = found if is_better or found.gap <= self.tol else best
