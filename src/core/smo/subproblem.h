/* The problem on a working set, and the two ways to improve it. */
#ifndef WM_SMO_H
#define WM_SMO_H

#include "simd/dispatch.h"
#include "smo/variable.h"

/* Rows of the tile are padded with zeros to a multiple of this many floats, which fill two of the widest
 * vectors. */
enum { WM_SUBMATRIX_PADDING = 32 };

typedef struct wm_subproblem {
    size_t n, pitch;
    wm_precision precision; /* of the rows */
    int n_sides;
    wm_side sides[2];
    double epsilon;
    wm_variable *variables;
    double *residual; /* as of the start of a call: the caller brings it up to date */
    double *diagonal; /* an estimate: steps take theirs from the rows */
    /* The tile is computed only as it is needed: rows[i] is NULL until fill() has been given i. */
    const void **rows;
    void (*fill)(wm_thread *self, struct wm_subproblem *problem, const int32_t *members, size_t n);
    size_t batch;       /* how many rows are worth computing together */
    size_t n_violating; /* out, for fill(): how many variables without a row would like to move */
    bool late;          /* set by fill() once the deadline has passed, which ends the steps */
    bool unbounded;     /* out: the objective falls without limit */
} wm_subproblem;

typedef struct {
    /* Steps on pairs, chosen by second-order gain (Fan, Chen and Lin 2005), until the gap is at most
     * `goal`. `gap` and `centres` are roughly the present gap and each side's mid score. Returns the
     * number of steps, which is max_steps if it did not get there. */
    size_t (*step_pairs)(wm_thread *self, wm_subproblem *problem, const double *centres, double gap,
                         double goal, size_t max_steps);
} wm_smo_kernels;

WM_DISPATCH(wm_smo_kernels, wm_smo)

typedef struct {
    /* Moves all free variables at once toward their joint optimum, if `cycles` pay for it, and
     * returns whether they did. Pair steps crawl where the kernel is nearly singular; this does not. */
    bool (*step_free)(wm_thread *self, wm_subproblem *problem, double cycles);
} wm_newton_kernels;

WM_DISPATCH_F64(wm_newton_kernels, wm_newton)

#endif
