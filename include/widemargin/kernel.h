/* Kernel values, and the scores of fitted machines.
 *
 * Computing them takes three steps. wm_survey_rows() measures the samples. wm_choose_encoding() uses that
 * survey to pick an encoding: a precision, and a layout of the rows in which the kernel is both fast and
 * accurate for these samples. wm_kernel_matrix(), wm_predict() and the solver then compute on the encoded
 * rows. */
#ifndef WIDEMARGIN_KERNEL_H
#define WIDEMARGIN_KERNEL_H

#include <math.h>

#include "widemargin/matrix.h"

/* The name of the kernel of this kind, or NULL past the last one. kernel/kinds.h describes the kernels. */
const char *wm_kernel_name(size_t kind);

typedef struct {
    size_t kind; /* one for which wm_kernel_name() is not NULL */
    int degree;
    double gamma, coef0;
} wm_kernel;

/* A survey: the statistics of some rows of a matrix from which their encoding is chosen. */
typedef struct {
    wm_matrix matrix;
    const ptrdiff_t *order; /* the n rows to survey; NULL for all, in the matrix's order */
    size_t n;
    const double *sample_weights; /* n, for the mean and variance; may be NULL */
    /* out: the mean row, clipped so that outliers cannot pull it away from the other rows. With
     * `mostly_zero`, a feature's commonest value takes the place of its mean if most rows have it. Pass NULL
     * to measure from the origin. Only dense rows under a kernel that depends on x - z alone (rbf, laplacian)
     * may have a centre. */
    double *centre;
    bool absolute;         /* what wm_kernel_description.absolute says of the kernel */
    double *norms;         /* out: for each row, sum (x - centre)^2, or sum |x - centre| if `absolute` */
    double mean, variance; /* out: of all elements together */
    /* out: the largest of `norms`; and their mean, capped at 10 times the median of a small sample */
    double largest_norm, typical_norm;
    bool mostly_zero; /* out: whether the rows are dense, but a sample of them less the centre is mostly zeros
                       */
    double smallest_norm; /* out: of those that are not zero */
    /* out: the grid on which the values lie, as pixels do. Every element is near origin + level * step,
     * for an integer level in 0 .. 255. The step is 0 if there is no such grid. grid_error is the largest
     * distance of an element from the grid. With a centre it is divided by grid_range (highest - lowest
     * element). Without one grid_range is 0, and the distance is divided by the element itself. */
    double grid_origin, grid_step, grid_range, grid_error;
    unsigned highest_level; /* that any element has */
} wm_survey;

/* Fails with WM_NOT_FINITE, and the row, if a value is not finite. */
WM_ENTRY_POINT(wm_survey_rows, wm_survey)

/* How encoded rows are stored and compared. */
typedef enum {
    WM_PRODUCT,    /* dense rows, compared by their dot product */
    WM_DIFFERENCE, /* dense rows, whose distance is summed feature by feature, so that nothing cancels */
    WM_QUANTISED,  /* dense rows on a grid, stored as integer levels, whose products are exact */
    WM_SPARSE,     /* CSR rows, compared by their dot product, or a metric's overlap */
    WM_SPARSE_DIFFERENCE, /* CSR rows, subtracted where norms would cancel; see kernel/sparse.c */
    WM_LOOKUP,            /* a precomputed kernel matrix; an encoded row is just its row number */
} wm_form;

/* An encoding: one way to compute a kernel.
 *
 * An encoded dense row is an 8-byte addend followed by `depth` words. A word is one float or double, or
 * several packed levels. Rows x and z give
 *
 *     t = scale * product(x, z) + addend(x) + addend(z),
 *
 * to which the kernel's function is applied (kernel/kinds.h). The addend is coef0 / 2 for poly and sigmoid,
 * and -log2(e) gamma norm(x) for a distance computed from products. For tanimoto it is |x|^2, and t is the
 * kernel's own ratio. For integer addends, see quantise() in kernel/scan.simd.c. */
