/* Sequential minimal optimisation on a working set. Each step makes two vectorised passes over the
 * members: one to update their pulls and find the variable to raise, and one to find the variable to
 * lower.
 *
 * A pull is stored as the sum of a base (`rise` or `fall`), which is its value at the start, and the
 * `change` that the steps have caused. It is measured from the midpoint of the extreme pulls, in units of
 * the starting gap, so that float32 spends its digits on the part that varies. Variables and step lengths
 * stay in double. A pass writes each index into the low bits of its value, which turns the search for the
 * argmax into a plain maximum.
 *
 * If the submatrix is ill-conditioned, pair steps creep along its flat directions. So they are given momentum
 * (Polyak 1964): the velocity v adds up the steps, and after each period of some dozens, v is multiplied by
 * MOMENTUM and added to the variables. That reads no rows, since `change` has recorded K v. It cuts the steps
 * of a fit at a large C to between a half and a third. */
#include "smo/subproblem.h"

#include "dense/dense.h"
#include "simd/vector.h"
#include "runtime/select.h"

/* A variable that cannot fall gets BLOCKED as its base pull for a fall, and one that cannot rise gets
 * -BLOCKED for a rise, so that neither search picks it. */
#define BLOCKED ((real)1e20)
#define LEAST_CURVATURE BY_PRECISION(1e-24f, 1e-280)
#define ROUNDOFF BY_PRECISION(0x1p-24f, 0x1p-53)

static const double LARGEST_PULL = 1e18, LARGEST_STEP = 1e150;

/* A period is LEAST_PERIOD + members / MEMBERS_PER_PERIOD_STEP steps. */
enum { LEAST_PERIOD = 20, MEMBERS_PER_PERIOD_STEP = 10 };
static const double MOMENTUM = 0.9;
/* A move along v may undo at most this share of the period's gain, so every period lowers the objective. */
static const double MOST_UNDONE = 0.9;
/* v is reset if it would take more variables past a bound than this share of the period's steps. */
static const double MOST_STOPPED = 0.3;

