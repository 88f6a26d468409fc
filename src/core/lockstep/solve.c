/* The entry point of the lockstep solver: it divides the machines into cohorts, and chooses each one's route.
 *
 * Coordinate descent goes first if it is likely to finish sooner than Newton's method, and gives up if its
 * rate of progress says otherwise. Newton's method solves whatever remains, on features of any scale.
 *
 *     source.c, pass.simd.c, gram.simd.c   passes over the caller's rows, shared by a cohort's machines
 *     cohort.h, lanes.simd.c, loss.h       the problems, their arrays, and the losses
 *     descent.simd.c                       dual coordinate descent
 *     newton.c                             Newton's method, in stages
 *     direction.c, hessian.c, row_space.c  its direction for the L2 penalty
 *     lasso.c                              its direction for the L1 penalty
 *     root.c                               factors by reflections, for an ill-conditioned Hessian
 *     outliers.c                           Newton's method beside fill values
 *     certificate.c                        the duality gap
 *     turns.c                              the sharing of a time limit among cohorts
 *     kernel_svm.c                         coordinate descent for kernel machines with a linear kernel */
#include "lockstep/certificate.h"
#include "lockstep/descent.h"
#include "lockstep/newton.h"
#include "lockstep/turns.h"
#include "runtime/select.h"

/* The machines in a cohort: a cache line of float32 weights. */
#define MOST_MACHINES 16
/* Cohorts are made smaller so that their Hessians fit in memory, but not smaller than this. */
#define LEAST_MACHINES 4
/* Rows count as few and long if a column has fewer values than this, and the columns outnumber its square. */
#define LONG_ROWS 200
/* Cohorts whose Hessians take more than this are solved one after another. */
#define SIDE_BY_SIDE_BYTES (48 << 20)
/* A problem of at most WM_TINY_ROWS rows counts as tiny if it has at most FEW_VALUES in each. Its gap is of
 * the second order in the weights' error for a smooth objective, and of the first for the others. */
#define FEW_VALUES 256
#define SMOOTH_TINY_GOAL 1e-18
#define TINY_GOAL 1e-12
/* Coordinate descent may run in float32 for a gap of at least this. */
#define FLOAT32_GOAL 1e-5
#define LEAST_DESCENT_GOAL 1e-14
/* It gets at most MOST_EPOCHS. On rows that may be separable, it is tried if it can have WIDE_EPOCHS. */
#define MOST_EPOCHS 3000
#define WIDE_EPOCHS 40
/* Classes are often separable with up to SEPARABLE_ROWS rows per feature. From a mean C |x|^2 of
 * HARD_STIFFNESS the margin is then nearly hard, and Newton's method takes at least HARD_STEPS. */
#define SEPARABLE_ROWS 3
#define HARD_STIFFNESS 30
#define HARD_STEPS 20
/* Newton's method starts from the solution on one row in SAMPLE_STEP, if that leaves enough rows. */
#define SAMPLE_STEP 8
#define SAMPLE_GOAL 0.1
#define L1_SAMPLE_GOAL 0.9 /* its gap stays near 1 until the last few steps */
/* A sample may be separable, and so harder than the whole. It gets at most this many steps and this share of
 * the time, and is skipped under a smaller max_iter. */
#define SAMPLE_STEPS 30
#define L1_SAMPLE_STEPS 8
#define SAMPLE_TIME 0.25
#define LEAST_SAMPLE(width) (1000 + 8 * (width))
/* Each solver is called at most this many times, if its result fails the certificate. */
#define MOST_ATTEMPTS 4

typedef struct {
    const wm_lockstep_call *call;
    wm_row_source source;
    const ptrdiff_t *position; /* of each row of X in the source, or -1; NULL if all rows have weight */
    size_t n_cohorts;
    bool may_factor;
} lockstep_job;

static bool is_tiny(const wm_cohort *c) {
    return c->source.count <= WM_TINY_ROWS && wm_values_per_row(c->source.X) <= FEW_VALUES;
}

static bool has_certificate(const wm_cohort *c) { return c->results->gap < INFINITY; }

