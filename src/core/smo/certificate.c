/* Checking a solution in float64, and reporting it. See certificate.h. */
#include "smo/certificate.h"

#include <math.h>

#include "dense/dense.h"

enum {
    /* About this many residuals are recomputed only to measure float32's errors. */
    SPOT_CHECKS = 32,
    LEAST_SPOT_SPACING = 8,
};

/* The objective depends on the residual of every support vector. All of those are recomputed if that costs
 * at most CHEAP_CYCLES, or if float32 would leave a relative error above OBJECTIVE_ERROR * tol. */
static const double CHEAP_CYCLES = 1e6, OBJECTIVE_ERROR = 1e-2;
/* A variable is moved onto a bound if its distance from it is at most this share of the largest |b|. */
static const double SNAP_DISTANCE = 1e-12;
/* A residual that was not recomputed is assumed to be off by up to this many times the worst error
 * observed. */
static const double SPOT_CHECK_SAFETY = 8;
/* A floor on the assumed error: this share of sqrt(sum_i e_i^2), where e_i bounds the float32 error of
 * term i of the residual. */
static const double LEAST_ERROR_SHARE = 0.1;
/* A fit counts as converged only if gap_uncertainty() is at most this share of tol. That estimate is
 * typically several times the true error. */
static const double MOST_HIDDEN_GAP = 0.3;

double wm_tolerance(const wm_state *state) {
    const double margin = (state->now.midpoint[1] - state->now.midpoint[0]) / 2;
    return state->settings->tol *
           (state->settings->formulation == WM_NU_CLASSIFIER ? fmin(fmax(margin, WM_LEAST_MARGIN), 1) : 1);
}

double wm_objective(const wm_state *state) {
    double objective = state->anchored ? wm_anchor_pull(state) * state->sum / 2 : 0;
    for (size_t i = 0; i < state->n; i++) {
        const double b = wm_coefficient_of(state, i);
        objective +=
            state->settings->epsilon * fabs(b) - b * (state->problem->target[i] + state->residual[i]) / 2;
    }
    return objective;
}

/* wm_rounding() in float64, for the row with the largest norm. */
static double largest_rounding(const wm_state *state) {
    return wm_rounding(&state->source->float64->encoding, state->source->survey->largest_norm);
}

/* Moves variables that are within rounding of a bound onto it. A single variable that is free by accident
 * would fix the intercept at one end of its optimal range, instead of the middle. */
static void snap_free_variables(wm_thread *self, wm_state *state) {
    double largest = 0, magnitude = 0;
    for (size_t i = 0; i < state->n; i++) {
        largest = wm_greater(state->variables[i].plus + state->variables[i].minus, largest);
        magnitude = wm_greater(state->magnitudes[i], magnitude);
    }
    /* If the variables have all fallen to nearly zero, their rounding is that of their earlier size. */
    largest = wm_greater(sqrt(state->largest_term_squares / (double)state->n) / magnitude, largest);
    /* The residuals are not updated, so a move must change them by much less than tol. */
    const double slack = fmin(SNAP_DISTANCE * largest, 1e-3 * wm_tolerance(state) / (magnitude * magnitude));
    state->moves.n = 0;
    for (int32_t i = 0; (size_t)i < state->n; i++) {
        wm_variable v = state->variables[i];
        if (!wm_is_free(&v, WM_JOINT)) continue;
        v.plus = v.plus <= slack ? 0 : v.plus_bound - v.plus <= slack ? v.plus_bound : v.plus;
        v.minus = v.minus <= slack ? 0 : v.minus_bound - v.minus <= slack ? v.minus_bound : v.minus;
        /* Skip a variable whose whole range is not much wider than the slack. */
        if (v.plus_bound + v.minus_bound > 1e3 * slack) wm_set_variable(state, i, &v);
    }
    wm_measure(self, state);
}

static bool objective_needs_float64(const wm_state *state) {
    double n_support = 0;
    for (size_t i = 0; i < state->n; i++) n_support += wm_coefficient_of(state, i) != 0;
    double error =
        wm_noise(state, WM_FLOAT32) * sqrt(state->largest_term_squares) /
        wm_magnitude(&state->source->float64->encoding.kernel, state->source->survey->typical_norm);
    for (size_t i = 0; i < state->n; i++)
        error += fabs(wm_coefficient_of(state, i)) * wm_missing_terms(state, i) / 2;
    /* Scale up to all the samples, to allow for the same work in the batch's other problems. */
    n_support *= (double)state->source->float64->n / (double)state->n;
    return n_support * n_support * state->source->float64->encoding.cycles <= CHEAP_CYCLES ||
           !(error <= OBJECTIVE_ERROR * state->settings->tol * fabs(wm_objective(state)));
}

