/* Cutting rows into cells, and computing kernel values cell by cell. See cells.h. */
#include "kernel/cells.h"

enum {
    /* Arranging the rows of a sum pays if there are this many columns. */
    COLUMNS_TO_ARRANGE = 1024,
    /* Rows are taken this many at a time, so that they stay in the second-level cache. */
    ROWS_PER_PASS = 64 * WM_CELL,
    CELLS_PER_TASK = 64,
    SUM_CYCLES_PER_TASK = 60000,
    MOST_SUM_TASKS = 512,
    MOST_PANELS_PER_TASK = 16,
    SHARED_CELL_ROWS = WM_CELL / 2, /* the most rows of a cell that spans several leaves */
};

/* Each column's own distance to a cell is measured only if the distance between the cell's box and the
 * panel's is at least this share of the distance at which the cell is skipped. */
static const double PROMISING_SHARE = 0.25;

/* A panel that skips every cell is not reported if its bound is at most this share of the negligible amount.
 */
static const double UNREPORTED_SHARE = 1e-6;

/* Cells ---------------------------------------------------------------------------------------- */

typedef struct {
    const wm_encoding *encoding;
    wm_cell *cells;
    size_t n_cells;
} cell_list;

static bool varies(const wm_encoding *encoding, const char *box, size_t feature) {
    return wm_get_real(encoding->precision, box, feature) !=
           wm_get_real(encoding->precision, box + wm_box_bytes(encoding) / 2, feature);
}

static void describe_cells(wm_thread *self, void *context, size_t task) {
    const cell_list *list = context;
    const wm_encoding *encoding = list->encoding;
    wm_cell *end = list->cells + wm_min((task + 1) * CELLS_PER_TASK, list->n_cells);
    for (wm_cell *cell = list->cells + task * CELLS_PER_TASK; cell < end; cell++) {
        wm_cells(self, encoding->precision)->enclose(encoding, cell->rows, cell->n_rows, cell->box);
        for (size_t k = 0, last = encoding->depth; k < encoding->depth; k++)
            cell->features[varies(encoding, cell->box, k) ? cell->n_varying++ : --last] = (uint8_t)k;
        cell->by_masks = wm_skips_zeros(encoding, cell->rows, cell->n_rows, cell->n_varying);
    }
}

/* `leaves` is the second half of what wm_arrange() returns, or NULL to fill every cell. A cell that spans two
 * leaves has a much larger box than either, so only small leaves share one. */
static cell_list cut_into_cells(wm_thread *self, const wm_encoding *encoding, const void *const *rows,
                                size_t n, const int32_t *leaves) {
    cell_list list = {encoding, WM_NEW(self, wm_cell, 2 * n / SHARED_CELL_ROWS + n / WM_CELL + 2), 0};
    for (size_t first = 0, end; first < n; first = end) {
        end = leaves ? first + (size_t)leaves[first] : n;
        while (end < n && end - first + (size_t)leaves[end] <= SHARED_CELL_ROWS) end += (size_t)leaves[end];
        for (; first < end; first += WM_CELL)
            list.cells[list.n_cells++] = (wm_cell){rows + first, .n_rows = wm_min(WM_CELL, end - first)};
    }
    char *boxes = wm_alloc(self, list.n_cells, wm_box_bytes(encoding));
    uint8_t *features = wm_alloc(self, list.n_cells, encoding->depth);
    for (size_t c = 0; c < list.n_cells; c++) {
        list.cells[c].box = boxes + c * wm_box_bytes(encoding);
        list.cells[c].features = features + c * encoding->depth;
    }
    wm_parallel_for(self, wm_ceil_div(list.n_cells, CELLS_PER_TASK), (double)(n * encoding->row_bytes) / 16,
                    describe_cells, &list);
    return list;
}

wm_cell *wm_new_cells(wm_thread *self, const wm_encoding *encoding, const void *const *rows, size_t n) {
    return cut_into_cells(self, encoding, rows, n, NULL).cells;
}

/* Stored rows ---------------------------------------------------------------------------------- */

typedef struct {
    const wm_columns *columns;
    const void *const *rows;
    const wm_cell *cells;
    size_t n_cells;
    wm_cutoff cutoff;
    void *const *out;
} cell_block;

