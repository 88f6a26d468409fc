/* The vector kernels of the SVD module. Their sources are simd/svd_*.c. */
#ifndef WM_SVD_KERNELS_H
#define WM_SVD_KERNELS_H

#include "simd/dispatch.h"
#include "svd/view.h"

/* A `void` pointer to entries is to float or double, according to the table's precision. */

/* Reading blocks of a view, and adding them to a Gram matrix. */
typedef struct {
    size_t lanes, strip;

    /* out[i * stride + j] = entry (i, j). Nothing else is written. */
    void (*read)(svd_view view, void *out, size_t stride);

    /* Raises largest[j] to column j's largest magnitude, or with `by_row` largest[i] to row i's.
     * Rows, and `largest`, are padded to whole vectors, the former with zeros. Returns zero if all
     * entries are integers, and NaN if any is not finite. */
    double (*survey)(const void *block, size_t n_rows, size_t stride, bool by_row, void *largest);

    /* Copies `count` ascending columns of a block whose own first column is columns[0]. Only bits are
     * moved, so the words may be packed bytes. */
    void (*pick_columns)(const void *from, size_t from_stride, size_t n_rows, const ptrdiff_t *columns,
                         size_t count, void *out, size_t stride);
} svd_block_kernels;
WM_DISPATCH(svd_block_kernels, svd_blocks)

/* Orthonormal vectors in both layouts. */
typedef struct {
    size_t n_vectors, length;
    const void *rows;    /* n_vectors x length */
    const void *columns; /* length x n_vectors */
} svd_span;

/* Projections of a strip of samples, laid out as in simd/micro.h. A strip of coefficients, or of
 * results, has the same layout. */
typedef struct {
    /* Reads up to a strip of rows. */
    void (*read_strip)(wm_thread *self, svd_view samples, void *strip);
    void (*find_coefficients)(wm_thread *self, const svd_span *span, const void *strip, size_t n_samples,
                              void *coefficients);
    /* Replace each sample by its projection, or by what that leaves. */
    void (*keep_span)(const svd_span *span, void *strip, size_t n_samples, const void *coefficients);
    void (*remove_span)(const svd_span *span, void *strip, size_t n_samples, const void *coefficients);
    /* Answers the strip of the call's queries that starts at `first`: with distances or the nearest
     * subspace in float64, and only the latter in float32. `bases` holds all bases, one after
     * another; its columns are needed only for the 1-norm. */
    void (*answer_queries)(wm_thread *self, const wm_projection_call *call, const svd_span *bases,
                           size_t first);
} svd_projection_kernels;
WM_DISPATCH(svd_projection_kernels, svd_projection)

/* A step of a reduction passes over a matrix's remaining entries. */
enum {
    SVD_ENTRIES_PER_CHECKPOINT = 1 << 15, /* beside so many, reading the clock costs nothing */
    /* Threads share a step only if its entries crowd the last cache: before that, passing them
     * between cores costs what sharing saves. The parts are fixed, so threads change no rounding. */
    SVD_SHARED_ENTRIES = 1 << 21,
    SVD_PARTS = 16,
};

/* Singular values through a bidiagonal matrix. With `across`, each lane holds a matrix of its own.
 * Otherwise there is one matrix: lanes hold neighbouring entries, or copies of a single number.
 *
 * A bidiagonal of order n is 2n + 2 vectors of `squares`: at 2i + 1 the square of diagonal entry i,
 * and at 2i that of the entry above it. The caller need not set the first or the last two. */
typedef struct {
    /* Destroys `columns`: n_columns of n_vectors each, with no fewer rows than columns. The result
     * is that of each matrix times its lane of `scale`, which is NaN unless the matrix is finite. */
    void (*reduce)(wm_thread *self, bool across, double *columns, size_t n_vectors, size_t n_columns,
                   double *squares, double *scale);
} svd_bidiagonal_kernels;
WM_DISPATCH_F64(svd_bidiagonal_kernels, svd_bidiagonal)

typedef struct {
    /* Destroys `squares`. `values` takes n_values vectors with `across`, and otherwise n_values
     * numbers rounded up to a whole vector. */
    void (*largest_values)(wm_thread *self, bool across, double *squares, size_t order, size_t n_values,
                           double *values);
} svd_bisection_kernels;
WM_DISPATCH_F64(svd_bisection_kernels, svd_bisection)

/* A symmetric matrix on its way to tridiagonal form. Step t finishes row order - 1 - t, which gives
 * entry t of each diagonal and then holds the step's reflector.
 *
 * Rows are stored up to the end of the vector that holds their diagonal entry, and their number is
 * rounded up to whole vectors. What lies beyond the matrix in either direction must be finite. */
typedef struct {
    double *matrix;
    size_t order, stride, n_steps;
    double *diagonal, *off_diagonal;
    double *work; /* (3 + SVD_PARTS) x stride; the first three rows start as zeros */
} svd_reduction;

/* The plane rotations of one QR sweep, in planes (first, first + 1) to (last - 1, last). */
typedef struct svd_sweep {
    const struct svd_sweep *previous;
    size_t first, last;
    struct {
        double cosine, sine;
    } rotations[];
} svd_sweep;

typedef struct {
    void (*advance)(wm_thread *self, svd_reduction *reduction, size_t n_steps);
    /* The Frobenius norm of the block that is still to be reduced. */
    double (*remaining_norm)(const svd_reduction *reduction);
    /* Writes up to a vector's lanes of eigenvectors, as rows of `order` numbers. They belong to the
     * `positions` at which the sweeps left their eigenvalues. Returns the largest residual norm. */
    double (*eigenvectors)(wm_thread *self, const svd_reduction *reduction, const svd_sweep *last_sweep,
                           const size_t *positions, size_t count, double *vectors);
    /* Makes row `index` a unit vector orthogonal to the rows before it. */
    void (*orthonormalize)(wm_thread *self, double *rows, size_t length, size_t index);
    double (*dot)(const double *a, const double *b, size_t length);
} svd_symmetric_kernels;
WM_DISPATCH_F64(svd_symmetric_kernels, svd_symmetric)

#endif
