"""The steps that the `fit` of every kernel machine takes.

`prepare` checks the data and has the estimator state its dual problems, `make_solver` sets up the
solver for them, the estimator's `_train` runs it, and `adopt` turns the solution into
scikit-learn's attributes. See `svc.py` for a whole fit.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp

from .._base.calibration import wants_probabilities
from .._base.limits import Control, Outcome, warn_if_unconverged
from .._checks.blocks import count_samples
from .._checks.data import check_finite
from .._checks.sparse import narrow_csr
from .._core.kernel import Survey, copy_rows
from .._core.terms import collect_terms
from .._kernel.expansion import Machines
from .._kernel.kernels import layout_for, resolve_gamma, survey_rows
from .._kernel.weights import smaller_form, weights_of
from .._solvers.choice import Solver
from .._solvers.deadline import Fallback
from .._solvers.problems import Formulation, Problems, Solution
from .._typing import Array, Data, Floats, Indices, Matrix
from . import probability
from .advice import time_advice
from .inputs import training_matrix
from .products import Previous, keep_products
from .warm import by_row, with_warm_start

if TYPE_CHECKING:
    from .machine import KernelMachine


@dataclass
class Setup:
    """The checked training data, and the dual problems that it gives rise to."""

    X: Matrix  # the rows, or the kernel matrix
    sample_weight: Floats
    problems: Problems
    trained: Indices  # the machine that each problem stands for
    intercept: Floats  # one per machine: the constant score of one that is not trained, else 0
    tol: float  # the gap at which to stop: the estimator's `tol`, scaled for some machines
    # For each entry of `problems.sides`, the row of `dual_coef_` that gets its coefficients. None
    # means a row per machine.
    dual_coef_rows: Array | None = None
    # For a warm start:
    hashes: Array | None = None  # of each row's values, if they are known
    previous: Previous | None = None  # the last model, if its support vectors were found by value
    fallback: Fallback | None = None  # the model of a stopped fit that this one resumes


def prepare(model: "KernelMachine", X: Data, y: Data, sample_weight: Data) -> Setup:
    """Check all the input, and state the problems, with a warm start if one is wanted."""
    previous = model.__dict__.copy()
    if callable(model.kernel) and getattr(model, "multi_class", None) != "tree":
        # Calling the kernel may be slow, so the targets and weights are checked first, on a matrix
        # without columns. Only a tree of classes reads the values of X to state its problems.
        setup = model._formulate(np.empty((count_samples(X), 0)), y, sample_weight)
        setup.X = training_matrix(model, X)
    else:
        setup = model._formulate(training_matrix(model, X), y, sample_weight)
    return with_warm_start(model, setup, previous) if model.warm_start else setup


def _fit_kernel(model: "KernelMachine", setup: Setup, n_threads: int) -> Survey:
    """Set the kernel, with a numeric gamma, and return the survey of the problems' rows."""
    kernel, order = model._given_kernel(), setup.problems.order
    X = layout_for(setup.X, kernel)
    survey = weighted = survey_rows(X, kernel.name, n_threads, order, setup.sample_weight[order])
    if len(order) < X.shape[0]:
        check_finite(X)
        rows = np.flatnonzero(setup.sample_weight)
        if len(rows) > len(order):  # a class with no weight still counts in gamma="scale"
            weighted = survey_rows(X, kernel.name, n_threads, rows, setup.sample_weight[rows])
    model._gamma = (
        0.0 if kernel.is_precomputed else resolve_gamma(model.gamma, kernel.name, weighted)
    )
    model._kernel = tuple(kernel._replace(gamma=model._gamma))
    return survey


def make_solver(
    model: "KernelMachine", setup: Setup, control: Control, reuse: float | None = None
) -> Solver:
    """Survey the rows, set the kernel, and make the solver.

    `reuse` is roughly the number of solves that will need each kernel value, and decides
    whether the values are cached. The default is that of one fit.
    """
    reuse = reuse or (probability.REUSE if wants_probabilities(model) else 1.0)
    n_columns = len(setup.trained) if setup.problems.has_own_targets else 1
    previous_kernel = model.__dict__.get("_kernel")
    survey = _fit_kernel(model, setup, control.n_threads)
    options = {
        "cache_size": model.cache_size,
        "shrinking": bool(model.shrinking),
        "reuse": reuse,
        "n_columns": n_columns,
    }
    kernel = model._fitted_kernel()
    if setup.previous:
        setup.problems = setup.previous.with_products(setup, kernel, control.n_threads)
    # The last model's coefficients make a good model only with its own kernel.
    fallback = setup.fallback if previous_kernel == model._kernel else None
    return Solver(survey, kernel, model._learning_rate(survey), options, fallback)


