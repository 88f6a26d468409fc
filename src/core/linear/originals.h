/* Vector routines on the original rows: the caller's matrix in its own type and layout, as opposed to the
 * solver's centred float64 copy. Certificates are computed from these, with bounded rounding error. */
#ifndef WM_LINEAR_ORIGINALS_H
#define WM_LINEAR_ORIGINALS_H

#include "dense/tables.h"
#include "widemargin/matrix.h"

/* `add_terms` adds up this many dense rows with ordinary rounding, and then adds that subtotal to its
 * compensated sum. */
#define WM_TERM_ROWS 4

/* The rows samples[0 .. count - 1] of the caller's matrix. */
typedef struct {
    const wm_matrix *X;
    const ptrdiff_t *samples;
    size_t count;
} wm_originals;

/* The cost of a pass over one row, in values: its average stored values, plus a fixed overhead. */
static inline size_t wm_row_values(const wm_matrix *X) {
    return 8 + (X->row_start ? (size_t)X->row_start[X->n_rows] / wm_max(X->n_rows, 1) : X->n_columns);
}

typedef struct {
    /* out = row i of the matrix, minus `centre` unless that is NULL. Writes no padding. */
    void (*read)(const wm_matrix *matrix, size_t i, const double *centre, double *out);
    /* The values that a row stores: in place if they are contiguous doubles, and otherwise in `buffer`. */
    wm_entries (*entries)(const wm_matrix *X, ptrdiff_t sample, double *buffer);
    /* Adds sum_i dual[i] rows[i] to the compensated sum (sum + lost), and sum_i |dual[i] rows[i]| to
     * `size`. Each entry's error is at most 2 DBL_EPSILON size. `buffer` holds WM_TERM_ROWS dense rows. */
    void (*add_terms)(const wm_originals *rows, const double *dual, double *buffer, double *sum, double *lost,
                      double *size);
    /* out[i] = target[i] - rows[i] . weights - intercept. A row whose plain sum could be off by more
     * than `accuracy` is summed again in twice the precision. `buffer` holds one dense row. */
    void (*residuals)(const wm_originals *rows, const double *target, const double *weights, double intercept,
                      double accuracy, double *buffer, double *out);
} wm_original_rows_table;

WM_DISPATCH_F64(wm_original_rows)

#endif
