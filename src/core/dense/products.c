/* Products and Gram matrices of a selection of rows, dense or sparse, shared among threads. */
#include "dense/dense.h"

/* Each part sums into its own copy of a Gram matrix. A part needs this many rows to repay adding its
 * copy to the total, and all copies together are kept to about GRAM_COPY_VALUES doubles. */
#define GRAM_PART_ROWS 512
#define GRAM_COPY_VALUES (1 << 23)
/* Rows are copied this many at a time, so that a strip of the copy stays in the L1 cache. */
#define BLOCK_ROWS 96
/* Sparse rows whose products with all later rows make one task. */
#define SPARSE_TASK_ROWS 16
/* Doubles cleared between checkpoints. Touching this much fresh memory takes a few milliseconds. */
#define CLEAR_VALUES (1 << 19)

double *wm_clear(wm_thread *self, double *values, size_t count) {
    for (size_t start = 0; start < count; start += CLEAR_VALUES) {
        if (start > 0) wm_checkpoint(self);
        WM_SET_ZERO(values + start, wm_min(CLEAR_VALUES, count - start));
    }
    return values;
}

double wm_compensated_sum(const double *values, size_t count) {
    double sum = 0, lost = 0;
    for (size_t i = 0; i < count; i++) wm_add_exactly(values[i], &sum, &lost);
    return sum + lost;
}

double wm_geometric_mean(const double *values, size_t count) {
    double exponents = 0, n_nonzero = 0;
    for (size_t i = 0; i < count; i++)
        if (fabs(values[i]) > 0) exponents += ilogb(values[i]), n_nonzero++;
    return exp2(exponents / wm_greater(n_nonzero, 1));
}

typedef struct job job;

/* The work on one part: `rows`, which begin at row `first` of the job's. */
typedef void (*rows_task)(wm_thread *self, const job *job, wm_rows rows, size_t first, double *sum);

struct job {
    const wm_rows *rows;
    rows_task task;
    const double *given; /* the other operand: a vector, a number per row, or a matrix */
    double sign;
    double *out;
    size_t sum_size;
    const wm_rows *transposed; /* if set, the job's rows are its columns; `rows` gives only their shape */
};

static void run_on_rows(wm_thread *self, const void *context, size_t first, size_t count, double *sum) {
    const job *job = context;
    job->task(self, job, wm_row_range(job->rows, first, count), first, sum);
}

static void run_parts(wm_thread *self, job *job, double row_cycles, size_t most_parts, rows_task task) {
    job->task = task;
    wm_sum_in_parts(self, (wm_parts){job->rows->count, row_cycles, most_parts, run_on_rows, job}, job->out,
                    job->sum_size);
}

/* An estimate of the non-zeros in a sparse row: the count in the middle one. */
static double stored_values(const wm_rows *rows) {
    return rows->count ? (double)wm_sparse_row(rows, rows->count / 2).count : 0;
}

/* Rough processor cycles per row: for a dot product with it, and for its product with a triangle. */
static double pass_cycles(const wm_rows *rows) {
    return 4 + (rows->start ? 2 * stored_values(rows) : (double)rows->width / 3);
}

static double product_cycles(const wm_rows *rows) {
    return pass_cycles(rows) + pow((double)rows->width, 2) / 24;
}

static void sparse_dots(const wm_rows *rows, const double *vector, double *out) {
    for (size_t i = 0; i < rows->count; i++) {
        const wm_entries row = wm_sparse_row(rows, i);
        double sum = 0;
        for (size_t k = 0; k < row.count; k++)
            sum += row.values[k] * (vector ? vector[row.columns[k]] : row.values[k]);
        out[i] = sum;
    }
}

/* sum += factor * row, skipping the row's first `first` stored values. */
static void add_entries(const wm_entries *row, size_t first, double factor, double *sum) {
    for (size_t k = first; k < row->count; k++) sum[row->columns[k]] += factor * row->values[k];
}

static void dots_part(wm_thread *self, const job *job, wm_rows rows, size_t first, double *out) {
    if (rows.start) sparse_dots(&rows, job->given, out + first);
    else wm_dense(self)->dots(&rows, job->given, out + first);
}

void wm_dots(wm_thread *self, const wm_rows *rows, const double *vector, double *out) {
    run_parts(self, &(job){rows, .given = vector, .out = out}, pass_cycles(rows), WM_MOST_PARTS, dots_part);
}

static void accumulate_part(wm_thread *self, const job *job, wm_rows rows, size_t first, double *sum) {
    if (!rows.start) wm_dense(self)->accumulate(&rows, job->given + first, sum);
    for (size_t i = 0; rows.start && i < rows.count; i++) {
        const wm_entries row = wm_sparse_row(&rows, i);
        add_entries(&row, 0, job->given[first + i], sum);
    }
}

void wm_accumulate(wm_thread *self, const wm_rows *rows, const double *coefficients, double *sum) {
    job job = {rows, .given = coefficients, .out = sum, .sum_size = wm_padded(rows->width)};
    run_parts(self, &job, pass_cycles(rows), WM_MOST_PARTS, accumulate_part);
}

