/* AVX-512 with VNNI: thirty-two 64-byte registers. */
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

/* VNNI multiplies unsigned by signed bytes, so a panel stores level - 128. The instruction is written in
 * assembly because GCC copies every accumulator before and after the intrinsic. */
#define LEVELS_PER_WORD 4
#define PANEL_LEVEL_SHIFT 128
INLINE vword v_dot_levels(vword sum, vword row, vword panel) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(row), "v"(panel));
    return sum;
}
INLINE vword v_min_levels(vword a, vword b) { return (vword)_mm512_min_epu8((__m512i)a, (__m512i)b); }
INLINE vword v_count_bits(vword sum, vword bits) {
    const __m512i counts = _mm512_set4_epi32(0x04030302, 0x03020201, 0x03020201, 0x02010100);
    return v_dot_levels(sum, (vword)_mm512_shuffle_epi8(counts, (__m512i)bits), (vword)_mm512_set1_epi8(1));
}
