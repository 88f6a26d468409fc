"""Fits a kernel machine's path: a run of candidates on one fold that differ in C, nu or epsilon.

All the candidates use one solver, and each starts from the solution of the one before it. Where
kernel values are costly to compute, the folds share that solver and its cache too. Each fold still
states its problems from its training rows alone. They are then extended to all rows, with a bound
of zero on the held-out ones, which therefore cannot influence the solution.

Both shortcuts change the steps that the solver takes, so they are used only where that does not
change the model: the problem is convex, the solver converged, and `tol` is small beside the scores.
Any other candidate is solved as its own `fit` would solve it, and comes out the same bit for bit.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._base.calibration import wants_probabilities
from .._base.limits import Control
from .._base.paths import Fitted, Training, is_limited, working_copy
from .._core import runtime
from .._solvers.choice import Solver
from .._solvers.problems import Formulation, Problems, Solution
from .._solvers.scale import typical_ranges
from .._typing import Array, Data, Floats, Indices, Matrix
from .inputs import training_matrix
from .steps import Setup, adopt, make_solver

# Below this many values per row, computing a kernel value is as quick as reading it from a cache.
_COSTLY_FEATURES, _COSTLY_SPARSE_FEATURES = 100, 20
# The `reuse` of the solver that the folds share: how many solves will need each kernel value. It is
# a constant, so that the solver chooses the same encoding however the folds are divided among
# processes.
_SHARED_REUSE = 25.0
# To undo shrinking, the solver computes kernel values that a shared cache already has. Problems of
# up to this many variables are therefore a third quicker without shrinking.
_LARGEST_UNSHRUNK = 3000
# Held-out rows slow every step, so a fold uses the shared solver only if it trains on at least this
# share of the rows.
_LEAST_TRAINING_SHARE = 0.6
# When C grows, coefficients at their bound grow with it, and free ones hardly do. So the last
# solution is multiplied by new C / old C if more than this share of its support vectors are at
# their bound. Always or never multiplying takes up to 25% longer.
_SCALE_FROM = 0.75
# If C grows by more than this factor, most of a classifier's bounded support vectors stop being
# support vectors, and zero is a better start than the multiplied coefficients.
_LONGEST_SCALED_STEP = 5.0
# The ratio of the two C is multiplied by this, so that rounding leaves no bounded coefficient just
# below its new bound.
_OVERSHOOT = 1 + 2**-50
# Two solutions that both meet `tol` differ in their scores by about `tol`. If the range of the
# scores is less than this many times `tol`, as at a tiny C, the ranking of the samples by score
# therefore depends on the start.
_LEAST_SPAN = 50.0
# If _NEARLY_ALL of the rows are support vectors, the kernel is so narrow that most new rows score
# just the intercept. Their labels then depend on the start, unless |intercept| is at least
# _LEAST_INTERCEPT times `tol`.
_NEARLY_ALL, _LEAST_INTERCEPT = 0.9, 5.0


def _is_costly(X: Matrix) -> bool:
    if sp.issparse(X):
        return bool(X.nnz >= _COSTLY_SPARSE_FEATURES * X.shape[0])
    return bool(X.shape[1] >= _COSTLY_FEATURES)


def _has_one_optimum(model: Any) -> bool:
    """Whether the model is the same, to `tol`, from any start and in any order of the rows.

    A given or callable kernel may be indefinite, and the Cholesky factorisation that would tell
    takes longer than warm starts save.
    """
    kernel, sweeps = model._given_kernel(), getattr(model, "learning_rate", "auto")
    return (
        sweeps == "auto"
        and kernel.is_semidefinite
        and not (kernel.is_precomputed or is_limited(model))
    )


@dataclass
class SharedKernel:
    """The solver on all rows that a path's folds share. It is made lazily, and not thread-safe."""

    X: Data
    y: Data
    sample_weight: Data
    _whole: tuple[Problems, Solver] | None = None
    _refused: bool = False

    @staticmethod
    def suits(model: Any, X: Data) -> bool:
        """Whether all folds have one kernel, whose values are costly and fit in the cache."""
        return bool(
            _has_one_optimum(model)
            and (model.gamma != "scale" or "gamma" not in model._given_kernel().parameters)
            and not wants_probabilities(model)
            and len(getattr(X, "shape", ())) == 2
            and _is_costly(X)
            and X.shape[0] ** 2 * np.float32().nbytes <= model.cache_size * 2**20
        )

    def open(self, model: Any, control: Control) -> tuple[Problems, Solver] | None:
        """The problems of all rows and their solver, or None if a `fit` on all rows would fail.

        An invalid row must fail only the folds that train on it, so each fold then uses a solver of
        its own.
        """
        if self._whole is None and not self._refused:
            whole = working_copy(model, control.n_threads)
            try:
                X = training_matrix(whole, self.X)
                setup = whole._formulate(X, self.y, self.sample_weight)
                whole.shrinking &= setup.problems.largest() > _LARGEST_UNSHRUNK
                self._whole = setup.problems, make_solver(whole, setup, control, _SHARED_REUSE)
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

        everything = numbered(self.extend(fold), np.arange(n_places))
        self._variables = everything.searchsorted(numbered(fold, self._places))

    def extend(self, fold: Problems) -> Problems:
        whole, bounds = self._whole, np.zeros((len(fold.bounds), len(self._whole.order)))
        bounds[:, self._places] = fold.bounds
        target = whole.target
        if fold.has_own_targets:  # a label that is constant in the fold has no problem in it
            target = np.zeros((len(fold.sides), len(whole.order)))
            target[:, self._places] = fold.target
        return replace(
            fold, order=whole.order, group_start=whole.group_start, bounds=bounds, target=target
        )

    def restrict(self, solution: Solution) -> Solution:
        kept = self._variables
        return replace(solution, coef=solution.coef[kept], scores=solution.scores[kept])


