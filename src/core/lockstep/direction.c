/* The Newton direction for the L2 penalty, by preconditioned conjugate gradients.
 *
 * All machines iterate together, so that they share each product with the Hessian: one pass over the free
 * rows. A machine's preconditioner is its Cholesky factor if it has one, and otherwise comes from the
 * Hessian's diagonal, or from its few free rows once the diagonal has proved dearer. A machine whose factor
 * is exact needs no iteration at all. */
#include "lockstep/newton.h"

/* Conjugate gradients stop at this relative residual, or at the second for a careful step. */
#define LOOSE_RESIDUAL 0.1
#define TIGHT_RESIDUAL 1e-6
#define MOST_ITERATIONS 500
/* The preconditioner is I + this share of the diagonal. The whole diagonal would scatter the many eigenvalues
 * of 1 that a Hessian has when there are fewer free rows than features. */
#define FEW_ROWS_SHARE 0.01
/* The free rows are factored once a step with the diagonal has cost this many times as much. */
#define ROW_FACTOR_WORTH 2

typedef struct {
    wm_newton_run *run;
    const double *diagonal;       /* inverted; NULL if every machine has a factor */
    const wm_row_factor *by_rows; /* one per machine */
    const bool *is_open;
    const double *residual;
    double *out;
} preconditioning;

static wm_hessian *hessian_of(const wm_newton_run *run, size_t m) {
    return run->hessians ? run->hessians + m % run->n_hessians : NULL;
}

static bool has_factor(const wm_newton_run *run, size_t m) {
    return run->hessians && hessian_of(run, m)->is_factored;
}

static void solve_with_factor(wm_thread *self, void *context, size_t first) {
    const preconditioning *job = context;
    const wm_cohort *c = job->run->cohort;
    const wm_hessian *h = job->run->hessians + first;
    if (!job->is_open[first] || !h->is_factored) return;
    const double stiffness = job->run->given[WM_STIFFNESS * c->n_machines + first];
    const size_t n_lanes = h->order / c->width;
    double *given = WM_ZEROS(self, double, 2 * wm_padded(h->order)), *found = given + wm_padded(h->order);
    for (size_t m = 0; m < n_lanes; m++)
        for (size_t j = 0; j < c->width; j++)
            given[m * c->width + j] = job->residual[j * c->stride + first + m];
    wm_cholesky(self)->solve(h->factor, h->order, given, found);
    for (size_t m = 0; m < n_lanes; m++)
        for (size_t j = 0; j < c->width; j++)
            job->out[j * c->stride + first + m] = found[m * c->width + j] / stiffness;
}

static void solve_with_rows(wm_thread *self, void *context, size_t m) {
    const preconditioning *job = context;
    const wm_cohort *c = job->run->cohort;
    if (!job->is_open[m] || !job->by_rows[m].factor) return;
    double *vector = WM_ZEROS(self, double, wm_padded(c->width));
    for (size_t j = 0; j < c->width; j++) vector[j] = job->residual[j * c->stride + m];
    wm_solve_by_free_rows(self, job->by_rows + m, vector);
    for (size_t j = 0; j < c->width; j++) job->out[j * c->stride + m] = vector[j];
}

/* Factors the free rows of each machine for which that costs less than the diagonal did, as memory allows. */
static wm_row_factor *factor_few_rows(wm_thread *self, const wm_newton_run *run) {
    const wm_cohort *c = run->cohort;
    const size_t k = c->n_machines;
    wm_row_factor *found = WM_ZEROS(self, wm_row_factor, k);
    double room = wm_hessian_budget(c->source.X);
    for (size_t m = 0; m < k; m++) {
        const double n_free = run->sums[WM_N_FREE * k + m] / (c->objective.is_coupled ? (double)k : 1);
        const double bytes = wm_row_factor_bytes(c->source.X, n_free) * (c->objective.is_coupled ? 4 : 1);
        if (!run->is_running[m] || has_factor(run, m) || bytes > room) continue;
        if (ROW_FACTOR_WORTH * wm_row_factor_cycles(c->source.X, n_free) > run->plain_cycles[m]) continue;
        wm_note_route(self, "direction/factor of the free rows");
        found[m] = wm_factor_free_rows(self, run, m);
        room -= bytes;
    }
    return found;
}

static void precondition(wm_thread *self, preconditioning *job) {
    const wm_newton_run *run = job->run;
    const size_t size = wm_weight_array_size(run->cohort);
    for (size_t e = 0; job->diagonal && e < size; e++) job->out[e] = job->diagonal[e] * job->residual[e];
    if (job->diagonal) wm_parallel_for(self, run->cohort->n_machines, 4 * (double)size, solve_with_rows, job);
    if (!run->hessians) return;
    const double cycles = pow((double)run->hessians->order, 2) * (double)run->n_hessians;
    wm_parallel_for(self, run->n_hessians, cycles, solve_with_factor, job);
}

static wm_pass curvature_pass(const wm_newton_run *run, wm_sum_kind kind, const double *vector, double *sum) {
    wm_pass pass = wm_pass_of(run->cohort, vector);
    pass.kind = kind, pass.factors = run->rows.curvature, pass.sum = sum;
    pass.share = wm_share_of_rows(run, WM_N_FREE);
    return pass;
}

