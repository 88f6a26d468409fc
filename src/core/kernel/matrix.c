/* A whole kernel matrix: the columns are packed once, and threads take bands of rows. */
#include "kernel/block.h"

enum {
    BAND_ROWS = 2 * WM_BUFFER_ROWS, /* few enough to fit the second-level cache, even if they are wide */
    SPARSE_BAND_ROWS = 4096,        /* many, since each band builds every sparse panel again */
    STREAMED_BYTES = 2 << 20,
    STREAMED_PANELS = 8,
};

/* A value that costs less than this is quicker to compute than to copy across the diagonal. */
static const double CYCLES_TO_COPY_ACROSS = 4;

static const double CYCLES_TO_STREAM_ROWS = 12;

typedef struct {
    const wm_samples *rows;
    wm_columns columns;
    size_t band_rows;
    void **out;
} matrix_job;

static void compute_band(wm_thread *self, void *context, size_t band) {
    const matrix_job *job = context;
    const size_t first = band * job->band_rows, count = wm_min(job->band_rows, job->rows->n - first);
    wm_kernel_rows(self, &job->columns, wm_fetch_rows(self, job->rows, NULL, first, count, NULL), count,
                   job->out + first);
}

void wm_kernel_matrix(wm_thread *self, const wm_matrix_call *call) {
    const wm_encoding *encoding = &call->rows.encoding;
    const size_t n_rows = call->rows.n, n_columns = call->columns.n;
    matrix_job job = {
        &call->rows,
        {.samples = &call->columns, .n = n_columns},
        wm_is_sparse(encoding) ? SPARSE_BAND_ROWS : BAND_ROWS,
        wm_row_pointers(self, call->out, n_rows, n_columns * wm_real_size(encoding->precision))};
    if (call->symmetric && encoding->cycles > CYCLES_TO_COPY_ACROSS) {
        wm_kernel_square(self, &job.columns, job.out);
        return;
    }
    /* If kernel values are costly and there are many panels, a band gets at least STREAMED_BYTES of rows.
     * Each panel then serves many rows while it is in the second-level cache. */
    if (encoding->cycles > CYCLES_TO_STREAM_ROWS && n_columns >= STREAMED_PANELS * WM_PANEL)
        job.band_rows =
            wm_max(job.band_rows, wm_round_up(STREAMED_BYTES / encoding->row_bytes, WM_BUFFER_ROWS));
    if (n_rows > job.band_rows)
        wm_pack_columns(self, &job.columns, wm_alloc(self, wm_packed_bytes(encoding, n_columns), 1));
    const double cycles = (double)n_rows * (double)n_columns * (encoding->cycles + 1);
    wm_parallel_for(self, wm_ceil_div(n_rows, job.band_rows), cycles, compute_band, &job);
}
