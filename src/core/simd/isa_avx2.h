/* AVX2 with FMA: sixteen 32-byte registers. */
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

/* The 8-bit multiply-add of AVX2 saturates, so each level of a quantised row takes 16 bits. */
#define LEVELS_PER_WORD 2
#define PANEL_LEVEL_SHIFT 0
INLINE vword v_dot_levels(vword sum, vword row, vword panel) {
    return sum + (vword)_mm256_madd_epi16((__m256i)row, (__m256i)panel);
}
INLINE vword v_min_levels(vword a, vword b) { return (vword)_mm256_min_epu16((__m256i)a, (__m256i)b); }
INLINE vword v_count_bits(vword sum, vword bits) {
    const __m256i counts =
        _mm256_broadcastsi128_si256(_mm_set_epi64x(0x0403030203020201, 0x0302020102010100));
    const __m256i pairs =
        _mm256_maddubs_epi16(_mm256_shuffle_epi8(counts, (__m256i)bits), _mm256_set1_epi8(1));
    return sum + (vword)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}
