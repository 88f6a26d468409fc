/* Reading blocks of the caller's matrices, surveying them, and adding them to Gram matrices. */
#include "simd/micro.h"
#include "simd/read.h"
#include "svd/kernels.h"

/* Entries converted at a time for a transposition: LANES rows of them stay in the first cache. */
enum { PIECE = 256 };

/* The hardware does not foresee short lines that are read side by side, so they are asked for early. */
enum { LINES_AHEAD = 64 };

#define GATHER_AS(dtype, type)                                                                          \
    case dtype:                                                                                         \
        for (size_t j = 0; j < n; j++) buffer[j] = (real) * (const type *)(from + indices[j] * stride); \
        break;

/* Row i, unscaled: in place if it is contiguous reals, and otherwise in `buffer`. */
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
    for (size_t i = 0; i < view.rows.size; i++, out += stride) {
        const real *row = fetch_row(&view, i, out);
        if (row == out && scale == 1) continue;
        for (size_t j = 0; j < view.columns.size; j++) out[j] = row[j] * scale;
    }
}

/* out[k * stride + j] = scale * lines[j][k]. The last square overlaps the one before it, so that
 * nothing is read beyond a line's `length`, which is at least LANES. */
INLINE void transpose_lines(const real *const *lines, size_t n_lines, size_t length, real scale, real *out,
                            size_t stride) {
    for (size_t next = 0; next < length; next += LANES) {
        const size_t k = wm_min(next, length - LANES);
        vreal square[LANES];
        UNROLL
        for (size_t j = 0; j < LANES; j++) square[j] = v_load(lines[j] + k) * scale;
        v_transpose(square);
        UNROLL
        for (size_t j = 0; j < LANES; j++) v_store_first(out + (k + j) * stride, square[j], n_lines);
    }
}

static void read_by_columns(svd_view view, real *out, size_t stride) {
    _Alignas(vreal) real buffers[LANES][PIECE];
    const size_t height = view.rows.size, width = view.columns.size;
    for (size_t next = 0; next < width; next += LANES) {
        const size_t n_lines = wm_min(LANES, width), first = wm_min(next, width - n_lines);
        for (size_t j = next + LINES_AHEAD; j < wm_min(next + LINES_AHEAD + LANES, width); j++)
            __builtin_prefetch(view.data + axis_offset(view.columns, j));
        for (size_t start = 0; start < height; start += PIECE) {
            const size_t top = wm_min(start, height - LANES);
            const svd_view piece = transposed(row_range(view, top, PIECE));
            const real *lines[LANES];
            for (size_t j = 0; j < LANES; j++)
                lines[j] = j < n_lines ? fetch_row(&piece, first + j, buffers[j]) : lines[0];
            real *corner = out + top * stride + first;
            if (n_lines == LANES)
                transpose_lines(lines, LANES, piece.columns.size, (real)view.scale, corner, stride);
            else transpose_lines(lines, n_lines, piece.columns.size, (real)view.scale, corner, stride);
        }
    }
}

static void read_block(svd_view view, void *out, size_t stride) {
    const bool long_rows = lies_in_rows(view) && view.columns.size >= LANES;
    if (long_rows || view.rows.size < LANES) read_by_rows(view, out, stride);
    else read_by_columns(view, out, stride);
}

