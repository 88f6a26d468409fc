/* Dual coordinate descent (Hsieh et al. 2008), for all the machines of a cohort at once.
 *
 * An epoch visits the rows in a pseudo-random order. At each it maximises the dual over that row's b, and
 * adds the change times the row to v. The steps are sequential, but on well-scaled rows few epochs are
 * needed.
 *
 * A bias of 1 beside rows of unit norm would double each step's curvature, and so halve the steps. The
 * intercept is therefore given a smaller feature, and a proximal term that is centred afresh every few rows.
 * The same device serves an intercept that has no penalty at all. */
#include "lockstep/descent.h"
#include "lockstep/loss.h"
#include "lockstep/row_view.h"

/* The square of the intercept's feature is at most this share of a typical row's squared norm. */
#define INTERCEPT_SHARE 0.02
/* Steps are this much longer than the exact maximiser would take, which saves about a tenth of the epochs. */
#define RELAXATION 1.3
#define RECENTRING_ROWS 512
/* Shrinking: a row is left out if each of its b is at a bound, with a residual that is further from the kink
 * than this many times the root mean square of the last epoch's violations. A score moves in proportion to
 * its row's norm, so both are taken per unit of that norm. */
#define SHRINKING_REACH 4
/* All rows are visited again after RECHECK_WORK epochs, or once the error has fallen by RECHECK_FALL. */
#define RECHECK_WORK 8
#define RECHECK_FALL 30
/* The rate of progress is judged only after this many epochs. */
#define LEAST_EPOCHS 6
/* A row is urgent if URGENCY times its violation exceeds the reach of shrinking. If an epoch leaves more than
 * SLOW_GAIN of the error, those rows are swept until their squared violations have fallen to URGENT_FALL of
 * what they were, for at most URGENT_WORK of the epoch's work. */
#define URGENCY 1.5
#define SLOW_GAIN 0.5
#define URGENT_FALL 0.1
#define URGENT_WORK 0.5
/* A run of rows spans about RUN_BYTES of values, unless all rows fit in CACHED_BYTES. */
#define RUN_BYTES 8192
#define MOST_RUN_ROWS 32
#define VISITS_AHEAD 6

/* What a visit needs first, kept in the order of the visits so that the rest can be prefetched. */
typedef struct {
    ptrdiff_t start;
    uint32_t count, position;
} visit;

/* Sums over the rows of one epoch, for each lane. */
enum { GAP, DUAL, LEFT_OUT_DUAL, VIOLATION_SQUARES, MOVED_CURVATURE, LARGEST_VIOLATION, N_EPOCH_SUMS };

typedef struct {
    const wm_cohort *cohort;
    size_t n_lanes;
    real *weights;
    real *records; /* for each row: b, t and C in n_lanes values each, and then its curvature and the root of
                      that */
    size_t record_size;
    visit *active, *visits; /* the rows that shrinking keeps: in the order of X, and in that of this epoch */
    bool *is_left_out;
    uint32_t *position_after; /* for each row of X, 1 + its position in the source, or 0; NULL for all rows */
    size_t run_rows;
    size_t n_active;
    visit *urgent; /* the rows whose violations in the last epoch were beyond the reach of shrinking */
    size_t n_urgent;
    uint64_t random;
    real *buffer;
    /* For each lane: */
    real *intercept, *reach, *scores, *changes, *point, *sums;
    double *dual_sum;
    real *recent_sum; /* the changes in b since the last recentring */
    real intercept_square;
    double intercept_penalty;
} descent_state;

INLINE vreal load_lanes(bool is_single, const real *from) {
    return is_single ? v_splat(*from) : v_load(from);
}

INLINE void store_lanes(bool is_single, real *to, vreal value) {
    if (is_single) *to = value[0];
    else v_store(to, value);
}

INLINE void add_to_lanes(bool is_single, real *to, vreal term) {
    store_lanes(is_single, to, load_lanes(is_single, to) + term);
}

