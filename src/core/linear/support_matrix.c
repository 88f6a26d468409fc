/* The support matrix machine (Luo, Xie, Zhang and Li 2015): a linear SVM on matrices, plus t |W|_*.
 *
 * Douglas-Rachford splitting, which is ADMM, takes the two parts in turn. Its state is one matrix
 * V = L + Z / rho, where L has a low rank and Z is a subgradient of t |L|_*. A step is
 *
 *     L = V with its singular values shrunk by t / rho
 *     W = argmin of 1/2 |W|^2 + hinge(W) + rho/2 |W - (2L - V)|^2
 *     V = V + W - L, extrapolated by anderson.c
 *
 * The second line is a linear SVM on the same rows at every step. With Q = rho (2L - V) / (1 + rho), it has
 * the weights W - Q, the targets y - XQ and the cost C / (1 + rho). So the span of the rows is found once,
 * and the Newton solver resumes from its last answer. The first step has rho = 0: the plain SVM.
 *
 * The later steps have nearly the same support vectors. So they solve the SVM on a working set, of those and
 * the rows nearest to the margin, and choose it anew if any other row violates the margin.
 *
 * The steps end on the duality gap between L and the SVM's dual variables: see matrix_bounds.c. */
#include "linear/anderson.h"
#include "linear/matrix_bounds.h"
#include "runtime/select.h"
#include "svd/shrink.h"

/* Every this many steps, rho is set to |Z| / |W|, which balances the two halves of V. That clears the history
 * of the extrapolation, so a change by less than the factor LEAST_CHANGE is not made. */
#define BALANCE_STEPS 3
#define LEAST_CHANGE 1.5
/* Rho stays between 1 / MOST_RHO and MOST_RHO. */
#define MOST_RHO 1e150
/* A path resumes only across a change of t by less than this factor. */
#define MOST_GROWTH 1e3
/* A resumed answer is kept only if its scores span the margin, or this many times sqrt(tol), which is the
 * order of their error. */
#define LEAST_SPAN 10
/* The SVM's tolerance is this share of the remaining error, and at most LOOSEST_TOL. */
#define STEP_ACCURACY 0.1
#define LOOSEST_TOL 0.05
/* The steps aim at this share of tol, which leaves room for the rounding in the certificate. */
#define AIM 0.98
/* Every this many steps the bracket is brought up to date, even if it cannot have closed. */
#define REVIEW_STEPS 10
/* The solver has stalled if the gap has not fallen to the share PROGRESS in PATIENCE steps, nor in the last
 * half of its steps. */
#define PROGRESS 0.9
#define PATIENCE 100
/* Beside a huge value in X, or at a cost far above t, even a tiny difference from W ruins the objective of L.
 * So W is returned in its place once it has been within tol for this many steps, and for half of all steps.
 */
#define FULL_RANK_STEPS 30
/* The SVM is given its rows' dot products if it has at most this many rows per column. */
#define ROWS_PER_COLUMN 2
/* The span of the rows mixes a huge entry into all coordinates, and rounding then loses the others. So a
 * problem that stalls there is solved again on its own columns, if it has at most this many. */
#define WIDEST_SECOND_ATTEMPT 1025
/* The plain SVM only starts the splitting, so it gets this many Newton steps, unless t = 0. A tiny problem
 * solves every SVM exactly, so that a weight of k takes the same steps as k copies of the row. */
#define FIRST_NEWTON_STEPS 8
/* A working set has SPARE_SHARE * (its support vectors + SPARE_ROWS) other rows. That share is multiplied by
 * SPARE_GROWTH whenever they prove too few. A set of more than LARGEST_SET of the rows takes them all. */
#define SPARE_SHARE 0.5
#define SPARE_ROWS 30
#define SPARE_GROWTH 1.5
#define LARGEST_SET 0.7

