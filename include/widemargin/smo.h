/* The kernel solver: sequential minimal optimisation (SMO) on working sets, for the problems of
 * problems.h:
 *
 *     minimise  1/2 b'Kb - target'b + epsilon |b|_1   subject to   lower <= b <= upper
 *
 * and zero, one or two equalities. The residual r = target - Kb is the negative gradient of the smooth
 * part. A variable's pull is the negative gradient of the whole objective: r - epsilon where b > 0 and r +
 * epsilon where b < 0. At b = 0 it is r - epsilon for a rise and r + epsilon for a fall. The gap is the
 * highest pull among the variables that can rise, less the lowest among those that can fall (the maximal
 * violating pair). A problem is solved when gap <= tol. The head of smo/solve.c says what each of the
 * solver's files does. */
#ifndef WIDEMARGIN_SMO_H
#define WIDEMARGIN_SMO_H

#include "widemargin/kernel.h"
#include "widemargin/problems.h"

/* Where kernel rows come from. Group g is samples group_start[g] .. group_start[g + 1]. */
typedef struct {
    const wm_samples *float32; /* for most of the iterations; may be NULL */
    const wm_samples *float64; /* for the certificate, and the iterations that follow it */
    const wm_survey *survey;
    const ptrdiff_t *group_start;
    size_t n_groups;
    wm_cache *cache;      /* of the float32 samples if there are any, else of the float64; may be NULL */
    wm_locality locality; /* of the float32 samples; zero if they have no cells */
} wm_source;

/* b = plus - minus. Each of these two parts lies between 0 and its bound. */
typedef struct {
    double plus, minus, plus_bound, minus_bound;
} wm_variable;

typedef struct {
    /* wm_solve_batch() copies these three from its problems. */
    wm_formulation formulation;
    double epsilon, bias_scale;
    double tol; /* for WM_NU_CLASSIFIER, it applies to the gap after it is divided by the margin */
    bool shrinking;
    double learning_rate;   /* if above 0, run Vijayakumar and Wu's sweeps instead; max_iter counts them */
    int64_t max_iter;       /* negative for no limit */
    double deadline;        /* on wm_clock() */
    size_t submatrix_bytes; /* the memory for a working set's kernel submatrix */
    size_t most_members;    /* of any working set; tests lower it so that small problems take many rounds */
} wm_settings;

typedef struct {
    size_t n;
    const int32_t *groups; /* the variables are the samples of these groups, in order */
    size_t n_groups;
    const int32_t *samples;
    const double *target;
    wm_variable *variables; /* a feasible start, and then the solution */
    double *residual;       /* out */
    /* Coefficients whose residuals are already known, or NULL. If given, `residual` holds
     * target - K * known on entry, to float32 accuracy, and the solver only has to subtract
     * K * (start - known). */
    const double *known;
    /* A bound on the terms that any one residual lacks because cells were skipped (kernel/cells.h). On entry
     * it is that of the known residuals, and on return that of the final ones. */
    double *missing;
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
    double *missing;       /* in and out: one per problem; see wm_problem */
} wm_batch_call;

WM_ENTRY_POINT(wm_solve_batch, const wm_batch_call)

#endif
