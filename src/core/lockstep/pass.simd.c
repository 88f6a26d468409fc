/* The shared pass over the rows, and the check of them that comes first.
 *
 * Dense rows are copied to a small padded block, on which the routines of dense/ work. Sparse rows are used
 * one at a time. Either way a row is read from memory once, for its scores and for its terms in the sum. */
#include "lockstep/source.h"
#include "lockstep/row_view.h"

/* The rows in a block, which stays in the cache between its two products. */
#define PASS_ROWS 32
/* Rows are prefetched about this far ahead. */
#define BYTES_AHEAD 6000

static wm_entries read_source_row(const wm_row_source *source, size_t i, double *buffer) {
    const row_view row = view_row(source->X, span_of(source->X, wm_source_row(source, i)), buffer);
    return (wm_entries){row.values, row.columns, row.count};
}

static bool is_inside(row_view row, size_t width) {
    uint32_t largest = 0;
    for (size_t e = 0; e < row.count; e++)
        largest = (uint32_t)row.columns[e] > largest ? (uint32_t)row.columns[e] : largest;
    return largest < width;
}

static bool repeats_a_column(wm_thread *self, row_view row, size_t width) {
    int is_unsorted = 0, repeats = 0;
    for (size_t e = 1; e < row.count; e++) is_unsorted |= row.columns[e] <= row.columns[e - 1];
    if (!is_unsorted) return false;
    unsigned char *seen = wm_blank_table(self, width);
    for (size_t e = 0; e < row.count; e++) repeats |= seen[row.columns[e]], seen[row.columns[e]] = 1;
    for (size_t e = 0; e < row.count; e++) seen[row.columns[e]] = 0;
    return repeats;
}

static void check_part(wm_thread *self, const void *context, size_t first, size_t count, double *squares) {
    const wm_row_source *source = context;
    const wm_matrix *X = source->X;
    double *buffer = WM_NEW(self, double, wm_longest_row(self, source, first, count));
    for (size_t i = first; i < first + count; i++) {
        const row_view row = view_row(X, span_of(X, i), buffer);
        if (row.columns && (!is_inside(row, X->n_columns) || repeats_a_column(self, row, X->n_columns)))
            wm_fail(self, WM_IRREGULAR, i);
        squares[i] = v_dot(row.values, row.values, row.count);
        /* If all values are finite, their squares have overflowed. Only a row with weight is refused for
         * that. */
        for (size_t e = 0; !isfinite(squares[i]) && e < row.count; e++)
            if (!isfinite(row.values[e])) wm_fail(self, WM_NOT_FINITE, i);
        if (i % (64 * PASS_ROWS) == 0) wm_checkpoint(self);
    }
}

/* Lists the next rows that the pass needs, from *next up to `end`. Returns how many there are. */
INLINE size_t next_rows(const wm_pass *pass, size_t k, size_t *next, size_t end, size_t *chosen) {
    size_t count = 0, i = *next;
    for (; i < end && count < PASS_ROWS; i++) {
        int is_needed = pass->scores != NULL;
        for (size_t m = 0; !pass->scores && m < k; m++) is_needed |= pass->factors[i * k + m] != 0;
        chosen[count] = i;
        count += (size_t)is_needed;
    }
    *next = i;
    return count;
}

INLINE double transformed(wm_sum_kind kind, double value) {
    return kind == WM_SUM_OF_SQUARES ? value * value : kind == WM_SUM_OF_SIZES ? fabs(value) : value;
}

static bool is_transformed(wm_sum_kind kind) { return kind == WM_SUM_OF_SQUARES || kind == WM_SUM_OF_SIZES; }

/* On entry `values` holds row i's products with the vector, without the bias. Stores the scores, replaces
 * them by the row's multipliers in the sum, and adds those of the bias to `last_sum`. */
INLINE void turn_into_multipliers(const wm_pass *pass, size_t k, size_t i, double *restrict values,
                                  double *restrict last_sum) {
    const double bias = pass->source->bias;
    for (size_t m = 0; pass->vector && m < k; m++) values[m] += bias * pass->last[m];
    for (size_t m = 0; pass->scores && m < k; m++) pass->scores[i * k + m] = values[m];
    if (!pass->sum) return;
    const double *factors = pass->factors + i * k;
    double mean = 0, n_free = 0;
    if (pass->kind == WM_COUPLED_PRODUCT) {
        for (size_t m = 0; m < k; m++) mean += factors[m] > 0 ? values[m] : 0, n_free += factors[m] > 0;
        mean /= n_free;
    }
    if (pass->kind >= WM_HESSIAN_PRODUCT)
        for (size_t m = 0; m < k; m++) values[m] = factors[m] * (values[m] - mean);
    else
        for (size_t m = 0; m < k; m++)
            values[m] = pass->kind == WM_SUM_OF_SIZES ? fabs(factors[m]) : factors[m];
    for (size_t m = 0; m < k; m++) last_sum[m] += transformed(pass->kind, bias) * values[m];
}

