/* Rounds on local working sets. See local.h. */
#include "smo/local.h"

#include <math.h>

#include "dense/dense.h"
#include "smo/violators.h"

enum {
    MOST_SETS = 64,
    NO_SET = 255,
    DRAWN_PER_SEED = 4, /* the seeds are the worst among this many times as many sampled violators */
    VARIABLES_PER_TASK = 1024,
    CYCLES_PER_SET = 1000000,
};

/* A variable may join a set if it is free or violating, or within this share of the gap from violating. */
static const double NEARLY_VIOLATING = 0.02;
/* A local round is given up unless the seeds have enough neighbours to fill this share of the sets. */
static const double LEAST_NEIGHBOURS = 0.3;
/* A set is solved until its own gap is this share of the problem's. That is further than a sampled set,
 * because less of the result is disturbed afterwards. */
static const double LOCAL_GAP_SHARE = 0.04;
/* The objective falls by less than the sum of the sets' own gains if they interfere. The next round gets more
 * sets if the ratio of the two is above the first number, and fewer if it is below the second. */
static const double INDEPENDENT = 0.9, INTERFERING = 0.7;
/* If the combined step is more than this many times the best one in its direction, it is shortened. At twice
 * the best, the objective would not fall at all. */
static const double MOST_OVERSHOOT = 1.8;

typedef struct {
    int32_t *members;
    wm_variable *before, *after;
    double *old_residuals;
    size_t n;
    wm_progress progress;
} local_set;

typedef struct {
    wm_state *state;
    double goal;
    size_t n_sets, size;
    const void **seeds; /* their encoded rows */
    /* For each active variable, its nearest seed (or NO_SET), and their kernel value. */
    uint8_t *owner;
    float *closeness;
    local_set sets[MOST_SETS];
} local_round;

bool wm_wants_local_sets(const wm_state *state) {
    return wm_decays(&state->source->float64->encoding.kernel) &&
           state->n_active > wm_whole_limit(state, state->precision) &&
           state->n_free > wm_partial_size(state);
}

/* Choosing the sets ---------------------------------------------------------------------------- */

/* How far a variable's pull is past the midpoint of the extreme pulls, in a direction that is open to it. */
static double violation_of(const wm_state *state, int32_t i) {
    double worst = -INFINITY;
    for (int s = 0; s < state->n_equalities; s++) {
        worst = wm_greater(wm_rise_pull(state, s, i) - state->now.midpoint[s], worst);
        worst = wm_greater(state->now.midpoint[s] - wm_fall_pull(state, s, i), worst);
    }
    return worst;
}

static void choose_seeds(wm_thread *self, local_round *round) {
    const wm_state *state = round->state;
    const size_t most = DRAWN_PER_SEED * round->n_sets;
    int32_t *drawn = WM_NEW(self, int32_t, 2 * most), seeds[MOST_SETS];
    const size_t n_drawn = wm_choose_violators(self, state, most, drawn + most, 0, drawn);
    wm_best best = wm_new_best(self, round->n_sets);
    for (size_t k = 0; k < n_drawn; k++)
        wm_offer(&best, (float)(violation_of(state, drawn[k]) / state->now.pair_gap), drawn[k]);
    wm_trim_best(&best);
    round->n_sets = best.n;
    for (size_t m = 0; m < best.n; m++) seeds[m] = state->problem->samples[wm_best_index(&best, m)];
    round->seeds = wm_fetch_rows(self, wm_samples_in(state, state->precision), seeds, 0, best.n, NULL);
}

