/* Views of the caller's matrices that can be transposed, sliced and scaled without a copy. */
#ifndef WM_SVD_VIEW_H
#define WM_SVD_VIEW_H

#include <math.h>
#include <stdlib.h>

#include "widemargin/svd.h"

/* Position i lies `stride` times i bytes along, or times indices[i] if there are indices.
 * At most one axis of a view has them. */
typedef struct {
    size_t size;
    ptrdiff_t stride;
    const ptrdiff_t *indices;
} svd_axis;

typedef struct {
    const char *data;
    wm_dtype dtype;
    svd_axis rows, columns;
    double scale; /* multiplies every entry that is read */
} svd_view;

static inline ptrdiff_t axis_offset(svd_axis axis, size_t i) {
    return axis.stride * (axis.indices ? axis.indices[i] : (ptrdiff_t)i);
}

static inline svd_view view_of(const wm_matrix *matrix) {
    return (svd_view){matrix->data,
                      matrix->dtype,
                      {matrix->n_rows, matrix->row_stride, NULL},
                      {matrix->n_columns, matrix->column_stride, NULL},
                      1};
}

/* Rows that start `stride` doubles apart. */
static inline svd_view view_of_doubles(const double *data, size_t n_rows, size_t n_columns, size_t stride) {
    return (svd_view){(const char *)data,
                      WM_F64,
                      {n_rows, (ptrdiff_t)(stride * sizeof *data), NULL},
                      {n_columns, sizeof *data, NULL},
                      1};
}

static inline svd_view view_of_sample(const wm_batch *batch, size_t sample) {
    svd_view view = view_of(batch->matrices + (batch->stacked ? 0 : sample));
    if (batch->stacked) view.data += (ptrdiff_t)sample * batch->stride;
    return view;
}

static inline svd_view transposed(svd_view view) {
    return (svd_view){view.data, view.dtype, view.columns, view.rows, view.scale};
}

/* Up to `count` rows, starting at `first`. */
static inline svd_view row_range(svd_view view, size_t first, size_t count) {
    view.rows.size = wm_min(count, view.rows.size - first);
    if (view.rows.indices) view.rows.indices += first;
    else view.data += (ptrdiff_t)first * view.rows.stride;
    return view;
}

static inline svd_view column_range(svd_view view, size_t first, size_t count) {
    return transposed(row_range(transposed(view), first, count));
}

/* Decompositions work on the tall way round, reading it by columns. A square counts as wide, since
 * its rows are usually the contiguous side. */
static inline bool is_tall(svd_view view) { return view.rows.size > view.columns.size; }
static inline svd_view made_tall(svd_view view) { return is_tall(view) ? view : transposed(view); }

/* Whether memory is better read a row at a time than a column at a time. */
static inline bool lies_in_rows(svd_view view) {
    return llabs(view.columns.stride) <= llabs(view.rows.stride);
}

/* Once the largest entry is scaled to about one, entries below this are far below rounding. They are
 * set to zero, since their products can be subnormal, and some processors take 100 cycles for those. */
#define SVD_NEGLIGIBLE 0x1p-200

static inline double flushed(double entry) { return fabs(entry) < SVD_NEGLIGIBLE ? 0 : entry; }

/* A power of two that brings `magnitude` near one, and whose inverse is a double too. */
static inline double normalizing_scale(double magnitude) {
    int exponent;
    frexp(magnitude, &exponent);
    return ldexp(1, exponent > 1000 ? -1000 : exponent < -1000 ? 1000 : -exponent);
}

#endif