typedef struct {
    wm_kernel kernel;
    wm_form form;
    wm_precision precision;
    size_t n_features, depth, row_bytes;
    const double *centre; /* from which norms are measured; may be NULL */
    const double *shift;  /* subtracted from each dense row as it is encoded: the centre, or NULL */
    double prescale; /* multiplies each value to keep it in range; a power of two, so it does not round */
    double scale;
    double grid_origin, grid_step, grid_range, grid_error; /* those of the survey */
    /* The number of segments of a WM_QUANTISED row, or 0 under the other forms. A row has one segment, and
     * an integer addend, unless its dot products could overflow 32 bits. Then it has a floating-point addend
     * followed by several segments, each laid out as an encoded row with an integer addend. */
    size_t n_segments;
    bool has_bits;             /* whether every level must be 0 or 1, and takes one bit */
    double grid_tolerance;     /* the largest grid error with which a query can use this encoding */
    const int32_t *subtracted; /* WM_SPARSE_DIFFERENCE: the columns stored densely, ascending */
    size_t n_subtracted;
    /* Under WM_PRODUCT: a row's words are followed by a mask, with a bit for each that is not zero. */
    bool has_masks;
    bool has_cells; /* sums of kernel values can be computed by cells; see kernel/cells.h */
    double cycles;  /* roughly the CPU cycles that one kernel value costs */
    double effort;  /* the same cost in multiply-adds, which does not depend on the vector width */
} wm_encoding;

static inline bool wm_is_sparse(const wm_encoding *encoding) {
    return encoding->form == WM_SPARSE || encoding->form == WM_SPARSE_DIFFERENCE;
}

/* The largest wm_survey.grid_error that rounding values to this precision can explain. */
static inline double wm_grid_tolerance(wm_precision precision) {
    return precision == WM_FLOAT32 ? 0x1p-23 : 0x1p-51;
}

/* Whether the surveyed rows lie near enough to the grid of a quantised encoding. */
static inline bool wm_fits_grid(const wm_survey *survey, const wm_encoding *encoding) {
    /* Each grid error is relative to its own range, unless that is 0. */
    const double ratio =
        (survey->grid_range ? survey->grid_range : 1) / (encoding->grid_range ? encoding->grid_range : 1);
    return (!encoding->has_bits || survey->highest_level == 1) &&
           survey->grid_origin == encoding->grid_origin && survey->grid_step == encoding->grid_step &&
           2 * fmax(survey->grid_error, wm_grid_tolerance(WM_FLOAT64)) * ratio <= encoding->grid_tolerance;
}

/* Whether products and addends are integers, whose exact sum is converted to floating point. */
static inline bool wm_has_integer_addend(const wm_encoding *encoding) { return encoding->n_segments == 1; }

/* Whether the "product" of two rows is their distance, and their addends are zero. */
static inline bool wm_subtracts(const wm_encoding *encoding) {
    return encoding->form == WM_DIFFERENCE || encoding->form == WM_SPARSE_DIFFERENCE;
}

/* WM_SPARSE_DIFFERENCE stores a column densely, and subtracts it directly, only if at least one row in this
 * many has a large value in it. */
enum { WM_SUBTRACTED_SHARE = 8 };

typedef struct {
    const wm_survey *survey;
    wm_kernel kernel;
    wm_precision precision;
    bool quantised;      /* ask for WM_QUANTISED */
    bool strict;         /* the rows hold float32 values, and every kernel value must be right to float32 */
    int32_t *subtracted; /* out, if sparse: needs WM_SUBTRACTED_SHARE * mean row length entries */
    bool usable; /* out: false if the data rule the request out. Unquantised float64 is always usable */
    wm_encoding encoding; /* out */
} wm_encoding_call;

WM_ENTRY_POINT(wm_choose_encoding, wm_encoding_call)

/* Samples under an encoding. Sample i is row order[i] of the matrix. */
typedef struct {
    wm_encoding encoding;
    wm_matrix matrix;
    const ptrdiff_t *order;
    size_t n;
    char *encoded; /* n * row_bytes + 64 bytes; NULL to encode rows whenever they are needed */
} wm_samples;

/* Encodes all the samples into `encoded`. */
WM_ENTRY_POINT(wm_encode_samples, const wm_samples)

/* What can be gained from arranging samples in cells of neighbours (kernel/cells.h), judging by a few of
 * them. */
typedef struct {
    bool narrow; /* many of their kernel values are negligible, so that cells can be skipped */
    double
        constant_share; /* the share of a value's cost that goes to features which are constant in a cell */
} wm_locality;

