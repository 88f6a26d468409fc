/* Choosing the encoding of some samples: its form, its scaling, and whether it is usable at all.
 *
 * A fast form is chosen only if the error that it causes in kernel values is bounded, for these samples
 * against any query, and if its cost is proportional to the number of values that the matrix stores. */
#include <math.h>
#include <stdlib.h>

#include "kernel/encoding.h"
#include "kernel/scan.h"
#include "kernel/panel.h"

/* An rbf exponent computed as gamma (2 x.z - |x|^2 - |z|^2) has an absolute error of about gamma |x|^2
 * roundoffs. Float32 uses this formula only if gamma |x|^2 is at most the first number for a typical row,
 * and at most the second for every row. The farthest row's values may then be off by a few per cent, which
 * the solver and wm_predict() allow for row by row. With `strict`, every row must meet the first limit.
 * The other metrics have the same limits on sparse rows, with their own norm for |x|^2. */
static const double TYPICAL_EXPONENT_FLOAT32 = 8, LARGEST_EXPONENT_FLOAT32 = 1e5;
/* WM_SPARSE_DIFFERENCE has no float32 version, so sparse float32 rows use that formula as long as gamma
 * |x|^2 is at most this for every row. */
static const double SPARSE_EXPONENT_FLOAT32 = 1e4;

/* Quantising two rows may change a metric's value by at most this, which is about the error of computing it
 * from dot products in the same precision. */
static const double MOST_GRID_EFFECT[] = {[WM_FLOAT32] = 0x1p-17, [WM_FLOAT64] = 0x1p-40};

enum {
    FUNCTION_WORDS = 10,               /* the kernel's function costs about as much as this many features */
    SPARSE_WORD_COST = 2,              /* a stored value costs about as much as this many dense ones */
    MOST_FEATURES_PER_SEGMENT = 16000, /* 2 * 16000 * 255^2 still fits a signed 32-bit integer */
    MOST_SUMMED_FEATURES = 255 * MOST_FEATURES_PER_SEGMENT, /* the same, if levels are not multiplied */
    LEAST_BIT_FEATURES = 16, /* shorter binary rows gain little from being stored as bits */
    BIT_WORD_COST = 2,       /* in multiply-adds */
};

const char *wm_kernel_name(size_t kind) {
    return kind < sizeof WM_KERNELS / sizeof *WM_KERNELS ? WM_KERNELS[kind].name : NULL;
}

static wm_form choose_form(const wm_encoding_call *call, const wm_kernel *kernel) {
    const wm_survey *survey = call->survey;
    const bool sparse = survey->matrix.row_start;
    if (wm_compares(kernel, WM_BY_POSITION)) return WM_LOOKUP;
    if (call->quantised) return WM_QUANTISED;
    if (!wm_decays(kernel)) return sparse ? WM_SPARSE : WM_PRODUCT;
    if (!sparse && !wm_compares(kernel, WM_BY_EUCLIDEAN)) return WM_DIFFERENCE;

    const double largest = kernel->gamma * survey->largest_norm,
                 typical = kernel->gamma * survey->typical_norm;
    bool norms_serve;
    if (call->precision == WM_FLOAT64) norms_serve = largest <= WM_MOST_EXPONENT;
    else if (call->strict) norms_serve = largest <= TYPICAL_EXPONENT_FLOAT32;
    else if (sparse) norms_serve = largest <= SPARSE_EXPONENT_FLOAT32;
    else norms_serve = typical <= TYPICAL_EXPONENT_FLOAT32 && largest <= LARGEST_EXPONENT_FLOAT32;
    if (sparse) return norms_serve ? WM_SPARSE : WM_SPARSE_DIFFERENCE;
    return norms_serve ? WM_PRODUCT : WM_DIFFERENCE;
}

static bool float32_serves(const wm_survey *survey, const wm_encoding *encoding, double gamma) {
    if (wm_compares(&encoding->kernel, WM_BY_ANGLE)) return true; /* the rows are scaled to unit length */
    if (wm_compares(&encoding->kernel, WM_BY_PRODUCT_RATIO) && !wm_fits_float32(survey->smallest_norm))
        return false;
    const double magnitude = wm_magnitude(&encoding->kernel, survey->largest_norm);
    const bool in_range = wm_fits_float32(magnitude * magnitude) &&
                          wm_fits_float32(gamma * survey->largest_norm) &&
                          !wm_saturates(&encoding->kernel, survey->largest_norm);
    switch (encoding->form) {
    case WM_LOOKUP:
    case WM_SPARSE_DIFFERENCE: return false;
    /* A difference that overflows gives a kernel value of zero, as it should. */
    case WM_DIFFERENCE: return wm_fits_float32(1 + gamma * survey->typical_norm);
    /* Sparse rows are not prescaled. */
    case WM_SPARSE: return in_range && wm_fits_float32(survey->largest_norm);
    default: return in_range;
    }
}

