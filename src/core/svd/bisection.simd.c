/* The largest singular values of a bidiagonal matrix B, with an independent bisection in every lane.
 *
 * Let a_i be B's diagonal entries and b_i the entries above them. From p = 1 and r = 0, the recurrence
 *     r <- p - b_i^2 r,   p <- x^2 r - a_i^2 p
 * gives the leading principal minors p of x^2 I - B'B. They change sign once for each singular value above
 * x. This form of the Sturm sequence needs no division, and never adds a small square to a large one. */
#include "simd/vector.h"
#include "svd/tables.h"

/* B is scaled to a norm between 1/4 and 1, and smaller entries are raised to 2^-56, which is below rounding
 * error. One step of the recurrence then shrinks (p, r) by about 2^-112 at worst, so rescaling them every
 * eight steps prevents underflow. */
#define SMALLEST_SQUARE 0x1p-112
enum { STEPS_PER_RESCALING = 8 };

/* This many vectors of independent bisections, or chains, are interleaved to hide the latency of the
 * recurrence. Five are worthwhile even with only 16 registers. */
enum { CHAINS = 5 };

/* The power of two that brings a positive normal number into [1, 2). */
INLINE vreal inverse_power_of_two(vreal positive) {
    return (vreal)((UINT64_C(2046) << 52) - ((vbits)positive & UINT64_C(2047) << 52));
}

/* counts = the number of singular values above x, in each lane of each chain. */
INLINE void count_above(const vreal *squares, size_t order, const vreal *x_squared, vbits *counts) {
    vreal p[CHAINS], r[CHAINS];
    UNROLLED_FOR (int c = 0; c < CHAINS; c++) p[c] = v_splat(1), r[c] = v_splat(0), counts[c] = (vbits){0};
    for (size_t start = 0; start < order; start += STEPS_PER_RESCALING) {
        for (size_t i = start; i < wm_min(start + STEPS_PER_RESCALING, order); i++) {
            UNROLLED_FOR (int c = 0; c < CHAINS; c++) {
                r[c] = v_fma(-squares[2 * i], r[c], p[c]);
                const vreal next = v_fma(x_squared[c], r[c], -(squares[2 * i + 1] * p[c]));
                counts[c] += ((vbits)next ^ (vbits)p[c]) >> 63;
                p[c] = next;
            }
        }
        UNROLLED_FOR (int c = 0; c < CHAINS; c++) {
            const vreal scale = inverse_power_of_two(v_abs(p[c]) + v_abs(r[c]));
            p[c] *= scale, r[c] *= scale;
        }
    }
}

/* Finds in each lane, one bit at a time, the singular value that has ranks[c] larger ones. */
static void bisect(const vreal *squares, size_t order, const vmask *ranks, vreal *values) {
    UNROLLED_FOR (int c = 0; c < CHAINS; c++) values[c] = v_splat(0);
    for (double bit = 0.5; bit >= DBL_EPSILON / 2; bit /= 2) {
        vreal x_squared[CHAINS];
        vbits counts[CHAINS];
        UNROLLED_FOR (int c = 0; c < CHAINS; c++) x_squared[c] = (values[c] + bit) * (values[c] + bit);
        count_above(squares, order, x_squared, counts);
        UNROLLED_FOR (int c = 0; c < CHAINS; c++)
            values[c] = v_select((vmask)counts[c] > ranks[c], values[c] + bit, values[c]);
    }
}

static void largest_values(wm_thread *self, bool across, double *entries, size_t order, size_t n_values,
                           double *values) {
    /* Append a row of zeros, so that an x exactly equal to a singular value is counted the same way as
     * when the matrix is padded to the size of larger ones in the other lanes. */
    vreal *squares = (vreal *)entries, largest = v_splat(DBL_MIN);
    squares[0] = squares[2 * order] = squares[2 * order + 1] = v_splat(0);
    order++;
    for (size_t i = 0; i < 2 * order; i++) largest = v_max(largest, squares[i]);
    const vreal scale = inverse_power_of_two(v_sqrt(largest)) / 4;
    for (size_t i = 0; i < 2 * order; i++)
        squares[i] = v_max(squares[i] * scale * scale, v_splat(SMALLEST_SQUARE));

    const size_t n_vectors = across ? n_values : wm_ceil_div(n_values, LANES);
    for (size_t first = 0; first < n_vectors; first += CHAINS) {
        vmask ranks[CHAINS];
        vreal found[CHAINS];
        for (size_t c = 0; c < CHAINS; c++) {
            const real_bits index = (real_bits)(first + c);
            ranks[c] = across ? index + (vmask){0} : index * LANES + v_lane_numbers();
        }
        if (order * order >= SVD_ENTRIES_PER_CHECKPOINT) wm_checkpoint(self);
        bisect(squares, order, ranks, found);
        for (size_t c = 0; c < wm_min(CHAINS, n_vectors - first); c++)
            v_store(values + (first + c) * LANES, found[c] / scale);
    }
}

const svd_bisection_table WM_TABLE(svd_bisection) = {largest_values};
