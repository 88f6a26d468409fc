/* The runtime under every call into the core: threads, scratch memory, failure and interruption.
 *
 * wm_run() gives a call a team of threads that lives only as long as the call. The core therefore
 * has no global state: concurrent calls cannot interfere, and a forked child inherits nothing.
 *
 * Failure unwinds. wm_fail(), a failed wm_alloc() and a wm_checkpoint() after Ctrl-C leave the current task
 * and then the whole call, freeing its scratch memory, so no caller checks a status. Do not hold a lock
 * across any of those three, nor across wm_parallel_for(). */
#ifndef WIDEMARGIN_RUNTIME_H
#define WIDEMARGIN_RUNTIME_H

#include <float.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef enum {
    WM_OK,
    WM_NO_MEMORY,
    WM_INTERRUPTED,
    WM_NOT_FINITE, /* the input holds NaN or infinity */
    WM_IRREGULAR,  /* a sparse row repeats a column, or has one that lies outside the matrix */
    WM_OVERFLOW,   /* finite input gave a value beyond float64 */
    WM_UNDERFLOW,  /* a row is not zero, but so small that float64 cannot hold its length */
    WM_NEGATIVE,   /* the input holds a negative value, for which the kernel is not defined */
} wm_status;

typedef enum { WM_BASELINE, WM_AVX2, WM_AVXVNNI, WM_AVX512BW, WM_AVX512, WM_NEON } wm_isa;
typedef enum { WM_FLOAT32, WM_FLOAT64 } wm_precision;

/* Whether this build and this CPU can run an instruction set. */
bool wm_isa_available(wm_isa isa);

/* One thread's handle on its team. Never pass it to another thread. */
typedef struct wm_thread wm_thread;

/* A callback that runs on the calling thread about every 50 ms, with the progress given to wm_report().
 * Returning true interrupts the call. */
typedef bool (*wm_poll)(void *context, size_t n_done, double gap);

/* The events that can fail during a call: an allocation, the start of a thread, and a checkpoint. */
typedef enum { WM_ALLOCATION, WM_THREAD_START, WM_CHECKPOINT } wm_hazard;

/* Fault injection, for tests. Occurrences of the hazard are numbered from 0, across all threads and all
 * calls that share this record, and those in [start, stop) fail. Such calls run every loop in parallel,
 * however small it is, so that small tests reach the threaded code. */
typedef struct {
    wm_hazard hazard;
    size_t start, stop;
    size_t n_seen; /* out */
} wm_fault;

/* For benchmarks. A call with a profile divides its work as if it had n_threads, but runs and times every
 * task on the calling thread. Its critical path is its duration less off_path_seconds. */
typedef struct {
    double off_path_seconds; /* out: added to */
} wm_profile;

typedef struct {
    int n_threads;
    wm_isa isa;
    wm_poll poll; /* may be NULL */
    void *poll_context;
    void (*note_route)(const char *name); /* may be NULL; called from any thread */
    wm_fault *fault;                      /* NULL outside tests */
    size_t detail;       /* out: the bytes that could not be allocated, or what wm_fail() was given */
    wm_profile *profile; /* NULL outside benchmarks */
} wm_options;

/* Runs entry(thread, call) on the calling thread, with a team of threads for its parallel loops. */
typedef void (*wm_entry)(wm_thread *self, void *call);
wm_status wm_run(wm_entry entry, void *call, wm_options *options);

/* An entry point together with its arguments. */
typedef struct {
    wm_entry entry;
    void *call;
} wm_bound_call;

/* Declares `void name(wm_thread *, type *)`, and defines `name_with(type *)`, which binds it to arguments for
 * wm_run(). The compiler thus checks that each entry point gets its own type of arguments. */
#define WM_ENTRY_POINT(name, type)                                                       \
    void name(wm_thread *self, type *call);                                              \
    static inline void name##_untyped(wm_thread *self, void *call) { name(self, call); } \
    static inline wm_bound_call name##_with(type *call) {                                \
        return (wm_bound_call){name##_untyped, (void *)call};                            \
    }

/* Runs tasks 0 .. n_tasks - 1, started in order, and returns when all are done. `cycles` estimates their
 * total cost in CPU cycles; a cheap loop runs on this thread alone. Loops may nest, and idle threads help
 * at any depth. Results must not depend on the number of threads, so the way in which a caller cuts its
 * work into tasks must not affect any rounding. */
typedef void (*wm_task)(wm_thread *self, void *context, size_t task);
void wm_parallel_for(wm_thread *self, size_t n_tasks, double cycles, wm_task task, void *context);

