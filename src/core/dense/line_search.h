/* A line search for a convex, piecewise quadratic function. It finds the step at which the slope crosses
 * zero, by Newton's method inside a bracket. The caller evaluates the function, so that several searches can
 * share one loop over the data. */
#ifndef WM_DENSE_LINE_SEARCH_H
#define WM_DENSE_LINE_SEARCH_H

#include "dense/dense.h"

typedef struct {
    double step; /* the one to evaluate next */
    double first_slope, longest;
    double low, high, low_slope, high_slope;
    int n_probes;
} wm_line_search;

/* `first_slope`, the slope at step 0, must be negative. `longest` is 1 or infinity. */
static inline wm_line_search wm_start_search(double first_slope, double longest) {
    return (wm_line_search){1, first_slope, longest, .high = INFINITY, .low_slope = first_slope};
}

/* Takes the slope and the curvature at `step`. Returns false if that step is the answer, and otherwise
 * replaces it. */
bool wm_refine_step(wm_line_search *search, double slope, double curvature);

#endif
