"""The choice between the linear solver and the kernel engine."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from .._control import Control
from .._core.kernel import Survey
from .._engine import Engine
from .._kernels import Kernel, survey_rows
from .._linear import LinearBatch
from .._problems import Problems, Solution
from .._validation import compressed_rows
from .._weights import is_very_wide, only_columns, used_columns


@dataclass
class Solver:
    """Hands each batch on some surveyed rows to the linear solver, or to one lasting engine."""

    survey: Survey
    kernel: Kernel
    learning_rate: float
    options: dict[str, Any]  # for the engine
    _engine: Engine | None = field(default=None, init=False)

    def _engine_survey(self, problems: Problems, control: Control) -> Survey:
        """A linear kernel's values do not depend on the columns that no row uses."""
        X = self.survey.X
        if self.kernel.name != "linear" or not is_very_wide(X):
            return self.survey
        X = compressed_rows(only_columns(X, used_columns(X)))
        return survey_rows(X, "linear", control.n_threads, problems.order)

    def _by_engine(self, problems: Problems, control: Control, tol: float) -> Solution:
        self._engine = self._engine or Engine(
            self._engine_survey(problems, control),
            self.kernel,
            problems.group_start,
            problems.largest(),
            control.n_threads,
            learning_rate=self.learning_rate,
            **self.options,
        )
        return self._engine.solve(problems, control, tol)

    def solve(self, problems: Problems, control: Control, tol: float) -> Solution:
        control.expect(len(problems.sides))
        by_engine = partial(self._by_engine, tol=tol)
        if self.kernel.name == "linear":
            limits = control if tol >= control.tol else replace(control, tol=tol)
            batch = LinearBatch(
                self.survey.X, self.survey.largest_norm, problems, limits, by_engine
            )
            solution = (
                batch.solve_by_engine(control.max_iter) if self.learning_rate else batch.solve()
            )
        else:
            solution = by_engine(problems, control)
        control.progress(len(problems.sides), solution.gap.max())
        return solution
