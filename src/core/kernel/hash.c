/* Hashes of rows, by which a warm start finds its support vectors among new rows.
 *
 * A row's hash is sum_j word(x_j) factor(j), modulo 2^64. The word of zero is 0, so the hash is the same for
 * a dense row and a sparse one. */
#include "kernel/reader.h"

enum { VALUES_PER_TASK = 1 << 15 };

/* An odd number for each column, with no simple relation between them. */
static uint64_t factor_of(size_t column) {
    uint64_t word = ((uint64_t)column + 1) * 0x9E3779B97F4A7C15u;
    word ^= word >> 29;
    word *= word | 1;
    return (word ^ word >> 32) | 1;
}

/* The value's bits, scrambled one to one. Round numbers differ only in their highest bits, and a product
 * carries bits only upward, so rows of such numbers would otherwise leave most of a hash alike. Adding 0.0
 * turns -0.0 into 0.0. */
static uint64_t word_of(double value) {
    uint64_t bits;
    value += 0.0;
    memcpy(&bits, &value, sizeof bits);
    bits = (bits ^ bits >> 32) * 0x9E3779B97F4A7C15u;
    return bits ^ bits >> 32;
}

typedef struct {
    const wm_hash_call *call;
    const uint64_t *factors; /* of a dense matrix */
    size_t rows_per_task;
} hashing;

static void hash_some(wm_thread *self, void *context, size_t task) {
    const hashing *job = context;
    const wm_matrix *matrix = &job->call->matrix;
    const size_t first = task * job->rows_per_task, end = wm_min(first + job->rows_per_task, matrix->n_rows);
    wm_reader reader = matrix->row_start ? wm_row_finder(matrix, NULL, NULL)
                                         : wm_new_reader(self, matrix, NULL, NULL, first, end);
    for (size_t i = first; i < end; i++) {
        uint64_t hash = 0;
        if (matrix->row_start) {
            for (ptrdiff_t k = matrix->row_start[i]; k < matrix->row_start[i + 1]; k++)
                hash += word_of(((const double *)matrix->data)[k]) * factor_of((size_t)matrix->columns[k]);
        } else {
            const double *values = wm_read_row(&reader, i);
            for (size_t j = 0; j < matrix->n_columns; j++) hash += word_of(values[j]) * job->factors[j];
        }
        job->call->hashes[i] = hash;
    }
}

void wm_hash_rows(wm_thread *self, const wm_hash_call *call) {
    const wm_matrix *matrix = &call->matrix;
    const size_t n_factors = matrix->row_start ? 0 : matrix->n_columns;
    uint64_t *factors = WM_NEW(self, uint64_t, n_factors);
    for (size_t j = 0; j < n_factors; j++) factors[j] = factor_of(j);
    const size_t n_values =
        matrix->row_start ? (size_t)matrix->row_start[matrix->n_rows] : matrix->n_rows * n_factors;
    hashing job = {call, factors, VALUES_PER_TASK / (n_values / (matrix->n_rows + 1) + 1) + 1};
    wm_parallel_for(self, wm_ceil_div(matrix->n_rows, job.rows_per_task), 2 * (double)n_values, hash_some,
                    &job);
}
