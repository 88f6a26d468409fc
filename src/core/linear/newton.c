/* A semismooth Newton augmented Lagrangian method (Li, Sun and Toh 2018) for
 *
 *     min over w of 1/2 |w|^2 + sum_i loss_i(t_i - x_i.w)
 *
 * where loss_i is piecewise linear: the conjugate of epsilon |b| on [lower_i, upper_i].
 *
 * Each stage is a proximal step on the dual, from the centre c with stiffness sigma. Seen from the
 * primal, it rounds the kinks of the loss, leaving a convex, piecewise quadratic function with
 *
 *     b = clip(soft_threshold(c + sigma (t - Xw))),  gradient = w - X'b,  Hessian = I + sigma F'F
 *
 * where F holds the free rows, those that the clip leaves alone. Newton's method minimises that in
 * a few steps whatever the scale of the features. At the minimum b is exactly on its bounds, or
 * exactly zero, outside F, and misses the optimality conditions by |b - c| / sigma. Then c = b and
 * sigma grows. Steps update the argument of the clip instead of recomputing it, so that rounding in
 * Xw is not magnified by sigma and the last steps act as iterative refinement.
 *
 * This file runs the stages, stage.c minimises within one, and active.c makes the passes over rows. */
#include "linear/newton.h"

#include <float.h>
#include <string.h>

#include "linear/stage.h"

/* The first stage rounds each kink over the spread of the targets, unless that would make sigma F'F
 * more than this many times the identity per row; Newton steps are short from there. */
#define FIRST_STIFFNESS 1e3
/* In that limit a row counts as at most this many times a typical one. A fill value would otherwise
 * start sigma so low that the stages ran out before it reached the other rows' scale. */
#define OUTLIER 1e12
/* Growth of sigma. Slower adds stages, and faster adds more steps to each than it saves, except
 * after a stage that a single step solved. */
#define GROWTH 4.0
#define EASY_GROWTH 16.0
/* Sigma waits after a stage that multiplied the error by this. */
#define SETBACK 2.0
/* The share of tol that one side of the gap may take. */
#define VIOLATION_SHARE 0.4
/* A part of the duality gap below this share of the rest is left as it is. */
#define MINOR_SHARE 0.1
/* The rounding in a residual, at most, relative to its terms. */
#define NOISE (256 * DBL_EPSILON)
/* A backstop: sigma has long outgrown double precision by then. */
#define MAX_STAGES 100
/* Without upper bounds, the classes count as inseparable when rounding in X'b is this many margins. */
#define HOPELESS 1e3
/* A free variable within this share of |b|_1 from a bound is there by rounding. */
#define SNAP (16 * DBL_EPSILON)

/* A twin plane that gains less than this share on the flat one gets a tol in proportion to its gain,
 * starting from at most NEARLY_FLAT_TOL. */
#define NEARLY_FLAT 0.02
#define NEARLY_FLAT_TOL 1e-3

typedef wm_newton_state solver;

/* Choose the first sigma and intercept. Returns whether some variable has no bound. */
static bool take_scales(solver *s, double cost) {
    const wm_hinge *problem = s->problem;
    const double count = (double)problem->rows.count;
    double total = 0, largest = 0, range = 0, mean = 0, variance = 0;
    const double *norms = s->set.norms, one = norms[0], other = norms[problem->rows.count - 1];
    const double typical =
        wm_greater(wm_lesser(one, other), wm_lesser(wm_greater(one, other), norms[problem->rows.count / 2]));
    const double most = typical > 0 ? OUTLIER * typical : INFINITY;
    for (size_t i = 0; i < problem->rows.count; i++) {
        const double norm = wm_lesser(norms[i], most);
        total += norm * norm;
        largest = wm_greater(largest, norms[i]);
        range += problem->upper[i] - problem->lower[i];
        mean += problem->target[i];
    }
    mean = problem->free_intercept ? mean / count : 0;
    for (size_t i = 0; i < problem->rows.count; i++)
        variance += (problem->target[i] - mean) * (problem->target[i] - mean);
    if (problem->free_intercept) {
        s->weights[s->width - 1] = mean;
        total = wm_greater(total - count, 0);
    }
    if (!isfinite(total + variance + largest * largest)) wm_fail(s->self, WM_OVERFLOW, 0);
    s->radius = largest;
    s->spread = variance > 0 ? sqrt(variance / count) : 1;
    s->sigma =
        wm_lesser(cost * range / count / s->spread, FIRST_STIFFNESS * (double)s->width * count / total);
    if (!isnormal(s->sigma)) s->sigma = 1;
    s->unit = s->sigma * s->spread;
    return isinf(range);
}

