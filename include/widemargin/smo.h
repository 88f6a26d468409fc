/* The dual problem of every kernel machine. With one signed coefficient b_i per sample,
 *
 *     minimise  1/2 b'Kb - target'b + epsilon |b|_1   subject to   lower <= b <= upper
 *
 * and zero, one or two equalities. The residual r = target - Kb decides optimality: no variable that
 * can rise may score more than tol above one that can fall, where a variable's score is r -+ epsilon. */
#ifndef WIDEMARGIN_SMO_H
#define WIDEMARGIN_SMO_H

#include "widemargin/kernel.h"
#include "widemargin/problems.h"

/* Where kernel rows come from. Group g is samples group_start[g] .. group_start[g + 1]. */
typedef struct {
    const wm_samples *float32; /* float32, for most of the way; may be NULL */
    const wm_samples *float64; /* float64, for the certificate */
    const wm_survey *survey;
    const ptrdiff_t *group_start;
    size_t n_groups;
    wm_cache *cache; /* of the narrow samples if there are any, else of the exact; may be NULL */
} wm_source;

/* b = plus - minus, each part between 0 and its bound. */
typedef struct {
    double plus, minus, plus_bound, minus_bound;
} wm_variable;

typedef struct {
    /* wm_solve_batch() copies these three from its problems. */
    wm_formulation formulation;
    double epsilon, bias_scale;
    double tol; /* for WM_NU_CLASSIFIER, it applies to the scores after they are divided by the margin */
    bool shrinking;
    double learning_rate;   /* above 0: Vijayakumar and Wu's sweeps, which max_iter then counts */
    int64_t max_iter;       /* negative for no limit */
    double deadline;        /* on wm_clock() */
    size_t submatrix_bytes; /* for the kernel values among a working set */
} wm_settings;

typedef struct {
    size_t n;
    const int32_t *groups; /* the variables are the samples of these groups, in order */
    size_t n_groups;
    const int32_t *samples;
    const double *target;
    wm_variable *variables; /* a feasible start, and then the solution */
    double *residual;       /* out */
    /* If not NULL, `residual` comes in as that of these coefficients, to float32 accuracy. */
    const double *known;
} wm_problem;

wm_result wm_solve(wm_thread *self, const wm_source *source, const wm_settings *settings,
                   const wm_problem *problem);

/* Solves a batch of problems in parallel. The source's samples are the rows problems.order, in the same
 * groups. The outputs are the fields of `Solution` in _solvers/problems.py. */
typedef struct {
    wm_source source;
    wm_problems problems;
    /* Here `deadline` is in seconds from now, and `submatrix_bytes` is the total for all working sets. */
    wm_settings settings;
    double *coef, *scores; /* out: b, and Kb + intercept, for each variable of each problem */
    wm_result *results;    /* out: one per problem */
} wm_batch_call;

WM_ENTRY_POINT(wm_solve_batch, const wm_batch_call)

#endif
