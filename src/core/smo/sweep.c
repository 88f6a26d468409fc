/* The sequential machines of Vijayakumar and Wu (1999), exactly as published. For each sample in order,
 *
 *     E = target - (K + bias_scale^2) b
 *     plus  += clip(rate * ( E - epsilon)),   minus += clip(rate * (-E - epsilon))
 *
 * where clip() keeps each part within its bounds. Samples are taken in blocks. Within a block, E is kept
 * up to date from the block's own kernel submatrix. After it, its moves are applied to all residuals at
 * once. */
#include <math.h>
#include <stdlib.h>

#include "smo/state.h"

enum {
    BLOCK = 3 * WM_PANEL,
    /* With no max_iter, a rate so small that this many sweeps do not suffice counts as a stall. */
    MOST_SWEEPS = 1000000,
};

static double clipped(double value, double bound) { return value < 0 ? 0 : value > bound ? bound : value; }

static void sweep_block(wm_thread *self, wm_state *state, size_t first, size_t n) {
    const wm_settings *settings = state->settings;
    const wm_samples *samples = state->source->float64;
    const int32_t *block = state->order + first;
    const size_t mark = wm_mark(self);
    double *submatrix = WM_NEW(self, double, BLOCK *BLOCK), residual[BLOCK];
    void *rows[BLOCK];
    int32_t index[BLOCK];
    for (size_t k = 0; k < n; k++) {
        rows[k] = submatrix + k * BLOCK;
        index[k] = state->problem->samples[block[k]];
        residual[k] = state->residual[block[k]];
    }
    wm_kernel_rows(self, &(wm_columns){samples, index, .n = n},
                   wm_fetch_rows(self, samples, index, 0, n, NULL), n, rows);

    state->moves.n = 0;
    for (size_t k = 0; k < n; k++) {
        wm_variable variable = state->variables[block[k]];
        const double error = residual[k] - wm_anchor_pull(state), before = wm_coefficient(&variable);
        variable.plus = clipped(variable.plus + settings->learning_rate * (error - settings->epsilon),
                                variable.plus_bound);
        variable.minus = clipped(variable.minus + settings->learning_rate * (-error - settings->epsilon),
                                 variable.minus_bound);
        wm_set_variable(state, block[k], &variable);
        const double step = wm_coefficient(&variable) - before;
        for (size_t later = k + 1; later < n && step != 0; later++)
            residual[later] -= step * submatrix[k * BLOCK + later];
    }
    wm_release(self, mark);
    wm_apply_moves(self, state, WM_FLOAT64, state->order, state->n);
}

/* Both parts of a variable may be positive between sweeps, so each has its own projected gradient. */
static double projected_gradient(const wm_state *state) {
    const double epsilon = state->settings->epsilon;
    double largest = 0;
    for (size_t i = 0; i < state->n; i++) {
        const wm_variable *variable = &state->variables[i];
        const double error = state->residual[i] - wm_anchor_pull(state);
        if (variable->plus < variable->plus_bound) largest = fmax(largest, error - epsilon);
        if (variable->plus > 0) largest = fmax(largest, epsilon - error);
        if (variable->minus < variable->minus_bound) largest = fmax(largest, -error - epsilon);
        if (variable->minus > 0) largest = fmax(largest, epsilon + error);
    }
    return largest;
}

static wm_outcome sweep_until_done(wm_thread *self, wm_state *state) {
    const wm_settings *settings = state->settings;
    for (;; state->n_iter++) {
        const double gap = projected_gradient(state);
        wm_report(self, 0, gap);
        if (gap <= settings->tol) return WM_CONVERGED;
        if (state->n_iter == settings->max_iter) return WM_MAX_ITER;
        if (gap <= wm_noise(state, WM_FLOAT64) || (settings->max_iter < 0 && state->n_iter == MOST_SWEEPS))
            return WM_STALLED;
        for (size_t first = 0; first < state->n; first += BLOCK) {
            if (wm_is_past(settings->deadline)) return WM_MAX_TIME;
            wm_checkpoint(self);
            sweep_block(self, state, first, wm_min(BLOCK, state->n - first));
        }
    }
}

static int ascending_keys(const void *a, const void *b) {
    return *(const uint64_t *)a < *(const uint64_t *)b ? -1 : 1;
}

/* The variables come grouped by class, but the sweeps follow the caller's rows. */
static void order_by_row(wm_thread *self, wm_state *state) {
    uint64_t *keys = WM_NEW(self, uint64_t, state->n);
    for (size_t i = 0; i < state->n; i++)
        keys[i] = (uint64_t)state->source->float64->order[state->problem->samples[i]] << 32 | i;
    qsort(keys, state->n, sizeof *keys, ascending_keys);
    for (size_t k = 0; k < state->n; k++) state->order[k] = (int32_t)(uint32_t)keys[k];
}

wm_outcome wm_sweep(wm_thread *self, wm_state *state) {
    order_by_row(self, state);
    const wm_outcome outcome = sweep_until_done(self, state);
    for (int32_t i = 0; (size_t)i < state->n; i++) { /* the model keeps only plus - minus */
        wm_variable variable = state->variables[i];
        const double b = wm_coefficient(&variable);
        variable.plus = fmax(b, 0);
        variable.minus = fmax(-b, 0);
        state->moves.n = 0;
        wm_set_variable(state, i, &variable);
    }
    return outcome;
}