static bool is_stopped(const wm_cohort *c) { return c->results->outcome != WM_CONVERGED; }

static double worst_gap(const wm_cohort *c) {
    double worst = 0;
    for (size_t m = 0; m < c->n_machines; m++) worst = wm_greater(c->results[m].gap, worst);
    return worst;
}

/* Rough costs, measured on text and on tables, for a plain and for a squared loss. The epochs of coordinate
 * descent grow with 1 + sqrt(stiffness), and so does the work of conjugate gradients. */
static const struct {
    double newton_steps, descent_epochs, gradient_epochs;
} USUAL[2] = {{50, 40, MOST_EPOCHS}, {8, 8, 150}};

/* Whether the loss can likely be removed altogether. The optimum then stops changing as C grows, and so do
 * the epochs of coordinate descent. */
static bool may_be_separable(const wm_cohort *c) {
    return c->source.count < (c->objective.is_regression ? 1 : SEPARABLE_ROWS) * c->width;
}

/* The epochs of coordinate descent that would take as long as Newton's method. */
static double descent_budget(const wm_cohort *c, double stiffness, bool may_factor) {
    const wm_matrix *X = c->source.X;
    const double k = (double)c->n_machines;
    const bool is_hard = may_be_separable(c) && stiffness > HARD_STIFFNESS;
    const double n_steps = wm_greater(USUAL[c->objective.is_squared].newton_steps, is_hard ? HARD_STEPS : 0);
    const double by_gradients =
        wm_lesser(USUAL[c->objective.is_squared].gradient_epochs * (1 + sqrt(stiffness)), MOST_EPOCHS);
    if (!may_factor) return by_gradients;
    /* Processor cycles per row. A row enters and leaves the Gram matrices of about two machines. */
    const double per_value = X->row_start ? 4 : wm_lesser(k, 2);
    const double epoch = 100 + per_value * wm_values_per_row(X) * ceil(k / MOST_MACHINES);
    const double n_grams = c->objective.is_regression ? k : wm_lesser(k, 2);
    const double step = 2 * wm_pass_cycles(X, c->n_machines) +
                        k * (20 + wm_cholesky_cycles(c->width) / (double)c->source.count);
    const double newton = n_steps * step + 2 * n_grams * wm_gram_cycles(X, c->width, WM_FLOAT32);
    return wm_lesser(newton / epoch, by_gradients);
}

/* Returns whether coordinate descent has solved the cohort. If not, it leaves its best weights. */
static bool try_descent(wm_thread *self, wm_cohort *c, wm_scales scales, bool may_factor, bool is_warm) {
    wm_descent_plan plan = {0.9 * c->goal, .budget = descent_budget(c, scales.stiffness, may_factor),
                            .has_start = is_warm};
    const double expected = USUAL[c->objective.is_squared].descent_epochs * (1 + sqrt(scales.stiffness));
    const bool is_worth_trying = plan.budget > (may_be_separable(c) ? WIDE_EPOCHS
                                                : may_factor        ? expected
                                                                    : 0);
    if (c->objective.is_l1 || is_tiny(c) || c->source.count > UINT32_MAX || !is_worth_trying) return false;
    bool is_solved = false;
    for (int attempt = 0; attempt < MOST_ATTEMPTS && !is_solved; attempt++) {
        const bool in_float32 = scales.suits_float32 && plan.goal >= FLOAT32_GOAL && attempt < 2;
        if (in_float32) wm_note_route(self, "descent/float32");
        else wm_note_route(self, "descent/float64");
        const bool seems_solved =
            wm_descent(self, in_float32 ? WM_FLOAT32 : WM_FLOAT64)->descend(self, c, &plan);
        is_solved = wm_certify_cohort(self, c);
        if (!seems_solved) break;
        for (size_t m = 0; m < c->n_machines; m++) plan.goal = wm_lesser(c->goals[m], plan.goal);
        plan.goal = wm_greater(plan.goal / 2, LEAST_DESCENT_GOAL), plan.has_start = true;
    }
    for (size_t m = 0; m < c->n_machines; m++) c->results[m].n_iter = wm_whole_epochs(c, &plan);
    return is_solved;
}

