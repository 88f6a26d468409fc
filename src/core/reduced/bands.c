/* Bands of kernel values. See bands.h. */
#include "reduced/bands.h"

#include "kernel/reader.h"

enum {
    /* A band of 2,000 values a row then takes 384 KB in float32. */
    SHORT_BAND = 2 * WM_BUFFER_ROWS,
    /* A packed basis larger than this does not stay in the second-level cache beside a band. A taller band
     * then reads it less often. */
    CACHED_BASIS_BYTES = 512 << 10,
    TALL_BAND = 4 * WM_BUFFER_ROWS,
    /* Sparse panels are kept if they take at most this. Otherwise a band must repay building them. */
    KEPT_PANEL_BYTES = 96 << 20,
    REBUILDING_BAND = 40 * WM_BUFFER_ROWS,
};

/* An upper bound on the memory of the basis's panels. */
static size_t bytes_of_panels(const wm_samples *basis) {
    const wm_encoding *encoding = &basis->encoding;
    if (!wm_is_sparse(encoding)) return wm_packed_bytes(encoding, basis->n);
    const size_t table_rows = wm_min(WM_PANEL * encoding->depth, encoding->n_features);
    return wm_ceil_div(basis->n, WM_PANEL) * (table_rows * WM_PANEL * wm_real_size(encoding->precision) +
                                              encoding->n_features * sizeof(int32_t));
}

static wm_panel open_basis_panel(wm_thread *self, const wm_bands *bands, size_t first) {
    return wm_open_panel(self, bands->basis, bands->columns + first,
                         wm_min(WM_PANEL, bands->basis->n - first));
}

/* A panel that stays open. A sparse one gets its own copy of the thread's table of features. */
static wm_panel lasting_panel(wm_thread *self, const wm_bands *bands, size_t first) {
    const size_t n_features = bands->basis->encoding.n_features;
    const wm_panel opened = open_basis_panel(self, bands, first);
    wm_panel panel = opened;
    if (opened.table_row_of) {
        panel.table_row_of = WM_NEW(self, int32_t, n_features);
        WM_COPY(panel.table_row_of, opened.table_row_of, n_features);
    }
    wm_close_panel(&opened);
    return panel;
}

wm_bands wm_open_bands(wm_thread *self, const wm_samples *basis, const wm_samples *rows) {
    const bool is_stored = rows->encoding.form == WM_LOOKUP;
    const size_t bytes = is_stored ? 0 : bytes_of_panels(basis), n_panels = wm_ceil_div(basis->n, WM_PANEL);
    wm_bands bands = {basis, rows, .height = bytes > CACHED_BASIS_BYTES ? TALL_BAND : SHORT_BAND,
                      /* The extra values keep the rows from sharing cache sets. */
                      .pitch = n_panels * WM_PANEL + WM_ORDER_MULTIPLE,
                      .row_cycles = 100 + (is_stored ? 1 : basis->encoding.cycles) * (double)basis->n};
    if (is_stored) {
        wm_note_route(self, "band/stored values");
        return bands;
    }
    bands.columns = wm_fetch_rows(self, basis, NULL, 0, basis->n, NULL);
    if (wm_is_sparse(&basis->encoding) && bytes > KEPT_PANEL_BYTES) {
        wm_note_route(self, "band/panels rebuilt");
        bands.height = REBUILDING_BAND;
        return bands;
    }
    wm_note_route(self, "band/panels kept");
    bands.panels = WM_NEW(self, wm_panel, n_panels);
    for (size_t p = 0; p < n_panels; p++) bands.panels[p] = lasting_panel(self, &bands, p * WM_PANEL);
    return bands;
}

void **wm_new_band(wm_thread *self, const wm_bands *bands) {
    const size_t row_bytes = bands->pitch * wm_real_size(bands->basis->encoding.precision);
    const size_t height = wm_min(bands->height, wm_round_up(bands->rows->n, WM_BUFFER_ROWS));
    return wm_row_pointers(self, wm_alloc_zeros(self, height, row_bytes), height, row_bytes);
}

/* Some dense rows as CSR, in scratch memory, for a sparse encoding. */
static wm_samples compress_rows(wm_thread *self, const wm_samples *rows, size_t first, size_t count) {
    const size_t width = rows->matrix.n_columns;
    wm_reader reader = wm_new_reader(self, &rows->matrix, rows->order, NULL, first, first + count);
    double *values = NULL;
    ptrdiff_t *start = WM_ZEROS(self, ptrdiff_t, count + 1);
    int32_t *columns = NULL;
    wm_note_route(self, "band/dense rows compressed");
    /* The first sweep counts the values, and the second copies them. A zero is written too, and then
     * overwritten, which is quicker than a branch. */
    for (int copying = 0; copying < 2; copying++) {
        if (copying) {
            values = WM_NEW(self, double, (size_t)start[count] + 1);
            columns = WM_NEW(self, int32_t, (size_t)start[count] + 1);
        }
        for (size_t i = 0; i < count; i++) {
            const double *dense = wm_read_row(&reader, first + i);
            ptrdiff_t end = start[i];
            for (size_t j = 0; j < width; j++) {
                if (copying) values[end] = dense[j], columns[end] = (int32_t)j;
                end += dense[j] != 0;
            }
            start[i + 1] = end;
        }
    }
    const wm_matrix matrix = {(const char *)values, WM_F64, count, width, .row_start = start,
                              .columns = columns};
    return (wm_samples){rows->encoding, matrix, .n = count};
}

static void copy_band(wm_thread *self, const wm_bands *bands, size_t first, size_t count, void *const *band) {
    const wm_samples *rows = bands->rows;
    wm_reader reader = wm_new_reader(self, &rows->matrix, rows->order, NULL, first, first + count);
    for (size_t i = 0; i < count; i++)
        wm_store_reals(rows->encoding.precision, wm_read_row(&reader, first + i), bands->basis->n, band[i]);
}

static void evaluate_band(wm_thread *self, const wm_bands *bands, size_t first, size_t count,
                          void *const *band) {
    wm_samples rows = *bands->rows;
    if (wm_is_sparse(&rows.encoding) && !rows.matrix.row_start) {
        rows = compress_rows(self, bands->rows, first, count);
        first = 0;
    }
    const void **encoded = wm_fetch_rows(self, &rows, NULL, first, count, NULL);
    for (size_t column = 0; column < bands->basis->n; column += WM_PANEL) {
        const size_t before = wm_mark(self);
        const wm_panel panel =
            bands->panels ? bands->panels[column / WM_PANEL] : open_basis_panel(self, bands, column);
        wm_panel_values(self, bands->basis, &panel, encoded, count,
                        (wm_sink){.rows = band, .offset = column});
        if (!bands->panels) wm_close_panel(&panel);
        wm_release(self, before);
    }
}

void wm_fill_band(wm_thread *self, const wm_bands *bands, size_t first, size_t count, void *const *band) {
    const size_t mark = wm_mark(self);
    (bands->columns ? evaluate_band : copy_band)(self, bands, first, count, band);
    wm_release(self, mark);
    wm_checkpoint(self);
}
