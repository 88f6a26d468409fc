/* Gram matrices of tall matrices of any type and layout, read a block of rows at a time.
 *
 * A block is stored transposed, as one short line per column, which is what the register tile
 * takes on both sides. Columns of zeros, such as the borders of images, are left out.
 * Small integers are multiplied in float and bytes as integers, both without any rounding. */
#include <string.h>

#include "svd/steps.h"

enum {
    DEPTH = 128,           /* words in a line: a packed strip of them fills the first cache */
    LINE = DEPTH + 16,     /* a stride of a power of two would crowd a few cache sets */
    LINES_PER_TASK = 256,  /* long enough runs of each source row for the prefetcher */
    SURVEY_ENTRIES = 2048, /* entries looked over at a time, in the first cache */
    SURVEYS_PER_CHECKPOINT = 64,
    LARGEST_EXACT = 362, /* DEPTH products of such integers sum to less than 2^24 */
};

svd_operand svd_survey(wm_thread *self, svd_view view, size_t sample) {
    const svd_block_kernels *blocks = svd_blocks(self, WM_FLOAT64);
    const size_t n_columns = view.columns.size;
    svd_operand operand = {.view = view, .kept = WM_NEW(self, size_t, n_columns)};
    double *largest = WM_ZEROS(self, double, wm_round_up(n_columns, blocks->lanes));
    double *block = WM_NEW(self, double, SURVEY_ENTRIES);

    /* Reading down the columns also suits rows that are shorter than a vector. */
    const bool flipped = !lies_in_rows(view) || n_columns < blocks->lanes;
    const svd_view source = flipped ? transposed(view) : view;
    const size_t widest = flipped && lies_in_rows(view) ? DEPTH : SURVEY_ENTRIES;
    double fractions = 0;
    size_t n_surveys = 0;
    for (size_t left = 0; left < source.columns.size; left += widest) {
        const svd_view band = column_range(source, left, widest);
        const size_t stride = wm_round_up(band.columns.size, blocks->lanes), height = SURVEY_ENTRIES / stride;
        if (stride > band.columns.size)
            memset(block, 0, wm_min(height, band.rows.size) * stride * sizeof *block);
        for (size_t top = 0; top < band.rows.size; top += height) {
            const svd_view piece = row_range(band, top, height);
            blocks->read(piece, block, stride);
            fractions +=
                blocks->survey(block, piece.rows.size, stride, flipped, largest + (flipped ? top : left));
            if (++n_surveys % SURVEYS_PER_CHECKPOINT == 0) wm_checkpoint(self);
        }
    }
    if (isnan(fractions)) wm_fail(self, WM_NOT_FINITE, sample);

    double magnitude = 0;
    for (size_t j = 0; j < n_columns; j++) {
        if (largest[j] > 0) operand.kept[operand.n_kept++] = j;
        if (largest[j] > magnitude) magnitude = largest[j];
    }
    operand.exact_in_float = fractions == 0 && magnitude <= LARGEST_EXACT;
    if (!operand.exact_in_float) operand.view.scale = normalizing_scale(magnitude);
    return operand;
}

svd_operand svd_as_given(wm_thread *self, svd_view view) {
    svd_operand operand = {.view = view, .kept = WM_NEW(self, size_t, view.columns.size)};
    for (; operand.n_kept < view.columns.size; operand.n_kept++)
        operand.kept[operand.n_kept] = operand.n_kept;
    return operand;
}

typedef struct {
    const svd_block_kernels *blocks;
    size_t real_size;
    svd_view block;
    const svd_span *removed;
    char *lines;
    svd_lines kept;
    svd_reduction gram;
} gram_job;

static void read_lines(wm_thread *self, void *context, size_t task) {
    (void)self;
    const gram_job *job = context;
    const size_t first = task * LINES_PER_TASK;
    job->blocks->read(row_range(transposed(job->block), first, LINES_PER_TASK),
                      job->lines + first * LINE * job->real_size, LINE);
}

static void read_level_lines(wm_thread *self, void *context, size_t task) {
    const gram_job *job = context;
    const svd_view band = column_range(job->block, task * LINES_PER_TASK, LINES_PER_TASK);
    const size_t n_lines = band.columns.size;
    float *lines = WM_NEW(self, float, n_lines *LINE),
          *packed = (float *)job->lines + task * LINES_PER_TASK * LINE;
    for (size_t top = 0; top < band.rows.size; top += DEPTH) {
        if (top + DEPTH > band.rows.size) memset(lines, 0, n_lines * LINE * sizeof *lines);
        job->blocks->read(transposed(row_range(band, top, DEPTH)), lines, LINE);
        job->blocks->pack_levels(lines, n_lines, DEPTH, LINE, packed + top / job->blocks->levels_per_word);
    }
}

