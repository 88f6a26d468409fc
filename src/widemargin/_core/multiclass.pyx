"""Platt's sigmoids, and a value per class from a score per pair. See include/widemargin/multiclass.h."""

from widemargin._core.runtime cimport doubles_of, indices_of, run_bound, wm_bound_call

import numpy as np


cdef extern from "widemargin/multiclass.h" nogil:
    ctypedef struct wm_pairwise_call:
        size_t n_rows, n_classes
        const double *scores
        const double *a
        const double *b
        double *out

    wm_bound_call wm_combine_pairs_with(wm_pairwise_call *call)

    ctypedef struct wm_sigmoid_call:
        size_t n_machines
        const ptrdiff_t *offsets
        const double *scores
        const double *signed_weights
        double *slopes
        double *intercepts

    wm_bound_call wm_fit_sigmoids_with(wm_sigmoid_call *call)


def combine_pairs(scores, Py_ssize_t n_classes, int n_threads, sigmoids=None):
    """A value per class: its votes, or its probability if LIBSVM's sigmoids (A, B) are given."""
    cdef wm_pairwise_call call
    cdef Py_ssize_t n_rows = len(scores), n_pairs = n_classes * (n_classes - 1) // 2
    scores, out = np.ascontiguousarray(scores), np.empty((n_rows, n_classes))
    call.n_rows, call.n_classes = n_rows, n_classes
    call.scores = doubles_of(scores, n_rows * n_pairs)
    a, b = (None, None) if sigmoids is None else map(np.ascontiguousarray, sigmoids)
    call.a, call.b = doubles_of(a, n_pairs), doubles_of(b, n_pairs)
    call.out = doubles_of(out)
    run_bound(wm_combine_pairs_with(&call), n_threads)
    return out


def fit_sigmoids(offsets, scores, signed_weights, int n_threads):
    """The slope and intercept of Platt's sigmoid for each machine. See `wm_sigmoid_call`."""
    cdef wm_sigmoid_call call
    call.n_machines = len(offsets) - 1
    slopes, intercepts = np.empty(call.n_machines), np.empty(call.n_machines)
    call.offsets = indices_of(offsets)
    call.scores = doubles_of(scores, call.offsets[call.n_machines])
    call.signed_weights = doubles_of(signed_weights, call.offsets[call.n_machines])
    call.slopes, call.intercepts = doubles_of(slopes), doubles_of(intercepts)
    run_bound(wm_fit_sigmoids_with(&call), n_threads)
    return slopes, intercepts