typedef struct {
    wm_matrix_machine machine;
    size_t size;         /* the entries of a matrix */
    const wm_span *span; /* NULL unless the rows are wide */
    wm_hinge svm;        /* the SVM of a step, on the working set */
    /* For each row of the working set: its position among all rows, and its number in the features. */
    ptrdiff_t *members, *index;
    double *target, *lower, *upper, *svm_coef, *svm_weights, *products;
    bool *is_member;                /* for each row, unless all are */
    double *coef, *scores, *of_low; /* for each row: b, and the scores under W and under L */
    /* Padded matrices: V, L, W and scratch. In L and W, the entry after the matrix is an intercept. */
    double *state, *low, *full, *spare;
    double *values; /* the singular values of L */
    size_t rank;
    double rho, spare_share;
    wm_anderson history;
} splitting;

/* Makes the first `count` members the working set. */
static void adopt_members(wm_thread *self, splitting *at, size_t count) {
    const wm_rows *all = at->span ? &at->span->plane.hinge.rows : &at->machine.hinge->rows;
    for (size_t k = 0; k < count; k++) at->index[k] = wm_row_number(all, (size_t)at->members[k]);
    wm_rows rows = at->svm.rows = wm_chosen(all, at->index, count);
    at->svm.products = NULL;
    if (count > ROWS_PER_COLUMN * rows.width) return;
    rows.width--;
    wm_add_row_products(self, &rows, WM_SET_ZERO(at->products, count * wm_padded(count)));
    at->svm.products = at->products;
}

static void use_every_row(wm_thread *self, splitting *at) {
    const size_t count = at->machine.hinge->rows.count;
    if (at->svm.rows.count == count) return;
    for (size_t i = 0; i < count; i++) at->members[i] = (ptrdiff_t)i;
    adopt_members(self, at, count);
}

/* How far row i is from violating the margin under W. It is negative for a violator. */
static double margin_excess(const splitting *at, size_t i) {
    return at->machine.hinge->target[i] * at->scores[i] - 1;
}

static bool is_needed(const splitting *at, size_t i) {
    return at->coef[i] != 0 || !(margin_excess(at, i) >= 0);
}

/* Chooses the support vectors and the violators, and the other rows nearest to the margin. If those would be
 * most of the rows, or the SVM is in their span, it chooses all. */
static void choose_working_set(wm_thread *self, splitting *at) {
    const size_t mark = wm_mark(self), count = at->machine.hinge->rows.count;
    size_t n_needed = 0;
    for (size_t i = 0; i < count; i++) n_needed += is_needed(at, i);
    const double wanted = (double)n_needed + at->spare_share * ((double)n_needed + SPARE_ROWS);
    if (at->span || wanted > LARGEST_SET * (double)count || count > INT32_MAX) {
        use_every_row(self, at);
        return;
    }
    wm_note_route(self, "support matrix/working set");
    wm_best best = wm_new_best(self, (size_t)wanted);
    for (size_t i = 0; i < count; i++)
        wm_offer(&best, is_needed(at, i) ? INFINITY : (float)-margin_excess(at, i), (int32_t)i);
    wm_trim_best(&best);
    WM_SET_ZERO(at->is_member, count);
    for (size_t k = 0; k < best.n; k++) at->is_member[wm_best_index(&best, k)] = true;
    for (size_t i = 0, k = 0; i < count; i++)
        if (at->is_member[i]) at->members[k++] = (ptrdiff_t)i;
    adopt_members(self, at, best.n);
    wm_release(self, mark);
}

static bool is_violated_outside(const splitting *at) {
    const size_t count = at->machine.hinge->rows.count;
    for (size_t i = 0; at->svm.rows.count < count && i < count; i++)
        if (!at->is_member[i] && !(margin_excess(at, i) >= -at->svm.tol)) return true;
    return false;
}

