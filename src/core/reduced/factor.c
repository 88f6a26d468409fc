/* The pivoted Cholesky factor of the basis's kernel matrix, the factor of a Hessian, and solves with them.
 *
 * The pivoted factorisation is right-looking and works in the upper triangle. Within a block of steps, a row
 * of R is corrected only for the earlier rows of that block. The whole block is then subtracted from the rest
 * of the matrix as one Gram matrix, which is nearly all of the work. */
#include "reduced/bands.h"
#include "reduced/strips.h"

enum {
    /* The steps of a block are serial, and each reads the block's earlier rows. Subtracting a block reads
     * the whole matrix, so a matrix that is far larger than the caches gets longer blocks. */
    SHORT_BLOCK = 48,
    LONG_BLOCK = 192,
    LONG_BLOCK_FROM = 4096,
    /* A time limit never leaves fewer steps than this. */
    LEAST_STEPS = 192,
};

static void swap_doubles(double *a, double *b) {
    const double kept = *a;
    *a = *b, *b = kept;
}

/* The vector from `step` on with the largest unexplained share, or basis.n if none has enough. */
static size_t choose_pivot(const wm_basis_factor_call *call, size_t step) {
    if (call->in_order) {
        const double least = call->diagonal[step] >= DBL_MIN ? call->least_share * call->diagonal[step] : 1;
        call->remaining[step] = wm_greater(call->remaining[step], least);
        return step;
    }
    size_t pivot = call->basis.n;
    double most = call->least_share;
    for (size_t j = step; j < call->basis.n; j++)
        if (call->remaining[j] > most * call->diagonal[j] && call->diagonal[j] >= DBL_MIN)
            pivot = j, most = call->remaining[j] / call->diagonal[j];
    return pivot;
}

/* Exchanges vectors `step` and `pivot`, in the unfactored matrix and in the rows of R from `top` on. The
 * matrix's diagonal is not kept, since `remaining` holds it. */
static void exchange_vectors(wm_basis_factor_call *call, size_t top, size_t step, size_t pivot) {
    const size_t stride = call->stride;
    double *matrix = call->factor, *row = matrix + step * stride;
    for (size_t i = top; i < step; i++) swap_doubles(matrix + i * stride + step, matrix + i * stride + pivot);
    for (size_t i = step + 1; i < pivot; i++) swap_doubles(row + i, matrix + i * stride + pivot);
    for (size_t j = pivot + 1; j < call->basis.n; j++) swap_doubles(row + j, matrix + pivot * stride + j);
    swap_doubles(call->diagonal + step, call->diagonal + pivot);
    swap_doubles(call->remaining + step, call->remaining + pivot);
    const ptrdiff_t kept = call->order[step];
    call->order[step] = call->order[pivot], call->order[pivot] = kept;
}

/* Turns row `step` into a row of R, given the rows of its block from `top` on. */
static void finish_factor_row(wm_thread *self, wm_basis_factor_call *call, size_t top, size_t step) {
    const size_t stride = call->stride, start = step - step % WM_DENSE_PAD;
    double *row = call->factor + step * stride, by[LONG_BLOCK];
    for (size_t i = top; i < step; i++) by[i - top] = -call->factor[i * stride + step];
    const wm_rows above = {call->factor + top * stride + start, stride, stride - start, .count = step - top};
    wm_dense(self)->accumulate(&above, by, row + start);
    const double root = sqrt(call->remaining[step]), inverse = 1 / root;
    WM_SET_ZERO(row, step);
    row[step] = root;
    for (size_t j = step + 1; j < call->basis.n; j++) {
        row[j] *= inverse;
        call->remaining[j] -= row[j] * row[j];
    }
}

static void fill_kernel_matrix(wm_thread *self, wm_basis_factor_call *call) {
    const size_t n = call->basis.n;
    void **rows = wm_row_pointers(self, call->factor, n, call->stride * sizeof(double));
    wm_kernel_square(self, &(wm_columns){&call->basis, .n = n}, rows);
    for (size_t j = 0; j < n; j++) {
        double *row = rows[j];
        WM_SET_ZERO(row + n, call->stride - n);
        if (!isfinite(row[j])) wm_fail(self, WM_OVERFLOW, 0);
        call->remaining[j] = call->diagonal[j] = row[j];
        call->order[j] = (ptrdiff_t)j;
    }
}

void wm_factor_basis(wm_thread *self, wm_basis_factor_call *call) {
    const double deadline = wm_clock() + call->seconds;
    const size_t n = call->basis.n, stride = call->stride,
                 length = n < LONG_BLOCK_FROM ? SHORT_BLOCK : LONG_BLOCK;
    size_t *pivots = WM_NEW(self, size_t, n), step = 0;
    fill_kernel_matrix(self, call);
    for (size_t top = 0;; top += length) {
        for (; step < top + length && step < n && (pivots[step] = choose_pivot(call, step)) < n; step++) {
            if (pivots[step] != step) exchange_vectors(call, top, step, pivots[step]);
            finish_factor_row(self, call, top, step);
        }
        if (step < top + length || step == n || (step >= LEAST_STEPS && wm_is_past(deadline))) break;
        const void *block[LONG_BLOCK];
        for (size_t i = 0; i < length; i++) block[i] = call->factor + (top + i) * stride + step;
        wm_add_wide_gram(self, WM_FLOAT64, block, NULL, length, stride - step, -1,
                         call->factor + step * stride + step, stride);
        wm_checkpoint(self);
    }
    call->rank = step;
    /* A row of R has seen the exchanges of its own block. The later ones are made here, row by row. */
    for (size_t i = 0; i < step; i++) {
        double *row = call->factor + i * stride;
        for (size_t j = (i / length + 1) * length; j < step; j++) swap_doubles(row + j, row + pivots[j]);
        if (i % length == 0) wm_checkpoint(self);
    }
}

void wm_factor_hessian(wm_thread *self, const wm_hessian_factor_call *call) {
    if (wm_factor(self, call->matrix, call->order, 0, call->factor) < 0) wm_fail(self, WM_OVERFLOW, 0);
}

static void solve_one_vector(wm_thread *self, void *context, size_t task) {
    const wm_triangular_call *call = context;
    const size_t order = call->order;
    double *vector = call->vectors + task * order;
    double *given = WM_ZEROS(self, double, wm_padded(order)), *found = WM_NEW(self, double, wm_padded(order));
    WM_COPY(given, vector, order);
    if (call->transposed) wm_cholesky(self)->solve_lower(call->factor, call->stride, order, given, found);
    else wm_cholesky(self)->solve_upper(call->factor, call->stride, order, given, found);
    WM_COPY(vector, found, order);
}

void wm_solve_triangular(wm_thread *self, const wm_triangular_call *call) {
    wm_parallel_for(self, call->n_vectors, (double)(call->n_vectors * call->order * call->order) / 4,
                    solve_one_vector, (void *)call);
}
