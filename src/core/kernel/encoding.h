/* Converting rows of the caller's matrix to the encoding that choice.c has chosen. */
#ifndef WM_ENCODING_H
#define WM_ENCODING_H

#include "kernel/rounding.h"

bool wm_all_finite(const double *values, size_t n);

/* Pointers to the encoded rows of samples index[0 .. n), or of first .. first + n if index is NULL. If the
 * samples are not stored in encoded form, the rows are encoded into scratch memory, and `facts`, unless it
 * is NULL, gets an entry for each. A row whose grid_error exceeds the encoding's grid_tolerance is encoded
 * as zeros. */
const void **wm_fetch_rows(wm_thread *self, const wm_samples *samples, const int32_t *index, size_t first,
                           size_t n, wm_row_facts *facts);

#endif
