/* Machines that are trained on explicit features: linear SVMs, twin planes and machines on matrices.
 *
 * Each entry point takes a batch of the problems of problems.h, with K = XX'. All of them end in the Newton
 * solver of linear/newton.c, whose head has a map of the files.
 *
 * Memory: one float64 copy of X if it is dense. Each running problem adds 20 numbers per row, and a few
 * square matrices of order min(its rows, its columns in use). Sparse rows add two copies of their stored
 * values. A twin plane or a multi-rank step adds a dense copy of its rows, or of their span. */
#ifndef WIDEMARGIN_LINEAR_H
#define WIDEMARGIN_LINEAR_H

#include "widemargin/matrix.h"
#include "widemargin/problems.h"

/* In wm_sides, marks a group that a twin plane is drawn towards. Those rows have no dual variables, and
 * `offsets` does not count them. */
enum { WM_LINEAR_OWN_SIDE = WM_BOTH_SIDES + 1 };

/* The tolerance for a problem of at most WM_TINY_ROWS rows. A support matrix machine solves only its steps
 * so tightly, which has the same effect. */
#define WM_TINY_TOL 1e-10

/* What every entry point takes. For twin planes, each output holds a whole batch's results for the first
 * cost, then for the second, and so on. */
typedef struct {
    wm_matrix X; /* finite */
    wm_problems problems;
    double tol, seconds;
    int64_t max_iter; /* Newton steps, or the steps of a machine on matrices; negative for no limit */

    double *coef;       /* out: b, for each variable of each problem */
    wm_result *results; /* out: one per problem */
    /* Out, unless it is NULL: problem p's weights, from weights[weight_start[p]] on. If X is sparse, only
     * the columns that the problem uses are written, and `weight_columns` receives their numbers. */
    double *weights;
    const ptrdiff_t *weight_start;
    int32_t *weight_columns;
} wm_linear_batch;

/* Linear SVMs of any formulation. The weights are w = X'b, and the objective is the dual's. */
typedef struct {
    wm_linear_batch batch;
    int64_t max_cg_steps; /* see wm_hinge; 0 to factorise */
    double *scores;       /* out: x.w + intercept, laid out as `coef` */
} wm_linear_svm_call;

WM_ENTRY_POINT(wm_solve_linear_svms, const wm_linear_svm_call)

/* Takes no step: checks the coefficients in problems.start, with the intercepts and margins that `results`
 * holds on entry, and computes their weights and scores. */
WM_ENTRY_POINT(wm_certify_linear_svms, const wm_linear_svm_call)

/* A twin plane f(x) = z.(x, 1) minimises and reports this objective, where bound_i is row i's weight:
 *
 *     1/2 sum_own bound_i f(x_i)^2 + cost sum_other bound_i max(1 + f(x_i), 0) + ridge/2 |z|^2 */
typedef struct {
    const double *ridge; /* one per problem */
    const double *costs; /* n_costs per problem, which share one factorisation */
    size_t n_costs;
    bool *flat; /* out, laid out as the results: whether the plane is the constant f = -1 */
} wm_twin_penalties;

typedef struct {
    wm_linear_batch batch;
    wm_twin_penalties twin;
    /* If not 0, |w|^2 in the ridge term becomes the squared k-support norm with k = norm_rank, and tol bounds
     * the relative duality gap. */
    size_t norm_rank;
} wm_twin_call;

WM_ENTRY_POINT(wm_solve_twin_planes, const wm_twin_call)

/* Machines on matrices, whose weight matrix is U V'. Each row of X is a flattened matrix of this height. A
 * problem's weights are U' and then V', and its objective is the primal's. */
typedef struct {
    wm_linear_batch batch;
    const wm_twin_penalties *twin; /* with one cost; NULL for SVMs */
    size_t height, rank;
    const double *first_factor; /* the start: rank x min(height, width) */
    double *objective_path;     /* out: max_iter x n_problems; only the steps taken are written */
} wm_multirank_call;

WM_ENTRY_POINT(wm_solve_multirank, const wm_multirank_call)

/* Support matrix machines. Each row of X, which is dense, is a flattened matrix of this height. A problem
 * minimises and reports this objective, and tol bounds its relative duality gap:
 *
 *     1/2 |W|_F^2 + nuclear |W|_* + cost sum_i bound_i max(1 - y_i (<W, X_i> + intercept), 0)
 *
 * Each output holds a whole batch's results for the first setting, then for the second, and so on. A running
 * problem needs room for 25 matrices, and one more for each setting. */
typedef struct {
    wm_linear_batch batch;
    size_t height, n_settings;
    const double *costs, *nuclear; /* one per setting */
} wm_support_matrix_call;

WM_ENTRY_POINT(wm_solve_support_matrix, const wm_support_matrix_call)

#endif
