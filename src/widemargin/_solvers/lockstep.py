"""Calls into the lockstep solver: linear machines with a penalised intercept, on the same rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from .._base.limits import Control, Outcome
from .._checks.data import check_finite
from .._checks.sparse import compressed_rows, dense, only_columns, used_columns
from .._core import lockstep, runtime
from .._core.kernel import copy_rows
from .._typing import Array, Floats, Indices, Matrix
from .problems import Problems, Solution
from .span import factor_products, is_wide, span_epochs, weights_from_span
from .units import Units, has_ordinary_units, largest_entry

# Sparse rows are reduced to the columns in use if they store fewer values per column than this.
_FEW_VALUES_PER_COLUMN = 2
# An L1 problem may have many optima, mostly in small tables of few distinct values. Up to this
# size the rows are merged and sorted, so that order and copies do not choose among them.
_FEW_ENTRIES = 2000
# No fit is expected to take fewer epochs of coordinate descent than this.
_FEW_EPOCHS = 12
# The solution in the span is this much tighter, so that it also passes on X.
_SPAN_TOL_SHARE = 0.9
# Under max_time a machine may be stopped and resumed. Unless its loss is squared, coordinate
# descent can go on only from its dual coefficients, of which up to this many are kept for that.
_MOST_DUALS = 1 << 25
_OVERFLOW = "The computation overflows float64: X, y, C or the sample weights are too large."


class Objective(NamedTuple):
    """The loss and the penalty. See `wm_linear_objective` in include/widemargin/lockstep.h."""

    is_squared: bool
    bias: float  # the value of the constant feature, or 0 for no intercept
    is_coupled: bool = False
    is_l1: bool = False
    epsilon: float = 0.0


@dataclass
class LinearProblems:
    """Machines that minimise ``penalty(v) + sum_i C w_i loss(y_i, v.x_i)``.

    Machine m learns column ``m % n_targets`` of y, so a column may be solved for several C at once.
    """

    objective: Objective
    sample_weights: Floats
    costs: Floats  # (n_machines, 2): C for the negative rows, and for the positive ones
    targets: Floats | None = None  # for regression, (n_samples, n_targets)
    # For classification, the rows in which each column is positive, as the parts of a CSC matrix.
    positive_start: Indices | None = None
    positives: Indices | None = None

    @property
    def n_targets(self) -> int:
        if self.positive_start is not None:
            return len(self.positive_start) - 1
        assert self.targets is not None
        return self.targets.shape[1]

    def at(self, *Cs: float) -> Self:
        """These problems with their costs times each C in turn."""
        return replace(self, costs=np.concatenate([float(C) * self.costs for C in Cs]))

    def between(self, first: int, end: int) -> Self:
        """A classifier's machines from `first` up to `end`."""
        assert self.positive_start is not None
        start = self.positive_start[first : end + 1]
        return replace(self, costs=self.costs[first:end], positive_start=start)

    def alone(self, machine: int) -> Self:
        """The problem of one machine."""
        column, costs = machine % self.n_targets, self.costs[machine : machine + 1]
        if self.targets is None:
            return replace(self.between(column, column + 1), costs=costs)
        return replace(self, costs=costs, targets=self.targets[:, [column]])


class Planes(NamedTuple):
    """Linear machines, as the solver's start or as its result."""

    weights: Floats  # (n_features, n_machines)
    intercepts: Floats
    dual: Floats | None = None  # (n_samples, n_machines), if it is kept


def _fastest_rows(X: Matrix, n_threads: int) -> tuple[Matrix, Array | None]:
    """X as the solver reads it fastest, and the columns that it keeps, or None for all."""
    if isinstance(X, np.ndarray):
        if X.strides[1] == X.itemsize:
            return X, None
        if X.dtype == np.float64:  # several times quicker than NumPy's copy, if the rows are long
            return copy_rows(X, np.arange(len(X), dtype=np.intp), n_threads), None
        return np.ascontiguousarray(X), None
    if X.nnz >= _FEW_VALUES_PER_COLUMN * X.shape[1]:
        return X, None
    runtime.note_route("lockstep rows/used columns")
    X = compressed_rows(X)
    columns = used_columns(X) if X.nnz else np.zeros(1, dtype=np.intp)
    return only_columns(X, columns), columns


