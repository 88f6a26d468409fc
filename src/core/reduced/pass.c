/* Passes over the rows: scores, the sums of a squared loss, kernel values and nearest basis vectors.
 *
 * Each kernel value is computed once and read twice, while its band is in cache: for the row's score, and
 * then for the gradient, which needs that score. The rows are cut into parts by their number alone, and the
 * parts' sums are added in order, so no result depends on the number of threads. */
#include "dense/dense.h"
#include "reduced/bands.h"

enum {
    /* A part repays clearing its band and its sums if it has this many bands. */
    BANDS_PER_PART = 8,
    MOST_PASS_PARTS = 256,
    /* All the parts' sums together take at most this many doubles, unless that leaves fewer parts than
     * LEAST_PASS_PARTS. */
    PART_SUM_VALUES = 1 << 21,
    LEAST_PASS_PARTS = 16,
};

typedef struct {
    wm_bands bands;
    size_t part_rows;
    const wm_pass_call *call;
    void **coef;  /* each machine's, in the band's precision and padded with zeros */
    double *sums; /* for each part, machine and side: `pitch` values, of which the last are the totals */
    const wm_comparison_call *comparison;
} pass_job;

/* Sets part_rows, and returns the number of parts. */
static size_t cut_into_parts(pass_job *job, size_t most_parts) {
    const size_t height = job->bands.height, n_bands = wm_ceil_div(job->bands.rows->n, height);
    const bool rebuilds_panels = job->bands.columns && !job->bands.panels;
    job->part_rows = height * wm_max(wm_ceil_div(n_bands, most_parts), rebuilds_panels ? 1 : BANDS_PER_PART);
    return wm_ceil_div(job->bands.rows->n, job->part_rows);
}

static double residual_of(const wm_pass_call *call, double target, double score) {
    const double error = target - score;
    if (call->hinge) return error * target < 0 ? 0 : error;
    return fabs(error) <= call->epsilon ? 0 : error - copysign(call->epsilon, error);
}

/* Adds some rows of a band to one machine's sums. `scores` is that machine's column of their scores. */
static void add_to_machine(wm_thread *self, const pass_job *job, size_t machine, size_t first, size_t count,
                           void *const *band, const double *scores, double *sums) {
    const wm_pass_call *call = job->call;
    const size_t pitch = job->bands.pitch;
    const void *rows[2][2 * WM_BUFFER_ROWS];
    double sizes[2][2 * WM_BUFFER_ROWS];
    size_t n_rows[2] = {0};
    for (size_t i = 0; i < count; i++) {
        const double cost = wm_element(&call->costs, first + i, machine);
        const double residual = residual_of(call, wm_element(&call->targets, first + i, machine),
                                            scores[i * call->n_machines] + call->intercept[machine]);
        if (residual == 0 || cost == 0) continue;
        const size_t side = residual < 0;
        double *totals = sums + (side + 1) * pitch - WM_N_TOTALS;
        rows[side][n_rows[side]] = band[i];
        totals[WM_TOTAL_COEF] += sizes[side][n_rows[side]++] = 2 * cost * fabs(residual);
        totals[WM_TOTAL_LOSS] += cost * residual * residual;
        totals[WM_TOTAL_ROWS]++;
        totals[WM_TOTAL_COST] += cost;
    }
    for (size_t side = 0; side < 2; side++)
        if (n_rows[side])
            wm_panels(self, call->basis.encoding.precision)
                ->accumulate(rows[side], 0, sizes[side], n_rows[side], call->basis.n, sums + side * pitch);
}

