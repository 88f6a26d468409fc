/* Checking a solution in float64, and stating it. See certificate.h. */
#include "smo/certificate.h"

#include <math.h>

enum {
    /* Residuals recomputed only to see how large float32's errors are. */
    SPOT_CHECKS = 32,
    LEAST_SPOT_SPACING = 8,
};

/* The objective depends on every support vector's residual. All are recomputed if that costs no more
 * than these cycles, or if float32 would leave a relative error above this share of tol. */
static const double CHEAP_CYCLES = 1e6, OBJECTIVE_ERROR = 1e-2;
/* A part this close to a bound, relative to the largest coefficient, is there but for rounding. */
static const double SNAP_DISTANCE = 1e-12;
/* A margin smaller than this no longer tightens tol: nu is at the edge of having a solution. */
static const double LEAST_MARGIN = 1e-6;
/* No unchecked residual is trusted to be within this many times the largest error seen. */
static const double SPOT_CHECK_SAFETY = 8;
/* Nor within this share of what the terms' worst errors would give if they were independent. */
static const double LEAST_ERROR_SHARE = 0.1;
/* The estimate of what float64's rounding hides may reach this share of tol. It is several times the truth.
 */
static const double MOST_HIDDEN_GAP = 0.3;

typedef struct {
    wm_state *state;
    wm_extremes now;
    double error_scale;
} solution_check;

double wm_tolerance(const wm_state *state, const wm_extremes *now) {
    const double margin = (now->centre[1] - now->centre[0]) / 2;
    return state->settings->tol *
           (state->settings->formulation == WM_NU_CLASSIFIER ? fmin(fmax(margin, LEAST_MARGIN), 1) : 1);
}

double wm_objective(const wm_state *state) {
    double objective = state->anchored ? wm_anchor_score(state) * state->sum / 2 : 0;
    for (size_t i = 0; i < state->n; i++) {
        const double b = wm_coefficient(&state->variables[i]);
        objective +=
            state->settings->epsilon * fabs(b) - b * (state->problem->target[i] + state->residual[i]) / 2;
    }
    return objective;
}

/* One stray free variable would pin the intercept to an end of its range, instead of the middle. */
static void snap_to_bounds(solution_check *at) {
    wm_state *state = at->state;
    double largest = 0, magnitude = 0;
    for (size_t i = 0; i < state->n; i++) {
        const double size = state->variables[i].plus + state->variables[i].minus;
        largest = size > largest ? size : largest;
        magnitude = state->magnitudes[i] > magnitude ? state->magnitudes[i] : magnitude;
    }
    /* The residuals are left as they are, so they must not notice. */
    const double slack =
        fmin(SNAP_DISTANCE * largest, 1e-3 * wm_tolerance(state, &at->now) / (magnitude * magnitude));
    state->moves.n = 0;
    for (int32_t i = 0; (size_t)i < state->n; i++) {
        wm_variable v = state->variables[i];
        if (!wm_is_free(&v, WM_JOINT)) continue;
        v.plus = v.plus <= slack ? 0 : v.plus_bound - v.plus <= slack ? v.plus_bound : v.plus;
        v.minus = v.minus <= slack ? 0 : v.minus_bound - v.minus <= slack ? v.minus_bound : v.minus;
        /* A bound as small as a crumb leaves nothing to tell apart. */
        if (v.plus_bound + v.minus_bound > 1e3 * slack) wm_set_variable(state, i, &v);
    }
    at->now = wm_measure(state);
}

static bool objective_needs_float64(const solution_check *at) {
    const wm_state *state = at->state;
    double n_support = 0;
    for (size_t i = 0; i < state->n; i++) n_support += wm_coefficient(&state->variables[i]) != 0;
    const double error =
        wm_noise(state, WM_FLOAT32) * sqrt(state->largest_squared_weight) /
        wm_magnitude(&state->source->float64->encoding.kernel, state->source->survey->typical_norm);
    n_support *= (double)state->source->float64->n / (double)state->n; /* there are more problems like this */
    return n_support * n_support * state->source->float64->encoding.cycles <= CHEAP_CYCLES ||
           !(error <= OBJECTIVE_ERROR * state->settings->tol * fabs(wm_objective(state)));
}

/* Recomputes in float64 every residual whose float32 error could bear on the gap or the intercept.
 * Returns whether there were any. */
