/* The vector routines of svd/. The table svd_NAME is defined in NAME.simd.c. */
#ifndef WM_SVD_TABLES_H
#define WM_SVD_TABLES_H

#include "simd/dispatch.h"
#include "svd/view.h"

/* In the tables that exist in both precisions, a `void` pointer is to floats or to doubles, according to
 * the table's precision. */

/* Reading a view of any type and layout into a row-major block. */
typedef struct {
    size_t lanes, strip; /* the numbers in a vector register, and the samples in a strip */

    /* out[i * stride + j] = entry (i, j) times the view's scale. Nothing else is written. */
    void (*read)(svd_view view, void *out, size_t stride);

    /* Raises largest[j] to the largest magnitude in column j, or with `by_row` largest[i] to that in row i.
     * The rows are padded with zeros to whole vectors, and `largest` has room for whole vectors. Returns 0
     * if all entries are integers, NaN if any is not finite, and otherwise a positive number. */
    double (*find_maxima)(const void *block, size_t n_rows, size_t stride, bool by_row, void *largest);

    /* Copies `count` ascending columns of a block whose own first column is columns[0]. Only bits are
     * moved, so the words may be packed bytes. */
    void (*pick_columns)(const void *from, size_t from_stride, size_t n_rows, const ptrdiff_t *columns,
                         size_t count, void *out, size_t stride);
} svd_blocks_table;
WM_DISPATCH(svd_blocks)

/* Orthonormal vectors B, stored both as the rows of one matrix and as the columns of another. */
typedef struct {
    size_t n_vectors, length;
    const void *rows;    /* n_vectors x length */
    const void *columns; /* length x n_vectors */
} svd_span;

/* A block of up to svd_blocks()->strip samples x, transposed so that each has its own vector lane (see
 * simd/micro.h). Lanes left over are zero. Their coefficients c = Bx in a span B have the same layout. */
typedef struct {
    size_t n_samples;
    void *entries, *coefficients;
} svd_strip;

/* A unit vector m that every subspace nearly contains, as they do if the data have a large offset or one
 * dominating column. With P the projection on a subspace, e = m - Pm is the part of m that it misses. */
typedef struct {
    const double *direction; /* m, or NULL if there is none */
    double *misses;          /* |e| for each subspace */
    double largest_miss;
    svd_span tilts; /* (e - Pe) / |e| for each subspace; only its rows are set */
} svd_common;

/* A float64 squared norm between this and its inverse lost nothing to overflow or underflow. */
#define SVD_LARGEST_SQUARE 0x1p400

/* A bound on the error of a distance that is computed from c = Bx with this unit roundoff. In the 2-norm it
 * is that of |x|^2 - |c|^2, relative to |x|^2. In the 1-norm it is relative to sqrt(n) |x|.
 *
 * With n features and k components, g = (n + k + 4) rounding bounds the relative error of any sum here,
 * including the conversions to float32. So c is off by at most sqrt(k) g |x| in the 2-norm, and |c|^2 by
 * 2 sqrt(k) g |x|^2. A residual's 1-norm is off by at most sqrt(n) times the residual's error in the
 * 2-norm. */
static inline double svd_distance_error(const wm_projection_call *call, double rounding) {
    const double n = (double)call->queries.n_columns, k = (double)call->n_components;
    const double first_order = (2 * sqrt(k) + 1) * (n + k + 4) * rounding + call->basis_error;
    return first_order * (1 + 4 * first_order);
}

/* Projections of samples on a span B. */
typedef struct {
    /* Reads the strip of rows that starts at row `first` into scratch memory, and finds its coefficients. */
    svd_strip (*read_strip)(wm_thread *self, svd_view samples, size_t first, const svd_span *span);
    /* c = Bx for each sample x. */
    void (*find_coefficients)(wm_thread *self, const svd_span *span, svd_strip strip);
    /* These replace each sample x by its projection B'c, or by its residual x - B'c. */
    void (*keep_span)(const svd_span *span, svd_strip strip);
    void (*remove_span)(const svd_span *span, svd_strip strip);
    /* Writes the call's results for one strip of queries, from row `first`. The float64 table gives
     * distances or the nearest subspace; the float32 table gives only the latter. `bases` holds all the
     * bases, one after another. Its `columns` are needed only for the 1-norm. */
    void (*measure_queries)(wm_thread *self, const wm_projection_call *call, const svd_span *bases,
                            const svd_common *common, size_t first);
} svd_projection_table;
WM_DISPATCH(svd_projection)

/* Products of at most SVD_FEW_ROWS long rows. They come in pieces: SVD_PIECE entries of each row, one row
 * after another. */
