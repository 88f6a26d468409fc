/* Best rank-k approximations A V'V, where the rows of V are the k leading right singular vectors of A.
 * Singular value thresholding is A V'DV, for a diagonal D. */
#include "svd/shrink.h"
#include "svd/steps.h"

/* Thresholding first looks for this many more vectors than the caller's guess, and then for all. */
enum { SPARE_VECTORS = 8 };

typedef struct {
    svd_view matrix, result;
    svd_span span;
    const double *factors; /* the diagonal of D, or NULL */
} approximation;

/* Projects one strip of the matrix's rows on the span, and writes them to the result. */
static void project_strip(wm_thread *self, void *context, size_t task) {
    const approximation *job = context;
    const svd_projection_table *projection = svd_projection(self, WM_FLOAT64);
    const size_t width = svd_blocks(self, WM_FLOAT64)->strip;
    const svd_strip strip = projection->read_strip(self, job->matrix, task * width, &job->span);
    double *coefficients = strip.coefficients;
    for (size_t k = 0; job->factors && k < job->span.n_vectors; k++)
        for (size_t i = 0; i < width; i++) coefficients[k * width + i] *= job->factors[k];
    projection->keep_span(&job->span, strip);

    const wm_precision precision = job->result.dtype == WM_F32 ? WM_FLOAT32 : WM_FLOAT64;
    svd_view from = view_of_doubles(strip.entries, job->span.length, strip.n_samples, width);
    svd_view to = transposed(row_range(job->result, task * width, width));
    if (!lies_in_rows(to)) from = transposed(from), to = transposed(to);
    svd_blocks(self, precision)
        ->read(from, (char *)to.data, (size_t)to.rows.stride / wm_real_size(precision));
}

static void project_rows(wm_thread *self, approximation *job) {
    const size_t height = job->matrix.rows.size,
                 n_strips = wm_ceil_div(height, svd_blocks(self, WM_FLOAT64)->strip);
    const double cycles = (double)(height * job->span.length) * (2 + (double)job->span.n_vectors / 8);
    wm_parallel_for(self, n_strips, cycles, project_strip, job);
}

static void approximate(wm_thread *self, void *context, size_t sample) {
    const wm_low_rank_call *call = context;
    approximation job = {.matrix = made_tall(view_of_sample(&call->inputs, sample)),
                         .result = made_tall(view_of_sample(&call->approximations, sample))};
    const svd_operand operand = svd_inspect(self, job.matrix, sample);
    job.span = svd_right_vectors(self, &operand, call->rank, WM_NEW(self, double, call->rank));
    project_rows(self, &job);
}

size_t svd_shrink(wm_thread *self, const double *matrix, size_t height, size_t width, double threshold,
                  size_t guess, double *values, double *out) {
    const size_t mark = wm_mark(self), most = wm_min(height, width);
    double *factors = WM_NEW(self, double, most);
    approximation job = {.matrix = made_tall(view_of_doubles(matrix, height, width, width)),
                         .result = made_tall(view_of_doubles(out, height, width, width)),
                         .factors = factors};
    const svd_operand operand = svd_inspect(self, job.matrix, 0);
    const double scale = operand.view.scale;
    const size_t count = wm_min(guess + SPARE_VECTORS, most);
    job.span = svd_vectors_above(self, &operand, count, scale * threshold, values);
    if (job.span.n_vectors == count && count < most)
        job.span = svd_vectors_above(self, &operand, most, scale * threshold, values);
    for (size_t k = 0; k < job.span.n_vectors; k++) {
        factors[k] = 1 - scale * threshold / values[k];
        values[k] *= factors[k] / scale;
    }
    project_rows(self, &job);
    wm_release(self, mark);
    return job.span.n_vectors;
}

void wm_low_rank(wm_thread *self, const wm_low_rank_call *call) {
    /* Singular vectors cost about four times as much as the values that svd_list_cycles estimates. */
    wm_parallel_for(self, call->inputs.n_matrices, 4 * svd_list_cycles(&call->inputs), approximate,
                    (void *)call);
}
