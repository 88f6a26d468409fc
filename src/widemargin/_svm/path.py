"""A kernel machine's path: one engine for all its candidates, each starting from the last solution.

Where kernel values are dear, the folds share one engine too. Each fold still states its own
problems, from its training rows alone; they are then laid out on all rows, with a bound of zero on
the others, which therefore cannot influence the solution.

Both shortcuts change the solver's course, so they serve only where the course does not matter: the
problem is convex, the solver converged, and `tol` is small beside the scores. Any other candidate
is solved as its own `fit` would solve it, and comes out the same bit for bit.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._base.limits import Control
from .._base.paths import Fitted, Training, is_limited, working_copy
from .._core import runtime
from .._solvers.choice import Solver
from .._solvers.problems import Formulation, Problems, Solution
from .._solvers.spread import typical_ranges
from .._typing import Array, Data, Floats, Indices, Matrix
from .task import Task

# With fewer stored values per row, computing a kernel value is as quick as fetching it.
_DEAR_FEATURES, _DEAR_SPARSE_FEATURES = 100, 20
# Tells the engine to keep shared values, however many folds this process happens to have.
_SHARED_REUSE = 25.0
# Shrinking computes afresh the values that it skipped, where the cache has them all. Problems up to
# this size are a third quicker without it.
_LARGEST_UNSHRUNK = 3000
# Held-out rows lengthen every step of the solver, so a fold shares only if they are the minority.
_LEAST_TRAINING_SHARE = 0.6
# Coefficients at their bound grow with C and free ones hardly do. A start is scaled by the ratio of
# C if more than this share are at their bound; always or never scaling takes up to 25% longer.
_SCALE_FROM = 0.75
# Over a longer step a classifier loses most of those support vectors, and zero is the better start.
_LONGEST_SCALED_STEP = 5.0
# Scaling overshoots by this much, so that rounding leaves no coefficient just short of its bound.
_OVERSHOOT = 1 + 2**-50
# Two solutions that both meet `tol` differ in their scores by about that much. So the start decides
# the order of a machine's scores if they span less than this many times `tol`, as at a tiny C.
_LEAST_SPAN = 50.0
# A kernel so narrow that nearly every row is a support vector scores new rows at the intercept. The
# start then decides their labels, if the intercept is less than this many times `tol`.
_NEARLY_ALL, _LEAST_INTERCEPT = 0.9, 5.0


def _is_dear(X: Matrix) -> bool:
    if sp.issparse(X):
        return bool(X.nnz >= _DEAR_SPARSE_FEATURES * X.shape[0])
    return bool(X.shape[1] >= _DEAR_FEATURES)


def _is_semidefinite(model: Any) -> bool:
    """Whether the kernel is positive semi-definite on any data.

    A given or callable kernel may not be, and the Cholesky factorisation that would tell takes
    longer than warm starts save.
    """
    return model._kernel_name() != "precomputed" and not model._is_indefinite()


def _has_one_optimum(model: Any) -> bool:
    """Whether the model is the same, to `tol`, from any start and in any order of the rows."""
    literal = getattr(model, "learning_rate", "auto") != "auto"
    return _is_semidefinite(model) and not (is_limited(model) or literal)


@dataclass
class SharedKernel:
    """A route's solver on all rows, made when a fold first wants it. For one thread at a time."""

    X: Data
    y: Data
    sample_weight: Data
    _whole: tuple[Problems, Solver] | None = None
    _refused: bool = False

    @staticmethod
    def suits(model: Any, X: Data) -> bool:
        """Whether every fold has the same kernel, whose values are worth keeping, and fit."""
        return bool(
            _has_one_optimum(model)
            and (model.gamma != "scale" or model.kernel == "linear")
            and not model._wants_probabilities()
            and len(getattr(X, "shape", ())) == 2
            and _is_dear(X)
            and X.shape[0] ** 2 * np.float32().nbytes <= model.cache_size * 2**20
        )

    def open(self, model: Any, control: Control) -> tuple[Problems, Solver] | None:
        """The problems of all rows and their solver, or None if `fit` would refuse all rows.

        A bad row must fail only the folds that train on it, so those then go their own ways.
        """
        if self._whole is None and not self._refused:
            whole = working_copy(model, control.n_threads)
            try:
                X = whole._check_training_data(self.X)
                task = whole._formulate(X, self.y, self.sample_weight)
                whole.shrinking &= task.problems.largest() > _LARGEST_UNSHRUNK
                self._whole = task.problems, whole._solver(task, control, _SHARED_REUSE)
            except (ValueError, TypeError):
                runtime.note_route("search kernel/refused")
                self._refused = True
        return self._whole

    def discard(self) -> None:
        """Drop a solver that an error has left in an unknown state, and share nothing more."""
        self._whole, self._refused = None, True


