/* Sparse rows: their encoding, their panels, and their distances where norms would cancel. */
#ifndef WM_SPARSE_H
#define WM_SPARSE_H

#include "kernel/panel.h"

/* Encodes a row of the matrix, apart from its bias. */
void wm_encode_sparse(const wm_encoding *encoding, const wm_matrix *matrix, size_t row,
                      wm_encoded_sparse *out);

/* Fills in a panel's table, in scratch memory and the thread's blank table, from its `columns`. */
void wm_spread_panel(wm_thread *self, const wm_encoding *encoding, wm_panel *panel);

/* Puts the zeros back in the blank table. */
void wm_unspread_panel(const wm_panel *panel);

/* Under WM_SPARSE_DIFFERENCE, replaces each squared distance in the stage that cancellation may have
 * spoilt by one that is summed from differences. */
void wm_repair_distances(wm_thread *self, const wm_encoding *encoding, const void *const *rows, size_t n_rows,
                         const wm_panel *panel, double *buffer);

#endif
