/* Fits a subspace to each class: the leading right singular vectors of its samples X. They come from X'X
 * if there are more samples than features, and otherwise from XX'. */

#include "svd/steps.h"

static svd_view class_view(const wm_subspaces_call *call, size_t label) {
    svd_view view = view_of(&call->samples);
    view.rows.indices = call->members + call->class_start[label];
    view.rows.size = (size_t)(call->class_start[label + 1] - call->class_start[label]);
    return view;
}

/* XX' gives the left singular vectors u. The right ones are then the weighted sums of samples X'u,
 * normalised. */
typedef struct {
    svd_view features; /* X' */
    const svd_span *left_vectors;
    double *basis;
} combination;

static void combine_samples(wm_thread *self, void *context, size_t task) {
    const combination *job = context;
    const svd_blocks_table *blocks = svd_blocks(self, WM_FLOAT64);
    const svd_strip strip = svd_projection(self, WM_FLOAT64)
                                ->read_strip(self, job->features, task * blocks->strip, job->left_vectors);
    blocks->read(
        view_of_doubles(strip.coefficients, job->left_vectors->n_vectors, strip.n_samples, blocks->strip),
        job->basis + task * blocks->strip, job->features.rows.size);
}

static void combine_few_samples(wm_thread *self, void *context, size_t task) {
    const combination *job = context;
    const size_t n_features = job->features.rows.size, first = task * SVD_PIECE;
    const size_t count = job->left_vectors->n_vectors;
    double *piece = WM_NEW(self, double, job->left_vectors->length *SVD_PIECE);
    double *sums = WM_NEW(self, double, count *SVD_PIECE);
    svd_read_piece(self, job->features, first, piece);
    svd_long_rows(self)->combine(piece, job->left_vectors, sums);
    for (size_t i = 0; i < count; i++)
        WM_COPY(job->basis + i * n_features + first, sums + i * SVD_PIECE,
                wm_min(SVD_PIECE, n_features - first));
}

/* Where a class's results go, and how many are wanted. */
typedef struct {
    double *basis, *values;
    size_t count;
} subspace;

/* Writes the leading singular vectors of `samples` whose values are above `noise`, and returns their number.
 * `rounded` says that the caller's data were float32. An error for NaN or infinity reports `sample`. */
static size_t find_subspace(wm_thread *self, svd_view samples, size_t sample, bool rounded, double noise,
                            subspace out) {
    const size_t n_features = samples.columns.size;
    const svd_operand operand = svd_inspect(self, made_tall(samples), sample);
    svd_span span = svd_right_vectors(self, &operand, out.count, out.values);
    if (rounded && !operand.exact_in_float32)
        span.n_vectors = svd_rank_above_float32(self, &operand, &span, out.values);
    while (span.n_vectors && out.values[span.n_vectors - 1] <= noise * operand.view.scale) span.n_vectors--;
    const size_t rank = span.n_vectors;
    for (size_t i = 0; i < rank; i++) out.values[i] /= operand.view.scale;
    if (is_tall(samples)) {
        wm_note_route(self, "svd subspace/features");
        WM_COPY(out.basis, span.rows, rank * n_features);
    } else if (rank) {
        wm_note_route(self, "svd subspace/samples");
        const bool few = svd_has_long_columns(operand.view);
        const size_t n_tasks = wm_ceil_div(n_features, few ? SVD_PIECE : svd_blocks(self, WM_FLOAT64)->strip);
        const double cycles = (double)(n_features * span.length) * (1 + (double)rank / 16);
        wm_parallel_for(self, n_tasks, cycles, few ? combine_few_samples : combine_samples,
                        &(combination){operand.view, &span, out.basis});
        for (size_t i = 0; i < rank; i++) svd_symmetric(self)->orthonormalize(self, out.basis, n_features, i);
    }

    /* The rank may be low only because a few huge entries hide the other directions. If so, those are
     * the leading singular vectors of the split's remainder (see split.c). */
    const size_t wanted = wm_min(out.count, operand.n_kept);
    if (rank == wanted || rank == 0) return rank;
    const svd_split split = svd_split_off_large(self, &operand, wanted);
    const size_t n_large = split.n_large;
    if (n_large == 0 || n_large > rank) return rank;
    const subspace rest = {WM_NEW(self, double, (wanted - n_large) * n_features),
                           WM_NEW(self, double, wanted - n_large), wanted - n_large};
    const svd_view remainder = is_tall(samples) ? split.remainder : transposed(split.remainder);
    const size_t n_small = find_subspace(self, remainder, sample, rounded, split.noise, rest);
    if (n_large + n_small <= rank) return rank;
    wm_note_route(self, "svd rank/beneath huge entries");
    WM_COPY(out.values + n_large, rest.values, n_small);
    WM_COPY(out.basis + n_large * n_features, rest.basis, n_small * n_features);
    for (size_t i = n_large; i < n_large + n_small; i++)
        svd_symmetric(self)->orthonormalize(self, out.basis, n_features, i);
    return n_large + n_small;
}

static void fit_class(wm_thread *self, void *context, size_t label) {
    const wm_subspaces_call *call = context;
    const size_t n_features = call->samples.n_columns, count = call->n_components;
    const subspace out = {call->bases + label * count * n_features, call->values + label * count, count};
    const svd_view samples = class_view(call, label);
    const size_t rank =
        find_subspace(self, samples, (size_t)samples.rows.indices[0], samples.dtype == WM_F32, 0, out);
    for (size_t i = 0; i < rank; i++) svd_long_rows(self)->fix_sign(out.basis + i * n_features, n_features);
    WM_SET_ZERO(out.values + rank, count - rank);
}

void wm_fit_subspaces(wm_thread *self, const wm_subspaces_call *call) {
    double cycles = 0;
    for (size_t label = 0; label < call->n_classes; label++) cycles += svd_cycles(class_view(call, label));
    wm_parallel_for(self, call->n_classes, cycles, fit_class, (void *)call);
}
