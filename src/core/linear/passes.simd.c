/* The linear solver's vector passes over its dual variables. See linear/passes.h. */
#include "dense/sums.h"
#include "linear/passes.h"

static double probe(const wm_ray *ray, double step, double *curvature) {
    const wm_ray at = *ray;
    const vreal zero = {0};
    vreal slope = zero, bend = zero;
    for (size_t i = 0; i < at.count; i += LANES) {
        vreal change = v_load(at.change + i), value = v_load(at.unclipped + i) - step * change;
        if (at.dead_width > 0) {
            const vreal start = v_load(at.dead_start + i);
            value -= v_min(v_max(value, start), start + at.dead_width);
        }
        vreal trial = v_min(v_max(value, v_load(at.lower + i)), v_load(at.upper + i));
        v_store(at.trial + i, trial);
        slope += change * (trial - v_load(at.dual + i));
        bend += change * v_select((trial == value) & (trial != zero), change, zero);
    }
    *curvature = v_sum(bend);
    return v_sum(slope);
}

static size_t advance_ray(wm_ray *ray, double step, ptrdiff_t *changed) {
    const wm_ray at = *ray;
    vreal travel = {0}, largest = {0};
    size_t count = 0;
    for (size_t i = 0; i < at.count; i += LANES) {
        vreal move = v_load(at.trial + i) - v_load(at.proximal_centre + i);
        travel += move * move;
        largest = v_max(largest, v_abs(move));
        v_store(at.unclipped + i, v_load(at.unclipped + i) - step * v_load(at.change + i));
        UNROLLED_FOR (size_t lane = 0; lane < LANES; lane++) {
            changed[count] = (ptrdiff_t)(i + lane);
            count += at.trial[i + lane] != at.dual[i + lane];
        }
    }
    ray->travel = v_sum(travel);
    ray->largest_move = v_largest(largest);
    return count;
}

static void check_optimality(wm_optimality *rows) {
    const wm_optimality at = *rows;
    const vreal zero = {0}, never = v_splat(-INFINITY), epsilon = v_splat(at.epsilon);
    vreal violation = zero, drift_sum = zero, slack = zero, dual_norm = zero, dual_sum = zero, lost = zero;
    for (size_t i = 0; i < at.count; i += LANES) {
        size_t left = at.count - i;
        vreal residual = v_load_first(at.target + i, left) - v_load_first(at.descent + i, left);
        vreal dual = v_load_first(at.dual + i, left);
        vreal lower = at.cost * v_load_first(at.lower + i, left);
        vreal upper = at.cost * v_load_first(at.upper + i, left);
        vreal up = v_select(dual < upper, residual - v_select(dual >= zero, epsilon, -epsilon), never);
        vreal down = v_select(dual > lower, v_select(dual > zero, epsilon, -epsilon) - residual, never);
        vreal descent = v_max(up, down), drift = v_abs(residual - v_load_first(at.residual + i, left));
        slack += v_select(descent > zero, descent * v_select(up > down, upper - dual, dual - lower), zero);
        violation = v_max(violation, descent);
        drift_sum += drift;
        dual_norm += v_abs(dual);
        add_exactly(dual, &dual_sum, &lost);
        v_store(at.descent + i, descent);
        v_store(at.residual + i, residual);
        v_store(at.drift + i, drift);
    }
    rows->violation = v_largest(violation);
    rows->drift_sum = v_sum(drift_sum);
    rows->dual_norm = v_sum(dual_norm);
    vreal whole = zero, rest = v_splat(v_sum(lost));
    for (size_t lane = 0; lane < LANES; lane++) add_exactly(v_splat(dual_sum[lane]), &whole, &rest);
    rows->dual_sum = whole[0] + rest[0];
    rows->slack = v_sum(slack);
}

const wm_linear_table WM_TABLE(wm_linear) = {probe, advance_ray, check_optimality};
