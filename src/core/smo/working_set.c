/* Choosing a working set, computing its submatrix, and solving on it. See working_set.h. */
#include "smo/working_set.h"

#include <math.h>
#include <string.h>

#include "smo/violators.h"

enum {
    /* The size of a working set that cannot hold all active variables. A smaller one needs more rounds,
     * each of which updates all active residuals, and a larger one makes every step slower. The 1024th
     * place is for the anchor. */
    MEMBERS = 1023,
    LEAST_MEMBERS = 128,
    /* The most members of a whole working set is
     * WHOLE_MEMBERS + WHOLE_MEMBERS_PER_EFFORT * max(effort - CHEAP_EFFORT, 0), up to settings.most_members,
     * where wm_encoding.effort is the cost of a kernel value. Keeping the submatrix avoids recomputing
     * values, but makes each step scan more variables. */
    WHOLE_MEMBERS = 1900,
    CHEAP_EFFORT = 50,
    WHOLE_MEMBERS_PER_EFFORT = 25,
    FILL_ROWS = 12,
    ROWS_PER_FILL_GROWTH = 128,
    MOST_FILL_GROWTH = 8,
    SPARSE_FILL_ROWS = 120, /* about a panel from each of two classes */
    /* Pair steps run in bursts of at most BURST_STEPS_PER_MEMBER * members + LEAST_BURST_STEPS steps. The
     * time of each burst that misses its goal adds to the budget for a Newton step. */
    BURST_STEPS_PER_MEMBER = 4,
    LEAST_BURST_STEPS = 100,
    BURSTS_PER_ROUND = 3,
};

/* A round ends when the working set's gap has fallen to this share of its starting value. If the set holds
 * only some of the active variables, going further is wasted, since the next round disturbs the result. If
 * it holds them all, the limit is the accuracy of the float32 pulls within a burst. */
static const double ROUND_GAP_SHARE = 0.25, WHOLE_ROUND_GAP_SHARE = 0.01;
/* From these costs per kernel value on, it pays to compute several rows at once, and to compute half of the
 * submatrix and mirror it. */
static const double CYCLES_TO_FILL_SEVERAL = 1.5, CYCLES_TO_MIRROR = 3;

/* The submatrix is computed by cells if they are expected to save this share of a kernel value's cost. Its
 * values below 2^SUBMATRIX_CUTOFF may then be zero, which only makes the steps slightly inexact. */
static const double CONSTANT_SHARE_TO_FILL = 0.4, SUBMATRIX_CUTOFF = -30;

/* All rows of a sampled set are computed in advance if this share of the last one moved. */
static const double SHARE_TO_FILL_ALL = 0.35;

/* Long work is begun only if a core of this speed would finish it before the deadline. */
static const double SLOW_CYCLES_PER_SECOND = 2e9;

/* The anchor is stored as a variable with this huge value, so that no step brings it to a bound. */
static const double ANCHOR_VALUE = 1e300;

static size_t fitting_members(const wm_samples *samples, const wm_settings *settings) {
    const wm_encoding *encoding = &samples->encoding;
    /* The largest n with size * n^2 + packed * n <= submatrix_bytes. */
    const double size = (double)wm_real_size(encoding->precision);
    const double packed = (double)wm_packed_bytes(encoding, WM_PANEL) / WM_PANEL;
    const double fits =
        (sqrt(packed * packed + 4 * size * (double)settings->submatrix_bytes) - packed) / (2 * size);
    const double wanted = WHOLE_MEMBERS + WHOLE_MEMBERS_PER_EFFORT * fmax(encoding->effort - CHEAP_EFFORT, 0);
    return wm_max((size_t)fmin(fits, fmin(wanted, (double)settings->most_members)), LEAST_MEMBERS);
}

size_t wm_whole_limit(const wm_state *state, wm_precision precision) {
    if (state->n <= LEAST_MEMBERS) return LEAST_MEMBERS;
    return fitting_members(wm_samples_in(state, precision), state->settings);
}

