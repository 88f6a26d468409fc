/* Copying the caller's samples to the solver's features, directly or multiplied by a multi-rank factor. */
#include "linear/features.h"

/* The point subtracted to centre the rows is the median, column by column, of this many evenly spaced rows.
 * Unlike the mean, it needs no pass over the data, ignores outliers, and leaves integers and mostly-zero
 * columns exact. */
#define CENTRE_ROWS 7
/* A task reads about this many values. */
#define TASK_VALUES (1 << 15)
/* A matrix is projected in bands of about this many values, which stay in the first-level cache. */
#define BAND_VALUES 2048

typedef struct {
    const wm_matrix *X;
    const ptrdiff_t *samples;
    const wm_projection *projection;
    const double *centre;
    double last_column, *out;
    size_t count, n_features, task_rows, band_rows;
} filling;

/* Multiplies one sample by the factor. A band's rows are not padded, so a vector load runs into the next
 * row. With a right factor, the factor's zero padding cancels those values. With a left one, the extra
 * results are not copied out. */
static void apply_factor(wm_thread *self, const filling *job, size_t sample, double *band, double *product,
                         double *out) {
    const wm_projection *by = job->projection;
    const size_t width = by->width, stride = wm_padded(width);
    if (!by->is_right) WM_SET_ZERO(product, by->rank * stride);
    for (size_t top = 0, step = job->band_rows; top < by->height; top += step) {
        const size_t count = wm_min(step, by->height - top);
        wm_matrix part = *job->X;
        part.data += (ptrdiff_t)(top * width) * part.column_stride;
        part.n_columns = count * width;
        wm_original_rows(self)->read(&part, sample, NULL, band);
        if (!by->is_right)
            wm_products(self, WM_FLOAT64)
                ->multiply(&(wm_product){by->rank,
                                         stride,
                                         count,
                                         {by->factor + top, wm_padded(by->height), 1},
                                         {band, width},
                                         {product, stride},
                                         1,
                                         WM_FULL});
        for (size_t k = 0; by->is_right && k < by->rank; k++)
            wm_dense(self)->dots(&(wm_rows){.data = band, .stride = width, .width = width, .count = count},
                                 by->factor + k * stride, out + k * by->height + top);
    }
    for (size_t k = 0; !by->is_right && k < by->rank; k++)
        WM_COPY(out + k * width, product + k * stride, width);
    for (size_t j = 0; job->centre && j < job->n_features; j++) out[j] -= job->centre[j];
}

static void fill_rows(wm_thread *self, void *context, size_t task) {
    const filling *job = context;
    const wm_projection *by = job->projection;
    const size_t stride = wm_padded(job->n_features + 1), first = task * job->task_rows;
    double *band = by ? WM_ZEROS(self, double, job->band_rows * by->width + WM_DENSE_PAD) : NULL;
    double *product = by ? WM_NEW(self, double, by->rank *wm_padded(by->width)) : NULL;
    for (size_t i = first; i < wm_min(first + job->task_rows, job->count); i++) {
        double *row = job->out + i * stride;
        WM_SET_ZERO(row + stride - WM_DENSE_PAD, WM_DENSE_PAD);
        if (by) apply_factor(self, job, (size_t)job->samples[i], band, product, row);
        else wm_original_rows(self)->read(job->X, (size_t)job->samples[i], job->centre, row);
        row[job->n_features] = job->last_column;
    }
}

static void fill(wm_thread *self, filling *job) {
    const size_t n_values = job->X->n_columns + 1;
    job->out = WM_NEW(self, double, job->count *wm_padded(job->n_features + 1));
    job->task_rows = wm_ceil_div(TASK_VALUES, n_values);
    wm_parallel_for(self, wm_ceil_div(job->count, job->task_rows),
                    (double)job->count * (30 + (double)n_values), fill_rows, job);
}

static void find_centre(wm_thread *self, filling few, double *centre) {
    const size_t mark = wm_mark(self), stride = wm_padded(few.n_features + 1);
    ptrdiff_t samples[CENTRE_ROWS];
    for (size_t i = 0; i < CENTRE_ROWS; i++)
        samples[i] = few.samples[(2 * i + 1) * few.count / (2 * CENTRE_ROWS)];
    few.samples = samples;
    few.count = CENTRE_ROWS;
    fill(self, &few);
    /* Bubble each column's larger values down the rows, as far as the middle one. */
    for (size_t end = CENTRE_ROWS - 1; end >= CENTRE_ROWS / 2; end--)
        for (double *row = few.out; row < few.out + end * stride; row += stride)
            for (size_t j = 0; j < few.n_features; j++) {
                const double above = row[j], below = row[stride + j];
                row[j] = wm_lesser(above, below);
                row[stride + j] = wm_greater(above, below);
            }
    WM_COPY(centre, few.out + CENTRE_ROWS / 2 * stride, few.n_features);
    wm_release(self, mark);
}

wm_features wm_make_features(wm_thread *self, const wm_matrix *X, const ptrdiff_t *samples, size_t count,
                             const wm_projection *by, bool centred, double last_column) {
    const size_t n_features = by ? by->rank * (by->is_right ? by->height : by->width) : X->n_columns;
    filling job = {X, samples, by, .last_column = last_column, .count = count, .n_features = n_features};
    if (by) job.band_rows = wm_min(wm_padded(wm_ceil_div(BAND_VALUES, by->width)), by->height);
    double *centre = WM_ZEROS(self, double, n_features + 1);
    if (centred && count > 0) {
        find_centre(self, job, centre);
        job.centre = centre;
    }
    fill(self, &job);
    return (wm_features){wm_dense_rows(job.out, n_features + 1, count), centre};
}
