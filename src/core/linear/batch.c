/* A batch of linear problems: gather each one's rows, solve it, and write its results. */
#include <string.h>

#include "linear/certificate.h"
#include "linear/multirank.h"
#include "linear/sparse.h"

/* Newton steps in a typical solve, and steps in a typical alternation: for estimating the work. */
#define TYPICAL_STEPS 20

typedef struct {
    const wm_linear_call *call;
    wm_features features; /* of every row in call->order; only for dense rows, and not multi-rank */
    double deadline;
    size_t problems_per_task;
} batch;

static wm_plane gather_plane(wm_thread *self, const batch *batch, size_t problem) {
    static const double unit_cost = 1;
    const wm_linear_call *call = batch->call;
    const wm_sides *sides = &call->sides;
    const double *bounds = call->bounds + call->bound_set[problem] * call->group_start[call->n_groups];
    const size_t count = (size_t)(call->offsets[problem + 1] - call->offsets[problem]);
    size_t n_own = 0;
    for (ptrdiff_t entry = sides->start[problem]; entry < sides->start[problem + 1]; entry++)
        if (sides->signs[entry] == WM_LINEAR_OWN_SIDE)
            n_own += (size_t)(call->group_start[sides->groups[entry] + 1] -
                              call->group_start[sides->groups[entry]]);
    ptrdiff_t *index = WM_NEW(self, ptrdiff_t, count + n_own);
    double *target = WM_NEW(self, double, 3 * count + n_own), *lower = target + count, *upper = lower + count;
    double *own_weights = upper + count;
    bool weighted = false;
    size_t i = 0, own = 0;
    for (ptrdiff_t entry = sides->start[problem]; entry < sides->start[problem + 1]; entry++) {
        const int g = sides->groups[entry], side = sides->signs[entry];
        for (ptrdiff_t row = call->group_start[g]; row < call->group_start[g + 1]; row++) {
            if (side == WM_LINEAR_OWN_SIDE) {
                weighted |= bounds[row] != 1;
                own_weights[own] = bounds[row];
                index[count + own++] = row;
            } else {
                target[i] = call->target ? call->target[row] : side;
                lower[i] = side == 1 ? 0 : -bounds[row];
                upper[i] = side == -1 ? 0 : bounds[row];
                index[i++] = row;
            }
        }
    }
    return (wm_plane){.hinge = {wm_chosen(&batch->features.rows, index, count), target, lower, upper,
                                call->epsilon, call->free_intercept, call->tol, call->max_iter,
                                batch->deadline, .bound_gap = call->ridge || call->factor_rank,
                                .max_cg_steps = call->max_cg_steps},
                      .ridge = call->ridge ? call->ridge[problem] : 0,
                      .own = wm_chosen(&batch->features.rows, index + count, n_own),
                      .own_weights = weighted ? own_weights : NULL,
                      .firmness = call->ridge ? wm_total(own_weights, n_own) + call->ridge[problem] : 0,
                      .norm_rank = call->norm_rank,
                      .costs = call->ridge ? call->costs + problem * call->n_costs : &unit_cost,
                      .n_costs = call->n_costs};
}

static void store_report(const wm_linear_call *call, size_t place, const wm_linear_report *report) {
    call->gap[place] = report->violation;
    call->objective[place] = report->objective;
    call->n_iter[place] = report->n_iter;
    call->outcome[place] = (int8_t)report->outcome;
    call->flat[place] = report->flat;
}

static wm_formulation constraint_of(const wm_linear_call *call) {
    if (!call->mass) return call->free_intercept ? WM_FREE_INTERCEPT : WM_BIAS_IN_KERNEL;
    if (!call->free_intercept) return WM_ONE_CLASS;
    return call->sides.signs[0] == WM_BOTH_SIDES ? WM_NU_REGRESSOR : WM_NU_CLASSIFIER;
}

