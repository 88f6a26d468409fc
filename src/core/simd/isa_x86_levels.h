/* The operations on quantised values, for AVX2 and AVX-512 alike. See vector.h.
 *
 * The instruction set's header defines X86_TYPE, its vector of integers; X86(name), its intrinsic of that
 * name; X86_REPEAT_16_BYTES; and X86_VNNI, its dot product of bytes, if it has one. */

#ifdef X86_VNNI
/* VNNI multiplies unsigned by signed bytes, so a panel stores level - 128. The instruction is written in
 * assembly because GCC copies every accumulator before and after the intrinsic. */
#define LEVELS_PER_WORD 4
#define PANEL_LEVEL_SHIFT 128
INLINE vword v_dot_levels(vword sum, vword row, vword panel) {
    __asm__(X86_VNNI " %2, %1, %0" : "+v"(sum) : "v"(row), "v"(panel));
    return sum;
}
INLINE vword v_min_levels(vword a, vword b) { return (vword)X86(min_epu8)((X86_TYPE)a, (X86_TYPE)b); }
INLINE vword v_add_bytes(vword sum, X86_TYPE bytes) {
    return v_dot_levels(sum, (vword)bytes, (vword)X86(set1_epi8)(1));
}

#else
/* Without VNNI the 8-bit multiply-add saturates, so each level of a quantised row takes 16 bits. */
#define LEVELS_PER_WORD 2
#define PANEL_LEVEL_SHIFT 0
INLINE vword v_dot_levels(vword sum, vword row, vword panel) {
    return sum + (vword)X86(madd_epi16)((X86_TYPE)row, (X86_TYPE)panel);
}
INLINE vword v_min_levels(vword a, vword b) { return (vword)X86(min_epu16)((X86_TYPE)a, (X86_TYPE)b); }
INLINE vword v_add_bytes(vword sum, X86_TYPE bytes) {
    const X86_TYPE pairs = X86(maddubs_epi16)(bytes, X86(set1_epi8)(1));
    return v_dot_levels(sum, (vword)pairs, (vword)X86(set1_epi16)(1));
}
#endif

INLINE vword v_count_bits(vword sum, vword bits) {
    const X86_TYPE counts = X86_REPEAT_16_BYTES(_mm_set_epi64x(0x0403030203020201, 0x0302020102010100));
    return v_add_bytes(sum, X86(shuffle_epi8)(counts, (X86_TYPE)bits));
}
