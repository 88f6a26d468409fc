/* Threaded operations on chosen rows, and the factorisations that the linear solver needs.
 * Square matrices of order n have the stride wm_padded(n), and as many rows. */
#ifndef WM_LINEAR_ALGEBRA_H
#define WM_LINEAR_ALGEBRA_H

#include <math.h>

#include "linear/kernels.h"

/* Unlike fmin and fmax, these compile to one instruction. */
static inline double wm_lesser(double a, double b) { return a < b ? a : b; }
static inline double wm_greater(double a, double b) { return a > b ? a : b; }

/* Zeros for a matrix that may be so large that filling it needs interrupting. */
double *wm_clear(wm_thread *self, double *values, size_t count);
static inline double *wm_new_zeros(wm_thread *self, size_t count) {
    return wm_clear(self, WM_NEW(self, double, count), count);
}

/* Other rows of the same matrix. */
static inline wm_rows wm_chosen(const wm_rows *rows, const ptrdiff_t *index, size_t count) {
    return (wm_rows){rows->data, rows->stride, rows->width, index, count, rows->start, rows->columns};
}

/* The first `count` rows of a dense matrix. */
static inline wm_rows wm_dense_rows(const double *data, size_t width, size_t count) {
    return (wm_rows){.data = data, .stride = wm_padded(width), .width = width, .count = count};
}

/* The values that one of the caller's rows stores on average, plus a few for the cost of reaching it. */
static inline size_t wm_row_values(const wm_matrix *X) {
    return 8 + (X->row_start ? (size_t)X->row_start[X->n_rows] / wm_max(X->n_rows, 1) : X->n_columns);
}

/* sum(values), right to the last digit or so. */
double wm_total(const double *values, size_t count);

/* out[i] = rows[i] . vector, or rows[i] . rows[i] if `vector` is NULL. */
void wm_dots(wm_thread *self, const wm_rows *rows, const double *vector, double *out);

/* sum += coefficients[i] rows[i] */
void wm_accumulate(wm_thread *self, const wm_rows *rows, const double *coefficients, double *sum);

/* The upper triangle of gram += sign weights[i] rows[i] rows[i]'. `weights` may be NULL. */
void wm_add_gram(wm_thread *self, const wm_rows *rows, const double *weights, double sign, double *gram);

/* The upper triangle of products[i][j] += rows[i] . rows[j]. */
void wm_add_row_products(wm_thread *self, const wm_rows *rows, double *products);

/* New rows: each one times an upper triangular matrix. */
wm_rows wm_transform(wm_thread *self, const wm_rows *rows, const double *triangle);

/* Cholesky's factor of the matrix, with the least shift of each diagonal entry, relative to that
 * entry plus `unit`, that rounding makes necessary. Returns the shift, or -1 if none would do. */
double wm_factor(wm_thread *self, const double *matrix, size_t order, double unit, double *factor);

/* inverse = factor^-1, where `inverse` starts as zeros. Returns by how much the factorisation can
 * have magnified rounding: the trace of the inverse of the matrix scaled to a unit diagonal. */
double wm_invert_factor(wm_thread *self, const double *matrix, const double *factor, size_t order,
                        double *inverse);

/* Householder's A = L Q, for no more rows than columns. A's rows become the reflectors that make
 * up Q. The lower triangle of L is written, with the given stride. */
void wm_factor_lq(wm_thread *self, double *rows, size_t count, size_t width, double *lower,
                  size_t lower_stride);

/* vector = Q' vector, where the vector is zero beyond the first `count` entries. */
void wm_expand(wm_thread *self, const double *reflectors, size_t count, size_t width, double *vector);

#endif
