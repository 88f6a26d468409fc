"""The kernel solver and its cache. See smo.h and kernel.h in include/widemargin/."""

from libc.stdint cimport int64_t, uint8_t

from widemargin._core.kernel cimport Samples, wm_locality, wm_samples, wm_survey
from widemargin._core.runtime cimport address, c_bool, doubles_of, indices_of, run_bound, wm_bound_call
from widemargin._core.problems cimport view_problems, wm_problems, wm_result

import numpy as np


cdef extern from "widemargin/smo.h" nogil:
    ctypedef struct wm_cache

    ctypedef struct wm_cache_call:
        const wm_samples *samples
        const ptrdiff_t *group_start
        size_t n_groups, bytes
        c_bool reused
        wm_cache *cache

    ctypedef struct wm_source:
        const wm_samples *float32
        const wm_samples *float64
        const wm_survey *survey
        const ptrdiff_t *group_start
        size_t n_groups
        wm_cache *cache
        wm_locality locality

    ctypedef struct wm_settings:
        double tol
        c_bool shrinking
        double learning_rate
        int64_t max_iter
        double deadline
        size_t submatrix_bytes, most_members

    ctypedef struct wm_batch_call:
        wm_source source
        wm_settings settings
        wm_problems problems
        double *coef
        double *scores
        wm_result *results
        double *missing

    wm_bound_call wm_create_cache_with(wm_cache_call *call)
    void wm_free_cache(wm_cache *cache)
    wm_bound_call wm_solve_batch_with(const wm_batch_call *call)


# The layout of wm_result.
RESULT = np.dtype(
    [(name, "f8") for name in ("intercept", "margin", "gap", "objective")]
    + [(name, "i8") for name in ("n_iter", "outcome")]
)


cdef class Source:
    """The encoded samples on which problems are solved, and their cache unless `cache_bytes` is 0."""

    cdef wm_source source
    cdef object kept

    def __init__(self, Samples float32, Samples float64 not None, group_start, size_t cache_bytes, bint reused, locality, int n_threads):
        self.kept = float32, float64, group_start
        if float32 is not None:
            self.source.float32 = &float32.samples
        self.source.float64 = &float64.samples
        self.source.survey = &float64.survey.survey
        self.source.group_start = indices_of(group_start)
        self.source.n_groups = len(group_start) - 1
        self.source.locality.narrow, self.source.locality.constant_share = locality or (False, 0)
        cdef wm_cache_call call
        call.samples = self.source.float64 if float32 is None else self.source.float32
        call.group_start, call.n_groups = self.source.group_start, self.source.n_groups
        call.bytes, call.reused = cache_bytes, reused
        call.cache = NULL
        try:
            if cache_bytes:
                run_bound(wm_create_cache_with(&call), n_threads)
        finally:
            self.source.cache = call.cache

    def __dealloc__(self):
        wm_free_cache(self.source.cache)

    def solve(self, problems, control, double tol, size_t submatrix_bytes, size_t most_members, bint shrinking, double learning_rate):
        """Return b and Kb + intercept for each variable, and a `RESULT` record for each problem.

        The last item is `Solution.missing`.
        """
        cdef wm_batch_call call
        offsets = problems.offsets()
        view_problems(problems, offsets, &call.problems)
        if <size_t>len(problems.order) != self.source.float64.n or call.problems.n_groups != self.source.n_groups:
            raise ValueError("Expected problems on the samples and groups of this source.")
        n_variables = call.problems.offsets[call.problems.n_problems]
        coef, scores = np.empty(n_variables), np.empty(n_variables)
        results = np.empty(call.problems.n_problems, RESULT)
        call.source = self.source
        call.coef, call.scores = doubles_of(coef), doubles_of(scores)
        call.results = <wm_result *>address(results.view(np.uint8), "uint8")
        missing = np.full(call.problems.n_problems, problems.start_missing, np.float64)
        call.missing = doubles_of(missing)
        cdef wm_settings *settings = &call.settings
        settings.tol, settings.shrinking, settings.learning_rate = tol, shrinking, learning_rate
        settings.max_iter, settings.deadline = control.max_iter, control.seconds_left()
        settings.submatrix_bytes, settings.most_members = submatrix_bytes, most_members
        run_bound(wm_solve_batch_with(&call), control.n_threads, control.progress)
        return coef, scores, results, float(missing.max(initial=0))
