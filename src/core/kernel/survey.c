/* The survey, in two passes over the samples. The first finds their mean and range, and the second their
 * norms and whether they lie on a grid. The rows are cut into chunks whose number depends only on the
 * data, so the sums are the same on any number of threads. */
#include <float.h>
#include <math.h>

#include "dense/dense.h"
#include "kernel/encoding.h"
#include "kernel/panel.h"
#include "kernel/reader.h"
#include "runtime/select.h"

enum {
    MOST_CHUNKS = 16,
    VALUES_PER_CHUNK = 1 << 16,
    MOST_STEPS = WM_HIGHEST_LEVEL,
    /* Rows with fewer features gain no speed from being quantised. */
    LEAST_GRID_FEATURES = 8,
    FEW_VALUES = 16,
    VALUES_PER_CHECKPOINT = 1 << 22,
    /* This many evenly spaced rows serve as a sample of typical rows, which a few outliers cannot distort. */
    SAMPLE_ROWS = 12,
};

/* Rows are mostly zero if at most this share of their values differ from the centre. Skipping the zeros pays
 * from LEAST_MASKED_FEATURES on. It keeps one running sum, so the limit is WM_LONGEST_RUN features. */
static const double MOST_NONZERO_SHARE = 0.4;
enum { LEAST_MASKED_FEATURES = 24 };

/* The typical norm is the mean, but at most this many times the sample's median. */
static const double MOST_MEAN_OVER_MEDIAN = 10;

typedef struct {
    wm_moments moments;
    double weight, *column_sums;
    double largest_norm, norm_sum, grid_error;
    unsigned n_steps; /* the number of steps into which the grid divides the range; 0 for no grid */
} chunk;

typedef struct {
    wm_survey *survey;
    size_t n_chunks;
    bool has_moments; /* the first pass finds the moments, and the second the norms and the grid */
    double pivot, range;
    chunk chunks[MOST_CHUNKS];
} pass;

/* The values that a row stores, without the zeros that a sparse one implies. */
static const double *row_values(wm_thread *self, wm_reader *reader, size_t i, size_t *n) {
    const wm_matrix *matrix = reader->matrix;
    if (i % 256 == 255 || (!matrix->row_start && 256 * matrix->n_columns > VALUES_PER_CHECKPOINT))
        wm_checkpoint(self);
    if (!matrix->row_start) {
        *n = matrix->n_columns;
        return wm_read_row(reader, i);
    }
    const size_t row = wm_row_at(reader, i);
    *n = (size_t)(matrix->row_start[row + 1] - matrix->row_start[row]);
    return (const double *)matrix->data + matrix->row_start[row];
}

/* Sample i of a dense matrix, in place or in `buffer`. */
static const double *lone_row(wm_thread *self, const wm_survey *survey, size_t i, double *buffer) {
    return wm_scan(self)->read(&survey->matrix, survey->order ? (size_t)survey->order[i] : i, buffer);
}

static void add_moments(wm_moments *overall, wm_moments more, double weight) {
    overall->low = wm_lesser(more.low, overall->low);
    overall->high = wm_greater(more.high, overall->high);
    overall->sum += weight * more.sum;
    overall->sum_of_squares += weight * more.sum_of_squares;
}

static void measure_moments(wm_thread *self, const pass *all, chunk *own, size_t i, const double *values,
                            size_t n) {
    const wm_survey *survey = all->survey;
    const double weight = survey->sample_weights ? survey->sample_weights[i] : 1;
    const wm_moments row = wm_scan(self)->moments(values, n, all->pivot, weight, own->column_sums);
    if (!isfinite(row.sum_of_squares) && !wm_all_finite(values, n))
        wm_fail(self, WM_NOT_FINITE, survey->order ? (size_t)survey->order[i] : i);
    add_moments(&own->moments, row, weight);
    own->weight += weight;
}

/* Refines the chunk's grid until this row fits it too, or sets n_steps to 0 if no grid does. Only multiples
 * of the current number of steps are tried, so the earlier rows still fit. */
static void fit_grid(wm_thread *self, const pass *all, chunk *own, const double *values, size_t n) {
    for (unsigned n_steps = own->n_steps; n_steps <= MOST_STEPS; n_steps += own->n_steps) {
        const double step = all->range / n_steps, origin = all->survey->grid_origin,
                     range = all->survey->grid_range, tolerance = wm_grid_tolerance(WM_FLOAT32);
        /* Once one grid has failed, most others do so within the first few values. */
        if (n_steps > own->n_steps && n > FEW_VALUES &&
            wm_scan(self)->grid_error(values, FEW_VALUES, origin, step, range, MOST_STEPS) > tolerance)
            continue;
        const double error = wm_scan(self)->grid_error(values, n, origin, step, range, MOST_STEPS);
        if (error <= tolerance) {
            own->n_steps = n_steps;
            own->grid_error = fmax(own->grid_error, error);
            return;
        }
    }
    own->n_steps = 0;
}

