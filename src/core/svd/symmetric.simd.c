/* Householder tridiagonalisation of a symmetric matrix A, and the back-transformation of eigenvectors.
 *
 * A step replaces A by (I - uu') A (I - uu'), which is
 *     A -= u w' + w u',   w = Au - (u'Au / 2) u.
 * That update is deferred to the next step, which applies it and forms its own Au in one pass over the lower
 * triangle. The LANES x LANES blocks on the diagonal are stored whole, so that no load needs a mask. */
#include "simd/vector.h"
#include "dense/rows.h"
#include "svd/tables.h"

/* In a Gram matrix of scaled entries, a row with a smaller squared norm is far below rounding error. It is
 * not reflected. */
#define NEGLIGIBLE_SQUARE 0x1p-700

/* Rows that share each load of u and w. Each needs four registers, and their number must divide LANES. */
enum { ROWS_AT_ONCE = LANES >= 8 ? 4 : 2 };

typedef struct {
    double *last_u, *last_w; /* the deferred update; zero for the finished rows */
    double *left, *below;    /* Au = left + below: the terms from the lower triangle, and from the upper */
    /* When threads share a step, each part has its own `below`. */
} step_vectors;

static step_vectors vectors_of(const svd_reduction *r) {
    return (step_vectors){r->work, r->work + r->stride, r->work + 2 * r->stride, r->work + 3 * r->stride};
}

INLINE vreal updated(const double *entries, vreal row_u, vreal row_w, vreal column_u, vreal column_w) {
    return v_fma(-row_w, column_u, v_fma(-row_u, column_w, v_load(entries)));
}

INLINE vreal updated_at(const svd_reduction *r, step_vectors s, size_t i, size_t j) {
    return updated(r->matrix + i * r->stride + j, v_splat(s.last_u[i]), v_splat(s.last_w[i]),
                   v_load(s.last_u + j), v_load(s.last_w + j));
}

static inline double dot(const double *a, const double *b, size_t length) {
    vreal even = {0}, odd = {0};
    size_t j = 0;
    for (; j + 2 * LANES <= length; j += 2 * LANES) {
        even = v_fma(v_load(a + j), v_load(b + j), even);
        odd = v_fma(v_load(a + j + LANES), v_load(b + j + LANES), odd);
    }
    if (j + LANES <= length) even = v_fma(v_load(a + j), v_load(b + j), even), j += LANES;
    double sum = v_sum(even + odd);
    for (; j < length; j++) sum += a[j] * b[j];
    return sum;
}

INLINE void update_rows(double *matrix, size_t stride, size_t first, step_vectors s, const double *u) {
    vreal row_last_u[ROWS_AT_ONCE], row_last_w[ROWS_AT_ONCE], row_u[ROWS_AT_ONCE], left[ROWS_AT_ONCE];
    UNROLLED_FOR (size_t i = 0; i < ROWS_AT_ONCE; i++) {
        row_last_u[i] = v_splat(s.last_u[first + i]);
        row_last_w[i] = v_splat(s.last_w[first + i]);
        row_u[i] = v_splat(u[first + i]);
        left[i] = v_splat(0);
    }
    double *rows = matrix + first * stride;
    for (size_t j = 0;; j += LANES) {
        const vreal last_u = v_load(s.last_u + j), last_w = v_load(s.last_w + j), column_u = v_load(u + j);
        vreal below = v_load(s.below + j);
        UNROLLED_FOR (size_t i = 0; i < ROWS_AT_ONCE; i++) {
            const vreal entries =
                updated(rows + i * stride + j, row_last_u[i], row_last_w[i], last_u, last_w);
            v_store(rows + i * stride + j, entries);
            left[i] = v_fma(entries, column_u, left[i]);
            below = v_fma(entries, row_u[i], below);
        }
        if (j + LANES > first) break; /* `left` covers all of a diagonal block, which is stored whole */
        v_store(s.below + j, below);
    }
    UNROLLED_FOR (size_t i = 0; i < ROWS_AT_ONCE; i++) s.left[first + i] = v_sum(left[i]);
}

typedef struct {
    const svd_reduction *reduction;
    const double *u;
    size_t size, width, n_parts;
} symmetric_step;

