/* Householder bidiagonalisation, the backward-stable route to singular values.
 *
 * A tall matrix A is stored by columns, in one of two layouts:
 *     across      each entry is a vector, whose lanes belong to LANES different matrices;
 *     otherwise   a vector holds neighbouring entries of one column, which is padded with zeros.
 * The algorithm's scalars are vectors in both layouts. In the second, all their lanes are equal.
 *
 * A step reflects from the left by I - uu' and from the right by I - vv'. Together these are
 *     A -= u y' + z v',   y = A'u,   z = (A - u y')v.
 * That update is deferred to the next step, which applies it to a column and then, while the column is in
 * L1, uses it for its own y and z. So each step makes only one pass over memory. */
#include "simd/vector.h"
#include "svd/tables.h"

/* Entries are scaled to about 1, so a column with a smaller squared norm is far below rounding error. It is
 * not reflected, which keeps what remains of a rank-deficient matrix from becoming subnormal. */
#define NEGLIGIBLE_SQUARE 0x1p-300

/* Columns that share each load of u and z. */
enum { COLUMNS_AT_ONCE = 4 };

typedef struct {
    vreal *columns;
    size_t n_vectors, n_columns;
    vreal *u, *last_u, *z, *last_z; /* n_vectors each */
    vreal *y, *v;                   /* n_columns each */
} reduction;

INLINE vreal summed(bool across, vreal partial) { return across ? partial : v_splat(v_sum(partial)); }
INLINE size_t vector_of(bool across, size_t row) { return across ? row : row / LANES; }

INLINE vreal column_entry(bool across, const vreal *column, size_t row) {
    return across ? column[row] : v_splat(((const double *)column)[row]);
}

/* For a vector x with x_0 = head, the Householder vector is u = (x + shift e_0) scale, so that I - uu' maps
 * x to -shift e_0. */
INLINE void make_reflector(vreal square_norm, vreal head, vreal *shift, vreal *scale) {
    const vreal norm = v_sqrt(square_norm);
    *shift = v_select(head < 0, -norm, norm);
    *scale =
        v_select(square_norm > NEGLIGIBLE_SQUARE, 1 / v_sqrt(v_fma(*shift, head, square_norm)), v_splat(0));
}

/* Applies the deferred update to `count` columns from `first`, and finds their entries of y. Leaves in v
 * their entries of the pivot row after the left reflection, and adds to z the columns times those entries. */
INLINE void update_columns(bool across, size_t count, const reduction *r, size_t pivot, size_t first) {
    const size_t n_vectors = r->n_vectors, top = vector_of(across, pivot);
    vreal *restrict a = r->columns + first * n_vectors, *restrict z = r->z;
    const vreal *u = r->u, *last_u = r->last_u, *last_z = r->last_z;
    vreal y[COLUMNS_AT_ONCE], v[COLUMNS_AT_ONCE], dot[COLUMNS_AT_ONCE];
    UNROLLED_FOR (size_t j = 0; j < count; j++) {
        y[j] = r->y[first + j];
        v[j] = r->v[first + j];
        dot[j] = v_splat(0);
    }
    for (size_t i = top; i < n_vectors; i++) {
        const vreal last_u_i = last_u[i], last_z_i = last_z[i], u_i = u[i];
        UNROLLED_FOR (size_t j = 0; j < count; j++) {
            const vreal updated = v_fma(-v[j], last_z_i, v_fma(-y[j], last_u_i, a[j * n_vectors + i]));
            a[j * n_vectors + i] = updated;
            dot[j] = v_fma(updated, u_i, dot[j]);
        }
    }
    UNROLLED_FOR (size_t j = 0; j < count; j++) {
        r->y[first + j] = y[j] = summed(across, dot[j]);
        r->v[first + j] = v[j] =
            v_fma(-y[j], column_entry(across, u, pivot), column_entry(across, a + j * n_vectors, pivot));
    }
    for (size_t i = top; i < n_vectors; i++) {
        vreal sum = z[i];
        UNROLLED_FOR (size_t j = 0; j < count; j++) sum = v_fma(v[j], a[j * n_vectors + i], sum);
        z[i] = sum;
    }
}