/* `columns` is NULL if the weights are in the caller's order. */
static void store_weights(const wm_linear_call *call, size_t c, size_t problem, const double *weights,
                          const int32_t *columns, size_t width) {
    call->intercept[c * call->n_problems + problem] = weights[width];
    if (!call->weights) return;
    const size_t first =
        c * (size_t)call->weight_start[call->n_problems] + (size_t)call->weight_start[problem];
    for (size_t j = 0; j < width; j++)
        call->weights[first + (columns && !call->weight_columns ? (size_t)columns[j] : j)] = weights[j];
    if (columns && call->weight_columns)
        memcpy(call->weight_columns + first, columns, width * sizeof *columns);
}

static void certify_or_refine(wm_thread *self, const wm_machine *machine, wm_solution *found) {
    const size_t mark = wm_mark(self), n_bytes = machine->hinge->rows.width * sizeof(double);
    const double *solved = memcpy(wm_alloc(self, n_bytes, 1), found->weights, n_bytes);
    wm_certify(self, machine, true, found);
    if (found->report.outcome == WM_STALLED) {
        wm_note_route(self, "certificate/dual refined");
        wm_refine_dual(self, machine, found);
        memcpy(found->weights, solved, n_bytes);
        wm_certify(self, machine, true, found);
    }
    wm_release(self, mark);
}

/* Solve from the caller's start, and judge. Returns whether rounding stood in the way. */
static bool attempt(wm_thread *self, const wm_linear_call *call, size_t problem, const wm_plane *plane,
                    const wm_machine *machine, const wm_answers *answers) {
    const size_t count = plane->hinge.rows.count, width = machine->rows.X->n_columns;
    memcpy(answers->dual, call->dual + call->offsets[problem], count * sizeof(double));
    if (call->ridge) {
        bool stalled = false;
        wm_solve_plane(self, plane, answers);
        for (size_t c = 0; c < call->n_costs; c++) {
            wm_judge_plane(self, plane, plane->costs[c], call->tol, answers->dual + c * count,
                           answers->weights + c * wm_padded(width + 1), &answers->reports[c]);
            stalled |= answers->reports[c].outcome == WM_STALLED;
        }
        return stalled;
    }
    wm_solution found = {answers->dual, call->scores + call->offsets[problem], answers->weights,
                         .margin = call->margin[problem]};
    if (count == 0) {
        memset(found.weights, 0, (width + 1) * sizeof(double));
    } else if (call->judge_only) {
        found.weights[width] = call->intercept[problem];
        found.report.outcome = (wm_outcome)call->outcome[problem];
        found.report.n_iter = call->n_iter[problem];
        wm_certify(self, machine, false, &found);
    } else if (call->mass) {
        wm_solve_nu(self, plane, machine, &found);
    } else {
        wm_solve_plane(self, plane, answers);
        found.report = answers->reports[0];
        certify_or_refine(self, machine, &found);
    }
    for (size_t i = 0; i < count; i++)
        found.residuals[i] = plane->hinge.target[i] - found.residuals[i]; /* scores */
    call->margin[problem] = found.margin;
    answers->reports[0] = found.report;
    return found.report.outcome == WM_STALLED && !call->judge_only;
}

/* Go over to a copy of the problem's own rows, with only their columns and the heavy ones last. */
static void use_compact_rows(wm_thread *self, const wm_linear_call *call, wm_plane *plane,
                             wm_machine *machine, wm_compact *compact) {
    const size_t count = plane->hinge.rows.count, n_own = plane->own.count;
    *compact = wm_compact_rows(self, &call->X, machine->rows.samples, count + n_own);
    machine->rows = (wm_originals){&compact->X, compact->rows, count};
    if (call->judge_only) return;
    const wm_features features = wm_compact_features(self, compact, call->free_intercept, call->bias_scale);
    plane->hinge.rows = wm_chosen(&features.rows, compact->rows, count);
    plane->own = wm_chosen(&features.rows, compact->rows + count, n_own);
    plane->n_heavy = compact->n_heavy;
    machine->centre = features.centre;
}

