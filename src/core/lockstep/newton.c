/* A semismooth Newton augmented Lagrangian method, in which the machines of a cohort step together.
 *
 * Each stage is a proximal step on the dual, from a centre c. In the primal it leaves a smooth, piecewise
 * quadratic loss, whose slope in row i is the dual coefficient
 *
 *     b = clip(unclipped),   unclipped = kept c + stiffness C (t - Xv),   gradient = v - X'b
 *
 * with kept = 1 for a plain loss, and 1 - stiffness / 2 for a squared one. Newton's method minimises that.
 * Then c = b, and the stiffness grows. A squared loss is itself the smooth loss of stiffness 2, so it needs a
 * single stage, unless C |x|^2 is so large that the steps would be short.
 *
 * A step updates `unclipped` instead of recomputing it from the scores, so that the stiffness does not
 * magnify their rounding. Every step makes two passes over the rows, for X direction and for X'b. */
#include "lockstep/newton.h"

#include "dense/line_search.h"
#include "lockstep/certificate.h"

/* At first, stiffness <= FIRST_CURVATURE / (C x^2), for a typical cost C and a typical entry x of X. */
#define FIRST_CURVATURE 3
/* For the L1 penalty with fewer rows than features, stiffness <= FIRST_WIDE_L1_PULL / (C |x|). Its steps are
 * short unless the loss is that much softer. */
#define FIRST_WIDE_L1_PULL 0.15
#define SAMPLED_ROWS 15
/* The factor on the stiffness after a stage. The factor itself grows while stages take a single step and
 * leave over PLATEAU of the squared violation. No stiffening follows a stage that left under BRISK_FALL of
 * it. */
#define PLATEAU 0.8
#define BRISK_FALL 0.03
#define STIFFENING 4.0
#define MOST_STIFFENING 1e16
/* Beyond this stiffness, rounding the scores changes a plain loss's b by more than a thousandth of C. */
#define MOST_STIFFNESS 1e13
/* A stage ends once a step lowers the objective by less than this share of the proximal term. */
#define STAGE_SHARE 0.15
/* The shares of the goal that the whole gap must meet, and that the rows' part may take. */
#define GOAL_SHARE 0.8
#define ROWS_SHARE 0.5
/* A step is idle if it neither halves the penalty's part of the gap nor gains this share of the goal. A
 * machine stops after PATIENCE idle steps, or stages that do not halve the rows' part once it is tiny. */
#define IDLE_GAIN 1e-5
#define PATIENCE 6
#define CLOSING_STEPS 2 /* the last of those idle steps: see is_closing */
/* After an idle step, or one shorter than this, a singular Hessian is treated the other way: see is_damped.
 */
#define TINY_STEP 1e-6
/* Beside outliers, an updated score is replaced by a fresh one if its terms are MOST_CANCELLATION times its
 * size, or if the two differ by MOST_DRIFT of that. */
#define MOST_CANCELLATION 1e4
#define MOST_DRIFT 1e-7
#define MOST_STAGES 200
#define MOST_STEPS(width) (400 + 4 * wm_min(width, 2000))

typedef struct {
    double stiffening;
    double fall, decrement; /* of the objective in the last step: as it was, and as the direction predicted */
    double open_decrement;  /* that of the last step that was not a closing one */
    double violation;       /* at the end of the last stage */
    double least_rows, least_penalty;
    int n_stages, n_idle_stages, n_stage_steps, n_idle_steps;
} progress;

double wm_share_of_rows(const wm_newton_run *run, size_t q) {
    const wm_cohort *c = run->cohort;
    double count = 0;
    for (size_t m = 0; m < (c->objective.is_coupled ? 1 : c->n_machines); m++)
        count += run->sums[q * c->n_machines + m];
    return wm_lesser(count / (double)c->source.count, 1);
}

double wm_typical_entry(wm_thread *self, const wm_row_source *source) {
    const size_t mark = wm_mark(self);
    double *buffer = WM_NEW(self, double, source->X->n_columns), means[SAMPLED_ROWS];
    for (size_t r = 0; r < SAMPLED_ROWS; r++) {
        const wm_entries row = wm_source_passes(self)->read(source, r * source->count / SAMPLED_ROWS, buffer);
        means[r] = wm_geometric_mean(row.values, wm_min(row.count, 64));
    }
    wm_release(self, mark);
    return wm_geometric_mean(means, SAMPLED_ROWS);
}