class PathSolver:
    """Fits a path's candidates in turn. Each model calls `solve` as it would its own solver's."""

    def __init__(self, n_candidates: int, rows: Indices, shared: SharedKernel | None) -> None:
        self._n_candidates, self._rows, self._shared = n_candidates, rows, shared
        self._solver: Solver | None = None  # lasts for the whole path
        self._make_own: Callable[[], Solver]  # the solver that the candidate's `fit` would make
        self._own: Solver | None = None
        self._embedding: _Embedding | None = None
        self._last: tuple[Problems, Solution] | None = None
        self._may_repeat = self._repeats = False
        self._settled = True

    def fit(self, model: Any, setup: Setup) -> bool:
        """Fit `model`, which is a copy of the previous fitted model with new parameters.

        Returns True if the previous solution is still optimal, and the model has been left as it
        was.
        """
        self._own, self._repeats = None, False
        with Control.of(model) as control:
            self._make_own = partial(make_solver, model, setup, control)
            if _has_one_optimum(model):
                if self._solver is None:
                    self._open(model, setup, control)
                solution = model._train(setup, self, control)
            else:
                runtime.note_route("search start/own fit")
                solution = model._train(setup, self._make_own(), control)
        if not self._repeats:
            adopt(model, setup, solution)
        return self._repeats

    def sees_held_out_rows(self) -> bool:
        """Whether the path uses the solver on all rows that the folds share."""
        return self._embedding is not None

    def _open(self, model: Any, setup: Setup, control: Control) -> None:
        self._may_repeat = not wants_probabilities(model)
        reuse = self._n_candidates if _is_costly(setup.X) else 1
        self._solver = make_solver(model, setup, control, reuse)
        shared, rows = self._shared, self._rows
        if (
            shared
            and len(np.unique(rows)) == len(rows) >= _LEAST_TRAINING_SHARE * shared.X.shape[0]
            and (opened := shared.open(model, control))
        ):
            whole, solver = opened
            if len(whole.group_start) == len(setup.problems.group_start):  # no class is missing
                runtime.note_route("search kernel/all folds")
                self._solver, self._embedding = solver, _Embedding(setup.problems, whole, rows)

    def solve(self, problems: Problems, control: Control, tol: float) -> Solution:
        assert self._solver is not None
        if problems.start is not None:  # a calibration fold of `probability=True`
            return (self._own or self._solver).solve(problems, control, tol)
        # If the last solution depended on its start, the next probably will too. A warm start would
        # be thrown away, so none is tried.
        if self._settled:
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
        """Whether the result is independent of the start, apart from errors too small to matter."""
        if solution.outcome.any():
            return False
        offsets = problems.offsets()
        is_nu = problems.formulation == Formulation.NU_CLASSIFIER
        starts, error = offsets[:-1], tol * (solution.divisors() if is_nu else 1)
        if problems.looseness is not None:
            error = error * problems.looseness
        spans = typical_ranges(problems, solution.scores)
        n_support = np.add.reduceat(solution.coef != 0, starts, dtype=np.intp)
        narrow = n_support >= _NEARLY_ALL * np.diff(offsets)
        undecided = narrow & (np.abs(solution.intercept) < _LEAST_INTERCEPT * error)
        return bool((spans >= _LEAST_SPAN * error).all() and not undecided.any())

    def _follow_path(self, problems: Problems, control: Control, tol: float) -> Solution:
        assert self._solver is not None
        if self._embedding:
            problems = self._embedding.extend(problems)
        if self._last is None or (problems.bounds < self._last[0].bounds).any():
            runtime.note_route("search start/zero")
            solution = self._solver.solve(problems, control, tol)
        else:
            solution = self._resume(problems, control, tol)
        self._last = problems, solution
        return self._embedding.restrict(solution) if self._embedding else solution

    def _resume(self, problems: Problems, control: Control, tol: float) -> Solution:
        assert self._solver is not None and self._last is not None
        before, last = self._last
        offsets = before.offsets()
        sizes, support = np.diff(offsets), last.coef != 0
        at_bound = support & (np.abs(last.coef) >= before.bounds_toward(last.coef))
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
        ratio, missing = _growth(before.bounds, problems.bounds), last.missing
        if ratio > 1:
            scaled = (n_bounded > _SCALE_FROM * n_support) | (problems.totals is not None)
            has_labels = problems.target is None or problems.is_multilabel
            afresh = has_labels and ratio > _LONGEST_SCALED_STEP
            factors = np.repeat(np.where(scaled, 0.0 if afresh else ratio * _OVERSHOOT, 1.0), sizes)
            coef, products, missing = coef * factors, products * factors, missing * factors.max()
        start = replace(problems, start=coef, start_products=products, start_missing=missing)
        return self._solver.solve(start, control, tol)


