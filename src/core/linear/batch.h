/* What the entry points share: running a batch's problems in parallel, reading each one's rows, and storing
 * its results. */
#ifndef WM_LINEAR_BATCH_H
#define WM_LINEAR_BATCH_H

#include "linear/plane.h"
#include "linear/sparse.h"

typedef struct wm_linear_job {
    /* Set by the entry point. */
    const wm_linear_batch *batch;
    const wm_twin_penalties *twin; /* NULL for SVMs */
    bool needs_features;           /* whether the problems are solved on float64 copies of the rows of X */
    /* Solves one problem and stores its results. The plane's row indices are positions in problems.order. */
    void (*solve)(wm_thread *self, const struct wm_linear_job *job, size_t problem, wm_plane plane);
    const void *call; /* for `solve` */

    /* Set by wm_run_linear_job(). */
    wm_features features; /* of all the rows in `order`, if they are needed and X is dense */
    double deadline;
    size_t problems_per_task;
} wm_linear_job;

void wm_run_linear_job(wm_thread *self, wm_linear_job job);

/* The value in the column that is added to each row for the intercept. */
static inline double wm_intercept_feature(const wm_problems *problems) {
    return problems->formulation == WM_BIAS_IN_KERNEL ? problems->bias_scale
                                                      : problems->formulation != WM_ONE_CLASS;
}

/* The row numbers in X of the plane's rows: first those that have dual variables, then its own rows. */
ptrdiff_t *wm_samples_of(wm_thread *self, const wm_linear_batch *batch, const wm_plane *plane);

/* One problem, ready to be solved: its rows as the solver and the certificate read them, and the arrays that
 * receive its solutions. */
typedef struct {
    wm_plane plane;
    wm_originals originals; /* the rows that have dual variables, as the caller gave them */
    const double *centre;   /* what was subtracted from those to make the plane's rows */
    wm_compact compact;     /* its `columns` are NULL while the columns are those of X */
    wm_answers answers;
} wm_linear_problem;

/* Fills in `loaded`. It can hold pointers into itself, so it must not be copied or moved afterwards. */
void wm_load_problem(wm_thread *self, const wm_linear_job *job, wm_plane plane, wm_linear_problem *loaded);

/* Whitening, and solving in the span of the rows, mix the columns, so a huge value in one can drown the
 * others in rounding. This reloads the rows with such heavy columns kept apart, for a second attempt.
 * Returns false if that has been done already, as it always is for sparse rows. */
bool wm_separate_heavy_columns(wm_thread *self, const wm_linear_job *job, wm_linear_problem *loaded);

/* Stores one result. `place` is cost * n_problems + problem. `weights` holds `width` values and then the
 * intercept, and `columns` gives each value's column in X, or is NULL if they are in that order. */
void wm_store_result(const wm_linear_batch *batch, size_t place, wm_result result, const double *weights,
                     const int32_t *columns, size_t width);

/* Stores the coefficients, the weights and the result for each cost. */
void wm_store_answers(const wm_linear_batch *batch, size_t problem, const wm_linear_problem *loaded);

#endif
