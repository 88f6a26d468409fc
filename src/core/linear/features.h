/* The caller's samples as padded float64 rows, each ending in the intercept's column. */
#ifndef WM_LINEAR_FEATURES_H
#define WM_LINEAR_FEATURES_H

#include "linear/passes.h"
#include "linear/originals.h"

/* Samples are height x width matrices X. With a factor F of `rank` padded rows, a sample's features are
 * the entries of F X' if F is the right factor, and of F X if it is the left one. */
typedef struct {
    const double *factor;
    size_t rank, height, width;
    bool is_right;
} wm_projection;

typedef struct {
    wm_rows rows;
    double *centre; /* what was subtracted from each row; zeros unless `centred` */
} wm_features;

/* `projection` may be NULL. With a free intercept, centring does not change the model, and keeps a large
 * offset in the features from drowning their variation in rounding. */
wm_features wm_make_features(wm_thread *self, const wm_matrix *X, const ptrdiff_t *samples, size_t count,
                             const wm_projection *projection, bool centred, double last_column);

#endif
