/* The certificate: (primal - dual) / primal, in float64, from a fresh pass over the caller's rows.
 *
 * The gap has a part from the rows, which is zero if each b_i suits its residual, and a part from the
 * penalty, which is zero if v suits X'b. Two things keep it meaningful on features of any scale.
 *
 * Where the classes are separable and C |x|^2 is huge, the optimal objective is tiny, and a row that is
 * inside the margin by a hair costs more than all the rest. The weights are then stretched by that hair,
 * which removes the loss altogether.
 *
 * With a column such as a timestamp, rounding alone can leave X'b far from v, although the model is optimal.
 * So once Newton's method can shrink that difference no further, each entry of X'b is allowed the rounding of
 * its own sum. That is the exact certificate of rows that differ from the caller's in their last bits. In
 * case the allowance hides something, the fall that Newton's method still predicts is added to the gap.
 *
 * A relative gap says little if most of the objective cannot be removed: at a tiny C even v = 0 has a small
 * one, and so has any model if one target is huge. The solvers then aim lower than the tolerance asks. */
#include "lockstep/certificate.h"

/* The rounding of sum_i b_i x_ij, as a share of sum_i |b_i x_ij|. */
#define SUM_ROUNDING (32 * DBL_EPSILON)
/* A stretch is at least this share of the goal, so that the rounding of fresh scores does not undo it. */
#define LEAST_STRETCH (1.0 / 16)
#define MOST_STRETCH 0.01
/* The goal is a share of the objective, or of this many times its fall from v = 0 if that is less. */
#define GAIN_WORTH 10

static double share_of(double part, double whole) {
    return part <= 0 ? 0 : part / whole < INFINITY ? part / whole : INFINITY;
}

/* What a machine's gap needs from its weights and from X'b. */
typedef struct {
    double *penalty;
    double *mismatch; /* |v - X'b|^2 / 2, or for the L1 penalty |v|_1 - v.X'b */
    double *largest;  /* |X'b|_inf, for the L1 penalty */
} weight_sums;

/* The general form, in which each entry of X'b may be moved by its entry of `allowance`, if there is one. */
static void sum_over_features(const wm_cohort *c, const double *allowance, weight_sums out) {
    const size_t k = c->n_machines;
    double *restrict penalty = out.penalty, *restrict mismatch = out.mismatch,
                     *restrict largest = out.largest;
    for (size_t j = 0; j < c->width; j++) {
        const double *v = c->weights + j * c->stride, *sum = c->sum + j * c->stride;
        for (size_t m = 0; m < k; m++) {
            const double allowed = allowance ? allowance[j * c->stride + m] : 0;
            if (c->objective.is_l1) {
                penalty[m] += fabs(v[m]);
                mismatch[m] += fabs(v[m]) - v[m] * sum[m];
                largest[m] = wm_greater(fabs(sum[m]) - allowed, largest[m]);
            } else {
                const double beyond = wm_greater(fabs(v[m] - sum[m]) - allowed, 0);
                penalty[m] += v[m] * v[m] / 2;
                mismatch[m] += beyond * beyond / 2;
            }
        }
    }
    for (size_t m = 1; c->objective.is_coupled && m < k; m++)
        penalty[0] += penalty[m], mismatch[0] += mismatch[m];
    for (size_t m = 1; c->objective.is_coupled && m < k; m++)
        penalty[m] = penalty[0], mismatch[m] = mismatch[0];
}

static void find_gaps(wm_thread *self, const wm_cohort *c, const double *row_sums, const double *allowance,
                      wm_gap *gaps) {
    const size_t k = c->n_machines, mark = wm_mark(self);
    double *room = WM_ZEROS(self, double, 3 * k);
    const weight_sums of = {room, room + k, room + 2 * k};
    if (allowance || c->objective.is_l1) {
        sum_over_features(c, allowance, of);
    } else {
        wm_lanes(self)->dots(self, c, c->weights, c->weights, of.penalty);
        wm_lanes(self)->distances(self, c, c->weights, c->sum, of.mismatch);
        for (size_t e = 0; e < 2 * k; e++) room[e] /= 2;
    }
    for (size_t m = 0; m < k; m++) {
        const double *sums = row_sums + m;
        double mismatch = of.mismatch[m];
        if (of.largest[m] > 1) { /* b is feasible only once it is divided by |X'b|_inf */
            const double kept = 1 / of.largest[m], lost = (of.largest[m] - 1) / of.largest[m];
            mismatch += lost * (sums[WM_LINEAR * k] - (1 + kept) * sums[WM_QUADRATIC * k]);
        }
        const double primal = of.penalty[m] + sums[WM_LOSS * k];
        gaps[m] = (wm_gap){primal, share_of(sums[WM_ROW_GAP * k], primal), share_of(mismatch, primal), 0};
        const double gained = GAIN_WORTH * (sums[WM_GAINED * k] - of.penalty[m]);
        c->goals[m] = gained < primal ? c->goal * wm_greater(gained / primal, 0) : c->goal;

        const double stretch = 1.1 * sqrt(sums[WM_EXCESS * k]) + wm_greater(LEAST_STRETCH * c->goal, 1e-14);
        const double growth = (c->objective.is_l1 ? stretch : stretch * (2 + stretch)) * of.penalty[m];
        const double stretched = of.penalty[m] + growth,
                     rows = share_of(growth + sums[WM_SLACK * k], stretched);
        if (!c->objective.is_regression && stretch < MOST_STRETCH && stretched < primal &&
            rows < gaps[m].rows)
            gaps[m] = (wm_gap){stretched, rows, share_of(mismatch, stretched), stretch};
    }
    wm_release(self, mark);
}

