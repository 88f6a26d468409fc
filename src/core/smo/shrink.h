/* Shrinking: variables that sit firmly at a bound are parked, and their residuals left as they are.
 *
 * Each parking is a level, with a snapshot of the coefficients that stayed active. Only those can
 * move, so the difference from the snapshot is all that the level's residuals have missed. */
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

/* Parks what it can, if that leaves at most `most_active`. Returns whether it did. */
bool wm_shrink(wm_thread *self, wm_state *state, wm_shrinking *shrinking, const wm_extremes *now,
               double reach, size_t most_active);

/* Brings every residual up to date, and makes every variable active. */
void wm_unshrink(wm_thread *self, wm_state *state, wm_shrinking *shrinking);

#endif