/* Resets each machine whose objective is above that of v = 0. The cohort must have been certified. */
static void discard_bad_starts(wm_thread *self, wm_cohort *c) {
    const size_t k = c->n_machines, mark = wm_mark(self), size = wm_row_array_size(c);
    double *sums = WM_NEW(self, double, WM_N_GAP_SUMS *k);
    wm_cohort zero = *c;
    zero.scores = zero.dual = wm_new_zeros(self, size);
    wm_lanes(self)->measure(self, &zero, sums);
    for (size_t m = 0; m < k; m++) {
        const double at_zero = sums[WM_LOSS * k + m];
        if (c->results[m].gap <= c->goals[m] || c->results[m].objective <= at_zero) continue;
        wm_note_route(self, "cohort start/discarded");
        c->results[m].gap = 1, c->results[m].objective = at_zero;
        for (size_t e = m; e < size; e += k) c->scores[e] = c->dual[e] = 0;
        for (size_t j = 0; j < c->width; j++) c->weights[j * c->stride + m] = c->sum[j * c->stride + m] = 0;
    }
    wm_release(self, mark);
}

/* Sets the weights and the scores of a cohort at v = 0 from the solution on a sample of its rows. */
static void start_from_sample(wm_thread *self, wm_cohort *c, bool may_factor) {
    const size_t k = c->n_machines, mark = wm_mark(self), count = c->source.count / SAMPLE_STEP;
    if (count < LEAST_SAMPLE(c->objective.is_l1 ? 0 : c->width)) return;
    wm_note_route(self, "cohort start/sample");
    wm_cohort sample = *c;
    ptrdiff_t *rows = WM_NEW(self, ptrdiff_t, count);
    sample.source.rows = rows, sample.source.count = count;
    sample.goal = sample.tol = wm_greater(c->objective.is_l1 ? L1_SAMPLE_GOAL : SAMPLE_GOAL, c->goal);
    sample.max_iter = c->objective.is_l1 ? L1_SAMPLE_STEPS : SAMPLE_STEPS;
    sample.deadline = wm_clock() + SAMPLE_TIME * (c->deadline - wm_clock());
    wm_allocate_cohort(self, &sample);
    /* One row is taken from each run, at a place that no period in the data follows. */
    for (size_t r = 0; r < count; r++) {
        const size_t i = r * SAMPLE_STEP + ((uint32_t)r * WM_SCRAMBLE >> 16) % SAMPLE_STEP;
        rows[r] = (ptrdiff_t)wm_source_row(&c->source, i);
        for (size_t m = 0; m < k; m++) {
            sample.target[r * k + m] = c->target[i * k + m];
            sample.cost[r * k + m] = c->cost[i * k + m];
        }
    }
    start_from_sample(self, &sample, may_factor);
    wm_run_newton(self, &sample, 1, may_factor);
    WM_COPY(c->weights, sample.weights, wm_weight_array_size(c));
    wm_release(self, mark);
    wm_score_cohort(self, c);
}

static void solve_cohort(wm_thread *self, wm_cohort *c, bool may_factor, bool is_warm, bool has_dual) {
    const wm_scales scales = wm_measure_scales(self, c);
    if (is_warm) {
        if (c->objective.is_squared && !has_dual) {
            wm_score_cohort(self, c);
            wm_follow_scores(self, c);
        }
        if (wm_certify_cohort(self, c)) return;
        discard_bad_starts(self, c);
    }
    if (try_descent(self, c, scales, may_factor, is_warm)) return;
    c->has_outliers = wm_has_outliers(&c->source, false);
    if (has_certificate(c)) discard_bad_starts(self, c); /* a warm one, or that of coordinate descent */
    else if (!c->has_outliers && (c->max_iter < 0 || c->max_iter >= SAMPLE_STEPS))
        start_from_sample(self, c, may_factor);
    if (is_stopped(c)) return;
    double gap = worst_gap(c);
    for (int attempt = 0; attempt < MOST_ATTEMPTS && !is_stopped(c); attempt++) {
        if (c->has_outliers) wm_run_newton_with_outliers(self, c, wm_lesser(gap, 1), may_factor);
        else wm_run_newton(self, c, wm_lesser(gap, 1), may_factor);
        const double before = gap;
        if (wm_certify_cohort(self, c) || (gap = worst_gap(c)) <= c->tol) break;
        if (attempt > 0 && !(gap < before / 2)) break;
        c->has_outliers = wm_has_outliers(&c->source, true);
    }
    if (worst_gap(c) > c->tol) discard_bad_starts(self, c);
}

