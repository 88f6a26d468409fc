/* The linear solver proper. See newton.c for the method. */
#ifndef WM_LINEAR_NEWTON_H
#define WM_LINEAR_NEWTON_H

#include "linear/kernels.h"
#include "linear/originals.h"
#include "linear/ksupport.h"
#include "widemargin/linear.h"

/* A violation this small is rounding: stretching a plane by as much removes it. */
#define WM_ROUNDING_VIOLATION 1e-9

/* sum(b) counts as zero below this share of |b|_1. */
#define WM_BALANCE 1e-12

/* min 1/2 |X'b|^2 - target . b + epsilon |b|_1, with lower <= b <= upper. */
typedef struct {
    wm_rows rows;
    const double *target, *lower, *upper;
    double epsilon;
    /* The last column holds ones and its weight is not penalised, which makes sum(b) = 0. */
    bool free_intercept;
    double tol;
    int64_t max_iter; /* Newton steps; negative for no limit */
    double deadline;  /* on wm_clock() */
    /* Also bring the relative duality gap within tol. A large cost makes that the harder test. */
    bool bound_gap;
    /* For a twin plane, the objective of w = 0 with an intercept of -1, and otherwise 0. A solution that
     * is barely better is solved more tightly, so that its slope stands out from the solver's error. */
    double flat_objective;
    /* If not 0, no Hessian is formed: Newton steps use conjugate gradients, at most this many in all. */
    int64_t max_cg_steps;
} wm_hinge;

typedef struct {
    wm_outcome outcome;
    int64_t n_iter;
    double violation; /* what tol bounds */
    double objective; /* left to the caller */
    bool flat;        /* so is this: a twin plane has w = 0 */
} wm_linear_report;

/* Solve, for one row or more, with the bounds multiplied by `cost`. `dual` holds the start and receives
 * b, and `weights` receives w = X'b. With a `penalty`, tol bounds only the relative duality gap. */
wm_linear_report wm_newton(wm_thread *self, const wm_hinge *problem, double cost, wm_ksupport *penalty,
                           double *dual, double *weights);

#endif
