/* How a variable b = plus - minus may move.
 *
 * With one equality or none, the two parts move as one coefficient (WM_JOINT), and at most one of them is
 * positive. The nu machines have two equalities, one on the sum of the plus parts and one on that of the
 * minus parts. A step then moves two parts of the same kind (WM_PLUS or WM_MINUS). Throughout the solver,
 * `s` numbers the equalities, and parts[s] says what moves under equality s. */
#ifndef WM_VARIABLE_H
#define WM_VARIABLE_H

#include "widemargin/smo.h"

typedef enum { WM_JOINT, WM_PLUS, WM_MINUS } wm_part;

static inline double wm_coefficient(const wm_variable *v) { return v->plus - v->minus; }

static inline bool wm_rises_by_minus(const wm_variable *v, wm_part part) {
    return part == WM_JOINT ? v->minus > 0 : part == WM_MINUS;
}

static inline bool wm_falls_by_plus(const wm_variable *v, wm_part part) {
    return part == WM_JOINT ? v->plus > 0 : part == WM_PLUS;
}

/* How far b can move before it meets a bound, or the kink of |b| at zero. */
static inline double wm_room_to_rise(const wm_variable *v, wm_part part) {
    return wm_rises_by_minus(v, part) ? v->minus : v->plus_bound - v->plus;
}

static inline double wm_room_to_fall(const wm_variable *v, wm_part part) {
    return wm_falls_by_plus(v, part) ? v->plus : v->minus_bound - v->minus;
}

/* What to add to the residual to get the variable's pull (see smo.h) for a rise: +-epsilon, or -blocked if
 * b cannot rise. wm_fall_correction() is the same for a fall, and gives +blocked if b cannot fall. */
static inline double wm_rise_correction(const wm_variable *v, wm_part part, double epsilon, double blocked) {
    return !(wm_room_to_rise(v, part) > 0) ? -blocked : wm_rises_by_minus(v, part) ? epsilon : -epsilon;
}

static inline double wm_fall_correction(const wm_variable *v, wm_part part, double epsilon, double blocked) {
    return !(wm_room_to_fall(v, part) > 0) ? blocked : wm_falls_by_plus(v, part) ? -epsilon : epsilon;
}

/* Whether the part lies strictly between zero and its bound. */
static inline bool wm_is_free(const wm_variable *v, wm_part part) {
    return (part != WM_MINUS && v->plus > 0 && v->plus < v->plus_bound) ||
           (part != WM_PLUS && v->minus > 0 && v->minus < v->minus_bound);
}

/* Moves one part by `step`. A result within rounding of 0 or of the bound is set to it exactly, so that
 * rounding does not leave the variable free. */
static inline void wm_move_part(double *value, double bound, double step) {
    const double slack = 0x1p-49 * (step > 0 ? *value + step : *value), moved = *value + step;
    *value = step > 0 ? (moved + slack >= bound ? bound : moved) : (moved <= slack ? 0 : moved);
}

/* Changes b by `step`, which must be within its room. */
static inline void wm_move(wm_variable *v, wm_part part, double step) {
    if (step > 0 ? wm_rises_by_minus(v, part) : !wm_falls_by_plus(v, part))
        wm_move_part(&v->minus, v->minus_bound, -step);
    else wm_move_part(&v->plus, v->plus_bound, step);
}

#endif
