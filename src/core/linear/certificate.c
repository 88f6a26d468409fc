/* The certificate of a linear SVM. It is checked on the numbers that the caller gets, and the caller's
 * rows:
 *
 *     1. each weight equals sum_i b_i x_ij to within the rounding of that sum,
 *     2. the residuals of those weights and the intercept violate the KKT conditions by at most tol, and
 *     3. the rounding that the first condition allows cannot hide a duality gap: see hidden_gap().
 *
 * The sum itself cannot serve as the weights. With a large C or large features its terms cancel, and its
 * rounding error times a row exceeds tol however good b is. The solver's own weights have no such error,
 * but match the sum only as closely as tol required. So they are clipped to the sum plus or minus its
 * rounding, which meets the first condition, and the other two are then measured. */
#include "linear/certificate.h"

#include <float.h>

/* The rounding error of a sum of n terms is taken as at most (n + EXTRA_TERMS) eps times the sum of their
 * magnitudes. The weights are first clipped with a factor of 1 in place of that n + EXTRA_TERMS, and the
 * factor grows by WIDENING each time the certificate fails. */
#define EXTRA_TERMS 16
#define WIDENING 4
/* The certificate accepts a gap of up to GAP_ALLOWANCE times tol, as the kernel solver's does. It computes
 * each score to within SCORE_ERROR times tol. */
#define GAP_ALLOWANCE 1.05
#define SCORE_ERROR 0.01
/* The relative error allowed in a formulation's total. */
#define TOTAL_ERROR 1e-9
/* Subtracting a large shift of the intercept from the residuals loses digits to cancellation. They are then
 * recomputed and the intercept is placed again, up to this many times in all. */
#define MAX_PLACINGS 3
/* The third condition bounds the relative duality gap by tol, or by this if that is smaller. */
#define MOST_HIDDEN_GAP 1e-3
/* Swamped columns (see hidden_gap()) count as linearly dependent if their Gram matrix has a condition number
 * over MOST_CONDITION, or if there are more than MOST_SWAMPED of them. */
#define MOST_CONDITION 1e12
#define MOST_SWAMPED 2000
/* A task scores about this many values. */
#define TASK_VALUES (1 << 16)

typedef struct {
    const wm_linear_svm *svm;
    const double *weights;
    double accuracy, *residuals;
    size_t task_rows;
} scoring;

static double *row_buffer(wm_thread *self, const wm_matrix *X) {
    return X->row_start ? NULL : WM_NEW(self, double, WM_TERM_ROWS * X->n_columns);
}

static void score_part(wm_thread *self, void *context, size_t task) {
    const scoring *job = context;
    const wm_originals *rows = &job->svm->rows;
    const size_t first = task * job->task_rows;
    const wm_originals part = {rows->X, rows->samples + first, wm_min(job->task_rows, rows->count - first)};
    wm_original_rows(self)->residuals(&part, job->svm->hinge->target + first, job->weights,
                                      job->weights[rows->X->n_columns], job->accuracy,
                                      row_buffer(self, rows->X), job->residuals + first);
}

static void take_residuals(wm_thread *self, const wm_linear_svm *svm, double accuracy,
                           wm_linear_solution *at) {
    const size_t count = svm->rows.count, row_values = wm_row_values(svm->rows.X);
    scoring job = {svm, at->weights, accuracy, at->residuals, wm_ceil_div(TASK_VALUES, row_values)};
    wm_parallel_for(self, wm_ceil_div(count, job.task_rows), (double)(count * row_values), score_part, &job);
    bool finite = true;
    for (size_t i = 0; i < count; i++) finite &= fabs(at->residuals[i]) < INFINITY;
    if (!finite) wm_fail(self, WM_OVERFLOW, 0);
}