/* A part is a range of rows, chosen so that all parts cover equal areas of the triangle. Steps run down and
 * up the rows alternately, so that each starts with rows that are still in cache. */
static void update_triangle_part(wm_thread *self, void *context, size_t task) {
    (void)self;
    const symmetric_step step = *(const symmetric_step *)context;
    const svd_reduction r = *step.reduction;
    const bool downward = step.size % 2;
    const size_t part = downward ? task : step.n_parts - 1 - task;
    const double n_bands = (double)wm_ceil_div(step.size, ROWS_AT_ONCE), n_parts = (double)step.n_parts;
    const size_t first = (size_t)(n_bands * sqrt((double)part / n_parts));
    const size_t count = (size_t)(n_bands * sqrt((double)(part + 1) / n_parts)) - first;
    step_vectors s = vectors_of(&r);
    s.below = WM_SET_ZERO(s.below + part * step.width, step.width);
    for (size_t i = 0; i < count; i++)
        update_rows(r.matrix, r.stride, (first + (downward ? i : count - 1 - i)) * ROWS_AT_ONCE, s, step.u);
}

/* `entries` holds columns j .. j + LANES - 1. Returns it with zeros in the columns from `end` on. */
INLINE vreal before(size_t end, size_t j, vreal entries) {
    return v_select(v_lane_numbers() < (real_bits)end - (real_bits)j, entries, v_splat(0));
}

/* Applies the deferred update to a row, records its two tridiagonal entries, and replaces it by its
 * Householder vector u, which is zero from the diagonal on. */
static const double *reflect_symmetric_row(svd_reduction *r, step_vectors s, size_t row, size_t width) {
    double *u = r->matrix + row * r->stride;
    for (size_t j = 0; j < width; j += LANES) v_store(u + j, updated_at(r, s, row, j));
    r->diagonal[r->n_steps] = u[row];
    v_store(u + width - LANES, before(row, width - LANES, v_load(u + width - LANES)));
    s.last_u[row] = s.last_w[row] = 0;
    const double square_norm = dot(u, u, width);
    double shift = 0, scale = 0;
    if (square_norm > NEGLIGIBLE_SQUARE) {
        shift = copysign(sqrt(square_norm), u[row - 1]);
        scale = 1 / sqrt(square_norm + shift * u[row - 1]);
        u[row - 1] += shift;
    }
    r->off_diagonal[r->n_steps] = -shift;
    for (size_t j = 0; j < width; j += LANES) v_store(u + j, v_load(u + j) * scale);
    return u;
}

static void reduce_rows(wm_thread *self, svd_reduction *r, size_t n_steps) {
    const step_vectors s = vectors_of(r);
    for (; r->n_steps < n_steps; r->n_steps++) {
        const size_t size = r->order - 1 - r->n_steps, width = wm_round_up(size + 1, LANES);
        const size_t entries = size * size / 2;
        if (entries >= SVD_ENTRIES_PER_CHECKPOINT) wm_checkpoint(self);
        const double *u = reflect_symmetric_row(r, s, size, width);
        symmetric_step step = {r, u, size, width, entries >= SVD_SHARED_ENTRIES ? SVD_PARTS : 1};
        if (step.n_parts > 1)
            wm_parallel_for(self, step.n_parts, (double)entries, update_triangle_part, &step);
        else update_triangle_part(self, &step, 0);
        for (size_t j = 0; j < width; j += LANES) {
            vreal sum = v_load(s.left + j);
            for (size_t part = 0; part < step.n_parts; part++) sum += v_load(s.below + part * width + j);
            v_store(s.last_w + j, before(size, j, sum));
        }
        const vreal half = v_splat(dot(u, s.last_w, width) / 2);
        for (size_t j = 0; j < width; j += LANES) {
            v_store(s.last_w + j, v_fma(-half, v_load(u + j), v_load(s.last_w + j)));
            v_store(s.last_u + j, v_load(u + j));
        }
    }
}

