/* The singular values of a list of matrices.
 *
 * Each matrix takes one of three routes, chosen from that matrix alone:
 *   - Small matrices are bidiagonalised several at once, one in each vector lane. One that is alone
 *     takes the same steps in another layout.
 *   - A large one, made tall, goes through its Gram matrix A'A. If that blurs the smaller values wanted,
 *     the dominant singular vectors, such as a fill value's, are projected out and it is tried once more.
 *   - All others, and those that both tries fail on, are bidiagonalised one at a time. */

#include "svd/steps.h"

enum {
    MOST_LANES = 8,
    /* Up to this many entries, a matrix per lane is faster than vectorising within one matrix. */
    SMALL_ENTRIES = 64 * 64,
    LANES_PER_LONE_MATRIX = 3, /* a small matrix by itself takes as long as this many lanes */
    SMALL_HEIGHT = 512,        /* with longer columns, one matrix fills the lanes well enough */
    /* From this many entries, the Gram matrix saves more than the extra pass of svd_inspect costs. */
    LARGE_ENTRIES = 128 * 128,
    /* With fewer columns than this, the Gram matrix pays only from CACHED_ENTRIES entries. */
    FEWEST_GRAM_COLUMNS = 12,
    CACHED_ENTRIES = 1 << 17,
    /* deflated_values() projects out at most this many vectors. With more, bidiagonalising is as fast. */
    MOST_DOMINANT = 15,
};

/* The error allowed in a value, relative to the largest. */
#define VALUE_ERROR 1e-10

/* Let e be the relative rounding error of the Gram matrix's sums. A singular value r s_1 then has the error
 * s_1 e / (2r), where s_1 is the largest. This returns the least r for which that is within VALUE_ERROR
 * s_1. It grows with the height, since the sums over many blocks of rows may all round the same way. */
static double gram_resolution(size_t height) { return fmax(1e-4, 4e-9 * (double)height); }

typedef struct {
    const wm_singular_values_call *call;
    size_t *task_start;
} values_job;

static svd_view tall_sample(const wm_singular_values_call *call, size_t sample) {
    return made_tall(view_of_sample(&call->inputs, sample));
}

/* Consecutive small matrices that are reduced together, one per lane. All are padded with zeros to the
 * largest height and width, which changes no bit of their singular values. */
typedef struct {
    size_t count, height, width;
} bundle;

static bundle small_bundle(const wm_singular_values_call *call, size_t first, size_t lanes) {
    bundle found = {0};
    for (; found.count < lanes && first + found.count < call->inputs.n_matrices; found.count++) {
        const svd_view view = tall_sample(call, first + found.count);
        const size_t height = wm_max(found.height, view.rows.size),
                     width = wm_max(found.width, view.columns.size);
        if (height > SMALL_HEIGHT) break;
        if (view.rows.size * view.columns.size > SMALL_ENTRIES || height * width > 2 * SMALL_ENTRIES) break;
        found.height = height, found.width = width;
    }
    return found;
}

/* Bidiagonal matrices of order `width`, and their scales, as svd_bidiagonal's functions write them. */
typedef struct {
    size_t width;
    double *squares, scales[MOST_LANES];
} bidiagonals;

static bidiagonals new_bidiagonals(wm_thread *self, size_t width) {
    const size_t lanes = svd_blocks(self, WM_FLOAT64)->lanes;
    return (bidiagonals){width, WM_NEW(self, double, (2 * width + 2) * lanes), {0}};
}

/* Writes the singular values of the samples first .. first + count - 1. */
static void bidiagonal_values(wm_thread *self, const wm_singular_values_call *call, size_t first,
                              size_t count, bool across, const bidiagonals *reduced) {
    const size_t lanes = svd_blocks(self, WM_FLOAT64)->lanes, n_values = call->n_values,
                 step = across ? lanes : 1;
    const double *scales = reduced->scales;
    double *found = WM_NEW(self, double, n_values *lanes);
    svd_bisection(self)->largest_values(self, across, reduced->squares, reduced->width, n_values, found);
    for (size_t lane = 0; lane < count; lane++) {
        if (isnan(scales[lane])) wm_fail(self, WM_NOT_FINITE, first + lane);
        double *values = call->values + (first + lane) * n_values;
        const double unscale = 1 / scales[lane];
        for (size_t i = 0; i < n_values; i++) values[i] = found[i * step + lane] * unscale;
    }
}

