#include "dense/line_search.h"

/* A search stops when the slope has fallen to this share of its value at step 0. */
#define SLOPE_FALL 0.03
#define EXACT_SLOPE 1e-8 /* a smaller share is zero to within rounding */
#define WIDENING 1e3     /* the most that a step grows while the slope is still negative */
#define MAX_PROBES 80

bool wm_refine_step(wm_line_search *s, double slope, double curvature) {
    const double step = s->step;
    /* Past the minimum, a small slope is not enough to stop: a long, gentle rise can undo a short, steep
     * fall. So an upper bound on the change in the function must be negative too. */
    const bool fell =
        slope <= -EXACT_SLOPE * s->first_slope || s->low * s->low_slope + (step - s->low) * slope < 0;
    if (fell && (fabs(slope) <= -SLOPE_FALL * s->first_slope || (slope < 0 && step == s->longest)))
        return false;
    if (isnan(slope) || ++s->n_probes > MAX_PROBES) return false;
    *(slope < 0 ? &s->low : &s->high) = step;
    *(slope < 0 ? &s->low_slope : &s->high_slope) = slope;
    const double aim = SLOPE_FALL / 3 * s->first_slope, low = s->low, high = s->high;
    double next = step - (slope - aim) / curvature;
    if (isinf(high)) {
        next = next > low && next < WIDENING * step ? next : WIDENING * step;
    } else if (!(next > low && next < high)) {
        next = low + (high - low) * (s->low_slope - aim) / (s->low_slope - s->high_slope);
        if (s->n_probes % 2 == 0 || !(next > low && next < high))
            next = low > 0 ? sqrt(low * high) : high / 8;
        if (!(next > low && next < high)) { /* the bracket is one ulp wide */
            next = high;
            s->n_probes = MAX_PROBES;
        }
    }
    s->step = s->n_probes == MAX_PROBES && next != high ? low : next;
    return true;
}
