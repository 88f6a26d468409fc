/* Fits Platt's (1999) sigmoid by Newton's method. It minimises the cross-entropy against his smoothed
 * targets, (N+ + 1) / (N+ + 2) for positive samples and 1 / (N- + 2) for negative ones.
 *
 * The held-out scores of a poor machine can correlate negatively with the labels. The slope is therefore
 * kept above a small positive floor, so that probabilities always rank samples as their scores do. */
#include <math.h>
#include <stdlib.h>

#include "multiclass/logistic.h"
#include "widemargin/multiclass.h"

enum { MOST_STEPS = 100, MOST_HALVINGS = 40 };

static const double LEAST_SLOPE = 1e-3; /* per unit of the scores' root mean square */
static const double RIDGE = 1e-12, SMALL_DECREMENT = 1e-13;

/* Scores are clipped to this multiple of their median absolute value. */
static const double CLIPPING_MULTIPLE = 20;

typedef struct {
    double slope, intercept;
} sigmoid;

/* Minimises the cross-entropy from the point `at`, over the intercept alone if `fixed_slope` is set.
 * `weight_sum` is the sum of the samples' weights. */
static sigmoid minimise_entropy(wm_thread *self, const wm_logistic_data *data, sigmoid at, bool fixed_slope,
                                double weight_sum) {
    wm_logistic_derivatives here = wm_logistic(self)->derivatives(data, at.slope, at.intercept);
    for (int n_steps = 0; n_steps < MOST_STEPS; n_steps++) {
        const double *g = here.gradient, cross = fixed_slope ? 0 : here.curvature[1];
        const double a = here.curvature[0] * (1 + 1e3 * RIDGE) + RIDGE * weight_sum,
                     c = here.curvature[2] + RIDGE * weight_sum;
        const double determinant = a * c - cross * cross;
        sigmoid step = {fixed_slope ? 0 : (cross * g[1] - c * g[0]) / determinant,
                        (cross * g[0] - a * g[1]) / determinant};
        double descent = -(g[0] * step.slope + g[1] * step.intercept);
        if (!(descent > SMALL_DECREMENT * weight_sum)) break;
        /* A line search on the derivative alone, which convexity allows: halve the step while the loss
         * rises at its end by more than 1/8 of the rate at which it fell at its start. */
        for (int n_halvings = 0; n_halvings < MOST_HALVINGS; n_halvings++) {
            wm_checkpoint(self);
            here = wm_logistic(self)->derivatives(data, at.slope + step.slope, at.intercept + step.intercept);
            if (here.gradient[0] * step.slope + here.gradient[1] * step.intercept <= descent / 8) break;
            step = (sigmoid){step.slope / 2, step.intercept / 2};
            descent /= 2;
        }
        at = (sigmoid){at.slope + step.slope, at.intercept + step.intercept};
    }
    return at;
}

static int ascending_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The loss of a sample grows linearly with its score, so a single huge score would flatten the sigmoid for
 * all the others. This returns the scores clipped to +-20 median |score|.
 *
 * A narrow rbf kernel scores most held-out samples near zero, and then the few other scores hold all the
 * information. So the limit is at least min(1, 20 q), where 1 is the margin and q is the 95th percentile of
 * |score|. If q is zero, the limit is 1. */
static const double *clipped_scores(wm_thread *self, const double *scores, size_t n) {
    double largest = 0;
    size_t n_small = 0;
    for (size_t i = 0; i < n; i++) largest = fabs(scores[i]) > largest ? fabs(scores[i]) : largest;
    for (size_t i = 0; i < n; i++) n_small += CLIPPING_MULTIPLE * fabs(scores[i]) < largest;
    if (n_small <= n / 2) return scores; /* none exceeds the limit, so there is no need to sort */

    double *values = WM_NEW(self, double, n);
    for (size_t i = 0; i < n; i++) values[i] = fabs(scores[i]);
    qsort(values, n, sizeof *values, ascending_doubles);
    const double median = values[n / 2], q = values[(n - 1) * 19 / 20];
    const double limit = q > 0 ? fmax(CLIPPING_MULTIPLE * median, fmin(CLIPPING_MULTIPLE * q, 1)) : 1;
    for (size_t i = 0; i < n; i++) values[i] = fmax(fmin(scores[i], limit), -limit);
    return values;
}

static void fit_sigmoid(wm_thread *self, void *context, size_t m) {
    const wm_sigmoid_call *call = context;
    const ptrdiff_t first = call->offsets[m];
    const size_t n = (size_t)(call->offsets[m + 1] - first);
    wm_logistic_data data = {clipped_scores(self, call->scores + first, n), call->signed_weights + first,
                             .n = n};
    double weight_sum = 0, balance = 0, squares = 0;
    for (size_t i = 0; i < data.n; i++) {
        weight_sum += fabs(data.signed_weights[i]);
        balance += data.signed_weights[i];
        squares += fabs(data.signed_weights[i]) * data.scores[i] * data.scores[i];
    }
    const double positive = (weight_sum + balance) / 2, negative = (weight_sum - balance) / 2;
    const double rms_score = squares > 0 ? sqrt(squares / weight_sum) : 1,
                 least_slope = LEAST_SLOPE / fmax(rms_score, 1);
    data.positive_target = (positive + 1) / (positive + 2);
    data.negative_target = 1 / (negative + 2);
    const double prior = log((positive + 1) / (negative + 1));

    sigmoid best = minimise_entropy(self, &data, (sigmoid){1 / rms_score, prior}, false, weight_sum);
    if (!(best.slope >= least_slope))
        best = minimise_entropy(self, &data, (sigmoid){least_slope, prior}, true, weight_sum);
    call->slopes[m] = best.slope;
    call->intercepts[m] = best.intercept;
}

void wm_fit_sigmoids(wm_thread *self, wm_sigmoid_call *call) {
    wm_parallel_for(self, call->n_machines, 50 * (double)call->offsets[call->n_machines], fit_sigmoid, call);
}