/* The relative duality gap, and the parts of it that the hinge, the penalty and the gradient hold open. */
typedef struct {
    double whole, hinge, penalty, gradient;
    double primal; /* the objective that they are shares of */
} gaps;

static gaps relative_gaps(solver *s) {
    const wm_optimality *all = &s->set.all;
    double penalty = 0, slack = all->slack;
    double value = s->kernels->dot(all->dual, all->residual, all->count) +
                   s->kernels->dot(s->weights, s->weights, s->n_penalised) / 2;
    if (s->penalty) value += wm_ksupport_value(s->self, s->penalty, s->weights, s->gradient, &penalty);
    /* The caller stretches a plane past a violation that is only rounding, at this cost. */
    if (all->violation <= WM_ROUNDING_VIOLATION) slack = wm_lesser(slack, 4 * all->violation * all->mass);
    const double gradient = s->kernels->dot(s->gradient, s->gradient, s->n_penalised) / 2;
    const double gap = penalty + slack + gradient;
    const double primal = value + slack;
    return (gaps){gap < primal ? wm_greater(gap, 0) / primal : 1, slack / fabs(value), penalty / fabs(value),
                  gradient < primal ? gradient / primal : gradient > 0, primal};
}

/* Is the violation no more than rounding in the residuals, or does sigma magnify that beyond b? */
static bool is_down_to_rounding(const solver *s) {
    const double level = s->spread + (s->problem->free_intercept ? fabs(s->weights[s->width - 1]) : 0);
    const double reach = s->radius * sqrt(s->kernels->dot(s->weights, s->weights, s->n_penalised));
    /* Where features differ in scale, `reach` far overstates the terms of x.w. */
    const double noise = NOISE * level + wm_lesser(NOISE * reach, WM_ROUNDING_VIOLATION * s->spread);
    return s->set.all.violation < noise || s->sigma * DBL_EPSILON * level > s->set.all.mass + s->unit;
}

/* What the gradient may add to a score, unless it is only the rounding of the sum X'b. */
static double unexplained(const solver *s) {
    const double size = sqrt(s->kernels->dot(s->gradient, s->gradient, s->n_penalised));
    return size > NOISE * s->set.size ? s->stationarity : 0;
}

static bool is_hopeless(const solver *s) {
    double pull = s->kernels->dot(s->problem->target, s->set.dual, s->problem->rows.count);
    return DBL_EPSILON * pull * s->radius * s->radius > HOPELESS * s->spread * s->spread;
}

static double tol_beside_flat_plane(const solver *s, double objective) {
    const double gain = 1 - objective / s->problem->flat_objective;
    if (!(gain < NEARLY_FLAT)) return s->tol;
    const double wanted = wm_lesser(s->problem->tol, NEARLY_FLAT_TOL) * gain / NEARLY_FLAT;
    return wm_lesser(s->tol, wm_greater(wanted, WM_TINY_TOL));
}