/* Orders the active rows for an epoch. Fetching a row from a random place in memory takes longer than the
 * step on it, so short runs of neighbouring rows stay together. The runs are cut at new places in every
 * epoch. */
static void shuffle_visits(wm_thread *self, descent_state *d) {
    const size_t mark = wm_mark(self), length = d->run_rows, shift = wm_random_below(&d->random, length);
    const size_t n_runs = wm_ceil_div(d->n_active + shift, length);
    uint32_t *runs = WM_NEW(self, uint32_t, n_runs);
    wm_random_order(&d->random, n_runs, runs);
    visit *next = d->visits;
    for (size_t r = 0; r < n_runs; r++) {
        const size_t first = wm_max(runs[r] * length, shift) - shift;
        const size_t count = wm_min((runs[r] + 1) * length - shift, d->n_active) - first;
        for (size_t i = 0; i < count; i++) *next++ = d->active[first + i];
    }
    wm_release(self, mark);
}

static void activate_all(descent_state *d) {
    const wm_row_source *source = &d->cohort->source;
    for (size_t row = 0, n_listed = 0; n_listed < source->count; row++) {
        const uint32_t position = d->position_after ? d->position_after[row] - 1 : (uint32_t)row;
        if (position == UINT32_MAX) continue;
        const row_span span = span_of(source->X, row);
        d->active[n_listed++] = (visit){span.start, (uint32_t)span.count, position};
    }
    d->n_active = source->count;
    WM_SET_ZERO(d->sums + LEFT_OUT_DUAL * d->n_lanes, d->n_lanes);
}

static void shrink_active(descent_state *d) {
    size_t n_kept = 0;
    for (size_t i = 0; i < d->n_active; i++) {
        d->active[n_kept] = d->active[i];
        n_kept += !d->is_left_out[d->active[i].position];
    }
    d->n_active = n_kept;
}

/* The intercept is optimal when intercept / bias^2 = sum(b). Moving the proximal centre to the present
 * intercept moves it by a multiple of the difference. */
static void recentre(descent_state *d) {
    for (size_t m = 0; m < d->n_lanes; m++) {
        d->dual_sum[m] += d->recent_sum[m];
        d->recent_sum[m] = 0;
        d->intercept[m] +=
            (real)(d->intercept_square * (d->dual_sum[m] - d->intercept_penalty * d->intercept[m]));
    }
}

/* Maximises the dual over one row's b, for the vector of lanes that starts at m. Returns the lanes that
 * shrinking must keep, and the row's terms in the dual objective. */
INLINE vmask step_lanes(bool is_single, const descent_state *d, const wm_linear_objective *loss, real *record,
                        size_t m, vreal *value) {
    const size_t n = is_single ? 1 : d->n_lanes;
    const real curvature = record[3 * n];
    const vreal dual = load_lanes(is_single, record + m), target = load_lanes(is_single, record + n + m);
    const vreal scores = load_lanes(is_single, d->scores + m);
    const vreal residual = target - scores, tube = v_splat((real)loss->epsilon);
    const vreal beyond = beyond_kink(loss, curvature * dual + residual, target, tube);
    const double *factors = is_single ? d->cohort->bound_factors : NULL;
    vreal cost = load_lanes(is_single, record + 2 * n + m);
    if (factors) cost *= (real)factors[beyond[0] > 0];
    const vreal next = loss->is_squared ? beyond * (cost / (curvature * cost + (real)0.5))
                                        : within_bounds(loss, beyond * (1 / curvature), cost);
    store_lanes(is_single, record + m, next);
    store_lanes(is_single, d->changes + m, next - dual);

    vreal terms[WM_N_GAP_SUMS];
    gap_terms(loss, target, cost, scores, dual, terms);
    add_to_lanes(is_single, d->sums + GAP * n + m, terms[WM_ROW_GAP]);
    *value = terms[WM_LINEAR] - terms[WM_QUADRATIC] - dual * scores / 2; /* since |v|^2 = sum b x.v */

    const vreal reach = record[3 * n + 1] * load_lanes(is_single, d->reach + m);
    const vreal lead = loss->is_regression ? v_abs(residual) - tube : target * residual;
    const vmask is_idle = v_select(dual == 0, -lead, loss->is_squared ? (vreal){0} : lead) > reach;
    return (cost > 0) & ~(is_idle & (next == dual) & ((dual == 0) | (v_abs(dual) == cost)));
}

