/* Machines on explicit features: linear SVMs, twin planes and their multi-rank forms.
 *
 * A call takes a batch of problems on groups of the same samples, as _problems.py describes:
 *
 *     min 1/2 |X'b|^2 - target . b + epsilon |b|_1,   lower <= b <= upper
 *
 * Each row gets one more column, for the intercept. A twin plane z = (w, intercept) also has rows
 * of its own, and minimises
 *
 *     1/2 sum_own bound f(x)^2 + cost sum_other bound (1 + f(x))+ + ridge/2 |z|^2,   f(x) = z.(x, 1)
 *
 * Memory: a float64 copy of dense rows; per running problem, 20 numbers a row, a few square matrices
 * whose order is the lesser of its rows and its columns in use, two copies of its stored values if
 * they are sparse, and for a twin plane or a multi-rank step a dense copy of its rows or their span. */
#ifndef WIDEMARGIN_LINEAR_H
#define WIDEMARGIN_LINEAR_H

#include "widemargin/matrix.h"
#include "widemargin/problems.h"

/* A plane's own rows. The other sides, and the outcomes, are the kernel solver's. */
enum { WM_LINEAR_OWN_SIDE = WM_BOTH_SIDES + 1 };

/* A problem of at most this many rows is solved to this tolerance whatever was asked, which costs
 * microseconds and makes weights agree with repeated rows. */
#define WM_TINY_ROWS 64
#define WM_TINY_TOL 1e-10

typedef struct {
    wm_matrix X; /* finite */
    size_t n_groups, n_problems;
    const ptrdiff_t *order, *group_start;
    wm_sides sides;
    const ptrdiff_t *offsets; /* of each problem's variables; a plane's own rows have none */
    const double *bounds;     /* sets of one number per entry of `order` */
    const ptrdiff_t *bound_set;
    const double *target; /* NULL for the sign of the side */
    double epsilon;
    bool free_intercept; /* sum(b) = 0; otherwise the extra column holds bias_scale */
    double bias_scale;
    const double *mass;   /* per problem, or NULL; a one-class machine has a bias_scale of 0 */
    bool judge_only;      /* certify the solution that the results hold, with w = X'b */
    int64_t max_cg_steps; /* if not 0, Newton steps use conjugate gradients, at most so many */
    double tol, seconds;
    int64_t max_iter; /* Newton steps, or steps of an alternation; negative for no limit */

    /* Twin planes: `ridge` has one entry per problem, and is NULL for other machines. A plane is
     * factorised once and solved for each of its n_costs costs. */
    const double *ridge, *costs;
    size_t n_costs;   /* 1 for other machines */
    size_t norm_rank; /* if not 0, |w| is the k-support norm and tol bounds the relative gap */

    /* Multi-rank machines, if factor_rank is not 0: a row is a matrix of this height, w = U V',
     * and n_costs is 1. The alternation starts from `first_factor`, for the shorter side. */
    size_t height, factor_rank;
    const double *first_factor; /* factor_rank x min(height, width) */
    double *path;               /* out: max_iter x n_problems objectives, touched only as used */

    /* Results lead with an axis of n_costs. */
    double *dual;   /* one per variable; holds the start */
    double *scores; /* one per variable; only for linear SVMs */
    /* Each problem's w, or U' then V', from its place in `weight_start`; NULL if they are not wanted. Of
     * sparse rows only the columns in use are written, with their numbers in `weight_columns`. */
    double *weights;
    const ptrdiff_t *weight_start;
    int32_t *weight_columns;
    double *intercept;
    double *margin; /* only with `mass` */
    double *gap;
    double *objective; /* the dual's for a linear SVM, and otherwise the primal's */
    int64_t *n_iter;
    int8_t *outcome;
    bool *flat; /* a twin plane has collapsed to w = 0 with an intercept of -1 */
} wm_linear_call;

void wm_linear_solve(wm_thread *self, void *call);

#endif
