/* The linear solver's vector kernels: one table per instruction set, from linear/kernels.simd.c.
 *
 * Every matrix here is row-major doubles. Its stride, and the length of every vector beside it,
 * is a multiple of WM_LINEAR_PAD with zeros in the padding, so that no loop has a ragged end. */
#ifndef WM_LINEAR_KERNELS_H
#define WM_LINEAR_KERNELS_H

#include "simd/dispatch.h"
#include "widemargin/matrix.h"

/* A cache line of doubles, and a whole number of vectors on every instruction set. */
#define WM_LINEAR_PAD 8

/* How many of the caller's rows are read at a time for a certificate's sums. */
#define WM_TERM_ROWS 4

static inline size_t wm_padded(size_t count) { return wm_round_up(count, WM_LINEAR_PAD); }

/* Chosen rows of a matrix. Only the operations of algebra.h, and `gather`, take sparse ones. */
typedef struct {
    const double *data;
    size_t stride;
    size_t width;           /* columns in use */
    const ptrdiff_t *index; /* NULL for the first `count` rows */
    size_t count;
    /* If not NULL, the rows are compressed: row r is entries start[r] .. start[r + 1] of `data` and of
     * `columns`, which ascend. */
    const ptrdiff_t *start;
    const int32_t *columns;
} wm_rows;

static inline ptrdiff_t wm_row_number(const wm_rows *rows, size_t i) {
    return rows->index ? rows->index[i] : (ptrdiff_t)i;
}

static inline const double *wm_row(const wm_rows *rows, size_t i) {
    return rows->data + (size_t)wm_row_number(rows, i) * rows->stride;
}

/* The stored values of one row. A dense one has no `columns`. */
typedef struct {
    const double *values;
    const int32_t *columns;
    size_t count;
} wm_entries;

static inline wm_entries wm_sparse_row(const wm_rows *rows, size_t i) {
    const ptrdiff_t *start = rows->start + wm_row_number(rows, i);
    wm_entries row = {rows->data + start[0], rows->columns + start[0], (size_t)(start[1] - start[0])};
    while (row.count > 0 && (size_t)row.columns[row.count - 1] >= rows->width) row.count--;
    return row;
}

static inline wm_entries wm_entries_of(const wm_rows *rows, size_t i) {
    return rows->start ? wm_sparse_row(rows, i) : (wm_entries){wm_row(rows, i), NULL, rows->width};
}

static inline size_t wm_column(const wm_entries *row, size_t k) {
    return row->columns ? (size_t)row->columns[k] : k;
}

/* Rows of the caller's matrix, with their own type and origin. */
typedef struct {
    const wm_matrix *X;
    const ptrdiff_t *samples;
    size_t count;
} wm_originals;

/* c += sign * a b, where a is m x k and b is k x n. */
typedef struct {
    size_t m, n, k; /* n is padded */
    struct {
        const double *data;
        size_t stride, step; /* a[i][p] is data[i * stride + p * step] */
    } a;
    struct {
        const double *data;
        size_t stride;
    } b;
    struct {
        double *data;
        size_t stride;
    } c;
    double sign;
    /* b may be upper triangular, or only the upper triangle of c may be wanted. */
    enum { WM_FULL, WM_UPPER_B, WM_UPPER_C } shape;
} wm_product;

/* Dual variables along a Newton direction:
 * b(s) = clip(v - clip(v, dead_start, dead_start + dead_width), lower, upper), for
 * v = unclipped - s change. The dead zone is the epsilon tube. It lies to one side of zero, so that
 * a small b on the other side is not the difference of two large numbers. */
typedef struct {
    size_t count;
    double *unclipped, *change, *lower, *upper;
    double *dual;  /* b(0) */
    double *trial; /* receives b(s) */
    double *dead_start, dead_width;
    double *centre;
    double travel, largest_move; /* |b - centre|^2 and max |b - centre|, set by `advance` */
} wm_ray;

/* The optimality of every row, whose bounds are `cost` times those given. Needs no padding in the
 * arrays that it only reads. */
typedef struct {
    size_t count;
    const double *target, *lower, *upper, *dual;
    double cost, epsilon;
    double *gain;     /* holds x.w; receives how fast the objective falls if b moves, often < 0 */
    double *residual; /* updated to target - x.w */
    double *drift;    /* receives the size of that update */
    double violation, total_drift; /* the largest gain, and the sum of the drifts */
    double mass;                   /* |b|_1 */
    double total;                  /* sum(b), right to the last digit or so */
    double slack;                  /* the hinge's part of the duality gap */
} wm_optimality;

typedef struct {
    /* out = row i of the caller's matrix, less `centre` if there is one. Writes no padding. */
    void (*read)(const wm_matrix *matrix, size_t i, const double *centre, double *out);
    /* a . b, where `count` need not be padded. */
    double (*dot)(const double *a, const double *b, size_t count);
    /* to = factor * from */
    void (*scale)(const double *from, double factor, size_t count, double *to);
    /* out[i] = rows[i] . vector */
    void (*dots)(const wm_rows *rows, const double *vector, double *out);
    /* out[i] = rows[i] . rows[i] */
    void (*squares)(const wm_rows *rows, double *out);
    /* Copy `count` rows from row `first` on, each times weights[its number] unless that is NULL. */
    void (*gather)(const wm_rows *rows, size_t first, size_t count, const double *weights, double *block);
    /* Copy `count` columns from column `first` on, which is a multiple of the padding, as rows. */
    void (*gather_columns)(const wm_rows *rows, size_t first, size_t count, double *block);
    /* sum += coefficients[i] rows[i] */
    void (*accumulate)(const wm_rows *rows, const double *coefficients, double *sum);
    void (*multiply)(const wm_product *product);
    /* factor = R, where R'R is the matrix with shift * (|entry| + unit) added along its diagonal.
     * Reads the upper triangle. False if that is not positive definite to working precision. */
    bool (*cholesky)(wm_thread *self, const double *matrix, size_t order, double shift, double unit,
                     double *factor);
    /* out = (R'R)^-1 vector; `vector` is used up. */
    void (*solve)(const double *factor, size_t order, double *vector, double *out);
    /* inverse = R^-1; `inverse` starts as zeros. */
    void (*invert)(wm_thread *self, const double *factor, size_t order, double *inverse);
    /* Each of `count` rows becomes (I - v v') row. */
    void (*reflect)(const double *v, size_t width, double *rows, size_t stride, size_t count);
    /* Set ray->trial for `step`. Returns change . (trial - dual), and in `curvature` the sum of
     * change^2 over the variables that are strictly inside an interval. */
    double (*probe)(const wm_ray *ray, double step, double *curvature);
    /* Take `step` in ray->unclipped, and list the variables whose trial differs from their dual. */
    size_t (*advance)(wm_ray *ray, double step, ptrdiff_t *changed);
    void (*survey)(wm_optimality *survey);
    /* sum + lost += dual[i] rows[i], to within 2 eps of size += |dual[i] rows[i]|. `buffer` has room
     * for WM_TERM_ROWS dense rows. */
    void (*add_terms)(const wm_originals *rows, const double *dual, double *buffer, double *sum, double *lost,
                      double *size);
    /* out[i] = target[i] - rows[i] . weights - intercept, to within `accuracy` or the rounding of the
     * result. */
    void (*residuals)(const wm_originals *rows, const double *target, const double *weights, double intercept,
                      double accuracy, double *buffer, double *out);
} wm_linear_kernels;

WM_DISPATCH_F64(wm_linear_kernels, wm_linear)

#endif
