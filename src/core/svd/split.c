/* Finding the singular vectors that a few huge entries hide.
 *
 * Beside a fill value of 1e20, the rest of a matrix is below the rounding of any sum that holds the
 * fill, so the matrix seems to have rank one. Its entries still determine the other vectors. Write
 * it as H + L, the huge entries and the others, and let H = U S V'. The singular values and vectors
 * that follow those of H are those of the remainder
 *     (I - UU') L (I - VV'),
 * to within |L|^2 / min(S). No sum in the remainder holds an entry of H. */
#include <string.h>

#include "svd/steps.h"

enum {
    N_EXPONENTS = 2048,
    GAP = 16, /* H ends where this many binary orders of magnitude in a row hold no entry */
    PIECE_ENTRIES = 1 << 14,
};

/* The most that |L| may be of min(S). The remainder is then right to this share of |L|, and to its
 * square times the matrix's norm. */
#define LARGEST_RATIO 0x1p-20

/* A difference that is at most this share of its terms is rounding error. */
#define CANCELLED 0x1p-46

static size_t exponent_field(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits >> 52) % N_EXPONENTS;
}

/* A power of two above all entries of L and not above any of H, or 0 if there is no gap. It is also
 * 0 if most non-zero entries are above the gap, since the others are then likely to be rounded zeros. */
static double find_gap(wm_thread *self, svd_view view) {
    if (!lies_in_rows(view)) view = transposed(view);
    const size_t width = view.columns.size, height = wm_ceil_div(PIECE_ENTRIES, width);
    double *piece = WM_NEW(self, double, height * width);
    size_t *counts = WM_ZEROS(self, size_t, N_EXPONENTS), n_small = 0, n_large = 0, exponent = 0;
    for (size_t top = 0; top < view.rows.size; top += height) {
        if (top) wm_checkpoint(self);
        const svd_view rows = row_range(view, top, height);
        svd_blocks(self, WM_FLOAT64)->read(rows, piece, width);
        for (size_t i = 0; i < rows.rows.size * width; i++) {
            const size_t field = exponent_field(piece[i]);
            counts[field]++;
            n_small += field > 0;
            exponent = wm_max(exponent, field);
        }
    }
    for (size_t n_empty = 0; exponent > 0 && n_empty < GAP; exponent--) {
        n_empty = counts[exponent] ? 0 : n_empty + 1;
        n_large += counts[exponent], n_small -= counts[exponent];
    }
    return n_small > n_large ? ldexp(1, (int)exponent - 1022) : 0;
}

/* Copies either H or L, a column at a time. */
static void copy_part(wm_thread *self, svd_view view, double gap, bool large, double *columns) {
    const size_t height = view.rows.size, band = wm_round_up(wm_ceil_div(PIECE_ENTRIES, view.columns.size), 64);
    for (size_t top = 0; top < height; top += band) {
        if (top) wm_checkpoint(self);
        const svd_view rows = row_range(view, top, band);
        svd_blocks(self, WM_FLOAT64)->read(transposed(rows), columns + top, height);
        for (size_t j = 0; j < view.columns.size; j++) {
            double *entries = columns + j * height + top;
            for (size_t i = 0; i < rows.rows.size; i++) entries[i] = (fabs(entries[i]) >= gap) == large ? entries[i] : 0;
        }
    }
}

/* out = scale * A v, for a matrix stored by columns. */
static void multiply(const double *columns, size_t height, size_t width, const double *v, double scale,
                     double *restrict out) {
    memset(out, 0, height * sizeof *out);
    for (size_t j = 0; j < width; j++)
        if (v[j] != 0)
            for (size_t i = 0; i < height; i++) out[i] += scale * columns[j * height + i] * v[j];
}

/* column -= weight * direction */
static void subtract(double *restrict column, double weight, const double *direction, size_t height) {
    for (size_t i = 0; weight != 0 && i < height; i++) {
        const double left = column[i] - weight * direction[i];
        column[i] = fabs(left) > CANCELLED * fabs(column[i]) ? left : 0;
    }
}

svd_split svd_split_off_large(wm_thread *self, const svd_operand *operand, size_t count) {
    svd_view view = operand->view;
    view.scale = 1; /* scaling by the largest entry could make L underflow */
    const double gap = operand->exact_in_float ? 0 : find_gap(self, view);
    if (gap == 0) return (svd_split){0};

    const size_t height = view.rows.size, width = view.columns.size;
    double *columns = WM_NEW(self, double, height * width), *values = WM_NEW(self, double, count);
    const svd_view part = transposed(view_of_doubles(columns, width, height, height));
    copy_part(self, view, gap, true, columns);
    const svd_operand large = svd_survey(self, part, 0);
    const svd_span right = svd_right_vectors(self, &large, count, values);
    const size_t rank = right.n_vectors;
    if (rank == count) return (svd_split){0};
    const double *v = right.rows;
    double *u = WM_NEW(self, double, (rank + 1) * height), *product = u + rank * height;
    for (size_t k = 0; k < rank; k++) {
        multiply(columns, height, width, v + k * width, large.view.scale, u + k * height);
        svd_symmetric(self)->orthonormalize(self, u, height, k);
    }

    copy_part(self, view, gap, false, columns);
    const double scale = normalizing_scale(gap);
    double square = 0;
    for (size_t i = 0; i < height * width; i++) square += (scale * columns[i]) * (scale * columns[i]);
    const double norm = sqrt(square) / scale;
    if (!(norm * large.view.scale <= LARGEST_RATIO * values[rank - 1])) return (svd_split){0};
    for (size_t k = 0; k < rank; k++) {
        wm_checkpoint(self);
        multiply(columns, height, width, v + k * width, 1, product);
        for (size_t j = 0; j < width; j++) {
            double *column = columns + j * height;
            subtract(column, v[k * width + j], product, height);
            subtract(column, svd_symmetric(self)->dot(column, u + k * height, height), u + k * height, height);
        }
    }
    return (svd_split){rank, part, CANCELLED * norm};
}
