/* The Newton solver. See newton.c for the method. */
#ifndef WM_LINEAR_NEWTON_H
#define WM_LINEAR_NEWTON_H

#include "linear/passes.h"
#include "linear/ksupport.h"
#include "widemargin/linear.h"

/* A KKT violation v of at most this is treated as rounding. Multiplying a plane's weights by about 1 + v
 * moves the violating rows out to the margin. */
#define WM_ROUNDING_VIOLATION 1e-9

/* sum(b) counts as zero below this share of |b|_1. */
#define WM_BALANCE 1e-12

/* The problem: min 1/2 |X'b|^2 - target . b + epsilon |b|_1, with lower <= b <= upper. */
typedef struct {
    wm_rows rows;
    const double *target, *lower, *upper;
    double epsilon;
    /* The last column holds ones and its weight is not penalised, which makes sum(b) = 0. */
    bool free_intercept;
    double tol;
    int64_t max_iter; /* Newton steps; negative for no limit */
    double deadline;  /* on wm_clock() */
    /* Whether tol bounds the relative duality gap too. With a large cost, that is the stricter test. */
    bool bound_gap;
    /* For a twin plane, the objective of the flat plane (w = 0, intercept -1), and otherwise 0. A plane
     * that is barely better is solved more tightly, so that its small w is not swamped by the solver's
     * error. */
    double flat_objective;
    /* If not 0, no Hessian is formed. Newton steps use conjugate gradients, and the solver stops with
     * WM_MAX_ITER after the step that takes their total beyond this. */
    int64_t max_cg_steps;
    /* If not NULL, the upper triangle of XX' without the intercept's column, which must be free. Newton steps
     * with few free rows then factorise a matrix of only their number. */
    const double *products;
    bool resume; /* whether `weights` holds a start too: the answer to a similar problem */
} wm_hinge;

/* Solves a problem of at least one row, with its bounds multiplied by `cost`. `dual` holds the start and
 * receives b, and `weights` receives w = X'b. With a `penalty`, tol bounds only the relative duality gap. Of
 * the result's fields, only gap, n_iter and outcome are set. */
wm_result wm_solve_hinge(wm_thread *self, const wm_hinge *problem, double cost, wm_ksupport *penalty,
                         double *dual, double *weights);

#endif
