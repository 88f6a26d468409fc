/* Distances from queries to subspaces. This file converts the bases and shares the queries among threads;
 * projection.simd.c does the arithmetic. */
#include "dense/rows.h"
#include "svd/steps.h"

/* A direction is common to the subspaces if none is further from it than this. Float32 decides few labels
 * for data that are so close to one line, unless that direction is split off. */
static const double LARGEST_MISS = 0.05;

typedef struct {
    const wm_projection_call *call;
    wm_precision precision;
    svd_span bases;
    svd_common common;
    size_t rows_per_task;
} projection_job;

/* Makes the copies of one basis that the job needs: in float32, transposed for the 1-norm, or both. */
static void convert_basis(wm_thread *self, void *context, size_t subspace) {
    const projection_job *job = context;
    const svd_blocks_table *blocks = svd_blocks(self, job->precision);
    const size_t k = job->call->n_components, length = job->bases.length, start = subspace * k * length;
    const size_t offset = start * wm_real_size(job->precision);
    const svd_view basis = view_of_doubles(job->call->bases + start, k, length, length);
    if (job->bases.rows != job->call->bases) blocks->read(basis, (char *)job->bases.rows + offset, length);
    if (job->bases.columns) blocks->read(transposed(basis), (char *)job->bases.columns + offset, k);
}

/* x -= B'Bx, for the basis B of a subspace. */
static void remove_subspace(wm_thread *self, const wm_projection_call *call, size_t subspace, double *x) {
    const size_t k = call->n_components, length = call->queries.n_columns;
    const double *basis = call->bases + subspace * k * length;
    double *coefficients = WM_NEW(self, double, k);
    for (size_t i = 0; i < k; i++) coefficients[i] = svd_symmetric(self)->dot(basis + i * length, x, length);
    for (size_t i = 0; i < k; i++) wm_add_multiple(x, -coefficients[i], basis + i * length, length);
}

/* Tries the first vector of the first basis as a direction that all the subspaces have in common. It
 * depends only on the bases, so a query's result does not depend on the rest of its batch. */
static svd_common find_common(wm_thread *self, const wm_projection_call *call, wm_precision precision) {
    const size_t n = call->n_subspaces, length = call->queries.n_columns;
    const double *direction = call->bases;
    const svd_symmetric_table *vectors = svd_symmetric(self);
    if (call->one_norm || n < 2 || vectors->dot(direction, direction, length) < 0.5) return (svd_common){0};
    svd_common common = {direction, .misses = WM_NEW(self, double, n)};
    double *tilts = WM_NEW(self, double, n *length);
    for (size_t subspace = n; subspace-- > 0;) { /* the first subspace would always pass */
        double *tilt = WM_COPY(tilts + subspace * length, direction, length);
        remove_subspace(self, call, subspace, tilt);
        const double miss = common.misses[subspace] = sqrt(vectors->dot(tilt, tilt, length));
        if (miss > LARGEST_MISS) return (svd_common){0};
        common.largest_miss = fmax(common.largest_miss, miss);
        const double scale = miss > SVD_NEGLIGIBLE ? 1 / miss : 0;
        for (size_t j = 0; j < length; j++) tilt[j] *= scale;
        remove_subspace(self, call, subspace, tilt);
    }
    void *rows = wm_alloc(self, n * length, wm_real_size(precision));
    svd_blocks(self, precision)->read(view_of_doubles(tilts, n, length, length), rows, length);
    common.tilts = (svd_span){n, length, rows, NULL};
    return common;
}

static void measure_rows(wm_thread *self, void *context, size_t task) {
    const projection_job *job = context;
    const size_t strip = svd_blocks(self, job->precision)->strip, mark = wm_mark(self);
    const size_t end = wm_min((task + 1) * job->rows_per_task, job->call->queries.n_rows);
    for (size_t first = task * job->rows_per_task; first < end; first += strip) {
        svd_projection(self, job->precision)
            ->measure_queries(self, job->call, &job->bases, &job->common, first);
        wm_release(self, mark);
    }
}

