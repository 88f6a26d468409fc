/* Sequential minimal optimisation on a working set. Each step makes two vectorised passes over the
 * members: one to update their pulls and find the variable to raise, and one to find the variable to
 * lower.
 *
 * A pull is stored as the sum of a base (`rise` or `fall`), which is its value at the start, and the
 * `change` that the steps have caused. It is measured from the midpoint of the extreme pulls, in units of
 * the starting gap, so that float32 spends its digits on the part that varies. Variables and step lengths
 * stay in double. A pass writes each index into the low bits of its value, which turns the search for the
 * argmax into a plain maximum. */
#include "smo/subproblem.h"

#include "simd/vector.h"
#include "runtime/select.h"

/* A variable that cannot fall gets BLOCKED as its base pull for a fall, and one that cannot rise gets
 * -BLOCKED for a rise, so that neither search picks it. */
#define BLOCKED ((real)1e20)
#define LEAST_CURVATURE BY_PRECISION(1e-24f, 1e-280)
#define ROUNDOFF BY_PRECISION(0x1p-24f, 0x1p-53)

static const double LARGEST_PULL = 1e18, LARGEST_STEP = 1e150;

typedef struct {
    wm_subproblem *problem;
    const double *midpoints;
    double per_gap;
    real *change, *diagonal, *rise[2], *fall[2];
    real_bits index_bits;
    real middle[2]; /* the latest midpoint of the extreme pulls, per equality */
} walk;

static real clamp(double pull) {
    return (real)(pull > LARGEST_PULL ? BLOCKED : pull < -LARGEST_PULL ? -BLOCKED : pull);
}

INLINE void set_bases(const walk *at, int s, size_t i) {
    const wm_subproblem *problem = at->problem;
    const wm_variable *variable = &problem->variables[i];
    const double residual = problem->residual[i] - at->midpoints[s];
    at->rise[s][i] =
        clamp((residual + wm_rise_correction(variable, problem->parts[s], problem->epsilon, INFINITY)) *
              at->per_gap);
    at->fall[s][i] =
        clamp((residual + wm_fall_correction(variable, problem->parts[s], problem->epsilon, INFINITY)) *
              at->per_gap);
}

/* Computes a row of the submatrix, together with the missing rows of the worst violators, which are the
 * likeliest to be needed next. */
static void fill_wanted_rows(wm_thread *self, const walk *at, size_t wanted) {
    wm_subproblem *problem = at->problem;
    const size_t mark = wm_mark(self);
    int32_t only = (int32_t)wanted, *members = &only;
    size_t n_members = 1;
    problem->n_violating = 0;
    if (problem->fill_rows > 1) {
        wm_best best = wm_new_best(self, problem->fill_rows - 1);
        for (int s = 0; s < problem->n_equalities; s++)
            for (size_t i = 0; i < problem->n; i++) {
                const real pull = at->change[i] - at->middle[s];
                const real up = pull + at->rise[s][i], down = -pull - at->fall[s][i],
                           urge = up > down ? up : down;
                if (!((urge > 0) & !problem->rows[i] & (i != wanted))) continue;
                wm_offer(&best, (float)urge, (int32_t)(2 * i) + s);
                problem->n_violating++;
            }
        wm_trim_best(&best);
        members = WM_NEW(self, int32_t, best.n + 1);
        members[0] = only;
        for (size_t k = 0; k < best.n; k++) members[n_members++] = wm_best_index(&best, k) / 2;
    }
    problem->fill(self, problem, members, n_members);
    problem->n_violating = 0;
    wm_release(self, mark);
}

INLINE const real *row_of(wm_thread *self, const walk *at, size_t i) {
    if (!at->problem->rows[i]) fill_wanted_rows(self, at, i);
    const real *row = at->problem->rows[i];
    at->diagonal[i] = row[i];
    return row;
}

INLINE vreal tagged(vreal values, vmask indices, real_bits index_bits) {
    return (vreal)(((vmask)values & ~index_bits) | indices);
}

INLINE size_t tagged_argmax(vreal one, vreal other, real_bits index_bits) {
    const real best = v_largest(v_max(one, other));
    real_bits bits;
    memcpy(&bits, &best, sizeof bits);
    return (size_t)(bits & index_bits);
}

/* Applies the last step, and finds the highest pull among the variables that can rise. */
INLINE size_t update_and_find_riser(const walk *at, int s, const real *rose, const real *fell, real step) {
    real *change = at->change;
    const real *rise = at->rise[s];
    const size_t pitch = at->problem->pitch;
    const real_bits index_bits = at->index_bits;
    vreal best[2] = {v_splat(-2 * BLOCKED), v_splat(-2 * BLOCKED)};
    vmask indices = v_lane_numbers(), later = indices + LANES;
    for (size_t k = 0; k < pitch; k += 2 * LANES, indices += 2 * LANES, later += 2 * LANES)
        UNROLLED_FOR (int u = 0; u < 2; u++) {
            const size_t i = k + (size_t)u * LANES;
            const vreal moved = v_fma(v_load(fell + i) - v_load(rose + i), v_splat(step), v_load(change + i));
            v_store(change + i, moved);
            best[u] = v_max(best[u], tagged(moved + v_load(rise + i), u ? later : indices, index_bits));
        }
    return tagged_argmax(best[0], best[1], index_bits);
}

/* 1 / sqrt(a) to within 4%, by an integer operation on its bits. That is enough to rank gains, and cheaper
 * than a division. */
