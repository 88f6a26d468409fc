/* The squared k-support norm (Argyriou, Foygel and Srebro 2012) in place of a plane's ridge:
 *
 *     |x|_(K)^2 = min { sum x_j^2 / t_j : 0 <= t_j <= 1, sum t_j = K }
 *
 * The solver works on whitened weights y, and x = My is sqrt(ridge) w. Its objective 1/2 |y|^2 already
 * includes the plain ridge 1/2 |My|^2, so the term added to it is 1/2 |My|_(K)^2 - 1/2 |My|^2. The norm
 * has a kink wherever x_j = 0. Like the hinge, it is smoothed by an augmented Lagrangian, which here is
 *
 *     min over t of 1/2 sum (x_j + a c_j)^2 / (t_j + a)
 *
 * for a multiplier c and a smoothing a. That is piecewise quadratic. Each entry is in one of three zones:
 * the head (t = 1), the tail (0 < t < 1), where every entry's gradient has the same magnitude T, or pinned
 * near zero (t = 0). */
#include "linear/ksupport.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The smoothing a falls about as fast as sigma grows. Below LEAST_SMOOTHING, the curvature 1 / a would
 * swamp the rest of the Hessian. */
#define FIRST_SMOOTHING 0.1
#define SMOOTHING_DECAY 0.2
#define LEAST_SMOOTHING 1e-10

/* The share of the plain ridge that is subtracted. The remainder exceeds the error of the whitening, and
 * so keeps the objective convex in the tail, where the norm has no curvature. */
#define REMOVED (1 - 100 * WM_KSUPPORT_WHITENING_ERROR)

enum { PINNED, TAIL, HEAD };

/* Finds t_j = clip(|x_j| / T - a, 0, 1) with sum K by variable fixing (Bitran and Hax 1981): compute T as
 * if every undecided entry were in the tail, fix the entries beyond whichever bound on t is violated more,
 * and repeat. Writes the zones and the gradient x_j / (t_j + a), and returns the sum of t_j + a over the
 * tail. */
static double envelope(const double *x, size_t count, size_t rank, double a, unsigned char *zone,
                       double *force) {
    double threshold, share;
    memset(zone, TAIL, count);
    for (;;) {
        double tail_sum = 0, over = 0, under = 0;
        size_t n_head = 0, n_tail = 0;
        for (size_t j = 0; j < count; j++) {
            tail_sum += zone[j] == TAIL ? fabs(x[j]) : 0;
            n_head += zone[j] == HEAD;
            n_tail += zone[j] == TAIL;
        }
        share = (double)rank - (double)n_head + a * (double)n_tail;
        threshold = tail_sum > 0 ? tail_sum / share : 0;
        double ceiling = (1 + a) * threshold, floor = a * threshold;
        for (size_t j = 0; j < count; j++) {
            double size = zone[j] == TAIL ? fabs(x[j]) : floor;
            over += size > ceiling ? size - ceiling : 0;
            under += size < floor ? floor - size : 0;
        }
        if (!(share > 0 && over + under > 0)) break;
        for (size_t j = 0; j < count; j++)
            if (zone[j] == TAIL && (over >= under ? fabs(x[j]) > ceiling : fabs(x[j]) < floor))
                zone[j] = over >= under ? HEAD : PINNED;
    }
    for (size_t j = 0; j < count; j++) {
        /* With nothing in the tail the norm is the Euclidean one. */
        if (zone[j] == TAIL && !(threshold > 0)) zone[j] = HEAD;
        force[j] = zone[j] == TAIL ? copysign(threshold, x[j]) : x[j] / (a + (zone[j] == HEAD));
    }
    return share > 0 ? share : 1;
}

void wm_ksupport_init(wm_thread *self, wm_ksupport *term, size_t rank, const double *transform, size_t count,
                      double scale) {
    size_t stride = wm_padded(count + 1);
    double *map = WM_ZEROS(self, double, (count + 1) * stride), *next = WM_ZEROS(self, double, 8 * stride);
    for (size_t i = 0; i < count * stride; i++) map[i] = scale * transform[i];
    *term = (wm_ksupport){.rank = rank,
                          .map = wm_dense_rows(map, count + 1, count),
                          .smoothing = rank < count ? FIRST_SMOOTHING : 0, /* at full rank there is no kink */
                          .last_row = map + count * stride,
                          .point = next,
                          .change = next + stride,
                          .force = next + 2 * stride,
                          .trial = next + 3 * stride,
                          .trial_force = next + 4 * stride,
                          .scratch = next + 5 * stride,
                          .zone = (unsigned char *)(next + 6 * stride),
                          .trial_zone = (unsigned char *)(next + 7 * stride)};
}

bool wm_ksupport_sharpen(wm_ksupport *term) {
    if (term->smoothing <= LEAST_SMOOTHING) return false;
    term->smoothing *= SMOOTHING_DECAY;
    return true;
}

