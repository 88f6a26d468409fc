/* The squared k-support norm as a term of the Newton solver's objective. See ksupport.c. */
#ifndef WM_LINEAR_KSUPPORT_H
#define WM_LINEAR_KSUPPORT_H

#include "linear/passes.h"

/* The relative error allowed in the whitening. It is tight because this term subtracts the plain ridge
 * 1/2 |My|^2, which 1/2 |y|^2 includes only as accurately as the whitening was computed. */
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
    double share, trial_share; /* sum of t_j + a over the tail; T = sum_tail |x_j| / share */
} wm_ksupport;

/* M is `scale` times the first `count` rows of the square matrix `transform`. */
void wm_ksupport_init(wm_thread *self, wm_ksupport *term, size_t rank, const double *transform, size_t count,
                      double scale);

/* Lowers the smoothing for later stages. Returns false if it is already at its least. */
bool wm_ksupport_sharpen(wm_ksupport *term);

/* Begins a stage at y, with the last `force` as the multiplier c. */
void wm_ksupport_restart(wm_thread *self, wm_ksupport *term, const double *y);

void wm_ksupport_add_gradient(wm_thread *self, wm_ksupport *term, const double *y, double *gradient);
void wm_ksupport_add_hessian(wm_thread *self, wm_ksupport *term, double *hessian);

/* A line search: `aim` sets the direction, `probe` tries a step, and `accept` takes the last one tried.
 * `probe` returns the term's slope at the step minus its slope at 0, and adds its second derivative to
 * `curvature`. `accept` returns how many entries changed zone. */
void wm_ksupport_aim(wm_thread *self, wm_ksupport *term, const double *direction);
double wm_ksupport_probe(wm_ksupport *term, double step, double *curvature);
size_t wm_ksupport_accept(wm_ksupport *term);

/* The term's value at y, and in `gap` its part of the duality gap given the gradient there. */
double wm_ksupport_value(wm_thread *self, wm_ksupport *term, const double *y, const double *gradient,
                         double *gap);

/* |x|_(rank)^2 */
double wm_ksupport_squared(wm_thread *self, const double *x, size_t count, size_t rank);

#endif
