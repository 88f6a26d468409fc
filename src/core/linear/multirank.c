/* Multi-rank machines: f(X) = <U V', X> + b, where U and V have `rank` columns.
 *
 * With V orthonormal, |U V'| = |U| and f(X) = <U, X V> + b, so the best U is a plain linear machine
 * or twin plane on the entries of X V. Then U is orthonormalised and V is fitted, and so on. The
 * last weights stay feasible in each step, so the objective cannot rise; and a dual variable belongs
 * to a sample whichever factor is being fitted, so each step starts from the last one's.
 *
 * Alternation can zigzag for thousands of steps, above all when a twin plane nearly interpolates its
 * own class. A long one therefore pushes each fixed factor further along its last move (Ang and
 * Gillis 2019), and repeats the step without the push if that raised the objective. */
#include "linear/multirank.h"

#include <string.h>

#include "linear/features.h"

/* Steps are solved this much more tightly than tol, so that their error is small beside the fall that
 * ends the alternation. A step that still raises the objective is solved again, to rounding. */
#define STEP_ACCURACY 0.1
/* How long to go on when no step so far has found a hard margin. */
#define MAX_INFEASIBLE_STEPS 8
/* Most alternations end within this many steps, and gain nothing from a push. */
#define PLAIN_STEPS 12
/* The push, as a share of the last move. It creeps up while it helps, and falls when not. */
#define FIRST_PUSH 0.5
#define MOST_PUSH 1.5
#define PUSH_GROWTH 1.1
#define PUSH_DECAY 0.7

/* Write an orthonormal basis of the rows of `factor` (rank x side), completed if they are dependent. */
static void orthonormalise(wm_thread *self, const double *factor, size_t rank, size_t side, double *basis) {
    const size_t mark = wm_mark(self), stride = wm_padded(side);
    double *reflectors = WM_ZEROS(self, double, rank *stride), *lower = WM_NEW(self, double, rank *rank);
    for (size_t k = 0; k < rank; k++)
        memcpy(reflectors + k * stride, factor + k * side, side * sizeof *factor);
    wm_factor_lq(self, reflectors, rank, side, lower, rank);
    memset(basis, 0, rank * stride * sizeof *basis);
    for (size_t k = 0; k < rank; k++) {
        basis[k * stride + k] = 1;
        wm_expand(self, reflectors, rank, side, basis + k * stride);
    }
    wm_release(self, mark);
}

/* pushed = basis + push * (the part of `basis` that lies outside the span of `before`). */
static void extrapolate(const wm_dense_kernels *kernels, const double *basis, const double *before,
                        size_t rank, size_t side, double push, double *pushed) {
    const size_t stride = wm_padded(side);
    for (size_t k = 0; k < rank; k++, basis += stride, pushed += side) {
        for (size_t j = 0; j < side; j++) pushed[j] = (1 + push) * basis[j];
        for (const double *old = before; old < before + rank * stride; old += stride) {
            const double along = push * kernels->dot(basis, old, stride);
            for (size_t j = 0; j < side; j++) pushed[j] -= along * old[j];
        }
    }
}

static wm_linear_report solve_on_features(wm_thread *self, const wm_plane *plane, double tol, double *dual,
                                          double *weights) {
    const size_t mark = wm_mark(self);
    wm_linear_report report;
    wm_solve_plane(self, plane, &(wm_answers){dual, weights, &report});
    if (plane->hinge.free_intercept) wm_judge_step(self, &plane->hinge, tol, dual, weights, &report);
    wm_judge_plane(self, plane, plane->costs[0], tol, dual, weights, &report);
    wm_release(self, mark);
    return report;
}

typedef struct {
    const wm_linear_call *call;
    wm_plane plane;
    const ptrdiff_t *samples;    /* those of the hinge, then the plane's own */
    const ptrdiff_t *own_places; /* in `samples` */
    wm_projection fixed;
    double *dual, *weights; /* of the step last tried; the weights end with the intercept */
} alternation;

/* Fit the factor that is not fixed. If the objective comes out above `bound`, try once to rounding. */
static wm_linear_report try_step(wm_thread *self, alternation *at, double bound) {
    const wm_linear_call *call = at->call;
    wm_plane *plane = &at->plane;
    const size_t mark = wm_mark(self), count = plane->hinge.rows.count, n_own = plane->own.count;
    const wm_features features =
        wm_make_features(self, &call->X, at->samples, count + n_own, &at->fixed, call->free_intercept, 1);
    plane->hinge.rows = wm_chosen(&features.rows, NULL, count);
    plane->own = wm_chosen(&features.rows, at->own_places, n_own);
    wm_linear_report report = solve_on_features(self, plane, call->tol, at->dual, at->weights);
    if (report.objective > bound && plane->hinge.tol > WM_TINY_TOL) {
        plane->hinge.tol = WM_TINY_TOL;
        report = solve_on_features(self, plane, call->tol, at->dual, at->weights);
    }
    const size_t n_features = features.rows.width - 1;
    at->weights[n_features] -= wm_dense(self)->dot(at->weights, features.centre, n_features);
    wm_release(self, mark);
    return report;
}

/* A flat plane has a factor of zeros, which gives the next step no direction. The objective's gradient
 * in W does: write its `rank` longest columns (or rows, if a left factor was fixed) to `factor`. */