size_t wm_partial_size(const wm_state *state) {
    return wm_min(wm_whole_limit(state, state->precision), MEMBERS);
}

static size_t bytes_needed(const wm_samples *samples, const wm_settings *settings, size_t n) {
    if (!samples) return 0;
    n = wm_min(n, fitting_members(samples, settings));
    return n * n * wm_real_size(samples->encoding.precision) + wm_packed_bytes(&samples->encoding, n);
}

size_t wm_working_set_bytes(const wm_source *source, const wm_settings *settings, size_t n) {
    return wm_max(bytes_needed(source->float32, settings, n), bytes_needed(source->float64, settings, n));
}

/* The submatrix -------------------------------------------------------------------------------- */

/* Copies rows from the cache, which first computes missing ones if they are of use to other problems. It
 * leaves out the columns of the problem's first n_left_out groups. Moves the rows that are still to be
 * computed to the front of `index` and `rows`, and returns their number. */
static size_t copy_cached(wm_thread *self, const wm_working_set *set, wm_cache *cache, size_t n_left_out,
                          int32_t *index, void **rows, size_t n_rows) {
    const wm_state *state = set->state;
    const wm_problem *problem = state->problem;
    const bool everything = set->n == state->n;
    uint8_t *incomplete = WM_ZEROS(self, uint8_t, n_rows);
    size_t begin = 0;
    for (const int32_t *group = problem->groups; group < problem->groups + problem->n_groups; group++) {
        const ptrdiff_t first = state->source->group_start[*group],
                        last = state->source->group_start[*group + 1];
        size_t end = begin;
        while (end < set->n && set->samples[end] < last) end++;
        if (group < problem->groups + n_left_out) {
            begin = end;
            continue;
        }
        const void **cached =
            wm_borrow_rows(self, cache, (size_t)*group, index, n_rows, everything ? WM_KEEP_SHARED : WM_SKIP);
        for (size_t r = 0; r < n_rows; r++) {
            if ((incomplete[r] |= !cached[r])) continue;
            const size_t size = wm_real_size(state->precision);
            if (everything) memcpy((char *)rows[r] + begin * size, cached[r], (end - begin) * size);
            else if (state->precision == WM_FLOAT32)
                for (size_t k = begin; k < end; k++)
                    ((float *)rows[r])[k] = ((const float *)cached[r])[set->samples[k] - first];
            else
                for (size_t k = begin; k < end; k++)
                    ((double *)rows[r])[k] = ((const double *)cached[r])[set->samples[k] - first];
        }
        wm_return_rows(cache, (size_t)*group, cached, n_rows);
        begin = end;
    }
    size_t n_left = 0;
    for (size_t r = 0; r < n_rows; r++)
        if (incomplete[r]) index[n_left] = index[r], rows[n_left++] = rows[r];
    return n_left;
}

/* Cells pay where they can leave out many features. A whole set takes its residuals from its submatrix, which
 * must then have no skipped values. */
static bool fills_by_cells(const wm_working_set *set) {
    const wm_source *source = set->state->source;
    return set->state->skipped && !set->whole && source->locality.constant_share >= CONSTANT_SHARE_TO_FILL;
}

static void clear_padding(const wm_working_set *set, char *row, size_t n_values) {
    const size_t size = wm_real_size(set->problem.precision);
    memset(row + n_values * size, 0, (set->problem.pitch - n_values) * size);
}

static void *new_row(wm_working_set *set, size_t member, size_t n_values) {
    char *row = set->submatrix + set->n_filled++ * set->problem.pitch * wm_real_size(set->problem.precision);
    clear_padding(set, row, n_values);
    set->problem.rows[member] = row;
    return row;
}

/* How many rows to compute together. Cheap rows are computed one at a time. Costly ones come several at once,
 * which fill the micro-kernel's tiles, and which grow as more rows turn out to be needed. Sparse ones come
 * in whole panels. */
