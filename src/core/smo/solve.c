/* The outer loop of the kernel solver: its rounds, when it shrinks, and when it stops.
 *
 * A round chooses a working set (working_set.c, violators.c) or several local ones (local.c), improves them
 * by SMO steps (pair_steps.simd.c) and, if those are slow, a Newton step (newton_step.simd.c), and updates
 * the residuals (residuals.c). Variables that stay at a bound are set aside (shrink.c).
 *
 * Most rounds use float32 kernel values, though variables and residuals are always double. Once those have
 * converged, the residuals whose float32 error could affect the gap are recomputed in float64
 * (certificate.c), and rounds in float64 remove any violations that this reveals.
 *
 * batch.c sets up the problems, and state.c starts each one's state. sweep.c has the sequential machines. */
#include <math.h>

#include "dense/dense.h"
#include "smo/certificate.h"
#include "smo/shrink.h"
#include "smo/local.h"

enum {
    /* Progress is reviewed after FIRST_REVIEW + n FIRST_REVIEW_PER_VARIABLE steps, and then each time the
     * number doubles. The solver gives up after LAST_STEP + n LAST_STEP_PER_VARIABLE steps. */
    FIRST_REVIEW = 200000,
    FIRST_REVIEW_PER_VARIABLE = 200,
    LAST_STEP = 1000000,
    LAST_STEP_PER_VARIABLE = 20000,
    MARGIN_PATIENCE = 5,
    /* The overhead of a round on a whole working set (one that holds all active variables), counted in
     * steps. */
    LEAST_ROUND_STEPS = 50,
    MOST_IDLE_ROUNDS = 3,
    LOCAL_ROUNDS = 2, /* the most rounds on local sets between two sampled rounds */
};

/* The tolerance of a fit on at most WM_TINY_FIT samples. */
static const double TINY_TOL = 1e-11;
/* Float32 rounds aim for this share of tol, so that their errors seldom leave work for float64. */
static const double AIM = 0.9;
/* A variable at a bound is shrunk if its pull is more than this many gaps from the midpoint of the extreme
 * pulls, in the direction in which it violates nothing. It can then form no violating pair, which is
 * LIBSVM's rule. */
static const double REACH = 0.5;
/* Shrinking is tried again once the gap has fallen to RETRY_GAP times its value at the last try. Each round
 * without a try multiplies that threshold by RETRY_RELAXATION. */
static const double RETRY_GAP = 0.85, RETRY_RELAXATION = 1.05;
/* Shrinking discards the submatrix that a whole working set keeps between rounds. Do it only once the last
 * round's steps exceed this multiple of the cost of recomputing it: (rows computed) x (cycles per kernel
 * value). */
static const double STEPS_TO_REPAY = 3;
/* A cached row holds kernel values against all the variables, so it saves little once most are shrunk. With
 * a cache, the first shrink must therefore be a large one: it must leave at most this share of the
 * variables, or few enough to fit in one working set. */
static const double CACHED_SHRINKING_SHARE = 0.25;
/* When the gap first falls to this many times tol, shrunk variables are looked at once. */
static const double EARLY_LOOK = 20;

typedef struct {
    wm_state state;
    wm_shrinking shrinking;
    wm_working_set set;
    double n_local_sets;
    int n_local_rounds;   /* since the last sampled one */
    double shrinking_gap; /* the gap at the last attempt to shrink */
    /* Progress since the last review. */
    int64_t next_review, last_step;
    int64_t work; /* the steps taken, counting each round as at least its overhead */
    double best_gap, reviewed_gap, reviewed_objective;
} solver;

static void unshrink(wm_thread *self, solver *at, bool all) {
    if (!at->shrinking.n_snapshots) return;
    wm_unshrink(self, &at->state, &at->shrinking, all);
    at->set.whole = false;
    at->shrinking_gap = INFINITY;
    wm_measure(self, &at->state);
}

static bool has_stalled(wm_thread *self, solver *at) {
    wm_state *state = &at->state;
    at->best_gap = fmin(at->best_gap, state->now.gap);
    /* A nu-classifier with almost no margin needs a gap far below tol, which it may never reach. Once its
     * gap is within tol, limit it to FIRST_REVIEW plus MARGIN_PATIENCE times the steps taken so far. */
    if (state->now.gap <= state->settings->tol && wm_tolerance(state) < state->settings->tol) {
        const int64_t allowed = FIRST_REVIEW + MARGIN_PATIENCE * at->work;
        at->last_step = allowed < at->last_step ? allowed : at->last_step;
    }
    if (at->work > at->last_step) return true;
    if (at->work < at->next_review) return false;
    unshrink(self, at, true);
    const double objective = wm_objective(state);
    const bool progressed =
        at->best_gap < 0.7 * at->reviewed_gap || objective < at->reviewed_objective - 1e-9 * fabs(objective);
    at->next_review *= 2;
    at->reviewed_gap = at->best_gap;
    at->reviewed_objective = objective;
    if (progressed || !state->coasts) return !progressed;
    /* Momentum relies on the objective, and an asymmetric matrix has none. Plain steps may still converge. */
    state->coasts = false;
    at->next_review = at->work + FIRST_REVIEW;
    return false;
}