typedef struct {
    wm_samples samples;   /* under an encoding that has cells */
    wm_locality locality; /* out */
    ptrdiff_t *order;     /* out: the samples, with neighbours next to each other; may be NULL */
} wm_locality_call;

WM_ENTRY_POINT(wm_measure_locality, wm_locality_call)

typedef struct {
    wm_samples rows, columns; /* under one encoding, which must be valid for the rows of both */
    bool symmetric;           /* they are the same samples */
    void *out;                /* rows.n x columns.n, in the encoding's precision */
} wm_matrix_call;

WM_ENTRY_POINT(wm_kernel_matrix, const wm_matrix_call)

/* Compares a square matrix of floats with its transpose. Fails with WM_NOT_FINITE, and the row, if a value
 * is not finite. */
typedef struct {
    wm_matrix matrix;
    /* out: the largest |K_ij - K_ji|, as a share of the largest of |K_ij|, |K_ji| and sqrt |K_ii K_jj| */
    double asymmetry;
    size_t row, column; /* out: where that is */
} wm_symmetry_call;

WM_ENTRY_POINT(wm_measure_asymmetry, wm_symmetry_call)

/* Scores, or one-vs-one labels, of many machines that share support vectors. A machine's score is its
 * intercept plus a sum of terms coef * k(query, support vector).
 *
 * A query is marked `unsettled`, and the caller must retry it in a more precise encoding, if it lies off
 * the encoding's grid, or if float32 rounding could change its label or move a score by more than
 * tol * max(unit, |score|). `unit` is 1 for a classifier, and the scale of the targets for a regressor. */
typedef struct {
    wm_samples support, queries;
    const double *support_norms; /* from the survey */
    bool arranged;               /* whether neighbouring support vectors are next to each other */
    bool narrow;                 /* if so, wm_locality.narrow */
    size_t n_machines;
    const ptrdiff_t *term_start; /* the terms, as a CSR matrix of machines x support vectors */
    const int32_t *term_support; /* ascending within a machine */
    const double *term_coef, *intercept;
    double tol, unit;
    bool signs_matter; /* labels follow the scores' signs, so those must be right too */
    /* Labels and signs are accepted only by the worst-case bound B on the error of a score. But the errors
     * of many terms mostly cancel, so a score's value is also accepted if spread_multiple * spread is
     * within the tolerance. If e_i bounds the error of term i, the spread is computed as sqrt(B max_i e_i).
     * That is at least sqrt(sum_i e_i^2), the size that a sum of independent errors has. */
    double spread_multiple;
    double *scores;     /* out: a row of n_machines per row of the query matrix; or NULL */
    double *spreads;    /* out: laid out as the scores; or NULL */
    ptrdiff_t *labels;  /* out: per row, the class that wins the one-vs-one vote; or NULL */
    size_t n_classes;   /* a positive score votes for its pair's first class, or for class 1 of two */
    uint8_t *unsettled; /* out: queries.n */
} wm_predict_call;

WM_ENTRY_POINT(wm_predict, const wm_predict_call)

/* Hashes each row's values. A hash is the same for any type and layout, dense or sparse. */
typedef struct {
    wm_matrix matrix;
    uint64_t *hashes; /* out: n_rows */
} wm_hash_call;

WM_ENTRY_POINT(wm_hash_rows, const wm_hash_call)

/* Copies rows as float64. Their numbers must lie within the matrix. */
typedef struct {
    wm_matrix matrix; /* dense */
    const ptrdiff_t *rows;
    size_t n;
    double *out; /* out: those n rows, one after another */
} wm_copy_call;

WM_ENTRY_POINT(wm_copy_rows, const wm_copy_call)

/* A cache of kernel rows. Any number of solves may share it, also concurrently. If one of them fails, rows
 * may stay locked, so the owner must then free the cache. The samples must outlive it. */
typedef struct wm_cache wm_cache;

typedef struct {
    const wm_samples *samples;
    const ptrdiff_t *group_start;
    size_t n_groups, bytes;
    bool reused;     /* several problems will use the same groups, as folds or values of C do */
    wm_cache *cache; /* out; free it even if the call fails */
} wm_cache_call;

WM_ENTRY_POINT(wm_create_cache, wm_cache_call)
void wm_free_cache(wm_cache *cache);

#endif