/* The same, on at most `most_threads` threads, for tasks that need much scratch memory. Other threads still
 * help with the loops inside the tasks. */
void wm_parallel_for_some(wm_thread *self, size_t n_tasks, size_t most_threads, double cycles, wm_task task,
                          void *context);

int wm_team_size(const wm_thread *self);
wm_isa wm_team_isa(const wm_thread *self);

/* Unwinds the call if it was interrupted, or if another thread has failed. The runtime calls it before all
 * but the briefest tasks. A long task should call it every few milliseconds. */
void wm_checkpoint(wm_thread *self);
_Noreturn void wm_fail(wm_thread *self, wm_status status, size_t detail);

/* Updates the progress bar: how many problems this thread has just finished, and its current gap. */
void wm_report(wm_thread *self, size_t n_finished, double gap);

/* Records which of several code paths to the same result is being taken, so that tests can check that each
 * is covered. A name has the form "subject/route". Outside tests this costs one comparison. */
void wm_note_route(const wm_thread *self, const char *name);

/* Seconds on a monotonic clock. */
double wm_clock(void);

/* Whether a deadline on wm_clock() has passed. For an infinite one, the clock is not read. */
static inline bool wm_is_past(double deadline) { return deadline <= DBL_MAX && wm_clock() >= deadline; }

/* A vector that starts inside a block of memory may end past it, by up to this many bytes. */
enum { WM_SPARE_BYTES = 64 };

/* Scratch memory is a stack per thread. A block is 64-byte aligned, and may be read up to WM_SPARE_BYTES past
 * its end. It lives until its task ends, or until wm_release() is given a wm_mark() taken before it was
 * allocated. The address sanitizer enforces that size and that lifetime. Released blocks are reused, so
 * allocating in every task is cheap. */
void *wm_alloc(wm_thread *self, size_t count, size_t size);
void *wm_alloc_zeros(wm_thread *self, size_t count, size_t size);
size_t wm_mark(const wm_thread *self);
void wm_release(wm_thread *self, size_t mark);
#define WM_NEW(self, type, count) ((type *)wm_alloc(self, count, sizeof(type)))
#define WM_ZEROS(self, type, count) ((type *)wm_alloc_zeros(self, count, sizeof(type)))

/* memcpy and memset for `count` elements of the type that `to` points to. Both return `to`. */
#define WM_COPY(to, from, count) memcpy(to, from, (count) * sizeof *(to))
#define WM_SET_ZERO(to, count) memset(to, 0, (count) * sizeof *(to))

/* Returns this thread's blank table: zeroed memory that it keeps for the whole call, for lookups by
 * feature. It comes from calloc, so untouched pages cost nothing. Every call returns the same table, so a
 * caller must set the entries that it has written back to zero before the table is used again. */
void *wm_blank_table(wm_thread *self, size_t bytes);

/* A block with the alignment and padding of wm_alloc(), outside the scratch stack. Returns NULL on
 * failure. Free it with wm_free_block(). */
void *wm_try_block(wm_thread *self, size_t bytes);
void wm_free_block(void *block);

/* Asks the system for huge pages. Use it on memory that will be filled completely: faulting in small pages
 * would cost more than computing the kernel values in them. */
void wm_use_huge_pages(void *memory, size_t bytes);

/* GCC deletes a call to a function that only prefetches, unless the function is inlined first. */
#define WM_PREFETCHER static inline __attribute__((always_inline)) void

/* Prefetches these bytes, which need not be valid. The processor follows a run of over 8 kB on its own. */
WM_PREFETCHER wm_prefetch(const void *from, size_t n_bytes) {
    for (size_t done = 0; done < n_bytes + 63 && done < 8192; done += 64)
        __builtin_prefetch((const void *)((uintptr_t)from + done));
}

static inline size_t wm_min(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t wm_max(size_t a, size_t b) { return a > b ? a : b; }
static inline size_t wm_ceil_div(size_t a, size_t b) { return (a + b - 1) / b; }
static inline size_t wm_round_up(size_t a, size_t b) { return wm_ceil_div(a, b) * b; }
static inline size_t wm_real_size(wm_precision precision) { return precision == WM_FLOAT32 ? 4 : 8; }

/* values[i], and values[i] = value, for an array in this precision. */
static inline double wm_get_real(wm_precision precision, const void *values, size_t i) {
    return precision == WM_FLOAT32 ? ((const float *)values)[i] : ((const double *)values)[i];
}

static inline void wm_set_real(wm_precision precision, void *values, size_t i, double value) {
    if (precision == WM_FLOAT32) ((float *)values)[i] = (float)value;
    else ((double *)values)[i] = value;
}

#endif
