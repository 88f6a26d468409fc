/* Keeping a problem's residuals, statuses and extremes up to date. See state.h. */
#include "smo/state.h"

#include <math.h>
#include <string.h>

#include "dense/dense.h"

/* The errors of a residual's terms partly cancel. Their sum is typically this share of
 * wm_rounding() * sqrt(term_squares). */
static const double TYPICAL_ROUNDING = 0.1;

/* At an optimum, b'Kb <= target'b. A start with b'Kb above this many times |target'b| is discarded. */
static const double HOPELESS_START = 100;

/* Even past the deadline, the start's residuals are all computed if that takes at most this many cycles
 * (about a millisecond). */
static const double LATE_CYCLES = 3e6;

static uint8_t status_of(const wm_variable *v) {
    return (uint8_t)((v->plus > 0) | (v->plus < v->plus_bound) << 1 | (v->minus > 0) << 2 |
                     (v->minus < v->minus_bound) << 3);
}

static void tabulate_corrections(wm_state *state) {
    for (int status = 0; status < WM_N_STATUSES; status++) {
        wm_variable example = {.plus = status & 1, .minus = status >> 2 & 1};
        example.plus_bound = example.plus + (status >> 1 & 1);
        example.minus_bound = example.minus + (status >> 3 & 1);
        for (int s = 0; s < state->n_equalities; s++) {
            state->rise[s][status] =
                wm_rise_correction(&example, state->parts[s], state->settings->epsilon, INFINITY);
            state->fall[s][status] =
                wm_fall_correction(&example, state->parts[s], state->settings->epsilon, INFINITY);
        }
    }
}

/* A warm start from other data can be far too large, and would leave its rounding errors in every
 * residual. So if b = 0 is feasible and much better than the start, begin from there instead. */
static void drop_bad_start(wm_state *state) {
    if (state->n_equalities > 1 || state->settings->formulation == WM_ONE_CLASS) return;
    double linear_term = 0, curvature = 0;
    for (size_t i = 0; i < state->n; i++) {
        const double b = wm_coefficient_of(state, i);
        linear_term += b * state->problem->target[i];
        curvature += b * (state->problem->target[i] - state->residual[i]);
    }
    if (state->term_squares == 0 || fabs(curvature) <= HOPELESS_START * fabs(linear_term)) return;
    for (size_t i = 0; i < state->n; i++) {
        state->variables[i].plus = state->variables[i].minus = 0;
        state->status[i] = status_of(&state->variables[i]);
        state->residual[i] = state->problem->target[i];
    }
    state->sum = state->term_squares = state->largest_term_squares = 0;
}

/* Fills in the residuals that the deadline left uncomputed: those of the variables i with i %
 * n_passes >= n_done. Each copies the residual of an earlier variable with the same status, and the first
 * variable of each status is computed now if need be. The gap and the intercept are then estimates from the
 * computed residuals. */
static void estimate_residuals(wm_thread *self, wm_state *state, size_t n_done, size_t n_passes) {
    wm_note_route(self, "deadline/estimated start");
    state->estimated = true;
    int32_t donors[WM_N_STATUSES], firsts[WM_N_STATUSES];
    size_t n_firsts = 0;
    memset(donors, -1, sizeof donors);
    for (int32_t i = 0; (size_t)i < state->n; i++) {
        if (donors[state->status[i]] >= 0) continue;
        donors[state->status[i]] = i;
        if ((size_t)i % n_passes >= n_done) firsts[n_firsts++] = i;
    }
    wm_apply_moves(self, state, state->precision, firsts, n_firsts);
    for (int32_t i = 0; (size_t)i < state->n; i++)
        if ((size_t)i % n_passes < n_done) donors[state->status[i]] = i;
        else state->residual[i] = state->residual[donors[state->status[i]]];
}

/* Subtracts K b from all residuals, for the starting b. For a nu machine or a warm start that costs O(n^2)
 * kernel values, so under a deadline it is done in passes, each over an evenly spaced sample of the
 * variables. */
