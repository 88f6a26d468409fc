/* Ways to add a term to a vector of sums. */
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

/* sums[0 .. LANES) += factor * values, in double whatever the precision of the values. */
INLINE void add_as_doubles(double *sums, vreal values, double factor) {
    typedef double vdouble __attribute__((vector_size(LANES * sizeof(double))));
    vdouble total;
    memcpy(&total, sums, sizeof total);
    total += __builtin_convertvector(values, vdouble) * factor;
    memcpy(sums, &total, sizeof total);
}

#endif
