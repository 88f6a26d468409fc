/* One problem on its way to a solution. */
#ifndef WM_STATE_H
#define WM_STATE_H

#include "kernel/cache.h"
#include "smo/variable.h"

/* On each side, the highest score that can rise and the lowest that can fall. */
typedef struct {
    double high[2], low[2], centre[2];
    double pair_gap; /* the largest high - low, counting the anchor */
    double gap;      /* what tol bounds: the same, or without equality the largest projected gradient */
} wm_extremes;

/* Changes of b that some residuals have yet to take in. */
typedef struct {
    int32_t *samples;
    double *steps;
    size_t n;
} wm_moves;

enum { WM_N_STATUSES = 16 };

typedef struct {
    const wm_source *source;
    const wm_settings *settings;
    const wm_problem *problem;
    size_t n;
    wm_variable *variables;
    double *residual;
    int n_sides;
    wm_side sides[2];

    /* Which bounds each variable is at, and the offsets that make scores of its residual. */
    uint8_t *status;
    double rise[2][WM_N_STATUSES], fall[2][WM_N_STATUSES];

    /* Without an equality, the problem is solved as one with a fixed sum and one more variable, the
     * anchor: it is unbounded, holds -sum(b), and has bias_scale^2 as its only kernel value. Its
     * score is the intercept. Pair steps then serve here too, undisturbed by the constant. */
    bool anchored;
    double sum;

    wm_precision precision; /* in which the work goes on */
    uint8_t *exact;         /* residuals that owe nothing to float32 */
    double *magnitudes;
    double squared_weight,
        largest_squared_weight; /* the sum of (b * magnitude)^2, which scales rounding errors */

    int32_t *order; /* the active variables first, ascending, and then the parked ones */
    size_t n_active;
    wm_moves moves;
    int64_t n_iter;
    bool estimated; /* the deadline passed before all residuals of the start were known */
} wm_state;

/* Work of up to this many cycles is done in one go, whatever the deadline. */
#define WM_BRIEF_CYCLES 1e8

/* Also computes the residuals of the start, or sets `estimated` if the deadline does not allow that. */
wm_state wm_new_state(wm_thread *self, const wm_source *source, const wm_settings *settings,
                      const wm_problem *problem);

static inline const wm_samples *wm_samples_in(const wm_state *state, wm_precision precision) {
    return precision == WM_FLOAT32 ? state->source->float32 : state->source->float64;
}

/* The cache, if it holds values of this precision. */
static inline wm_cache *wm_cache_in(const wm_state *state, wm_precision precision) {
    return (precision == WM_FLOAT32) == (state->source->float32 != NULL) ? state->source->cache : NULL;
}

static inline double wm_norm_of(const wm_state *state, int32_t i) {
    return state->source->survey->norms[state->problem->samples[i]];
}

static inline double wm_rise_score(const wm_state *state, int s, int32_t i) {
    return state->residual[i] + state->rise[s][state->status[i]];
}

static inline double wm_fall_score(const wm_state *state, int s, int32_t i) {
    return state->residual[i] + state->fall[s][state->status[i]];
}

static inline double wm_anchor_score(const wm_state *state) {
    return state->settings->bias_scale * state->settings->bias_scale * state->sum;
}

static inline void wm_add_move(wm_state *state, int32_t i, double step) {
    state->moves.samples[state->moves.n] = state->problem->samples[i];
    state->moves.steps[state->moves.n] = step;
    state->moves.n += step != 0;
}

/* Gives a variable its new value, and adds the change to the moves. */
void wm_set_variable(wm_state *state, int32_t i, const wm_variable *value);

/* Takes the moves into the residuals of these variables. */
void wm_apply_moves(wm_thread *self, wm_state *state, wm_precision precision, const int32_t *which, size_t n);

/* Computes these residuals afresh. */
void wm_recompute(wm_thread *self, wm_state *state, wm_precision precision, const int32_t *which, size_t n);

/* Over the active variables. */
wm_extremes wm_measure(const wm_state *state);

/* Roughly how much rounding in this precision disturbs the residual of a typical row. */
double wm_noise(const wm_state *state, wm_precision precision);

/* The same in float64, for a row with this norm. */
double wm_exact_noise(const wm_state *state, double norm);

/* How far apart float64 holds the scores that set the gap. It matters for targets far from zero. */
double wm_score_spacing(const wm_state *state, const wm_extremes *now);

/* The gap below which the present precision can only chase rounding, in the rows that now set the gap. If
 * no row's rounding reaches `tol`, the result may be any value up to that. */
double wm_least_gap(const wm_state *state, const wm_extremes *now, double tol);

/* Vijayakumar and Wu's sweeps, in place of the working-set solver. */
wm_outcome wm_sweep(wm_thread *self, wm_state *state);

#endif