static double most_stiffness(const wm_cohort *c) { return c->objective.is_squared ? 2 : INFINITY; }

static void choose_first_stiffness(wm_thread *self, wm_newton_run *run, double accuracy) {
    const wm_cohort *c = run->cohort;
    const size_t k = c->n_machines, mark = wm_mark(self),
                 n_sampled = wm_min(c->source.count, 8 * SAMPLED_ROWS);
    const double entry = wm_typical_entry(self, &c->source);
    double *costs = WM_NEW(self, double, 2 * n_sampled), *targets = costs + n_sampled;
    for (size_t m = 0; m < k; m++) {
        for (size_t r = 0; r < n_sampled; r++) {
            const size_t e = r * c->source.count / n_sampled * k + (c->objective.is_coupled ? 0 : m);
            costs[r] = c->cost[e], targets[r] = c->target[e] - c->scores[e];
        }
        /* A plain loss is first smoothed over the size of the residuals, or over the margin. */
        const double width = c->objective.is_regression ? wm_geometric_mean(targets, n_sampled) : 1;
        const double cost = wm_geometric_mean(costs, n_sampled);
        run->typical_curvature[m] = cost * entry * entry;
        const double scale = c->objective.is_l1 ? entry : entry * entry;
        const double first =
            c->objective.is_l1 && c->width > c->source.count ? FIRST_WIDE_L1_PULL : FIRST_CURVATURE;
        double stiffness = c->objective.is_squared ? 2 : 1 / width;
        stiffness = wm_lesser(stiffness, first / scale / cost) / sqrt(wm_greater(accuracy, 1e-4));
        run->given[WM_STIFFNESS * k + m] = wm_lesser(wm_greater(stiffness, 1e-300), most_stiffness(c));
    }
    wm_release(self, mark);
}

/* Takes the steps and restarts in run->given, and brings X'b up to date. Adding only the changes in b reads
 * fewer rows, but accumulates rounding errors, so a stage begins with the whole sum. */
static void advance_cohort(wm_thread *self, wm_newton_run *run, bool is_afresh) {
    wm_cohort *c = run->cohort;
    wm_lanes(self)->advance(self, &run->rows, run->given, run->sums);
    wm_pass pass = wm_pass_of(c, NULL);
    pass.sum = c->sum;
    if (is_afresh || c->objective.is_squared) {
        pass.factors = c->dual;
        if (c->objective.is_squared) pass.share = wm_share_of_rows(run, WM_N_FREE);
        wm_clear(self, c->sum, wm_weight_array_size(c));
    } else {
        pass.factors = run->rows.change, pass.share = wm_share_of_rows(run, WM_N_MOVED);
    }
    wm_run_shared_pass(self, &pass);
}

/* Sets each machine's step to the minimum along its direction. The L1 penalty is replaced by the chord
 * between the steps 0 and 1, which lies above it. */
static void search_lines(wm_thread *self, wm_newton_run *run) {
    const wm_cohort *c = run->cohort;
    const size_t k = c->n_machines, mark = wm_mark(self);
    double *steps = run->given + WM_STEP * k, *bends = WM_ZEROS(self, double, 3 * k), *sums = bends + k;
    wm_line_search *searches = WM_NEW(self, wm_line_search, k);
    bool *is_open = WM_NEW(self, bool, k), any_open = false;
    if (!c->objective.is_l1) wm_lanes(self)->dots(self, c, run->direction, run->direction, bends);
    for (size_t m = 0; m < k; m++) {
        any_open |= is_open[m] = run->is_running[m] && run->slope[m] < 0;
        searches[m] = wm_start_search(run->slope[m], c->objective.is_l1 || run->is_closing[m] ? 1 : INFINITY);
        steps[m] = is_open[m];
    }
    while (any_open) {
        wm_lanes(self)->probe(self, &run->rows, run->given, sums);
        any_open = false;
        for (size_t m = 0; m < k; m++) {
            if (!is_open[m]) continue;
            const double slope = run->slope[m] + steps[m] * bends[m] - sums[m];
            if (isnan(slope)) wm_fail(self, WM_OVERFLOW, 0);
            any_open |= is_open[m] = wm_refine_step(searches + m, slope, bends[m] + sums[k + m]);
            steps[m] = searches[m].step;
        }
    }
    wm_release(self, mark);
}

