/* What a twin plane or a multi-rank step is worth, on the features that it was solved for: its
 * certificate and objective. */
#include <float.h>
#include <string.h>

#include "linear/plane.h"

/* Rounding in the original basis may be this many times what the solver saw. */
#define STRETCH_LIMIT (10 * WM_ROUNDING_VIOLATION)
/* A plane is flat unless it beats the flat one by this share of the objective. Such planes are solved
 * to WM_TINY_TOL, so the answer does not depend on tol. */
#define LEAST_GAIN (100 * WM_TINY_TOL)
/* A slope below this share of its terms is rounding. */
#define SLOPE_NOISE 1e-10

wm_interval wm_allowed_shifts(const wm_hinge *hinge, double cost, const double *dual,
                              const double *residuals) {
    const double epsilon = hinge->epsilon, choose[2][2] = {{-INFINITY, 0}, {-epsilon, epsilon}};
    wm_interval found = {-INFINITY, INFINITY};
    for (size_t i = 0; i < hinge->rows.count; i++) { /* tables, since no branch here is predictable */
        const double b = dual[i], residual = residuals[i];
        found.least =
            wm_greater(residual - choose[1][b >= 0] + choose[0][b < cost * hinge->upper[i]], found.least);
        found.most =
            wm_lesser(residual - choose[1][b > 0] - choose[0][b > cost * hinge->lower[i]], found.most);
    }
    return found;
}

/* The scores are used up. */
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

void wm_set_outcome(wm_linear_report *report, bool certified) {
    if (certified) report->outcome = WM_CONVERGED;
    else if (report->outcome == WM_CONVERGED) report->outcome = WM_STALLED;
}

void wm_judge_step(wm_thread *self, const wm_hinge *hinge, double tol, const double *dual, double *weights,
                   wm_linear_report *report) {
    const size_t count = hinge->rows.count, mark = wm_mark(self);
    double *scores = WM_NEW(self, double, count), mass = 0;
    wm_dots(self, &hinge->rows, weights, scores);
    for (size_t i = 0; i < count; i++) mass += fabs(dual[i]);
    const wm_interval shifts = shifts_from_scores(hinge, 1, dual, scores);
    const bool settled = report->outcome == WM_CONVERGED;
    report->violation = wm_greater(shifts.least - shifts.most, settled ? 0 : report->violation);
    wm_set_outcome(report,
                   report->violation <= tol && (settled || fabs(wm_total(dual, count)) <= WM_BALANCE * mass));
    if (report->outcome == WM_CONVERGED) weights[hinge->rows.width - 1] += wm_middle(shifts);
    wm_release(self, mark);
}

double wm_flat_objective(const wm_plane *plane, double cost) {
    if (plane->firmness == 0) return 0;
    double push = 0;
    for (size_t i = 0; i < plane->hinge.rows.count; i++) push -= plane->hinge.lower[i];
    return cost * push >= plane->firmness ? plane->firmness / 2 : 0;
}

/* sum_j |x_j w_j| */
static double size_of_terms(const wm_rows *rows, size_t i, const double *weights) {
    const wm_entries row = wm_entries_of(rows, i);
    double size = 0;
    for (size_t k = 0; k < row.count; k++) size += fabs(row.values[k] * weights[wm_column(&row, k)]);
    return size;
}

/* By how much to stretch the weights so that no row inside its bound is short of the margin, even
 * after rounding. With a large cost such shortfalls would otherwise outweigh the whole objective. */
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

/* How far a twin plane's objective would fall if the weight with the steepest slope moved alone. It is
 * zero but for rounding, unless a change of basis lost that weight's column beside a far larger one. */