static bool recompute_doubtful(wm_thread *self, solution_check *at) {
    wm_state *state = at->state;
    if (!state->source->float32) return false;
    const wm_encoding *float32 = &state->source->float32->encoding;
    const bool first_time = state->precision == WM_FLOAT32, all_support = objective_needs_float64(at);
    const size_t mark = wm_mark(self), spacing = wm_max(state->n / SPOT_CHECKS + 1, LEAST_SPOT_SPACING);
    /* The first pass is generous, so that a second seldom finds anything. */
    const double scale = fmax((first_time ? 2 : 1) * LEAST_ERROR_SHARE * sqrt(state->largest_squared_weight),
                              SPOT_CHECK_SAFETY * at->error_scale);
    int32_t *which = WM_NEW(self, int32_t, state->n);
    double *before = WM_NEW(self, double, state->n);
    size_t n = 0;
    for (int32_t i = 0; (size_t)i < state->n; i++) {
        if (state->exact[i]) continue;
        const double error = (scale + fabs(wm_coefficient(&state->variables[i])) * state->magnitudes[i]) *
                             wm_rounding(float32, wm_norm_of(state, i));
        bool open = (first_time && (size_t)i % spacing == 0) ||
                    (all_support && wm_coefficient(&state->variables[i]) != 0);
        for (int s = 0; s < state->n_sides; s++) /* differences of infinities compare false */
            open |= at->now.high[s] - wm_rise_score(state, s, i) <= error ||
                    wm_fall_score(state, s, i) - at->now.low[s] <= error;
        if (open) before[n] = state->residual[i], which[n++] = i;
    }
    if (n) wm_recompute(self, state, WM_FLOAT64, which, n);
    for (size_t k = 0; k < n; k++) {
        const double rounding = wm_rounding(float32, wm_norm_of(state, which[k]));
        if (rounding > 0)
            at->error_scale = fmax(at->error_scale, fabs(state->residual[which[k]] - before[k]) / rounding);
        state->exact[which[k]] = true;
    }
    state->precision = WM_FLOAT64;
    wm_release(self, mark);
    return n > 0 || first_time;
}

/* Takes what rounding has left in sum(b) out of the largest coefficient of that sign. */
static void cancel_sum(wm_state *state) {
    int32_t largest = 0;
    for (int32_t i = 1; (size_t)i < state->n; i++)
        if (wm_coefficient(&state->variables[i]) * state->sum >
            wm_coefficient(&state->variables[largest]) * state->sum)
            largest = i;
    wm_variable variable = state->variables[largest];
    if (state->sum == 0 || wm_coefficient(&variable) / state->sum < 1) return;
    wm_move(&variable, WM_JOINT, -state->sum);
    state->moves.n = 0;
    wm_set_variable(state, largest, &variable);
}

/* Running sums keep the rounding of the largest coefficients that they have ever held. If those
 * were far above the present ones, and that could show, everything is computed afresh. */
static bool forget_large_coefficients(wm_thread *self, solution_check *at) {
    wm_state *state = at->state;
    const double rounding =
        wm_rounding(&state->source->float64->encoding, state->source->survey->largest_norm);
    if (rounding * sqrt(state->largest_squared_weight) <= 0.01 * wm_tolerance(state, &at->now)) return false;
    double squared_weight = 0, sum = 0;
    for (size_t i = 0; i < state->n; i++) {
        squared_weight += pow(wm_coefficient(&state->variables[i]) * state->magnitudes[i], 2);
        sum += wm_coefficient(&state->variables[i]);
    }
    if (!(state->largest_squared_weight > 16 * squared_weight)) return false;
    state->squared_weight = state->largest_squared_weight = squared_weight;
    state->sum = sum;
    if (state->settings->formulation == WM_FREE_INTERCEPT) cancel_sum(state);
    wm_recompute(self, state, WM_FLOAT64, state->order, state->n);
    return true;
}

bool wm_check_in_float64(wm_thread *self, wm_state *state, wm_outcome outcome, double *error_scale) {
    solution_check at = {state, wm_measure(state), *error_scale};
    snap_to_bounds(&at);
    const bool cut_short = outcome == WM_MAX_ITER || outcome == WM_MAX_TIME;
    if (cut_short && at.now.gap > wm_tolerance(state, &at.now)) return false;
    const bool changed = recompute_doubtful(self, &at) || forget_large_coefficients(self, &at);
    *error_scale = at.error_scale;
    return changed;
}

