/* Formulations that fix the total of the positive b, solved by a search among ordinary SVMs.
 *
 * For a given Lagrange multiplier m of that constraint, a nu-classifier is an SVM with the targets +-m, a
 * one-class machine is one with the target m and no intercept, and a nu-regressor is an SVR with epsilon =
 * m. The total is a monotone, piecewise linear function of m, but can be as steep as a staircase. So the
 * search keeps one trial whose total is under the wanted one and one whose total is over it. It ends when
 * the linear mixture of the two that has the wanted total is certified. */

#include "linear/certificate.h"

/* Each trial is solved to this share of tol. */
#define TRIAL_ACCURACY 0.2
/* Enough to find the multiplier's exponent, and then to halve the bracket down to rounding. */
#define MAX_TRIALS 120
/* A nu-classifier has no margin if the multiplier would be below this share of highest_multiplier(). */
#define LEAST_MULTIPLIER 1e-60
/* A row is an outlier if its squared norm is this many times the geometric mean of them all. */
#define OUTLYING 1e12
/* With outliers, the search gives up once its stalled trials have taken this many Newton steps. The caller
 * then solves without those rows. */
#define MAX_WASTED_STEPS 4000

typedef struct {
    double multiplier, total;
    double *dual, *weights;
} trial;

static trial new_trial(wm_thread *self, const wm_rows *rows, double multiplier) {
    return (trial){multiplier, 0, WM_ZEROS(self, double, rows->count),
                   WM_ZEROS(self, double, wm_padded(rows->width))};
}

/* Solves the SVM for one multiplier. `n_iter` counts the Newton steps of all trials, which share max_iter. */
static wm_result solve_at(wm_thread *self, wm_plane plane, const wm_linear_svm *svm, trial *at,
                          int64_t *n_iter) {
    const size_t mark = wm_mark(self), count = plane.hinge.rows.count;
    plane.hinge.tol = TRIAL_ACCURACY * svm->tol;
    if (plane.hinge.max_iter >= 0) plane.hinge.max_iter -= *n_iter;
    if (svm->formulation == WM_NU_REGRESSOR) {
        plane.hinge.epsilon = at->multiplier;
    } else {
        double *target = WM_NEW(self, double, count);
        for (size_t i = 0; i < count; i++)
            target[i] = plane.hinge.lower[i] < 0 ? -at->multiplier : at->multiplier;
        plane.hinge.target = target;
        if (svm->formulation == WM_NU_CLASSIFIER) plane.hinge.tol *= at->multiplier;
    }
    wm_result result;
    wm_solve_plane(self, &plane, &(wm_answers){at->dual, at->weights, &result});
    *n_iter += result.n_iter;
    double *positive = WM_NEW(self, double, count);
    for (size_t i = 0; i < count; i++) positive[i] = wm_greater(at->dual[i], 0);
    at->total = wm_compensated_sum(positive, count);
    wm_release(self, mark);
    return result;
}

/* The largest |x_i|^2 that is at most `outlying` times their geometric mean. */
static double largest_square(wm_thread *self, const wm_rows *rows, double outlying) {
    double *squares = WM_NEW(self, double, rows->count), largest = 0;
    wm_dots(self, rows, NULL, squares);
    const double limit = outlying * wm_geometric_mean(squares, rows->count);
    for (size_t i = 0; i < rows->count; i++)
        if (!(squares[i] > limit)) largest = wm_greater(squares[i], largest);
    return largest;
}

/* A multiplier at which the wanted total is certainly reached, if no |x_i|^2 exceeds `largest`. For a
 * regressor, whose total falls as the multiplier grows, one at which the total is zero. */
static double highest_multiplier(wm_thread *self, const wm_hinge *hinge, const wm_linear_svm *svm,
                                 double largest) {
    double least = INFINITY, most = -INFINITY;
    for (size_t i = 0; i < hinge->rows.count; i++)
        least = wm_lesser(hinge->target[i], least), most = wm_greater(hinge->target[i], most);
    const double multiplier = svm->formulation == WM_NU_REGRESSOR ? most - least : 4 * svm->total * largest;
    if (!isfinite(multiplier)) wm_fail(self, WM_OVERFLOW, 0);
    return multiplier > 0 ? multiplier : 1;
}

