/* See batch.h. */
#include "linear/batch.h"

/* A typical number of Newton steps, or of factors fitted by a multi-rank machine. Used to estimate a batch's
 * work. */
#define TYPICAL_STEPS 20

static bool has_free_intercept(const wm_problems *problems) {
    return problems->formulation != WM_BIAS_IN_KERNEL && problems->formulation != WM_ONE_CLASS;
}

static wm_plane gather_plane(wm_thread *self, const wm_linear_job *job, size_t problem) {
    static const double unit_cost = 1;
    const wm_problems *all = &job->batch->problems;
    const wm_sides *sides = &all->sides;
    const double *bounds = all->bounds + all->bound_set[problem] * all->group_start[all->n_groups];
    const size_t count = wm_problem_size(all, problem);
    size_t n_own = 0;
    for (ptrdiff_t entry = sides->start[problem]; entry < sides->start[problem + 1]; entry++)
        if (sides->signs[entry] == WM_LINEAR_OWN_SIDE)
            n_own +=
                (size_t)(all->group_start[sides->groups[entry] + 1] - all->group_start[sides->groups[entry]]);
    ptrdiff_t *index = WM_NEW(self, ptrdiff_t, count + n_own);
    double *target = WM_NEW(self, double, 3 * count + n_own), *lower = target + count, *upper = lower + count;
    double *own_bounds = upper + count;
    bool weighted = false;
    size_t i = 0, own = 0;
    for (ptrdiff_t entry = sides->start[problem]; entry < sides->start[problem + 1]; entry++) {
        const int g = sides->groups[entry], side = sides->signs[entry];
        for (ptrdiff_t row = all->group_start[g]; row < all->group_start[g + 1]; row++) {
            if (side == WM_LINEAR_OWN_SIDE) {
                weighted |= bounds[row] != 1;
                own_bounds[own] = bounds[row];
                index[count + own++] = row;
            } else {
                const wm_statement stated = wm_statement_of(all, problem, side, row);
                target[i] = stated.target, lower[i] = stated.lower, upper[i] = stated.upper;
                index[i++] = row;
            }
        }
    }
    wm_plane plane = {.hinge = {wm_chosen(&job->features.rows, index, count), target, lower, upper,
                                all->epsilon, has_free_intercept(all), job->batch->tol, job->batch->max_iter,
                                .deadline = job->deadline},
                      .own = wm_chosen(&job->features.rows, index + count, n_own),
                      .own_bounds = weighted ? own_bounds : NULL,
                      .costs = &unit_cost,
                      .n_costs = 1};
    if (job->twin) {
        plane.hinge.bound_gap = true;
        plane.ridge = job->twin->ridge[problem];
        plane.intercept_curvature = wm_compensated_sum(own_bounds, n_own) + plane.ridge;
        plane.n_costs = job->twin->n_costs;
        plane.costs = job->twin->costs + problem * plane.n_costs;
    }
    return plane;
}

static void solve_problems(wm_thread *self, void *context, size_t task) {
    const wm_linear_job *job = context;
    const size_t mark = wm_mark(self), first = task * job->problems_per_task;
    for (size_t p = first; p < wm_min(first + job->problems_per_task, job->batch->problems.n_problems); p++) {
        job->solve(self, job, p, gather_plane(self, job, p));
        wm_report(self, 1, job->batch->results[p].gap);
        wm_release(self, mark);
    }
}

void wm_run_linear_job(wm_thread *self, wm_linear_job job) {
    const wm_matrix *X = &job.batch->X;
    const wm_problems *all = &job.batch->problems;
    job.deadline = wm_clock() + job.batch->seconds;
    if (job.needs_features && !X->row_start)
        job.features = wm_make_features(self, X, all->order, (size_t)all->group_start[all->n_groups], NULL,
                                        has_free_intercept(all), wm_intercept_feature(all));
    const double rows = (double)all->offsets[all->n_problems] * (double)(job.twin ? job.twin->n_costs : 1);
    const double step_cycles = rows * (30 + 2 * (double)wm_row_values(X)) + 5000 * (double)all->n_problems;
    size_t largest = 0;
    for (size_t p = 0; p < all->n_problems; p++) largest = wm_max(largest, wm_problem_size(all, p));
    job.problems_per_task = wm_problems_per_task(all->n_problems, largest);
    wm_parallel_for(self, wm_ceil_div(all->n_problems, job.problems_per_task), TYPICAL_STEPS * step_cycles,
                    solve_problems, &job);
}