static void load_cohort(const lockstep_job *job, size_t first, wm_cohort *c) {
    const wm_lockstep_call *call = job->call;
    const size_t k = c->n_machines;
    const double negative = c->objective.is_coupled ? 0 : -1;
    for (size_t i = 0; i < c->source.count; i++) {
        const size_t row = wm_source_row(&c->source, i);
        for (size_t m = 0; m < k; m++) {
            c->cost[i * k + m] = call->sample_weights[row] * call->costs[2 * (first + m)];
            c->target[i * k + m] = call->targets
                                       ? call->targets[row * call->n_targets + (first + m) % call->n_targets]
                                       : negative;
        }
    }
    for (size_t m = 0; !call->targets && m < k; m++) {
        const ptrdiff_t *start = call->positive_start + (first + m) % call->n_targets;
        for (const ptrdiff_t *row = call->positives + start[0]; row < call->positives + start[1]; row++) {
            const ptrdiff_t i = job->position ? job->position[*row] : *row;
            if (i < 0) continue;
            c->target[(size_t)i * k + m] = 1;
            c->cost[(size_t)i * k + m] = call->sample_weights[*row] * call->costs[2 * (first + m) + 1];
        }
    }
}

static void load_start(const lockstep_job *job, size_t first, wm_cohort *c) {
    const wm_lockstep_call *call = job->call;
    const size_t k = c->n_machines;
    for (size_t i = 0; call->dual && i < c->source.count; i++)
        WM_COPY(c->dual + i * k, call->dual + wm_source_row(&c->source, i) * call->n_machines + first, k);
    wm_make_dual_feasible(c);
    for (size_t j = 0; j + 1 < c->width; j++)
        WM_COPY(c->weights + j * c->stride, call->weights + j * call->n_machines + first, k);
    for (size_t m = 0; c->source.bias > 0 && m < k; m++)
        c->weights[(c->width - 1) * c->stride + m] = call->results[first + m].intercept / c->source.bias;
}

static void store_cohort(const lockstep_job *job, size_t first, const wm_cohort *c) {
    const wm_lockstep_call *call = job->call;
    const size_t k = c->n_machines;
    for (size_t j = 0; j + 1 < c->width; j++)
        for (size_t m = 0; m < k; m++)
            call->weights[j * call->n_machines + first + m] = c->weights[j * c->stride + m];
    for (size_t i = 0; call->dual && i < c->source.count; i++)
        WM_COPY(call->dual + wm_source_row(&c->source, i) * call->n_machines + first, c->dual + i * k, k);
    for (size_t m = 0; m < k; m++) {
        wm_result *result = call->results + first + m;
        *result = c->results[m];
        result->intercept = c->source.bias * c->weights[(c->width - 1) * c->stride + m];
    }
}

/* Whether a resumed cohort has done better than it had: it has converged, or its objectives have fallen. */
static bool improves_on(const wm_cohort *c, const wm_result *earlier) {
    double fall = 0;
    for (size_t m = 0; m < c->n_machines; m++) fall += earlier[m].objective - c->results[m].objective;
    return worst_gap(c) <= c->tol || fall > 0;
}

