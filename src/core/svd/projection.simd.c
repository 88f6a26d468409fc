/* Projects a strip of samples x on orthonormal rows B, and measures the residuals x - B'Bx.
 *
 * Both products, the coefficients c = Bx and the projection B'c, use the micro-kernel of simd/micro.h with
 * one sample in each lane. A squared 2-norm distance is |x|^2 - |c|^2, so it needs the second product only
 * where that subtraction cancels. A 1-norm distance always needs it. */
#include "dense/dense.h"
#include "dense/rows.h"
#include "simd/micro.h"
#include "svd/tables.h"

#define PRECISION BY_PRECISION(WM_FLOAT32, WM_FLOAT64)
#define ROUNDING (BY_PRECISION(FLT_EPSILON, DBL_EPSILON) / 2)

#define LARGEST_SQUARE BY_PRECISION(0x1p60f, SVD_LARGEST_SQUARE)

/* The error allowed in a distance, relative to |x|: half of the 1e-10 that the manual promises. */
#define DISTANCE_ERROR 5e-11

/* From this many rows in B, finding a strip's all-zero features costs only a few percent of c = Bx. */
enum { FEWEST_VECTORS_TO_LIST = 48 };

/* What to do with the projection B'c: store it, store x - B'c, or sum |x - B'c| over the features. */
typedef enum { KEEP, REMOVE, SUM_MAGNITUDES } projection_use;

/* How many vector registers hold n_samples samples, rounded up to a width that the micro-kernel has. */
static size_t used_vectors(size_t n_samples) { return n_samples <= LANES ? 1 : TILE_VECTORS; }

/* The strip of rows that starts at row `first`, with room for its coefficients. */
static svd_strip new_strip(wm_thread *self, svd_view samples, size_t first, const svd_span *span) {
    const svd_view rows = row_range(samples, first, STRIP);
    real *entries = WM_NEW(self, real, span->length * STRIP);
    if (rows.rows.size < STRIP) WM_SET_ZERO(entries, span->length * STRIP);
    svd_blocks(self, PRECISION)->read(transposed(rows), entries, STRIP);
    return (svd_strip){rows.rows.size, entries, WM_NEW(self, real, span->n_vectors * STRIP)};
}

/* tile = TILE_ROWS rows of a C-contiguous matrix, from row `first`, times the strip. Rows past the end
 * repeat the last one. */
INLINE void tile_at(int n_vectors, const real *matrix, size_t n_rows, size_t depth, size_t first,
                    const real *strip, vreal tile[][TILE_VECTORS]) {
    const void *rows[TILE_ROWS];
    UNROLLED_FOR (size_t i = 0; i < TILE_ROWS; i++) rows[i] = matrix + wm_min(first + i, n_rows - 1) * depth;
    micro_tile(step_product, TILE_ROWS, n_vectors, rows, strip, depth, tile);
}

/* The features that are non-zero in some sample of a strip. Images with a plain background and sparse rows
 * leave many out. The terms skipped are exact zeros, so no result changes. */
typedef struct {
    const size_t *used;
    size_t count;
} feature_list;

static feature_list used_features(wm_thread *self, const real *strip, size_t length, size_t n_samples) {
    size_t *used = WM_NEW(self, size_t, length), count = 0;
    for (size_t k = 0; k < length; k++, strip += STRIP) {
        vmask bits = (vmask)v_load(strip);
        if (used_vectors(n_samples) > 1) {
            UNROLLED_FOR (int v = 1; v < TILE_VECTORS; v++) bits |= (vmask)v_load(strip + v * LANES);
        }
        real_bits any = 0;
        for (int lane = 0; lane < LANES; lane++) any |= bits[lane];
        used[count] = k;
        count += any != 0;
    }
    return (feature_list){used, count};
}