static size_t rows_per_fill(const wm_working_set *set) {
    const wm_encoding *encoding = &set->columns.samples->encoding;
    if (wm_is_sparse(encoding)) return SPARSE_FILL_ROWS;
    if (encoding->form == WM_LOOKUP || encoding->cycles < CYCLES_TO_FILL_SEVERAL) return 1;
    return FILL_ROWS * wm_min(1 + set->n_filled / ROWS_PER_FILL_GROWTH, MOST_FILL_GROWTH);
}

/* Whether this many rows of the submatrix can be computed in one go without running far past the deadline. */
static bool has_time_for(const wm_working_set *set, size_t n_rows) {
    const double cycles = (double)n_rows * (double)set->n * set->columns.samples->encoding.cycles;
    return cycles < WM_BRIEF_CYCLES ||
           wm_clock() + cycles / SLOW_CYCLES_PER_SECOND < set->state->settings->deadline;
}

/* Whether most rows will be needed. If so, computing half of the submatrix and mirroring it is cheaper. */
static bool wants_every_row(const wm_working_set *set, size_t n_asked) {
    const size_t n_missing = set->n + set->state->anchored - set->n_filled;
    const bool cached = wm_cache_in(set->state, set->problem.precision);
    const wm_encoding *encoding = &set->columns.samples->encoding;
    if (set->by_cells || encoding->form == WM_LOOKUP || encoding->cycles < CYCLES_TO_MIRROR ||
        3 * n_missing < 2 * set->n)
        return false;
    if (!has_time_for(set, set->n / 2)) return false;
    /* Go through the cache if it may hold these rows already, or if other problems may need them. Between
     * several classes, only sparse rows cost enough to repay computing some that are never used. */
    const wm_source *source = set->state->source;
    if (cached && (set->n < set->state->n || wm_cache_is_reused(source->cache) ||
                   (source->n_groups > 2 && !wm_is_sparse(encoding))))
        return false;
    return 3 * n_asked > 2 * set->n ||
           (8 * set->n_filled >= set->n && 5 * set->problem.n_violating > 3 * n_missing);
}

/* Computes all missing rows of a set that holds every variable. Other problems need the blocks of a group
 * against itself, so those come from the cache. Of the others, those below the diagonal are copied from above
 * it. */
static void mirror_by_groups(wm_thread *self, wm_working_set *set, wm_cache *cache) {
    const wm_problem *problem = set->state->problem;
    const ptrdiff_t *group_start = set->state->source->group_start;
    void *const *all = (void *const *)set->problem.rows;
    int32_t *index = WM_NEW(self, int32_t, set->n);
    void **rows = WM_NEW(self, void *, set->n);
    for (size_t g = 0, begin = 0, end; g < problem->n_groups; g++, begin = end) {
        end = begin + (size_t)(group_start[problem->groups[g] + 1] - group_start[problem->groups[g]]);
        size_t n = 0;
        for (size_t k = begin; k < end; k++)
            if (!all[k]) index[n] = set->samples[k], rows[n++] = new_row(set, k, set->n);
        const size_t mark = wm_mark(self);
        if (n) copy_cached(self, set, cache, g, index, rows, n);
        wm_release(self, mark);
        wm_panels(self, set->problem.precision)
            ->transpose(set->problem.rows, begin, begin, all + begin, 0, end - begin);
    }
}

