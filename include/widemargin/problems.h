/* The batch of dual problems that the solvers take, and the result that they give.
 *
 * With one signed coefficient b_i per sample, every problem is
 *
 *     minimise  1/2 b'Kb - target'b + epsilon |b|_1   subject to   lower <= b <= upper
 *
 * and to the equalities that its formulation names. The fields mirror `Problems` in Python. */
#ifndef WIDEMARGIN_PROBLEMS_H
#define WIDEMARGIN_PROBLEMS_H

#include "widemargin/runtime.h"

/* A kernel fit on at most WM_TINY_FIT samples is solved almost to machine precision, whatever its tolerance,
 * and so is a linear problem of at most WM_TINY_ROWS rows. That takes microseconds, and makes a weight of k
 * give the same model as k copies of the row. */
enum { WM_TINY_FIT = 160, WM_TINY_ROWS = 64 };

typedef enum {
    WM_FREE_INTERCEPT, /* sum(b) = 0 */
    WM_BIAS_IN_KERNEL, /* no equality; K gains bias_scale^2, and intercept = bias_scale^2 sum(b) */
    WM_ONE_CLASS,      /* sum(b) is the given total */
    WM_NU_CLASSIFIER,  /* the positive b, and the negative b, each add up to the given total */
    WM_NU_REGRESSOR,   /* b = plus - minus, and each of those parts adds up to the given total */
} wm_formulation;

enum { WM_BOTH_SIDES = 2, WM_SIDE_OF_TARGET = 4 };

/* Which groups (classes) each problem uses, and the side of the margin on which each belongs. Problem p
 * has the entries start[p] .. start[p + 1], with its groups in ascending order. A group's sign is +1 if
 * its coefficients must be at least zero, -1 if they must be at most zero, and WM_BOTH_SIDES if they may
 * have either sign. With WM_SIDE_OF_TARGET each row takes the sign of its own target, which is +1 or -1. */
typedef struct {
    const ptrdiff_t *start;
    const int32_t *groups;
    const int8_t *signs;
} wm_sides;

/* How many consecutive problems a thread takes as one task. Tiny problems take microseconds, and threads
 * that alternated between them would write to the same cache lines. */
static inline size_t wm_problems_per_task(size_t n_problems, size_t most_variables) {
    return wm_max(wm_min(n_problems / 256, 512 / (most_variables + 1)), 1);
}

/* Group g is the rows order[group_start[g] .. group_start[g + 1]] of the caller's matrix. Arrays with an
 * entry per row follow `order`. A problem's variables are the rows of its groups, in that order. */
typedef struct {
    wm_formulation formulation;
    size_t n_problems, n_groups;
    const ptrdiff_t *order, *group_start;
    wm_sides sides;
    const ptrdiff_t *offsets;   /* n_problems + 1: where each problem's variables begin */
    const double *bounds;       /* sets of upper bounds on |b|; a set has an entry per sample */
    const ptrdiff_t *bound_set; /* the set in `bounds` that each problem uses */
    /* Two per problem, which multiply its bounds on negative and on positive b; NULL stands for ones. */
    const double *bound_factors;
    const double *target; /* one per row; NULL stands for the sign of the row's side */
    size_t target_stride; /* from one problem's targets to the next one's; 0 if they share them */
    double epsilon, bias_scale;
    const double *totals;         /* one per problem, for the formulations that have one */
    const double *start;          /* the initial b, which need not be feasible; may be NULL */
    const double *start_products; /* K start, one per variable; may be NULL */
} wm_problems;

/* The number of variables of problem p. */
static inline size_t wm_problem_size(const wm_problems *problems, size_t p) {
    return (size_t)(problems->offsets[p + 1] - problems->offsets[p]);
}

/* What a problem asks of one variable. */
typedef struct {
    double target, lower, upper;
} wm_statement;

/* The statement for the row at `place` in `order`, whose group problem p takes on this `side`. */
static inline wm_statement wm_statement_of(const wm_problems *problems, size_t p, int side, ptrdiff_t place) {
    const double bound =
        problems->bounds[problems->bound_set[p] * problems->group_start[problems->n_groups] + place];
    const double target =
        problems->target ? problems->target[p * problems->target_stride + (size_t)place] : side;
    const double *factors = problems->bound_factors;
    if (side == WM_SIDE_OF_TARGET) side = target > 0 ? 1 : -1;
    return (wm_statement){target, side == 1 ? 0 : -bound * (factors ? factors[2 * p] : 1),
                          side == -1 ? 0 : bound * (factors ? factors[2 * p + 1] : 1)};
}

/* Why a solver stopped. */
typedef enum { WM_CONVERGED, WM_MAX_ITER, WM_MAX_TIME, WM_STALLED, WM_UNBOUNDED } wm_outcome;

typedef struct {
    double intercept;
    double margin; /* of a nu machine: half the distance between the multipliers of its two equalities */
    double gap;    /* the violation of the optimality conditions, which the tolerance bounds */
    double objective;
    int64_t n_iter, outcome;
} wm_result;

#endif
