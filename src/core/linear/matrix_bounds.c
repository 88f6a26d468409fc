/* The certificate of a support matrix machine. With t = nuclear and labels y,
 *
 *     primal(W, c) = 1/2 |W|_F^2 + t |W|_* + sum_i bound_i max(1 - y_i (<W, X_i> + c), 0)
 *     dual(b)      = y.b - 1/2 sum_j max(s_j - t, 0)^2,   for the singular values s of sum_i b_i X_i
 *
 * and the optimum lies between them for any W, c and feasible b. Both are steep on one side: a large cost
 * magnifies a small violation of the margin, and a large t a small excess of s_1. So each point is first
 * multiplied by the factor that is best for its objective, which removes such an error at little cost. */
#include "linear/matrix_bounds.h"

#include "linear/certificate.h"
#include "widemargin/svd.h"

/* The primal's factor is found to within this share of tol, and rounded up by as much again, so that rounding
 * in the scores cannot put a row back inside a hard margin. */
#define FACTOR_ACCURACY 1e-3
/* The factor's range. It is lopsided so that bisection never tries exactly 1, where the rows on the margin
 * have their kink and rounding would decide the slope. */
#define LEAST_FACTOR 0.1
#define MOST_FACTOR 16.0

static size_t n_entries(const wm_matrix_machine *machine) { return machine->height * machine->width; }

static wm_matrix matrix_of_doubles(const double *data, size_t n_rows, size_t n_columns, size_t stride) {
    return (wm_matrix){(const char *)data,
                       WM_F64,
                       n_rows,
                       n_columns,
                       .row_stride = (ptrdiff_t)(stride * sizeof *data),
                       .column_stride = sizeof *data};
}

/* All the singular values of a flattened matrix, in scratch memory. */
static wm_singular_values_call spectrum_of(wm_thread *self, const wm_matrix_machine *machine,
                                           const double *entries) {
    if (!isfinite(wm_squared_norm(self, entries, n_entries(machine)))) wm_fail(self, WM_OVERFLOW, 0);
    wm_matrix *matrix = WM_NEW(self, wm_matrix, 1);
    *matrix = matrix_of_doubles(entries, machine->height, machine->width, machine->width);
    const size_t count = wm_min(machine->height, machine->width);
    const wm_singular_values_call call = {{matrix, .n_matrices = 1}, count, WM_NEW(self, double, count)};
    wm_singular_values(self, &call);
    return call;
}

double wm_nuclear_norm(wm_thread *self, const wm_matrix_machine *machine, const double *weights) {
    if (machine->nuclear == 0) return 0;
    const size_t mark = wm_mark(self);
    const wm_singular_values_call spectrum = spectrum_of(self, machine, weights);
    const double norm = wm_compensated_sum(spectrum.values, spectrum.n_values);
    wm_release(self, mark);
    return norm;
}

wm_bracket wm_new_bracket(wm_thread *self, const wm_matrix_machine *machine) {
    const wm_rows *rows = &machine->hinge->rows;
    return (wm_bracket){INFINITY, 0, wm_new_zeros(self, rows->stride), wm_new_zeros(self, rows->count)};
}

/* The hinge loss if each row's y f(X) is factor * margins[i]. */
static double hinge_loss(const wm_matrix_machine *machine, const double *margins, double factor) {
    double loss = 0;
    for (size_t i = 0; i < machine->hinge->rows.count; i++)
        loss += factor * margins[i] >= 1 ? 0 : wm_bound_of(machine, i) * (1 - factor * margins[i]);
    return loss;
}

/* The factor s that minimises s^2 square / 2 + s linear + the hinge loss, by bisection on the sign of the
 * slope. A row leaves the list once it is on one side of the margin for the whole remaining interval. */
static double best_factor(wm_thread *self, const wm_matrix_machine *machine, const double *margins,
                          double square, double linear) {
    size_t count = machine->hinge->rows.count;
    double *listed = WM_NEW(self, double, 2 * count), *falls = listed + count;
    for (size_t i = 0; i < count; i++)
        listed[i] = margins[i], falls[i] = wm_bound_of(machine, i) * margins[i];
    const double accuracy = 1 + wm_greater(FACTOR_ACCURACY * wm_lesser(machine->tol, 1), 4 * DBL_EPSILON);
    double low = LEAST_FACTOR, high = MOST_FACTOR;
    while (high > accuracy * low) {
        const double middle = sqrt(low * high);
        double slope = middle * square + linear;
        size_t n_left = 0;
        for (size_t i = 0; i < count; i++) {
            const double margin = listed[n_left] = listed[i], fall = falls[n_left] = falls[i];
            slope -= middle * margin < 1 ? fall : 0;
            linear -= high * margin < 1 ? fall : 0;
            n_left += (high * margin >= 1) & (low * margin < 1);
        }
        count = n_left;
        *(slope < 0 ? &low : &high) = middle;
    }
    return accuracy * high;
}