/* The multiplier to try next. While the bracket's lower end is 0, divide its upper end by 4, 16, 256 and so
 * on. Then take geometric means until the ends are within a factor of 4, and then alternate linear
 * interpolation with bisection. */
static double next_multiplier(const trial *under, const trial *over, double share, int n_trials) {
    const double low = wm_lesser(under->multiplier, over->multiplier),
                 high = wm_greater(under->multiplier, over->multiplier);
    if (low == 0) return ldexp(high, -(1 << (n_trials < 6 ? n_trials : 6)));
    if (high > 4 * low) return sqrt(low) * sqrt(high);
    return under->multiplier + (n_trials % 2 ? 0.5 : share) * (over->multiplier - under->multiplier);
}

static void mix(const double *under, const double *over, double share, size_t count, double *out) {
    for (size_t i = 0; i < count; i++) /* exact where the two agree, and at either end */
        out[i] = share < 0.5 ? under[i] + share * (over[i] - under[i])
                             : over[i] + (1 - share) * (under[i] - over[i]);
}

void wm_solve_nu(wm_thread *self, const wm_plane *plane, const wm_linear_svm *svm,
                 wm_linear_solution *solution) {
    const wm_rows *rows = &plane->hinge.rows;
    const bool regressor = svm->formulation == WM_NU_REGRESSOR;
    const double usual = largest_square(self, rows, OUTLYING), largest = largest_square(self, rows, INFINITY);
    const double top = highest_multiplier(self, &plane->hinge, svm, usual), wanted = svm->total;
    trial under = new_trial(self, rows, regressor ? top : 0),
          over = new_trial(self, rows, regressor ? 0 : top);
    trial next = new_trial(self, rows, 0);
    int64_t n_iter = 0, n_wasted = 0;
    wm_result last = solve_at(self, *plane, svm, &over, &n_iter);
    if (!regressor && over.total < (1 - WM_BALANCE) * wanted && last.outcome == WM_CONVERGED) {
        over.multiplier = highest_multiplier(self, &plane->hinge, svm, largest);
        last = solve_at(self, *plane, svm, &over, &n_iter);
    }
    for (int n_trials = 1;; n_trials++) {
        /* A regressor's total may fall short even at epsilon = 0. That is still feasible: in b = plus - minus
         * (problems.h), the shortfall can be added to both parts without changing b. */
        const double share = over.total > wanted ? (wanted - under.total) / (over.total - under.total) : 1;
        mix(under.dual, over.dual, share, rows->count, solution->dual);
        mix(under.weights, over.weights, share, rows->width, solution->weights);
        const double margin = under.multiplier + share * (over.multiplier - under.multiplier);
        const bool stopped = last.outcome == WM_MAX_ITER || last.outcome == WM_MAX_TIME;
        solution->result =
            (wm_result){.margin = margin, .outcome = stopped ? last.outcome : WM_STALLED, .n_iter = n_iter};
        wm_certify_svm(self, svm, true, solution);
        if (solution->result.outcome == WM_CONVERGED || stopped || n_trials == MAX_TRIALS) return;

        next.multiplier = next_multiplier(&under, &over, share, n_trials);
        if (next.multiplier == under.multiplier || next.multiplier == over.multiplier)
            next.multiplier = (under.multiplier + over.multiplier) / 2;
        if (next.multiplier == under.multiplier || next.multiplier == over.multiplier ||
            next.multiplier < LEAST_MULTIPLIER * top)
            return;
        WM_COPY(next.dual, solution->dual, rows->count);
        last = solve_at(self, *plane, svm, &next, &n_iter);
        if (largest > usual && last.outcome == WM_STALLED && (n_wasted += last.n_iter) > MAX_WASTED_STEPS)
            return;
        trial *replaced = next.total >= (1 - WM_BALANCE) * wanted ? &over : &under;
        const trial spare = *replaced;
        *replaced = next;
        next = spare;
    }
}