/* The same as `tile_at` for the span's rows, summing over the listed features only. */
INLINE void listed_tile_at(int n_vectors, const svd_span *span, size_t first, const real *strip,
                           feature_list features, vreal tile[][TILE_VECTORS]) {
    const real *rows[TILE_ROWS];
    UNROLLED_FOR (size_t i = 0; i < TILE_ROWS; i++) {
        rows[i] = (const real *)span->rows + wm_min(first + i, span->n_vectors - 1) * span->length;
        UNROLLED_FOR (int v = 0; v < n_vectors; v++) tile[i][v] = v_splat(0);
    }
    for (const size_t *k = features.used; k < features.used + features.count; k++) {
        UNROLLED_FOR (int i = 0; i < TILE_ROWS; i++)
            UNROLLED_FOR (int v = 0; v < n_vectors; v++)
                tile[i][v] = v_fma(v_splat(rows[i][*k]), v_load(strip + *k * STRIP + v * LANES), tile[i][v]);
    }
}

INLINE void multiply_rows(int n_vectors, const svd_span *span, const real *strip, feature_list features,
                          real *coefficients) {
    const size_t n_rows = span->n_vectors;
    for (size_t first = 0; first < n_rows; first += TILE_ROWS) {
        vreal tile[TILE_ROWS][TILE_VECTORS];
        if (features.count < span->length) listed_tile_at(n_vectors, span, first, strip, features, tile);
        else tile_at(n_vectors, span->rows, n_rows, span->length, first, strip, tile);
        UNROLLED_FOR (size_t i = 0; i < TILE_ROWS; i++) {
            if (first + i >= n_rows) break;
            UNROLLED_FOR (int v = 0; v < n_vectors; v++)
                v_store(coefficients + (first + i) * STRIP + v * LANES, tile[i][v]);
        }
    }
}

static void find_coefficients(wm_thread *self, const svd_span *span, svd_strip strip) {
    feature_list features = {NULL, span->length};
    if (span->n_vectors >= FEWEST_VECTORS_TO_LIST)
        features = used_features(self, strip.entries, span->length, strip.n_samples);
    if (features.count < span->length) wm_note_route(self, "svd products/used features");
    if (used_vectors(strip.n_samples) == 1)
        multiply_rows(1, span, strip.entries, features, strip.coefficients);
    else multiply_rows(TILE_VECTORS, span, strip.entries, features, strip.coefficients);
}

static svd_strip read_strip(wm_thread *self, svd_view samples, size_t first, const svd_span *span) {
    const svd_strip strip = new_strip(self, samples, first, span);
    find_coefficients(self, span, strip);
    return strip;
}

INLINE void project_on_columns(projection_use use, int n_vectors, const svd_span *span, real *strip,
                               const real *coefficients, real *restrict sums) {
    const svd_span basis = *span;
    for (size_t first = 0; first < basis.length; first += TILE_ROWS) {
        vreal tile[TILE_ROWS][TILE_VECTORS];
        tile_at(n_vectors, basis.columns, basis.length, basis.n_vectors, first, coefficients, tile);
        UNROLLED_FOR (size_t i = 0; i < TILE_ROWS; i++) {
            if (first + i >= basis.length) break;
            UNROLLED_FOR (int v = 0; v < n_vectors; v++) {
                real *entries = strip + (first + i) * STRIP + v * LANES;
                const vreal left = v_load(entries) - tile[i][v];
                if (use == KEEP) v_store(entries, tile[i][v]);
                else if (use == REMOVE) v_store(entries, left);
                else v_store(sums + v * LANES, v_load(sums + v * LANES) + v_abs(left));
            }
        }
    }
}

INLINE void project(projection_use use, const svd_span *span, real *strip, size_t n_samples,
                    const real *coefficients, real *restrict sums) {
    if (used_vectors(n_samples) == 1) project_on_columns(use, 1, span, strip, coefficients, sums);
    else project_on_columns(use, TILE_VECTORS, span, strip, coefficients, sums);
}

static void keep_span(const svd_span *span, svd_strip strip) {
    project(KEEP, span, strip.entries, strip.n_samples, strip.coefficients, NULL);
}

static void remove_span(const svd_span *span, svd_strip strip) {
    project(REMOVE, span, strip.entries, strip.n_samples, strip.coefficients, NULL);
}

