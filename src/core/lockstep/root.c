#include "lockstep/root.h"

/* Rows are reflected in blocks of this many, plus twice the order. */
#define LEAST_BLOCK 256
/* A root may cost this many times a Gram matrix of the same rows and a pass over all, or FEW_CYCLES. */
#define ROOT_WORTH 40
#define FEW_CYCLES 1e8

bool wm_is_root_affordable(const wm_row_source *source, size_t order, double count) {
    const double cycles = (count + (double)order) * (double)(order * order) / 4;
    const double step = (count + (double)order) * wm_gram_cycles(source->X, order, WM_FLOAT64) +
                        (double)source->count * wm_pass_cycles(source->X, 1);
    return cycles < ROOT_WORTH * step + FEW_CYCLES;
}

wm_root wm_start_root(wm_thread *self, const double *ridges, size_t order, size_t count) {
    const size_t width = wm_padded(order + wm_min(count + 1, 2 * order + LEAST_BLOCK));
    const wm_root root = {order, width, order, wm_new_zeros(self, order * width),
                          wm_new_zeros(self, wm_gram_size(order))};
    for (size_t j = 0; j < order; j++) root.columns[j * (width + 1)] = sqrt(ridges[j]);
    return root;
}

double *wm_finish_root(wm_thread *self, wm_root *root) {
    const size_t stride = wm_padded(root->order);
    wm_factor_lq(self, root->columns, root->order, root->width, root->lower, stride);
    wm_clear(self, root->columns, root->order * root->width);
    for (size_t j = 0; j < root->order; j++)
        WM_COPY(root->columns + j * root->width, root->lower + j * stride, j + 1);
    root->n_filled = root->order;
    return root->lower;
}

double *wm_new_root_row(wm_thread *self, wm_root *root) {
    if (root->n_filled == root->width) wm_finish_root(self, root);
    return root->columns + root->n_filled++;
}

void wm_fill_root_row(wm_thread *self, const wm_root *root, const wm_row_source *source, size_t i,
                      double factor, const int32_t *places, double *row) {
    const size_t mark = wm_mark(self), last = source->X->n_columns;
    const wm_entries given =
        wm_source_passes(self)->read(source, i, WM_NEW(self, double, wm_longest_row(self, source, i, 1)));
    for (size_t e = 0; e <= given.count; e++) {
        const size_t j = e < given.count ? wm_column(&given, e) : last;
        const ptrdiff_t place = places ? places[j] : (ptrdiff_t)j;
        if (place >= 0)
            row[(size_t)place * root->width] = factor * (j < last ? given.values[e] : source->bias);
    }
    wm_release(self, mark);
}

void wm_add_root_terms(wm_thread *self, wm_root *root, const wm_gram_terms *terms) {
    for (size_t r = 0; r < terms->count; r++)
        wm_fill_root_row(self, root, terms->source, (size_t)terms->chosen[r], sqrt(terms->factors[r]),
                         terms->places, wm_new_root_row(self, root));
}

void wm_root_to_factor(wm_thread *self, const double *lower, size_t order, double *factor) {
    const size_t stride = wm_padded(order);
    wm_clear(self, factor, order * stride);
    for (size_t i = 0; i < order; i++)
        for (size_t j = 0; j <= i; j++) factor[j * stride + i] = lower[i * stride + j];
}
