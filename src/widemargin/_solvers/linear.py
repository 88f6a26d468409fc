"""The routes to a certified solution for a linear kernel, and the recovery from a stall.

Newton's method works on explicit features. Its cost hardly depends on their scale or on C, but
grows with the cube of their number. The working-set solver (`Engine`, "the engine") is quicker on
wide problems if they are well conditioned, and can be a thousand times slower if not. That cannot
be told in advance. So a wide problem gets as many of the engine's iterations as Newton's method
would cost, and goes to Newton's method if it is not solved by then.

Large sparse problems try coordinate descent before either, on a budget of the same kind.

Work is counted in multiply-adds on dense rows. As in `problems.py`, b is the dual coefficients.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.extmath import row_norms

from .._base.limits import Control, Outcome
from .._checks.sparse import only_columns, used_columns
from .._core import runtime
from .._core.linear import TINY_ROWS
from .._core.runtime import TINY_FIT
from .._kernel.kernels import Kernel, survey_rows
from .._kernel.weights import is_compact
from .._typing import Array, Floats, Indices, Matrix
from .lockstep import solve_by_descent
from .newton import hessian_size, solve_by_newton, weight_starts
from .outliers import solve_without_outliers
from .problems import Formulation, Problems, Solution
from .smo import Engine

# The most rows of a square matrix to factorise. Newton's method keeps about six such matrices per
# problem, of 200 MB each at this size. The number of threads is lowered so that all of them
# together use at most twice that memory.
_MOST_HESSIAN_SIZE = 5000
# Coordinate descent is tried on sparse problems of over _DESCENT_ROWS rows, if the other routes
# would take as long as _USUAL_EPOCHS of its epochs. It gets at most _MOST_EPOCHS. A stored value
# takes _DESCENT_WORK in an epoch, and each row takes as much again as _DESCENT_ROW_VALUES of them.
_DESCENT_ROWS, _USUAL_EPOCHS, _MOST_EPOCHS = 2000, 60, 2000.0
_DESCENT_WORK, _DESCENT_ROW_VALUES = 20, 30
# The engine's time is quadratic in the rows. Above this many, conjugate gradients take its place.
_MOST_ENGINE_ROWS = 30_000
# A batch with less work than this goes to Newton's method, since setting up the engine costs more.
_LITTLE_WORK = 2e7
# The engine solves fits of at most TINY_FIT samples until only rounding error is left. On such fits
# Newton's method first tries for this tolerance, so that a linear kernel and its precomputed Gram
# matrix give the same model.
_TINY_FIT_TOL = 1e-8
# The work in one iteration of the engine, per row.
_ITERATION_WORK = 30
# The work in a multiply-add on sparse rows, and in copying one stored value into a problem's rows.
_SPARSE_WORK, _COMPACTING_WORK = 12, 600
# The engine is tried only if its budget allows _ITERATIONS_ALONE iterations per row. A batch of
# several problems needs only _ITERATIONS_SHARED, since they share kernel values and are more often
# separable.
_ITERATIONS_ALONE, _ITERATIONS_SHARED = 6.0, 1.0
# On at most _FEW_ROWS rows, the overhead of Newton's method equals _FEW_ROWS_ITERATIONS of the
# engine's iterations. A batch of _MANY_PROBLEMS such problems therefore tries the engine first.
_FEW_ROWS, _MANY_PROBLEMS, _FEW_ROWS_ITERATIONS = 24, 1000, 300
# Newton's method solves a nu machine as about _NU_TRIALS ordinary SVMs. So the engine goes first,
# with at least _NU_ITERATIONS iterations per row, which is enough for most well-scaled problems.
_NU_TRIALS, _NU_ITERATIONS = 15, 50
# A score that is summed over the support vectors has an error of a few eps |b|_1 max|x|^2. It needs
# no check while that product is below this share of tol.
_HARMLESS_ROUNDING = 0.005
# X has dominant columns if its _FEW_COLUMNS largest hold all but this share of its sum of squares.
_FEW_COLUMNS, _OTHER_COLUMNS_SHARE = 32, 0.01
# Where the Hessian could be factorised, conjugate gradients are tried first only if factorising
# would cost more than this many of their steps.
_USUAL_CG_STEPS = 2000
# If the targets' range is over _WIDE_TARGET_RANGE times tol, `_with_clipped_targets` is tried with
# each of _TARGET_REACHES in turn.
_WIDE_TARGET_RANGE = 1e12
_TARGET_REACHES = (1e5, 1e10)


def _newton_work(X: Matrix, n_rows: int, size: int) -> float:
    """The work in about fifty Newton steps: forming their Hessians, and factorising them."""
    if not sp.issparse(X):
        return 8.0 * size**3 + 1.5 * n_rows * X.shape[1] * size
    n_values = n_rows * X.nnz / X.shape[0]
    products = min(_SPARSE_WORK * n_values, n_rows * X.shape[1]) * size
    return 8.0 * size**3 + 1.5 * products + _COMPACTING_WORK * n_values


def _problem_numbers(problems: Problems) -> Indices:
    """The problem that each variable belongs to."""
    return np.arange(len(problems.sides)).repeat(np.diff(problems.offsets()))


def _nu_objectives(problems: Problems, solution: Solution) -> Floats:
    """The primal objective of each problem that has a total."""
    problem, scores = _problem_numbers(problems), solution.scores
    bounds = problems.bounds_toward(solution.coef)
    assert problems.target is not None
    assert problems.totals is not None
    if problems.formulation == Formulation.NU_CLASSIFIER:
        signs = problems.variable_sides()
        losses, reward = solution.margin[problem] - signs * scores, 2 * solution.margin
    elif problems.formulation == Formulation.NU_REGRESSOR:
        epsilon = np.abs(solution.margin)
        errors = np.abs(problems.by_variable(problems.target) - scores)
        losses, reward = errors - epsilon[problem], -2 * epsilon
    else:
        losses, reward = -scores, -solution.intercept
    with np.errstate(over="ignore", invalid="ignore"):
        if solution.weights is None:
            squares = np.bincount(
                problem, solution.coef * (scores - solution.intercept[problem]), len(reward)
            )
        else:
            squares = row_norms(solution.weights, squared=True)
        loss = np.bincount(problem, bounds * np.maximum(losses, 0), len(reward))
        return squares / 2 + loss - reward * problems.totals


@dataclass
class LinearBatch:
    """Problems for K = XX', and the ways to a certified solution of them."""

    X: Matrix
    largest_square: float  # max |x|^2
    problems: Problems
    control: Control
    by_engine: Callable[[Problems, Control], Solution]  # the engine outlives this batch
    options: dict[str, Any] = field(default_factory=dict)  # for any other engine

    def _sums_suffice(self, problems: Problems, solution: Solution) -> bool:
        """Whether the rounding error of scores summed over the support vectors is far below tol."""
        starts, sizes = problems.offsets()[:-1], np.zeros(len(solution.coef) + 1)
        np.abs(solution.coef, out=sizes[:-1])  # the last zero serves a last problem with no rows
        tol: Any = self.control.tol
        if problems.formulation == Formulation.NU_CLASSIFIER:
            tol = tol * solution.margin  # its scores will be divided by the margin
        with np.errstate(over="ignore", invalid="ignore"):
            dual_norm = np.add.reduceat(sizes, starts)
            reach = dual_norm * (self.largest_square + np.square(problems.bias_scale or 0.0))
        return bool((np.finfo(np.float64).eps * reach < _HARMLESS_ROUNDING * tol).all())

    def _by_newton(self, problems: Problems, control: Control, max_cg_steps: int = 0) -> Solution:
        """Solve by Newton's method.

        With many classes the weights can be far larger than X. They are then left out, unless sums
        over the support vectors turn out to be too inaccurate, which costs a second solve.
        """
        runtime.note_route("linear/newton")
        X, n_problems = self.X, len(problems.sides)
        solve = partial(solve_by_newton, X, problems, control, max_cg_steps=max_cg_steps)
        if n_problems == 1 and not sp.issparse(X):
            return solve()
        n_weights = weight_starts(X, problems)[-1]
        # With a deadline there may be no time for a second solve.
        wanted = is_compact(n_weights, X, problems.offsets()[-1]) or control.deadline < np.inf
        solution = solve(with_weights=wanted)
        if not solution.outcome.any() and self._sums_suffice(problems, solution):
            if solution.weights is not None:
                return replace(solution, needs_weights=False)
        elif not wanted:
            runtime.note_route("linear/again for the weights")
            return solve()
        return solution

    def _certified(self, solution: Solution) -> Solution:
        runtime.note_route("linear/summed weights certified")
        return solve_by_newton(self.X, self.problems, self.control, given=solution)

    def solve_by_engine(self, max_iter: int) -> Solution:
        runtime.note_route("linear/engine")
        found = self.by_engine(self.problems, replace(self.control, max_iter=max_iter))
        return found if self._sums_suffice(self.problems, found) else self._certified(found)

    def _merged(self, chosen: Array, one: Solution, other: Solution) -> Solution:
        """`one` for the chosen problems, and `other` for the rest."""
        if chosen.all() or not chosen.any():
            return one if chosen.all() else other
        merged = one.where(chosen, np.diff(self.problems.offsets()), other)
        return self._with_weights(merged, chosen, one, other)

    def _with_weights(
        self, merged: Solution, chosen: Array, one: Solution, other: Solution
    ) -> Solution:
        """`merged`, with the weights of `one` for the chosen problems and of `other` elsewhere."""
        if not (one.needs_weights or other.needs_weights):
            return merged
        first, second = (
            sp.diags_array(1.0 * mask, format="csr")
            @ (self._certified(part).weights if part.weights is None else part.weights)
            for mask, part in ((chosen, one), (~chosen, other))
        )
        return replace(merged, weights=first + second, needs_weights=True)

    def _by_newton_only(self, chosen: Array, others: Solution, control: Control) -> Solution:
        """The chosen problems solved from no start, with the coefficients of `others` elsewhere."""
        problems, sizes = self.problems, np.diff(self.problems.offsets())
        part = replace(
            problems, sides=problems.sides.blank_except(chosen), start=None, start_products=None
        )
        found = self._by_newton(part, control)
        coef, scores, variables = others.coef.copy(), others.scores.copy(), chosen.repeat(sizes)
        coef[variables], scores[variables] = found.coef, found.scores
        return replace(found, coef=coef, scores=scores, n_iter=others.n_iter + found.n_iter)

    def _finish_by_newton(self, begun: Solution, redo: Array, control: Control) -> Solution:
        """The engine's solution `begun`, with the problems marked in `redo` solved afresh."""
        runtime.note_route("linear/engine then newton")
        found = self._by_newton_only(redo, begun, control)
        # Keep the engine's solution if Newton's method ran out of time with a gap that is no
        # smaller, or if both stalled on a nu machine and the engine's primal objective is no worse.
        taken = redo & ((found.outcome != Outcome.MAX_TIME) | (found.gap < begun.gap))
        both_stalled = (found.outcome == Outcome.STALLED) & (begun.outcome == Outcome.STALLED)
        if self.problems.totals is not None and both_stalled.any():
            new, old = (_nu_objectives(self.problems, each) for each in (found, begun))
            taken &= ~both_stalled | (new < old)
        return replace(
            self._merged(taken, found, begun),
            n_iter=found.n_iter,
            outcome=np.where(redo, found.outcome, begun.outcome),
        )

    def _has_dominant_columns(self) -> bool:
        """Whether a few columns, such as an identifier or a timestamp, dwarf all the others."""
        X = self.X
        # A sample of the values rules out most data without a pass over X.
        values = X.data if sp.issparse(X) else X[len(X) // 2]
        sample = np.abs(values[:: len(values) // 128 + 1].astype(np.float64))
        with np.errstate(over="ignore"):
            typical_square = np.median(sample) ** 2 * X.size / X.shape[0] if X.size else 0.0
            if self.largest_square * _OTHER_COLUMNS_SHARE <= typical_square / 2:
                return False
            if sp.issparse(X):
                squares = np.bincount(only_columns(X, used_columns(X)).indices, np.square(X.data))
            else:
                squares = np.einsum("ij,ij->j", X, X, dtype=np.float64)
            others = np.sort(squares)[:-_FEW_COLUMNS].sum()
            return bool(others < _OTHER_COLUMNS_SHARE * squares.sum())

    def _descent_budget(self, n_rows: int, size: int) -> float:
        """The epochs of coordinate descent that cost as much as the other routes, or 0 for none."""
        X, problems, is_huge = self.X, self.problems, size > _MOST_HESSIAN_SIZE
        is_large = is_huge or (sp.issparse(X) and n_rows > _DESCENT_ROWS)
        if not is_large or problems.totals is not None or problems.bounds.max() == np.inf:
            return 0.0
        epoch = _DESCENT_WORK * n_rows * (X.size / X.shape[0] + _DESCENT_ROW_VALUES)
        budget = (
            _MOST_EPOCHS if is_huge else min(_newton_work(X, n_rows, size) / epoch, _MOST_EPOCHS)
        )
        return budget if budget >= _USUAL_EPOCHS and not self._has_dominant_columns() else 0.0

    def _by_cheapest_route(self) -> Solution:
        n_rows = max(self.problems.largest(), 1)
        size = hessian_size(self.X, n_rows)
        if not (budget := self._descent_budget(n_rows, size)):
            return self._by_newton_or_engine(n_rows, size)
        runtime.note_route("large linear/descent")
        found = solve_by_descent(self.X, self.problems, self.control, budget)
        if not self._sums_suffice(self.problems, found):
            found = self._certified(found)
        if Outcome.STALLED not in found.outcome:
            return found
        runtime.note_route("large linear/descent then others")
        begun = replace(self.problems, start=found.coef, start_products=None)
        rest = replace(self, problems=begun)._by_newton_or_engine(n_rows, size)
        return replace(rest, n_iter=rest.n_iter + found.n_iter)

    def _by_newton_or_engine(self, n_rows: int, size: int) -> Solution:
        X, problems, control = self.X, self.problems, self.control
        n_problems = len(problems.sides)
        if size > _MOST_HESSIAN_SIZE:
            is_long = n_rows > _MOST_ENGINE_ROWS and problems.totals is None
            if is_long or self._has_dominant_columns():
                return self._by_newton(problems, control, max_cg_steps=2**62)
            return self.solve_by_engine(control.max_iter)
        work = _newton_work(X, n_rows, size)
        if sp.issparse(X) and problems.totals is None and control.max_iter < 0:
            affordable = int(work / (2 * _SPARSE_WORK * n_rows * max(X.nnz / X.shape[0], 1)))
            if affordable > _USUAL_CG_STEPS and self._has_dominant_columns():
                found = self._by_newton(problems, control, max_cg_steps=affordable)
                if np.isin(found.outcome, (Outcome.CONVERGED, Outcome.MAX_TIME)).all():
                    return found
        if (
            n_problems > 1
            and (most := int(2 * (_MOST_HESSIAN_SIZE / max(size, 1)) ** 2)) < control.n_threads
        ):
            control = replace(control, n_threads=most)
        # `budget` is the number of the engine's iterations that cost as much as Newton's method.
        budget = int(work / (_ITERATION_WORK * n_rows))
        needed = n_rows * (_ITERATIONS_ALONE if n_problems == 1 else _ITERATIONS_SHARED)
        tiny = n_rows <= TINY_ROWS and not sp.issparse(X)
        if problems.totals is not None:
            budget = max(_NU_TRIALS * budget, _NU_ITERATIONS * max(n_rows, TINY_FIT))
        elif n_rows <= _FEW_ROWS and n_problems >= _MANY_PROBLEMS:
            budget = max(budget, _FEW_ROWS_ITERATIONS)
        elif tiny or work * n_problems < _LITTLE_WORK or budget < needed:
            few = TINY_ROWS < n_rows <= len(problems.order) <= TINY_FIT
            if few and control.max_iter < 0:
                tight = replace(control, tol=min(control.tol, _TINY_FIT_TOL))
                if not (solution := self._by_newton(problems, tight)).outcome.any():
                    return solution
            return self._by_newton(problems, control)
        if 0 <= control.max_iter <= budget:
            return self.solve_by_engine(control.max_iter)
        begun = self.solve_by_engine(budget)
        redo = (begun.outcome != Outcome.CONVERGED) & (begun.outcome != Outcome.MAX_TIME)
        return self._finish_by_newton(begun, redo, control) if redo.any() else begun

    def _on_all_rows(self) -> Solution:
        """Solve, and if a warm start stalls, solve again from zero.

        A start that suited other data can leave terms in X'b that are too large to cancel again.
        """
        warm = self._by_cheapest_route()
        if self.problems.start is None or not (stalled := warm.outcome == Outcome.STALLED).any():
            return warm
        runtime.note_route("linear/again from zero")
        no_start = replace(self.problems, start=None, start_products=None)
        cold = replace(self, problems=no_start)._by_cheapest_route()
        return self._merged(stalled, replace(cold, n_iter=warm.n_iter + cold.n_iter), warm)

    def _on_fewer_rows(self, part: Problems, control: Control) -> Solution:
        """Solve `part`, which has fewer rows, and so needs a survey and an engine of its own."""
        survey = survey_rows(self.X, "linear", control.n_threads, part.order)

        def by_engine(problems: Problems, limits: Control) -> Solution:
            sizes = (problems.group_start, problems.largest(), limits.n_threads)
            return Engine(survey, Kernel("linear"), *sizes, **self.options).solve(problems, limits)

        return LinearBatch(
            self.X, survey.largest_norm, part, control, by_engine, self.options
        )._on_all_rows()

    def _again_without_outliers(self, stalled: Solution) -> Solution:
        """`solve_without_outliers`, keeping the weights of whichever solution each problem gets."""
        problems, control = self.problems, self.control
        squares = row_norms(self.X.astype(np.float64, copy=False), squared=True)[problems.order]
        # A problem can stall with a gap within tol, if b violates its equality or a nu-classifier
        # has no margin. That gap says nothing about the model, so it counts as infinite.
        doubted = replace(stalled, gap=np.where(stalled.gap > control.tol, stalled.gap, np.inf))
        retried = solve_without_outliers(
            problems, doubted, squares, self._on_fewer_rows, control, self._certified
        )
        if retried is None:
            return stalled
        ruined, again = retried
        merged = again.where(ruined, np.diff(problems.offsets()), stalled)
        return self._with_weights(merged, ruined, again, stalled)

    def _on_all_rows_or_fewer(self) -> Solution:
        solution = self._on_all_rows()
        if solution.outcome.any() and Outcome.STALLED in solution.outcome:
            return self._again_without_outliers(solution)
        return solution

    def _with_clipped_targets(self, target: Floats, reach: float) -> Solution | None:
        """Solve with the targets clipped to `reach` typical deviations from their median.

        If a row's coefficient is at its bound, moving its target further away does not change the
        solution. So if every clipped row ends at its bound, the solution is optimal for the true
        targets too. Returns None if one does not, or if no target needs clipping.
        """
        with np.errstate(over="ignore", invalid="ignore"):
            median = np.median(target, axis=-1, keepdims=True)
            deviations = np.abs(target - median)
            typical = [
                np.quantile(each[each > 0], 0.25) if each.any() else 0.0
                for each in np.atleast_2d(deviations)
            ]
            limit = reach * np.reshape(typical, median.shape) + self.problems.epsilon
        if not (deviations > limit).any():
            return None
        runtime.note_route("linear/targets clipped")
        clipped = target.clip(median - limit, median + limit)
        easier = replace(self, problems=replace(self.problems, target=clipped))
        found = easier._on_all_rows_or_fewer()
        excess = self.problems.by_variable(target - clipped)
        problem, bounds = _problem_numbers(self.problems), self.problems.bounds_toward(excess)
        off_bound = (excess != 0) & (found.coef != np.copysign(bounds, excess))
        if (found.outcome[problem[off_bound]] == Outcome.CONVERGED).any():
            return None
        with np.errstate(over="ignore"):
            correction = np.bincount(problem, excess * found.coef, len(found.objective))
        if not np.isfinite(correction).all():
            return None  # and the solver reports the overflow
        return replace(found, objective=found.objective - correction)

    def solve(self) -> Solution:
        """Solve by the route that is estimated to cost least, and recover from any stall."""
        target = self.problems.target
        if target is not None and (
            float(target.max()) - float(target.min()) > _WIDE_TARGET_RANGE * self.control.tol
        ):
            for reach in _TARGET_REACHES:
                if (found := self._with_clipped_targets(target, reach)) is not None:
                    return found
        return self._on_all_rows_or_fewer()
