/* Dual coordinate descent. See descent.simd.c. */
#ifndef WM_LOCKSTEP_DESCENT_H
#define WM_LOCKSTEP_DESCENT_H

#include "lockstep/cohort.h"

/* Work is counted in epochs: visits to as many rows as the cohort has. */
typedef struct {
    /* The relative duality gap to stop at. If `by_violation`, it is the largest KKT violation instead. */
    double goal;
    bool by_violation;
    bool is_intercept_free; /* the bias's weight is not penalised, so that sum(b) tends to zero */
    bool has_start;         /* otherwise the dual and X'b are zero */
    double budget;          /* descent gives up once it expects `spent` to exceed this */
    double spent;           /* in and out */
} wm_descent_plan;

/* The epochs to report. The last may have run a fraction past the limit. */
static inline int64_t wm_whole_epochs(const wm_cohort *c, const wm_descent_plan *plan) {
    return c->max_iter >= 0 && plan->spent > (double)c->max_iter ? c->max_iter : (int64_t)plan->spent;
}

typedef struct {
    /* Improves the cohort's dual and weights, starting from its dual, its X'b and the bias's weight. Returns
     * whether the goal seems to be met, which only a certificate can confirm. */
    bool (*descend)(wm_thread *self, wm_cohort *cohort, wm_descent_plan *plan);
} wm_descent_table;
WM_DISPATCH(wm_descent)

#endif
