/* Computes blocks of kernel values panel by panel, in parallel. See block.h. */
#include "kernel/block.h"

#include <string.h>

#include "kernel/sparse.h"

enum {
    PANEL_HEAD_BYTES = WM_PANEL * WM_ADDEND_BYTES,
    /* Rows that are not stored in encoded form are encoded this many bytes at a time. */
    ROW_BLOCK_BYTES = 16 << 20,
    /* A task is long enough to hide its scheduling, and short enough to balance threads. */
    CYCLES_PER_TASK = 60000,
    CYCLES_PER_CHECKPOINT = 20000000,
    /* wm_sum_rows() reads only this many rows at a time, so that the hardware prefetcher can follow them
     * all. Each task takes this many columns, so that it reads at least a page from each row. */
    SUMMED_ROWS = 8,
    SUMMED_COLUMNS = 2048,
    /* The columns of one transposed task, if it stores its values and if it sums them. */
    TRANSPOSED_COLUMNS = 4096,
    TRANSPOSED_SUMS = 2048,
};

static const wm_panels_table *table_for_words(wm_thread *self, const wm_encoding *encoding) {
    return wm_panels(self, encoding->form == WM_QUANTISED ? WM_FLOAT32 : encoding->precision);
}

static size_t panel_bytes(const wm_encoding *encoding, size_t n_columns) {
    const size_t word_bytes = wm_real_size(encoding->form == WM_QUANTISED ? WM_FLOAT32 : encoding->precision);
    return PANEL_HEAD_BYTES + n_columns * encoding->depth * word_bytes;
}

static void gather_addends(const wm_encoding *encoding, const void *const *columns, size_t n, char *addends) {
    memset(addends, 0, PANEL_HEAD_BYTES);
    const bool integer = wm_has_integer_addend(encoding);
    if (!integer && encoding->precision == WM_FLOAT64)
        for (size_t c = 0; c < n; c++) memcpy(addends + 8 * c, columns[c], 8);
    else
        for (size_t c = 0; c < n; c++)
            memcpy(addends + 4 * c, (const char *)columns[c] + (integer ? 4 : 0), 4);
}

static wm_panel dense_panel(const char *memory, size_t n) {
    return (wm_panel){.n_columns = n, .addends = memory, .words = memory + PANEL_HEAD_BYTES};
}

static void pack_panel(wm_thread *self, const wm_encoding *encoding, const void *const *columns, size_t n,
                       char *memory) {
    gather_addends(encoding, columns, n, memory);
    table_for_words(self, encoding)->pack(encoding, columns, n, memory + PANEL_HEAD_BYTES);
}

wm_panel wm_open_panel(wm_thread *self, const wm_samples *samples, const void *const *columns, size_t n) {
    const wm_encoding *encoding = &samples->encoding;
    if (wm_packed_bytes(encoding, n)) {
        const size_t width = wm_round_up(n, table_for_words(self, encoding)->strip);
        char *memory = wm_alloc(self, panel_bytes(encoding, width), 1);
        pack_panel(self, encoding, columns, n, memory);
        return dense_panel(memory, n);
    }
    char *addends = wm_alloc(self, PANEL_HEAD_BYTES, 1);
    gather_addends(encoding, columns, n, addends);
    wm_panel panel = {.n_columns = n, .addends = addends, .columns = columns};
    if (wm_is_sparse(encoding)) wm_scatter_panel(self, encoding, &panel);
    return panel;
}

void wm_close_panel(const wm_panel *panel) {
    if (!panel->table_row_of) return;
    /* Reset the entries of the blank table that wm_scatter_panel() has set. */
    for (size_t c = 0; c < panel->n_columns; c++) {
        const wm_encoded_sparse *column = panel->columns[c];
        for (size_t k = 0; k < column->n; k++) panel->table_row_of[column->columns[k]] = 0;
    }
}

/* Reads values from a precomputed matrix. Note the transposition: a panel's column holds a row number of
 * the matrix, and each of `rows` holds a column number. */
static void look_up(const wm_matrix *matrix, const wm_panel *panel, const void *const *rows, size_t n_rows,
                    const wm_sink *sink) {
    const size_t *columns = panel->addends;
    for (size_t r = 0; r < n_rows; r++) {
        const size_t row = *(const size_t *)rows[r];
        for (size_t c = 0; c < panel->n_columns; c++) {
            const double value = wm_element(matrix, columns[c], row);
            if (sink->coef) sink->sums[c] += sink->coef[r] * value;
            else ((double *)sink->rows[r])[sink->offset + c] = value;
        }
    }
}

