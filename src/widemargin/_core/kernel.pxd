from libc.stdint cimport int32_t, uint8_t, uint64_t

from widemargin._core.runtime cimport c_bool, wm_bound_call, wm_matrix, wm_precision


cdef extern from "widemargin/kernel.h" nogil:
    enum:
        WM_SPARE_BYTES, WM_SUBTRACTED_SHARE

    const char *wm_kernel_name(size_t kind)

    ctypedef struct wm_kernel:
        size_t kind
        int degree
        double gamma, coef0

    ctypedef struct wm_survey:
        wm_matrix matrix
        const ptrdiff_t *order
        size_t n
        const double *sample_weights
        double *centre
        double *norms
        c_bool absolute
        double mean, variance, largest_norm, typical_norm, grid_step

    ctypedef enum wm_form:
        WM_LOOKUP

    ctypedef struct wm_encoding:
        wm_form form
        wm_precision precision
        size_t n_features, row_bytes
        c_bool has_cells
        double effort

    ctypedef struct wm_encoding_call:
        const wm_survey *survey
        wm_kernel kernel
        wm_precision precision
        c_bool quantised, strict, usable
        int32_t *subtracted
        wm_encoding encoding

    ctypedef struct wm_samples:
        wm_encoding encoding
        wm_matrix matrix
        const ptrdiff_t *order
        size_t n
        char *encoded

    ctypedef struct wm_locality:
        c_bool narrow
        double constant_share

    ctypedef struct wm_locality_call:
        wm_samples samples
        wm_locality locality
        ptrdiff_t *order

    ctypedef struct wm_matrix_call:
        wm_samples rows, columns
        c_bool symmetric
        void *out

    ctypedef struct wm_symmetry_call:
        wm_matrix matrix
        double asymmetry
        size_t row, column

    ctypedef struct wm_predict_call:
        wm_samples support, queries
        const double *support_norms
        c_bool arranged, narrow
        size_t n_machines
        const ptrdiff_t *term_start
        const int32_t *term_support
        const double *term_coef
        const double *intercept
        double tol, unit, spread_multiple
        c_bool signs_matter
        double *scores
        double *spreads
        ptrdiff_t *labels
        size_t n_classes
        uint8_t *unsettled

    ctypedef struct wm_hash_call:
        wm_matrix matrix
        uint64_t *hashes

    ctypedef struct wm_copy_call:
        wm_matrix matrix
        const ptrdiff_t *rows
        size_t n
        double *out

    c_bool wm_fits_grid(const wm_survey *survey, const wm_encoding *encoding)

    wm_bound_call wm_survey_rows_with(wm_survey *call)
    wm_bound_call wm_choose_encoding_with(wm_encoding_call *call)
    wm_bound_call wm_encode_samples_with(const wm_samples *call)
    wm_bound_call wm_measure_locality_with(wm_locality_call *call)
    wm_bound_call wm_kernel_matrix_with(const wm_matrix_call *call)
    wm_bound_call wm_measure_asymmetry_with(wm_symmetry_call *call)
    wm_bound_call wm_predict_with(const wm_predict_call *call)
    wm_bound_call wm_hash_rows_with(const wm_hash_call *call)
    wm_bound_call wm_copy_rows_with(const wm_copy_call *call)


cdef class Survey:
    cdef wm_survey survey
    cdef readonly object X, order, centre, norms


cdef class Samples:
    cdef wm_samples samples
    cdef readonly Survey survey
    cdef object memory, subtracted

    cdef int view_like(self, object X, object order, wm_samples *view) except -1
