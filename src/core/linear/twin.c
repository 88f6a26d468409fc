/* The entry point for twin planes. */

#include "linear/batch.h"

/* Solves and certifies the plane for each cost. Returns whether any of them stalled. */
static bool attempt_plane(wm_thread *self, const wm_twin_call *call, size_t problem,
                          const wm_linear_problem *loaded) {
    const wm_plane *plane = &loaded->plane;
    const wm_answers *answers = &loaded->answers;
    const size_t count = plane->hinge.rows.count, stride = wm_padded(plane->hinge.rows.width);
    WM_SET_ZERO(answers->dual, count);
    wm_solve_plane(self, plane, answers);
    bool stalled = false;
    for (size_t c = 0; c < plane->n_costs; c++) {
        call->twin.flat[c * call->batch.problems.n_problems + problem] =
            wm_certify_plane(self, plane, plane->costs[c], call->batch.tol, answers->dual + c * count,
                             answers->weights + c * stride, &answers->results[c]);
        stalled |= answers->results[c].outcome == WM_STALLED;
    }
    return stalled;
}

static void solve_twin_plane(wm_thread *self, const wm_linear_job *job, size_t problem, wm_plane plane) {
    const wm_twin_call *call = job->call;
    wm_linear_problem loaded;
    plane.norm_rank = call->norm_rank;
    wm_load_problem(self, job, plane, &loaded);
    /* The k-support norm's solver has no way to keep heavy columns apart. */
    if (attempt_plane(self, call, problem, &loaded) && !call->norm_rank &&
        wm_separate_heavy_columns(self, job, &loaded))
        attempt_plane(self, call, problem, &loaded);
    wm_store_answers(job->batch, problem, &loaded);
}

void wm_solve_twin_planes(wm_thread *self, const wm_twin_call *call) {
    wm_run_linear_job(self, (wm_linear_job){&call->batch, &call->twin, .needs_features = true,
                                            .solve = solve_twin_plane, .call = call});
}
