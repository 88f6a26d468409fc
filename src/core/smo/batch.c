/* Sets up each problem of a batch with a feasible start, and solves them in parallel, largest first. */
#include <math.h>

#include "runtime/select.h"
#include "smo/working_set.h"

/* With several problems, each working set gets 1 / SHARES of the memory for working sets, whatever the
 * number of threads. That memory limits the working set's size, and so affects which steps the solver
 * takes, and results must not depend on the number of threads. */
enum { SHARES = 3 };

typedef struct {
    const wm_batch_call *call;
    wm_settings settings;
    size_t *queue, problems_per_task;
} smo_batch;

static double *value_of_part(wm_variable *variable, wm_part part) {
    return part == WM_PLUS ? &variable->plus : &variable->minus;
}

static double total_of(const wm_problem *problem, wm_part part) {
    double total = 0;
    for (size_t i = 0; i < problem->n; i++) total += *value_of_part(&problem->variables[i], part);
    return total;
}

/* Makes the plus parts, or the minus parts, add up to `wanted`. Free variables are changed first, and the
 * others only if that is not enough. They are visited in a scattered order, because data often come
 * sorted. */
static void set_total(const wm_problem *problem, wm_part part, double wanted) {
    const size_t n = problem->n;
    double missing = wanted - total_of(problem, part);
    const size_t stride = wm_scattering_stride(n);
    for (int any = 0; any < 2; any++)
        for (size_t k = 0, i = 0; k < n && fabs(missing) > 0x1p-48 * wanted; k++, i = (i + stride) % n) {
            wm_variable *variable = &problem->variables[i];
            if (!any && !wm_is_free(variable, part)) continue;
            double *value = value_of_part(variable, part);
            const double bound = part == WM_PLUS ? variable->plus_bound : variable->minus_bound;
            const double step = fmax(fmin(missing, bound - *value), -*value);
            if (step != 0) wm_move_part(value, bound, step);
            missing -= step;
        }
}

/* Adjusts the start so that it satisfies the equalities. For sum(b) = 0, the larger of sum(plus) and
 * sum(minus) is reduced to the smaller. */
static void make_feasible(const wm_problems *problems, size_t p, const wm_problem *problem) {
    const bool balanced = problems->formulation == WM_FREE_INTERCEPT;
    if (problems->formulation == WM_BIAS_IN_KERNEL || (balanced && !problems->start)) return;
    const double wanted =
        balanced ? fmin(total_of(problem, WM_PLUS), total_of(problem, WM_MINUS)) : problems->totals[p];
    set_total(problem, WM_PLUS, wanted);
    set_total(problem, WM_MINUS, wanted);
}

static wm_problem set_up(wm_thread *self, const wm_batch_call *call, size_t p) {
    const wm_source *source = &call->source;
    const wm_problems *problems = &call->problems;
    const size_t offset = (size_t)problems->offsets[p], n = wm_problem_size(problems, p);
    const ptrdiff_t first = problems->sides.start[p];
    int32_t *samples = WM_NEW(self, int32_t, n);
    double *target = WM_NEW(self, double, n);
    wm_problem problem = {n,
                          problems->sides.groups + first,
                          (size_t)(problems->sides.start[p + 1] - first),
                          samples,
                          target,
                          WM_NEW(self, wm_variable, n),
                          call->scores + offset,
                          problems->start_products ? problems->start + offset : NULL,
                          call->missing + p};
    for (size_t entry = 0, i = 0; entry < problem.n_groups; entry++) {
        const int g = problem.groups[entry], side = problems->sides.signs[(size_t)first + entry];
        for (ptrdiff_t sample = source->group_start[g]; sample < source->group_start[g + 1]; sample++, i++) {
            samples[i] = (int32_t)sample;
            const wm_statement stated = wm_statement_of(problems, p, side, sample);
            target[i] = stated.target;
            problem.variables[i] =
                (wm_variable){.plus_bound = stated.upper, .minus_bound = fabs(stated.lower)};
            if (problem.known) problem.residual[i] = target[i] - problems->start_products[offset + i];
            const double start = problems->start ? problems->start[offset + i] : 0;
            if (start != 0) wm_move(&problem.variables[i], WM_JOINT, start);
        }
    }
    make_feasible(problems, p, &problem);
    return problem;
}

static void solve_one(wm_thread *self, const smo_batch *all, size_t p) {
    const wm_batch_call *call = all->call;
    const size_t mark = wm_mark(self);
    const wm_problem problem = set_up(self, call, p);
    const wm_result result = call->results[p] = wm_solve(self, &call->source, &all->settings, &problem);
    for (size_t i = 0; i < problem.n; i++) {
        call->coef[(size_t)call->problems.offsets[p] + i] = wm_coefficient(&problem.variables[i]);
        problem.residual[i] = problem.target[i] - problem.residual[i] + result.intercept;
    }
    wm_report(self, 1, result.gap);
    wm_release(self, mark);
}

static void solve_some(wm_thread *self, void *context, size_t task) {
    const smo_batch *all = context;
    const size_t end = wm_min((task + 1) * all->problems_per_task, all->call->problems.n_problems);
    for (size_t next = task * all->problems_per_task; next < end; next++)
        solve_one(self, all, all->queue[next]);
}

static int size_class(const wm_problems *problems, size_t p) {
    return __builtin_clzll(wm_problem_size(problems, p) | 1);
}

/* Orders the problems by decreasing size, to within a factor of two. Problems of about the same size keep
 * their order, in which neighbours tend to share cached rows. */
static size_t *largest_first(wm_thread *self, const wm_problems *problems) {
    size_t *queue = WM_NEW(self, size_t, problems->n_problems), next[65] = {0};
    for (size_t p = 0; p < problems->n_problems; p++) next[size_class(problems, p) + 1]++;
    for (int c = 0; c < 64; c++) next[c + 1] += next[c];
    for (size_t p = 0; p < problems->n_problems; p++) queue[next[size_class(problems, p)]++] = p;
    return queue;
}

void wm_solve_batch(wm_thread *self, const wm_batch_call *call) {
    const wm_problems *problems = &call->problems;
    smo_batch all = {.call = call, .settings = call->settings, .queue = largest_first(self, problems)};
    all.settings.formulation = problems->formulation;
    all.settings.epsilon = problems->epsilon;
    all.settings.bias_scale = problems->bias_scale;
    all.settings.deadline += wm_clock();
    if (problems->n_problems > 1) all.settings.submatrix_bytes /= SHARES;
    size_t largest = 0;
    double cycles = 0;
    for (size_t p = 0; p < problems->n_problems; p++) {
        const size_t n = wm_problem_size(problems, p);
        largest = wm_max(largest, n);
        cycles += (double)n * (500 + (double)n * (1 + call->source.float64->encoding.cycles) / 4);
    }
    all.problems_per_task = wm_problems_per_task(problems->n_problems, largest);
    const size_t bytes_each = wm_working_set_bytes(&call->source, &all.settings, largest) +
                              wm_kept_panel_bytes(&call->source, &all.settings, largest);
    const size_t n_fitting = call->settings.submatrix_bytes / (bytes_each + 1);
    wm_parallel_for_some(self, wm_ceil_div(problems->n_problems, all.problems_per_task),
                         wm_max(n_fitting, SHARES), cycles, solve_some, &all);
}
