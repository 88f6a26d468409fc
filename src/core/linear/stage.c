/* One stage of the linear solver: Newton's method on a piecewise quadratic, with exact line searches. */
#include "linear/stage.h"

#include <float.h>
#include <string.h>

#include "dense/line_search.h"

/* While the violation is above its goal, a stage ends once a step lowers the objective by less than this
 * share of the proximal term |b - c|^2 / sigma. */
#define STAGE_ACCURACY 0.3
/* A stage's first Newton step assumes that the last stage's free rows stay free, if there are at most this
 * many of them per column. So few are likely to be free at the optimum too; when there are more, most are
 * about to reach a bound. */
#define PREDICT_BELOW 3
/* A guard on shrinking: the scores of SENTINELS evenly spaced rows are watched. If on average they move
 * STRAY_LIMIT times further than scores did in the last stage, the stage is repeated with every row. */
#define SENTINELS 8
#define STRAY_LIMIT 4.0
/* Conjugate gradients stop at this relative residual, or after MAX_CG_STEPS. */
#define CG_ACCURACY 1e-2
#define MAX_CG_STEPS 500
/* The preconditioner is I + this share of sigma diag(F'F). The whole diagonal would scatter the many
 * eigenvalues of 1 that a Hessian has when there are fewer free rows than columns. */
#define DIAGONAL_SHARE 1e-4
/* A step goes through the free rows' products only while sigma trace(FF') is below this. Its subtraction
 * loses that many times DBL_EPSILON, which the later steps must be able to correct. */
#define MOST_STIFFNESS 1e10
/* A safety limit, far above the steps that solvable problems take. */
#define MAX_STAGE_STEPS(width) (200 + 4 * (width))

static void take_gradient(wm_newton_state *s) {
    for (size_t j = 0; j < s->width; j++)
        s->gradient[j] = (j < s->n_penalised ? s->weights[j] : 0) - s->set.sum[j];
    if (s->penalty) wm_ksupport_add_gradient(s->self, s->penalty, s->weights, s->gradient);
}

static double imbalance(const wm_newton_state *s) {
    return s->problem->free_intercept ? fabs(s->set.sum[s->width - 1]) : 0;
}

static bool is_balanced(const wm_newton_state *s) {
    const double size = s->set.all.dual_norm + s->set.ray.largest_move + s->unit;
    return imbalance(s) <= DBL_EPSILON * size;
}

/* Whether no row is free and sum(b) is not yet 0. The objective is then linear in the intercept and has no
 * Newton step, so the line search moves the intercept alone. */
static bool is_adrift(const wm_newton_state *s) { return s->set.n_free == 0 && !is_balanced(s); }

/* Whether the gradient is too small to matter, or no larger than a change of one ulp in each free b makes. */
static bool is_stationary(wm_newton_state *s) {
    const wm_ray *ray = &s->set.ray;
    double size = sqrt(wm_penalised_square(s, s->gradient));
    double rounding = sqrt(wm_penalised_square(s, s->weights));
    bool small = size * s->radius <= WM_GRADIENT_SHARE * s->tol;
    for (size_t member = 0; !small && member < ray->count; member++) {
        if (!wm_dual_is_free(ray->dual[member], ray->lower[member], ray->upper[member])) continue;
        rounding += fabs(ray->dual[member]) * s->set.norms[s->set.position[member]];
    }
    s->stationarity = small || size <= 4 * DBL_EPSILON * rounding ? 0 : size * s->radius;
    return s->stationarity == 0 && is_balanced(s);
}

/* Entry j of the Hessian's identity term. It is 0 for a free intercept, unless no row is free. */
static double ridge_of(const wm_newton_state *s, size_t j) {
    return j < s->n_penalised || s->set.n_free == 0;
}

