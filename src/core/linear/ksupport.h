/* The squared k-support norm as a term of the Newton solver's objective. See ksupport.c. */
#ifndef WM_LINEAR_KSUPPORT_H
#define WM_LINEAR_KSUPPORT_H

#include "linear/kernels.h"
#include "linear/originals.h"

/* How closely |y|^2 must contain |My|^2. */
#define WM_KSUPPORT_WHITENING_ERROR 1e-12

typedef struct {
    size_t rank;
    wm_rows map;      /* M, with room for one more row */
    double *last_row; /* that row */
    double smoothing; /* a */
    double *point;    /* M y + a c, for the multiplier c */
    double *change;   /* M direction */
    double *force;    /* the smoothed norm's gradient at `point` */
    double *trial, *trial_force, *scratch;
    unsigned char *zone, *trial_zone;
    double share, trial_share; /* what divides the sum of the tail's sizes to give its level */
} wm_ksupport;

/* M is `scale` times the first `count` rows of the square matrix `transform`. */
void wm_ksupport_init(wm_thread *self, wm_ksupport *term, size_t rank, const double *transform, size_t count,
                      double scale);

/* Smooth less in later stages. False if the smoothing is already the least. */
bool wm_ksupport_sharpen(wm_ksupport *term);

/* Begin a stage at y, taking the last gradient as the multiplier. */
void wm_ksupport_restart(wm_thread *self, wm_ksupport *term, const double *y);

void wm_ksupport_add_gradient(wm_thread *self, wm_ksupport *term, const double *y, double *gradient);
void wm_ksupport_add_hessian(wm_thread *self, wm_ksupport *term, double *hessian);

/* A line search: fix the direction, try steps, and accept the last one tried. The probe returns
 * the rise in the term's slope and adds to `curvature`; accepting counts the changes of zone. */
void wm_ksupport_aim(wm_thread *self, wm_ksupport *term, const double *direction);
double wm_ksupport_probe(wm_ksupport *term, double step, double *curvature);
size_t wm_ksupport_accept(wm_ksupport *term);

/* The term's value at y, and in `gap` its part of the duality gap given the gradient there. */
double wm_ksupport_value(wm_thread *self, wm_ksupport *term, const double *y, const double *gradient,
                         double *gap);

/* |x|_(rank)^2 */
double wm_ksupport_squared(wm_thread *self, const double *x, size_t count, size_t rank);

#endif