ptrdiff_t *wm_samples_of(wm_thread *self, const wm_linear_batch *batch, const wm_plane *plane) {
    const size_t count = plane->hinge.rows.count + plane->own.count;
    ptrdiff_t *samples = WM_NEW(self, ptrdiff_t, count);
    /* gather_plane() put the indices of the plane's own rows right after the others. */
    for (size_t i = 0; i < count; i++) samples[i] = batch->problems.order[plane->hinge.rows.index[i]];
    return samples;
}

static void use_compact_rows(wm_thread *self, const wm_linear_job *job, wm_linear_problem *loaded) {
    wm_plane *plane = &loaded->plane;
    wm_compact *compact = &loaded->compact;
    const size_t count = plane->hinge.rows.count, n_own = plane->own.count;
    *compact = wm_compact_rows(self, &job->batch->X, loaded->originals.samples, count + n_own);
    loaded->originals = (wm_originals){&compact->X, compact->rows, count};
    if (!job->needs_features) return;
    const wm_features features = wm_compact_features(self, compact, plane->hinge.free_intercept,
                                                     wm_intercept_feature(&job->batch->problems));
    plane->hinge.rows = wm_chosen(&features.rows, compact->rows, count);
    plane->own = wm_chosen(&features.rows, compact->rows + count, n_own);
    plane->n_heavy = compact->n_heavy;
    loaded->centre = features.centre;
}

void wm_load_problem(wm_thread *self, const wm_linear_job *job, wm_plane plane, wm_linear_problem *loaded) {
    const wm_matrix *X = &job->batch->X;
    const size_t count = plane.hinge.rows.count;
    *loaded = (wm_linear_problem){
        plane, {X, wm_samples_of(self, job->batch, &plane), count}, .centre = job->features.centre};
    if (X->row_start) use_compact_rows(self, job, loaded);
    const size_t stride = wm_padded(loaded->originals.X->n_columns + 1);
    loaded->answers =
        (wm_answers){WM_NEW(self, double, plane.n_costs *count), WM_NEW(self, double, plane.n_costs *stride),
                     WM_NEW(self, wm_result, plane.n_costs)};
}

bool wm_separate_heavy_columns(wm_thread *self, const wm_linear_job *job, wm_linear_problem *loaded) {
    if (loaded->compact.columns || job->batch->X.n_columns > INT32_MAX) return false;
    wm_note_route(self, "columns/heavy ones last");
    use_compact_rows(self, job, loaded);
    return true;
}

void wm_store_result(const wm_linear_batch *batch, size_t place, wm_result result, const double *weights,
                     const int32_t *columns, size_t width) {
    const size_t n_problems = batch->problems.n_problems;
    result.intercept = weights[width];
    batch->results[place] = result;
    if (!batch->weights) return;
    const size_t first = place / n_problems * (size_t)batch->weight_start[n_problems] +
                         (size_t)batch->weight_start[place % n_problems];
    for (size_t j = 0; j < width; j++)
        batch->weights[first + (columns && !batch->weight_columns ? (size_t)columns[j] : j)] = weights[j];
    if (columns && batch->weight_columns) WM_COPY(batch->weight_columns + first, columns, width);
}

void wm_store_answers(const wm_linear_batch *batch, size_t problem, const wm_linear_problem *loaded) {
    const wm_problems *all = &batch->problems;
    const wm_answers *answers = &loaded->answers;
    const size_t count = loaded->originals.count, width = loaded->originals.X->n_columns;
    for (size_t c = 0; c < loaded->plane.n_costs; c++) {
        WM_COPY(batch->coef + (ptrdiff_t)c * all->offsets[all->n_problems] + all->offsets[problem],
                answers->dual + c * count, count);
        wm_store_result(batch, c * all->n_problems + problem, answers->results[c],
                        answers->weights + c * wm_padded(width + 1), loaded->compact.columns, width);
    }
}
