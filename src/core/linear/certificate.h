/* The certificate of a linear SVM, on the caller's own rows. See certificate.c. */
#ifndef WM_LINEAR_CERTIFICATE_H
#define WM_LINEAR_CERTIFICATE_H

#include "linear/originals.h"
#include "linear/plane.h"

/* A nu-classifier's scores are divided by its margin. A margin of at most this counts as zero, and fails the
 * certificate. */
#define WM_ZERO_MARGIN 1e-100

typedef struct {
    const wm_hinge *hinge; /* on the solver's own features */
    wm_originals rows;
    const double *centre; /* what the solver subtracted from each row; may be NULL */
    wm_formulation formulation;
    double bias_scale, total, tol;
} wm_linear_svm;

typedef struct {
    double *dual, *residuals;
    double *weights; /* one per column of the rows, and then the intercept */
    wm_result result;
} wm_linear_solution;

/* sum[j] = sum_i b_i x_ij, and size[j] = sum_i |b_i x_ij|. Both end with the entry for a column of ones. */
void wm_sum_terms(wm_thread *self, const wm_linear_svm *svm, const double *dual, double *sum, double *size);

/* Checks `dual`, and sets the solution's other fields. With `has_weights`, the weights come in as the
 * solver's, for its centred features, and are kept if the check fails, since they are then a much better
 * model than X'b. Otherwise only the intercept comes in. */
void wm_certify_svm(wm_thread *self, const wm_linear_svm *svm, bool has_weights,
                    wm_linear_solution *solution);

/* After a failed certificate, changes the b of the rows on the margin to bring X'b closer to the weights.
 * Not for formulations that have a total. */
void wm_refine_dual(wm_thread *self, const wm_linear_svm *svm, wm_linear_solution *solution);

/* Solves and certifies a formulation that has a total. `solution->dual` holds the start. */
void wm_solve_nu(wm_thread *self, const wm_plane *plane, const wm_linear_svm *svm,
                 wm_linear_solution *solution);

#endif
