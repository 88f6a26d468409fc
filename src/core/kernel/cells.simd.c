/* Boxes, and the kernel values of one cell against one panel. See cells.h. */
#include "kernel/cells.h"

#include "dense/sums.h"
#include "simd/elementary.h"
#include "simd/micro.h"

enum {
    /* A tile here has fewer rows than in micro.h, because the kernel's function is applied while it is still
     * in registers, and needs some of its own. */
    FUSED_ROWS = 4,
    CUT_SAMPLE = 16, /* the rows from which a cut is chosen */
};

/* Bounds are doubled, which covers the rounding of the distances to boxes many times over. */
#define BOUND_MARGIN 1

static const real *reals_of(const void *row) { return (const real *)((const char *)row + WM_ADDEND_BYTES); }
static size_t box_pitch(const wm_encoding *encoding) { return wm_box_bytes(encoding) / 2 / sizeof(real); }

/* Zeroes the lanes of a vector of words, from word k on, that lie past the end of the row. */
INLINE vreal within_row(vreal words, size_t k, size_t depth) {
    return (vreal)((vmask)words & (v_lane_numbers() + (real_bits)k < (real_bits)depth));
}

/* The factor that turns a sum of metric steps into the exponent t. */
static real metric_scale(const wm_encoding *encoding) {
    return (real)(encoding->form == WM_PRODUCT ? -encoding->scale / 2 : encoding->scale);
}

static void enclose(const wm_encoding *encoding, const void *const *rows, size_t n_rows, void *box) {
    real *lowest = memset(box, 0, wm_box_bytes(encoding)), *highest = lowest + box_pitch(encoding);
    for (size_t k = 0; k < encoding->depth; k += LANES) {
        vreal low = v_load(reals_of(rows[0]) + k), high = low;
        for (size_t i = 1; i < n_rows; i++) {
            const vreal words = v_load(reals_of(rows[i]) + k);
            low = v_min(low, words), high = v_max(high, words);
        }
        v_store(lowest + k, within_row(low, k, encoding->depth));
        v_store(highest + k, within_row(high, k, encoding->depth));
    }
}

INLINE vreal clamped(vreal value, vreal low, vreal high) { return v_min(v_max(value, low), high); }

INLINE double box_exponent_as(tile_step metric, const wm_encoding *encoding, const real *box,
                              const real *other) {
    const size_t pitch = box_pitch(encoding);
    vreal distance = {0};
    for (size_t k = 0; k < encoding->depth; k += LANES) {
        const vreal low = v_load(other + k), high = v_load(other + pitch + k);
        const vreal nearest = clamped(low, v_load(box + k), v_load(box + pitch + k));
        distance = metric(distance, nearest, clamped(nearest, low, high));
    }
    return v_sum(distance) * metric_scale(encoding) + BOUND_MARGIN;
}

static double box_exponent(const wm_encoding *encoding, const void *box, const void *other) {
#define BOX_EXPONENT_AS(comparison, metric, ...) \
    if (wm_compares(&encoding->kernel, comparison)) return box_exponent_as(metric, encoding, box, other);
    WM_FOR_EACH_METRIC(BOX_EXPONENT_AS)
    return 0;
}

/* Cuts at the mean of the feature with the highest variance^2 / ((mean - low) (high - mean)) in a sample.
 * The denominator equals the variance if the feature takes two values, and is larger otherwise. So the score
 * favours wide features, and those that the cut makes constant. */
static size_t cut_in_two(const wm_encoding *encoding, const void *const *rows, int32_t *order, size_t n,
                         int32_t *spare) {
    const real *sample[CUT_SAMPLE];
    for (size_t i = 0; i < CUT_SAMPLE; i++) sample[i] = reals_of(rows[order[i * n / CUT_SAMPLE]]);
    size_t feature = 0;
    real best = 0, cut = 0;
    for (size_t k = 0; k < encoding->depth; k += LANES) {
        const vreal pivot = within_row(v_load(sample[0] + k), k, encoding->depth);
        vreal low = {0}, high = {0}, sum = {0}, squares = {0};
        for (size_t i = 1; i < CUT_SAMPLE; i++) {
            const vreal x = within_row(v_load(sample[i] + k), k, encoding->depth) - pivot;
            low = v_min(low, x), high = v_max(high, x), sum += x, squares = v_fma(x, x, squares);
        }
        const vreal mean = sum / CUT_SAMPLE, variance = squares / CUT_SAMPLE - mean * mean;
        vreal score = variance / ((mean - low) * (high - mean)) * variance;
        score = v_select(score > 0, score, v_select(high > low, high - low, (vreal){0})); /* after overflow */
        if (!(v_largest(score) > best)) continue;
        best = v_largest(score);
        for (size_t lane = 0; lane < LANES; lane++)
            if (score[lane] == best) feature = k + lane, cut = pivot[lane] + mean[lane];
    }
    size_t n_below = 0, n_above = 0;
    for (size_t i = 0; i < n; i++) {
        const int32_t row = order[i];
        const bool below = reals_of(rows[row])[feature] <= cut;
        order[n_below] = spare[n_above] = row;
        n_below += below, n_above += !below;
    }
    WM_COPY(order + n_below, spare, n_above);
    return n_below && n_above ? n_below : n / 2;
}

