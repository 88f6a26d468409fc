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
    const wm_samples *narrow; /* float32, for most of the way; may be NULL */
    const wm_samples *exact;  /* float64, for the certificate */
    const wm_survey *survey;
    const ptrdiff_t *group_start;
    size_t n_groups;
    wm_cache *cache; /* of the narrow samples if there are any, else of the exact; may be NULL */
} wm_source;

/* b = plus - minus, each part between 0 and its bound. */
typedef struct {
    double plus, minus, plus_bound, minus_bound;
} wm_variable;

typedef enum {
    WM_NO_EQUALITY, /* the kernel gains bias_scale^2, and the intercept is bias_scale^2 * sum(b) */
    WM_FIXED_SUM,   /* sum(b) keeps its starting value */
    WM_FIXED_PARTS, /* so do sum(plus) and sum(minus), each on its own */
} wm_equality;

typedef struct {
    double tol, epsilon, bias_scale;
    wm_equality equality;
    bool shrinking;
    /* tol applies to the scores once they are divided by the margin, as nu-classifiers' are */
    bool relative_to_margin;
    /* the intercept is the one at which no variable that can rise has a negative score */
    bool intercept_at_edge;
    double learning_rate; /* above 0: Vijayakumar and Wu's sweeps, which max_iter then counts */
    int64_t max_iter;     /* negative for no limit */
    double deadline;      /* on wm_clock() */
    size_t tile_bytes;    /* for the kernel values among a working set */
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

/* Many problems on one source, side by side. The fields are those of Problems and Solution in
 * _problems.py. */
typedef struct {
    wm_source source;
    wm_settings settings; /* its deadline is in seconds from now, and its tile_bytes is for all */
    size_t n_problems;
    wm_sides sides;
    const double *bounds, *target, *mass, *start, *start_products;
    const ptrdiff_t *bound_set, *offsets;
    double *coef, *scores;
    wm_result *results;
} wm_batch_call;

void wm_solve_batch(wm_thread *self, void *call);

#endif