/* An outlier's score can come back from 1e30 to the margin, and adding up its changes then leaves only their
 * rounding. So where the step would leave a wrong score, this takes it at once, from the new weights. */
static void correct_scores(wm_thread *self, wm_newton_run *run) {
    const wm_cohort *c = run->cohort;
    const size_t k = c->n_machines, mark = wm_mark(self);
    wm_pass pass = wm_pass_of(c, c->weights);
    pass.scores = WM_NEW(self, double, wm_row_array_size(c));
    wm_run_shared_pass(self, &pass);
    for (size_t e = 0; e < c->source.count * k; e++) {
        const double fresh = pass.scores[e], stiffness = run->given[WM_STIFFNESS * k + e % k];
        const double move = run->given[WM_STEP * k + e % k] * run->rows.change[e];
        const double size = fabs(fresh) + fabs(c->target[e]);
        if (fabs(c->scores[e]) + fabs(move) <= MOST_CANCELLATION * size &&
            fabs(c->scores[e] + move - fresh) <= MOST_DRIFT * size)
            continue;
        const double kept = c->objective.is_squared ? 1 - stiffness / 2 : 1;
        run->rows.unclipped[e] = kept * run->rows.centre[e] + stiffness * c->cost[e] * (c->target[e] - fresh);
        c->scores[e] = fresh, run->rows.change[e] = 0;
    }
    wm_release(self, mark);
}

static void take_newton_step(wm_thread *self, wm_newton_run *run, progress *machines) {
    wm_cohort *c = run->cohort;
    const size_t k = c->n_machines;
    const double *steps = run->given + WM_STEP * k;
    (c->objective.is_l1 ? wm_find_lasso_direction : wm_find_newton_direction)(self, run);
    wm_pass pass = wm_pass_of(c, run->direction);
    pass.scores = run->rows.change;
    wm_run_shared_pass(self, &pass);
    WM_SET_ZERO(run->given + WM_RESTART * k, k);
    search_lines(self, run);
    wm_lanes(self)->combine(self, c, NULL, c->weights, steps, run->direction, c->weights);
    if (c->has_outliers) correct_scores(self, run);
    bool is_afresh = c->has_outliers;
    for (size_t m = 0; m < k; m++) {
        if (!run->is_running[m]) continue;
        machines[m].decrement = fabs(run->slope[m]);
        machines[m].fall = machines[m].decrement * wm_greater(steps[m], 1);
        if (!run->is_closing[m]) machines[m].open_decrement = machines[m].decrement;
        machines[m].n_stage_steps++;
        c->results[m].n_iter++;
        is_afresh |= run->is_careful[m];
    }
    advance_cohort(self, run, is_afresh);
}

