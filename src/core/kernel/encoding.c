/* Encoding rows. See encoding.h. */
#include "kernel/encoding.h"

#include <math.h>
#include <string.h>

#include "kernel/sparse.h"
#include "kernel/reader.h"

enum { MOST_ROWS_PER_TASK = 256, MOST_VALUES_PER_TASK = 1 << 22 };

/* A sum of squares in [1 / this, this] has lost nothing to underflow, and a few of them cannot overflow. */
static const double SQUARES_SPAN = 0x1p960;

bool wm_all_finite(const double *values, size_t n) {
    for (size_t j = 0; j < n; j++)
        if (!isfinite(values[j])) return false;
    return true;
}

static void write_addend(const wm_encoding *encoding, double norm, void *row) {
    const wm_kernel *kernel = &encoding->kernel;
    double addend = 0;
    if (wm_compares(kernel, WM_BY_AFFINE_PRODUCT)) addend = kernel->coef0 / 2;
    if (wm_compares(kernel, WM_BY_PRODUCT_RATIO)) addend = norm;
    if (wm_decays(kernel) && !wm_subtracts(encoding)) addend = -WM_LOG2_E * kernel->gamma * norm;
    wm_set_real(encoding->precision, row, 0, addend);
}

static void write_mask(const wm_encoding *encoding, char *row) {
    for (size_t first = 0; first < encoding->depth; first += WM_MASK_BITS) {
        uint64_t mask = 0;
        for (size_t k = first; k < wm_min(first + WM_MASK_BITS, encoding->depth); k++)
            mask |= (uint64_t)(wm_get_real(encoding->precision, row + WM_ADDEND_BYTES, k) != 0)
                    << (k - first);
        memcpy(row + wm_mask_offset(encoding) + first / 8, &mask, sizeof mask);
    }
}

static void encode_quantised(const wm_scan_table *scan, const wm_encoding *encoding, const double *values,
                             void *row) {
    if (wm_has_integer_addend(encoding)) {
        scan->quantise(encoding, values, encoding->n_features, encoding->depth, row);
        return;
    }
    write_addend(encoding, 0, row); /* the segments' addends hold the norms */
    const size_t segment_words = encoding->depth / encoding->n_segments,
                 n_words = segment_words - WM_ADDEND_WORDS;
    for (size_t p = 0, length = n_words * (size_t)scan->levels_per_word; p < encoding->n_segments; p++) {
        const size_t first = wm_min(p * length, encoding->n_features);
        scan->quantise(encoding, values + first, wm_min(length, encoding->n_features - first), n_words,
                       (int32_t *)row + WM_ADDEND_WORDS + p * segment_words);
    }
}

/* Fails if the kernel is not defined for this row, or float64 cannot compute it. */
static void check_row(wm_thread *self, const wm_kernel *kernel, const double *values, size_t n, double norm) {
    const wm_scan_table *scan = wm_scan(self);
    if (wm_compares(kernel, WM_BY_CHI2) && scan->moments(values, n, 0, 1, NULL).low < 0)
        wm_fail(self, WM_NEGATIVE, 0);
    /* Chi2 adds DBL_MIN to its denominators, which would no longer be negligible. */
    if (wm_compares(kernel, WM_BY_CHI2) && kernel->gamma > SQUARES_SPAN) wm_fail(self, WM_UNDERFLOW, 0);
    if (!wm_compares(kernel, WM_BY_PRODUCT_RATIO)) return;
    if (norm > SQUARES_SPAN) wm_fail(self, WM_OVERFLOW, 0);
    if (norm < 1 / SQUARES_SPAN && scan->norm(values, NULL, n, true) > 0) wm_fail(self, WM_UNDERFLOW, 0);
}

/* 1 / |x|, or 0 for a row of zeros. If the squares leave float64's range, the row is scaled first. */
static double inverse_length(wm_thread *self, const double *values, size_t n) {
    double squares = wm_scan(self)->norm(values, NULL, n, false);
    if (squares > 1 / SQUARES_SPAN && squares < SQUARES_SPAN) return 1 / sqrt(squares);
    const wm_moments range = wm_scan(self)->moments(values, n, 0, 1, NULL);
    const double largest = fmax(range.high, -range.low);
    if (largest == 0) return 0;
    if (largest < DBL_MIN) wm_fail(self, WM_UNDERFLOW, 0);
    squares = 0;
    for (size_t j = 0; j < n; j++) squares += (values[j] / largest) * (values[j] / largest);
    return 1 / sqrt(squares) / largest;
}