INLINE void pass_sparse_row(const wm_pass *pass, size_t k, size_t i, row_view row, double *buffer,
                            double *values, double *sum, double *last_sum) {
    const size_t stride = k == 1 ? 1 : pass->stride;
    if (pass->vector && stride < WM_DENSE_PAD) {
        for (size_t m = 0; m < k; m++) values[m] = single_dot(true, row, pass->vector + m, stride);
    } else if (pass->vector) {
        /* Without padding, the last vector overlaps the one before it. */
        for (size_t m = 0; m < k; m += LANES) {
            const size_t start = wm_min(m, stride - LANES);
            v_store(values + start, lanes_dot(true, row, pass->vector + start, stride));
        }
    }
    turn_into_multipliers(pass, k, i, values, last_sum);
    if (!pass->sum) return;
    if (is_transformed(pass->kind)) {
        for (size_t e = 0; e < row.count; e++) buffer[e] = transformed(pass->kind, row.values[e]);
        row.values = buffer;
    }
    if (k == 1 && values[0] != 0) single_add(true, row, values[0], sum);
    for (size_t m = 0; k > 1 && m < k; m += LANES)
        if (v_largest(v_abs(v_load(values + m))) != 0)
            lanes_add(true, row, v_load(values + m), sum + m, stride);
}

/* A block of dense rows, whose products with the vector are in `values`, padded to `n_lanes` a row. */
INLINE void pass_dense_block(wm_thread *self, const wm_pass *pass, size_t k, const size_t *chosen,
                             wm_rows block, double *values, double *sum, double *last_sum) {
    const size_t stride = pass->stride, n_lanes = k == 1 ? 1 : wm_padded(k),
                 whole = stride - stride % WM_DENSE_PAD;
    const wm_products_table *products = wm_products(self, WM_FLOAT64);
    if (pass->vector && k == 1) {
        wm_dense(self)->dots(&block, pass->vector, values);
    } else if (pass->vector) {
        wm_product product = {block.count,
                              whole,
                              block.width,
                              {block.data, block.stride, 1},
                              {pass->vector, stride},
                              {WM_SET_ZERO(values, block.count * n_lanes), n_lanes},
                              1,
                              WM_FULL};
        products->multiply(&product);
        if (whole < stride) { /* without padding, the last columns overlap those before them */
            product.n = WM_DENSE_PAD;
            product.b.data = pass->vector + stride - WM_DENSE_PAD;
            product.c.data += stride - WM_DENSE_PAD;
            for (size_t r = 0; r < block.count; r++) WM_SET_ZERO(product.c.data + r * n_lanes, WM_DENSE_PAD);
            products->multiply(&product);
        }
    }
    for (size_t r = 0; r < block.count; r++)
        turn_into_multipliers(pass, k, chosen[r], values + r * n_lanes, last_sum);
    if (!pass->sum) return;
    double *entries = (double *)block.data;
    for (size_t e = 0; is_transformed(pass->kind) && e < block.count * block.stride; e++)
        entries[e] = transformed(pass->kind, entries[e]);
    if (k == 1) wm_dense(self)->accumulate(&block, values, sum);
    else
        products->multiply(&(wm_product){block.width,
                                         stride,
                                         block.count,
                                         {block.data, 1, block.stride},
                                         {values, n_lanes},
                                         {sum, stride},
                                         1,
                                         WM_FULL});
}

INLINE void copy_row(row_view row, double *to) {
    if (row.values == to) return;
    if (row.count < LANES) {
        for (size_t e = 0; e < row.count; e++) to[e] = row.values[e];
        return;
    }
    for (size_t e = 0; e + LANES < row.count; e += LANES) v_store(to + e, v_load(row.values + e));
    v_store(to + row.count - LANES, v_load(row.values + row.count - LANES));
}

/* Copies consecutive rows of a float64 matrix that is stored by column, as a data frame is. Returns how many
 * of them it has copied, which is a whole number of vectors. */
static size_t transpose_rows(wm_thread *self, const wm_matrix *X, size_t first, size_t count, double *block) {
    const wm_rows columns = {(const double *)X->data, (size_t)X->column_stride / sizeof(double),
                             .count = X->n_columns};
    for (size_t j = 0; first + 2 * PASS_ROWS <= X->n_rows && j < X->n_columns; j++)
        UNROLLED_FOR (size_t r = 0; r < PASS_ROWS; r += WM_DENSE_PAD)
            __builtin_prefetch(wm_row(&columns, j) + first + PASS_ROWS + r);
    count -= count % WM_DENSE_PAD;
    wm_dense(self)->gather_columns(&columns, first, count, block);
    return count;
}

