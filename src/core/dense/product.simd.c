/* The matrix product c += sign * a b, read in place with no packing. */
#include "dense/kernels.h"
#include "dense/sums.h"

/* A tile is the block of c that is summed in registers: PRODUCT_ROWS x PRODUCT_VECTORS vectors. With one
 * row of b and one broadcast entry of a, it fills 28 of AVX-512's 32 registers, and all 16 elsewhere. */
#define PRODUCT_ROWS (VECTOR_BYTES == 64 ? 8 : 4)
#define PRODUCT_VECTORS 3

INLINE void add_to_doubles(double *restrict to, double sign, vreal terms) {
#if WM_BITS == 64
    v_store(to, add_scaled(v_load(to), sign, terms));
#else
    real lanes[LANES];
    v_store(lanes, terms);
    for (int lane = 0; lane < LANES; lane++) to[lane] += sign * (double)lanes[lane];
#endif
}

INLINE void multiply_tile(const wm_product *p, size_t row, size_t column, size_t depth, const size_t n_rows,
                          const size_t n_vectors) {
    const size_t a_stride = p->a.stride, a_step = p->a.step, b_stride = p->b.stride;
    const real *a = (const real *)p->a.data + row * a_stride, *b = (const real *)p->b.data + column;
    vreal sums[PRODUCT_ROWS][PRODUCT_VECTORS];
    UNROLL
    for (size_t i = 0; i < n_rows; i++) UNROLL
    for (size_t v = 0; v < n_vectors; v++) sums[i][v] = (vreal){0};
    for (size_t step = 0; step < depth; step++, a += a_step, b += b_stride) {
        UNROLL
        for (size_t i = 0; i < n_rows; i++) {
            UNROLL
            for (size_t v = 0; v < n_vectors; v++)
                sums[i][v] = add_scaled(sums[i][v], a[i * a_stride], v_load(b + v * LANES));
        }
    }
    const size_t c_stride = p->c.stride;
    const double sign = p->sign;
    double *c = p->c.data + row * c_stride + column;
    UNROLL
    for (size_t i = 0; i < n_rows; i++, c += c_stride) {
        UNROLL
        for (size_t v = 0; v < n_vectors; v++) add_to_doubles(c + v * LANES, sign, sums[i][v]);
    }
}

/* Multiplies by one strip of b: the columns of one tile, which stay in cache while all rows of a pass. */
INLINE void multiply_strip(const wm_product *p, size_t column, const size_t n_vectors) {
    size_t end = column + n_vectors * LANES;
    size_t depth = p->shape == WM_UPPER_B && end < p->k ? end : p->k;
    size_t height = p->shape == WM_UPPER_C && end < p->m ? end : p->m;
    size_t row = 0;
    for (; row + PRODUCT_ROWS <= height; row += PRODUCT_ROWS)
        multiply_tile(p, row, column, depth, PRODUCT_ROWS, n_vectors);
    for (; row + 2 <= height; row += 2) multiply_tile(p, row, column, depth, 2, n_vectors);
    if (row < height) multiply_tile(p, row, column, depth, 1, n_vectors);
}

static void multiply(const wm_product *product) {
    /* The strip of leftover columns goes first, where an upper triangle gives it the least work. */
    size_t odd = product->n / LANES % PRODUCT_VECTORS;
    if (odd == 1) multiply_strip(product, 0, 1);
    if (odd == 2) multiply_strip(product, 0, 2);
    for (size_t column = odd * LANES; column < product->n; column += PRODUCT_VECTORS * LANES)
        multiply_strip(product, column, PRODUCT_VECTORS);
}

const wm_product_kernels WM_TABLE(wm_products) = {multiply};
