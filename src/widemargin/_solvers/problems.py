"""The batch of dual problems that the solvers take, and what they return.

With one signed coefficient b_i per sample, every machine here is

    minimise  1/2 b'Kb - target'b + epsilon |b|_1   subject to   lower <= b <= upper,

under the equalities that its `Formulation` names. Its score is ``sum_i b_i k(x_i, x) + intercept``.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._base.sides import Sides
from .._typing import Array, Floats, Indices, Matrix

# The side of a group whose coefficients may take either sign, as in regression.
BOTH_SIDES = 2
# The side of a group in which each coefficient has the sign of its own target, +1 or -1.
SIDE_OF_TARGET = 4


class Formulation(IntEnum):
    """The equalities on b. The values are those of `wm_formulation` in the core."""

    FREE_INTERCEPT = 0  # sum(b) = 0
    BIAS_IN_KERNEL = 1  # none; k gains bias_scale**2, so intercept = bias_scale**2 * sum(b)
    ONE_CLASS = 2  # sum(b) is the given total
    NU_CLASSIFIER = 3  # the positive b, and the negative b, each add up to the given total
    NU_REGRESSOR = 4  # b = plus - minus, and each of those parts adds up to the given total


@dataclass(frozen=True)
class Problems:
    """Problems on groups (classes) of the same samples.

    Group g is the rows ``order[group_start[g]:group_start[g + 1]]`` of X, and may be empty. Arrays
    of length n below follow `order`. A problem's variables are the rows of its groups, in order.
    """

    order: Indices  # (n,); rows with no weight are left out
    group_start: Indices  # (n_groups + 1,)
    sides: Sides  # each problem's groups: b >= 0 (+1), b <= 0 (-1), or a constant above
    bounds: Floats  # (n_sets, n): the largest |b|, which may be inf, or 0 for a held-out row
    bound_set: Indices  # (n_problems,): which row of `bounds` each problem takes
    target: Floats | None = None  # (n,), or (n_problems, n); None means the sign of the row's side
    epsilon: float = 0.0
    formulation: Formulation = Formulation.FREE_INTERCEPT
    bias_scale: float | None = None
    totals: Floats | None = None  # (n_problems,), for the formulations that have one
    start: Floats | None = None  # laid out as `Solution.coef`; the solver makes it feasible
    start_products: Floats | None = None  # K @ start if it is known, from `Solution.scores`
    start_missing: float = 0.0  # the `Solution.missing` of those products
    # (n_problems, 2), positive: lower = -bounds * factors[0], and upper = bounds * factors[1].
    bound_factors: Floats | None = None
    looseness: Floats | None = None  # (n_problems,): the multiple of `tol` at which each may stop

    def costs(self, C: float) -> Floats:
        """The bounds of problems that were stated with the rows' weights as bounds, at this C."""
        with np.errstate(over="ignore"):  # an infinite bound is a hard margin
            costs: Floats = float(C) * self.bounds
        if not np.count_nonzero(costs) and self.bounds.any():
            raise ValueError(f"C={C} times the weights is 0 in float64. Raise C or the weights.")
        return costs

    @classmethod
    def on_one_group(cls, weights: Floats, target: Floats, side: int) -> Self:
        """Problems on all the rows that have weight. The last axis of `target` follows X."""
        order, n = np.flatnonzero(weights), len(target) if target.ndim == 2 else 1
        sides = Sides(np.arange(n + 1), np.zeros(n, np.int32), np.full(n, side, np.int8), 1)
        group_start, bound_set = np.array([0, len(order)], np.intp), np.zeros(n, np.intp)
        target = np.ascontiguousarray(target[..., order])
        return cls(order, group_start, sides, weights[order][None], bound_set, target)

    @property
    def has_own_targets(self) -> bool:
        """Whether `target` has a row per problem. Every problem then takes all the rows."""
        return self.target is not None and self.target.ndim == 2

    @property
    def is_multilabel(self) -> bool:
        return self.has_own_targets and SIDE_OF_TARGET in self.sides.signs

    def by_variable(self, values: Floats) -> Floats:
        """Values that are laid out as `target`, with an entry for each variable instead."""
        return values.ravel() if self.has_own_targets else values[self.variables()[1]]

    def variable_sides(self) -> Array:
        """Each variable's side: +1, -1 or BOTH_SIDES."""
        if self.target is not None and self.is_multilabel:
            return self.target.ravel().astype(np.int8)
        return self.sides.signs.repeat(self.entry_sizes())

    def factors_toward(self, directions: Array) -> Floats | float:
        """The factor of each variable's bound, for a coefficient with the sign of its direction."""
        if self.bound_factors is None:
            return 1.0
        negative, positive = self.bound_factors.T.repeat(np.diff(self.offsets()), axis=1)
        return np.where(directions > 0, positive, negative)

    def bounds_toward(self, directions: Array) -> Floats:
        """Each variable's largest |b|, for a coefficient with the sign of its direction."""
        offsets, places = self.variables()
        bounds = self.bounds[self.bound_set.repeat(np.diff(offsets)), places]
        return bounds * self.factors_toward(directions)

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
        """Each problem's total bound on its positive, and on its negative, coefficients.

        This serves the formulations that have a total, which take no `bound_factors`.
        """
        sides, groups = self.sides, zip(self.group_start[:-1], self.group_start[1:], strict=True)
        totals = np.column_stack([self.bounds[:, start:end].sum(axis=1) for start, end in groups])
        rows = sides.rows()
        by_entry = totals[self.bound_set[rows], sides.groups]
        positive, negative = (
            np.bincount(rows, np.where(takes, by_entry, 0.0), len(sides)).astype(np.float64)
            for takes in (sides.signs > 0, (sides.signs < 0) | (sides.signs == BOTH_SIDES))
        )
        return positive, negative

    def chosen(self, sides: Sides, numbers: Array | slice) -> Self:
        """The problems with these numbers, which may repeat, and these sides, with no start."""
        names = ["bound_set", "totals", "bound_factors", "looseness"]
        names += ["target"] * self.has_own_targets
        given = {name: value for name in names if (value := getattr(self, name)) is not None}
        parts = {name: value[numbers] for name, value in given.items()}
        return replace(self, sides=sides, start=None, start_products=None, **parts)

    def between(self, first: int, end: int) -> Self:
        """The problems from `first` up to `end`, with no start."""
        return self.chosen(self.sides.between(first, end), slice(first, end))

    def on_rows(self, kept: Array) -> Self:
        """The problems on the rows that a mask over `order` keeps, with no start."""
        return replace(
            self,
            order=self.order[kept],
            group_start=np.append(0, kept.cumsum())[self.group_start],
            bounds=self.bounds.compress(kept, axis=1),
            target=None if self.target is None else self.target.compress(kept, axis=-1),
            start=None,
            start_products=None,
        ).with_totals_like(self)

    def scaled(self, factor: float) -> Self:
        """The problems whose solutions are `factor` times these problems'."""
        names = (
            "bounds",
            "target",
            "epsilon",
            "totals",
            "start",
            "start_products",
            "start_missing",
        )
        given = {name: value for name in names if (value := getattr(self, name)) is not None}
        return replace(self, **{name: factor * value for name, value in given.items()})

    def with_totals_like(self, whole: Self) -> Self:
        """These problems, with totals in the same ratio to their bounds as in `whole`.

        They are the problems of `whole` on fewer rows, once or several times over.
        """
        if whole.totals is None:
            return self
        sizes = np.add(*self.capacities())
        shares = np.resize(whole.totals / np.add(*whole.capacities()), len(sizes))
        totals = np.minimum(shares * sizes, self.largest_totals())
        return replace(self, totals=totals)

    def largest_totals(self) -> Floats:
        """The largest total that each problem's bounds allow."""
        positive, negative = self.capacities()
        one_class = self.formulation == Formulation.ONE_CLASS
        return positive if one_class else np.minimum(positive, negative)

    def largest(self) -> int:
        """The most variables that any problem has."""
        offsets = self.offsets()
        return int((offsets[1:] - offsets[:-1]).max())

    def offsets(self) -> Indices:
        """Each problem's first variable, and then the number of variables."""
        return self._offsets

    @cached_property
    def _offsets(self) -> Indices:
        return self.sides.running_totals(self.entry_sizes())


