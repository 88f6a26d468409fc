/* The matrix product c += sign * a b, read in place with no packing.
 *
 * A tile is the block of c that is summed in registers, and a strip is the columns of b that one tile
 * needs. Each entry of c sums its terms in order in one lane, so neither tiles nor threads affect it. */
#include "dense/tables.h"
#include "dense/sums.h"

/* A tile is PRODUCT_ROWS x PRODUCT_VECTORS vectors. With one row of the strip and one broadcast entry of
 * a, it fills 28 of AVX-512's 32 registers, and all 16 of AVX2's. In float32, SSE2 is a quarter faster
 * with a narrower tile. */
#if VECTOR_BYTES == 16 && WM_BITS == 32
enum { PRODUCT_ROWS = 6, PRODUCT_VECTORS = 2 };
#else
enum { PRODUCT_ROWS = VECTOR_BYTES == 64 ? 8 : 4, PRODUCT_VECTORS = 3 };
#endif
/* The columns of c in one task: whole strips and whole cache lines on every instruction set. */
#define TASK_COLUMNS WM_WIDEST_STRIP

#define HAS_BYTES (WM_BITS == 32 && LEVELS_PER_WORD > 0)

/* In the functions below, `bytes` says that each word of a and b holds packed bytes, and that the sums are
 * 32-bit integers. The sums for row i of c then have the initial value offsets[i]: see multiply_bytes(). */
typedef struct {
    wm_product product;
    const real *offsets;
} product_job;

INLINE vreal broadcast(const real *word) {
    real_bits bits;
    memcpy(&bits, word, sizeof bits);
    return (vreal)(bits + (vmask){0});
}

INLINE vreal multiply_add(bool bytes, vreal sum, vreal a, vreal b) {
#if HAS_BYTES
    if (bytes) return (vreal)v_dot_levels((vword)sum, (vword)a, (vword)b);
#endif
    (void)bytes;
    return v_fma(a, b, sum);
}

INLINE void add_to_doubles(bool bytes, double *restrict to, double sign, vreal terms) {
    real reals[LANES];
    real_bits integers[LANES];
    if (WM_BITS == 64) {
        v_store(to, add_scaled(v_load(to), (real)sign, terms));
        return;
    }
    v_store(bytes ? (void *)integers : reals, terms);
    for (int lane = 0; lane < LANES; lane++)
        to[lane] += sign * (bytes ? (double)integers[lane] : (double)reals[lane]);
}

INLINE void multiply_tile(bool bytes, const wm_product *p, const real *offsets, size_t row, size_t column,
                          size_t depth, const size_t n_rows, const size_t n_vectors) {
    const size_t a_stride = p->a.stride, a_step = p->a.step, b_stride = p->b.stride;
    const real *a = (const real *)p->a.data + row * a_stride, *b = (const real *)p->b.data + column;
    vreal sums[PRODUCT_ROWS][PRODUCT_VECTORS];
    UNROLLED_FOR (size_t i = 0; i < n_rows; i++) {
        UNROLLED_FOR (size_t v = 0; v < n_vectors; v++)
            sums[i][v] = bytes ? broadcast(offsets + row + i) : (vreal){0};
    }
    for (size_t step = 0; step < depth; step++, a += a_step, b += b_stride) {
        UNROLLED_FOR (size_t i = 0; i < n_rows; i++) {
            UNROLLED_FOR (size_t v = 0; v < n_vectors; v++)
                sums[i][v] =
                    multiply_add(bytes, sums[i][v], broadcast(a + i * a_stride), v_load(b + v * LANES));
        }
    }
    const size_t c_stride = p->c.stride;
    const double sign = p->sign;
    double *c = p->c.data + row * c_stride + column;
    UNROLLED_FOR (size_t i = 0; i < n_rows; i++, c += c_stride) {
        UNROLLED_FOR (size_t v = 0; v < n_vectors; v++)
            add_to_doubles(bytes, c + v * LANES, sign, sums[i][v]);
    }
}

/* The strip stays in the L1 cache while all rows of a pass by it. */
INLINE void multiply_strip(bool bytes, const wm_product *p, const real *offsets, size_t column,
                           const size_t n_vectors) {
    const size_t end = column + n_vectors * LANES;
    const size_t depth = p->shape == WM_UPPER_B && end < p->k ? end : p->k;
    const size_t height = p->shape == WM_UPPER_C && end < p->m ? end : p->m;
    size_t row = p->shape == WM_LOWER_C ? column : 0;
    for (; row + PRODUCT_ROWS <= height; row += PRODUCT_ROWS)
        multiply_tile(bytes, p, offsets, row, column, depth, PRODUCT_ROWS, n_vectors);
    for (; row + 2 <= height; row += 2) multiply_tile(bytes, p, offsets, row, column, depth, 2, n_vectors);
    if (row < height) multiply_tile(bytes, p, offsets, row, column, depth, 1, n_vectors);
}

