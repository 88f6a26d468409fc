/* Kernel values for a few encoded rows against one panel of columns. See tile.h. */
#include "kernel/tile.h"

#include "simd/elementary.h"
#include "simd/micro.h"

#define HAS_LEVELS (LEVELS_PER_WORD > 0 && WM_BITS == 32)

static const void *words_of(const void *row) { return (const char *)row + WM_BIAS_BYTES; }

static void pack(const wm_encoding *encoding, const void *const *columns, size_t n_columns, void *words) {
    const size_t depth = encoding->depth;
    for (size_t first = 0; first < n_columns; first += STRIP) {
        const size_t width = wm_min(STRIP, n_columns - first);
        const void *vectors[STRIP];
        for (size_t j = 0; j < width; j++) vectors[j] = words_of(columns[first + j]);
        real *strip = (real *)words + first * depth;
        pack_strip(vectors, width, depth, strip);
#if HAS_LEVELS && PANEL_LEVEL_SHIFT
        if (encoding->form == WM_LEVELS)
            for (size_t k = 0; k < depth * STRIP; k += LANES)
                v_store(strip + k, (vreal)((vword)v_load(strip + k) ^ PANEL_LEVEL_SHIFT * 0x01010101u));
#endif
    }
}

/* Products ------------------------------------------------------------------------------------- */

#if HAS_LEVELS
INLINE vreal step_levels(vreal sum, vreal row, vreal strip) {
    return (vreal)v_dot_levels((vword)sum, (vword)row, (vword)strip);
}
#endif

/* With `adding`, the tile is added to what the stage holds. */
INLINE void stage_tile(tile_step step, int n_rows, int n_vectors, const void *const *words, const real *strip,
                       size_t depth, bool adding, real *stage) {
    vreal tile[TILE_ROWS][TILE_VECTORS];
    micro_tile(step, n_rows, n_vectors, words, strip, depth, tile);
    if (adding) UNROLL
    for (int i = 0; i < n_rows; i++) UNROLL
    for (int v = 0; v < n_vectors; v++) tile[i][v] += v_load(stage + i * WM_PANEL + v * LANES);
    UNROLL
    for (int i = 0; i < n_rows; i++) UNROLL
    for (int v = 0; v < n_vectors; v++) v_store(stage + i * WM_PANEL + v * LANES, tile[i][v]);
}

INLINE void stage_strip(tile_step step, int n_vectors, const void *const *words, size_t n_rows,
                        const real *strip, size_t depth, bool adding, real *stage) {
    size_t i = 0;
    /* One or two rows are quicker alone than in a padded tile. */
    for (; i + 2 < n_rows; i += TILE_ROWS)
        stage_tile(step, TILE_ROWS, n_vectors, words + i, strip, depth, adding, stage + i * WM_PANEL);
    for (; i < n_rows; i++)
        stage_tile(step, 1, n_vectors, words + i, strip, depth, adding, stage + i * WM_PANEL);
}

/* Over `length` of each row's `depth` words, from `offset` on. */
INLINE void partial_products(tile_step step, const void *const *rows, size_t n_rows, const wm_panel *panel,
                             size_t depth, size_t offset, size_t length, bool adding, real *stage) {
    const void *words[WM_STAGE_ROWS];
    for (size_t i = 0; i < wm_round_up(n_rows, TILE_ROWS); i++)
        words[i] = (const real *)words_of(rows[wm_min(i, n_rows - 1)]) + offset;
    for (size_t first = 0; first < panel->n_columns; first += STRIP) {
        const real *strip = (const real *)panel->words + first * depth + offset * STRIP;
        if (panel->n_columns - first <= LANES)
            stage_strip(step, 1, words, n_rows, strip, length, adding, stage + first);
        else stage_strip(step, TILE_VECTORS, words, n_rows, strip, length, adding, stage + first);
    }
}

INLINE void dense_products(tile_step step, const void *const *rows, size_t n_rows, const wm_panel *panel,
                           size_t depth, real *stage) {
    const size_t run = wm_run_length(depth);
    for (size_t offset = 0; offset < depth; offset += run)
        partial_products(step, rows, n_rows, panel, depth, offset, wm_min(run, depth - offset), offset > 0,
                         stage);
}