static double *inverse_diagonal(wm_thread *self, const wm_newton_run *run) {
    const size_t size = wm_weight_array_size(run->cohort);
    const wm_pass pass =
        curvature_pass(run, WM_SUM_OF_SQUARES, NULL, wm_new_array(self, size, sizeof(double)));
    wm_note_route(self, "direction/diagonal preconditioner");
    wm_run_shared_pass(self, &pass);
    for (size_t e = 0; e < size; e++) pass.sum[e] = 1 / (1 + FEW_ROWS_SHARE * pass.sum[e]);
    return pass.sum;
}

/* Improves run->direction from zero, for the open machines. `job` holds their preconditioned residuals. */
static void run_conjugate_gradients(wm_thread *self, preconditioning *job, bool *is_open, double *residual) {
    wm_newton_run *run = job->run;
    const wm_cohort *c = run->cohort;
    const wm_lanes_table *lanes = wm_lanes(self);
    const size_t k = c->n_machines, size = wm_weight_array_size(c);
    double *search = wm_new_array(self, size, sizeof(double)), *image = job->out;
    double *norms = WM_ZEROS(self, double, 6 * k), *last = norms + k, *least = last + k, *by = least + k;
    double *against = by + k, *on = against + k;
    const wm_pass pass =
        curvature_pass(run, c->objective.is_coupled ? WM_COUPLED_PRODUCT : WM_HESSIAN_PRODUCT, search, image);
    const double pass_cycles =
        2 * pass.share * (double)c->source.count * wm_pass_cycles(c->source.X, k) + 8 * (double)size;
    for (int n_done = 0; n_done < MOST_ITERATIONS && !(n_done > 0 && wm_is_past(c->deadline)); n_done++) {
        lanes->dots(self, c, residual, job->out, norms);
        size_t n_open = 0;
        for (size_t m = 0; m < k; m++) {
            const bool is_tight =
                run->is_careful[m] || (has_factor(run, m) && hessian_of(run, m)->is_singular);
            if (n_done == 0) least[m] = pow(is_tight ? TIGHT_RESIDUAL : LOOSE_RESIDUAL, 2) * norms[m];
            n_open += is_open[m] &= norms[m] > least[m];
            on[m] = is_open[m], by[m] = is_open[m] && n_done > 0 ? norms[m] / last[m] : 0;
            last[m] = norms[m];
        }
        if (n_open == 0) break;
        lanes->combine(self, c, on, job->out, by, search, search);
        WM_COPY(image, search, size);
        wm_run_shared_pass(self, &pass);
        lanes->dots(self, c, search, image, by);
        for (size_t m = 0; m < k; m++) {
            is_open[m] &= isnormal(norms[m] / by[m]) && by[m] > 0;
            by[m] = is_open[m] ? norms[m] / by[m] : 0, against[m] = -by[m];
            if (is_open[m] && !job->by_rows[m].factor)
                run->plain_cycles[m] = (n_done + 1) * pass_cycles / (double)k;
            if (is_open[m] && run->hessians) hessian_of(run, m)->spent_cycles += pass_cycles / (double)n_open;
        }
        lanes->combine(self, c, NULL, run->direction, by, search, run->direction);
        lanes->combine(self, c, NULL, residual, against, image, residual);
        precondition(self, job);
    }
}

/* Crammer and Singer's weights sum to zero over the classes. Nothing resists a drift from that but the
 * penalty, which is too weak to keep a huge feature from drowning the differences between the scores. */
static void centre_classes(const wm_cohort *c, double *direction) {
    for (double *row = direction; row < direction + c->width * c->stride; row += c->stride) {
        double sum = 0;
        for (size_t m = 0; m < c->n_machines; m++) sum += row[m];
        for (size_t m = 0; m < c->n_machines; m++) row[m] -= sum / (double)c->n_machines;
    }
}

void wm_find_newton_direction(wm_thread *self, wm_newton_run *run) {
    const wm_cohort *c = run->cohort;
    const wm_lanes_table *lanes = wm_lanes(self);
    const size_t k = c->n_machines, size = wm_weight_array_size(c), mark = wm_mark(self);
    double *residual = wm_new_array(self, 2 * size, sizeof(double));
    double *on = WM_ZEROS(self, double, 3 * k), *off = on + k, *zeros = off + k;
    bool *is_open = WM_COPY(WM_NEW(self, bool, k), run->is_running, k), lacks_factor = false,
         any_open = false;
    if (run->hessians) wm_refresh_hessians(self, run);
    for (size_t m = 0; m < k; m++) {
        on[m] = is_open[m], off[m] = -on[m];
        lacks_factor |= is_open[m] && !has_factor(run, m);
    }
    lanes->combine(self, c, on, c->sum, off, c->weights, residual);
    preconditioning job = {run,
                           lacks_factor ? inverse_diagonal(self, run) : NULL,
                           factor_few_rows(self, run),
                           is_open,
                           residual,
                           residual + size};
    precondition(self, &job);
    for (size_t m = 0; m < k; m++) {
        on[m] = is_open[m] && run->hessians && hessian_of(run, m)->is_exact;
        any_open |= is_open[m] &= !on[m];
    }
    lanes->combine(self, c, on, job.out, zeros, residual, run->direction);
    if (any_open) {
        wm_note_route(self, "direction/conjugate gradients");
        run_conjugate_gradients(self, &job, is_open, residual);
        for (size_t m = 0; m < k; m++) on[m] = run->is_running[m];
        lanes->combine(self, c, on, c->sum, off, c->weights, residual);
    }
    if (c->objective.is_coupled) centre_classes(c, run->direction);
    lanes->dots(self, c, residual, run->direction, run->slope);
    for (size_t m = 0; m < k; m++) run->slope[m] = -run->slope[m];
    wm_release(self, mark);
}
