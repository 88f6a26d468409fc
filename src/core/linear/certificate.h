/* The certificate of a linear SVM, on the caller's own rows. See certificate.c. */
#ifndef WM_LINEAR_CERTIFICATE_H
#define WM_LINEAR_CERTIFICATE_H

#include "linear/plane.h"

/* A nu-classifier with no more than this has no margin, and cannot be scaled to one of 1. */
#define WM_LEAST_MARGIN 1e-100

typedef struct {
    const wm_hinge *hinge; /* on the solver's own features */
    wm_originals rows;
    const double *centre; /* what the solver subtracted from each row; may be NULL */
    wm_formulation constraint;
    double bias_scale, mass, tol;
} wm_machine;

typedef struct {
    double *dual, *residuals;
    double *weights; /* one per column of the rows, and then the intercept */
    double margin;
    wm_linear_report report;
} wm_solution;

/* sum = X'b, and size = the sums of the sizes of its terms. Both end with the entry for a column of ones. */
void wm_sum_terms(wm_thread *self, const wm_machine *machine, const double *dual, double *sum, double *size);

/* Set all but `dual`. With `primal`, the weights come in as the solver's, for its own centred features,
 * and remain if the certificate fails: X'b is then far less use. */
void wm_certify(wm_thread *self, const wm_machine *machine, bool primal, wm_solution *solution);

/* After a failed certificate, move b toward the weights without changing which rows it has on the
 * margin. Not for machines with a given mass. */
void wm_refine_dual(wm_thread *self, const wm_machine *machine, wm_solution *solution);

/* Solve and certify a machine with a given mass. `solution->dual` holds the start. */
void wm_solve_nu(wm_thread *self, const wm_plane *plane, const wm_machine *machine, wm_solution *solution);

#endif
