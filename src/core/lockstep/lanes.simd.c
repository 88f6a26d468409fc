/* Loops over a cohort's row arrays and weight arrays.
 *
 * An array is read as one flat run of vectors, whatever the number of machines. The machine of each lane then
 * repeats with a period: the least common multiple of the array's stride and WM_DENSE_PAD. Values that are
 * given or summed for each machine are spread out to that period. */
#include "lockstep/loss.h"

/* The entries first .. end - 1 of the arrays. Quantity q of the lane at place p of the period is entry
 * q * period + p of `given` or of `sums`. */
typedef struct {
    size_t first, end, period;
    const double *given;
    double *sums;
    const void *arrays;
    const wm_cohort *cohort;
} lane_range;

#define FOR_VECTORS(s) \
    for (size_t e = s.first, p = 0; e < s.end; e += LANES, p = p + LANES < s.period ? p + LANES : 0)

INLINE vreal given_at(lane_range s, size_t q, size_t p) { return v_load(s.given + q * s.period + p); }

INLINE void add_sums(lane_range s, size_t p, const vreal *terms, size_t n_terms) {
    UNROLLED_FOR (size_t q = 0; q < n_terms; q++)
        v_store(s.sums + q * s.period + p, v_load(s.sums + q * s.period + p) + terms[q]);
}

typedef struct {
    void (*loop)(wm_thread *self, lane_range s);
    bool by_row;
    double entry_cycles;
    size_t n_given, n_sums;
} lane_loop;

typedef struct {
    lane_loop kind;
    lane_range whole;
    size_t stride;
} lane_job;

static void run_lane_range(wm_thread *self, const void *context, size_t first, size_t count, double *sums) {
    const lane_job *job = context;
    lane_range s = job->whole;
    s.first = first * job->stride, s.end = (first + count) * job->stride, s.sums = sums;
    job->kind.loop(self, s);
}

static void run_lanes(wm_thread *self, const wm_cohort *c, lane_loop kind, const void *arrays,
                      const double *given, double *sums) {
    const size_t mark = wm_mark(self), k = c->n_machines, stride = kind.by_row ? k : c->stride;
    size_t period = stride;
    while (period % WM_DENSE_PAD) period *= 2;
    double *spread_given = WM_ZEROS(self, double, (kind.n_given + kind.n_sums) * period);
    double *spread_sums = spread_given + kind.n_given * period;
    for (size_t q = 0; q < kind.n_given; q++)
        for (size_t p = 0; p < period; p += stride) WM_COPY(spread_given + q * period + p, given + q * k, k);
    const lane_job job = {kind, {.period = period, spread_given, .arrays = arrays, c}, stride};
    const wm_parts parts = {wm_padded(kind.by_row ? c->source.count : c->width),
                            kind.entry_cycles * (double)stride, WM_MOST_PARTS, run_lane_range, &job};
    wm_sum_in_parts(self, parts, spread_sums, kind.n_sums * period);
    for (size_t q = 0; q < kind.n_sums; q++) {
        double all = 0, *out = WM_SET_ZERO(sums + q * k, k);
        for (size_t p = 0; p < period; p += stride) wm_add_multiple(out, 1, spread_sums + q * period + p, k);
        for (size_t m = 0; m < k; m++) all += out[m];
        for (size_t m = 0; c->objective.is_coupled && m < k; m++) out[m] = all;
    }
    wm_release(self, mark);
}

/* Weight arrays. */

typedef struct {
    const double *a, *b;
    double *out;
} operands;

static void dot_loop(wm_thread *self, lane_range s) {
    const operands with = *(const operands *)s.arrays;
    FOR_VECTORS (s) add_sums(s, p, &(vreal[]){v_load(with.a + e) * v_load(with.b + e)}[0], 1);
    (void)self;
}

static void distance_loop(wm_thread *self, lane_range s) {
    const operands with = *(const operands *)s.arrays;
    FOR_VECTORS (s) {
        const vreal difference = v_load(with.a + e) - v_load(with.b + e), square = difference * difference;
        add_sums(s, p, &square, 1);
    }
    (void)self;
}

static void combine_loop(wm_thread *self, lane_range s) {
    const operands with = *(const operands *)s.arrays;
    FOR_VECTORS (s)
        v_store(with.out + e,
                v_fma(given_at(s, 0, p), v_load(with.a + e), given_at(s, 1, p) * v_load(with.b + e)));
    (void)self;
}

static void lane_dots(wm_thread *self, const wm_cohort *c, const double *a, const double *b, double *sums) {
    run_lanes(self, c, (lane_loop){dot_loop, false, 1, 0, 1}, &(operands){a, b, NULL}, NULL, sums);
}

static void lane_distances(wm_thread *self, const wm_cohort *c, const double *a, const double *b,
                           double *sums) {
    run_lanes(self, c, (lane_loop){distance_loop, false, 1, 0, 1}, &(operands){a, b, NULL}, NULL, sums);
}

