/* Threaded operations on chosen rows, and factorisations. Rows are cut into parts by size alone and
 * the parts' sums are added in order, so results do not depend on the number of threads. */
#include "linear/algebra.h"

#include <float.h>
#include <string.h>

/* A part is worth a task at about this many cycles. */
#define PART_CYCLES 4e4
/* Enough parts to keep a large machine busy, few enough that adding their sums is cheap. */
#define MAX_PARTS 32
/* Each part of a Gram matrix needs its own copy: give it enough rows to pay for adding that up,
 * and keep all copies within this many numbers. */
#define GRAM_PART_ROWS 512
#define GRAM_COPY_VALUES (1 << 23)
/* Rows are gathered in blocks, so that a strip of the block stays in the first-level cache. */
#define BLOCK_ROWS 96
/* Reflectors are made in panels, which stay in cache while they pass over the later rows. */
#define PANEL_ROWS 16
/* Touching this much fresh memory takes a few milliseconds. */
#define CLEAR_VALUES (1 << 19)
/* A failed factorisation is tried again with a shift of rounding's size, and then with larger ones. */
#define FIRST_SHIFT (4 * DBL_EPSILON)
#define SHIFT_GROWTH 16

double *wm_clear(wm_thread *self, double *values, size_t count) {
    for (size_t start = 0; start < count; start += CLEAR_VALUES) {
        if (start > 0) wm_checkpoint(self);
        memset(values + start, 0, wm_min(CLEAR_VALUES, count - start) * sizeof *values);
    }
    return values;
}

double wm_total(const double *values, size_t count) {
    double total = 0, lost = 0;
    for (size_t i = 0; i < count; i++) {
        const double sum = total + values[i], taken = sum - total;
        lost += (total - (sum - taken)) + (values[i] - taken);
        total = sum;
    }
    return total + lost;
}

typedef struct {
    const wm_rows *rows;
    size_t part_rows;
    const double *given; /* a vector, a number per row, or a matrix */
    double sign;
    double *out;
    double *copies; /* where the parts after the first put their sums */
    size_t sum_size;
    const wm_rows *transposed; /* if set, `rows` has no data and stands for the columns of this */
} job;

static wm_rows rows_from(const wm_rows *all, size_t first, size_t count) {
    wm_rows rows = *all;
    rows.count = count;
    if (rows.index) rows.index += first;
    else if (rows.start) rows.start += first;
    else if (rows.data) rows.data += first * rows.stride;
    return rows;
}

/* Part `part` of the job's rows, which starts at row `*first`. */
static wm_rows part_of(const job *job, size_t part, size_t *first) {
    *first = part * job->part_rows;
    return rows_from(job->rows, *first, wm_min(job->part_rows, job->rows->count - *first));
}

static double *sum_of(wm_thread *self, const job *job, size_t part) {
    if (part == 0) return job->out;
    return wm_clear(self, job->copies + (part - 1) * job->sum_size, job->sum_size);
}

static void run_parts(wm_thread *self, job *job, double row_cycles, size_t most_parts, wm_task task) {
    const size_t count = job->rows->count, mark = wm_mark(self);
    const double cycles = row_cycles * (double)count;
    if (count == 0) return;
    size_t n_parts = wm_max(wm_min((size_t)(cycles / PART_CYCLES), most_parts), 1);
    n_parts -= n_parts > 2 && n_parts % 2;
    job->part_rows = wm_padded(wm_ceil_div(count, n_parts));
    n_parts = wm_ceil_div(count, job->part_rows);
    if (n_parts == 1) {
        task(self, job, 0);
    } else {
        job->copies = WM_NEW(self, double, (n_parts - 1) * job->sum_size);
        wm_parallel_for(self, n_parts, cycles, task, job);
        const wm_rows sums = wm_dense_rows(job->copies, job->sum_size, n_parts - 1);
        double ones[MAX_PARTS];
        for (size_t part = 0; part < MAX_PARTS; part++) ones[part] = 1;
        wm_linear(self)->accumulate(&sums, ones, job->out);
    }
    wm_release(self, mark);
}

/* Of sparse rows, judged by the middle one. */
static double stored_values(const wm_rows *rows) {
    return rows->count ? (double)wm_sparse_row(rows, rows->count / 2).count : 0;
}

static double pass_cycles(const wm_rows *rows) {
    return 4 + (rows->start ? 2 * stored_values(rows) : (double)rows->width / 3);
}

static double product_cycles(const wm_rows *rows) {
    return pass_cycles(rows) + pow((double)rows->width, 2) / 24;
}

static void sparse_dots(const wm_rows *rows, const double *vector, double *out) {
    for (size_t i = 0; i < rows->count; i++) {
        const wm_entries row = wm_sparse_row(rows, i);
        double total = 0;
        for (size_t k = 0; k < row.count; k++)
            total += row.values[k] * (vector ? vector[row.columns[k]] : row.values[k]);
        out[i] = total;
    }
}

