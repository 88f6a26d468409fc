/* The entry points for linear SVMs. */
#include <string.h>

#include "linear/batch.h"
#include "linear/certificate.h"

static wm_linear_svm svm_of(const wm_linear_batch *batch, size_t problem, const wm_linear_problem *loaded) {
    const wm_problems *all = &batch->problems;
    return (wm_linear_svm){&loaded->plane.hinge,
                           loaded->originals,
                           loaded->centre,
                           all->formulation,
                           wm_intercept_feature(all),
                           all->totals ? all->totals[problem] : 0,
                           batch->tol};
}

/* A solution whose b is the caller's warm start, or zero. Its residuals are kept in the call's array of
 * scores, until store_solution() converts them. */
static wm_linear_solution start_of(const wm_linear_svm_call *call, size_t problem,
                                   const wm_linear_problem *loaded) {
    const wm_problems *all = &call->batch.problems;
    const size_t count = loaded->originals.count;
    if (all->start) WM_COPY(loaded->answers.dual, all->start + all->offsets[problem], count);
    else WM_SET_ZERO(loaded->answers.dual, count);
    if (count == 0) WM_SET_ZERO(loaded->answers.weights, loaded->originals.X->n_columns + 1);
    return (wm_linear_solution){loaded->answers.dual, call->scores + all->offsets[problem],
                                .weights = loaded->answers.weights};
}

/* Turns the residuals into scores, and stores the rest. */
static void store_solution(const wm_linear_batch *batch, size_t problem, const wm_linear_problem *loaded,
                           const wm_linear_solution *found) {
    for (size_t i = 0; i < loaded->originals.count; i++)
        found->residuals[i] = loaded->plane.hinge.target[i] - found->residuals[i];
    loaded->answers.results[0] = found->result;
    wm_store_answers(batch, problem, loaded);
}

static void certify_or_refine(wm_thread *self, const wm_linear_svm *svm, wm_linear_solution *found) {
    const size_t mark = wm_mark(self), n_bytes = svm->hinge->rows.width * sizeof(double);
    const double *solved = memcpy(wm_alloc(self, n_bytes, 1), found->weights, n_bytes);
    wm_certify_svm(self, svm, true, found);
    if (found->result.outcome == WM_STALLED) {
        wm_note_route(self, "certificate/dual refined");
        wm_refine_dual(self, svm, found);
        memcpy(found->weights, solved, n_bytes);
        wm_certify_svm(self, svm, true, found);
    }
    wm_release(self, mark);
}

static wm_linear_solution attempt_svm(wm_thread *self, const wm_linear_svm_call *call, size_t problem,
                                      const wm_linear_problem *loaded) {
    const wm_linear_svm svm = svm_of(&call->batch, problem, loaded);
    wm_linear_solution found = start_of(call, problem, loaded);
    if (svm.rows.count == 0) return found;
    if (svm.formulation >= WM_ONE_CLASS) {
        wm_solve_nu(self, &loaded->plane, &svm, &found);
    } else {
        wm_solve_plane(self, &loaded->plane, &(wm_answers){found.dual, found.weights, &found.result});
        certify_or_refine(self, &svm, &found);
    }
    return found;
}

static void solve_svm(wm_thread *self, const wm_linear_job *job, size_t problem, wm_plane plane) {
    const wm_linear_svm_call *call = job->call;
    wm_linear_problem loaded;
    plane.hinge.max_cg_steps = call->max_cg_steps;
    wm_load_problem(self, job, plane, &loaded);
    wm_linear_solution found = attempt_svm(self, call, problem, &loaded);
    if (found.result.outcome == WM_STALLED && wm_is_wide(&loaded.plane) &&
        wm_separate_heavy_columns(self, job, &loaded)) {
        const int64_t n_spent = found.result.n_iter; /* both attempts count toward max_iter */
        if (plane.hinge.max_iter >= 0) loaded.plane.hinge.max_iter = plane.hinge.max_iter - n_spent;
        found = attempt_svm(self, call, problem, &loaded);
        found.result.n_iter += n_spent;
    }
    store_solution(job->batch, problem, &loaded, &found);
}

void wm_solve_linear_svms(wm_thread *self, const wm_linear_svm_call *call) {
    wm_run_linear_job(
        self, (wm_linear_job){&call->batch, .needs_features = true, .solve = solve_svm, .call = call});
}

static void certify_start(wm_thread *self, const wm_linear_job *job, size_t problem, wm_plane plane) {
    wm_linear_problem loaded;
    wm_load_problem(self, job, plane, &loaded);
    const wm_linear_svm svm = svm_of(job->batch, problem, &loaded);
    wm_linear_solution given = start_of(job->call, problem, &loaded);
    if (svm.rows.count > 0) {
        given.result = job->batch->results[problem];
        given.weights[svm.rows.X->n_columns] = given.result.intercept;
        wm_certify_svm(self, &svm, false, &given);
    }
    store_solution(job->batch, problem, &loaded, &given);
}

void wm_certify_linear_svms(wm_thread *self, const wm_linear_svm_call *call) {
    wm_run_linear_job(self, (wm_linear_job){&call->batch, .solve = certify_start, .call = call});
}
