/* The Cholesky factorisation A = R'R, and what is done with R: solves, inversion, removing a variable.
 *
 * The factorisation is left-looking and blocked twice, so that most of its work is matrix products:
 * a block is BLOCK_ROWS rows of R, and a band is WM_DENSE_PAD rows of a block. */
#include "dense/tables.h"
#include "dense/sums.h"

/* Rows of R that share one pass over the rows above them. */
#define BLOCK_ROWS 48
/* Inverting a matrix of a larger order takes long enough to need checkpoints for Ctrl-C. */
#define LONG_ORDER 512

/* row = scale * (row - sum_p by[p] others[p]), over `width` columns. */
INLINE void eliminate(double *row, const double *others, size_t stride, size_t count, const double *by,
                      size_t width, double scale) {
    for (size_t j = 0; j < width; j += LANES) {
        vreal rest = v_load(row + j);
        for (size_t p = 0; p < count; p++) rest = add_scaled(rest, -by[p], v_load(others + p * stride + j));
        v_store(row + j, scale * rest);
    }
}

/* The product that subtracts the contribution of the finished rows from .. top - 1 from the rows
 * top .. end - 1, in the columns from `top` on. */
static wm_product schur_update(double *factor, size_t stride, size_t from, size_t top, size_t end) {
    const double *above = factor + from * stride + top;
    return (wm_product){end - top,
                        stride - top,
                        top - from,
                        {above, 1, stride},
                        {above, stride},
                        {factor + top * stride + top, stride},
                        -1,
                        WM_UPPER_C};
}

/* Factors a band, given a pointer to its first diagonal entry. A pivot must exceed its `noise`. Within
 * the band, entries left of the diagonal become zero, so that the solves can load whole vectors. */
static bool factor_band(double *band, size_t stride, size_t height, size_t width, const double *noise) {
    for (size_t i = 0; i < height; i++) {
        double *row = band + i * stride, pivot = row[i], by[WM_DENSE_PAD];
        for (size_t p = 0; p < i; p++) {
            by[p] = band[p * stride + i];
            pivot -= by[p] * by[p];
        }
        if (!(pivot > noise[i])) return false;
        pivot = sqrt(pivot);
        eliminate(row, band, stride, i, by, width, 1 / pivot);
        for (size_t p = 0; p < i; p++) row[p] = 0;
        row[i] = pivot;
    }
    return true;
}

/* Each block, and then each band in it, is first updated with all finished rows above it. */
static bool cholesky(wm_thread *self, const double *matrix, size_t order, double shift, double unit,
                     double *factor) {
    const size_t stride = wm_padded(order);
    for (size_t first = 0; first < order; first += BLOCK_ROWS) {
        const size_t last = wm_min(first + BLOCK_ROWS, order);
        double noise[BLOCK_ROWS];
        for (size_t i = first; i < last; i++) {
            const double diagonal = fabs(matrix[i * stride + i]);
            const size_t start = i - i % WM_DENSE_PAD;
            WM_SET_ZERO(factor + i * stride + first, start - first);
            for (size_t j = start; j < stride; j += LANES)
                v_store(factor + i * stride + j, v_load(matrix + i * stride + j));
            noise[i - first] = DBL_EPSILON * diagonal;
            if (shift > 0) factor[i * stride + i] += shift * (diagonal + unit);
        }
        const wm_product from_above = schur_update(factor, stride, 0, first, last);
        if (first > 0) wm_products(self, WM_FLOAT64)->multiply_threaded(self, &from_above);
        for (size_t top = first; top < last; top += WM_DENSE_PAD) {
            const size_t end = wm_min(top + WM_DENSE_PAD, last);
            const wm_product update = schur_update(factor, stride, first, top, end);
            if (top > first) wm_products(self, WM_FLOAT64)->multiply(&update);
            if (!factor_band(update.c.data, stride, end - top, stride - top, noise + (top - first)))
                return false;
        }
    }
    return true;
}