static void solve_linear(wm_thread *self, const batch *batch, size_t problem, wm_plane plane) {
    const wm_linear_call *call = batch->call;
    const size_t count = plane.hinge.rows.count, n_rows = count + plane.own.count;
    ptrdiff_t *samples = WM_NEW(self, ptrdiff_t, n_rows); /* the plane's own follow those of the hinge */
    for (size_t i = 0; i < n_rows; i++) samples[i] = call->order[plane.hinge.rows.index[i]];
    wm_machine machine = {&plane.hinge,
                          {&call->X, samples, count},
                          batch->features.centre,
                          constraint_of(call),
                          call->bias_scale,
                          call->mass ? call->mass[problem] : 0,
                          call->tol};
    wm_compact compact = {.columns = NULL};
    if (call->X.row_start) use_compact_rows(self, call, &plane, &machine, &compact);

    const size_t width = machine.rows.X->n_columns, stride = wm_padded(width + 1);
    const wm_answers answers = {WM_NEW(self, double, call->n_costs *count),
                                WM_NEW(self, double, call->n_costs *stride),
                                WM_NEW(self, wm_linear_report, call->n_costs)};
    /* The span of the rows, and whitening, mix their columns, so a huge value in one can drown the others. */
    const bool stalled = attempt(self, call, problem, &plane, &machine, &answers);
    const bool mixed = wm_is_wide(&plane) || (call->ridge && !call->norm_rank);
    if (stalled && mixed && !compact.columns && width <= INT32_MAX) {
        wm_note_route(self, "columns/heavy ones last");
        use_compact_rows(self, call, &plane, &machine, &compact);
        attempt(self, call, problem, &plane, &machine, &answers);
    }
    for (size_t c = 0; c < call->n_costs; c++) {
        memcpy(call->dual + (ptrdiff_t)c * call->offsets[call->n_problems] + call->offsets[problem],
               answers.dual + c * count, count * sizeof(double));
        store_weights(call, c, problem, answers.weights + c * stride, compact.columns, width);
        store_report(call, c * call->n_problems + problem, &answers.reports[c]);
    }
}

static void solve_problem(wm_thread *self, const batch *batch, size_t problem) {
    const wm_linear_call *call = batch->call;
    const wm_plane plane = gather_plane(self, batch, problem);
    if (call->factor_rank) {
        const size_t size = call->factor_rank * (call->height + call->X.n_columns / call->height);
        double *factors = WM_NEW(self, double, size + 1);
        const wm_linear_report report = wm_alternate(self, call, plane, call->dual + call->offsets[problem],
                                                     factors, call->path + problem);
        store_weights(call, 0, problem, factors, NULL, size);
        store_report(call, problem, &report);
    } else {
        solve_linear(self, batch, problem, plane);
    }
    wm_report(self, 1, call->gap[problem]);
}

static void solve_problems(wm_thread *self, void *context, size_t turn) {
    const batch *batch = context;
    const size_t mark = wm_mark(self), first = turn * batch->problems_per_task;
    for (size_t p = first; p < wm_min(first + batch->problems_per_task, batch->call->n_problems); p++) {
        solve_problem(self, batch, p);
        wm_release(self, mark);
    }
}

void wm_linear_solve(wm_thread *self, void *context) {
    const wm_linear_call *call = context;
    batch batch = {call, .deadline = wm_clock() + call->seconds};
    if (!call->factor_rank && !call->X.row_start && !call->judge_only)
        batch.features =
            wm_make_features(self, &call->X, call->order, (size_t)call->group_start[call->n_groups], NULL,
                             call->free_intercept, call->bias_scale);
    const double rows = (double)call->offsets[call->n_problems] * (double)call->n_costs;
    const double step_cycles =
        rows * (30 + 2 * (double)wm_row_values(&call->X)) + 5000 * (double)call->n_problems;
    size_t largest = 0;
    for (size_t p = 0; p < call->n_problems; p++)
        largest = wm_max(largest, (size_t)(call->offsets[p + 1] - call->offsets[p]));
    batch.problems_per_task = wm_problems_per_task(call->n_problems, largest);
    wm_parallel_for(self, wm_ceil_div(call->n_problems, batch.problems_per_task), TYPICAL_STEPS * step_cycles,
                    solve_problems, &batch);
}
