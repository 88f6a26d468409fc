/* Finds the singular vectors that a few huge entries hide.
 *
 * Next to a fill value of 1e20, all other entries are below the rounding error of any sum that includes it,
 * so the matrix seems to have rank one. Yet its entries still determine the other singular vectors. Write it
 * as H + L, the huge entries and the others, and let H = U S V'. The singular values and vectors that
 * follow those of H are those of the remainder
 *     (I - UU') L (I - VV'),
 * to within |L|^2 / min(S). No sum in the remainder includes an entry of H. */
#include <string.h>

#include "svd/steps.h"

enum {
    N_EXPONENTS = 2048,
    EMPTY_EXPONENTS = 16, /* a split is tried wherever this many consecutive binary exponents have no entry */
    PIECE_ENTRIES = 1 << 14, /* entries converted between checkpoints */
};

/* A split needs |L| <= LARGEST_RATIO min(S). The error |L|^2 / min(S) is then at most LARGEST_RATIO |L|,
 * and at most LARGEST_RATIO^2 times the matrix's norm. */
#define LARGEST_RATIO 0x1p-20

/* A difference that is at most this share of its terms is taken for rounding error, and set to zero. */
#define CANCELLED 0x1p-46

static size_t exponent_field(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits >> 52) % N_EXPONENTS;
}

/* How many entries have each IEEE exponent field. Field 0 holds zeros and subnormals. */
static const size_t *count_exponents(wm_thread *self, svd_view view) {
    if (!lies_in_rows(view)) view = transposed(view);
    const size_t width = view.columns.size, height = wm_ceil_div(PIECE_ENTRIES, width);
    double *piece = WM_NEW(self, double, height *width);
    size_t *counts = WM_ZEROS(self, size_t, N_EXPONENTS);
    for (size_t top = 0; top < view.rows.size; top += height) {
        if (top) wm_checkpoint(self);
        const svd_view rows = row_range(view, top, height);
        svd_blocks(self, WM_FLOAT64)->read(rows, piece, width);
        for (size_t i = 0; i < rows.rows.size * width; i++) counts[exponent_field(piece[i])]++;
    }
    return counts;
}

/* Writes H (if `large`) or L to `columns`, in column-major order. H has the entries of magnitude >= cutoff.
 */
static void copy_part(wm_thread *self, svd_view view, double cutoff, bool large, double *columns) {
    const size_t height = view.rows.size,
                 band = wm_round_up(wm_ceil_div(PIECE_ENTRIES, view.columns.size), 64);
    for (size_t top = 0; top < height; top += band) {
        if (top) wm_checkpoint(self);
        const svd_view rows = row_range(view, top, band);
        svd_blocks(self, WM_FLOAT64)->read(transposed(rows), columns + top, height);
        for (size_t j = 0; j < view.columns.size; j++) {
            double *entries = columns + j * height + top;
            for (size_t i = 0; i < rows.rows.size; i++)
                entries[i] = (fabs(entries[i]) >= cutoff) == large ? entries[i] : 0;
        }
    }
}

/* out = scale * A v, for a matrix stored by columns. */
static void multiply_vector(const double *columns, size_t height, size_t width, const double *v, double scale,
                            double *restrict out) {
    WM_SET_ZERO(out, height);
    for (size_t j = 0; j < width; j++)
        if (v[j] != 0)
            for (size_t i = 0; i < height; i++) out[i] += scale * columns[j * height + i] * v[j];
}

/* column -= multiple * direction */
static void subtract(double *restrict column, double multiple, const double *direction, size_t height) {
    for (size_t i = 0; multiple != 0 && i < height; i++) {
        const double left = column[i] - multiple * direction[i];
        column[i] = fabs(left) > CANCELLED * fabs(column[i]) ? left : 0;
    }
}

/* The Frobenius norm of a matrix whose entries are below `cutoff`, scaled so that the squares do not
 * overflow. `buffer` has room for a column. */
static double norm_below(wm_thread *self, const double *columns, size_t height, size_t width, double cutoff,
                         double *restrict buffer) {
    const double scale = normalizing_scale(cutoff);
    double square = 0;
    for (size_t j = 0; j < width; j++) {
        for (size_t i = 0; i < height; i++) buffer[i] = flushed(scale * columns[j * height + i]);
        square += svd_symmetric(self)->dot(buffer, buffer, height);
    }
    return sqrt(square) / scale;
}

/* Tries the split at the magnitude `cutoff`. `columns` has room for the matrix, and receives the remainder.
 */
static svd_split split_at(wm_thread *self, svd_view view, double cutoff, size_t count, double *columns) {
    const size_t height = view.rows.size, width = view.columns.size;
    const svd_view part = transposed(view_of_doubles(columns, width, height, height));
    copy_part(self, view, cutoff, true, columns);
    const svd_operand large = svd_inspect(self, part, 0);
    double *values = WM_NEW(self, double, count);
    const svd_span right = svd_right_vectors(self, &large, count, values);
    const size_t rank = right.n_vectors;
    if (rank == count) return (svd_split){0};
    const double *v = right.rows;
    double *u = WM_NEW(self, double, (rank + 1) * height), *product = u + rank * height;
    for (size_t k = 0; k < rank; k++) {
        multiply_vector(columns, height, width, v + k * width, large.view.scale, u + k * height);
        svd_symmetric(self)->orthonormalize(self, u, height, k);
    }

    copy_part(self, view, cutoff, false, columns);
    double norm = norm_below(self, columns, height, width, cutoff, product), before;
    if (!(norm * large.view.scale <= LARGEST_RATIO * values[rank - 1])) return (svd_split){0};
    /* If the projection cancels nearly all of L, what is left is mostly rounding error along U and V.
     * Projecting again removes it. */
    do {
        for (size_t k = 0; k < rank; k++) {
            wm_checkpoint(self);
            multiply_vector(columns, height, width, v + k * width, 1, product);
            for (size_t j = 0; j < width; j++) {
                double *column = columns + j * height;
                subtract(column, v[k * width + j], product, height);
                subtract(column, svd_symmetric(self)->dot(column, u + k * height, height), u + k * height,
                         height);
            }
        }
        before = norm;
        norm = norm_below(self, columns, height, width, cutoff, product);
    } while (norm < LARGEST_RATIO * before);
    return (svd_split){rank, part, CANCELLED * before};
}

svd_split svd_split_off_large(wm_thread *self, const svd_operand *operand, size_t count) {
    svd_split split = {0};
    if (operand->exact_in_float32) return split;
    svd_view view = operand->view;
    view.scale = 1; /* scaling by the largest entry could make L underflow */
    const size_t *counts = count_exponents(self, view),
                 n_normal = view.rows.size * view.columns.size - counts[0];
    double *columns = NULL;
    size_t n_large = 0, n_empty = 0;
    for (size_t exponent = N_EXPONENTS - 1; exponent > 0 && !split.n_large; exponent--) {
        n_large += counts[exponent];
        /* If half the non-zero entries lie above the cutoff, they are the ordinary data, and those below it
         * are likely to be zeros with rounding error. */
        if (2 * n_large >= n_normal) break;
        n_empty = counts[exponent] ? 0 : n_empty + 1;
        if (n_large == 0 || n_empty < EMPTY_EXPONENTS || !counts[exponent - 1]) continue;
        if (!columns) columns = WM_NEW(self, double, view.rows.size *view.columns.size);
        split = split_at(self, view, ldexp(1, (int)exponent - 1023), count, columns);
    }
    return split;
}