static void gram_part(wm_thread *self, const job *job, wm_rows rows, size_t first, double *gram) {
    const wm_dense_table *dense = wm_dense(self);
    const size_t stride = wm_padded(rows.width);
    double *block = WM_NEW(self, double, 2 * BLOCK_ROWS * stride);
    double *weighted = job->given ? block + BLOCK_ROWS * stride : block;
    for (size_t start = 0; start < rows.count; start += BLOCK_ROWS) {
        const size_t depth = wm_min(BLOCK_ROWS, rows.count - start);
        if (job->transposed) dense->gather_columns(job->transposed, first + start, depth, block);
        else dense->gather(&rows, start, depth, NULL, block);
        if (job->given) dense->gather(&rows, start, depth, job->given + first, weighted);
        wm_products(self, WM_FLOAT64)
            ->multiply(&(wm_product){rows.width,
                                     stride,
                                     depth,
                                     {weighted, 1, stride},
                                     {block, stride},
                                     {gram, stride},
                                     job->sign,
                                     WM_UPPER_C});
        if (start > 0) wm_checkpoint(self);
    }
}

static void sparse_gram_part(wm_thread *self, const job *job, wm_rows rows, size_t first, double *gram) {
    for (size_t i = 0; i < rows.count; i++) {
        const wm_entries row = wm_sparse_row(&rows, i);
        const double weight = job->sign * (job->given ? job->given[first + i] : 1);
        for (size_t k = 0; k < row.count; k++)
            add_entries(&row, k, weight * row.values[k],
                        gram + (size_t)row.columns[k] * wm_padded(rows.width));
        if (i % BLOCK_ROWS == BLOCK_ROWS - 1) wm_checkpoint(self);
    }
}

static void run_gram(wm_thread *self, job job) {
    const wm_rows *rows = job.rows;
    job.sum_size = rows->width * wm_padded(rows->width);
    const size_t affordable = wm_min(rows->count / GRAM_PART_ROWS, 2 + GRAM_COPY_VALUES / job.sum_size);
    if (rows->start) {
        /* Each part clears its own copy of the Gram matrix and adds it to the total. Limit the parts so that
         * each has more work on its rows than on that. */
        const double row_cycles = 4 + pow(stored_values(rows), 2);
        const size_t repaid = (size_t)(row_cycles * (double)rows->count) / (4 * job.sum_size);
        run_parts(self, &job, row_cycles, wm_min(wm_min(affordable, repaid), WM_MOST_PARTS),
                  sparse_gram_part);
    } else {
        run_parts(self, &job, product_cycles(rows), wm_min(affordable, WM_MOST_PARTS), gram_part);
    }
}

void wm_add_gram(wm_thread *self, const wm_rows *rows, const double *multipliers, double sign, double *gram) {
    run_gram(self, (job){rows, .given = multipliers, .sign = sign, .out = gram});
}

/* Scatters each of the task's rows to a dense vector, and takes its dot product with every later row. */
static void sparse_products_task(wm_thread *self, void *context, size_t task) {
    const job *all = context;
    const size_t count = all->rows->count;
    double *scattered = WM_ZEROS(self, double, all->rows->width), *found = WM_NEW(self, double, count);
    for (size_t i = task * SPARSE_TASK_ROWS; i < wm_min((task + 1) * SPARSE_TASK_ROWS, count); i++) {
        const wm_entries row = wm_sparse_row(all->rows, i);
        const wm_rows later = wm_row_range(all->rows, i, count - i);
        add_entries(&row, 0, 1, scattered);
        sparse_dots(&later, scattered, found);
        add_entries(&row, 0, -1, scattered);
        for (size_t j = i; j < count; j++) all->out[i * wm_padded(count) + j] += found[j - i];
    }
}

void wm_add_row_products(wm_thread *self, const wm_rows *rows, double *products) {
    if (rows->start) {
        wm_parallel_for(self, wm_ceil_div(rows->count, SPARSE_TASK_ROWS),
                        pass_cycles(rows) * pow((double)rows->count, 2) / 2, sparse_products_task,
                        &(job){rows, .out = products});
        return;
    }
    const wm_rows columns = {.width = rows->count, .count = rows->width};
    run_gram(self, (job){&columns, .sign = 1, .out = products, .transposed = rows});
}

static void transform_part(wm_thread *self, const job *job, wm_rows rows, size_t first, double *out) {
    const wm_dense_table *dense = wm_dense(self);
    const size_t stride = wm_padded(rows.width);
    double *block = WM_NEW(self, double, BLOCK_ROWS *stride);
    for (size_t start = 0; start < rows.count; start += BLOCK_ROWS) {
        const size_t count = wm_min(BLOCK_ROWS, rows.count - start);
        double *part = WM_SET_ZERO(out + (first + start) * stride, count * stride);
        dense->gather(&rows, start, count, NULL, block);
        wm_products(self, WM_FLOAT64)
            ->multiply(&(wm_product){count,
                                     stride,
                                     rows.width,
                                     {block, stride, 1},
                                     {job->given, stride},
                                     {part, stride},
                                     1,
                                     WM_UPPER_B});
        wm_checkpoint(self);
    }
}

wm_rows wm_transform(wm_thread *self, const wm_rows *rows, const double *triangle) {
    const size_t stride = wm_padded(rows->width);
    job job = {rows, .given = triangle, .out = WM_NEW(self, double, rows->count *stride)};
    run_parts(self, &job, product_cycles(rows), wm_min(rows->count / BLOCK_ROWS, WM_MOST_PARTS),
              transform_part);
    return wm_dense_rows(job.out, rows->width, rows->count);
}
