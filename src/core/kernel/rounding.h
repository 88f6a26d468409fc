/* Bounds on the rounding error of a score, sum_j coef_j k(x, z_j), under each encoding.
 *
 * A bound is the product of a factor that depends on x alone, which these functions return, and the
 * score's term sum, sum_j |coef_j| wm_magnitude(z_j). */
#ifndef WM_ROUNDING_H
#define WM_ROUNDING_H

#include "kernel/kinds.h"

/* An rbf exponent computed as gamma (2 x.z - |x|^2 - |z|^2) has an absolute error of about gamma |x|^2
 * roundoffs. Float64 uses that formula only if gamma |x|^2 is below this limit for one of the two rows.
 * The same holds for the norm and the overlap of the other metrics. */
#define WM_MOST_EXPONENT 1e3

/* Float32 is used only for quantities in [1e-15, 1e15], so that their products stay in its range. */
static inline bool wm_fits_float32(double value) { return value < 1e15 && value > 1e-15; }

/* What the error of a row's kernel values depends on. */
typedef struct {
    double norm;       /* as in wm_survey.norms */
    double n_products; /* the most roundings that a term of its dot products passes through */
    double grid_error; /* under WM_QUANTISED, as in wm_survey; otherwise 0 */
} wm_row_facts;

static inline double wm_unit_roundoff(wm_precision precision) {
    return precision == WM_FLOAT32 ? 0x1p-24 : 0x1p-53;
}

/* The factor of x in a worst-case bound, if the terms are added in partial sums of `n_summed` in the
 * encoding's precision. The error of a metric's value shrinks with the value, so a tighter bound follows from
 * `mean_value`: the computed mean of k(x, z_j), weighted by |coef_j|. Pass NaN if that is not known. */
double wm_worst_rounding(const wm_encoding *encoding, wm_row_facts x, double n_summed, double mean_value);

/* The factor of x in an estimate of the error, not a bound, where x is an encoded sample with this
 * norm. It assumes that the errors within each dot product and partial sum are independent, so that they
 * grow with the square root of the number of terms. */
double wm_rounding(const wm_encoding *encoding, double norm);

#endif