/* Decides what machine m does next: stop, take another step, or begin a stage. Returns true for the last. */
static bool review_machine(wm_newton_run *run, size_t m, wm_gap gap, progress *p) {
    wm_cohort *c = run->cohort;
    const size_t k = c->n_machines;
    double *stiffness = run->given + WM_STIFFNESS * k + m;
    const double proximal = run->sums[WM_PROXIMAL * k + m], step = run->given[WM_STEP * k + m];
    /* While the stiffness is tiny, the stage's objective is far below the true one. */
    const double size = wm_lesser(wm_greater(fabs(run->sums[WM_LINEAR * k + m]), proximal), gap.primal);
    const double worthwhile = IDLE_GAIN * wm_greater(c->goals[m], 1e-25) * size;
    const bool is_idle =
        p->n_stage_steps > 0 && !(gap.penalty < p->least_penalty / 2) && !(step * p->decrement > worthwhile);
    run->is_damped[m] = p->n_stage_steps > 0 && run->is_damped[m] != (is_idle || step < TINY_STEP);
    p->n_idle_steps = is_idle ? p->n_idle_steps + 1 : 0;
    run->is_damped[m] |= run->is_closing[m] = p->n_idle_steps >= PATIENCE - CLOSING_STEPS;
    p->least_penalty = wm_lesser(gap.penalty, p->least_penalty);
    run->is_careful[m] = is_idle || (run->is_careful[m] && !(p->fall > c->goals[m] * gap.primal));
    const bool is_stuck = p->n_idle_steps >= PATIENCE || (size_t)p->n_stage_steps > MOST_STEPS(c->width);
    const bool is_final = *stiffness == most_stiffness(c);
    const bool wants_stage = !is_final && gap.rows > ROWS_SHARE * c->goals[m] &&
                             p->n_idle_stages < PATIENCE && p->n_stages < MOST_STAGES;
    /* If the certificate has refuted the gap before, it will need a step's decrement. */
    const bool is_doubted = c->results[m].gap < INFINITY && isinf(p->decrement);
    if ((gap.rows + gap.penalty <= GOAL_SHARE * c->goals[m] && !is_doubted) || (!wants_stage && is_stuck)) {
        run->is_running[m] = false;
        c->decrement[m] = wm_greater(p->decrement, p->open_decrement);
        c->blur[m] = *stiffness * (c->objective.is_coupled ? 1 : c->objective.epsilon);
        return false;
    }
    const bool is_solved = is_stuck || p->fall < STAGE_SHARE * proximal ||
                           gap.penalty * gap.primal < STAGE_SHARE * STAGE_SHARE * proximal;
    if (!wants_stage || p->n_stage_steps == 0 || !is_solved) return false;

    const bool is_at_limit = run->sums[WM_N_FREE * k + m] > 0 && *stiffness * sqrt(proximal) > MOST_STIFFNESS;
    const bool is_futile = !(gap.rows < p->least_rows / 2) && (gap.rows < 1e-11 || is_at_limit);
    p->n_idle_stages = is_futile ? p->n_idle_stages + 1 : 0;
    p->least_rows = wm_lesser(gap.rows, p->least_rows);
    const double violation = proximal / *stiffness; /* sum C (b - centre)^2 / (stiffness C)^2 */
    const bool is_too_soft = p->n_stage_steps == 1 && gap.rows > 0.5 && violation > PLATEAU * p->violation;
    /* At the factor primal / proximal, the dual coefficients would reach their bounds in a single stage. */
    const double ample = wm_lesser(gap.primal / proximal, MOST_STIFFENING);
    p->stiffening = wm_greater(is_too_soft ? wm_lesser(STIFFENING * p->stiffening, ample) : 0, STIFFENING);
    if (!(violation < BRISK_FALL * p->violation) || p->n_stages == 0)
        *stiffness = wm_lesser(*stiffness * p->stiffening, most_stiffness(c));
    p->violation = violation;
    p->n_stages++;
    p->n_stage_steps = p->n_idle_steps = 0;
    p->least_penalty = p->fall = INFINITY;
    run->is_careful[m] = run->is_closing[m] = false;
    return true;
}

static wm_newton_run start_run(wm_thread *self, wm_cohort *c) {
    const size_t k = c->n_machines, size = wm_row_array_size(c);
    double *rows = wm_new_array(self, 4 * size + wm_weight_array_size(c), sizeof(double));
    wm_newton_run run = {
        c, {c, rows, rows + size, rows + 2 * size, rows + 3 * size}, .direction = rows + 4 * size};
    run.given = WM_ZEROS(self, double, (WM_N_GIVEN + WM_N_STEP_SUMS + 3) * k);
    run.sums = run.given + WM_N_GIVEN * k;
    run.slope = run.sums + WM_N_STEP_SUMS * k, run.typical_curvature = run.slope + k;
    run.plain_cycles = run.typical_curvature + k;
    run.is_running = WM_ZEROS(self, bool, 4 * k);
    run.is_careful = run.is_running + k, run.is_damped = run.is_careful + k;
    run.is_closing = run.is_damped + k;
    return run;
}