INLINE void update_range(bool across, const reduction *r, size_t pivot, size_t first, size_t end) {
    for (; first + COLUMNS_AT_ONCE <= end; first += COLUMNS_AT_ONCE)
        update_columns(across, COLUMNS_AT_ONCE, r, pivot, first);
    UNROLLED_FOR (size_t count = 1; count < COLUMNS_AT_ONCE; count++)
        if (end - first == count) update_columns(across, count, r, pivot, first);
}

typedef struct {
    reduction whole;
    size_t pivot, part_columns;
    vreal *partial_z; /* n_vectors for each part */
} shared_step;

static void update_part(wm_thread *self, void *context, size_t part) {
    (void)self;
    const shared_step *step = context;
    const size_t first = step->pivot + 1 + part * step->part_columns;
    reduction r = step->whole;
    r.z = WM_SET_ZERO(step->partial_z + part * r.n_vectors, r.n_vectors);
    update_range(false, &r, step->pivot, first, wm_min(first + step->part_columns, r.n_columns));
}

/* `update_range` for all later columns, shared among threads. Each part sums its own copy of z. */
static void update_in_parts(wm_thread *self, reduction r, size_t pivot) {
    const size_t n_columns = r.n_columns - pivot - 1, mark = wm_mark(self);
    shared_step step = {r, pivot, wm_round_up(wm_ceil_div(n_columns, SVD_PARTS), COLUMNS_AT_ONCE), NULL};
    const size_t n_parts = wm_ceil_div(n_columns, step.part_columns);
    step.partial_z = WM_NEW(self, vreal, n_parts * r.n_vectors);
    wm_parallel_for(self, n_parts, (double)(n_columns * r.n_vectors * LANES), update_part, &step);
    for (size_t part = 0; part < n_parts; part++)
        for (size_t i = pivot / LANES; i < r.n_vectors; i++) r.z[i] += step.partial_z[part * r.n_vectors + i];
    wm_release(self, mark);
}

/* Makes u from the pivot column, and clears z. Returns the square of the diagonal entry. */
INLINE vreal reflect_column(bool across, const reduction *r, size_t pivot) {
    const size_t top = vector_of(across, pivot);
    const vreal *a = r->columns + pivot * r->n_vectors, y = r->y[pivot], v = r->v[pivot];
    const vmask below_pivot = v_lane_numbers() - (real_bits)(pivot % LANES);
    vreal *u = r->u, sum = {0}, shift, scale;
    for (size_t i = top; i < r->n_vectors; i++) {
        vreal updated = v_fma(-v, r->last_z[i], v_fma(-y, r->last_u[i], a[i]));
        if (!across && i == top) updated = v_select(below_pivot >= 0, updated, v_splat(0));
        u[i] = updated;
        sum = v_fma(updated, updated, sum);
    }
    const vreal square_norm = summed(across, sum);
    make_reflector(square_norm, column_entry(across, u, pivot), &shift, &scale);
    u[top] += across ? shift : v_select(below_pivot == 0, shift, v_splat(0));
    for (size_t i = top; i < r->n_vectors; i++) {
        u[i] *= scale;
        r->z[i] = v_splat(0);
    }
    return square_norm;
}

/* Makes v from the pivot row, and finishes z. Returns the square of the entry above the diagonal. */
INLINE vreal reflect_row(bool across, const reduction *r, size_t pivot) {
    const size_t next = pivot + 1;
    const vreal *a = r->columns + next * r->n_vectors;
    vreal square_norm = {0}, y_dot_v = {0}, shift, scale;
    for (size_t j = next; j < r->n_columns; j++) square_norm = v_fma(r->v[j], r->v[j], square_norm);
    make_reflector(square_norm, r->v[next], &shift, &scale);
    r->v[next] += shift;
    for (size_t j = next; j < r->n_columns; j++) {
        r->v[j] *= scale;
        y_dot_v = v_fma(r->y[j], r->v[j], y_dot_v);
    }
    for (size_t i = vector_of(across, pivot); i < r->n_vectors; i++)
        r->z[i] = v_fma(-y_dot_v, r->u[i], v_fma(shift, a[i], r->z[i]) * scale);
    return square_norm;
}

