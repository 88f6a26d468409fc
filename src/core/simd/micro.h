/* The micro-kernel, which computes a tile: a block of TILE_ROWS x STRIP products, held in registers.
 *
 * One operand is TILE_ROWS contiguous rows, whose words are broadcast one at a time. The other is a strip:
 * STRIP columns stored transposed, so that word k of all of them fills TILE_VECTORS registers. Each lane
 * sums its own terms in order, so a result never depends on the rows next to it. */
#ifndef WM_MICRO_H
#define WM_MICRO_H

#include "simd/vector.h"

#define STRIP (TILE_VECTORS * LANES)

/* Writes strip[k * STRIP + j] = vectors[j][k]. It may read up to one register's width past the end of each
 * vector. Lanes beyond n_vectors repeat the last vector. */
static inline void pack_strip(const void *const *vectors, size_t n_vectors, size_t n_words, real *strip) {
    const size_t width = n_vectors <= LANES ? LANES : STRIP;
    for (size_t first = 0; first < width; first += LANES) {
        const real *from[LANES];
        for (size_t j = 0; j < LANES; j++)
            from[j] = vectors[first + j < n_vectors ? first + j : n_vectors - 1];
        for (size_t k = 0; k < n_words; k += LANES) {
            vreal square[LANES];
            UNROLLED_FOR (int j = 0; j < LANES; j++) square[j] = v_load(from[j] + k);
            v_transpose(square);
            UNROLLED_FOR (size_t j = 0; j < LANES; j++)
                if (k + j < n_words) v_store(strip + (k + j) * STRIP + first, square[j]);
        }
    }
}

/* The operations that a tile can accumulate. First, x z and (x - z)^2. */
INLINE vreal step_product(vreal sum, vreal row, vreal strip) { return v_fma(row, strip, sum); }
INLINE vreal step_distance(vreal sum, vreal row, vreal strip) { return v_fma(row - strip, row - strip, sum); }

/* |x - z|, and (|x| + |z| - |x - z|) / 2, which is the length that [0, x] and [0, z] share. The
 * multiplication by 1 moves the addition off the adders, which the subtraction keeps busy. */
INLINE vreal step_manhattan(vreal sum, vreal row, vreal strip) {
    return v_fma(v_abs(row - strip), v_splat(1), sum);
}
INLINE vreal step_shared_length(vreal sum, vreal row, vreal strip) {
    return sum + v_abs(v_min(v_max(strip, v_min(row, (vreal){0})), v_max(row, (vreal){0})));
}

/* (x + z) / 2 for x, z >= 0. It cannot overflow, and the least normal number keeps it from being zero. */
INLINE vreal positive_mean(vreal row, vreal strip) {
    const vreal half = v_splat((real)0.5);
    return v_fma(strip, half, v_fma(row, half, v_splat(BY_PRECISION(FLT_MIN, DBL_MIN))));
}

/* (x - z)^2 / (x + z), and 2 x z / (x + z). Neither squares a value, and both are symmetric in rounding. */
INLINE vreal step_chi2(vreal sum, vreal row, vreal strip) {
    return v_fma((row - strip) * (real)0.5, (row - strip) / positive_mean(row, strip), sum);
}
INLINE vreal step_harmonic_mean(vreal sum, vreal row, vreal strip) {
    return v_fma(v_min(row, strip), v_max(row, strip) / positive_mean(row, strip), sum);
}

typedef vreal (*tile_step)(vreal sum, vreal row, vreal strip);

/* tile[i][v] = the sum over k < depth of step(rows[i][k], word k of the strip's register v).
 * `step`, n_rows <= TILE_ROWS and n_vectors (1 or TILE_VECTORS) must be compile-time constants. */
INLINE void micro_tile(tile_step step, int n_rows, int n_vectors, const void *const *rows, const real *strip,
                       size_t depth, vreal tile[][TILE_VECTORS]) {
    vreal sums[TILE_ROWS][TILE_VECTORS];
    const real *row[TILE_ROWS];
    UNROLLED_FOR (int i = 0; i < n_rows; i++) {
        row[i] = rows[i];
        UNROLLED_FOR (int v = 0; v < n_vectors; v++) sums[i][v] = (vreal){0};
    }
    for (size_t k = 0; k < depth; k++, strip += STRIP) {
        vreal operand[TILE_VECTORS];
        UNROLLED_FOR (int v = 0; v < n_vectors; v++) operand[v] = v_load(strip + v * LANES);
        UNROLLED_FOR (int i = 0; i < n_rows; i++) {
            real_bits word; /* broadcast as bits: a word may hold packed integers */
            memcpy(&word, row[i] + k, sizeof word);
            const vreal broadcast = (vreal)(word + (vmask){0});
            UNROLLED_FOR (int v = 0; v < n_vectors; v++) sums[i][v] = step(sums[i][v], broadcast, operand[v]);
        }
    }
    UNROLLED_FOR (int i = 0; i < n_rows; i++)
        UNROLLED_FOR (int v = 0; v < n_vectors; v++) tile[i][v] = sums[i][v];
}

#endif