static void find_owners(wm_thread *self, void *context, size_t task) {
    const local_round *round = context;
    const wm_state *state = round->state;
    const size_t first = task * VARIABLES_PER_TASK, end = wm_min(first + VARIABLES_PER_TASK, state->n_active);
    int32_t places[VARIABLES_PER_TASK], index[VARIABLES_PER_TASK], owner[VARIABLES_PER_TASK];
    float closeness[VARIABLES_PER_TASK];
    size_t n = 0;
    for (size_t k = first; k < end; k++) {
        places[n] = (int32_t)k;
        index[n] = state->problem->samples[state->order[k]];
        n += violation_of(state, state->order[k]) >= -NEARLY_VIOLATING * state->now.pair_gap;
    }
    const size_t row_bytes = VARIABLES_PER_TASK * wm_real_size(state->precision);
    void **rows = wm_row_pointers(self, wm_alloc(self, round->n_sets, row_bytes), round->n_sets, row_bytes);
    wm_kernel_rows(self, &(wm_columns){wm_samples_in(state, state->precision), index, .n = n}, round->seeds,
                   round->n_sets, rows);
    for (size_t k = 0; k < n; k++) closeness[k] = -1, owner[k] = (int32_t)(task % round->n_sets);
    for (size_t m = 0; m < round->n_sets; m++)
        for (size_t k = 0; k < n; k++) {
            const float value =
                state->precision == WM_FLOAT32 ? ((float *)rows[m])[k] : (float)((double *)rows[m])[k];
            const int32_t nearer = -(value > closeness[k] && value > 0);
            owner[k] = (nearer & (int32_t)m) | (~nearer & owner[k]);
            closeness[k] = value > closeness[k] ? value : closeness[k];
        }
    memset(round->owner + first, NO_SET, end - first);
    for (size_t k = 0; k < n; k++)
        round->owner[places[k]] = (uint8_t)owner[k], round->closeness[places[k]] = closeness[k];
}

/* Whether enough variables have a kernel value above zero with their seed. If not, the kernel matrix is
 * nearly diagonal, and the sets would be filled with arbitrary variables instead of violators. */
static bool has_neighbours(const local_round *round) {
    size_t n_candidates = 0, n_near = 0;
    for (size_t k = 0; k < round->state->n_active; k++)
        if (round->owner[k] != NO_SET) n_candidates++, n_near += round->closeness[k] > 0;
    return (double)n_near >= LEAST_NEIGHBOURS * (double)wm_min(round->size * round->n_sets, n_candidates);
}

/* Lists the variables of set m, in the order of the active ones. */
static size_t list_nearest(wm_thread *self, const local_round *round, size_t m, int32_t *members) {
    const size_t mark = wm_mark(self), n_active = round->state->n_active;
    wm_best best = wm_new_best(self, round->size);
    const uint8_t *owner = round->owner, *end = owner + n_active;
    for (const uint8_t *at = owner; (at = memchr(at, (int)m, (size_t)(end - at))); at++)
        wm_offer(&best, round->closeness[at - owner], (int32_t)(at - owner));
    wm_trim_best(&best);
    uint8_t *marks = WM_ZEROS(self, uint8_t, n_active);
    for (size_t k = 0; k < best.n; k++) marks[wm_best_index(&best, k)] = 1;
    const size_t n = wm_list_marked(marks, n_active, members);
    for (size_t k = 0; k < n; k++) members[k] = round->state->order[members[k]];
    wm_release(self, mark);
    return n;
}

/* Solving them --------------------------------------------------------------------------------- */

static void solve_set(wm_thread *self, void *context, size_t m) {
    local_round *round = context;
    wm_state *state = round->state;
    local_set *own = &round->sets[m];
    const size_t n = list_nearest(self, round, m, own->members);
    wm_working_set set = wm_new_working_set(self, state, round->size);
    own->progress =
        wm_solve_members(self, &set, own->members, n, round->goal, wm_steps_left(state) / round->n_sets);
    for (size_t k = 0; k < n && own->progress.n_steps; k++) {
        const int32_t i = own->members[k];
        if (!memcmp(&state->variables[i], &set.problem.variables[k], sizeof(wm_variable))) continue;
        own->before[own->n] = state->variables[i];
        own->after[own->n] = set.problem.variables[k];
        own->old_residuals[own->n] = state->residual[i];
        own->members[own->n++] = i;
    }
}

/* Moves the variables of all sets this share of the way from `before` to `after`. */
static void move_members(wm_thread *self, const local_round *round, double share) {
    wm_state *state = round->state;
    state->moves.n = 0;
    for (const local_set *set = round->sets; set < round->sets + round->n_sets; set++)
        for (size_t k = 0; k < set->n; k++) {
            wm_variable v = set->after[k];
            if (share < 1) {
                v.plus = wm_lesser(v.plus + (1 - share) * (set->before[k].plus - v.plus), v.plus_bound);
                v.minus = wm_lesser(v.minus + (1 - share) * (set->before[k].minus - v.minus), v.minus_bound);
                const double in_both = state->parts[0] == WM_JOINT ? wm_lesser(v.plus, v.minus) : 0;
                v.plus -= in_both, v.minus -= in_both;
            }
            wm_set_variable(state, set->members[k], &v);
        }
    wm_update_active(self, state);
}