def fit_path(models: Sequence[Any], fold: Training) -> Iterator[Fitted]:
    """`FitsPaths._fit_path` for kernel machines."""
    model = working_copy(models[0], fold.n_threads())
    X = training_matrix(model, fold.X)
    solver = PathSolver(len(models), fold.rows, fold.shared)
    for wanted in models:
        changes = {name: getattr(wanted, name) for name in wanted._path_parameters()}
        if hasattr(wanted, "random_state"):  # the last fit advanced the state of its copy
            changes["random_state"] = wanted.random_state
        model = working_copy(model, fold.n_threads(), **changes)
        setup = model._formulate(X, fold.y, fold.sample_weight)
        try:
            repeats = solver.fit(model, setup)
        except Exception as error:
            if not solver.sees_held_out_rows():
                raise
            fold.shared.discard()
            if not isinstance(error, ValueError):
                raise
            # The value that overflowed may be in a held-out row, which is no fault of this fit.
            runtime.note_route("search kernel/refused")
            solver = PathSolver(len(models), fold.rows, None)
            repeats = solver.fit(model, setup)
        yield Fitted(model, repeats)


def _growth(before: Floats, after: Floats) -> float:
    """The new C over the old one, or 1 if the new one is infinite."""
    largest = float(after.max())
    return largest / float(before.max()) if largest < np.inf else 1.0