static void read_deflated_strip(wm_thread *self, void *context, size_t task) {
    const gram_job *job = context;
    const svd_projection_kernels *projection = svd_projection(self, WM_FLOAT64);
    const size_t width = job->blocks->strip, n_columns = job->block.columns.size;
    const svd_view rows = row_range(job->block, task * width, width);
    double *strip = WM_NEW(self, double, n_columns *width);
    double *coefficients = WM_NEW(self, double, job->removed->n_vectors *width);
    projection->read_strip(self, rows, strip);
    projection->find_coefficients(self, job->removed, strip, rows.rows.size, coefficients);
    projection->remove_span(job->removed, strip, rows.rows.size, coefficients);
    job->blocks->read(view_of_doubles(strip, n_columns, rows.rows.size, width),
                      (double *)job->lines + task * width, LINE);
}

/* Scaling a huge fill value down to one leaves all ordinary entries negligible. */
static void flush_lines(const gram_job *job) {
    for (size_t j = 0; j < job->block.columns.size; j++) {
        double *line = (double *)job->lines + j * LINE;
        for (size_t i = 0; i < job->block.rows.size; i++) line[i] = flushed(line[i]);
    }
}

static void add_strip(wm_thread *self, void *context, size_t task) {
    const gram_job *job = context;
    job->blocks->add_products(self, &job->kept, task * job->blocks->strip, job->gram.matrix,
                              job->gram.stride);
}

static svd_reduction zero_gram(wm_thread *self, size_t order) {
    /* Rows hold whole vectors of floats, and an odd number of cache lines. */
    const size_t lanes = svd_blocks(self, WM_FLOAT32)->lanes, n_rows = wm_round_up(order, lanes);
    const size_t stride = wm_round_up(order, 16) + 8;
    svd_reduction gram = {.order = order, .stride = stride, .matrix = WM_NEW(self, double, n_rows *stride)};
    for (size_t i = 0; i < n_rows; i++)
        memset(gram.matrix + i * stride, 0, (i + lanes - i % lanes) * sizeof(double));
    gram.work = memset(WM_NEW(self, double, (3 + SVD_PARTS) * stride), 0, 3 * stride * sizeof(double));
    gram.diagonal = WM_NEW(self, double, 2 * stride);
    gram.off_diagonal = gram.diagonal + stride;
    return gram;
}

svd_reduction svd_gram(wm_thread *self, const svd_operand *operand, const svd_span *removed) {
    const wm_precision precision = operand->exact_in_float && !removed ? WM_FLOAT32 : WM_FLOAT64;
    const size_t n_columns = operand->view.columns.size, order = operand->n_kept;
    gram_job job = {.blocks = svd_blocks(self, precision),
                    .real_size = wm_real_size(precision),
                    .removed = removed,
                    .gram = zero_gram(self, order)};
    const size_t mark = wm_mark(self), strip = job.blocks->strip;
    job.lines = wm_alloc(self, n_columns * LINE, job.real_size);
    const bool levels = operand->view.dtype == WM_U8 && job.blocks->levels_per_word > 0;
    if (removed) wm_note_route(self, "svd Gram/deflated");
    else if (levels) wm_note_route(self, "svd Gram/bytes");
    else wm_note_route(self, precision == WM_FLOAT32 ? "svd Gram/small integers" : "svd Gram/float64");
    job.kept = (svd_lines){WM_NEW(self, const void *, order), order, 0, levels};
    for (size_t i = 0; i < order; i++)
        job.kept.lines[i] = job.lines + operand->kept[i] * LINE * job.real_size;

    const size_t rows_per_word = levels ? job.blocks->levels_per_word : 1;
    for (size_t top = 0; top < operand->view.rows.size; top += DEPTH * rows_per_word) {
        job.block = row_range(operand->view, top, DEPTH * rows_per_word);
        const size_t n_rows = job.block.rows.size;
        job.kept.depth = levels ? wm_round_up(n_rows, DEPTH) / rows_per_word : n_rows;
        const double entries = (double)(n_rows * n_columns);
        if (removed)
            wm_parallel_for(self, wm_ceil_div(n_rows, strip), entries * (double)removed->n_vectors / 8,
                            read_deflated_strip, &job);
        else
            wm_parallel_for(self, wm_ceil_div(n_columns, LINES_PER_TASK), entries,
                            levels ? read_level_lines : read_lines, &job);
        if (operand->view.scale < SVD_NEGLIGIBLE) flush_lines(&job);
        const double products = (double)(job.kept.depth * order) * (double)order / 2;
        wm_parallel_for(self, wm_ceil_div(order, strip), products / (double)job.blocks->lanes / 2, add_strip,
                        &job);
    }
    wm_release(self, mark);
    return job.gram;
}