static void pass_part(wm_thread *self, void *context, size_t part) {
    const pass_job *job = context;
    const wm_pass_call *call = job->call;
    const size_t n_machines = call->n_machines, height = job->bands.height, n_sums = 2 * job->bands.pitch;
    const size_t end = wm_min((part + 1) * job->part_rows, call->rows.n);
    void **band = wm_new_band(self, &job->bands);
    double *scores = WM_NEW(self, double, height *n_machines);
    double *sums =
        job->sums ? wm_clear(self, job->sums + part * n_machines * n_sums, n_machines * n_sums) : NULL;
    for (size_t first = part * job->part_rows; first < end; first += height) {
        const size_t count = wm_min(height, end - first);
        wm_fill_band(self, &job->bands, first, count, band);
        wm_band_routines(self, call->basis.encoding.precision)
            ->dots((const void *const *)band, count, (const void *const *)job->coef, n_machines,
                   call->basis.n, scores);
        for (size_t k = 0; !sums && k < count * n_machines; k++)
            call->scores[first * n_machines + k] = scores[k] + call->intercept[k % n_machines];
        for (size_t top = 0; sums && top < count; top += 2 * WM_BUFFER_ROWS)
            for (size_t m = 0; m < n_machines; m++)
                add_to_machine(self, job, m, first + top, wm_min(2 * WM_BUFFER_ROWS, count - top), band + top,
                               scores + top * n_machines + m, sums + m * n_sums);
    }
}

void wm_run_pass(wm_thread *self, const wm_pass_call *call) {
    const wm_precision precision = call->basis.encoding.precision;
    const size_t n_basis = call->basis.n, n_machines = call->n_machines;
    pass_job job = {wm_open_bands(self, &call->basis, &call->rows), .call = call};
    const size_t pitch = job.bands.pitch, row_bytes = pitch * wm_real_size(precision);
    job.coef = wm_row_pointers(self, wm_alloc_zeros(self, n_machines, row_bytes), n_machines, row_bytes);
    for (size_t m = 0; m < n_machines; m++)
        wm_store_reals(precision, call->coef + m * n_basis, n_basis, job.coef[m]);

    const size_t n_sums = 2 * n_machines * pitch;
    const size_t n_parts =
        cut_into_parts(&job, wm_min(wm_max(PART_SUM_VALUES / n_sums, LEAST_PASS_PARTS), MOST_PASS_PARTS));
    if (!call->scores) job.sums = WM_NEW(self, double, n_parts *n_sums);
    const double row_cycles = job.bands.row_cycles + (double)(n_machines * (20 + n_basis / 8));
    wm_parallel_for(self, n_parts, row_cycles * (double)call->rows.n, pass_part, &job);
    if (call->scores) return;

    WM_SET_ZERO(call->sums, 2 * n_machines * (n_basis + WM_N_TOTALS));
    for (size_t k = 0; k < n_parts * 2 * n_machines; k++) {
        double *total = call->sums + k % (2 * n_machines) * (n_basis + WM_N_TOTALS);
        wm_add_multiple(total, 1, job.sums + k * pitch, n_basis);
        wm_add_multiple(total + n_basis, 1, job.sums + (k + 1) * pitch - WM_N_TOTALS, WM_N_TOTALS);
    }
}

static void compare_part(wm_thread *self, void *context, size_t part) {
    const pass_job *job = context;
    const wm_comparison_call *call = job->comparison;
    const wm_bands *bands = &job->bands;
    const wm_band_routines_table *routines = wm_band_routines(self, bands->basis->encoding.precision);
    const size_t end = wm_min((part + 1) * job->part_rows, bands->rows->n);
    void **band = wm_new_band(self, bands);
    for (size_t first = part * job->part_rows; first < end; first += bands->height) {
        const size_t count = wm_min(bands->height, end - first);
        wm_fill_band(self, bands, first, count, band);
        for (size_t i = 0, n = call->basis.n; i < count; i++)
            if (call->values) WM_COPY(call->values + (first + i) * n, band[i], n);
            else call->nearest[first + i] = routines->largest(band[i], n);
    }
}

void wm_compare_with_basis(wm_thread *self, const wm_comparison_call *call) {
    pass_job job = {wm_open_bands(self, &call->basis, &call->rows), .comparison = call};
    const size_t n_parts = cut_into_parts(&job, MOST_PASS_PARTS);
    wm_parallel_for(self, n_parts, job.bands.row_cycles * (double)call->rows.n, compare_part, &job);
}
