/* The state of one problem while it is solved: its variables, their residuals, and the active set. */
#ifndef WM_STATE_H
#define WM_STATE_H

#include "kernel/cache.h"
#include "kernel/cells.h"
#include "smo/variable.h"

/* For each equality, the highest pull among the variables that can rise, the lowest among those that can
 * fall, and the midpoint of the two. */
typedef struct {
    double high[2], low[2], midpoint[2];
    double pair_gap; /* the largest high - low, with the anchor counted as a variable */
    double gap;      /* what tol bounds: pair_gap, or without an equality the largest projected gradient, and
                      * what skipped cells could add to it */
} wm_extremes;

/* Changes of b that have not yet been applied to some residuals. */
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
    int n_equalities;
    wm_part parts[2];

    /* A variable's status says which bounds its two parts are at. Its pull for a rise under equality s is
     * residual + rise[s][status], and likewise for a fall. The correction is infinite if it cannot move. */
    uint8_t *status;
    double rise[2][WM_N_STATUSES], fall[2][WM_N_STATUSES];

    /* A problem with no equality is solved as one with sum(b) = 0 and one extra variable, the anchor. The
     * anchor is unbounded and equals -sum(b) of the others. Its kernel value is bias_scale^2 with itself
     * and 0 with the others, and its pull is the intercept. So the same pair steps apply, and the
     * constant bias_scale^2 is never added to the kernel values, whose digits it could swamp. */
    bool anchored;
    double sum;

    wm_precision precision; /* of the kernel values now in use */
    uint8_t *exact;         /* whether each residual is free of float32 errors */
    double error_scale; /* the worst float32 error observed in a residual, in units of its wm_rounding() */
    double *magnitudes;
    /* sum_i (b_i magnitude_i)^2, now and at its highest so far. Rounding errors in the residuals are in
     * proportion to its square root. */
    double term_squares, largest_term_squares;

    /* The active variables, and then the shrunk ones. With a cache, the active ones are in ascending order.
     */
    int32_t *order;
    size_t n_active;

    /* If residuals are updated by cells (kernel/cells.h), a bound on the terms that each one lacks because
     * cells were skipped. Otherwise NULL. */
    double *skipped;
    double skipped_in_exact; /* a bound on the entries of `skipped` that belong to exact residuals */
    double skipped_at_start; /* a bound on what the known residuals of the start already lacked */
    wm_kept_panels panels;   /* of the active variables, in float32 */
    size_t n_moves_in_order; /* applied since `order` was last reset */

    size_t n_free;
    wm_extremes now; /* of the active variables, at the last wm_measure() */
    wm_moves moves;
    int64_t n_iter;
    bool coasts;    /* whether pair steps have momentum */
    bool unbounded; /* the objective falls without limit */
    bool estimated; /* the deadline passed before all residuals of the start were known */
} wm_state;

/* A nu-classifier's tolerance is tol * margin, with the margin taken to be at least this. A smaller one
 * means that nu is too small to separate the classes by any margin. */
#define WM_LEAST_MARGIN 1e-6

/* Work of up to this many cycles is done in one go, whatever the deadline. */
#define WM_BRIEF_CYCLES 1e8

/* Also computes the residuals of the start, or sets `estimated` if the deadline does not allow that. */
wm_state wm_new_state(wm_thread *self, const wm_source *source, const wm_settings *settings,
                      const wm_problem *problem);

/* The memory in which a problem of n variables keeps their packed panels, or 0 if it does not. */
size_t wm_kept_panel_bytes(const wm_source *source, const wm_settings *settings, size_t n);

static inline const wm_samples *wm_samples_in(const wm_state *state, wm_precision precision) {
    return precision == WM_FLOAT32 ? state->source->float32 : state->source->float64;
}

/* The cache, if it holds values of this precision. */
static inline wm_cache *wm_cache_in(const wm_state *state, wm_precision precision) {
    return (precision == WM_FLOAT32) == (state->source->float32 != NULL) ? state->source->cache : NULL;
}

static inline double wm_coefficient_of(const wm_state *state, size_t i) {
    return wm_coefficient(&state->variables[i]);
}

/* A bound on the terms that a residual lacks, because this solve or the one before it skipped them. */
static inline double wm_missing_terms(const wm_state *state, size_t i) {
    return (state->skipped ? state->skipped[i] : 0) + (state->exact[i] ? 0 : state->skipped_at_start);
}

static inline double wm_norm_of(const wm_state *state, int32_t i) {
    return state->source->survey->norms[state->problem->samples[i]];
}

static inline double wm_rise_pull(const wm_state *state, int s, int32_t i) {
    return state->residual[i] + state->rise[s][state->status[i]];
}

static inline double wm_fall_pull(const wm_state *state, int s, int32_t i) {
    return state->residual[i] + state->fall[s][state->status[i]];
}

static inline double wm_anchor_pull(const wm_state *state) {
    return state->settings->bias_scale * state->settings->bias_scale * state->sum;
}

static inline void wm_add_move(wm_state *state, int32_t i, double step) {
    state->moves.samples[state->moves.n] = state->problem->samples[i];
    state->moves.steps[state->moves.n] = step;
    state->moves.n += step != 0;
}

static inline size_t wm_steps_left(const wm_state *state) {
    return state->settings->max_iter < 0 ? SIZE_MAX : (size_t)(state->settings->max_iter - state->n_iter);
}

/* Gives a variable its new value, and adds the change to the moves. */
void wm_set_variable(wm_state *state, int32_t i, const wm_variable *value);

/* Applies the moves to the residuals of the variables `which`: residual -= K * steps. */
void wm_apply_moves(wm_thread *self, wm_state *state, wm_precision precision, const int32_t *which, size_t n);

/* The same for the active variables. It may reorder them. */
void wm_update_active(wm_thread *self, wm_state *state);

/* Reorders a list of variables so that neighbours are next to each other. Needs `skipped`. */
void wm_arrange_variables(wm_thread *self, const wm_state *state, int32_t *which, size_t n);

/* Computes the residuals of the variables `which` from all the coefficients. Overwrites the moves. */
void wm_recompute(wm_thread *self, wm_state *state, wm_precision precision, const int32_t *which, size_t n);

/* Sets `now` to the extreme pulls and the gap of the active variables. */
void wm_measure(wm_thread *self, wm_state *state);

/* The same for the variables `which`. */
wm_extremes wm_extremes_of(wm_thread *self, const wm_state *state, const int32_t *which, size_t n);

/* An estimate of the rounding error in a typical row's residual, in this precision. */
double wm_noise(const wm_state *state, wm_precision precision);

/* An estimate of the rounding error in the float64 residual of a row with this squared norm. */
double wm_exact_noise(const wm_state *state, double norm);

/* A small multiple of the spacing of float64 numbers at the size of the extreme pulls. It limits the gap
 * that can be reached when the targets are far from zero. */
double wm_pull_spacing(const wm_state *state);

/* The smallest gap that the current precision can resolve, judged by the rounding errors of the rows that
 * now have the extreme pulls. If no row's error reaches `tol`, it may return any value up to `tol`. */
double wm_least_gap(const wm_state *state, double tol);

/* Vijayakumar and Wu's sweeps, in place of the working-set solver. */
wm_outcome wm_sweep(wm_thread *self, wm_state *state);

#endif
