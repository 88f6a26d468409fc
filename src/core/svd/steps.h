/* The steps that the SVD entry points are made of. Results live in the caller's scratch memory. */
#ifndef WM_SVD_STEPS_H
#define WM_SVD_STEPS_H

#include "svd/kernels.h"

/* A matrix A that has been looked over, and is ready to give A'A. */
typedef struct {
    svd_view view;   /* scaled, so that its squares neither overflow nor underflow */
    ptrdiff_t *kept; /* the columns that are not all zero */
    size_t n_kept;
    bool exact_in_float; /* its entries are integers so small that float sums their products exactly */
} svd_operand;

/* Fails, with `sample` as the detail, if an entry is not finite. */
svd_operand svd_survey(wm_thread *self, svd_view view, size_t sample);

/* For a view that needs no checking or scaling. */
svd_operand svd_as_given(wm_thread *self, svd_view view);

/* The Gram matrix of the kept columns, after `removed` (if not NULL) is projected out of each row. */
svd_reduction svd_gram(wm_thread *self, const svd_operand *operand, const svd_span *removed);

/* The square roots of a Gram matrix's `count` largest eigenvalues. Returns false, perhaps without
 * them, if the last is below `resolution` times the first. */
bool svd_gram_values(wm_thread *self, svd_reduction *gram, size_t count, double resolution, double *values);

/* The same, with their eigenvectors as rows, stopping short at the first value that is below
 * `resolution` times the first or not above `noise`. Returns how many there are. */
size_t svd_gram_vectors(wm_thread *self, svd_reduction *gram, size_t count, double resolution, double noise,
                        double *values, double *vectors);

/* Room for `count` vectors, with none in it yet. */
svd_span svd_empty_span(wm_thread *self, size_t count, size_t length);

/* Adds to `span`, up to `count` in all, the vectors that `gram` resolves and whose values are above
 * `noise`. `gram` is that of the operand with `span` removed, and `values` has an entry for each
 * vector of the span. Returns whether any were added. */
bool svd_extend_span(wm_thread *self, const svd_operand *operand, svd_reduction *gram, size_t count,
                     double noise, svd_span *span, double *values);

/* Up to `count` leading right singular vectors of a tall matrix: no more than its numerical rank.
 * `values` receives the singular values of the operand's scaled view. */
svd_span svd_right_vectors(wm_thread *self, const svd_operand *operand, size_t count, double *values);

/* How many of those vectors come before the first that rounding the entries to float32 could have
 * produced. */
size_t svd_rank_above_float32(wm_thread *self, const svd_operand *operand, const svd_span *span,
                              const double *values);

/* A matrix that is the sum H + L of a few entries H, such as fill values, and far smaller ones L. */
typedef struct {
    size_t n_large;     /* the rank of H, or 0 if the matrix is no such sum */
    svd_view remainder; /* L, with the singular vectors of H projected out on both sides */
    double noise;       /* a bound on the remainder's rounding errors, in the 2-norm */
} svd_split;

/* Splits a tall matrix, provided that H has a rank below `count`. */
svd_split svd_split_off_large(wm_thread *self, const svd_operand *operand, size_t count);

/* Rough processor cycles to decompose a matrix, for deciding whether threads are worthwhile. */
static inline double svd_cycles(svd_view view) {
    const double height = (double)view.rows.size, width = (double)view.columns.size;
    return height * width * (2 + fmin(height, width) / 8) + 200 * fmin(height, width);
}

static inline double svd_batch_cycles(const wm_batch *batch) {
    if (batch->stacked) return (double)batch->n_matrices * svd_cycles(view_of(batch->matrices));
    double cycles = 0;
    for (size_t i = 0; i < batch->n_matrices; i++) cycles += svd_cycles(view_of(batch->matrices + i));
    return cycles;
}

/* Handing out a task takes a few hundred cycles, so one should hold about this many. */
#define SVD_TASK_CYCLES 1e5

#endif
