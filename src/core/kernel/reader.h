/* Reading the caller's matrix row by row, as dense float64, whatever its type and layout. */
#ifndef WM_READER_H
#define WM_READER_H

#include "kernel/scan.h"

/* Place k in the sequence holds sample index[k], and sample i is row order[i] of the matrix. Either may be
 * NULL, for the identity. */
typedef struct {
    const wm_matrix *matrix;
    const ptrdiff_t *order;
    const int32_t *index;
    size_t end; /* the first place that will not be read */
    const wm_scan_table *scan;
    double *buffer;
    size_t stride, capacity; /* the buffer has room for `capacity` rows, `stride` values apart */
    size_t first, count;     /* the places whose rows it holds, if its capacity is above 1 */
} wm_reader;

/* A reader of places first .. end - 1, in scratch memory. It makes sparse rows dense. */
wm_reader wm_new_reader(wm_thread *self, const wm_matrix *matrix, const ptrdiff_t *order,
                        const int32_t *index, size_t first, size_t end);

/* One that only finds rows, by wm_row_at(), for code that takes sparse rows as they are stored. It has no
 * buffer, since a dense copy of such a row may be huge. */
static inline wm_reader wm_row_finder(const wm_matrix *matrix, const ptrdiff_t *order, const int32_t *index) {
    return (wm_reader){.matrix = matrix, .order = order, .index = index};
}

/* Fills the buffer with the rows from this place on. */
void wm_refill_reader(wm_reader *reader, size_t place);

static inline size_t wm_row_at(const wm_reader *reader, size_t place) {
    const size_t sample = reader->index ? (size_t)reader->index[place] : place;
    return reader->order ? (size_t)reader->order[sample] : sample;
}

/* Rows are read in an order that the hardware prefetcher cannot follow, such as class by class. So the row
 * that comes this many places later is prefetched. */
enum { WM_ROWS_AHEAD = 4 };

/* The row at this place. It is valid until the next call, which is fastest if it asks for the next place. */
static inline const double *wm_read_row(wm_reader *reader, size_t place) {
    const wm_matrix *matrix = reader->matrix;
    if (reader->capacity > 1) {
        if (place - reader->first >= reader->count) wm_refill_reader(reader, place);
        return reader->buffer + (place - reader->first) * reader->stride;
    }
    if (!matrix->row_start && matrix->column_stride > 0 &&
        matrix->column_stride <= (ptrdiff_t)sizeof(double)) {
        const size_t later = wm_row_at(reader, wm_min(place + WM_ROWS_AHEAD, reader->end - 1));
        wm_prefetch(matrix->data + (ptrdiff_t)later * matrix->row_stride,
                    matrix->n_columns * (size_t)matrix->column_stride);
    }
    return reader->scan->read(matrix, wm_row_at(reader, place), reader->buffer);
}

#endif
