/* A cache of kernel rows, shared by problems on the same samples.
 *
 * The samples come in groups (classes), and the cache has one partition per group. An entry holds one
 * sample's kernel values against the samples of that group, so it serves every pair of classes, fold and
 * value of C that involves the group. A cached value equals the computed one bit for bit, so the contents
 * of the cache never change a result. */
#ifndef WM_CACHE_H
#define WM_CACHE_H

#include "kernel/block.h"

/* What to do about a row that is not cached. */
typedef enum {
    WM_SKIP, /* give NULL */
    WM_KEEP, /* compute it, and cache it */
    /* Compute it, but cache it only if another problem may need it, since writing to fresh memory costs
     * more than computing a cheap row. With wm_cache_call.reused, any row may be needed again. Otherwise
     * only a sample's row against its own group may be, and only if there are more than two groups. */
    WM_KEEP_SHARED,
} wm_on_miss;

/* Returns the rows of samples index[0 .. n) against one group. They are locked against eviction until
 * wm_return_rows(). The list, and rows that are not cached, lie in scratch memory. */
const void **wm_borrow_rows(wm_thread *self, wm_cache *cache, size_t group, const int32_t *index, size_t n,
                            wm_on_miss on_miss);
void wm_return_rows(wm_cache *cache, size_t group, const void *const *rows, size_t n);

/* wm_cache_call.reused: whether any row may serve another problem. */
bool wm_cache_is_reused(const wm_cache *cache);

/* As wm_kernel_sums(), where the columns are the samples of `group`. Rows are read from the cache, and
 * missing ones are added to it. */
void wm_cached_sums(wm_thread *self, wm_cache *cache, size_t group, const int32_t *index, const double *coef,
                    size_t n_rows, double *sums);

#endif
