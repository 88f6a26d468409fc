/* Choosing a working set. It keeps the free variables that joined the last one most recently. Its other
 * places go in equal numbers to variables that violate the KKT conditions and should rise, and to those
 * that should fall.
 *
 * The very worst violators tend to be near each other, and moving a few of them fixes the rest. So
 * violators are sampled, with priority (violation / a uniform random number); the worst is always taken.
 * The random number is a hash of the variable and the step count, so it is the same on any number of
 * threads. */
#include "smo/violators.h"

enum { LEAST_CHUNK = 4096, BLOCK_VARIABLES = 256, CYCLES_PER_VARIABLE = 12 };

/* At most this share of a working set is free variables kept from the last one. Optimising them together
 * with the newcomers keeps one round from undoing the progress of the last. */
static const double KEPT_SHARE = 0.3;

typedef struct {
    const wm_state *state;
    int s;
    size_t n_chunks;
    wm_best *lists; /* the best that can rise, and that can fall, for each chunk */
} draw;

/* `violation` is the pull's distance from the midpoint of the extreme pulls, in units of the gap, so the
 * worst is 1/2 and always wins. `luck` is proportional to 1 / (a uniform random number). */
static inline float priority(float violation, float luck) {
    const float boost = (float)(violation >= 0.499f) * 1e30f, violates = (float)(violation > 0);
    return violation * (boost + violates * luck + (1 - violates));
}

/* Offers n variables to a list. The loops are kept apart so that none has a branch that is hard to predict.
 */
static void offer_block(wm_best *best, const float *violations, const int32_t *which, size_t n,
                        uint32_t salt) {
    float priorities[BLOCK_VARIABLES];
    for (size_t k = 0; k < n; k++) {
        uint32_t hash = ((uint32_t)which[k] + salt) * WM_SCRAMBLE;
        hash = (hash ^ hash >> 15) * WM_UNSCRAMBLE;
        priorities[k] = priority(violations[k], 1 / (float)(int32_t)((hash >> 8) + 1));
    }
    const float least = wm_least_priority(best);
    uint8_t passed[BLOCK_VARIABLES];
    size_t n_passed = 0;
    for (size_t k = 0; k < n; k++) passed[n_passed] = (uint8_t)k, n_passed += !(priorities[k] < least);
    for (size_t k = 0; k < n_passed; k++) wm_offer(best, priorities[passed[k]], which[passed[k]]);
}

static void draw_chunk(wm_thread *self, void *context, size_t chunk) {
    (void)self;
    const draw *job = context;
    const wm_state *state = job->state;
    const int s = job->s;
    const double midpoint = state->now.midpoint[s], gap = state->now.high[s] - state->now.low[s];
    const double per_gap = 1 / (gap > 0 ? gap : state->now.pair_gap);
    const uint32_t salt = (uint32_t)state->n_iter * WM_UNSCRAMBLE;
    wm_best risers = job->lists[2 * chunk], fallers = job->lists[2 * chunk + 1];
    const size_t end = state->n_active * (chunk + 1) / job->n_chunks;
    for (size_t first = state->n_active * chunk / job->n_chunks; first < end; first += BLOCK_VARIABLES) {
        const int32_t *which = state->order + first;
        const size_t n = wm_min(BLOCK_VARIABLES, end - first);
        float rises[BLOCK_VARIABLES], falls[BLOCK_VARIABLES];
        for (size_t k = 0; k < n; k++) {
            rises[k] = (float)((wm_rise_pull(state, s, which[k]) - midpoint) * per_gap);
            falls[k] = (float)((midpoint - wm_fall_pull(state, s, which[k])) * per_gap);
        }
        offer_block(&risers, rises, which, n, salt);
        offer_block(&fallers, falls, which, n, salt);
    }
    wm_trim_best(&risers);
    wm_trim_best(&fallers);
    job->lists[2 * chunk] = risers;
    job->lists[2 * chunk + 1] = fallers;
}

/* Merges the chunks' lists for one direction, and marks the best as members. */
static void mark_best(const draw *job, size_t direction, uint8_t *marks) {
    wm_best *best = &job->lists[direction];
    for (const wm_best *more = best + 2; more < job->lists + 2 * job->n_chunks; more += 2)
        for (size_t k = 0; k < more->n; k++) wm_offer_key(best, more->keys[k]);
    wm_trim_best(best);
    for (size_t k = 0; k < best->n; k++) marks[wm_best_index(best, k)] = 1;
}

size_t wm_list_marked(const uint8_t *marks, size_t n, int32_t *positions) {
    size_t count = 0;
    for (const uint8_t *at = marks; (at = memchr(at, 1, n - (size_t)(at - marks))); at++)
        positions[count++] = (int32_t)(at - marks);
    return count;
}

size_t wm_choose_violators(wm_thread *self, const wm_state *state, size_t size, int32_t *recent,
                           size_t n_recent, int32_t *members) {
    const size_t mark = wm_mark(self);
    uint8_t *marks = WM_ZEROS(self, uint8_t, state->n);
    /* Free variables are never shrunk, so these are still active. */
    int32_t *kept = WM_NEW(self, int32_t, size);
    size_t n_kept = 0;
    for (size_t k = 0; k < n_recent && (double)n_kept < KEPT_SHARE * (double)size; k++)
        if (wm_is_free(&state->variables[recent[k]], WM_JOINT)) kept[n_kept++] = recent[k];

    const size_t n_chunks = wm_min((size_t)wm_team_size(self), state->n_active / LEAST_CHUNK + 1);
    for (int s = 0; s < state->n_equalities; s++) {
        draw job = {state, s, n_chunks, WM_NEW(self, wm_best, 2 * n_chunks)};
        for (size_t k = 0; k < 2 * n_chunks; k++)
            job.lists[k] = wm_new_best(self, (size - n_kept) / (2 * (size_t)state->n_equalities));
        wm_parallel_for(self, n_chunks, CYCLES_PER_VARIABLE * (double)state->n_active, draw_chunk, &job);
        mark_best(&job, 0, marks);
        mark_best(&job, 1, marks);
    }

    for (size_t k = 0; k < n_kept; k++) marks[kept[k]] = 1;
    const size_t n = wm_list_marked(marks, state->n, members);
    size_t n_new = 0;
    for (size_t k = 0; k < n_kept; k++) marks[kept[k]] = 0;
    /* Newcomers are listed in a scattered order, so that those kept next time are not all of one class. */
    for (size_t k = 0, step = wm_scattering_stride(n), at = 0; k < n; k++, at = (at + step) % n)
        if (marks[members[at]]) recent[n_new++] = members[at];
    WM_COPY(recent + n_new, kept, n_kept);
    wm_release(self, mark);
    return n;
}
