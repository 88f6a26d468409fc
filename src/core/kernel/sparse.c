/* Sparse rows. See sparse.h.
 *
 * A squared distance is quickest as |x|^2 + |z|^2 - 2 x.z, since the product touches only the values that
 * x stores. But that cancels when both rows are far from the origin and near each other. Dense rows are
 * centred or subtracted to avoid this, but either would make sparse rows dense. So WM_SPARSE_DIFFERENCE
 * subtracts only the few columns that are large in many rows, and uses the formula for the rest. Pairs
 * that could still have cancelled are then recomputed by merging their two rows. The cost stays
 * proportional to the number of stored values. The other metrics are treated alike, with their own norm
 * and overlap (kinds.h) in place of |x|^2 and x.z. */
#include "kernel/sparse.h"

#include <string.h>

#include "kernel/rounding.h"

/* exp(-t) is zero in float64 from here on. */
static const double VANISHING_EXPONENT = 746;
/* The formula's error is less than this share of |x|^2 + |z|^2, even for rows of millions of values. */
static const double CANCELLATION = 0x1p-30;

void wm_encode_sparse(const wm_encoding *encoding, const wm_matrix *matrix, size_t row,
                      wm_encoded_sparse *out) {
    const ptrdiff_t start = matrix->row_start[row];
    *out = (wm_encoded_sparse){.columns = matrix->columns + start,
                               .values = (const double *)matrix->data + start,
                               .n = (size_t)(matrix->row_start[row + 1] - start)};
    if (encoding->form != WM_SPARSE_DIFFERENCE) return;
    memset(out->subtracted, 0, encoding->n_subtracted * sizeof(double));
    for (size_t k = 0, h = 0; k < out->n; k++) {
        while (h < encoding->n_subtracted && encoding->subtracted[h] < out->columns[k]) h++;
        if (h < encoding->n_subtracted && encoding->subtracted[h] == out->columns[k])
            out->subtracted[h] = out->values[k];
        else out->norm += wm_metric_term(&encoding->kernel, out->values[k], 0);
    }
}

/* Moves the features in encoding->subtracted from the panel's table to panel->subtracted, so that the dot
 * products leave them out. Also fills in panel->norms. */
static void set_subtracted_apart(wm_thread *self, const wm_encoding *encoding, wm_panel *panel,
                                 double *table) {
    double *apart = WM_ZEROS(self, double, (1 + encoding->n_subtracted) * WM_PANEL);
    for (size_t c = 0; c < panel->n_columns; c++)
        apart[c] = ((const wm_encoded_sparse *)panel->columns[c])->norm;
    for (size_t h = 0; h < encoding->n_subtracted; h++) {
        double *table_row = table + (size_t)panel->table_row_of[encoding->subtracted[h]] * panel->pitch;
        WM_COPY(apart + (1 + h) * WM_PANEL, table_row, panel->pitch);
        WM_SET_ZERO(table_row, panel->pitch);
    }
    panel->norms = apart;
    panel->subtracted = apart + WM_PANEL;
}

void wm_scatter_panel(wm_thread *self, const wm_encoding *encoding, wm_panel *panel) {
    const void *const *columns = panel->columns;
    size_t n_stored = 0;
    for (size_t c = 0; c < panel->n_columns; c++) n_stored += ((const wm_encoded_sparse *)columns[c])->n;
    const size_t lanes = wm_panels(self, encoding->precision)->lanes;
    const size_t pitch = panel->pitch = panel->n_columns <= lanes ? lanes : WM_PANEL;
    const size_t table_row_bytes = pitch * wm_real_size(encoding->precision);
    /* The size is rounded up so that the next panel can reuse this scratch block. */
    char *table =
        wm_alloc(self, wm_round_up(wm_min(n_stored, encoding->n_features) + 1, 4096), table_row_bytes);
    int32_t *table_row_of = wm_blank_table(self, encoding->n_features * sizeof *table_row_of),
            n_table_rows = 1;
    for (size_t c = 0; c < panel->n_columns; c++) {
        const wm_encoded_sparse *column = columns[c];
        for (size_t k = 0; k < column->n; k++) {
            const int32_t table_row = table_row_of[column->columns[k]];
            table_row_of[column->columns[k]] = table_row ? table_row : n_table_rows;
            n_table_rows += !table_row;
        }
    }
    memset(table, 0, (size_t)n_table_rows * table_row_bytes);
    for (size_t c = 0; c < panel->n_columns; c++) {
        const wm_encoded_sparse *column = columns[c];
        for (size_t k = 0; k < column->n; k++) {
            const size_t at = (size_t)table_row_of[column->columns[k]] * pitch + c;
            wm_set_real(encoding->precision, table, at, column->values[k] * column->factor);
        }
    }
    panel->words = table;
    panel->table_row_of = table_row_of;
    if (encoding->form == WM_SPARSE_DIFFERENCE) set_subtracted_apart(self, encoding, panel, (double *)table);
}

static double merged_distance(const wm_kernel *kernel, const wm_encoded_sparse *x,
                              const wm_encoded_sparse *z) {
    double sum = 0;
    for (size_t i = 0, j = 0; i < x->n || j < z->n;) {
        const int32_t in_x = i < x->n ? x->columns[i] : INT32_MAX,
                      in_z = j < z->n ? z->columns[j] : INT32_MAX;
        sum += wm_metric_term(kernel, in_x <= in_z ? x->values[i++] : 0, in_z <= in_x ? z->values[j++] : 0);
    }
    return sum;
}

void wm_repair_distances(wm_thread *self, const wm_encoding *encoding, const void *const *rows, size_t n_rows,
                         const wm_panel *panel, double *buffer) {
    const double long_norm = WM_MOST_EXPONENT / encoding->kernel.gamma;
    const double vanishing = VANISHING_EXPONENT / encoding->kernel.gamma;
    for (size_t r = 0; r < n_rows; r++, buffer += WM_PANEL) {
        const wm_encoded_sparse *row = rows[r];
        if (row->norm < long_norm) continue;
        for (size_t c = 0; c < panel->n_columns; c++) {
            if (panel->norms[c] < long_norm ||
                buffer[c] - CANCELLATION * (row->norm + panel->norms[c]) > vanishing)
                continue;
            wm_note_route(self, "sparse distance/merged");
            buffer[c] = merged_distance(&encoding->kernel, row, panel->columns[c]);
        }
    }
}
