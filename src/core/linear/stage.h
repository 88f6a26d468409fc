/* The Newton solver's state, and one stage of it. newton.c describes the method. */
#ifndef WM_LINEAR_STAGE_H
#define WM_LINEAR_STAGE_H

#include "linear/active.h"

/* The share of tol that the gradient w - X'b may add to any score. */
#define WM_GRADIENT_SHARE 0.05
/* Steps, or stages, in a row that gain nothing before only rounding is taken to be left. */
#define WM_PATIENCE 3

typedef struct {
    wm_thread *self;
    const wm_dense_kernels *kernels;
    const wm_hinge *problem;
    wm_ksupport *penalty; /* may be NULL */
    wm_active set;
    size_t width, n_penalised;
    double *weights, *gradient;
    double *anchor; /* the weights when the stage began */
    double *direction, *scratch, *hessian, *factor;
    double tol; /* the problem's, or less for a twin plane that is nearly flat */
    double sigma;
    double radius;       /* the largest |x_i| */
    double spread;       /* of the targets */
    double unit;         /* the size of b to expect */
    double stationarity; /* the most that the gradient adds to a score, beyond rounding */
    int64_t n_cg_steps;
    wm_linear_report report;
} wm_newton_state;

/* Minimise over w with the centre fixed: exactly if the stage ends with a violation within `goal`,
 * and otherwise roughly. Then measure every row. Returns whether w is stationary. */
bool wm_run_stage(wm_newton_state *s, bool every_row, double goal);

/* Answers interruption, and records a limit that has been reached as the outcome. */
bool wm_must_stop(wm_newton_state *s);

#endif
