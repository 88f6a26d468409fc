/* Changes of basis that bring an SVM or a twin plane to the form that the Newton solver takes. Each builds
 * a simpler plane, solves it, and transforms the weights back. */
#include "linear/plane.h"

#include <float.h>
#include <string.h>

/* Work in the span of the rows when they number less than this share of the columns. Nearer to
 * square, the smaller Newton steps do not pay for the factorisation. */
#define SPAN_BELOW 0.75
/* Whitening (see whiten()) is repeated until its relative error is at most this, or tol if that is smaller.
 * Three rounds suffice for any condition number that double precision can express. */
#define WHITENING_ERROR 1e-8
#define MAX_WHITENINGS 4
/* The basis of the span comes from Cholesky's factor of the rows' Gram matrix if its condition number is
 * at most this, which leaves scores right to about 1e-10. Otherwise it comes from Householder reflections,
 * which are several times slower. */
#define SPAN_CONDITION 1e6
/* For sparse rows, each diagonal entry of the Gram matrix is raised by this share of itself, or by at
 * least EMPTY_ROW_SQUARE. */
#define SPARSE_SHIFT (8 * DBL_EPSILON)
#define EMPTY_ROW_SQUARE 1e-200
/* Rows of a factor to transpose between checkpoints. */
#define LONG_ROWS 256

/* Checked between the slow phases of a change of basis, which is abandoned after the deadline. */
static bool is_late(const wm_plane *plane) { return wm_is_past(plane->hinge.deadline); }

void wm_answer_with_zeros(const wm_plane *plane, const wm_answers *answers) {
    const size_t count = plane->hinge.rows.count;
    WM_SET_ZERO(answers->dual, plane->n_costs * count);
    WM_SET_ZERO(answers->weights, plane->n_costs * wm_padded(plane->hinge.rows.width));
    for (size_t c = 0; c < plane->n_costs; c++)
        answers->results[c] = (wm_result){.outcome = count ? WM_MAX_TIME : WM_CONVERGED, .gap = count > 0};
}

static void solve_each_cost(wm_thread *self, const wm_plane *plane, const double *whitening,
                            const wm_answers *answers) {
    wm_hinge hinge = plane->hinge;
    const size_t count = hinge.rows.count, width = hinge.rows.width;
    if (count <= WM_TINY_ROWS) hinge.tol = wm_lesser(hinge.tol, WM_TINY_TOL);
    for (size_t c = 0; c < plane->n_costs; c++) {
        const size_t mark = wm_mark(self);
        double *dual = answers->dual + c * count;
        /* Each cost starts from zero, so that it gives the same model as a separate fit. When both of a
         * machine's planes are nearly flat, a warm start could change its labels. */
        if (c > 0) WM_SET_ZERO(dual, count);
        hinge.flat_objective = wm_flat_objective(plane, plane->costs[c]);
        wm_ksupport penalty;
        if (plane->norm_rank)
            wm_ksupport_init(self, &penalty, plane->norm_rank, whitening, width - 1, sqrt(plane->ridge));
        answers->results[c] =
            wm_solve_hinge(self, &hinge, plane->costs[c], plane->norm_rank ? &penalty : NULL, dual,
                           answers->weights + c * wm_padded(width));
        wm_release(self, mark);
    }
}

/* An upper triangular T with T'(H'H + ridge I)T = I, for the weighted rows H of the plane's own
 * class. Cholesky's factor of H'H loses twice the digits that a QR of H would. Where that matters,
 * the rows are multiplied by T and factorised again, which wins them back (Fukaya et al. 2020). */
static double *whiten(wm_thread *self, const wm_plane *plane) {
    const size_t width = plane->own.width, stride = wm_padded(width), size = stride * stride;
    double *whitening = wm_new_zeros(self, size);
    const wm_rows so_far = wm_dense_rows(whitening, width, width);
    const double accuracy =
        wm_lesser(plane->norm_rank ? WM_KSUPPORT_WHITENING_ERROR : WHITENING_ERROR, plane->hinge.tol);
    for (int round = 0; round < MAX_WHITENINGS; round++) {
        const size_t mark = wm_mark(self);
        double *gram = wm_new_zeros(self, size), *factor = WM_NEW(self, double, size);
        double *inverse = round ? wm_new_zeros(self, size) : whitening;
        const wm_rows own = round ? wm_transform(self, &plane->own, whitening) : plane->own;
        wm_add_gram(self, &own, plane->own_bounds, 1, gram);
        wm_note_route(self, round ? "whitening/refined" : "whitening/cholesky");
        if (round) wm_add_gram(self, &so_far, NULL, plane->ridge, gram);
        else
            for (size_t j = 0; j < width; j++) gram[j * stride + j] += plane->ridge;
        if (is_late(plane)) break;
        const double shift = wm_factor(self, gram, width, 0, factor);
        if (shift < 0) wm_fail(self, WM_OVERFLOW, 0);
        if (is_late(plane)) break;
        const double condition = wm_invert_factor(self, gram, factor, width, inverse);
        if (round) WM_COPY(whitening, wm_transform(self, &so_far, inverse).data, width * stride);
        wm_release(self, mark);
        if (shift == 0 && condition <= wm_greater(accuracy / DBL_EPSILON, 2 * (double)width)) break;
        if (is_late(plane)) break;
    }
    return whitening;
}

