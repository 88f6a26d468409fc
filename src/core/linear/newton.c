/* A semismooth Newton augmented Lagrangian method (Li, Sun and Toh 2018) for
 *
 *     min over w of 1/2 |w|^2 + sum_i loss_i(t_i - x_i.w)
 *
 * where loss_i is piecewise linear: the conjugate of epsilon |b| on [lower_i, upper_i].
 *
 * Each outer iteration, or stage, is a proximal step on the dual, from the proximal centre c with the
 * penalty parameter sigma. In the primal, that smooths the kinks of the loss, leaving a convex, piecewise
 * quadratic function with
 *
 *     b = clip(soft_threshold(c + sigma (t - Xw))),  gradient = w - X'b,  Hessian = I + sigma F'F
 *
 * where F holds the free rows: those whose b is strictly between a bound and zero. Newton's method
 * minimises that in a few steps whatever the scale of the features. At the minimum, b is exactly on its
 * bounds or exactly zero outside F, and violates the KKT conditions by |b - c| / sigma. Then c = b and
 * sigma grows. Steps update the argument of the clip instead of recomputing it, so that sigma does not
 * magnify the rounding in Xw, and the last steps act as iterative refinement.
 *
 *     svm.c, twin.c, multirank.c   the entry points; batch.c has what they share
 *     support_matrix.c             another: the nuclear norm, by splitting; anderson.c accelerates it
 *     features.c, sparse.c         the solver's float64 copy of the rows
 *     nu.c                         nu and one-class machines, as a search among ordinary SVMs
 *     plane.c                      changes of basis: whitening, and the span of the rows
 *     newton.c                     the sequence of stages
 *     stage.c, active.c            Newton's method within a stage, and its passes over the rows
 *     ksupport.c                   the k-support norm as a penalty
 *     certificate.c, refine.c      the certificate of an SVM, and a repair of b when it fails
 *     plane_certificate.c          the certificate of a twin plane or a multi-rank step
 *     matrix_bounds.c              the certificate of a support matrix machine */
#include "linear/newton.h"

#include <float.h>

#include "linear/stage.h"

/* The first sigma is (mean of upper - lower) / (standard deviation of the targets), so that each kink is
 * smoothed over that standard deviation. It is capped so that the mean diagonal entry of sigma X'X / n is at
 * most this, since a larger Hessian makes the Newton steps short. */
#define FIRST_STIFFNESS 1e3
/* In that cap, a row's norm counts for at most this many times a typical one. Otherwise a fill value would
 * start sigma so low that MAX_STAGES could not bring it to the scale of the other rows. */
#define OUTLIER 1e12
/* The factor on sigma after each stage. A smaller one adds stages, and a larger one adds Newton steps to
 * each. EASY_GROWTH applies after a stage that took a single step. */
#define GROWTH 4.0
#define EASY_GROWTH 16.0
/* Sigma does not grow after a stage that multiplied the error (the KKT violation or the duality gap,
 * whichever is further from its tolerance) by more than this. */
#define SETBACK 2.0
/* The largest KKT violation of a single row, as a share of tol. The gap of a violating pair is the sum of
 * two. */
#define VIOLATION_SHARE 0.4
/* With a k-support penalty, both it and the hinge are smoothed. The hinge's smoothing is not reduced while
 * its part of the duality gap is below this share of tol. The penalty's is not reduced while its part is
 * below this share of tol, or of the hinge's part. */
#define MINOR_SHARE 0.1
/* A bound on the rounding error of a residual, relative to the size of its terms. */
#define NOISE (256 * DBL_EPSILON)
/* A safety limit. Sigma has outgrown double precision long before. */
#define MAX_STAGES 100
/* With C = inf, b grows without limit if the classes are inseparable. They are declared so once the rounding
 * of X'b could change a score by this many standard deviations of the targets. */
#define HOPELESS 1e3
/* A free variable that is within this share of |b|_1 from a bound is taken to be off it only by rounding. */
#define SNAP (16 * DBL_EPSILON)

/* If a twin plane's objective is below the flat plane's by a share g < NEARLY_FLAT, its tolerance becomes
 * min(tol, NEARLY_FLAT_TOL) * g / NEARLY_FLAT. */
#define NEARLY_FLAT 0.02
#define NEARLY_FLAT_TOL 1e-3

/* Chooses the first sigma and intercept, and sets `radius`, `target_deviation` and `unit`. Returns whether
 * some variable has an infinite bound. */
