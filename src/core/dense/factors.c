/* Factorisations: Cholesky with a shift for matrices that rounding left indefinite, and Householder LQ. */
#include "dense/dense.h"

/* LQ makes this many reflectors at a time, which stay in cache while they are applied to the later rows. */
#define BLOCK_ROWS 16
/* A failed Cholesky factorisation is retried with this relative shift, and then with ever larger ones. */
#define FIRST_SHIFT (4 * DBL_EPSILON)
#define SHIFT_GROWTH 16

double wm_factor(wm_thread *self, const double *matrix, size_t order, double unit, double *factor) {
    for (double shift = 0; shift < 1; shift = wm_greater(SHIFT_GROWTH * shift, FIRST_SHIFT))
        if (wm_cholesky(self)->factor(self, matrix, order, shift, unit, factor)) return shift;
    return -1;
}

double wm_invert_factor(wm_thread *self, const double *matrix, const double *factor, size_t order,
                        double *inverse) {
    const size_t stride = wm_padded(order);
    double condition = 0;
    wm_cholesky(self)->invert(self, factor, order, inverse);
    for (size_t j = 0; j < order; j++) {
        const double *row = inverse + j * stride;
        condition += matrix[j * stride + j] * wm_squared_norm(self, row, stride);
    }
    return condition;
}

typedef struct {
    double *rows;
    size_t count, width, first, end; /* the block is rows first .. end - 1 */
} block;

/* Apply reflector j, which is zero before column j, to `count` rows. */
static void reflect_by(const wm_dense_table *dense, const double *reflectors, size_t j, size_t width,
                       double *rows, size_t count) {
    const size_t stride = wm_padded(width), start = j - j % WM_DENSE_PAD;
    dense->reflect(reflectors + j * stride + start, width - start, rows + start, stride, count);
}

static void reflect_later_rows(wm_thread *self, void *context, size_t task) {
    const block *block = context;
    const size_t stride = wm_padded(block->width), first = block->end + task * BLOCK_ROWS;
    const size_t end = wm_min(first + BLOCK_ROWS, block->count);
    for (size_t row = first; row < end; row += 4)
        for (size_t j = block->first; j < block->end; j++)
            reflect_by(wm_dense(self), block->rows, j, block->width, block->rows + row * stride,
                       wm_min(4, end - row));
}

void wm_factor_lq(wm_thread *self, double *rows, size_t count, size_t width, double *lower,
                  size_t lower_stride) {
    const wm_dense_table *dense = wm_dense(self);
    const size_t stride = wm_padded(width);
    for (size_t first = 0; first < count; first += BLOCK_ROWS) {
        const size_t end = wm_min(first + BLOCK_ROWS, count);
        for (size_t j = first; j < end; j++) {
            double *row = rows + j * stride;
            WM_COPY(lower + j * lower_stride, row, j);
            WM_SET_ZERO(row, j);
            const double norm = copysign(sqrt(dense->dot(row + j, row + j, width - j)), row[j]);
            if (!isfinite(norm)) wm_fail(self, WM_OVERFLOW, 0);
            lower[j * lower_stride + j] = -norm;
            row[j] += norm;
            /* Scale v so that the reflection is I - v v'. What remains of a linearly dependent row can be
             * small enough to underflow, and then gets v = 0. */
            const double half_square = norm * row[j];
            dense->scale(row, half_square > DBL_MIN / DBL_EPSILON ? 1 / sqrt(half_square) : 0, stride, row);
            reflect_by(dense, rows, j, width, row + stride, end - j - 1);
        }
        wm_parallel_for(self, wm_ceil_div(count - end, BLOCK_ROWS),
                        (double)((count - end) * width * BLOCK_ROWS) / 3, reflect_later_rows,
                        &(block){rows, count, width, first, end});
    }
}

void wm_expand(wm_thread *self, const double *reflectors, size_t count, size_t width, double *vector) {
    for (size_t j = count; j-- > 0;) reflect_by(wm_dense(self), reflectors, j, width, vector, 1);
}
