"""The linear solver: which problems it takes, and how they reach the core.

It works on explicit features by Newton's method, so its cost hardly depends on their scale or on C,
but grows with the cube of their number. The kernel engine is quicker on wide problems if they are
well conditioned, and can be a thousand times slower if not. Since only trying tells which, a wide
problem gets as many of the engine's iterations as Newton's method would cost, and then moves over.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils.extmath import row_norms

from .._base.limits import Control, Outcome
from .._checks.sparse import only_columns, used_columns
from .._core import linear, runtime
from .._kernel.kernels import Kernel, survey_rows
from .._kernel.weights import is_compact
from .._typing import Array, Floats, Indices, Matrix
from .outliers import solve_without_outliers
from .problems import Formulation, Problems, Solution
from .smo import Engine

# Newton's method keeps about six square matrices of this order at most, of 200 MB each. Fewer
# threads run where their problems together would need more than two such sets.
_MOST_ORDER = 5000
# A batch with fewer multiply-adds is done before the engine has been set up.
_LITTLE_WORK = 2e7
# The engine solves fits on this few samples to rounding. Newton's method tries for this tolerance
# there, which takes a step or two more, so that a linear kernel and its Gram matrix give one model.
_TINY_FIT, _TINY_FIT_TOL = 160, 1e-8
# An iteration of the engine takes about as long as this many multiply-adds per row.
_ITERATION_WORK = 30
# A multiply-add on sparse rows takes as long as this many on dense ones, and picking out a
# problem's columns this many per stored value.
_SPARSE_WORK, _COMPACTING_WORK = 12, 600
# The engine is worth trying if it can afford this many iterations per row. Machines that share
# their classes also share kernel values, and are more often separable, so they need fewer.
_ITERATIONS_ALONE, _ITERATIONS_SHARED = 6.0, 1.0
# On very few rows Newton's method takes as long as this many of the engine's iterations, whatever
# its arithmetic. That shows once there are many such problems.
_FEW_ROWS, _MANY_PROBLEMS, _FEW_ROWS_ITERATIONS = 24, 1000, 300
# Newton's method solves a nu machine as about this many plain ones. The engine always goes first,
# with at least this many iterations per row, which few well-scaled problems need.
_NU_TRIALS, _NU_ITERATIONS = 15, 50
# A score summed over support vectors errs by a few eps |b|_1 max|x|^2. It needs no check while that
# product is below this share of tol.
_HARMLESS_ROUNDING = 0.005
# Columns are dominant if so few of them hold all but this share of the squares of X.
_FEW_COLUMNS, _OTHER_COLUMNS_SHARE = 32, 0.01
# Below _MOST_ORDER, conjugate gradients are tried if factorising costs as much as so many of them.
_USUAL_CG_STEPS = 2000
# Leaving out outliers does not lower the total of a nu machine that keeps this share of its rows.
_NEARLY_ALL = 0.95
# After a stall, targets are clipped to each of these multiples of their typical deviation in turn.
_TARGET_REACHES = (1e5, 1e10)


class Fit(NamedTuple):
    """What the core returns for one cost. Arrays have an entry, or a row, per problem."""

    dual: Floats  # problem after problem
    weights: Matrix  # w, sparse if X is, or the two factors
    intercept: Floats
    margin: Floats
    gap: Floats
    objective: Floats
    n_iter: Array
    outcome: Array
    flat: Array  # whether a twin plane has collapsed to w = 0
    trace: Floats  # an alternation's objectives; a linear SVM's scores, laid out as `dual`

    @classmethod
    def joined(cls, fits: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*fits, strict=True)))


def _weight_start(X: Matrix, problems: Problems, width: int) -> Indices:
    """Room for each problem's weights: of sparse rows, no more than the values that they store."""
    if not sp.issparse(X):
        return np.arange(len(problems.sides) + 1) * width
    stored = np.r_[0, np.diff(X.indptr)[problems.order].cumsum()]
    by_value = replace(problems, group_start=stored[problems.group_start])
    return np.r_[0, np.minimum(np.diff(by_value.offsets()), width).cumsum()]


