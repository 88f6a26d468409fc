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
    /* The odd and the even powers are summed apart, which halves the chain of dependent steps. */
    const vreal square = f * f;
    vreal odd = v_splat(coefficients[0]), even = v_splat(coefficients[1]);
    UNROLLED_FOR (size_t k = 2; k < sizeof coefficients / sizeof *coefficients; k += 2) {
        odd = v_fma(odd, square, v_splat(coefficients[k]));
        even = v_fma(even, square, v_splat(coefficients[k + 1]));
    }
    return v_fma(odd, f, even);
}

/* Splits t into k + f, where k is the nearest integer and must be a valid exponent. Returns f. Adding
 * `exponent` to the bits of a number multiplies it by 2^k. */
INLINE vreal split_exponent(vreal t, vbits *exponent) {
    const real rounder = BY_PRECISION(0x1.8p23f, 0x1.8p52); /* leaves the integer in the low bits */
    const vreal rounded = t + rounder;
    *exponent = (vbits)rounded << MANTISSA_BITS;
    return t - (rounded - rounder);
}

#ifdef TABLE_BITS
/* With t = k + j / N + f, where N = 2^TABLE_BITS and |f| <= 1 / (2 N), 2^t = 2^k 2^(j / N) 2^f. The middle
 * factor comes from a table that is held in registers, so a short polynomial serves for the last. */
INLINE vreal v_exp2_bounded(vreal t) {
    static const double roots[16] = {1.0,
                                     1.0442737824274138,
                                     1.0905077326652577,
                                     1.1387886347566916,
                                     1.189207115002721,
                                     1.241857812073484,
                                     1.2968395546510096,
                                     1.3542555469368927,
                                     1.4142135623730951,
                                     1.4768261459394993,
                                     1.5422108254079407,
                                     1.6104903319492543,
                                     1.681792830507429,
                                     1.7562521603732995,
                                     1.8340080864093424,
                                     1.9152065613971474}; /* 2^(j / 16) */
    static const real slope[] = {
    /* of 2^f, as in exp2_slope() */
#if TABLE_BITS == 4 && WM_BITS == 32
        5.550508528e-02f,
        2.402335516e-01f,
        6.931471806e-01f,
#elif TABLE_BITS == 3 && WM_BITS == 32
        5.550801511e-02f,
        2.402546864e-01f,
        6.931471806e-01f,
#elif TABLE_BITS == 4 && WM_BITS == 64
        0.0001540375624545771, 0.001333381881538924, 0.009618129106525682,
        0.05550410865209357,   0.24022650695910086,  0.6931471805599468,
#endif
    };
    enum { SHIFT = MANTISSA_BITS - TABLE_BITS, N = 1 << TABLE_BITS };
    /* Shifting N k + j to the exponent also adds j to the mantissa, so the entries have that subtracted. */
    vreal table[N / LANES];
    UNROLLED_FOR (int part = 0; part < N / LANES; part++) {
#define ROOT_FOR_LANE(lane, first) (real) roots[((lane) + (first)) * 16 / N]
        const vreal entries = {FOR_LANES(LANES_LITERAL, ROOT_FOR_LANE, part * LANES)};
        table[part] = (vreal)((vmask)entries - ((v_lane_numbers() + part * LANES) << SHIFT));
    }
    const real rounder = BY_PRECISION(0x1.8p23f, 0x1.8p52) / N; /* leaves N k + j in the low bits */
    const vreal rounded = t + rounder, f = t - (rounded - rounder);
    const vreal power = (vreal)((vbits)v_look_up(table, (vbits)rounded) + ((vbits)rounded << SHIFT));
    vreal sum = v_splat(slope[0]);
    UNROLLED_FOR (size_t k = 1; k < sizeof slope / sizeof *slope; k++) sum = v_fma(sum, f, v_splat(slope[k]));
    return v_fma_where_above(t, v_splat(LEAST_EXPONENT), sum * f, power, power);
}
#else
INLINE vreal v_exp2_bounded(vreal t) {
    vbits exponent;
    const vreal f = split_exponent(t, &exponent);
    return (vreal)(((vbits)v_fma(exp2_slope(f), f, v_splat(1)) + exponent) & (vbits)(t > LEAST_EXPONENT));
}
#endif

/* 2^min(t, 0). v_exp2_bounded() is the same for a t that is known not to overflow. In both, NaN stands for an
 * infinite distance, and gives 0. */
INLINE vreal v_exp2_negative(vreal t) { return v_exp2_bounded(v_min((vreal){0}, t)); }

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
