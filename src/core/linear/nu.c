/* The machines with a given mass of b, as a search among machines without one.
 *
 * The multiplier of that constraint is one number, the level: a nu-classifier is an SVM whose targets
 * are +-level, a one-class machine has the target `level` and no intercept, and a nu-regressor is an SVR
 * with epsilon = level. The mass is a monotone, piecewise linear function of the level, but can be as
 * steep as a staircase. So the search keeps a solution on each side of the wanted mass, and ends when
 * the mixture of the two that has this mass is certified. */
#include <string.h>

#include "linear/certificate.h"

/* Each trial is solved to this share of tol. */
#define TRIAL_ACCURACY 0.2
/* Enough to find the level's exponent, and then to halve the bracket down to rounding. */
#define MAX_TRIALS 120
/* A nu-classifier has no margin if the level would be below this share of the largest possible. */
#define LEAST_LEVEL 1e-60
/* A row is an outlier if its squared norm is this many times the geometric mean of them all. */
#define OUTLYING 1e12
/* With outliers, a classifier bears so many trials that stall far from their solution. */
#define MAX_STALLS 2

typedef struct {
    double level, mass;
    double *dual, *weights;
} trial;

static trial new_trial(wm_thread *self, const wm_rows *rows, double level) {
    return (trial){level, 0, WM_ZEROS(self, double, rows->count),
                   WM_ZEROS(self, double, wm_padded(rows->width))};
}

static wm_linear_report solve_at(wm_thread *self, wm_plane plane, const wm_machine *machine, trial *at) {
    const size_t mark = wm_mark(self), count = plane.hinge.rows.count;
    plane.hinge.tol = TRIAL_ACCURACY * machine->tol;
    if (machine->constraint == WM_NU_REGRESSOR) {
        plane.hinge.epsilon = at->level;
    } else {
        double *target = WM_NEW(self, double, count);
        for (size_t i = 0; i < count; i++) target[i] = plane.hinge.lower[i] < 0 ? -at->level : at->level;
        plane.hinge.target = target;
        if (machine->constraint == WM_NU_CLASSIFIER) plane.hinge.tol *= at->level;
    }
    wm_linear_report report;
    wm_solve_plane(self, &plane, &(wm_answers){at->dual, at->weights, &report});
    double *positive = WM_NEW(self, double, count);
    for (size_t i = 0; i < count; i++) positive[i] = wm_greater(at->dual[i], 0);
    at->mass = wm_total(positive, count);
    wm_release(self, mark);
    return report;
}

/* The largest |x_i|^2 that is at most `outlying` times their geometric mean. */
static double largest_square(wm_thread *self, const wm_rows *rows, double outlying) {
    double *squares = WM_NEW(self, double, rows->count), exponents = 0, n_nonzero = 0, largest = 0;
    wm_dots(self, rows, NULL, squares);
    for (size_t i = 0; i < rows->count; i++)
        if (squares[i] > 0) exponents += ilogb(squares[i]), n_nonzero++;
    const double limit = outlying * exp2(exponents / wm_greater(n_nonzero, 1));
    for (size_t i = 0; i < rows->count; i++)
        if (!(squares[i] > limit)) largest = wm_greater(squares[i], largest);
    return largest;
}

/* A level at which the mass is surely reached if no |x_i|^2 is over `largest`, or for a regressor one at
 * which it is zero. */
static double highest_level(wm_thread *self, const wm_hinge *hinge, const wm_machine *machine,
                            double largest) {
    double least = INFINITY, most = -INFINITY;
    for (size_t i = 0; i < hinge->rows.count; i++)
        least = wm_lesser(hinge->target[i], least), most = wm_greater(hinge->target[i], most);
    const double level = machine->constraint == WM_NU_REGRESSOR ? most - least : 4 * machine->mass * largest;
    if (!isfinite(level)) wm_fail(self, WM_OVERFLOW, 0);
    return level > 0 ? level : 1;
}

