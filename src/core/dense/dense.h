/* Dense linear algebra for the solvers: products, Gram matrices and factorisations, shared among threads.
 * No result depends on the number of threads.
 *
 * A square matrix of order n has the stride wm_padded(n), and room for that many rows.
 *
 *     parts.c      sharing a sum over rows among threads
 *     products.c   matrix-vector products, Gram matrices, and rows times a triangular matrix
 *     factors.c    Cholesky with a shift, and Householder LQ
 *     *.simd.c     the vector routines beneath both, declared in tables.h */
#ifndef WM_DENSE_H
#define WM_DENSE_H

#include <math.h>

#include "dense/tables.h"

/* Unlike fmin and fmax, these compile to one instruction. */
static inline double wm_lesser(double a, double b) { return a < b ? a : b; }
static inline double wm_greater(double a, double b) { return a > b ? a : b; }

/* Fills `values` with zeros, with checkpoints for Ctrl-C in case it is huge. Returns `values`. */
double *wm_clear(wm_thread *self, double *values, size_t count);
static inline double *wm_new_zeros(wm_thread *self, size_t count) {
    return wm_clear(self, WM_NEW(self, double, count), count);
}

/* The sum of `values`, by compensated summation. */
double wm_compensated_sum(const double *values, size_t count);

/* The geometric mean of the non-zero magnitudes, to within a factor of two. 1 if there are none. */
double wm_geometric_mean(const double *values, size_t count);

static inline double wm_squared_norm(wm_thread *self, const double *vector, size_t count) {
    return wm_dense(self)->dot(vector, vector, count);
}

/* Enough parts to keep a large machine busy, few enough that adding their sums is cheap. */
#define WM_MOST_PARTS 32

/* Work on `count` rows, which is cut into at most `most_parts` parts of a multiple of WM_DENSE_PAD rows. */
typedef struct {
    size_t count;
    double row_cycles; /* an estimate of the processor cycles that one row takes */
    size_t most_parts;
    void (*task)(wm_thread *self, const void *context, size_t first, size_t count, double *sum);
    const void *context;
} wm_parts;

/* Runs the task on each part, and adds the parts' sums, of a padded `size`, to `out` in order. If `size` is 0
 * there is no sum, and every part is given `out` itself. */
void wm_sum_in_parts(wm_thread *self, wm_parts parts, double *out, size_t size);

/* out[i] = rows[i] . vector, or rows[i] . rows[i] if `vector` is NULL. */
void wm_dots(wm_thread *self, const wm_rows *rows, const double *vector, double *out);

/* sum += sum_i coefficients[i] rows[i] */
void wm_accumulate(wm_thread *self, const wm_rows *rows, const double *coefficients, double *sum);

/* gram += sign sum_i multipliers[i] rows[i] rows[i]', in the upper triangle. `multipliers` may be NULL. */
void wm_add_gram(wm_thread *self, const wm_rows *rows, const double *multipliers, double sign, double *gram);

/* products[i][j] += rows[i] . rows[j], in the upper triangle. */
void wm_add_row_products(wm_thread *self, const wm_rows *rows, double *products);

/* The rows times an upper triangular matrix, in new scratch memory. */
wm_rows wm_transform(wm_thread *self, const wm_rows *rows, const double *triangle);

/* The Cholesky factor of `matrix`. If rounding has made it indefinite, shift * (|entry| + unit) is added
 * to each diagonal entry, with a shift that grows until the factorisation succeeds. Returns that shift,
 * or -1 if none below 1 succeeds. */
double wm_factor(wm_thread *self, const double *matrix, size_t order, double unit, double *factor);

/* inverse = factor^-1, where `inverse` starts as zeros. Returns sum_j A_jj (A^-1)_jj for A = `matrix`,
 * an estimate of A's condition number after scaling it to a unit diagonal. */
double wm_invert_factor(wm_thread *self, const double *matrix, const double *factor, size_t order,
                        double *inverse);

/* The Householder factorisation A = L Q, for count <= width. The rows of A are replaced by the
 * reflectors whose product is Q, and `lower` receives the lower triangle of L. */
void wm_factor_lq(wm_thread *self, double *rows, size_t count, size_t width, double *lower,
                  size_t lower_stride);

/* vector = Q' vector, for the Q of wm_factor_lq. On entry the vector is zero from entry `count` on. */
void wm_expand(wm_thread *self, const double *reflectors, size_t count, size_t width, double *vector);

#endif
