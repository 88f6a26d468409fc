/* The working set: the variables being optimised (its members), and their kernel submatrix.
 *
 * If all active variables fit in it, it is called whole, and its submatrix is kept from round to round.
 * Otherwise each round chooses new members (violators.c, local.c), and computes a new submatrix. */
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
    bool by_cells;   /* its rows are computed by wm_cell_rows() */
    wm_columns columns;
    size_t mark; /* the submatrix and the packed panels are the scratch blocks after this mark */
    void *panels;
    char *submatrix;
    size_t n_filled;
    size_t n_moved; /* in the last round */
    double credit;  /* cycles spent on pair steps since the last Newton step */
} wm_working_set;

/* A set that can hold `most` members. */
wm_working_set wm_new_working_set(wm_thread *self, wm_state *state, size_t most);

/* The number of members of a working set that cannot hold all active variables. */
size_t wm_partial_size(const wm_state *state);

/* The most active variables that a whole working set can hold. */
size_t wm_whole_limit(const wm_state *state, wm_precision precision);

/* The most bytes that the submatrix and the packed panels take, on a problem of n variables. */
size_t wm_working_set_bytes(const wm_source *source, const wm_settings *settings, size_t n);

/* Runs one round, which stops early if the gap reaches `goal`. The active residuals are then up to date. */
void wm_improve(wm_thread *self, wm_working_set *set, double goal);

typedef struct {
    size_t n_steps;
    double gain; /* the fall of the objective */
    bool unbounded;
} wm_progress;

/* Makes these variables the members, and improves them until their own gap is at most `goal`. Their new
 * values are left in set->problem.variables. It only reads the state, so several sets can be solved at once.
 */
wm_progress wm_solve_members(wm_thread *self, wm_working_set *set, const int32_t *members, size_t n,
                             double goal, size_t max_steps);

#endif