static void small_values(wm_thread *self, const wm_singular_values_call *call, size_t first, bundle small) {
    const svd_blocks_table *blocks = svd_blocks(self, WM_FLOAT64);
    const size_t entries = small.height * small.width;
    wm_note_route(self, "svd values/one per lane");
    double *apart = WM_ZEROS(self, double, blocks->lanes *entries);
    double *interleaved = WM_NEW(self, double, blocks->lanes *entries);
    for (size_t lane = 0; lane < small.count; lane++)
        blocks->read(transposed(tall_sample(call, first + lane)), apart + lane * entries, small.height);
    blocks->read(transposed(view_of_doubles(apart, blocks->lanes, entries, entries)), interleaved,
                 blocks->lanes);
    bidiagonals reduced = new_bidiagonals(self, small.width);
    svd_bidiagonal(self)->reduce(self, true, interleaved, small.height, small.width, reduced.squares,
                                 reduced.scales);
    bidiagonal_values(self, call, first, small.count, true, &reduced);
}

/* Gives the same bits as small_values(), without the work of its empty lanes. */
static void lone_values(wm_thread *self, const wm_singular_values_call *call, size_t sample) {
    const svd_view view = tall_sample(call, sample);
    wm_note_route(self, "svd values/small and alone");
    bidiagonals reduced = new_bidiagonals(self, view.columns.size);
    svd_bidiagonal(self)->reduce_alone(self, view, reduced.squares, reduced.scales);
    bidiagonal_values(self, call, sample, 1, false, &reduced);
}

/* For a matrix whose smaller values `gram` does not resolve: takes the leading values from `gram`, projects
 * their vectors out of the matrix, and takes the other values from the Gram matrix of the remainder. The
 * remainder's norm is `share` times s_1, and its rounding errors are smaller in proportion, so it resolves
 * far smaller values. Returns whether all the values were resolved. */
static bool deflated_values(wm_thread *self, const svd_operand *operand, svd_reduction *gram, size_t count,
                            double resolution, double *values) {
    const size_t too_many = wm_min(count, MOST_DOMINANT + 1);
    svd_span span = svd_empty_span(self, too_many, operand->view.columns.size);
    svd_extend_span(self, operand, gram, too_many, 0, &span, values);
    const size_t n_found = span.n_vectors;
    if (n_found == too_many || values[n_found - 1] < resolution * values[0]) return false;
    svd_reduction rest = svd_gram(self, operand, &span);
    double trace = 0;
    for (size_t i = 0; i < rest.order; i++) trace += rest.matrix[i * rest.stride + i];
    const double share = fmin(sqrt(trace) / values[0], 1);
    /* No singular value, however small, is off by more than sqrt(e) times the remainder's norm, where
     * e = 2 VALUE_ERROR resolution. If that is within the error allowed, all values are resolved. */
    const bool all_resolved = share * sqrt(2 * VALUE_ERROR * resolution) <= VALUE_ERROR / 2;
    if (!svd_gram_values(self, &rest, count - n_found, all_resolved ? 0 : share * resolution,
                         values + n_found))
        return false;
    for (size_t i = n_found; i < count; i++) values[i] = fmin(values[i], values[i - 1]);
    wm_note_route(self, "svd values/deflated Gram");
    return true;
}

