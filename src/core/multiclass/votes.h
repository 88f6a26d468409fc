/* One-vs-one labels for a panel of queries, from scores with a known error bound. A pair whose score is
 * within that bound of zero is in doubt, and counts as neither won nor lost. */
#ifndef WM_VOTES_H
#define WM_VOTES_H

#include "simd/dispatch.h"

typedef struct {
    size_t n_classes, n_queries;
    size_t first, second; /* the classes of the next machine */
    int32_t *won, *lost;  /* n_classes x n_queries: the pairs that each class has surely won, and lost */
} wm_votes;

static inline wm_votes wm_new_votes(wm_thread *self, size_t n_classes, size_t n_queries) {
    int32_t *counts = WM_ZEROS(self, int32_t, 2 * n_classes * n_queries);
    return (wm_votes){n_classes, n_queries, 0, 1, counts, counts + n_classes * n_queries};
}

typedef struct {
    /* Counts the votes of the next machine, in the order (0, 1), (0, 2), .... The error of query q's score
     * is at most term_sum * rounding[q]. */
    void (*count)(wm_votes *votes, const double *scores, const double *rounding, double term_sum);
    /* A query's label, or -1 if the pairs in doubt could change it. Ties go to the first class. */
    ptrdiff_t (*winner)(const wm_votes *votes, size_t query);
} wm_voting_table;

WM_DISPATCH_F64(wm_voting)

#endif