static void lane_combine(wm_thread *self, const wm_cohort *c, const double *alpha, const double *a,
                         const double *beta, const double *b, double *out) {
    const size_t mark = wm_mark(self), k = c->n_machines;
    double *given = WM_NEW(self, double, 2 * k);
    for (size_t m = 0; m < k; m++) given[m] = alpha ? alpha[m] : 1, given[k + m] = beta[m];
    run_lanes(self, c, (lane_loop){combine_loop, false, 1, 2, 0}, &(operands){a, b, out}, given, NULL);
    wm_release(self, mark);
}

/* Row arrays. A coupled loss first finds its dual coefficients and its gap a row at a time, for a short run
 * of rows. The flat loops then read those. */

#define COUPLED_ROWS 64

static void measure_loop(wm_thread *self, lane_range s) {
    const wm_cohort c = *s.cohort;
    vreal terms[WM_N_GAP_SUMS];
    if (c.objective.is_coupled) {
        for (size_t e = s.first; e < s.end; e += c.n_machines) {
            coupled_gap_terms(c.target + e, c.cost[e], c.scores + e, c.dual + e, c.n_machines, terms);
            add_sums(s, 0, terms, WM_N_GAP_SUMS);
        }
    } else {
        FOR_VECTORS (s) {
            gap_terms(&c.objective, v_load(c.target + e), v_load(c.cost + e), v_load(c.scores + e),
                      v_load(c.dual + e), terms);
            add_sums(s, p, terms, WM_N_GAP_SUMS);
        }
    }
    (void)self;
}

/* The dual coefficients of the smoothed loss, given their unclipped values, and the curvature there. */
INLINE vreal smoothed_dual(const wm_cohort *c, size_t e, vreal unclipped, vreal slope, vreal *curvature) {
    const vreal cost = v_load(c->cost + e);
    const vreal beyond =
        beyond_kink(&c->objective, unclipped, v_load(c->target + e), c->objective.epsilon * slope);
    const vreal dual = within_bounds(&c->objective, beyond, cost);
    const bool has_no_kink = c->objective.is_regression && c->objective.epsilon == 0;
    *curvature = v_where((dual == beyond) & (has_no_kink ? dual == dual : dual != 0), slope);
    return dual;
}

/* The same for one row of a coupled loss. A row with a single free class has no curvature. */
static void smoothed_classes(const wm_cohort *c, size_t e, const double *unclipped, double slope,
                             double *dual, double *curvature) {
    size_t n_free = 0;
    project_classes(unclipped, c->target + e, c->cost[e], c->n_machines, dual);
    for (size_t m = 0; m < c->n_machines; m++) n_free += dual[m] < c->cost[e] * c->target[e + m];
    for (size_t m = 0; m < c->n_machines; m++)
        curvature[m] = n_free > 1 && dual[m] < c->cost[e] * c->target[e + m] ? slope : 0;
}

static void probe_loop(wm_thread *self, lane_range s) {
    const wm_cohort c = *s.cohort;
    const wm_smoothing rows = *(const wm_smoothing *)s.arrays;
    FOR_VECTORS (s) {
        const vreal slope = given_at(s, WM_STIFFNESS, p) * v_load(c.cost + e),
                    change = v_load(rows.change + e);
        const vreal unclipped = v_load(rows.unclipped + e) - given_at(s, WM_STEP, p) * slope * change;
        vreal curvature;
        const vreal dual = smoothed_dual(&c, e, unclipped, slope, &curvature);
        add_sums(s, p, (vreal[]){change * (dual - v_load(c.dual + e)), curvature * change * change}, 2);
    }
    (void)self;
}

static void coupled_probe_loop(wm_thread *self, lane_range s) {
    const wm_cohort *c = s.cohort;
    const wm_smoothing *rows = s.arrays;
    const size_t k = c->n_machines;
    double *unclipped = WM_ZEROS(self, double, 3 * k), *dual = unclipped + k, *curvature = dual + k;
    for (size_t e = s.first; e < s.end; e += k) {
        const double slope = s.given[WM_STIFFNESS * s.period] * c->cost[e], *change = rows->change + e;
        for (size_t m = 0; m < k; m++)
            unclipped[m] = rows->unclipped[e + m] - s.given[WM_STEP * s.period] * slope * change[m];
        smoothed_classes(c, e, unclipped, slope, dual, curvature);
        double weight = 0, first_moment = 0, second_moment = 0, fall = 0;
        for (size_t m = 0; m < k; m++) {
            fall += change[m] * (dual[m] - c->dual[e + m]);
            weight += curvature[m];
            first_moment += curvature[m] * change[m];
            second_moment += curvature[m] * change[m] * change[m];
        }
        s.sums[0] += fall;
        if (weight > 0) s.sums[s.period] += second_moment - first_moment / weight * first_moment;
    }
}

