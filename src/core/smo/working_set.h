/* The working set: the variables being optimised (its members), and their kernel submatrix.
 *
 * If all active variables fit in it, it is called whole, and its submatrix is kept from round to round.
 * Otherwise each round chooses new members (violators.c), and computes a new submatrix. */
#ifndef WM_WORKING_SET_H
#define WM_WORKING_SET_H

#include "smo/subproblem.h"
#include "smo/state.h"

typedef struct {
    wm_subproblem problem; /* must be first: fill() casts it to the whole structure */
    wm_state *state;
    size_t n; /* members, without the anchor */
    int32_t *members, *samples;
    int32_t *recent; /* the members, newest first */
    double *applied; /* each member's b when problem.residual was last updated */
    bool whole;      /* holds all active variables; clear it when they or the precision change */
    wm_columns columns;
    size_t mark; /* the submatrix and the packed panels are the scratch blocks after this mark */
    void *panels;
    char *submatrix;
    size_t n_filled;
    double credit; /* cycles spent on pair steps since the last Newton step */
} wm_working_set;

wm_working_set wm_new_working_set(wm_thread *self, wm_state *state);

/* The most active variables that a whole working set can hold. */
size_t wm_whole_limit(const wm_state *state, wm_precision precision);

/* The most bytes that the submatrix and the packed panels take, on a problem of n variables. */
size_t wm_working_set_bytes(const wm_source *source, const wm_settings *settings, size_t n);

/* Runs one round, which stops early if the gap reaches `goal`. The active residuals are then up to date. */
void wm_improve(wm_thread *self, wm_working_set *set, double goal);

#endif
