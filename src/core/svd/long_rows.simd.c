/* Products of a few long rows, such as a class of ten images.
 *
 * The micro-kernel would need them transposed, and padded to the size of its tile. Here the vectors run along
 * the rows instead. */
#include "simd/vector.h"
#include "svd/tables.h"

/* Both products keep TALL x WIDE sums in registers. */
enum { TALL = 4, WIDE = 3 };

static void add_gram(const double *rows, size_t n_rows, double *gram, size_t stride) {
    for (size_t top = 0; top < n_rows; top += TALL)
        for (size_t left = 0; left < wm_min(top + TALL, n_rows); left += WIDE) {
            const double *a[TALL], *b[WIDE];
            vreal sums[TALL][WIDE] = {0};
            UNROLLED_FOR (size_t i = 0; i < TALL; i++) a[i] = rows + wm_min(top + i, n_rows - 1) * SVD_PIECE;
            UNROLLED_FOR (size_t j = 0; j < WIDE; j++) b[j] = rows + wm_min(left + j, n_rows - 1) * SVD_PIECE;
            for (size_t k = 0; k < SVD_PIECE; k += LANES) {
                UNROLLED_FOR (size_t i = 0; i < TALL; i++)
                    UNROLLED_FOR (size_t j = 0; j < WIDE; j++)
                        sums[i][j] = v_fma(v_load(a[i] + k), v_load(b[j] + k), sums[i][j]);
            }
            UNROLLED_FOR (size_t i = 0; i < TALL; i++)
                UNROLLED_FOR (size_t j = 0; j < WIDE; j++)
                    if (top + i < n_rows && left + j < n_rows)
                        gram[(top + i) * stride + left + j] += v_sum(sums[i][j]);
        }
}

static void combine(const double *rows, const svd_span *weights, double *out) {
    const size_t n_rows = weights->length, count = weights->n_vectors;
    for (size_t top = 0; top < count; top += WIDE) {
        const double *factors[WIDE];
        UNROLLED_FOR (size_t i = 0; i < WIDE; i++)
            factors[i] = (const double *)weights->rows + wm_min(top + i, count - 1) * n_rows;
        for (size_t k = 0; k < SVD_PIECE; k += TALL * LANES) {
            vreal sums[WIDE][TALL] = {0};
            for (size_t row = 0; row < n_rows; row++) {
                const double *entries = rows + row * SVD_PIECE + k;
                UNROLLED_FOR (size_t i = 0; i < WIDE; i++)
                    UNROLLED_FOR (size_t v = 0; v < TALL; v++)
                        sums[i][v] = v_fma(v_splat(factors[i][row]), v_load(entries + v * LANES), sums[i][v]);
            }
            UNROLLED_FOR (size_t i = 0; i < WIDE; i++)
                UNROLLED_FOR (size_t v = 0; v < TALL; v++)
                    if (top + i < count) v_store(out + (top + i) * SVD_PIECE + k + v * LANES, sums[i][v]);
        }
    }
}

static void fix_sign(double *row, size_t length) {
    vreal below = {0}, above = {0};
    size_t j = 0;
    for (; j + LANES <= length; j += LANES)
        below = v_max(below, -v_load(row + j)), above = v_max(above, v_load(row + j));
    for (; j < length; j++) below = v_max(below, v_splat(-row[j])), above = v_max(above, v_splat(row[j]));
    if (v_largest(below) > v_largest(above))
        for (j = 0; j < length; j++) row[j] = -row[j];
}

const svd_long_rows_table WM_TABLE(svd_long_rows) = {add_gram, combine, fix_sign};
