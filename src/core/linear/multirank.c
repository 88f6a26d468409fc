/* Multi-rank machines: f(X) = <U V', X> + b, where U and V have `rank` columns.
 *
 * With V orthonormal, |U V'| = |U| and f(X) = <U, X V> + b, so the best U is an ordinary linear SVM or
 * twin plane on the entries of X V. Then U is orthonormalised and V is fitted, and so on. Each step can
 * represent the last step's weights, so the objective cannot rise. Every step has one dual variable per
 * sample, so each is warm-started from the last.
 *
 * Alternation can zigzag for thousands of steps, above all when a twin plane nearly interpolates its own
 * class. After PLAIN_STEPS, each fixed factor is therefore extrapolated, or pushed, along its last move
 * (Ang and Gillis 2019). A step is repeated without the push if that raised the objective. */

#include "linear/batch.h"

/* Steps are solved to this share of tol, so that their error is small beside the decrease that ends the
 * alternation. A step that still raises the objective is solved again, to WM_TINY_TOL. */
#define STEP_ACCURACY 0.1
/* With C = inf, the most steps to take while none has separated the classes. */
#define MAX_INFEASIBLE_STEPS 8
/* Most fits end within this many steps, and gain nothing from extrapolation. */
#define PLAIN_STEPS 12
/* The push is the multiple of the factor's last move that is added to it. It grows after an extrapolated step
 * that lowered the objective, and otherwise decays. */
#define FIRST_PUSH 0.5
#define MOST_PUSH 1.5
#define PUSH_GROWTH 1.1
#define PUSH_DECAY 0.7

/* Writes an orthonormal basis of the rows of `factor` (rank x length), completed if they are dependent. */
static void orthonormalise(wm_thread *self, const double *factor, size_t rank, size_t length, double *basis) {
    const size_t mark = wm_mark(self), stride = wm_padded(length);
    double *reflectors = WM_ZEROS(self, double, rank *stride), *lower = WM_NEW(self, double, rank *rank);
    for (size_t k = 0; k < rank; k++) WM_COPY(reflectors + k * stride, factor + k * length, length);
    wm_factor_lq(self, reflectors, rank, length, lower, rank);
    WM_SET_ZERO(basis, rank * stride);
    for (size_t k = 0; k < rank; k++) {
        basis[k * stride + k] = 1;
        wm_expand(self, reflectors, rank, length, basis + k * stride);
    }
    wm_release(self, mark);
}

/* pushed = basis + push * (the part of `basis` that lies outside the span of `before`). */
static void extrapolate(const wm_dense_table *dense, const double *basis, const double *before, size_t rank,
                        size_t length, double push, double *pushed) {
    const size_t stride = wm_padded(length);
    for (size_t k = 0; k < rank; k++, basis += stride, pushed += length) {
        for (size_t j = 0; j < length; j++) pushed[j] = (1 + push) * basis[j];
        for (const double *old = before; old < before + rank * stride; old += stride) {
            const double along = push * dense->dot(basis, old, stride);
            wm_add_multiple(pushed, -along, old, length);
        }
    }
}

typedef struct {
    const wm_multirank_call *call;
    wm_plane plane;
    const ptrdiff_t *samples;    /* those of the hinge, then the plane's own */
    const ptrdiff_t *own_places; /* in `samples` */
    wm_projection fixed;
    double *dual, *weights; /* of the step last tried; the weights end with the intercept */
    bool flat;              /* whether that step gave a flat twin plane */
} alternation;

static wm_result solve_on_features(wm_thread *self, alternation *at) {
    const wm_plane *plane = &at->plane;
    const double tol = at->call->batch.tol;
    wm_result result;
    wm_solve_plane(self, plane, &(wm_answers){at->dual, at->weights, &result});
    if (plane->hinge.free_intercept)
        wm_certify_step(self, &plane->hinge, tol, at->dual, at->weights, &result);
    at->flat = wm_certify_plane(self, plane, plane->costs[0], tol, at->dual, at->weights, &result);
    return result;
}

/* Fits the factor that is not fixed. If the objective exceeds `bound`, solves again to WM_TINY_TOL, which
 * then stays the tolerance of all later steps. */
static wm_result try_step(wm_thread *self, alternation *at, double bound) {
    const wm_multirank_call *call = at->call;
    wm_plane *plane = &at->plane;
    const size_t mark = wm_mark(self), count = plane->hinge.rows.count, n_own = plane->own.count;
    const wm_features features = wm_make_features(self, &call->batch.X, at->samples, count + n_own,
                                                  &at->fixed, plane->hinge.free_intercept, 1);
    plane->hinge.rows = wm_chosen(&features.rows, NULL, count);
    plane->own = wm_chosen(&features.rows, at->own_places, n_own);
    wm_result result = solve_on_features(self, at);
    if (result.objective > bound && plane->hinge.tol > WM_TINY_TOL) {
        plane->hinge.tol = WM_TINY_TOL;
        result = solve_on_features(self, at);
    }
    const size_t n_features = features.rows.width - 1;
    at->weights[n_features] -= wm_dense(self)->dot(at->weights, features.centre, n_features);
    wm_release(self, mark);
    return result;
}

/* A flat plane's factor is zero, so it gives the next step no subspace. Instead, write to `factor` the
 * `rank` longest columns of the objective's gradient in W, or its longest rows if a left factor was fixed. */
