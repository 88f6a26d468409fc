/* The duality gap of a cohort's machines. See certificate.c. */
#ifndef WM_LOCKSTEP_CERTIFICATE_H
#define WM_LOCKSTEP_CERTIFICATE_H

#include "lockstep/cohort.h"

typedef struct {
    double primal;
    double rows, penalty; /* the two parts of the gap, as shares of the primal objective */
    /* If not zero, `rows` and `primal` are those of the weights times 1 + stretch. */
    double stretch;
} wm_gap;

/* Each machine's gap, from the sums over its rows and from the cohort's weights and X'b. */
void wm_find_gaps(wm_thread *self, const wm_cohort *cohort, const double *row_sums, wm_gap *gaps);

/* Recomputes the scores and X'b from the weights and the dual, and sets each result's gap and objective.
 * Returns whether every gap meets its goal. */
bool wm_certify_cohort(wm_thread *self, wm_cohort *cohort);

#endif