INLINE void multiply_columns(bool bytes, const wm_product *p, const real *offsets, size_t first, size_t end) {
    /* The strip of leftover columns goes first, where an upper triangle gives it the least work. */
    const size_t odd = (end - first) / LANES % PRODUCT_VECTORS;
    if (odd == 1) multiply_strip(bytes, p, offsets, first, 1);
    if (odd == 2) multiply_strip(bytes, p, offsets, first, 2);
    for (size_t column = first + odd * LANES; column < end; column += PRODUCT_VECTORS * LANES)
        multiply_strip(bytes, p, offsets, column, PRODUCT_VECTORS);
}

static void multiply_reals(const wm_product *p, size_t first, size_t end) {
    multiply_columns(false, p, NULL, first, end);
}

static void multiply(const wm_product *product) { multiply_reals(product, 0, product->n); }

static void multiply_task(wm_thread *self, void *context, size_t task) {
    (void)self;
    const product_job *job = context;
    const size_t first = task * TASK_COLUMNS, end = wm_min(first + TASK_COLUMNS, job->product.n);
    if (HAS_BYTES && job->offsets) multiply_columns(true, &job->product, job->offsets, first, end);
    else multiply_reals(&job->product, first, end);
}

static void share(wm_thread *self, product_job job) {
    const wm_product *p = &job.product;
    const size_t width =
        p->shape == WM_UPPER_C || p->shape == WM_LOWER_C ? p->n - wm_min(p->m, p->n) / 2 : p->n;
    const double cycles = (double)(p->m * p->k) * (double)width / (2 * LANES);
    wm_parallel_for(self, wm_ceil_div(p->n, TASK_COLUMNS), cycles, multiply_task, &job);
}

static void multiply_threaded(wm_thread *self, const wm_product *product) {
    if (product->n <= TASK_COLUMNS) multiply(product);
    else share(self, (product_job){*product, NULL});
}

#if HAS_BYTES
static void pack_bytes(const float *rows, size_t depth, size_t width, void *words, size_t stride) {
    for (size_t k = 0; k < depth; k++, rows += LEVELS_PER_WORD * width) {
        for (size_t j = 0; j < width; j += LANES) {
            vword packed = {0};
            UNROLLED_FOR (uint32_t i = 0; i < LEVELS_PER_WORD; i++)
                packed |= (vword) __builtin_convertvector(v_load(rows + i * width + j), vmask)
                          << i * 32 / LEVELS_PER_WORD;
            v_store((float *)words + k * stride + j, (vreal)packed);
        }
    }
}

/* VNNI multiplies unsigned by signed bytes. There b is replaced by b - 128, and each sum starts at
 * 128 sum_p a[i][p] to make up for it. */
static void multiply_bytes(wm_thread *self, const wm_product *product) {
    const size_t mark = wm_mark(self), n = product->n, stride = product->b.stride;
    real *offsets = WM_ZEROS(self, real, wm_max(product->m, n));
    product_job job = {*product, offsets};
    if (PANEL_LEVEL_SHIFT) {
        const vword shift = PANEL_LEVEL_SHIFT * 0x01010101u + (vword){0};
        real *shifted = WM_NEW(self, real, product->k * stride);
        for (size_t k = 0; k < product->k; k++) {
            for (size_t j = 0; j < n; j += LANES) {
                const vword words = (vword)v_load((const real *)product->b.data + k * stride + j);
                v_store(shifted + k * stride + j, (vreal)(words ^ shift));
                /* As signed bytes, `shift` holds -128. */
                v_store(offsets + j,
                        (vreal)((vword)v_load(offsets + j) - v_dot_levels((vword){0}, words, shift)));
            }
        }
        job.product.b.data = shifted;
    }
    share(self, job);
    wm_release(self, mark);
}
#endif

const wm_products_table WM_TABLE(wm_products) = {
    .multiply = multiply,
    .multiply_threaded = multiply_threaded,
#if HAS_BYTES
    .bytes_per_word = LEVELS_PER_WORD,
    .pack_bytes = pack_bytes,
    .multiply_bytes = multiply_bytes,
#endif
};
