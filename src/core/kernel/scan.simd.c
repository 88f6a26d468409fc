/* Passes over one row of the caller's matrix. See scan.h. */
#include "kernel/scan.h"

#include "simd/read.h"
#include "kernel/panel.h"

static const double ROUNDER = 0x1.8p52; /* x + ROUNDER - ROUNDER is x rounded to an integer */

/* Loads values j, j + 1, ... without reading past the n-th. Lanes beyond the end hold `fill`. */
INLINE vreal load_padded(const double *values, size_t j, size_t n, double fill) {
    if (j + LANES <= n) return v_load(values + j);
    if (n >= LANES) /* this reorders the lanes, which is harmless in a reduction */
        return v_select(v_lane_numbers() >= (real_bits)(j + LANES - n), v_load(values + n - LANES),
                        v_splat(fill));
    vreal padded = v_splat(fill);
    for (size_t lane = 0; lane < n; lane++)
        padded = v_select(v_lane_numbers() == (real_bits)lane, v_splat(values[lane]), padded);
    return padded;
}

static wm_moments moments(const double *values, size_t n, double pivot, double weight,
                          double *restrict column_sums) {
    vreal low = v_splat(pivot), high = low, sum = {0}, squares = {0};
    for (size_t j = 0; j < n; j += LANES) {
        const vreal value = load_padded(values, j, n, pivot), shifted = value - pivot;
        low = v_min(low, value);
        high = v_max(high, value);
        sum += shifted;
        squares = v_fma(shifted, shifted, squares);
    }
    if (column_sums)
        for (size_t j = 0; j < n; j++) column_sums[j] += weight * (values[j] - pivot);
    return (wm_moments){v_smallest(low), v_largest(high), v_sum(sum), v_sum(squares)};
}

static double norm(const double *values, const double *centre, size_t n, bool absolute) {
    vreal total = {0};
    for (size_t first = 0; first < n; first += WM_LONGEST_RUN * LANES) {
        vreal run = {0};
        for (size_t j = first; j < wm_min(first + WM_LONGEST_RUN * LANES, n); j += LANES) {
            vreal value = load_padded(values, j, n, 0);
            if (centre) value -= load_padded(centre, j, n, 0);
            run += absolute ? v_abs(value) : value * value;
        }
        total += run;
    }
    return v_sum(total);
}

static double grid_error(const double *values, size_t n, double origin, double step, double range,
                         double highest) {
    vreal error = {0};
    const double per_step = 1 / step;
    for (size_t j = 0; j < n; j += LANES) {
        const vreal shifted = load_padded(values, j, n, origin) - origin;
        const vreal level = v_min(v_max(shifted * per_step, (vreal){0}), v_splat(highest));
        const vreal distance = v_abs(shifted - (level + ROUNDER - ROUNDER) * step);
        error = v_max(error, range > 0 ? distance : distance / v_max(v_abs(shifted), v_splat(DBL_MIN)));
    }
    return range > 0 ? v_largest(error) / range : v_largest(error);
}

/* An outlier beyond float32's range stays finite, so that its difference from itself is still zero. */
INLINE float saturated(double value) {
    const float rounded = (float)value, below = rounded < FLT_MAX ? rounded : FLT_MAX;
    return below > -FLT_MAX ? below : -FLT_MAX;
}

#define ENCODE_AS(type, convert)                                                                       \
    if (centre)                                                                                        \
        for (size_t j = 0; j < n; j++) ((type *)words)[j] = convert((values[j] - centre[j]) * factor); \
    else                                                                                               \
        for (size_t j = 0; j < n; j++) ((type *)words)[j] = convert(values[j] * factor);

static void encode_reals(const wm_encoding *encoding, const double *values, double factor,
                         void *restrict words) {
    const double *centre = encoding->shift;
    const size_t n = encoding->n_features;
    if (encoding->precision == WM_FLOAT64) {
        ENCODE_AS(double, (double))
    } else if (encoding->form == WM_DIFFERENCE) {
        ENCODE_AS(float, saturated)
    } else {
        ENCODE_AS(float, (float))
    }
}

typedef struct {
    uint32_t sum, squares; /* `squares` may wrap in a long row whose distance is Manhattan */
} level_sums;

static level_sums write_levels(const wm_encoding *encoding, const double *values, size_t n, size_t n_words,
                               uint32_t *restrict words) {
#if LEVELS_PER_WORD == 4
    typedef uint8_t level_type;
#else
    typedef uint16_t level_type;
#endif
    const double origin = encoding->grid_origin, per_step = 1 / encoding->grid_step;
    for (size_t word = n * sizeof(level_type) / sizeof *words; word < n_words; word++)
        memset(words + word, 0, sizeof *words);
    uint32_t sum = 0, squares = 0;
    for (size_t j = 0; j < n; j++) {
        const int32_t level = (int32_t)((values[j] - origin) * per_step + 0.5);
        ((level_type *)words)[j] = (level_type)level;
        sum += (uint32_t)level;
        squares += (uint32_t)(level * level);
    }
    return (level_sums){sum, squares};
}

/* The first n_bytes values go to the lowest bit of each byte, the next n_bytes to the next bit, and so on. */
static level_sums write_bits(const wm_encoding *encoding, const double *values, size_t n, size_t n_bytes,
                             uint8_t *restrict bytes) {
    const double origin = encoding->grid_origin, half_step = encoding->grid_step / 2;
    memset(bytes, 0, n_bytes);
    uint32_t sum = 0;
    for (size_t first = 0, bit = 1; first < n; first += n_bytes, bit *= 2)
        for (size_t j = 0, count = wm_min(n_bytes, n - first); j < count; j++) {
            const bool is_set = values[first + j] - origin > half_step;
            bytes[j] |= is_set ? (uint8_t)bit : 0;
            sum += is_set;
        }
    return (level_sums){sum, sum};
}

/* The addend is two integers: addend[0] for when the sample is a row, and addend[1] for when it is a column.
 * Adding both to twice the integer product gives 2 x.z, or minus a metric's distance. addend[0] also undoes
 * the PANEL_LEVEL_SHIFT that packing subtracts from a column's levels before they are multiplied. For cosine
 * and tanimoto, the integer product plus addend[0] is x.z, and addend[1] is |x|^2. */
static void quantise(const wm_encoding *encoding, const double *values, size_t n, size_t n_words, void *row) {
    uint32_t *addend = row, *words = addend + WM_ADDEND_WORDS;
    const level_sums levels = encoding->has_bits
                                  ? write_bits(encoding, values, n, n_words * sizeof *words, (uint8_t *)words)
                                  : write_levels(encoding, values, n, n_words, words);
    const uint32_t shift = wm_multiplies_levels(encoding) ? PANEL_LEVEL_SHIFT * levels.sum : 0;
    const wm_kernel *kernel = &encoding->kernel;
    if (wm_divides(kernel)) {
        addend[0] = shift, addend[1] = levels.squares;
    } else {
        addend[1] = wm_decays(kernel) ? 0 - (wm_has_absolute_norm(kernel) ? levels.sum : levels.squares) : 0;
        addend[0] = addend[1] + 2 * shift;
    }
}

const wm_scan_table WM_TABLE(wm_scan) = {
    read_row, moments, norm, grid_error, encode_reals, quantise, LEVELS_PER_WORD,
};
