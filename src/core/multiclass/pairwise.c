/* Runs the one-vs-one vote count, or the coupling of probabilities, on blocks of rows in parallel. */
#include "multiclass/pairwise.h"

/* Multiples of every instruction set's lanes. */
enum { LEAST_TASK_ROWS = 8, MOST_TASK_ROWS = 32 };
/* From this many classes on, a row costs so much that a task gets only LEAST_TASK_ROWS rows. */
enum { MANY_CLASSES = 64 };

static size_t task_rows(const wm_pairwise_call *call) {
    return call->n_classes < MANY_CLASSES ? MOST_TASK_ROWS : LEAST_TASK_ROWS;
}

static void combine_rows(wm_thread *self, void *context, size_t task) {
    const wm_pairwise_call *call = context;
    const size_t first = task * task_rows(call), end = wm_min(first + task_rows(call), call->n_rows);
    (call->a ? wm_pairwise(self)->couple : wm_pairwise(self)->tally)(self, call, first, end);
}

void wm_combine_pairs(wm_thread *self, wm_pairwise_call *call) {
    const double k = (double)call->n_classes, row_cycles = k * k * (call->a ? 3 + k / 48 : 0.5);
    wm_parallel_for(self, wm_ceil_div(call->n_rows, task_rows(call)), row_cycles * (double)call->n_rows,
                    combine_rows, call);
}
