/* AVX2 with FMA, with or without AVX-VNNI: sixteen 32-byte registers. */
#include <immintrin.h>

#define VECTOR_BYTES 32
#define TILE_VECTORS 2
#include "simd/vector_types.h"

INLINE vreal v_max(vreal a, vreal b) { return BY_PRECISION(_mm256_max_ps, _mm256_max_pd)(a, b); }
INLINE vreal v_min(vreal a, vreal b) { return BY_PRECISION(_mm256_min_ps, _mm256_min_pd)(a, b); }
INLINE vreal v_sqrt(vreal a) { return BY_PRECISION(_mm256_sqrt_ps, _mm256_sqrt_pd)(a); }
INLINE vreal v_fma(vreal a, vreal b, vreal c) {
    return BY_PRECISION(_mm256_fmadd_ps, _mm256_fmadd_pd)(a, b, c);
}

#if WM_BITS == 32
/* table[index mod 2^TABLE_BITS], for a table of one vector. */
#define TABLE_BITS 3
INLINE vreal v_look_up(const vreal *table, vbits index) {
    return _mm256_permutevar8x32_ps(table[0], (__m256i)index);
}

/* a * b + c where t > least, and 0 elsewhere. */
INLINE vreal v_fma_where_above(vreal t, vreal least, vreal a, vreal b, vreal c) {
    const vmask above = t > least; /* c is masked first, since it may be a slow subnormal */
    return v_fma((vreal)((vmask)a & above), (vreal)((vmask)b & above), (vreal)((vmask)c & above));
}
#endif

#define X86_TYPE __m256i
#define X86(name) _mm256_##name
#define X86_REPEAT_16_BYTES _mm256_broadcastsi128_si256
#ifdef __AVXVNNI__
#define X86_VNNI "%{vex%} vpdpbusd"
#endif
#include "simd/isa_x86_levels.h"
