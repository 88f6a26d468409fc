"""What every compiled module shares: the instruction set, array views, and running a call."""

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_CheckSignals
from libc.stdlib cimport getenv

import threading
from contextlib import contextmanager
from time import perf_counter

import numpy as np


cdef extern from *:
    """
    /* threadpoolctl tells this library from others of the same file name by this symbol. */
    Py_EXPORTED_SYMBOL void widemargin_runtime(void) {}
    """


cdef extern from "widemargin/problems.h":
    enum:
        WM_TINY_FIT


# A fit on at most this many samples is solved almost to machine precision, whatever its tolerance.
TINY_FIT = WM_TINY_FIT


class Cancellation(threading.local):
    """Once a thread's event is set, its calls into the core raise KeyboardInterrupt.

    It is not a context variable, since without the GIL every new thread would inherit that for life.
    """

    event = None


CANCELLED = Cancellation()

cdef tuple HAZARDS = ("allocation", "thread", "checkpoint")  # in the order of wm_hazard

cdef tuple ISA_NAMES = ("baseline", "avx2", "avxvnni", "avx512bw", "avx512", "neon")  # in the order of wm_isa
DTYPES = tuple(map(np.dtype, "f8 f4 u1 i1 u2 i2 u4 i4 u8 i8".split()))  # in the order of wm_dtype
cdef dict DTYPE_CODES = {dtype: code for code, dtype in enumerate(DTYPES)}
cdef wm_isa chosen_isa = WM_BASELINE
cdef set routes_taken = None  # a set only while a test is recording
cdef Fault arranged_fault = None
cdef Profile open_profile = None


class NotFiniteError(ValueError):
    """The core met NaN or infinity in row ``sample`` of X."""

    def __init__(self, sample):
        super().__init__(sample)
        self.sample = sample

    def __str__(self):
        return f"Input X contains NaN or infinity, in sample {self.sample}."


class NegativeValueError(ValueError):
    """The chi2 kernel was given a negative value."""

    def __str__(self):
        return "Negative values in data passed to the chi2 kernel, which compares histograms."


class IrregularRowError(ValueError):
    """A row of a sparse matrix repeats a column, or has one that lies outside the matrix."""


cdef class Fault:
    """Fault injection: within this context, occurrences `start` to `stop - 1` of a hazard fail.

    The hazard is an "allocation" or a "thread", which is refused, or a "checkpoint", which
    interrupts the call. Occurrences are numbered from 0 across all calls and threads. Every loop
    runs in parallel within the context, however little work it has.
    """

    cdef wm_fault fault

    def __init__(self, str hazard, size_t start, size_t stop):
        self.fault = wm_fault(<wm_hazard><int>HAZARDS.index(hazard), start, stop, 0)

    @property
    def n_seen(self):
        """How often the hazard has occurred. Read it when no call is running."""
        return self.fault.n_seen

    def __enter__(self):
        global arranged_fault
        arranged_fault = self
        return self

    def __exit__(self, *exception):
        global arranged_fault
        arranged_fault = None


cdef class Profile:
    """Within this context, the core runs on the calling thread, and times the tasks of its loops.

    Afterwards `work` is the seconds that the context took, and `critical_path` the seconds that it
    would take on unlimited cores, memory bandwidth aside. Call the core from one thread only, and
    ask it for the number of threads that the prediction is for.
    """

    cdef wm_profile profile
    cdef readonly double work, critical_path

    def __enter__(self):
        global open_profile
        open_profile = self
        self.profile.off_path_seconds, self.work = 0, -perf_counter()
        return self

    def __exit__(self, *exception):
        global open_profile
        open_profile = None
        self.work += perf_counter()
        self.critical_path = self.work - self.profile.off_path_seconds


cdef bytes variable(const char *name):
    cdef const char *value = getenv(name)
    return b"" if value == NULL else value


def thread_variables():
    """The values of OMP_NUM_THREADS and LOKY_MAX_CPU_COUNT, read faster than `os.environ` can."""
    return variable("OMP_NUM_THREADS"), variable("LOKY_MAX_CPU_COUNT")


def instruction_sets():
    """The instruction sets that this machine can run, slowest first."""
    return [name for isa, name in enumerate(ISA_NAMES) if wm_isa_available(<wm_isa><int>isa)]


def instruction_set():
    """The instruction set in use."""
    return ISA_NAMES[<int>chosen_isa]


def use_instruction_set(name):
    """Use the named instruction set, or the best one below it that this machine can run."""
    global chosen_isa
    if name not in ISA_NAMES:
        raise ValueError(f"WIDEMARGIN_SIMD must be one of {', '.join(ISA_NAMES)}; got {name!r}.")
    allowed = ISA_NAMES[: ISA_NAMES.index(name) + 1]
    usable = [each for each in instruction_sets() if each in allowed]
    chosen_isa = <wm_isa><int>ISA_NAMES.index(usable.pop())