/* Kernel values -------------------------------------------------------------------------------- */

typedef enum { STORED, SUMMED, SUMMED_WITH_SIZES } sink_kind;

/* One strip of a panel, and what all the rows of a cell have in common against it. */
typedef struct {
    const real *words, *coef;
    size_t first;                 /* its first column in the panel */
    vreal constant[TILE_VECTORS]; /* the sum over the constant features */
    vreal addend[TILE_VECTORS];   /* -infinity for a skipped column */
} shared_strip;

/* sums += step(the nearest point of the box, the column), over cell->features[begin .. end). */
INLINE void compare_with_box(tile_step step, bool varying, int n_vectors, const wm_encoding *encoding,
                             const wm_cell *cell, const real *strip, vreal *sums) {
    const real *low = cell->box, *high = low + box_pitch(encoding);
    const size_t end = varying ? cell->n_varying : encoding->depth;
    for (size_t k = varying ? 0 : cell->n_varying; k < end; k++) {
        const size_t feature = cell->features[k];
        UNROLLED_FOR (int v = 0; v < n_vectors; v++) {
            const vreal x = v_load(strip + feature * STRIP + v * LANES), edge = v_splat(low[feature]);
            sums[v] = step(sums[v], varying ? clamped(x, edge, v_splat(high[feature])) : edge, x);
        }
    }
}

/* Applies the cutoff to a strip whose distances to the box are known. Returns whether it is skipped whole. */
INLINE bool cut_off(int n_vectors, const wm_encoding *encoding, const wm_cutoff *cutoff, vreal *distances,
                    shared_strip *strip) {
    vreal any_near = {0};
    UNROLLED_FOR (int v = 0; v < n_vectors; v++) {
        distances[v] = distances[v] * metric_scale(encoding) + BOUND_MARGIN;
        const vmask near = distances[v] > (real)cutoff->exponent;
        any_near = v_select(near, v_splat(1), any_near);
        if (!cutoff->bounds) strip->addend[v] = v_select(near, strip->addend[v], v_splat(-INFINITY));
    }
    if (v_largest(any_near) > 0) return false;
    if (cutoff->bounds)
        UNROLLED_FOR (int v = 0; v < n_vectors; v++)
            add_as_doubles(cutoff->bounds + strip->first + v * LANES, v_exp2_negative(distances[v]),
                           cutoff->weight);
    return true;
}

/* Rows [top, end) of a cell against a strip. A last tile that is not full repeats its last row. */
INLINE void fused_rows(tile_step step, bool product, sink_kind kind, int n_vectors, real scale,
                       const wm_cell *cell, size_t top, size_t end, const shared_strip *strip,
                       const wm_sink *sink) {
    vreal sums[TILE_VECTORS] = {0}, sizes[TILE_VECTORS] = {0};
    for (; top < end; top += FUSED_ROWS) {
        const void *rows[FUSED_ROWS];
        vreal tile[FUSED_ROWS][TILE_VECTORS];
        UNROLLED_FOR (int i = 0; i < FUSED_ROWS; i++) {
            rows[i] = cell->rows[wm_min(top + (size_t)i, end - 1)];
            UNROLLED_FOR (int v = 0; v < n_vectors; v++) tile[i][v] = strip->constant[v];
        }
        for (size_t k = 0; k < cell->n_varying; k++) {
            const size_t feature = cell->features[k];
            vreal x[TILE_VECTORS];
            UNROLLED_FOR (int v = 0; v < n_vectors; v++)
                x[v] = v_load(strip->words + feature * STRIP + v * LANES);
            UNROLLED_FOR (int i = 0; i < FUSED_ROWS; i++)
                UNROLLED_FOR (int v = 0; v < n_vectors; v++)
                    tile[i][v] = step(tile[i][v], v_splat(reals_of(rows[i])[feature]), x[v]);
        }
        UNROLLED_FOR (int i = 0; i < FUSED_ROWS; i++) {
            const size_t row = top + (size_t)i;
            const vreal coef = v_splat(kind == STORED ? 0 : strip->coef[row]);
            UNROLLED_FOR (int v = 0; v < n_vectors; v++) {
                const vreal addend = product ? strip->addend[v] + *(const real *)rows[i] : strip->addend[v];
                const vreal value = v_exp2_bounded(v_fma(tile[i][v], v_splat(scale), addend));
                if (kind == STORED)
                    v_store((real *)sink->rows[wm_min(row, end - 1)] + sink->offset + strip->first +
                                v * LANES,
                            value);
                else sums[v] = v_fma(coef, value, sums[v]);
                if (kind == SUMMED_WITH_SIZES) sizes[v] = v_fma(v_abs(coef), value, sizes[v]);
            }
        }
    }
    UNROLLED_FOR (int v = 0; v < n_vectors; v++) {
        if (kind != STORED) add_as_doubles(sink->sums + strip->first + v * LANES, sums[v], 1);
        if (kind == SUMMED_WITH_SIZES) add_as_doubles(sink->sizes + strip->first + v * LANES, sizes[v], 1);
    }
}

