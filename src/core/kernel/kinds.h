/* The kernels. The rest of the core asks this table about a kernel, and never tests which kernel it has.
 *
 * A kernel is a comparison of two rows, which gives a number t, followed by a function of t. To add one,
 * write its scalar functions and a line of WM_FOR_EACH_KERNEL here, and describe it in _kernel/kernels.py. */
#ifndef WM_KINDS_H
#define WM_KINDS_H

#include <math.h>

#include "widemargin/kernel.h"

/* How two rows x and z are compared. This decides which encodings can serve (choice.c) and which error
 * analysis applies (rounding.c). */
typedef enum {
    WM_BY_PRODUCT,        /* t = x.z */
    WM_BY_AFFINE_PRODUCT, /* t = gamma x.z + coef0 */
    WM_BY_DISTANCE,       /* t = -log2(e) gamma |x - z|^2; its error analysis assumes the function 2^t */
    WM_BY_POSITION,       /* t is an entry of a precomputed matrix */
} wm_comparison;

/* The comparisons under which a kernel decays with distance, so that cells (cells.h) can bound it. Each is
 * ITEM(comparison, step), where `step` is a tile_step (simd/micro.h) that adds one feature's term to a
 * distance D. The term must be 0 for equal values, and must not fall as they move apart. The kernel must be
 * 2^t, with t = wm_encoding.scale * D under WM_DIFFERENCE. */
#define WM_FOR_EACH_METRIC(ITEM) ITEM(WM_BY_DISTANCE, step_distance)

/* `norm` is a row's entry in wm_survey.norms: |x|^2 for the kernels that compare by a product. */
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
      "linear", WM_BY_PRODUCT, linear_diagonal, linear_magnitude, no_amplification, false) \
    ITEM(WM_POLY, v_power(t, degree), \
      "poly", WM_BY_AFFINE_PRODUCT, poly_diagonal, poly_magnitude, poly_amplification, false) \
    ITEM(WM_RBF, v_exp2_negative(t), \
      "rbf", WM_BY_DISTANCE, always_one, always_one, no_amplification, false) \
    ITEM(WM_SIGMOID, v_tanh(t), \
      "sigmoid", WM_BY_AFFINE_PRODUCT, sigmoid_diagonal, sigmoid_magnitude, no_amplification, true) \
    ITEM(WM_PRECOMPUTED, t, \
      "precomputed", WM_BY_POSITION, linear_diagonal, linear_magnitude, no_amplification, false)
/* clang-format on */

#define WM_KERNEL_IDENTIFIER(identifier, ...) identifier,
#define WM_KERNEL_DESCRIPTION(identifier, function, ...) {__VA_ARGS__},
typedef enum { WM_FOR_EACH_KERNEL(WM_KERNEL_IDENTIFIER) } wm_kernel_kind;
static const wm_kernel_description WM_KERNELS[] = {WM_FOR_EACH_KERNEL(WM_KERNEL_DESCRIPTION)};

static inline bool wm_compares(const wm_kernel *kernel, wm_comparison comparison) {
    return WM_KERNELS[kernel->kind].comparison == comparison;
}

static inline bool wm_decays(const wm_kernel *kernel) {
#define WM_IS_METRIC(comparison, step) || wm_compares(kernel, comparison)
    return false WM_FOR_EACH_METRIC(WM_IS_METRIC);
}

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
