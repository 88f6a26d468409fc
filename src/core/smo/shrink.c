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

static void undo_last_shrink(wm_thread *self, wm_state *state, wm_shrinking *shrinking) {
    const wm_snapshot *snapshot = &shrinking->snapshots[--shrinking->n_snapshots];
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
    shrinking->n_saved = snapshot->first_saved;
    state->n_active = snapshot->n_before;
}

/* Whether an active variable from position `first` on has a pull beyond the extremes last measured. */
static bool widens_gap(wm_thread *self, const wm_state *state, size_t first) {
    const wm_extremes found = wm_extremes_of(self, state, state->order + first, state->n_active - first);
    bool widens = false;
    for (int s = 0; s < state->n_equalities; s++)
        widens |= found.high[s] > state->now.high[s] || found.low[s] < state->now.low[s];
    return widens;
}

void wm_unshrink(wm_thread *self, wm_state *state, wm_shrinking *shrinking, bool all) {
    for (bool going = true; going && shrinking->n_snapshots;) {
        const size_t n_before = state->n_active;
        undo_last_shrink(self, state, shrinking);
        going = all || widens_gap(self, state, n_before);
    }
    if (shrinking->n_snapshots) wm_note_route(self, "solver/partly unshrunk");
    state->panels.known = false;
    state->n_moves_in_order = 0;
    const size_t mark = wm_mark(self);
    uint8_t *active = WM_ZEROS(self, uint8_t, state->n);
    for (size_t k = 0; k < state->n_active; k++) active[state->order[k]] = 1;
    for (size_t i = 0, k = 0; k < state->n_active; k += active[i++]) state->order[k] = (int32_t)i;
    wm_release(self, mark);
}
