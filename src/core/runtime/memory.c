/* Aligned blocks, and each thread's stack of them. */
#include <stdlib.h>
#include <string.h>
#ifdef __linux__
#include <sys/mman.h>
#endif

#include "runtime/thread.h"

/* The address sanitizer knows only the size that malloc returned, and a reused block may be larger than
 * its current user asked for. So the unused remainder of each scratch block is poisoned. */
#if defined(__SANITIZE_ADDRESS__)
#define POISONING true
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define POISONING true
#endif
#endif

#ifdef POISONING
#include <sanitizer/asan_interface.h>
#else
#define POISONING false
#define ASAN_POISON_MEMORY_REGION(memory, bytes) ((void)(memory), (void)(bytes))
#define ASAN_UNPOISON_MEMORY_REGION(memory, bytes) ((void)(memory), (void)(bytes))
#endif

enum {
    ALIGNMENT = 64, /* a cache line, and the widest vector */
    HUGE_PAGE = 2 << 20,
    /* Only blocks of this size get huge pages. malloc reuses smaller ones between calls, and a huge page
     * that is hardly used is expensive to clear. */
    HUGE_BLOCK = 32 << 20,
};

static void *new_block(size_t bytes) {
    if (bytes > SIZE_MAX / 2) return NULL;
    bytes += WM_SPARE_BYTES;
#ifdef _WIN32
    return _aligned_malloc(bytes, ALIGNMENT);
#else
    void *block;
    return posix_memalign(&block, ALIGNMENT, bytes) ? NULL : block;
#endif
}

void *wm_try_block(wm_thread *self, size_t bytes) {
    return wm_fault_strikes(self, WM_ALLOCATION) ? NULL : new_block(bytes);
}

void wm_use_huge_pages(void *memory, size_t bytes) {
#ifdef __linux__
    const uintptr_t first = wm_round_up((uintptr_t)memory, HUGE_PAGE),
                    end = ((uintptr_t)memory + bytes) / HUGE_PAGE * HUGE_PAGE;
    if (first < end) madvise((void *)first, end - first, MADV_HUGEPAGE);
#else
    (void)memory, (void)bytes;
#endif
}

void wm_free_block(void *block) {
#ifdef _WIN32
    _aligned_free(block);
#else
    free(block);
#endif
}

void *wm_alloc(wm_thread *self, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes)) wm_fail(self, WM_NO_MEMORY, SIZE_MAX);
    if (wm_fault_strikes(self, WM_ALLOCATION)) wm_fail(self, WM_NO_MEMORY, bytes);
    if (self->n_used == self->n_blocks) {
        size_t n_blocks = 2 * self->n_blocks + 64;
        wm_block *blocks = realloc(self->blocks, n_blocks * sizeof *blocks);
        if (!blocks) wm_fail(self, WM_NO_MEMORY, n_blocks * sizeof *blocks);
        memset(blocks + self->n_blocks, 0, (n_blocks - self->n_blocks) * sizeof *blocks);
        self->blocks = blocks;
        self->n_blocks = n_blocks;
    }
    wm_block *block = &self->blocks[self->n_used];
    if (!block->memory || block->bytes < bytes) {
        wm_free_block(block->memory);
        *block = (wm_block){new_block(bytes), bytes};
        if (!block->memory) wm_fail(self, WM_NO_MEMORY, bytes);
        if (bytes >= HUGE_BLOCK) wm_use_huge_pages(block->memory, bytes);
    }
    ASAN_UNPOISON_MEMORY_REGION(block->memory, bytes + WM_SPARE_BYTES);
    self->n_used++;
    return block->memory;
}

void *wm_alloc_zeros(wm_thread *self, size_t count, size_t size) {
    return memset(wm_alloc(self, count, size), 0, count * size);
}

void *wm_blank_table(wm_thread *self, size_t bytes) {
    if (wm_fault_strikes(self, WM_ALLOCATION)) wm_fail(self, WM_NO_MEMORY, bytes);
    if (self->blank.bytes < bytes) {
        free(self->blank.memory);
        self->blank = (wm_block){calloc(bytes, 1), bytes};
        if (!self->blank.memory) wm_fail(self, WM_NO_MEMORY, bytes);
    }
    return self->blank.memory;
}

size_t wm_mark(const wm_thread *self) { return self->n_used; }

void wm_release(wm_thread *self, size_t mark) {
    for (size_t i = mark; POISONING && i < self->n_used; i++)
        ASAN_POISON_MEMORY_REGION(self->blocks[i].memory, self->blocks[i].bytes + WM_SPARE_BYTES);
    self->n_used = mark;
}

void wm_free_scratch(wm_thread *self) {
    for (size_t i = 0; i < self->n_blocks; i++) wm_free_block(self->blocks[i].memory);
    free(self->blocks);
    free(self->blank.memory);
}
