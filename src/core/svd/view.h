/* Views of the caller's matrices that can be transposed, sliced and scaled without a copy. */
#ifndef WM_SVD_VIEW_H
#define WM_SVD_VIEW_H

#include <math.h>
#include <stdlib.h>

#include "widemargin/svd.h"

/* One axis of a view. Position i is at the byte offset stride * i, or stride * indices[i] if `indices`
 * is not NULL. At most one axis of a view has indices. */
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

/* A view of row-major doubles whose rows start `stride` doubles apart. */
static inline svd_view view_of_doubles(const double *data, size_t n_rows, size_t n_columns, size_t stride) {
    return (svd_view){(const char *)data,
                      WM_F64,
                      {n_rows, (ptrdiff_t)(stride * sizeof *data), NULL},
                      {n_columns, sizeof *data, NULL},
                      1};
}

static inline svd_view view_of_sample(const wm_matrix_list *list, size_t sample) {
    svd_view view = view_of(list->matrices + (list->stacked ? 0 : sample));
    if (list->stacked) view.data += (ptrdiff_t)sample * list->stride;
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

/* Decompositions take a matrix with no fewer rows than columns, and read it column by column. A square
 * matrix is transposed too, because its rows are usually what is contiguous in memory. */
static inline bool is_tall(svd_view view) { return view.rows.size > view.columns.size; }
static inline svd_view made_tall(svd_view view) { return is_tall(view) ? view : transposed(view); }

/* Whether a row's entries are closer together in memory than a column's. */
static inline bool lies_in_rows(svd_view view) {
    return llabs(view.columns.stride) <= llabs(view.rows.stride);
}

/* Once the largest entry is scaled to about 1, entries below this are far below rounding error. They are
 * set to zero, since their products can be subnormal, and some processors take 100 cycles for each of those.
 */
#define SVD_NEGLIGIBLE 0x1p-200

static inline double flushed(double entry) { return fabs(entry) < SVD_NEGLIGIBLE ? 0 : entry; }

/* The power of two that brings `magnitude` near 1, limited so that its inverse is finite too. */
static inline double normalizing_scale(double magnitude) {
    int exponent;
    frexp(magnitude, &exponent);
    return ldexp(1, exponent > 1000 ? -1000 : exponent < -1000 ? 1000 : -exponent);
}

#endif