/* Tries the Gram route, and returns whether it gave the sample's values. */
static bool gram_values(wm_thread *self, const wm_singular_values_call *call, size_t sample) {
    const svd_view view = tall_sample(call, sample);
    const size_t height = view.rows.size, width = view.columns.size;
    if (height * width < (width < FEWEST_GRAM_COLUMNS ? CACHED_ENTRIES : LARGE_ENTRIES)) return false;
    /* The smallest values of a nearly square matrix are seldom large enough to be resolved. */
    if (8 * call->n_values > 7 * height) return false;
    const size_t mark = wm_mark(self);
    const svd_operand operand = svd_inspect(self, view, sample);
    const size_t count = wm_min(call->n_values, operand.n_kept);
    double *values = WM_SET_ZERO(call->values + sample * call->n_values, call->n_values);
    svd_reduction gram = svd_gram(self, &operand, NULL);
    const double resolution = gram_resolution(height);
    bool resolved = count == 0 || svd_gram_values(self, &gram, count, resolution, values);
    if (resolved) wm_note_route(self, "svd values/Gram");
    else resolved = deflated_values(self, &operand, &gram, count, resolution, values);
    for (size_t i = 0; i < count; i++) values[i] /= operand.view.scale;
    wm_release(self, mark);
    return resolved;
}

static void single_values(wm_thread *self, const wm_singular_values_call *call, size_t sample) {
    const svd_blocks_table *blocks = svd_blocks(self, WM_FLOAT64);
    const svd_view view = tall_sample(call, sample);
    wm_note_route(self, "svd values/one at a time");
    /* An odd number of vectors per column spreads the columns over the cache sets. */
    const size_t n_vectors = wm_ceil_div(view.rows.size, blocks->lanes) | 1,
                 stride = n_vectors * blocks->lanes;
    double *columns = WM_NEW(self, double, view.columns.size *stride);
    for (size_t j = 0; j < view.columns.size; j++)
        WM_SET_ZERO(columns + j * stride + view.rows.size, stride - view.rows.size);
    const size_t band = wm_round_up(wm_ceil_div(CACHED_ENTRIES, view.columns.size), 8 * MOST_LANES);
    for (size_t top = 0; top < view.rows.size; top += band) {
        wm_checkpoint(self);
        blocks->read(transposed(row_range(view, top, band)), columns + top, stride);
    }
    bidiagonals reduced = new_bidiagonals(self, view.columns.size);
    svd_bidiagonal(self)->reduce(self, false, columns, n_vectors, view.columns.size, reduced.squares,
                                 reduced.scales);
    bidiagonal_values(self, call, sample, 1, false, &reduced);
}

static void values_task(wm_thread *self, void *context, size_t task) {
    const values_job *job = context;
    const size_t lanes = svd_blocks(self, WM_FLOAT64)->lanes, mark = wm_mark(self);
    for (size_t sample = job->task_start[task]; sample < job->task_start[task + 1]; wm_release(self, mark)) {
        bundle small = small_bundle(job->call, sample, lanes);
        if (small.count > 1 && small.count * LANES_PER_LONE_MATRIX <= lanes) small.count = 1;
        if (small.count == 1) lone_values(self, job->call, sample);
        else if (small.count) small_values(self, job->call, sample, small);
        else if (!gram_values(self, job->call, sample)) single_values(self, job->call, sample);
        sample += wm_max(small.count, 1);
    }
}

void wm_singular_values(wm_thread *self, const wm_singular_values_call *call) {
    const size_t lanes = svd_blocks(self, WM_FLOAT64)->lanes, n_matrices = call->inputs.n_matrices;
    values_job job = {call, WM_NEW(self, size_t, n_matrices + 1)};
    size_t n_tasks = 0, length = 0;
    for (size_t first = 0; first < n_matrices; first += length) {
        job.task_start[n_tasks++] = first;
        if (call->inputs.stacked && first > 0)
            continue; /* matrices of one shape: reuse the first task's length */
        length = 0;
        for (double cycles = 0; cycles < SVD_TASK_CYCLES && first + length < n_matrices;) {
            const size_t count = wm_max(small_bundle(call, first + length, lanes).count, 1);
            cycles += (double)count * svd_cycles(tall_sample(call, first + length));
            length += count;
        }
    }
    job.task_start[n_tasks] = n_matrices;
    wm_parallel_for(self, n_tasks, svd_list_cycles(&call->inputs), values_task, &job);
}