def run_core(
    X: Matrix,
    problems: Problems,
    offsets: Indices,
    control: Control,
    *,
    with_weights: bool = True,
    **options: Any,
) -> list[Fit]:
    """A fit for each cost. The options are those of `_core.linear.solve`."""
    width, fits = X.shape[1], []
    if (factor := options.get("first_factor")) is not None:
        width = len(factor) * (options["height"] + width // options["height"])
    start = _weight_start(X, problems, width) if with_weights else None
    shape = (len(problems.sides), width)
    for columns, dual, weights, *rest in linear.solve(
        X, problems, offsets, control, start, **options
    ):
        if columns is not None:
            weights = sp.csr_array((weights, columns, start), shape=shape, copy=False)
            weights.indptr = weights.indptr.copy()  # the next line changes it in place
            weights.eliminate_zeros()
            weights.sort_indices()
        elif with_weights:
            weights = weights.reshape(shape)
        fits.append(Fit(dual, weights, *rest))
    return fits


def solve_by_newton(X: Matrix, problems: Problems, control: Control, **options: Any) -> Solution:
    """Solve problems for K = XX', whatever their shape. The options are those of `run_core`."""
    if problems.totals is not None and not problems.capacities()[1].any():
        problems = replace(problems, bias_scale=0.0)  # how the core is told of a one-class machine
    (fit,) = run_core(X, problems, problems.offsets(), control, **options)
    common = (fit.intercept, fit.margin, fit.gap, fit.objective, fit.n_iter, fit.outcome)
    if fit.weights is None:
        return Solution(fit.dual, fit.trace, *common)
    return Solution(fit.dual, fit.trace, *common, fit.weights, True)


def newton_order(X: Matrix, n_rows: int) -> int:
    """The order of the matrices that Newton's method factorises for a problem of so many rows."""
    return min(n_rows, len(used_columns(X)) if sp.issparse(X) else X.shape[1])


def _newton_work(X: Matrix, n_rows: int, order: int) -> float:
    """Multiply-adds in about fifty factorisations, and in forming what they factorise."""
    if not sp.issparse(X):
        return 8.0 * order**3 + 1.5 * n_rows * X.shape[1] * order
    n_values = n_rows * X.nnz / X.shape[0]
    products = min(_SPARSE_WORK * n_values, n_rows * X.shape[1]) * order
    return 8.0 * order**3 + 1.5 * products + _COMPACTING_WORK * n_values


def _variables(problems: Problems) -> tuple[Array, Indices, Floats]:
    """Each variable's place in `Problems.order`, its problem, and its bound."""
    offsets, places = problems.variables()
    problem = np.arange(len(problems.sides)).repeat(np.diff(offsets))
    return places, problem, problems.bounds[problems.bound_set[problem], places]


def _nu_objectives(problems: Problems, solution: Solution) -> Floats:
    """The primal objective of each problem that has a total."""
    (places, problem, bounds), scores = _variables(problems), solution.scores
    assert problems.target is not None
    assert problems.totals is not None
    if problems.formulation == Formulation.NU_CLASSIFIER:
        signs = problems.sides.signs.repeat(problems.entry_sizes())
        losses, reward = solution.margin[problem] - signs * scores, 2 * solution.margin
    elif problems.formulation == Formulation.NU_REGRESSOR:
        epsilon = np.abs(solution.margin)
        losses, reward = np.abs(problems.target[places] - scores) - epsilon[problem], -2 * epsilon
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
    largest_square: float  # of a row's norm
    problems: Problems
    control: Control
    by_engine: Callable[[Problems, Control], Solution]  # its cache may outlast this batch

    def _sums_suffice(self, problems: Problems, solution: Solution) -> bool:
        """Whether scores that are summed over the support vectors are right to a share of tol."""
        sizes, starts = np.abs(solution.coef), problems.offsets()[:-1]
        tol: Any = self.control.tol
        if problems.totals is not None and problems.sides.signs.min() < 0:
            tol = tol * solution.margin  # which a nu-classifier's scores are divided by
        with np.errstate(over="ignore", invalid="ignore"):
            mass = sizes.sum() if len(starts) == 1 else np.add.reduceat(np.r_[sizes, 0], starts)
            reach = mass * (self.largest_square + np.square(problems.bias_scale or 0.0))
        return bool((np.finfo(np.float64).eps * reach < _HARMLESS_ROUNDING * tol).all())

    def _by_newton(self, problems: Problems, control: Control, max_cg_steps: int = 0) -> Solution:
        """Weights that would dwarf the rows are returned only if nothing else will do."""
        runtime.note_route("linear/newton")
        X, n_problems = self.X, len(problems.sides)
        solve = partial(solve_by_newton, X, problems, control, max_cg_steps=max_cg_steps)
        if n_problems == 1 and not sp.issparse(X):
            return solve()
        n_weights = _weight_start(X, problems, X.shape[1])[-1]
        # A fit that may run out of time cannot be repeated for its weights.
        wanted = is_compact(n_weights, X, problems.offsets()[-1]) or control.deadline < np.inf
        solution = solve(with_weights=wanted)
        if not solution.outcome.any() and self._sums_suffice(problems, solution):
            if solution.weights is not None:
                return replace(solution, needs_weights=False)
        elif not wanted:
            runtime.note_route("linear/again for the weights")
            return solve()
        return solution

    def _judged(self, solution: Solution) -> Solution:
        """The engine's solution, with its weights and the verdict on them."""
        runtime.note_route("linear/engine's weights judged")
        judged = solve_by_newton(self.X, self.problems, self.control, judged=solution)
        assert judged.weights is not None
        return judged

    def solve_by_engine(self, max_iter: int) -> Solution:
        runtime.note_route("linear/engine")
        found = self.by_engine(self.problems, replace(self.control, max_iter=max_iter))
        return found if self._sums_suffice(self.problems, found) else self._judged(found)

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
            @ (self._judged(part).weights if part.weights is None else part.weights)
            for mask, part in ((chosen, one), (~chosen, other))
        )
        return replace(merged, weights=first + second, needs_weights=True)

    def _by_newton_only(self, chosen: Array, others: Solution, control: Control) -> Solution:
        """The chosen problems solved from no start, with the coefficients of `others` elsewhere."""
        problems, sizes = self.problems, np.diff(self.problems.offsets())
        part = replace(problems, sides=problems.sides.blank_except(chosen), start=None)
        found = self._by_newton(part, control)
        coef, scores, variables = others.coef.copy(), others.scores.copy(), chosen.repeat(sizes)
        coef[variables], scores[variables] = found.coef, found.scores
        return replace(found, coef=coef, scores=scores, n_iter=others.n_iter + found.n_iter)

    def _finish_by_newton(self, begun: Solution, redo: Array, control: Control) -> Solution:
        """The engine's solution `begun`, with the problems marked in `redo` solved afresh."""
        runtime.note_route("linear/engine then newton")
        found = self._by_newton_only(redo, begun, control)
        # The engine's answer stays if it got further in the time, or if it is the better of two
        # stalled nu machines.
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

    def _by_cheapest_route(self) -> Solution:
        X, problems, control = self.X, self.problems, self.control
        n_rows, n_problems = max(problems.largest(), 1), len(problems.sides)
        order = newton_order(X, n_rows)
        if order > _MOST_ORDER:
            if self._has_dominant_columns():
                return self._by_newton(problems, control, max_cg_steps=2**62)
            return self.solve_by_engine(control.max_iter)
        work = _newton_work(X, n_rows, order)
        if sp.issparse(X) and problems.totals is None and control.max_iter < 0:
            affordable = int(work / (2 * _SPARSE_WORK * n_rows * max(X.nnz / X.shape[0], 1)))
            if affordable > _USUAL_CG_STEPS and self._has_dominant_columns():
                found = self._by_newton(problems, control, max_cg_steps=affordable)
                if np.isin(found.outcome, (Outcome.CONVERGED, Outcome.MAX_TIME)).all():
                    return found
        if (
            n_problems > 1
            and (most := int(2 * (_MOST_ORDER / max(order, 1)) ** 2)) < control.n_threads
        ):
            control = replace(control, n_threads=most)
        budget = int(work / (_ITERATION_WORK * n_rows))
        needed = n_rows * (_ITERATIONS_ALONE if n_problems == 1 else _ITERATIONS_SHARED)
        tiny = n_rows <= linear.TINY_ROWS and not sp.issparse(X)
        if problems.totals is not None:
            budget = max(_NU_TRIALS * budget, _NU_ITERATIONS * max(n_rows, _TINY_FIT))
        elif n_rows <= _FEW_ROWS and n_problems >= _MANY_PROBLEMS:
            budget = max(budget, _FEW_ROWS_ITERATIONS)
        elif tiny or work * n_problems < _LITTLE_WORK or budget < needed:
            few = linear.TINY_ROWS < n_rows <= len(problems.order) <= _TINY_FIT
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

    def _again_from_zero(self, stalled: Solution) -> Solution:
        """A start that suited other data can leave terms in X'b that rounding never cancels."""
        runtime.note_route("linear/again from zero")
        cold = replace(self, problems=replace(self.problems, start=None, start_products=None))
        found = self._merged(stalled.outcome == Outcome.STALLED, cold._by_cheapest_route(), stalled)
        return replace(found, n_iter=stalled.n_iter + found.n_iter)

    def _again_with_clipped_targets(self, stalled: Solution, reach: float) -> Solution:
        """Clip the targets to within `reach` median deviations of their median, and solve again.

        A row whose coefficient ends on its bound pulls no harder if its target moves further away.
        If that holds for every clipped row, the solution is optimal for the true targets too.
        """
        problems, target = self.problems, self.problems.target
        if target is None or not (deviations := np.abs(target - np.median(target))).any():
            return stalled
        limit = reach * np.quantile(deviations[deviations > 0], 0.25) + problems.epsilon
        if deviations.max() <= limit:
            return stalled
        runtime.note_route("linear/targets clipped")
        clipped = target.clip(np.median(target) - limit, np.median(target) + limit)
        easier = replace(problems, target=clipped, start=None, start_products=None)
        found = replace(self, problems=easier)._by_cheapest_route()
        places, problem, bounds = _variables(problems)
        excess = (target - clipped)[places]
        loose = (excess != 0) & (found.coef != np.copysign(bounds, excess))
        taken = (stalled.outcome == Outcome.STALLED) & (found.gap < stalled.gap)
        taken[problem[loose]] = False
        found = replace(
            found,
            objective=found.objective - np.bincount(problem, excess * found.coef, len(taken)),
            n_iter=stalled.n_iter + found.n_iter,
        )
        return self._merged(taken, found, stalled)

    def _on_all_rows(self) -> Solution:
        solution = self._by_cheapest_route()
        if not solution.outcome.any():
            return solution
        if self.problems.start is not None and Outcome.STALLED in solution.outcome:
            solution = self._again_from_zero(solution)
        for reach in _TARGET_REACHES:
            if Outcome.STALLED in solution.outcome:
                solution = self._again_with_clipped_targets(solution, reach)
        return solution

    def _on_fewer_rows(self, part: Problems, control: Control) -> Solution:
        """Solve `part`, for which the engine that was made for all of the rows will not do."""
        if (totals := self.problems.totals) is not None and part.totals is not None:
            # With the whole problem's totals, the result is its optimum if no outlier is misfitted.
            positive, negative = part.capacities()
            most = np.minimum(positive, negative) if negative.any() else positive
            kept = (totals <= most) & (part.totals >= _NEARLY_ALL * totals)
            part = replace(part, totals=np.where(kept, totals, part.totals))
        survey = survey_rows(self.X, "linear", control.n_threads, part.order)

        def by_engine(problems: Problems, limits: Control) -> Solution:
            sizes = (problems.group_start, problems.largest(), limits.n_threads)
            return Engine(survey, Kernel("linear"), *sizes).solve(problems, limits, limits.tol)

        return LinearBatch(self.X, survey.largest_norm, part, control, by_engine)._on_all_rows()

    def _again_without_outliers(self, stalled: Solution) -> Solution:
        problems, found, kept = self.problems, stalled, np.empty(0, bool)

        def solve(part: Problems, control: Control) -> Solution:
            """Called for the other rows, and then to measure their solution on all rows."""
            nonlocal found, kept
            if part.start is None:
                kept = np.isin(problems.order, part.order)[problems.variables()[1]]
                return (found := self._on_fewer_rows(part, control))
            found = replace(found, coef=part.start, scores=(kept_scores := found.scores))
            judged = self._judged(found)
            shifts = (found.intercept - judged.intercept).repeat(np.diff(problems.offsets()))
            scores = judged.scores + shifts
            scores[kept] = kept_scores
            return replace(judged, scores=scores, intercept=found.intercept)

        squares = row_norms(self.X.astype(np.float64, copy=False), squared=True)[problems.order]
        merged = solve_without_outliers(problems, stalled, squares, solve, self.control)
        if merged is stalled:
            return stalled
        return self._with_weights(merged, merged.outcome != stalled.outcome, found, stalled)

    def solve(self) -> Solution:
        """Solve by the route that is estimated to cost least, and then recover from any stall."""
        solution = self._on_all_rows()
        if solution.outcome.any() and Outcome.STALLED in solution.outcome:
            return self._again_without_outliers(solution)
        return solution
