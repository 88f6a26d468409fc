/* One of the caller's rows in the precision of a *.simd.c file, and its products with weights.
 *
 * The weights of several machines are stored by feature, so a stored value meets all of them in one vector:
 * the lanes_* functions. For a single machine, the single_* functions work along the row. */
#ifndef WM_LOCKSTEP_ROW_VIEW_H
#define WM_LOCKSTEP_ROW_VIEW_H

#include "simd/read.h"

/* Independent sums, which hide the latency of an addition. */
#define CHAINS 4
/* A sparse row of at most this many values takes one plain loop: the exit of a second would cost more. */
#define SHORT_ROW 32
/* Rows that take less than this in all are assumed to stay in the cache. */
#define CACHED_BYTES (4 << 20)

/* Where a row's values begin, counted in rows if X is dense and in values if not, and how many it has. */
typedef struct {
    ptrdiff_t start;
    size_t count;
} row_span;

typedef struct {
    const real *values;
    const int32_t *columns; /* NULL if the row is dense */
    size_t count;
} row_view;

INLINE row_span span_of(const wm_matrix *X, size_t row) {
    if (!X->row_start) return (row_span){(ptrdiff_t)row, X->n_columns};
    return (row_span){X->row_start[row], (size_t)(X->row_start[row + 1] - X->row_start[row])};
}

INLINE const char *values_of(const wm_matrix *X, row_span span) {
    return X->data + span.start * (X->row_start ? X->column_stride : X->row_stride);
}

INLINE row_view view_row(const wm_matrix *X, row_span span, real *buffer) {
    const char *from = values_of(X, span);
    const bool is_real = X->dtype == BY_PRECISION(WM_F32, WM_F64) && X->column_stride == sizeof(real);
    const real *values =
        is_real ? (const real *)from
                : read_row(&(wm_matrix){from, X->dtype, 1, span.count, .column_stride = X->column_stride}, 0,
                           buffer);
    return (row_view){values, X->row_start ? X->columns + span.start : NULL, span.count};
}

INLINE void prefetch_row(const wm_matrix *X, row_span span) {
    if ((size_t)X->column_stride > sizeof(double)) return;
    wm_prefetch(values_of(X, span), span.count * (size_t)X->column_stride);
    if (X->row_start) wm_prefetch(X->columns + span.start, span.count * sizeof(int32_t));
}

INLINE size_t column_at(bool is_sparse, row_view row, size_t e) {
    return is_sparse ? (size_t)row.columns[e] : e;
}

/* `stride` is that of the weights. It must be 1 for a dense row. */
INLINE real single_dot(bool is_sparse, row_view row, const real *weights, size_t stride) {
    real sums[CHAINS] = {0};
    size_t e = 0;
    if (is_sparse) {
        for (; row.count > SHORT_ROW && e + CHAINS <= row.count; e += CHAINS)
            UNROLLED_FOR (size_t c = 0; c < CHAINS; c++)
                sums[c] += row.values[e + c] * weights[(size_t)row.columns[e + c] * stride];
    } else {
        vreal wide[2] = {{0}};
        for (; e + 2 * LANES <= row.count; e += 2 * LANES)
            UNROLLED_FOR (size_t c = 0; c < 2; c++)
                wide[c] = v_fma(v_load(row.values + e + c * LANES), v_load(weights + e + c * LANES), wide[c]);
        sums[1] = v_sum(wide[0] + wide[1]);
    }
    for (; e < row.count; e++) sums[0] += row.values[e] * weights[column_at(is_sparse, row, e) * stride];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

INLINE void single_add(bool is_sparse, row_view row, real factor, real *restrict weights) {
    _Pragma("GCC unroll 4") for (size_t e = 0; e < row.count; e++) weights[column_at(is_sparse, row, e)] +=
        factor * row.values[e];
}

INLINE vreal lanes_dot(bool is_sparse, row_view row, const real *weights, size_t stride) {
    vreal sums[CHAINS] = {{0}};
    size_t e = 0;
    for (; e + CHAINS <= row.count; e += CHAINS)
        UNROLLED_FOR (size_t c = 0; c < CHAINS; c++)
            sums[c] = v_fma(v_splat(row.values[e + c]),
                            v_load(weights + column_at(is_sparse, row, e + c) * stride), sums[c]);
    for (; e < row.count; e++)
        sums[0] =
            v_fma(v_splat(row.values[e]), v_load(weights + column_at(is_sparse, row, e) * stride), sums[0]);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

INLINE void lanes_add(bool is_sparse, row_view row, vreal factors, real *restrict weights, size_t stride) {
    _Pragma("GCC unroll 4") for (size_t e = 0; e < row.count; e++) {
        real *to = weights + column_at(is_sparse, row, e) * stride;
        v_store(to, v_fma(v_splat(row.values[e]), factors, v_load(to)));
    }
}

#endif