static void store_panel(wm_thread *self, void *context, size_t p) {
    const cell_block *block = context;
    const wm_encoding *encoding = &block->columns->samples->encoding;
    const wm_panel panel = wm_packed_panel(block->columns, p);
    const size_t size = wm_real_size(encoding->precision);
    for (const wm_cell *cell = block->cells; cell < block->cells + block->n_cells; cell++) {
        const wm_sink sink = {.rows = block->out + (cell->rows - block->rows), .offset = p * WM_PANEL};
        if (wm_cells(self, encoding->precision)->values(encoding, cell, &panel, &block->cutoff, &sink))
            continue;
        for (size_t r = 0; r < cell->n_rows; r++)
            memset((char *)sink.rows[r] + sink.offset * size, 0, WM_PANEL * size);
    }
}

void wm_cell_rows(wm_thread *self, const wm_columns *columns, const void *const *rows, size_t n_rows,
                  double exponent, void *const *out) {
    const wm_encoding *encoding = &columns->samples->encoding;
    const size_t mark = wm_mark(self);
    wm_note_route(self, "cells/stored rows");
    cell_block block = {columns,
                        rows,
                        wm_new_cells(self, encoding, rows, n_rows),
                        wm_ceil_div(n_rows, WM_CELL),
                        {.exponent = exponent},
                        out};
    wm_parallel_for(self, wm_ceil_div(columns->n, WM_PANEL),
                    encoding->cycles * (double)(n_rows * columns->n) / 2, store_panel, &block);
    wm_release(self, mark);
}

/* Sums ----------------------------------------------------------------------------------------- */

/* Some of the rows of a wm_cell_sums_call, against all of its columns. */
typedef struct {
    const wm_cell_sums_call *call;
    const void *const *rows;
    const double *coef;
    const wm_cell *cells;
    const wm_cutoff *cutoffs;
    size_t n_cells, panels_per_task;
} cell_pass;

/* A power of two that is at least 2^exponent, for a negative exponent. It is much cheaper than exp2(). */
static double power_above(double exponent) {
    const uint64_t bits = (uint64_t)(1023 + (exponent > -1000 ? (int)exponent : -1000)) << 52;
    double power;
    memcpy(&power, &bits, sizeof power);
    return power;
}

static const void **fetch_panel(wm_thread *self, const wm_cell_sums_call *call, size_t first, size_t n) {
    int32_t index[WM_PANEL];
    for (size_t k = 0; k < n; k++) index[k] = call->sample_of[call->columns[first + k]];
    return wm_fetch_rows(self, call->samples, index, 0, n, NULL);
}

static void sum_panel(wm_thread *self, const cell_pass *pass, size_t p) {
    const wm_cell_sums_call *call = pass->call;
    const wm_encoding *encoding = &call->samples->encoding;
    const wm_cells_table *table = wm_cells(self, encoding->precision);
    const size_t first = p * WM_PANEL, width = wm_min(WM_PANEL, call->n_columns - first);
    const bool bounded = call->negligible > 0;
    const wm_kept_panels *kept = call->kept;
    const wm_columns all = {call->samples, .n = call->n_columns, .packed = kept->packed};
    char *box = kept->boxes + p * wm_box_bytes(encoding);
    const void **columns = kept->known ? NULL : fetch_panel(self, call, first, width);
    if (columns && bounded) table->enclose(encoding, columns, width, box);
    if (columns && kept->packed) wm_pack_panel(self, &all, p, columns);

    wm_panel panel = {0}; /* opened when the first cell needs it */
    _Alignas(64) double sums[WM_PANEL] = {0}, skipped[WM_PANEL] = {0};
    double skipped_by_all = 0;
    for (size_t c = 0; c < pass->n_cells; c++) {
        const wm_cell *cell = &pass->cells[c];
        wm_cutoff cutoff = {pass->cutoffs[c].exponent, skipped, pass->cutoffs[c].weight};
        const double exponent = bounded ? table->box_exponent(encoding, box, cell->box) : 0;
        if (exponent <= cutoff.exponent && cutoff.exponent > -INFINITY) {
            skipped_by_all += cutoff.weight * power_above(exponent);
            continue;
        }
        if (!(exponent <= PROMISING_SHARE * cutoff.exponent)) cutoff.exponent = -INFINITY;
        if (!panel.n_columns && kept->packed) panel = wm_packed_panel(&all, p);
        if (!panel.n_columns)
            panel = wm_open_panel(self, call->samples,
                                  columns ? columns : fetch_panel(self, call, first, width), width);
        const wm_sink sink = {.coef = pass->coef + (cell->rows - pass->rows), .sums = sums};
        if (cell->by_masks) wm_panel_values(self, call->samples, &panel, cell->rows, cell->n_rows, sink);
        else if (!table->values(encoding, cell, &panel, &cutoff, &sink))
            wm_note_route(self, "cells/skipped by columns");
    }
    if (skipped_by_all > 0) wm_note_route(self, "cells/skipped by boxes");
    if (!panel.n_columns && skipped_by_all <= UNREPORTED_SHARE * call->negligible) return;
    for (size_t k = 0; k < width; k++) skipped[k] += skipped_by_all;
    call->take(call->context, first, width, sums, skipped);
}

