/* Newton's method beside outliers: rows that are far longer than the others, as a fill value makes them.
 *
 * Such a row usually acts as a constraint. It pins one weight near zero, and does that with a dual
 * coefficient of about 1 / |x|. But Newton's method reads b from the residual, as stiffness C times its
 * distance from the kink, and float64 cannot hold so small a distance.
 *
 * So an outlier is given a lower cost, at which that distance is about 1 / HEADROOM: large enough to resolve,
 * and too small to add to the loss at the true cost. The cost starts low, and each round raises it where b
 * has outgrown it. Rows that share a fill value and pull against each other so regain their true cost. The
 * certificate is always that of the true costs. */
#include "lockstep/certificate.h"
#include "lockstep/newton.h"

/* An outlier is over this many times as long as the geometric mean of the rows. */
#define OUTLIER_LENGTH 1e4
/* The rounds take several times as long as one run, so a first attempt has them only for a row this long. */
#define HOPELESS_LENGTH 1e10
#define SAMPLED_LENGTHS 256
/* Its first cost is this many times the b that would balance the pull of a typical entry, or would move its
 * own score by 1. */
#define FIRST_HEADROOM 1e6
/* A cost is raised to HEADROOM |b| if it is under LEAST_HEADROOM |b|. */
#define HEADROOM 1e8
#define LEAST_HEADROOM 1e5
#define MOST_ROUNDS 24

static double square_of(const wm_row_source *source, size_t i) {
    return source->squares[wm_source_row(source, i)];
}

static double typical_square(const wm_row_source *source) {
    double squares[SAMPLED_LENGTHS];
    const size_t count = wm_min(source->count, SAMPLED_LENGTHS);
    for (size_t r = 0; r < count; r++)
        squares[r] = square_of(source, r * source->count / count) + source->bias * source->bias;
    return wm_geometric_mean(squares, count);
}

bool wm_has_outliers(const wm_row_source *source, bool has_failed) {
    const double least = pow(has_failed ? OUTLIER_LENGTH : HOPELESS_LENGTH, 2) * typical_square(source);
    for (size_t i = 0; i < source->count; i++)
        if (square_of(source, i) > least) return true;
    return false;
}

/* A machine that is solved keeps its costs, and a b that is already there gets its headroom. */
static void lower_costs(wm_thread *self, wm_cohort *c) {
    const size_t k = c->n_machines;
    const double least = pow(OUTLIER_LENGTH, 2) * typical_square(&c->source);
    const double entry = wm_typical_entry(self, &c->source);
    for (size_t i = 0; i < c->source.count; i++) {
        const double square = square_of(&c->source, i);
        if (square <= least) continue;
        double largest = 0;
        for (size_t e = i * k; e < (i + 1) * k; e++) largest = wm_greater(fabs(c->dual[e]), largest);
        for (size_t m = 0, e = i * k; m < k; m++, e++) {
            const double pull = wm_greater(c->cost[e] * entry, 1 / sqrt(square));
            const double first = FIRST_HEADROOM * pull / sqrt(square);
            if (!(c->results[m].gap <= c->goals[m]))
                c->cost[e] = wm_lesser(
                    wm_greater(first, HEADROOM * (c->objective.is_coupled ? largest : fabs(c->dual[e]))),
                    c->cost[e]);
        }
    }
}

/* What entry e asks of its cost: |b|, or more if the row is still far from its kink. `unit` is the size of a
 * target. */
static double demand_of(const wm_cohort *c, size_t e, double unit) {
    const double target = c->target[e], residual = target - c->scores[e];
    if (c->objective.is_squared) return fabs(c->dual[e]) / unit;
    if (c->objective.is_coupled) return fabs(c->dual[e]);
    const double excess =
        c->objective.is_regression ? fabs(residual) - c->objective.epsilon : target * residual;
    return wm_greater(fabs(c->dual[e]), c->cost[e] * wm_lesser(excess / unit, 1));
}

/* Returns whether any cost has been raised. */
static bool raise_costs(wm_cohort *c, const double *true_costs, const double *units) {
    const size_t k = c->n_machines, n_coupled = c->objective.is_coupled ? k : 1;
    bool is_raised = false;
    for (size_t first = 0; first < c->source.count * k; first += n_coupled) {
        if (c->cost[first] == true_costs[first]) continue;
        double demand = 0;
        for (size_t e = first; e < first + n_coupled; e++)
            demand = wm_greater(demand_of(c, e, units[e % k]), demand);
        if (c->cost[first] >= LEAST_HEADROOM * demand) continue;
        for (size_t e = first; e < first + n_coupled; e++)
            c->cost[e] = wm_lesser(HEADROOM * demand, true_costs[e]);
        is_raised = true;
    }
    return is_raised;
}

void wm_run_newton_with_outliers(wm_thread *self, wm_cohort *c, double accuracy, bool may_factor) {
    const size_t k = c->n_machines, mark = wm_mark(self), size = wm_row_array_size(c);
    wm_note_route(self, "cohort start/outliers at a lower cost");
    const double *true_costs = WM_COPY(WM_NEW(self, double, size), c->cost, size);
    double *units = WM_ZEROS(self, double, k);
    for (size_t e = 0; e < size; e++) units[e % k] += fabs(c->target[e]) / (double)c->source.count;
    lower_costs(self, c);
    for (int round = 0; round < MOST_ROUNDS && c->results->outcome == WM_CONVERGED; round++) {
        wm_run_newton(self, c, accuracy, may_factor);
        wm_score_cohort(self, c);
        if (!raise_costs(c, true_costs, units)) break;
    }
    WM_COPY(c->cost, true_costs, size);
    wm_release(self, mark);
}
