/* Reading the caller's own rows, and accurate sums over them. See linear/originals.h. */
#include "dense/sums.h"
#include "linear/originals.h"
#include "simd/read.h"

static void read_into(const wm_matrix *matrix, size_t i, const double *centre, double *out) {
    const size_t width = matrix->n_columns;
    const double *row = read_row(matrix, i, out);
    if (centre)
        for (size_t j = 0; j < width; j++) out[j] = row[j] - centre[j];
    else if (row != out) WM_COPY(out, row, width);
}

INLINE wm_entries read_entries(const wm_matrix *X, ptrdiff_t sample, double *buffer) {
    if (!X->row_start) return (wm_entries){read_row(X, (size_t)sample, buffer), NULL, X->n_columns};
    const ptrdiff_t *start = X->row_start + sample;
    return (wm_entries){(const double *)X->data + start[0], X->columns + start[0],
                        (size_t)(start[1] - start[0])};
}

/* Sums WM_TERM_ROWS dense rows plainly, and adds that subtotal with compensation. */
INLINE void add_dense_terms(const double *const *row, const double *by, size_t width, double *restrict sum,
                            double *restrict lost, double *restrict size) {
    size_t j = 0;
    for (; j + LANES <= width; j += LANES) {
        vreal part = {0}, sizes = v_load(size + j), running_sum = v_load(sum + j), rest = v_load(lost + j);
        UNROLLED_FOR (size_t i = 0; i < WM_TERM_ROWS; i++) {
            const vreal term = by[i] * v_load(row[i] + j);
            part += term;
            sizes += v_abs(term);
        }
        add_exactly(part, &running_sum, &rest);
        v_store(sum + j, running_sum);
        v_store(lost + j, rest);
        v_store(size + j, sizes);
    }
    for (; j < width; j++) {
        double part = 0, sizes = 0;
        UNROLLED_FOR (size_t i = 0; i < WM_TERM_ROWS; i++)
            part += by[i] * row[i][j], sizes += fabs(by[i] * row[i][j]);
        wm_add_exactly(part, sum + j, lost + j);
        size[j] += sizes;
    }
}

static void add_terms(const wm_originals *rows, const double *dual, double *buffer, double *sum, double *lost,
                      double *size) {
    const size_t width = rows->X->n_columns;
    const double *pending[WM_TERM_ROWS];
    double by[WM_TERM_ROWS];
    size_t n_pending = 0;
    for (size_t i = 0; i < rows->count; i++) {
        if (dual[i] == 0) continue;
        if (rows->X->row_start) {
            const wm_entries row = read_entries(rows->X, rows->samples[i], buffer);
            for (size_t k = 0; k < row.count; k++) {
                wm_add_exactly(dual[i] * row.values[k], sum + row.columns[k], lost + row.columns[k]);
                size[row.columns[k]] += fabs(dual[i] * row.values[k]);
            }
            continue;
        }
        pending[n_pending] = read_row(rows->X, (size_t)rows->samples[i], buffer + n_pending * width);
        by[n_pending] = dual[i];
        if (++n_pending == WM_TERM_ROWS) add_dense_terms(pending, by, width, sum, lost, size), n_pending = 0;
    }
    if (n_pending == 0) return;
    for (size_t i = n_pending; i < WM_TERM_ROWS; i++) pending[i] = pending[0], by[i] = 0;
    add_dense_terms(pending, by, width, sum, lost, size);
}

/* The residual by a compensated dot product, which is as accurate as one in twice the precision
 * (Ogita, Rump and Oishi 2005). */
static double exact_residual(const wm_entries *row, double target, const double *weights, double intercept) {
    double running_sum = intercept, lost = 0;
    wm_add_exactly(-target, &running_sum, &lost);
    for (size_t k = 0; k < row->count; k++) {
        const double weight = weights[wm_column(row, k)];
        const double term = row->values[k] * weight;
        lost += fma(row->values[k], weight, -term);
        wm_add_exactly(term, &running_sum, &lost);
    }
    return -(running_sum + lost);
}

static void residuals(const wm_originals *rows, const double *target, const double *weights, double intercept,
                      double accuracy, double *buffer, double *out) {
    for (size_t i = 0; i < rows->count; i++) {
        const wm_entries row = read_entries(rows->X, rows->samples[i], buffer);
        vreal running_sums = {0}, sizes = {0};
        size_t k = 0;
        for (; !row.columns && k + LANES <= row.count; k += LANES) {
            const vreal term = v_load(row.values + k) * v_load(weights + k);
            running_sums += term;
            sizes += v_abs(term);
        }
        double running_sum = v_sum(running_sums), size = v_sum(sizes);
        for (; k < row.count; k++) {
            const double term = row.values[k] * weights[wm_column(&row, k)];
            running_sum += term;
            size += fabs(term);
        }
        const bool close = DBL_EPSILON * ((double)(row.count + 1) * size + fabs(intercept)) <= accuracy;
        out[i] = close ? target[i] - (running_sum + intercept)
                       : exact_residual(&row, target[i], weights, intercept);
    }
}

const wm_original_rows_table WM_TABLE(wm_original_rows) = {read_into, read_entries, add_terms, residuals};