void wm_offer_primal(wm_thread *self, const wm_matrix_machine *machine, const double *weights,
                     const double *scores, double nuclear_norm, wm_bracket *bracket) {
    const wm_rows *rows = &machine->hinge->rows;
    const size_t mark = wm_mark(self);
    double *margins = WM_NEW(self, double, rows->count);
    for (size_t i = 0; i < rows->count; i++) margins[i] = machine->hinge->target[i] * scores[i];
    const double square = wm_squared_norm(self, weights, n_entries(machine));
    const double linear = machine->nuclear * nuclear_norm;
    const double factor = best_factor(self, machine, margins, square, linear);
    const double objective = factor * (factor * square / 2 + linear) + hinge_loss(machine, margins, factor);
    if (objective <= bracket->primal) {
        bracket->primal = objective;
        wm_dense(self)->scale(weights, factor, rows->stride, bracket->weights);
    }
    wm_release(self, mark);
}

/* Clips b to its bounds, and scales down the side with the larger total so that sum(b) = 0. Returns y.b. */
static double clip_and_balance(const wm_matrix_machine *machine, const double *coef, double *feasible) {
    const wm_hinge *hinge = machine->hinge;
    double totals[2] = {0, 0}, lost[2] = {0, 0};
    for (size_t i = 0; i < hinge->rows.count; i++) {
        const bool side = hinge->target[i] > 0;
        feasible[i] = wm_lesser(wm_greater(hinge->target[i] * coef[i], 0), wm_bound_of(machine, i));
        wm_add_exactly(feasible[i], totals + side, lost + side);
    }
    for (size_t side = 0; side < 2; side++) totals[side] += lost[side];
    const double total = wm_lesser(totals[0], totals[1]);
    for (size_t i = 0; i < hinge->rows.count; i++)
        feasible[i] *= total > 0 ? hinge->target[i] * total / totals[hinge->target[i] > 0] : 0;
    return 2 * total;
}

void wm_offer_dual(wm_thread *self, const wm_matrix_machine *machine, const double *coef,
                   wm_bracket *bracket) {
    const wm_rows *rows = &machine->hinge->rows;
    const size_t mark = wm_mark(self), size = n_entries(machine);
    double *feasible = WM_NEW(self, double, rows->count);
    double *sum = WM_NEW(self, double, size + 1), *terms = WM_NEW(self, double, size + 1);
    const double gain = clip_and_balance(machine, coef, feasible);
    const wm_matrix centred = matrix_of_doubles(rows->data, rows->count, size, rows->stride);
    wm_sum_terms(self, &(wm_linear_svm){.rows = {&centred, rows->index, rows->count}}, feasible, sum, terms);

    /* Without a nuclear term only the sum of the squares matters, so the norm can stand for the values. */
    double norm = sqrt(wm_squared_norm(self, sum, size));
    const wm_singular_values_call spectrum = machine->nuclear > 0
                                                 ? spectrum_of(self, machine, sum)
                                                 : (wm_singular_values_call){.n_values = 1, .values = &norm};
    /* No singular value moves by more than the norm of the rounding errors of the centring and the sum. */
    const double rounding = 3 * DBL_EPSILON * sqrt(wm_squared_norm(self, terms, size));

    /* The slope in the factor is the least of the lines that count only the first k values, so it is zero at
     * the least of their roots. A factor above 1 could exceed the bounds. */
    double factor = 1, first_powers = 0, squares = 0;
    for (size_t k = 0; k < spectrum.n_values; k++) {
        const double value = spectrum.values[k] += rounding;
        first_powers += value, squares += value * value;
        if (squares > 0) factor = wm_lesser(factor, (gain + machine->nuclear * first_powers) / squares);
    }
    factor *= 1 - 4 * DBL_EPSILON; /* so that rounding does not leave s_1 above a huge t */
    double objective = factor * gain;
    for (size_t k = 0; k < spectrum.n_values; k++)
        objective -= pow(wm_greater(factor * spectrum.values[k] - machine->nuclear, 0), 2) / 2;
    if (objective > bracket->dual) {
        bracket->dual = objective;
        for (size_t i = 0; i < rows->count; i++) bracket->coef[i] = factor * feasible[i];
    }
    wm_release(self, mark);
}

void wm_certify_matrix_machine(wm_thread *self, const wm_matrix_machine *machine,
                               const wm_linear_problem *loaded, wm_bracket *bracket, wm_result *result) {
    const size_t mark = wm_mark(self), size = n_entries(machine), count = loaded->originals.count;
    const double *labels = machine->hinge->target;
    double *weights = bracket->weights, *margins = WM_NEW(self, double, count);
    weights[size] -= wm_dense(self)->dot(weights, loaded->centre, size);
    /* The scores are needed to within the slack that wm_offer_primal() left. */
    wm_original_rows(self)->residuals(&loaded->originals, labels, weights, weights[size],
                                      FACTOR_ACCURACY * machine->tol / 2, WM_NEW(self, double, size),
                                      margins);
    for (size_t i = 0; i < count; i++) margins[i] = 1 - labels[i] * margins[i];
    result->objective = wm_squared_norm(self, weights, size) / 2 +
                        machine->nuclear * wm_nuclear_norm(self, machine, weights) +
                        hinge_loss(machine, margins, 1);
    result->gap = wm_relative_gap(result->objective, bracket->dual);
    wm_set_outcome(result, result->gap <= machine->tol);
    wm_release(self, mark);
}
