#include "lockstep/cohort.h"

/* An array of this many bytes is read in no particular order often enough to repay huge pages. */
#define LARGE_ARRAY (4 << 20)
/* The sums that the solvers form stay finite if sum C |x|^2 and sum C t^2 are below this. */
#define LARGEST_SUM 1e280

void *wm_new_array(wm_thread *self, size_t count, size_t size) {
    double *array = wm_alloc(self, count, size);
    if (count * size >= LARGE_ARRAY) wm_use_huge_pages(array, count * size);
    return wm_clear(self, array, wm_ceil_div(count * size, sizeof(double)));
}

void wm_allocate_cohort(wm_thread *self, wm_cohort *c) {
    c->stride = c->n_machines > 1 ? wm_padded(c->n_machines) : 1;
    c->width = c->source.X->n_columns + 1;
    const size_t by_row = wm_row_array_size(c), by_feature = wm_weight_array_size(c);
    c->target = wm_new_array(self, 4 * by_row + 2 * by_feature, sizeof(double));
    c->cost = c->target + by_row;
    c->dual = c->cost + by_row;
    c->scores = c->dual + by_row;
    c->weights = c->scores + by_row;
    c->sum = c->weights + by_feature;
    c->results = WM_ZEROS(self, wm_result, c->n_machines);
    c->goals = WM_ZEROS(self, double, 3 * c->n_machines);
    c->decrement = c->goals + c->n_machines, c->blur = c->decrement + c->n_machines;
    for (size_t m = 0; m < c->n_machines; m++)
        c->goals[m] = c->goal, c->decrement[m] = c->results[m].gap = INFINITY;
}

wm_pass wm_pass_of(const wm_cohort *c, const double *vector) {
    return (wm_pass){
        &c->source, c->n_machines, c->stride, vector, vector ? vector + (c->width - 1) * c->stride : NULL,
        .share = 1};
}

wm_scales wm_measure_scales(wm_thread *self, const wm_cohort *c) {
    const size_t k = c->n_machines;
    double *sums = WM_ZEROS(self, double, k), largest = 0, size = 0, least_cost = INFINITY;
    for (size_t i = 0; i < c->source.count; i++) {
        const double square = c->source.squares[wm_source_row(&c->source, i)];
        for (size_t m = 0, e = i * k; m < k; m++, e++) {
            sums[m] += c->cost[e] * square;
            size = wm_greater(wm_greater(c->cost[e], fabs(c->target[e])), size);
            least_cost = wm_lesser(c->cost[e] > 0 ? c->cost[e] : INFINITY, least_cost);
        }
        largest = wm_greater(square, largest);
    }
    const bool is_faster = k > 1 || c->source.X->dtype != WM_F64;
    wm_scales scales = {0, is_faster && wm_greater(largest, size) < 1e8 && least_cost > 1e-10 &&
                               largest > 1e-10};
    for (size_t m = 0; m < k; m++)
        scales.stiffness = wm_greater(sums[m] / (double)c->source.count, scales.stiffness);
    const double square = largest + c->source.bias * c->source.bias,
                 factor = wm_greater(size, 1) * (double)c->source.count;
    if (!(factor * wm_greater(square, size * size) < LARGEST_SUM)) wm_fail(self, WM_OVERFLOW, 0);
    return scales;
}

void wm_make_dual_feasible(wm_cohort *c) {
    const size_t k = c->n_machines;
    const wm_linear_objective loss = c->objective;
    for (size_t e = 0; !loss.is_coupled && e < c->source.count * k; e++) {
        const double most = loss.is_squared && c->cost[e] > 0 ? INFINITY : wm_bound_toward(c, e, c->dual[e]);
        const double upper = loss.is_regression || c->target[e] > 0 ? most : 0;
        const double lower = loss.is_regression || c->target[e] < 0 ? -most : 0;
        c->dual[e] = wm_lesser(wm_greater(c->dual[e], lower), upper);
    }
    for (size_t first = 0; loss.is_coupled && first < c->source.count * k; first += k) {
        double *dual = c->dual + first, others = 0;
        for (size_t m = 0; m < k; m++)
            others -= dual[m] = c->target[first + m] == 0 ? wm_lesser(dual[m], 0) : 0;
        const double kept = others > c->cost[first] ? c->cost[first] / others : 1;
        for (size_t m = 0; m < k; m++) dual[m] = kept * (c->target[first + m] == 0 ? dual[m] : others);
    }
}

/* How far a coefficient may move either way without reaching zero or its bound. */
static double room_of(const wm_cohort *c, size_t e) {
    const double size = fabs(c->dual[e]);
    return c->objective.is_squared ? size : wm_lesser(size, wm_bound_toward(c, e, c->dual[e]) - size);
}

void wm_balance_dual(wm_cohort *c, size_t m, double wanted) {
    const size_t k = c->n_machines, end = c->source.count * k;
    double excess = -wanted, lost = 0, room = 0;
    for (size_t e = m; e < end; e += k) wm_add_exactly(c->dual[e], &excess, &lost), room += room_of(c, e);
    const double share = (excess + lost) / room;
    for (size_t e = m; fabs(share) < 0.5 && e < end; e += k) c->dual[e] -= share * room_of(c, e);
}

void wm_random_order(uint64_t *state, size_t count, uint32_t *order) {
    for (size_t r = 0; r < count; r++) {
        const size_t other = wm_random_below(state, r + 1);
        if (other < r) order[r] = order[other];
        order[other] = (uint32_t)r;
    }
}

void wm_score_cohort(wm_thread *self, wm_cohort *c) {
    wm_pass pass = wm_pass_of(c, c->weights);
    pass.scores = c->scores;
    wm_run_shared_pass(self, &pass);
}

bool wm_reached_limit(wm_thread *self, wm_cohort *c, int64_t n_iter) {
    wm_checkpoint(self);
    const bool counted_out = c->max_iter >= 0 && n_iter >= c->max_iter;
    if (!counted_out && !wm_is_past(c->deadline)) return false;
    for (size_t m = 0; m < c->n_machines; m++)
        c->results[m].outcome = counted_out ? WM_MAX_ITER : WM_MAX_TIME;
    return true;
}