/* Moves the scores and the unclipped dual coefficients, and returns the latter. */
INLINE vreal move_rows(const wm_cohort *c, const wm_smoothing *rows, lane_range s, size_t e, size_t p) {
    const vreal stiffness = given_at(s, WM_STIFFNESS, p), slope = stiffness * v_load(c->cost + e);
    const vreal move = given_at(s, WM_STEP, p) * v_load(rows->change + e),
                scores = v_load(c->scores + e) + move;
    const vmask restarts = given_at(s, WM_RESTART, p) != 0;
    const vreal centre = v_select(restarts, v_load(c->dual + e), v_load(rows->centre + e));
    const vreal kept = c->objective.is_squared ? (1 - stiffness / 2) * centre : centre;
    const vreal unclipped = v_select(restarts, kept + slope * (v_load(c->target + e) - scores),
                                     v_load(rows->unclipped + e) - slope * move);
    v_store(c->scores + e, scores);
    v_store(rows->centre + e, centre);
    v_store(rows->unclipped + e, unclipped);
    return unclipped;
}

/* Stores the new dual coefficients and curvatures, and gives the terms from WM_N_GAP_SUMS on. */
INLINE void accept_rows(const wm_cohort *c, const wm_smoothing *rows, size_t e, vreal dual, vreal curvature,
                        vreal slope, vreal terms[WM_N_STEP_SUMS]) {
    const vreal change = dual - v_load(c->dual + e), travel = dual - v_load(rows->centre + e);
    terms[WM_PROXIMAL] = travel / v_nonzero(slope) * travel;
    terms[WM_N_FREE] = v_count(curvature > 0);
    terms[WM_N_FLIPPED] = v_count((curvature > 0) ^ (v_load(rows->curvature + e) > 0));
    terms[WM_N_MOVED] = v_count(change != 0);
    v_store(c->dual + e, dual);
    v_store(rows->change + e, change);
    v_store(rows->curvature + e, curvature);
}

static void advance_loop(wm_thread *self, lane_range s) {
    const wm_cohort c = *s.cohort;
    const wm_smoothing rows = *(const wm_smoothing *)s.arrays;
    FOR_VECTORS (s) {
        const vreal cost = v_load(c.cost + e), slope = given_at(s, WM_STIFFNESS, p) * cost;
        vreal curvature, terms[WM_N_STEP_SUMS];
        const vreal dual = smoothed_dual(&c, e, move_rows(&c, &rows, s, e, p), slope, &curvature);
        accept_rows(&c, &rows, e, dual, curvature, slope, terms);
        gap_terms(&c.objective, v_load(c.target + e), cost, v_load(c.scores + e), dual, terms);
        add_sums(s, p, terms, WM_N_STEP_SUMS);
    }
    (void)self;
}

static void coupled_advance_loop(wm_thread *self, lane_range whole) {
    const wm_cohort *c = whole.cohort;
    const wm_smoothing *rows = whole.arrays;
    const size_t k = c->n_machines, size = COUPLED_ROWS * k;
    double *dual = WM_NEW(self, double, 2 * size), *curvature = dual + size;
    for (lane_range s = whole; s.first < whole.end; s.first += size) {
        s.end = wm_min(s.first + size, whole.end);
        FOR_VECTORS (s) move_rows(c, rows, s, e, p);
        for (size_t e = s.first; e < s.end; e += k)
            smoothed_classes(c, e, rows->unclipped + e, s.given[WM_STIFFNESS * s.period] * c->cost[e],
                             dual + (e - s.first), curvature + (e - s.first));
        FOR_VECTORS (s) {
            vreal terms[WM_N_STEP_SUMS] = {{0}};
            accept_rows(c, rows, e, v_load(dual + (e - s.first)), v_load(curvature + (e - s.first)),
                        given_at(s, WM_STIFFNESS, p) * v_load(c->cost + e), terms);
            add_sums(s, p, terms, WM_N_STEP_SUMS);
        }
        measure_loop(self, s);
    }
}

static void measure_lanes(wm_thread *self, const wm_cohort *c, double *sums) {
    run_lanes(self, c, (lane_loop){measure_loop, true, 4, 0, WM_N_GAP_SUMS}, NULL, NULL, sums);
}

static void probe_rows(wm_thread *self, const wm_smoothing *rows, const double *given, double *sums) {
    const lane_loop kind = {rows->cohort->objective.is_coupled ? coupled_probe_loop : probe_loop, true, 3,
                            WM_N_GIVEN, 2};
    run_lanes(self, rows->cohort, kind, rows, given, sums);
}

static void advance_rows(wm_thread *self, const wm_smoothing *rows, const double *given, double *sums) {
    const lane_loop kind = {rows->cohort->objective.is_coupled ? coupled_advance_loop : advance_loop, true, 8,
                            WM_N_GIVEN, WM_N_STEP_SUMS};
    run_lanes(self, rows->cohort, kind, rows, given, sums);
}

const wm_lanes_table WM_TABLE(wm_lanes) = {
    measure_lanes, probe_rows, advance_rows, lane_dots, lane_distances, lane_combine,
};