static void apply_start(wm_thread *self, wm_state *state) {
    const double deadline = state->settings->deadline;
    const double row_cycles =
        (double)state->moves.n * wm_samples_in(state, state->precision)->encoding.cycles;
    const bool late = wm_is_past(deadline),
               brief = row_cycles * (double)state->n < (late ? LATE_CYCLES : WM_BRIEF_CYCLES);
    if (isinf(deadline) || !state->moves.n || state->n <= 4 * WM_PANEL || brief) {
        wm_apply_moves(self, state, state->precision, state->order, state->n);
        return;
    }
    const size_t n_panels =
        late ? 1 : (size_t)wm_team_size(self) + (size_t)(WM_BRIEF_CYCLES / 4 / WM_PANEL / row_cycles);
    /* wm_apply_moves() uses the cache, which rounds differently, only for more than half of the variables.
     * With at least three passes it never does, so the number of threads cannot change the sums. */
    const size_t n_passes = wm_max(wm_ceil_div(state->n, n_panels * WM_PANEL), 3), mark = wm_mark(self);
    int32_t *which = WM_NEW(self, int32_t, state->n / n_passes + 1);
    size_t n_done = 0;
    do {
        size_t n = 0;
        for (size_t i = n_done; i < state->n; i += n_passes) which[n++] = (int32_t)i;
        wm_apply_moves(self, state, state->precision, which, n);
    } while (++n_done < n_passes && !wm_is_past(deadline));
    if (n_done < n_passes) estimate_residuals(self, state, n_done, n_passes);
    wm_release(self, mark);
}

wm_state wm_new_state(wm_thread *self, const wm_source *source, const wm_settings *settings,
                      const wm_problem *problem) {
    const size_t n = problem->n;
    const bool two_equalities =
        settings->formulation == WM_NU_CLASSIFIER || settings->formulation == WM_NU_REGRESSOR;
    wm_state state = {
        source,
        settings,
        problem,
        n,
        problem->variables,
        problem->residual,
        .n_equalities = two_equalities ? 2 : 1,
        .parts = {two_equalities ? WM_PLUS : WM_JOINT, WM_MINUS},
        .status = WM_NEW(self, uint8_t, n),
        .anchored = settings->formulation == WM_BIAS_IN_KERNEL,
        .precision = source->float32 ? WM_FLOAT32 : WM_FLOAT64,
        .exact = memset(WM_NEW(self, uint8_t, n), !source->float32, n),
        .magnitudes = WM_NEW(self, double, n),
        .order = WM_NEW(self, int32_t, n),
        .n_active = n,
        .moves = {WM_NEW(self, int32_t, n + 1), WM_NEW(self, double, n + 1), 0},
    };
    tabulate_corrections(&state);
    for (int32_t i = 0; (size_t)i < n; i++) {
        const double coefficient = wm_coefficient_of(&state, i);
        state.order[i] = i;
        state.status[i] = status_of(&state.variables[i]);
        state.magnitudes[i] = wm_magnitude(&source->float64->encoding.kernel, wm_norm_of(&state, i));
        state.sum += coefficient;
        state.term_squares += pow(coefficient * state.magnitudes[i], 2);
        state.largest_term_squares += problem->known ? pow(problem->known[i] * state.magnitudes[i], 2) : 0;
    }
    state.largest_term_squares = fmax(state.largest_term_squares, state.term_squares);
    const double *known = source->float32 ? problem->known : NULL; /* only accurate to float32 */
    if (!known) WM_COPY(state.residual, problem->target, n);
    for (int32_t i = 0; (size_t)i < n; i++)
        wm_add_move(&state, i, wm_coefficient_of(&state, i) - (known ? known[i] : 0));
    apply_start(self, &state);
    drop_bad_start(&state);
    return state;
}

