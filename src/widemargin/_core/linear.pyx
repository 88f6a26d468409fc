"""The linear solver. See include/widemargin/linear.h."""

from libc.stdint cimport int8_t, int32_t, int64_t

from widemargin._core.runtime cimport address, c_bool, run, view_matrix, wm_matrix, wm_thread
from widemargin._core.problems cimport view_sides, wm_sides

import numpy as np


cdef extern from "widemargin/linear.h" nogil:
    enum:
        WM_LINEAR_OWN_SIDE, WM_TINY_ROWS

    ctypedef struct wm_linear_call:
        wm_matrix X
        size_t n_groups, n_problems, n_costs, norm_rank, height, factor_rank
        const ptrdiff_t *order
        const ptrdiff_t *group_start
        wm_sides sides
        const ptrdiff_t *offsets
        const double *bounds
        const ptrdiff_t *bound_set
        const double *target
        double epsilon, bias_scale, tol, seconds
        c_bool free_intercept, judge_only
        const double *mass
        int64_t max_iter, max_cg_steps
        const double *ridge
        const double *costs
        const double *first_factor
        double *path
        double *dual
        double *scores
        double *weights
        const ptrdiff_t *weight_start
        int32_t *weight_columns
        double *intercept
        double *margin
        c_bool *flat
        double *gap
        double *objective
        int64_t *n_iter
        int8_t *outcome

    void wm_linear_solve(wm_thread *self, void *call) noexcept


OWN_SIDE = WM_LINEAR_OWN_SIDE
TINY_ROWS = WM_TINY_ROWS


def solve(X, problems, offsets, control, weight_start, ridge=None, costs=None, size_t norm_rank=0,
          size_t height=0, first_factor=None, judged=None, int64_t max_cg_steps=0):
    """Returns, for each cost, the weights' columns and then the fields of `widemargin._linear.Fit`.

    The weights are flat, and None if `weight_start` is. With `judged`, that solution is only certified.
    """
    cdef wm_linear_call call
    view_matrix(X, &call.X)
    call.n_problems, call.n_groups = len(problems.sides), problems.sides.n_groups
    call.n_costs = 1 if costs is None else costs.shape[1]
    call.norm_rank, call.height = norm_rank, height
    call.factor_rank = 0 if first_factor is None else len(first_factor)
    call.epsilon = problems.epsilon
    call.free_intercept = problems.bias_scale is None
    call.bias_scale = 1.0 if call.free_intercept else problems.bias_scale
    call.tol, call.max_iter, call.seconds = control.tol, control.max_iter, control.seconds_left()
    n_rows, n_variables = problems.group_start[call.n_groups], offsets[call.n_problems]
    call.order = <ptrdiff_t *>address(problems.order, "intp", n_rows)
    call.group_start = <ptrdiff_t *>address(problems.group_start, "intp", call.n_groups + 1)
    view_sides(problems.sides, &call.sides)
    call.offsets = <ptrdiff_t *>address(offsets, "intp", call.n_problems + 1)
    call.bounds = <double *>address(problems.bounds, "float64", len(problems.bounds) * n_rows)
    call.bound_set = <ptrdiff_t *>address(problems.bound_set, "intp", call.n_problems)
    call.target = <double *>address(problems.target, "float64", n_rows)
    call.mass = <double *>address(problems.totals, "float64", call.n_problems)
    call.weight_start = <ptrdiff_t *>address(weight_start, "intp", call.n_problems + 1)
    call.max_cg_steps = max_cg_steps
    call.judge_only = judged is not None
    call.ridge = <double *>address(ridge, "float64", call.n_problems)
    call.costs = <double *>address(costs, "float64", call.n_problems * call.n_costs)

    trace = np.empty(n_variables if ridge is None else 0)
    if call.factor_rank:
        width = call.X.n_columns // height
        call.first_factor = <double *>address(first_factor, "float64", call.factor_rank * min(height, width))
        trace = np.empty((call.max_iter, call.n_problems))
    shape = (call.n_costs, call.n_problems)
    dual = np.zeros((call.n_costs, n_variables))
    weights = columns = None
    if weight_start is not None:
        weights = np.zeros((call.n_costs, weight_start[call.n_problems]))
        if call.X.row_start:
            columns = np.zeros(weights.shape, np.int32)
    intercept, margin, gap, objective = np.empty(shape), np.zeros(shape), np.empty(shape), np.empty(shape)
    n_iter, outcome, flat = np.empty(shape, np.int64), np.empty(shape, np.int8), np.empty(shape, bool)
    if judged is not None:
        dual[0], intercept[0], margin[0] = judged.coef, judged.intercept, judged.margin
        n_iter[0], outcome[0] = judged.n_iter, judged.outcome
    elif problems.start is not None:
        dual[0] = problems.start
    call.path = call.scores = <double *>address(trace, "float64", -1)
    call.dual = <double *>address(dual, "float64", -1)
    call.weights = <double *>address(weights, "float64", -1)
    call.weight_columns = <int32_t *>address(columns, "int32", -1)
    call.intercept = <double *>address(intercept, "float64", -1)
    call.margin = <double *>address(margin, "float64", -1)
    call.gap = <double *>address(gap, "float64", -1)
    call.objective = <double *>address(objective, "float64", -1)
    call.n_iter = <int64_t *>address(n_iter, "int64", -1)
    call.outcome = <int8_t *>address(outcome, "int8", -1)
    call.flat = <c_bool *>address(flat, "bool", -1)
    run(wm_linear_solve, &call, control.n_threads, control.progress)
    return [
        (None if columns is None else columns[c], dual[c], None if weights is None else weights[c], intercept[c],
         margin[c], gap[c], objective[c], n_iter[c], outcome[c], flat[c], trace)
        for c in range(call.n_costs)
    ]