void wm_find_gaps(wm_thread *self, const wm_cohort *c, const double *row_sums, wm_gap *gaps) {
    find_gaps(self, c, row_sums, NULL, gaps);
}

static void refresh_cohort(wm_thread *self, wm_cohort *c) {
    wm_pass pass = wm_pass_of(c, c->weights);
    pass.scores = c->scores, pass.factors = c->dual,
    pass.sum = wm_clear(self, c->sum, wm_weight_array_size(c));
    wm_run_shared_pass(self, &pass);
}

/* Lowers the gaps of the machines that have a decrement, by allowing for the rounding of X'b. */
static void allow_for_rounding(wm_thread *self, const wm_cohort *c, const double *row_sums, wm_gap *gaps) {
    const size_t mark = wm_mark(self), size = wm_weight_array_size(c);
    wm_note_route(self, "duality gap/rounding allowed");
    double *sizes = WM_NEW(self, double, wm_row_array_size(c));
    for (size_t e = 0; e < wm_row_array_size(c); e++) {
        const bool is_free = c->dual[e] != 0 && fabs(c->dual[e]) != c->cost[e];
        sizes[e] =
            SUM_ROUNDING * (fabs(c->dual[e]) + (is_free ? c->cost[e] * c->blur[e % c->n_machines] : 0));
    }
    wm_pass pass = wm_pass_of(c, NULL);
    pass.kind = WM_SUM_OF_SIZES, pass.factors = sizes, pass.sum = wm_new_zeros(self, size);
    wm_run_shared_pass(self, &pass);
    wm_gap *allowed = WM_NEW(self, wm_gap, c->n_machines);
    find_gaps(self, c, row_sums, pass.sum, allowed);
    for (size_t m = 0; m < c->n_machines; m++)
        gaps[m].penalty =
            wm_lesser(allowed[m].penalty + share_of(c->decrement[m], gaps[m].primal), gaps[m].penalty);
    wm_release(self, mark);
}

bool wm_certify_cohort(wm_thread *self, wm_cohort *c) {
    const size_t k = c->n_machines, mark = wm_mark(self);
    double *sums = WM_NEW(self, double, (WM_N_GAP_SUMS + 1) * k), *stretches = sums + WM_N_GAP_SUMS * k;
    wm_gap *gaps = WM_NEW(self, wm_gap, k);
    bool is_met = true;
    for (bool may_stretch = true;; may_stretch = false) {
        refresh_cohort(self, c);
        wm_lanes(self)->measure(self, c, sums);
        if (!may_stretch) /* an infinite excess rules a stretch out */
            for (size_t m = 0; m < k; m++) sums[WM_EXCESS * k + m] = INFINITY;
        find_gaps(self, c, sums, NULL, gaps);
        bool is_stretched = false, is_stuck = false;
        for (size_t m = 0; m < k; m++) {
            is_stretched |= (stretches[m] = gaps[m].stretch) > 0;
            is_stuck |= c->decrement[m] < INFINITY && gaps[m].rows + gaps[m].penalty > c->tol;
        }
        if (!is_stretched) {
            if (is_stuck) allow_for_rounding(self, c, sums, gaps);
            break;
        }
        wm_note_route(self, "duality gap/weights stretched");
        wm_lanes(self)->combine(self, c, NULL, c->weights, stretches, c->weights, c->weights);
    }
    for (size_t m = 0; m < k; m++) {
        if (!isfinite(gaps[m].primal)) wm_fail(self, WM_OVERFLOW, 0);
        /* Any dual objective bounds the optimum from below. After a stop in mid-stage, that of the last
         * certificate may be higher than the present one, and so may that of b = 0. */
        wm_result *result = c->results + m;
        const double earlier =
            result->gap < 1 && result->outcome != WM_CONVERGED ? result->objective * (1 - result->gap) : 0;
        result->gap =
            wm_lesser(gaps[m].rows + gaps[m].penalty, share_of(gaps[m].primal - earlier, gaps[m].primal));
        result->objective = gaps[m].primal;
        is_met &= c->results[m].gap <= c->goals[m];
    }
    wm_release(self, mark);
    return is_met;
}
