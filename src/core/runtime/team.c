/* A team of threads for one call.
 *
 * A parallel loop is posted on a list, where any idle thread can join it. The threads in a loop claim its
 * tasks without a lock. So many small problems run in parallel, and threads that run out of problems help
 * with the loops inside the remaining ones. A thread is started only when a loop has enough work to repay
 * starting it. */
#include <math.h>
#include <stdatomic.h>

#include "runtime/thread.h"

static const double CYCLES_TO_START = 8e5; /* starting and joining a thread takes about 0.1 ms */
static const double CYCLES_TO_SHARE = 4e4; /* handing work to a spinning thread takes microseconds */
static const double CYCLES_PER_LOOP = 1e3; /* added to a serial loop's cost, to space checkpoints */
/* Idle threads spin this long before they sleep, which outlasts the serial part of an SMO round. */
static const double SPIN_SECONDS = 3e-3;
static const double SECONDS_TO_SHARE = 2e-6; /* what a profile charges for each shared loop */
static const double POLL_SECONDS = 0.05;
enum { SLEEP_MILLISECONDS = 20 };

typedef struct loop {
    wm_task task;
    void *context;
    size_t n_tasks;
    size_t n_places; /* how many more threads may join; guarded by the team's mutex */
    int depth;
    struct loop *next;
    atomic_size_t n_claimed;
    atomic_int n_helpers; /* the threads other than its owner that have joined and not yet left */
} loop;

typedef struct wm_team {
    wm_options *options;
    wm_thread *threads; /* the caller is thread 0 */
    wm_mutex mutex;
    wm_condition changed;
    loop *loops;
    atomic_int n_started;
    atomic_uint n_events; /* rises whenever a waiting thread should look again */
    atomic_bool closing;
    atomic_int status;
    double next_poll;
} wm_team;

double wm_clock(void) { return wm_monotonic_seconds(); }
int wm_team_size(const wm_thread *self) { return self->team->options->n_threads; }
wm_isa wm_team_isa(const wm_thread *self) { return self->team->options->isa; }

void wm_report(wm_thread *self, size_t n_finished, double gap) {
    const size_t n_done = atomic_load_explicit(&self->n_done, memory_order_relaxed);
    atomic_store_explicit(&self->n_done, n_done + n_finished, memory_order_relaxed);
    atomic_store_explicit(&self->gap, gap, memory_order_relaxed);
}

void wm_note_route(const wm_thread *self, const char *name) {
    if (self->team->options->note_route) self->team->options->note_route(name);
}

static void record_failure(wm_team *team, wm_status status, size_t detail) {
    int expected = WM_OK;
    if (atomic_compare_exchange_strong(&team->status, &expected, (int)status)) team->options->detail = detail;
}

void wm_fail(wm_thread *self, wm_status status, size_t detail) {
    record_failure(self->team, status, detail);
    wm_long_jump(*self->unwind);
}

static void poll_caller(wm_thread *self) {
    wm_team *team = self->team;
    const wm_options *options = team->options;
    if (self != team->threads || !options->poll || team->status != WM_OK) return;
    if (wm_clock() < team->next_poll) return;
    size_t n_done = 0;
    double gap = 0;
    for (int i = 0; i < team->n_started; i++) {
        n_done += team->threads[i].n_done;
        gap = fmax(gap, team->threads[i].gap);
    }
    if (options->poll(options->poll_context, n_done, gap)) record_failure(team, WM_INTERRUPTED, 0);
    team->next_poll = wm_clock() + POLL_SECONDS;
}

void wm_checkpoint(wm_thread *self) {
    if (wm_fault_strikes(self, WM_CHECKPOINT)) wm_fail(self, WM_INTERRUPTED, 0);
    poll_caller(self);
    if (self->team->status != WM_OK) wm_long_jump(*self->unwind);
}

/* Runs one task, and stops any failure in it from unwinding further. */
static void run_guarded(wm_thread *self, wm_task task, void *context, size_t index, int depth) {
    wm_jump here, *const outer = self->unwind;
    const size_t mark = wm_mark(self);
    const int outer_depth = self->depth;
    self->unwind = &here;
    self->depth = depth;
    if (!wm_set_jump(here)) {
        wm_checkpoint(self);
        task(self, context, index);
    }
    self->unwind = outer;
    self->depth = outer_depth;
    wm_release(self, mark);
}

static void announce(wm_team *team) {
    wm_lock(&team->mutex);
    team->n_events++;
    wm_wake_all(&team->changed);
    wm_unlock(&team->mutex);
}

static void await_event(wm_thread *self, unsigned n_seen) {
    wm_team *team = self->team;
    const double spin_until = wm_clock() + SPIN_SECONDS;
    while (team->n_events == n_seen) {
        poll_caller(self);
        if (wm_clock() < spin_until) {
            wm_yield();
            continue;
        }
        wm_lock(&team->mutex);
        if (team->n_events == n_seen) wm_sleep(&team->changed, &team->mutex, SLEEP_MILLISECONDS);
        wm_unlock(&team->mutex);
    }
}

static void run_unclaimed(wm_thread *self, loop *joined) {
    for (size_t index; (index = joined->n_claimed++) < joined->n_tasks;)
        run_guarded(self, joined->task, joined->context, index, joined->depth);
}

/* Joins the outermost loop that has unclaimed tasks and is nested deeper than `depth`, and stays until it has
 * none. A thread that is waiting for its own loop thus never starts a task much longer than those that it
 * waits for. Returns false if there was no such loop. */