/* Ever longer strides down from the top find the exponent. Then interpolation alternates with halving. */
static double next_level(const trial *light, const trial *heavy, double share, int n_trials) {
    const double low = wm_lesser(light->level, heavy->level), high = wm_greater(light->level, heavy->level);
    if (low == 0) return ldexp(high, -(1 << (n_trials < 6 ? n_trials : 6)));
    if (high > 4 * low) return sqrt(low) * sqrt(high);
    return light->level + (n_trials % 2 ? 0.5 : share) * (heavy->level - light->level);
}

static void mix(const double *light, const double *heavy, double share, size_t count, double *out) {
    for (size_t i = 0; i < count; i++) /* exact where the two agree, and at either end */
        out[i] = share < 0.5 ? light[i] + share * (heavy[i] - light[i])
                             : heavy[i] + (1 - share) * (light[i] - heavy[i]);
}

void wm_solve_nu(wm_thread *self, const wm_plane *given, const wm_machine *machine, wm_solution *solution) {
    const wm_rows *rows = &given->hinge.rows;
    const bool regressor = machine->constraint == WM_NU_REGRESSOR;
    const double usual = largest_square(self, rows, OUTLYING);
    const double top = highest_level(self, &given->hinge, machine, usual), wanted = machine->mass;
    wm_plane plane = *given;
    trial light = new_trial(self, rows, regressor ? top : 0),
          heavy = new_trial(self, rows, regressor ? 0 : top);
    trial next = new_trial(self, rows, 0);
    const bool has_outliers = !regressor && largest_square(self, rows, INFINITY) > usual;
    int n_stalls = 0;
    wm_linear_report last = solve_at(self, plane, machine, &heavy);
    int64_t n_iter = last.n_iter;
    if (!regressor && heavy.mass < (1 - WM_BALANCE) * wanted && last.outcome == WM_CONVERGED) {
        heavy.level = highest_level(self, &given->hinge, machine, largest_square(self, rows, INFINITY));
        if (given->hinge.max_iter >= 0) plane.hinge.max_iter = given->hinge.max_iter - n_iter;
        last = solve_at(self, plane, machine, &heavy);
        n_iter += last.n_iter;
    }
    for (int n_trials = 1;; n_trials++) {
        /* A regressor that lacks the mass even at epsilon = 0 has the rest in both parts of a variable. */
        const double share = heavy.mass > wanted ? (wanted - light.mass) / (heavy.mass - light.mass) : 1;
        mix(light.dual, heavy.dual, share, rows->count, solution->dual);
        mix(light.weights, heavy.weights, share, rows->width, solution->weights);
        solution->margin = light.level + share * (heavy.level - light.level);
        const bool stopped = last.outcome == WM_MAX_ITER || last.outcome == WM_MAX_TIME;
        solution->report =
            (wm_linear_report){.outcome = stopped ? last.outcome : WM_STALLED, .n_iter = n_iter};
        wm_certify(self, machine, true, solution);
        if (solution->report.outcome == WM_CONVERGED || stopped || n_trials == MAX_TRIALS) return;

        next.level = next_level(&light, &heavy, share, n_trials);
        if (next.level == light.level || next.level == heavy.level)
            next.level = (light.level + heavy.level) / 2;
        if (next.level == light.level || next.level == heavy.level || next.level < LEAST_LEVEL * top) return;
        memcpy(next.dual, solution->dual, rows->count * sizeof *next.dual);
        if (given->hinge.max_iter >= 0) plane.hinge.max_iter = given->hinge.max_iter - n_iter;
        last = solve_at(self, plane, machine, &next);
        n_iter += last.n_iter;
        if (has_outliers && last.outcome == WM_STALLED && last.violation > top && ++n_stalls > MAX_STALLS)
            return;
        trial *side = next.mass >= (1 - WM_BALANCE) * wanted ? &heavy : &light;
        const trial spare = *side;
        *side = next;
        next = spare;
    }
}
