"""The steps that the `fit` of every kernel machine takes.

`_prepare` checks the data and has the subclass state its dual problems, `_solver` sets up the
solver for them, and `_adopt` turns their solution into scikit-learn's attributes. See `svc.py` for
a whole fit.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils import Tags

from .._base.limits import Control, Outcome, warn_if_unconverged
from .._base.paths import Fitted, Training
from .._checks.blocks import count_samples
from .._checks.data import check_finite
from .._core.kernel import Survey
from .._core.terms import collect_terms
from .._kernel.expansion import Machines
from .._kernel.kernels import Kernel, fastest_layout, resolve_gamma, survey_rows
from .._kernel.weights import smaller_form, weights_of
from .._solvers.choice import Solver, Solves
from .._solvers.problems import Formulation, Problems, Solution
from .._typing import Array, Data, Floats, Indices, Matrix
from . import path, probability
from .fit_setup import Setup
from .inputs import training_matrix
from .model import KernelModel

# Support vectors are copied out in blocks of this many values, so no second copy of them exists.
_COPY_BLOCK = 1 << 20


def _copy_rows(X: Matrix, rows: Indices) -> Matrix:
    if sp.issparse(X):
        return X[rows]
    if X.dtype == np.float64:
        return np.ascontiguousarray(X[rows])
    vectors, step = np.empty((len(rows), X.shape[1])), _COPY_BLOCK // X.shape[1] + 1
    for start in range(0, len(rows), step):
        vectors[start : start + step] = X[rows[start : start + step]]
    return vectors


class KernelMachine(KernelModel):
    """Base of the kernel machines."""

    degree: int
    gamma: float | str
    coef0: float
    shrinking: bool
    cache_size: float
    warm_start: bool

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    def _formulate(self, X: Matrix, y: Data, sample_weight: Data) -> Setup:
        """Check the targets, and state the dual problems."""
        raise NotImplementedError

    def _constrain(self, problems: Problems) -> Problems:
        """Apply C or nu to problems whose bounds are the plain weights of the rows."""
        raise NotImplementedError

    def _wants_probabilities(self) -> bool:
        return False

    def _kernel_name(self) -> str:
        return "precomputed" if callable(self.kernel) else self.kernel

    def _is_indefinite(self) -> bool:
        """Whether the kernel is known to allow several stationary points."""
        return not Kernel(self._kernel_name(), coef0=self.coef0).is_semidefinite

    def _check_training_data(self, X: Data) -> Matrix:
        """The checked rows or, for a precomputed or callable kernel, the kernel matrix."""
        self._training_data = X if callable(self.kernel) else None
        matrix = training_matrix(self, X)
        self.shape_fit_ = matrix.shape
        if callable(self.kernel):
            self.shape_fit_ = tuple(getattr(X, "shape", matrix.shape[:1]))
        return matrix

    def _prepare(self, X: Data, y: Data, sample_weight: Data) -> Setup:
        """Check all the input, and state the problems, with a warm start if one is wanted."""
        previous = self.__dict__.copy()
        if callable(self.kernel) and getattr(self, "multi_class", None) != "tree":
            # Calling the kernel may be slow, so the targets and weights are checked first.
            setup = self._formulate(np.empty((count_samples(X), 0)), y, sample_weight)
            setup.X = self._check_training_data(X)
        else:
            setup = self._formulate(self._check_training_data(X), y, sample_weight)
        if self.warm_start:
            setup.problems = replace(setup.problems, start=self._start(setup, previous))
        return setup

    def _fit_kernel(self, setup: Setup, n_threads: int) -> Survey:
        """Set the kernel, with a numeric gamma, and return the survey of the problems' rows."""
        name, X, order = self._kernel_name(), fastest_layout(setup.X), setup.problems.order
        survey = weighted = survey_rows(X, name, n_threads, order, setup.sample_weight[order])
        if len(order) < X.shape[0]:
            check_finite(X)
            rows = np.flatnonzero(setup.sample_weight)
            if len(rows) > len(order):  # a class with no weight still counts in gamma="scale"
                weighted = survey_rows(X, name, n_threads, rows, setup.sample_weight[rows])
        self._gamma = 0.0 if name == "precomputed" else resolve_gamma(self.gamma, weighted)
        self._kernel = (name, self._gamma, int(self.degree), float(self.coef0))
        return survey

    def _learning_rate(self, survey: Survey) -> float:
        """The rate of the sequential machines' sweeps, or zero for the working-set solver."""
        return 0.0

    def _solver(self, setup: Setup, control: Control, reuse: float | None = None) -> Solver:
        """Survey the rows, set the kernel, and make the solver.

        `reuse` is roughly the number of solves that will need each kernel value, and decides
        whether the values are cached. The default is that of one fit.
        """
        reuse = reuse or (probability.REUSE if self._wants_probabilities() else 1.0)
        survey = self._fit_kernel(setup, control.n_threads)
        options = {"cache_size": self.cache_size, "shrinking": bool(self.shrinking), "reuse": reuse}
        return Solver(survey, Kernel(*self._kernel), self._learning_rate(survey), options)

    def _start(self, setup: Setup, previous: dict[str, Any]) -> Floats | None:
        """The coefficients in the `previous` state, or None if the fit must start from zero.

        They are used only if the numbers of rows and of machines are unchanged. With an indefinite
        kernel they could lead to another stationary point, so they are then used only to resume a
        fit that did not converge.
        """
        if previous.get("shape_fit_", (None,))[0] != self.shape_fit_[0]:
            return None
        if self._is_indefinite() and not previous["fit_status_"]:
            return None
        old = type(self).__new__(type(self))
        old.__dict__.update(previous)
        try:
            old._check_fitted()
        except ValueError:  # its attributes were edited and no longer fit together
            return None
        machines = old._machines()
        if len(machines.intercept) != len(setup.intercept):
            return None
        terms = (machines.term_coef, old.support_[machines.term_support], machines.term_start)
        by_row = sp.csr_array(
            terms, shape=(len(setup.intercept), self.shape_fit_[0])
        ).sorted_indices()
        offsets, places = setup.problems.variables()
        machine = np.repeat(setup.trained, np.diff(offsets))
        start = by_row[machine, setup.problems.order[places]]
        return start * np.repeat(old._dual_scale[setup.trained], np.diff(offsets))

    def _train(self, setup: Setup, solver: Solves, control: Control) -> Solution:
        return solver.solve(setup.problems, control, setup.tol)

    def _adopt(self, setup: Setup, solution: Solution) -> None:
        """Set the fitted attributes, and warn if the solution falls short of the tolerance."""
        problems, n_machines = setup.problems, len(setup.intercept)

        def per_machine(values: Array, untrained: Array) -> Array:
            untrained[setup.trained] = values
            return untrained

        dual_scale = np.ones(n_machines)
        if problems.formulation == Formulation.NU_CLASSIFIER:
            dual_scale[setup.trained] = solution.divisors()
            solution = solution.with_unit_margins(problems)
        if (rows := setup.dual_coef_rows) is None:
            rows = setup.trained.astype(np.int32).repeat(problems.sides.counts())
        places, counts, term_support, term_coef, dual_coef = collect_terms(
            problems, solution.coef, rows, self._dual_coef_rows()
        )
        support, starts = problems.order[places], places.searchsorted(problems.group_start)
        n_iter = np.minimum(solution.n_iter, 2**31 - 1)
        self._set_fitted_state(
            support,
            starts[1:] - starts[:-1],
            np.empty((0, 0)) if self._kernel[0] == "precomputed" else _copy_rows(setup.X, support),
            dual_coef,
            per_machine(solution.intercept, setup.intercept.copy()),
            gap=per_machine(solution.gap, np.zeros(n_machines)),
            objective=per_machine(solution.objective, np.zeros(n_machines)),
            n_iter=per_machine(n_iter, np.zeros(n_machines, dtype=np.int32)),
            dual_scale=dual_scale,
            converged=not solution.outcome.any(),
        )
        term_start = np.zeros(n_machines + 1, dtype=np.intp)
        term_start[setup.trained + 1] = counts
        machines = Machines(term_start.cumsum(), term_support, term_coef, self.intercept_)
        if self._kernel[0] == "linear":
            self._weights = self._linear_weights(setup, solution, machines)
        self._build_expansion(machines)
        self._mark_ready()
        if solution.outcome.any():
            # A machine that stalled or diverged gets a scale of 0, so a warm start begins it anew.
            self._dual_scale[setup.trained[solution.outcome >= Outcome.STALLED]] = 0
            warn_if_unconverged(self, solution.outcome, solution.gap, setup.tol)

    def _linear_weights(
        self, setup: Setup, solution: Solution, machines: Machines
    ) -> Matrix | None:
        if solution.weights is None:
            return weights_of(machines, self.support_vectors_)
        weights, n_trained = solution.weights, len(setup.trained)
        # A nu-classifier's public coefficients are the solver's, divided by its margin.
        if n_trained < len(setup.intercept) or setup.problems.totals is not None:
            terms = (1 / self._dual_scale[setup.trained], (setup.trained, np.arange(n_trained)))
            weights = sp.csr_array(terms, shape=(len(setup.intercept), n_trained)) @ weights
        if solution.needs_weights:
            return smaller_form(weights)
        return weights_of(machines, self.support_vectors_, weights)

    # The search's protocols, `FitsPaths` and `SharesFolds`.

    def _path_parameters(self) -> tuple[str, ...]:
        return tuple(name for name in ("epsilon", "nu", "C") if hasattr(self, name))

    def _path_position(self) -> tuple[float, ...]:
        """Falling epsilon, then rising nu, then rising C: from the cheapest fit to the dearest."""
        return -getattr(self, "epsilon", 0), getattr(self, "nu", 0), getattr(self, "C", 0)

    @classmethod
    def _fit_path(cls, models: Sequence[Self], fold: Training) -> Iterator[Fitted]:
        return path.fit_path(models, fold)

    def _can_share_folds(self, X: Data) -> bool:
        return path.SharedKernel.suits(self, X)

    def _share_folds(self, X: Data, y: Data, sample_weight: Data) -> path.SharedKernel:
        return path.SharedKernel(X, y, sample_weight)