static double fall_along_columns(wm_thread *self, const wm_plane *plane, double tol, const double *dual,
                                 const double *weights) {
    const wm_rows *others = &plane->hinge.rows;
    double *slope = WM_ZEROS(self, double, 3 * others->width), *noise = slope + others->width;
    double *bend = noise + others->width, fall = 0;
    for (size_t i = 0; i < others->count + plane->own.count; i++) {
        const bool own = i >= others->count;
        const wm_rows *rows = own ? &plane->own : others;
        const size_t number = own ? i - others->count : i;
        const wm_entries row = wm_entries_of(rows, number);
        const double weight = own && plane->own_weights ? plane->own_weights[number] : 1;
        double score = 0;
        for (size_t k = 0; k < row.count; k++) score += row.values[k] * weights[wm_column(&row, k)];
        const double pull = own ? weight * score : -dual[i];
        const double size = own ? weight * size_of_terms(rows, number, weights) : fabs(dual[i]);
        const double firmness = own || fabs(1 + score) <= tol ? weight : 0; /* the margin holds a row too */
        for (size_t k = 0; k < row.count; k++) {
            const size_t j = wm_column(&row, k);
            slope[j] += pull * row.values[k];
            noise[j] += SLOPE_NOISE * size * fabs(row.values[k]);
            bend[j] += firmness * row.values[k] * row.values[k];
        }
        wm_checkpoint(self);
    }
    for (size_t j = 0; j < others->width; j++) {
        const double excess = wm_greater(fabs(slope[j] + plane->ridge * weights[j]) - noise[j], 0);
        fall = wm_greater(excess * excess / (2 * (bend[j] + plane->ridge)), fall);
    }
    return fall;
}

void wm_judge_plane(wm_thread *self, const wm_plane *plane, double cost, double tol, const double *dual,
                    double *weights, wm_linear_report *report) {
    const wm_hinge *hinge = &plane->hinge;
    const wm_dense_kernels *kernels = wm_dense(self);
    const size_t count = hinge->rows.count, width = hinge->rows.width, mark = wm_mark(self);
    double *scores = WM_NEW(self, double, wm_max(count, plane->own.count)), loss = 0;
    wm_dots(self, &hinge->rows, weights, scores);
    const double factor = 1 + stretch(hinge, cost, dual, weights, scores);
    kernels->scale(weights, factor, wm_padded(width), weights);
    for (size_t i = 0; i < count; i++) {
        scores[i] *= factor;
        const double shortfall = wm_greater(1 - hinge->target[i] * scores[i], 0);
        const double price = cost * (hinge->upper[i] - hinge->lower[i]);
        loss += isfinite(price) ? price * shortfall : shortfall > tol ? INFINITY : 0;
    }
    double penalty = kernels->dot(weights, weights, width - hinge->free_intercept);
    if (plane->ridge > 0) {
        if (plane->norm_rank) {
            penalty =
                wm_ksupport_squared(self, weights, width - 1, plane->norm_rank) + pow(weights[width - 1], 2);
        } else {
            const wm_interval shifts = shifts_from_scores(hinge, cost, dual, scores);
            const double unsettled = report->outcome == WM_CONVERGED ? 0 : report->violation;
            report->violation = wm_greater(wm_greater(shifts.least, -shifts.most), unsettled);
        }
        penalty *= plane->ridge;
        wm_dots(self, &plane->own, weights, scores);
        for (size_t i = 0; i < plane->own.count; i++)
            penalty += (plane->own_weights ? plane->own_weights[i] : 1) * scores[i] * scores[i];
    }
    if (!isfinite(penalty)) wm_fail(self, WM_OVERFLOW, 0);
    report->objective = penalty / 2 + loss;
    if (plane->ridge > 0) {
        const double fall = wm_is_wide(plane) ? fall_along_columns(self, plane, tol, dual, weights) : 0;
        if (fall > tol * report->objective)
            report->violation = wm_greater(report->violation, wm_lesser(fall / report->objective, 1));
        wm_set_outcome(report, report->violation <= tol);
    }
    const double flat = wm_flat_objective(plane, cost);
    report->flat =
        flat > 0 && report->outcome == WM_CONVERGED && report->objective >= (1 - LEAST_GAIN) * flat;
    if (report->flat) {
        memset(weights, 0, width * sizeof *weights);
        weights[width - 1] = -1;
        report->objective = flat;
    }
    wm_release(self, mark);
}
