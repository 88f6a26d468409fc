/* A cohort: machines that are solved together, one to a vector lane.
 *
 * Every problem has a dual with one coefficient b_i per row, and v = X'b at the optimum of the L2 penalty:
 *
 *     maximise  sum_i (t_i b_i - epsilon |b_i|) - |X'b|^2 / 2   with |b_i| <= C_i     for a plain loss,
 *     the same less sum_i b_i^2 / (4 C_i)                       with no such bound    for a squared one.
 *
 * A classifier's b_i has the sign of t_i. With the L1 penalty, |X'b|_inf <= 1 replaces the term |X'b|^2 / 2.
 * Crammer and Singer's b_ic is at most C_i t_ic, and sums to zero over the classes c.
 *
 * A row array has n_machines values for each row, and a weight array has `stride` values for each feature and
 * then for the bias. Both have a multiple of WM_DENSE_PAD rows, and their padding holds zeros. */
#ifndef WM_LOCKSTEP_COHORT_H
#define WM_LOCKSTEP_COHORT_H

#include "lockstep/source.h"

typedef struct {
    wm_row_source source;
    wm_linear_objective objective;
    size_t n_machines, stride, width; /* `width` counts the bias */

    double *target, *cost, *dual, *scores; /* row arrays: t, C, b and Xv */
    double *weights, *sum;                 /* weight arrays: v and X'b */

    double tol, goal; /* the relative gap that counts as converged, and the one that the solvers aim for */
    double *goals;    /* that aim for each machine, which may be lower: see certificate.c */
    double deadline;
    int64_t max_iter;
    wm_result *results; /* one per machine */
    /* For a machine that Newton's method has finished with: the fall in the objective that its last step
     * predicted. Infinite for the others. */
    double *decrement;
    /* The certificate allows a free b_i the rounding error of a number of size |b_i| + blur C_i. */
    double *blur;
    bool has_outliers; /* see outliers.c */
    /* If not NULL, the two factors by which C bounds a negative and a positive b. Only coordinate descent
     * in float64 reads them, and it must then stop by the violation. */
    const double *bound_factors;
} wm_cohort;

/* The largest |b| of a plain loss at entry e of the row arrays, for a b with the sign of `direction`. */
static inline double wm_bound_toward(const wm_cohort *c, size_t e, double direction) {
    return c->bound_factors ? c->cost[e] * c->bound_factors[direction > 0] : c->cost[e];
}

/* Allocates the arrays, as zeros, of a cohort whose source, objective, machines and limits are set. */
void wm_allocate_cohort(wm_thread *self, wm_cohort *cohort);

static inline size_t wm_row_array_size(const wm_cohort *c) {
    return wm_padded(c->source.count) * c->n_machines;
}
static inline size_t wm_weight_array_size(const wm_cohort *c) { return wm_padded(c->width) * c->stride; }

/* Zeroed scratch memory that will be used in full, and so gets huge pages if it is large. */
void *wm_new_array(wm_thread *self, size_t count, size_t size);

/* A pass of the cohort with this vector, which may be NULL. The caller sets the outputs. */
wm_pass wm_pass_of(const wm_cohort *cohort, const double *vector);

/* What the choice of a route needs to know about a cohort's rows. */
typedef struct {
    double stiffness;   /* the mean of C |x|^2, for the machine that has the largest */
    bool suits_float32; /* whether coordinate descent is faster in float32, and stays within its range */
} wm_scales;

/* Fails with WM_OVERFLOW if the solvers' sums could leave the range of float64. */
wm_scales wm_measure_scales(wm_thread *self, const wm_cohort *cohort);

/* Moves the dual into its feasible set, which rounding or a change of the problem may have left. */
void wm_make_dual_feasible(wm_cohort *cohort);

/* Moves machine m's free coefficients so that its dual sums to `wanted`, if they have the room. */
void wm_balance_dual(wm_cohort *cohort, size_t m, double wanted);

/* A pseudo-random number below `limit`, and a random order of 0 .. count - 1. Each advances `state`. */
static inline size_t wm_random_below(uint64_t *state, size_t limit) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (size_t)((*state >> 32) * limit >> 32);
}
void wm_random_order(uint64_t *state, size_t count, uint32_t *order);

/* scores = X weights */
void wm_score_cohort(wm_thread *self, wm_cohort *cohort);

/* Whether a limit has been reached. If so, it becomes the outcome of every machine. */
bool wm_reached_limit(wm_thread *self, wm_cohort *cohort, int64_t n_iter);

/* The sums over a machine's rows from which its duality gap follows. With r = t - Xv: */
enum {
    WM_LOSS,       /* sum C loss(r) */
    WM_GAINED,     /* its fall from v = 0, summed row by row so that a huge target cannot drown it */
    WM_ROW_GAP,    /* the rows' part of the duality gap, which is zero if each b suits its r */
    WM_SLACK,      /* that gap less the loss: what remains if stretching v removes the loss */
    WM_EXCESS,     /* the sum of the squared excesses of the rows that have a cost */
    WM_LINEAR,     /* sum t b - epsilon |b| */
    WM_QUADRATIC,  /* sum b^2 / (4 C), for a squared loss */
    WM_N_GAP_SUMS, /* and what a step of Newton's method adds: */
    WM_PROXIMAL = WM_N_GAP_SUMS, /* sum (b - centre)^2 / (stiffness C) */
    WM_N_FREE,                   /* the rows that have curvature */
    WM_N_FLIPPED,                /* those that have just gained or lost it */
    WM_N_MOVED,                  /* those whose b has just changed */
    WM_N_STEP_SUMS,
};

/* The row arrays of Newton's method: see newton.c. */
typedef struct {
    const wm_cohort *cohort;
    double *centre, *unclipped;
    double *curvature; /* stiffness C where b is strictly between its bounds and zero, and otherwise 0 */
    double *change;    /* X direction; a step replaces it by the change in b */
} wm_smoothing;

/* What is given for each machine. A restart is 1 to begin a stage in place of a step, and otherwise 0. */
enum { WM_STEP, WM_STIFFNESS, WM_RESTART, WM_N_GIVEN };

/* Loops over whole arrays. Quantity q of machine m, given or summed, is entry q * n_machines + m. If the
 * machines are coupled, each of them receives the sums of all. */
typedef struct {
    /* The sums up to WM_N_GAP_SUMS, from the cohort's scores and dual. */
    void (*measure)(wm_thread *self, const wm_cohort *cohort, double *sums);
    /* For a trial step, sum change (b(step) - b), and then the loss's curvature along the direction. */
    void (*probe)(wm_thread *self, const wm_smoothing *rows, const double *given, double *sums);
    /* Takes the step, or restarts, and gives all the sums. */
    void (*advance)(wm_thread *self, const wm_smoothing *rows, const double *given, double *sums);
    /* For weight arrays: a.b, |a - b|^2, and out = alpha a + beta b with a coefficient per machine. */
    void (*dots)(wm_thread *self, const wm_cohort *cohort, const double *a, const double *b, double *sums);
    void (*distances)(wm_thread *self, const wm_cohort *cohort, const double *a, const double *b,
                      double *sums);
    void (*combine)(wm_thread *self, const wm_cohort *cohort, const double *alpha, const double *a,
                    const double *beta, const double *b, double *out);
} wm_lanes_table;
WM_DISPATCH_F64(wm_lanes)

#endif
