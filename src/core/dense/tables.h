/* The vector routines of dense/, with one table of each kind per instruction set. Matrices and vectors
 * are padded as rows.h describes. */
#ifndef WM_DENSE_TABLES_H
#define WM_DENSE_TABLES_H

#include "dense/rows.h"
#include "simd/dispatch.h"

/* Vector and matrix-vector operations (rows.simd.c). */
typedef struct {
    /* a . b, where `count` need not be padded. */
    double (*dot)(const double *a, const double *b, size_t count);
    /* to = factor * from */
    void (*scale)(const double *from, double factor, size_t count, double *to);
    /* out[i] = rows[i] . vector, or rows[i] . rows[i] if `vector` is NULL. */
    void (*dots)(const wm_rows *rows, const double *vector, double *out);
    /* Copies rows first .. first + count - 1 to `block`, row i times multipliers[i]. `multipliers` may be
     * NULL. */
    void (*gather)(const wm_rows *rows, size_t first, size_t count, const double *multipliers, double *block);
    /* Copies columns first .. first + count - 1 to the rows of `block`. `first` must be a multiple of
     * WM_DENSE_PAD. */
    void (*gather_columns)(const wm_rows *rows, size_t first, size_t count, double *block);
    /* sum += sum_i coefficients[i] rows[i] */
    void (*accumulate)(const wm_rows *rows, const double *coefficients, double *sum);
    /* A Householder reflection: each of `count` rows becomes (I - v v') row. */
    void (*reflect)(const double *v, size_t width, double *rows, size_t stride, size_t count);
} wm_dense_table;
WM_DISPATCH_F64(wm_dense)

/* The most columns that a product's register tile covers, on any instruction set. */
#define WM_WIDEST_STRIP 48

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
    /* Work to skip: b is upper triangular, or only one triangle of c is wanted. Entries of c outside
     * that triangle may change too, if they are within WM_WIDEST_STRIP columns of the diagonal. */
    enum { WM_FULL, WM_UPPER_B, WM_UPPER_C, WM_LOWER_C } shape;
} wm_product;

/* Matrix products (product.simd.c). The entries of a and b have the table's precision. */
typedef struct {
    void (*multiply)(const wm_product *product);
    void (*multiply_threaded)(wm_thread *self, const wm_product *product);

    /* Exact products of integers from 0 to 255, packed bytes_per_word to a 32-bit word. Only the float32
     * table of an instruction set with an integer dot product has them; elsewhere bytes_per_word is 0. */
    size_t bytes_per_word;
    /* Packs each bytes_per_word consecutive rows into one row of `words`, `depth` times. The rows are
     * contiguous, and their `width` is padded to whole vectors. */
    void (*pack_bytes)(const float *rows, size_t depth, size_t width, void *words, size_t stride);
    /* `multiply_threaded` for packed bytes, where a is the transpose of b. */
    void (*multiply_bytes)(wm_thread *self, const wm_product *product);
} wm_products_table;
WM_DISPATCH_INTEGER(wm_products)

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
} wm_cholesky_table;
WM_DISPATCH_F64(wm_cholesky)

#endif
