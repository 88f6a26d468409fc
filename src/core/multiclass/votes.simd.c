/* One-vs-one labels. See votes.h. */
#include "multiclass/votes.h"

static void count(wm_votes *votes, const double *scores, const double *rounding, double term_sum) {
    /* With two classes, as in scikit-learn, a score of zero or more stands for the second. */
    const double sign = votes->n_classes == 2 ? -1 : 1;
    const size_t n = votes->n_queries, i = votes->first * n, j = votes->second * n;
    int32_t *restrict won_i = votes->won + i, *restrict won_j = votes->won + j;
    int32_t *restrict lost_i = votes->lost + i, *restrict lost_j = votes->lost + j;
    for (size_t q = 0; q < n; q++) {
        const double score = sign * scores[q], error = rounding[q] * term_sum;
        const int32_t first = score > error, second = score <= -error;
        won_i[q] += first, lost_j[q] += first;
        won_j[q] += second, lost_i[q] += second;
    }
    if (++votes->second == votes->n_classes) votes->second = ++votes->first + 1;
}

static ptrdiff_t winner(const wm_votes *votes, size_t query) {
    const int32_t *won = votes->won + query, *lost = votes->lost + query;
    const size_t n = votes->n_queries;
    size_t best = 0;
    for (size_t c = 1; c < votes->n_classes; c++)
        if (won[c * n] > won[best * n]) best = c;
    for (size_t c = 0; c < votes->n_classes; c++) {
        const int32_t most = (int32_t)votes->n_classes - 1 - lost[c * n];
        if (c != best && most + (c < best) > won[best * n]) return -1;
    }
    return (ptrdiff_t)best;
}

const wm_voting_table WM_TABLE(wm_voting) = {count, winner};
