/* Vector and matrix-vector operations on a selection of rows. */
#include "dense/tables.h"
#include "dense/sums.h"

/* Rows that share each load of a vector when they are added up or reflected. */
#define ROWS_AT_ONCE 4

#define LANE_OF_PAIR(lane, odd) (2 * (lane) + (odd))

/* Lane i of the result is the sum of the lanes of sums[i]. */
INLINE vreal sum_each(vreal *sums) {
    UNROLLED_FOR (int left = LANES / 2; left > 0; left /= 2) {
        UNROLLED_FOR (int i = 0; i < left; i++) {
            vreal a = sums[2 * i], b = sums[2 * i + 1];
            sums[i] = V_SHUFFLE(a, b, LANE_OF_PAIR, 0) + V_SHUFFLE(a, b, LANE_OF_PAIR, 1);
        }
    }
    return sums[0];
}

INLINE void dot_rows(const wm_rows *rows, const double *vector, const bool square, double *out) {
    const wm_rows from = *rows;
    for (size_t first = 0; first < from.count; first += LANES) {
        size_t left = from.count - first;
        const double *row[LANES];
        vreal sums[LANES];
        UNROLLED_FOR (size_t i = 0; i < LANES; i++) {
            row[i] = wm_row(&from, first + (i < left ? i : 0));
            sums[i] = v_load(row[i]) * v_load(square ? row[i] : vector);
        }
        for (size_t j = LANES; j < from.width; j += LANES) {
            UNROLLED_FOR (size_t i = 0; i < LANES; i++)
                sums[i] = v_fma(v_load(row[i] + j), v_load((square ? row[i] : vector) + j), sums[i]);
        }
        v_store_first(out + first, sum_each(sums), left);
    }
}

static void dots(const wm_rows *rows, const double *vector, double *out) {
    if (vector) dot_rows(rows, vector, false, out);
    else dot_rows(rows, NULL, true, out);
}

static void scale(const double *from, double factor, size_t count, double *to) {
    for (size_t j = 0; j < count; j += LANES) v_store(to + j, factor * v_load(from + j));
}

static void gather(const wm_rows *rows, size_t first, size_t count, const double *multipliers,
                   double *block) {
    const wm_rows from = *rows;
    const size_t stride = wm_padded(from.width);
    for (size_t i = first; i < first + count; i++, block += stride) {
        const double weight = multipliers ? multipliers[i] : 1;
        if (from.start) {
            const wm_entries row = wm_sparse_row(&from, i);
            WM_SET_ZERO(block, stride);
            for (size_t k = 0; k < row.count; k++) block[row.columns[k]] = weight * row.values[k];
        } else {
            scale(wm_row(&from, i), weight, stride, block);
        }
    }
}

static void gather_columns(const wm_rows *rows, size_t first, size_t count, double *block) {
    const wm_rows from = *rows;
    const size_t stride = wm_padded(from.count);
    for (size_t top = 0; top < stride; top += LANES) {
        for (size_t j = 0; j < count; j += LANES) {
            vreal square[LANES];
            UNROLLED_FOR (size_t i = 0; i < LANES; i++)
                square[i] = top + i < from.count ? v_load(wm_row(&from, top + i) + first + j) : (vreal){0};
            v_transpose(square);
            UNROLLED_FOR (size_t i = 0; i < LANES; i++) v_store(block + (j + i) * stride + top, square[i]);
        }
    }
}

static void accumulate(const wm_rows *rows, const double *coefficients, double *sum) {
    const wm_rows from = *rows;
    for (size_t first = 0; first < from.count; first += ROWS_AT_ONCE) {
        const double *row[ROWS_AT_ONCE];
        double by[ROWS_AT_ONCE];
        UNROLLED_FOR (size_t i = 0; i < ROWS_AT_ONCE; i++) {
            bool present = first + i < from.count;
            row[i] = wm_row(&from, present ? first + i : first);
            by[i] = present ? coefficients[first + i] : 0;
        }
        for (size_t j = 0; j < from.width; j += LANES) {
            vreal part = by[0] * v_load(row[0] + j);
            UNROLLED_FOR (size_t i = 1; i < ROWS_AT_ONCE; i++)
                part = add_scaled(part, by[i], v_load(row[i] + j));
            v_store(sum + j, v_load(sum + j) + part);
        }
    }
}

INLINE void reflect_some(const double *v, size_t width, double *rows, size_t stride, const size_t count) {
    vreal sums[ROWS_AT_ONCE] = {{0}};
    double along[ROWS_AT_ONCE];
    for (size_t j = 0; j < width; j += LANES) {
        UNROLLED_FOR (size_t i = 0; i < count; i++)
            sums[i] = v_fma(v_load(rows + i * stride + j), v_load(v + j), sums[i]);
    }
    UNROLLED_FOR (size_t i = 0; i < count; i++) along[i] = v_sum(sums[i]);
    for (size_t j = 0; j < width; j += LANES) {
        vreal part = v_load(v + j);
        UNROLLED_FOR (size_t i = 0; i < count; i++)
            v_store(rows + i * stride + j, add_scaled(v_load(rows + i * stride + j), -along[i], part));
    }
}

static void reflect(const double *v, size_t width, double *rows, size_t stride, size_t count) {
    size_t i = 0;
    for (; i + ROWS_AT_ONCE <= count; i += ROWS_AT_ONCE)
        reflect_some(v, width, rows + i * stride, stride, ROWS_AT_ONCE);
    for (; i < count; i++) reflect_some(v, width, rows + i * stride, stride, 1);
}

const wm_dense_table WM_TABLE(wm_dense) = {
    v_dot, scale, dots, gather, gather_columns, accumulate, reflect,
};
