/* Parking variables and bringing them back. See shrink.h. */
#include "smo/shrink.h"

#include <math.h>
#include <string.h>

/* Every level parks at least a fifth, so the snapshots total under four times the variables. */
enum { SAVED_PER_VARIABLE = 4, MOST_LEVELS = 100 };

typedef struct wm_level {
    size_t n_before, n_after, first_saved;
} wm_level;

wm_parking wm_new_parking(wm_thread *self, size_t n) {
    return (wm_parking){.levels = WM_NEW(self, wm_level, MOST_LEVELS),
                        .saved_variables = WM_NEW(self, int32_t, SAVED_PER_VARIABLE *n),
                        .saved_coefficients = WM_NEW(self, double, SAVED_PER_VARIABLE *n)};
}

bool wm_park(wm_thread *self, wm_state *state, wm_parking *parking, const wm_extremes *now, double reach,
             size_t most_active) {
    const size_t mark = wm_mark(self), n_before = state->n_active;
    int32_t *kept = WM_NEW(self, int32_t, 2 * state->n), *parked = kept + state->n;
    size_t n_kept = 0, n_parked = 0;
    for (size_t k = 0; k < n_before; k++) {
        const int32_t i = state->order[k];
        bool within_reach = false;
        for (int s = 0; s < state->n_sides; s++) {
            within_reach |= wm_rise_score(state, s, i) >= now->centre[s] - reach;
            within_reach |= wm_fall_score(state, s, i) <= now->centre[s] + reach;
        }
        kept[n_kept] = parked[n_parked] = i;
        n_kept += within_reach;
        n_parked += !within_reach;
    }
    const bool worthwhile = n_kept <= most_active && 5 * n_parked >= n_before && n_kept > 0;
    if (worthwhile) {
        wm_note_route(self, "solver/shrinking");
        parking->levels[parking->n_levels++] = (wm_level){n_before, n_kept, parking->n_saved};
        for (size_t k = 0; k < n_kept; k++, parking->n_saved++) {
            parking->saved_variables[parking->n_saved] = kept[k];
            parking->saved_coefficients[parking->n_saved] = wm_coefficient(&state->variables[kept[k]]);
        }
        memcpy(state->order, kept, n_kept * sizeof *kept);
        memcpy(state->order + n_kept, parked, n_parked * sizeof *parked);
        state->n_active = n_kept;
    }
    wm_release(self, mark);
    return worthwhile;
}

void wm_unpark(wm_thread *self, wm_state *state, wm_parking *parking) {
    for (const wm_level *level = parking->levels; level < parking->levels + parking->n_levels; level++) {
        state->moves.n = 0;
        for (size_t k = level->first_saved; k < level->first_saved + level->n_after; k++) {
            const int32_t i = parking->saved_variables[k];
            wm_add_move(state, i, wm_coefficient(&state->variables[i]) - parking->saved_coefficients[k]);
        }
        /* A residual that is only good to float32 anyway is not worth a float64 update. */
        int32_t *parked = state->order + level->n_after;
        const size_t n_parked = level->n_before - level->n_after;
        size_t n_exact = 0;
        for (size_t k = 0; k < n_parked; k++)
            if (state->exact[parked[k]]) {
                const int32_t i = parked[k];
                parked[k] = parked[n_exact];
                parked[n_exact++] = i;
            }
        wm_apply_moves(self, state, WM_FLOAT64, parked, n_exact);
        wm_apply_moves(self, state, WM_FLOAT32, parked + n_exact, n_parked - n_exact);
    }
    parking->n_levels = parking->n_saved = 0;
    state->n_active = state->n;
    for (int32_t i = 0; (size_t)i < state->n; i++) state->order[i] = i;
}
