/* Kernel values for a few encoded rows against one panel of columns. See panel.h. */
#include "kernel/panel.h"

#include "dense/sums.h"
#include "simd/elementary.h"
#include "simd/micro.h"

#define CAN_QUANTISE (LEVELS_PER_WORD > 0 && WM_BITS == 32)

static const void *words_of(const void *row) { return (const char *)row + WM_ADDEND_BYTES; }

static void pack(const wm_encoding *encoding, const void *const *columns, size_t n_columns, void *words) {
    const size_t depth = encoding->depth;
    for (size_t first = 0; first < n_columns; first += STRIP) {
        const size_t width = wm_min(STRIP, n_columns - first);
        const void *vectors[STRIP];
        for (size_t j = 0; j < width; j++) vectors[j] = words_of(columns[first + j]);
        real *strip = (real *)words + first * depth;
        pack_strip(vectors, width, depth, strip);
#if CAN_QUANTISE && PANEL_LEVEL_SHIFT
        if (wm_multiplies_levels(encoding))
            for (size_t k = 0; k < depth * STRIP; k += LANES)
                v_store(strip + k, (vreal)((vword)v_load(strip + k) ^ PANEL_LEVEL_SHIFT * 0x01010101u));
#endif
    }
}

/* Products ------------------------------------------------------------------------------------- */

#if CAN_QUANTISE
INLINE vreal step_quantised(vreal sum, vreal row, vreal strip) {
    return (vreal)v_dot_levels((vword)sum, (vword)row, (vword)strip);
}

/* Counts the bits that are set in both rows, which is both their product and the sum of their minima. */
INLINE vreal step_shared_bits(vreal sum, vreal row, vreal strip) {
    return (vreal)v_count_bits((vword)sum, (vword)row & (vword)strip);
}

/* Adds min(x, z), the overlap of two levels under the Manhattan distance. */
INLINE vreal step_least_level(vreal sum, vreal row, vreal strip) {
    const vword ones = (LEVELS_PER_WORD == 4 ? 0x01010101u : 0x00010001u) + (vword){0};
    return (vreal)v_dot_levels((vword)sum, v_min_levels((vword)row, (vword)strip), ones);
}
#endif

/* Computes one tile into the buffer. With `adding`, it is added to what the buffer holds. */
INLINE void store_tile(tile_step step, int n_rows, int n_vectors, const void *const *words, const real *strip,
                       size_t depth, bool adding, real *buffer) {
    vreal tile[TILE_ROWS][TILE_VECTORS];
    micro_tile(step, n_rows, n_vectors, words, strip, depth, tile);
    if (adding)
        UNROLLED_FOR (int i = 0; i < n_rows; i++)
            UNROLLED_FOR (int v = 0; v < n_vectors; v++)
                tile[i][v] += v_load(buffer + i * WM_PANEL + v * LANES);
    UNROLLED_FOR (int i = 0; i < n_rows; i++)
        UNROLLED_FOR (int v = 0; v < n_vectors; v++) v_store(buffer + i * WM_PANEL + v * LANES, tile[i][v]);
}

INLINE void store_strip(tile_step step, int n_vectors, const void *const *words, size_t n_rows,
                        const real *strip, size_t depth, bool adding, real *buffer) {
    size_t i = 0;
    /* One or two rows are quicker alone than in a padded tile. */
    for (; i + 2 < n_rows; i += TILE_ROWS)
        store_tile(step, TILE_ROWS, n_vectors, words + i, strip, depth, adding, buffer + i * WM_PANEL);
    for (; i < n_rows; i++)
        store_tile(step, 1, n_vectors, words + i, strip, depth, adding, buffer + i * WM_PANEL);
}

/* The products over words [offset, offset + length) of rows that have `depth` words. */
INLINE void partial_products(tile_step step, const void *const *rows, size_t n_rows, const wm_panel *panel,
                             size_t depth, size_t offset, size_t length, bool adding, real *buffer) {
    const void *words[WM_BUFFER_ROWS];
    for (size_t i = 0; i < wm_round_up(n_rows, TILE_ROWS); i++)
        words[i] = (const real *)words_of(rows[wm_min(i, n_rows - 1)]) + offset;
    for (size_t first = 0; first < panel->n_columns; first += STRIP) {
        const real *strip = (const real *)panel->words + first * depth + offset * STRIP;
        if (panel->n_columns - first <= LANES)
            store_strip(step, 1, words, n_rows, strip, length, adding, buffer + first);
        else store_strip(step, TILE_VECTORS, words, n_rows, strip, length, adding, buffer + first);
    }
}