#if HAS_LEVELS
static uint32_t word_at(const void *words, size_t k) {
    uint32_t word;
    memcpy(&word, (const char *)words + k * sizeof word, sizeof word);
    return word;
}

/* Adds up the exact results of each part of the rows, and leaves them in the encoding's precision. */
static void products_by_parts(const wm_encoding *encoding, const void *const *rows, size_t n_rows,
                              const wm_panel *panel, void *stage) {
    const size_t depth = encoding->depth, part_words = depth / encoding->n_parts;
    double totals[WM_STAGE_ROWS * WM_PANEL] = {0};
    for (size_t part = 0; part < depth; part += part_words) {
        partial_products(step_levels, rows, n_rows, panel, depth, part + WM_BIAS_WORDS,
                         part_words - WM_BIAS_WORDS, false, stage);
        for (size_t c = 0; c < panel->n_columns; c++) {
            /* Packing shifted this bias along with the levels. */
            const uint32_t bias =
                word_at(panel->words, c / STRIP * STRIP * depth + (part + 1) * STRIP + c % STRIP) ^
                PANEL_LEVEL_SHIFT * 0x01010101u;
            for (size_t i = 0; i < n_rows; i++)
                totals[i * WM_PANEL + c] +=
                    (int32_t)(2 * word_at(stage, i * WM_PANEL + c) + bias + word_at(words_of(rows[i]), part));
        }
    }
    for (size_t k = 0; k < n_rows * WM_PANEL; k++)
        if (encoding->precision == WM_FLOAT32) ((float *)stage)[k] = (float)totals[k];
        else ((double *)stage)[k] = totals[k];
}
#endif

/* Eight sums hide the latency of a multiply-add; a panel may be narrower than that. */
#define SPARSE_VECTORS (WM_PANEL / LANES < 8 ? WM_PANEL / LANES : 8)

INLINE void sparse_strip(int n_vectors, const wm_sparse_row *row, const wm_panel *panel, size_t first,
                         real *stage) {
    vreal sums[SPARSE_VECTORS] = {0};
    const real *table = (const real *)panel->words + first;
    for (size_t k = 0; k < row->n; k++) {
        const real *values = table + (size_t)panel->slot_of[row->columns[k]] * panel->pitch;
        const vreal value = v_splat((real)row->values[k]);
        UNROLL
        for (int v = 0; v < n_vectors; v++) sums[v] = v_fma(value, v_load(values + v * LANES), sums[v]);
    }
    UNROLL
    for (int v = 0; v < n_vectors; v++) v_store(stage + first + v * LANES, sums[v]);
}

static void sparse_products(const void *const *rows, size_t n_rows, const wm_panel *panel, real *stage) {
    for (size_t i = 0; i < n_rows; i++, stage += WM_PANEL)
        for (size_t first = 0; first < panel->n_columns; first += SPARSE_VECTORS * LANES)
            if (panel->n_columns - first <= LANES) sparse_strip(1, rows[i], panel, first, stage);
            else sparse_strip(SPARSE_VECTORS, rows[i], panel, first, stage);
}

#if WM_BITS == 64
/* Turns the products of sparse rows into their squared distances. */
static void sparse_distances(const wm_encoding *encoding, const void *const *rows, size_t n_rows,
                             const wm_panel *panel, double *stage) {
    for (size_t i = 0; i < n_rows; i++, stage += WM_PANEL) {
        const wm_sparse_row *row = rows[i];
        for (size_t c = 0; c < panel->n_columns; c += LANES) {
            vreal sum = v_fma(v_load(stage + c), v_splat(-2), v_load(panel->norms + c) + row->norm);
            for (size_t h = 0; h < encoding->n_subtracted; h++)
                sum = step_distance(sum, v_splat(row->subtracted[h]),
                                    v_load(panel->subtracted + h * WM_PANEL + c));
            v_store(stage + c, sum);
        }
    }
}
#endif

