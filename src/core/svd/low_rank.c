/* Best rank-k approximations A V'V, where the rows of V are the k leading right singular vectors of A. */
#include "svd/steps.h"

typedef struct {
    svd_view matrix, result;
    svd_span span;
} approximation;

/* Projects one strip of the matrix's rows on the span, and writes them to the result. */
static void project_strip(wm_thread *self, void *context, size_t task) {
    const approximation *job = context;
    const svd_projection_table *projection = svd_projection(self, WM_FLOAT64);
    const size_t width = svd_blocks(self, WM_FLOAT64)->strip;
    const svd_strip strip = projection->read_strip(self, job->matrix, task * width, &job->span);
    projection->keep_span(&job->span, strip);

    const wm_precision precision = job->result.dtype == WM_F32 ? WM_FLOAT32 : WM_FLOAT64;
    svd_view from = view_of_doubles(strip.entries, job->span.length, strip.n_samples, width);
    svd_view to = transposed(row_range(job->result, task * width, width));
    if (!lies_in_rows(to)) from = transposed(from), to = transposed(to);
    svd_blocks(self, precision)
        ->read(from, (char *)to.data, (size_t)to.rows.stride / wm_real_size(precision));
}

static void approximate(wm_thread *self, void *context, size_t sample) {
    const wm_low_rank_call *call = context;
    approximation job = {.matrix = made_tall(view_of_sample(&call->inputs, sample)),
                         .result = made_tall(view_of_sample(&call->approximations, sample))};
    const svd_operand operand = svd_inspect(self, job.matrix, sample);
    job.span = svd_right_vectors(self, &operand, call->rank, WM_NEW(self, double, call->rank));
    const size_t height = job.matrix.rows.size,
                 n_strips = wm_ceil_div(height, svd_blocks(self, WM_FLOAT64)->strip);
    const double cycles = (double)(height * job.span.length) * (2 + (double)job.span.n_vectors / 8);
    wm_parallel_for(self, n_strips, cycles, project_strip, &job);
}

void wm_low_rank(wm_thread *self, const wm_low_rank_call *call) {
    /* Singular vectors cost about four times as much as the values that svd_list_cycles estimates. */
    wm_parallel_for(self, call->inputs.n_matrices, 4 * svd_list_cycles(&call->inputs), approximate,
                    (void *)call);
}
