/* Gram matrices of an order in the thousands.
 *
 * The products of dense/ read their operands in place, which is slow once a row is longer than a page. So the
 * rows are first copied into strips: WM_WIDEST_STRIP columns of all the rows, contiguous in memory. */
#ifndef WM_STRIPS_H
#define WM_STRIPS_H

#include "dense/dense.h"

/* gram += factor * sum_i (scales[i] rows[i]) (scales[i] rows[i])', in the upper triangle and near it. The
 * rows have this precision, and their `width` is a whole number of vectors. `scales` may be NULL. */
void wm_add_wide_gram(wm_thread *self, wm_precision precision, const void *const *rows, const double *scales,
                      size_t n_rows, size_t width, double factor, double *gram, size_t stride);

#endif
