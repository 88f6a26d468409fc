"""Passes, factors and Gram matrices of the reduced machines. See include/widemargin/reduced.h."""

from widemargin._core.kernel cimport WM_LOOKUP, Samples, wm_samples
from widemargin._core.runtime cimport WM_FLOAT64, c_bool, doubles_of, indices_of, run_bound, view_matrix, wm_bound_call, wm_matrix

import numpy as np


cdef extern from "widemargin/reduced.h" nogil:
    enum:
        WM_ORDER_MULTIPLE, WM_N_TOTALS

    ctypedef struct wm_pass_call:
        wm_samples basis, rows
        size_t n_machines
        const double *coef
        const double *intercept
        double *scores
        wm_matrix targets, costs
        c_bool hinge
        double epsilon
        double *sums

    ctypedef struct wm_comparison_call:
        wm_samples basis, rows
        double *values
        ptrdiff_t *nearest

    ctypedef struct wm_basis_factor_call:
        wm_samples basis
        double least_share, seconds
        c_bool in_order
        size_t stride, rank
        double *factor
        ptrdiff_t *order
        double *diagonal
        double *remaining

    ctypedef struct wm_gram_call:
        wm_samples basis, rows
        const double *factor
        size_t stride, n_machines, order
        const double *multipliers
        double **grams
        double seconds
        c_bool finished

    ctypedef struct wm_hessian_factor_call:
        const double *matrix
        size_t order
        double *factor

    ctypedef struct wm_triangular_call:
        const double *factor
        size_t stride, order, n_vectors
        c_bool transposed
        double *vectors

    wm_bound_call wm_run_pass_with(const wm_pass_call *call)
    wm_bound_call wm_compare_with_basis_with(const wm_comparison_call *call)
    wm_bound_call wm_factor_basis_with(wm_basis_factor_call *call)
    wm_bound_call wm_feature_grams_with(wm_gram_call *call)
    wm_bound_call wm_factor_hessian_with(const wm_hessian_factor_call *call)
    wm_bound_call wm_solve_triangular_with(const wm_triangular_call *call)


def padded_order(size_t order):
    """The order of the square array that holds a factor or a Hessian of this order."""
    return (order + WM_ORDER_MULTIPLE - 1) // WM_ORDER_MULTIPLE * WM_ORDER_MULTIPLE


cdef int view_rows(Samples basis, object X, object rows, bint stored, wm_samples *view) except -1:
    """View these rows of X (None for all) under the basis's encoding. X may be dense or sparse.

    If `stored`, X holds kernel values, of which the first columns are those against the basis.
    """
    view[0] = basis.samples
    view_matrix(X, &view.matrix)
    if stored:
        view.encoding.form = WM_LOOKUP
        if view.matrix.n_columns < basis.samples.n:
            raise ValueError(f"Expected {basis.samples.n} kernel values.")
    elif view.matrix.n_columns != basis.samples.encoding.n_features:
        raise ValueError(f"Expected {basis.samples.encoding.n_features} features.")
    view.order, view.encoded = indices_of(rows), NULL
    view.n = view.matrix.n_rows if rows is None else len(rows)
    return 0


cdef const double *view_factor(object factor, Py_ssize_t order) except NULL:
    if len(factor) < order or len(factor) % WM_ORDER_MULTIPLE:
        raise ValueError(f"Expected a padded factor of order {order}.")
    return doubles_of(factor, len(factor) * len(factor))


cdef int describe_pass(wm_pass_call *call, Samples basis, X, rows, bint stored, coef, intercept) except -1:
    call.basis, call.n_machines = basis.samples, len(intercept)
    view_rows(basis, X, rows, stored, &call.rows)
    call.coef, call.intercept = doubles_of(coef, call.n_machines * call.basis.n), doubles_of(intercept)
    call.scores = call.sums = NULL
    return 0


def pass_scores(Samples basis not None, X, rows, coef, intercept, int n_threads, bint stored=False):
    """The (n_rows, n_machines) scores, in the precision of the basis's encoding."""
    cdef wm_pass_call call
    describe_pass(&call, basis, X, rows, stored, coef, intercept)
    scores = np.empty((call.rows.n, call.n_machines))
    if scores.size:
        call.scores = doubles_of(scores)
        run_bound(wm_run_pass_with(&call), n_threads)
    return scores


