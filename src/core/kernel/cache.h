/* A cache of kernel rows, shared by problems on the same samples.
 *
 * The samples come in groups (classes), and each group has a shelf that holds rows against that
 * group alone. So a sample's values against one class serve every pair, fold and C with that class.
 * A cached value equals the computed one bit for bit: what is cached never changes a result. */
#ifndef WM_CACHE_H
#define WM_CACHE_H

#include "kernel/block.h"

/* What to do about a row that is not cached. */
typedef enum {
    WM_SKIP, /* give NULL */
    WM_KEEP, /* compute it, and cache it */
    /* Compute it, but cache it only if another problem can want it: a sample's row against its own
     * group, if there are more than two, or any row if the cache's owner expects reuse. Fresh memory costs
     * more than cheap rows. */
    WM_KEEP_SHARED,
} wm_on_miss;

/* Lends out the rows of samples index[0 .. n) against a group, until wm_return_rows(). Uses scratch
 * memory. */
const void **wm_borrow_rows(wm_thread *self, wm_cache *cache, size_t group, const int32_t *index, size_t n,
                            wm_on_miss on_miss);
void wm_return_rows(wm_cache *cache, size_t group, const void *const *rows, size_t n);

/* Whether any row can serve more than one problem. */
bool wm_cache_is_shared(const wm_cache *cache);

/* As wm_kernel_sums(), with a group for the columns. */
void wm_cached_sums(wm_thread *self, wm_cache *cache, size_t group, const int32_t *index, const double *coef,
                    size_t n_rows, double *sums);

#endif
