/* Singular value thresholding, for the solvers of higher layers. It is in low_rank.c. */
#ifndef WM_SVD_SHRINK_H
#define WM_SVD_SHRINK_H

#include "widemargin/runtime.h"

/* Writes to `out` the matrix with each singular value s replaced by max(s - threshold, 0). Both matrices are
 * contiguous and row-major. `values` has room for min(height, width) numbers, and receives the result's
 * non-zero singular values. Returns their count. A good guess of that count saves time. */
size_t svd_shrink(wm_thread *self, const double *matrix, size_t height, size_t width, double threshold,
                  size_t guess, double *values, double *out);

#endif
