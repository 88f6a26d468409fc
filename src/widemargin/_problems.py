"""The batch of dual problems that the solvers take, and what they return.

With one signed coefficient b_i per sample, every machine here is

    minimise  1/2 b'Kb - target'b + epsilon |b|_1   subject to   lower <= b <= upper,

and its score is ``sum_i b_i k(x_i, x) + intercept``. The usual constraint is ``sum(b) = 0``.
`Problems.bias_scale` removes it, and `Problems.mass` replaces it.
"""

from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Self

import numpy as np

from ._typing import Array, Floats, Indices

# The side of a group whose coefficients may take either sign, as in regression.
BOTH_SIDES = 2


class Outcome(IntEnum):
    """Why a solver stopped."""

    CONVERGED = 0
    MAX_ITER = 1
    MAX_TIME = 2
    STALLED = 3
    UNBOUNDED = 4  # a hard margin on inseparable data
    OUTLIERS = 5  # stalled, and then solved without the rows whose kernel values dwarf the others


@dataclass(frozen=True)
class Problems:
    """Problems on groups (classes) of the same samples.

    Group g is the rows ``order[group_start[g]:group_start[g + 1]]`` of X, and may be empty. Arrays
    of length n below follow `order`. A problem's variables are the rows of its groups, in order.
    """

    order: Indices  # (n,); rows with no weight are left out
    group_start: Indices  # (n_groups + 1,)
    sides: Array  # int8 (n_problems, n_groups): b >= 0 (+1), b <= 0 (-1), BOTH_SIDES, absent (0)
    bounds: Floats  # (n_sets, n): the largest |b|, which may be inf, or 0 for a held-out row
    bound_set: Indices  # (n_problems,): which row of `bounds` each problem takes
    target: Floats | None = None  # (n,); None means the sign of the row's side
    epsilon: float = 0.0
    bias_scale: float | None = None  # no equality; the intercept is bias_scale**2 * sum(b)
    mass: Floats | None = None  # (n_problems,): the total of the positive, and of the negative, b
    start: Floats | None = None  # laid out as `Solution.coef`; the solver makes it feasible
    start_products: Floats | None = None  # K @ start if it is known, from `Solution.scores`

    def variables(self) -> tuple[Indices, Indices]:
        """Each problem's first variable (n_problems + 1,), and each variable's place in `order`."""
        sizes = np.diff(self.group_start)
        groups = np.nonzero(self.sides)[1]
        ends = np.cumsum(sizes[groups])
        shifts = np.repeat(self.group_start[groups + 1] - ends, sizes[groups])
        return self.offsets(), np.arange(len(shifts)) + shifts

    def nonzero(self, coef: Floats) -> tuple[Indices, Indices, Floats]:
        """The problem, the place in `order` and the value of each coefficient that is not zero."""
        problems, groups = np.nonzero(self.sides)
        ends = (self.group_start[1:] - self.group_start[:-1])[groups].cumsum()
        variables = (coef != 0).nonzero()[0]
        runs = ends.searchsorted(variables, side="right")
        return (
            problems[runs],
            variables + (self.group_start[1:][groups] - ends)[runs],
            coef[variables],
        )

    def capacities(self) -> tuple[Floats, Floats]:
        """Each problem's total bound on its positive, and on its negative, coefficients."""
        groups = zip(self.group_start[:-1], self.group_start[1:], strict=True)
        totals = np.column_stack([self.bounds[:, start:end].sum(axis=1) for start, end in groups])
        positive, negative = (
            np.where(takes, totals[self.bound_set], 0.0).sum(axis=1)
            for takes in (self.sides > 0, (self.sides < 0) | (self.sides == BOTH_SIDES))
        )
        return positive, negative

    def with_mass_like(self, whole: Self) -> Self:
        """These parts of `whole`, repeated any number of times, each with its share of the mass."""
        if whole.mass is None:
            return self
        positive, negative = self.capacities()
        shares = np.resize(whole.mass / np.add(*whole.capacities()), len(positive))
        one_class = len(self.group_start) == 2  # whose coefficients need not take both signs
        most = positive if one_class else np.minimum(positive, negative)
        return replace(self, mass=np.minimum(shares * (positive + negative), most))

    def largest(self) -> int:
        """The most variables that any problem has."""
        return int(((self.sides != 0) @ (self.group_start[1:] - self.group_start[:-1])).max())

    def offsets(self) -> Indices:
        """Each problem's first variable, and then the number of variables."""
        offsets = np.zeros(len(self.sides) + 1, dtype=np.intp)
        np.cumsum(
            (self.sides != 0) @ (self.group_start[1:] - self.group_start[:-1]), out=offsets[1:]
        )
        return offsets


@dataclass(frozen=True)
class Solution:
    """All but the first two have one entry per problem."""

    coef: Floats  # b, problem after problem
    scores: Floats  # Kb + intercept, laid out as `coef`; accurate to a fraction of the margin only
    intercept: Floats
    margin: Floats  # with `mass`: half the distance between the two signs' multipliers
    gap: Floats  # of the maximal violating pair, or the largest projected gradient
    objective: Floats
    n_iter: Array
    outcome: Array  # of `Outcome`

    def where(self, chosen: Array, sizes: Indices, other: "Solution") -> "Solution":
        """This solution for the chosen problems, and `other` for the rest, of these sizes."""
        masks = dict.fromkeys(("coef", "scores"), chosen.repeat(sizes))
        pairs = ((name, getattr(self, name), getattr(other, name)) for name in _FIELDS)
        return Solution(*(np.where(masks.get(name, chosen), *values) for name, *values in pairs))


_FIELDS = [field.name for field in fields(Solution)]


def group_rows(labels: Indices, n_groups: int, weights: Floats) -> tuple[Indices, Indices]:
    """`Problems.order` and `Problems.group_start` for the rows that have weight."""
    rows = np.flatnonzero(weights)
    groups = labels[rows].astype(np.min_scalar_type(n_groups))  # narrow keys sort by radix
    group_start = np.zeros(n_groups + 1, dtype=np.intp)
    np.cumsum(np.bincount(groups, minlength=n_groups), out=group_start[1:])
    return rows[np.argsort(groups, kind="stable")], group_start
