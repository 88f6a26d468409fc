"""Singular values, low-rank approximations and subspaces. See include/widemargin/svd.h."""

from widemargin._core.runtime cimport address, c_bool, doubles_of, indices_of, run_bound, view_matrix, wm_bound_call, wm_matrix

import numpy as np


cdef extern from "widemargin/svd.h" nogil:
    ctypedef struct wm_matrix_list:
        const wm_matrix *matrices
        size_t n_matrices
        c_bool stacked
        ptrdiff_t stride

    ctypedef struct wm_singular_values_call:
        wm_matrix_list inputs
        size_t n_values
        double *values

    ctypedef struct wm_low_rank_call:
        wm_matrix_list inputs
        size_t rank
        wm_matrix_list approximations

    ctypedef struct wm_subspaces_call:
        wm_matrix samples
        const ptrdiff_t *members
        const ptrdiff_t *class_start
        size_t n_classes, n_components
        double *bases
        double *values

    ctypedef struct wm_basis_errors_call:
        const double *bases
        size_t n_subspaces, n_components, n_features
        double *errors

    ctypedef struct wm_projection_call:
        wm_matrix queries
        const double *bases
        size_t n_subspaces, n_components
        double basis_error
        c_bool one_norm
        double *distances
        ptrdiff_t *nearest

    wm_bound_call wm_singular_values_with(const wm_singular_values_call *call)
    wm_bound_call wm_low_rank_with(const wm_low_rank_call *call)
    wm_bound_call wm_fit_subspaces_with(const wm_subspaces_call *call)
    wm_bound_call wm_basis_errors_with(const wm_basis_errors_call *call)
    wm_bound_call wm_projection_distances_with(const wm_projection_call *call)
    wm_bound_call wm_screen_subspaces_with(const wm_projection_call *call)


cdef object view_list(object matrices, wm_matrix_list *listed):
    """Point `listed` at a 3-d array or a list of matrices, and return the storage of the views.

    The caller must keep both `matrices` and that storage alive while `listed` is in use.
    """
    cdef Py_ssize_t index
    listed.n_matrices = len(matrices)
    listed.stacked = not isinstance(matrices, list)
    listed.stride = matrices.strides[0] if listed.stacked else 0
    n_views = 1 if listed.stacked else listed.n_matrices
    storage = np.empty(n_views * sizeof(wm_matrix), np.uint8)
    cdef wm_matrix *views = <wm_matrix *>address(storage, "uint8")
    for index in range(n_views):
        view_matrix(matrices[index], views + index)
    listed.matrices = views
    return storage


def singular_values(matrices, size_t n_values, int n_threads):
    """The largest singular values of each matrix, in float64."""
    cdef wm_singular_values_call call
    views = view_list(matrices, &call.inputs)
    values = np.empty((len(matrices), n_values))
    call.n_values = n_values
    call.values = doubles_of(values)
    run_bound(wm_singular_values_with(&call), n_threads)
    return values


def matrix_values(matrix, size_t n_values):
    """`singular_values` for one matrix, on one thread."""
    cdef wm_singular_values_call call
    cdef wm_matrix view
    view_matrix(matrix, &view)
    call.inputs = wm_matrix_list(&view, 1, False, 0)
    values = np.empty(n_values)
    call.n_values = n_values
    call.values = doubles_of(values)
    run_bound(wm_singular_values_with(&call), 1)
    return values


def low_rank(matrices, size_t rank, approximations, int n_threads):
    """Write the best approximations to `approximations`: C-contiguous floats of the same shapes."""
    cdef wm_low_rank_call call
    views = view_list(matrices, &call.inputs), view_list(approximations, &call.approximations)
    call.rank = rank
    run_bound(wm_low_rank_with(&call), n_threads)


def fit_subspaces(X, members, class_start, size_t n_components, int n_threads):
    """Each class's basis and singular values.

    Class c is the rows members[class_start[c]:class_start[c + 1]] of X, and must not be empty.
    """
    cdef wm_subspaces_call call
    view_matrix(X, &call.samples)
    call.n_classes, call.n_components = len(class_start) - 1, n_components
    call.members = indices_of(members, class_start[call.n_classes])
    call.class_start = indices_of(class_start)
    bases = np.zeros((call.n_classes, n_components, call.samples.n_columns))
    values = np.zeros((call.n_classes, n_components))
    call.bases = doubles_of(bases)
    call.values = doubles_of(values)
    run_bound(wm_fit_subspaces_with(&call), n_threads)
    return bases, values


def basis_errors(bases, int n_threads):
    """How far each basis is from having rows that are orthonormal or zero."""
    cdef wm_basis_errors_call call
    call.n_subspaces, call.n_components, call.n_features = bases.shape
    call.bases = doubles_of(bases)
    errors = np.empty(len(bases))
    call.errors = doubles_of(errors)
    run_bound(wm_basis_errors_with(&call), n_threads)
    return errors


cdef wm_projection_call projection_call(X, bases, double basis_error, bint one_norm) except *:
    cdef wm_projection_call call
    view_matrix(X, &call.queries)
    call.n_subspaces, call.n_components, _ = bases.shape
    size = call.n_subspaces * call.n_components * call.queries.n_columns
    call.bases = doubles_of(bases, size)
    call.basis_error, call.one_norm = basis_error, one_norm
    call.distances, call.nearest = NULL, NULL
    return call


def projection_distances(X, bases, double basis_error, bint one_norm, int n_threads):
    """The distance from each row to each subspace, in float64."""
    cdef wm_projection_call call = projection_call(X, bases, basis_error, one_norm)
    distances = np.empty((len(X), len(bases)))
    call.distances = doubles_of(distances)
    run_bound(wm_projection_distances_with(&call), n_threads)
    return distances


cdef object find_nearest(wm_projection_call call, bint screen, int n_threads):
    nearest = np.empty(call.queries.n_rows, np.intp)
    call.nearest = indices_of(nearest)
    run_bound(wm_screen_subspaces_with(&call) if screen else wm_projection_distances_with(&call), n_threads)
    return nearest


def nearest_subspaces(X, bases, double basis_error, bint one_norm, int n_threads):
    """Each row's nearest subspace, by the float64 distances."""
    return find_nearest(projection_call(X, bases, basis_error, one_norm), False, n_threads)


def screen_subspaces(X, bases, double basis_error, bint one_norm, int n_threads):
    """Each row's nearest subspace by float32 distances, or -1 where rounding could change it."""
    return find_nearest(projection_call(X, bases, basis_error, one_norm), True, n_threads)