/* Returns the rows that have dual variables, times T. The last whitened column carries the intercept, which
 * cancellation would destroy if a heavy column's huge values were mixed into it. TQ whitens as well as T for
 * any orthogonal Q, so Givens rotations first zero the heavy columns' entries in T's last column. `whitening`
 * receives the rotated T. */
static wm_rows whiten_others(wm_thread *self, const wm_plane *plane, double *whitening) {
    const size_t last = plane->own.width - 1, stride = wm_padded(last + 1);
    const size_t n_heavy = plane->norm_rank ? 0 : plane->n_heavy, first = last - n_heavy;
    double *of_ones = whitening + last * stride, *below = WM_ZEROS(self, double, n_heavy + 1);
    for (size_t j = last; j-- > first;) {
        const double *pivot = whitening + j * stride, length = hypot(pivot[j], pivot[last]);
        const double cosine = pivot[j] / length, sine = pivot[last] / length;
        for (double *row = whitening; row <= pivot; row += stride) {
            const double along = cosine * row[j] + sine * row[last];
            row[last] = row == pivot ? 0 : cosine * row[last] - sine * row[j];
            row[j] = along;
        }
        below[j - first] = sine * of_ones[last]; /* the only entries outside the triangle */
        of_ones[last] *= cosine;
    }
    const wm_rows white = wm_transform(self, &plane->hinge.rows, whitening);
    for (size_t i = 0; n_heavy > 0 && i < white.count; i++)
        for (size_t j = first; j < last; j++) ((double *)white.data)[i * stride + j] += below[j - first];
    WM_COPY(of_ones + first, below, n_heavy);
    return white;
}

/* Substituting z = Ty turns a twin plane's quadratic terms into 1/2 |y|^2. What remains is an SVM without
 * intercept, on the other class's rows times T. */
static void solve_whitened(wm_thread *self, const wm_plane *plane, const wm_answers *answers) {
    const size_t width = plane->own.width, stride = wm_padded(width);
    double *whitening = whiten(self, plane);
    if (is_late(plane)) {
        wm_answer_with_zeros(plane, answers);
        return;
    }
    wm_plane white = *plane;
    white.hinge.rows = whiten_others(self, plane, whitening);
    white.own.count = 0;
    wm_answers found = {answers->dual, WM_NEW(self, double, plane->n_costs *stride), answers->results};
    if (plane->norm_rank) {
        solve_each_cost(self, &white, whitening, &found);
    } else {
        white.ridge = 0;
        white.keep_columns = false;
        wm_solve_plane(self, &white, &found);
    }
    WM_SET_ZERO(answers->weights, plane->n_costs * stride);
    const wm_rows transform = wm_dense_rows(whitening, width, width);
    for (size_t c = 0; c < plane->n_costs; c++)
        wm_dots(self, &transform, found.weights + c * stride, answers->weights + c * stride);
}

/* Writes L to `lower`, and sets the span's representation of Q. Gives up after the deadline. */
static void find_span(wm_thread *self, const wm_plane *plane, wm_span *span, double *lower,
                      size_t lower_stride) {
    const wm_rows *rows = &span->rows;
    const size_t count = rows->count, square_stride = wm_padded(count), stride = wm_padded(rows->width);
    double *inverse = wm_new_zeros(self, square_stride * square_stride);
    const size_t mark = wm_mark(self);
    double *products = wm_new_zeros(self, square_stride * square_stride),
           *factor = WM_NEW(self, double, square_stride *square_stride);
    wm_add_row_products(self, rows, products);
    if (is_late(plane)) return;
    bool accurate = true;
    if (rows->start) {
        /* Reflections would make sparse rows dense. If rows are dependent, the shift of the diagonal acts
         * as an extra feature unique to each row, whose square is no larger than the Gram matrix's
         * rounding. */
        wm_note_route(self, "span/sparse products");
        for (size_t i = 0; i < count; i++)
            products[i * square_stride + i] +=
                wm_greater(SPARSE_SHIFT * products[i * square_stride + i], EMPTY_ROW_SQUARE);
        if (wm_factor(self, products, count, 0, factor) < 0) wm_fail(self, WM_OVERFLOW, 0);
        if (is_late(plane)) return;
        wm_invert_factor(self, products, factor, count, inverse);
    } else {
        accurate = wm_cholesky(self)->factor(self, products, count, 0, 0, factor) &&
                   wm_invert_factor(self, products, factor, count, inverse) <= SPAN_CONDITION;
        wm_note_route(self, accurate ? "span/products" : "span/reflections");
    }
    for (size_t i = 0; accurate && i < count; i++) {
        for (size_t j = 0; j <= i; j++) lower[i * lower_stride + j] = factor[j * square_stride + i];
        if (i % LONG_ROWS == LONG_ROWS - 1) wm_checkpoint(self);
    }
    wm_release(self, mark);
    span->inverse = inverse;
    if (accurate || is_late(plane)) return;

    double *reflectors = wm_new_zeros(self, count * stride);
    for (size_t i = 0; i < count; i++) WM_COPY(reflectors + i * stride, wm_row(rows, i), rows->width);
    wm_factor_lq(self, reflectors, count, rows->width, lower, lower_stride);
    span->reflectors = reflectors;
}