static void run_stages(solver *s, bool unbounded) {
    double tol = s->tol;
    double error = INFINITY, least = INFINITY;
    wm_active_measure(&s->set, s->weights);
    for (int stage = 0, idle = 0;; stage++) {
        const int64_t steps_before = s->report.n_iter;
        const double error_before = error, goal = error <= tol || idle > 0 ? INFINITY : VIOLATION_SHARE * tol;
        bool stationary = wm_run_stage(s, stage == 0 || idle > 0, goal);
        const double violation = s->set.all.violation;
        const gaps gap = s->problem->bound_gap ? relative_gaps(s) : (gaps){0};
        error = s->penalty ? gap.whole : wm_greater(gap.whole, violation / VIOLATION_SHARE);
        s->report.violation = s->penalty ? gap.whole : wm_greater(violation + unexplained(s), gap.gradient);
        if (error <= tol && s->problem->flat_objective > 0) {
            s->tol = tol_beside_flat_plane(s, gap.primal);
            stationary &= s->tol > tol / 2; /* it was judged by the looser tol */
            tol = s->tol;
        }
        if (error <= tol && stationary) {
            s->report.outcome = WM_CONVERGED;
            return;
        }
        wm_report(s->self, 0, s->report.violation);

        /* Each smoothing is sharpened only while it holds the gap open: rounding grows with it. */
        const bool hinge_is_open = error > tol && !(s->penalty && gap.hinge < MINOR_SHARE * tol);
        const bool penalty_is_open =
            error > tol && gap.penalty > MINOR_SHARE * wm_greater(tol, wm_lesser(gap.hinge, violation));
        const bool sharpened = penalty_is_open && wm_ksupport_sharpen(s->penalty);
        const bool gaining = error > tol && (sharpened || error < least / 2 || !is_down_to_rounding(s));
        idle = gaining ? 0 : idle + 1;
        least = wm_lesser(least, error);
        if (idle == WM_PATIENCE || stage == MAX_STAGES) s->report.outcome = WM_STALLED;
        if (unbounded && is_hopeless(s)) s->report.outcome = WM_UNBOUNDED;
        if (wm_must_stop(s)) return;
        if (hinge_is_open && !(error > SETBACK * error_before))
            s->sigma *= s->report.n_iter - steps_before > 1 ? GROWTH : EASY_GROWTH;
    }
}

/* When every b is at a bound the intercept can lie anywhere in an interval. Newton's method stops at
 * one end, where a row is free by a rounding error; returning it to its bound shows the interval. */
static void snap_to_bounds(solver *s) {
    const wm_ray *ray = &s->set.ray;
    const double rounding = SNAP * (s->set.all.mass + s->unit);
    const double harmless = wm_greater(WM_GRADIENT_SHARE * s->tol, WM_ROUNDING_VIOLATION * s->spread);
    const double near = wm_lesser(rounding, harmless / (s->radius * s->radius));
    for (size_t slot = 0; slot < ray->count; slot++) {
        double *dual = s->set.dual + s->set.position[slot];
        if (!wm_is_free(*dual, ray->lower[slot], ray->upper[slot])) continue;
        const double bound = *dual > 0 ? ray->upper[slot] : ray->lower[slot];
        const double nearest = fabs(*dual) < fabs(bound) / 2 ? 0 : bound;
        if (fabs(*dual - nearest) < near) *dual = nearest;
    }
}

/* What rounding leaves in sum(b) is multiplied by the features' offset in X'b. The largest free
 * variable takes it up. */
static void restore_balance(solver *s) {
    const wm_optimality *all = &s->set.all;
    const double excess = wm_total(all->dual, all->count);
    double largest = 0, *chosen = NULL;
    for (size_t slot = 0; excess != 0 && slot < s->set.ray.count; slot++) {
        const double lower = s->set.ray.lower[slot], upper = s->set.ray.upper[slot];
        double *dual = s->set.dual + s->set.position[slot];
        if (fabs(*dual) > largest && wm_is_free(*dual, lower, upper) &&
            wm_is_free(*dual - excess, lower, upper))
            largest = fabs(*dual), chosen = dual;
    }
    if (chosen) *chosen -= excess;
}

wm_linear_report wm_newton(wm_thread *self, const wm_hinge *problem, double cost, wm_ksupport *penalty,
                           double *dual, double *weights) {
    const size_t width = problem->rows.width, stride = wm_padded(width);
    const size_t mark = wm_mark(self);
    const size_t n_matrix_rows = problem->max_cg_steps ? 0 : stride;
    double *room = wm_new_zeros(self, (4 + 2 * n_matrix_rows) * stride);
    solver s = {.self = self,
                .kernels = wm_dense(self),
                .problem = problem,
                .penalty = penalty,
                .width = width,
                .n_penalised = width - problem->free_intercept,
                .tol = problem->tol,
                .weights = weights,
                .gradient = room,
                .direction = room + stride,
                .scratch = room + 2 * stride,
                .anchor = room + 3 * stride,
                .hessian = room + 4 * stride,
                .factor = room + (4 + n_matrix_rows) * stride};
    memset(weights, 0, stride * sizeof *weights);
    wm_active_init(&s.set, self, problem, cost, dual);
    run_stages(&s, take_scales(&s, cost));
    if (problem->free_intercept) {
        snap_to_bounds(&s);
        restore_balance(&s);
    }
    wm_release(self, mark);
    return s.report;
}