/* The same for a coupled loss, on all classes at once. */
static bool step_classes(const descent_state *d, real *record, vreal *value) {
    const size_t n = d->n_lanes, k = d->cohort->n_machines;
    const real *target = record + n, cost = record[2 * n], curvature = record[3 * n];
    vreal terms[WM_N_GAP_SUMS], lowest = v_splat(INFINITY), n_near = {0};
    coupled_gap_terms(target, cost, d->scores, record, k, terms);
    add_to_lanes(false, d->sums + GAP * n, terms[WM_ROW_GAP]);
    *value = terms[WM_LINEAR];
    for (size_t c = 0; c < n; c += LANES) {
        const vreal residual = v_load(target + c) - v_load(d->scores + c), dual = v_load(record + c);
        *value -= dual * v_load(d->scores + c) / 2;
        lowest = v_min(lowest, v_select(is_class(c, k), residual, lowest));
        v_store(d->point + c, dual + residual * (1 / curvature));
        v_store(d->changes + c, dual);
    }
    project_classes(d->point, target, cost, k, record);
    const real near = v_smallest(lowest) + record[3 * n + 1] * d->reach[0];
    for (size_t c = 0; c < n; c += LANES) {
        const vreal t = v_load(target + c), dual = v_load(record + c);
        v_store(d->changes + c, dual - v_load(d->changes + c));
        n_near += v_count(is_class(c, k) & ((t - v_load(d->scores + c) <= near) | (dual < cost * t)));
    }
    return v_sum(n_near) > 1; /* a row with one class in play has nothing to choose */
}

INLINE bool any_lane(bool is_single, vmask mask) {
    return is_single ? mask[0] : v_largest(v_count(mask)) > 0;
}

typedef enum { LEFT_OUT, KEPT, URGENT } row_standing;

INLINE row_standing visit_row(bool is_sparse, bool is_single, const descent_state *d,
                              const wm_linear_objective *loss, row_view row, real *record) {
    const size_t n = is_single ? 1 : d->n_lanes;
    if (is_single) d->scores[0] = single_dot(is_sparse, row, d->weights, 1) + d->intercept[0];
    for (size_t m = 0; !is_single && m < n; m += LANES)
        v_store(d->scores + m, lanes_dot(is_sparse, row, d->weights + m, n) + v_load(d->intercept + m));

    bool is_kept = false, is_urgent = false;
    vreal value;
    if (!is_single && loss->is_coupled) {
        is_kept = step_classes(d, record, &value);
        add_to_lanes(false, d->sums + (is_kept ? DUAL : LEFT_OUT_DUAL) * n, value);
    } else {
        for (size_t m = 0; m < n; m += LANES) {
            is_kept |= any_lane(is_single, step_lanes(is_single, d, loss, record, m, &value));
            store_lanes(is_single, d->point + m, value);
        }
        for (size_t m = 0; m < n; m += LANES)
            add_to_lanes(is_single, d->sums + (is_kept ? DUAL : LEFT_OUT_DUAL) * n + m,
                         load_lanes(is_single, d->point + m));
    }

    for (size_t m = 0; m < n; m += LANES) {
        const vreal change = load_lanes(is_single, d->changes + m), violation = record[3 * n] * v_abs(change);
        if (!any_lane(is_single, change != 0)) continue;
        is_urgent |= any_lane(is_single, violation * (real)URGENCY >
                                             record[3 * n + 1] * load_lanes(is_single, d->reach + m));
        if (is_single) single_add(is_sparse, row, change[0], d->weights);
        else lanes_add(is_sparse, row, change, d->weights + m, n);
        add_to_lanes(is_single, d->intercept + m, d->intercept_square * change);
        add_to_lanes(is_single, d->recent_sum + m, change);
        add_to_lanes(is_single, d->sums + VIOLATION_SQUARES * n + m, violation * violation);
        add_to_lanes(is_single, d->sums + MOVED_CURVATURE * n + m,
                     v_where(change != 0, v_splat(record[3 * n])));
        real *largest = d->sums + LARGEST_VIOLATION * n + m;
        store_lanes(is_single, largest, v_max(load_lanes(is_single, largest), violation));
    }
    return is_urgent ? URGENT : is_kept ? KEPT : LEFT_OUT;
}