static bool are_rows_inside(const wm_matrix *X, size_t first, size_t count) {
    const ptrdiff_t *start = X->row_start + first;
    return is_inside((row_view){NULL, X->columns + start[0], (size_t)(start[count] - start[0])},
                     X->n_columns);
}

/* Prediction checks its sparse rows as it goes. Those of a block lie next to each other. */
static void check_columns(wm_thread *self, const wm_matrix *X, size_t first, size_t count) {
    if (are_rows_inside(X, first, count)) return;
    while (--count && are_rows_inside(X, first, 1)) first++;
    wm_fail(self, WM_IRREGULAR, first);
}

INLINE void pass_rows(wm_thread *self, bool is_sparse, wm_pass pass, size_t k, size_t first, size_t count,
                      double *sum) {
    const wm_row_source source = *pass.source;
    wm_matrix X = *source.X;
    if (!is_sparse) X.row_start = NULL;
    else if (!X.row_start) __builtin_unreachable();
    const size_t room = wm_padded(wm_longest_row(self, pass.source, first, count));
    const size_t n_held = is_sparse ? 1 : wm_min(count, PASS_ROWS);
    double *buffer = WM_ZEROS(self, double, n_held *(room + wm_padded(k)) + k), lone[2] = {0};
    double *values = is_sparse && k == 1 ? lone : buffer + n_held * room;
    double *last_sum = k == 1 ? lone + 1 : values + n_held * wm_padded(k);
    const double row_bytes = wm_values_per_row(&X) * sizeof(double);
    const bool is_by_column = !is_sparse && X.dtype == WM_F64 && X.row_stride == sizeof(double) &&
                              X.column_stride > X.row_stride && pass.scores && !source.rows;
    /* The processor fetches consecutive sparse rows well on its own. */
    const bool is_cached =
        row_bytes * (double)source.count < CACHED_BYTES || (is_sparse && pass.scores && !source.rows);
    const size_t n_ahead = is_cached ? 0 : (size_t)ceil(wm_lesser(BYTES_AHEAD / row_bytes, PASS_ROWS));
    size_t lists[2][PASS_ROWS], next = first, n_later = next_rows(&pass, k, &next, first + count, lists[0]);
    for (size_t n_blocks = 0; n_later > 0; n_blocks++) {
        size_t *chosen = lists[n_blocks % 2], *later = lists[1 - n_blocks % 2];
        const size_t n_chosen = n_later;
        n_later = next_rows(&pass, k, &next, first + count, later);
        if (is_sparse && !source.squares) check_columns(self, source.X, chosen[0], n_chosen);
        const size_t n_transposed = is_by_column ? transpose_rows(self, &X, chosen[0], n_chosen, buffer) : 0;
        for (size_t r = n_transposed; r < n_chosen; r++) {
            const size_t ahead = r + n_ahead;
            if (n_ahead > 0 && ahead < n_chosen + n_later) {
                const size_t coming = ahead < n_chosen ? chosen[ahead] : later[ahead - n_chosen];
                prefetch_row(&X, span_of(&X, wm_source_row(&source, coming)));
            }
            const row_span span = span_of(&X, wm_source_row(&source, chosen[r]));
            const row_view row = view_row(&X, span, is_sparse ? buffer : buffer + r * room);
            if (is_sparse) pass_sparse_row(&pass, k, chosen[r], row, buffer, values, sum, last_sum);
            else copy_row(row, buffer + r * room);
        }
        if (!is_sparse)
            pass_dense_block(self, &pass, k, chosen, wm_dense_rows(buffer, X.n_columns, n_chosen), values,
                             sum, last_sum);
        if (n_blocks % 16 == 15) wm_checkpoint(self);
    }
    for (size_t m = 0; pass.sum && m < k; m++) sum[X.n_columns * pass.stride + m] += last_sum[m];
}

/* On short sparse rows the tests of the pass's options would take as long as the products. So the commonest
 * passes of a single machine are compiled on their own. */
static void run_pass_part(wm_thread *self, const void *context, size_t first, size_t count, double *sum) {
    wm_pass pass = *(const wm_pass *)context;
    const size_t k = pass.n_machines;
    const bool is_sparse = pass.source->X->row_start, is_plain = pass.kind == WM_PLAIN_SUM;
    if (!is_sparse && k == 1) pass_rows(self, false, pass, 1, first, count, sum);
    else if (!is_sparse) pass_rows(self, false, pass, k, first, count, sum);
    else if (k > 1) pass_rows(self, true, pass, k, first, count, sum);
    else if (!pass.sum && pass.vector && pass.scores) pass_rows(self, true, pass, 1, first, count, sum);
    else if (is_plain && pass.sum && !pass.vector && !pass.scores)
        pass_rows(self, true, pass, 1, first, count, sum);
    else pass_rows(self, true, pass, 1, first, count, sum);
}

const wm_source_passes_table WM_TABLE(wm_source_passes) = {check_part, run_pass_part, read_source_row};