/* A side's multiplier is the mean score of its free variables, or else the middle of its range. */
static double multiplier(const solution_check *at, int s) {
    const wm_state *state = at->state;
    double sum = 0, count = 0;
    for (int32_t i = 0; (size_t)i < state->n; i++)
        if (wm_is_free(&state->variables[i], state->sides[s]))
            sum += wm_rise_score(state, s, i) - at->now.centre[s], count++;
    return at->now.centre[s] + (count ? sum / count : 0);
}

static double total_weight(const wm_state *state) {
    double weight = 0;
    for (size_t i = 0; i < state->n; i++)
        weight += fabs(wm_coefficient(&state->variables[i])) * state->magnitudes[i];
    return weight;
}

/* Where no pair of variables comes near to violating, rounding can take up half of the room between them. */
static double spare_room(const solution_check *at) {
    return at->now.gap < 0 && isfinite(at->now.gap) ? -at->now.gap / 2 : 0;
}

static double edge_intercept(const solution_check *at) {
    const wm_state *state = at->state;
    const double rounding =
        4 * total_weight(state) *
        wm_rounding(&state->source->float64->encoding, state->source->survey->largest_norm);
    const double edge = isinf(at->now.high[0]) ? at->now.centre[0] : at->now.high[0];
    return edge + fmin(rounding, state->settings->tol / 20 + spare_room(at));
}

/* By how much the gap could exceed the one measured, if the residuals were free of float64's rounding. An
 * outlier's huge kernel values count only if they leave its own status in doubt. */
static double hidden_gap(const solution_check *at, double tol) {
    const wm_state *state = at->state;
    const wm_kernel *kernel = &state->source->float64->encoding.kernel;
    /* Terms of one sign are added up before those of the other cancel them, and the sum rounds at that size.
     */
    const double summing = wm_unit_roundoff(WM_FLOAT64) * total_weight(state);
    const double largest_norm = state->source->survey->largest_norm;
    const double of_any_row =
        wm_exact_noise(state, largest_norm) + summing * wm_magnitude(kernel, largest_norm);
    if (2 * of_any_row <= MOST_HIDDEN_GAP * tol) return 2 * of_any_row;
    double hidden = 0;
    for (int s = 0; s < state->n_sides; s++) {
        double above = 0, below = 0;
        for (int32_t i = 0; (size_t)i < state->n; i++) {
            const double noise = wm_exact_noise(state, wm_norm_of(state, i)) + summing * state->magnitudes[i];
            above = fmax(above, wm_rise_score(state, s, i) - at->now.high[s] + noise); /* fmax skips NaN */
            below = fmax(below, at->now.low[s] - wm_fall_score(state, s, i) + noise);
        }
        hidden = fmax(hidden, above + below);
    }
    return hidden;
}

wm_result wm_summarise(wm_state *state, wm_outcome outcome) {
    const solution_check *at = &(solution_check){state, wm_measure(state), 0};
    const wm_settings *settings = state->settings;
    const double first = multiplier(at, 0), second = state->n_sides > 1 ? multiplier(at, 1) : first;
    wm_result result = {first / 2 + second / 2, (second - first) / 2, fmax(at->now.gap, 0),
                        wm_objective(state),    state->n_iter,        outcome};
    if (state->anchored) result.intercept = wm_anchor_score(state);
    if (settings->formulation == WM_ONE_CLASS) result.intercept = edge_intercept(at);

    /* A gap within tol means nothing if float64 itself cannot resolve tol. */
    const double tol =
        settings->tol * (settings->formulation == WM_NU_CLASSIFIER ? fmin(result.margin, 1) : 1);
    const double noise = hidden_gap(at, tol) + 4 * wm_score_spacing(state, &at->now) - spare_room(at);
    if (!state->estimated && state->precision == WM_FLOAT64 && result.gap <= 1.05 * tol &&
        noise <= MOST_HIDDEN_GAP * tol) {
        result.outcome = WM_CONVERGED;
    } else if (outcome == WM_CONVERGED || outcome == WM_STALLED) {
        bool hard = false;
        for (size_t i = 0; i < state->n; i++) hard |= isinf(state->variables[i].plus_bound);
        result.outcome = hard && fmax(result.gap, noise) > 1e-6 ? WM_UNBOUNDED : WM_STALLED;
        result.gap = fmax(result.gap, noise);
    }
    return result;
}