static void solve_lower(const double *factor, size_t stride, size_t order, double *vector, double *out) {
    const size_t width = wm_padded(order);
    for (size_t i = 0; i < order; i++) {
        const double *row = factor + i * stride;
        double value = out[i] = vector[i] / row[i];
        for (size_t j = i - i % LANES; j < width; j += LANES)
            v_store(vector + j, add_scaled(v_load(vector + j), -value, v_load(row + j)));
    }
}

static void solve_upper(const double *factor, size_t stride, size_t order, const double *vector,
                        double *out) {
    const size_t width = wm_padded(order);
    for (size_t j = 0; j < width; j += LANES) v_store(out + j, (vreal){0});
    for (size_t i = order; i-- > 0;) {
        /* The latest entries of `out` are read as scalars: a vector load would stall on their stores. */
        const double *row = factor + i * stride;
        size_t near = i - i % LANES + LANES;
        vreal known = {0};
        for (size_t j = width; j > near; j -= LANES)
            known = v_fma(v_load(row + j - LANES), v_load(out + j - LANES), known);
        double rest = vector[i] - v_sum(known);
        for (size_t j = near - 1; j > i; j--) rest -= row[j] * out[j];
        out[i] = rest * (1 / row[i]);
    }
}

static void solve(const double *factor, size_t order, double *vector, double *out) {
    solve_lower(factor, wm_padded(order), order, vector, out);
    for (size_t i = 0; i < order; i++) vector[i] = out[i];
    solve_upper(factor, wm_padded(order), order, vector, out);
}

/* Back substitution for R X = I, a band of rows at a time from the bottom. */
static void invert(wm_thread *self, const double *factor, size_t order, double *inverse) {
    const size_t stride = wm_padded(order);
    for (size_t below = stride; below > 0; below -= WM_DENSE_PAD) {
        size_t top = below - WM_DENSE_PAD, end = below < order ? below : order;
        if (order > LONG_ORDER) wm_checkpoint(self);
        if (below < order)
            wm_products(self, WM_FLOAT64)
                ->multiply(&(wm_product){WM_DENSE_PAD,
                                         stride - below,
                                         order - below,
                                         {factor + top * stride + below, stride, 1},
                                         {inverse + below * stride + below, stride},
                                         {inverse + top * stride + below, stride},
                                         -1,
                                         WM_UPPER_B});
        for (size_t i = end; i-- > top;) {
            const double *diagonal = factor + i * stride + i;
            double *row = inverse + i * stride + top;
            row[i - top] = 1;
            eliminate(row, row + stride, stride, end - i - 1, diagonal + 1, stride - top, 1 / *diagonal);
        }
    }
}

/* Deleting a column leaves one entry below the diagonal in each later row. Givens rotations of
 * neighbouring rows remove those, and do not change R'R. */
static void remove_variable(double *factor, size_t stride, size_t order, size_t gone) {
    for (size_t i = 0; i < order; i++) {
        double *row = factor + i * stride;
        const size_t first = i > gone ? i - 1 : gone;
        memmove(row + first, row + first + 1, (order - first - 1) * sizeof *row);
        row[order - 1] = 0;
    }
    for (size_t i = gone; i + 1 < order; i++) {
        double *restrict upper = factor + i * stride, *restrict lower = upper + stride;
        const double length = sqrt(upper[i] * upper[i] + lower[i] * lower[i]);
        const double cosine = upper[i] / length, sine = lower[i] / length;
        for (size_t j = i; j + 1 < order; j++) {
            const double top = upper[j], bottom = lower[j];
            upper[j] = cosine * top + sine * bottom;
            lower[j] = cosine * bottom - sine * top;
        }
        lower[i] = 0;
    }
}

const wm_cholesky_table WM_TABLE(wm_cholesky) = {
    cholesky, solve_lower, solve_upper, solve, invert, remove_variable,
};