typedef struct {
    wm_subproblem *problem;
    const double *midpoints;
    double per_gap;
    real *change, *diagonal, *rise[2], *fall[2];
    real_bits index_bits;
    real middle[2]; /* the latest midpoint of the extreme pulls, per equality */
    /* Momentum. Each equality has its own v, which adds up to zero. */
    size_t period;
    double *velocity[2];
    int32_t *moving[2]; /* the members whose velocity is not zero */
    size_t n_moving[2];
    /* The least and the most that can be added to a moving member's velocity within its speed limits, in
     * units of the starting gap. Both are 0 for the other members. */
    real *least_added, *most_added;
    real *earlier; /* K v = earlier - change, in units of the starting gap */
    double gain;   /* the fall of the objective in this period, in the same units */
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
        real *urges = WM_NEW(self, real, problem->pitch);
        int32_t *violators = WM_NEW(self, int32_t, problem->n);
        for (int s = 0; s < problem->n_equalities; s++) {
            for (size_t i = 0; i < problem->pitch; i += LANES) {
                const vreal pull = v_load(at->change + i) - at->middle[s];
                v_store(urges + i, v_max(pull + v_load(at->rise[s] + i), -pull - v_load(at->fall[s] + i)));
            }
            urges[wanted] = 0;
            size_t n = 0;
            for (size_t i = 0; i < problem->n; i++)
                violators[n] = (int32_t)i, n += (urges[i] > 0) & !problem->rows[i];
            for (size_t k = 0; k < n; k++) wm_offer(&best, (float)urges[violators[k]], 2 * violators[k] + s);
            problem->n_violating += n;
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

/* Momentum ------------------------------------------------------------------------------------- */

/* The distance from the part that moves to the nearer of its bounds. It is 0 unless that part is free. */
INLINE double leeway(const wm_variable *v, wm_part part) {
    const double plus = wm_lesser(v->plus, v->plus_bound - v->plus),
                 minus = wm_lesser(v->minus, v->minus_bound - v->minus);
    return part == WM_JOINT ? plus + minus : part == WM_PLUS ? plus : minus;
}

/* The largest |v_i| with the sign of `velocity` for which a move by MOMENTUM v_i stays within the bounds. It
 * is 0 for a variable at a bound, which only a pair step may free. */
static double speed_limit(const wm_variable *v, wm_part part, double velocity) {
    if (!wm_is_free(v, part)) return 0;
    return (velocity > 0 ? wm_room_to_rise(v, part) : wm_room_to_fall(v, part)) / MOMENTUM;
}

/* Records by how much the velocity of moving member i may change before it exceeds a speed limit. This is
 * speed_limit() for both signs, without its branches. */
INLINE void set_spare_speed(const walk *at, int s, size_t i) {
    const wm_variable *v = &at->problem->variables[i];
    const wm_part part = at->problem->parts[s];
    const double rooms[2][2] = {{v->minus, v->minus_bound - v->minus}, {v->plus_bound - v->plus, v->plus}};
    const double *room = rooms[wm_falls_by_plus(v, part)], per_room = (leeway(v, part) > 0) / MOMENTUM;
    at->most_added[i] = (real)((room[0] * per_room - at->velocity[s][i]) * at->per_gap);
    at->least_added[i] = (real)((-room[1] * per_room - at->velocity[s][i]) * at->per_gap);
}

/* The moving member nearest to i among those whose velocity can change by `excess`. If there is none, the
 * result is arbitrary, and may be padding. */
static size_t nearest_taker(const walk *at, size_t i, real excess) {
    const real *row = at->problem->rows[i];
    vreal best = v_splat(-BLOCKED);
    vmask indices = v_lane_numbers();
    for (size_t k = 0; k < at->problem->pitch; k += LANES, indices += LANES) {
        const vreal distance = v_fma(v_load(row + k), v_splat(-2), v_load(at->diagonal + k) + row[i]);
        const vmask takes = (v_load(at->least_added + k) < excess) & (v_load(at->most_added + k) > excess);
        best = v_max(best, tagged(v_select(takes, -distance, v_splat(-BLOCKED)), indices, at->index_bits));
    }
    return tagged_argmax(best, best, at->index_bits);
}

/* Gives member i a lower velocity. The equality requires that another member take the difference, and the
 * nearest one that can changes K v least. Returns false if none can. */
static bool slow_down(const walk *at, int s, size_t i, double slower) {
    const wm_subproblem *problem = at->problem;
    double *velocity = at->velocity[s];
    const double excess = velocity[i] - slower;
    const size_t nearest = nearest_taker(at, i, (real)(excess * at->per_gap));
    if (nearest >= problem->n || nearest == i || velocity[nearest] == 0) return false;
    const double faster = velocity[nearest] + excess;
    if (!(fabs(faster) < speed_limit(&problem->variables[nearest], problem->parts[s], faster))) return false;
    velocity[i] = slower, velocity[nearest] = faster;
    set_spare_speed(at, s, i);
    set_spare_speed(at, s, nearest);
    const real *row = problem->rows[i], *other = problem->rows[nearest];
    const vreal step = v_splat((real)(excess * at->per_gap));
    for (size_t k = 0; k < problem->pitch; k += LANES)
        v_store(at->earlier + k, v_fma(v_load(other + k) - v_load(row + k), step, v_load(at->earlier + k)));
    return true;
}

/* Lists the moving members, and slows down those that would pass a bound. Returns false if that fails. */
static bool keep_within_bounds(walk *at, int s) {
    const wm_subproblem *problem = at->problem;
    const wm_part part = problem->parts[s];
    const double *velocity = at->velocity[s];
    size_t n = 0, n_stopped = 0;
    for (size_t i = 0; i < problem->n; i++) at->moving[s][n] = (int32_t)i, n += velocity[i] != 0;
    at->n_moving[s] = n;
    WM_SET_ZERO(at->most_added, problem->pitch);
    WM_SET_ZERO(at->least_added, problem->pitch);
    for (size_t k = 0; k < n; k++) set_spare_speed(at, s, (size_t)at->moving[s][k]);
    for (size_t k = 0; k < n; k++) {
        const size_t i = (size_t)at->moving[s][k];
        if (at->most_added[i] > 0 && at->least_added[i] < 0) continue;
        const double limit = speed_limit(&problem->variables[i], part, velocity[i]);
        if (fabs(velocity[i]) <= limit) continue;
        if ((double)++n_stopped > MOST_STOPPED * (double)at->period) return false;
        if (!slow_down(at, s, i, copysign(limit, velocity[i]))) return false;
    }
    return true;
}

/* The share t of v to add to the variables, which lowers the objective by t slope - t^2 v'Kv / 2. It is
 * MOMENTUM, or less if that would undo too much of the period's gain, or 0 if v leads uphill. */
static double share_to_take(const walk *at) {
    double slope = 0, curvature = 0;
    for (int s = 0; s < at->problem->n_equalities; s++)
        for (size_t k = 0; k < at->n_moving[s]; k++) {
            const size_t i = (size_t)at->moving[s][k];
            slope += at->velocity[s][i] * (at->change[i] + at->rise[s][i]);
            curvature += at->velocity[s][i] * (at->earlier[i] - at->change[i]);
        }
    if (!(slope > 0) || !isfinite(slope + curvature)) return 0;
    const double undone = MOST_UNDONE * at->gain;
    if (MOMENTUM * (MOMENTUM * curvature / 2 - slope) <= undone) return MOMENTUM;
    const double root = (slope + sqrt(slope * slope + 2 * curvature * undone)) / curvature;
    return root <= MOMENTUM ? root : 0;
}

/* Multiplies v by `share`, and adds it to the variables. */
static void move_along(const walk *at, int s, double share) {
    const wm_part part = at->problem->parts[s];
    for (size_t k = 0; k < at->n_moving[s]; k++) {
        const size_t i = (size_t)at->moving[s][k];
        wm_variable *variable = &at->problem->variables[i];
        const double step = at->velocity[s][i] *= share;
        if (2 * fabs(step) < leeway(variable, part)) { /* as wm_move(), without its branches */
            const double by_plus = wm_falls_by_plus(variable, part);
            variable->plus += by_plus * step, variable->minus -= (1 - by_plus) * step;
        } else if (step != 0) {
            wm_move(variable, part, step);
            set_bases(at, s, i);
        }
    }
}

/* Moves along v, if `coasts` is set and such a move is feasible and downhill. Otherwise resets v to zero. */
static void end_period(wm_thread *self, walk *at, bool coasts) {
    const wm_subproblem *problem = at->problem;
    for (int s = 0; s < problem->n_equalities; s++) coasts = coasts && keep_within_bounds(at, s);
    const double share = coasts ? share_to_take(at) : 0;
    at->gain = 0;
    if (!(share > 0)) {
        for (int s = 0; s < problem->n_equalities; s++) WM_SET_ZERO(at->velocity[s], problem->n);
        WM_COPY(at->earlier, at->change, problem->pitch);
        return;
    }
    wm_note_route(self, "solver/momentum");
    for (int s = 0; s < problem->n_equalities; s++) move_along(at, s, share);
    for (size_t k = 0; k < problem->pitch; k += LANES) {
        const vreal now = v_load(at->change + k);
        v_store(at->change + k, v_fma(now - v_load(at->earlier + k), v_splat((real)share), now));
        v_store(at->earlier + k, now);
    }
}

/* The steps ------------------------------------------------------------------------------------ */

static walk start_walk(wm_thread *self, wm_subproblem *problem, const double *midpoints, double gap) {
    const size_t pitch = problem->pitch;
    real *memory = WM_ZEROS(self, real, (5 + 2 * (size_t)problem->n_equalities) * pitch);
    walk at = {problem,
               midpoints,
               1 / gap,
               .change = memory,
               .diagonal = memory + pitch,
               .earlier = memory + 2 * pitch,
               .least_added = memory + 3 * pitch,
               .most_added = memory + 4 * pitch,
               .period = LEAST_PERIOD + problem->n / MEMBERS_PER_PERIOD_STEP};
    while ((size_t)at.index_bits < pitch - 1) at.index_bits = 2 * at.index_bits + 1;
    for (size_t i = 0; i < problem->n; i++) at.diagonal[i] = (real)problem->diagonal[i];
    for (int s = 0; s < problem->n_equalities; s++) {
        at.rise[s] = memory + (5 + 2 * (size_t)s) * pitch;
        at.fall[s] = at.rise[s] + pitch;
        for (size_t i = 0; i < problem->n; i++) set_bases(&at, s, i);
        for (size_t i = problem->n; i < pitch; i++) at.rise[s][i] = -BLOCKED, at.fall[s][i] = BLOCKED;
        at.velocity[s] = WM_ZEROS(self, double, problem->n);
        at.moving[s] = WM_NEW(self, int32_t, problem->n);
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
    size_t n_steps = 0, period_end = at.period;

    for (int s = 0, n_idle = 0; n_steps < max_steps && n_idle < problem->n_equalities && !problem->late;) {
        const wm_part part = problem->parts[s];
        if (n_steps == period_end) {
            update_and_find_riser(&at, s, rose, fell, last_step);
            last_step = 0;
            /* The first period mends the worst violations, which says little about the way ahead. */
            end_period(self, &at, problem->coasts && n_steps > at.period);
            period_end += at.period;
        }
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
                at.velocity[s][i] += step, at.velocity[s][j] -= step;
                at.gain += step * (difference - last_step * curvature / 2);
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
