/* Gram matrices, strip by strip. See strips.h. */
#include "reduced/strips.h"

typedef struct {
    wm_precision precision;
    const void *const *rows;
    const double *scales;
    size_t n_rows, width;
    double factor, *gram;
    size_t stride;
    char *strips;
} strips_job;

static char *strip_at(const strips_job *job, size_t column) {
    return job->strips + column * job->n_rows * wm_real_size(job->precision);
}

static void copy_strip(wm_thread *self, void *context, size_t task) {
    (void)self;
    const strips_job *job = context;
    const size_t column = task * WM_WIDEST_STRIP, count = wm_min(WM_WIDEST_STRIP, job->width - column);
    for (size_t i = 0; i < job->n_rows; i++) {
        const double scale = job->scales ? job->scales[i] : 1;
        if (job->precision == WM_FLOAT32) {
            float *restrict to = (float *)strip_at(job, column) + i * WM_WIDEST_STRIP;
            const float *restrict from = (const float *)job->rows[i] + column;
            for (size_t j = 0; j < count; j++) to[j] = (float)scale * from[j];
        } else {
            double *restrict to = (double *)strip_at(job, column) + i * WM_WIDEST_STRIP;
            const double *restrict from = (const double *)job->rows[i] + column;
            for (size_t j = 0; j < count; j++) to[j] = scale * from[j];
        }
    }
}

/* The products of one strip with itself and with all later ones. */
static void multiply_later_strips(wm_thread *self, void *context, size_t task) {
    const strips_job *job = context;
    const size_t row = task * WM_WIDEST_STRIP;
    for (size_t column = row; column < job->width; column += WM_WIDEST_STRIP)
        wm_products(self, job->precision)
            ->multiply(&(wm_product){wm_min(WM_WIDEST_STRIP, job->width - row),
                                     wm_min(WM_WIDEST_STRIP, job->width - column),
                                     job->n_rows,
                                     {strip_at(job, row), 1, WM_WIDEST_STRIP},
                                     {strip_at(job, column), WM_WIDEST_STRIP},
                                     {job->gram + row * job->stride + column, job->stride},
                                     job->factor,
                                     WM_FULL});
}

void wm_add_wide_gram(wm_thread *self, wm_precision precision, const void *const *rows, const double *scales,
                      size_t n_rows, size_t width, double factor, double *gram, size_t stride) {
    const size_t mark = wm_mark(self), n_strips = wm_ceil_div(width, WM_WIDEST_STRIP);
    strips_job job = {
        precision, rows,   scales,
        n_rows,    width,  factor,
        gram,      stride, wm_alloc(self, n_strips * WM_WIDEST_STRIP * n_rows, wm_real_size(precision))};
    const double n_values = (double)(n_rows * width);
    wm_parallel_for(self, n_strips, n_values, copy_strip, &job);
    wm_parallel_for(self, n_strips, n_values * (double)width / 32, multiply_later_strips, &job);
    wm_release(self, mark);
}