static void fill_submatrix(wm_thread *self, wm_subproblem *problem, const int32_t *members, size_t n) {
    wm_working_set *set = (wm_working_set *)problem;
    const size_t mark = wm_mark(self);
    wm_cache *cache = wm_cache_in(set->state, problem->precision);
    const bool mirrors = wants_every_row(set, n);
    if (mirrors && cache && set->state->source->n_groups > 2) {
        wm_note_route(self, "mirrored submatrix/by groups");
        mirror_by_groups(self, set, cache);
        wm_release(self, mark);
        return;
    }
    if (mirrors) {
        wm_note_route(self, "solver/mirrored submatrix");
        for (size_t k = 0; k < set->n; k++)
            if (!problem->rows[k]) new_row(set, k, set->n);
        wm_kernel_square(self, &set->columns, (void *const *)problem->rows);
        return;
    }
    int32_t *index = WM_NEW(self, int32_t, n);
    void **rows = WM_NEW(self, void *, n);
    size_t n_new = 0;
    for (size_t k = 0; k < n; k++)
        if (!problem->rows[members[k]]) {
            index[n_new] = set->samples[members[k]];
            rows[n_new++] = new_row(set, (size_t)members[k], set->n);
        }
    if (cache && n_new) n_new = copy_cached(self, set, cache, 0, index, rows, n_new);
    if (n_new) {
        if (!set->columns.packed) wm_pack_columns(self, &set->columns, set->panels);
        const void **encoded = wm_fetch_rows(self, set->columns.samples, index, 0, n_new, NULL);
        if (set->by_cells && n_new >= FILL_ROWS / 2) {
            const bool skips = set->state->source->locality.narrow && problem->precision == WM_FLOAT32;
            wm_cell_rows(self, &set->columns, encoded, n_new, skips ? SUBMATRIX_CUTOFF : -INFINITY, rows);
            for (size_t r = 0; r < n_new; r++) clear_padding(set, rows[r], set->n);
        } else {
            wm_kernel_rows(self, &set->columns, encoded, n_new, rows);
        }
    }
    problem->fill_rows = rows_per_fill(set);
    problem->late = problem->fill_rows > 1 && wm_is_past(set->state->settings->deadline);
    wm_release(self, mark);
}

static void clear_submatrix(wm_thread *self, wm_working_set *set) {
    const wm_state *state = set->state;
    wm_subproblem *problem = &set->problem;
    const wm_samples *samples = wm_samples_in(state, state->precision);
    problem->n = set->n + state->anchored;
    set->by_cells = fills_by_cells(set);
    const size_t padding = WM_SUBMATRIX_PADDING * sizeof(float) / wm_real_size(state->precision);
    problem->pitch = wm_round_up(problem->n, set->by_cells ? WM_PANEL : padding);
    problem->precision = state->precision;
    set->columns = (wm_columns){samples, set->samples, .n = set->n};
    wm_release(self, set->mark);
    /* Rounded up, so that the next submatrix can reuse the scratch blocks. */
    const size_t room = wm_round_up(problem->pitch, problem->n > 512 ? 256 : WM_SUBMATRIX_PADDING);
    set->panels = wm_alloc(self, wm_packed_bytes(&samples->encoding, room), 1);
    set->submatrix = wm_alloc(self, room * room, wm_real_size(state->precision));
    set->n_filled = 0;
    problem->fill_rows = rows_per_fill(set);
    for (size_t k = 0; k < set->n; k++) {
        set->samples[k] = state->problem->samples[set->members[k]];
        problem->diagonal[k] =
            wm_diagonal_value(&samples->encoding.kernel, wm_norm_of(state, set->members[k]));
        problem->rows[k] = NULL;
    }
    if (state->anchored) {
        problem->diagonal[set->n] = state->settings->bias_scale * state->settings->bias_scale;
        wm_set_real(state->precision, new_row(set, set->n, 0), set->n, problem->diagonal[set->n]);
    }
}

wm_working_set wm_new_working_set(wm_thread *self, wm_state *state, size_t most) {
    wm_working_set set = {
        .problem = {.n_equalities = state->n_equalities,
                    .parts = {state->parts[0], state->parts[1]},
                    .epsilon = state->settings->epsilon,
                    .fill = fill_submatrix,
                    .variables = WM_NEW(self, wm_variable, most + 1),
                    .residual = WM_NEW(self, double, most + 1),
                    .diagonal = WM_NEW(self, double, most + 1),
                    .rows = WM_NEW(self, const void *, most + 1)},
        .state = state,
        .members = WM_NEW(self, int32_t, most + 1),
        .samples = WM_NEW(self, int32_t, most),
        .recent = WM_NEW(self, int32_t, most),
        .applied = WM_NEW(self, double, most),
    };
    set.mark = wm_mark(self);
    return set;
}