static void products(const wm_encoding *encoding, const void *const *rows, size_t n_rows,
                     const wm_panel *panel, void *stage) {
    const size_t depth = encoding->depth;
    switch (encoding->form) {
    case WM_PRODUCT: dense_products(step_product, rows, n_rows, panel, depth, stage); break;
    case WM_DIFFERENCE: dense_products(step_distance, rows, n_rows, panel, depth, stage); break;
#if HAS_LEVELS
    case WM_LEVELS:
        if (wm_has_integer_bias(encoding))
            partial_products(step_levels, rows, n_rows, panel, depth, 0, depth, false, stage);
        else products_by_parts(encoding, rows, n_rows, panel, stage);
        break;
#endif
    default: sparse_products(rows, n_rows, panel, stage);
    }
#if WM_BITS == 64
    if (encoding->form == WM_SPARSE_DIFFERENCE) sparse_distances(encoding, rows, n_rows, panel, stage);
#endif
}

/* The kernel's function ------------------------------------------------------------------------ */

typedef uint32_t vlevels __attribute__((vector_size(LANES * 4))); /* wraps on the way to a sum that fits */
typedef int32_t vsigned __attribute__((vector_size(LANES * 4)));
typedef double vwide __attribute__((vector_size(LANES * 8)));

INLINE void add_widened(double *sums, vreal values) {
    vwide total;
    memcpy(&total, sums, sizeof total);
    total += __builtin_convertvector(values, vwide);
    memcpy(sums, &total, sizeof total);
}

typedef struct {
    const void *stage, *biases;
    vreal scale, offset;
    int degree;
} finisher;

INLINE vreal kernel_value(wm_kernel_kind kind, bool levels, const finisher *from, const void *row, size_t i,
                          size_t column) {
    vreal t;
    if (levels) {
        vlevels product, bias;
        memcpy(&product, (const uint32_t *)from->stage + i * WM_PANEL + column, sizeof product);
        memcpy(&bias, (const uint32_t *)from->biases + column, sizeof bias);
        const vsigned exact = (vsigned)(product + product + bias + *(const uint32_t *)row);
        t = v_fma(__builtin_convertvector(exact, vreal), from->scale, from->offset);
    } else {
        const vreal bias = v_load((const real *)from->biases + column) + *(const real *)row;
        t = v_fma(v_load((const real *)from->stage + i * WM_PANEL + column), from->scale, bias);
    }
    if (kind == WM_RBF) return v_exp2_negative(t);
    if (kind == WM_SIGMOID) return v_tanh(t);
    return kind == WM_POLY ? v_power(t, from->degree) : t;
}

/* Side by side, four vectors keep the pipelines full through the polynomial's chain. */
#define FINISH_VECTORS 4

INLINE void sum_strip(wm_kernel_kind kind, bool levels, bool with_sizes, int n_vectors, const finisher *from,
                      const void *const *rows, size_t n_rows, size_t first, const wm_sink *sink) {
    vreal sums[FINISH_VECTORS] = {0}, sizes[FINISH_VECTORS] = {0};
    for (size_t i = 0; i < n_rows; i++) {
        const vreal coef = v_splat((real)sink->coef[i]);
        UNROLL
        for (int v = 0; v < n_vectors; v++) {
            const vreal value = kernel_value(kind, levels, from, rows[i], i, first + v * LANES);
            sums[v] = v_fma(coef, value, sums[v]);
            if (with_sizes) sizes[v] = v_fma(v_abs(coef), value, sizes[v]);
        }
    }
    UNROLL
    for (int v = 0; v < n_vectors; v++) {
        add_widened(sink->sums + first + v * LANES, sums[v]);
        if (with_sizes) add_widened(sink->sizes + first + v * LANES, sizes[v]);
    }
}

INLINE void finish_strip(wm_kernel_kind kind, bool levels, int n_vectors, const finisher *from,
                         const void *const *rows, size_t n_rows, size_t first, size_t n_left,
                         const wm_sink *sink) {
    if (sink->coef) {
        if (WM_BITS == 32 && kind == WM_RBF && sink->sizes)
            sum_strip(kind, levels, true, n_vectors, from, rows, n_rows, first, sink);
        else sum_strip(kind, levels, false, n_vectors, from, rows, n_rows, first, sink);
        return;
    }
    for (size_t i = 0; i < n_rows; i++) {
        real *to = (real *)sink->rows[i] + sink->offset + first;
        vreal values[FINISH_VECTORS];
        UNROLL
        for (int v = 0; v < n_vectors; v++)
            values[v] = kernel_value(kind, levels, from, rows[i], i, first + v * LANES);
        UNROLL
        for (int v = 0; v < n_vectors; v++)
            v_store_first(to + v * LANES, values[v], n_vectors > 1 ? LANES : n_left);
    }
}