static void square_norms(const real *strip, size_t depth, size_t n_samples, real *squares) {
    vreal sums[TILE_VECTORS] = {0};
    const size_t n_vectors = used_vectors(n_samples);
    for (size_t k = 0; k < depth; k++, strip += STRIP) {
        UNROLLED_FOR (size_t v = 0; v < TILE_VECTORS; v++)
            if (v < n_vectors) sums[v] = v_fma(v_load(strip + v * LANES), v_load(strip + v * LANES), sums[v]);
    }
    memcpy(squares, sums, sizeof sums);
}

/* One strip of queries x, with their coefficients in all the bases and their squared norms. */
typedef struct {
    const wm_projection_call *call;
    const svd_span *bases;
    size_t first, n_samples;
    real *strip, *coefficients;
    real squares[STRIP];
} queries;

static bool is_in_range(real square) { return square > 1 / LARGEST_SQUARE && square < LARGEST_SQUARE; }

/* Writes each query's distance to one subspace. In the 2-norm it writes the squared distance, computed as
 * |x|^2 - |c|^2, which can cancel. */
static void measure_distances(const queries *q, size_t subspace, real *restrict out) {
    const size_t k = q->call->n_components, length = q->bases->length;
    const real *coefficients = q->coefficients + subspace * k * STRIP;
    if (q->call->one_norm) {
        const svd_span basis = {k, length, NULL, (const real *)q->bases->columns + subspace * k * length};
        real sums[STRIP] = {0};
        project(SUM_MAGNITUDES, &basis, q->strip, q->n_samples, coefficients, sums);
        memcpy(out, sums, sizeof sums);
    } else {
        square_norms(coefficients, k, q->n_samples, out);
        for (size_t lane = 0; lane < STRIP; lane++) out[lane] = q->squares[lane] - out[lane];
    }
}

static double worst_error(const queries *q) { return svd_distance_error(q->call, ROUNDING); }

/* In float64, an error of e |x|^2 in d^2 is an error of up to e |x|^2 / d in the distance d. That exceeds
 * DISTANCE_ERROR |x| if d is below this share of |x|. Here e is linear in the number of features, because
 * every term of a sum may round the same way, as it does for a constant vector. */
static double shortest_distance(const wm_projection_call *call) {
    return (call->basis_error + (double)(call->queries.n_columns + 16) * DBL_EPSILON / 2) / DISTANCE_ERROR;
}

/* The nearest subspace by a query's squared distances, which are STRIP apart, or -1 if one could be below
 * `least`. In float32, it is also -1 if their `error` could change it. */
static ptrdiff_t settled_label(const real *squares, size_t n_subspaces, double error, double least) {
    double best = INFINITY, second = INFINITY;
    for (size_t s = 0; s < n_subspaces; s++) {
        second = wm_lesser(second, wm_greater(best, squares[s * STRIP]));
        best = wm_lesser(best, squares[s * STRIP]);
    }
    const bool proven = best - 2 * error > 2 * least && second - best > 2 * error;
    if (PRECISION == WM_FLOAT32 ? !proven : !(best > least)) return -1;
    /* Squares that differ in their last bits can have one root, and a tie goes to the first. */
    const double root = sqrt(best);
    ptrdiff_t nearest = 0;
    while (squares[nearest * STRIP] > 1.01 * best || sqrt(squares[nearest * STRIP]) > root) nearest++;
    return nearest;
}

#if WM_BITS == 64

/* Scales a query by a power of two so that its largest entry is near 1, and returns that factor. */
static double rescale_query(wm_thread *self, const queries *q, size_t lane) {
    double largest = 0, *entries = q->strip + lane;
    for (size_t j = 0; j < q->bases->length; j++) {
        const double size = fabs(entries[j * STRIP]);
        if (!isfinite(size)) wm_fail(self, WM_NOT_FINITE, q->first + lane);
        if (size > largest) largest = size;
    }
    const double scale = normalizing_scale(largest);
    wm_note_route(self, "svd distances/rescaled");
    for (size_t j = 0; j < q->bases->length; j++) entries[j * STRIP] = flushed(entries[j * STRIP] * scale);
    return scale;
}

