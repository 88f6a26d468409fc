/* 2^t, tanh and integer powers on vectors, to about one unit in the last place. */
#ifndef WM_ELEMENTARY_H
#define WM_ELEMENTARY_H

#include "simd/vector.h"

#define MANTISSA_BITS BY_PRECISION(23, 52)

/* Below this exponent a power of two is flushed to zero, so no loop meets a slow subnormal. */
#define LEAST_EXPONENT BY_PRECISION(-125.f, -1021.)

/* (2^f - 1) / f for |f| <= 1/2, by Chebyshev interpolation. */
INLINE vreal exp2_slope(vreal f) {
    static const real coefficients[] = {
#if WM_BITS == 32
        1.5453162945e-4f, 1.3390863365e-3f, 9.6180825573e-3f,
        5.5503571142e-2f, 2.4022650761e-1f, 6.9314718803e-1f,
#else
        7.070977866508138e-09,  1.0205905413765595e-07, 1.3215451633221434e-06, 1.5252672924850737e-05,
        1.5403530424776529e-04, 1.3333558200794592e-03, 9.618129107618665e-03,  5.550410866465167e-02,
        2.4022650695910075e-01, 6.931471805599462e-01,
#endif
    };
    vreal sum = v_splat(coefficients[0]);
    UNROLLED_FOR (size_t k = 1; k < sizeof coefficients / sizeof *coefficients; k++)
        sum = v_fma(sum, f, v_splat(coefficients[k]));
    return sum;
}

/* Splits t into k + f, where k is the nearest integer and must be a valid exponent. Returns f. Adding
 * `exponent` to the bits of a number multiplies it by 2^k. */
INLINE vreal split_exponent(vreal t, vbits *exponent) {
    const real rounder = BY_PRECISION(0x1.8p23f, 0x1.8p52); /* leaves the integer in the low bits */
    const vreal rounded = t + rounder;
    *exponent = (vbits)rounded << MANTISSA_BITS;
    return t - (rounded - rounder);
}

/* 2^min(t, 0). NaN, which stands for an infinite distance here, gives 0. */
INLINE vreal v_exp2_negative(vreal t) {
    vbits exponent;
    const vreal f = split_exponent(v_min(t, (vreal){0}), &exponent);
    return (vreal)(((vbits)v_fma(exp2_slope(f), f, v_splat(1)) + exponent) & (vbits)(t > LEAST_EXPONENT));
}

/* tanh |t| = -m / (2 + m) with m = exp(-2 |t|) - 1, which keeps its digits near zero. */
INLINE vreal v_tanh(vreal t) {
    const real minus_two_log2_e = (real)-2.8853900817779268;
    vbits exponent;
    const vreal f = split_exponent(v_max(v_splat(LEAST_EXPONENT), v_abs(t) * minus_two_log2_e), &exponent);
    const vreal power = (vreal)((vbits)v_splat(1) + exponent);
    const vreal m = v_fma(exp2_slope(f) * f, power, power - 1);
    const vmask sign = (vmask)t ^ (vmask)v_abs(t);
    return (vreal)((vmask)v_abs(m / (2 + m)) | sign);
}

INLINE vreal v_power(vreal base, int exponent) {
    vreal result = exponent & 1 ? base : v_splat(1);
    while (exponent >>= 1) {
        base *= base;
        if (exponent & 1) result *= base;
    }
    return result;
}

#endif
