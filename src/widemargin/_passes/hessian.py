"""When a machine gets a new Hessian, how large that is, and from which rows it is made.

A Hessian from s sampled rows and r coordinates costs s r^2, and each step under it divides the
error by about sqrt(s / r). The first one costs a few passes. A later one has twice the rows, or
twice the coordinates, and is made only if the passes that it should save would cost more.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from .._core.runtime import note_route
from .._typing import Floats
from .descent import Descent, Evaluation
from .loss import Columns, Query, sample_active
from .rows import Rows
from .space import ActiveRows, Preconditioner, Space

# The first Hessian's rows cost this many passes, but are at least this many for each coordinate.
_FIRST_PASSES, _LEAST_ROWS = 3.0, 5
# After C changes, a Hessian has at most this many for each coordinate, or twice the active rows.
_GOOD_ROWS = 20
# More rows than this for each coordinate gain little, unless they are few in all.
_AMPLE_ROWS, _FEW_ROWS = 100, 20_000
# The first Hessian has fewer coordinates if even its least rows would cost more passes than this.
_MOST_FIRST_PASSES = 10
# The rows of a Hessian hold at most this many values, if that leaves enough of them.
_SAMPLE_VALUES = 1 << 23
# The passes that are expected after a new Hessian.
_PASSES_AFTERWARDS = 4
# The rate of the passes is trusted after this many, plus a third of what a new Hessian costs.
_TRIAL_PASSES = 8
_REACH = 0.2  # see `_reach`


class Plan(NamedTuple):
    """A machine's Hessian, before or after it is made."""

    base: Evaluation  # the point whose active rows it takes
    size: int
    n_rows: float  # at most
    n_passes: float  # its cost


def _plan(
    rows: Rows, space: Space, base: Evaluation, last: Plan | None, pass_cost: float, n_machines: int
) -> Plan:
    """The next Hessian. `pass_cost` is this machine's share of a pass of `n_machines`."""
    most_rows, plans = _SAMPLE_VALUES / (rows.row_values + n_machines) / n_machines, []
    for size in space.hessian_sizes():
        per_row, fixed = space.hessian_costs(size)
        n_rows = min(_FIRST_PASSES * pass_cost / per_row, max(_AMPLE_ROWS * size, _FEW_ROWS))
        if last is not None and last.size == size:
            n_rows = 2 * last.n_rows
        n_rows = max(min(n_rows, most_rows), _LEAST_ROWS * size)
        plans.append(
            Plan(base, size, n_rows, (fixed + per_row * min(n_rows, base.n_active)) / pass_cost)
        )
    if last is not None:
        return next((plan for plan in plans if plan.size > last.size), plans[-1])
    return [plans[0], *(plan for plan in plans if plan.n_passes <= _MOST_FIRST_PASSES)][-1]


def next_hessian(
    rows: Rows,
    space: Space,
    descent: Descent,
    last: Plan | None,
    pass_cost: float,
    n_machines: int,
    is_constant: bool,
) -> Plan | None:
    """The Hessian that a machine should get now, if any. It `is_constant` if no row is inactive."""
    if (base := descent.base) is None or descent.is_searching:
        return None
    if last is None:
        return _plan(rows, space, base, None, pass_cost, n_machines)
    if descent.precondition is None:  # a new descent, which may have far more active rows
        n_rows = max(2 * last.base.n_active, _GOOD_ROWS * last.size)
        return last._replace(base=base, n_rows=min(last.n_rows, n_rows))
    plan = _plan(rows, space, base, last, pass_cost, n_machines)
    if not plan.size:  # a new diagonal would be worth less than the steps that BFGS remembers
        return None
    is_larger = plan.size > last.size or min(plan.n_rows, base.n_active) > last.n_rows
    if not is_larger and base.float32 == last.base.float32 and (is_constant or base is last.base):
        return None
    if plan.n_passes <= 1:
        return plan
    gaps, n_waited = descent.gaps, min(plan.n_passes, _TRIAL_PASSES + plan.n_passes / 3)
    if len(gaps) < 3 or descent.n_since_restart < n_waited:
        return None
    recent = np.log(np.maximum(gaps[-max(len(gaps) // 2, 3) :], descent.tol))
    rate = (recent[0] - recent[-1]) / (len(recent) - 1)
    is_slow = recent[-1] - math.log(descent.tol) > rate * (plan.n_passes + _PASSES_AFTERWARDS)
    return plan if is_slow else None


def _reach(base: Evaluation) -> float:
    """How near to being active a row must be to count in a sampled Hessian.

    At a large C, rows in thinly filled regions lie almost on the margin. A step that ignores those
    just outside it makes them active at once, and has to be cut short. The reach is a share of the
    typical residual, and shrinks with the gap, so that the last steps are Newton's.

    The residual is that of the side where it is smaller. Against a rare class, nearly all the other
    rows lie close to their margin. The rare rows' residuals would reach them all, and the Hessian
    would be so large that each step crept. A Hessian of all the active rows has no reach, for the
    same reason: near the optimum the margin is crowded.
    """
    return _REACH * math.sqrt(min(base.gap, 1)) * base.residual


def make_hessians(
    rows: Rows,
    space: Space,
    columns: Columns,
    query: Query,
    plans: Sequence[Plan],
    factors: Floats,
    deadline: float,
) -> list[Preconditioner] | None:
    """A preconditioner for each of the query's machines, whose plans have one size.

    Each machine's costs are multiplied by its entry of `factors`. Returns None at the deadline.
    """
    rates, shares = np.full(len(plans), np.finfo(float).max), np.ones(len(plans))
    for index, (base, _, n_rows, _) in enumerate(plans):
        if base.n_active > n_rows:
            note_route("passes/sampled Hessian")
            rates[index], shares[index] = n_rows / base.active_cost, n_rows / base.n_active
    if query.loss.is_quadratic:  # all machines have one Hessian, though a row may fit one exactly
        rates[:], shares[:] = rates.min(), shares.min()
    reaches = np.array([_reach(plan.base) for plan in plans]) * (shares < 1)
    pools = rows.pools(partial(sample_active, columns, query, rates, shares, reaches, factors))
    return space.preconditioners(ActiveRows(pools, columns, query, shares), plans[0].size, deadline)