/* sums = |x - B'c|^2. B is read by rows, since transposing it for a single strip would cost too much. */
INLINE void residual_squares(int n_vectors, const svd_span *basis, const double *strip,
                             const double *coefficients, double *restrict sums) {
    vreal running_sums[TILE_VECTORS] = {0};
    for (size_t first = 0; first < basis->length; first += TILE_ROWS) {
        vreal left[TILE_ROWS][TILE_VECTORS];
        size_t features[TILE_ROWS];
        UNROLLED_FOR (size_t i = 0; i < TILE_ROWS; i++) {
            features[i] = wm_min(first + i, basis->length - 1);
            UNROLLED_FOR (int v = 0; v < n_vectors; v++)
                left[i][v] = v_load(strip + features[i] * STRIP + v * LANES);
        }
        for (size_t k = 0; k < basis->n_vectors; k++) {
            const double *row = (const double *)basis->rows + k * basis->length;
            UNROLLED_FOR (int i = 0; i < TILE_ROWS; i++)
                UNROLLED_FOR (int v = 0; v < n_vectors; v++)
                    left[i][v] = v_fma(-v_splat(row[features[i]]),
                                       v_load(coefficients + k * STRIP + v * LANES), left[i][v]);
        }
        UNROLLED_FOR (size_t i = 0; i < TILE_ROWS; i++) {
            if (first + i >= basis->length) break;
            UNROLLED_FOR (int v = 0; v < n_vectors; v++)
                running_sums[v] = v_fma(left[i][v], left[i][v], running_sums[v]);
        }
    }
    memcpy(sums, running_sums, sizeof running_sums);
}

static bool are_zeros(const double *entries, size_t count) {
    bool any = false;
    for (size_t i = 0; i < count; i++) any |= entries[i] != 0;
    return !any;
}

/* Recomputes as |x - B'c|^2 each squared distance that is below `cancelled` times |x|^2. */
static void repair_cancellation(wm_thread *self, const queries *q, size_t subspace, double cancelled,
                                double *squares) {
    bool any = false;
    for (size_t lane = 0; lane < q->n_samples; lane++) any |= squares[lane] < cancelled * q->squares[lane];
    wm_note_route(self, any ? "svd distances/residual" : "svd distances/subtraction");
    if (!any) return;
    const size_t k = q->call->n_components, length = q->bases->length;
    const double *coefficients = q->coefficients + subspace * k * STRIP;
    svd_span basis = {k, length, q->call->bases + subspace * k * length, NULL};
    /* Skip the rows of zeros that pad the basis of a class of low rank. */
    while (basis.n_vectors && are_zeros(coefficients + (basis.n_vectors - 1) * STRIP, q->n_samples))
        basis.n_vectors--;
    double sums[STRIP];
    if (used_vectors(q->n_samples) == 1) residual_squares(1, &basis, q->strip, coefficients, sums);
    else residual_squares(TILE_VECTORS, &basis, q->strip, coefficients, sums);
    for (size_t lane = 0; lane < q->n_samples; lane++)
        if (squares[lane] < cancelled * q->squares[lane]) squares[lane] = sums[lane];
}

