/* The working set: the variables being optimised, and the tile of kernel values among them.
 *
 * When all active variables fit, it is "whole", and its tile lasts from round to round. Otherwise
 * each round picks the worst violators and the most recent free variables. */
#ifndef WM_WORKING_SET_H
#define WM_WORKING_SET_H

#include "smo/subproblem.h"
#include "smo/state.h"

typedef struct {
    wm_subproblem problem; /* first, so that its fill() finds the rest */
    wm_state *state;
    size_t n; /* members, without the anchor */
    int32_t *members, *samples;
    int32_t *recent; /* the members, newest first */
    double *settled; /* each member's b as of problem.residual */
    bool whole;      /* clear it when the active variables or the precision change */
    wm_columns columns;
    size_t mark; /* the tile and its panels are the last scratch blocks, from here */
    void *panels;
    char *submatrix;
    size_t n_filled;
    double credit; /* cycles spent on pair steps since the last Newton step */
} wm_working_set;

wm_working_set wm_new_working_set(wm_thread *self, wm_state *state);

/* The most active variables that are solved in one piece. */
size_t wm_whole_limit(const wm_state *state, wm_precision precision);

/* The memory that a working set can touch, on a problem of n variables. */
size_t wm_working_set_bytes(const wm_source *source, const wm_settings *settings, size_t n);

/* One round toward `goal`, after which the active residuals are up to date. */
void wm_improve(wm_thread *self, wm_working_set *set, const wm_extremes *now, double goal);

#endif
