"""The kernel solver, its cache, and Platt's sigmoid. See include/widemargin/smo.h."""

from libc.stdint cimport int64_t

from widemargin._core.kernel cimport Samples, wm_samples, wm_survey
from widemargin._core.runtime cimport address, c_bool, run, wm_thread
from widemargin._core.problems cimport view_sides, wm_result, wm_sides

import numpy as np


cdef extern from "widemargin/multiclass.h":
    pass


cdef extern from "widemargin/smo.h" nogil:
    ctypedef struct wm_cache

    ctypedef struct wm_cache_call:
        const wm_samples *samples
        const ptrdiff_t *group_start
        size_t n_groups, bytes
        c_bool reused
        wm_cache *cache

    ctypedef struct wm_source:
        const wm_samples *narrow
        const wm_samples *exact
        const wm_survey *survey
        const ptrdiff_t *group_start
        size_t n_groups
        wm_cache *cache

    ctypedef enum wm_equality:
        WM_NO_EQUALITY, WM_FIXED_SUM, WM_FIXED_PARTS

    ctypedef struct wm_settings:
        double tol, epsilon, bias_scale
        wm_equality equality
        c_bool shrinking, relative_to_margin, intercept_at_edge
        double learning_rate
        int64_t max_iter
        double deadline
        size_t tile_bytes

    ctypedef struct wm_batch_call:
        wm_source source
        wm_settings settings
        size_t n_problems
        wm_sides sides
        const double *bounds
        const double *target
        const double *mass
        const double *start
        const double *start_products
        const ptrdiff_t *bound_set
        const ptrdiff_t *offsets
        double *coef
        double *scores
        wm_result *results

    ctypedef struct wm_sigmoid_call:
        size_t n_machines
        const ptrdiff_t *offsets
        const double *scores
        const double *signed_weights
        double *slopes
        double *intercepts

    void wm_create_cache(wm_thread *self, void *call) noexcept
    void wm_free_cache(wm_cache *cache)
    void wm_solve_batch(wm_thread *self, void *call) noexcept
    void wm_fit_sigmoids(wm_thread *self, void *call) noexcept


RESULT = np.dtype(
    [(name, "f8") for name in ("intercept", "margin", "gap", "objective")]
    + [(name, "i8") for name in ("n_iter", "outcome")]
)


cdef class Source:
    """Kernel rows among grouped samples, with a cache of `cache_bytes` unless that is zero."""

    cdef wm_source source
    cdef object kept

    def __init__(self, Samples narrow, Samples exact not None, group_start, size_t cache_bytes, bint reused, int n_threads):
        self.kept = narrow, exact, group_start
        if narrow is not None:
            self.source.narrow = &narrow.samples
        self.source.exact = &exact.samples
        self.source.survey = &exact.survey.survey
        self.source.group_start = <ptrdiff_t *>address(group_start, "intp", -1)
        self.source.n_groups = len(group_start) - 1
        cdef wm_cache_call call
        call.samples = self.source.exact if narrow is None else self.source.narrow
        call.group_start, call.n_groups = self.source.group_start, self.source.n_groups
        call.bytes, call.reused = cache_bytes, reused
        call.cache = NULL
        try:
            if cache_bytes:
                run(wm_create_cache, &call, n_threads)
        finally:
            self.source.cache = call.cache

    def __dealloc__(self):
        wm_free_cache(self.source.cache)

    def solve(self, problems, control, double tol, size_t tile_bytes, bint shrinking, double learning_rate):
        """Return the coefficients, the scores and a record per problem."""
        cdef wm_batch_call call
        cdef Py_ssize_t n = self.source.exact.n, n_problems = len(problems.sides)
        offsets = problems.offsets()
        cdef Py_ssize_t n_variables = offsets[n_problems]
        coef, scores, results = np.empty(n_variables), np.empty(n_variables), np.empty(n_problems, RESULT)

        call.source, call.n_problems = self.source, n_problems
        view_sides(problems.sides, &call.sides)
        call.bounds = <double *>address(problems.bounds, "float64", len(problems.bounds) * n)
        call.bound_set = <ptrdiff_t *>address(problems.bound_set, "intp", n_problems)
        call.target = <double *>address(problems.target, "float64", n)
        call.mass = <double *>address(problems.totals, "float64", n_problems)
        call.start = <double *>address(problems.start, "float64", n_variables)
        call.start_products = <double *>address(problems.start_products, "float64", n_variables)
        call.offsets = <ptrdiff_t *>address(offsets, "intp", -1)
        call.coef, call.scores = <double *>address(coef, "float64", -1), <double *>address(scores, "float64", -1)
        call.results = <wm_result *>address(results.view(np.uint8), "uint8", -1)

        # With a mass, one group of one sign is a one-class machine, and several are a nu-classifier.
        cdef bint nu = call.mass != NULL, one_class = nu and self.source.n_groups == 1 and call.sides.signs[0] == 1
        cdef bint anchored = problems.bias_scale is not None
        call.settings = wm_settings(
            tol=tol,
            epsilon=problems.epsilon,
            bias_scale=problems.bias_scale if anchored else 0.0,
            equality=WM_NO_EQUALITY if anchored else WM_FIXED_PARTS if nu and not one_class else WM_FIXED_SUM,
            shrinking=shrinking,
            relative_to_margin=nu and self.source.n_groups > 1,
            intercept_at_edge=one_class,
            learning_rate=learning_rate,
            max_iter=control.max_iter,
            deadline=control.seconds_left(),
            tile_bytes=tile_bytes,
        )
        run(wm_solve_batch, &call, control.n_threads, control.progress)
        return coef, scores, results


def fit_sigmoids(offsets, scores, signed_weights, int n_threads):
    """Each machine's slope and intercept."""
    cdef wm_sigmoid_call call
    call.n_machines = len(offsets) - 1
    slopes, intercepts = np.empty(call.n_machines), np.empty(call.n_machines)
    call.offsets = <ptrdiff_t *>address(offsets, "intp", -1)
    call.scores = <double *>address(scores, "float64", call.offsets[call.n_machines])
    call.signed_weights = <double *>address(signed_weights, "float64", call.offsets[call.n_machines])
    call.slopes, call.intercepts = <double *>address(slopes, "float64", -1), <double *>address(intercepts, "float64", -1)
    run(wm_fit_sigmoids, &call, n_threads)
    return slopes, intercepts