static bool help(wm_thread *self, int depth) {
    wm_team *team = self->team;
    loop *chosen = NULL;
    wm_lock(&team->mutex);
    for (loop *posted = team->loops; posted; posted = posted->next) {
        const bool open = posted->depth > depth && posted->n_places && posted->n_claimed < posted->n_tasks;
        if (open && (!chosen || posted->depth < chosen->depth)) chosen = posted;
    }
    if (chosen) chosen->n_places--, chosen->n_helpers++;
    wm_unlock(&team->mutex);
    if (!chosen) return false;
    run_unclaimed(self, chosen);
    if (--chosen->n_helpers == 0) announce(team); /* the loop may vanish as soon as it has no helpers */
    return true;
}

static wm_thread_result work(void *argument) {
    wm_thread *self = argument;
    for (;;) {
        const unsigned n_seen = self->team->n_events;
        if (self->team->closing) return 0;
        if (!help(self, 0)) await_event(self, n_seen);
    }
}

/* If the system refuses a thread, the others do its share. */
static void start_threads(wm_team *team, size_t n_more) {
    for (; n_more > 0 && team->n_started < team->options->n_threads; n_more--) {
        wm_thread *thread = &team->threads[team->n_started];
        *thread = (wm_thread){.team = team, .fault = team->options->fault};
        if (wm_fault_strikes(thread, WM_THREAD_START) || !wm_spawn(&thread->os_thread, work, thread)) return;
        team->n_started++;
    }
}

/* Runs a loop on this thread, and adds to the profile the time that other threads could have saved. */
static void run_profiled(wm_thread *self, size_t n_tasks, size_t most_threads, wm_task task, void *context) {
    wm_profile *profile = self->team->options->profile;
    const size_t mark = wm_mark(self);
    double longest = 0, total = 0; /* of the tasks' own critical paths */
    for (size_t index = 0; index < n_tasks; index++) {
        wm_checkpoint(self);
        const double begun = wm_clock() - profile->off_path_seconds;
        task(self, context, index);
        wm_release(self, mark);
        const double path = wm_clock() - profile->off_path_seconds - begun;
        longest = fmax(longest, path), total += path;
    }
    profile->off_path_seconds += total - fmax(longest, total / (double)most_threads) - SECONDS_TO_SHARE;
}

void wm_parallel_for(wm_thread *self, size_t n_tasks, double cycles, wm_task task, void *context) {
    wm_parallel_for_some(self, n_tasks, SIZE_MAX, cycles, task, context);
}

void wm_parallel_for_some(wm_thread *self, size_t n_tasks, size_t most_threads, double cycles, wm_task task,
                          void *context) {
    wm_team *team = self->team;
    if (self->fault) cycles = CYCLES_TO_START * team->options->n_threads;
    const double worthwhile =
        team->n_started > 1 || team->options->profile ? CYCLES_TO_SHARE : CYCLES_TO_START;
    if (n_tasks < 2 || team->options->n_threads < 2 || cycles < worthwhile) {
        const size_t mark = wm_mark(self);
        const bool brief = (self->unchecked_cycles += CYCLES_PER_LOOP + cycles) < CYCLES_TO_SHARE;
        if (!brief) self->unchecked_cycles = 0;
        for (size_t index = 0; index < n_tasks; index++) {
            /* Cheap loops skip most checkpoints, since reading the clock would take longer than a task. */
            if (!brief) wm_checkpoint(self);
            task(self, context, index);
            wm_release(self, mark);
        }
        return;
    }

    if (team->options->profile) {
        run_profiled(self, n_tasks, most_threads, task, context);
        return;
    }

    loop own = {task, context, n_tasks, most_threads - 1, .depth = self->depth + 1};
    wm_lock(&team->mutex);
    own.next = team->loops;
    team->loops = &own;
    start_threads(team, wm_min(n_tasks - 1, (size_t)(cycles / CYCLES_TO_START)));
    wm_unlock(&team->mutex);
    announce(team);

    run_unclaimed(self, &own);
    wm_lock(&team->mutex);
    loop **link = &team->loops;
    while (*link != &own) link = &(*link)->next;
    *link = own.next;
    wm_unlock(&team->mutex);
    for (;;) {
        const unsigned n_seen = team->n_events;
        if (!own.n_helpers) break;
        if (!help(self, own.depth)) await_event(self, n_seen);
    }
    wm_checkpoint(self);
}

static void enter(wm_thread *self, void *context, size_t index) {
    (void)index;
    const wm_bound_call *first = context;
    first->entry(self, first->call);
}

wm_status wm_run(wm_entry entry, void *call, wm_options *options) {
    wm_team team = {.options = options, .n_started = 1, .next_poll = wm_clock() + POLL_SECONDS};
    options->detail = (size_t)options->n_threads * sizeof(wm_thread);
    wm_thread caller = {.team = &team, .fault = options->fault};
    team.threads = wm_try_block(&caller, options->detail);
    if (!team.threads) return WM_NO_MEMORY;
    team.threads[0] = caller;
    wm_mutex_init(&team.mutex);
    wm_condition_init(&team.changed);

    run_guarded(team.threads, enter, &(wm_bound_call){entry, call}, 0, 0);

    team.closing = true;
    announce(&team);
    for (int i = 0; i < team.n_started; i++) {
        if (i > 0) wm_join(team.threads[i].os_thread);
        wm_free_scratch(&team.threads[i]);
    }
    wm_condition_destroy(&team.changed);
    wm_mutex_destroy(&team.mutex);
    wm_free_block(team.threads);
    return (wm_status)team.status;
}
