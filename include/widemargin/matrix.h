/* A read-only view of the caller's matrix, in whatever type and layout it came. */
#ifndef WIDEMARGIN_MATRIX_H
#define WIDEMARGIN_MATRIX_H

#include "widemargin/runtime.h"

#define WM_FOR_EACH_DTYPE(ITEM) \
    ITEM(WM_F64, double)        \
    ITEM(WM_F32, float)         \
    ITEM(WM_U8, uint8_t)        \
    ITEM(WM_I8, int8_t)         \
    ITEM(WM_U16, uint16_t)      \
    ITEM(WM_I16, int16_t)       \
    ITEM(WM_U32, uint32_t)      \
    ITEM(WM_I32, int32_t)       \
    ITEM(WM_U64, uint64_t)      \
    ITEM(WM_I64, int64_t)

#define WM_DTYPE_NAME(name, type) name,
typedef enum { WM_FOR_EACH_DTYPE(WM_DTYPE_NAME) } wm_dtype;

/* Dense: element (i, j) lies at data + i * row_stride + j * column_stride, aligned for its type. Sparse
 * (row_start is not NULL): CSR of float64, with the columns of each row in strictly ascending order. Only
 * lockstep.h takes sparse rows of any type and order. */
typedef struct {
    const char *data;
    wm_dtype dtype;
    size_t n_rows, n_columns;
    ptrdiff_t row_stride, column_stride;
    const ptrdiff_t *row_start;
    const int32_t *columns;
} wm_matrix;

/* Element (i, j) of a dense matrix of float32 or float64. */
static inline double wm_element(const wm_matrix *matrix, size_t i, size_t j) {
    const void *at = matrix->data + (ptrdiff_t)i * matrix->row_stride + (ptrdiff_t)j * matrix->column_stride;
    return matrix->dtype == WM_F32 ? *(const float *)at : *(const double *)at;
}

#endif
