/* Kernel values for a few encoded rows against one panel of columns.
 *
 * The products go to a stage small enough for the first-level cache, WM_PANEL words to a row. The
 * kernel's function is applied on the way out of it, into rows of a matrix or into a weighted sum. */
#ifndef WM_PANEL_H
#define WM_PANEL_H

#include "kernel/kinds.h"
#include "simd/dispatch.h"

enum {
    WM_PANEL = 64,       /* columns: a whole number of strips on every instruction set */
    WM_BUFFER_ROWS = 24, /* a whole number of register tiles */
    WM_BIAS_BYTES = 8,
    WM_BIAS_WORDS = WM_BIAS_BYTES / 4,
};

/* A dense product is summed in equal runs of at most this many terms. One long sum would round in
 * proportion to its length when its terms are alike. */
enum { WM_LONGEST_RUN = 256 };

static inline size_t wm_run_length(size_t depth) {
    return depth <= WM_LONGEST_RUN ? depth : wm_ceil_div(depth, wm_ceil_div(depth, WM_LONGEST_RUN));
}

#define WM_LOG2_E 1.4426950408889634

/* An encoded row of either sparse form. */
typedef struct {
    char bias[WM_BIAS_BYTES];
    const int32_t *columns;
    const double *values;
    size_t n;
    /* Under WM_SPARSE_DIFFERENCE: the row's value in each subtracted column, and the squared norm of the
     * rest. */
    double norm, subtracted[];
} wm_encoded_sparse;

typedef struct {
    size_t n_columns;
    const void *biases;
    /* Dense: strips, as micro.h lays them out. Sparse: a slot of `pitch` values for each feature that
     * any column has, found through slot_of. All other features share slot 0, which holds zeros. */
    const void *words;
    size_t pitch;
    int32_t *slot_of;
    const void *const *columns; /* sparse only: the encoded rows that the panel was made from */
    /* Under WM_SPARSE_DIFFERENCE: those fields of the columns, WM_PANEL values to a feature. */
    const double *norms, *subtracted;
} wm_panel;

/* Where kernel values go. With `coef`, sums[c] += coef[r] * value, and `sums` has room up to
 * the next multiple of 16. Otherwise rows[r][offset + c] = value. */
typedef struct {
    void *const *rows;
    size_t offset;
    const double *coef;
    double *sums;
    double *sizes; /* for float32 rbf values only, and may be NULL: the same sums with |coef[r]| */
} wm_sink;

typedef struct {
    size_t lanes, strip;
    /* For WM_QUANTISED these two come from the float32 table, whose words are as wide. */
    void (*pack)(const wm_encoding *encoding, const void *const *columns, size_t n_columns, void *words);
    void (*products)(const wm_encoding *encoding, const void *const *rows, size_t n_rows,
                     const wm_panel *panel, void *buffer);
    void (*finish)(const wm_encoding *encoding, const void *const *rows, size_t n_rows, const wm_panel *panel,
                   const void *buffer, const wm_sink *sink);
    /* sums[c] += the sum over r of coef[r] * rows[r][offset + c]. Both are read and `sums` is
     * written up to the next multiple of 16 columns. */
    void (*accumulate)(const void *const *rows, size_t offset, const double *coef, size_t n_rows,
                       size_t n_columns, double *sums);
    /* to[c][to_offset + r] = from[r][from_offset + c] */
    void (*transpose)(const void *const *from, size_t from_offset, size_t n_rows, void *const *to,
                      size_t to_offset, size_t n_columns);
} wm_panel_kernels;

WM_DISPATCH(wm_panel_kernels, wm_panels)

#endif