/* Rounds --------------------------------------------------------------------------------------- */

static void choose_members(wm_thread *self, wm_working_set *set) {
    const wm_state *state = set->state;
    set->whole = state->n_active <= wm_whole_limit(state, state->precision);
    wm_note_route(self, set->whole ? "solver/whole problem" : "solver/sampled working set");
    if (set->whole) {
        set->n = state->n_active;
        WM_COPY(set->members, state->order, set->n);
        WM_COPY(set->recent, state->order, set->n);
    } else {
        set->n = wm_choose_violators(self, state, wm_partial_size(state), set->recent, set->n, set->members);
        if (fills_by_cells(set)) wm_arrange_variables(self, state, set->members, set->n);
    }
    clear_submatrix(self, set);
}

/* Applies the members' latest moves to their own residuals, from the submatrix, and to `sum`, which is
 * sum(b). */
static void refresh(wm_thread *self, wm_working_set *set, double *sum) {
    wm_subproblem *problem = &set->problem;
    const size_t mark = wm_mark(self);
    const void **rows = WM_NEW(self, const void *, set->n);
    double *steps = WM_NEW(self, double, set->n), *sums = WM_ZEROS(self, double, problem->pitch);
    size_t n_moved = 0;
    for (size_t k = 0; k < set->n; k++) {
        const double coefficient = wm_coefficient(&problem->variables[k]),
                     step = coefficient - set->applied[k];
        set->applied[k] = coefficient;
        rows[n_moved] = problem->rows[k];
        steps[n_moved] = step;
        n_moved += step != 0;
        *sum += step;
    }
    wm_sum_rows(self, problem->precision, rows, steps, n_moved, set->n, sums);
    for (size_t k = 0; k < set->n; k++) problem->residual[k] -= sums[k];
    if (set->state->anchored) problem->residual[set->n] = problem->diagonal[set->n] * *sum + problem->epsilon;
    wm_release(self, mark);
}

static void load_members(wm_working_set *set) {
    const wm_state *state = set->state;
    wm_subproblem *problem = &set->problem;
    problem->coasts = state->coasts;
    for (size_t k = 0; k < set->n; k++) {
        problem->variables[k] = state->variables[set->members[k]];
        problem->residual[k] = state->residual[set->members[k]];
        set->applied[k] = wm_coefficient(&problem->variables[k]);
    }
    if (state->anchored) { /* add epsilon, since a positive variable's pull subtracts it */
        problem->variables[set->n] = (wm_variable){.plus = ANCHOR_VALUE, .plus_bound = INFINITY};
        problem->residual[set->n] = wm_anchor_pull(state) + problem->epsilon;
    }
}

/* Most free variables will move again, so their rows are computed in advance, in one parallel loop. With
 * `all`, so are the others. */
static void prefill(wm_thread *self, wm_working_set *set, bool all) {
    const size_t mark = wm_mark(self);
    int32_t *members = WM_NEW(self, int32_t, set->n);
    size_t n = 0;
    for (size_t k = 0; k < set->n; k++)
        if (all || wm_is_free(&set->problem.variables[k], WM_JOINT)) members[n++] = (int32_t)k;
    if (has_time_for(set, n)) fill_submatrix(self, &set->problem, members, n);
    wm_release(self, mark);
}

/* Improves the members, whose extreme pulls are within `extremes`, until their gap is at most `goal`. Returns
 * the number of steps. Their residuals are left up to date only with `refreshed`. */