def _merged_rows(X: Matrix, problems: LinearProblems) -> tuple[Floats, LinearProblems]:
    """The same classification problems on the distinct rows, sorted, with their weights summed."""
    check_finite(X)
    start, rows = problems.positive_start, problems.positives
    assert start is not None and rows is not None
    labels = np.zeros((X.shape[0], problems.n_targets))
    labels[rows[start[0] : start[-1]], np.arange(problems.n_targets).repeat(np.diff(start))] = 1
    table = np.hstack([compressed_rows(X).toarray() if sp.issparse(X) else X, labels])
    table, place = np.unique(table, axis=0, return_inverse=True)
    columns, rows = (each.copy() for each in table[:, X.shape[1] :].T.nonzero())
    return table[:, : X.shape[1]], replace(
        problems,
        sample_weights=np.bincount(place.ravel(), problems.sample_weights).astype(np.float64),
        positive_start=columns.searchsorted(np.arange(problems.n_targets + 1)),
        positives=rows,
    )


def _solve_as_given(
    X: Matrix, problems: LinearProblems, control: Control, start: Planes | None, keep_dual: bool
) -> tuple[Planes, Array]:
    if problems.objective.is_l1 and X.shape[0] * X.shape[1] <= _FEW_ENTRIES:
        runtime.note_route("lockstep rows/merged")
        X, problems = _merged_rows(X, problems)
    n_machines, (rows, columns) = len(problems.costs), _fastest_rows(X, control.n_threads)
    weights, intercepts, dual = np.empty((rows.shape[1], n_machines)), None, None
    if start is not None:
        weights[:] = start.weights if columns is None else start.weights[columns]
        intercepts, dual = start.intercepts, None if start.dual is None else start.dual.copy()
    may_resume = control.deadline < np.inf and n_machines > 1 and not problems.objective.is_squared
    if dual is None and (keep_dual or (may_resume and X.shape[0] * n_machines <= _MOST_DUALS)):
        dual = np.zeros((X.shape[0], n_machines))
    control.expect(n_machines)
    try:
        results = lockstep.solve_machines(rows, problems, control, weights, intercepts, dual)
    except runtime.IrregularRowError:
        runtime.note_route("lockstep rows/duplicates summed")
        rows = compressed_rows(rows)  # or an error that names the fault
        results = lockstep.solve_machines(rows, problems, control, weights, intercepts, dual)
    control.progress(n_machines, results["gap"].max())
    if columns is not None:
        kept, weights = weights, np.zeros((X.shape[1], n_machines))
        weights[columns] = kept
    return Planes(weights, results["intercept"].copy(), dual if keep_dual else None), results


def _solve_wide(
    X: Array, problems: LinearProblems, control: Control, start: Planes | None, keep_dual: bool
) -> tuple[Planes, Array]:
    """Start from the solution in the span of the rows, unless X itself is solved sooner."""
    n_machines = len(problems.costs)
    n_spent = np.zeros(n_machines, np.int64)
    epochs = span_epochs(len(X), n_machines)
    if epochs >= _FEW_EPOCHS or start is not None:
        trial = replace(control.silent(), max_iter=max(epochs, _FEW_EPOCHS))
        planes, results = _solve_as_given(X, problems, trial, start, keep_dual)
        if Outcome.MAX_ITER not in results["outcome"]:
            control.expect(n_machines)
            control.progress(n_machines, results["gap"].max())
            return planes, results
        start, n_spent = planes, results["n_iter"]
    if (factor := factor_products(X, control)) is not None:
        runtime.note_route("lockstep rows/span")
        inner = replace(control.silent(), tol=_SPAN_TOL_SHARE * control.tol)
        lower = np.ascontiguousarray(factor[: len(X), : len(X)].T)
        start, results = _solve_as_given(lower, problems, inner, None, True)
        weights = weights_from_span(X, factor, start.weights, control.n_threads)
        start, n_spent = start._replace(weights=weights), n_spent + results["n_iter"]
    planes, results = _solve_as_given(X, problems, control, start, keep_dual)
    results["n_iter"] += n_spent
    return planes, results


