/* The error analysis of the encodings. See rounding.h. Errors are counted in units of the roundoff u. */
#include "kernel/rounding.h"

#include <math.h>

/* Rounding a term's coefficient adds an error of one unit, and the kernel's function up to three. */
static const double FUNCTION_UNITS = 4;
/* The typical error of a partial sum, in units: about the square root of its WM_BUFFER_ROWS terms. */
static const double TYPICAL_SUMMED = 5;
/* In float32, exp(-t) is flushed to zero for every t at least this large. */
static const double LARGEST_T = 88;
/* The rounding error of measuring a grid error, which is added to each measured one. */
static const double GRID_MEASUREMENT = 0x1p-52;

/* The sum of the grid errors of x and of any encoded sample, in units of u. */
static double grid_units(const wm_encoding *encoding, wm_row_facts x) {
    return (x.grid_error + encoding->grid_error + 2 * GRID_MEASUREMENT) /
           wm_unit_roundoff(encoding->precision);
}

/* The relative error of a metric's value exp(-t) is at most u (constant + per_root sqrt(t) + per_t t). */
typedef struct {
    double constant, per_root, per_t;
} metric_units;

/* In what follows, t = gamma D(x, z), a^2 = gamma norm(x) and b^2 = gamma norm(z). The square root of each
 * metric's D is a Euclidean distance in some space, in which the overlap is the dot product. So gamma times
 * the overlap is at most ab, and b <= a + sqrt(t), which turns each bound into one in a and t alone. */

static metric_units quantised_units(const wm_encoding *encoding, wm_row_facts x) {
    const double gamma_n = encoding->kernel.gamma * (double)encoding->n_features;
    const double error = grid_units(encoding, x);
    if (wm_compares(&encoding->kernel, WM_BY_CHI2)) {
        /* Its grid errors are relative. They scale the terms of unequal levels, and raise each term of two
         * equal ones from 0 to less than step (u error)^2. */
        const double raised = encoding->grid_step * wm_unit_roundoff(encoding->precision) * error * error;
        return (metric_units){gamma_n * raised, 0, 3 + error};
    }
    const double moved = encoding->grid_range * error; /* each element of x - z */
    if (wm_compares(&encoding->kernel, WM_BY_MANHATTAN)) return (metric_units){gamma_n * moved, 0, 3};
    /* Changing x - z by a vector of length s changes t by 2 s sqrt(gamma t). */
    return (metric_units){0, 2 * sqrt(gamma_n) * moved, 3};
}

static metric_units difference_units(const wm_encoding *encoding, wm_row_facts x, double a) {
    if (encoding->precision == WM_FLOAT64) a = 0; /* the rows are not rounded */
    /* Rounding the rows changes t by a^2 + b^2 <= 2 a^2 + t units. */
    if (wm_compares(&encoding->kernel, WM_BY_MANHATTAN))
        return (metric_units){2 * a * a, 0, x.n_products + 5};
    /* It changes a term by 3 |x - z| units, and so t by 3 sqrt(t (a^2 + b^2)), by Cauchy-Schwarz. */
    if (wm_compares(&encoding->kernel, WM_BY_CHI2)) return (metric_units){0, 4.3 * a, x.n_products + 11};
    /* It moves the rows by a + b units. */
    return (metric_units){0, 4 * a, x.n_products + 6};
}

/* The part of a value's relative error that comes from its exponent. */
static metric_units exponent_units(const wm_encoding *encoding, wm_row_facts x) {
    double a = sqrt(encoding->kernel.gamma * x.norm);
    switch (encoding->form) {
    case WM_QUANTISED: return quantised_units(encoding, x);
    case WM_DIFFERENCE: return difference_units(encoding, x, a);
    case WM_SPARSE_DIFFERENCE: a = fmin(a, sqrt(WM_MOST_EXPONENT)); break;
    default: break;
    }
    /* With n = n_products, the dot product adds 2ab (n + 3) units of error to t. The two norms add 2
     * (a^2 + b^2), which is at most 2t + 4ab. Chi2's overlap is rounded twice more than a product. */
    const double per_ab = 2 * x.n_products + (wm_compares(&encoding->kernel, WM_BY_CHI2) ? 14 : 10);
    return (metric_units){per_ab * a * a, per_ab * a, 3};
}

static double metric_rounding(const wm_encoding *encoding, wm_row_facts x, double afterwards,
                              double mean_value) {
    const double unit = wm_unit_roundoff(encoding->precision);
    metric_units units = exponent_units(encoding, x);
    units.constant += afterwards;
    /* exp(-t) sqrt(t) is at most 0.43, and exp(-t) t at most 0.37. No value is off by more than 1. */
    const double for_any_values =
        fmin(unit * (units.constant + 0.43 * units.per_root + 0.37 * units.per_t), 1);
    const double largest_relative =
        unit * (units.constant + sqrt(LARGEST_T) * units.per_root + LARGEST_T * units.per_t);
    if (isnan(mean_value) || !(largest_relative < 0.5)) return for_any_values;
    /* By Jensen's inequality the mean of t, weighted by the terms' sizes, is at most -log(mean value). */
    const double mean = fmin(mean_value * (1 + 2 * largest_relative) + exp(-LARGEST_T / 2), 1),
                 t = -log(mean);
    return fmin(unit * mean * (units.constant + sqrt(t) * units.per_root + t * units.per_t) +
                    exp(-LARGEST_T / 2),
                for_any_values);
}

double wm_worst_rounding(const wm_encoding *encoding, wm_row_facts x, double n_summed, double mean_value) {
    const wm_kernel *kernel = &encoding->kernel;
    const double afterwards = FUNCTION_UNITS + n_summed;
    if (wm_decays(kernel)) return metric_rounding(encoding, x, afterwards, mean_value);
    const bool out_of_range =
        wm_compares(kernel, WM_BY_PRODUCT_RATIO) && x.norm > 0 && !wm_fits_float32(x.norm);
    if (encoding->precision == WM_FLOAT32 && (out_of_range || wm_saturates(kernel, x.norm))) return INFINITY;
    const double argument = encoding->form == WM_QUANTISED ? 4 + grid_units(encoding, x) : 5 + x.n_products;
    return wm_unit_roundoff(encoding->precision) * wm_magnitude(kernel, x.norm) *
           (afterwards + argument * WM_KERNELS[kernel->kind].amplification(kernel));
}

double wm_rounding(const wm_encoding *encoding, double norm) {
    const wm_row_facts x = {norm, sqrt((double)encoding->depth), encoding->grid_error};
    return wm_worst_rounding(encoding, x, TYPICAL_SUMMED, NAN);
}