static void steepest_factor(wm_thread *self, const alternation *at, double *factor) {
    const wm_projection *fixed = &at->fixed;
    const wm_plane *plane = &at->plane;
    const size_t mark = wm_mark(self), size = at->call->batch.X.n_columns, count = plane->hinge.rows.count;
    double *gradient = WM_ZEROS(self, double, 2 * size), *sample = gradient + size;
    for (size_t i = 0; i < count + plane->own.count; i++) {
        const double coefficient = i < count           ? at->dual[i]
                                   : plane->own_bounds ? plane->own_bounds[i - count]
                                                       : 1;
        wm_original_rows(self)->read(&at->call->batch.X, (size_t)at->samples[i], NULL, sample);
        wm_add_multiple(gradient, coefficient, sample, size);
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

/* Writes U', V' and the intercept to `factors`, and returns the place in it of the factor just fitted. */
static const double *store_factors(const wm_projection *fixed, const double *weights, double *factors) {
    const size_t rank = fixed->rank, length = fixed->is_right ? fixed->width : fixed->height;
    const size_t n_fitted = rank * (fixed->height + fixed->width - length);
    double *fitted = fixed->is_right ? factors : factors + rank * length;
    double *held = fixed->is_right ? factors + n_fitted : factors;
    for (size_t k = 0; k < rank; k++)
        WM_COPY(held + k * length, fixed->factor + k * wm_padded(length), length);
    factors[n_fitted + rank * length] = weights[n_fitted];
    return WM_COPY(fitted, weights, n_fitted);
}

/* `factors` receives U', V' and the intercept. */
static wm_result alternate(wm_thread *self, const wm_multirank_call *call, size_t problem, wm_plane plane,
                           double *factors) {
    const size_t n_problems = call->batch.problems.n_problems;
    const size_t rank = call->rank, height = call->height, width = call->batch.X.n_columns / height;
    const size_t count = plane.hinge.rows.count, size = rank * wm_padded(wm_max(height, width));
    ptrdiff_t *own_places = WM_NEW(self, ptrdiff_t, plane.own.count);
    for (size_t i = 0; i < plane.own.count; i++) own_places[i] = (ptrdiff_t)(count + i);
    plane.hinge.max_iter = -1;
    plane.hinge.bound_gap = true;
    plane.hinge.tol = STEP_ACCURACY * call->batch.tol;
    alternation at = {call,
                      plane,
                      wm_samples_of(self, &call->batch, &plane),
                      own_places,
                      {NULL, rank, height, width, width <= height},
                      WM_ZEROS(self, double, count),
                      WM_NEW(self, double, size + WM_DENSE_PAD),
                      false};
    double *bases = WM_NEW(self, double, 3 * size), *pushed = WM_NEW(self, double, size), push = FIRST_PUSH;
    const double *fitted = call->first_factor;

    wm_result last = {.objective = INFINITY};
    for (size_t step = 0;; step++, at.fixed.is_right = !at.fixed.is_right) {
        /* `bases` is a ring buffer of the last three steps' orthonormal factors. U and V alternate, so the
         * oldest entry is the previous value of the factor that is now fixed. */
        const size_t length = at.fixed.is_right ? width : height;
        double *basis = bases + step % 3 * size;
        orthonormalise(self, fitted, rank, length, basis);
        wm_result result = {.objective = INFINITY};
        if (step >= PLAIN_STEPS) {
            extrapolate(wm_dense(self), basis, bases + (step + 1) % 3 * size, rank, length, push, at.weights);
            orthonormalise(self, at.weights, rank, length, pushed);
            at.fixed.factor = pushed;
            result = try_step(self, &at, INFINITY);
            push = result.objective < last.objective ? wm_lesser(PUSH_GROWTH * push, MOST_PUSH)
                                                     : PUSH_DECAY * push;
        }
        if (!(result.objective < last.objective)) {
            at.fixed.factor = basis;
            result = try_step(self, &at, last.objective);
        }
        const bool out_of_time = result.outcome == WM_MAX_TIME;
        if (result.objective > last.objective) {
            if (out_of_time) last.outcome = WM_MAX_TIME;
            return last;
        }

        fitted = store_factors(&at.fixed, at.weights, factors);
        if (at.flat) {
            steepest_factor(self, &at, at.weights);
            fitted = at.weights;
        }
        WM_COPY(call->batch.coef + call->batch.problems.offsets[problem], at.dual, count);
        if (call->twin) call->twin->flat[problem] = at.flat;
        last = result;
        last.n_iter = (int64_t)step + 1;
        double *latest = call->objective_path + problem + step * n_problems;
        *latest = result.objective;

        /* A square factor does not restrict the rank, so one step is exact. Otherwise stop when the last
         * two steps, one for each factor, lowered the objective by less than the share tol. */
        if (rank == length || out_of_time) return last;
        if (step >= 2 && *(latest - 2 * n_problems) - *latest <= call->batch.tol * *latest) return last;
        if (isinf(result.objective)) {
            if (last.n_iter == MAX_INFEASIBLE_STEPS) return last;
            WM_SET_ZERO(at.dual, count);
        }
        if (last.n_iter == call->batch.max_iter) {
            last.outcome = WM_MAX_ITER;
            return last;
        }
    }
}

static void solve_machine(wm_thread *self, const wm_linear_job *job, size_t problem, wm_plane plane) {
    const wm_multirank_call *call = job->call;
    const size_t size = call->rank * (call->height + call->batch.X.n_columns / call->height);
    double *factors = WM_NEW(self, double, size + 1);
    const wm_result result = alternate(self, call, problem, plane, factors);
    wm_store_result(&call->batch, problem, result, factors, NULL, size);
}

void wm_solve_multirank(wm_thread *self, const wm_multirank_call *call) {
    wm_run_linear_job(self, (wm_linear_job){&call->batch, call->twin, .solve = solve_machine, .call = call});
}