static const char *const ROUTES[][2] = {
    [WM_PRODUCT] = {"kernel/float32 products", "kernel/float64 products"},
    [WM_DIFFERENCE] = {"kernel/float32 differences", "kernel/float64 differences"},
    [WM_QUANTISED] = {"kernel/float32 quantised", "kernel/float64 quantised"},
    [WM_SPARSE] = {"kernel/float32 sparse products", "kernel/float64 sparse products"},
    [WM_SPARSE_DIFFERENCE] = {[WM_FLOAT64] = "kernel/float64 sparse differences"},
    [WM_LOOKUP] = {[WM_FLOAT64] = "kernel/precomputed"},
};

void wm_panel_values(wm_thread *self, const wm_samples *samples, const wm_panel *panel,
                     const void *const *rows, size_t n_rows, wm_sink sink) {
    const wm_encoding *encoding = &samples->encoding;
    wm_note_route(self, ROUTES[encoding->form][encoding->precision]);
    if (encoding->has_masks) wm_note_route(self, "zeros/masked");
    if (encoding->has_bits) wm_note_route(self, "levels/as bits");
    if (encoding->form == WM_LOOKUP) {
        look_up(&samples->matrix, panel, rows, n_rows, &sink);
        return;
    }
    const wm_panels_table *words = table_for_words(self, encoding);
    const wm_panels_table *reals = wm_panels(self, encoding->precision);
    _Alignas(64) double buffer[WM_BUFFER_ROWS * WM_PANEL];
    double cycles = 0;
    for (size_t first = 0; first < n_rows; first += WM_BUFFER_ROWS) {
        const size_t count = wm_min(WM_BUFFER_ROWS, n_rows - first);
        words->products(encoding, rows + first, count, panel, buffer);
        if (encoding->form == WM_SPARSE_DIFFERENCE)
            wm_repair_distances(self, encoding, rows + first, count, panel, buffer);
        reals->finish(encoding, rows + first, count, panel, buffer, &sink);
        if (sink.coef) sink.coef += count;
        else sink.rows += count;
        if ((cycles += encoding->cycles * WM_BUFFER_ROWS * WM_PANEL) > CYCLES_PER_CHECKPOINT) {
            wm_checkpoint(self);
            cycles = 0;
        }
    }
}

/* Lists of columns ----------------------------------------------------------------------------- */

size_t wm_packed_bytes(const wm_encoding *encoding, size_t n) {
    if (wm_is_sparse(encoding) || encoding->form == WM_LOOKUP) return 0;
    return wm_ceil_div(n, WM_PANEL) * panel_bytes(encoding, WM_PANEL);
}

static size_t panel_width(const wm_columns *columns, size_t panel) {
    return wm_min(WM_PANEL, columns->n - panel * WM_PANEL);
}

/* The encoded rows of columns [first, first + n). */
static const void **fetch_columns(wm_thread *self, const wm_columns *columns, size_t first, size_t n) {
    return wm_fetch_rows(self, columns->samples, columns->index ? columns->index + first : NULL,
                         columns->first + first, n, NULL);
}

static char *packed_panel(const wm_columns *columns, size_t panel) {
    return columns->packed + panel * panel_bytes(&columns->samples->encoding, WM_PANEL);
}

wm_panel wm_packed_panel(const wm_columns *columns, size_t panel) {
    return dense_panel(packed_panel(columns, panel), panel_width(columns, panel));
}

void wm_pack_panel(wm_thread *self, const wm_columns *columns, size_t panel, const void *const *encoded) {
    pack_panel(self, &columns->samples->encoding, encoded, panel_width(columns, panel),
               packed_panel(columns, panel));
}

static void pack_task(wm_thread *self, void *context, size_t panel) {
    const wm_columns *columns = context;
    wm_pack_panel(self, columns, panel,
                  fetch_columns(self, columns, panel * WM_PANEL, panel_width(columns, panel)));
}

void wm_pack_columns(wm_thread *self, wm_columns *columns, void *memory) {
    const size_t bytes = wm_packed_bytes(&columns->samples->encoding, columns->n);
    if (!bytes) return;
    columns->packed = memory;
    wm_parallel_for(self, wm_ceil_div(columns->n, WM_PANEL), (double)bytes / 4, pack_task, columns);
}

typedef struct {
    const wm_columns *columns;
    const void *const *rows;
    size_t n_rows, panels_per_task;
    wm_sink sink;
} block_job;