/* Shrinks the active set if that is likely to save more time than recomputing the submatrix costs. */
static void consider_shrinking(wm_thread *self, solver *at, int64_t last_steps) {
    wm_state *state = &at->state;
    if (!state->settings->shrinking) return;
    /* Few more variables can be shrunk until the gap has narrowed. */
    if (!at->set.whole && state->now.pair_gap > RETRY_GAP * at->shrinking_gap) {
        at->shrinking_gap *= RETRY_RELAXATION;
        return;
    }
    at->shrinking_gap = state->now.pair_gap;
    size_t most_active = state->n_active;
    const size_t limit = wm_whole_limit(state, state->precision);
    if (at->set.whole) {
        const double cycles = wm_samples_in(state, state->precision)->encoding.cycles;
        if ((double)last_steps < (double)at->set.n_filled * cycles * STEPS_TO_REPAY) return;
        most_active /= 2;
    } else if (wm_cache_in(state, state->precision) && state->n_active == state->n) {
        /* A working set with all the variables shares its cached rows with other pairs of classes. A warm
         * start that shrank before its first step would instead compute its own, and more to unshrink. */
        if (!state->n_iter && state->n <= limit && state->source->n_groups > 2) return;
        most_active = wm_max(limit, (size_t)((double)state->n * CACHED_SHRINKING_SHARE));
    }
    if (wm_shrink(self, state, &at->shrinking, REACH * state->now.pair_gap, most_active))
        at->set.whole = false;
}

/* Runs rounds in the current precision until the gap over all variables meets the tolerance, rounding
 * prevents further progress, or a limit is reached. */
static wm_outcome descend(wm_thread *self, solver *at) {
    wm_state *state = &at->state;
    const wm_settings *settings = state->settings;
    const bool float32 = state->precision == WM_FLOAT32;
    int64_t last_steps = 0;
    bool looked_early = !float32;
    at->shrinking_gap = INFINITY;
    for (int n_idle = 0;;) {
        wm_measure(self, state);
        if (!(state->now.gap < INFINITY) || !isfinite(state->term_squares)) wm_fail(self, WM_OVERFLOW, 0);
        double tol = wm_tolerance(state);
        if (state->source->float64->n <= WM_TINY_FIT) tol = fmin(tol, TINY_TOL);
        const double floor = wm_least_gap(state, tol);
        if (state->now.gap <= fmax(float32 ? AIM * tol : tol, floor) || n_idle >= MOST_IDLE_ROUNDS) {
            if (!at->shrinking.n_snapshots) return state->now.gap <= tol ? WM_CONVERGED : WM_STALLED;
            unshrink(self, at, n_idle > 0);
            looked_early = true;
            n_idle = 0;
            continue;
        }
        if (settings->max_iter >= 0 && state->n_iter >= settings->max_iter) return WM_MAX_ITER;
        if (wm_is_past(settings->deadline)) return WM_MAX_TIME;
        if (state->unbounded || has_stalled(self, at)) return WM_STALLED;
        wm_report(self, 0, state->now.gap);
        wm_checkpoint(self);

        /* Find wrongly shrunk variables now, before time is spent on solving the others precisely. */
        if (!looked_early && state->now.gap <= EARLY_LOOK * tol) {
            looked_early = true;
            unshrink(self, at, false);
        }
        consider_shrinking(self, at, last_steps);
        const int64_t before = state->n_iter;
        const double goal = 0.95 * fmax(AIM * tol, floor);
        if (wm_wants_local_sets(state) && at->n_local_rounds++ < LOCAL_ROUNDS) {
            const size_t n_members = wm_improve_locally(self, state, &at->n_local_sets, goal);
            at->work += (int64_t)wm_max((size_t)(state->n_iter - before), n_members / 2);
            if (n_members) continue;
        }
        at->n_local_rounds = 0;
        wm_improve(self, &at->set, goal);
        last_steps = state->n_iter - before;
        at->work += (int64_t)wm_max((size_t)last_steps, at->set.whole ? LEAST_ROUND_STEPS : at->set.n / 2);
        n_idle = last_steps && (state->moves.n || state->n_equalities > 1) ? 0 : n_idle + 1;
    }
}

wm_result wm_solve(wm_thread *self, const wm_source *source, const wm_settings *settings,
                   const wm_problem *problem) {
    solver at = {wm_new_state(self, source, settings, problem), .best_gap = INFINITY,
                 .reviewed_gap = INFINITY,
                 .next_review = FIRST_REVIEW + FIRST_REVIEW_PER_VARIABLE * (int64_t)problem->n,
                 .last_step = LAST_STEP + LAST_STEP_PER_VARIABLE * (int64_t)problem->n};
    wm_outcome outcome;
    if (at.state.estimated) {
        outcome = WM_MAX_TIME;
    } else if (settings->learning_rate > 0) {
        outcome = wm_sweep(self, &at.state);
    } else {
        at.shrinking = wm_new_shrinking(self, problem->n);
        const size_t limit =
            wm_max(wm_whole_limit(&at.state, at.state.precision), wm_whole_limit(&at.state, WM_FLOAT64));
        at.set = wm_new_working_set(self, &at.state, wm_min(problem->n, limit));
        do {
            outcome = descend(self, &at);
            unshrink(self, &at, true);
            at.set.whole = false;
        } while (wm_check_in_float64(self, &at.state, outcome));
    }
    double missing = 0;
    /* Not fmax(), on which GCC 12's vectoriser crashes here when it compiles for Arm. */
    for (size_t i = 0; i < problem->n; i++) missing = wm_greater(wm_missing_terms(&at.state, i), missing);
    *problem->missing = missing;
    const wm_result result = wm_summarise(self, &at.state, outcome);
    if (!isfinite(result.objective) || !isfinite(result.intercept)) wm_fail(self, WM_OVERFLOW, 0);
    return result;
}