INLINE void run_steps(bool across, wm_thread *self, reduction r, vreal *squares) {
    for (size_t pivot = 0;; pivot++) {
        squares[2 * pivot + 1] = reflect_column(across, &r, pivot);
        if (pivot + 1 == r.n_columns) return;
        const size_t entries = (r.n_vectors - vector_of(across, pivot)) * LANES * (r.n_columns - pivot - 1);
        if (entries >= SVD_ENTRIES_PER_CHECKPOINT) wm_checkpoint(self);
        if (!across && entries >= SVD_SHARED_ENTRIES) update_in_parts(self, r, pivot);
        else update_range(across, &r, pivot, pivot + 1, r.n_columns);
        squares[2 * pivot + 2] = reflect_row(across, &r, pivot);
        vreal *const u = r.u, *const z = r.z;
        r.u = r.last_u, r.z = r.last_z;
        r.last_u = u, r.last_z = z;
    }
}

/* Scales each matrix so that its largest entry is near 1. Returns the factors, or NaN in the lane of a
 * matrix that is not finite. */
static vreal normalize(bool across, vreal *entries, size_t n_vectors) {
    vreal largest = {0}, zero_or_nan = {0}, scale;
    for (size_t i = 0; i < n_vectors; i++) {
        largest = v_max(largest, v_abs(entries[i]));
        zero_or_nan += entries[i] - entries[i];
    }
    if (!across) largest = v_splat(v_largest(largest));
    for (int lane = 0; lane < LANES; lane++) scale[lane] = normalizing_scale(largest[lane]);
    for (size_t i = 0; i < n_vectors; i++) {
        const vreal scaled = entries[i] * scale;
        entries[i] = v_select(v_abs(scaled) < SVD_NEGLIGIBLE, v_splat(0), scaled);
    }
    return scale + summed(across, zero_or_nan);
}

static void reduce(wm_thread *self, bool across, double *columns, size_t n_vectors, size_t n_columns,
                   double *squares, double *scale) {
    reduction r = {.columns = (vreal *)columns, .n_vectors = n_vectors, .n_columns = n_columns};
    r.u = WM_ZEROS(self, vreal, 4 * n_vectors + 2 * n_columns);
    r.last_u = r.u + n_vectors;
    r.z = r.last_u + n_vectors;
    r.last_z = r.z + n_vectors;
    r.y = r.last_z + n_vectors;
    r.v = r.y + n_columns;
    v_store(scale, normalize(across, r.columns, n_vectors * n_columns));
    if (across) run_steps(true, self, r, (vreal *)squares);
    else run_steps(false, self, r, (vreal *)squares);
}

/* One matrix, with the very roundings of `across` ------------------------------------------------------
 *
 * There every sum runs through its terms in order, so a vector cannot hold the terms of one sum. Here the
 * matrix is kept twice instead. By rows, a vector holds neighbouring entries of y = A'u, and by columns,
 * neighbouring entries of z. Both copies get the same update. */

/* The rows or the columns of the matrix, and the numbers that go with each. */
typedef struct {
    vreal *entries;
    size_t count, n_vectors;         /* the lines, and the vectors in each */
    vreal *reflector, *product;      /* u and z for rows; v and y for columns */
    vreal *last_first, *last_second; /* their factors in the deferred update: u, z or y, v */
} lines;

INLINE vreal entry_of(const vreal *vectors, size_t i) { return column_entry(false, vectors, i); }

/* Applies the deferred update to `count` vectors, from vector `at`, of each line from `first` on. Adds the
 * lines up, weighted by their reflector, into the `product` of the other direction. */
INLINE void update_lines(size_t count, const lines *own, const lines *other, size_t first, size_t at) {
    vreal sums[COLUMNS_AT_ONCE] = {0}, firsts[COLUMNS_AT_ONCE], seconds[COLUMNS_AT_ONCE];
    const lines l = *own;
    UNROLLED_FOR (size_t k = 0; k < count; k++)
        firsts[k] = -other->last_first[at + k], seconds[k] = -other->last_second[at + k];
    for (size_t i = first; i < l.count; i++) {
        vreal *a = l.entries + i * l.n_vectors + at;
        const vreal one = entry_of(l.last_first, i), two = entry_of(l.last_second, i);
        const vreal weight = entry_of(l.reflector, i);
        UNROLLED_FOR (size_t k = 0; k < count; k++) {
            a[k] = v_fma(seconds[k], two, v_fma(firsts[k], one, a[k]));
            sums[k] = v_fma(a[k], weight, sums[k]);
        }
    }
    UNROLLED_FOR (size_t k = 0; k < count; k++) other->product[at + k] = sums[k];
}

