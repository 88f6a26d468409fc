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

from ._sides import Sides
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
    sides: Sides  # each problem's groups: b >= 0 (+1), b <= 0 (-1) or BOTH_SIDES
    bounds: Floats  # (n_sets, n): the largest |b|, which may be inf, or 0 for a held-out row
    bound_set: Indices  # (n_problems,): which row of `bounds` each problem takes
    target: Floats | None = None  # (n,); None means the sign of the row's side
    epsilon: float = 0.0
    bias_scale: float | None = None  # no equality; the intercept is bias_scale**2 * sum(b)
    mass: Floats | None = None  # (n_problems,): the total of the positive, and of the negative, b
    start: Floats | None = None  # laid out as `Solution.coef`; the solver makes it feasible
    start_products: Floats | None = None  # K @ start if it is known, from `Solution.scores`

    def entry_sizes(self) -> Indices:
        """The number of variables for each entry of `sides`."""
        return (self.group_start[1:] - self.group_start[:-1])[self.sides.groups]

    def variables(self) -> tuple[Indices, Array]:
        """Each problem's first variable (n_problems + 1,), and each variable's place in `order`."""
        sizes = self.entry_sizes()
        shifts = self.group_start[1:][self.sides.groups] - sizes.cumsum()
        # There can be far more variables than rows, so they take the narrower type.
        places = shifts.astype(np.int32).repeat(sizes)
        places += np.arange(len(places), dtype=np.int32)
        return self.sides.running_totals(sizes), places

    def capacities(self) -> tuple[Floats, Floats]:
        """Each problem's total bound on its positive, and on its negative, coefficients."""
        sides, groups = self.sides, zip(self.group_start[:-1], self.group_start[1:], strict=True)
        totals = np.column_stack([self.bounds[:, start:end].sum(axis=1) for start, end in groups])
        rows = sides.rows()
        by_entry = totals[self.bound_set[rows], sides.groups]
        positive, negative = (
            np.bincount(rows, np.where(takes, by_entry, 0.0), len(sides)).astype(np.float64)
            for takes in (sides.signs > 0, (sides.signs < 0) | (sides.signs == BOTH_SIDES))
        )
        return positive, negative

    def between(self, first: int, end: int) -> Self:
        """The problems from `first` up to `end`, with no start."""
        return replace(
            self,
            sides=self.sides.between(first, end),
            bound_set=self.bound_set[first:end],
            mass=None if self.mass is None else self.mass[first:end],
            start=None,
            start_products=None,
        )

    def scaled(self, factor: float) -> Self:
        """The problems whose solutions are `factor` times these problems'."""
        names = ("bounds", "target", "epsilon", "mass", "start", "start_products")
        given = {name: value for name in names if (value := getattr(self, name)) is not None}
        return replace(self, **{name: factor * value for name, value in given.items()})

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
        offsets = self.offsets()
        return int((offsets[1:] - offsets[:-1]).max())

    def offsets(self) -> Indices:
        """Each problem's first variable, and then the number of variables."""
        return self.sides.running_totals(self.entry_sizes())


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

    def scaled(self, factor: float) -> Self:
        """The solution of the problems that `Problems.scaled` gives."""
        names = {field.name for field in fields(self)} & _PROPORTIONAL
        values = {name: factor * getattr(self, name) for name in names}
        return replace(self, objective=factor * (factor * self.objective), **values)

    def between(self, first: int, end: int, offsets: Indices) -> "Solution":
        """The solution of `Problems.between`, given the offsets of all the problems."""
        parts = dict.fromkeys(("coef", "scores"), slice(offsets[first], offsets[end]))
        return Solution(
            *(getattr(self, name)[parts.get(name, slice(first, end))] for name in _FIELDS)
        )

    def where(self, chosen: Array, sizes: Indices, other: "Solution") -> "Solution":
        """This solution for the chosen problems, and `other` for the rest, of these sizes."""
        masks = dict.fromkeys(("coef", "scores"), chosen.repeat(sizes))
        pairs = ((name, getattr(self, name), getattr(other, name)) for name in _FIELDS)
        return Solution(*(np.where(masks.get(name, chosen), *values) for name, *values in pairs))


_PROPORTIONAL = {"coef", "scores", "intercept", "margin", "gap", "weights"}
_FIELDS = [field.name for field in fields(Solution)]


def group_rows(labels: Indices, n_groups: int, weights: Floats) -> tuple[Indices, Indices]:
    """`Problems.order` and `Problems.group_start` for the rows that have weight."""
    rows = np.flatnonzero(weights)
    groups = labels[rows].astype(np.min_scalar_type(n_groups))  # narrow keys sort by radix
    group_start = np.zeros(n_groups + 1, dtype=np.intp)
    np.cumsum(np.bincount(groups, minlength=n_groups), out=group_start[1:])
    return rows[np.argsort(groups, kind="stable")], group_start