/* sum += factor * (the row from its entry `first` on) */
static void add_entries(const wm_entries *row, size_t first, double factor, double *sum) {
    for (size_t k = first; k < row->count; k++) sum[row->columns[k]] += factor * row->values[k];
}

static void dots_part(wm_thread *self, void *context, size_t part) {
    const job *job = context;
    const wm_linear_kernels *kernels = wm_linear(self);
    size_t first;
    const wm_rows rows = part_of(job, part, &first);
    if (rows.start) sparse_dots(&rows, job->given, job->out + first);
    else if (job->given) kernels->dots(&rows, job->given, job->out + first);
    else kernels->squares(&rows, job->out + first);
}

void wm_dots(wm_thread *self, const wm_rows *rows, const double *vector, double *out) {
    run_parts(self, &(job){rows, .given = vector, .out = out}, pass_cycles(rows), MAX_PARTS, dots_part);
}

static void accumulate_part(wm_thread *self, void *context, size_t part) {
    const job *job = context;
    size_t first;
    const wm_rows rows = part_of(job, part, &first);
    double *sum = sum_of(self, job, part);
    if (!rows.start) wm_linear(self)->accumulate(&rows, job->given + first, sum);
    for (size_t i = 0; rows.start && i < rows.count; i++) {
        const wm_entries row = wm_sparse_row(&rows, i);
        add_entries(&row, 0, job->given[first + i], sum);
    }
}

void wm_accumulate(wm_thread *self, const wm_rows *rows, const double *coefficients, double *sum) {
    job job = {rows, .given = coefficients, .out = sum, .sum_size = wm_padded(rows->width)};
    run_parts(self, &job, pass_cycles(rows), MAX_PARTS, accumulate_part);
}

