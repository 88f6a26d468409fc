/* The kernel cache. See cache.h. Rows are evicted by the clock algorithm. */
#include "kernel/cache.h"

#include <string.h>

#include "runtime/platform.h"

enum {
    EMPTY = -1,
    ROW_PADDING = 16,          /* wm_sum_rows() reads whole vectors */
    BORROWED_BYTES = 32 << 20, /* wm_cached_sums() borrows about this many bytes of rows at once */
    LEAST_BORROWED_ROWS = 48,
    SPARINGLY_USED = 2 << 20, /* a partition's first bytes get no huge pages: it may never fill them */
};

typedef struct {
    int32_t sample;
    int32_t next; /* in the same bucket */
    int32_t n_borrowers;
    bool recent;
} slot;

typedef struct {
    wm_columns columns;
    size_t row_bytes, n_filled, hand;
    char *rows;
    slot *slots;
    int32_t *buckets; /* a hash table from samples to slots, sized by the capacity, not by n */
} partition;

struct wm_cache {
    wm_mutex mutex;
    size_t n_groups;
    size_t capacity;  /* the most rows in each partition */
    size_t n_buckets; /* in each partition: a power of two, under twice the capacity */
    bool reused;
    void *memory;
    partition partitions[];
};

void wm_free_cache(wm_cache *cache) {
    if (!cache) return;
    wm_mutex_destroy(&cache->mutex);
    wm_free_block(cache->memory);
    wm_free_block(cache);
}

static void *carve(char **memory, size_t bytes) {
    void *start = *memory;
    *memory += wm_round_up(bytes, 64);
    return start;
}

void wm_create_cache(wm_thread *self, wm_cache_call *call) {
    const wm_samples *samples = call->samples;
    const size_t n = samples->n, n_groups = call->n_groups, size = wm_real_size(samples->encoding.precision);
    const size_t head_bytes = sizeof(wm_cache) + n_groups * sizeof(partition);
    wm_cache *cache = call->cache = wm_try_block(self, head_bytes);
    if (!cache) wm_fail(self, WM_NO_MEMORY, head_bytes);
    memset(cache, 0, head_bytes);
    wm_mutex_init(&cache->mutex);
    cache->reused = call->reused;
    cache->n_groups = n_groups;

    size_t packed_bytes = 0, bytes_per_row = 0;
    for (size_t g = 0; g < n_groups; g++) {
        const size_t first = (size_t)call->group_start[g], width = (size_t)call->group_start[g + 1] - first;
        cache->partitions[g].columns = (wm_columns){.samples = samples, .first = first, .n = width};
        cache->partitions[g].row_bytes = wm_round_up(wm_max(width, 1), ROW_PADDING) * size;
        bytes_per_row += cache->partitions[g].row_bytes + sizeof(slot) + 2 * sizeof(int32_t);
        packed_bytes += wm_packed_bytes(&samples->encoding, width);
    }
    /* Keeping the columns packed makes a miss cheap, but they may take at most half of the memory. */
    if (packed_bytes > call->bytes / 2) packed_bytes = 0;
    const size_t fixed_bytes = packed_bytes + n_groups * 5 * 64; /* for alignment */
    cache->capacity = wm_min((call->bytes - packed_bytes) / bytes_per_row, n);
    while (!(cache->memory = wm_try_block(self, fixed_bytes + cache->capacity * bytes_per_row))) {
        if (!cache->capacity) wm_fail(self, WM_NO_MEMORY, fixed_bytes);
        cache->capacity /= 2;
    }

    cache->n_buckets = 1;
    while (cache->n_buckets < cache->capacity) cache->n_buckets *= 2;
    const size_t index_bytes = cache->n_buckets * sizeof(int32_t);

    char *memory = cache->memory;
    if (fixed_bytes > 8 * SPARINGLY_USED) wm_use_huge_pages(memory, fixed_bytes);
    for (partition *each = cache->partitions; each < cache->partitions + n_groups; each++) {
        each->buckets = memset(carve(&memory, index_bytes), EMPTY, index_bytes);
        each->slots = carve(&memory, cache->capacity * sizeof(slot));
        if (packed_bytes)
            wm_pack_columns(self, &each->columns,
                            carve(&memory, wm_packed_bytes(&samples->encoding, each->columns.n)));
    }
    for (partition *each = cache->partitions; each < cache->partitions + n_groups; each++) {
        const size_t bytes = cache->capacity * each->row_bytes;
        each->rows = carve(&memory, bytes);
        if (bytes > SPARINGLY_USED) wm_use_huge_pages(each->rows + SPARINGLY_USED, bytes - SPARINGLY_USED);
    }
}

/* The hash-chain link that points to a sample's slot, or the EMPTY link that ends its bucket. */
static int32_t *link_to(const wm_cache *cache, const partition *on, int32_t sample) {
    int32_t *link = &on->buckets[(size_t)sample & (cache->n_buckets - 1)];
    while (*link != EMPTY && on->slots[*link].sample != sample) link = &on->slots[*link].next;
    return link;
}

/* Takes a slot for a new row, evicting an old one if need be. The slot stays out of the hash table until
 * its row is computed. Returns EMPTY if every slot is borrowed. */