static void run_panel(wm_thread *self, const block_job *job, size_t p, size_t n_rows) {
    const wm_columns *columns = job->columns;
    wm_sink sink = job->sink;
    sink.offset = p * WM_PANEL;
    if (sink.coef) sink.sums += sink.offset;
    const size_t mark = wm_mark(self), width = panel_width(columns, p);
    const wm_panel panel =
        columns->packed
            ? wm_packed_panel(columns, p)
            : wm_open_panel(self, columns->samples, fetch_columns(self, columns, sink.offset, width), width);
    wm_panel_values(self, columns->samples, &panel, job->rows, n_rows, sink);
    wm_close_panel(&panel);
    wm_release(self, mark);
}

static void block_task(wm_thread *self, void *context, size_t task) {
    const block_job *job = context;
    const size_t end = wm_min((task + 1) * job->panels_per_task, wm_ceil_div(job->columns->n, WM_PANEL));
    for (size_t p = task * job->panels_per_task; p < end; p++) run_panel(self, job, p, job->n_rows);
}

static void run_block(wm_thread *self, const wm_columns *columns, const void *const *rows, size_t n_rows,
                      wm_sink sink) {
    if (!n_rows) return;
    const size_t packing = columns->packed ? 0 : 16; /* packing costs as much as computing 16 rows */
    const double panel_cycles = columns->samples->encoding.cycles * WM_PANEL * (double)(n_rows + packing);
    const size_t n_panels = wm_ceil_div(columns->n, WM_PANEL);
    block_job job = {columns, rows, n_rows, (size_t)(CYCLES_PER_TASK / panel_cycles) + 1, sink};
    if (job.panels_per_task >= n_panels) block_task(self, &job, 0);
    else
        wm_parallel_for(self, wm_ceil_div(n_panels, job.panels_per_task), panel_cycles * (double)n_panels,
                        block_task, &job);
}

/* Building a sparse panel costs as much as computing hundreds of rows against it. So when there are few
 * rows the roles are swapped: the rows form the panel, the columns are computed against it, and the result
 * is transposed. This relies on k(x, z) = k(z, x). */
static bool is_transposed(const wm_columns *columns, size_t n_rows) {
    return wm_is_sparse(&columns->samples->encoding) && n_rows < wm_min(columns->n, TRANSPOSED_COLUMNS / 8);
}

/* The panel of rows from `top` on, against columns [begin, end). */
static void run_transposed(wm_thread *self, const block_job *job, size_t top, size_t begin, size_t end) {
    const wm_samples *samples = job->columns->samples;
    const wm_panels_table *table = wm_panels(self, samples->encoding.precision);
    const size_t mark = wm_mark(self), height = wm_min(WM_PANEL, job->n_rows - top);
    const void **passing = fetch_columns(self, job->columns, begin, end - begin);
    const wm_panel panel = wm_open_panel(self, samples, job->rows + top, height);
    const size_t line_bytes = WM_PANEL * wm_real_size(samples->encoding.precision);
    void **lines =
        wm_row_pointers(self, wm_alloc_zeros(self, 2 * WM_PANEL, line_bytes), 2 * WM_PANEL, line_bytes);
    void **terms = lines + WM_PANEL;
    for (size_t first = begin; first < end; first += WM_PANEL) {
        const size_t count = wm_min(WM_PANEL, end - first);
        wm_panel_values(self, samples, &panel, passing + (first - begin), count, (wm_sink){.rows = lines});
        if (!job->sink.coef) {
            table->transpose((const void *const *)lines, 0, count, job->sink.rows + top, first, height);
            continue;
        }
        /* Whole vectors are transposed far more quickly than single values. */
        table->transpose((const void *const *)lines, 0, count, terms, 0, wm_round_up(height, table->lanes));
        for (size_t r = 0; r < height; r += WM_BUFFER_ROWS)
            table->accumulate((const void *const *)terms + r, 0, job->sink.coef + top + r,
                              wm_min(WM_BUFFER_ROWS, height - r), count, job->sink.sums + first);
    }
    wm_close_panel(&panel);
    wm_release(self, mark);
}

static void transposed_task(wm_thread *self, void *context, size_t task) {
    const block_job *job = context;
    const size_t n_chunks = wm_ceil_div(job->columns->n, TRANSPOSED_COLUMNS),
                 begin = task % n_chunks * TRANSPOSED_COLUMNS;
    run_transposed(self, job, task / n_chunks * WM_PANEL, begin,
                   wm_min(begin + TRANSPOSED_COLUMNS, job->columns->n));
}