static size_t optimise(wm_thread *self, wm_working_set *set, const wm_extremes *extremes, double goal,
                       size_t max_steps, bool refreshed) {
    const wm_state *state = set->state;
    wm_subproblem *problem = &set->problem;
    const double step_cycles =
        150 + 6.0 * (double)problem->pitch / (double)wm_panels(self, state->precision)->lanes;
    const size_t burst = BURST_STEPS_PER_MEMBER * problem->n + LEAST_BURST_STEPS;
    size_t n_taken = 0;
    double sum = state->sum;
    for (int n_bursts = 1;; n_bursts++) {
        const size_t n_steps = wm_smo(self, state->precision)
                                   ->step_pairs(self, problem, extremes->midpoint, extremes->pair_gap, goal,
                                                wm_min(burst, max_steps - n_taken));
        n_taken += n_steps;
        if (n_steps == burst || refreshed) refresh(self, set, &sum);
        if (n_steps < burst) break;
        set->credit += (double)n_steps * step_cycles;
        if (wm_newton(self)->step_free(self, problem, set->credit)) {
            wm_note_route(self, "solver/newton step");
            set->credit = 0;
            refresh(self, set, &sum);
        }
        if (set->whole || n_bursts >= BURSTS_PER_ROUND) break;
        wm_checkpoint(self);
    }
    return n_taken;
}

wm_progress wm_solve_members(wm_thread *self, wm_working_set *set, const int32_t *members, size_t n,
                             double goal, size_t max_steps) {
    const wm_state *state = set->state;
    const wm_extremes extremes = wm_extremes_of(self, state, members, n);
    if (!n || !(extremes.pair_gap > goal)) return (wm_progress){0};
    set->n = n;
    WM_COPY(set->members, members, n);
    clear_submatrix(self, set);
    load_members(set);
    if (extremes.pair_gap > 2 * goal) prefill(self, set, false);
    wm_progress progress = {.n_steps = optimise(self, set, &extremes, goal, max_steps, true)};
    progress.unbounded = set->problem.unbounded;
    /* Along a straight line, a quadratic falls by the step times the mean of its negative gradients at the
     * ends. */
    const double anchor_pulls =
        state->anchored ? wm_anchor_pull(state) + set->problem.residual[n] - set->problem.epsilon : 0;
    for (size_t k = 0; k < n; k++) {
        const double before = wm_coefficient_of(state, members[k]), after = set->applied[k];
        const double pulls = state->residual[members[k]] + set->problem.residual[k] - anchor_pulls;
        progress.gain += (after - before) * pulls / 2 - set->problem.epsilon * (fabs(after) - fabs(before));
    }
    return progress;
}

void wm_improve(wm_thread *self, wm_working_set *set, double goal) {
    wm_state *state = set->state;
    wm_subproblem *problem = &set->problem;
    const bool fresh = !set->whole;
    if (fresh) choose_members(self, set);
    load_members(set);
    /* Near the goal only a few steps may be left, so most prefilled rows would go unused. */
    if (fresh && state->now.pair_gap > 2 * goal) {
        /* A cheap row costs several times as much alone as among many. */
        const bool busy = !set->whole && (double)set->n_moved >= SHARE_TO_FILL_ALL * (double)set->n;
        prefill(self, set, busy && rows_per_fill(set) == 1);
    }
    goal = fmax(goal, state->now.pair_gap * (set->whole ? WHOLE_ROUND_GAP_SHARE : ROUND_GAP_SHARE));
    state->n_iter += (int64_t)optimise(self, set, &state->now, goal, wm_steps_left(state), set->whole);
    state->unbounded = problem->unbounded;

    state->moves.n = 0;
    for (size_t k = 0; k < set->n; k++) wm_set_variable(state, set->members[k], &problem->variables[k]);
    set->n_moved = state->moves.n;
    if (set->whole)
        for (size_t k = 0; k < set->n; k++) state->residual[set->members[k]] = problem->residual[k];
    else wm_update_active(self, state);
}
