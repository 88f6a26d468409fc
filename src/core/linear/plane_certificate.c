/* The certificate and the objective of a twin plane or a multi-rank step, on the solver's own features. */
#include <float.h>
#include <string.h>

#include "linear/plane.h"

/* The largest KKT violation that stretch() removes. It is ten times what the solver treats as rounding, since
 * undoing a change of basis can magnify a violation that much. */
#define STRETCH_LIMIT (10 * WM_ROUNDING_VIOLATION)
/* A plane is flat unless its objective is below the flat plane's by this share. Planes near that threshold
 * are solved to WM_TINY_TOL, so the decision does not depend on tol. */
#define LEAST_IMPROVEMENT (100 * WM_TINY_TOL)
/* An entry of the gradient counts as rounding if it is below this share of the size of its terms. */
#define SLOPE_NOISE 1e-10

wm_interval wm_allowed_shifts(const wm_hinge *hinge, double cost, const double *dual,
                              const double *residuals) {
    const double epsilon = hinge->epsilon, choose[2][2] = {{-INFINITY, 0}, {-epsilon, epsilon}};
    wm_interval found = {-INFINITY, INFINITY};
    for (size_t i = 0; i < hinge->rows.count; i++) { /* table look-ups replace unpredictable branches */
        const double b = dual[i], residual = residuals[i];
        found.least =
            wm_greater(residual - choose[1][b >= 0] + choose[0][b < cost * hinge->upper[i]], found.least);
        found.most =
            wm_lesser(residual - choose[1][b > 0] - choose[0][b > cost * hinge->lower[i]], found.most);
    }
    return found;
}

/* Overwrites the scores with residuals. */
static wm_interval shifts_from_scores(const wm_hinge *hinge, double cost, const double *dual,
                                      double *scores) {
    for (size_t i = 0; i < hinge->rows.count; i++) scores[i] = hinge->target[i] - scores[i];
    return wm_allowed_shifts(hinge, cost, dual, scores);
}

double wm_middle(wm_interval interval) {
    const double least = isfinite(interval.least)  ? interval.least
                         : isfinite(interval.most) ? interval.most
                                                   : 0;
    return isfinite(interval.most) ? (least + interval.most) / 2 : least;
}

void wm_set_outcome(wm_result *result, bool certified) {
    if (certified) result->outcome = WM_CONVERGED;
    else if (result->outcome == WM_CONVERGED) result->outcome = WM_STALLED;
}

void wm_certify_step(wm_thread *self, const wm_hinge *hinge, double tol, const double *dual, double *weights,
                     wm_result *result) {
    const size_t count = hinge->rows.count, mark = wm_mark(self);
    double *scores = WM_NEW(self, double, count), dual_norm = 0;
    wm_dots(self, &hinge->rows, weights, scores);
    for (size_t i = 0; i < count; i++) dual_norm += fabs(dual[i]);
    const wm_interval shifts = shifts_from_scores(hinge, 1, dual, scores);
    const bool converged = result->outcome == WM_CONVERGED;
    result->gap = wm_greater(shifts.least - shifts.most, converged ? 0 : result->gap);
    wm_set_outcome(result, result->gap <= tol && (converged || fabs(wm_compensated_sum(dual, count)) <=
                                                                   WM_BALANCE * dual_norm));
    if (result->outcome == WM_CONVERGED) weights[hinge->rows.width - 1] += wm_middle(shifts);
    wm_release(self, mark);
}

double wm_flat_objective(const wm_plane *plane, double cost) {
    if (plane->intercept_curvature == 0) return 0;
    double push = 0;
    for (size_t i = 0; i < plane->hinge.rows.count; i++) push -= plane->hinge.lower[i];
    return cost * push >= plane->intercept_curvature ? plane->intercept_curvature / 2 : 0;
}

/* sum_j |x_j w_j| */
static double size_of_terms(const wm_rows *rows, size_t i, const double *weights) {
    const wm_entries row = wm_entries_of(rows, i);
    double size = 0;
    for (size_t k = 0; k < row.count; k++) size += fabs(row.values[k] * weights[wm_column(&row, k)]);
    return size;
}

/* The least s such that, with the weights times 1 + s, every row whose b is below its bound meets the
 * margin, even after rounding. With a large cost, those rows' tiny hinge losses would otherwise outweigh
 * the whole objective. Returns 0 if s would exceed STRETCH_LIMIT. */
static double stretch(const wm_hinge *hinge, double cost, const double *dual, const double *weights,
                      const double *scores) {
    double most = 0;
    for (size_t i = 0; i < hinge->rows.count; i++) {
        double shortfall = 1 - hinge->target[i] * scores[i];
        if (!((shortfall > -STRETCH_LIMIT) & (fabs(dual[i]) < cost * (hinge->upper[i] - hinge->lower[i]))))
            continue;
        if (shortfall > STRETCH_LIMIT) return 0;
        most = wm_greater(shortfall + 4 * DBL_EPSILON * size_of_terms(&hinge->rows, i, weights), most);
    }
    return most <= STRETCH_LIMIT ? most : 0;
}