static void gram_part(wm_thread *self, void *context, size_t part) {
    const job *job = context;
    const wm_linear_kernels *kernels = wm_linear(self);
    size_t first;
    const wm_rows rows = part_of(job, part, &first);
    const size_t stride = wm_padded(rows.width);
    double *block = WM_NEW(self, double, 2 * BLOCK_ROWS * stride), *gram = sum_of(self, job, part);
    double *weighted = job->given ? block + BLOCK_ROWS * stride : block;
    for (size_t start = 0; start < rows.count; start += BLOCK_ROWS) {
        const size_t depth = wm_min(BLOCK_ROWS, rows.count - start);
        if (job->transposed) kernels->gather_columns(job->transposed, first + start, depth, block);
        else kernels->gather(&rows, start, depth, NULL, block);
        if (job->given) kernels->gather(&rows, start, depth, job->given + first, weighted);
        kernels->multiply(&(wm_product){rows.width,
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

static void sparse_gram_part(wm_thread *self, void *context, size_t part) {
    const job *job = context;
    size_t first;
    const wm_rows rows = part_of(job, part, &first);
    double *gram = sum_of(self, job, part);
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
        /* Clearing and adding a part's copy must cost less than its rows do. */
        const double row_cycles = 4 + pow(stored_values(rows), 2);
        const size_t repaid = (size_t)(row_cycles * (double)rows->count) / (4 * job.sum_size);
        run_parts(self, &job, row_cycles, wm_min(wm_min(affordable, repaid), MAX_PARTS), sparse_gram_part);
    } else {
        run_parts(self, &job, product_cycles(rows), wm_min(affordable, MAX_PARTS), gram_part);
    }
}

void wm_add_gram(wm_thread *self, const wm_rows *rows, const double *weights, double sign, double *gram) {
    run_gram(self, (job){rows, .given = weights, .sign = sign, .out = gram});
}

/* Spread out each row of a panel in turn, and set the later rows against it. */
static void sparse_products_panel(wm_thread *self, void *context, size_t panel) {
    const job *all = context;
    const size_t count = all->rows->count;
    double *spread = WM_ZEROS(self, double, all->rows->width), *found = WM_NEW(self, double, count);
    for (size_t i = panel * PANEL_ROWS; i < wm_min((panel + 1) * PANEL_ROWS, count); i++) {
        const wm_entries row = wm_sparse_row(all->rows, i);
        const wm_rows later = rows_from(all->rows, i, count - i);
        add_entries(&row, 0, 1, spread);
        sparse_dots(&later, spread, found);
        add_entries(&row, 0, -1, spread);
        for (size_t j = i; j < count; j++) all->out[i * wm_padded(count) + j] += found[j - i];
    }
}

void wm_add_row_products(wm_thread *self, const wm_rows *rows, double *products) {
    if (rows->start) {
        wm_parallel_for(self, wm_ceil_div(rows->count, PANEL_ROWS),
                        pass_cycles(rows) * pow((double)rows->count, 2) / 2, sparse_products_panel,
                        &(job){rows, .out = products});
        return;
    }
    const wm_rows columns = {.width = rows->count, .count = rows->width};
    run_gram(self, (job){&columns, .sign = 1, .out = products, .transposed = rows});
}

static void transform_part(wm_thread *self, void *context, size_t part) {
    const job *job = context;
    const wm_linear_kernels *kernels = wm_linear(self);
    size_t first;
    const wm_rows rows = part_of(job, part, &first);
    const size_t stride = wm_padded(rows.width);
    double *block = WM_NEW(self, double, BLOCK_ROWS *stride);
    for (size_t start = 0; start < rows.count; start += BLOCK_ROWS) {
        const size_t count = wm_min(BLOCK_ROWS, rows.count - start);
        double *out = memset(job->out + (first + start) * stride, 0, count * stride * sizeof(double));
        kernels->gather(&rows, start, count, NULL, block);
        kernels->multiply(&(wm_product){count,
                                        stride,
                                        rows.width,
                                        {block, stride, 1},
                                        {job->given, stride},
                                        {out, stride},
                                        1,
                                        WM_UPPER_B});
        wm_checkpoint(self);
    }
}

wm_rows wm_transform(wm_thread *self, const wm_rows *rows, const double *triangle) {
    const size_t stride = wm_padded(rows->width);
    job job = {rows, .given = triangle, .out = WM_NEW(self, double, rows->count *stride)};
    run_parts(self, &job, product_cycles(rows), wm_min(rows->count / BLOCK_ROWS, MAX_PARTS), transform_part);
    return wm_dense_rows(job.out, rows->width, rows->count);
}

double wm_factor(wm_thread *self, const double *matrix, size_t order, double unit, double *factor) {
    for (double shift = 0; shift < 1; shift = wm_greater(SHIFT_GROWTH * shift, FIRST_SHIFT))
        if (wm_linear(self)->cholesky(self, matrix, order, shift, unit, factor)) return shift;
    return -1;
}

double wm_invert_factor(wm_thread *self, const double *matrix, const double *factor, size_t order,
                        double *inverse) {
    const size_t stride = wm_padded(order);
    double condition = 0;
    wm_linear(self)->invert(self, factor, order, inverse);
    for (size_t j = 0; j < order; j++) {
        const double *row = inverse + j * stride;
        condition += matrix[j * stride + j] * wm_linear(self)->dot(row, row, stride);
    }
    return condition;
}

typedef struct {
    double *rows;
    size_t count, width, first, end; /* the panel is rows first .. end - 1 */
} panel;

/* Apply reflector j, which is zero before column j, to `count` rows. */
static void reflect_by(const wm_linear_kernels *kernels, const double *reflectors, size_t j, size_t width,
                       double *rows, size_t count) {
    const size_t stride = wm_padded(width), start = j - j % WM_LINEAR_PAD;
    kernels->reflect(reflectors + j * stride + start, width - start, rows + start, stride, count);
}

static void reflect_later_rows(wm_thread *self, void *context, size_t task) {
    const panel *panel = context;
    const size_t stride = wm_padded(panel->width), first = panel->end + task * PANEL_ROWS;
    const size_t end = wm_min(first + PANEL_ROWS, panel->count);
    for (size_t row = first; row < end; row += 4)
        for (size_t j = panel->first; j < panel->end; j++)
            reflect_by(wm_linear(self), panel->rows, j, panel->width, panel->rows + row * stride,
                       wm_min(4, end - row));
}

void wm_factor_lq(wm_thread *self, double *rows, size_t count, size_t width, double *lower,
                  size_t lower_stride) {
    const wm_linear_kernels *kernels = wm_linear(self);
    const size_t stride = wm_padded(width);
    for (size_t first = 0; first < count; first += PANEL_ROWS) {
        const size_t end = wm_min(first + PANEL_ROWS, count);
        for (size_t j = first; j < end; j++) {
            double *row = rows + j * stride;
            memcpy(lower + j * lower_stride, row, j * sizeof *row);
            memset(row, 0, j * sizeof *row);
            const double norm = copysign(sqrt(kernels->dot(row + j, row + j, width - j)), row[j]);
            if (!isfinite(norm)) wm_fail(self, WM_OVERFLOW, 0);
            lower[j * lower_stride + j] = -norm;
            row[j] += norm;
            /* Scaled so that the reflection is I - v v'. What is left of a dependent row may underflow. */
            const double half_square = norm * row[j];
            kernels->scale(row, half_square > DBL_MIN / DBL_EPSILON ? 1 / sqrt(half_square) : 0, stride, row);
            reflect_by(kernels, rows, j, width, row + stride, end - j - 1);
        }
        wm_parallel_for(self, wm_ceil_div(count - end, PANEL_ROWS),
                        (double)((count - end) * width * PANEL_ROWS) / 3, reflect_later_rows,
                        &(panel){rows, count, width, first, end});
    }
}

void wm_expand(wm_thread *self, const double *reflectors, size_t count, size_t width, double *vector) {
    for (size_t j = count; j-- > 0;) reflect_by(wm_linear(self), reflectors, j, width, vector, 1);
}