INLINE void dense_products(tile_step step, const void *const *rows, size_t n_rows, const wm_panel *panel,
                           size_t depth, real *buffer) {
    const size_t run = wm_run_length(depth);
    for (size_t offset = 0; offset < depth; offset += run)
        partial_products(step, rows, n_rows, panel, depth, offset, wm_min(run, depth - offset), offset > 0,
                         buffer);
}

/* Two rows of this many vectors are eight independent sums, which hide the latency of a multiply-add. */
#define MASKED_VECTORS 4

/* A tile of two rows that takes only the words which are not zero in both. The other terms are zero, so the
 * sums are those of dense_products() bit for bit. */
INLINE void masked_tile(const wm_encoding *encoding, const void *row, const void *other, const real *strips,
                        real *buffer) {
    vreal sums[2][MASKED_VECTORS] = {0};
    const size_t depth = encoding->depth;
    const real *words[2] = {words_of(row), words_of(other)};
    for (size_t first = 0; first < depth; first += WM_MASK_BITS)
        for (uint64_t mask = wm_mask_of(encoding, row, other, first); mask; mask &= mask - 1) {
            const size_t k = first + (size_t)__builtin_ctzll(mask);
            UNROLLED_FOR (size_t v = 0; v < MASKED_VECTORS; v++) {
                const vreal x =
                    v_load(strips + k * STRIP + v / TILE_VECTORS * depth * STRIP + v % TILE_VECTORS * LANES);
                UNROLLED_FOR (int i = 0; i < 2; i++) sums[i][v] = v_fma(v_splat(words[i][k]), x, sums[i][v]);
            }
        }
    UNROLLED_FOR (int i = 0; i < 2; i++)
        UNROLLED_FOR (int v = 0; v < MASKED_VECTORS; v++)
            v_store(buffer + i * WM_PANEL + v * LANES, sums[i][v]);
}

/* The panel must be full. */
static void masked_products(const wm_encoding *encoding, const void *const *rows, size_t n_rows,
                            const wm_panel *panel, real *buffer) {
    for (size_t first = 0; first < WM_PANEL; first += MASKED_VECTORS * LANES)
        for (size_t i = 0; i < n_rows; i += 2)
            masked_tile(encoding, rows[i], rows[wm_min(i + 1, n_rows - 1)],
                        (const real *)panel->words + first * encoding->depth, buffer + i * WM_PANEL + first);
}

#if CAN_QUANTISE
static uint32_t word_at(const void *words, size_t k) {
    uint32_t word;
    memcpy(&word, (const char *)words + k * sizeof word, sizeof word);
    return word;
}

/* For quantised rows of several segments: adds up the exact integer results of the segments in double, and
 * writes the sums to the buffer in the encoding's precision. */
static void products_by_segments(const wm_encoding *encoding, const void *const *rows, size_t n_rows,
                                 const wm_panel *panel, void *buffer) {
    const size_t depth = encoding->depth, segment_words = depth / encoding->n_segments;
    double segment_sums[WM_BUFFER_ROWS * WM_PANEL] = {0};
    for (size_t segment = 0; segment < depth; segment += segment_words) {
        partial_products(step_quantised, rows, n_rows, panel, depth, segment + WM_ADDEND_WORDS,
                         segment_words - WM_ADDEND_WORDS, false, buffer);
        for (size_t c = 0; c < panel->n_columns; c++) {
            /* Packing applied PANEL_LEVEL_SHIFT to this addend along with the levels, so undo that. */
            const uint32_t addend =
                word_at(panel->words, c / STRIP * STRIP * depth + (segment + 1) * STRIP + c % STRIP) ^
                PANEL_LEVEL_SHIFT * 0x01010101u;
            for (size_t i = 0; i < n_rows; i++)
                segment_sums[i * WM_PANEL + c] += (int32_t)(2 * word_at(buffer, i * WM_PANEL + c) + addend +
                                                            word_at(words_of(rows[i]), segment));
        }
    }
    for (size_t k = 0; k < n_rows * WM_PANEL; k++)
        wm_set_real(encoding->precision, buffer, k, segment_sums[k]);
}
#endif

/* Eight independent sums hide the latency of a multiply-add. Use fewer if a panel has fewer vectors. */
#define SPARSE_VECTORS (WM_PANEL / LANES < 8 ? WM_PANEL / LANES : 8)