static void steepest_factor(wm_thread *self, const alternation *at, double *factor) {
    const wm_projection *fixed = &at->fixed;
    const wm_plane *plane = &at->plane;
    const size_t mark = wm_mark(self), size = at->call->X.n_columns, count = plane->hinge.rows.count;
    double *gradient = WM_ZEROS(self, double, 2 * size), *sample = gradient + size;
    for (size_t i = 0; i < count + plane->own.count; i++) {
        const double pull = i < count ? at->dual[i] : plane->own_weights ? plane->own_weights[i - count] : 1;
        wm_original_rows(self)->read(&at->call->X, (size_t)at->samples[i], NULL, sample);
        for (size_t j = 0; j < size; j++) gradient[j] += pull * sample[j];
        wm_checkpoint(self);
    }
    const size_t length = fixed->is_right ? fixed->height : fixed->width;
    const size_t along = fixed->is_right ? fixed->width : 1, across = fixed->is_right ? 1 : fixed->width;
    for (size_t k = 0; k < fixed->rank; k++) {
        double *longest = gradient, most = 0;
        for (double *line = gradient; line < gradient + size / length * across; line += across) {
            double square = 0;
            for (size_t j = 0; j < length; j++) square += line[j * along] * line[j * along];
            if (square > most) most = square, longest = line;
        }
        for (size_t j = 0; j < length; j++)
            factor[k * length + j] = longest[j * along], longest[j * along] = 0;
    }
    wm_release(self, mark);
}

/* Returns where the factor just fitted now lies. */
static const double *store_factors(const wm_projection *fixed, const double *weights, double *factors) {
    const size_t rank = fixed->rank, side = fixed->is_right ? fixed->width : fixed->height;
    const size_t n_fitted = rank * (fixed->height + fixed->width - side);
    double *fitted = fixed->is_right ? factors : factors + rank * side;
    double *held = fixed->is_right ? factors + n_fitted : factors;
    for (size_t k = 0; k < rank; k++)
        memcpy(held + k * side, fixed->factor + k * wm_padded(side), side * sizeof *held);
    factors[n_fitted + rank * side] = weights[n_fitted];
    return memcpy(fitted, weights, n_fitted * sizeof *fitted);
}

wm_linear_report wm_alternate(wm_thread *self, const wm_linear_call *call, wm_plane plane, double *dual,
                              double *factors, double *path) {
    const size_t rank = call->factor_rank, height = call->height, width = call->X.n_columns / height;
    const size_t count = plane.hinge.rows.count, size = rank * wm_padded(wm_max(height, width));
    ptrdiff_t *samples = WM_NEW(self, ptrdiff_t, count + plane.own.count);
    for (size_t i = 0; i < count + plane.own.count; i++)
        samples[i] = call->order[i < count ? plane.hinge.rows.index[i] : plane.own.index[i - count]];
    ptrdiff_t *own_places = WM_NEW(self, ptrdiff_t, plane.own.count);
    for (size_t i = 0; i < plane.own.count; i++) own_places[i] = (ptrdiff_t)(count + i);
    plane.hinge.max_iter = -1;
    plane.hinge.tol = STEP_ACCURACY * call->tol;
    alternation at = {call,
                      plane,
                      samples,
                      own_places,
                      {NULL, rank, height, width, width <= height},
                      WM_ZEROS(self, double, count),
                      WM_NEW(self, double, size + WM_DENSE_PAD)};
    double *bases = WM_NEW(self, double, 3 * size), *pushed = WM_NEW(self, double, size), push = FIRST_PUSH;
    const double *fitted = call->first_factor;

    wm_linear_report last = {.objective = INFINITY};
    for (size_t step = 0;; step++, at.fixed.is_right = !at.fixed.is_right) {
        /* The bases of the last three steps take turns; the oldest is for the same side as this one. */
        const size_t side = at.fixed.is_right ? width : height;
        double *basis = bases + step % 3 * size;
        orthonormalise(self, fitted, rank, side, basis);
        wm_linear_report report = {.objective = INFINITY};
        if (step >= PLAIN_STEPS) {
            extrapolate(wm_dense(self), basis, bases + (step + 1) % 3 * size, rank, side, push, at.weights);
            orthonormalise(self, at.weights, rank, side, pushed);
            at.fixed.factor = pushed;
            report = try_step(self, &at, INFINITY);
            push = report.objective < last.objective ? wm_lesser(PUSH_GROWTH * push, MOST_PUSH)
                                                     : PUSH_DECAY * push;
        }
        if (!(report.objective < last.objective)) {
            at.fixed.factor = basis;
            report = try_step(self, &at, last.objective);
        }
        const bool out_of_time = report.outcome == WM_MAX_TIME;
        if (report.objective > last.objective) {
            if (out_of_time) last.outcome = WM_MAX_TIME;
            return last;
        }

        fitted = store_factors(&at.fixed, at.weights, factors);
        if (report.flat) {
            steepest_factor(self, &at, at.weights);
            fitted = at.weights;
        }
        memcpy(dual, at.dual, count * sizeof *dual);
        last = report;
        last.n_iter = (int64_t)step + 1;
        double *latest = path + step * call->n_problems;
        *latest = report.objective;

        /* A square factor restricts nothing, so one step is the linear machine. Otherwise judge the
         * fall over a step for each factor. */
        if (rank == side || out_of_time) return last;
        if (step >= 2 && *(latest - 2 * call->n_problems) - *latest <= call->tol * *latest) return last;
        if (isinf(report.objective)) {
            if (last.n_iter == MAX_INFEASIBLE_STEPS) return last;
            memset(at.dual, 0, count * sizeof *at.dual);
        }
        if (last.n_iter == call->max_iter) {
            last.outcome = WM_MAX_ITER;
            return last;
        }
    }
}
