/* Starting a problem's state, and keeping its statuses and extremes up to date. See state.h. */
#include "smo/state.h"

#include <math.h>
#include <string.h>

#include "dense/dense.h"

enum {
    MEASURED_PER_CHUNK = 4096,
    MOST_MEASURED_CHUNKS = 64,
    /* A smaller problem is usually one working set, which updates its residuals from its submatrix. */
    LEAST_VARIABLES_FOR_CELLS = 512,
    KEPT_PANELS_PART = 4,      /* kept panels may take 1 / this of submatrix_bytes */
    DEPTH_TO_KEEP_PANELS = 24, /* shorter rows are packed in less time than fresh memory takes */
};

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

static bool is_free_status(uint8_t status) { return ((status & 3) == 3) | ((status & 12) == 12); }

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
    state->sum = state->term_squares = state->largest_term_squares = state->skipped_at_start = 0;
    state->n_free = 0;
    if (state->skipped) WM_SET_ZERO(state->skipped, state->n);
}

/* Fills in the residuals that the deadline left uncomputed: those of the variables i with i %
 * n_strata >= n_done. Each copies the residual of an earlier variable with the same status, and the first
 * variable of each status is computed now if need be. The gap and the intercept are then estimates from the
 * computed residuals. */
static void estimate_residuals(wm_thread *self, wm_state *state, size_t n_done, size_t n_strata) {
    wm_note_route(self, "deadline/estimated start");
    state->estimated = true;
    int32_t donors[WM_N_STATUSES], firsts[WM_N_STATUSES];
    size_t n_firsts = 0;
    memset(donors, -1, sizeof donors);
    for (int32_t i = 0; (size_t)i < state->n; i++) {
        if (donors[state->status[i]] >= 0) continue;
        donors[state->status[i]] = i;
        if ((size_t)i % n_strata >= n_done) firsts[n_firsts++] = i;
    }
    wm_apply_moves(self, state, state->precision, firsts, n_firsts);
    for (int32_t i = 0; (size_t)i < state->n; i++)
        if ((size_t)i % n_strata < n_done) donors[state->status[i]] = i;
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
        wm_update_active(self, state);
        return;
    }
    /* The variables i with the same i % n_strata form a stratum. A pass takes as many strata as all the
     * earlier ones did, since more columns at once are cheaper each, and is begun only if it should end in
     * time. Its size affects the rounding of the sums, so it depends on neither the clock nor the number of
     * threads. */
    const size_t n_panels = late ? 1 : 2 + (size_t)(WM_BRIEF_CYCLES / 4 / WM_PANEL / row_cycles);
    const size_t n_strata = wm_max(wm_ceil_div(state->n, n_panels * WM_PANEL), 3), mark = wm_mark(self);
    int32_t *which = WM_NEW(self, int32_t, state->n);
    size_t n_done = 0;
    for (double seconds_each = 0; n_done < n_strata;) {
        const size_t count = wm_min(wm_max(n_done, 1), n_strata - n_done);
        const double begun = wm_clock();
        if (n_done && begun + seconds_each * (double)count >= deadline) break;
        size_t n = 0;
        for (size_t first = n_done; first < n_done + count; first++)
            for (size_t i = first; i < state->n; i += n_strata) which[n++] = (int32_t)i;
        wm_apply_moves(self, state, state->precision, which, n);
        seconds_each = (wm_clock() - begun) / (double)count;
        n_done += count;
    }
    if (n_done < n_strata) estimate_residuals(self, state, n_done, n_strata);
    wm_release(self, mark);
}

static bool uses_cells(const wm_source *source, size_t n) {
    return !source->cache && n >= LEAST_VARIABLES_FOR_CELLS && source->float32 &&
           source->float32->encoding.has_cells && source->float64->encoding.has_cells;
}

size_t wm_kept_panel_bytes(const wm_source *source, const wm_settings *settings, size_t n) {
    if (!uses_cells(source, n) || source->float32->encoding.depth < DEPTH_TO_KEEP_PANELS) return 0;
    const size_t bytes = wm_packed_bytes(&source->float32->encoding, n);
    return bytes <= settings->submatrix_bytes / KEPT_PANELS_PART ? bytes : 0;
}

