/* The certificate: establishing in float64 the gap of a solution that was found with float32 kernel
 * values.
 *
 * Only the highest and lowest pulls determine the gap. So only residuals that lie within their possible
 * float32 error of one of those are recomputed. The possible error is the larger of two estimates: one
 * from the sizes of the coefficients, and a multiple of the worst error observed so far, both on the
 * recomputed residuals and on evenly spaced spot checks. To that is added a strict bound on the terms of any
 * skipped cells. What is skipped in float64 counts toward the gap itself. */
#ifndef WM_CERTIFICATE_H
#define WM_CERTIFICATE_H

#include "smo/state.h"

/* The gap to reach: tol, times the current margin (if that is below 1) for a nu-classifier. */
double wm_tolerance(const wm_state *state);

double wm_objective(const wm_state *state);

/* Recomputes in float64 the residuals whose rounding errors could affect the gap. Every variable must be
 * active. Returns true if the solver must resume, which it then does in float64. */
bool wm_check_in_float64(wm_thread *self, wm_state *state, wm_outcome outcome);

/* The intercept, gap and objective of the final state. The outcome becomes WM_CONVERGED if the gap is
 * certified to be within tol, and WM_STALLED or WM_UNBOUNDED if rounding prevents that. */
wm_result wm_summarise(wm_thread *self, wm_state *state, wm_outcome outcome);

#endif