@contextmanager
def recording_routes():
    """Yield a set that collects the names of the routes (code paths) that any thread takes."""
    global routes_taken
    routes_taken = set()
    try:
        yield routes_taken
    finally:
        routes_taken = None


def note_route(name):
    """Record that a route is being taken, if `recording_routes` is active."""
    if routes_taken is not None:
        routes_taken.add(name)


cdef void note_core_route(const char *name) noexcept with gil:
    note_route(name.decode())


cdef int stop_if_cancelled() except -1:
    event = CANCELLED.event
    if event is not None and event.is_set():
        raise KeyboardInterrupt
    return 0


cdef c_bool poll(void *context, size_t n_done, double gap) noexcept with gil:
    state = <list>context
    try:
        PyErr_CheckSignals()
        stop_if_cancelled()
        if state[0] is not None:
            state[0](n_done, gap)
    except BaseException as error:
        state[1] = error
        return True
    return False


cdef int run_bound(wm_bound_call bound, int n_threads, object progress=None) except -1:
    """Run an entry point without the GIL, calling progress(n_done, gap) now and then."""
    stop_if_cancelled()  # a short call ends before its first poll
    cdef list state = [progress, None]
    cdef wm_options options = wm_options(max(n_threads, 1), chosen_isa, poll, <void *>state, NULL, NULL, 0, NULL)
    if routes_taken is not None:
        options.note_route = note_core_route
    cdef Fault fault = arranged_fault  # a reference, since this call may outlast the test's block
    if fault is not None:
        options.fault = &fault.fault
    cdef Profile profile = open_profile
    if profile is not None:
        options.profile = &profile.profile
    cdef wm_status status
    with nogil:
        status = wm_run(bound.entry, bound.call, &options)
    if state[1] is not None:
        raise state.pop()
    if status == WM_INTERRUPTED:
        raise KeyboardInterrupt
    if status == WM_NO_MEMORY:
        megabytes = max(options.detail / 2.0**20, 1.0)
        raise MemoryError(f"Could not allocate {megabytes:,.0f} MB of working memory.")
    if status == WM_NOT_FINITE:
        raise NotFiniteError(options.detail)
    if status == WM_IRREGULAR:
        raise IrregularRowError(f"X is not a valid sparse matrix: see sample {options.detail}.")
    if status == WM_OVERFLOW:
        raise ValueError(
            "The computation overflows float64: X or the parameters are too large. "
            "Scale X, or lower C or the kernel's parameters."
        )
    if status == WM_UNDERFLOW:
        raise ValueError("The length of a row of X underflows float64. Scale X.")
    if status == WM_NEGATIVE:
        raise NegativeValueError
    return 0


cdef void *address(object array, str dtype, Py_ssize_t size=-1) except? NULL:
    """The memory of a C-contiguous array of this type and size (-1 for any), or NULL for None.

    The caller keeps the array alive.
    """
    cdef Py_buffer view
    if array is None:
        return NULL
    if array.dtype != dtype or (size >= 0 and array.size != size):
        raise ValueError(f"Expected {size} values of {dtype}; got {array.size} of {array.dtype}.")
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
    cdef void *memory = view.buf
    PyBuffer_Release(&view)
    return memory


cdef double *doubles_of(object array, Py_ssize_t size=-1) except? NULL:
    return <double *>address(array, "float64", size)


cdef ptrdiff_t *indices_of(object array, Py_ssize_t size=-1) except? NULL:
    return <ptrdiff_t *>address(array, "intp", size)


cdef int view_matrix(object X, wm_matrix *matrix) except -1:
    """View a two-dimensional array, or a CSR array from `check_matrix`, that the caller keeps alive."""
    cdef Py_buffer view
    matrix.n_rows, matrix.n_columns = X.shape
    matrix.row_start, matrix.columns = NULL, NULL
    if isinstance(X, np.ndarray):
        matrix.dtype = DTYPE_CODES[X.dtype]
        PyObject_GetBuffer(X, &view, PyBUF_STRIDES)
        matrix.data = <const char *>view.buf
        matrix.row_stride, matrix.column_stride = view.strides[0], view.strides[1]
        PyBuffer_Release(&view)
    else:
        matrix.dtype = WM_F64
        matrix.row_stride = matrix.column_stride = 0
        matrix.data = <const char *>address(X.data, "float64")
        matrix.row_start = indices_of(X.indptr, matrix.n_rows + 1)
        matrix.columns = <const int32_t *>address(X.indices, "int32", X.data.size)
    return 0