/* direction = Hessian^-1 scratch, by Cholesky's method. False if that fails. */
static bool solve_by_factoring(wm_newton_state *s) {
    const size_t stride = wm_padded(s->width);
    wm_active_update_gram(&s->set, s->sigma);
    for (size_t i = 0; i < s->width; i++) {
        size_t start = i - i % WM_DENSE_PAD;
        s->dense->scale(s->set.gram + i * stride + start, s->sigma, stride - start,
                        s->hessian + i * stride + start);
        s->hessian[i * stride + i] += ridge_of(s, i);
    }
    if (s->penalty) wm_ksupport_add_hessian(s->self, s->penalty, s->hessian);
    if (!(wm_factor(s->self, s->hessian, s->width, s->penalty ? 1 : 0, s->factor) >= 0)) return false;
    wm_cholesky(s->self)->solve(s->factor, s->width, s->scratch, s->direction);
    return true;
}

/* The same by Woodbury's identity, if there are fewer free rows than columns. For a right side (g, h) and a
 * direction (d, e), each ending in the intercept's entry, d = g - F'u, where
 *
 *     (I / sigma + FF') u = Fg + e,   sum(u) = h
 *
 * Returns false, and changes nothing, if that does not apply. */
static bool solve_through_products(wm_newton_state *s) {
    const wm_active *set = &s->set;
    if (!s->problem->products || set->n_free == 0 || set->n_free >= s->width) return false;
    const size_t mark = wm_mark(s->self), last = s->width - 1;
    ptrdiff_t *positions = WM_NEW(s->self, ptrdiff_t, 2 * set->ray.count),
              *index = positions + set->ray.count;
    size_t count = 0;
    for (size_t member = 0; member < set->ray.count; member++)
        if (wm_dual_is_free(set->ray.dual[member], set->ray.lower[member], set->ray.upper[member]))
            positions[count] = set->position[member], index[count++] = set->index[member];
    const size_t stride = wm_padded(count);
    double *factor = WM_NEW(s->self, double, stride *stride), trace = 0;
    for (size_t i = 0; i < count; i++) {
        const double *products = s->problem->products + (size_t)positions[i] * wm_padded(set->rows.count);
        double *row = factor + i * stride;
        WM_SET_ZERO(row + i - i % WM_DENSE_PAD, i % WM_DENSE_PAD);
        for (size_t j = i; j < count; j++) row[j] = products[positions[j]];
        WM_SET_ZERO(row + count, stride - count);
        trace += row[i];
        row[i] += 1 / s->sigma;
    }
    const wm_cholesky_table *cholesky = wm_cholesky(s->self);
    const bool solved =
        s->sigma * trace < MOST_STIFFNESS && cholesky->factor(s->self, factor, count, 0, 0, factor);
    if (solved) {
        wm_note_route(s->self, "support matrix/step through products");
        const wm_rows free_rows = wm_chosen(&set->rows, index, count);
        double *right = WM_ZEROS(s->self, double, 3 * stride), *u = right + stride, *of_ones = u + stride;
        WM_COPY(s->direction, s->scratch, wm_padded(s->width));
        s->direction[last] = 0;
        wm_dots(s->self, &free_rows, s->direction, right);
        cholesky->solve(factor, count, right, u);
        for (size_t i = 0; i < stride; i++) right[i] = i < count;
        cholesky->solve(factor, count, right, of_ones);
        const double e =
            (s->scratch[last] - wm_compensated_sum(u, count)) / wm_compensated_sum(of_ones, count);
        for (size_t i = 0; i < count; i++) u[i] = -(u[i] + e * of_ones[i]);
        wm_accumulate(s->self, &free_rows, u, s->direction);
        s->direction[last] = e;
    }
    wm_release(s->self, mark);
    return solved;
}

/* The same by conjugate gradients, which need only products with the free rows. The preconditioner is
 * diagonal, and removes the scale of a column such as a timestamp. */