def _copy_rows(X: Matrix, rows: Indices) -> Matrix:
    if sp.issparse(X):
        return narrow_csr(X.data, X.indices, X.indptr, X.shape)[rows]
    return copy_rows(X, rows, 1)


def adopt(model: "KernelMachine", setup: Setup, solution: Solution) -> None:
    """Set the fitted attributes, and warn if the solution falls short of the tolerance."""
    problems, n_machines, kernel = setup.problems, len(setup.intercept), model._fitted_kernel()

    def per_machine(values: Array, untrained: Array) -> Array:
        untrained[setup.trained] = values
        return untrained

    raw, dual_scale, converged = solution, np.ones(n_machines), not solution.outcome.any()
    if problems.formulation == Formulation.NU_CLASSIFIER:
        dual_scale[setup.trained] = solution.divisors()
        solution = solution.with_unit_margins(problems)
    if setup.dual_coef_rows is None:  # each problem's coefficients go in its machine's row
        layout = setup.trained.astype(np.int32).repeat(problems.sides.counts()), n_machines
    else:
        layout = setup.dual_coef_rows, model._dual_coef_rows()
    places, counts, term_support, term_coef, dual_coef = collect_terms(
        problems, solution.coef, *layout
    )
    support, starts = problems.order[places], places.searchsorted(problems.group_start)
    n_iter = np.minimum(solution.n_iter, 2**31 - 1)
    model._set_fitted_state(
        support,
        starts[1:] - starts[:-1],
        np.empty((0, 0)) if kernel.is_precomputed else _copy_rows(setup.X, support),
        dual_coef,
        per_machine(solution.intercept, setup.intercept.copy()),
        gap=per_machine(solution.gap, np.zeros(n_machines)),
        objective=per_machine(solution.objective, np.zeros(n_machines)),
        n_iter=per_machine(n_iter, np.zeros(n_machines, dtype=np.int32)),
        dual_scale=dual_scale,
        converged=converged,
    )
    term_start = np.zeros(n_machines + 1, dtype=np.intp)
    term_start[setup.trained + 1] = counts
    machines = Machines(term_start.cumsum(), term_support, term_coef, model.intercept_)
    if kernel.is_linear:
        model._weights = _linear_weights(model, setup, solution, machines)
    model._build_expansion(machines)
    keep_products(model, setup, raw)
    model._mark_ready()
    if not converged:
        # A machine that stalled or diverged gets a scale of 0, so a warm start begins it anew.
        model._dual_scale[setup.trained[solution.outcome >= Outcome.STALLED]] = 0
        if solution.unfinished is not None:
            model._unfinished = by_row(setup, solution.unfinished)
            model._time_allowed = float(model.max_time or 0)
        advice = time_advice(model, setup.X, problems, solution, setup.tol)
        warn_if_unconverged(model, solution.outcome, solution.gap, setup.tol, advice)


def _linear_weights(
    model: "KernelMachine", setup: Setup, solution: Solution, machines: Machines
) -> Matrix | None:
    if solution.weights is None:
        return weights_of(machines, model.support_vectors_)
    weights, n_trained = solution.weights, len(setup.trained)
    # Untrained machines get zero weights, and a nu-classifier's are divided by its margin.
    if n_trained < len(setup.intercept) or setup.problems.formulation == Formulation.NU_CLASSIFIER:
        terms = (1 / model._dual_scale[setup.trained], (setup.trained, np.arange(n_trained)))
        weights = sp.csr_array(terms, shape=(len(setup.intercept), n_trained)) @ weights
    if solution.needs_weights:
        return smaller_form(weights)
    return weights_of(machines, model.support_vectors_, weights)
