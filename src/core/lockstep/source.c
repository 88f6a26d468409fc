/* Divides the passes over the caller's rows among threads. */
#include "lockstep/source.h"

/* Each part of a pass clears its own copy of the sum, and adds it to the total. It should have this many
 * stored values per feature to repay that. */
#define VALUES_PER_FEATURE 12
/* A part of a Gram matrix should take this many times the cycles of clearing and adding its copy. All copies
 * together hold at most about GRAM_COPY_VALUES values. */
#define GRAM_PART_WORTH 16
#define GRAM_COPY_VALUES (1 << 21)

size_t wm_longest_row(wm_thread *self, const wm_row_source *source, size_t first, size_t count) {
    const ptrdiff_t *start = source->X->row_start;
    size_t longest = start ? 0 : source->X->n_columns;
    for (size_t i = first; start && i < first + count; i++) {
        const size_t row = wm_source_row(source, i);
        if (start[row] < 0 || start[row + 1] < start[row] || start[row + 1] > start[source->X->n_rows])
            wm_fail(self, WM_IRREGULAR, row);
        longest = wm_max(longest, (size_t)(start[row + 1] - start[row]));
    }
    return longest;
}

double wm_pass_cycles(const wm_matrix *X, size_t n_machines) {
    const double n_vectors = n_machines > 1 ? (double)wm_ceil_div(n_machines, WM_DENSE_PAD) : 0;
    return 10 + wm_values_per_row(X) * (X->row_start ? 2 + 2 * n_vectors : 0.7 + 0.6 * n_vectors);
}

double *wm_check_rows(wm_thread *self, const wm_matrix *X) {
    double *squares = WM_NEW(self, double, X->n_rows);
    const wm_row_source all = {X, .count = X->n_rows};
    wm_sum_in_parts(
        self, (wm_parts){all.count, wm_pass_cycles(X, 1), WM_MOST_PARTS, wm_source_passes(self)->check, &all},
        squares, 0);
    return squares;
}

void wm_run_shared_pass(wm_thread *self, const wm_pass *pass) {
    const wm_matrix *X = pass->source->X;
    const size_t count = pass->source->count;
    const double share = pass->scores ? 1 : pass->share;
    const double per_feature = share * (double)count * wm_values_per_row(X) / (double)(X->n_columns + 1);
    const wm_parts parts = {count, (double)pass->n_machines + share * wm_pass_cycles(X, pass->n_machines),
                            pass->sum ? (size_t)(per_feature / VALUES_PER_FEATURE) : WM_MOST_PARTS,
                            wm_source_passes(self)->pass, pass};
    wm_sum_in_parts(self, parts, pass->sum, pass->sum ? wm_padded(X->n_columns + 1) * pass->stride : 0);
}

/* The cycles per row of the two ways to a Gram matrix: dense products of blocks of rows, or a loop over the
 * pairs of stored values in each row. */
static double block_cycles(size_t order, wm_precision precision) {
    return 20 + (double)order * (1 + (double)(order + 24) / (precision == WM_FLOAT32 ? 56 : 28));
}

static double pair_cycles(const wm_matrix *X, size_t order) {
    const double kept = wm_lesser(wm_values_per_row(X) + 1, (double)order);
    return X->row_start ? 20 + 2 * wm_values_per_row(X) + kept * (kept + 8) : INFINITY;
}

double wm_gram_cycles(const wm_matrix *X, size_t order, wm_precision precision) {
    return wm_lesser(block_cycles(order, precision), pair_cycles(X, order));
}

