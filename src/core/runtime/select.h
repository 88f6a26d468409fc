/* Selecting the k highest of a stream of priorities, in linear time. Offer each priority with wm_offer(),
 * call wm_trim_best(), and read the winners with wm_best_index(). */
#ifndef WM_SELECT_H
#define WM_SELECT_H

#include <string.h>

#include "widemargin/runtime.h"

/* A key holds the bits of a float priority in its high half, and index * WM_SCRAMBLE (mod 2^32) in its low
 * half. WM_UNSCRAMBLE is the inverse factor. Ties, which are common at the start of a fit, are thus broken
 * deterministically, but without favouring the first rows of sorted data. */
#define WM_SCRAMBLE 0x9E3779B1u
#define WM_UNSCRAMBLE 0x0E8B2F51u

typedef struct {
    uint64_t *keys, least; /* a key below `least` cannot be among the best */
    size_t n, n_wanted;
} wm_best;

wm_best wm_new_best(wm_thread *self, size_t n_wanted);

/* Discards all but the n_wanted highest keys, and leaves those in no particular order. */
void wm_trim_best(wm_best *best);

static inline void wm_offer_key(wm_best *best, uint64_t key) {
    best->keys[best->n] = key;
    best->n += key > best->least;
    if (best->n > 2 * best->n_wanted) wm_trim_best(best);
}

static inline void wm_offer(wm_best *best, float priority, int32_t index) {
    uint32_t bits;
    memcpy(&bits, &priority, sizeof bits);
    bits ^= (uint32_t)((int32_t)bits >> 31) | 0x80000000u; /* now ordered as unsigned integers */
    wm_offer_key(best, (uint64_t)bits << 32 | (uint32_t)index * WM_SCRAMBLE);
}

/* A priority below this cannot be among the best. It is NaN until the first trim. */
static inline float wm_least_priority(const wm_best *best) {
    uint32_t bits = (uint32_t)(best->least >> 32);
    bits = bits >> 31 ? bits ^ 0x80000000u : ~bits;
    float priority;
    memcpy(&priority, &bits, sizeof priority);
    return priority;
}

static inline int32_t wm_best_index(const wm_best *best, size_t k) {
    return (int32_t)((uint32_t)best->keys[k] * WM_UNSCRAMBLE);
}

/* The value of rank n / 2. It sorts the values by insertion, so they should be few. */
double wm_median_of_few(double *values, size_t n);

/* The number of values that differ from `*leader`, which is set to the value that most have if there is one.
 */
size_t wm_count_minority(const double *values, size_t n, double *leader);

/* A stride s for which 0, s, 2s, ... (mod n) visits every index once, with each prefix spread evenly. */
size_t wm_scattering_stride(size_t n);

#endif