static wm_row_facts encode_row(wm_thread *self, const wm_samples *samples, wm_reader *reader, size_t place,
                               void *out) {
    const wm_encoding *encoding = &samples->encoding;
    const wm_scan_table *scan = wm_scan(self);
    const size_t row = wm_row_at(reader, place);
    if (encoding->form == WM_LOOKUP) {
        *(size_t *)out = row;
        return (wm_row_facts){0};
    }

    size_t n = samples->matrix.n_columns;
    const double *values;
    if (wm_is_sparse(encoding)) {
        wm_encoded_sparse *sparse = out;
        wm_encode_sparse(encoding, &samples->matrix, row, sparse);
        values = sparse->values;
        n = sparse->n;
    } else {
        values = wm_read_row(reader, place);
    }
    const size_t n_products = wm_is_sparse(encoding) ? n : wm_run_length(n) + n / WM_LONGEST_RUN;
    wm_row_facts facts = {scan->norm(values, encoding->centre, n, wm_has_absolute_norm(&encoding->kernel)),
                          (double)n_products, 0};
    if (!isfinite(facts.norm) && !wm_all_finite(values, n)) wm_fail(self, WM_NOT_FINITE, row);
    check_row(self, &encoding->kernel, values, n, facts.norm);

    if (encoding->form == WM_QUANTISED) {
        facts.grid_error = scan->grid_error(values, n, encoding->grid_origin, encoding->grid_step,
                                            encoding->grid_range, encoding->has_bits ? 1 : WM_HIGHEST_LEVEL);
        if (facts.grid_error <= encoding->grid_tolerance) encode_quantised(scan, encoding, values, out);
        else memset(out, 0, encoding->row_bytes);
        return facts;
    }
    const double factor =
        wm_compares(&encoding->kernel, WM_BY_ANGLE) ? inverse_length(self, values, n) : encoding->prescale;
    if (wm_is_sparse(encoding)) ((wm_encoded_sparse *)out)->factor = factor;
    else scan->encode_reals(encoding, values, factor, (char *)out + WM_ADDEND_BYTES);
    if (encoding->has_masks) write_mask(encoding, out);
    write_addend(encoding, facts.norm, out);
    return facts;
}

typedef struct {
    const wm_samples *samples;
    const int32_t *index;
    size_t first, n;
    char *out;
    wm_row_facts *facts;
    size_t rows_per_task;
} encoding_job;

static void encode_some(wm_thread *self, void *context, size_t task) {
    const encoding_job *job = context;
    const wm_samples *samples = job->samples;
    const size_t first = task * job->rows_per_task, end = wm_min(first + job->rows_per_task, job->n);
    const size_t shift = job->index ? 0 : job->first;
    wm_reader reader = wm_row_finder(&samples->matrix, samples->order, job->index);
    if (!wm_is_sparse(&samples->encoding) && samples->encoding.form != WM_LOOKUP)
        reader =
            wm_new_reader(self, &samples->matrix, samples->order, job->index, shift + first, shift + end);
    for (size_t k = first; k < end; k++) {
        const wm_row_facts facts =
            encode_row(self, samples, &reader, shift + k, job->out + k * samples->encoding.row_bytes);
        if (job->facts) job->facts[k] = facts;
    }
}

static void encode_all(wm_thread *self, encoding_job job) {
    const wm_encoding *encoding = &job.samples->encoding;
    const size_t row_cycles = 60 + (wm_is_sparse(encoding) ? encoding->depth : encoding->n_features);
    job.rows_per_task = wm_min(MOST_ROWS_PER_TASK, MOST_VALUES_PER_TASK / row_cycles + 1);
    wm_parallel_for(self, wm_ceil_div(job.n, job.rows_per_task), (double)(job.n * row_cycles), encode_some,
                    &job);
}

void wm_encode_samples(wm_thread *self, const wm_samples *samples) {
    encode_all(self, (encoding_job){.samples = samples, .n = samples->n, .out = samples->encoded});
}

const void **wm_fetch_rows(wm_thread *self, const wm_samples *samples, const int32_t *index, size_t first,
                           size_t n, wm_row_facts *facts) {
    const size_t row_bytes = samples->encoding.row_bytes;
    const void **rows = WM_NEW(self, const void *, n);
    if (samples->encoded) {
        for (size_t k = 0; k < n; k++)
            rows[k] = samples->encoded + (index ? (size_t)index[k] : first + k) * row_bytes;
        return rows;
    }
    char *out = wm_alloc(self, n, row_bytes);
    encode_all(self, (encoding_job){samples, index, first, n, out, .facts = facts});
    for (size_t k = 0; k < n; k++) rows[k] = out + k * row_bytes;
    return rows;
}
