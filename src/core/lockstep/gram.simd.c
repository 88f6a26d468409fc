/* Weighted Gram matrices of chosen rows and features of the caller's matrix. */
#include "lockstep/source.h"
#include "lockstep/row_view.h"

/* Rows are copied this many at a time, so that a strip of the copy stays in the L1 cache. */
#define GRAM_ROWS BY_PRECISION(128, 64)
#define GRAM_ROWS_AHEAD 4

INLINE row_view chosen_row(const wm_gram_terms *terms, size_t r, size_t end, real *buffer) {
    const wm_row_source *source = terms->source;
    if (r + GRAM_ROWS_AHEAD < end)
        prefetch_row(source->X,
                     span_of(source->X, wm_source_row(source, (size_t)terms->chosen[r + GRAM_ROWS_AHEAD])));
    return view_row(source->X, span_of(source->X, wm_source_row(source, (size_t)terms->chosen[r])), buffer);
}

INLINE int32_t place_of(const wm_gram_terms *terms, size_t feature) {
    return terms->places ? terms->places[feature] : (int32_t)feature;
}

static void gram_by_blocks(wm_thread *self, const void *context, size_t first, size_t count, double *gram) {
    const wm_gram_terms *terms = context;
    const size_t width = terms->source->X->n_columns, stride = wm_round_up(wm_padded(terms->order), LANES);
    const int32_t last = place_of(terms, width);
    const size_t n_plain = terms->order - (last >= 0);
    real *block = WM_ZEROS(self, real, wm_min(count, GRAM_ROWS) * stride),
         *buffer = WM_NEW(self, real, width);
    for (size_t start = first; start < first + count; start += GRAM_ROWS) {
        const size_t depth = wm_min(GRAM_ROWS, first + count - start);
        for (size_t r = 0; r < depth; r++) {
            const row_view row = chosen_row(terms, start + r, first + count, buffer);
            const real root = (real)sqrt(terms->factors[start + r]);
            real *restrict to = block + r * stride;
            if (row.columns) {
                WM_SET_ZERO(to, stride);
                for (size_t e = 0; e < row.count; e++) {
                    const int32_t place = place_of(terms, (size_t)row.columns[e]);
                    if (place >= 0) to[place] = root * row.values[e];
                }
            } else if (terms->features) {
                for (size_t j = 0; j < n_plain; j++) to[j] = root * row.values[terms->features[j]];
            } else {
                for (size_t j = 0; j < width; j++) to[j] = root * row.values[j];
            }
            if (last >= 0) to[last] = root * (real)terms->source->bias;
        }
        /* A row of the block may be longer than one of the Gram matrix. Its padding then adds zeros to the
         * start of the next row. */
        wm_products(self, BY_PRECISION(WM_FLOAT32, WM_FLOAT64))
            ->multiply_threaded(self, &(wm_product){terms->order,
                                                    stride,
                                                    depth,
                                                    {block, 1, stride},
                                                    {block, stride},
                                                    {gram, wm_padded(terms->order)},
                                                    terms->sign,
                                                    WM_UPPER_C});
        wm_checkpoint(self);
    }
}

static void gram_by_pairs(wm_thread *self, const void *context, size_t first, size_t count, double *gram) {
    const wm_gram_terms *terms = context;
    const size_t width = terms->source->X->n_columns, stride = wm_padded(terms->order);
    real *buffer = WM_NEW(self, real, width), *values = WM_NEW(self, real, terms->order + 1);
    int32_t *places = WM_NEW(self, int32_t, terms->order + 1);
    for (size_t r = first; r < first + count; r++) {
        const row_view row = chosen_row(terms, r, first + count, buffer);
        size_t n_kept = 0;
        for (size_t e = 0; e <= row.count; e++) { /* an insertion sort, which costs nothing on a sorted row */
            const int32_t place = place_of(terms, e < row.count ? (size_t)row.columns[e] : width);
            if (place < 0) continue;
            size_t to = n_kept++;
            for (; to > 0 && places[to - 1] > place; to--)
                places[to] = places[to - 1], values[to] = values[to - 1];
            places[to] = place;
            values[to] = e < row.count ? row.values[e] : (real)terms->source->bias;
        }
        /* Two rows of the Gram matrix at a time, which halves the short inner loops. */
        const double factor = terms->sign * terms->factors[r];
        for (size_t a = 0; a < n_kept; a += 2) {
            double *upper = gram + (size_t)places[a] * stride;
            const double first_factor = factor * values[a];
            upper[places[a]] += first_factor * values[a];
            if (a + 1 == n_kept) break;
            double *lower = gram + (size_t)places[a + 1] * stride;
            const double second_factor = factor * values[a + 1];
            for (size_t b = a + 1; b < n_kept; b++) {
                const size_t place = (size_t)places[b];
                const double value = values[b];
                upper[place] += first_factor * value, lower[place] += second_factor * value;
            }
        }
        if (r % GRAM_ROWS == 0) wm_checkpoint(self);
    }
}

const wm_source_grams_table WM_TABLE(wm_source_grams) = {gram_by_blocks, gram_by_pairs};
