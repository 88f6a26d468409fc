/* Reading a row of the caller's matrix, for sources that include vector.h. */
#ifndef WM_READ_H
#define WM_READ_H

#include "simd/vector.h"
#include "widemargin/matrix.h"

#define READ_AS(dtype, type)                                                          \
    case dtype:                                                                       \
        if (stride == sizeof(type))                                                   \
            for (size_t j = 0; j < n; j++) buffer[j] = (real)((const type *)from)[j]; \
        else                                                                          \
            for (size_t j = 0; j < n; j++)                                            \
                buffer[j] = (real) * (const type *)(from + (ptrdiff_t)j * stride);    \
        break;

/* Returns row i as contiguous reals: in place if it already is, and otherwise in `buffer`. */
static inline const real *read_row(const wm_matrix *matrix, size_t i, real *restrict buffer) {
    const size_t n = matrix->n_columns;
    if (matrix->row_start) {
        WM_SET_ZERO(buffer, n);
        for (ptrdiff_t k = matrix->row_start[i]; k < matrix->row_start[i + 1]; k++)
            buffer[matrix->columns[k]] = (real)((const double *)matrix->data)[k];
        return buffer;
    }
    const char *from = matrix->data + (ptrdiff_t)i * matrix->row_stride;
    const ptrdiff_t stride = matrix->column_stride;
    if (matrix->dtype == BY_PRECISION(WM_F32, WM_F64) && stride == sizeof(real)) return (const real *)from;
    switch (matrix->dtype) { WM_FOR_EACH_DTYPE(READ_AS) }
    return buffer;
}

#endif
