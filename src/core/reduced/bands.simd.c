/* Vector routines on the rows of a band. See bands.h. */
#include "reduced/bands.h"

#include "simd/vector.h"

/* The products of TILE_ROWS rows with n_tiled vectors. Each lane sums every LANES-th term. */
INLINE void dot_tile(int n_tiled, const void *const *band, const void *const *vectors, size_t width,
                     size_t n_vectors, double *out) {
    vreal sums[TILE_ROWS][TILE_VECTORS] = {0};
    for (size_t j = 0; j < width; j += LANES) {
        vreal coef[TILE_VECTORS];
        UNROLLED_FOR (int v = 0; v < n_tiled; v++) coef[v] = v_load((const real *)vectors[v] + j);
        UNROLLED_FOR (int i = 0; i < TILE_ROWS; i++) {
            const vreal values = v_load((const real *)band[i] + j);
            UNROLLED_FOR (int v = 0; v < n_tiled; v++) sums[i][v] = v_fma(values, coef[v], sums[i][v]);
        }
    }
    UNROLLED_FOR (size_t i = 0; i < TILE_ROWS; i++)
        UNROLLED_FOR (int v = 0; v < n_tiled; v++) out[i * n_vectors + (size_t)v] = v_sum(sums[i][v]);
}

static void band_dots(const void *const *band, size_t n_rows, const void *const *vectors, size_t n_vectors,
                      size_t width, double *out) {
    for (size_t i = 0; i < n_rows; i += TILE_ROWS, out += TILE_ROWS * n_vectors) {
        size_t v = 0;
        for (; v + TILE_VECTORS <= n_vectors; v += TILE_VECTORS)
            dot_tile(TILE_VECTORS, band + i, vectors + v, width, n_vectors, out + v);
        for (; v < n_vectors; v++) dot_tile(1, band + i, vectors + v, width, n_vectors, out + v);
    }
}

static ptrdiff_t position_of_largest(const void *row, size_t width) {
    vreal best = {0}, where = v_splat(-1), position = __builtin_convertvector(v_lane_numbers(), vreal);
    for (size_t j = 0; j < width; j += LANES, position += LANES) {
        const vreal values = v_load((const real *)row + j);
        where = v_select(values > best, position, where);
        best = v_max(values, best);
    }
    return (ptrdiff_t)v_smallest(v_select(best == v_largest(best), where, v_splat(INFINITY)));
}

const wm_band_routines_table WM_TABLE(wm_band_routines) = {band_dots, position_of_largest};
