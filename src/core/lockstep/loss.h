/* The losses, on a vector of rows or of machines. Coordinate descent and Newton's method both move a dual
 * coefficient by the same proximal step, and measure the duality gap in the same way. */
#ifndef WM_LOCKSTEP_LOSS_H
#define WM_LOCKSTEP_LOSS_H

#include "lockstep/cohort.h"
#include "simd/vector.h"

/* A residual of at most this share of its target is rounding, and counts as zero in the gap. */
#define RESIDUAL_ROUNDING (32 * BY_PRECISION(FLT_EPSILON, DBL_EPSILON))

INLINE vreal v_positive(vreal a) { return v_max(a, (vreal){0}); }
INLINE vreal v_where(vmask mask, vreal a) { return (vreal)(mask & (vmask)a); }
INLINE vreal v_count(vmask mask) { return v_where(mask, v_splat(1)); }
INLINE vreal v_nonzero(vreal a) { return v_select(a > 0, a, v_splat(1)); }
INLINE vreal v_times_sign(vreal a, vreal of) {
    return (vreal)((vmask)a ^ ((vmask)of & (vmask)v_splat((real)-0.0)));
}

/* `value` moved toward zero by `by`, stopping at zero. */
INLINE vreal v_shrink(vreal value, vreal by) { return v_times_sign(v_positive(v_abs(value) - by), value); }

/* The part of `value` that a dual coefficient can follow: beyond the tube, or on the side of the target. */
INLINE vreal beyond_kink(const wm_linear_objective *loss, vreal value, vreal target, vreal tube) {
    return loss->is_regression ? v_shrink(value, tube) : target * v_positive(target * value);
}

INLINE vreal within_bounds(const wm_linear_objective *loss, vreal dual, vreal cost) {
    return loss->is_squared ? dual : v_min(v_max(dual, -cost), cost);
}

/* How far the residual lies beyond the kink, on the side of a dual coefficient that is not zero. */
INLINE vreal lead_of(const wm_linear_objective *loss, vreal residual, vreal dual) {
    return v_times_sign(residual, dual) - (real)loss->epsilon;
}

/* A row's terms in the sums up to WM_N_GAP_SUMS. The gap is a sum of terms that are never negative, so it
 * keeps its relative accuracy however small it gets. */
INLINE void gap_terms(const wm_linear_objective *loss, vreal target, vreal cost, vreal score, vreal dual,
                      vreal terms[WM_N_GAP_SUMS]) {
    const vreal rounding = (real)RESIDUAL_ROUNDING * v_abs(target), size = v_abs(dual);
    const vreal residual = target - score, tube = v_splat((real)loss->epsilon);
    const vreal excess = v_positive(v_abs(beyond_kink(loss, residual, target, tube)) - rounding);
    const vreal lead = v_select(dual != 0, v_shrink(lead_of(loss, residual, dual), rounding), excess);
    const vreal ahead = v_positive(lead), behind = size * v_positive(-lead);
    if (loss->is_squared) {
        const vreal implied = size / (2 * v_nonzero(cost)); /* the excess that this b would suit */
        terms[WM_LOSS] = cost * excess * excess;
        terms[WM_QUADRATIC] = size * implied / 2;
        terms[WM_ROW_GAP] =
            cost * ((excess - ahead) * (excess + ahead) + (ahead - implied) * (ahead - implied)) + behind;
    } else {
        terms[WM_LOSS] = cost * excess;
        terms[WM_QUADRATIC] = (vreal){0};
        terms[WM_ROW_GAP] = cost * (excess - ahead) + (cost - size) * ahead + behind;
    }
    const vreal first_excess = v_positive(v_abs(beyond_kink(loss, target, target, tube)) - rounding);
    terms[WM_GAINED] =
        cost * (first_excess - excess) * (loss->is_squared ? first_excess + excess : v_splat(1));
    terms[WM_SLACK] = terms[WM_QUADRATIC] - size * lead;
    terms[WM_EXCESS] = v_where(cost > 0, excess * excess);
    terms[WM_LINEAR] = target * dual - tube * size;
}

/* Crammer and Singer's loss works on the k classes of one row, and may read past them. */

INLINE vmask is_class(size_t first, size_t k) { return v_lane_numbers() + (real_bits)first < (real_bits)k; }

/* Projects `point` onto the dual's feasible set: dual = min(cap, point - level), with the level that makes it
 * sum to zero. Michelot's method starts with every class below its cap, and lowers the level until no more
 * classes reach theirs. Values are measured from the least, so that a large point loses no digits. */
INLINE void project_classes(const real *point, const real *target, real cost, size_t k, real *dual) {
    vreal lowest = v_splat(INFINITY);
    for (size_t c = 0; c < k; c += LANES)
        lowest = v_min(lowest, v_select(is_class(c, k), v_load(point + c), lowest));
    const real least = v_smallest(lowest);
    real level = INFINITY;
    for (real n_before = INFINITY;;) {
        vreal sums = {0}, counts = {0};
        for (size_t c = 0; c < k; c += LANES) {
            const vreal value = v_load(point + c) - least, cap = cost * v_load(target + c);
            const vmask is_free = value - level < cap;
            sums += v_where(is_class(c, k), v_select(is_free, value, cap));
            counts += v_count(is_class(c, k) & is_free);
        }
        const real n_free = v_sum(counts);
        if (!(n_free > 0 && n_free < n_before)) break;
        level = v_sum(sums) / n_free;
        n_before = n_free;
    }
    for (size_t c = 0; c < k; c += LANES)
        v_store_first(dual + c, v_min(v_load(point + c) - least - level, cost * v_load(target + c)), k - c);
}

/* A row's terms in the gap, whose lanes are still to be added up. The excess is that of the class whose score
 * plus its margin of 1 is highest. */
INLINE void coupled_gap_terms(const real *target, real cost, const real *scores, const real *dual, size_t k,
                              vreal terms[WM_N_GAP_SUMS]) {
    vreal lowest = v_splat(INFINITY);
    for (size_t c = 0; c < k; c += LANES)
        lowest = v_min(lowest, v_select(is_class(c, k), v_load(target + c) - v_load(scores + c), lowest));
    const real least = v_smallest(lowest);
    UNROLLED_FOR (int q = 0; q < WM_N_GAP_SUMS; q++) terms[q] = (vreal){0};
    for (size_t c = 0; c < k; c += LANES) {
        const vmask inside = is_class(c, k);
        const vreal t = v_where(inside, v_load(target + c)), b = v_where(inside, v_load(dual + c));
        const vreal above =
            v_where(inside, v_positive(t - v_load(scores + c) - least - (real)RESIDUAL_ROUNDING));
        terms[WM_LOSS] += cost * t * above;
        terms[WM_GAINED] += cost * t * (1 - above);
        terms[WM_ROW_GAP] += (cost * t - b) * above;
        terms[WM_SLACK] -= b * above;
        terms[WM_EXCESS] += (real)(cost > 0) * t * above * above;
        terms[WM_LINEAR] += t * b;
    }
}

#endif