enum { SVD_FEW_ROWS = 24, SVD_PIECE = 256 };
typedef struct {
    /* Adds the products of the rows to the lower triangle of `gram`, and to some entries above it. */
    void (*add_gram)(const double *rows, size_t n_rows, double *gram, size_t stride);
    /* Writes the piece of each sum of the rows that `weights` gives. */
    void (*combine)(const double *rows, const svd_span *weights, double *out);
    /* A singular vector's sign is arbitrary. This makes its entry of largest magnitude positive. */
    void (*fix_sign)(double *row, size_t length);
} svd_long_rows_table;
WM_DISPATCH_F64(svd_long_rows)

/* Each step of a reduction to bidiagonal or tridiagonal form is one pass over the entries that remain.
 * These thresholds count those entries. */
enum {
    SVD_ENTRIES_PER_CHECKPOINT = 1 << 15, /* from this many, a checkpoint's cost is negligible */
    /* Threads share a step only if its entries overflow the last-level cache. Below that, moving the entries
     * between cores costs as much as sharing saves. From this size a step is cut into SVD_PARTS parts however
     * many threads there are, so their number does not affect rounding. */
    SVD_SHARED_ENTRIES = 1 << 21,
    SVD_PARTS = 16,
};

/* Singular values by way of a bidiagonal matrix. With `across`, each vector lane holds a different matrix.
 * Otherwise there is one matrix, and the lanes hold neighbouring entries or copies of one number.
 *
 * A bidiagonal matrix of order n is stored as 2n + 2 vectors, `squares`. Vector 2i + 1 is the square of
 * diagonal entry i, and vector 2i that of the entry above it. The first and the last two need not be set. */
typedef struct {
    /* Bidiagonalises a tall matrix of n_columns columns, each n_vectors vectors long, and destroys it.
     * Each matrix is first multiplied by a power of two, which is written to its lane of `scale`. That
     * lane is NaN if the matrix is not finite. */
    void (*reduce)(wm_thread *self, bool across, double *columns, size_t n_vectors, size_t n_columns,
                   double *squares, double *scale);
    /* The same for one small, tall matrix. Every lane gets the bits that `across` gives that matrix. */
    void (*reduce_alone)(wm_thread *self, svd_view matrix, double *squares, double *scale);
} svd_bidiagonal_table;
WM_DISPATCH_F64(svd_bidiagonal)

typedef struct {
    /* Finds the n_values largest singular values, and destroys `squares`. `values` needs room for n_values
     * vectors with `across`, and otherwise for n_values numbers rounded up to whole vectors. */
    void (*largest_values)(wm_thread *self, bool across, double *squares, size_t order, size_t n_values,
                           double *values);
} svd_bisection_table;
WM_DISPATCH_F64(svd_bisection)

/* A symmetric matrix, partly reduced to tridiagonal form. The reduction runs from the last row up: step t
 * finishes row order - 1 - t, writes entry t of both diagonals, and leaves its reflector in that row.
 *
 * Only the lower triangle is stored, with each row extended to the end of the vector that holds its
 * diagonal entry. The number of rows is rounded up to whole vectors. All this padding must be finite. */
typedef struct {
    double *matrix;
    size_t order, stride, n_steps;
    double *diagonal, *off_diagonal;
    double *work; /* (3 + SVD_PARTS) x stride; the first three rows start as zeros */
} svd_reduction;

/* The Givens rotations of one QR sweep, of the coordinates (first, first + 1) to (last - 1, last). */
typedef struct svd_sweep {
    const struct svd_sweep *previous;
    size_t first, last;
    struct {
        double cosine, sine;
    } rotations[];
} svd_sweep;

typedef struct {
    /* Continues the reduction until it has taken n_steps steps in all. */
    void (*advance)(wm_thread *self, svd_reduction *reduction, size_t n_steps);
    /* The Frobenius norm of the block that is not yet reduced. */
    double (*remaining_norm)(const svd_reduction *reduction);
    /* Writes `count` eigenvectors, at most one per vector lane, as rows of `order` numbers. positions[i]
     * is where the QR sweeps left eigenvalue i on the diagonal. Returns the largest residual |Av - lambda v|,
     * which is non-zero if the reduction stopped early. */
    double (*eigenvectors)(wm_thread *self, const svd_reduction *reduction, const svd_sweep *last_sweep,
                           const size_t *positions, size_t count, double *vectors);
    /* Makes row `index` a unit vector orthogonal to the rows before it. */
    void (*orthonormalize)(wm_thread *self, double *rows, size_t length, size_t index);
    double (*dot)(const double *a, const double *b, size_t length);
} svd_symmetric_table;
WM_DISPATCH_F64(svd_symmetric)

#endif
