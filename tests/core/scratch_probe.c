/* Prints how many bytes of a scratch block the address sanitizer allows, as it is used and reused. */
#include <sanitizer/asan_interface.h>
#include <stdio.h>

#include "widemargin/runtime.h"

static void show(char *block) { printf("%td\n", (char *)__asan_region_is_poisoned(block, 4096) - block); }

static void allocate(wm_thread *self, void *context, size_t task) {
    (void)task;
    show(*(char **)context = wm_alloc(self, 10, 1));
}

static void probe(wm_thread *self, void *call) {
    (void)call;
    const size_t mark = wm_mark(self);
    char *block = wm_alloc(self, 1000, 1);
    show(block);
    wm_release(self, mark);
    show(block);
    wm_parallel_for(self, 1, 0, allocate, &block);
    show(block);
}

int main(void) { return wm_run(probe, NULL, &(wm_options){.n_threads = 1}); }