void wm_add_source_gram(wm_thread *self, const wm_gram_terms *terms, wm_precision precision, double *gram) {
    const size_t size = wm_gram_size(terms->order);
    const double cycles = wm_gram_cycles(terms->source->X, terms->order, precision);
    const bool by_pairs = cycles < block_cycles(terms->order, precision);
    const size_t repaid = (size_t)(cycles * (double)terms->count / (double)(GRAM_PART_WORTH * size));
    if (by_pairs) wm_note_route(self, "gram rows/pairs of values");
    else wm_note_route(self, "gram rows/blocks");
    const wm_part_task task =
        by_pairs ? wm_source_grams(self, WM_FLOAT64)->by_pairs : wm_source_grams(self, precision)->by_blocks;
    wm_sum_in_parts(
        self, (wm_parts){terms->count, cycles, wm_min(repaid, 1 + GRAM_COPY_VALUES / size), task, terms},
        gram, size);
}

/* Up to this many features, copying a row into a padded block costs more than scoring it in place. */
enum { MOST_FEATURES_IN_PLACE = 16, ROWS_SCORED_TOGETHER = 4, ROWS_PER_SCORING_TASK = 1 << 14 };

/* Several rows are summed side by side. Those past the end repeat the last one. */
#define SCORE_ROWS_AS(dtype, type)                                                                         \
    case dtype:                                                                                            \
        for (size_t first = begin; first < end; first += ROWS_SCORED_TOGETHER) {                           \
            double sums[ROWS_SCORED_TOGETHER] = {0};                                                       \
            size_t rows[ROWS_SCORED_TOGETHER];                                                             \
            for (size_t r = 0; r < ROWS_SCORED_TOGETHER; r++) rows[r] = wm_min(first + r, end - 1);        \
            for (size_t j = 0; j < X.n_columns; j++)                                                       \
                for (size_t r = 0; r < ROWS_SCORED_TOGETHER; r++)                                          \
                    sums[r] += call->weights[j] *                                                          \
                               (double)*(const type *)(X.data + (ptrdiff_t)rows[r] * X.row_stride +        \
                                                       (ptrdiff_t)j * X.column_stride);                    \
            for (size_t r = 0; r < ROWS_SCORED_TOGETHER; r++) call->scores[rows[r]] = sums[r] + intercept; \
        }                                                                                                  \
        break;

static void score_in_place(wm_thread *self, void *context, size_t task) {
    const wm_scoring_call *call = context;
    const wm_matrix X = call->X;
    const size_t begin = task * ROWS_PER_SCORING_TASK, end = wm_min(begin + ROWS_PER_SCORING_TASK, X.n_rows);
    const double intercept = call->intercepts[0];
    wm_note_route(self, "linear scores/in place");
    switch (X.dtype) { WM_FOR_EACH_DTYPE(SCORE_ROWS_AS) }
}

static void score_by_pass(wm_thread *self, const wm_scoring_call *call) {
    const size_t k = call->n_machines, width = call->X.n_columns;
    const wm_row_source source = {&call->X, .count = call->X.n_rows, .bias = 1};
    wm_pass pass = {&source, k, k, call->weights, call->intercepts, call->scores, .kind = WM_PLAIN_SUM};
    if (!call->X.row_start && k < WM_DENSE_PAD) { /* dense products read whole vectors of weights */
        pass.stride = k > 1 ? WM_DENSE_PAD : 1;
        double *padded = WM_ZEROS(self, double, wm_padded(width) * pass.stride);
        for (size_t j = 0; j < width; j++)
            for (size_t m = 0; m < k; m++) padded[j * pass.stride + m] = call->weights[j * k + m];
        pass.vector = padded;
    }
    wm_run_shared_pass(self, &pass);
}

void wm_score_by_weights(wm_thread *self, wm_scoring_call *call) {
    const wm_matrix *X = &call->X;
    if (call->n_machines == 1 && !X->row_start && X->n_columns <= MOST_FEATURES_IN_PLACE)
        wm_parallel_for(self, wm_ceil_div(X->n_rows, ROWS_PER_SCORING_TASK),
                        (double)(X->n_rows * (2 + X->n_columns)), score_in_place, call);
    else score_by_pass(self, call);
    call->is_finite = isfinite(wm_squared_norm(self, call->scores, X->n_rows * call->n_machines));
}
