/* The rows that a stage of the Newton solver works on, and the sums kept over them. */
#ifndef WM_LINEAR_ACTIVE_H
#define WM_LINEAR_ACTIVE_H

#include "linear/newton.h"

typedef struct {
    wm_thread *self;
    wm_rows rows;
    bool free_intercept;

    /* One entry per row of the problem, as they were when the stage began. */
    double *dual;
    wm_optimality all;

    /* One entry per active row; `ray` holds the rest of them. */
    ptrdiff_t *position; /* in the problem */
    ptrdiff_t *index;    /* in the matrix */
    wm_ray ray;

    double *sum;  /* X'b, over all rows */
    double *gram; /* X'X over the free rows, once wm_active_update_gram has run */
    size_t n_free;
    double *norms;  /* |x_i| for each row of the problem */
    double size;    /* sum |b_i| |x_i| */
    double traffic; /* the same over the changes in b since `sum` was last computed from scratch */

    unsigned char *state; /* of each row of the problem */
    ptrdiff_t *pending;   /* positions of the rows whose state may differ from `gram` */
    size_t n_pending;
    double *wear; /* the diagonal of `gram`, summed over the removals since it was built */

    ptrdiff_t *list; /* scratch: rows, and a number for each, which overwrites all.gain */
    double *values;
} wm_active;

static inline bool wm_is_free(double dual, double lower, double upper) {
    return (dual > lower) & (dual < upper) & (dual != 0);
}

/* Clips `dual` to its bounds. */
void wm_active_init(wm_active *set, wm_thread *self, const wm_hinge *problem, double cost, double *dual);

/* Recompute every residual at `weights`. The findings are in set->all. */
void wm_active_measure(wm_active *set, const double *weights);

/* Begin a stage of stiffness `sigma`, on the rows that may move in it (or on all). */
void wm_active_select(wm_active *set, double sigma, bool everything);

/* Put the free rows in `list`, and in `values` how far each would move if it had no bounds. */
wm_rows wm_active_free_rows(wm_active *set);

/* Move to the last step probed. Returns the number of variables that changed their interval. */
size_t wm_active_move(wm_active *set, double step);

/* Make `gram` fit to be multiplied by `sigma` and added to the identity. */
void wm_active_update_gram(wm_active *set, double sigma);

/* Return b to the centre. */
void wm_active_undo(wm_active *set);

/* End a stage: b becomes the next centre. */
void wm_active_commit(wm_active *set);

#endif