INLINE void sparse_strip(tile_step step, bool scaled, int n_vectors, const wm_encoded_sparse *row,
                         const wm_panel *panel, size_t first, real *buffer) {
    vreal sums[SPARSE_VECTORS] = {0};
    const real *table = (const real *)panel->words + first;
    for (size_t k = 0; k < row->n; k++) {
        const real *values = table + (size_t)panel->table_row_of[row->columns[k]] * panel->pitch;
        const vreal value = v_splat((real)(scaled ? row->values[k] * row->factor : row->values[k]));
        UNROLLED_FOR (int v = 0; v < n_vectors; v++)
            sums[v] = step(sums[v], value, v_load(values + v * LANES));
    }
    UNROLLED_FOR (int v = 0; v < n_vectors; v++) v_store(buffer + first + v * LANES, sums[v]);
}

INLINE void sparse_products(tile_step step, bool scaled, const void *const *rows, size_t n_rows,
                            const wm_panel *panel, real *buffer) {
    for (size_t i = 0; i < n_rows; i++, buffer += WM_PANEL)
        for (size_t first = 0; first < panel->n_columns; first += SPARSE_VECTORS * LANES)
            if (panel->n_columns - first <= LANES)
                sparse_strip(step, scaled, 1, rows[i], panel, first, buffer);
            else sparse_strip(step, scaled, SPARSE_VECTORS, rows[i], panel, first, buffer);
}

/* Turns the overlaps of sparse rows into their distances. Only float64 has this form. */
INLINE void sparse_distances(tile_step step, const wm_encoding *encoding, const void *const *rows,
                             size_t n_rows, const wm_panel *panel, real *buffer) {
    for (size_t i = 0; i < n_rows; i++, buffer += WM_PANEL) {
        const wm_encoded_sparse *row = rows[i];
        for (size_t c = 0; c < panel->n_columns; c += LANES) {
            vreal sum = v_fma(v_load(buffer + c), v_splat(-2), v_load(panel->norms + c) + (real)row->norm);
            for (size_t h = 0; h < encoding->n_subtracted; h++)
                sum = step(sum, v_splat((real)row->subtracted[h]),
                           v_load(panel->subtracted + h * WM_PANEL + c));
            v_store(buffer + c, sum);
        }
    }
}

INLINE void compare_by_metric(tile_step step, tile_step overlap, const wm_encoding *encoding,
                              const void *const *rows, size_t n_rows, const wm_panel *panel, real *buffer) {
    if (encoding->form == WM_DIFFERENCE) dense_products(step, rows, n_rows, panel, encoding->depth, buffer);
    else sparse_products(overlap, false, rows, n_rows, panel, buffer);
    if (WM_BITS == 64 && encoding->form == WM_SPARSE_DIFFERENCE)
        sparse_distances(step, encoding, rows, n_rows, panel, buffer);
}

static void products(const wm_encoding *encoding, const void *const *rows, size_t n_rows,
                     const wm_panel *panel, void *buffer) {
    const size_t depth = encoding->depth;
    switch (encoding->form) {
    case WM_PRODUCT:
        if (panel->n_columns == WM_PANEL && wm_skips_zeros(encoding, rows, n_rows, depth))
            masked_products(encoding, rows, n_rows, panel, buffer);
        else dense_products(step_product, rows, n_rows, panel, depth, buffer);
        return;
#if CAN_QUANTISE
    case WM_QUANTISED:
        if (encoding->has_bits)
            partial_products(step_shared_bits, rows, n_rows, panel, depth, 0, depth, false, buffer);
        else if (wm_compares(&encoding->kernel, WM_BY_MANHATTAN))
            partial_products(step_least_level, rows, n_rows, panel, depth, 0, depth, false, buffer);
        else if (wm_has_integer_addend(encoding))
            partial_products(step_quantised, rows, n_rows, panel, depth, 0, depth, false, buffer);
        else products_by_segments(encoding, rows, n_rows, panel, buffer);
        return;
#endif
    default: break;
    }
#define COMPARE_BY_METRIC(comparison, step, overlap, term) \
    case comparison: compare_by_metric(step, overlap, encoding, rows, n_rows, panel, buffer); break;
    switch (WM_KERNELS[encoding->kernel.kind].comparison) {
        WM_FOR_EACH_METRIC(COMPARE_BY_METRIC)
    case WM_BY_ANGLE: sparse_products(step_product, true, rows, n_rows, panel, buffer); break;
    default: sparse_products(step_product, false, rows, n_rows, panel, buffer);
    }
}

/* The kernel's function ------------------------------------------------------------------------ */

typedef uint32_t vlevels __attribute__((vector_size(LANES * 4))); /* unsigned: partial sums may wrap */
typedef int32_t vsigned __attribute__((vector_size(LANES * 4)));

typedef struct {
    const void *buffer, *addends;
    vreal scale, coef0;
    int degree;
} finisher;

