/* Shrinking: variables that sit firmly at a bound are parked, and their residuals left as they are.
 *
 * Each parking is a level, with a snapshot of the coefficients that stayed active. Only those can
 * move, so the difference from the snapshot is all that the level's residuals have missed. */
#ifndef WM_SHRINK_H
#define WM_SHRINK_H

#include "smo/state.h"

typedef struct {
    struct wm_level *levels;
    size_t n_levels, n_saved;
    int32_t *saved_variables;
    double *saved_coefficients;
} wm_parking;

wm_parking wm_new_parking(wm_thread *self, size_t n);

/* Parks what it can, if that leaves at most `most_active`. Returns whether it did. */
bool wm_park(wm_thread *self, wm_state *state, wm_parking *parking, const wm_extremes *now, double reach,
             size_t most_active);

/* Brings every residual up to date, and makes every variable active. */
void wm_unpark(wm_thread *self, wm_state *state, wm_parking *parking);

#endif