/* Whether a pull is within its residual's assumed error of an extreme pull. That error is in proportion to
 * the row's wm_rounding(), which is slow to compute, and at most `worst_rounding`. */
static bool is_doubtful(const wm_state *state, int32_t i, double scale, double worst_rounding) {
    double distance = INFINITY;
    for (int s = 0; s < state->n_equalities; s++) { /* inf - inf is NaN, which wm_lesser() passes over */
        distance = wm_lesser(state->now.high[s] - wm_rise_pull(state, s, i), distance);
        distance = wm_lesser(wm_fall_pull(state, s, i) - state->now.low[s], distance);
    }
    distance -= wm_missing_terms(state, i);
    scale += fabs(wm_coefficient_of(state, i)) * state->magnitudes[i];
    return !(distance > scale * worst_rounding) &&
           distance <= scale * wm_rounding(&state->source->float32->encoding, wm_norm_of(state, i));
}

/* Recomputes in float64 every residual whose float32 error could bear on the gap or the intercept. Returns
 * whether there were any, or this call switched the solver to float64. */
static bool recompute_doubtful(wm_thread *self, wm_state *state) {
    if (!state->source->float32) return false;
    const wm_encoding *float32 = &state->source->float32->encoding;
    const bool first_time = state->precision == WM_FLOAT32, all_support = objective_needs_float64(state);
    const size_t mark = wm_mark(self), spacing = wm_max(state->n / SPOT_CHECKS + 1, LEAST_SPOT_SPACING);
    /* The first call doubles the floor on the assumed error, so that later calls seldom find more residuals
     * to recompute. */
    const double scale = fmax((first_time ? 2 : 1) * LEAST_ERROR_SHARE * sqrt(state->largest_term_squares),
                              SPOT_CHECK_SAFETY * state->error_scale);
    int32_t *which = WM_NEW(self, int32_t, state->n);
    double *before = WM_NEW(self, double, state->n);
    const double worst_rounding = wm_rounding(float32, state->source->survey->largest_norm);
    size_t n = 0, next_spot = 0;
    for (int32_t i = 0; (size_t)i < state->n; i++) {
        if (state->exact[i]) continue;
        const bool spot_check = first_time && (size_t)i == next_spot;
        next_spot += spot_check * spacing;
        const bool open = spot_check || (all_support && wm_coefficient_of(state, i) != 0) ||
                          is_doubtful(state, i, scale, worst_rounding);
        if (open) before[n] = state->residual[i], which[n++] = i;
    }
    if (n) wm_recompute(self, state, WM_FLOAT64, which, n);
    for (size_t k = 0; k < n; k++) {
        const double rounding = wm_rounding(float32, wm_norm_of(state, which[k]));
        if (rounding > 0)
            state->error_scale =
                fmax(state->error_scale, fabs(state->residual[which[k]] - before[k]) / rounding);
        state->exact[which[k]] = true;
    }
    state->precision = WM_FLOAT64;
    wm_release(self, mark);
    return n > 0 || first_time;
}

/* Restores sum(b) = 0 after rounding, by reducing the largest coefficient that has the sign of the sum. */
static void cancel_sum(wm_state *state) {
    int32_t largest = 0;
    for (int32_t i = 1; (size_t)i < state->n; i++)
        if (wm_coefficient_of(state, i) * state->sum > wm_coefficient_of(state, largest) * state->sum)
            largest = i;
    wm_variable variable = state->variables[largest];
    if (state->sum == 0 || wm_coefficient(&variable) / state->sum < 1) return;
    wm_move(&variable, WM_JOINT, -state->sum);
    state->moves.n = 0;
    wm_set_variable(state, largest, &variable);
}

/* Residuals are updated incrementally, so they keep rounding errors in proportion to the largest
 * coefficients that the solver has ever held. If those were far above the current ones, and the errors
 * could matter beside tol, this recomputes all residuals. Returns whether it did. */
static bool forget_large_coefficients(wm_thread *self, wm_state *state) {
    if (largest_rounding(state) * sqrt(state->largest_term_squares) <= 0.01 * wm_tolerance(state))
        return false;
    double term_squares = 0, sum = 0;
    for (size_t i = 0; i < state->n; i++) {
        term_squares += pow(wm_coefficient_of(state, i) * state->magnitudes[i], 2);
        sum += wm_coefficient_of(state, i);
    }
    if (!(state->largest_term_squares > 16 * term_squares)) return false;
    state->term_squares = state->largest_term_squares = term_squares;
    state->sum = sum;
    if (state->settings->formulation == WM_FREE_INTERCEPT) cancel_sum(state);
    wm_recompute(self, state, WM_FLOAT64, state->order, state->n);
    return true;
}

