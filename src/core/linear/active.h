/* The active rows, which are those that shrinking keeps for a stage, and the sums that the solver
 * maintains. */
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

    /* One entry per active row. `ray` holds their other arrays. */
    ptrdiff_t *position; /* in the problem */
    ptrdiff_t *index;    /* in the matrix */
    wm_ray ray;

    double *sum;  /* X'b, over all rows */
    double *gram; /* X'X over the free rows, once wm_active_update_gram has run */
    size_t n_free;
    double *norms;  /* |x_i| for each row of the problem */
    double size;    /* sum |b_i| |x_i| */
    double traffic; /* sum |change in b_i| |x_i| since `sum` was last recomputed */

    unsigned char *state; /* flags for each row of the problem */
    ptrdiff_t *pending;   /* the rows that may have to enter or leave `gram` */
    size_t n_pending;
    double *wear; /* gram's rounding error / eps: the sum of its diagonals before each subtraction */

    ptrdiff_t *list; /* scratch: row numbers, and in `values` (which is all.descent) a number for each */
    double *values;
} wm_active;

static inline bool wm_dual_is_free(double dual, double lower, double upper) {
    return (dual > lower) & (dual < upper) & (dual != 0);
}

/* Allocates the set's arrays, clips the starting `dual` to its bounds, and computes X'b. */
void wm_active_init(wm_active *set, wm_thread *self, const wm_hinge *problem, double cost, double *dual);

/* Recomputes every residual at `weights`, and puts the violation and the sums over b in set->all. */
void wm_active_measure(wm_active *set, const double *weights);

/* Begins a stage on the rows whose b may change in it, or with `everything` on all rows. */
void wm_active_select(wm_active *set, double sigma, bool everything);

/* Returns the free rows, and puts in `values` how far each b would move if it had no bounds. */
wm_rows wm_active_free_rows(wm_active *set);

/* Sets b to the values that the line search last tried (ray.trial), and updates X'b. Returns how many
 * variables reached or left a bound or zero. */
size_t wm_active_move(wm_active *set, double step);

/* Brings `gram` up to date, accurately enough for the Hessian I + sigma gram. */
void wm_active_update_gram(wm_active *set, double sigma);

/* Resets b to the proximal centre. */
void wm_active_undo(wm_active *set);

/* Ends a stage: b becomes the next proximal centre. */
void wm_active_commit(wm_active *set);

#endif
