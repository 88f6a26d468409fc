/* Cells: runs of up to WM_CELL neighbouring rows, with the box that encloses them. They make sums of kernel
 * values cheaper in two ways, for a kernel that decays with distance (WM_FOR_EACH_METRIC in kinds.h).
 *
 * A feature that is constant within a cell, as one-hot features mostly are, is compared with each column
 * once for the whole cell. And no row of the cell is nearer to a column than the box is, so the distance to
 * the box bounds all of the cell's kernel values. A cell whose bound is negligible is skipped.
 *
 * Any rows can form a cell, and wm_arrange() only makes the boxes small. Unlike in block.h, a value's
 * rounding depends on its cell. The error bounds of rounding.h still hold. */
#ifndef WM_CELLS_H
#define WM_CELLS_H

#include "kernel/block.h"

enum { WM_CELL = 2 * WM_BUFFER_ROWS };

/* The lowest exponent of a cutoff. A bound below 2^this could be flushed to zero. */
#define WM_LOWEST_CUTOFF -100

/* A box is the lowest value of each word among some encoded rows, followed by the highest. Each half is
 * padded with zeros to whole vectors. */
static inline size_t wm_box_bytes(const wm_encoding *encoding) {
    return 2 * wm_round_up(encoding->depth * wm_real_size(encoding->precision), 64);
}

typedef struct {
    const void *const *rows;
    size_t n_rows, n_varying;
    void *box;
    uint8_t *features; /* the n_varying that differ among the rows, and then the constant ones */
    bool by_masks;     /* skipping each row's zeros saves more than skipping the constant features */
} wm_cell;

/* Which columns a cell skips: those for which its kernel values are bounded by 2^exponent or less. */
typedef struct {
    double exponent; /* -INFINITY to skip nothing */
    /* If `bounds` is NULL, such a column gets values of zero, whatever the columns beside it are. Otherwise
     * only whole strips of them are skipped, and bounds[c] grows by weight * (the bound for column c). */
    double *bounds, weight;
} wm_cutoff;

/* The exponent at which terms whose |coefficients| add up to `weight` are negligible together. */
static inline double wm_cutoff_exponent(double negligible, double weight) {
    const double exponent = log2(negligible / weight);
    return exponent >= WM_LOWEST_CUTOFF ? fmin(exponent, -1) : -INFINITY;
}

typedef struct {
    void (*enclose)(const wm_encoding *encoding, const void *const *rows, size_t n_rows, void *box);
    /* log2 of a bound on the kernel's value between any point of one box and any point of the other. */
    double (*box_exponent)(const wm_encoding *encoding, const void *box, const void *other);
    /* Reorders order[0 .. n), which indexes `rows`, into two parts that are apart in one feature. Returns the
     * length of the first. `spare` has room for n entries. */
    size_t (*cut_in_two)(const wm_encoding *encoding, const void *const *rows, int32_t *order, size_t n,
                         int32_t *spare);
    /* As wm_panel_values(), but the sink needs room for WM_PANEL columns. Returns false, and stores nothing,
     * if all the columns were skipped. */
    bool (*values)(const wm_encoding *encoding, const wm_cell *cell, const wm_panel *panel,
                   const wm_cutoff *cutoff, const wm_sink *sink);
} wm_cells_table;

WM_DISPATCH(wm_cells)

/* The cells of rows[0 .. n), in that order, in scratch memory. The encoding must have `has_cells`. */
wm_cell *wm_new_cells(wm_thread *self, const wm_encoding *encoding, const void *const *rows, size_t n);

/* Orders samples index[0 .. n), or first .. first + n if index is NULL, as the leaves of a k-d tree, which
 * puts neighbours next to each other. Returns a permutation of 0 .. n - 1 in scratch memory. It is followed
 * by n more entries, in which each leaf has its length at its first position. */
int32_t *wm_arrange(wm_thread *self, const wm_samples *samples, const int32_t *index, size_t first, size_t n);

/* As wm_kernel_rows(), for packed columns, except that values below 2^exponent may be given as zero. Each row
 * of `out` needs room for a multiple of WM_PANEL values. */
void wm_cell_rows(wm_thread *self, const wm_columns *columns, const void *const *rows, size_t n_rows,
                  double exponent, void *const *out);

/* What is kept about a list of columns from one sum to the next. Clear `known` when the list changes. */
typedef struct {
    char *boxes;  /* one per panel */
    char *packed; /* wm_packed_bytes() for the panels themselves; or NULL to pack them whenever they are
                     needed */
    bool known;
} wm_kept_panels;

/* For each column c, the sum over r of coef[r] * k(sample rows[r], sample sample_of[columns[c]]). */
typedef struct {
    const wm_samples *samples;
    const wm_samples
        *layout; /* the same samples in a stored encoding, by which the rows are arranged; or NULL */
    const int32_t *sample_of, *columns, *rows;
    const double *coef;
    size_t n_columns, n_rows;
    /* A cell is skipped where it cannot add more than `negligible` to a sum. That happens often only if the
     * caller has arranged the columns. With 0, no bounds are computed. */
    double negligible;
    wm_kept_panels *kept; /* may be NULL */
    /* Receives the sums of columns [first, first + n), one panel at a time and from any thread, with a bound
     * on the terms that each lacks. A panel's sums may come in several parts, one after the other. A part
     * that lacks all its terms is not passed on if its bound is far below `negligible`. */
    void (*take)(void *context, size_t first, size_t n, const double *sums, const double *skipped);
    void *context;
} wm_cell_sums_call;

/* Returns a bound on the terms of any one sum that were left out without a call to take(). */
double wm_cell_sums(wm_thread *self, const wm_cell_sums_call *call);

#endif
