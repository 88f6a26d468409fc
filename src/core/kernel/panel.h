/* Kernel values for a few encoded rows against one panel: up to WM_PANEL columns, packed for the
 * micro-kernel (simd/micro.h).
 *
 * products() writes the dot products or distances to a buffer of WM_BUFFER_ROWS x WM_PANEL words,
 * which fits the first-level cache. finish() applies the kernel's function to the buffer, and either
 * stores the values in rows of a matrix or adds them to a weighted sum. */
#ifndef WM_PANEL_H
#define WM_PANEL_H

#include "kernel/kinds.h"
#include "simd/dispatch.h"

enum {
    WM_PANEL = 64,       /* columns: a whole number of strips on every instruction set */
    WM_BUFFER_ROWS = 24, /* a whole number of register tiles */
    WM_ADDEND_BYTES = 8,
    WM_ADDEND_WORDS = WM_ADDEND_BYTES / 4,
};

/* A dense dot product is summed in runs of equal length, each of at most this many terms, and the runs'
 * sums are then added. The error of one long sum would grow in proportion to its length when its terms are
 * alike. */
enum { WM_LONGEST_RUN = 256 };

static inline size_t wm_run_length(size_t depth) {
    return depth <= WM_LONGEST_RUN ? depth : wm_ceil_div(depth, wm_ceil_div(depth, WM_LONGEST_RUN));
}

/* Whether quantised rows are compared by multiplying their levels, and not by their minima or shared bits. */
static inline bool wm_multiplies_levels(const wm_encoding *encoding) {
    return encoding->form == WM_QUANTISED && !encoding->has_bits &&
           !wm_compares(&encoding->kernel, WM_BY_MANHATTAN);
}

enum { WM_MASK_BITS = 64 };

/* Under wm_encoding.has_masks: the byte at which a row's mask begins. */
static inline size_t wm_mask_offset(const wm_encoding *encoding) {
    return WM_ADDEND_BYTES + encoding->depth * wm_real_size(encoding->precision);
}

/* A bit for each word from `first` on, which is set unless the word is zero in both rows. */
static inline uint64_t wm_mask_of(const wm_encoding *encoding, const void *row, const void *other,
                                  size_t first) {
    uint64_t masks[2];
    memcpy(&masks[0], (const char *)row + wm_mask_offset(encoding) + first / 8, sizeof *masks);
    memcpy(&masks[1], (const char *)other + wm_mask_offset(encoding) + first / 8, sizeof *masks);
    return masks[0] | masks[1];
}

/* Whether it is quicker to multiply these rows in pairs, without the words that are zero in both, than to
 * multiply n_words of each in larger tiles. A word costs about half as much again in a pair. */
static inline bool wm_skips_zeros(const wm_encoding *encoding, const void *const *rows, size_t n_rows,
                                  size_t n_words) {
    if (!encoding->has_masks) return false;
    size_t n_taken = 0;
    for (size_t i = 0; i < n_rows; i += 2)
        for (size_t first = 0; first < encoding->depth; first += WM_MASK_BITS)
            n_taken += 2 * (size_t)__builtin_popcountll(
                               wm_mask_of(encoding, rows[i], rows[wm_min(i + 1, n_rows - 1)], first));
    return 3 * n_taken < 2 * n_words * n_rows;
}

#define WM_LOG2_E 1.4426950408889634

/* An encoded row of either sparse form. */
typedef struct {
    char addend[WM_ADDEND_BYTES];
    const int32_t *columns;
    const double *values;
    size_t n;
    double factor; /* multiplies the values: 1 / |x| for cosine, and otherwise 1 */
    /* Under WM_SPARSE_DIFFERENCE: the row's value in each subtracted column, and the norm of the rest. */
    double norm, subtracted[];
} wm_encoded_sparse;

typedef struct {
    size_t n_columns;
    const void *addends;
    /* For dense columns, strips as micro.h lays them out. For sparse ones, a table with a row for
     * each feature that any of the columns stores. A table row has `pitch` entries, and entry c is that
     * feature's value in column c. table_row_of maps a feature to its table row. Features that no column
     * stores share table row 0, which holds zeros. */
    const void *words;
    size_t pitch;
    int32_t *table_row_of;
    const void *const *columns; /* sparse only: the encoded rows that the panel was made from */
    /* Under WM_SPARSE_DIFFERENCE: `norm` and `subtracted` of each column, in rows of WM_PANEL values. */
    const double *norms, *subtracted;
} wm_panel;

/* Where the kernel value of row r and column c goes. If `coef` is not NULL, sums[c] += coef[r] * value, and
 * `sums` must have room up to the next multiple of 16 columns. Otherwise rows[r][offset + c] = value. */
typedef struct {
    void *const *rows;
    size_t offset;
    const double *coef;
    double *sums;
    double *sizes; /* for a metric in float32 only, and may be NULL: the same sums with |coef[r]| */
} wm_sink;

typedef struct {
    size_t lanes, strip;
    /* Under WM_QUANTISED, take pack() and products() from the float32 table, since its words have 32 bits. */
    void (*pack)(const wm_encoding *encoding, const void *const *columns, size_t n_columns, void *words);
    void (*products)(const wm_encoding *encoding, const void *const *rows, size_t n_rows,
                     const wm_panel *panel, void *buffer);
    void (*finish)(const wm_encoding *encoding, const void *const *rows, size_t n_rows, const wm_panel *panel,
                   const void *buffer, const wm_sink *sink);
    /* sums[c] += sum_r coef[r] * rows[r][offset + c]. The rows are read, and `sums` is read and written, up
     * to the next multiple of 16 columns. */
    void (*accumulate)(const void *const *rows, size_t offset, const double *coef, size_t n_rows,
                       size_t n_columns, double *sums);
    /* to[c][to_offset + r] = from[r][from_offset + c] */
    void (*transpose)(const void *const *from, size_t from_offset, size_t n_rows, void *const *to,
                      size_t to_offset, size_t n_columns);
} wm_panels_table;

WM_DISPATCH_INTEGER(wm_panels)

#endif