INLINE bool strip_values(tile_step metric, bool product, int n_vectors, const wm_encoding *encoding,
                         const wm_cell *cell, const wm_panel *panel, size_t first, const wm_cutoff *cutoff,
                         const wm_sink *sink) {
    const tile_step step = product ? step_product : metric;
    shared_strip strip = {.words = (const real *)panel->words + first * encoding->depth, .first = first};
    UNROLLED_FOR (int v = 0; v < n_vectors; v++)
        strip.addend[v] = v_load((const real *)panel->addends + first + v * LANES);
    if (!product) compare_with_box(step, false, n_vectors, encoding, cell, strip.words, strip.constant);
    if (cutoff->exponent > -INFINITY) {
        vreal distances[TILE_VECTORS];
        UNROLLED_FOR (int v = 0; v < n_vectors; v++) distances[v] = strip.constant[v];
        if (product) compare_with_box(metric, false, n_vectors, encoding, cell, strip.words, distances);
        compare_with_box(metric, true, n_vectors, encoding, cell, strip.words, distances);
        if (cut_off(n_vectors, encoding, cutoff, distances, &strip)) {
            return false;
        }
    }
    if (product) compare_with_box(step, false, n_vectors, encoding, cell, strip.words, strip.constant);
    const real scale = (real)encoding->scale;
    real coef[WM_CELL + FUSED_ROWS];
    if (sink->coef) {
        for (size_t i = 0; i < cell->n_rows; i++) coef[i] = (real)sink->coef[i];
        for (size_t i = 0; i < FUSED_ROWS; i++) coef[cell->n_rows + i] = 0;
    }
    strip.coef = coef;
    /* As in finish(), a partial sum has at most WM_BUFFER_ROWS terms. */
    for (size_t top = 0; top < cell->n_rows; top += WM_BUFFER_ROWS) {
        const size_t end = wm_min(top + WM_BUFFER_ROWS, cell->n_rows);
        if (!sink->coef) fused_rows(step, product, STORED, n_vectors, scale, cell, top, end, &strip, sink);
        else if (WM_BITS == 32 && sink->sizes)
            fused_rows(step, product, SUMMED_WITH_SIZES, n_vectors, scale, cell, top, end, &strip, sink);
        else fused_rows(step, product, SUMMED, n_vectors, scale, cell, top, end, &strip, sink);
    }
    return true;
}

INLINE bool values_as(tile_step metric, bool product, const wm_encoding *encoding, const wm_cell *cell,
                      const wm_panel *panel, const wm_cutoff *cutoff, const wm_sink *sink) {
    bool near[WM_PANEL / STRIP], any = false;
    for (size_t first = 0; first < panel->n_columns; first += STRIP)
        any |= near[first / STRIP] =
            panel->n_columns - first <= LANES
                ? strip_values(metric, product, 1, encoding, cell, panel, first, cutoff, sink)
                : strip_values(metric, product, TILE_VECTORS, encoding, cell, panel, first, cutoff, sink);
    for (size_t first = 0; first < panel->n_columns && any && !sink->coef; first += STRIP)
        for (size_t i = 0; i < cell->n_rows && !near[first / STRIP]; i++)
            memset((real *)sink->rows[i] + sink->offset + first, 0, STRIP * sizeof(real));
    return any;
}

static bool cell_values(const wm_encoding *encoding, const wm_cell *cell, const wm_panel *panel,
                        const wm_cutoff *cutoff, const wm_sink *sink) {
    if (encoding->form == WM_PRODUCT) /* only a Euclidean distance can be computed from products */
        return values_as(step_distance, true, encoding, cell, panel, cutoff, sink);
#define VALUES_AS(comparison, metric, ...)          \
    if (wm_compares(&encoding->kernel, comparison)) \
        return values_as(metric, false, encoding, cell, panel, cutoff, sink);
    WM_FOR_EACH_METRIC(VALUES_AS)
    return false;
}

const wm_cells_table WM_TABLE(wm_cells) = {enclose, box_exponent, cut_in_two, cell_values};