/* Writes each query's distances, or its nearest subspace. */
static void write_results(wm_thread *self, queries *q) {
    const wm_projection_call *call = q->call;
    double unscale[STRIP], least[STRIP], cutoff[STRIP];
    bool rescaled = false;
    for (size_t lane = 0; lane < q->n_samples; lane++) {
        unscale[lane] = is_in_range(q->squares[lane]) ? 1 : 1 / rescale_query(self, q, lane);
        rescaled |= unscale[lane] != 1;
        least[lane] = cutoff[lane] = INFINITY;
    }
    if (rescaled) square_norms(q->strip, q->bases->length, q->n_samples, q->squares);
    find_coefficients(self, q->bases, (svd_strip){q->n_samples, q->strip, q->coefficients});

    const double shortest = shortest_distance(call), margin = 4 * worst_error(q);
    for (size_t subspace = 0; subspace < call->n_subspaces; subspace++) {
        double found[STRIP];
        measure_distances(q, subspace, found);
        if (!call->one_norm) {
            /* If only labels are wanted, a squared distance above `cutoff` cannot be the least even
             * allowing for rounding, so it need not be recomputed. */
            for (size_t lane = 0; !call->distances && lane < q->n_samples; lane++)
                found[lane] = found[lane] > cutoff[lane] ? INFINITY : found[lane];
            repair_cancellation(self, q, subspace, shortest * shortest, found);
            for (size_t lane = 0; lane < q->n_samples; lane += LANES)
                v_store(found + lane, v_sqrt(v_load(found + lane)));
        }
        if (call->distances) {
            double *out = call->distances + q->first * call->n_subspaces + subspace;
            for (size_t lane = 0; lane < q->n_samples; lane++)
                out[lane * call->n_subspaces] = found[lane] * unscale[lane];
            continue;
        }
        /* A huge query's distances are compared while scaled down, so that it gets a label even if they
         * would overflow. */
        for (size_t lane = 0; lane < q->n_samples; lane++) {
            const double distance = unscale[lane] < 1 ? found[lane] * unscale[lane] : found[lane];
            if (distance >= least[lane]) continue;
            least[lane] = distance;
            cutoff[lane] = found[lane] * found[lane] + margin * q->squares[lane];
            call->nearest[q->first + lane] = (ptrdiff_t)subspace;
        }
    }
}

#else

/* Float32 screening. A query gets a label only if its second-smallest distance exceeds its smallest by more
 * than twice the error bound. Otherwise it gets -1. */
static void write_results(wm_thread *self, queries *q) {
    const wm_projection_call *call = q->call;
    find_coefficients(self, q->bases, (svd_strip){q->n_samples, q->strip, q->coefficients});
    real best[STRIP], second[STRIP], found[STRIP];
    real_bits nearest[STRIP] = {0};
    for (size_t lane = 0; lane < STRIP; lane++) best[lane] = second[lane] = INFINITY;
    for (size_t subspace = 0; subspace < call->n_subspaces; subspace++) {
        measure_distances(q, subspace, found);
        for (size_t lane = 0; lane < q->n_samples; lane += LANES) {
            const vreal distance = v_load(found + lane), least = v_load(best + lane);
            const vreal label = (vreal)((real_bits)subspace + (vmask){0});
            v_store(nearest + lane, v_select(distance < least, label, v_load(nearest + lane)));
            v_store(second + lane, v_min(v_load(second + lane), v_max(distance, least)));
            v_store(best + lane, v_min(distance, least));
        }
    }

    const double n = (double)q->bases->length, error = worst_error(q);
    for (size_t lane = 0; lane < q->n_samples; lane++) {
        const double square = q->squares[lane], unit = call->one_norm ? sqrt(n * square) : square;
        const bool proven = is_in_range(q->squares[lane]) && second[lane] - best[lane] > 2 * error * unit;
        call->nearest[q->first + lane] = proven ? nearest[lane] : -1;
    }
}

#endif

/* Reads the queries that are the rows of `view`, from row `first` on. */
static queries read_queries(wm_thread *self, const wm_projection_call *call, const svd_span *bases,
                            svd_view view, size_t first) {
    const svd_strip strip = new_strip(self, view, first, bases);
    queries q = {call, bases, first, strip.n_samples, strip.entries, .coefficients = strip.coefficients};
    square_norms(q.strip, bases->length, q.n_samples, q.squares);
    return q;
}

/* Near a common direction m (see svd_common), |x|^2 - |c|^2 cancels for every subspace. So a query is split,
 * in float64, as x = a m + r with a = m.x. Its residual is then a e + (r - Pr), and with t = (e - Pe) / |e|,
 *
 *     d^2 = (a |e|)^2 + 2 (a |e|) t.r + |r|^2 - |Br|^2.
 *
 * No term exceeds S = (|a| max|e| + |r|)^2, so the error is at most worst_error() S, and not worst_error()
 * |x|^2. This writes d^2 for each subspace and query to `squares`, and each query's error to `errors`. It
 * writes to `least` the smallest d^2 that meets DISTANCE_ERROR in float64, or NaN if values are out of range.
 */
