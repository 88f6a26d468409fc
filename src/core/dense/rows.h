/* The matrices that dense/ works on: row-major doubles, seen through a selection of their rows.
 *
 * A matrix's stride, and the length of every vector used with it, is a multiple of WM_DENSE_PAD, and
 * the padding holds zeros. Vector loops therefore need no remainder handling. */
#ifndef WM_DENSE_ROWS_H
#define WM_DENSE_ROWS_H

#include "widemargin/runtime.h"

/* A cache line of doubles, and a whole number of vectors on every instruction set. */
#define WM_DENSE_PAD 8

static inline size_t wm_padded(size_t count) { return wm_round_up(count, WM_DENSE_PAD); }

/* sum += term, by Knuth's two-sum: the rounding error of the addition is added to `lost`. */
static inline void wm_add_exactly(double term, double *sum, double *lost) {
    const double next = *sum + term, taken = next - *sum;
    *lost += (*sum - (next - taken)) + (term - taken);
    *sum = next;
}

/* to += multiple * from, for arrays that need no padding and do not overlap. */
static inline void wm_add_multiple(double *restrict to, double multiple, const double *restrict from,
                                   size_t count) {
    for (size_t j = 0; j < count; j++) to[j] += multiple * from[j];
}

/* A selection of a matrix's rows. The functions of dense.h also accept sparse rows; of the vector
 * routines, only `gather` does. */
typedef struct {
    const double *data;
    size_t stride;
    size_t width;           /* columns in use */
    const ptrdiff_t *index; /* the row numbers, or NULL for rows 0 .. count - 1 */
    size_t count;
    /* If not NULL, the matrix is CSR: row r is entries start[r] .. start[r + 1] - 1 of `data` and of
     * `columns`. Columns ascend, and those from `width` on are ignored. */
    const ptrdiff_t *start;
    const int32_t *columns;
} wm_rows;

static inline ptrdiff_t wm_row_number(const wm_rows *rows, size_t i) {
    return rows->index ? rows->index[i] : (ptrdiff_t)i;
}

static inline const double *wm_row(const wm_rows *rows, size_t i) {
    return rows->data + (size_t)wm_row_number(rows, i) * rows->stride;
}

/* The stored values of one row. `columns` is NULL if the row is dense. */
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

/* Another selection from the same matrix. `index` holds row numbers of that matrix. */
static inline wm_rows wm_chosen(const wm_rows *rows, const ptrdiff_t *index, size_t count) {
    return (wm_rows){rows->data, rows->stride, rows->width, index, count, rows->start, rows->columns};
}

/* The first `count` rows of a dense matrix. */
static inline wm_rows wm_dense_rows(const double *data, size_t width, size_t count) {
    return (wm_rows){.data = data, .stride = wm_padded(width), .width = width, .count = count};
}

/* Rows first .. first + count - 1 of a selection. */
static inline wm_rows wm_row_range(const wm_rows *all, size_t first, size_t count) {
    wm_rows rows = *all;
    rows.count = count;
    if (rows.index) rows.index += first;
    else if (rows.start) rows.start += first;
    else if (rows.data) rows.data += first * rows.stride;
    return rows;
}

#endif