void wm_sum_terms(wm_thread *self, const wm_linear_svm *svm, const double *dual, double *sum, double *size) {
    const wm_originals *rows = &svm->rows;
    const size_t width = rows->X->n_columns, mark = wm_mark(self);
    const size_t part_rows = WM_TERM_ROWS * wm_ceil_div(4 * TASK_VALUES, wm_row_values(rows->X));
    double *lost = WM_ZEROS(self, double, width + 1), *buffer = row_buffer(self, rows->X);
    WM_SET_ZERO(sum, width);
    WM_SET_ZERO(size, width + 1);
    for (size_t first = 0; first < rows->count; first += part_rows) {
        const wm_originals part = {rows->X, rows->samples + first, wm_min(part_rows, rows->count - first)};
        if (first > 0) wm_checkpoint(self);
        wm_original_rows(self)->add_terms(&part, dual + first, buffer, sum, lost, size);
    }
    for (size_t j = 0; j < width; j++) sum[j] += lost[j];
    double dual_norm = 0;
    for (size_t i = 0; i < rows->count; i++) dual_norm += fabs(dual[i]);
    sum[width] = wm_compensated_sum(dual, rows->count), size[width] = dual_norm;
    wm_release(self, mark);
}

/* As wm_allowed_shifts(), for only the positive (sign = 1) or negative (sign = -1) parts of b. */
static wm_interval shifts_of_part(const wm_hinge *hinge, const wm_linear_solution *at, double sign) {
    wm_interval found = {-INFINITY, INFINITY};
    for (size_t i = 0; i < hinge->rows.count; i++) {
        const double part = wm_greater(sign * at->dual[i], 0), residual = at->residuals[i];
        const bool can_grow = part < (sign > 0 ? hinge->upper[i] : -hinge->lower[i]);
        if (sign > 0 ? can_grow : part > 0) found.least = wm_greater(residual, found.least);
        if (sign > 0 ? part > 0 : can_grow) found.most = wm_lesser(residual, found.most);
    }
    return found;
}

/* Moves a free intercept to the middle of the allowed shifts, and sets the margin. Returns the gap of the
 * maximal violating pair, widened if the intercept as stored falls outside it. */
static double place_intercept(const wm_linear_svm *svm, wm_linear_solution *at) {
    const wm_hinge *hinge = svm->hinge;
    const bool two_parts = svm->formulation >= WM_NU_CLASSIFIER;
    const wm_interval plus =
        two_parts ? shifts_of_part(hinge, at, 1) : wm_allowed_shifts(hinge, 1, at->dual, at->residuals);
    const wm_interval minus = two_parts ? shifts_of_part(hinge, at, -1) : plus;
    if (svm->formulation == WM_BIAS_IN_KERNEL) return wm_greater(wm_greater(plus.least, -plus.most), 0);

    double *intercept = at->weights + svm->rows.X->n_columns;
    double wanted = (wm_middle(plus) + wm_middle(minus)) / 2;
    /* Add a little, so that rows on the boundary are predicted as inliers however their scores round. */
    if (svm->formulation == WM_ONE_CLASS && isfinite(plus.least))
        wanted = plus.least + 4 * SCORE_ERROR * svm->tol;
    double placed = *intercept + wanted;
    if (svm->formulation == WM_ONE_CLASS && placed - *intercept < plus.least)
        placed = nextafter(placed, INFINITY);
    const double shift = placed - *intercept;
    *intercept = placed;
    for (size_t i = 0; i < hinge->rows.count; i++) at->residuals[i] -= shift;
    at->result.margin = (wm_middle(minus) - wm_middle(plus)) / 2;
    const double midpoints[2] = {shift - at->result.margin, shift + at->result.margin};
    return wm_greater(wm_greater(plus.least - midpoints[0], 0) + wm_greater(midpoints[0] - plus.most, 0),
                      wm_greater(minus.least - midpoints[1], 0) + wm_greater(midpoints[1] - minus.most, 0));
}

static double tolerance(const wm_linear_svm *svm, double margin) {
    return svm->tol * (svm->formulation == WM_NU_CLASSIFIER ? (margin > WM_ZERO_MARGIN ? margin : 0) : 1);
}

/* Take the residuals, place the intercept, and return the gap. */
static double measure(wm_thread *self, const wm_linear_svm *svm, wm_linear_solution *at) {
    const double *intercept = at->weights + svm->rows.X->n_columns;
    double gap, error, accuracy;
    int placings = 0;
    do {
        const double before = *intercept;
        take_residuals(self, svm, accuracy = SCORE_ERROR * tolerance(svm, at->result.margin), at);
        gap = place_intercept(svm, at);
        error = DBL_EPSILON * fabs(*intercept - before);
    } while (error > accuracy && ++placings < MAX_PLACINGS);
    /* A nu machine's two multipliers are intercept +- margin, so their rounding adds to the gap. */
    if (svm->formulation >= WM_NU_CLASSIFIER) error += DBL_EPSILON * fabs(at->result.margin);
    if (svm->formulation == WM_NU_CLASSIFIER) error += DBL_EPSILON * fabs(*intercept);
    return error > accuracy ? gap + error : gap;
}