static bool solve_by_conjugate_gradients(wm_newton_state *s) {
    const size_t width = s->width, stride = wm_padded(width), mark = wm_mark(s->self);
    const wm_rows free_rows = wm_active_free_rows(&s->set);
    double *scaling = WM_ZEROS(s->self, double, 3 * stride), *search = scaling + stride;
    double *image = search + stride, *residual = s->scratch, *scores = s->set.values, first = 0, last = 1;
    wm_note_route(s->self, "step/conjugate gradients");
    for (size_t i = 0; i < free_rows.count; i++) {
        const wm_entries row = wm_entries_of(&free_rows, i);
        for (size_t k = 0; k < row.count; k++) scaling[wm_column(&row, k)] += row.values[k] * row.values[k];
    }
    for (size_t j = 0; j < width; j++)
        scaling[j] = 1 / (ridge_of(s, j) + DIAGONAL_SHARE * s->sigma * scaling[j]);
    WM_SET_ZERO(s->direction, stride);
    for (int step = 0; step < MAX_CG_STEPS && !wm_is_past(s->problem->deadline); step++) {
        for (size_t j = 0; j < width; j++) image[j] = scaling[j] * residual[j];
        const double size = s->dense->dot(image, residual, width);
        if (step == 0) first = size;
        if (!(size > CG_ACCURACY * CG_ACCURACY * first)) break;
        for (size_t j = 0; j < width; j++) image[j] = search[j] = image[j] + size / last * search[j];
        image[width - 1] *= ridge_of(s, width - 1);
        wm_dots(s->self, &free_rows, search, scores);
        for (size_t i = 0; i < free_rows.count; i++) scores[i] *= s->sigma;
        wm_accumulate(s->self, &free_rows, scores, image);
        const double length = size / s->dense->dot(search, image, width);
        if (!isnormal(length)) break;
        for (size_t j = 0; j < width; j++) {
            s->direction[j] += length * search[j];
            residual[j] -= length * image[j];
        }
        last = size;
        s->n_cg_steps++;
        wm_checkpoint(s->self);
    }
    wm_release(s->self, mark);
    return true;
}

/* direction = -Hessian^-1 gradient. With `predict`, the gradient is computed with the free rows' b left
 * unclipped: see PREDICT_BELOW. */
static bool take_direction(wm_newton_state *s, bool predict) {
    const size_t stride = wm_padded(s->width);
    if (is_adrift(s)) {
        WM_SET_ZERO(s->direction, stride);
        s->direction[s->width - 1] = copysign(s->target_deviation, s->set.sum[s->width - 1]);
        return true;
    }
    s->dense->scale(s->gradient, -1, stride, s->scratch);
    if (s->problem->free_intercept && s->set.n_free == 0) s->scratch[s->width - 1] = 0;
    if (predict) {
        wm_rows free_rows = wm_active_free_rows(&s->set);
        wm_accumulate(s->self, &free_rows, s->set.values, s->scratch);
    }
    if (s->problem->max_cg_steps) return solve_by_conjugate_gradients(s);
    return solve_through_products(s) || solve_by_factoring(s);
}

/* The step to the minimum along the direction. The last probe is always at the step that is returned. */
static double search_line(wm_newton_state *s, double first_slope) {
    const double bend = wm_penalised_square(s, s->direction);
    for (wm_line_search search = wm_start_search(first_slope, INFINITY);;) {
        const double step = search.step;
        double curvature, fall = wm_linear(s->self)->probe(&s->set.ray, step * s->sigma, &curvature);
        double slope = first_slope + step * bend - fall;
        curvature = bend + s->sigma * curvature;
        if (s->penalty) slope += wm_ksupport_probe(s->penalty, step, &curvature);
        if (!wm_refine_step(&search, slope, curvature)) return step;
    }
}

/* Whether this step would change the sentinel rows' scores far more than shrinking assumed. The rows that
 * were left out are missing from the objective, so nothing else stops w from violating their margins. */
static bool strays(wm_newton_state *s, double step) {
    const wm_active *set = &s->set;
    if (set->ray.count == set->rows.count) return false;
    for (size_t j = 0; j < s->width; j++)
        s->scratch[j] = s->weights[j] + step * s->direction[j] - s->first_weights[j];
    double moves[SENTINELS], movement = 0;
    ptrdiff_t sentinels[SENTINELS];
    for (size_t i = 0; i < SENTINELS; i++)
        sentinels[i] = wm_row_number(&set->rows, (2 * i + 1) * set->rows.count / (2 * SENTINELS));
    const wm_rows sample = wm_chosen(&set->rows, sentinels, SENTINELS);
    wm_dots(s->self, &sample, s->scratch, moves);
    for (size_t i = 0; i < SENTINELS; i++) movement += fabs(moves[i]);
    const double expected = set->all.drift_sum / (double)set->rows.count + set->all.violation;
    return !(movement / SENTINELS <= STRAY_LIMIT * expected + s->tol);
}