void wm_leave_span(wm_thread *self, const wm_span *span, const double *in_span, double *weights) {
    const size_t mark = wm_mark(self), count = span->rows.count, width = span->rows.width;
    WM_SET_ZERO(weights, wm_padded(width + span->n_outside));
    if (span->reflectors) {
        wm_expand(self, span->reflectors, count, width, WM_COPY(weights, in_span, count));
    } else {
        double *small = wm_new_zeros(self, wm_padded(count)), *shares = WM_NEW(self, double, count);
        const wm_rows inverse = wm_dense_rows(span->inverse, count, count);
        wm_dots(self, &inverse, WM_COPY(small, in_span, count), shares);
        wm_accumulate(self, &span->rows, shares, weights);
    }
    WM_COPY(weights + width, in_span + count, span->n_outside);
    wm_release(self, mark);
}

/* How many trailing columns are left out of the span, and copied as they are: the heavy ones and the
 * intercept's. */
static size_t n_outside_span(const wm_plane *plane) {
    return plane->hinge.rows.start || plane->n_heavy ? plane->n_heavy + 1 : plane->hinge.free_intercept;
}

bool wm_enter_span(wm_thread *self, const wm_plane *plane, wm_span *span) {
    const wm_rows *rows = &plane->hinge.rows;
    const size_t n_outside = n_outside_span(plane), width = rows->width - n_outside;
    const size_t count = rows->count + plane->own.count, stride = wm_padded(count + n_outside);
    ptrdiff_t *index = WM_NEW(self, ptrdiff_t, count);
    double *lower = wm_new_zeros(self, count * stride);
    wm_rows all = wm_chosen(rows, index, count);
    for (size_t i = 0; i < count; i++) {
        index[i] = i < rows->count ? wm_row_number(rows, i) : wm_row_number(&plane->own, i - rows->count);
        double *outside = lower + i * stride + count;
        if (all.start) {
            const wm_entries row = wm_sparse_row(&all, i);
            for (size_t k = row.count; k-- > 0 && (size_t)row.columns[k] >= width;)
                outside[(size_t)row.columns[k] - width] = row.values[k];
        } else {
            WM_COPY(outside, wm_row(&all, i) + width, n_outside);
        }
    }
    all.width = width;
    *span = (wm_span){*plane, all, .n_outside = n_outside};
    span->plane.hinge.rows = wm_dense_rows(lower, count + n_outside, rows->count);
    span->plane.own = wm_dense_rows(lower + rows->count * stride, count + n_outside, plane->own.count);
    span->plane.keep_columns = true;
    find_span(self, plane, span, lower, stride);
    return !is_late(plane);
}

static void solve_in_span(wm_thread *self, const wm_plane *plane, const wm_answers *answers) {
    wm_span span;
    if (!wm_enter_span(self, plane, &span)) {
        wm_answer_with_zeros(plane, answers);
        return;
    }
    const size_t stride = span.plane.hinge.rows.stride;
    const wm_answers found = {answers->dual, WM_NEW(self, double, plane->n_costs *stride), answers->results};
    wm_solve_plane(self, &span.plane, &found);
    for (size_t c = 0; c < plane->n_costs; c++)
        wm_leave_span(self, &span, found.weights + c * stride,
                      answers->weights + c * wm_padded(plane->hinge.rows.width));
}

bool wm_is_wide(const wm_plane *plane) {
    const size_t count = plane->hinge.rows.count + plane->own.count;
    const size_t width = plane->hinge.rows.width - n_outside_span(plane);
    return (double)count < SPAN_BELOW * (double)width && !plane->norm_rank && !plane->keep_columns &&
           !plane->hinge.max_cg_steps;
}

void wm_solve_plane(wm_thread *self, const wm_plane *plane, const wm_answers *answers) {
    const size_t mark = wm_mark(self);
    if (plane->hinge.rows.count == 0 || ((wm_is_wide(plane) || plane->ridge > 0) && is_late(plane)))
        wm_answer_with_zeros(plane, answers);
    else if (wm_is_wide(plane)) solve_in_span(self, plane, answers);
    else if (plane->ridge > 0) solve_whitened(self, plane, answers);
    else solve_each_cost(self, plane, NULL, answers);
    wm_release(self, mark);
}
