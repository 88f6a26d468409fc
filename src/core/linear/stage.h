/* The Newton solver's state, and one stage of it. newton.c describes the method. */
#ifndef WM_LINEAR_STAGE_H
#define WM_LINEAR_STAGE_H

#include "linear/active.h"

/* The gradient w - X'b may change any score by at most this share of tol. */
#define WM_GRADIENT_SHARE 0.05
/* The solver gives up after this many steps, or stages, in a row that make no progress. */
#define WM_PATIENCE 3

typedef struct {
    wm_thread *self;
    const wm_dense_table *dense;
    const wm_hinge *problem;
    wm_ksupport *penalty; /* may be NULL */
    wm_active set;
    size_t width, n_penalised;
    double *weights, *gradient;
    double *first_weights; /* the weights when the stage began */
    double *direction, *scratch, *hessian, *factor;
    double tol; /* the problem's, or less for a twin plane that is nearly flat */
    double sigma;
    double radius;           /* the largest |x_i| */
    double target_deviation; /* the standard deviation of the targets */
    double unit;             /* the expected size of one b */
    double stationarity;     /* a bound on x.gradient, or 0 if that is negligible */
    int64_t n_cg_steps;
    wm_result result;
} wm_newton_state;

/* |vector|^2 over the penalised columns, which are all but a free intercept's. */
static inline double wm_penalised_square(const wm_newton_state *s, const double *vector) {
    return s->dense->dot(vector, vector, s->n_penalised);
}

/* Minimises over w with the proximal centre fixed, and then recomputes every row's residual. If the KKT
 * violation |b - c| / sigma is at most `goal`, the steps go on until the gradient is negligible. Otherwise
 * they stop early, since another stage will follow. `every_row` turns shrinking off. Returns whether the
 * gradient is negligible. */
bool wm_run_stage(wm_newton_state *s, bool every_row, double goal);

/* A checkpoint for Ctrl-C and the limits. A limit that has been reached becomes the outcome. */
bool wm_must_stop(wm_newton_state *s);

#endif