static double survey(const void *block, size_t n_rows, size_t stride, bool by_row, void *maxima) {
    const real no_fraction = 1 / BY_PRECISION(FLT_EPSILON, DBL_EPSILON); /* adding it rounds to an integer */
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

#define HAS_LEVELS (WM_BITS == 32 && LEVELS_PER_WORD > 0)

#if HAS_LEVELS
enum { LEVEL_BITS = 32 / LEVELS_PER_WORD };

/* A sum does not care which entries share a word, so those a fixed distance apart do. */
static void pack_levels(const float *lines, size_t n_lines, size_t depth, size_t stride, void *packed) {
    const size_t n_words = depth / LEVELS_PER_WORD;
    for (size_t i = 0; i < n_lines; i++) {
        for (size_t k = 0; k < n_words; k += LANES) {
            vword words = {0};
            UNROLL
            for (size_t level = 0; level < LEVELS_PER_WORD; level++) {
                const vreal entries = v_load(lines + i * stride + level * n_words + k);
                words |= (vword) __builtin_convertvector(entries, vmask) << (uint32_t)(level * LEVEL_BITS);
            }
            v_store((float *)packed + i * stride + k, (vreal)words);
        }
    }
}

INLINE vreal step_levels(vreal sum, vreal row, vreal strip) {
    return (vreal)v_dot_levels((vword)sum, (vword)row, (vword)strip);
}

/* Inlined beside integer uses of its result, this makes GCC keep each accumulator twice and spill. */
__attribute__((noinline)) static void full_level_tile(const void *const *rows, const real *strip,
                                                      size_t depth, vreal tile[][TILE_VECTORS]) {
    micro_tile(step_levels, TILE_ROWS, TILE_VECTORS, rows, strip, depth, tile);
}

/* A tile of integer sums. Where the instruction lowers the strip's levels, the row's sum makes it good. */
INLINE void level_tile(int n_vectors, const void *const *rows, const real *strip, size_t depth,
                       vreal tile[][TILE_VECTORS]) {
    if (n_vectors == 1) micro_tile(step_levels, TILE_ROWS, 1, rows, strip, depth, tile);
    else full_level_tile(rows, strip, depth, tile);
    UNROLL
    for (int i = 0; i < (PANEL_LEVEL_SHIFT ? TILE_ROWS : 0); i++) {
        vword parts = {0};
        for (size_t k = 0; k < depth; k += LANES)
            parts = v_dot_levels(parts, (vword)v_load((const real *)rows[i] + k), 0x01010101 + (vword){0});
        const uint32_t sum = (uint32_t)v_sum(__builtin_convertvector((vmask)parts, vreal));
        UNROLL
        for (int v = 0; v < n_vectors; v++) tile[i][v] = (vreal)((vword)tile[i][v] + PANEL_LEVEL_SHIFT * sum);
    }
}
#endif

INLINE void add_vector(bool levels, double *restrict to, vreal terms) {
    real reals[LANES];
    real_bits integers[LANES];
    v_store(levels ? (void *)integers : reals, terms);
    for (int lane = 0; lane < LANES; lane++)
        to[lane] += levels ? (double)integers[lane] : (double)reals[lane];
}

INLINE void add_tiles(bool levels, int n_vectors, const svd_lines *block, size_t first, const real *strip,
                      double *gram, size_t stride) {
    const size_t n_lines = block->count;
    for (size_t top = first; top < n_lines; top += TILE_ROWS) {
        const void *rows[TILE_ROWS];
        vreal tile[TILE_ROWS][TILE_VECTORS];
        UNROLL
        for (size_t i = 0; i < TILE_ROWS; i++) rows[i] = block->lines[wm_min(top + i, n_lines - 1)];
#if HAS_LEVELS
        if (levels) level_tile(n_vectors, rows, strip, block->depth, tile);
#endif
        if (!levels) micro_tile(step_product, TILE_ROWS, n_vectors, rows, strip, block->depth, tile);
        UNROLL
        for (size_t i = 0; i < TILE_ROWS; i++) {
            UNROLL
            for (int v = 0; v < n_vectors; v++) {
                const size_t row = top + i, column = first + (size_t)v * LANES;
                if (row < n_lines && column <= row)
                    add_vector(levels, gram + row * stride + column, tile[i][v]);
            }
        }
    }
}

INLINE void add_strip(bool levels, const svd_lines *block, size_t first, real *strip, double *gram,
                      size_t stride) {
    if (block->count - first <= LANES) add_tiles(levels, 1, block, first, strip, gram, stride);
    else add_tiles(levels, TILE_VECTORS, block, first, strip, gram, stride);
}

static void add_products(wm_thread *self, const svd_lines *block, size_t first, double *gram, size_t stride) {
    real *strip = WM_NEW(self, real, block->depth * STRIP);
    pack_strip(block->lines + first, wm_min(STRIP, block->count - first), block->depth, strip);
#if HAS_LEVELS
    if (block->levels) {
        for (real *words = strip; PANEL_LEVEL_SHIFT && words < strip + block->depth * STRIP; words += LANES)
            v_store(words, (vreal)((vword)v_load(words) ^ PANEL_LEVEL_SHIFT * 0x01010101u));
        add_strip(true, block, first, strip, gram, stride);
        return;
    }
#endif
    add_strip(false, block, first, strip, gram, stride);
}

const svd_block_kernels WM_TABLE(svd_blocks) = {
    .lanes = LANES,
    .strip = STRIP,
    .read = read_block,
    .survey = survey,
    .add_products = add_products,
#if HAS_LEVELS
    .levels_per_word = LEVELS_PER_WORD,
    .pack_levels = pack_levels,
#endif
};