/* Returns false if time ran out. */
INLINE bool run_epoch(wm_thread *self, bool is_sparse, bool is_single, descent_state *state) {
    const descent_state d = *state;
    const wm_matrix X = *d.cohort->source.X;
    const wm_linear_objective loss = d.cohort->objective;
    size_t n_urgent = 0;
    for (size_t next = 0; next < d.n_active; next++) {
        if (next % RECENTRING_ROWS == 0) {
            recentre(state);
            wm_checkpoint(self);
            if (wm_is_past(d.cohort->deadline)) return false;
        }
        const visit now = d.visits[next], later = d.visits[wm_min(next + VISITS_AHEAD, d.n_active - 1)];
        prefetch_row(&X, (row_span){later.start, later.count});
        wm_prefetch(d.records + later.position * d.record_size, d.record_size * sizeof(real) - 1);
        const row_view row = view_row(&X, (row_span){now.start, now.count}, d.buffer);
        const row_standing standing =
            visit_row(is_sparse, is_single, &d, &loss, row, d.records + now.position * d.record_size);
        if (standing == URGENT && n_urgent < d.n_active / 8) d.urgent[n_urgent++] = now;
        d.is_left_out[now.position] = standing == LEFT_OUT;
    }
    state->n_urgent = n_urgent;
    return true;
}

static bool dispatch_epoch(wm_thread *self, descent_state *d) {
    shuffle_visits(self, d);
    if (d->cohort->source.X->row_start)
        return d->n_lanes == 1 ? run_epoch(self, true, true, d) : run_epoch(self, true, false, d);
    return d->n_lanes == 1 ? run_epoch(self, false, true, d) : run_epoch(self, false, false, d);
}

/* Returns the worst machine's error in the epoch just run, and sets the reach of the next one. */
static double close_epoch(descent_state *d, bool by_violation) {
    const size_t n = d->n_lanes;
    real *sums = d->sums;
    for (size_t q = 0; d->cohort->objective.is_coupled && q < LARGEST_VIOLATION; q++)
        for (size_t m = 1; m < n; m++) sums[q * n] += sums[q * n + m], sums[q * n + m] = 0;
    double worst = 0;
    for (size_t m = 0; m < d->cohort->n_machines; m++) {
        const double dual = fabs(sums[DUAL * n + m] + sums[LEFT_OUT_DUAL * n + m]), gap = sums[GAP * n + m];
        const double error = by_violation ? sums[LARGEST_VIOLATION * n + m] : gap == 0 ? 0 : gap / dual;
        worst = error > worst || isnan(error) ? error : worst;
        const size_t own = d->cohort->objective.is_coupled ? 0 : m;
        d->reach[m] = (real)(SHRINKING_REACH * sqrt(sums[VIOLATION_SQUARES * n + own] /
                                                    wm_greater(sums[MOVED_CURVATURE * n + own], 1e-300)));
    }
    for (size_t q = 0; q < N_EPOCH_SUMS; q++)
        if (q != LEFT_OUT_DUAL) WM_SET_ZERO(sums + q * n, n);
    return worst;
}

/* Near copies of one row converge far more slowly than the rest, and soon hold most of the error. So the
 * urgent rows are swept on their own, until their violations have fallen or the work nears that of an epoch.
 * Returns the number of visits. */