void wm_ksupport_restart(wm_thread *self, wm_ksupport *term, const double *y) {
    const size_t count = term->map.count;
    const double a = term->smoothing;
    wm_dense(self)->dots(&term->map, y, term->point);
    wm_add_multiple(term->point, a, term->force, count);
    term->share = envelope(term->point, count, term->rank, a, term->zone, term->force);
}

void wm_ksupport_add_gradient(wm_thread *self, wm_ksupport *term, const double *y, double *gradient) {
    wm_dense(self)->dots(&term->map, y, term->scratch);
    for (size_t j = 0; j < term->map.count; j++)
        term->scratch[j] = term->force[j] - REMOVED * term->scratch[j];
    wm_dense(self)->accumulate(&term->map, term->scratch, gradient);
}

/* A diagonal entry of the smoothed norm's Hessian: 1 / (t_j + a) for a head or pinned entry. It is 0 for the
 * tail, whose block is added separately as the rank-one matrix sign(x) sign(x)' / share. */
static double stiffness(const wm_ksupport *term, unsigned char zone) {
    return (zone != TAIL) / (term->smoothing + (zone != PINNED));
}

void wm_ksupport_add_hessian(wm_thread *self, wm_ksupport *term, double *hessian) {
    wm_rows map = term->map;
    double *multipliers = term->scratch;
    for (size_t j = 0; j < map.count; j++)
        multipliers[j] = term->zone[j] == TAIL ? copysign(1, term->point[j]) : 0;
    WM_SET_ZERO(term->last_row, map.stride);
    wm_dense(self)->accumulate(&map, multipliers, term->last_row);
    for (size_t j = 0; j < map.count; j++) multipliers[j] = stiffness(term, term->zone[j]) - REMOVED;
    multipliers[map.count++] = 1 / term->share;
    wm_add_gram(self, &map, multipliers, 1, hessian);
}

void wm_ksupport_aim(wm_thread *self, wm_ksupport *term, const double *direction) {
    wm_dense(self)->dots(&term->map, direction, term->change);
}

double wm_ksupport_probe(wm_ksupport *term, double step, double *curvature) {
    size_t count = term->map.count;
    for (size_t j = 0; j < count; j++) term->trial[j] = term->point[j] + step * term->change[j];
    term->trial_share =
        envelope(term->trial, count, term->rank, term->smoothing, term->trial_zone, term->trial_force);
    double rise = 0, tail = 0;
    for (size_t j = 0; j < count; j++) {
        double change = term->change[j];
        rise += change * (term->trial_force[j] - term->force[j] - REMOVED * step * change);
        *curvature += change * change * (stiffness(term, term->trial_zone[j]) - REMOVED);
        tail += term->trial_zone[j] == TAIL ? copysign(1, term->trial[j]) * change : 0;
    }
    *curvature += tail * tail / term->trial_share;
    return rise;
}

size_t wm_ksupport_accept(wm_ksupport *term) {
    size_t changes = 0;
    for (size_t j = 0; j < term->map.count; j++) {
        changes += term->zone[j] != term->trial_zone[j] ||
                   (term->zone[j] == TAIL && term->point[j] * term->trial[j] < 0);
        term->zone[j] = term->trial_zone[j];
        term->point[j] = term->trial[j];
        term->force[j] = term->trial_force[j];
    }
    term->share = term->trial_share;
    return changes;
}

double wm_ksupport_squared(wm_thread *self, const double *x, size_t count, size_t rank) {
    const size_t mark = wm_mark(self);
    double *force = WM_NEW(self, double, count);
    envelope(x, count, rank, 0, WM_NEW(self, unsigned char, count), force);
    const double squared = wm_dense(self)->dot(x, force, count);
    wm_release(self, mark);
    return squared;
}

static int descending(const void *a, const void *b) {
    double first = *(const double *)a, second = *(const double *)b;
    return (first < second) - (first > second);
}

/* The dual of the k-support norm, |v|_*, is the 2-norm of v's K largest entries. With x = My and the dual
 * point v = force - M gradient, this term's part of the duality gap is the Fenchel gap
 *     1/2 |x|_(K)^2 + 1/2 |v|_*^2 - x.v
 * plus at most 1/2 |gradient|^2, which the caller adds. */
double wm_ksupport_value(wm_thread *self, wm_ksupport *term, const double *y, const double *gradient,
                         double *gap) {
    size_t count = term->map.count;
    double *x = term->trial, *v = term->scratch;
    wm_dense(self)->dots(&term->map, y, x);
    wm_dense(self)->dots(&term->map, gradient, v);
    double norm = wm_ksupport_squared(self, x, count, term->rank);
    *gap = norm / 2;
    for (size_t j = 0; j < count; j++) {
        v[j] = term->force[j] - v[j];
        *gap -= x[j] * v[j];
        v[j] *= v[j];
    }
    qsort(v, count, sizeof *v, descending);
    for (size_t j = 0; j < term->rank; j++) *gap += v[j] / 2;
    return (norm - REMOVED * wm_squared_norm(self, x, count)) / 2;
}
