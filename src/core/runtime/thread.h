/* What one thread of a team owns. Private to the runtime. */
#ifndef WM_THREAD_H
#define WM_THREAD_H

#include <stdatomic.h>

#include "runtime/platform.h"
#include "widemargin/runtime.h"

typedef struct {
    void *memory;
    size_t bytes;
} wm_block;

struct wm_thread {
    _Alignas(64) struct wm_team *team;
    wm_os_thread os_thread;
    wm_jump *unwind; /* where a failure jumps to: the end of the innermost task */
    int depth;       /* how many parallel loops enclose that task */
    wm_block *blocks;
    size_t n_used, n_blocks;
    wm_block blank;
    atomic_size_t n_done; /* for wm_report(); per thread, since a shared counter would be contended */
    _Atomic double gap;
    double unchecked_cycles; /* the cost of the serial loops run since the last one with checkpoints */
    wm_fault *fault;         /* a copy of wm_options.fault, which is quicker to test here */
};

void wm_free_scratch(wm_thread *self);

/* Counts one occurrence of a hazard, and says whether a test has arranged for it to fail. The count
 * is relaxed because ordering the threads here would hide data races from the thread sanitizer. */
static inline bool wm_fault_strikes(const wm_thread *self, wm_hazard hazard) {
    wm_fault *fault = self->fault;
    if (__builtin_expect(!fault, 1) || fault->hazard != hazard) return false;
    const size_t number = __atomic_fetch_add(&fault->n_seen, 1, __ATOMIC_RELAXED);
    return fault->start <= number && number < fault->stop;
}

#endif
