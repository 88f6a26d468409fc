/* The reader of reader.h, and wm_copy_rows(), which stores what it reads.
 *
 * In a table that is stored by columns, as a data frame is, each value of a row lies in another cache line
 * and another page. If the rows are long, those have left the caches by the time that the next row needs
 * them. Such rows are therefore read several at a time, column by column. */
#include "kernel/reader.h"

#include <stdlib.h>

#include "dense/rows.h"

enum {
    LEAST_LONG_ROW = 64,
    MOST_ROWS_AT_ONCE = 32,
    MOST_VALUES_AT_ONCE = 1 << 18, /* which bounds the buffer at 2 MB, unless one row is longer */
    COLUMNS_AT_ONCE = WM_DENSE_PAD,
    VALUES_PER_TASK = 1 << 18,
};

static size_t rows_at_once(const wm_matrix *matrix) {
    const bool by_columns = !matrix->row_start && llabs(matrix->column_stride) > llabs(matrix->row_stride);
    if (!by_columns || matrix->n_columns < LEAST_LONG_ROW) return 1;
    return wm_min(MOST_ROWS_AT_ONCE, wm_max(MOST_VALUES_AT_ONCE / matrix->n_columns, 1));
}

wm_reader wm_new_reader(wm_thread *self, const wm_matrix *matrix, const ptrdiff_t *order,
                        const int32_t *index, size_t first, size_t end) {
    wm_reader reader = {matrix, order, index, end, .scan = wm_scan(self)};
    /* An odd number of cache lines keeps the rows of the buffer out of each other's cache sets. */
    reader.stride = wm_padded(matrix->n_columns) | WM_DENSE_PAD;
    reader.capacity = wm_min(rows_at_once(matrix), end - first);
    reader.buffer = WM_NEW(self, double, reader.capacity *reader.stride);
    if (reader.capacity > 1) wm_note_route(self, "reader/several rows");
    return reader;
}

#define READ_COLUMNS_AS(dtype, type)                                                                  \
    case dtype:                                                                                       \
        for (size_t i = 0; i < count; i++)                                                            \
            for (size_t j = 0; j < n_columns; j++)                                                    \
                to[i * stride + j] = (double)*(const type *)(from + starts[i] + (ptrdiff_t)j * step); \
        break;

static inline
    __attribute__((always_inline)) void read_columns(const wm_reader *reader, const ptrdiff_t *starts,
                                                     size_t column, size_t n_columns) {
    const size_t count = reader->count, stride = reader->stride;
    const ptrdiff_t step = reader->matrix->column_stride;
    const char *from = reader->matrix->data + (ptrdiff_t)column * step;
    double *restrict to = reader->buffer + column;
    switch (reader->matrix->dtype) { WM_FOR_EACH_DTYPE(READ_COLUMNS_AS) }
}

void wm_refill_reader(wm_reader *reader, size_t place) {
    const size_t n_columns = reader->matrix->n_columns;
    reader->first = place;
    reader->count = wm_min(reader->capacity, reader->end - place);
    ptrdiff_t starts[MOST_ROWS_AT_ONCE];
    for (size_t i = 0; i < reader->count; i++)
        starts[i] = (ptrdiff_t)wm_row_at(reader, place + i) * reader->matrix->row_stride;
    size_t column = 0;
    for (; column + COLUMNS_AT_ONCE <= n_columns; column += COLUMNS_AT_ONCE)
        read_columns(reader, starts, column, COLUMNS_AT_ONCE);
    read_columns(reader, starts, column, n_columns - column);
}

static size_t rows_per_task(const wm_matrix *matrix) {
    return wm_round_up(VALUES_PER_TASK / (matrix->n_columns + 1) + 1, rows_at_once(matrix));
}

static void copy_some(wm_thread *self, void *context, size_t task) {
    const wm_copy_call *call = context;
    const size_t n_columns = call->matrix.n_columns, step = rows_per_task(&call->matrix);
    const size_t first = task * step, end = wm_min(first + step, call->n);
    wm_reader reader = wm_new_reader(self, &call->matrix, call->rows, NULL, first, end);
    for (size_t i = first; i < end; i++)
        WM_COPY(call->out + i * n_columns, wm_read_row(&reader, i), n_columns);
}

void wm_copy_rows(wm_thread *self, const wm_copy_call *call) {
    wm_parallel_for(self, wm_ceil_div(call->n, rows_per_task(&call->matrix)),
                    (double)call->n * (double)call->matrix.n_columns, copy_some, (void *)call);
}
