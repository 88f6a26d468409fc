/* Linear machines that are solved in lockstep, so that they share each pass over the rows. Each minimises
 *
 *     penalty(v) + sum_i C_i loss(t_i - x_i.v)
 *
 * where x_i ends in a constant feature, `bias`. The rows are read in place, in any type. Sparse rows may list
 * their columns in any order, and their `column_stride` is the size of one value. lockstep/solve.c has a map
 * of the files. */
#ifndef WIDEMARGIN_LOCKSTEP_H
#define WIDEMARGIN_LOCKSTEP_H

#include "widemargin/matrix.h"
#include "widemargin/problems.h"

/* The loss is a power of a row's excess: how far it lies inside the margin, or outside the tube. */
typedef struct {
    bool is_squared;
    bool is_regression; /* otherwise each target is +1 or -1, and epsilon is 0 */
    /* Crammer and Singer's loss, which couples the machines of all classes. A target is then 1 or 0. */
    bool is_coupled;
    bool is_l1; /* the penalty is |v|_1, and not |v|^2 / 2; only for a squared loss */
    double epsilon;
    double bias; /* 0 for no intercept */
} wm_linear_objective;

typedef struct {
    wm_matrix X;
    wm_linear_objective objective;
    const double *sample_weights; /* one per row */

    /* Machine m learns column m % n_targets of y, so that one call can solve several values of C. */
    size_t n_machines, n_targets;
    const double *targets; /* for regression: n_rows x n_targets */
    /* For classification, column c is positive in the rows positives[positive_start[c] .. [c + 1]]. */
    const ptrdiff_t *positive_start, *positives;
    const double *costs; /* n_machines x 2: C for the negative rows, and for the positive ones */

    double tol, seconds; /* tol bounds the relative duality gap */
    int64_t max_iter;    /* Newton steps, plus epochs of coordinate descent; negative for no limit */

    /* In and out if `is_warm`, and otherwise out: the weights, n_columns x n_machines, and the intercepts. */
    bool is_warm;
    double *weights;
    wm_result *results;
    double *dual; /* likewise in and out, unless it is NULL: b, n_rows x n_machines */
} wm_lockstep_call;

WM_ENTRY_POINT(wm_solve_in_lockstep, const wm_lockstep_call)

/* Coordinate descent on the problems of problems.h, for K = XX'. They must have finite bounds and no total.
 * A problem on which it would take more than `budget` epochs ends as WM_STALLED. The gap is that of the
 * weights X'b in float64, so the caller must know that this sum does not cancel badly. */
typedef struct {
    wm_matrix X;
    wm_problems problems;
    double tol, seconds, budget; /* tol bounds the gap of the maximal violating pair */
    int64_t max_iter;
    double *coef, *scores; /* out: b and x.w + intercept, for each variable of each problem */
    wm_result *results;    /* out */
} wm_kernel_svm_call;

WM_ENTRY_POINT(wm_descend_kernel_svms, const wm_kernel_svm_call)

/* scores = X weights + intercepts. A row that is not finite gives scores that are not. */
typedef struct {
    wm_matrix X;
    size_t n_machines;
    const double *weights, *intercepts; /* n_columns x n_machines, and n_machines */
    double *scores;                     /* out: n_rows x n_machines */
    bool is_finite;                     /* out: true only if every score is */
} wm_scoring_call;

WM_ENTRY_POINT(wm_score_by_weights, wm_scoring_call)

#endif