static bool take_scales(wm_newton_state *s, double cost) {
    const wm_hinge *problem = s->problem;
    const double count = (double)problem->rows.count;
    double sum_of_squares = 0, largest = 0, range = 0, mean = 0, variance = 0;
    const double *norms = s->set.norms, one = norms[0], other = norms[problem->rows.count - 1];
    const double typical =
        wm_greater(wm_lesser(one, other), wm_lesser(wm_greater(one, other), norms[problem->rows.count / 2]));
    const double most = typical > 0 ? OUTLIER * typical : INFINITY;
    for (size_t i = 0; i < problem->rows.count; i++) {
        const double norm = wm_lesser(norms[i], most);
        sum_of_squares += norm * norm;
        largest = wm_greater(largest, norms[i]);
        range += problem->upper[i] - problem->lower[i];
        mean += problem->target[i];
    }
    mean = problem->free_intercept ? mean / count : 0;
    for (size_t i = 0; i < problem->rows.count; i++)
        variance += (problem->target[i] - mean) * (problem->target[i] - mean);
    if (problem->free_intercept) {
        if (!problem->resume) s->weights[s->width - 1] = mean;
        sum_of_squares = wm_greater(sum_of_squares - count, 0);
    }
    if (!isfinite(sum_of_squares + variance + largest * largest)) wm_fail(s->self, WM_OVERFLOW, 0);
    s->radius = largest;
    s->target_deviation = variance > 0 ? sqrt(variance / count) : 1;
    s->sigma = wm_lesser(cost * range / count / s->target_deviation,
                         FIRST_STIFFNESS * (double)s->width * count / sum_of_squares);
    if (!isnormal(s->sigma)) s->sigma = 1;
    s->unit = s->sigma * s->target_deviation;
    return isinf(range);
}

/* The relative duality gap, and the parts of it that are due to the hinge, the penalty and the gradient. */
typedef struct {
    double whole, hinge, penalty, gradient;
    double primal; /* the primal objective */
} gaps;

static gaps relative_gaps(wm_newton_state *s) {
    const wm_optimality *all = &s->set.all;
    double penalty = 0, slack = all->slack;
    double value =
        s->dense->dot(all->dual, all->residual, all->count) + wm_penalised_square(s, s->weights) / 2;
    if (s->penalty) value += wm_ksupport_value(s->self, s->penalty, s->weights, s->gradient, &penalty);
    /* wm_certify_plane() removes a violation this small by scaling up the weights, which raises the objective
     * by at most 4 violation |b|_1. */
    if (all->violation <= WM_ROUNDING_VIOLATION)
        slack = wm_lesser(slack, 4 * all->violation * all->dual_norm);
    const double gradient = wm_penalised_square(s, s->gradient) / 2;
    const double gap = penalty + slack + gradient;
    const double primal = value + slack;
    return (gaps){gap < primal ? wm_greater(gap, 0) / primal : 1, slack / fabs(value), penalty / fabs(value),
                  gradient < primal ? gradient / primal : gradient > 0, primal};
}

/* Whether more stages are pointless: the violation is within the rounding error of the residuals, or sigma
 * times that error exceeds the size of b. */
static bool is_down_to_rounding(const wm_newton_state *s) {
    const double score_size =
        s->target_deviation + (s->problem->free_intercept ? fabs(s->weights[s->width - 1]) : 0);
    const double reach = s->radius * sqrt(wm_penalised_square(s, s->weights));
    /* `reach` = max |x| |w| bounds the terms of x.w, but is far too large if the features differ in scale. */
    const double noise =
        NOISE * score_size + wm_lesser(NOISE * reach, WM_ROUNDING_VIOLATION * s->target_deviation);
    return s->set.all.violation < noise ||
           s->sigma * DBL_EPSILON * score_size > s->set.all.dual_norm + s->unit;
}

/* The most that the gradient w - X'b can change a score, or 0 if it is within the rounding of X'b. */
static double unexplained(const wm_newton_state *s) {
    const double size = sqrt(wm_penalised_square(s, s->gradient));
    return size > NOISE * s->set.size ? s->stationarity : 0;
}

static bool is_hopeless(const wm_newton_state *s) {
    double linear_term = s->dense->dot(s->problem->target, s->set.dual, s->problem->rows.count);
    return DBL_EPSILON * linear_term * s->radius * s->radius >
           HOPELESS * s->target_deviation * s->target_deviation;
}

static double tol_beside_flat_plane(const wm_newton_state *s, double objective) {
    const double improvement = 1 - objective / s->problem->flat_objective;
    if (!(improvement < NEARLY_FLAT)) return s->tol;
    const double wanted = wm_lesser(s->problem->tol, NEARLY_FLAT_TOL) * improvement / NEARLY_FLAT;
    return wm_lesser(s->tol, wm_greater(wanted, WM_TINY_TOL));
}

