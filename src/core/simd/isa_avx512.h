/* AVX-512, with or without VNNI: thirty-two 64-byte registers. */
#include <immintrin.h>

#define VECTOR_BYTES 64
#define TILE_VECTORS 4
#include "simd/vector_types.h"

INLINE vreal v_max(vreal a, vreal b) { return BY_PRECISION(_mm512_max_ps, _mm512_max_pd)(a, b); }
INLINE vreal v_min(vreal a, vreal b) { return BY_PRECISION(_mm512_min_ps, _mm512_min_pd)(a, b); }
INLINE vreal v_sqrt(vreal a) { return BY_PRECISION(_mm512_sqrt_ps, _mm512_sqrt_pd)(a); }
INLINE vreal v_fma(vreal a, vreal b, vreal c) {
    return BY_PRECISION(_mm512_fmadd_ps, _mm512_fmadd_pd)(a, b, c);
}

/* table[index mod 2^TABLE_BITS], for a table that fills one vector of floats or two of doubles. */
#define TABLE_BITS 4
INLINE vreal v_look_up(const vreal *table, vbits index) {
    return BY_PRECISION(_mm512_permutexvar_ps((__m512i)index, table[0]),
                        _mm512_permutex2var_pd(table[0], (__m512i)index, table[1]));
}

/* a * b + c where t > least, and 0 elsewhere. */
INLINE vreal v_fma_where_above(vreal t, vreal least, vreal a, vreal b, vreal c) {
    return BY_PRECISION(_mm512_maskz_fmadd_ps, _mm512_maskz_fmadd_pd)(
        BY_PRECISION(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)(t, least, _CMP_GT_OQ), a, b, c);
}

#define X86_TYPE __m512i
#define X86(name) _mm512_##name
#define X86_REPEAT_16_BYTES _mm512_broadcast_i32x4
#ifdef __AVX512VNNI__
#define X86_VNNI "vpdpbusd"
#endif
#include "simd/isa_x86_levels.h"