static int32_t claim_slot(const wm_cache *cache, partition *from) {
    size_t chosen = from->n_filled;
    if (chosen < cache->capacity) {
        from->n_filled++;
    } else {
        for (size_t n_tried = 0;; n_tried++) {
            if (n_tried == 2 * cache->capacity) return EMPTY;
            chosen = from->hand;
            from->hand = chosen + 1 < cache->capacity ? chosen + 1 : 0;
            if (!from->slots[chosen].n_borrowers && !from->slots[chosen].recent) break;
            from->slots[chosen].recent = false;
        }
        if (from->slots[chosen].sample != EMPTY)
            *link_to(cache, from, from->slots[chosen].sample) = from->slots[chosen].next;
    }
    from->slots[chosen] = (slot){EMPTY, EMPTY, 1, false};
    return (int32_t)chosen;
}

bool wm_cache_is_reused(const wm_cache *cache) { return cache->reused; }

static bool worth_keeping(const wm_cache *cache, const partition *on, int32_t sample, wm_on_miss on_miss) {
    return on_miss == WM_KEEP || cache->reused ||
           (cache->n_groups > 2 && (size_t)sample - on->columns.first < on->columns.n);
}

const void **wm_borrow_rows(wm_thread *self, wm_cache *cache, size_t group, const int32_t *index, size_t n,
                            wm_on_miss on_miss) {
    partition *from = &cache->partitions[group];
    wm_note_route(self, "solver/cache");
    const void **rows = WM_NEW(self, const void *, n);
    void **fresh = WM_NEW(self, void *, n);
    int32_t *missing = WM_NEW(self, int32_t, 2 * n), *claimed = missing + n;
    size_t n_missing = 0, n_spare = 0;

    wm_lock(&cache->mutex);
    for (size_t r = 0; r < n; r++) {
        const int32_t at = *link_to(cache, from, index[r]);
        rows[r] = at == EMPTY ? NULL : from->rows + (size_t)at * from->row_bytes;
        if (at != EMPTY) {
            from->slots[at].n_borrowers++;
            from->slots[at].recent = true;
        } else if (on_miss != WM_SKIP) {
            missing[n_missing++] = index[r];
        }
    }
    bool full = false;
    for (size_t k = 0; k < n_missing; k++) {
        claimed[k] = EMPTY;
        if (!full && worth_keeping(cache, from, missing[k], on_miss))
            full = (claimed[k] = claim_slot(cache, from)) == EMPTY;
        n_spare += claimed[k] == EMPTY;
    }
    wm_unlock(&cache->mutex);
    if (!n_missing) return rows;

    char *spare = wm_alloc(self, n_spare, from->row_bytes);
    for (size_t r = 0, k = 0; r < n; r++) {
        if (rows[r]) continue;
        rows[r] = fresh[k] = claimed[k] == EMPTY ? spare + --n_spare * from->row_bytes
                                                 : from->rows + (size_t)claimed[k] * from->row_bytes;
        k++;
    }
    const wm_samples *samples = from->columns.samples;
    const size_t used_bytes = from->columns.n * wm_real_size(samples->encoding.precision);
    wm_kernel_rows(self, &from->columns, wm_fetch_rows(self, samples, missing, 0, n_missing, NULL), n_missing,
                   fresh);
    for (size_t k = 0; k < n_missing; k++)
        memset((char *)fresh[k] + used_bytes, 0, from->row_bytes - used_bytes);

    wm_lock(&cache->mutex);
    for (size_t k = 0; k < n_missing; k++) {
        int32_t *link = link_to(cache, from, missing[k]);
        if (claimed[k] == EMPTY || *link != EMPTY) continue; /* another thread may have cached it first */
        *link = claimed[k];
        from->slots[claimed[k]].sample = missing[k];
    }
    wm_unlock(&cache->mutex);
    return rows;
}

void wm_return_rows(wm_cache *cache, size_t group, const void *const *rows, size_t n) {
    partition *to = &cache->partitions[group];
    wm_lock(&cache->mutex);
    for (size_t r = 0; r < n; r++) {
        const size_t at = ((uintptr_t)rows[r] - (uintptr_t)to->rows) / to->row_bytes;
        if (at < cache->capacity) to->slots[at].n_borrowers--;
    }
    wm_unlock(&cache->mutex);
}

void wm_cached_sums(wm_thread *self, wm_cache *cache, size_t group, const int32_t *index, const double *coef,
                    size_t n_rows, double *sums) {
    const partition *from = &cache->partitions[group];
    const size_t step = wm_round_up(BORROWED_BYTES / from->row_bytes + 1, LEAST_BORROWED_ROWS);
    for (size_t first = 0; first < n_rows; first += step) {
        const size_t mark = wm_mark(self), count = wm_min(step, n_rows - first);
        const void **rows = wm_borrow_rows(self, cache, group, index + first, count, WM_KEEP);
        wm_sum_rows(self, from->columns.samples->encoding.precision, rows, coef + first, count,
                    from->columns.n, sums);
        wm_return_rows(cache, group, rows, count);
        wm_release(self, mark);
    }
}
