/* Anderson acceleration of a fixed-point iteration x <- x + r(x). See anderson.c. */
#ifndef WM_LINEAR_ANDERSON_H
#define WM_LINEAR_ANDERSON_H

#include "dense/dense.h"

/* How many past steps are remembered. */
enum { WM_ANDERSON_DEPTH = WM_DENSE_PAD };

typedef struct {
    size_t length;
    size_t n_steps;             /* since the history was last cleared; set it to 0 if r changes */
    double *images, *residuals; /* rings of the past x + r(x) and r(x), as padded rows */
    double products[WM_ANDERSON_DEPTH][WM_ANDERSON_DEPTH]; /* of the residuals with each other */
} wm_anderson;

wm_anderson wm_new_anderson(wm_thread *self, size_t length);

/* Replaces x = `point` by the next iterate, given r(x). Both vectors are padded. */
void wm_anderson_step(wm_thread *self, wm_anderson *history, const double *residual, double *point);

#endif