/* A denominator of zero means two rows of zeros. One of NaN means a row far longer than the other. */
INLINE vreal product_ratio(vreal product, vreal denominator) {
    return v_select(denominator > 0, product / denominator,
                    v_select(denominator == 0, v_splat(1), (vreal){0}));
}

#define LEVELS_AS_REALS(levels) __builtin_convertvector((vsigned)(levels), vreal)

/* t, for row i of the buffer, from integer products and the addends that quantise() in scan.simd.c writes. */
INLINE vreal from_integers(wm_comparison comparison, const finisher *from, const uint32_t *row, size_t i,
                           size_t column) {
    vlevels product, addend;
    memcpy(&product, (const uint32_t *)from->buffer + i * WM_PANEL + column, sizeof product);
    memcpy(&addend, (const uint32_t *)from->addends + column, sizeof addend);
    if (!wm_is_ratio(comparison))
        return v_fma(LEVELS_AS_REALS(product + product + addend + row[0]), from->scale, from->coef0);
    product += row[0];
    if (comparison == WM_BY_PRODUCT_RATIO)
        return product_ratio(LEVELS_AS_REALS(product), LEVELS_AS_REALS(addend + row[1] - product));
    return LEVELS_AS_REALS(product) / v_sqrt(v_max(LEVELS_AS_REALS(addend) * (real)row[1], v_splat(1)));
}

INLINE vreal from_reals(wm_comparison comparison, const finisher *from, const real *row, size_t i,
                        size_t column) {
    const vreal product = v_load((const real *)from->buffer + i * WM_PANEL + column);
    if (comparison == WM_BY_ANGLE) return product; /* the rows have unit length */
    const vreal addend = v_load((const real *)from->addends + column) + *row;
    if (comparison == WM_BY_PRODUCT_RATIO) return product_ratio(product, addend - product);
    return v_fma(product, from->scale, addend);
}

INLINE vreal kernel_value(wm_kernel_kind kind, bool quantised, const finisher *from, const void *row,
                          size_t i, size_t column) {
    const wm_comparison comparison = WM_KERNELS[kind].comparison;
    const vreal t = quantised ? from_integers(comparison, from, row, i, column)
                              : from_reals(comparison, from, row, i, column);
    const int degree = from->degree;
#define APPLY_FUNCTION(identifier, function, ...) \
    case identifier: return function;
    switch (kind) { WM_FOR_EACH_KERNEL(APPLY_FUNCTION) }
    __builtin_unreachable();
}

/* The kernel's function is a long chain of dependent operations. Four vectors at once hide its latency. */
#define FINISH_VECTORS 4

INLINE void sum_strip(wm_kernel_kind kind, bool quantised, bool with_sizes, int n_vectors,
                      const finisher *from, const void *const *rows, size_t n_rows, size_t first,
                      const wm_sink *sink) {
    vreal sums[FINISH_VECTORS] = {0}, sizes[FINISH_VECTORS] = {0};
    for (size_t i = 0; i < n_rows; i++) {
        const vreal coef = v_splat((real)sink->coef[i]);
        UNROLLED_FOR (int v = 0; v < n_vectors; v++) {
            const vreal value = kernel_value(kind, quantised, from, rows[i], i, first + v * LANES);
            sums[v] = v_fma(coef, value, sums[v]);
            if (with_sizes) sizes[v] = v_fma(v_abs(coef), value, sizes[v]);
        }
    }
    UNROLLED_FOR (int v = 0; v < n_vectors; v++) {
        add_as_doubles(sink->sums + first + v * LANES, sums[v], 1);
        if (with_sizes) add_as_doubles(sink->sizes + first + v * LANES, sizes[v], 1);
    }
}

INLINE void finish_strip(wm_kernel_kind kind, bool quantised, int n_vectors, const finisher *from,
                         const void *const *rows, size_t n_rows, size_t first, size_t n_left,
                         const wm_sink *sink) {
    if (sink->coef) {
        if (WM_BITS == 32 && wm_is_metric(WM_KERNELS[kind].comparison) && sink->sizes)
            sum_strip(kind, quantised, true, n_vectors, from, rows, n_rows, first, sink);
        else sum_strip(kind, quantised, false, n_vectors, from, rows, n_rows, first, sink);
        return;
    }
    for (size_t i = 0; i < n_rows; i++) {
        real *to = (real *)sink->rows[i] + sink->offset + first;
        vreal values[FINISH_VECTORS];
        UNROLLED_FOR (int v = 0; v < n_vectors; v++)
            values[v] = kernel_value(kind, quantised, from, rows[i], i, first + v * LANES);
        UNROLLED_FOR (int v = 0; v < n_vectors; v++)
            v_store_first(to + v * LANES, values[v], n_vectors > 1 ? LANES : n_left);
    }
}

