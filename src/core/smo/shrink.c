/* Shrinking the active set, and restoring it. See shrink.h. */
#include "smo/shrink.h"

#include <math.h>

/* Each shrink removes at least a fifth, so the snapshots hold under n (4/5 + (4/5)^2 + ...) = 4n values. */
enum { SAVED_PER_VARIABLE = 4, MOST_SNAPSHOTS = 100 };

typedef struct wm_snapshot {
    size_t n_before, n_after, first_saved;
} wm_snapshot;

wm_shrinking wm_new_shrinking(wm_thread *self, size_t n) {
    return (wm_shrinking){.snapshots = WM_NEW(self, wm_snapshot, MOST_SNAPSHOTS),
                          .saved_variables = WM_NEW(self, int32_t, SAVED_PER_VARIABLE *n),
                          .saved_coefficients = WM_NEW(self, double, SAVED_PER_VARIABLE *n)};
}

bool wm_shrink(wm_thread *self, wm_state *state, wm_shrinking *shrinking, double reach, size_t most_active) {
    const size_t mark = wm_mark(self), n_before = state->n_active;
    int32_t *kept = WM_NEW(self, int32_t, 2 * state->n), *shrunk = kept + state->n;
    size_t n_kept = 0, n_shrunk = 0;
    for (size_t k = 0; k < n_before; k++) {
        const int32_t i = state->order[k];
        bool within_reach = false;
        for (int s = 0; s < state->n_equalities; s++) {
            within_reach |= wm_rise_pull(state, s, i) >= state->now.midpoint[s] - reach;
            within_reach |= wm_fall_pull(state, s, i) <= state->now.midpoint[s] + reach;
        }
        kept[n_kept] = shrunk[n_shrunk] = i;
        n_kept += within_reach;
        n_shrunk += !within_reach;
    }
    const bool worthwhile = n_kept <= most_active && 5 * n_shrunk >= n_before && n_kept > 0;
    if (worthwhile) {
        wm_note_route(self, "solver/shrinking");
        shrinking->snapshots[shrinking->n_snapshots++] = (wm_snapshot){n_before, n_kept, shrinking->n_saved};
        for (size_t k = 0; k < n_kept; k++, shrinking->n_saved++) {
            shrinking->saved_variables[shrinking->n_saved] = kept[k];
            shrinking->saved_coefficients[shrinking->n_saved] = wm_coefficient_of(state, kept[k]);
        }
        WM_COPY(state->order, kept, n_kept);
        WM_COPY(state->order + n_kept, shrunk, n_shrunk);
        state->n_active = n_kept;
        state->panels.known = false;
    }
    wm_release(self, mark);
    return worthwhile;
}

void wm_unshrink(wm_thread *self, wm_state *state, wm_shrinking *shrinking) {
    for (const wm_snapshot *snapshot = shrinking->snapshots;
         snapshot < shrinking->snapshots + shrinking->n_snapshots; snapshot++) {
        state->moves.n = 0;
        for (size_t k = snapshot->first_saved; k < snapshot->first_saved + snapshot->n_after; k++) {
            const int32_t i = shrinking->saved_variables[k];
            wm_add_move(state, i, wm_coefficient_of(state, i) - shrinking->saved_coefficients[k]);
        }
        /* Residuals that have only float32 accuracy get a float32 update, and the exact ones a float64
         * update. */
        int32_t *shrunk = state->order + snapshot->n_after;
        const size_t n_shrunk = snapshot->n_before - snapshot->n_after;
        size_t n_exact = 0;
        for (size_t k = 0; k < n_shrunk; k++)
            if (state->exact[shrunk[k]]) {
                const int32_t i = shrunk[k];
                shrunk[k] = shrunk[n_exact];
                shrunk[n_exact++] = i;
            }
        wm_apply_moves(self, state, WM_FLOAT64, shrunk, n_exact);
        wm_apply_moves(self, state, WM_FLOAT32, shrunk + n_exact, n_shrunk - n_exact);
    }
    shrinking->n_snapshots = shrinking->n_saved = 0;
    state->n_active = state->n;
    state->panels.known = false;
    state->n_moves_in_order = 0;
    for (int32_t i = 0; (size_t)i < state->n; i++) state->order[i] = i;
}