/* Sets W, b and the scores from the SVM on the working set, which has the weights W - shift. */
static int64_t solve_working_set(wm_thread *self, splitting *at, const double *shift) {
    const wm_hinge *hinge = at->machine.hinge;
    const size_t mark = wm_mark(self), count = at->svm.rows.count;
    const double share = 1 / (1 + at->rho);
    wm_dots(self, at->span ? &hinge->rows : &at->svm.rows, shift, at->target);
    for (size_t k = 0; k < count; k++) {
        const size_t i = (size_t)at->members[k];
        const double bound = share * wm_bound_of(&at->machine, i);
        at->target[k] = hinge->target[i] - at->target[k];
        at->lower[k] = hinge->target[i] > 0 ? 0 : -bound;
        at->upper[k] = hinge->target[i] > 0 ? bound : 0;
        at->svm_coef[k] = share * at->coef[i];
    }
    wm_result result = wm_solve_hinge(self, &at->svm, 1, NULL, at->svm_coef, at->svm_weights);
    const int64_t outcome = result.outcome;
    /* If the intercept is not unique, this takes the middle, so that weights and copies of rows agree. */
    if (hinge->rows.count <= WM_TINY_ROWS)
        wm_certify_step(self, &at->svm, LOOSEST_TOL, at->svm_coef, at->svm_weights, &result);
    for (size_t k = 0; k < count; k++) at->coef[at->members[k]] = at->svm_coef[k] / share;
    if (at->span) wm_leave_span(self, at->span, at->svm_weights, at->full);
    else WM_COPY(at->full, at->svm_weights, hinge->rows.stride);
    wm_add_multiple(at->full, 1, shift, at->size);
    wm_dots(self, &hinge->rows, at->full, at->scores);
    wm_release(self, mark);
    return outcome;
}

/* Sets W, b and the scores. Returns the outcome of the Newton solver. */
static int64_t solve_step(wm_thread *self, splitting *at, double tol) {
    const wm_rows *rows = &at->machine.hinge->rows;
    double *shift = WM_SET_ZERO(at->spare, rows->stride);
    for (size_t j = 0; j < at->size; j++)
        shift[j] = at->rho / (1 + at->rho) * (2 * at->low[j] - at->state[j]);
    at->svm.tol = rows->count <= WM_TINY_ROWS ? WM_TINY_TOL : wm_greater(tol, WM_TINY_TOL);
    at->svm.resume = at->rho > 0;
    if (at->rho == 0) use_every_row(self, at), at->spare_share = SPARE_SHARE;
    else if (at->svm.rows.count == rows->count && rows->count > WM_TINY_ROWS) choose_working_set(self, at);
    const bool only_starts = at->rho == 0 && at->machine.nuclear > 0 && rows->count > WM_TINY_ROWS;
    at->svm.max_iter = only_starts ? FIRST_NEWTON_STEPS : -1;
    for (;; at->spare_share *= SPARE_GROWTH) {
        const int64_t outcome = solve_working_set(self, at, shift);
        if (outcome == WM_UNBOUNDED || outcome == WM_MAX_TIME || !is_violated_outside(at)) return outcome;
        wm_note_route(self, "support matrix/working set too small");
        choose_working_set(self, at);
    }
}

/* Sets L from V. */
static void shrink_state(wm_thread *self, splitting *at) {
    const wm_matrix_machine *machine = &at->machine;
    if (!isfinite(wm_squared_norm(self, at->state, at->size))) wm_fail(self, WM_OVERFLOW, 0);
    at->rank = svd_shrink(self, at->state, machine->height, machine->width, machine->nuclear / at->rho,
                          at->rank, at->values, at->low);
}

/* The rho that suits a subgradient Z of this norm. */
static double balanced_rho(wm_thread *self, const splitting *at, double norm) {
    const double rho = norm / sqrt(wm_squared_norm(self, at->full, at->size));
    return wm_lesser(wm_greater(rho, 1 / MOST_RHO), MOST_RHO);
}

/* Changes rho, and V so that L and Z stay as they are. */
static void change_rho(splitting *at, double rho) {
    const double ratio = at->rho / rho, on_weights = (1 + at->rho) / (1 + rho);
    for (size_t j = 0; j < at->size; j++) at->state[j] = at->low[j] + ratio * (at->state[j] - at->low[j]);
    for (size_t j = 0; j + 1 < at->svm.rows.width; j++) at->svm_weights[j] *= on_weights;
    at->rho = rho;
    at->history.n_steps = 0;
}

