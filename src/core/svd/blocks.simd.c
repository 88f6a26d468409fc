/* Reading a view of any type and layout into a row-major block of reals, and finding a block's maxima. */
#include "simd/micro.h"
#include "simd/read.h"
#include "svd/tables.h"

/* A transposition converts this many entries of each column at a time, so that LANES columns fit in L1. */
enum { PIECE = 256 };

/* The hardware prefetcher misses many short columns read together, so we prefetch this many ahead. */
enum { COLUMNS_AHEAD = 64 };

/* It also misses short rows that each lie in a page of their own, as in a strip of a data frame. */
enum { ROWS_AHEAD = 16, SHORT_ROW_BYTES = 1024, PAGE_BYTES = 4096 };

#define GATHER_AS(dtype, type)                                                                          \
    case dtype:                                                                                         \
        for (size_t j = 0; j < n; j++) buffer[j] = (real) * (const type *)(from + indices[j] * stride); \
        break;

/* Returns row i, not scaled: in place if it already is contiguous reals, and otherwise copied to `buffer`. */
INLINE const real *fetch_row(const svd_view *view, size_t i, real *restrict buffer) {
    const char *from = view->data + axis_offset(view->rows, i);
    const ptrdiff_t stride = view->columns.stride, *indices = view->columns.indices;
    const size_t n = view->columns.size;
    if (!indices) return read_row(&(wm_matrix){from, view->dtype, 1, n, 0, stride, NULL, NULL}, 0, buffer);
    switch (view->dtype) { WM_FOR_EACH_DTYPE(GATHER_AS) }
    return buffer;
}

static void read_by_rows(svd_view view, real *out, size_t stride) {
    const size_t width = view.columns.size;
    if (stride == width && !view.rows.indices && !view.columns.indices &&
        view.rows.stride == (ptrdiff_t)width * view.columns.stride) {
        view.columns.size *= view.rows.size;
        view.rows.size = 1;
    }
    const real scale = (real)view.scale;
    const size_t row_bytes = width * (size_t)view.columns.stride;
    const bool is_scattered =
        !view.columns.indices && row_bytes <= SHORT_ROW_BYTES && view.rows.stride >= PAGE_BYTES;
    for (size_t i = 0; i < view.rows.size; i++, out += stride) {
        if (is_scattered && i + ROWS_AHEAD < view.rows.size)
            wm_prefetch(view.data + axis_offset(view.rows, i + ROWS_AHEAD), row_bytes);
        const real *row = fetch_row(&view, i, out);
        if (row == out && scale == 1) continue;
        for (size_t j = 0; j < view.columns.size; j++) out[j] = row[j] * scale;
    }
}

/* out[k * stride + j] = scale * columns[j][k], by transposing LANES x LANES squares. `length` is at least
 * LANES. The last square overlaps the one before it, so that nothing past `length` is read. */
INLINE void transpose_columns(const real *const *columns, size_t n_columns, size_t length, real scale,
                              real *out, size_t stride) {
    for (size_t next = 0; next < length; next += LANES) {
        const size_t k = wm_min(next, length - LANES);
        vreal square[LANES];
        UNROLLED_FOR (size_t j = 0; j < LANES; j++) square[j] = v_load(columns[j] + k) * scale;
        v_transpose(square);
        UNROLLED_FOR (size_t j = 0; j < LANES; j++)
            v_store_first(out + (k + j) * stride, square[j], n_columns);
    }
}

static void read_by_columns(svd_view view, real *out, size_t stride) {
    _Alignas(vreal) real buffers[LANES][PIECE];
    const size_t height = view.rows.size, width = view.columns.size;
    for (size_t next = 0; next < width; next += LANES) {
        const size_t n_columns = wm_min(LANES, width), first = wm_min(next, width - n_columns);
        for (size_t j = next + COLUMNS_AHEAD; j < wm_min(next + COLUMNS_AHEAD + LANES, width); j++)
            __builtin_prefetch(view.data + axis_offset(view.columns, j));
        for (size_t start = 0; start < height; start += PIECE) {
            const size_t top = wm_min(start, height - LANES);
            const svd_view piece = transposed(row_range(view, top, PIECE));
            const real *columns[LANES];
            for (size_t j = 0; j < LANES; j++)
                columns[j] = j < n_columns ? fetch_row(&piece, first + j, buffers[j]) : columns[0];
            real *corner = out + top * stride + first;
            if (n_columns == LANES)
                transpose_columns(columns, LANES, piece.columns.size, (real)view.scale, corner, stride);
            else transpose_columns(columns, n_columns, piece.columns.size, (real)view.scale, corner, stride);
        }
    }
}

static void read_block(svd_view view, void *out, size_t stride) {
    const bool long_rows = lies_in_rows(view) && view.columns.size >= LANES;
    if (long_rows || view.rows.size < LANES) read_by_rows(view, out, stride);
    else read_by_columns(view, out, stride);
}

static double find_maxima(const void *block, size_t n_rows, size_t stride, bool by_row, void *maxima) {
    const real no_fraction =
        1 / BY_PRECISION(FLT_EPSILON, DBL_EPSILON); /* x + this - this rounds x to an integer */
    const real *row = block;
    real *largest = maxima;
    vreal fractions = {0};
    for (size_t i = 0; i < n_rows; i++, row += stride) {
        vreal row_largest = {0};
        for (size_t j = 0; j < stride; j += LANES) {
            const vreal size = v_abs(v_load(row + j));
            fractions += v_abs(size + no_fraction - no_fraction - size);
            if (by_row) row_largest = v_max(row_largest, size);
            else v_store(largest + j, v_max(v_load(largest + j), size));
        }
        if (by_row && v_largest(row_largest) > largest[i]) largest[i] = v_largest(row_largest);
    }
    return v_sum(fractions);
}

static void pick_columns(const void *from, size_t from_stride, size_t n_rows, const ptrdiff_t *columns,
                         size_t count, void *out, size_t stride) {
    for (size_t i = 0; i < n_rows; i++) {
        const real *restrict row = (const real *)from + i * from_stride;
        real *restrict picked = (real *)out + i * stride;
        const ptrdiff_t first = columns[0];
        for (size_t j = 0; j < count; j++) memcpy(picked + j, row + (columns[j] - first), sizeof(real));
    }
}

const svd_blocks_table WM_TABLE(svd_blocks) = {LANES, STRIP, read_block, find_maxima, pick_columns};
