/* Sparse rows: encoding them, building their panels, and their distances where norms would cancel. */
#ifndef WM_SPARSE_H
#define WM_SPARSE_H

#include "kernel/panel.h"

/* Encodes a row of the matrix, apart from its addend and its factor. */
void wm_encode_sparse(const wm_encoding *encoding, const wm_matrix *matrix, size_t row,
                      wm_encoded_sparse *out);

/* Builds a sparse panel from its `columns`. The table of values lies in scratch memory, and `table_row_of` in
 * the thread's blank table. */
void wm_scatter_panel(wm_thread *self, const wm_encoding *encoding, wm_panel *panel);

/* Under WM_SPARSE_DIFFERENCE, recomputes term by term each distance in the buffer that
 * cancellation may have spoilt. */
void wm_repair_distances(wm_thread *self, const wm_encoding *encoding, const void *const *rows, size_t n_rows,
                         const wm_panel *panel, double *buffer);

#endif
