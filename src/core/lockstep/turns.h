/* Sharing a time limit among tasks, so that each gets far enough to leave a usable model. */
#ifndef WM_LOCKSTEP_TURNS_H
#define WM_LOCKSTEP_TURNS_H

#include "widemargin/runtime.h"

typedef struct {
    size_t task;
    double deadline;
    bool is_resumed; /* whether the task has had a turn before, and stored where it got to */
} wm_turn;

/* Works on a task, and returns whether the turn's deadline stopped it. */
typedef bool (*wm_timed_task)(wm_thread *self, const void *context, wm_turn turn);

/* As wm_parallel_for(), with `cycles` of 0 for one task after another. Each task gets a share of the time
 * that is left. Those that need more go on after the others, until the deadline. */
void wm_take_turns(wm_thread *self, size_t n_tasks, double cycles, double deadline, wm_timed_task task,
                   const void *context);

#endif
