"""Surveys, encoded samples, kernel matrices and scores. See include/widemargin/kernel.h."""

from widemargin._core.runtime cimport WM_FLOAT32, WM_FLOAT64, address, doubles_of, indices_of, run_bound, view_matrix

import numpy as np

cdef dict KINDS = {}  # from a kernel's name to its number in the core
while wm_kernel_name(len(KINDS)) != NULL:
    KINDS.setdefault(wm_kernel_name(len(KINDS)).decode(), len(KINDS))
KERNEL_NAMES = tuple(KINDS)


cdef class Survey:
    """Statistics of the rows `order` of X (None for all), from which an encoding is chosen.

    Raises `NotFiniteError` if a value is not finite. If `norms` is given, X is a precomputed kernel
    matrix with that diagonal, and is not read.
    """

    def __init__(self, X, order, sample_weights, bint centred, int n_threads, norms=None, bint absolute=False):
        cdef wm_survey *survey = &self.survey
        view_matrix(X, &survey.matrix)
        survey.n = survey.matrix.n_rows if order is None else len(order)
        if survey.n >= 2**30:
            raise ValueError(f"X has {survey.n} samples; the most is {2**30 - 1}.")
        self.X, self.order = X, order
        self.norms = np.empty(survey.n) if norms is None else norms
        if centred and survey.matrix.row_start == NULL:
            self.centre = np.empty(survey.matrix.n_columns)
        survey.order, survey.absolute = indices_of(order), absolute
        survey.sample_weights = doubles_of(sample_weights, survey.n)
        survey.centre = doubles_of(self.centre)
        survey.norms = doubles_of(self.norms, survey.n)
        if norms is None:
            run_bound(wm_survey_rows_with(survey), n_threads)
        elif survey.n:
            survey.largest_norm, survey.typical_norm = np.abs(norms).max(), np.abs(norms).mean()

    @property
    def mean(self):
        return self.survey.mean

    @property
    def variance(self):
        return self.survey.variance

    @property
    def largest_norm(self):
        return self.survey.largest_norm

    def encoded(self, kernel, bint float32, bint quantised, bint strict=False):
        """The rows as `Samples` in the requested encoding, or None if it would be inaccurate.

        With `strict`, every single kernel value must be right to float32, as in a kernel matrix.
        """
        cdef wm_encoding_call call
        if kernel.name not in KINDS:
            raise ValueError(f"Unknown kernel {kernel.name!r}. The kernels are {', '.join(KINDS)}.")
        if quantised and self.survey.grid_step == 0:
            return None
        call.survey = &self.survey
        call.kernel = wm_kernel(KINDS[kernel.name], kernel.degree, kernel.gamma, kernel.coef0)
        call.precision = WM_FLOAT32 if float32 else WM_FLOAT64
        call.quantised, call.strict = quantised, strict
        subtracted = None
        if self.survey.matrix.row_start != NULL:
            subtracted = np.empty(WM_SUBTRACTED_SHARE * self.X.nnz // (self.survey.n or 1), np.int32)
        call.subtracted = <int32_t *>address(subtracted, "int32")
        run_bound(wm_choose_encoding_with(&call), 1)
        if not call.usable:
            return None
        cdef Samples result = Samples.__new__(Samples)
        result.survey, result.subtracted = self, subtracted
        result.samples.encoding, result.samples.matrix = call.encoding, self.survey.matrix
        result.samples.order, result.samples.n = self.survey.order, self.survey.n
        return result


cdef class Samples:
    """Surveyed rows under an encoding. Use them only on the instruction set that chose it."""

    @property
    def effort(self):
        """Roughly the multiply-adds that one kernel value costs."""
        return self.samples.encoding.effort

    @property
    def n_bytes(self):
        """The memory that `store` allocates."""
        return self.samples.n * self.samples.encoding.row_bytes

    def shares_grid(self, Survey other not None):
        """Whether other rows can be quantised on the grid of these quantised samples."""
        return wm_fits_grid(&other.survey, &self.samples.encoding)

    def locality(self):
        """The fields of `wm_locality`, or None if this encoding has no cells."""
        cdef wm_locality_call call = wm_locality_call(self.samples, wm_locality(False, 0), NULL)
        if not self.samples.encoding.has_cells or not self.samples.n:
            return None
        run_bound(wm_measure_locality_with(&call), 1)
        return call.locality.narrow, call.locality.constant_share

    def arrangement(self, int n_threads):
        """An order of the samples in which neighbours are next to each other. Needs a `locality`."""
        if not self.samples.encoding.has_cells or not self.samples.n:
            raise ValueError("Expected an encoding with cells.")
        order = np.empty(self.samples.n, np.intp)
        cdef wm_locality_call call = wm_locality_call(self.samples, wm_locality(False, 0), indices_of(order))
        run_bound(wm_measure_locality_with(&call), n_threads)
        return order

    def store(self, int n_threads):
        """Encode all rows now and keep them, instead of whenever they are needed. Returns self."""
        self.memory = np.empty(self.n_bytes + WM_SPARE_BYTES, np.uint8)
        self.samples.encoded = <char *>address(self.memory, "uint8")
        run_bound(wm_encode_samples_with(&self.samples), n_threads)
        return self

    cdef int view_like(self, object X, object order, wm_samples *view) except -1:
        """View the rows `order` of X under this encoding. If it is sparse, X must be too."""
        view_matrix(X, &view.matrix)
        if view.matrix.n_columns != self.samples.encoding.n_features:
            raise ValueError(f"Expected {self.samples.encoding.n_features} features.")
        if self.samples.matrix.row_start != NULL and view.matrix.row_start == NULL:
            raise ValueError("Expected sparse rows.")
        view.encoding = self.samples.encoding
        view.order = indices_of(order)
        view.n = view.matrix.n_rows if order is None else len(order)
        view.encoded = NULL
        return 0

    def matrix(self, X, int n_threads, bint transposed=False):
        """The kernel matrix of X against these samples, or its transpose.

        The encoding must be valid for X too.
        """
        cdef wm_matrix_call call
        call.rows = call.columns = self.samples
        self.view_like(X, None, &call.columns if transposed else &call.rows)
        call.symmetric = X is self.survey.X and self.survey.order is None
        dtype = "float32" if self.samples.encoding.precision == WM_FLOAT32 else "float64"
        out = np.empty((call.rows.n, call.columns.n), dtype)
        call.out = address(out, dtype)
        run_bound(wm_kernel_matrix_with(&call), n_threads)
        return out

    def predict(self, machines, X, rows, wanted, double spread_multiple, int n_threads, bint arranged=False, bint narrow=False):
        """Compute scores or labels for the `rows` of X (None for all), into the arrays of `wanted`.

        `wanted` is (scores, labels, n_classes, (tol, unit, signs_matter), spreads), as in
        `wm_predict_call`.

        Returns a flag per row, which is set if the row needs a more precise encoding.
        """
        cdef wm_predict_call call
        self.view_like(X, rows, &call.queries)
        call.support, call.support_norms = self.samples, self.survey.survey.norms
        call.n_machines = len(machines.intercept)
        call.term_start = indices_of(machines.term_start, call.n_machines + 1)
        n_terms = call.term_start[call.n_machines]
        call.term_support = <int32_t *>address(machines.term_support, "int32", n_terms)
        call.term_coef = doubles_of(machines.term_coef, n_terms)
        call.intercept = doubles_of(machines.intercept)
        scores, labels, call.n_classes, (call.tol, call.unit, call.signs_matter), spreads = wanted
        call.spread_multiple, call.arranged, call.narrow = spread_multiple, arranged, narrow
        if labels is not None and 2 * call.n_machines != call.n_classes * (call.n_classes - 1):
            raise ValueError("Expected a machine for each pair of classes.")
        n_rows = call.queries.matrix.n_rows
        call.scores = doubles_of(scores, n_rows * call.n_machines)
        call.spreads = doubles_of(spreads, n_rows * call.n_machines)
        call.labels = indices_of(labels, n_rows)
        unsettled = np.empty(call.queries.n, np.bool_)
        call.unsettled = <uint8_t *>address(unsettled, "bool")
        run_bound(wm_predict_with(&call), n_threads)
        return unsettled


def measure_asymmetry(gram, int n_threads):
    """The largest relative difference between K[i, j] and K[j, i], with that i and j."""
    cdef wm_symmetry_call call
    view_matrix(gram, &call.matrix)
    run_bound(wm_measure_asymmetry_with(&call), n_threads)
    return call.asymmetry, call.row, call.column


def hash_rows(X, int n_threads):
    """A 64-bit hash of each row's values."""
    cdef wm_hash_call call
    view_matrix(X, &call.matrix)
    hashes = np.empty(call.matrix.n_rows, np.uint64)
    call.hashes = <uint64_t *>address(hashes, "uint64")
    run_bound(wm_hash_rows_with(&call), n_threads)
    return hashes


def copy_rows(X, rows, int n_threads):
    """These rows of a dense matrix, in float64 and in row order."""
    cdef wm_copy_call call
    view_matrix(X, &call.matrix)
    if call.matrix.row_start != NULL:
        raise ValueError("Expected dense rows.")
    call.rows, call.n = indices_of(rows), len(rows)
    out = np.empty((call.n, call.matrix.n_columns))
    call.out = doubles_of(out)
    run_bound(wm_copy_rows_with(&call), n_threads)
    return out