static void measure_chunk(wm_thread *self, void *context, size_t index) {
    pass *all = context;
    const wm_survey *survey = all->survey;
    chunk own = all->chunks[index];
    const size_t first = survey->n * index / all->n_chunks, end = survey->n * (index + 1) / all->n_chunks;
    wm_reader reader = wm_row_finder(&survey->matrix, survey->order, NULL);
    if (!survey->matrix.row_start)
        reader = wm_new_reader(self, &survey->matrix, survey->order, NULL, first, end);
    for (size_t i = first, n; i < end; i++) {
        const double *values = row_values(self, &reader, i, &n);
        if (!all->has_moments) {
            measure_moments(self, all, &own, i, values, n);
            continue;
        }
        const double norm = survey->norms[i] =
            wm_scan(self)->norm(values, survey->centre, n, survey->absolute);
        own.largest_norm = wm_greater(norm, own.largest_norm);
        own.norm_sum += norm;
        if (own.n_steps) fit_grid(self, all, &own, values, n);
    }
    all->chunks[index] = own;
}

/* The least common multiple, or 0 if either is 0 or it is too large. */
static unsigned common_steps(unsigned a, unsigned b) {
    for (unsigned n_steps = a; a && b && n_steps <= MOST_STEPS; n_steps += a)
        if (n_steps % b == 0) return n_steps;
    return 0;
}

static wm_moments gather_moments(const pass *all) {
    wm_survey *survey = all->survey;
    const size_t n_features = survey->matrix.n_columns;
    wm_moments overall = all->chunks[0].moments;
    double weight = all->chunks[0].weight;
    for (size_t p = 1; p < all->n_chunks; p++) {
        add_moments(&overall, all->chunks[p].moments, 1);
        weight += all->chunks[p].weight;
    }
    if (weight == 0) weight = 1; /* no rows */
    const double mean = overall.sum / weight / (double)n_features;
    const double variance = overall.sum_of_squares / weight / (double)n_features - mean * mean;
    survey->mean = all->pivot + mean;
    survey->variance = variance < 0 ? 0 : variance;
    /* If the values differ but their squares underflow, the variance must still not read as zero. */
    if (overall.high > overall.low && overall.sum_of_squares == 0) survey->variance = DBL_TRUE_MIN;
    for (size_t j = 0; survey->centre && j < n_features; j++) {
        double sum = 0;
        for (size_t p = 0; p < all->n_chunks; p++) sum += all->chunks[p].column_sums[j];
        survey->centre[j] = all->pivot + sum / weight;
    }
    return overall;
}

static size_t sample_row(const wm_survey *survey, size_t k) {
    return (2 * k + 1) * survey->n / (2 * SAMPLE_ROWS);
}

/* One huge value, such as a missing-value code, can pull a column's mean so far from the other rows that
 * subtracting the mean destroys their digits. So the SAMPLE_ROWS sampled rows are split into two halves,
 * and each coordinate of the centre is clipped to the range of each half in turn. An outlier widens the
 * range of its own half only, so the other half still clips the centre. */
static void hold_centre(wm_thread *self, wm_survey *survey) {
    const size_t n_features = survey->matrix.n_columns;
    double *buffer = WM_NEW(self, double, n_features), *restrict centre = survey->centre;
    double *restrict low = WM_NEW(self, double, n_features), *restrict high =
                                                                 WM_NEW(self, double, n_features);
    for (size_t half = 0; half < 2; half++) {
        for (size_t j = 0; j < n_features; j++) low[j] = INFINITY, high[j] = -INFINITY;
        for (size_t k = half; k < SAMPLE_ROWS; k += 2) {
            const double *values = lone_row(self, survey, sample_row(survey, k), buffer);
            for (size_t j = 0; j < n_features; j++) {
                low[j] = wm_lesser(values[j], low[j]);
                high[j] = wm_greater(values[j], high[j]);
            }
        }
        for (size_t j = 0; j < n_features; j++) /* a mean that overflowed into NaN becomes `low` */
            centre[j] = wm_lesser(wm_greater(centre[j], low[j]), high[j]);
    }
}

/* Sets `mostly_zero`, and moves the centre if that makes it true. Counts and one-hot codes are mostly zero
 * until they are standardised, and then again once their commonest value is subtracted. If half of a
 * feature's values are alike, their mean square distance from that value is at most twice their variance, so
 * it is nearly as good a centre as the mean. */