def pass_sums(Samples basis not None, X, rows, coef, intercept, targets, costs, epsilon, int n_threads, bint stored=False):
    """The sums of `wm_pass_call`. An `epsilon` of None stands for the hinge."""
    cdef wm_pass_call call
    describe_pass(&call, basis, X, rows, stored, coef, intercept)
    for each in (targets, costs):
        if each.shape != (call.rows.n, call.n_machines) or each.dtype != np.float64:
            raise ValueError("Expected a target and a cost for each row and machine.")
    view_matrix(targets, &call.targets)
    view_matrix(costs, &call.costs)
    call.hinge, call.epsilon = epsilon is None, epsilon or 0.0
    sums = np.empty((call.n_machines, 2, call.basis.n + WM_N_TOTALS))
    call.sums = doubles_of(sums)
    run_bound(wm_run_pass_with(&call), n_threads)
    return sums


def find_nearest(Samples basis not None, X, rows, int n_threads):
    """For each row, the basis vector with the largest kernel value, or -1 if none is positive."""
    cdef wm_comparison_call call
    call.basis = basis.samples
    view_rows(basis, X, rows, False, &call.rows)
    nearest = np.empty(call.rows.n, np.intp)
    call.values, call.nearest = NULL, indices_of(nearest)
    run_bound(wm_compare_with_basis_with(&call), n_threads)
    return nearest


def basis_values(Samples basis not None, X, int n_threads):
    """The (n_rows, n_basis) kernel values, for a basis that is encoded in float64."""
    cdef wm_comparison_call call
    if basis.samples.encoding.precision != WM_FLOAT64:
        raise ValueError("Expected a float64 encoding.")
    call.basis = basis.samples
    view_rows(basis, X, None, False, &call.rows)
    values = np.empty((call.rows.n, call.basis.n))
    if values.size:
        call.values, call.nearest = doubles_of(values), NULL
        run_bound(wm_compare_with_basis_with(&call), n_threads)
    return values


def factor_basis(Samples basis not None, double least_share, double seconds, int n_threads, bint in_order=False):
    """The factor, rank, order, diagonal and remaining values of `wm_basis_factor_call`."""
    cdef wm_basis_factor_call call
    call.basis, call.least_share, call.seconds, call.in_order = basis.samples, least_share, seconds, in_order
    n = call.basis.n
    call.stride = padded_order(n)
    factor, order = np.zeros((call.stride, call.stride)), np.empty(n, np.intp)
    diagonal, remaining = np.empty(n), np.empty(n)
    call.factor, call.order = doubles_of(factor), indices_of(order)
    call.diagonal, call.remaining = doubles_of(diagonal), doubles_of(remaining)
    run_bound(wm_factor_basis_with(&call), n_threads)
    return factor, call.rank, order, diagonal, remaining


def feature_grams(Samples basis not None, factor, X, multipliers, double seconds, int n_threads, bint stored=False):
    """A padded Gram matrix for each row of `multipliers`, or None if the time ran out."""
    cdef wm_gram_call call
    call.basis, call.seconds, call.n_machines = basis.samples, seconds, len(multipliers)
    view_rows(basis, X, None, stored, &call.rows)
    call.factor, call.stride = view_factor(factor, call.basis.n), len(factor)
    call.multipliers = doubles_of(multipliers, call.n_machines * call.rows.n)
    call.order = padded_order(call.basis.n + 1)
    grams = [np.zeros((call.order, call.order)) for _ in multipliers]
    addresses = np.array([gram.ctypes.data for gram in grams], np.uintp).view(np.intp)
    call.grams = <double **>indices_of(addresses)
    run_bound(wm_feature_grams_with(&call), n_threads)
    return grams if call.finished else None


def factor_hessian(matrix, int n_threads):
    """The upper Cholesky factor of a padded matrix, of which the upper triangle is read."""
    cdef wm_hessian_factor_call call
    call.matrix, call.order = view_factor(matrix, len(matrix)), len(matrix)
    factor = np.zeros_like(matrix)
    call.factor = doubles_of(factor)
    run_bound(wm_factor_hessian_with(&call), n_threads)
    return factor


def solve_triangular(factor, vectors, bint transposed, int n_threads):
    """R^-1 v, or R'^-1 v, for each v along the last axis. R is the factor's leading triangle."""
    cdef wm_triangular_call call
    solved = np.array(vectors, np.float64, order="C")
    if solved.size:
        call.order, call.transposed = solved.shape[solved.ndim - 1], transposed
        call.factor, call.stride = view_factor(factor, call.order), len(factor)
        call.vectors, call.n_vectors = doubles_of(solved), solved.size // call.order
        run_bound(wm_solve_triangular_with(&call), n_threads)
    return solved