INLINE vreal rough_rsqrt(vreal a) {
    return (vreal)(BY_PRECISION(0x5f37642fu, 0x5fe6ec85e7de30dau) - ((vbits)a >> 1));
}

/* Finds the variable j that can fall with the largest second-order gain, difference^2 / curvature, where
 * difference = high - pull_j and curvature = K_ii + K_jj - 2 K_ij. `gap` gets the largest difference. */
INLINE size_t find_faller(const walk *at, int s, const real *row, real high, real own, real least,
                          real *gap) {
    const real *change = at->change, *fall = at->fall[s], *diagonal = at->diagonal;
    const size_t pitch = at->problem->pitch;
    const real_bits index_bits = at->index_bits;
    vreal best[2] = {0}, widest[2] = {0};
    vmask indices = v_lane_numbers(), later = indices + LANES;
    for (size_t k = 0; k < pitch; k += 2 * LANES, indices += 2 * LANES, later += 2 * LANES)
        UNROLLED_FOR (int u = 0; u < 2; u++) {
            const size_t j = k + (size_t)u * LANES;
            const vreal difference = high - (v_load(change + j) + v_load(fall + j));
            const vreal curvature = v_fma(v_load(row + j), v_splat(-2), v_load(diagonal + j) + own);
            const vreal gain = difference * rough_rsqrt(v_max(curvature, v_splat(least)));
            widest[u] = v_max(widest[u], difference);
            best[u] = v_max(best[u], tagged(gain, u ? later : indices, index_bits));
        }
    *gap = v_largest(v_max(widest[0], widest[1]));
    return tagged_argmax(best[0], best[1], index_bits);
}

static walk start_walk(wm_thread *self, wm_subproblem *problem, const double *midpoints, double gap) {
    const size_t pitch = problem->pitch;
    real *memory = WM_ZEROS(self, real, (2 + 2 * (size_t)problem->n_equalities) * pitch);
    walk at = {problem, midpoints, 1 / gap, .change = memory, .diagonal = memory + pitch};
    while ((size_t)at.index_bits < pitch - 1) at.index_bits = 2 * at.index_bits + 1;
    for (size_t i = 0; i < problem->n; i++) at.diagonal[i] = (real)problem->diagonal[i];
    for (int s = 0; s < problem->n_equalities; s++) {
        at.rise[s] = memory + (2 + 2 * (size_t)s) * pitch;
        at.fall[s] = at.rise[s] + pitch;
        for (size_t i = 0; i < problem->n; i++) set_bases(&at, s, i);
        for (size_t i = problem->n; i < pitch; i++) at.rise[s][i] = -BLOCKED, at.fall[s][i] = BLOCKED;
    }
    return at;
}

static size_t step_pairs(wm_thread *self, wm_subproblem *problem, const double *midpoints, double gap,
                         double goal, size_t max_steps) {
    const size_t mark = wm_mark(self);
    walk at = start_walk(self, problem, midpoints, gap);
    const real *rose = at.diagonal, *fell = at.diagonal; /* the first step is zero, so any row will do */
    real last_step = 0, gaps[2] = {1, problem->n_equalities > 1};
    const real enough = (real)(goal / gap);
    size_t n_steps = 0;

    for (int s = 0, n_idle = 0; n_steps < max_steps && n_idle < problem->n_equalities && !problem->late;) {
        const wm_part part = problem->parts[s];
        const size_t i = update_and_find_riser(&at, s, rose, fell, last_step);
        last_step = 0;
        gaps[s] = 0;
        n_idle++;
        /* Kernel values of very different sizes can move a pull so far that a blocked variable, or the
         * padding, wins a search. No step is then taken, and the caller recomputes the pulls. */
        if (i < problem->n && at.rise[s][i] > -BLOCKED) {
            rose = row_of(self, &at, i);
            const real high = at.change[i] + at.rise[s][i], own = at.diagonal[i];
            const real least = (own < 0 ? -own : own) * ROUNDOFF + LEAST_CURVATURE;
            const size_t j = find_faller(&at, s, rose, high, own, least, &gaps[s]);
            const bool can_fall = j < problem->n && at.fall[s][j] < BLOCKED;
            const double difference = can_fall ? high - (at.change[j] + at.fall[s][j]) : 0;
            at.middle[s] = high - gaps[s] / 2;
            if (gaps[s] > enough && difference > 0) {
                fell = row_of(self, &at, j);
                wm_variable *riser = &problem->variables[i], *faller = &problem->variables[j];
                const double curvature = ((double)own - rose[j]) + ((double)at.diagonal[j] - fell[i]);
                const double up = wm_room_to_rise(riser, part), down = wm_room_to_fall(faller, part);
                const double room = up < down ? up : down,
                             ideal = difference * gap / (curvature > least ? curvature : least);
                const double step = ideal < room ? ideal : room;
                if ((problem->unbounded = !(step < LARGEST_STEP))) break;
                wm_move(riser, part, step);
                wm_move(faller, part, -step);
                set_bases(&at, s, i);
                set_bases(&at, s, j);
                last_step = (real)(step * at.per_gap);
                n_steps++;
                n_idle = 0;
            }
        }
        /* With two equalities, stay with the one whose gap is larger, but check the other every 16 steps. */
        if (problem->n_equalities > 1 && (n_idle || gaps[s] < gaps[1 - s] || n_steps % 16 == 0)) s = 1 - s;
    }
    wm_release(self, mark);
    return n_steps;
}

const wm_smo_table WM_TABLE(wm_smo) = {step_pairs};
