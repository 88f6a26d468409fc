/* NEON with the dot-product extension: thirty-two 16-byte registers. */
#include <arm_neon.h>

#define VECTOR_BYTES 16
#define TILE_VECTORS 4
#include "simd/vector_types.h"

typedef BY_PRECISION(float32x4_t, float64x2_t) native;

INLINE vreal v_max(vreal a, vreal b) {
    return (vreal)BY_PRECISION(vmaxq_f32, vmaxq_f64)((native)a, (native)b);
}
INLINE vreal v_min(vreal a, vreal b) {
    return (vreal)BY_PRECISION(vminq_f32, vminq_f64)((native)a, (native)b);
}
INLINE vreal v_sqrt(vreal a) { return (vreal)BY_PRECISION(vsqrtq_f32, vsqrtq_f64)((native)a); }
INLINE vreal v_fma(vreal a, vreal b, vreal c) {
    return (vreal)BY_PRECISION(vfmaq_f32, vfmaq_f64)((native)c, (native)a, (native)b);
}

#define LEVELS_PER_WORD 4
#define PANEL_LEVEL_SHIFT 0
INLINE vword v_dot_levels(vword sum, vword row, vword panel) {
    return (vword)vdotq_u32((uint32x4_t)sum, (uint8x16_t)row, (uint8x16_t)panel);
}
INLINE vword v_min_levels(vword a, vword b) { return (vword)vminq_u8((uint8x16_t)a, (uint8x16_t)b); }
INLINE vword v_count_bits(vword sum, vword bits) {
    return v_dot_levels(sum, (vword)vcntq_u8((uint8x16_t)bits), (vword)vdupq_n_u8(1));
}
