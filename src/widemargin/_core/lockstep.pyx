"""The entry points of include/widemargin/lockstep.h."""

from libc.stdint cimport int32_t, int64_t

from widemargin._core.problems cimport view_problems, wm_problems, wm_result
from widemargin._core.runtime cimport address, c_bool, doubles_of, indices_of, run_bound, view_matrix, wm_bound_call, wm_matrix

import numpy as np

from widemargin._core.solver import RESULT


cdef extern from "widemargin/lockstep.h" nogil:
    ctypedef struct wm_linear_objective:
        c_bool is_squared, is_regression, is_coupled, is_l1
        double epsilon, bias

    ctypedef struct wm_lockstep_call:
        wm_matrix X
        wm_linear_objective objective
        const double *sample_weights
        size_t n_machines, n_targets
        const double *targets
        const ptrdiff_t *positive_start
        const ptrdiff_t *positives
        const double *costs
        double tol, seconds
        int64_t max_iter
        c_bool is_warm
        double *weights
        wm_result *results
        double *dual

    ctypedef struct wm_kernel_svm_call:
        wm_matrix X
        wm_problems problems
        double tol, seconds, budget
        int64_t max_iter
        double *coef
        double *scores
        wm_result *results

    ctypedef struct wm_scoring_call:
        wm_matrix X
        size_t n_machines
        const double *weights
        const double *intercepts
        double *scores
        c_bool is_finite

    wm_bound_call wm_solve_in_lockstep_with(const wm_lockstep_call *call)
    wm_bound_call wm_descend_kernel_svms_with(const wm_kernel_svm_call *call)
    wm_bound_call wm_score_by_weights_with(wm_scoring_call *call)


cdef object view_rows(X, wm_matrix *matrix):
    """View an array, or a CSR matrix of any type. Returns what the caller must keep alive."""
    if isinstance(X, np.ndarray):
        view_matrix(X, matrix)
        return X
    values, starts = np.ascontiguousarray(X.data), np.ascontiguousarray(X.indptr, np.intp)
    columns = np.ascontiguousarray(X.indices, np.int32)
    view_matrix(values.reshape(1, -1), matrix)
    matrix.n_rows, matrix.n_columns = X.shape
    matrix.column_stride = values.itemsize
    matrix.row_start = indices_of(starts, matrix.n_rows + 1)
    matrix.columns = <const int32_t *>address(columns, "int32", len(values))
    if not 0 <= matrix.row_start[matrix.n_rows] <= len(values):
        raise ValueError("X is not a valid sparse matrix: its last row ends outside its values.")
    return values, starts, columns


def solve_machines(X, problems, control, weights, intercepts, dual):
    """Fill in `weights` and any `dual`, and return a `RESULT` record for each machine.

    Unless `intercepts` is None, the solver starts from those three arrays.
    """
    cdef wm_lockstep_call call
    kept = view_rows(X, &call.X)
    goal = problems.objective
    call.objective = wm_linear_objective(
        goal.is_squared, problems.targets is not None, goal.is_coupled, goal.is_l1, goal.epsilon, goal.bias
    )
    call.n_machines, call.n_targets = len(problems.costs), problems.n_targets
    call.sample_weights = doubles_of(problems.sample_weights, call.X.n_rows)
    call.targets = doubles_of(problems.targets, call.X.n_rows * call.n_targets)
    call.positive_start = indices_of(problems.positive_start, call.n_targets + 1)
    call.positives = indices_of(problems.positives)
    call.costs = doubles_of(problems.costs, 2 * call.n_machines)
    call.tol, call.max_iter, call.seconds = control.tol, control.max_iter, control.seconds_left()
    results = np.empty(call.n_machines, RESULT)
    call.is_warm = intercepts is not None
    if call.is_warm:
        results["intercept"] = intercepts
    call.weights = doubles_of(weights, call.X.n_columns * call.n_machines)
    call.dual = doubles_of(dual, call.X.n_rows * call.n_machines)
    call.results = <wm_result *>address(results.view(np.uint8), "uint8")
    run_bound(wm_solve_in_lockstep_with(&call), control.n_threads, control.progress)
    return results


def descend_kernel_svms(X, problems, control, double budget):
    """Return b and the score for each variable, and a `RESULT` record for each problem."""
    cdef wm_kernel_svm_call call
    kept, offsets = view_rows(X, &call.X), problems.offsets()
    view_problems(problems, offsets, &call.problems)
    call.tol, call.max_iter, call.seconds = control.tol, control.max_iter, control.seconds_left()
    coef, scores = np.empty((2, offsets[call.problems.n_problems]))
    results = np.zeros(call.problems.n_problems, RESULT)
    call.coef, call.scores, call.budget = doubles_of(coef), doubles_of(scores), budget
    call.results = <wm_result *>address(results.view(np.uint8), "uint8")
    run_bound(wm_descend_kernel_svms_with(&call), control.n_threads, control.progress)
    return coef, scores, results


def score_by_weights(X, weights, intercepts, int n_threads):
    """Return ``X @ weights + intercepts``, and whether all of it is finite."""
    cdef wm_scoring_call call
    kept = view_rows(X, &call.X)
    call.n_machines = len(intercepts)
    scores = np.empty((call.X.n_rows, call.n_machines))
    call.weights = doubles_of(weights, call.X.n_columns * call.n_machines)
    call.intercepts, call.scores = doubles_of(intercepts), doubles_of(scores)
    run_bound(wm_score_by_weights_with(&call), n_threads)
    return scores, call.is_finite
