/* The Gram matrices of the rows' features, from which the Hessians of the machines are made.
 *
 * It would be half the work to form Z'Z from the kernel values Z, and to apply R^-1 on both sides. But Z'Z
 * has the square of K's condition number, and its rounding errors would swamp the directions in which K is
 * small. So each row is transformed first. The features then fall in size as the pivots of R do, and each
 * product is accurate relative to its own two features.
 *
 * The rows are taken in batches. All machines share a batch's features, and each sums only over the rows for
 * which its multiplier is positive. */
#include "reduced/bands.h"
#include "reduced/strips.h"

enum {
    BATCH_ROWS = 1920,
    /* The rows that are added to a Gram matrix at once: enough to hide reading and writing the matrix. */
    GRAM_DEPTH = 480,
    /* A product takes this many rows of a strip at a time, so that they stay in the first-level cache. */
    STRIP_DEPTH = 192,
    /* Back substitution leaves this many rows at a time to a scalar loop. */
    SUBSTITUTED_ROWS = 8,
};

typedef struct {
    const wm_gram_call *call;
    wm_bands bands;
    wm_precision precision;
    size_t n_strips;
    void **inverse;  /* the strips of R^-1, each down to its part of the diagonal */
    void **features; /* the rows of a batch, of `order` values each */
    size_t first, count;
} gram_job;

static size_t strip_height(const gram_job *job, size_t strip) {
    return wm_min((strip + 1) * WM_WIDEST_STRIP, job->call->basis.n);
}

/* Solves R X = I for one strip of columns. The tallest strips come first, to balance the threads. */
static void invert_strip(wm_thread *self, void *context, size_t task) {
    const gram_job *job = context;
    const size_t strip = job->n_strips - 1 - task, height = strip_height(job, strip),
                 stride = job->call->stride;
    const double *factor = job->call->factor;
    double *x = WM_ZEROS(self, double, height *WM_WIDEST_STRIP);
    for (size_t i = strip * WM_WIDEST_STRIP; i < height; i++)
        x[i * WM_WIDEST_STRIP + i % WM_WIDEST_STRIP] = 1;
    for (size_t end = height, top; end > 0; end = top) {
        top = (end - 1) / SUBSTITUTED_ROWS * SUBSTITUTED_ROWS;
        wm_products(self, WM_FLOAT64)
            ->multiply(&(wm_product){end - top,
                                     WM_WIDEST_STRIP,
                                     height - end,
                                     {factor + top * stride + end, stride, 1},
                                     {x + end * WM_WIDEST_STRIP, WM_WIDEST_STRIP},
                                     {x + top * WM_WIDEST_STRIP, WM_WIDEST_STRIP},
                                     -1,
                                     WM_FULL});
        for (size_t i = end; i-- > top;) {
            double *row = x + i * WM_WIDEST_STRIP;
            for (size_t j = i + 1; j < end; j++)
                wm_add_multiple(row, -factor[i * stride + j], x + j * WM_WIDEST_STRIP, WM_WIDEST_STRIP);
            wm_dense(self)->scale(row, 1 / factor[i * stride + i], WM_WIDEST_STRIP, row);
        }
        if (top % (64 * SUBSTITUTED_ROWS) == 0) wm_checkpoint(self);
    }
    wm_store_reals(job->precision, x, height * WM_WIDEST_STRIP, job->inverse[strip]);
}

/* The features of one band of the batch: its kernel values times R^-1. */
static void transform_band(wm_thread *self, void *context, size_t task) {
    const gram_job *job = context;
    const size_t top = task * job->bands.height, count = wm_min(job->bands.height, job->count - top);
    const size_t size = wm_real_size(job->precision);
    void **band = wm_new_band(self, &job->bands);
    double *sums = WM_NEW(self, double, count *WM_WIDEST_STRIP);
    wm_fill_band(self, &job->bands, job->first + top, count, band);
    for (size_t strip = 0; strip < job->n_strips; strip++) {
        const size_t height = strip_height(job, strip), column = strip * WM_WIDEST_STRIP;
        WM_SET_ZERO(sums, count * WM_WIDEST_STRIP);
        for (size_t k = 0; k < height; k += STRIP_DEPTH)
            wm_products(self, job->precision)
                ->multiply(
                    &(wm_product){count,
                                  WM_WIDEST_STRIP,
                                  wm_min(STRIP_DEPTH, height - k),
                                  {(char *)band[0] + k * size, job->bands.pitch, 1},
                                  {(char *)job->inverse[strip] + k * WM_WIDEST_STRIP * size, WM_WIDEST_STRIP},
                                  {sums, WM_WIDEST_STRIP},
                                  1,
                                  WM_FULL});
        for (size_t i = 0; i < count; i++)
            wm_store_reals(job->precision, sums + i * WM_WIDEST_STRIP, height - column,
                           (char *)job->features[top + i] + column * size);
        if (strip % 16 == 15) wm_checkpoint(self);
    }
}

/* Adds the batch to one machine's Gram matrix. Dividing by the largest multiplier keeps float32 in range. */
static void add_batch(wm_thread *self, const gram_job *job, size_t machine) {
    const wm_gram_call *call = job->call;
    const double *multipliers = call->multipliers + machine * call->rows.n + job->first;
    double largest = 0, scales[GRAM_DEPTH];
    const void *rows[GRAM_DEPTH];
    for (size_t i = 0; i < job->count; i++) largest = wm_greater(multipliers[i], largest);
    for (size_t i = 0; i < job->count;) {
        size_t depth = 0;
        for (; i < job->count && depth < GRAM_DEPTH; i++)
            if (multipliers[i] > 0)
                rows[depth] = job->features[i], scales[depth++] = sqrt(multipliers[i] / largest);
        if (depth)
            wm_add_wide_gram(self, job->precision, rows, scales, depth, call->order, largest,
                             call->grams[machine], call->order);
    }
}

void wm_feature_grams(wm_thread *self, wm_gram_call *call) {
    const double deadline = wm_clock() + call->seconds, n_basis = (double)call->basis.n;
    gram_job job = {call, wm_open_bands(self, &call->basis, &call->rows), call->basis.encoding.precision,
                    .n_strips = wm_ceil_div(call->basis.n, WM_WIDEST_STRIP)};
    const size_t size = wm_real_size(job.precision), n_held = wm_min(BATCH_ROWS, call->rows.n);
    job.inverse = WM_NEW(self, void *, job.n_strips);
    for (size_t strip = 0; strip < job.n_strips; strip++)
        job.inverse[strip] = wm_alloc(self, strip_height(&job, strip) * WM_WIDEST_STRIP, size);
    wm_parallel_for(self, job.n_strips, n_basis * n_basis * n_basis / 48, invert_strip, &job);

    const size_t row_bytes = call->order * size;
    job.features = wm_row_pointers(self, wm_alloc_zeros(self, n_held, row_bytes), n_held, row_bytes);
    for (size_t i = 0; i < n_held; i++) wm_set_real(job.precision, job.features[i], call->basis.n, 1);
    for (; job.first < call->rows.n && !wm_is_past(deadline); job.first += job.count) {
        job.count = wm_min(BATCH_ROWS, call->rows.n - job.first);
        wm_parallel_for(self, wm_ceil_div(job.count, job.bands.height),
                        (job.bands.row_cycles + n_basis * n_basis / 32) * (double)job.count, transform_band,
                        &job);
        for (size_t machine = 0; machine < call->n_machines; machine++) add_batch(self, &job, machine);
    }
    call->finished = job.first == call->rows.n;
}
