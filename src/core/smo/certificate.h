/* The certificate: the gap that float32 work leaves, established in float64.
 *
 * Only the extreme scores set the gap. So only residuals that lie within their possible float32 error
 * of an extreme are recomputed. That error is the larger of an estimate from the coefficients and a
 * multiple of the worst error met so far, on these residuals and on a spread of spot checks. */
#ifndef WM_CERTIFICATE_H
#define WM_CERTIFICATE_H

#include "smo/state.h"

/* The gap to reach. */
double wm_tolerance(const wm_state *state, const wm_extremes *now);

double wm_objective(const wm_state *state);

/* Reviews a state with no variable parked. Returns whether any residual was recomputed, in which case
 * the solver looks again, in float64. `error_scale` starts at 0 and carries the worst error seen, in
 * units of its row's wm_rounding(), from one review to the next. */
bool wm_check_in_float64(wm_thread *self, wm_state *state, wm_outcome outcome, double *error_scale);

wm_result wm_summarise(wm_state *state, wm_outcome outcome);

#endif
