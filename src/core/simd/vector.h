/* Vector primitives for the *.simd.c files, which are compiled once per instruction set and precision.
 *
 * `real` is float or double. `vreal` holds LANES of them, and supports C's operators. The instruction
 * set's header adds v_fma, v_min, v_max, v_sqrt and the width of a register tile (TILE_VECTORS). Unless
 * LEVELS_PER_WORD is zero it also adds v_dot_levels and v_min_levels, the dot product and the minima of
 * quantised values, which are packed that many to a 32-bit word; and v_count_bits, which adds the number of
 * bits set in each word, whose bytes must be below 16. The compiler is told never to fuse a * b + c, so write
 * v_fma for that. */
#ifndef WM_VECTOR_H
#define WM_VECTOR_H

#include <stddef.h>
#include <string.h>

#include WM_ISA_HEADER

/* Six rows of accumulators leave just enough registers for the operands on every instruction set. */
#define TILE_ROWS 6

INLINE vreal v_splat(real value) { return value - (vreal){0}; }
INLINE vreal v_abs(vreal a) { return (vreal)((vmask)a & ~(vmask)v_splat((real)-0.0)); }

/* Loads and stores need no alignment. */
INLINE vreal v_load(const void *from) {
    vreal value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void v_store(void *to, vreal value) { memcpy(to, &value, sizeof value); }

/* Loads the first min(count, LANES) lanes. The others are zero. */
INLINE vreal v_load_first(const real *from, size_t count) {
    if (count >= LANES) return v_load(from);
    vreal some = {0};
    for (size_t lane = 0; lane < count; lane++) some[lane] = from[lane];
    return some;
}

/* Stores the first min(count, LANES) lanes. */
INLINE void v_store_first(real *to, vreal value, size_t count) {
    if (__builtin_expect(count >= LANES, 1)) {
        v_store(to, value);
    } else {
        real lanes[LANES];
        v_store(lanes, value);
        UNROLLED_FOR (size_t lane = 0; lane < LANES - 1; lane++)
            if (lane < count) to[lane] = lanes[lane];
    }
}

/* FOR_LANES(n, f, x) expands to f(0, x), ..., f(n - 1, x), the list of lane indices for a shuffle. */
#define FOR_LANES(n, f, x) FOR_LANES_EXPANDED(n, f, x)
#define FOR_LANES_EXPANDED(n, f, x) FOR_LANES_##n(f, x)
#define FOR_LANES_2(f, x) f(0, x), f(1, x)
#define FOR_LANES_4(f, x) FOR_LANES_2(f, x), f(2, x), f(3, x)
#define FOR_LANES_8(f, x) FOR_LANES_4(f, x), f(4, x), f(5, x), f(6, x), f(7, x)
#define FOR_LANES_16(f, x) \
    FOR_LANES_8(f, x), f(8, x), f(9, x), f(10, x), f(11, x), f(12, x), f(13, x), f(14, x), f(15, x)

#if LANES == 16
#define LANES_LITERAL 16
#elif LANES == 8
#define LANES_LITERAL 8
#elif LANES == 4
#define LANES_LITERAL 4
#else
#define LANES_LITERAL 2
#endif

#ifdef __clang__
#define V_SHUFFLE(a, b, f, x) __builtin_shufflevector(a, b, FOR_LANES(LANES_LITERAL, f, x))
#else
#define V_SHUFFLE(a, b, f, x) __builtin_shuffle(a, b, (vmask){FOR_LANES(LANES_LITERAL, f, x)})
#endif

#define LANE_ITSELF(lane, unused) (lane)
#define LANE_PARTNER(lane, distance) (((lane) ^ (distance)) % LANES)
#define LANE_ZIPPED(lane, half) ((lane) / 2 + (half) * LANES / 2 + (lane) % 2 * LANES)

INLINE vmask v_lane_numbers(void) { return (vmask){FOR_LANES(LANES_LITERAL, LANE_ITSELF, 0)}; }
INLINE vreal v_add(vreal a, vreal b) { return a + b; }

INLINE real v_reduce(vreal (*combine)(vreal, vreal), vreal a) {
    if (LANES > 8) a = combine(a, V_SHUFFLE(a, a, LANE_PARTNER, 8));
    if (LANES > 4) a = combine(a, V_SHUFFLE(a, a, LANE_PARTNER, 4));
    if (LANES > 2) a = combine(a, V_SHUFFLE(a, a, LANE_PARTNER, 2));
    return combine(a, V_SHUFFLE(a, a, LANE_PARTNER, 1))[0];
}

#define v_sum(a) v_reduce(v_add, a)
#define v_largest(a) v_reduce(v_max, a)
#define v_smallest(a) v_reduce(v_min, a)

static inline real v_dot(const real *a, const real *b, size_t count) {
    vreal sums = {0};
    size_t j = 0;
    for (; j + LANES <= count; j += LANES) sums = v_fma(v_load(a + j), v_load(b + j), sums);
    real sum = v_sum(sums);
    for (; j < count; j++) sum += a[j] * b[j];
    return sum;
}

/* Transposes LANES vectors in place. It only moves bits, so it serves integer words too. */
INLINE void v_transpose(vreal square[LANES]) {
    UNROLLED_FOR (int pass = 0; pass < __builtin_ctz(LANES); pass++) {
        vreal zipped[LANES];
        UNROLLED_FOR (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = V_SHUFFLE(square[i], square[i + LANES / 2], LANE_ZIPPED, 0);
            zipped[2 * i + 1] = V_SHUFFLE(square[i], square[i + LANES / 2], LANE_ZIPPED, 1);
        }
        UNROLLED_FOR (int i = 0; i < LANES; i++) square[i] = zipped[i];
    }
}

#endif