static bool run_cohort(wm_thread *self, const void *context, wm_turn turn) {
    const lockstep_job *job = context;
    const wm_lockstep_call *call = job->call;
    const size_t first = turn.task * call->n_machines / job->n_cohorts;
    const size_t count = (turn.task + 1) * call->n_machines / job->n_cohorts - first;
    wm_result *results = call->results + first;
    int64_t n_spent = 0;
    for (size_t m = 0; turn.is_resumed && m < count; m++)
        n_spent = results[m].n_iter > n_spent ? results[m].n_iter : n_spent;
    wm_cohort c = {job->source,      call->objective, count,
                   .tol = call->tol, call->tol,       .deadline = turn.deadline};
    c.max_iter = call->max_iter < 0 ? -1 : call->max_iter > n_spent ? call->max_iter - n_spent : 0;
    if (is_tiny(&c))
        c.goal =
            wm_lesser(c.tol, c.objective.is_squared && !c.objective.is_l1 ? SMOOTH_TINY_GOAL : TINY_GOAL);
    wm_allocate_cohort(self, &c);
    load_cohort(job, first, &c);
    const bool is_warm = call->is_warm || turn.is_resumed;
    if (is_warm) load_start(job, first, &c);
    solve_cohort(self, &c, job->may_factor, is_warm, call->dual != NULL);
    if (!turn.is_resumed || improves_on(&c, results)) store_cohort(job, first, &c);
    for (size_t m = 0; m < count; m++) {
        results[m].n_iter = c.results[m].n_iter + n_spent;
        results[m].outcome = results[m].gap <= c.tol ? WM_CONVERGED
                             : is_stopped(&c)        ? c.results[m].outcome
                                                     : WM_STALLED;
    }
    const bool needs_more = c.results->outcome == WM_MAX_TIME && worst_gap(&c) > c.tol;
    wm_report(self, needs_more ? 0 : count, worst_gap(&c));
    return needs_more;
}

/* Leaves the rows without weight out of the job's source. */
static void choose_rows(wm_thread *self, lockstep_job *job) {
    const size_t n_rows = job->call->X.n_rows;
    size_t count = 0;
    for (size_t i = 0; i < n_rows; i++) count += job->call->sample_weights[i] > 0;
    if (count == n_rows) return;
    ptrdiff_t *rows = WM_NEW(self, ptrdiff_t, count), *position = WM_NEW(self, ptrdiff_t, n_rows), next = 0;
    for (size_t i = 0; i < n_rows; i++) {
        position[i] = job->call->sample_weights[i] > 0 ? next : -1;
        if (position[i] >= 0) rows[next++] = (ptrdiff_t)i;
    }
    job->source.rows = rows, job->source.count = count, job->position = position;
}

void wm_solve_in_lockstep(wm_thread *self, const wm_lockstep_call *call) {
    const wm_matrix *X = &call->X;
    const double deadline = wm_clock() + call->seconds;
    lockstep_job job = {.call = call};
    job.source = (wm_row_source){X, NULL, X->n_rows, call->objective.bias, wm_check_rows(self, X)};
    choose_rows(self, &job);

    const size_t k = call->n_machines;
    const double bytes = wm_hessian_bytes(X->n_columns + 1), affordable = wm_hessian_budget(X) / bytes;
    size_t most = call->objective.is_coupled ? k : wm_min(k, MOST_MACHINES);
    job.may_factor = !call->objective.is_l1 &&
                     affordable >= (double)(call->objective.is_coupled ? k : wm_min(k, LEAST_MACHINES));
    /* A few machines are padded to a whole vector. On few, long rows that would be most of the memory. */
    const bool is_mostly_padding =
        k < WM_DENSE_PAD / 2 && !X->row_start &&
        wm_values_per_row(X) * (double)X->n_rows < LONG_ROWS * (double)X->n_columns &&
        X->n_columns > LONG_ROWS * LONG_ROWS;
    if (is_mostly_padding && !call->objective.is_coupled) most = 1;
    if (job.may_factor) most = wm_min(most, (size_t)affordable);
    job.n_cohorts = wm_ceil_div(k, most);
    const bool is_serial = job.may_factor && bytes * (double)most > SIDE_BY_SIDE_BYTES;
    const double cycles = 20 * (double)(job.n_cohorts * X->n_rows) * wm_pass_cycles(X, most);
    wm_take_turns(self, job.n_cohorts, is_serial ? 0 : cycles, deadline, run_cohort, &job);
}
