/* Shrinking: variables that sit firmly at a bound become inactive, and their residuals are no longer
 * updated.
 *
 * Each time the active set shrinks, a snapshot records the coefficients that stay active. Only those can
 * move afterwards. So to bring the newly inactive residuals up to date, it is enough to apply the
 * differences between the current coefficients and the snapshot. */
#ifndef WM_SHRINK_H
#define WM_SHRINK_H

#include "smo/state.h"

typedef struct {
    struct wm_snapshot *snapshots;
    size_t n_snapshots, n_saved;
    int32_t *saved_variables;
    double *saved_coefficients;
} wm_shrinking;

wm_shrinking wm_new_shrinking(wm_thread *self, size_t n);

/* Deactivates each variable whose pull for a rise is below midpoint - reach, and whose pull for a fall is
 * above midpoint + reach, under every equality. A move that a bound blocks always meets its condition. Does
 * nothing unless that removes at least a fifth of the active variables and leaves at most `most_active`.
 * Returns whether it shrank. */
bool wm_shrink(wm_thread *self, wm_state *state, wm_shrinking *shrinking, double reach, size_t most_active);

/* Undoes shrinks, the latest first, and brings the residuals of the variables that return up to date. Unless
 * `all` is set, it stops once the variables of one shrink all lie within the extreme pulls in state->now.
 * Those of the earlier shrinks are more numerous and less likely to violate, so their update is put off. */
void wm_unshrink(wm_thread *self, wm_state *state, wm_shrinking *shrinking, bool all);

#endif
