"""The entry points of include/widemargin/linear.h.

Each first returns the batch's outputs: the dual coefficients, a `RESULT` record per problem, the
weights of all problems end to end, and the feature that each weight belongs to. These arrays have a
row for each value of C that is solved for. The weights are None if `weight_start` is, and their
features are None unless X is sparse.
"""

from libc.stdint cimport int32_t, int64_t

from widemargin._core.problems cimport view_problems, wm_problems, wm_result
from widemargin._core.runtime cimport address, c_bool, doubles_of, indices_of, run_bound, view_matrix, wm_bound_call, wm_matrix

import numpy as np

from widemargin._core.solver import RESULT


cdef extern from "widemargin/linear.h" nogil:
    enum:
        WM_LINEAR_OWN_SIDE, WM_TINY_ROWS

    ctypedef struct wm_linear_batch:
        wm_matrix X
        wm_problems problems
        double tol, seconds
        int64_t max_iter
        double *coef
        wm_result *results
        double *weights
        const ptrdiff_t *weight_start
        int32_t *weight_columns

    ctypedef struct wm_linear_svm_call:
        wm_linear_batch batch
        int64_t max_cg_steps
        double *scores

    ctypedef struct wm_twin_penalties:
        const double *ridge
        const double *costs
        size_t n_costs
        c_bool *flat

    ctypedef struct wm_twin_call:
        wm_linear_batch batch
        wm_twin_penalties twin
        size_t norm_rank

    ctypedef struct wm_multirank_call:
        wm_linear_batch batch
        const wm_twin_penalties *twin
        size_t height, rank
        const double *first_factor
        double *objective_path

    ctypedef struct wm_support_matrix_call:
        wm_linear_batch batch
        size_t height, n_settings
        const double *costs
        const double *nuclear

    wm_bound_call wm_solve_linear_svms_with(const wm_linear_svm_call *call)
    wm_bound_call wm_certify_linear_svms_with(const wm_linear_svm_call *call)
    wm_bound_call wm_solve_twin_planes_with(const wm_twin_call *call)
    wm_bound_call wm_solve_multirank_with(const wm_multirank_call *call)
    wm_bound_call wm_solve_support_matrix_with(const wm_support_matrix_call *call)


OWN_SIDE = WM_LINEAR_OWN_SIDE
TINY_ROWS = WM_TINY_ROWS


cdef tuple view_batch(X, problems, offsets, control, weight_start, size_t n_costs, wm_linear_batch *batch):
    """Fill in `batch`, and return the outputs that it points to."""
    view_matrix(X, &batch.X)
    view_problems(problems, offsets, &batch.problems)
    batch.tol, batch.max_iter, batch.seconds = control.tol, control.max_iter, control.seconds_left()
    cdef size_t n_problems = batch.problems.n_problems
    batch.weight_start = indices_of(weight_start, n_problems + 1)
    coef = np.zeros((n_costs, batch.problems.offsets[n_problems]))
    results = np.empty((n_costs, n_problems), RESULT)
    weights = columns = None
    if weight_start is not None:
        weights = np.zeros((n_costs, batch.weight_start[n_problems]))
        if batch.X.row_start:
            columns = np.zeros(weights.shape, np.int32)
    batch.coef = doubles_of(coef)
    batch.results = <wm_result *>address(results.view(np.uint8), "uint8")
    batch.weights = doubles_of(weights)
    batch.weight_columns = <int32_t *>address(columns, "int32")
    return coef, results, weights, columns


cdef object view_penalties(penalties, size_t n_problems, wm_twin_penalties *twin):
    """Fill in `twin`, and return the array in which the solver marks the flat planes (f = -1)."""
    twin.n_costs = penalties.costs.shape[1]
    twin.ridge = doubles_of(penalties.ridge, n_problems)
    twin.costs = doubles_of(penalties.costs, n_problems * twin.n_costs)
    flat = np.zeros((twin.n_costs, n_problems), bool)
    twin.flat = <c_bool *>address(flat, "bool")
    return flat


def solve_svms(X, problems, offsets, control, weight_start, int64_t max_cg_steps, given=None):
    """Return the batch's outputs and the scores. If a solution is `given`, only certify that."""
    cdef wm_linear_svm_call call
    outputs = view_batch(X, problems, offsets, control, weight_start, 1, &call.batch)
    scores = np.empty(offsets[len(problems.sides)])
    call.scores, call.max_cg_steps = doubles_of(scores), max_cg_steps
    cdef wm_bound_call bound = wm_solve_linear_svms_with(&call)
    if given is not None:
        call.batch.problems.start = doubles_of(given.coef, len(scores))
        for name in RESULT.names:
            outputs[1][name] = getattr(given, name)
        bound = wm_certify_linear_svms_with(&call)
    run_bound(bound, control.n_threads, control.progress)
    return outputs, scores


def solve_twin_planes(X, problems, offsets, control, weight_start, penalties, size_t norm_rank):
    """Return the batch's outputs, and which planes are flat for each cost."""
    cdef wm_twin_call call
    flat = view_penalties(penalties, len(problems.sides), &call.twin)
    outputs = view_batch(X, problems, offsets, control, weight_start, call.twin.n_costs, &call.batch)
    call.norm_rank = norm_rank
    run_bound(wm_solve_twin_planes_with(&call), control.n_threads, control.progress)
    return outputs, flat


def solve_multirank(X, problems, offsets, control, weight_start, penalties, size_t height, first_factor):
    """Return the batch's outputs, which planes are flat, and the objectives after each iteration.

    The second is None if `penalties` is.
    """
    cdef wm_multirank_call call
    cdef wm_twin_penalties twin
    outputs = view_batch(X, problems, offsets, control, weight_start, 1, &call.batch)
    flat, call.twin = None, NULL
    if penalties is not None:
        flat, call.twin = view_penalties(penalties, len(problems.sides), &twin)[0], &twin
    call.height, call.rank = height, len(first_factor)
    shorter = min(height, call.batch.X.n_columns // height)
    call.first_factor = doubles_of(first_factor, call.rank * shorter)
    path = np.empty((control.max_iter, len(problems.sides)))
    call.objective_path = doubles_of(path)
    run_bound(wm_solve_multirank_with(&call), control.n_threads, control.progress)
    return outputs, flat, path


def solve_support_matrix(X, problems, offsets, control, weight_start, size_t height, costs, nuclear):
    """Return the batch's outputs, with a row for each pair of entries of `costs` and `nuclear`."""
    cdef wm_support_matrix_call call
    call.height, call.n_settings = height, len(costs)
    call.costs, call.nuclear = doubles_of(costs), doubles_of(nuclear, call.n_settings)
    outputs = view_batch(X, problems, offsets, control, weight_start, call.n_settings, &call.batch)
    run_bound(wm_solve_support_matrix_with(&call), control.n_threads, control.progress)
    return outputs
