/* The kernels. The rest of the core asks this table about a kernel, and never tests which kernel it has.
 *
 * A kernel is a comparison of two rows, which gives a number t, followed by a function of t. To add one,
 * write its scalar functions and a line of WM_FOR_EACH_KERNEL here, and describe it in _kernel/kernels.py. */
#ifndef WM_KINDS_H
#define WM_KINDS_H

#include <float.h>
#include <math.h>

#include "widemargin/kernel.h"

/* How two rows x and z are compared. This decides which encodings can serve (choice.c) and which error
 * analysis applies (rounding.c). */
typedef enum {
    WM_BY_PRODUCT,        /* t = x.z */
    WM_BY_AFFINE_PRODUCT, /* t = gamma x.z + coef0 */
    WM_BY_ANGLE,          /* t = x.z / (|x| |z|), or 0 if a row is zero */
    WM_BY_PRODUCT_RATIO,  /* t = x.z / (|x|^2 + |z|^2 - x.z), or 1 if both rows are zero */
    WM_BY_EUCLIDEAN,      /* t = -log2(e) gamma sum (x - z)^2 */
    WM_BY_MANHATTAN,      /* t = -log2(e) gamma sum |x - z| */
    WM_BY_CHI2,           /* t = -log2(e) gamma sum (x - z)^2 / (x + z), for x, z >= 0 */
    WM_BY_POSITION,       /* t is an entry of a precomputed matrix */
} wm_comparison;

/* The metrics: the comparisons under which a kernel is exp(-gamma D) = 2^t, for a distance D that is a sum
 * of one term per feature. A term is 0 for equal values, and does not fall as they move apart, so cells
 * (cells.h) can bound the kernel. A row's norm is its distance from the origin, and
 *
 *     D(x, z) = norm(x) + norm(z) - 2 sum overlap(x_j, z_j).
 *
 * An overlap is 0 if either value is, so sparse rows are compared through their stored values alone.
 *
 * Each is ITEM(comparison, step, overlap, term). The first two functions are tile_steps (simd/micro.h), which
 * add a term or an overlap to a vector of sums. The last gives one term. */
#define WM_FOR_EACH_METRIC(ITEM)                                              \
    ITEM(WM_BY_EUCLIDEAN, step_distance, step_product, euclidean_term)        \
    ITEM(WM_BY_MANHATTAN, step_manhattan, step_shared_length, manhattan_term) \
    ITEM(WM_BY_CHI2, step_chi2, step_harmonic_mean, chi2_term)

static inline double euclidean_term(double x, double z) { return (x - z) * (x - z); }
static inline double manhattan_term(double x, double z) { return fabs(x - z); }
static inline double chi2_term(double x, double z) {
    return (x - z) / 2 * ((x - z) / (x / 2 + z / 2 + DBL_MIN));
}

/* `norm` is a row's entry in wm_survey.norms. */
typedef struct {
    const char *name;
    wm_comparison comparison;
    double (*diagonal)(const wm_kernel *kernel, double norm); /* k(x, x) */
    /* A function m with |k(x, z)| <= m(x) m(z). Rounding errors are stated as multiples of that product. */
    double (*magnitude)(const wm_kernel *kernel, double norm);
    /* The factor by which the kernel's function can enlarge a relative error in t. */
    double (*amplification)(const wm_kernel *kernel);
    /* Whether the function levels off, as tanh does. `magnitude` then scales the rounding errors only while
     * |t| <= WM_SATURATED_ARGUMENT. */
    bool saturates;
    bool absolute; /* whether a row's norm is sum |x|, instead of sum x^2 */
    double cost;   /* of comparing one feature, in multiply-adds */
} wm_kernel_description;

/* Beyond this |t|, tanh(t) is +-1 however t is rounded. Rows long enough to reach it therefore have a large
 * error only where their dot product cancels to nearly zero. Float32 is not used for such rows. Float64
 * accepts the risk: the larger the error, the more exact, and so the less probable, the cancellation that
 * it needs. */
#define WM_SATURATED_ARGUMENT 1e3

/* A(x) = gamma |x|^2 + |coef0|. By Cauchy-Schwarz, |gamma x.z + coef0| <= sqrt(A(x) A(z)). */
static inline double wm_largest_argument(const wm_kernel *kernel, double norm) {
    return kernel->gamma * norm + fabs(kernel->coef0);
}

static inline double no_amplification(const wm_kernel *kernel) { return (void)kernel, 1; }
static inline double always_one(const wm_kernel *kernel, double norm) { return (void)kernel, (void)norm, 1; }

static inline double linear_diagonal(const wm_kernel *kernel, double norm) { return (void)kernel, norm; }
static inline double linear_magnitude(const wm_kernel *kernel, double norm) {
    return (void)kernel, sqrt(fabs(norm));
}

/* Its norm is absolute, so that only a row of zeros has a norm of zero. */
static inline double cosine_diagonal(const wm_kernel *kernel, double norm) { return (void)kernel, norm > 0; }
/* In cosine and tanimoto, the denominator has as large an error as the product. */
static inline double ratio_amplification(const wm_kernel *kernel) { return (void)kernel, 2; }