/* The most that a twin plane's objective could fall by changing one weight: max_j gradient_j^2 / (2
 * curvature_j). It is about zero at the optimum, and exposes a column that a change of basis lost beside a
 * far larger one. */
static double fall_along_columns(wm_thread *self, const wm_plane *plane, double tol, const double *dual,
                                 const double *weights) {
    const wm_rows *others = &plane->hinge.rows;
    double *slope = WM_ZEROS(self, double, 3 * others->width), *noise = slope + others->width;
    double *curvatures = noise + others->width, fall = 0;
    for (size_t i = 0; i < others->count + plane->own.count; i++) {
        const bool own = i >= others->count;
        const wm_rows *rows = own ? &plane->own : others;
        const size_t number = own ? i - others->count : i;
        const wm_entries row = wm_entries_of(rows, number);
        const double bound = own && plane->own_bounds ? plane->own_bounds[number] : 1;
        double score = 0;
        for (size_t k = 0; k < row.count; k++) score += row.values[k] * weights[wm_column(&row, k)];
        const double coefficient = own ? bound * score : -dual[i];
        const double size = own ? bound * size_of_terms(rows, number, weights) : fabs(dual[i]);
        const double curvature = own || fabs(1 + score) <= tol ? bound : 0; /* rows on the margin count too */
        for (size_t k = 0; k < row.count; k++) {
            const size_t j = wm_column(&row, k);
            slope[j] += coefficient * row.values[k];
            noise[j] += SLOPE_NOISE * size * fabs(row.values[k]);
            curvatures[j] += curvature * row.values[k] * row.values[k];
        }
        wm_checkpoint(self);
    }
    for (size_t j = 0; j < others->width; j++) {
        const double excess = wm_greater(fabs(slope[j] + plane->ridge * weights[j]) - noise[j], 0);
        fall = wm_greater(excess * excess / (2 * (curvatures[j] + plane->ridge)), fall);
    }
    return fall;
}

bool wm_certify_plane(wm_thread *self, const wm_plane *plane, double cost, double tol, const double *dual,
                      double *weights, wm_result *result) {
    const wm_hinge *hinge = &plane->hinge;
    const size_t count = hinge->rows.count, width = hinge->rows.width, mark = wm_mark(self);
    double *scores = WM_NEW(self, double, wm_max(count, plane->own.count)), loss = 0;
    wm_dots(self, &hinge->rows, weights, scores);
    const double factor = 1 + stretch(hinge, cost, dual, weights, scores);
    wm_dense(self)->scale(weights, factor, wm_padded(width), weights);
    for (size_t i = 0; i < count; i++) {
        scores[i] *= factor;
        const double shortfall = wm_greater(1 - hinge->target[i] * scores[i], 0);
        const double price = cost * (hinge->upper[i] - hinge->lower[i]);
        loss += isfinite(price) ? price * shortfall : shortfall > tol ? INFINITY : 0;
    }
    double penalty = wm_squared_norm(self, weights, width - hinge->free_intercept);
    if (plane->ridge > 0) {
        if (plane->norm_rank) {
            penalty =
                wm_ksupport_squared(self, weights, width - 1, plane->norm_rank) + pow(weights[width - 1], 2);
        } else {
            const wm_interval shifts = shifts_from_scores(hinge, cost, dual, scores);
            const double solver_gap = result->outcome == WM_CONVERGED ? 0 : result->gap;
            result->gap = wm_greater(wm_greater(shifts.least, -shifts.most), solver_gap);
        }
        penalty *= plane->ridge;
        wm_dots(self, &plane->own, weights, scores);
        for (size_t i = 0; i < plane->own.count; i++)
            penalty += (plane->own_bounds ? plane->own_bounds[i] : 1) * scores[i] * scores[i];
    }
    if (!isfinite(penalty)) wm_fail(self, WM_OVERFLOW, 0);
    result->objective = penalty / 2 + loss;
    if (plane->ridge > 0) {
        const double fall = wm_is_wide(plane) ? fall_along_columns(self, plane, tol, dual, weights) : 0;
        if (fall > tol * result->objective)
            result->gap = wm_greater(result->gap, wm_lesser(fall / result->objective, 1));
        wm_set_outcome(result, result->gap <= tol);
    }
    const double flat = wm_flat_objective(plane, cost);
    const bool is_flat =
        flat > 0 && result->outcome == WM_CONVERGED && result->objective >= (1 - LEAST_IMPROVEMENT) * flat;
    if (is_flat) {
        WM_SET_ZERO(weights, width);
        weights[width - 1] = -1;
        result->objective = flat;
    }
    wm_release(self, mark);
    return is_flat;
}
