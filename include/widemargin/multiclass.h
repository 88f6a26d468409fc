/* One-vs-one: from a score per pair of classes to a score or a probability per class.
 *
 * Pairs (i, j) with i < j come in the order (0, 1), (0, 2), ..., (1, 2), ..., and a positive score
 * stands for i. No row's result depends on the others. */
#ifndef WIDEMARGIN_MULTICLASS_H
#define WIDEMARGIN_MULTICLASS_H

#include "widemargin/runtime.h"

typedef struct {
    size_t n_rows, n_classes;
    const double *scores; /* (n_rows, n_pairs) */
    /* If these are NULL, a class gets its number of votes plus s / (3 (|s| + 1)), where s is the sum of
     * its signed scores. Otherwise they are the parameters of LIBSVM's sigmoids P(i | i or j) = 1 / (1 +
     * exp(a * score + b)), and the pairwise probabilities are coupled into one per class. */
    const double *a, *b;
    double *out; /* (n_rows, n_classes) */
} wm_pairwise_call;

WM_ENTRY_POINT(wm_combine_pairs, wm_pairwise_call)

/* Fits Platt's sigmoid P(positive) = 1 / (1 + exp(-(slope * score + intercept))), with slope > 0, for each
 * of many machines. Machine m has the samples offsets[m] .. offsets[m + 1]. */
typedef struct {
    size_t n_machines;
    const ptrdiff_t *offsets;
    const double *scores;
    const double *signed_weights; /* each sample's weight, negated for the negative class */
    double *slopes, *intercepts;  /* out */
} wm_sigmoid_call;

WM_ENTRY_POINT(wm_fit_sigmoids, wm_sigmoid_call)

#endif
