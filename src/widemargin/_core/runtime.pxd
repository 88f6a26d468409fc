from libc.stdint cimport int32_t


cdef extern from "widemargin/runtime.h" nogil:
    ctypedef bint c_bool "bool"

    ctypedef enum wm_status:
        WM_NO_MEMORY, WM_INTERRUPTED, WM_NOT_FINITE, WM_IRREGULAR, WM_OVERFLOW, WM_UNDERFLOW, WM_NEGATIVE

    ctypedef enum wm_isa:
        WM_BASELINE

    ctypedef enum wm_precision:
        WM_FLOAT32, WM_FLOAT64

    ctypedef struct wm_thread

    ctypedef enum wm_hazard:
        pass

    ctypedef struct wm_fault:
        wm_hazard hazard
        size_t start, stop, n_seen

    ctypedef struct wm_profile:
        double off_path_seconds

    ctypedef struct wm_options:
        int n_threads
        wm_isa isa
        c_bool (*poll)(void *context, size_t n_done, double gap) noexcept nogil
        void *poll_context
        void (*note_route)(const char *name) noexcept nogil
        wm_fault *fault
        size_t detail
        wm_profile *profile

    ctypedef void (*wm_entry)(wm_thread *self, void *call) noexcept nogil

    ctypedef struct wm_bound_call:
        wm_entry entry
        void *call

    c_bool wm_isa_available(wm_isa isa)
    wm_status wm_run(wm_entry entry, void *call, wm_options *options)


cdef extern from "widemargin/matrix.h" nogil:
    ctypedef enum wm_dtype:
        WM_F64

    ctypedef struct wm_matrix:
        const char *data
        wm_dtype dtype
        size_t n_rows, n_columns
        ptrdiff_t row_stride, column_stride
        const ptrdiff_t *row_start
        const int32_t *columns


cdef int run_bound(wm_bound_call bound, int n_threads, object progress=*) except -1
cdef void *address(object array, str dtype, Py_ssize_t size=*) except? NULL
cdef double *doubles_of(object array, Py_ssize_t size=*) except? NULL
cdef ptrdiff_t *indices_of(object array, Py_ssize_t size=*) except? NULL
cdef int view_matrix(object X, wm_matrix *matrix) except -1