class _Embedding:
    """Where a fold's rows and variables lie among those of all rows."""

    def __init__(self, fold: Problems, whole: Problems, rows: Indices) -> None:
        self._whole, n_places = whole, len(whole.order)
        place_of = np.empty(whole.order.max() + 1, dtype=np.intp)
        place_of[whole.order] = np.arange(n_places)
        self._places = place_of[rows[fold.order]]

        def numbered(problems: Problems, places: Indices) -> Array:
            offsets, own = problems.variables()
            return np.repeat(np.arange(len(offsets) - 1) * n_places, np.diff(offsets)) + places[own]

        everything = numbered(self.widen(fold), np.arange(n_places))
        self._variables = everything.searchsorted(numbered(fold, self._places))

    def widen(self, fold: Problems) -> Problems:
        whole, bounds = self._whole, np.zeros((len(fold.bounds), len(self._whole.order)))
        bounds[:, self._places] = fold.bounds
        return replace(
            fold,
            order=whole.order,
            group_start=whole.group_start,
            bounds=bounds,
            target=whole.target,
        )

    def narrow(self, solution: Solution) -> Solution:
        kept = self._variables
        return replace(solution, coef=solution.coef[kept], scores=solution.scores[kept])


class PathSolver:
    """Fits a route's candidates on one fold, in turn. To the models it stands in for a `Solver`."""

    def __init__(self, n_candidates: int, rows: Indices, shared: SharedKernel | None) -> None:
        self._n_candidates, self._rows, self._shared = n_candidates, rows, shared
        self._solver: Solver | None = None  # lasts for the whole path
        self._make_own: Callable[[], Solver]  # the solver that the candidate's `fit` would make
        self._own: Solver | None = None
        self._embedding: _Embedding | None = None
        self._last: tuple[Problems, Solution] | None = None
        self._may_repeat = self._repeats = False
        self._settled = True

    def fit(self, model: Any, task: Task) -> bool:
        """Fit a copy of the last model, and return whether its predictions stay the same."""
        self._own, self._repeats = None, False
        with Control.of(model) as control:
            self._make_own = partial(model._solver, task, control)
            if _has_one_optimum(model):
                if self._solver is None:
                    self._open(model, task, control)
                solution = model._train(task, self, control)
            else:
                runtime.note_route("search start/own fit")
                solution = model._train(task, self._make_own(), control)
        if not self._repeats:
            model._adopt(task, solution)
        return self._repeats

    def _open(self, model: Any, task: Task, control: Control) -> None:
        self._may_repeat = not model._wants_probabilities()
        reuse = self._n_candidates if _is_dear(task.X) else 1
        self._solver = model._solver(task, control, reuse)
        shared, rows = self._shared, self._rows
        if (
            shared
            and len(np.unique(rows)) == len(rows) >= _LEAST_TRAINING_SHARE * shared.X.shape[0]
            and (opened := shared.open(model, control))
        ):
            whole, solver = opened
            if len(whole.group_start) == len(task.problems.group_start):  # no class is missing
                runtime.note_route("search kernel/all folds")
                self._solver, self._embedding = solver, _Embedding(task.problems, whole, rows)

    def solve(self, problems: Problems, control: Control, tol: float) -> Solution:
        assert self._solver is not None
        if problems.start is not None:  # a fold of the probabilities, which has its own start
            return (self._own or self._solver).solve(problems, control, tol)
        if self._settled:  # otherwise this candidate is unlikely to be, and would be solved twice
            solution = self._follow_path(problems, control, tol)
            if self._is_settled(problems, solution, tol):
                return solution
        runtime.note_route("search start/unsettled")
        self._own, self._repeats = self._make_own(), False
        solution = self._own.solve(problems, control, tol)
        self._settled = self._is_settled(problems, solution, tol)
        self._last = (problems, solution) if self._settled and not self._embedding else None
        return solution

    def _is_settled(self, problems: Problems, solution: Solution, tol: float) -> bool:
        """Whether any other solution that meets `tol` would score the samples much as this one."""
        if solution.outcome.any():
            return False
        offsets = problems.offsets()
        is_nu = problems.formulation == Formulation.NU_CLASSIFIER
        starts, error = offsets[:-1], tol * (solution.divisors() if is_nu else 1)
        spans = typical_ranges(problems, solution.scores)
        n_support = np.add.reduceat(solution.coef != 0, starts, dtype=np.intp)
        narrow = n_support >= _NEARLY_ALL * np.diff(offsets)
        undecided = narrow & (np.abs(solution.intercept) < _LEAST_INTERCEPT * error)
        return bool((spans >= _LEAST_SPAN * error).all() and not undecided.any())

    def _follow_path(self, problems: Problems, control: Control, tol: float) -> Solution:
        assert self._solver is not None
        if self._embedding:
            problems = self._embedding.widen(problems)
        if self._last is None or (problems.bounds < self._last[0].bounds).any():
            runtime.note_route("search start/zero")
            solution = self._solver.solve(problems, control, tol)
        else:
            solution = self._resume(problems, control, tol)
        self._last = problems, solution
        return self._embedding.narrow(solution) if self._embedding else solution

    def _resume(self, problems: Problems, control: Control, tol: float) -> Solution:
        assert self._solver is not None and self._last is not None
        before, last = self._last
        offsets, places = before.variables()
        sizes, support = np.diff(offsets), last.coef != 0
        at_bound = support & (np.abs(last.coef) >= before.bounds[0, places])
        n_bounded, n_support = (
            np.add.reduceat(each, offsets[:-1], dtype=np.intp) for each in (at_bound, support)
        )
        # A solution that touches no bound stays optimal when the bounds move out.
        same_kind = problems.totals is None and problems.epsilon == before.epsilon
        if self._may_repeat and same_kind and not n_bounded.any():
            runtime.note_route("search start/repeated")
            self._repeats = True
            return last

        runtime.note_route("search start/warm")
        coef, products = last.coef, last.scores - np.repeat(last.intercept, sizes)
        ratio = _growth(before.bounds, problems.bounds)
        if ratio > 1:
            scaled = (n_bounded > _SCALE_FROM * n_support) | (problems.totals is not None)
            afresh = problems.target is None and ratio > _LONGEST_SCALED_STEP
            factors = np.repeat(np.where(scaled, 0.0 if afresh else ratio * _OVERSHOOT, 1.0), sizes)
            coef, products = coef * factors, products * factors
        start = replace(problems, start=coef, start_products=products)
        return self._solver.solve(start, control, tol)


def fit_path(models: Sequence[Any], fold: Training) -> Iterator[Fitted]:
    """`FitsPaths._fit_path` for kernel machines."""
    model = working_copy(models[0], fold.n_threads())
    X = model._check_training_data(fold.X)
    solver = PathSolver(len(models), fold.rows, fold.shared)
    for wanted in models:
        changes = {name: getattr(wanted, name) for name in wanted._path_parameters()}
        if hasattr(wanted, "random_state"):  # the last fit has drawn from its own
            changes["random_state"] = wanted.random_state
        model = working_copy(model, fold.n_threads(), **changes)
        task = model._formulate(X, fold.y, fold.sample_weight)
        try:
            repeats = solver.fit(model, task)
        except Exception:
            if fold.shared:
                fold.shared.discard()
            raise
        yield Fitted(model, repeats)


def _growth(before: Floats, after: Floats) -> float:
    """The ratio of C, or 1 on the way to a hard margin."""
    largest = float(after.max())
    return largest / float(before.max()) if largest < np.inf else 1.0