/* `dual_sum` is sum(b), and `size` is |b|_1. */
static bool meets_equalities(const wm_linear_svm *svm, int64_t outcome, double dual_sum, double size) {
    const double allowed = TOTAL_ERROR * svm->total;
    switch (svm->formulation) {
    case WM_BIAS_IN_KERNEL: return true;
    case WM_FREE_INTERCEPT: return outcome == WM_CONVERGED || fabs(dual_sum) <= WM_BALANCE * size;
    case WM_ONE_CLASS: return fabs(dual_sum - svm->total) <= allowed;
    case WM_NU_CLASSIFIER: return fabs(dual_sum) <= allowed && fabs(size - 2 * svm->total) <= allowed;
    default: return fabs(dual_sum) <= allowed; /* |b|_1 may be below 2 total: see nu.c */
    }
}

/* Whether the columns of b_i x_ij / size_j are linearly independent, over the `n_chosen` columns j that
 * have a place[j] of 1 or more. */
static bool are_independent(wm_thread *self, const wm_originals *rows, const double *dual, const double *size,
                            const size_t *place, size_t n_chosen) {
    const size_t stride = wm_padded(n_chosen), square = stride * stride;
    double *gram = wm_new_zeros(self, 3 * square), *factor = gram + square, *inverse = factor + square;
    double *terms = WM_NEW(self, double, stride), *buffer = row_buffer(self, rows->X);
    const wm_rows one_row = wm_dense_rows(terms, n_chosen, 1);
    for (size_t i = 0; i < rows->count; i++) {
        if (dual[i] == 0) continue;
        const wm_entries row = wm_original_rows(self)->entries(rows->X, rows->samples[i], buffer);
        WM_SET_ZERO(terms, stride);
        for (size_t k = 0; k < row.count; k++) {
            const size_t j = wm_column(&row, k);
            if (place[j]) terms[place[j] - 1] = dual[i] * row.values[k] / size[j];
        }
        if (wm_squared_norm(self, terms, n_chosen) > DBL_EPSILON * DBL_EPSILON)
            wm_add_gram(self, &one_row, NULL, 1, gram);
        wm_checkpoint(self);
    }
    return wm_factor(self, gram, n_chosen, 0, factor) == 0 &&
           wm_invert_factor(self, gram, factor, n_chosen, inverse) <= MOST_CONDITION;
}

/* The relative duality gap that the rounding of X'b may hide, or 0 if it is within tol.
 *
 * An error e = w - X'b adds |e|^2 / 2 to the duality gap, and e_j (w_j - the optimal w_j) to the primal
 * objective. Column j is called swamped if neither effect can be shown to be small: e_j^2 is large beside the
 * objective, and e_j is large beside |b|_1 min_i |x_ij|, taking 1 / min_i |x_ij| over the non-zero entries as
 * the scale of w_j. That happens where fill values cancel between rows whose b have opposite signs. If the
 * swamped columns are linearly independent, changing those b by a few eps would remove e, so no gap is
 * hidden. They are dependent when the same rows hold fill values in all of them. */
