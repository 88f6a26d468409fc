"""The linear solver: which problems it takes, and how they reach the core.

It works on explicit features by Newton's method, so its cost hardly depends on their scale or on C,
but grows with the cube of their number. The kernel engine is quicker on wide problems if they are
well conditioned, and can be a thousand times slower if not. Since only trying tells which, a wide
problem gets as many of the engine's iterations as Newton's method would cost, and then moves over.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from .._base.limits import Control, Outcome
from .._checks.sparse import used_columns
from .._core import linear, runtime
from .._kernel.weights import is_compact
from .._typing import Array, Floats, Indices, Matrix
from .problems import Problems, Solution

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

    def _by_newton(self, problems: Problems, control: Control) -> Solution:
        """Weights that would dwarf the rows are returned only if nothing else will do."""
        runtime.note_route("linear/newton")
        X, n_problems = self.X, len(problems.sides)
        if n_problems == 1 and not sp.issparse(X):
            return solve_by_newton(X, problems, control)
        n_weights = _weight_start(X, problems, X.shape[1])[-1]
        # A fit that may run out of time cannot be repeated for its weights.
        wanted = is_compact(n_weights, X, problems.offsets()[-1]) or control.deadline < np.inf
        solution = solve_by_newton(X, problems, control, with_weights=wanted)
        if not solution.outcome.any() and self._sums_suffice(problems, solution):
            if solution.weights is not None:
                return replace(solution, needs_weights=False)
        elif not wanted:
            runtime.note_route("linear/again for the weights")
            return solve_by_newton(X, problems, control)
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

    def _finish_by_newton(self, begun: Solution, redo: Array, control: Control) -> Solution:
        """`begun`, with the problems marked in `redo` solved afresh."""
        runtime.note_route("linear/engine then newton")
        problems = self.problems
        rest = replace(problems, sides=problems.sides.blank_except(redo), start=None)
        found, sizes = self._by_newton(rest, control), np.diff(problems.offsets())
        # The engine's answer stays if it got further in the time, or if a nu machine stalls twice.
        taken = redo & ((found.outcome != Outcome.MAX_TIME) | (found.gap < begun.gap))
        if problems.totals is not None:
            taken &= (found.outcome != Outcome.STALLED) | (begun.outcome != Outcome.STALLED)
        if (found.weights is not None) != (begun.weights is not None):
            if begun.weights is not None:
                found = solve_by_newton(self.X, rest, control, judged=found)
            elif found.needs_weights:
                begun = self._judged(begun)
        merged = {field.name: getattr(begun, field.name).copy() for field in fields(Solution)[:-2]}
        for name, values in merged.items():
            if name in ("coef", "scores"):
                values[taken.repeat(sizes)] = getattr(found, name)[taken[redo].repeat(sizes[redo])]
            else:
                values[taken] = getattr(found, name)[taken]
        merged["outcome"][redo] = found.outcome[redo]
        merged["n_iter"] = begun.n_iter + found.n_iter
        if not ((begun.weights is not None) and (found.weights is not None)):
            return Solution(**merged)
        chosen = (
            sp.diags_array(1.0 * taken, format="csr"),
            sp.diags_array(1.0 * ~taken, format="csr"),
        )
        return Solution(
            **merged,
            weights=chosen[0] @ found.weights + chosen[1] @ begun.weights,
            needs_weights=True,
        )

    def solve(self) -> Solution:
        """Solve by whichever route is estimated to cost less."""
        X, problems, control = self.X, self.problems, self.control
        n_rows, n_problems = max(problems.largest(), 1), len(problems.sides)
        order = newton_order(X, n_rows)
        if order > _MOST_ORDER:
            return self.solve_by_engine(control.max_iter)
        if (
            n_problems > 1
            and (most := int(2 * (_MOST_ORDER / max(order, 1)) ** 2)) < control.n_threads
        ):
            control = replace(control, n_threads=most)
        work = _newton_work(X, n_rows, order)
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
