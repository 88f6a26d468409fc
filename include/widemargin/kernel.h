/* Kernel values: surveying samples, encoding them for an arithmetic, kernel matrices and scores.
 *
 * Every entry point takes its call structure as `void *`, to be run by wm_run(). */
#ifndef WIDEMARGIN_KERNEL_H
#define WIDEMARGIN_KERNEL_H

#include "widemargin/matrix.h"

/* The name of the kernel of this kind, or NULL past the last one. kernel/kinds.h describes the kernels. */
const char *wm_kernel_name(size_t kind);

typedef struct {
    size_t kind; /* one for which wm_kernel_name() is not NULL */
    int degree;
    double gamma, coef0;
} wm_kernel;

/* What one needs to know about some rows of a matrix to choose their arithmetic. */
typedef struct {
    wm_matrix matrix;
    const ptrdiff_t *order; /* the n rows in question; NULL for all, as they come */
    size_t n;
    const double *weights; /* n, for the mean and variance; may be NULL */
    /* out: the mean row, but not where outliers have pulled it away from the other rows. NULL keeps the
     * origin; only dense rbf may move it. */
    double *centre;
    double *norms;                     /* out: n squared distances from the centre */
    double variance;                   /* out: of all elements together */
    double largest_norm, typical_norm; /* out: the second is the mean, but hardly moved by outliers */
    /* out: every element is near origin + level * step, with a level in 0 .. 255. The step is 0 if there is
     * no such grid. The error is the largest distance from it: as a share of grid_range if there is a
     * centre, and otherwise, with a grid_range of 0, as a share of the element itself. */
    double grid_origin, grid_step, grid_range, grid_error;
} wm_survey;

/* Fails with WM_NOT_FINITE, and the row, if a value is not finite. */
WM_ENTRY_POINT(wm_survey_rows, wm_survey)

typedef enum {
    WM_PRODUCT,           /* dense rows, compared by their dot product */
    WM_DIFFERENCE,        /* dense rows, subtracted: rbf where the norms would swamp the distance */
    WM_QUANTISED,         /* dense rows on a grid, as small integers whose products are exact */
    WM_SPARSE,            /* compressed rows, compared by their dot product */
    WM_SPARSE_DIFFERENCE, /* compressed rows, subtracted where they must be; see kernel/sparse.c */
    WM_LOOKUP,            /* a precomputed matrix: a row stands for its position */
} wm_form;

/* One way to compute a kernel.
 *
 * An encoded row is an 8-byte bias and then `depth` words. Two rows give
 * t = scale * product + bias + bias, and the kernel's value is t, t^degree, 2^t or tanh(t). */
typedef struct {
    wm_kernel kernel;
    wm_form form;
    wm_precision precision;
    size_t n_features, depth, row_bytes;
    const double *centre; /* from which norms are measured; may be NULL */
    const double *shift;  /* taken from each dense row: the centre, or NULL */
    double prescale;      /* a power of two that keeps encoded values in range, exactly */
    double scale;
    double grid_origin, grid_step, grid_range, grid_error; /* those of the survey */
    /* Under WM_QUANTISED, a row so long that a product could overflow 32 bits is cut into several parts. It
     * then has a real bias, and its words are the parts, each an encoded row with its own integer bias. */
    size_t n_segments;
    double grid_tolerance;     /* the largest error that a query may have */
    const int32_t *subtracted; /* ascending: the columns that WM_SPARSE_DIFFERENCE holds densely */
    size_t n_subtracted;
    double cycles; /* roughly what one kernel value costs */
    double effort; /* the same in multiply-adds of this precision, whatever the instruction set */
} wm_encoding;

static inline bool wm_is_sparse(const wm_encoding *encoding) {
    return encoding->form == WM_SPARSE || encoding->form == WM_SPARSE_DIFFERENCE;
}

/* Whether products and biases are integers, which are converted only once they are added up. */
static inline bool wm_has_integer_bias(const wm_encoding *encoding) { return encoding->n_segments == 1; }

/* Whether the "product" of two rows is their squared distance, and their biases are zero. */
static inline bool wm_subtracts(const wm_encoding *encoding) {
    return encoding->form == WM_DIFFERENCE || encoding->form == WM_SPARSE_DIFFERENCE;
}

/* A sparse column is held densely only if at least one row in this many stores it. */
enum { WM_SUBTRACTED_SHARE = 8 };

typedef struct {
    const wm_survey *survey;
    wm_kernel kernel;
    wm_precision precision;
    bool quantised;       /* ask for integer arithmetic */
    bool strict;          /* the rows hold float32 values, and every kernel value must be right to float32 */
    int32_t *subtracted;  /* for sparse rows, room for WM_SUBTRACTED_SHARE times their mean length */
    bool usable;          /* out: false if the data do not allow this. Float64 without levels always works */
    wm_encoding encoding; /* out */
} wm_encoding_call;

WM_ENTRY_POINT(wm_choose_encoding, wm_encoding_call)

/* Samples under an encoding. Sample i is row order[i] of the matrix. */
typedef struct {
    wm_encoding encoding;
    wm_matrix matrix;
    const ptrdiff_t *order;
    size_t n;
    char *encoded; /* n * row_bytes, and 64 spare; NULL to encode rows whenever they are needed */
} wm_samples;

/* Fills `encoded`. */
WM_ENTRY_POINT(wm_encode_samples, const wm_samples)

typedef struct {
    wm_samples rows, columns; /* with the same encoding, which every row must fit */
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

/* Scores, or one-vs-one labels, of many machines that share support vectors.
 *
 * A query is left `unsettled`, for a wider arithmetic, if it does not fit the encoding, or if
 * float32 rounding could change its label or move a score by more than tol * max(unit, |score|). */
typedef struct {
    wm_samples support, queries;
    const double *support_norms; /* from the survey */
    size_t n_machines;
    const ptrdiff_t *term_start; /* compressed rows of coefficients: machines x support vectors */
    const int32_t *term_support; /* ascending within a machine */
    const double *term_coef, *intercept;
    double tol, unit;
    bool signs_matter; /* labels follow the scores' signs, so those must be right too */
    /* Labels and signs are decided by a worst-case bound on the error. But the errors of many terms mostly
     * cancel, so a score may also pass by this multiple of its `spread`: the geometric mean of that bound
     * and the bound for its largest term, which is what independent errors would add up to. */
    double spread_multiple;
    double *scores;     /* out: a row of n_machines per row of the query matrix; or NULL */
    double *spreads;    /* out: laid out as the scores; or NULL */
    ptrdiff_t *labels;  /* out: per row, the winner of the pairs (0, 1), (0, 2), ...; or NULL */
    size_t n_classes;   /* with two, a positive score means class 1, and otherwise the pair's first */
    uint8_t *unsettled; /* out: queries.n */
} wm_predict_call;

WM_ENTRY_POINT(wm_predict, const wm_predict_call)

/* A cache of kernel rows. Its owner may lend it to any number of solves, also at once, and must
 * free it if one of them fails. The samples must outlive it. */
typedef struct wm_cache wm_cache;

typedef struct {
    const wm_samples *samples;
    const ptrdiff_t *group_start;
    size_t n_groups, bytes;
    bool reused;     /* several problems will span the same groups */
    wm_cache *cache; /* out; free it even if the call fails */
} wm_cache_call;

WM_ENTRY_POINT(wm_create_cache, wm_cache_call)
void wm_free_cache(wm_cache *cache);

#endif
