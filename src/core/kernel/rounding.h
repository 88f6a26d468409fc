/* How large kernel values can be, and how far an encoding's arithmetic can move them.
 *
 * Errors are stated for a sum of terms coef_j * k(x, z_j), as a factor that depends on x alone. The
 * error of the sum is that factor times its weight, the sum of |coef_j| * magnitude(z_j). */
#ifndef WM_ROUNDING_H
#define WM_ROUNDING_H

#include "kernel/kinds.h"

/* An rbf exponent formed as 2 x.z - |x|^2 - |z|^2 loses about gamma |x|^2 units in the last place. A
 * float64 value is formed that way only if one of its two rows keeps that number below this one. */
#define WM_MOST_EXPONENT 1e3

/* What the error of a row's kernel values depends on. */
typedef struct {
    double norm;       /* its squared distance from the encoding's centre */
    double n_products; /* the most roundings that a term of its dot products passes through */
    double grid_error; /* under WM_QUANTISED, as in wm_survey; otherwise 0 */
} wm_row_facts;

static inline double wm_unit_roundoff(wm_precision precision) {
    return precision == WM_FLOAT32 ? 0x1p-24 : 0x1p-53;
}

/* The factor that bounds the error in the worst case, when `n_summed` terms at a time are added up in
 * the encoding's precision. For rbf, whose error shrinks with its values, `mean_value` is the computed
 * mean of k(x, z_j) weighted by |coef_j|, or NaN if that is not known. */
double wm_worst_rounding(const wm_encoding *encoding, wm_row_facts x, double n_summed, double mean_value);

/* The factor for one of the encoded samples, if the errors within each dot product and partial sum are
 * independent, and so grow with the square root of its length. */
double wm_rounding(const wm_encoding *encoding, double norm);

#endif
