/* The derivatives of Platt's cross-entropy, in one pass over a machine's scores. */
#ifndef WM_LOGISTIC_H
#define WM_LOGISTIC_H

#include "simd/dispatch.h"

typedef struct {
    const double *scores, *signed_weights;
    size_t n;
    double positive_target, negative_target;
} wm_logistic_data;

/* With respect to (slope, intercept). The Hessian is [[curvature[0], curvature[1]], [., curvature[2]]]. */
typedef struct {
    double gradient[2], curvature[3];
} wm_logistic_derivatives;

typedef struct {
    wm_logistic_derivatives (*derivatives)(const wm_logistic_data *data, double slope, double intercept);
} wm_logistic_table;

WM_DISPATCH_F64(wm_logistic)

#endif
