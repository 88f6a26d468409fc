/* The problem restricted to a working set, and the two ways to improve it. Its kernel matrix is called the
 * submatrix. */
#ifndef WM_SMO_SUBPROBLEM_H
#define WM_SMO_SUBPROBLEM_H

#include "simd/dispatch.h"
#include "smo/variable.h"

/* Rows of the submatrix are padded with zeros to a multiple of this many floats (two of the widest
 * vectors). */
enum { WM_SUBMATRIX_PADDING = 32 };

typedef struct wm_subproblem {
    size_t n, pitch;
    wm_precision precision; /* of the rows */
    int n_equalities;
    wm_part parts[2];
    double epsilon;
    wm_variable *variables;
    double *residual; /* valid when a call starts; the caller updates it afterwards */
    double *diagonal; /* approximate K_ii, for choosing pairs; step lengths use the values in `rows` */
    /* The submatrix is computed row by row on demand: rows[i] is NULL until fill() has been called with i. */
    const void **rows;
    void (*fill)(wm_thread *self, struct wm_subproblem *problem, const int32_t *members, size_t n);
    size_t fill_rows;   /* how many rows are worth computing together */
    size_t n_violating; /* for fill(): how many violating variables have no row yet */
    bool coasts;        /* whether pair steps have momentum */
    bool late;          /* set by fill() once the deadline has passed, which ends the steps */
    bool unbounded;     /* out: the objective falls without limit */
} wm_subproblem;

typedef struct {
    /* Takes SMO steps on pairs chosen by their second-order gain (Fan, Chen and Lin 2005), until the gap
     * is at most `goal`. `gap` and `midpoints` come from wm_extremes, and may be approximate. Returns the
     * number of steps, which is max_steps if the goal was not reached. */
    size_t (*step_pairs)(wm_thread *self, wm_subproblem *problem, const double *midpoints, double gap,
                         double goal, size_t max_steps);
} wm_smo_table;

WM_DISPATCH(wm_smo)

typedef struct {
    /* Takes a Newton step on all free variables, if its factor costs at most `cycles`, and returns whether it
     * did. Following the bounds that it meets may take twice as much again. Pair steps converge very slowly
     * on a nearly singular kernel matrix, and Newton steps do not. */
    bool (*step_free)(wm_thread *self, wm_subproblem *problem, double cycles);
} wm_newton_table;

WM_DISPATCH_F64(wm_newton)

#endif
