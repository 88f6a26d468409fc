/* Anderson acceleration (Anderson 1965; Walker and Ni 2011).
 *
 * The next iterate is sum_j a_j (x_j + r_j) over the last few steps, for the weights that add up to 1 and
 * minimise |sum_j a_j r_j|. Where r is affine, that is GMRES. Where r has kinks the extrapolation can be
 * wrong, so a point with a much larger residual than the one before is dropped for that one's plain step. */
#include "linear/anderson.h"

enum { DEPTH = WM_ANDERSON_DEPTH };

/* The ridge on the older steps' weights, relative to the newest |r|^2. It keeps the step short when the
 * residuals are nearly equal. */
#define RIDGE 1e-4
/* An extrapolated point is dropped if it multiplied |r|^2 by more than this. */
#define SETBACK 4.0

wm_anderson wm_new_anderson(wm_thread *self, size_t length) {
    const size_t size = DEPTH * wm_padded(length);
    return (wm_anderson){length, .images = WM_NEW(self, double, size),
                         .residuals = WM_NEW(self, double, size)};
}

/* The weights a, by least squares on the differences r_j - r_newest. */
static void mixing_weights(wm_thread *self, const wm_anderson *history, size_t count, size_t newest,
                           double *weights) {
    _Alignas(64) double normal[DEPTH * DEPTH] = {0}, right[DEPTH] = {0};
    const double *with_newest = history->products[newest], square = with_newest[newest];
    for (size_t j = 0; j < count; j++) {
        right[j] = square - with_newest[j];
        for (size_t k = 0; k < count; k++)
            normal[j * DEPTH + k] = history->products[j][k] - with_newest[k] + right[j];
        normal[j * DEPTH + j] += RIDGE * square;
    }
    WM_SET_ZERO(weights, DEPTH);
    if (wm_cholesky(self)->factor(self, normal, count, 0, 0, normal))
        wm_cholesky(self)->solve(normal, count, right, weights);
    weights[newest] += 1 - wm_compensated_sum(weights, count);
}

void wm_anderson_step(wm_thread *self, wm_anderson *history, const double *residual, double *point) {
    const size_t length = history->length, stride = wm_padded(length);
    const size_t before = (history->n_steps + DEPTH - 1) % DEPTH, newest = history->n_steps % DEPTH;
    if (history->n_steps > 1 &&
        wm_squared_norm(self, residual, length) > SETBACK * history->products[before][before]) {
        WM_COPY(point, history->images + before * stride, stride);
        history->n_steps = 0;
        return;
    }
    wm_add_multiple(point, 1, residual, length);
    WM_COPY(history->images + newest * stride, point, stride);
    WM_COPY(history->residuals + newest * stride, residual, stride);

    const size_t count = wm_min(++history->n_steps, DEPTH);
    const wm_rows residuals = wm_dense_rows(history->residuals, length, count);
    const wm_rows images = wm_dense_rows(history->images, length, count);
    _Alignas(64) double found[DEPTH];
    wm_dots(self, &residuals, residual, found);
    for (size_t j = 0; j < count; j++) history->products[j][newest] = history->products[newest][j] = found[j];
    mixing_weights(self, history, count, newest, found);
    wm_accumulate(self, &images, found, WM_SET_ZERO(point, stride));
}
