/* The heavy steps of a reduced machine, f(x) = sum_j a_j k(z_j, x) + b on a fixed basis z_1 .. z_m.
 *
 * The solver is in Python (_passes/), and sums these calls over blocks of rows. None of them holds the
 * kernel values of more than a few thousand rows in its working memory.
 *
 * The basis's kernel matrix is factored as K = R'R. In the coordinates w = R a the penalty a'Ka is |w|^2, and
 * a row's features are R'^-1 k(basis, x).
 *
 * In each call `rows` has the encoding of `basis`, which must not be quantised, and is not stored in encoded
 * form. Either matrix may be dense or sparse. If the form of the rows' encoding is changed to WM_LOOKUP,
 * their matrix holds their kernel values instead: its first columns are those against the basis. */
#ifndef WIDEMARGIN_REDUCED_H
#define WIDEMARGIN_REDUCED_H

#include "widemargin/kernel.h"

/* The order of a Hessian is a multiple of this, which is a whole number of vectors in either precision. */
enum { WM_ORDER_MULTIPLE = 16 };

/* What wm_pass_call.totals holds for each machine and side. */
enum { WM_TOTAL_COEF, WM_TOTAL_LOSS, WM_TOTAL_ROWS, WM_TOTAL_COST, WM_N_TOTALS };

/* One pass over the rows: their scores, or the sums from which a squared loss and its gradient follow.
 *
 * A row's loss is cost * r^2. With the hinge, the target y is +1 or -1 and r = y (1 - y f)+. Otherwise r is
 * y - f, shrunk toward zero by epsilon. The row's dual coefficient is 2 cost r, and its side is 0 if that is
 * positive and 1 if negative. */
typedef struct {
    wm_samples basis, rows;
    size_t n_machines;
    const double *coef;       /* n_machines x basis.n */
    const double *intercept;  /* n_machines */
    double *scores;           /* out: rows.n x n_machines. If it is NULL, the sums are computed instead */
    wm_matrix targets, costs; /* rows.n x n_machines, of float32 or float64 */
    bool hinge;
    double epsilon;
    /* out: n_machines x 2 sides x (basis.n + WM_N_TOTALS). First sum_i |dual coefficient| k(z_j, x_i) for
     * each j. Then the sums of |dual coefficient|, of the loss, of 1 and of the cost, over the rows whose
     * cost and residual are not zero. */
    double *sums;
} wm_pass_call;

WM_ENTRY_POINT(wm_run_pass, const wm_pass_call)

/* For each row, its kernel values, or the basis vector with the largest. One of the outputs is NULL. */
typedef struct {
    wm_samples basis, rows;
    double *values;     /* out: rows.n x basis.n. The encoding must be float64 */
    ptrdiff_t *nearest; /* out: rows.n; -1 if no value is positive */
} wm_comparison_call;

WM_ENTRY_POINT(wm_compare_with_basis, const wm_comparison_call)

/* The Cholesky factorisation of the basis's kernel matrix, in float64, with diagonal pivoting. Each step
 * takes the vector of which the earlier ones leave the largest share of k(z, z) unexplained. It stops when no
 * share is above `least_share`, or at the first multiple of a few hundred steps after `seconds`. */
typedef struct {
    wm_samples basis;
    double least_share, seconds;
    /* Take every vector, in the given order. This repeats the factor of vectors that an earlier call has
     * ordered. A share that rounding has brought below `least_share` is raised to it. */
    bool in_order;
    size_t stride;     /* basis.n, rounded up to WM_ORDER_MULTIPLE */
    double *factor;    /* out: stride x stride, of which R is the upper triangle of order `rank` */
    ptrdiff_t *order;  /* out: basis.n; the vectors in the order in which they were taken */
    double *diagonal;  /* out: basis.n; k(z, z) in that order */
    double *remaining; /* out: basis.n; what was unexplained of each when it was taken, or at the end */
    size_t rank;       /* out */
} wm_basis_factor_call;

WM_ENTRY_POINT(wm_factor_basis, wm_basis_factor_call)

/* For each machine, sum_i multipliers[i] u_i u_i' in the upper triangle, where u_i is row i's features
 * followed by a 1. The products are in the encoding's precision. The call gives up after `seconds`. */
typedef struct {
    wm_samples basis, rows;
    const double *factor; /* R, of order basis.n */
    size_t stride, n_machines;
    const double *multipliers; /* n_machines x rows.n, none negative */
    size_t order;              /* basis.n + 1, rounded up to WM_ORDER_MULTIPLE */
    double *const *grams;      /* out: n_machines matrices of order x order, which start as zeros */
    double seconds;
    bool finished; /* out */
} wm_gram_call;

WM_ENTRY_POINT(wm_feature_grams, wm_gram_call)

/* The Cholesky factor R of a matrix, from its upper triangle. The diagonal is raised if rounding has made the
 * matrix indefinite. Fails with WM_OVERFLOW if that does not help. */
typedef struct {
    const double *matrix;
    size_t order;   /* a multiple of WM_ORDER_MULTIPLE */
    double *factor; /* out */
} wm_hessian_factor_call;

WM_ENTRY_POINT(wm_factor_hessian, const wm_hessian_factor_call)

/* Replaces each vector v by R^-1 v, or by R'^-1 v if `transposed`. */
typedef struct {
    const double *factor;
    size_t stride, order, n_vectors;
    bool transposed;
    double *vectors; /* n_vectors x order */
} wm_triangular_call;

WM_ENTRY_POINT(wm_solve_triangular, const wm_triangular_call)

#endif
