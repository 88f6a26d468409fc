/* Passes over one row of the caller's matrix, in float64: statistics and encoding. */
#ifndef WM_SCAN_H
#define WM_SCAN_H

#include "simd/dispatch.h"
#include "widemargin/kernel.h"

typedef struct {
    double low, high, sum, sum_of_squares; /* the sums are of the values less a pivot */
} wm_moments;

typedef struct {
    /* The row as contiguous doubles: in place, or in `buffer`. */
    const double *(*read)(const wm_matrix *matrix, size_t row, double *buffer);
    /* Also adds weight * (values - pivot) to column_sums, unless that is NULL. */
    wm_moments (*moments)(const double *values, size_t n, double pivot, double weight, double *column_sums);
    /* The squared distance from `centre`, which may be NULL. */
    double (*norm)(const double *values, const double *centre, size_t n);
    /* The largest distance from a value to origin + level * step, over levels 0 .. 255, as a share of
     * `range`, or of the value itself if that is 0. */
    double (*grid_error)(const double *values, size_t n, double origin, double step, double range);
    /* Writes a dense row's words. */
    void (*encode_reals)(const wm_encoding *encoding, const double *values, void *words);
    /* Writes an integer bias and n values, padded with zeros to n_words. */
    void (*quantise)(const wm_encoding *encoding, const double *values, size_t n, size_t n_words, void *row);
    int levels_per_word; /* 0 without integer products */
} wm_scan_kernels;

WM_DISPATCH_F64(wm_scan_kernels, wm_scan)

#endif