static void prepare_cells(wm_thread *self, wm_state *state) {
    if (!uses_cells(state->source, state->n)) return;
    state->skipped = WM_ZEROS(self, double, state->n);
    state->panels.boxes =
        wm_alloc(self, wm_ceil_div(state->n, WM_PANEL), wm_box_bytes(&state->source->float32->encoding));
    const size_t packed_bytes = wm_kept_panel_bytes(state->source, state->settings, state->n);
    if (packed_bytes) state->panels.packed = wm_alloc(self, packed_bytes, 1);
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
        .coasts = true,
        .moves = {WM_NEW(self, int32_t, n + 1), WM_NEW(self, double, n + 1), 0},
    };
    prepare_cells(self, &state);
    tabulate_corrections(&state);
    for (int32_t i = 0; (size_t)i < n; i++) {
        const double coefficient = wm_coefficient_of(&state, i);
        state.order[i] = i;
        state.status[i] = status_of(&state.variables[i]);
        state.magnitudes[i] = wm_magnitude(&source->float64->encoding.kernel, wm_norm_of(&state, i));
        state.sum += coefficient;
        state.n_free += wm_is_free(&state.variables[i], WM_JOINT);
        state.term_squares += pow(coefficient * state.magnitudes[i], 2);
        state.largest_term_squares += problem->known ? pow(problem->known[i] * state.magnitudes[i], 2) : 0;
    }
    state.largest_term_squares = fmax(state.largest_term_squares, state.term_squares);
    const double *known = source->float32 ? problem->known : NULL; /* only accurate to float32 */
    if (known) state.skipped_at_start = *problem->missing;
    else WM_COPY(state.residual, problem->target, n);
    for (int32_t i = 0; (size_t)i < n; i++)
        wm_add_move(&state, i, wm_coefficient_of(&state, i) - (known ? known[i] : 0));
    apply_start(self, &state);
    drop_bad_start(&state);
    return state;
}

void wm_set_variable(wm_state *state, int32_t i, const wm_variable *value) {
    const double before = wm_coefficient_of(state, i), after = wm_coefficient(value);
    state->n_free -= is_free_status(state->status[i]);
    state->variables[i] = *value;
    state->status[i] = status_of(value);
    state->n_free += is_free_status(state->status[i]);
    state->sum += after - before;
    state->term_squares += (after - before) * state->magnitudes[i] * (after + before) * state->magnitudes[i];
    if (state->term_squares > state->largest_term_squares) state->largest_term_squares = state->term_squares;
    wm_add_move(state, i, after - before);
}

typedef struct {
    const wm_state *state;
    const int32_t *which;
    size_t n, n_chunks;
    double high[MOST_MEASURED_CHUNKS][2], low[MOST_MEASURED_CHUNKS][2];
} measurement;

static void measure_pulls(wm_thread *self, void *context, size_t chunk) {
    (void)self;
    measurement *job = context;
    const size_t first = job->n * chunk / job->n_chunks, end = job->n * (chunk + 1) / job->n_chunks;
    for (int s = 0; s < job->state->n_equalities; s++) {
        double high = -INFINITY, low = INFINITY;
        for (size_t k = first; k < end; k++) {
            high = wm_greater(wm_rise_pull(job->state, s, job->which[k]), high);
            low = wm_lesser(wm_fall_pull(job->state, s, job->which[k]), low);
        }
        job->high[chunk][s] = high, job->low[chunk][s] = low;
    }
}

wm_extremes wm_extremes_of(wm_thread *self, const wm_state *state, const int32_t *which, size_t n) {
    measurement job; /* not zeroed: a tiny problem is measured in less time than that would take */
    job.state = state, job.which = which, job.n = n;
    job.n_chunks = wm_min(n / MEASURED_PER_CHUNK + 1, MOST_MEASURED_CHUNKS);
    if (job.n_chunks == 1) measure_pulls(self, &job, 0);
    else wm_parallel_for(self, job.n_chunks, 3.0 * (double)n, measure_pulls, &job);
    wm_extremes found = {.pair_gap = -INFINITY};
    for (int s = 0; s < state->n_equalities; s++) {
        double high = state->anchored ? wm_anchor_pull(state) : -INFINITY;
        double low = state->anchored ? high : INFINITY;
        for (size_t chunk = 0; chunk < job.n_chunks; chunk++)
            high = wm_greater(job.high[chunk][s], high), low = wm_lesser(job.low[chunk][s], low);
        found.high[s] = high;
        found.low[s] = low;
        found.midpoint[s] = isinf(high) ? (isinf(low) ? 0 : low) : isinf(low) ? high : high / 2 + low / 2;
        found.pair_gap = fmax(found.pair_gap, high - low);
    }
    found.gap = found.pair_gap;
    if (state->anchored)
        found.gap = fmax(found.high[0] - wm_anchor_pull(state), wm_anchor_pull(state) - found.low[0]);
    found.gap += 2 * state->skipped_in_exact;
    return found;
}

void wm_measure(wm_thread *self, wm_state *state) {
    state->now = wm_extremes_of(self, state, state->order, state->n_active);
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
    const bool by_distance = wm_decays(&state->source->float64->encoding.kernel);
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
