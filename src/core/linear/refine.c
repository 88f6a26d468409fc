/* Adjusting the dual variables to match weights that are already optimal.
 *
 * The solver makes the norm of w - X'b small. If one column holds a fill value, its entry can keep an
 * error that is small beside the fill value, but far above the rounding of its own sum. Rows on the margin
 * meet the KKT conditions with any b within their bounds, so their b can absorb the error. That is a
 * least-squares problem. It is well conditioned once column j is divided by sum_i |b_i x_ij| and each row
 * is normalised. */
#include <float.h>

#include "linear/certificate.h"

/* A row is on the margin if its residual is within this share of tol from the kink of its loss. */
#define ON_MARGIN 0.25
/* Each round runs conjugate gradients to a relative residual of ROUND_ACCURACY, for at most MAX_STEPS. */
#define MAX_ROUNDS 8
#define MAX_STEPS 200
#define ROUND_ACCURACY 1e-8

/* A = diag(row_scale) rows diag(column_scale) */
typedef struct {
    wm_rows rows;
    const double *row_scale, *column_scale;
} scaled_rows;

/* Finds the z of least norm that minimises |A'z - error|, by CGLS. Overwrites `error`. */
static void least_squares(wm_thread *self, const scaled_rows *A, double *error, double *z) {
    const size_t count = A->rows.count, width = A->rows.width;
    double *slope = WM_ZEROS(self, double, 2 * count), *direction = slope + count;
    double *image = WM_ZEROS(self, double, wm_padded(width)), last = 1, first = 0;
    for (int step = 0; step < MAX_STEPS; step++) {
        for (size_t j = 0; j < width; j++) image[j] = error[j] * A->column_scale[j];
        wm_dots(self, &A->rows, image, slope);
        for (size_t i = 0; i < count; i++) slope[i] *= A->row_scale[i];
        const double size = wm_squared_norm(self, slope, count);
        if (step == 0) first = size;
        if (!(size > ROUND_ACCURACY * ROUND_ACCURACY * first)) return;
        for (size_t i = 0; i < count; i++) {
            direction[i] = slope[i] + size / last * direction[i];
            slope[i] = direction[i] * A->row_scale[i];
        }
        WM_SET_ZERO(image, width);
        wm_accumulate(self, &A->rows, slope, image);
        for (size_t j = 0; j < width; j++) image[j] *= A->column_scale[j];
        const double length = size / wm_squared_norm(self, image, width);
        if (!isfinite(length)) return;
        wm_add_multiple(z, length, direction, count);
        wm_add_multiple(error, -length, image, width);
        last = size;
        wm_checkpoint(self);
    }
}

/* Sets column_scale[j] = 1 / (|w_j| + sum_i |b_i x_ij|), and error = (w - X'b) * column_scale for the
 * solver's centred features. Returns the largest such error for the caller's features. */
static double take_error(wm_thread *self, const wm_linear_svm *svm, const wm_linear_solution *at,
                         double *error, double *column_scale) {
    const size_t width = svm->rows.X->n_columns;
    const double scale = svm->bias_scale;
    wm_sum_terms(self, svm, at->dual, error, column_scale);
    const double dual_sum = error[width];
    const double bias = svm->formulation == WM_BIAS_IN_KERNEL && scale != 0 ? at->weights[width] / scale : 0;
    error[width] *= scale, column_scale[width] *= scale;
    double largest = 0;
    for (size_t j = 0; j <= width; j++) {
        const double weight = j < width ? at->weights[j] : bias, size = column_scale[j] + fabs(weight);
        column_scale[j] = isnormal(size) ? 1 / size : 0;
        largest = wm_greater(fabs(weight - error[j]) * column_scale[j], largest);
        error[j] = (weight - error[j] + (j < width ? svm->centre[j] * dual_sum : 0)) * column_scale[j];
    }
    return largest;
}

static void move_margin_rows(wm_thread *self, const wm_linear_svm *svm, wm_linear_solution *at, double *error,
                             const double *column_scale) {
    const wm_hinge *hinge = svm->hinge;
    const size_t mark = wm_mark(self), count = hinge->rows.count;
    ptrdiff_t *position = WM_NEW(self, ptrdiff_t, 2 * count), *index = position + count;
    double *row_scale = WM_ZEROS(self, double, 2 * count), *z = row_scale + count;
    size_t n = 0;
    for (size_t i = 0; i < count; i++) {
        const double b = at->dual[i], residual = at->residuals[i];
        const double kink = copysign(hinge->epsilon, b != 0 ? b : residual);
        if (!(fabs(residual - kink) <= ON_MARGIN * svm->tol) || hinge->lower[i] == hinge->upper[i]) continue;
        const wm_entries row = wm_entries_of(&hinge->rows, i);
        double square = 0, along_error = 0;
        for (size_t k = 0; k < row.count; k++) {
            const double value = row.values[k] * column_scale[wm_column(&row, k)];
            square += value * value;
            along_error += value * error[wm_column(&row, k)];
        }
        /* A variable on a bound takes part only if reducing the error would move it off the bound. */
        if (!isnormal(square) || (along_error > 0 ? b == hinge->upper[i] : b == hinge->lower[i])) continue;
        row_scale[n] = 1 / sqrt(square);
        position[n] = (ptrdiff_t)i;
        index[n++] = wm_row_number(&hinge->rows, i);
    }
    least_squares(self, &(scaled_rows){wm_chosen(&hinge->rows, index, n), row_scale, column_scale}, error, z);
    for (size_t k = 0; k < n; k++) {
        const ptrdiff_t i = position[k];
        const double tube_edge = hinge->epsilon > 0 ? at->residuals[i] : 0; /* b must keep its sign */
        const double moved = at->dual[i] + z[k] * row_scale[k];
        at->dual[i] = wm_lesser(wm_greater(moved, tube_edge > 0 ? 0 : hinge->lower[i]),
                                tube_edge < 0 ? 0 : hinge->upper[i]);
    }
    wm_release(self, mark);
}

void wm_refine_dual(wm_thread *self, const wm_linear_svm *svm, wm_linear_solution *at) {
    const size_t mark = wm_mark(self), width = svm->hinge->rows.width;
    double *error = WM_NEW(self, double, 2 * width), *column_scale = error + width;
    for (int round = 0; round < MAX_ROUNDS && !wm_is_past(svm->hinge->deadline); round++) {
        if (take_error(self, svm, at, error, column_scale) <= DBL_EPSILON) break;
        move_margin_rows(self, svm, at, error, column_scale);
    }
    wm_release(self, mark);
}