def _solve_in_other_units(
    X: Matrix, problems: LinearProblems, control: Control
) -> tuple[Planes, Array]:
    """Solve one machine, or coupled ones, on a rescaled copy of X."""
    runtime.note_route("lockstep rows/rescaled")
    check_finite(X)
    goal = problems.objective
    largest = max(largest_entry(X, problems.sample_weights), goal.bias)
    given = problems.sample_weights, problems.costs, problems.targets
    units = Units.of(largest, *given, goal.epsilon, is_squared=goal.is_squared, is_l1=goal.is_l1)
    with np.errstate(over="ignore", under="ignore"):
        largest, bias = np.ldexp([largest, goal.bias], -units.rows)
        if largest == np.inf:
            raise ValueError(_OVERFLOW)
        rows = units.scaled_rows(X, problems.sample_weights)
        scaled = replace(
            problems,
            objective=goal._replace(bias=bias, epsilon=np.ldexp(goal.epsilon, -units.targets)),
            sample_weights=np.ldexp(problems.sample_weights, -units.sample_weights),
            costs=np.ldexp(problems.costs, -units.costs),
            targets=None if given[2] is None else np.ldexp(given[2], -units.targets),
        )
        (weights, intercepts, _), results = _solve_as_given(rows, scaled, control, None, False)
        of_bias = intercepts / (bias or 1)
        units.check_weights(max(np.abs(weights).max(), np.abs(of_bias).max()), largest)
        weights = np.ldexp(weights, units.weights)
        intercepts = np.ldexp(intercepts, units.weights + units.rows)
        results["objective"] = np.ldexp(results["objective"], units.objective)
    if not all(np.isfinite(each).all() for each in (weights, intercepts, results["objective"])):
        raise ValueError(_OVERFLOW)
    return Planes(weights, intercepts), results


def solve_in_lockstep(
    X: Matrix,
    problems: LinearProblems,
    control: Control,
    start: Planes | None = None,
    keep_dual: bool = False,
) -> tuple[Planes, Array]:
    """The machines, and a record for each with its `gap`, `objective`, `n_iter` and `outcome`."""
    goal, costs = problems.objective, problems.costs
    if start is not None and goal.is_coupled:
        # What all classes share adds only to the penalty, and the solver stalls on it.
        weights, intercepts = (each - each.mean(axis=-1, keepdims=True) for each in start[:2])
        start = Planes(weights, intercepts, start.dual)
    if has_ordinary_units(X, goal.bias, problems.sample_weights, costs, problems.targets):
        may_use_span = is_wide(X) and not goal.is_l1 and control.max_iter < 0
        solve = _solve_wide if may_use_span else _solve_as_given
        return solve(X, problems, control, start, keep_dual)
    parts = [problems] if goal.is_coupled else map(problems.alone, range(len(costs)))
    planes, results = zip(*(_solve_in_other_units(X, each, control) for each in parts), strict=True)
    weights, intercepts = (np.hstack([each[field] for each in planes]) for field in (0, 1))
    return Planes(weights, intercepts), np.concatenate(results)


def solve_by_descent(X: Matrix, problems: Problems, control: Control, budget: float) -> Solution:
    """Solve for K = XX'. A problem that needs over `budget` epochs ends as stalled."""
    rows = _fastest_rows(X, control.n_threads)[0]
    coef, scores, results = lockstep.descend_kernel_svms(rows, problems, control, budget)
    return Solution.of_records(coef, scores, results)


def score_planes(X: Matrix, weights: Matrix, intercepts: Floats, n_threads: int) -> Floats:
    """``X @ weights + intercepts``, for weights of shape (n_features, n_machines)."""
    if isinstance(weights, np.ndarray):
        scores, is_finite = lockstep.score_by_weights(X, weights, intercepts, n_threads)
        if is_finite:
            return scores
    else:
        products = (compressed_rows(X) if sp.issparse(X) else X) @ weights
        scores = dense(products) + intercepts
    check_finite(X)
    if not np.isfinite(scores).all():
        raise ValueError("The scores overflow float64: X or coef_ is too large, or not finite.")
    return scores
