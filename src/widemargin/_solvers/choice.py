"""Sends a batch to the working-set solver, or for a linear kernel to `linear.py`.

On the way it rescales small targets, and applies `max_time`.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp

from .._base.limits import Control
from .._checks.sparse import compressed_rows, is_very_wide, only_columns, used_columns
from .._core import runtime
from .._core.kernel import Survey
from .._kernel.kernels import Kernel, survey_again, survey_rows
from .deadline import Fallback, Solve, TimedBatch
from .linear import LinearBatch
from .newton import solve_by_newton
from .problems import Problems, Solution
from .scale import typical_size
from .smo import Engine

# If the targets' `typical_size` is below _SMALL_TARGETS, the problem is scaled up before it is
# solved, but only so far that every target and bound stays below _LARGEST_BOUND.
_SMALL_TARGETS, _LARGEST_BOUND = 2.0**-6, 1e100


def _magnification(problems: Problems) -> float:
    """A power of two that brings small targets near 1, as the solvers' thresholds expect."""
    if problems.target is None or not 0 < (size := typical_size(problems.target)) < _SMALL_TARGETS:
        return 1.0
    largest = problems.bounds.max(where=problems.bounds < math.inf, initial=problems.epsilon)
    largest = max(largest, abs(problems.target).max())
    exponent = -math.frexp(max(size, largest / _LARGEST_BOUND))[1]
    return 2.0 ** min(max(exponent, 0), 1000)


class Solves(Protocol):
    """A `Solver`, or the `PathSolver` that takes its place during a search."""

    def solve(self, problems: Problems, control: Control, tol: float) -> Solution: ...


@dataclass
class Solver:
    """Solves batches of problems on one set of rows. It keeps its `Engine`, and so its cache."""

    survey: Survey
    kernel: Kernel
    learning_rate: float
    options: dict[str, Any]  # for the engine
    fallback: Fallback | None = None  # the model of a stopped fit that this one resumes
    _engine: Engine | None = field(default=None, init=False)

    def _engine_survey(self, problems: Problems, control: Control) -> Survey:
        """The rows for the engine; for a linear kernel, without the columns that no row uses."""
        X = self.survey.X
        if not self.kernel.is_linear or not is_very_wide(X):
            return self.survey
        X = compressed_rows(only_columns(X, used_columns(X)))
        return survey_rows(X, "linear", control.n_threads, problems.order)

    def _by_engine(self, problems: Problems, control: Control) -> Solution:
        self._engine = self._engine or Engine(
            self._engine_survey(problems, control),
            self.kernel,
            problems.group_start,
            problems.largest(),
            control.n_threads,
            learning_rate=self.learning_rate,
            **self.options,
        )
        return self._engine.solve(problems, control)

    def _solve(self, problems: Problems, control: Control, tol: float) -> Solution:
        control = control if tol == control.tol else replace(control, tol=tol)
        if not self.kernel.is_linear:
            return self._by_engine(problems, control)
        batch = LinearBatch(
            self.survey.X,
            self.survey.largest_norm,
            problems,
            control,
            self._by_engine,
            self.options,
        )
        return batch.solve_by_engine(control.max_iter) if self.learning_rate else batch.solve()

    def _solve_magnified(self, problems: Problems, control: Control, tol: float) -> Solution:
        if (factor := _magnification(problems)) == 1:
            return self._solve(problems, control, tol)
        runtime.note_route("targets/magnified")
        return self._solve(problems.scaled(factor), control, factor * tol).scaled(1 / factor)

    def _solve_by_scale(self, problems: Problems, control: Control, tol: float) -> Solution:
        """Solve together the problems that have the same `looseness`, and so similar targets."""
        if problems.looseness is None:
            return self._solve_magnified(problems, control, tol)
        runtime.note_route("targets/by scale")
        parts, is_linear = [], self.kernel.is_linear
        weights: list[Any] = []
        for looseness in np.unique(problems.looseness):
            chosen = problems.looseness == looseness
            variables = chosen.repeat(len(problems.order))
            start, products = (
                None if each is None else each[variables]
                for each in (problems.start, problems.start_products)
            )
            part = problems.chosen(problems.sides.only_rows(chosen), chosen)
            part = replace(part, start=start, start_products=products)
            parts.append(found := self._solve_magnified(part, control.silent(), looseness * tol))
            if is_linear and found.weights is None:
                found = solve_by_newton(self.survey.X, part, control.silent(), given=found)
            weights.append(found.weights)
        numbers = problems.looseness.argsort(kind="stable")
        solution = Solution.interleaved(parts, numbers)
        if not is_linear:
            return solution
        stacked = (sp.vstack if sp.issparse(weights[0]) else np.vstack)(weights)
        needed = any(part.needs_weights for part in parts)
        return replace(solution, weights=stacked[numbers.argsort()], needs_weights=needed)

    def _solve_in_time(self, problems: Problems, control: Control, tol: float) -> Solution:
        def solver_for(part: Problems) -> Solve:
            survey = survey_again(self.survey, self.kernel, control.n_threads, part.order)
            solver = replace(self, survey=survey, options=self.options | {"reuse": 1.0})
            return lambda rows, limits, gap: solver._solve_by_scale(rows, limits.silent(), gap)

        batch = TimedBatch(problems, control, tol, self._solve_by_scale, solver_for)
        if not self.kernel.is_linear:
            return batch.solve(self.fallback)
        X, unlimited = self.survey.X, replace(control.silent(), deadline=math.inf)
        return batch.solve_linear(
            lambda given: solve_by_newton(X, problems, unlimited, given=given)
        )

    def solve(self, problems: Problems, control: Control, tol: float) -> Solution:
        control.expect(len(problems.sides))
        # Folds need no samples, since they start from the solution on all rows. The sweeps must
        # take their own steps.
        if control.deadline == math.inf or self.learning_rate or not problems.bounds.all():
            solution = self._solve_by_scale(problems, control, tol)
        else:
            solution = self._solve_in_time(problems, control, tol)
        control.progress(len(problems.sides), solution.gap.max())
        return solution