static void update_all_lines(const lines *own, const lines *other, size_t first, size_t at) {
    for (; at + COLUMNS_AT_ONCE <= own->n_vectors; at += COLUMNS_AT_ONCE)
        update_lines(COLUMNS_AT_ONCE, own, other, first, at);
    UNROLLED_FOR (size_t count = 1; count < COLUMNS_AT_ONCE; count++)
        if (own->n_vectors - at == count) update_lines(count, own, other, first, at);
}

INLINE vreal dot_in_order(const vreal *a, const vreal *b, size_t first, size_t end) {
    vreal sum = {0};
    for (size_t i = first; i < end; i++) sum = v_fma(entry_of(a, i), entry_of(b, i), sum);
    return sum;
}

/* Turns the entries of `l->reflector` from `first` on into a Householder vector, and clears those before
 * them in their vector. Returns their squared norm. */
INLINE vreal reflect_in_order(const lines *l, size_t first, vreal *shift, vreal *scale) {
    vreal *x = l->reflector, *top = x + first / LANES;
    const vreal square_norm = dot_in_order(x, x, first, l->count);
    const vmask place = v_lane_numbers() - (real_bits)(first % LANES);
    make_reflector(square_norm, entry_of(x, first), shift, scale);
    *top = v_select(place > 0, *top, v_select(place == 0, *top + *shift, v_splat(0)));
    for (size_t i = first / LANES; i < wm_ceil_div(l->count, LANES); i++) x[i] *= *scale;
    return square_norm;
}

static lines new_lines(wm_thread *self, svd_view view) {
    const size_t count = view.rows.size, n_vectors = wm_ceil_div(view.columns.size, LANES);
    const size_t each = wm_ceil_div(count, LANES);
    vreal *numbers = WM_ZEROS(self, vreal, 4 * each + count * n_vectors), *entries = numbers + 4 * each;
    svd_blocks(self, WM_FLOAT64)->read(view, entries, n_vectors * LANES);
    return (lines){entries,           count, n_vectors, numbers, numbers + each, numbers + 2 * each,
                   numbers + 3 * each};
}

static void reduce_alone(wm_thread *self, svd_view matrix, double *entries, double *scale_of_matrix) {
    /* The columns are scaled and then copied, since short rows are mostly padding. */
    lines columns = new_lines(self, transposed(matrix));
    v_store(scale_of_matrix, normalize(false, columns.entries, columns.count * columns.n_vectors));
    const svd_view scaled = view_of_doubles((double *)columns.entries, columns.count, matrix.rows.size,
                                            columns.n_vectors * LANES);
    lines rows = new_lines(self, transposed(scaled));
    vreal *squares = (vreal *)entries, shift, scale;
    for (size_t pivot = 0, next = 1;; pivot++, next++) {
        vreal *const u = rows.reflector, *const z = rows.product;
        vreal *const v = columns.reflector, *const y = columns.product;
        const vreal *column = columns.entries + pivot * columns.n_vectors;
        const vreal last_y = entry_of(columns.last_first, pivot),
                    last_v = entry_of(columns.last_second, pivot);
        for (size_t i = pivot / LANES; i < columns.n_vectors; i++)
            u[i] = v_fma(-last_v, rows.last_second[i], v_fma(-last_y, rows.last_first[i], column[i]));
        squares[2 * pivot + 1] = reflect_in_order(&rows, pivot, &shift, &scale);
        if (next == columns.count) return;

        update_all_lines(&rows, &columns, pivot, next / LANES);
        for (size_t j = next / LANES; j < rows.n_vectors; j++)
            v[j] = v_fma(-y[j], entry_of(u, pivot), rows.entries[pivot * rows.n_vectors + j]);
        update_all_lines(&columns, &rows, next, pivot / LANES);
        squares[2 * pivot + 2] = reflect_in_order(&columns, next, &shift, &scale);
        const vreal y_dot_v = dot_in_order(y, v, next, columns.count);
        column += columns.n_vectors;
        for (size_t i = pivot / LANES; i < columns.n_vectors; i++)
            z[i] = v_fma(-y_dot_v, u[i], v_fma(shift, column[i], z[i]) * scale);

        rows.reflector = rows.last_first, rows.product = rows.last_second;
        rows.last_first = u, rows.last_second = z;
        columns.reflector = columns.last_second, columns.product = columns.last_first;
        columns.last_first = y, columns.last_second = v;
    }
}

const svd_bidiagonal_table WM_TABLE(svd_bidiagonal) = {reduce, reduce_alone};