/* Steps to the minimum along the direction, and counts in `changes` the variables that reached or left a
 * kink. Returns the rough fall in the objective, or -1 if strays() refused the step. */
static double take_step(wm_newton_state *s, size_t *changes) {
    double slope = s->dense->dot(s->gradient, s->direction, s->width);
    *changes = 0;
    if (!(slope < 0)) return 0;
    wm_rows active = wm_chosen(&s->set.rows, s->set.index, s->set.ray.count);
    wm_dots(s->self, &active, s->direction, s->set.ray.change);
    if (s->penalty) wm_ksupport_aim(s->self, s->penalty, s->direction);
    double step = search_line(s, slope);
    if (strays(s, step)) return -1;
    wm_add_multiple(s->weights, step, s->direction, s->width);
    *changes = wm_active_move(&s->set, step * s->sigma);
    if (s->penalty) *changes += wm_ksupport_accept(s->penalty);
    take_gradient(s);
    return -slope * wm_greater(step, 1);
}

bool wm_must_stop(wm_newton_state *s) {
    wm_checkpoint(s->self);
    if (s->result.n_iter == s->problem->max_iter || s->n_cg_steps > s->problem->max_cg_steps)
        s->result.outcome = WM_MAX_ITER;
    else if (wm_is_past(s->problem->deadline)) s->result.outcome = WM_MAX_TIME;
    return s->result.outcome != WM_CONVERGED;
}

/* Runs Newton steps until the stage is done. Returns false if strays() refused one. */
static bool minimise(wm_newton_state *s, bool every_row, double goal) {
    wm_active *set = &s->set;
    if (s->penalty) wm_ksupport_restart(s->self, s->penalty, s->weights);
    wm_active_select(set, s->sigma, every_row);
    if (set->ray.count < set->rows.count) wm_note_route(s->self, "stage/shrinking");
    bool predict = set->n_free > 0 && set->n_free <= PREDICT_BELOW * s->width;
    if (predict) {
        take_gradient(s);
        predict = take_direction(s, true);
    }
    double curvature, least = INFINITY;
    wm_linear(s->self)->probe(&set->ray, 0, &curvature);
    wm_active_move(set, 0);
    take_gradient(s);
    for (size_t steps = 0, idle = 0; steps < MAX_STAGE_STEPS(s->width) && !wm_must_stop(s); steps++) {
        bool predicted = predict && steps == 0;
        if (!predicted && !take_direction(s, false)) break;
        size_t changes;
        double fall = take_step(s, &changes), proximal = set->ray.travel / s->sigma;
        s->result.n_iter++;
        if (fall < 0) return false;
        const double size = s->dense->dot(s->gradient, s->gradient, s->width);
        const double violation = set->ray.largest_move / s->sigma;
        if (violation <= goal) {
            if (is_stationary(s)) break;
        } else if (sqrt(size) * s->radius + imbalance(s) / s->sigma < STAGE_ACCURACY * violation ||
                   (!predicted && (!changes || fall < STAGE_ACCURACY * proximal))) {
            break;
        }
        bool stuck =
            !changes || fall <= DBL_EPSILON * DBL_EPSILON * s->dense->dot(s->weights, s->weights, s->width);
        idle = stuck && !(size < least / 4) ? idle + 1 : 0;
        least = wm_lesser(least, size);
        if (idle == WM_PATIENCE) break;
    }
    return true;
}

bool wm_run_stage(wm_newton_state *s, bool every_row, double goal) {
    WM_COPY(s->first_weights, s->weights, s->width);
    if (!minimise(s, every_row, goal)) {
        wm_note_route(s->self, "stage/again with every row");
        WM_COPY(s->weights, s->first_weights, s->width);
        wm_active_undo(&s->set);
        minimise(s, true, goal);
    }
    wm_active_commit(&s->set);
    wm_active_measure(&s->set, s->weights);
    take_gradient(s);
    return is_stationary(s);
}