@dataclass(frozen=True)
class Solution:
    """The solutions of a batch. `intercept` to `outcome` have an entry per problem."""

    coef: Floats  # b, problem after problem
    scores: Floats  # Kb + intercept, laid out as `coef`; accurate to a fraction of the margin only
    intercept: Floats
    margin: Floats  # of a nu machine: half the difference of its two equalities' multipliers
    gap: Floats  # of the maximal violating pair, or the largest projected gradient
    objective: Floats
    n_iter: Array
    outcome: Array  # of `Outcome`
    # The linear solver's weights w, (n_problems, n_features), sparse if X is. At the optimum w
    # equals ``coef @ X``. Unlike that sum, w suffers no cancellation when the features or C are
    # large, and is still a sensible model after an early stop.
    weights: Matrix | None = None
    needs_weights: bool = False  # whether ``coef @ X`` may be too inaccurate to replace them
    # If a deadline made `coef` the solution of a sample: the solver's own, from which to resume.
    unfinished: Floats | None = None
    # A bound on the terms that any one score lacks, because the solver skipped them as negligible.
    missing: float = 0.0

    @classmethod
    def of_records(cls, coef: Floats, scores: Floats, results: Array, missing: float = 0.0) -> Self:
        """From the core's outputs, in which `results` has a record for each problem."""
        fields: Any = {name: results[name] for name in results.dtype.names or ()}
        return cls(coef, scores, **fields, missing=missing)

    @classmethod
    def interleaved(cls, parts: Sequence["Solution"], numbers: Indices) -> "Solution":
        """One solution from parts whose problems, all of one size, have these numbers in turn."""
        order = numbers.argsort()
        joined = (np.concatenate([getattr(part, name) for part in parts]) for name in _FIELDS)
        fields: Any = [each.reshape(len(order), -1)[order].ravel() for each in joined]
        return replace(cls(*fields), missing=max(part.missing for part in parts))

    def divisors(self) -> Floats:
        """What to divide a nu-classifier's scores by to put its margins at +-1; 1 if none."""
        return np.where(self.margin > 1e-100, self.margin, 1.0)

    def scores_with(self, intercept: Floats, problems: Problems) -> Floats:
        """The scores that the same coefficients give with these intercepts."""
        return self.scores + np.repeat(intercept - self.intercept, np.diff(problems.offsets()))

    def with_unit_margins(self, problems: Problems) -> Self:
        """A nu-classifier's solution, divided by its `divisors` as LIBSVM reports it."""
        margins = self.divisors()
        divisors = margins.repeat(np.diff(problems.offsets()))
        return replace(
            self,
            coef=np.divide(self.coef, divisors, out=divisors),
            intercept=self.intercept / margins,
            gap=self.gap / margins,
            objective=self.objective / margins / margins,
        )

    def scaled(self, factor: float) -> Self:
        """The solution of the problems that `Problems.scaled` gives."""
        given = {name: getattr(self, name) for name in _PROPORTIONAL}
        values = {name: factor * value for name, value in given.items() if value is not None}
        return replace(self, objective=factor * (factor * self.objective), **values)

    def between(self, first: int, end: int, offsets: Indices) -> "Solution":
        """The solution of `Problems.between`, given the offsets of all the problems."""
        parts = dict.fromkeys(("coef", "scores"), slice(offsets[first], offsets[end]))
        fields = (getattr(self, name)[parts.get(name, slice(first, end))] for name in _FIELDS)
        return replace(Solution(*fields), missing=self.missing)

    def where(self, chosen: Array, sizes: Indices, other: "Solution") -> "Solution":
        """This solution for the chosen problems, and `other` for the rest, without `weights`.

        `sizes` holds each problem's number of variables.
        """
        masks = dict.fromkeys(("coef", "scores"), chosen.repeat(sizes))
        pairs = ((name, getattr(self, name), getattr(other, name)) for name in _FIELDS)
        fields: Any = (np.where(masks.get(name, chosen), *values) for name, *values in pairs)
        return replace(Solution(*fields), missing=max(self.missing, other.missing))


_PROPORTIONAL = {"coef", "scores", "intercept", "margin", "gap", "weights", "missing"}
_FIELDS = ("coef", "scores", "intercept", "margin", "gap", "objective", "n_iter", "outcome")