/* Tasks share out only the columns, so that each sum adds its terms in one order on any number of threads. */
static void transposed_sum_task(wm_thread *self, void *context, size_t task) {
    const block_job *job = context;
    const size_t begin = task * TRANSPOSED_SUMS;
    wm_note_route(self, "sparse sums/transposed");
    for (size_t top = 0; top < job->n_rows; top += WM_PANEL)
        run_transposed(self, job, top, begin, wm_min(begin + TRANSPOSED_SUMS, job->columns->n));
}

void wm_kernel_rows(wm_thread *self, const wm_columns *columns, const void *const *rows, size_t n_rows,
                    void *const *out) {
    const wm_encoding *encoding = &columns->samples->encoding;
    if (is_transposed(columns, n_rows)) {
        block_job job = {columns, rows, n_rows, .sink = {.rows = out}};
        wm_parallel_for(self, wm_ceil_div(n_rows, WM_PANEL) * wm_ceil_div(columns->n, TRANSPOSED_COLUMNS),
                        encoding->cycles * (double)(n_rows * columns->n), transposed_task, &job);
        return;
    }
    run_block(self, columns, rows, n_rows, (wm_sink){.rows = out});
}

/* Computes one panel from row 0 down to the diagonal, and copies its transpose across the diagonal. The
 * tallest panels come first, to balance the threads. */
static void square_task(wm_thread *self, void *context, size_t task) {
    const block_job *job = context;
    const size_t p = wm_ceil_div(job->n_rows, WM_PANEL) - 1 - task;
    const size_t left = p * WM_PANEL, width = panel_width(job->columns, p);
    run_panel(self, job, p, left + width);
    wm_panels(self, job->columns->samples->encoding.precision)
        ->transpose((const void *const *)job->sink.rows, left, left, job->sink.rows + left, 0, width);
}

void wm_kernel_square(wm_thread *self, const wm_columns *columns, void *const *out) {
    const size_t mark = wm_mark(self), n = columns->n;
    block_job job = {columns, fetch_columns(self, columns, 0, n), n, .sink = {.rows = out}};
    wm_parallel_for(self, wm_ceil_div(n, WM_PANEL),
                    columns->samples->encoding.cycles * (double)n * (double)n / 2, square_task, &job);
    wm_release(self, mark);
}

void wm_kernel_sums(wm_thread *self, const wm_columns *columns, const int32_t *index, const double *coef,
                    size_t n_rows, double *sums) {
    const wm_samples *samples = columns->samples;
    const size_t step = wm_round_up(ROW_BLOCK_BYTES / samples->encoding.row_bytes + 1, WM_BUFFER_ROWS);
    for (size_t first = 0; first < n_rows && columns->n; first += step) {
        const size_t mark = wm_mark(self), count = wm_min(step, n_rows - first);
        const void **rows = wm_fetch_rows(self, samples, index + first, 0, count, NULL);
        block_job job = {columns, rows, count, .sink = {.coef = coef + first, .sums = sums}};
        if (is_transposed(columns, count))
            wm_parallel_for(self, wm_ceil_div(columns->n, TRANSPOSED_SUMS),
                            samples->encoding.cycles * (double)((count + 16) * columns->n),
                            transposed_sum_task, &job);
        else run_block(self, columns, rows, count, job.sink);
        wm_release(self, mark);
    }
}

typedef struct {
    wm_precision precision;
    const void *const *rows;
    const double *coef;
    size_t n_rows, n_columns;
    double *sums;
} sum_job;

static void sum_task(wm_thread *self, void *context, size_t task) {
    const sum_job *job = context;
    const size_t offset = task * SUMMED_COLUMNS, width = wm_min(SUMMED_COLUMNS, job->n_columns - offset);
    for (size_t first = 0; first < job->n_rows; first += SUMMED_ROWS)
        wm_panels(self, job->precision)
            ->accumulate(job->rows + first, offset, job->coef + first,
                         wm_min(SUMMED_ROWS, job->n_rows - first), width, job->sums + offset);
}

void wm_sum_rows(wm_thread *self, wm_precision precision, const void *const *rows, const double *coef,
                 size_t n_rows, size_t n_columns, double *sums) {
    sum_job job = {precision, rows, coef, n_rows, n_columns, sums};
    wm_parallel_for(self, wm_ceil_div(n_columns, SUMMED_COLUMNS), (double)(n_rows * n_columns) / 2, sum_task,
                    &job);
}