static void rebalance(wm_thread *self, splitting *at) {
    for (size_t j = 0; j < at->size; j++) at->spare[j] = at->state[j] - at->low[j];
    const double norm = at->rho * sqrt(wm_squared_norm(self, at->spare, at->size));
    const double rho = balanced_rho(self, at, wm_greater(norm, at->machine.nuclear));
    if (rho > LEAST_CHANGE * at->rho || LEAST_CHANGE * rho < at->rho) change_rho(at, rho);
}

/* Begins the splitting from the plain SVM's W, with Z = 0. */
static void leave_plain_svm(wm_thread *self, splitting *at) {
    WM_COPY(at->state, at->full, at->size);
    WM_COPY(at->low, at->full, at->size);
    const double side = (double)wm_min(at->machine.height, at->machine.width);
    change_rho(at, balanced_rho(self, at, at->machine.nuclear * sqrt(side)));
    shrink_state(self, at);
}

/* Sets the cost and t. Returns whether the steps resume from the last setting's L, Z and b, as they do if
 * those are a solution with L != 0 and t > 0. Otherwise they begin afresh. */
static bool change_setting(wm_thread *self, splitting *at, double cost, double nuclear, bool solved) {
    wm_matrix_machine *machine = &at->machine;
    const double growth = nuclear / machine->nuclear;
    machine->cost = cost, machine->nuclear = nuclear;
    if (solved && at->rho > 0 && at->rank > 0 && growth < MOST_GROWTH && growth > 1 / MOST_GROWTH) {
        wm_note_route(self, "support matrix/resumed");
        at->rho *= growth; /* Z grows with t, and V stays as it is */
        at->history.n_steps = 0;
        return true;
    }
    at->rho = 0;
    WM_SET_ZERO(at->coef, machine->hinge->rows.count);
    return false;
}

/* Whether these weights give all rows nearly one score, so that their ranking depends on the start. */
static bool is_nearly_constant(wm_thread *self, splitting *at, const double *weights) {
    const wm_rows *rows = &at->machine.hinge->rows;
    wm_dots(self, rows, weights, at->of_low);
    double low = INFINITY, high = -INFINITY;
    for (size_t i = 0; i < rows->count; i++)
        low = wm_lesser(at->of_low[i], low), high = wm_greater(at->of_low[i], high);
    return high - low < wm_lesser(LEAST_SPAN * sqrt(at->machine.tol), 1);
}

/* An upper bound on the dual objective of b that needs no SVD: the Lagrangian y.b - <L, X'b> + R(L), where
 * R is the penalty and X'b = (1 + rho) W - rho (2L - V). */
static double lagrangian(wm_thread *self, const splitting *at) {
    const wm_dense_table *dense = wm_dense(self);
    const wm_hinge *hinge = at->machine.hinge;
    const double square = dense->dot(at->low, at->low, at->size);
    const double along = (1 + at->rho) * dense->dot(at->low, at->full, at->size) -
                         at->rho * (2 * square - dense->dot(at->low, at->state, at->size));
    return dense->dot(hinge->target, at->coef, hinge->rows.count) - along + square / 2 +
           at->machine.nuclear * wm_compensated_sum(at->values, at->rank);
}

/* L takes the intercept with which its scores equal those of W on average over the support vectors. */
static void offer_low_rank(wm_thread *self, splitting *at, wm_bracket *bracket) {
    const wm_hinge *hinge = at->machine.hinge;
    const size_t count = hinge->rows.count;
    double *of_low = at->of_low, difference = 0, total = 0;
    at->low[at->size] = 0;
    wm_dots(self, &hinge->rows, at->low, of_low);
    for (size_t i = 0; i < count; i++) {
        difference += fabs(at->coef[i]) * (at->scores[i] - of_low[i]);
        total += fabs(at->coef[i]);
    }
    const double intercept = at->low[at->size] = total > 0 ? difference / total : at->full[at->size];
    for (size_t i = 0; i < count; i++) of_low[i] += intercept;
    wm_offer_primal(self, &at->machine, at->low, of_low, wm_compensated_sum(at->values, at->rank), bracket);
}

