/* The portable instruction set: 16-byte vectors, left to the compiler. */
#define VECTOR_BYTES 16
#define TILE_VECTORS 2
#include "simd/vector_types.h"

#ifdef __SSE2__
#include <emmintrin.h>
INLINE vreal v_max(vreal a, vreal b) { return BY_PRECISION(_mm_max_ps, _mm_max_pd)(a, b); }
INLINE vreal v_min(vreal a, vreal b) { return BY_PRECISION(_mm_min_ps, _mm_min_pd)(a, b); }
#else
INLINE vreal v_max(vreal a, vreal b) { return v_select(a > b, a, b); }
INLINE vreal v_min(vreal a, vreal b) { return v_select(a < b, a, b); }
#endif
INLINE vreal v_fma(vreal a, vreal b, vreal c) { return a * b + c; }
INLINE vreal v_sqrt(vreal a) {
    for (int lane = 0; lane < LANES; lane++) a[lane] = BY_PRECISION(sqrtf, sqrt)(a[lane]);
    return a;
}

#define LEVELS_PER_WORD 0
#define PANEL_LEVEL_SHIFT 0
