/* One SVM or twin plane on explicit features, both called planes here: its description, and the functions
 * that solve it (plane.c) and certify it (plane_certificate.c). */
#ifndef WM_LINEAR_PLANE_H
#define WM_LINEAR_PLANE_H

#include "linear/newton.h"

typedef struct {
    wm_hinge hinge;
    /* Only a twin plane has a ridge and own rows. `own` selects from the same matrix as hinge.rows, which are
     * the rows that have dual variables. */
    double ridge;
    wm_rows own;
    const double *own_bounds;
    double intercept_curvature; /* sum(own_bounds) + ridge; 0 for an SVM */
    size_t norm_rank;
    const double *costs;
    size_t n_costs;
    /* The last n_heavy columns before the intercept's are heavy: they would swamp the others in a dot
     * product. */
    size_t n_heavy;
    bool keep_columns; /* set once the columns are a basis of the rows' span */
} wm_plane;

/* The solutions of a plane, one after another for each of its costs. */
typedef struct {
    double *dual;    /* the first cost's holds the start on entry */
    double *weights; /* padded */
    wm_result *results;
} wm_answers;

/* Whether a plane is solved in the span of its rows. */
bool wm_is_wide(const wm_plane *plane);

/* The optimal penalised weights lie in the span of the rows. So with rows = LQ, where Q has orthonormal rows,
 * a wide plane can be solved on the rows of L. */
typedef struct {
    wm_plane plane;   /* on the rows of L, and then the columns that are kept outside the span */
    wm_rows rows;     /* LQ */
    size_t n_outside; /* the heavy columns and the intercept's */
    const double *inverse, *reflectors; /* Q is represented by L^-T, or else by reflectors */
} wm_span;

/* Fills in `span`. Returns false if the deadline passed first. */
bool wm_enter_span(wm_thread *self, const wm_plane *plane, wm_span *span);

/* The weights on the original columns, from those of the span's plane. Both are padded. */
void wm_leave_span(wm_thread *self, const wm_span *span, const double *in_span, double *weights);

/* The answers of a plane that has no rows, or no time. */
void wm_answer_with_zeros(const wm_plane *plane, const wm_answers *answers);

void wm_solve_plane(wm_thread *self, const wm_plane *plane, const wm_answers *answers);

/* The objective of the flat twin plane, which has w = 0 and an intercept of -1. Returns 0 if the cost is
 * so low that another intercept would be better. */
double wm_flat_objective(const wm_plane *plane, double cost);

/* The amounts that can be added to the intercept so that the KKT conditions hold. With a shift of at least
 * `least`, increasing any one b cannot lower the dual objective; with at most `most`, decreasing one cannot.
 * So least - most is the gap of the maximal violating pair. */
typedef struct {
    double least, most;
} wm_interval;

wm_interval wm_allowed_shifts(const wm_hinge *hinge, double cost, const double *dual,
                              const double *residuals);

/* The middle of the interval, or its finite end. */
double wm_middle(wm_interval interval);

/* Sets the outcome to WM_CONVERGED if the certificate passed. Otherwise WM_CONVERGED becomes WM_STALLED, and
 * any other outcome, such as WM_MAX_ITER, is kept. */
void wm_set_outcome(wm_result *result, bool certified);

/* Certifies a step of a multi-rank SVM by the gap of the maximal violating pair. If it passes, the
 * intercept moves to the middle of the allowed shifts. */
void wm_certify_step(wm_thread *self, const wm_hinge *hinge, double tol, const double *dual, double *weights,
                     wm_result *result);

/* Sets the primal objective of a twin plane or a classifier, and certifies a twin plane. One that is no
 * better than the flat plane is replaced by it, and the function then returns true. */
bool wm_certify_plane(wm_thread *self, const wm_plane *plane, double cost, double tol, const double *dual,
                      double *weights, wm_result *result);

#endif
