/* Coordinate descent for kernel machines with a linear kernel. Each problem is a cohort of one machine on its
 * own rows. Its intercept is usually free, and its tolerance bounds the gap of the maximal violating pair. */
#include "lockstep/certificate.h"
#include "lockstep/descent.h"
#include "lockstep/turns.h"
#include "runtime/select.h"

/* Descent first aims for this share of tol in each row's violation. A pair's gap is the sum of two. */
#define FIRST_GOAL_SHARE 0.6
#define MOST_DESCENTS 6
#define SAMPLED_TARGETS 15
/* sum(b) counts as zero below this share of |b|_1. */
#define BALANCED 1e-13

typedef struct {
    const wm_kernel_svm_call *call;
    const double *squares;
} kernel_svm_job;

/* The rows are taken in the order of the problem's variables. */
static wm_cohort load_kernel_svm(wm_thread *self, const kernel_svm_job *job, wm_turn turn) {
    const wm_kernel_svm_call *call = job->call;
    const wm_problems *all = &call->problems;
    const size_t problem = turn.task, count = wm_problem_size(all, problem);
    const double bias = all->formulation == WM_FREE_INTERCEPT ? 1 : all->bias_scale;
    const double *bounds = all->bounds + all->bound_set[problem] * all->group_start[all->n_groups];
    const bool is_regression = count > 0 && all->sides.signs[all->sides.start[problem]] == WM_BOTH_SIDES;
    ptrdiff_t *rows = WM_NEW(self, ptrdiff_t, count);
    wm_cohort c = {{&call->X, rows, count, bias, job->squares},
                   {.is_regression = is_regression, .epsilon = all->epsilon, bias},
                   1,
                   .deadline = turn.deadline,
                   call->max_iter};
    c.bound_factors = all->bound_factors ? all->bound_factors + 2 * problem : NULL;
    wm_allocate_cohort(self, &c);
    size_t i = 0;
    for (ptrdiff_t entry = all->sides.start[problem]; entry < all->sides.start[problem + 1]; entry++) {
        const ptrdiff_t *group = all->group_start + all->sides.groups[entry];
        for (ptrdiff_t place = group[0]; place < group[1]; place++, i++) {
            rows[i] = all->order[place];
            c.target[i] = wm_statement_of(all, problem, all->sides.signs[entry], place).target;
            c.cost[i] = bounds[place];
        }
    }
    const double *start = turn.is_resumed ? call->coef : all->start;
    if (start) WM_COPY(c.dual, start + all->offsets[problem], count);
    wm_make_dual_feasible(&c);
    return c;
}

/* Makes the weights X'b exactly, and sets the result and the scores from them. A free intercept is put in the
 * middle of the shifts that the rows allow, unless a limit has stopped the descent far from the optimum. */
static void measure_kernel_svm(wm_thread *self, wm_cohort *c, bool is_free, double tol) {
    const size_t last = c->width - 1;
    const double epsilon = c->objective.epsilon, old_intercept = c->weights[last];
    wm_pass pass = wm_pass_of(c, NULL);
    pass.factors = c->dual, pass.sum = wm_clear(self, c->sum, wm_weight_array_size(c));
    wm_run_shared_pass(self, &pass);
    WM_COPY(c->weights, c->sum, c->width);
    if (is_free) c->weights[last] = old_intercept;
    wm_score_cohort(self, c);

    double rise = -INFINITY, fall = INFINITY, size = 0, linear = 0;
    for (size_t i = 0; i < c->source.count; i++) {
        const double b = c->dual[i], t = c->target[i], residual = t - c->scores[i];
        const double upper = c->objective.is_regression || t > 0 ? wm_bound_toward(c, i, 1) : 0;
        const double lower = c->objective.is_regression || t < 0 ? -wm_bound_toward(c, i, -1) : 0;
        if (b < upper) rise = wm_greater(residual + (b < 0 ? epsilon : -epsilon), rise);
        if (b > lower) fall = wm_lesser(residual + (b > 0 ? -epsilon : epsilon), fall);
        size += fabs(b), linear += t * b;
    }
    wm_result *result = c->results;
    const double shift = is_free && rise - fall <= 100 * tol && isfinite(rise + fall) ? (rise + fall) / 2 : 0;
    c->weights[last] += shift;
    for (size_t i = 0; i < c->source.count; i++) c->scores[i] += shift;
    result->intercept = c->source.bias * c->weights[last];
    result->objective = wm_squared_norm(self, c->sum, c->width - is_free) / 2 - linear + epsilon * size;
    result->gap = wm_greater(is_free ? rise - fall : wm_greater(rise, -fall), 0);
    if (is_free && fabs(wm_compensated_sum(c->dual, c->source.count)) > BALANCED * size)
        result->gap = wm_greater(result->gap, 2 * tol);
}

