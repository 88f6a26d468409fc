"""From a score per pair of classes to a value per class. See include/widemargin/multiclass.h."""

from widemargin._core.runtime cimport doubles_of, run_bound, wm_bound_call

import numpy as np


cdef extern from "widemargin/multiclass.h" nogil:
    ctypedef struct wm_pairwise_call:
        size_t n_rows, n_classes
        const double *scores
        const double *a
        const double *b
        double *out

    wm_bound_call wm_combine_pairs_with(wm_pairwise_call *call)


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