static size_t sweep_urgent_rows(wm_thread *self, descent_state *d) {
    const size_t mark = wm_mark(self), n = d->n_lanes;
    descent_state few = *d;
    few.run_rows = 1, few.active = d->urgent, few.urgent = WM_NEW(self, visit, d->n_urgent / 8 + 1);
    few.reach = WM_NEW(self, real, n), few.sums = WM_NEW(self, real, N_EPOCH_SUMS * n);
    for (size_t m = 0; m < n; m++) few.reach[m] = INFINITY;
    size_t n_visits = 0;
    for (double first = 0;
         d->n_urgent > 0 && (double)(n_visits + d->n_urgent) < URGENT_WORK * (double)d->n_active;) {
        few.n_active = d->n_urgent;
        WM_SET_ZERO(few.sums, N_EPOCH_SUMS * n);
        if (!dispatch_epoch(self, &few)) break;
        double squares = 0;
        for (size_t m = 0; m < n; m++) squares += few.sums[VIOLATION_SQUARES * n + m];
        if (n_visits == 0) first = squares;
        n_visits += d->n_urgent;
        if (!(squares > URGENT_FALL * first)) break;
    }
    wm_release(self, mark);
    return n_visits;
}

static descent_state start_descent(wm_thread *self, const wm_cohort *c, const wm_descent_plan *plan) {
    const wm_row_source *source = &c->source;
    const size_t k = c->n_machines, n = k > 1 ? wm_round_up(k, LANES) : 1, count = source->count;
    descent_state d = {c, n, .record_size = 3 * n + 2, .n_active = count, .random = (uint64_t)plan->spent};
    d.weights = wm_new_array(self, c->width * n, sizeof(real));
    d.records = wm_new_array(self, count * d.record_size, sizeof(real));
    d.active = WM_NEW(self, visit, 2 * count), d.visits = d.active + count;
    d.is_left_out = WM_NEW(self, bool, count);
    const double row_bytes =
        16 + wm_values_per_row(source->X) * (double)wm_min((size_t)source->X->column_stride, 8);
    d.run_rows = row_bytes * (double)count < CACHED_BYTES
                     ? 1
                     : (size_t)ceil(wm_lesser(RUN_BYTES / row_bytes, MOST_RUN_ROWS));
    d.urgent = WM_NEW(self, visit, count / 8 + 1);
    d.buffer = WM_NEW(self, real, wm_longest_row(self, source, 0, count));
    real **lanes[] = {&d.intercept, &d.reach, &d.scores, &d.changes, &d.point, &d.recent_sum};
    for (size_t q = 0; q < sizeof lanes / sizeof *lanes; q++) *lanes[q] = WM_ZEROS(self, real, n);
    d.sums = WM_ZEROS(self, real, N_EPOCH_SUMS * n);
    d.dual_sum = WM_ZEROS(self, double, n);

    double typical = 0;
    for (size_t i = 0; i < count; i++) typical += source->squares[wm_source_row(source, i)] / (double)count;
    const double full_square = plan->is_intercept_free ? INFINITY : source->bias * source->bias;
    d.intercept_square = (real)wm_lesser(full_square, typical > 0 ? INTERCEPT_SHARE * typical : 1);
    d.intercept_penalty = full_square > 0 ? 1 / full_square : 0;
    for (size_t i = 0; i < count; i++) {
        real *record = d.records + i * d.record_size;
        for (size_t m = 0; m < k; m++) {
            d.dual_sum[m] += record[m] = (real)c->dual[i * k + m];
            record[n + m] = (real)c->target[i * k + m];
            record[2 * n + m] = (real)c->cost[i * k + m];
        }
        /* An empty row may have no curvature at all. Any larger value only shortens its steps. */
        const double curvature = source->squares[wm_source_row(source, i)] + d.intercept_square;
        record[3 * n] = (real)(wm_greater(curvature, 1e-12 * typical + 1e-30) / RELAXATION);
        record[3 * n + 1] = (real)sqrt(record[3 * n]);
    }
    for (size_t j = 0; plan->has_start && j + 1 < c->width; j++)
        for (size_t m = 0; m < k; m++) d.weights[j * n + m] = (real)c->sum[j * c->stride + m];
    for (size_t m = 0; m < k; m++) {
        d.intercept[m] = (real)(source->bias * c->weights[(c->width - 1) * c->stride + m]);
        d.reach[m] = INFINITY;
    }
    if (source->rows) d.position_after = WM_ZEROS(self, uint32_t, source->X->n_rows);
    for (size_t i = 0; source->rows && i < count; i++) d.position_after[source->rows[i]] = (uint32_t)i + 1;
    activate_all(&d);
    return d;
}

