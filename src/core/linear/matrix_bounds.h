/* Upper and lower bounds on the optimum of a support matrix machine. See matrix_bounds.c. */
#ifndef WM_LINEAR_MATRIX_BOUNDS_H
#define WM_LINEAR_MATRIX_BOUNDS_H

#include "linear/batch.h"

/* One problem. The hinge's rows are the flattened matrices, centred, and then a column of ones. */
typedef struct {
    const wm_hinge *hinge;
    size_t height, width;
    double cost, nuclear, tol;
} wm_matrix_machine;

/* The largest |b_i|, which is also the cost of a unit of the row's hinge loss. It may be infinite. */
static inline double wm_bound_of(const wm_matrix_machine *machine, size_t i) {
    return machine->cost * (machine->hinge->upper[i] - machine->hinge->lower[i]);
}

/* The best primal point and the best dual point so far. Any such pair bounds the optimum. */
typedef struct {
    double primal, dual; /* their objectives */
    double *weights;     /* W and then the intercept, for the centred rows; padded */
    double *coef;        /* b */
} wm_bracket;

/* A bracket of W = 0 and b = 0. */
wm_bracket wm_new_bracket(wm_thread *self, const wm_matrix_machine *machine);

/* (primal - dual) / primal, from 0 to 1. */
static inline double wm_relative_gap(double primal, double dual) {
    return isfinite(primal) && dual > 0 ? (primal > dual ? (primal - dual) / primal : 0) : primal > 0;
}

double wm_nuclear_norm(wm_thread *self, const wm_matrix_machine *machine, const double *weights);

/* Finds the best multiple of `weights`, which are W and the intercept, and keeps it if it improves the
 * bracket. `scores` are the rows' scores under them, and `nuclear_norm` is |W|_*. */
void wm_offer_primal(wm_thread *self, const wm_matrix_machine *machine, const double *weights,
                     const double *scores, double nuclear_norm, wm_bracket *bracket);

/* The same for b, which is made feasible first. */
void wm_offer_dual(wm_thread *self, const wm_matrix_machine *machine, const double *coef,
                   wm_bracket *bracket);

/* Moves the bracket's intercept from the centred rows to the caller's, and computes the primal objective and
 * the gap afresh on those. Sets the result's objective, gap and outcome. */
void wm_certify_matrix_machine(wm_thread *self, const wm_matrix_machine *machine,
                               const wm_linear_problem *loaded, wm_bracket *bracket, wm_result *result);

#endif
