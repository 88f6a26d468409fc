/* Blocks of kernel values: some rows against a list of columns, stored or summed.
 *
 * A value depends only on its two samples and their encoding, never on the block around it. */
#ifndef WM_BLOCK_H
#define WM_BLOCK_H

#include "kernel/encoding.h"
#include "kernel/panel.h"

/* Samples index[0 .. n), or first .. first + n if index is NULL, as the columns of blocks. */
typedef struct {
    const wm_samples *samples;
    const int32_t *index;
    size_t first, n;
    char *packed; /* NULL, to pack each panel whenever it is needed */
} wm_columns;

/* What packing n columns for good takes: 0 for the forms that cannot be. */
size_t wm_packed_bytes(const wm_encoding *encoding, size_t n);

/* Packs the columns for good, into wm_packed_bytes() of memory. */
void wm_pack_columns(wm_thread *self, wm_columns *columns, void *memory);

/* out[r][c] = k(rows[r], column c), for encoded rows. */
void wm_kernel_rows(wm_thread *self, const wm_columns *columns, const void *const *rows, size_t n_rows,
                    void *const *out);

/* The same for the columns against themselves, computing only half. */
void wm_kernel_square(wm_thread *self, const wm_columns *columns, void *const *out);

/* sums[c] += the sum over r of coef[r] * k(sample index[r], column c). Leave room for whole panels. */
void wm_kernel_sums(wm_thread *self, const wm_columns *columns, const int32_t *index, const double *coef,
                    size_t n_rows, double *sums);

/* The same sums from rows that are already stored. */
void wm_sum_rows(wm_thread *self, wm_precision precision, const void *const *rows, const double *coef,
                 size_t n_rows, size_t n_columns, double *sums);

/* One panel, in scratch memory, from encoded columns. A thread closes it before it opens another. */
wm_panel wm_open_panel(wm_thread *self, const wm_samples *samples, const void *const *columns, size_t n);
void wm_close_panel(const wm_panel *panel);
void wm_panel_values(wm_thread *self, const wm_samples *samples, const wm_panel *panel,
                     const void *const *rows, size_t n_rows, wm_sink sink);

#endif