INLINE void finish_as(wm_kernel_kind kind, const wm_encoding *encoding, const void *const *rows,
                      size_t n_rows, const wm_panel *panel, const void *stage, const wm_sink *sink) {
    const bool has_offset = kind == WM_POLY || kind == WM_SIGMOID;
    const finisher from = {stage, panel->biases, v_splat((real)encoding->scale),
                           v_splat(has_offset ? (real)encoding->kernel.coef0 : 0), encoding->kernel.degree};
    const bool levels = LEVELS_PER_WORD > 0 && wm_has_integer_bias(encoding);
    const size_t n = panel->n_columns;
    size_t first = 0;
    for (; first + FINISH_VECTORS * LANES <= n; first += FINISH_VECTORS * LANES)
        if (levels) finish_strip(kind, true, FINISH_VECTORS, &from, rows, n_rows, first, n - first, sink);
        else finish_strip(kind, false, FINISH_VECTORS, &from, rows, n_rows, first, n - first, sink);
    for (; first < n; first += LANES)
        finish_strip(kind, levels, 1, &from, rows, n_rows, first, n - first, sink);
}

static void finish(const wm_encoding *encoding, const void *const *rows, size_t n_rows, const wm_panel *panel,
                   const void *stage, const wm_sink *sink) {
    switch (encoding->kernel.kind) {
    case WM_RBF: finish_as(WM_RBF, encoding, rows, n_rows, panel, stage, sink); break;
    case WM_POLY: finish_as(WM_POLY, encoding, rows, n_rows, panel, stage, sink); break;
    case WM_SIGMOID: finish_as(WM_SIGMOID, encoding, rows, n_rows, panel, stage, sink); break;
    default: finish_as(WM_LINEAR, encoding, rows, n_rows, panel, stage, sink);
    }
}

/* Weighted sums of stored values --------------------------------------------------------------- */

INLINE void fold_strip(int n_vectors, const void *const *rows, size_t offset, const double *coef,
                       size_t n_rows, double *sums) {
    vreal partial[FINISH_VECTORS] = {0};
    for (size_t i = 0; i < n_rows; i++) {
        const real *values = (const real *)rows[i] + offset;
        UNROLL
        for (int v = 0; v < n_vectors; v++)
            partial[v] = v_fma(v_splat((real)coef[i]), v_load(values + v * LANES), partial[v]);
    }
    UNROLL
    for (int v = 0; v < n_vectors; v++) add_widened(sums + v * LANES, partial[v]);
}

static void fold(const void *const *rows, size_t offset, const double *coef, size_t n_rows, size_t n_columns,
                 double *sums) {
    size_t first = 0;
    for (; first + FINISH_VECTORS * LANES <= n_columns; first += FINISH_VECTORS * LANES)
        fold_strip(FINISH_VECTORS, rows, offset + first, coef, n_rows, sums + first);
    for (; first < n_columns; first += LANES) fold_strip(1, rows, offset + first, coef, n_rows, sums + first);
}

static void turn(const void *const *from, size_t from_offset, size_t n_rows, void *const *to,
                 size_t to_offset, size_t n_columns) {
    for (size_t r = 0; r < n_rows; r += LANES)
        for (size_t c = 0; c < n_columns; c += LANES) {
            if (r + LANES <= n_rows && c + LANES <= n_columns) {
                vreal square[LANES];
                UNROLL
                for (size_t k = 0; k < LANES; k++)
                    square[k] = v_load((const real *)from[r + k] + from_offset + c);
                v_transpose(square);
                UNROLL
                for (size_t k = 0; k < LANES; k++) v_store((real *)to[c + k] + to_offset + r, square[k]);
                continue;
            }
            for (size_t j = c; j < wm_min(c + LANES, n_columns); j++)
                for (size_t i = r; i < wm_min(r + LANES, n_rows); i++)
                    ((real *)to[j])[to_offset + i] = ((const real *)from[i])[from_offset + j];
        }
}

const wm_tile_kernels WM_TABLE(wm_tile) = {LANES, STRIP, pack, products, finish, fold, turn};