static double hidden_gap(wm_thread *self, const wm_linear_svm *svm, const wm_linear_solution *at,
                         const double *sum, const double *size, double dual_norm) {
    const wm_originals *rows = &svm->rows;
    const size_t width = rows->X->n_columns;
    const double share = wm_lesser(svm->tol, MOST_HIDDEN_GAP);
    /* For a C-SVM, |w|^2 + |b|_1 is the objective to within a small factor. */
    const double unit = svm->formulation == WM_NU_CLASSIFIER ? at->result.margin : 1;
    const double objective = wm_squared_norm(self, at->weights, width) + unit * dual_norm;
    double *error = WM_NEW(self, double, 2 * width + 1), *least = error + width, gap = 0;
    for (size_t j = 0; j < width; j++) error[j] = fabs(at->weights[j] - sum[j]) + DBL_EPSILON * size[j];
    if (wm_squared_norm(self, error, width) / 2 <= share * objective) return 0;

    double *buffer = row_buffer(self, rows->X);
    for (size_t j = 0; j < width; j++) least[j] = INFINITY;
    for (size_t i = 0; i < rows->count; i++) {
        if (at->dual[i] == 0) continue;
        const wm_entries row = wm_original_rows(self)->entries(rows->X, rows->samples[i], buffer);
        for (size_t k = 0; k < row.count; k++) {
            double *smallest = least + wm_column(&row, k);
            if (row.values[k] != 0) *smallest = wm_lesser(fabs(row.values[k]), *smallest);
        }
        wm_checkpoint(self);
    }
    size_t *place = WM_ZEROS(self, size_t, width), n_swamped = 0;
    for (size_t j = 0; j < width; j++) {
        const double part = error[j] * error[j] / 2 / objective;
        if (part * (double)width <= share || error[j] <= share * dual_norm * least[j]) continue;
        place[j] = ++n_swamped;
        gap += part;
    }
    if (gap <= share || n_swamped < 2) return 0;
    if (n_swamped <= MOST_SWAMPED && are_independent(self, rows, at->dual, size, place, n_swamped)) return 0;
    return wm_greater(gap, 2 * svm->tol);
}

void wm_certify_svm(wm_thread *self, const wm_linear_svm *svm, bool has_weights, wm_linear_solution *at) {
    const wm_dense_table *dense = wm_dense(self);
    const wm_originals *rows = &svm->rows;
    const size_t width = rows->X->n_columns, mark = wm_mark(self);
    double *sum = WM_NEW(self, double, 3 * (width + 1)), *size = sum + width + 1, *given = size + width + 1;
    wm_sum_terms(self, svm, at->dual, sum, size);
    size_t n_support = 0;
    for (size_t i = 0; i < rows->count; i++) n_support += at->dual[i] != 0;
    const double n_terms = (double)(n_support + EXTRA_TERMS), scale = svm->bias_scale;
    const double dual_sum = sum[width], dual_norm = size[width];
    const bool in_kernel = svm->formulation == WM_BIAS_IN_KERNEL;
    if (in_kernel) sum[width] *= scale * scale, size[width] *= scale * scale;

    WM_COPY(given, has_weights ? at->weights : sum, width + 1);
    if (!has_weights && !in_kernel) given[width] = at->weights[width];
    if (has_weights && in_kernel) given[width] *= scale;
    if (has_weights && svm->centre) given[width] -= dense->dot(given, svm->centre, width);
    const bool feasible = meets_equalities(svm, at->result.outcome, dual_sum, dual_norm);

    bool certified;
    for (double rounding = 1;; rounding = wm_lesser(WIDENING * rounding, n_terms)) {
        at->weights[width] = given[width];
        for (size_t j = 0; j < width + in_kernel; j++) {
            const double room = rounding * DBL_EPSILON * size[j];
            at->weights[j] = wm_lesser(wm_greater(given[j], sum[j] - room), sum[j] + room);
        }
        at->result.gap = measure(self, svm, at);
        const double tol = tolerance(svm, at->result.margin);
        certified = feasible && at->result.gap <= GAP_ALLOWANCE * tol && tol > 0;
        if (certified && rounding > 1) wm_note_route(self, "certificate/wider rounding");
        if (certified || !has_weights || rounding == n_terms) break;
        if (at->result.outcome == WM_MAX_TIME) rounding = n_terms;
    }
    const double hidden = certified ? hidden_gap(self, svm, at, sum, size, dual_norm) : 0;
    if (hidden > 0) certified = false, at->result.gap = hidden;
    wm_set_outcome(&at->result, certified);

    const double *reported = certified ? at->weights : sum;
    const double bias = in_kernel && scale != 0 ? reported[width] / scale : 0;
    at->result.objective = (wm_squared_norm(self, reported, width) + bias * bias) / 2 -
                           dense->dot(svm->hinge->target, at->dual, rows->count) +
                           svm->hinge->epsilon * dual_norm;
    if (!isfinite(at->result.objective)) wm_fail(self, WM_OVERFLOW, 0);
    if (!certified && has_weights) {
        WM_COPY(at->weights, given, width + 1);
        if (svm->formulation >= WM_ONE_CLASS) measure(self, svm, at);
        else take_residuals(self, svm, SCORE_ERROR * svm->tol, at);
    }
    wm_release(self, mark);
}
