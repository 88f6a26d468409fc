/* Quickselect on distinct keys, with a branch-free inner loop. See select.h. */
#include "runtime/select.h"

wm_best wm_new_best(wm_thread *self, size_t n_wanted) {
    return (wm_best){.keys = WM_NEW(self, uint64_t, 2 * n_wanted + 1), .n_wanted = n_wanted};
}

static size_t common_divisor(size_t a, size_t b) { return b ? common_divisor(b, a % b) : a; }

size_t wm_scattering_stride(size_t n) {
    size_t stride = (size_t)(0.618 * (double)n) + 1; /* the golden ratio */
    while (common_divisor(n, stride) != 1) stride++;
    return stride;
}

double wm_median_of_few(double *values, size_t n) {
    for (size_t k = 1; k < n; k++) {
        const double value = values[k];
        size_t place = k;
        for (; place > 0 && values[place - 1] > value; place--) values[place] = values[place - 1];
        values[place] = value;
    }
    return values[n / 2];
}

size_t wm_count_minority(const double *values, size_t n, double *leader) {
    double candidate = 0;
    for (size_t k = 0, lead = 0; k < n; k++) { /* Boyer and Moore's vote */
        if (!lead) candidate = values[k];
        lead = values[k] == candidate ? lead + 1 : lead - (lead > 0);
    }
    size_t n_others = 0;
    for (size_t k = 0; k < n; k++) n_others += values[k] != candidate;
    *leader = candidate;
    return n_others;
}

static void swap(uint64_t *a, uint64_t *b) {
    const uint64_t first = *a;
    *a = *b;
    *b = first;
}

void wm_trim_best(wm_best *best) {
    if (best->n <= best->n_wanted) return;
    uint64_t *keys = best->keys;
    size_t low = 0, high = best->n - 1;
    for (uint32_t draw = 1; low < high;) {
        draw = draw * WM_SCRAMBLE + 1;
        swap(&keys[low + (size_t)((uint64_t)draw * (high - low) >> 32)], &keys[high]);
        const uint64_t pivot = keys[high];
        size_t split = low;
        for (size_t k = low; k < high; k++) {
            const bool better = keys[k] > pivot;
            swap(&keys[k], &keys[split]);
            split += better;
        }
        swap(&keys[split], &keys[high]);
        if (split == best->n_wanted) break;
        if (split < best->n_wanted) low = split + 1;
        else high = split - 1;
    }
    best->least = keys[best->n_wanted];
    best->n = best->n_wanted;
}
