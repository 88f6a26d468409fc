/* The derivatives of Platt's cross-entropy. See logistic.h. */
#include "multiclass/logistic.h"

#include "simd/elementary.h"

static wm_logistic_derivatives derivatives(const wm_logistic_data *data, double slope, double intercept) {
    vreal sums[5] = {0};
    for (size_t i = 0; i < data->n; i += LANES) {
        const vreal score = v_load_first(data->scores + i, data->n - i);
        const vreal signed_weight = v_load_first(data->signed_weights + i, data->n - i),
                    weight = v_abs(signed_weight);
        const vreal target =
            v_select(signed_weight > 0, v_splat(data->positive_target), v_splat(data->negative_target));
        const vreal probability = 0.5 + 0.5 * v_tanh((score * slope + intercept) / 2);
        const vreal error = weight * (probability - target),
                    variance = weight * probability * (1 - probability);
        sums[0] += error * score;
        sums[1] += error;
        sums[2] += variance * score * score;
        sums[3] += variance * score;
        sums[4] += variance;
    }
    return (wm_logistic_derivatives){{v_sum(sums[0]), v_sum(sums[1])},
                                     {v_sum(sums[2]), v_sum(sums[3]), v_sum(sums[4])}};
}

const wm_logistic_table WM_TABLE(wm_logistic) = {derivatives};
