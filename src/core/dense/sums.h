/* Two ways to add a term to a vector of sums. */
#ifndef WM_DENSE_SUMS_H
#define WM_DENSE_SUMS_H

#include "simd/vector.h"

INLINE vreal add_scaled(vreal sum, real scale, vreal term) { return v_fma(v_splat(scale), term, sum); }

/* total += term, by Knuth's two-sum: the rounding error of the addition is added to `lost`. */
INLINE void add_exactly(vreal term, vreal *total, vreal *lost) {
    const vreal sum = *total + term, taken = sum - *total;
    *lost += (*total - (sum - taken)) + (term - taken);
    *total = sum;
}

#endif