static void measure_all(wm_thread *self, const wm_projection_call *call, wm_precision precision) {
    const svd_blocks_table *blocks = svd_blocks(self, precision);
    const size_t n_vectors = call->n_subspaces * call->n_components, length = call->queries.n_columns;
    const size_t entries = n_vectors * length, real_size = wm_real_size(precision);
    projection_job job = {
        .call = call, .precision = precision, .bases = {n_vectors, length, call->bases, NULL}};
    job.common = find_common(self, call, precision);
    if (precision == WM_FLOAT32) job.bases.rows = wm_alloc(self, entries, real_size);
    if (call->one_norm) job.bases.columns = wm_alloc(self, entries, real_size);
    if (precision == WM_FLOAT32 || call->one_norm)
        wm_parallel_for(self, call->n_subspaces, (double)entries, convert_basis, &job);

    const double products = (double)entries * (call->one_norm ? 2 : 1);
    const double row_cycles =
        products / (double)(2 * blocks->lanes) + (double)(length + 4 * call->n_subspaces);
    job.rows_per_task = wm_round_up((size_t)(SVD_TASK_CYCLES / row_cycles) + 1, blocks->strip);
    wm_parallel_for(self, wm_ceil_div(call->queries.n_rows, job.rows_per_task),
                    row_cycles * (double)call->queries.n_rows, measure_rows, &job);
}

/* Labels a lone query by dot products along its row, since in a strip it would use one lane of each vector.
 * Returns false unless the label is so clear that rounding could change it neither here nor in a strip. */
static bool label_lone_query(wm_thread *self, const wm_projection_call *call) {
    const size_t length = call->queries.n_columns;
    const svd_symmetric_table *vectors = svd_symmetric(self);
    double *x = WM_NEW(self, double, length), best = -1, second = -1;
    svd_blocks(self, WM_FLOAT64)->read(view_of(&call->queries), x, length);
    const double square = vectors->dot(x, x, length), *vector = call->bases;
    if (!(square > 1 / SVD_LARGEST_SQUARE && square < SVD_LARGEST_SQUARE)) return false;
    for (size_t subspace = 0; subspace < call->n_subspaces; subspace++) {
        double explained = 0;
        for (size_t i = 0; i < call->n_components; i++, vector += length) {
            const double coefficient = vectors->dot(vector, x, length);
            explained += coefficient * coefficient;
        }
        second = fmax(second, fmin(explained, best));
        if (explained > best) best = explained, *call->nearest = (ptrdiff_t)subspace;
    }
    return best - second > 8 * svd_distance_error(call, DBL_EPSILON / 2) * square;
}

void wm_projection_distances(wm_thread *self, const wm_projection_call *call) {
    if (call->queries.n_rows == 1 && call->nearest && !call->one_norm && label_lone_query(self, call))
        wm_note_route(self, "svd labels/lone query");
    else measure_all(self, call, WM_FLOAT64);
}
void wm_screen_subspaces(wm_thread *self, const wm_projection_call *call) {
    measure_all(self, call, WM_FLOAT32);
}

static void basis_error(wm_thread *self, void *context, size_t subspace) {
    const wm_basis_errors_call *call = context;
    const size_t k = call->n_components, length = call->n_features;
    const svd_view basis = view_of_doubles(call->bases + subspace * k * length, k, length, length);
    /* Not svd_inspect(), which would scale the basis, drop its rows of zeros and fail on NaN. */
    const svd_operand operand = {transposed(basis), WM_NEW(self, ptrdiff_t, k), .n_kept = k};
    for (size_t i = 0; i < k; i++) operand.kept[i] = (ptrdiff_t)i;
    const svd_reduction gram = svd_gram(self, &operand, NULL);
    double largest = 0;
    for (size_t i = 0; i < k; i++) {
        const double square = gram.matrix[i * gram.stride + i];
        double sum = fmin(square, fabs(square - 1));
        for (size_t j = 0; j < k; j++)
            if (j != i) sum += fabs(gram.matrix[wm_max(i, j) * gram.stride + wm_min(i, j)]);
        if (sum > largest || isnan(sum)) largest = sum;
    }
    call->errors[subspace] = largest;
}

void wm_basis_errors(wm_thread *self, const wm_basis_errors_call *call) {
    const double entries = (double)(call->n_subspaces * call->n_components * call->n_features);
    wm_parallel_for(self, call->n_subspaces, entries * (2 + (double)call->n_components / 16), basis_error,
                    (void *)call);
}
