/* Passes over one row of the caller's matrix, in float64: statistics and encoding. */
#ifndef WM_SCAN_H
#define WM_SCAN_H

#include "simd/dispatch.h"
#include "widemargin/kernel.h"

enum {
    WM_HIGHEST_LEVEL = 255,
    /* Under wm_encoding.has_bits, only the low half of each byte is used, so that one look-up in a table of
       16 entries counts its bits. */
    WM_BITS_PER_BYTE = 4,
};

typedef struct {
    double low, high, sum, sum_of_squares; /* the sums are of value - pivot */
} wm_moments;

typedef struct {
    /* The row as contiguous doubles: in place, or in `buffer`. */
    const double *(*read)(const wm_matrix *matrix, size_t row, double *buffer);
    /* The range and the sums of a row. Also adds weight * (values - pivot) to column_sums, unless it is
     * NULL. */
    wm_moments (*moments)(const double *values, size_t n, double pivot, double weight, double *column_sums);
    /* sum (value - centre)^2, or sum |value - centre| if `absolute`. `centre` may be NULL. */
    double (*norm)(const double *values, const double *centre, size_t n, bool absolute);
    /* The largest distance from a value to the nearest origin + level * step, for levels 0 .. highest. It is
     * divided by `range`, or by |value - origin| if `range` is 0. */
    double (*grid_error)(const double *values, size_t n, double origin, double step, double range,
                         double highest);
    /* Writes a dense row's words: (value - shift) * factor, in the encoding's precision. */
    void (*encode_reals)(const wm_encoding *encoding, const double *values, double factor, void *words);
    /* Writes an integer addend and the levels of n values, padded with zeros to n_words. */
    void (*quantise)(const wm_encoding *encoding, const double *values, size_t n, size_t n_words, void *row);
    int levels_per_word; /* 0 if the instruction set has no integer dot product */
} wm_scan_table;

WM_DISPATCH_F64_INTEGER(wm_scan)

#endif