/* The grid error e at which quantising two rows of n values changes a metric's value by MOST_GRID_EFFECT. */
static double most_grid_error(const wm_survey *survey, const wm_encoding *encoding) {
    const double gamma_n = encoding->kernel.gamma * (double)encoding->n_features,
                 effect = MOST_GRID_EFFECT[encoding->precision];
    /* Chi2 has no centre, so each value moves by a share e of itself. That is a rounding error in the term of
     * two unequal levels, but it raises the term of two equal ones from 0 to 2 e^2 step. */
    if (wm_compares(&encoding->kernel, WM_BY_CHI2)) return sqrt(effect / (2 * gamma_n * survey->grid_step));
    /* Each value moves by s = e range. An rbf value then changes by less than 2 s sqrt(gamma n), and a
     * Laplacian one by less than 2 s gamma n. */
    const double slope = wm_compares(&encoding->kernel, WM_BY_MANHATTAN) ? gamma_n : sqrt(gamma_n);
    return effect / (2 * slope * survey->grid_range);
}

/* Fills in the fields of WM_QUANTISED. Returns whether the samples lie near enough to their grid. */
static bool describe_quantised(wm_thread *self, const wm_survey *survey, wm_encoding *encoding) {
    const wm_kernel *kernel = &encoding->kernel;
    /* On the two levels 0 and s, chi2's term is |x - z|. On any other grid its terms are not integers. Its
     * rows are stored as bits however short they are, since a query with a third level is then off the grid.
     */
    const bool chi2 = wm_compares(kernel, WM_BY_CHI2),
               manhattan = chi2 || wm_compares(kernel, WM_BY_MANHATTAN);
    const size_t n_features = encoding->n_features, levels_per_word = (size_t)wm_scan(self)->levels_per_word;
    encoding->has_bits = survey->highest_level == 1 && (chi2 || n_features >= LEAST_BIT_FEATURES) &&
                         n_features <= MOST_SUMMED_FEATURES;
    const size_t per_word =
        encoding->has_bits ? WM_BITS_PER_BYTE * sizeof(int32_t) : wm_max(levels_per_word, 1);
    encoding->grid_origin = survey->grid_origin;
    encoding->grid_step = survey->grid_step;
    encoding->grid_range = survey->grid_range;
    encoding->grid_error = survey->grid_error;
    /* The survey may have measured a row's grid error before it refined the grid. Measured again on the
     * final grid, the error rounds differently, which the factor of 2 allows for. */
    encoding->grid_tolerance = 2 * wm_grid_tolerance(encoding->precision);
    if (wm_decays(kernel))
        encoding->grid_tolerance = fmin(encoding->grid_tolerance, most_grid_error(survey, encoding));
    encoding->n_segments =
        wm_ceil_div(encoding->n_features,
                    wm_multiplies_levels(encoding) ? MOST_FEATURES_PER_SEGMENT : MOST_SUMMED_FEATURES);
    if (chi2 && !encoding->has_bits) return false;
    /* Only plain products can be added up over segments. */
    if (encoding->n_segments > 1 && (manhattan || wm_divides(kernel))) return false;
    encoding->depth = wm_ceil_div(encoding->n_features, encoding->n_segments * per_word);
    /* A row of several segments may begin with a double, so an even number of words keeps the rows aligned.
     */
    if (encoding->n_segments > 1)
        encoding->depth = encoding->n_segments * wm_round_up(WM_ADDEND_WORDS + encoding->depth, 2);
    encoding->row_bytes = WM_ADDEND_BYTES + encoding->depth * sizeof(int32_t);
    encoding->scale *= (manhattan ? 1 : survey->grid_step) * survey->grid_step / 2;
    return levels_per_word && survey->grid_step > 0 && wm_fits_grid(survey, encoding);
}

static int ascending_columns(const void *a, const void *b) {
    return *(const int32_t *)a < *(const int32_t *)b ? -1 : 1;
}

/* Lists the columns in which many rows hold a large value (gamma norm(x_j) > 1), such as timestamps or
 * missing-value codes. They would make |x|^2 + |z|^2 - 2 x.z cancel for most pairs of rows, so they are
 * left out of it, and their terms are computed directly. */
static size_t list_subtracted_columns(wm_thread *self, const wm_survey *survey, double gamma,
                                      int32_t *columns) {
    const wm_matrix *matrix = &survey->matrix;
    const double *values = (const double *)matrix->data, large = 1 / (survey->absolute ? gamma : sqrt(gamma));
    const size_t many = wm_ceil_div(survey->n, WM_SUBTRACTED_SHARE);
    /* The blank table is not reset afterwards, because nothing else in this call uses it. */
    uint32_t *counts = wm_blank_table(self, matrix->n_columns * sizeof *counts);
    size_t n_columns = 0;
    for (size_t i = 0; i < survey->n; i++) {
        const size_t row = survey->order ? (size_t)survey->order[i] : i;
        for (ptrdiff_t k = matrix->row_start[row]; k < matrix->row_start[row + 1]; k++)
            if (fabs(values[k]) > large && ++counts[matrix->columns[k]] == many)
                columns[n_columns++] = matrix->columns[k];
        if (i % 64 == 63) wm_checkpoint(self);
    }
    qsort(columns, n_columns, sizeof *columns, ascending_columns);
    return n_columns;
}