static void offer_full_rank(wm_thread *self, splitting *at, wm_bracket *bracket) {
    wm_offer_primal(self, &at->machine, at->full, at->scores, wm_nuclear_norm(self, &at->machine, at->full),
                    bracket);
}

/* Takes steps until `best` is closed, or a limit is reached. */
static wm_result close_bracket(wm_thread *self, splitting *at, wm_bracket *best) {
    const wm_matrix_machine *machine = &at->machine;
    const double goal = AIM * machine->tol;
    wm_bracket any_rank = wm_new_bracket(self, machine);
    wm_result result = {.outcome = machine->hinge->max_iter == 0 ? WM_MAX_ITER : WM_CONVERGED};
    double error = machine->nuclear > 0 ? 1 : goal, least_gap = INFINITY;
    for (int64_t step = 1, last_progress = 0, last_open = 0; result.outcome == WM_CONVERGED; step++) {
        const int64_t inner = solve_step(self, at, wm_lesser(STEP_ACCURACY * error, LOOSEST_TOL));
        result.n_iter = step;
        if (inner == WM_UNBOUNDED) result.outcome = WM_UNBOUNDED;
        else if (step == machine->hinge->max_iter) result.outcome = WM_MAX_ITER;
        else if (wm_is_past(machine->hinge->deadline)) result.outcome = WM_MAX_TIME;
        else if (step > PATIENCE + last_progress && step > 2 * last_progress) result.outcome = WM_STALLED;
        const bool plain = at->rho == 0;
        const bool review = plain || step % REVIEW_STEPS == 0 || result.outcome != WM_CONVERGED;

        double promised = 1; /* a lower bound on the gap that this step's b could give */
        if (!plain) {
            offer_low_rank(self, at, best);
            promised = wm_relative_gap(best->primal, lagrangian(self, at));
        }
        if (review) offer_full_rank(self, at, machine->nuclear > 0 ? &any_rank : best);
        if (review || promised <= goal) wm_offer_dual(self, machine, at->coef, best);
        const double gap = wm_relative_gap(best->primal, best->dual);
        const double any_gap = wm_relative_gap(wm_lesser(best->primal, any_rank.primal), best->dual);
        wm_report(self, 0, gap);
        if (gap <= goal) return result;
        if (any_gap > goal) last_open = step;
        if (step >= FULL_RANK_STEPS + last_open && step >= 2 * last_open) break;
        if (any_gap < PROGRESS * least_gap) least_gap = any_gap, last_progress = step;

        if (machine->nuclear == 0) {
            /* The plain SVM is the whole problem, so all that can help is to solve it more tightly. */
            if (at->svm.tol <= WM_TINY_TOL && result.outcome == WM_CONVERGED) result.outcome = WM_STALLED;
            error *= STEP_ACCURACY;
        } else if (plain) {
            leave_plain_svm(self, at);
        } else {
            double *residual = WM_SET_ZERO(at->spare, machine->hinge->rows.stride);
            for (size_t j = 0; j < at->size; j++) residual[j] = at->full[j] - at->low[j];
            error = wm_lesser(any_gap, sqrt(wm_squared_norm(self, residual, at->size) /
                                            wm_squared_norm(self, at->state, at->size)));
            wm_anderson_step(self, &at->history, residual, at->state);
            shrink_state(self, at);
            if (step % BALANCE_STEPS == 0) rebalance(self, at);
        }
    }
    if (any_rank.primal <= best->primal) {
        wm_note_route(self, "support matrix/full rank");
        best->weights = any_rank.weights;
    }
    return result;
}