void wm_set_variable(wm_state *state, int32_t i, const wm_variable *value) {
    const double before = wm_coefficient_of(state, i), after = wm_coefficient(value);
    state->variables[i] = *value;
    state->status[i] = status_of(value);
    state->sum += after - before;
    state->term_squares += (after - before) * state->magnitudes[i] * (after + before) * state->magnitudes[i];
    if (state->term_squares > state->largest_term_squares) state->largest_term_squares = state->term_squares;
    wm_add_move(state, i, after - before);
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
    } else {
        double *sums = WM_ZEROS(self, double, n + WM_PANEL);
        int32_t *index = WM_NEW(self, int32_t, n);
        for (size_t k = 0; k < n; k++) index[k] = problem->samples[which[k]];
        const wm_columns columns = {wm_samples_in(state, precision), index, .n = n};
        wm_kernel_sums(self, &columns, moves->samples, moves->steps, moves->n, sums);
        for (size_t k = 0; k < n; k++) state->residual[which[k]] -= sums[k];
    }
    wm_release(self, mark);
}

void wm_recompute(wm_thread *self, wm_state *state, wm_precision precision, const int32_t *which, size_t n) {
    state->moves.n = 0;
    for (int32_t i = 0; (size_t)i < state->n; i++) wm_add_move(state, i, wm_coefficient_of(state, i));
    for (size_t k = 0; k < n; k++) state->residual[which[k]] = state->problem->target[which[k]];
    wm_apply_moves(self, state, precision, which, n);
}

void wm_measure(wm_state *state) {
    wm_extremes found = {.pair_gap = -INFINITY};
    for (int s = 0; s < state->n_equalities; s++) {
        double high = state->anchored ? wm_anchor_pull(state) : -INFINITY;
        double low = state->anchored ? high : INFINITY;
        for (size_t k = 0; k < state->n_active; k++) {
            high = wm_greater(wm_rise_pull(state, s, state->order[k]), high);
            low = wm_lesser(wm_fall_pull(state, s, state->order[k]), low);
        }
        found.high[s] = high;
        found.low[s] = low;
        found.midpoint[s] = isinf(high) ? (isinf(low) ? 0 : low) : isinf(low) ? high : high / 2 + low / 2;
        found.pair_gap = fmax(found.pair_gap, high - low);
    }
    found.gap = found.pair_gap;
    if (state->anchored)
        found.gap = fmax(found.high[0] - wm_anchor_pull(state), wm_anchor_pull(state) - found.low[0]);
    state->now = found;
}

static double noise_of_row(const wm_state *state, wm_precision precision, double norm) {
    const double rounding = wm_rounding(&wm_samples_in(state, precision)->encoding, norm);
    return TYPICAL_ROUNDING * rounding * sqrt(fmax(state->term_squares, 0));
}

double wm_noise(const wm_state *state, wm_precision precision) {
    return noise_of_row(state, precision, state->source->survey->typical_norm);
}

double wm_exact_noise(const wm_state *state, double norm) {
    /* An rbf value's error grows with the norms of its rows, but only if they are near each other, since
     * the value vanishes otherwise. Rows far from the centre have few neighbours, so the typical norm is
     * used. */
    const bool by_distance = wm_compares(&state->source->float64->encoding.kernel, WM_BY_DISTANCE);
    return by_distance ? wm_noise(state, WM_FLOAT64) : noise_of_row(state, WM_FLOAT64, norm);
}

double wm_pull_spacing(const wm_state *state) {
    double size = 0;
    for (int s = 0; s < state->n_equalities; s++) size = fmax(size, fabs(state->now.midpoint[s]));
    return 4 * wm_unit_roundoff(WM_FLOAT64) * (size + state->settings->epsilon);
}

double wm_least_gap(const wm_state *state, double tol) {
    const double spacing = wm_pull_spacing(state);
    if (state->precision == WM_FLOAT32) return spacing + wm_noise(state, WM_FLOAT32);
    const double of_any_row = spacing + wm_exact_noise(state, state->source->survey->largest_norm);
    if (of_any_row <= tol) return of_any_row;
    double largest_norm = 0;
    for (size_t k = 0; k < state->n_active; k++) {
        const int32_t i = state->order[k];
        for (int s = 0; s < state->n_equalities; s++)
            if (wm_rise_pull(state, s, i) == state->now.high[s] ||
                wm_fall_pull(state, s, i) == state->now.low[s])
                largest_norm = fmax(largest_norm, fabs(wm_norm_of(state, i)));
    }
    return spacing + wm_exact_noise(state, largest_norm);
}
