/* The vector kernels of dense/, with one table of each kind per instruction set. Matrices and vectors
 * are padded as rows.h describes. */
#ifndef WM_DENSE_KERNELS_H
#define WM_DENSE_KERNELS_H

#include "dense/rows.h"
#include "simd/dispatch.h"

/* Vector and matrix-vector operations (rows.simd.c). */
typedef struct {
    /* a . b, where `count` need not be padded. */
    double (*dot)(const double *a, const double *b, size_t count);
    /* to = factor * from */
    void (*scale)(const double *from, double factor, size_t count, double *to);
    /* out[i] = rows[i] . vector */
    void (*dots)(const wm_rows *rows, const double *vector, double *out);
    /* out[i] = rows[i] . rows[i] */
    void (*squares)(const wm_rows *rows, double *out);
    /* Copies rows first .. first + count - 1 to `block`, row i times weights[i]. `weights` may be NULL. */
    void (*gather)(const wm_rows *rows, size_t first, size_t count, const double *weights, double *block);
    /* Copies columns first .. first + count - 1 to the rows of `block`. `first` must be a multiple of
     * WM_DENSE_PAD. */
    void (*gather_columns)(const wm_rows *rows, size_t first, size_t count, double *block);
    /* sum += sum_i coefficients[i] rows[i] */
    void (*accumulate)(const wm_rows *rows, const double *coefficients, double *sum);
    /* A Householder reflection: each of `count` rows becomes (I - v v') row. */
    void (*reflect)(const double *v, size_t width, double *rows, size_t stride, size_t count);
} wm_dense_kernels;
WM_DISPATCH_F64(wm_dense_kernels, wm_dense)

/* The matrix product c += sign * a b, where a is m x k and b is k x n. */
typedef struct {
    size_t m, n, k; /* n is padded to whole vectors */
    struct {
        const void *data;
        size_t stride, step; /* a[i][p] is data[i * stride + p * step] */
    } a;
    struct {
        const void *data;
        size_t stride;
    } b;
    struct {
        double *data;
        size_t stride;
    } c;
    double sign;
    /* Work to skip: b is upper triangular, or only the upper triangle of c is wanted. Entries of c
     * just outside that triangle may change too. */
    enum { WM_FULL, WM_UPPER_B, WM_UPPER_C } shape;
} wm_product;

/* Matrix products (product.simd.c). The entries of a and b have the table's precision. */
typedef struct {
    void (*multiply)(const wm_product *product);
} wm_product_kernels;
WM_DISPATCH(wm_product_kernels, wm_products)

/* The Cholesky factorisation A = R'R, with R upper triangular (cholesky.simd.c). Where no stride is
 * given, it is wm_padded(order). */
typedef struct {
    /* Factors `matrix` after adding shift * (|entry| + unit) to each diagonal entry. Reads the upper
     * triangle, and `factor` may be `matrix`. Returns false if a pivot is not above rounding error. */
    bool (*factor)(wm_thread *self, const double *matrix, size_t order, double shift, double unit,
                   double *factor);
    /* out = R'^-1 vector. Destroys `vector`. */
    void (*solve_lower)(const double *factor, size_t stride, size_t order, double *vector, double *out);
    /* out = R^-1 vector. The two must not overlap. */
    void (*solve_upper)(const double *factor, size_t stride, size_t order, const double *vector, double *out);
    /* out = A^-1 vector. Destroys `vector`. */
    void (*solve)(const double *factor, size_t order, double *vector, double *out);
    /* inverse = R^-1. `inverse` must start as zeros. */
    void (*invert)(wm_thread *self, const double *factor, size_t order, double *inverse);
    /* Updates R to the factor of A without its row and column `gone`, in O(order^2). */
    void (*remove)(double *factor, size_t stride, size_t order, size_t gone);
} wm_cholesky_kernels;
WM_DISPATCH_F64(wm_cholesky_kernels, wm_cholesky)

#endif