static inline double poly_diagonal(const wm_kernel *kernel, double norm) {
    return pow(kernel->gamma * norm + kernel->coef0, kernel->degree);
}
static inline double poly_magnitude(const wm_kernel *kernel, double norm) {
    return pow(wm_largest_argument(kernel, norm), kernel->degree / 2.0);
}
static inline double poly_amplification(const wm_kernel *kernel) { return kernel->degree; }

static inline double sigmoid_diagonal(const wm_kernel *kernel, double norm) {
    return tanh(kernel->gamma * norm + kernel->coef0);
}
static inline double sigmoid_magnitude(const wm_kernel *kernel, double norm) {
    return sqrt(fmin(wm_largest_argument(kernel, norm), WM_SATURATED_ARGUMENT));
}

/* ITEM(identifier, function, the fields of wm_kernel_description). The function is an expression in the
 * vector `t` and the integer `degree`, which panel.simd.c compiles into its inner loop. */
/* clang-format off */
#define WM_FOR_EACH_KERNEL(ITEM) \
    ITEM(WM_LINEAR, t, \
      "linear", WM_BY_PRODUCT, linear_diagonal, linear_magnitude, no_amplification, .cost = 1) \
    ITEM(WM_POLY, v_power(t, degree), \
      "poly", WM_BY_AFFINE_PRODUCT, poly_diagonal, poly_magnitude, poly_amplification, .cost = 1) \
    ITEM(WM_RBF, v_exp2_negative(t), \
      "rbf", WM_BY_EUCLIDEAN, always_one, always_one, no_amplification, .cost = 1) \
    ITEM(WM_SIGMOID, v_tanh(t), \
      "sigmoid", WM_BY_AFFINE_PRODUCT, sigmoid_diagonal, sigmoid_magnitude, no_amplification, \
      .saturates = true, .cost = 1) \
    ITEM(WM_LAPLACIAN, v_exp2_negative(t), \
      "laplacian", WM_BY_MANHATTAN, always_one, always_one, no_amplification, .absolute = true, .cost = 2) \
    ITEM(WM_CHI2, v_exp2_negative(t), \
      "chi2", WM_BY_CHI2, always_one, always_one, no_amplification, .absolute = true, .cost = 6) \
    ITEM(WM_COSINE, t, \
      "cosine", WM_BY_ANGLE, cosine_diagonal, always_one, ratio_amplification, .absolute = true, .cost = 1) \
    ITEM(WM_TANIMOTO, t, \
      "tanimoto", WM_BY_PRODUCT_RATIO, always_one, always_one, ratio_amplification, .cost = 1) \
    ITEM(WM_PRECOMPUTED, t, \
      "precomputed", WM_BY_POSITION, linear_diagonal, linear_magnitude, no_amplification, .cost = 1)
/* clang-format on */

#define WM_KERNEL_IDENTIFIER(identifier, ...) identifier,
#define WM_KERNEL_DESCRIPTION(identifier, function, ...) {__VA_ARGS__},
typedef enum { WM_FOR_EACH_KERNEL(WM_KERNEL_IDENTIFIER) } wm_kernel_kind;
static const wm_kernel_description WM_KERNELS[] = {WM_FOR_EACH_KERNEL(WM_KERNEL_DESCRIPTION)};

static inline bool wm_compares(const wm_kernel *kernel, wm_comparison comparison) {
    return WM_KERNELS[kernel->kind].comparison == comparison;
}

static inline bool wm_is_metric(wm_comparison comparison) {
#define WM_IS_METRIC(metric, ...) || comparison == metric
    return false WM_FOR_EACH_METRIC(WM_IS_METRIC);
}

static inline bool wm_decays(const wm_kernel *kernel) {
    return wm_is_metric(WM_KERNELS[kernel->kind].comparison);
}

/* One feature's term of the distance, for a kernel that decays. */
static inline double wm_metric_term(const wm_kernel *kernel, double x, double z) {
#define WM_TERM_AS(comparison, step, overlap, term) \
    if (wm_compares(kernel, comparison)) return term(x, z);
    WM_FOR_EACH_METRIC(WM_TERM_AS)
    return 0;
}

/* Whether t is a product divided by a function of the two norms, so that |t| <= 1 at any scale. */
static inline bool wm_is_ratio(wm_comparison comparison) {
    return comparison == WM_BY_ANGLE || comparison == WM_BY_PRODUCT_RATIO;
}

static inline bool wm_divides(const wm_kernel *kernel) {
    return wm_is_ratio(WM_KERNELS[kernel->kind].comparison);
}
static inline bool wm_has_absolute_norm(const wm_kernel *kernel) { return WM_KERNELS[kernel->kind].absolute; }

static inline double wm_diagonal_value(const wm_kernel *kernel, double norm) {
    return WM_KERNELS[kernel->kind].diagonal(kernel, norm);
}

static inline double wm_magnitude(const wm_kernel *kernel, double norm) {
    return WM_KERNELS[kernel->kind].magnitude(kernel, norm);
}

/* Whether a row's norm is so large that wm_magnitude() no longer bounds the errors of its kernel values. */
static inline bool wm_saturates(const wm_kernel *kernel, double norm) {
    return WM_KERNELS[kernel->kind].saturates &&
           !(wm_largest_argument(kernel, norm) <= WM_SATURATED_ARGUMENT);
}

#endif