/* Takes the steps of all sets, d, and returns the fall of the objective as a share of the sum of their own
 * gains. After a share t of d, the objective has fallen by at least t slope - t^2 d'Kd / 2, and the new
 * residuals give Kd. */
static double combine_sets(wm_thread *self, const local_round *round) {
    const wm_state *state = round->state;
    const double old_anchor_pull = state->anchored ? wm_anchor_pull(state) : 0;
    move_members(self, round, 1);
    const double anchor_pull = state->anchored ? wm_anchor_pull(state) : 0;
    double slope = 0, curvature = 0, own_gains = 0;
    for (const local_set *set = round->sets; set < round->sets + round->n_sets; set++) {
        own_gains += set->progress.gain;
        for (size_t k = 0; k < set->n; k++) {
            const double before = wm_coefficient(&set->before[k]), after = wm_coefficient(&set->after[k]);
            const double old_pull = set->old_residuals[k] - old_anchor_pull;
            slope += (after - before) * old_pull - state->settings->epsilon * (fabs(after) - fabs(before));
            curvature += (after - before) * (old_pull - (state->residual[set->members[k]] - anchor_pull));
        }
    }
    if (round->n_sets > 1 && slope > 0 && curvature > MOST_OVERSHOOT * slope) {
        wm_note_route(self, "local sets/shortened step");
        move_members(self, round, slope / curvature);
    }
    return own_gains > 0 ? (slope - curvature / 2) / own_gains : 1;
}

size_t wm_improve_locally(wm_thread *self, wm_state *state, double *n_sets, double goal) {
    const size_t mark = wm_mark(self), size = wm_partial_size(state);
    const size_t n_fitting =
        state->settings->submatrix_bytes / wm_working_set_bytes(state->source, state->settings, size);
    const size_t most = wm_min(wm_min(MOST_SETS, n_fitting), state->n_free / size);
    *n_sets = fmax(fmin(*n_sets, (double)most), 1);
    local_round round = {state,
                         fmax(goal, LOCAL_GAP_SHARE * state->now.pair_gap),
                         (size_t)*n_sets,
                         size,
                         .owner = WM_NEW(self, uint8_t, state->n_active),
                         .closeness = WM_NEW(self, float, state->n_active)};
    choose_seeds(self, &round);
    const double owner_cycles =
        10 + (16 + (double)round.n_sets) * wm_samples_in(state, state->precision)->encoding.cycles;
    wm_parallel_for(self, wm_ceil_div(state->n_active, VARIABLES_PER_TASK),
                    owner_cycles * (double)state->n_active, find_owners, &round);
    if (!has_neighbours(&round)) {
        wm_note_route(self, "local sets/no neighbours");
        *n_sets *= 0.6;
        wm_release(self, mark);
        return 0;
    }
    wm_note_route(self, round.n_sets > 1 ? "local sets/several" : "local sets/one");

    const size_t room = size * round.n_sets;
    int32_t *members = WM_NEW(self, int32_t, room);
    wm_variable *values = WM_NEW(self, wm_variable, 2 * room);
    double *residuals = WM_NEW(self, double, room);
    for (size_t m = 0, first = 0; m < round.n_sets; m++, first += size)
        round.sets[m] =
            (local_set){members + first, values + first, values + room + first, residuals + first, .n = 0};
    wm_parallel_for(self, round.n_sets, CYCLES_PER_SET * (double)round.n_sets, solve_set, &round);
    for (size_t m = 0; m < round.n_sets; m++) {
        state->n_iter += (int64_t)round.sets[m].progress.n_steps;
        state->unbounded |= round.sets[m].progress.unbounded;
    }

    const double ratio = combine_sets(self, &round);
    *n_sets = ratio > INDEPENDENT ? 1.25 * *n_sets + 0.25 : ratio > INTERFERING ? *n_sets : 0.6 * *n_sets;
    wm_release(self, mark);
    return room;
}
