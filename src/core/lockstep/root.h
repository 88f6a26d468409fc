/* The triangular root L of a Gram matrix, LL' = sum x x', by Householder reflections of the rows x.
 *
 * Forming the Gram matrix squares its condition number. It loses whatever tells two columns apart once they
 * agree to seven digits, as two timestamps do, or any columns with a large offset. Reflections keep that up
 * to fifteen digits, and take several times as long. */
#ifndef WM_LOCKSTEP_ROOT_H
#define WM_LOCKSTEP_ROOT_H

#include "lockstep/source.h"

/* A Cholesky factor has lost a direction if a squared pivot is below this share of its diagonal entry. */
#define WM_LOST_PIVOT 1e-13
/* This share of the diagonal is added to it in a root, so that no pivot is mere rounding. */
#define WM_ROOT_DAMPING (256 * DBL_EPSILON * DBL_EPSILON)

typedef struct {
    size_t order, width, n_filled;
    double *columns; /* each row of L so far, followed by that feature of the rows that wait */
    double *lower;
} wm_root;

/* Whether the root of `count` rows of X costs at most a few Newton steps. */
bool wm_is_root_affordable(const wm_row_source *source, size_t order, double count);

/* The root of the diagonal matrix `ridges`, to which about `count` rows are then added. */
wm_root wm_start_root(wm_thread *self, const double *ridges, size_t order, size_t count);

/* Makes room for one more row, which is zero. The caller sets its feature j at j * root->width. */
double *wm_new_root_row(wm_thread *self, wm_root *root);

/* Sets a new row to `factor` times row i of the source. `places` is as in wm_gram_terms. */
void wm_fill_root_row(wm_thread *self, const wm_root *root, const wm_row_source *source, size_t i,
                      double factor, const int32_t *places, double *row);

void wm_add_root_terms(wm_thread *self, wm_root *root, const wm_gram_terms *terms);

/* Returns L, with the stride wm_padded(order). */
double *wm_finish_root(wm_thread *self, wm_root *root);

/* factor = L', as the solves of wm_cholesky_table take it. */
void wm_root_to_factor(wm_thread *self, const double *lower, size_t order, double *factor);

#endif