/* The stages do not lower the objective steadily. So each machine's best weights are kept, in case it does
 * not converge. With `is_end`, they replace its weights unless those are as good to within the goal. */
static void track_best(wm_thread *self, wm_cohort *c, const wm_gap *gaps, double *best, double *objectives,
                       bool is_end) {
    const size_t k = c->n_machines, mark = wm_mark(self);
    double *taken = WM_NEW(self, double, 2 * k), *kept = taken + k, n_taken = 0;
    for (size_t m = 0; m < k; m++) {
        const bool is_better = gaps[m].primal < objectives[m];
        n_taken += taken[m] = is_end ? objectives[m] < (1 - c->tol) * gaps[m].primal : is_better;
        kept[m] = !taken[m];
        if (is_better) objectives[m] = gaps[m].primal;
    }
    double *to = is_end ? c->weights : best;
    if (n_taken > 0) wm_lanes(self)->combine(self, c, taken, is_end ? best : c->weights, kept, to, to);
    wm_release(self, mark);
}

void wm_follow_scores(wm_thread *self, wm_cohort *c) {
    const size_t k = c->n_machines, mark = wm_mark(self);
    const wm_newton_run run = start_run(self, c);
    for (size_t m = 0; m < k; m++) run.given[WM_RESTART * k + m] = 1, run.given[WM_STIFFNESS * k + m] = 2;
    wm_lanes(self)->advance(self, &run.rows, run.given, run.sums);
    wm_release(self, mark);
}

void wm_run_newton(wm_thread *self, wm_cohort *c, double accuracy, bool may_factor) {
    const size_t k = c->n_machines, mark = wm_mark(self);
    wm_newton_run run = start_run(self, c);
    progress *machines = WM_NEW(self, progress, k);
    wm_gap *gaps = WM_NEW(self, wm_gap, k);
    double *best = wm_new_array(self, wm_weight_array_size(c), sizeof(double));
    double *best_objectives = WM_NEW(self, double, k);
    if (may_factor && !c->objective.is_l1) wm_allocate_hessians(self, &run);
    choose_first_stiffness(self, &run, accuracy);
    for (size_t m = 0; m < k; m++) {
        machines[m] =
            (progress){STIFFENING, INFINITY, INFINITY, INFINITY, INFINITY, INFINITY, INFINITY, 0, 0, 0, 0};
        best_objectives[m] = INFINITY;
        run.given[WM_RESTART * k + m] = 1;
        run.is_running[m] = !(c->results[m].gap <= c->goals[m]);
        if (run.is_running[m]) c->decrement[m] = INFINITY;
        else run.given[WM_STIFFNESS * k + m] = 0; /* which leaves its dual as it is */
    }
    for (bool restarts = true;;) {
        if (restarts) {
            WM_SET_ZERO(run.given + WM_STEP * k, k);
            advance_cohort(self, &run, true);
        }
        wm_find_gaps(self, c, run.sums, gaps);
        if (!restarts || isinf(*best_objectives)) track_best(self, c, gaps, best, best_objectives, false);
        int64_t n_iter = 0;
        double worst = -1;
        const bool has_restarted = restarts;
        restarts = false;
        for (size_t m = 0; m < k; m++) {
            const bool has_moved = !has_restarted || run.given[WM_RESTART * k + m] != 0;
            const bool begins_stage =
                run.is_running[m] && has_moved && review_machine(&run, m, gaps[m], machines + m);
            restarts |= (run.given[WM_RESTART * k + m] = begins_stage) != 0;
            if (!run.is_running[m]) continue;
            worst = wm_greater(gaps[m].rows + gaps[m].penalty, worst);
            n_iter = c->results[m].n_iter > n_iter ? c->results[m].n_iter : n_iter;
        }
        if (worst < 0 || wm_reached_limit(self, c, n_iter)) break;
        wm_report(self, 0, wm_lesser(worst, 1));
        if (restarts) continue;
        take_newton_step(self, &run, machines);
    }
    track_best(self, c, gaps, best, best_objectives, true);
    wm_release(self, mark);
}
