/* The steps that the entry points of widemargin/svd.h are made of. Results are in scratch memory.
 *
 *     values.c, low_rank.c, subspaces.c, distances.c   the entry points
 *     gram.c      checks and scales a matrix A, and forms its Gram matrix A'A
 *     eigen.c     the largest eigenvalues and eigenvectors of a Gram matrix
 *     vectors.c   singular vectors, from one or more Gram matrices
 *     split.c     singular vectors that a few huge entries hide
 *     *.simd.c    the vector routines, declared in tables.h */
#ifndef WM_SVD_STEPS_H
#define WM_SVD_STEPS_H

#include "svd/tables.h"

/* A matrix A that has been checked and scaled, so that A'A can be formed safely. */
typedef struct {
    svd_view view;   /* scaled, so that its squares neither overflow nor underflow */
    ptrdiff_t *kept; /* the columns that are not all zero */
    size_t n_kept;
    bool exact_in_float32; /* the entries are integers so small that float32 sums their products exactly */
} svd_operand;

/* Reads the whole view once, to choose its scale and find its columns of zeros. Fails with WM_NOT_FINITE,
 * reporting `sample`, if an entry is NaN or infinite. */
svd_operand svd_inspect(wm_thread *self, svd_view view, size_t sample);

/* The Gram matrix of the kept columns, ready to be tridiagonalised. Unless `removed` is NULL, its vectors
 * are first projected out of each row (deflation). */
svd_reduction svd_gram(wm_thread *self, const svd_operand *operand, const svd_span *removed);

/* A's `count` largest singular values: the square roots of the eigenvalues of A'A. Squaring blurs small
 * ones, so a value counts as resolved only if it is at least `resolution` times the largest. Returns
 * false, and writes nothing, unless all are resolved. */
bool svd_gram_values(wm_thread *self, svd_reduction *gram, size_t count, double resolution, double *values);

/* The same values, with their right singular vectors as rows. Stops before the first value that is not
 * resolved or not above `noise`, and returns how many it wrote. */
size_t svd_gram_vectors(wm_thread *self, svd_reduction *gram, size_t count, double resolution, double noise,
                        double *values, double *vectors);

/* An empty span with room for `count` vectors of `length` entries. */
svd_span svd_empty_span(wm_thread *self, size_t count, size_t length);

/* Appends to `span`, until it holds `count`, the singular vectors that `gram` resolves and whose values
 * are above `noise`. `gram` must come from the operand with `span` removed. values[i] receives the value
 * of the span's vector i. Returns whether any vector was added. */
bool svd_extend_span(wm_thread *self, const svd_operand *operand, svd_reduction *gram, size_t count,
                     double noise, svd_span *span, double *values);

/* Up to `count` leading right singular vectors of a tall matrix: no more than its numerical rank.
 * `values` receives the singular values of the operand's scaled view. */
svd_span svd_right_vectors(wm_thread *self, const svd_operand *operand, size_t count, double *values);

/* Only those of them whose value is above `least`. */
svd_span svd_vectors_above(wm_thread *self, const svd_operand *operand, size_t count, double least,
                           double *values);

/* The rank of float32 data: how many of the span's vectors come before the first whose singular value
 * could be due to the rounding of the entries alone. */
size_t svd_rank_above_float32(wm_thread *self, const svd_operand *operand, const svd_span *span,
                              const double *values);

/* A matrix written as H + L, where H has a few huge entries, such as fill values, and L has the others. */
typedef struct {
    size_t n_large;     /* the rank of H, or 0 if the matrix has no such split */
    svd_view remainder; /* L, with the singular vectors of H projected out on both sides */
    double noise;       /* a bound on the remainder's rounding errors, in the 2-norm */
} svd_split;

/* Looks for a split of a tall matrix in which H has a rank below `count`. */
svd_split svd_split_off_large(wm_thread *self, const svd_operand *operand, size_t count);

/* Rough processor cycles to decompose a matrix, for deciding whether threads are worthwhile. */
static inline double svd_cycles(svd_view view) {
    const double height = (double)view.rows.size, width = (double)view.columns.size;
    return height * width * (2 + fmin(height, width) / 8) + 200 * fmin(height, width);
}

static inline double svd_list_cycles(const wm_matrix_list *list) {
    if (list->stacked) return (double)list->n_matrices * svd_cycles(view_of(list->matrices));
    double cycles = 0;
    for (size_t i = 0; i < list->n_matrices; i++) cycles += svd_cycles(view_of(list->matrices + i));
    return cycles;
}

/* Handing a task to a thread takes a few hundred cycles, so a task should hold about this many. */
#define SVD_TASK_CYCLES 1e5

/* Whether a tall matrix is the transpose of a few long rows, which svd_long_rows() multiplies best. This
 * depends on the shape alone, so that the layout in memory changes no bit of a result. */
static inline bool svd_has_long_columns(svd_view view) {
    return view.columns.size <= SVD_FEW_ROWS && view.rows.size >= 4 * SVD_PIECE;
}

/* Reads the piece of each of its columns that starts at row `top`, padded with zeros. */
void svd_read_piece(wm_thread *self, svd_view view, size_t top, double *piece);

#endif