static double remaining_norm(const svd_reduction *r) {
    const step_vectors s = vectors_of(r);
    const size_t size = r->order - r->n_steps;
    vreal sum_of_squares = {0};
    for (size_t i = 0; i < size; i++) {
        vreal mirrored = {0};
        size_t j = 0;
        for (; j + LANES <= i; j += LANES) {
            const vreal entries = updated_at(r, s, i, j);
            mirrored = v_fma(entries, entries, mirrored);
        }
        const vreal diagonal_block = before(size, j, updated_at(r, s, i, j));
        sum_of_squares += v_fma(diagonal_block, diagonal_block, 2 * mirrored);
    }
    return sqrt(v_sum(sum_of_squares));
}

/* Applies the QR sweeps' rotations in reverse to z, which has an eigenvector in each lane. z is indexed by
 * the rows of A, so the tridiagonal matrix's coordinate t is z[order - 1 - t]. */
static void undo_sweeps(const svd_sweep *sweep, vreal *z, size_t order) {
    for (; sweep; sweep = sweep->previous) {
        vreal *at = z + (order - 1 - sweep->last), carried = *at;
        for (size_t rotation = sweep->last - sweep->first; rotation-- > 0; at++) {
            const double cosine = sweep->rotations[rotation].cosine, sine = sweep->rotations[rotation].sine;
            at[0] = v_fma(v_splat(cosine), carried, sine * at[1]);
            carried = v_fma(v_splat(-sine), carried, cosine * at[1]);
        }
        *at = carried;
    }
}

/* z = (I - uu') z in each lane. u is padded with zeros to whole vectors. Several partial sums hide the
 * latency of the dot product. */
static void reflect_lanes(const double *u, size_t length, vreal *z) {
    vreal parts[ROWS_AT_ONCE] = {0}, sum = {0};
    for (size_t first = 0; first < length; first += ROWS_AT_ONCE) {
        UNROLLED_FOR (size_t i = 0; i < ROWS_AT_ONCE; i++)
            parts[i] = v_fma(v_splat(u[first + i]), z[first + i], parts[i]);
    }
    UNROLLED_FOR (size_t i = 0; i < ROWS_AT_ONCE; i++) sum += parts[i];
    for (size_t i = 0; i < length; i++) z[i] = v_fma(v_splat(-u[i]), sum, z[i]);
}

static double eigenvectors(wm_thread *self, const svd_reduction *r, const svd_sweep *last_sweep,
                           const size_t *positions, size_t count, double *vectors) {
    const size_t order = r->order, last_row = order - r->n_steps;
    vreal *z = WM_ZEROS(self, vreal, wm_round_up(order, LANES));
    for (size_t lane = 0; lane < count; lane++) z[order - 1 - positions[lane]][lane] = 1;
    undo_sweeps(last_sweep, z, order);
    const double residual = v_largest(v_abs(z[last_row] * r->off_diagonal[r->n_steps - 1]));
    for (size_t row = last_row + 1; row < order; row++) reflect_lanes(r->matrix + row * r->stride, row, z);
    svd_blocks(self, WM_FLOAT64)
        ->read(transposed(view_of_doubles((double *)z, order, count, LANES)), vectors, order);
    return residual;
}

/* Gram-Schmidt, done twice: one pass loses orthogonality if the row is nearly in the span of the others. */
static void orthonormalize(wm_thread *self, double *rows, size_t length, size_t index) {
    if (index * length >= SVD_ENTRIES_PER_CHECKPOINT) wm_checkpoint(self);
    double *restrict row = rows + index * length;
    double square = 0;
    for (int pass = 0; pass < 2; pass++) {
        double removed = 0;
        for (size_t other = 0; other < index; other++) {
            const double *earlier = rows + other * length, overlap = dot(earlier, row, length);
            wm_add_multiple(row, -overlap, earlier, length);
            removed += overlap * overlap;
        }
        square = dot(row, row, length);
        /* The overlaps that rounding leaves are in proportion to the row as it was. They need a second
         * pass only if the row has shrunk. */
        if (removed <= square / 4) break;
    }
    const double scale = 1 / sqrt(square);
    for (size_t j = 0; j < length; j++) row[j] *= scale;
}

const svd_symmetric_table WM_TABLE(svd_symmetric) = {reduce_rows, remaining_norm, eigenvectors,
                                                     orthonormalize, dot};
