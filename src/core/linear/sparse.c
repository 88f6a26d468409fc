/* Sparse input for the linear solver, at a cost that follows its stored values and not its width. */
#include "linear/sparse.h"

#include <stdlib.h>

/* Rows of at least this density are made dense, which is as fast and takes about twice the memory. */
#define DENSE_FROM 0.2
/* A matrix of at most this many entries is made dense whatever its density. */
#define FEW_VALUES (1 << 14)
/* A column is heavy if it has a value over this many times the geometric mean of all the non-zero magnitudes.
 * While heavy columns outnumber the rows, that threshold is multiplied by HEAVY again. */
#define HEAVY 128
/* Rows to copy between checkpoints. */
#define LONG_ROWS 64

static int compare_columns(const void *a, const void *b) { return *(const int32_t *)a - *(const int32_t *)b; }

/* Number the columns in use from 0, in ascending order. Returns how many there are. */
static size_t renumber(wm_thread *self, size_t width, int32_t *columns, size_t n_values, int32_t *used) {
    int32_t *number = wm_blank_table(self, width * sizeof *number);
    size_t n_used = 0;
    for (size_t k = 0; k < n_values; k++)
        if (!number[columns[k]]) number[used[n_used++] = columns[k]] = 1;
    qsort(used, n_used, sizeof *used, compare_columns);
    for (size_t j = 0; j < n_used; j++) number[used[j]] = (int32_t)j;
    for (size_t k = 0; k < n_values; k++) columns[k] = number[columns[k]];
    for (size_t j = 0; j < n_used; j++) number[used[j]] = 0;
    return n_used;
}

/* Renumber the heavy columns to come last. Returns how many there are. */
static size_t set_heavy_aside(wm_thread *self, const wm_matrix *X, int32_t *columns, int32_t *used) {
    const size_t mark = wm_mark(self), width = X->n_columns, n_values = (size_t)X->row_start[X->n_rows];
    const double *values = (const double *)X->data;
    double *largest = WM_ZEROS(self, double, width);
    for (size_t k = 0; k < n_values; k++)
        largest[columns[k]] = wm_greater(fabs(values[k]), largest[columns[k]]);
    double limit = wm_geometric_mean(values, n_values);
    size_t n_heavy;
    do {
        limit *= HEAVY, n_heavy = 0;
        for (size_t j = 0; j < width; j++) n_heavy += largest[j] > limit;
    } while (n_heavy > X->n_rows);
    if (n_heavy > 0) {
        int32_t *number = WM_NEW(self, int32_t, 2 * width);
        const int32_t *before = WM_COPY(number + width, used, width);
        int32_t next[2] = {0, (int32_t)(width - n_heavy)};
        for (size_t j = 0; j < width; j++) used[number[j] = next[largest[j] > limit]++] = before[j];
        for (size_t k = 0; k < n_values; k++) columns[k] = number[columns[k]];
    }
    wm_release(self, mark);
    return n_heavy;
}

wm_compact wm_compact_rows(wm_thread *self, const wm_matrix *X, const ptrdiff_t *samples, size_t count) {
    ptrdiff_t *start = WM_ZEROS(self, ptrdiff_t, 2 * count + 1), *rows = start + count + 1;
    const ptrdiff_t *stored = X->row_start;
    for (size_t i = 0; i < count; i++)
        start[i + 1] =
            start[i] + (stored ? stored[samples[i] + 1] - stored[samples[i]] : (ptrdiff_t)X->n_columns);
    const size_t n_values = (size_t)start[count];
    double *values = WM_NEW(self, double, n_values);
    int32_t *columns = WM_NEW(self, int32_t, n_values),
            *used = WM_NEW(self, int32_t, wm_min(n_values, X->n_columns));
    for (size_t i = 0; i < count; i++) {
        const wm_entries row = wm_original_rows(self)->entries(X, samples[i], values + start[i]);
        for (size_t k = 0, place = (size_t)start[i]; k < row.count; k++, place++) {
            values[place] = row.values[k];
            columns[place] = (int32_t)wm_column(&row, k);
        }
        rows[i] = (ptrdiff_t)i;
        if (i % LONG_ROWS == LONG_ROWS - 1) wm_checkpoint(self);
    }
    wm_matrix part = {(const char *)values, WM_F64, count, .row_start = start, .columns = columns};
    part.n_columns = renumber(self, X->n_columns, columns, n_values, used);
    return (wm_compact){part, rows, used, set_heavy_aside(self, &part, columns, used)};
}

/* Sets centre[j] to column j's value of least magnitude, which is zero unless every row stores a value there.
 * Subtracting it removes an offset, and keeps the matrix as sparse as it was. */
static void find_sparse_centre(wm_thread *self, const wm_matrix *X, double *centre) {
    size_t *n_stored = WM_ZEROS(self, size_t, X->n_columns);
    for (ptrdiff_t k = 0; k < X->row_start[X->n_rows]; k++) {
        const double value = ((const double *)X->data)[k];
        if (n_stored[X->columns[k]]++ == 0 || fabs(value) < fabs(centre[X->columns[k]]))
            centre[X->columns[k]] = value;
    }
    for (size_t j = 0; j < X->n_columns; j++)
        if (n_stored[j] < X->n_rows) centre[j] = 0;
}

wm_features wm_compact_features(wm_thread *self, const wm_compact *compact, bool centred,
                                double last_column) {
    const wm_matrix *X = &compact->X;
    const size_t count = X->n_rows, width = X->n_columns, n_values = (size_t)X->row_start[count];
    if (count * width <= FEW_VALUES || (double)n_values >= DENSE_FROM * (double)(count * width)) {
        wm_note_route(self, "sparse rows/made dense");
        return wm_make_features(self, X, compact->rows, count, NULL, centred, last_column);
    }
    wm_note_route(self, "sparse rows/kept");
    double *centre = WM_ZEROS(self, double, width + 1), *values = WM_NEW(self, double, n_values + count);
    int32_t *columns = WM_NEW(self, int32_t, n_values + count);
    ptrdiff_t *start = WM_ZEROS(self, ptrdiff_t, count + 1), next = 0;
    if (centred) find_sparse_centre(self, X, centre);
    for (size_t i = 0; i < count; i++) {
        for (int heavy = 0; heavy <= (compact->n_heavy > 0); heavy++)
            for (ptrdiff_t k = X->row_start[i]; k < X->row_start[i + 1]; k++) {
                const int32_t j = X->columns[k];
                if (((size_t)j >= width - compact->n_heavy) != heavy) continue;
                values[next] = ((const double *)X->data)[k] - centre[j];
                columns[next++] = j;
            }
        values[next] = last_column;
        columns[next++] = (int32_t)width;
        start[i + 1] = next;
    }
    return (wm_features){{values, wm_padded(width + 1), width + 1, NULL, count, start, columns}, centre};
}
