/* Newton's method for a cohort, and the ways to its direction. See newton.c. */
#ifndef WM_LOCKSTEP_NEWTON_H
#define WM_LOCKSTEP_NEWTON_H

#include "lockstep/cohort.h"

/* The Hessian I + stiffness sum C x x', over the free rows of one machine or of all the coupled ones. */
typedef struct {
    size_t order;
    double *gram, *factor;
    double *wear; /* the sum of gram's diagonals before each subtraction from it */
    bool *held;   /* for each row, whether `gram` includes it */
    wm_precision precision;
    bool is_factored;
    bool is_exact;       /* the factor is fresh and accurate, so that it gives the Newton step at once */
    bool is_singular;    /* to float64, so that conjugate gradients must find what the factor has lost */
    double spent_cycles; /* on conjugate gradients, since the factor was computed */
} wm_hessian;

typedef struct {
    wm_cohort *cohort;
    wm_smoothing rows;
    double *given, *sums; /* see wm_lanes_table */
    double *direction;    /* a weight array */
    /* For each machine: */
    bool *is_running;
    bool *is_careful; /* its last step gained little, so the next direction must be accurate */
    /* If the Hessian is singular to float64, conjugate gradients may find curvature that its shifted factor
     * has lost, or may chase rounding errors. A damped step trusts the factor alone. */
    bool *is_damped;
    /* It is about to stop for want of progress. Steps along a badly conditioned direction have then left
     * their rounding in X'b, so the last ones are damped, of length at most 1, and use no reflections. */
    bool *is_closing;
    double *slope;             /* of the objective along the direction */
    double *typical_curvature; /* C x^2, for a typical cost and a typical entry of X */
    double
        *plain_cycles; /* that conjugate gradients took in its last step with the diagonal preconditioner */
    wm_hessian *hessians; /* NULL if there is no room for them */
    size_t n_hessians;
} wm_newton_run;

/* Improves the cohort's weights and dual, starting from them and from its scores. `accuracy` is a guess of
 * their relative gap. */
void wm_run_newton(wm_thread *self, wm_cohort *cohort, double accuracy, bool may_factor);

/* The same if some rows are far longer than the others. See outliers.c. Moderate ones count only once an
 * attempt has failed. */
bool wm_has_outliers(const wm_row_source *source, bool has_failed);
void wm_run_newton_with_outliers(wm_thread *self, wm_cohort *cohort, double accuracy, bool may_factor);

/* The geometric mean of the entries in a few rows. Unlike their mean square, it ignores a timestamp. */
double wm_typical_entry(wm_thread *self, const wm_row_source *source);

/* Sets the dual of a squared loss to the one that suits the scores. */
void wm_follow_scores(wm_thread *self, wm_cohort *cohort);

/* These set the direction and the slope of each running machine, and zeros for the others. */
void wm_find_newton_direction(wm_thread *self, wm_newton_run *run);
void wm_find_lasso_direction(wm_thread *self, wm_newton_run *run);

/* The most memory that a cohort's Hessians may take, and what one of this order takes. */
double wm_hessian_budget(const wm_matrix *X);
static inline double wm_hessian_bytes(size_t order) { return 16 * (double)wm_gram_size(order); }
static inline double wm_cholesky_cycles(size_t order) { return pow((double)order + 40, 3) / 60; }

void wm_allocate_hessians(wm_thread *self, wm_newton_run *run);

/* Factors each Hessian afresh, if that costs less than conjugate gradients are likely to. */
void wm_refresh_hessians(wm_thread *self, wm_newton_run *run);

/* A machine's free rows A, scaled as in row_space.c, and the Cholesky factor of I + A A' or NULL. */
typedef struct {
    wm_rows rows;
    double *factor;
} wm_row_factor;

wm_row_factor wm_factor_free_rows(wm_thread *self, const wm_newton_run *run, size_t m);
double wm_row_factor_cycles(const wm_matrix *X, double n_rows);
double wm_row_factor_bytes(const wm_matrix *X, double n_rows);

/* Replaces a padded vector, with an entry per feature, by the Hessian's inverse times it. */
void wm_solve_by_free_rows(wm_thread *self, const wm_row_factor *by, double *vector);

/* Lists machine m's free rows, with their costs. Returns how many there are. */
size_t wm_list_free_rows(const wm_newton_run *run, size_t m, ptrdiff_t *chosen, double *factors);

/* The share of the rows that are counted in sum q for some machine, roughly. */
double wm_share_of_rows(const wm_newton_run *run, size_t q);

#endif