static void find_zeros(wm_thread *self, wm_survey *survey) {
    const size_t n_features = survey->matrix.n_columns;
    if (n_features < LEAST_MASKED_FEATURES || n_features > WM_LONGEST_RUN) return;
    double *buffer = WM_NEW(self, double, n_features), *centre = WM_ZEROS(self, double, n_features);
    double *sample = WM_NEW(self, double, SAMPLE_ROWS *n_features);
    for (size_t k = 0; k < SAMPLE_ROWS; k++) {
        const double *values = lone_row(self, survey, sample_row(survey, k), buffer);
        for (size_t j = 0; j < n_features; j++) sample[j * SAMPLE_ROWS + k] = values[j];
    }
    size_t n_nonzero = 0;
    for (size_t j = 0; j < n_features; j++) {
        size_t n_others = 0;
        if (survey->centre) n_others = wm_count_minority(sample + j * SAMPLE_ROWS, SAMPLE_ROWS, centre + j);
        else
            for (size_t k = 0; k < SAMPLE_ROWS; k++) n_others += sample[j * SAMPLE_ROWS + k] != 0;
        if (survey->centre && 2 * n_others >= SAMPLE_ROWS)
            centre[j] = survey->centre[j], n_others = SAMPLE_ROWS;
        n_nonzero += n_others;
    }
    survey->mostly_zero = (double)n_nonzero <= MOST_NONZERO_SHARE * (double)(SAMPLE_ROWS * n_features);
    if (survey->mostly_zero && survey->centre) WM_COPY(survey->centre, centre, n_features);
}

static double median_norm(const wm_survey *survey) {
    double norms[SAMPLE_ROWS];
    for (size_t k = 0; k < SAMPLE_ROWS; k++) norms[k] = survey->norms[sample_row(survey, k)];
    return wm_median_of_few(norms, SAMPLE_ROWS);
}

void wm_survey_rows(wm_thread *self, wm_survey *survey) {
    const wm_matrix *matrix = &survey->matrix;
    const bool dense = !matrix->row_start;
    const size_t n_values = dense ? survey->n * matrix->n_columns : (size_t)matrix->row_start[matrix->n_rows];
    pass all = {.survey = survey, .n_chunks = wm_min(n_values / VALUES_PER_CHUNK + 1, MOST_CHUNKS)};
    const double cycles = (double)n_values + 60.0 * (double)survey->n;

    /* The sums are of value - pivot, where the pivot is one of the values. The variance then does not
     * cancel, however far the data lie from the origin. */
    if (dense && survey->n) all.pivot = *lone_row(self, survey, 0, WM_NEW(self, double, matrix->n_columns));
    for (size_t p = 0; p < all.n_chunks; p++)
        all.chunks[p] =
            (chunk){.moments = {all.pivot, all.pivot, 0, 0},
                    .column_sums = survey->centre ? WM_ZEROS(self, double, matrix->n_columns) : NULL};
    wm_parallel_for(self, all.n_chunks, cycles, measure_chunk, &all);
    const wm_moments overall = gather_moments(&all);
    all.has_moments = true;
    if (survey->centre && survey->n) hold_centre(self, survey);
    survey->mostly_zero = false;
    if (dense && survey->n) find_zeros(self, survey);

    survey->grid_origin = survey->centre ? overall.low : 0;
    all.range = overall.high - survey->grid_origin;
    survey->grid_range = survey->centre ? all.range : 0;
    unsigned n_steps = dense && matrix->n_columns >= LEAST_GRID_FEATURES &&
                       overall.low >= survey->grid_origin && isnormal(all.range * all.range);
    for (size_t p = 0; p < all.n_chunks; p++) all.chunks[p].n_steps = n_steps;
    wm_parallel_for(self, all.n_chunks, cycles, measure_chunk, &all);

    survey->largest_norm = survey->typical_norm = survey->grid_error = 0;
    for (const chunk *each = all.chunks; each < all.chunks + all.n_chunks; each++) {
        survey->largest_norm = fmax(survey->largest_norm, each->largest_norm);
        survey->typical_norm += each->norm_sum / (double)wm_max(survey->n, 1);
        survey->grid_error = fmax(survey->grid_error, each->grid_error);
        n_steps = common_steps(n_steps, each->n_steps);
    }
    survey->smallest_norm = INFINITY;
    for (size_t i = 0; i < survey->n; i++)
        if (survey->norms[i] > 0) survey->smallest_norm = wm_lesser(survey->norms[i], survey->smallest_norm);
    if (survey->n)
        survey->typical_norm = fmin(survey->typical_norm, MOST_MEAN_OVER_MEDIAN * median_norm(survey));
    survey->highest_level = n_steps;
    survey->grid_step = n_steps ? all.range / n_steps : 0;
}
