/* One machine or twin plane on explicit features, from its rows to its verdict. */
#ifndef WM_LINEAR_PLANE_H
#define WM_LINEAR_PLANE_H

#include "linear/newton.h"

typedef struct {
    wm_hinge hinge;
    /* A twin plane has a ridge, and rows of its own in the same matrix. */
    double ridge;
    wm_rows own;
    const double *own_weights;
    double firmness; /* the total of own_weights, plus the ridge; 0 for other machines */
    size_t norm_rank;
    const double *costs;
    size_t n_costs;
    /* So many columns before the intercept's would swamp the others in an inner product. */
    size_t n_heavy;
    bool keep_columns; /* they are already those of the rows' span */
} wm_plane;

/* One of each per cost. */
typedef struct {
    double *dual;    /* the first holds the start */
    double *weights; /* padded */
    wm_linear_report *reports;
} wm_answers;

/* Whether a plane is solved in the span of its rows. */
bool wm_is_wide(const wm_plane *plane);

void wm_solve_plane(wm_thread *self, const wm_plane *plane, const wm_answers *answers);

/* A twin plane's objective at w = 0 with an intercept of -1, or 0 if the cost is too low for that to
 * be the best intercept. */
double wm_flat_objective(const wm_plane *plane, double cost);

/* The intercept must rise by at least `least` for no b to gain by rising, and by at most `most` for
 * none to gain by falling. */
typedef struct {
    double least, most;
} wm_interval;

wm_interval wm_allowed_shifts(const wm_hinge *hinge, double cost, const double *dual,
                              const double *residuals);

/* The middle of the interval, or its finite end. */
double wm_middle(wm_interval interval);

/* Record whether a solution passed, keeping the solver's reason if it had one for stopping. */
void wm_set_outcome(wm_linear_report *report, bool certified);

/* Judge a step of a multi-rank SVM by the gap of the maximal violating pair, and centre its intercept
 * in that gap. */
void wm_judge_step(wm_thread *self, const wm_hinge *hinge, double tol, const double *dual, double *weights,
                   wm_linear_report *report);

/* Set the primal objective of a plane or a classifier, and judge a plane by its own margins. A twin
 * plane that is no better than the flat one becomes exactly that. */
void wm_judge_plane(wm_thread *self, const wm_plane *plane, double cost, double tol, const double *dual,
                    double *weights, wm_linear_report *report);

#endif