static void run_stages(wm_newton_state *s, bool unbounded) {
    double tol = s->tol;
    double error = INFINITY, least = INFINITY;
    wm_active_measure(&s->set, s->weights);
    for (int stage = 0, idle = 0;; stage++) {
        const int64_t steps_before = s->result.n_iter;
        const double error_before = error, goal = error <= tol || idle > 0 ? INFINITY : VIOLATION_SHARE * tol;
        bool stationary = wm_run_stage(s, stage == 0 || idle > 0, goal);
        const double violation = s->set.all.violation;
        const gaps gap = s->problem->bound_gap ? relative_gaps(s) : (gaps){0};
        error = s->penalty ? gap.whole : wm_greater(gap.whole, violation / VIOLATION_SHARE);
        s->result.gap = s->penalty ? gap.whole : wm_greater(violation + unexplained(s), gap.gradient);
        if (error <= tol && s->problem->flat_objective > 0) {
            s->tol = tol_beside_flat_plane(s, gap.primal);
            stationary &= s->tol > tol / 2; /* it was tested against the looser tol */
            tol = s->tol;
        }
        if (error <= tol && stationary) {
            s->result.outcome = WM_CONVERGED;
            return;
        }
        wm_report(s->self, 0, s->result.gap);

        /* Rounding errors grow as a smoothing is sharpened, so sharpen only the one that keeps the gap
         * open. */
        const bool hinge_is_open = error > tol && !(s->penalty && gap.hinge < MINOR_SHARE * tol);
        const bool penalty_is_open =
            error > tol && gap.penalty > MINOR_SHARE * wm_greater(tol, wm_lesser(gap.hinge, violation));
        const bool sharpened = penalty_is_open && wm_ksupport_sharpen(s->penalty);
        const bool improving = error > tol && (sharpened || error < least / 2 || !is_down_to_rounding(s));
        idle = improving ? 0 : idle + 1;
        least = wm_lesser(least, error);
        if (idle == WM_PATIENCE || stage == MAX_STAGES) s->result.outcome = WM_STALLED;
        if (unbounded && is_hopeless(s)) s->result.outcome = WM_UNBOUNDED;
        if (wm_must_stop(s)) return;
        if (hinge_is_open && !(error > SETBACK * error_before))
            s->sigma *= s->result.n_iter - steps_before > 1 ? GROWTH : EASY_GROWTH;
    }
}

/* If every b is at a bound, the intercept may lie anywhere in an interval. Newton's method stops at one
 * end, where one b is off its bound by a rounding error. Putting that b back on the bound lets the
 * certificate find the whole interval, and take its middle. */
static void snap_to_bounds(wm_newton_state *s) {
    const wm_ray *ray = &s->set.ray;
    const double rounding = SNAP * (s->set.all.dual_norm + s->unit);
    const double harmless =
        wm_greater(WM_GRADIENT_SHARE * s->tol, WM_ROUNDING_VIOLATION * s->target_deviation);
    const double near = wm_lesser(rounding, harmless / (s->radius * s->radius));
    for (size_t member = 0; member < ray->count; member++) {
        double *dual = s->set.dual + s->set.position[member];
        if (!wm_dual_is_free(*dual, ray->lower[member], ray->upper[member])) continue;
        const double bound = *dual > 0 ? ray->upper[member] : ray->lower[member];
        const double nearest = fabs(*dual) < fabs(bound) / 2 ? 0 : bound;
        if (fabs(*dual - nearest) < near) *dual = nearest;
    }
}

/* Makes sum(b) = 0 by subtracting the excess from the largest free variable. In X'b, even an excess of
 * rounding size is multiplied by the features' offset from the origin. */
static void restore_balance(wm_newton_state *s) {
    const wm_optimality *all = &s->set.all;
    const double excess = wm_compensated_sum(all->dual, all->count);
    double largest = 0, *chosen = NULL;
    for (size_t member = 0; excess != 0 && member < s->set.ray.count; member++) {
        const double lower = s->set.ray.lower[member], upper = s->set.ray.upper[member];
        double *dual = s->set.dual + s->set.position[member];
        if (fabs(*dual) > largest && wm_dual_is_free(*dual, lower, upper) &&
            wm_dual_is_free(*dual - excess, lower, upper))
            largest = fabs(*dual), chosen = dual;
    }
    if (chosen) *chosen -= excess;
}

wm_result wm_solve_hinge(wm_thread *self, const wm_hinge *problem, double cost, wm_ksupport *penalty,
                         double *dual, double *weights) {
    const size_t width = problem->rows.width, stride = wm_padded(width);
    const size_t n_matrix_rows = problem->max_cg_steps ? 0 : stride;
    double *room = wm_new_zeros(self, (4 + 2 * n_matrix_rows) * stride);
    wm_newton_state s = {.self = self,
                         .dense = wm_dense(self),
                         .problem = problem,
                         .penalty = penalty,
                         .width = width,
                         .n_penalised = width - problem->free_intercept,
                         .tol = problem->tol,
                         .weights = weights,
                         .gradient = room,
                         .direction = room + stride,
                         .scratch = room + 2 * stride,
                         .first_weights = room + 3 * stride,
                         .hessian = room + 4 * stride,
                         .factor = room + (4 + n_matrix_rows) * stride};
    if (!problem->resume) WM_SET_ZERO(weights, stride);
    wm_active_init(&s.set, self, problem, cost, dual);
    run_stages(&s, take_scales(&s, cost));
    if (problem->free_intercept) {
        snap_to_bounds(&s);
        restore_balance(&s);
    }
    return s.result;
}
