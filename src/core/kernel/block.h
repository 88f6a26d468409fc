/* Blocks of kernel values: some rows against a list of columns, either stored or summed with weights. Rows
 * and columns are both samples. The columns are processed in panels of WM_PANEL (see panel.h).
 *
 * A value depends only on its two samples and their encoding, never on the block that it is computed in. */
#ifndef WM_BLOCK_H
#define WM_BLOCK_H

#include "kernel/encoding.h"
#include "kernel/panel.h"

/* Samples index[0 .. n), or first .. first + n if index is NULL, as the columns of blocks. */
typedef struct {
    const wm_samples *samples;
    const int32_t *index;
    size_t first, n;
    char *packed; /* all panels, already packed; or NULL to pack each one whenever it is needed */
} wm_columns;

/* The bytes that wm_pack_columns() needs for n columns, or 0 if this form has no packed layout. */
size_t wm_packed_bytes(const wm_encoding *encoding, size_t n);

/* Packs all panels once into `memory`, so that later blocks need not pack them again. */
void wm_pack_columns(wm_thread *self, wm_columns *columns, void *memory);

/* Packs one panel into columns->packed, from its encoded columns; and gives a panel that has been packed. */
void wm_pack_panel(wm_thread *self, const wm_columns *columns, size_t panel, const void *const *encoded);
wm_panel wm_packed_panel(const wm_columns *columns, size_t panel);

/* out[r][c] = k(rows[r], column c), for encoded rows. */
void wm_kernel_rows(wm_thread *self, const wm_columns *columns, const void *const *rows, size_t n_rows,
                    void *const *out);

/* The symmetric matrix of the columns against themselves. Half is computed, and half is copied. */
void wm_kernel_square(wm_thread *self, const wm_columns *columns, void *const *out);

/* sums[c] += sum_r coef[r] * k(sample index[r], column c). `sums` must have room for a multiple of
 * WM_PANEL values. */
void wm_kernel_sums(wm_thread *self, const wm_columns *columns, const int32_t *index, const double *coef,
                    size_t n_rows, double *sums);

/* sums[c] += sum_r coef[r] * rows[r][c], for rows of kernel values that are already stored. */
void wm_sum_rows(wm_thread *self, wm_precision precision, const void *const *rows, const double *coef,
                 size_t n_rows, size_t n_columns, double *sums);

/* wm_open_panel() builds a panel in scratch memory, from n encoded columns. A thread must close it before
 * it opens another. wm_panel_values() computes the kernel values of encoded rows against the panel, and
 * stores or sums them as `sink` directs. */
wm_panel wm_open_panel(wm_thread *self, const wm_samples *samples, const void *const *columns, size_t n);
void wm_close_panel(const wm_panel *panel);
void wm_panel_values(wm_thread *self, const wm_samples *samples, const wm_panel *panel,
                     const void *const *rows, size_t n_rows, wm_sink sink);

/* Pointers, in scratch memory, to n rows that lie one after another in `memory`. */
static inline void **wm_row_pointers(wm_thread *self, void *memory, size_t n, size_t row_bytes) {
    void **rows = WM_NEW(self, void *, n);
    for (size_t r = 0; r < n; r++) rows[r] = (char *)memory + r * row_bytes;
    return rows;
}

#endif
