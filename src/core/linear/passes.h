/* The linear solver's vector passes over its dual variables b, one for each row. Arrays are padded as
 * dense/rows.h describes. */
#ifndef WM_LINEAR_PASSES_H
#define WM_LINEAR_PASSES_H

#include "dense/dense.h"

/* The dual variables as a function of the step s along a Newton direction:
 *     b(s) = clip(v - clip(v, dead_start, dead_start + dead_width), lower, upper),
 *     v = unclipped - s change.
 * The dead zone, where b is 0, is the epsilon tube of regression. v is shifted so that the zone has one
 * end at zero: a small b beyond that end is then not the difference of two large numbers. */
typedef struct {
    size_t count;
    double *unclipped, *change, *lower, *upper;
    double *dual;  /* b(0) */
    double *trial; /* receives b(s) */
    double *dead_start, dead_width;
    double *proximal_centre;
    double travel, largest_move; /* |b - proximal_centre|^2 and max |b - proximal_centre|, set by `advance` */
} wm_ray;

/* The input and output of a check of every row's KKT conditions. The bounds on b are cost * lower and
 * cost * upper. A row's descent is the rate at which the dual objective falls as its b moves in the better
 * feasible direction. A positive descent is a KKT violation. Arrays that are only read need no padding. */
typedef struct {
    size_t count;
    const double *target, *lower, *upper, *dual;
    double cost, epsilon;
    double *descent;             /* in: x.w; out: the descent */
    double *residual;            /* updated to target - x.w */
    double *drift;               /* out: |new residual - old residual| */
    double violation, drift_sum; /* the largest descent, and the sum of the drifts */
    double dual_norm;            /* |b|_1 */
    double dual_sum;             /* sum(b), by compensated summation */
    double slack;                /* the part of the duality gap due to the loss */
} wm_optimality;

typedef struct {
    /* Sets trial = b(step) and returns change . (trial - dual). `curvature` receives the sum of change^2
     * over the free variables: those neither at a bound nor in the dead zone. */
    double (*probe)(const wm_ray *ray, double step, double *curvature);
    /* unclipped -= step * change. Lists in `changed` the variables with trial != dual, and returns
     * their number. */
    size_t (*advance)(wm_ray *ray, double step, ptrdiff_t *changed);
    void (*check_optimality)(wm_optimality *rows);
} wm_linear_table;

WM_DISPATCH_F64(wm_linear)

#endif