/* The median of a few targets. A free intercept starts there, so that an offset in them costs no epochs. */
static double typical_target(const wm_cohort *c) {
    double targets[SAMPLED_TARGETS];
    for (size_t n = 0; n < SAMPLED_TARGETS; n++)
        targets[n] = c->target[(2 * n + 1) * c->source.count / (2 * SAMPLED_TARGETS)];
    return wm_median_of_few(targets, SAMPLED_TARGETS);
}

static bool descend_kernel_svm(wm_thread *self, const void *context, wm_turn turn) {
    const kernel_svm_job *job = context;
    const wm_kernel_svm_call *call = job->call;
    const wm_problems *all = &call->problems;
    const size_t problem = turn.task;
    const bool is_free = all->formulation == WM_FREE_INTERCEPT, has_start = all->start || turn.is_resumed;
    wm_cohort c = load_kernel_svm(self, job, turn);
    if (c.source.count == 0) return false;
    wm_measure_scales(self, &c);
    wm_descent_plan plan = {FIRST_GOAL_SHARE * call->tol, true, is_free, has_start, call->budget, 0};
    if (turn.is_resumed) {
        plan.spent = (double)call->results[problem].n_iter;
        c.weights[c.width - 1] = call->results[problem].intercept; /* which matters only if it is free */
    } else if (is_free && c.objective.is_regression) {
        c.weights[c.width - 1] = typical_target(&c);
    }
    if (has_start) measure_kernel_svm(self, &c, is_free, INFINITY);
    for (int n_done = 0; n_done < MOST_DESCENTS; n_done++) {
        const bool seems_solved = wm_descent(self, WM_FLOAT64)->descend(self, &c, &plan);
        measure_kernel_svm(self, &c, is_free, call->tol);
        if (c.results->gap <= call->tol || !seems_solved) break;
        plan.goal /= 2, plan.has_start = true;
    }
    if (c.results->gap <= call->tol) c.results->outcome = WM_CONVERGED;
    else if (c.results->outcome == WM_CONVERGED) c.results->outcome = WM_STALLED;
    c.results->n_iter = wm_whole_epochs(&c, &plan);
    call->results[problem] = *c.results;
    WM_COPY(call->coef + all->offsets[problem], c.dual, c.source.count);
    WM_COPY(call->scores + all->offsets[problem], c.scores, c.source.count);
    const bool needs_more = c.results->outcome == WM_MAX_TIME;
    wm_report(self, !needs_more, c.results->gap);
    return needs_more;
}

void wm_descend_kernel_svms(wm_thread *self, const wm_kernel_svm_call *call) {
    const wm_problems *all = &call->problems;
    const double deadline = wm_clock() + call->seconds;
    const kernel_svm_job job = {call, wm_check_rows(self, &call->X)};
    const double cycles = 20 * (double)all->offsets[all->n_problems] * wm_pass_cycles(&call->X, 1);
    wm_take_turns(self, all->n_problems, cycles, deadline, descend_kernel_svm, &job);
}
