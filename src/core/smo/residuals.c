/* Applying moves to residuals: from the cache, by cells, or block by block. See state.h. */
#include <math.h>

#include "dense/dense.h"
#include "smo/state.h"

enum {
    /* Arranging columns costs about as much as computing 150 rows against them, and saves a fraction of each
     * later row. So it is done once this many rows are due. */
    ROWS_TO_ARRANGE = 2000,
};

/* In float32, a cell is skipped if it cannot change a residual by more than this share of tol. The bounds of
 * many cells add up to more than tol, but they far exceed the actual errors, and the certificate recomputes
 * every residual whose bound matters. */
static const double NEGLIGIBLE_IN_FLOAT32 = 3e-3;
/* In float64, each update may skip terms worth SPENT_PER_UPDATE of what is left of this share of tol. */
static const double SKIPPED_IN_FLOAT64 = 0.01, SPENT_PER_UPDATE = 0.1;

/* Without skipping, arranging the moves pays if constant features save this share of the cost. */
static const double CONSTANT_SHARE_TO_ARRANGE = 0.05;

static int32_t *samples_of(wm_thread *self, const wm_state *state, const int32_t *which, size_t n) {
    int32_t *index = WM_NEW(self, int32_t, n);
    for (size_t k = 0; k < n; k++) index[k] = state->problem->samples[which[k]];
    return index;
}

void wm_arrange_variables(wm_thread *self, const wm_state *state, int32_t *which, size_t n) {
    const size_t mark = wm_mark(self);
    int32_t *order = wm_arrange(self, state->source->float32, samples_of(self, state, which, n), 0, n);
    for (size_t k = 0; k < n; k++) order[k] = which[order[k]];
    WM_COPY(which, order, n);
    wm_release(self, mark);
}

static double negligible_term(const wm_state *state, wm_precision precision) {
    const wm_settings *settings = state->settings;
    if (!state->source->locality.narrow) return 0;
    const double tol = settings->tol * (settings->formulation == WM_NU_CLASSIFIER ? WM_LEAST_MARGIN : 1);
    if (precision == WM_FLOAT32) return NEGLIGIBLE_IN_FLOAT32 * tol;
    const double left = SKIPPED_IN_FLOAT64 * tol - state->skipped_in_exact;
    return SPENT_PER_UPDATE * left / (double)state->moves.n; /* there are no more cells than moves */
}

typedef struct {
    wm_state *state;
    const int32_t *which;
    double most_skipped[];
} cell_update;

static void take_cell_sums(void *context, size_t first, size_t n, const double *sums, const double *skipped) {
    cell_update *update = context;
    double most = 0;
    for (size_t k = 0; k < n; k++) update->state->residual[update->which[first + k]] -= sums[k];
    for (size_t k = 0; k < n; k++) most = wm_greater(skipped[k], most);
    for (size_t k = 0; k < n && most > 0; k++) update->state->skipped[update->which[first + k]] += skipped[k];
    update->most_skipped[first / WM_PANEL] += most;
}

static void apply_by_cells(wm_thread *self, wm_state *state, wm_precision precision, const int32_t *which,
                           size_t n, wm_kept_panels *kept) {
    const size_t n_panels = wm_ceil_div(n, WM_PANEL);
    cell_update *update = wm_alloc_zeros(self, 1, sizeof *update + n_panels * sizeof(double));
    update->state = state, update->which = which;
    const bool arranges =
        state->source->locality.narrow || state->source->locality.constant_share >= CONSTANT_SHARE_TO_ARRANGE;
    state->skipped_in_exact +=
        wm_cell_sums(self, &(wm_cell_sums_call){.samples = wm_samples_in(state, precision),
                                                .layout = arranges ? state->source->float32 : NULL,
                                                .sample_of = state->problem->samples,
                                                .columns = which,
                                                .n_columns = n,
                                                .kept = kept,
                                                .rows = state->moves.samples,
                                                .coef = state->moves.steps,
                                                .n_rows = state->moves.n,
                                                .negligible = negligible_term(state, precision),
                                                .take = take_cell_sums,
                                                .context = update});
    double most = 0;
    for (size_t p = 0; p < n_panels && precision == WM_FLOAT64; p++)
        most = wm_greater(update->most_skipped[p], most);
    state->skipped_in_exact += most;
}

void wm_apply_moves(wm_thread *self, wm_state *state, wm_precision precision, const int32_t *which,
                    size_t n) {
    const wm_moves *moves = &state->moves;
    if (!moves->n || !n) return;
    const wm_problem *problem = state->problem;
    const size_t mark = wm_mark(self);
    wm_cache *cache = wm_cache_in(state, precision);
    /* A cached row covers all the variables, so the cache pays only if most residuals are to be updated. */
    if (cache && 2 * n > state->n) {
        double *sums = WM_ZEROS(self, double, state->n + WM_PANEL), *next = sums;
        for (const int32_t *group = problem->groups; group < problem->groups + problem->n_groups; group++) {
            wm_cached_sums(self, cache, (size_t)*group, moves->samples, moves->steps, moves->n, next);
            next += state->source->group_start[*group + 1] - state->source->group_start[*group];
        }
        for (size_t k = 0; k < n; k++) state->residual[which[k]] -= sums[which[k]];
    } else if (state->skipped) {
        int32_t *columns = WM_NEW(self, int32_t, n);
        WM_COPY(columns, which, n);
        if (moves->n >= ROWS_TO_ARRANGE && state->source->locality.narrow)
            wm_arrange_variables(self, state, columns, n);
        apply_by_cells(self, state, precision, columns, n, NULL);
    } else {
        double *sums = WM_ZEROS(self, double, n + WM_PANEL);
        const wm_columns columns = {wm_samples_in(state, precision), samples_of(self, state, which, n),
                                    .n = n};
        wm_kernel_sums(self, &columns, moves->samples, moves->steps, moves->n, sums);
        for (size_t k = 0; k < n; k++) state->residual[which[k]] -= sums[k];
    }
    wm_release(self, mark);
}

void wm_update_active(wm_thread *self, wm_state *state) {
    if (!state->skipped || !state->moves.n) {
        wm_apply_moves(self, state, state->precision, state->order, state->n_active);
        return;
    }
    const size_t mark = wm_mark(self), n_before = state->n_moves_in_order;
    state->n_moves_in_order += state->moves.n;
    if (state->source->locality.narrow && n_before < ROWS_TO_ARRANGE &&
        state->n_moves_in_order >= ROWS_TO_ARRANGE) {
        wm_arrange_variables(self, state, state->order, state->n_active);
        state->panels.known = false;
    }
    apply_by_cells(self, state, state->precision, state->order, state->n_active,
                   state->precision == WM_FLOAT32 ? &state->panels : NULL);
    wm_release(self, mark);
}

void wm_recompute(wm_thread *self, wm_state *state, wm_precision precision, const int32_t *which, size_t n) {
    state->moves.n = 0;
    for (int32_t i = 0; (size_t)i < state->n; i++) wm_add_move(state, i, wm_coefficient_of(state, i));
    for (size_t k = 0; k < n; k++) state->residual[which[k]] = state->problem->target[which[k]];
    for (size_t k = 0; k < n && state->skipped; k++) state->skipped[which[k]] = 0;
    wm_apply_moves(self, state, precision, which, n);
}