static void sum_panels(wm_thread *self, void *context, size_t task) {
    const cell_pass *pass = context;
    const size_t mark = wm_mark(self), first = task * pass->panels_per_task;
    const size_t end = wm_min(first + pass->panels_per_task, wm_ceil_div(pass->call->n_columns, WM_PANEL));
    for (size_t p = first; p < end; p++) {
        sum_panel(self, pass, p);
        wm_release(self, mark);
    }
}

static void run_pass(wm_thread *self, const wm_cell_sums_call *call, const int32_t *index, const double *coef,
                     size_t n_rows, const int32_t *leaves) {
    const wm_encoding *encoding = &call->samples->encoding;
    const size_t mark = wm_mark(self);
    const void **rows = wm_fetch_rows(self, call->samples, index, 0, n_rows, NULL);
    const cell_list list = cut_into_cells(self, encoding, rows, n_rows, leaves);
    wm_cutoff *cutoffs = WM_ZEROS(self, wm_cutoff, list.n_cells);
    for (size_t c = 0, r = 0; c < list.n_cells; c++) {
        for (const size_t end = r + list.cells[c].n_rows; r < end; r++) cutoffs[c].weight += fabs(coef[r]);
        cutoffs[c].exponent = wm_cutoff_exponent(call->negligible, cutoffs[c].weight);
    }
    const size_t n_panels = wm_ceil_div(call->n_columns, WM_PANEL);
    const double panel_cycles = encoding->cycles * WM_PANEL * (double)(n_rows + 16);
    const size_t per_task = (size_t)(SUM_CYCLES_PER_TASK / panel_cycles) + 1 + n_panels / MOST_SUM_TASKS;
    cell_pass pass = {
        call, rows, coef, list.cells, cutoffs, list.n_cells, wm_min(per_task, MOST_PANELS_PER_TASK)};
    wm_parallel_for(self, wm_ceil_div(n_panels, pass.panels_per_task), panel_cycles * (double)n_panels,
                    sum_panels, &pass);
    call->kept->known = true;
    wm_release(self, mark);
}

double wm_cell_sums(wm_thread *self, const wm_cell_sums_call *given) {
    wm_cell_sums_call call = *given;
    const size_t mark = wm_mark(self), n = call.n_rows;
    wm_note_route(self, "cells/sums");
    const size_t n_boxes = call.kept ? 0 : wm_ceil_div(call.n_columns, WM_PANEL);
    wm_kept_panels own = {.boxes = wm_alloc(self, n_boxes, wm_box_bytes(&call.samples->encoding))};
    if (!call.kept) call.kept = &own;
    const int32_t *leaves = NULL;
    if (call.layout && call.n_columns >= COLUMNS_TO_ARRANGE) {
        double *coef = WM_NEW(self, double, n);
        int32_t *order = wm_arrange(self, call.layout, call.rows, 0, n);
        for (size_t r = 0; r < n; r++) coef[r] = call.coef[order[r]], order[r] = call.rows[order[r]];
        call.rows = order, call.coef = coef, leaves = order + n;
    }
    double unreported = 0;
    for (size_t first = 0, end; first < n; first = end, unreported += UNREPORTED_SHARE * call.negligible) {
        for (end = first; end < n && end - first < ROWS_PER_PASS;) end += leaves ? (size_t)leaves[end] : 1;
        run_pass(self, &call, call.rows + first, call.coef + first, end - first,
                 leaves ? leaves + first : NULL);
    }
    wm_release(self, mark);
    return unreported;
}
