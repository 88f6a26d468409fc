/* One problem's rows in CSR form, without the columns in which none of them stores a value. */
#ifndef WM_LINEAR_SPARSE_H
#define WM_LINEAR_SPARSE_H

#include "linear/features.h"

typedef struct {
    wm_matrix X;            /* row i is samples[i]; its columns need not ascend */
    const ptrdiff_t *rows;  /* 0, 1, 2 ... */
    const int32_t *columns; /* the caller's number for each column */
    size_t n_heavy;         /* how many trailing columns hold values far above the typical one */
} wm_compact;

wm_compact wm_compact_rows(wm_thread *self, const wm_matrix *X, const ptrdiff_t *samples, size_t count);

/* As wm_make_features(), but the rows stay sparse unless they are few or have a high density. */
wm_features wm_compact_features(wm_thread *self, const wm_compact *compact, bool centred, double last_column);

#endif