bool wm_check_in_float64(wm_thread *self, wm_state *state, wm_outcome outcome) {
    wm_measure(self, state);
    snap_free_variables(self, state);
    const bool cut_short = outcome == WM_MAX_ITER || outcome == WM_MAX_TIME;
    if (cut_short && state->now.gap > wm_tolerance(state)) return false;
    return recompute_doubtful(self, state) || forget_large_coefficients(self, state);
}

/* The Lagrange multiplier of equality s: the mean pull of its free variables, or the middle of its
 * optimal range if none is free. */
static double multiplier(const wm_state *state, int s) {
    double sum = 0, count = 0;
    for (int32_t i = 0; (size_t)i < state->n; i++)
        if (wm_is_free(&state->variables[i], state->parts[s]))
            sum += wm_rise_pull(state, s, i) - state->now.midpoint[s], count++;
    return state->now.midpoint[s] + (count ? sum / count : 0);
}

static double term_sum(const wm_state *state) {
    double sizes = 0;
    for (size_t i = 0; i < state->n; i++) sizes += fabs(wm_coefficient_of(state, i)) * state->magnitudes[i];
    return sizes;
}

/* A negative gap means that the optimality conditions hold strictly, with a slack of -gap. This returns the
 * half of that slack that rounding errors may take up. */
static double spare_room(const wm_state *state) {
    return state->now.gap < 0 && isfinite(state->now.gap) ? -state->now.gap / 2 : 0;
}

/* The one-class intercept: the smallest for which every sample with b below its upper bound has a decision
 * value of at least zero, plus an allowance for rounding and skipped cells. Only samples at the bound can
 * then be classified as outliers. */
static double edge_intercept(const wm_state *state) {
    const double rounding = 4 * term_sum(state) * largest_rounding(state) + state->skipped_in_exact;
    const double edge = isinf(state->now.high[0]) ? state->now.midpoint[0] : state->now.high[0];
    return edge + fmin(rounding, state->settings->tol / 20 + spare_room(state));
}

/* An estimate of how far the true gap could exceed the measured one, owing to float64 rounding in the
 * residuals. An outlier's large error counts only if its pull is within that error of an extreme pull. */
static double gap_uncertainty(const wm_state *state, double tol) {
    const wm_kernel *kernel = &state->source->float64->encoding.kernel;
    /* Terms of one sign may be added up before the others cancel them, so the sum's rounding error is in
     * proportion to sum |b_i| k(x_i, x). */
    const double summing = wm_unit_roundoff(WM_FLOAT64) * term_sum(state);
    const double largest_norm = state->source->survey->largest_norm;
    const double of_any_row =
        wm_exact_noise(state, largest_norm) + summing * wm_magnitude(kernel, largest_norm);
    if (2 * of_any_row <= MOST_HIDDEN_GAP * tol) return 2 * of_any_row;
    double hidden = 0;
    for (int s = 0; s < state->n_equalities; s++) {
        double above = 0, below = 0;
        for (int32_t i = 0; (size_t)i < state->n; i++) {
            const double noise = wm_exact_noise(state, wm_norm_of(state, i)) + summing * state->magnitudes[i];
            above = fmax(above, wm_rise_pull(state, s, i) - state->now.high[s] + noise); /* fmax skips NaN */
            below = fmax(below, state->now.low[s] - wm_fall_pull(state, s, i) + noise);
        }
        hidden = fmax(hidden, above + below);
    }
    return hidden;
}

wm_result wm_summarise(wm_thread *self, wm_state *state, wm_outcome outcome) {
    wm_measure(self, state);
    const wm_settings *settings = state->settings;
    const double first = multiplier(state, 0),
                 second = state->n_equalities > 1 ? multiplier(state, 1) : first;
    wm_result result = {first / 2 + second / 2, (second - first) / 2, fmax(state->now.gap, 0),
                        wm_objective(state),    state->n_iter,        outcome};
    if (state->anchored) result.intercept = wm_anchor_pull(state);
    if (settings->formulation == WM_ONE_CLASS) result.intercept = edge_intercept(state);

    /* A gap within tol means nothing if float64 itself cannot resolve tol. */
    const double tol =
        settings->tol * (settings->formulation == WM_NU_CLASSIFIER ? fmin(result.margin, 1) : 1);
    const double noise = gap_uncertainty(state, tol) + 4 * wm_pull_spacing(state) - spare_room(state);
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