INLINE void finish_as(wm_kernel_kind kind, const wm_encoding *encoding, const void *const *rows,
                      size_t n_rows, const wm_panel *panel, const void *buffer, const wm_sink *sink) {
    if (WM_KERNELS[kind].comparison == WM_BY_POSITION) return; /* block.c looks those values up */
    const bool has_coef0 = WM_KERNELS[kind].comparison == WM_BY_AFFINE_PRODUCT;
    const finisher from = {buffer, panel->addends, v_splat((real)encoding->scale),
                           v_splat(has_coef0 ? (real)encoding->kernel.coef0 : 0), encoding->kernel.degree};
    const bool quantised = LEVELS_PER_WORD > 0 && wm_has_integer_addend(encoding);
    const size_t n = panel->n_columns;
    size_t first = 0;
    for (; first + FINISH_VECTORS * LANES <= n; first += FINISH_VECTORS * LANES)
        if (quantised) finish_strip(kind, true, FINISH_VECTORS, &from, rows, n_rows, first, n - first, sink);
        else finish_strip(kind, false, FINISH_VECTORS, &from, rows, n_rows, first, n - first, sink);
    for (; first < n; first += LANES)
        finish_strip(kind, quantised, 1, &from, rows, n_rows, first, n - first, sink);
}

static void finish(const wm_encoding *encoding, const void *const *rows, size_t n_rows, const wm_panel *panel,
                   const void *buffer, const wm_sink *sink) {
    /* The function of every metric is 2^t, so it is compiled only once. */
#define FINISH_AS(identifier, ...)                                                    \
    case identifier:                                                                  \
        if (identifier == WM_RBF || !wm_is_metric(WM_KERNELS[identifier].comparison)) \
            finish_as(identifier, encoding, rows, n_rows, panel, buffer, sink);       \
        break;
    switch (wm_decays(&encoding->kernel) ? WM_RBF : encoding->kernel.kind) { WM_FOR_EACH_KERNEL(FINISH_AS) }
}

/* Weighted sums of stored values --------------------------------------------------------------- */

INLINE void accumulate_strip(int n_vectors, const void *const *rows, size_t offset, const double *coef,
                             size_t n_rows, double *sums) {
    vreal partial[FINISH_VECTORS] = {0};
    for (size_t i = 0; i < n_rows; i++) {
        const real *values = (const real *)rows[i] + offset;
        UNROLLED_FOR (int v = 0; v < n_vectors; v++)
            partial[v] = v_fma(v_splat((real)coef[i]), v_load(values + v * LANES), partial[v]);
    }
    UNROLLED_FOR (int v = 0; v < n_vectors; v++) add_as_doubles(sums + v * LANES, partial[v], 1);
}

static void accumulate_rows(const void *const *rows, size_t offset, const double *coef, size_t n_rows,
                            size_t n_columns, double *sums) {
    size_t first = 0;
    for (; first + FINISH_VECTORS * LANES <= n_columns; first += FINISH_VECTORS * LANES)
        accumulate_strip(FINISH_VECTORS, rows, offset + first, coef, n_rows, sums + first);
    for (; first < n_columns; first += LANES)
        accumulate_strip(1, rows, offset + first, coef, n_rows, sums + first);
}

static void transpose(const void *const *from, size_t from_offset, size_t n_rows, void *const *to,
                      size_t to_offset, size_t n_columns) {
    for (size_t r = 0; r < n_rows; r += LANES)
        for (size_t c = 0; c < n_columns; c += LANES) {
            if (r + LANES <= n_rows && c + LANES <= n_columns) {
                vreal square[LANES];
                UNROLLED_FOR (size_t k = 0; k < LANES; k++)
                    square[k] = v_load((const real *)from[r + k] + from_offset + c);
                v_transpose(square);
                UNROLLED_FOR (size_t k = 0; k < LANES; k++)
                    v_store((real *)to[c + k] + to_offset + r, square[k]);
                continue;
            }
            for (size_t j = c; j < wm_min(c + LANES, n_columns); j++)
                for (size_t i = r; i < wm_min(r + LANES, n_rows); i++)
                    ((real *)to[j])[to_offset + i] = ((const real *)from[i])[from_offset + j];
        }
}

const wm_panels_table WM_TABLE(wm_panels) = {LANES,  STRIP,           pack,     products,
                                             finish, accumulate_rows, transpose};
