/* Two ways to add a term to a vector of sums. */
#ifndef WM_DENSE_SUMS_H
#define WM_DENSE_SUMS_H

#include "simd/vector.h"

INLINE vreal add_scaled(vreal next, real scale, vreal term) { return v_fma(v_splat(scale), term, next); }

/* sum += term, by Knuth's two-sum: the rounding error of the addition is added to `lost`. */
INLINE void add_exactly(vreal term, vreal *sum, vreal *lost) {
    const vreal next = *sum + term, taken = next - *sum;
    *lost += (*sum - (next - taken)) + (term - taken);
    *sum = next;
}

#endif