static void measure_apart(wm_thread *self, const wm_projection_call *call, const svd_span *bases,
                          const svd_common *common, size_t first, real *squares, double *errors,
                          double *least) {
    const svd_view rows = row_range(view_of(&call->queries), first, STRIP);
    const size_t length = bases->length, n = rows.rows.size;
    const svd_symmetric_table *vectors = svd_symmetric(self);
    double *rests = WM_NEW(self, double, n *length), along[STRIP] = {0};
    svd_blocks(self, WM_FLOAT64)->read(rows, rests, length);
    for (size_t lane = 0; lane < n; lane++) {
        along[lane] = vectors->dot(rests + lane * length, common->direction, length);
        wm_add_multiple(rests + lane * length, -along[lane], common->direction, length);
    }
    const queries q = read_queries(self, call, bases, view_of_doubles(rests, n, length, length), 0);
    real *tilts = WM_NEW(self, real, call->n_subspaces * STRIP);
    find_coefficients(self, bases, (svd_strip){n, q.strip, q.coefficients});
    find_coefficients(self, &common->tilts, (svd_strip){n, q.strip, tilts});
    for (size_t subspace = 0; subspace < call->n_subspaces; subspace++, squares += STRIP, tilts += STRIP) {
        measure_distances(&q, subspace, squares);
        for (size_t lane = 0; lane < n; lane++) {
            const real missed = (real)(along[lane] * common->misses[subspace]);
            squares[lane] += missed * (missed + 2 * tilts[lane]);
        }
    }
    const double error = worst_error(&q), shortest = shortest_distance(call);
    for (size_t lane = 0; lane < n; lane++) {
        const double root = fabs(along[lane]) * common->largest_miss + sqrt(q.squares[lane]),
                     size = root * root;
        const double square = along[lane] * along[lane] + q.squares[lane];
        errors[lane] = error * size;
        least[lane] = is_in_range((real)size) && square < SVD_LARGEST_SQUARE
                          ? shortest * shortest * size * (size / square)
                          : NAN;
    }
}

/* A query whose distances are not all accurate by measure_apart() is left to write_results() in float64. */
static void measure_queries(wm_thread *self, const wm_projection_call *call, const svd_span *bases,
                            const svd_common *common, size_t first) {
    const size_t n = wm_min(STRIP, call->queries.n_rows - first), n_subspaces = call->n_subspaces;
    real *squares = common->direction ? WM_NEW(self, real, n_subspaces * STRIP) : NULL;
    double errors[STRIP], least[STRIP];
    ptrdiff_t nearest[STRIP];
    size_t n_settled = 0;
    if (squares) {
        wm_note_route(self, "svd distances/common direction");
        measure_apart(self, call, bases, common, first, squares, errors, least);
        for (size_t lane = 0; lane < n; lane++) {
            nearest[lane] = settled_label(squares + lane, n_subspaces, errors[lane], least[lane]);
            n_settled += nearest[lane] >= 0;
        }
    }
    if (PRECISION == WM_FLOAT32 ? !squares : n_settled < n) {
        queries q = read_queries(self, call, bases, view_of(&call->queries), first);
        write_results(self, &q);
    }
    for (size_t lane = 0; squares && lane < n; lane++) {
        if (PRECISION == WM_FLOAT64 && nearest[lane] < 0) continue;
        if (!call->distances) call->nearest[first + lane] = nearest[lane];
        for (size_t s = 0; call->distances && s < n_subspaces; s++)
            call->distances[(first + lane) * n_subspaces + s] = sqrt(squares[s * STRIP + lane]);
    }
}

const svd_projection_table WM_TABLE(svd_projection) = {
    read_strip, find_coefficients, keep_span, remove_span, measure_queries,
};