static void finish_descent(const descent_state *d, wm_cohort *c) {
    const size_t k = c->n_machines;
    for (size_t j = 0; j + 1 < c->width; j++)
        for (size_t m = 0; m < k; m++) c->weights[j * c->stride + m] = d->weights[j * d->n_lanes + m];
    for (size_t m = 0; c->source.bias > 0 && m < k; m++)
        c->weights[(c->width - 1) * c->stride + m] = d->intercept[m] / c->source.bias;
    for (size_t i = 0; i < c->source.count; i++) {
        const real *record = d->records + i * d->record_size, *bound = record + 2 * d->n_lanes;
        for (size_t m = 0; m < k; m++) /* a b at its bound goes to the bound's value in float64 */
            c->dual[i * k + m] =
                fabs(record[m]) == bound[m] ? copysign(c->cost[i * k + m], record[m]) : record[m];
    }
    wm_make_dual_feasible(c);
    for (size_t m = 0; d->intercept_square > 0 && !c->objective.is_coupled && m < k; m++)
        wm_balance_dual(c, m, d->intercept_penalty * d->intercept[m]);
}

static bool run_descent(wm_thread *self, wm_cohort *c, wm_descent_plan *plan) {
    const size_t mark = wm_mark(self), count = c->source.count;
    descent_state d = start_descent(self, c, plan);
    const double begun = plan->spent;
    /* The error at the last epoch over all rows, and at the last time that the work had doubled. */
    double error = INFINITY, last_error = INFINITY, checked_error = INFINITY, earlier_error = INFINITY,
           earlier_work = 0, checked_work = 0;
    while (!wm_reached_limit(self, c, (int64_t)plan->spent)) {
        const bool is_whole = d.n_active == count;
        plan->spent += wm_greater((double)d.n_active / (double)count, 0.01);
        if (!dispatch_epoch(self, &d)) continue;
        shrink_active(&d);
        error = close_epoch(&d, plan->by_violation);
        wm_report(self, 0, error);
        /* The error was measured while the epoch went on, and is by now about half an epoch's gain lower. */
        const double gain =
            plan->by_violation || isinf(last_error) || isinf(error) ? 1 : wm_lesser(error / last_error, 1);
        last_error = error;
        error *= sqrt(gain);
        if (!(error > plan->goal) || plan->spent > 2 * plan->budget) break;
        if (gain > SLOW_GAIN && plan->spent > 3)
            plan->spent += (double)sweep_urgent_rows(self, &d) / (double)count;
        if (is_whole) checked_error = error, checked_work = plan->spent;
        else if (error * RECHECK_FALL < checked_error || plan->spent > checked_work + RECHECK_WORK)
            activate_all(&d);

        const double work = plan->spent - begun;
        if (work < wm_greater(2 * earlier_work, LEAST_EPOCHS / 2)) continue;
        const double rate = log(earlier_error / error) / (work - earlier_work);
        if (work > plan->budget / 10 &&
            !(rate > 0 && plan->spent + log(error / plan->goal) / rate <= plan->budget))
            break;
        earlier_error = error, earlier_work = work;
    }
    finish_descent(&d, c);
    wm_release(self, mark);
    return error <= plan->goal;
}

const wm_descent_table WM_TABLE(wm_descent) = {run_descent};