static void describe_sparse(wm_thread *self, const wm_encoding_call *call, wm_encoding *encoding) {
    const wm_matrix *matrix = &call->survey->matrix;
    encoding->depth = (size_t)matrix->row_start[matrix->n_rows] / wm_max(matrix->n_rows, 1) + 1;
    if (encoding->form == WM_SPARSE_DIFFERENCE && encoding->precision == WM_FLOAT64) {
        encoding->subtracted = call->subtracted;
        encoding->n_subtracted =
            list_subtracted_columns(self, call->survey, encoding->kernel.gamma, call->subtracted);
    }
    encoding->row_bytes = sizeof(wm_encoded_sparse) + encoding->n_subtracted * sizeof(double);
}

/* Fills in the fields of the dense forms. Returns whether the values stay in the precision's range. */
static bool describe_dense(const wm_encoding_call *call, double gamma, wm_encoding *encoding) {
    /* Under WM_DIFFERENCE, rows that the precision represents exactly are not centred. The centre would
     * cancel in x - z, and subtracting it first would only add a rounding error. */
    const bool representable =
        call->precision == WM_FLOAT64 || call->strict || call->survey->matrix.dtype == WM_F32;
    const bool as_given = encoding->form == WM_DIFFERENCE && representable;
    encoding->shift = as_given || !wm_decays(&encoding->kernel) ? NULL : call->survey->centre;
    /* The values are scaled until gamma is near 1. An absolute distance is linear in them, and all else
     * quadratic. */
    const bool linear = wm_has_absolute_norm(&encoding->kernel);
    if (gamma > 0 && !(as_given && gamma > 1)) encoding->prescale = ldexp(1, ilogb(gamma) / (linear ? 1 : 2));
    encoding->scale = encoding->scale / encoding->prescale / (linear ? 1 : encoding->prescale);
    encoding->row_bytes = WM_ADDEND_BYTES + encoding->depth * wm_real_size(call->precision);
    encoding->has_masks = encoding->form == WM_PRODUCT && call->survey->mostly_zero;
    if (encoding->has_masks)
        encoding->row_bytes += wm_ceil_div(encoding->depth, WM_MASK_BITS) * sizeof(uint64_t);
    return call->precision == WM_FLOAT64 || !as_given || wm_fits_float32(1 + gamma);
}

void wm_choose_encoding(wm_thread *self, wm_encoding_call *call) {
    const wm_survey *survey = call->survey;
    wm_kernel kernel = call->kernel;
    /* With gamma = 0 the kernel is 1 everywhere. Compute it as t^0, because an overflowing distance times
     * 0 would be NaN. */
    if (wm_decays(&kernel) && kernel.gamma == 0) kernel = (wm_kernel){WM_POLY, .degree = 0};
    const double gamma = wm_decays(&kernel) || wm_compares(&kernel, WM_BY_AFFINE_PRODUCT) ? kernel.gamma : 1;
    wm_encoding *encoding = &call->encoding;
    *encoding = (wm_encoding){.kernel = kernel,
                              .form = choose_form(call, &kernel),
                              .precision = call->precision,
                              .n_features = survey->matrix.n_columns,
                              .depth = survey->matrix.n_columns,
                              .centre = survey->centre,
                              .prescale = 1};
    encoding->scale = wm_decays(&kernel) ? (wm_subtracts(encoding) ? -1 : 2) * WM_LOG2_E * gamma : gamma;
    call->usable = call->precision == WM_FLOAT64 || float32_serves(survey, encoding, gamma);

    const double lanes = (double)wm_panels(self, call->precision)->lanes;
    const double cost = WM_KERNELS[kernel.kind].cost;
    double words;
    if (encoding->form == WM_QUANTISED) {
        call->usable &= describe_quantised(self, survey, encoding);
        words = (encoding->has_bits ? BIT_WORD_COST : cost) * (double)encoding->depth * lanes /
                (double)wm_panels(self, WM_FLOAT32)->lanes;
    } else if (encoding->form == WM_LOOKUP) {
        encoding->row_bytes = sizeof(size_t);
        words = 2 * lanes; /* a scalar load */
    } else if (wm_is_sparse(encoding)) {
        describe_sparse(self, call, encoding);
        words = (SPARSE_WORD_COST - 1 + cost) * (double)(encoding->depth + encoding->n_subtracted);
    } else {
        call->usable &= describe_dense(call, gamma, encoding);
        words = cost * (double)encoding->depth;
    }
    encoding->has_cells = wm_decays(&kernel) && encoding->depth <= WM_LONGEST_RUN &&
                          (encoding->form == WM_PRODUCT || encoding->form == WM_DIFFERENCE);
    encoding->effort = words + FUNCTION_WORDS;
    encoding->cycles = encoding->effort / (2 * lanes);
}
