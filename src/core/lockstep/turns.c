#include "lockstep/turns.h"

#include <math.h>

/* A task may take this multiple of an equal share of the time that is left. */
#define FAIR_SHARE 1.3

typedef struct {
    wm_timed_task run;
    const void *context;
    double deadline;
    size_t n_side_by_side, n_waiting, *waiting;
    bool is_resumed, *needs_more;
} round_of_turns;

static void take_turn(wm_thread *self, void *context, size_t place) {
    const round_of_turns *round = context;
    if (round->is_resumed && wm_is_past(round->deadline)) return;
    const double n_shares = (double)wm_ceil_div(round->n_waiting - place, round->n_side_by_side);
    const double now = wm_clock(), share = FAIR_SHARE * (round->deadline - now) / n_shares;
    const wm_turn turn = {round->waiting[place], fmin(now + share, round->deadline), round->is_resumed};
    if (turn.is_resumed) wm_note_route(self, "turns/resumed");
    round->needs_more[place] = round->run(self, round->context, turn);
}

void wm_take_turns(wm_thread *self, size_t n_tasks, double cycles, double deadline, wm_timed_task task,
                   const void *context) {
    round_of_turns round = {task, context, deadline, .n_waiting = n_tasks};
    round.n_side_by_side = cycles > 0 ? (size_t)wm_team_size(self) : 1;
    round.waiting = WM_NEW(self, size_t, n_tasks), round.needs_more = WM_ZEROS(self, bool, n_tasks);
    for (size_t place = 0; place < n_tasks; place++) round.waiting[place] = place;
    /* The last task of a round gets all the time that is left, so each round ends a task or the time. */
    do {
        wm_parallel_for(self, round.n_waiting, cycles, take_turn, &round);
        size_t n_left = 0;
        for (size_t place = 0; place < round.n_waiting; place++)
            if (round.needs_more[place]) round.waiting[n_left++] = round.waiting[place];
        round.n_waiting = n_left, round.is_resumed = true;
    } while (round.n_waiting && !wm_is_past(deadline));
}
