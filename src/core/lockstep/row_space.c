/* The Hessian's inverse through the free rows, where they are far fewer than the features.
 *
 * With A the free rows, each times the root of its curvature, H = I + A'A, and by Woodbury's identity
 *
 *     H^-1 r = r - A' (I + A A')^-1 A r.
 *
 * That difference cancels if A is large, so it serves only as a preconditioner. */
#include "lockstep/newton.h"

/* Beyond this squared norm of a row of A, the difference keeps too few digits even for that. */
#define LARGEST_ROW_SQUARE 1e13

double wm_row_factor_cycles(const wm_matrix *X, double n_rows) {
    const double per_product = X->row_start ? 2 * wm_values_per_row(X) : wm_values_per_row(X) / 14;
    return n_rows * (n_rows * per_product / 2 + 4 * wm_values_per_row(X)) +
           wm_cholesky_cycles((size_t)n_rows);
}

double wm_row_factor_bytes(const wm_matrix *X, double n_rows) {
    return n_rows * (8 * n_rows + (X->row_start ? 12 : 8) * wm_values_per_row(X));
}

static wm_rows copy_free_rows(wm_thread *self, const wm_cohort *c, const ptrdiff_t *chosen,
                              const double *roots, size_t count) {
    const bool is_sparse = c->source.X->row_start;
    wm_rows A = wm_dense_rows(NULL, c->width, count);
    ptrdiff_t *start = WM_ZEROS(self, ptrdiff_t, count + 1);
    for (size_t r = 0; r < count; r++)
        start[r + 1] =
            start[r] +
            (ptrdiff_t)(is_sparse ? wm_longest_row(self, &c->source, (size_t)chosen[r], 1) + 1 : A.stride);
    double *values = wm_new_zeros(self, (size_t)start[count]), *buffer = WM_NEW(self, double, c->width);
    int32_t *columns = is_sparse ? WM_NEW(self, int32_t, (size_t)start[count]) : NULL;
    for (size_t r = 0; r < count; r++) {
        const wm_entries row = wm_source_passes(self)->read(&c->source, (size_t)chosen[r], buffer);
        wm_add_multiple(values + start[r], roots[r], row.values, row.count);
        values[(size_t)start[r] + row.count] = roots[r] * c->source.bias;
        if (!is_sparse) continue;
        WM_COPY(columns + start[r], row.columns, row.count);
        columns[start[r + 1] - 1] = (int32_t)(c->width - 1);
    }
    A.data = values, A.columns = columns, A.start = is_sparse ? start : NULL;
    return A;
}

wm_row_factor wm_factor_free_rows(wm_thread *self, const wm_newton_run *run, size_t m) {
    const wm_cohort *c = run->cohort;
    ptrdiff_t *chosen = WM_NEW(self, ptrdiff_t, c->source.count + 1);
    double *roots = WM_NEW(self, double, c->source.count + 1);
    const size_t count = wm_list_free_rows(run, m, chosen, roots), step = wm_padded(count) + 1;
    for (size_t r = 0; r < count; r++)
        roots[r] = sqrt(roots[r] * run->given[WM_STIFFNESS * c->n_machines + m]);
    wm_row_factor found = {copy_free_rows(self, c, chosen, roots, count),
                           wm_new_zeros(self, wm_gram_size(count))};
    bool is_usable = count > 0;
    if (is_usable) wm_add_row_products(self, &found.rows, found.factor);
    for (size_t r = 0; r < count; r++) is_usable &= ++found.factor[r * step] < LARGEST_ROW_SQUARE;
    if (!is_usable || !wm_cholesky(self)->factor(self, found.factor, count, 0, 0, found.factor))
        found.factor = NULL;
    return found;
}

void wm_solve_by_free_rows(wm_thread *self, const wm_row_factor *by, double *vector) {
    const size_t mark = wm_mark(self), count = by->rows.count;
    double *products = WM_ZEROS(self, double, 2 * wm_padded(count)), *solved = products + wm_padded(count);
    wm_dots(self, &by->rows, vector, products);
    wm_cholesky(self)->solve(by->factor, count, products, solved);
    wm_dense(self)->scale(solved, -1, wm_padded(count), solved);
    wm_accumulate(self, &by->rows, solved, vector);
    wm_release(self, mark);
}