static splitting new_splitting(wm_thread *self, const wm_support_matrix_call *call, const wm_plane *plane,
                               const wm_span *span) {
    const wm_hinge *hinge = &plane->hinge;
    const size_t count = hinge->rows.count, size = hinge->rows.width - 1, stride = hinge->rows.stride;
    double *matrices = wm_new_zeros(self, 4 * stride);
    splitting at = {.machine = {hinge, call->height, size / call->height, .tol = hinge->tol},
                    .size = size,
                    .span = span,
                    .svm = span ? span->plane.hinge : *hinge,
                    .target = WM_NEW(self, double, count),
                    .lower = WM_NEW(self, double, count),
                    .upper = WM_NEW(self, double, count),
                    .members = WM_NEW(self, ptrdiff_t, count),
                    .index = WM_NEW(self, ptrdiff_t, count),
                    .is_member = WM_NEW(self, bool, count),
                    .svm_coef = wm_new_zeros(self, count),
                    .scores = WM_NEW(self, double, count),
                    .of_low = WM_NEW(self, double, count),
                    .svm_weights = wm_new_zeros(self, stride),
                    .coef = wm_new_zeros(self, count),
                    .state = matrices,
                    .low = matrices + stride,
                    .full = matrices + 2 * stride,
                    .spare = matrices + 3 * stride,
                    .values = WM_NEW(self, double, call->height),
                    .history = wm_new_anderson(self, size)};
    at.svm.target = at.target, at.svm.lower = at.lower, at.svm.upper = at.upper;
    at.svm.rows.count = 0; /* there is no working set yet */
    const size_t most = wm_min(count, ROWS_PER_COLUMN * at.svm.rows.width);
    at.products = WM_NEW(self, double, most *wm_padded(most));
    return at;
}

/* Returns whether any setting stalled. A second attempt replaces only the answers whose gap it lowers. */
static bool solve_settings(wm_thread *self, const wm_support_matrix_call *call,
                           const wm_linear_problem *loaded, const wm_span *span, bool is_second) {
    const wm_answers *answers = &loaded->answers;
    const size_t count = loaded->originals.count, stride = loaded->plane.hinge.rows.stride;
    splitting at = new_splitting(self, call, &loaded->plane, span);
    const size_t mark = wm_mark(self);
    bool solved = false, stalled = false;
    for (size_t s = 0; s < call->n_settings; s++, wm_release(self, mark)) {
        if (is_second && answers->results[s].outcome != WM_STALLED) continue;
        wm_bracket best;
        wm_result result;
        for (bool is_done = false; !is_done; solved = false) {
            const bool is_resumed = change_setting(self, &at, call->costs[s], call->nuclear[s], solved);
            best = wm_new_bracket(self, &at.machine);
            result = close_bracket(self, &at, &best);
            is_done = !is_resumed || !is_nearly_constant(self, &at, best.weights);
        }
        wm_certify_matrix_machine(self, &at.machine, loaded, &best, &result);
        solved = result.outcome == WM_CONVERGED, stalled |= result.outcome == WM_STALLED;
        if (is_second && !(result.gap < answers->results[s].gap)) continue;
        answers->results[s] = result;
        WM_COPY(answers->dual + s * count, best.coef, count);
        WM_COPY(answers->weights + s * stride, best.weights, stride);
    }
    return stalled;
}

static void solve_matrix_machine(wm_thread *self, const wm_linear_job *job, size_t problem, wm_plane plane) {
    const wm_support_matrix_call *call = job->call;
    plane.n_costs = call->n_settings;
    wm_linear_problem loaded;
    wm_load_problem(self, job, plane, &loaded);
    const bool has_rows = plane.hinge.rows.count > 0, wide = has_rows && wm_is_wide(&plane);
    wm_span span;
    if (!has_rows || wm_is_past(plane.hinge.deadline) || (wide && !wm_enter_span(self, &plane, &span)))
        wm_answer_with_zeros(&plane, &loaded.answers);
    else if (solve_settings(self, call, &loaded, wide ? &span : NULL, false) && wide &&
             plane.hinge.rows.width <= WIDEST_SECOND_ATTEMPT) {
        wm_note_route(self, "support matrix/again outside the span");
        solve_settings(self, call, &loaded, NULL, true);
    }
    wm_store_answers(job->batch, problem, &loaded);
}

void wm_solve_support_matrix(wm_thread *self, const wm_support_matrix_call *call) {
    wm_run_linear_job(self, (wm_linear_job){&call->batch, .needs_features = true,
                                            .solve = solve_matrix_machine, .call = call});
}
