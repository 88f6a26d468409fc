/* Leading singular vectors that are accurate even if the singular values span many orders of magnitude.
 *
 * A Gram matrix squares the singular values, and so blurs those far below the largest. Each round
 * therefore accepts only the vectors that it resolves well. The next round projects them out of the
 * rows and takes the Gram matrix of what is left. Most matrices need one round. */
#include <float.h>

#include "svd/steps.h"

/* A vector whose singular value is r times the round's largest has an error of about DBL_EPSILON / r^2.
 * A round accepts those with r >= RESOLUTION. */
#define RESOLUTION 0x1p-7

/* The rank threshold, relative to the largest singular value s_1. Projecting out a round's vectors leaves
 * an error of up to s_1 DBL_EPSILON / RESOLUTION, times a factor that grows with the number of rows summed.
 * A smaller singular value could be that error alone. */
static double noise_level(size_t height) { return fmax(1e-12, DBL_EPSILON / 16 * (double)height); }

svd_span svd_empty_span(wm_thread *self, size_t count, size_t length) {
    return (svd_span){0, length, WM_ZEROS(self, double, count *length), WM_NEW(self, double, count *length)};
}

bool svd_extend_span(wm_thread *self, const svd_operand *operand, svd_reduction *gram, size_t count,
                     double noise, svd_span *span, double *values) {
    const size_t length = span->length, n_kept = operand->n_kept, n_before = span->n_vectors;
    double *rows = (double *)span->rows, *found = WM_NEW(self, double, (count - n_before) * n_kept);
    const size_t n_found =
        svd_gram_vectors(self, gram, count - n_before, RESOLUTION, noise, values + n_before, found);
    if (!n_found) return false;
    for (size_t i = 0; i < n_found; i++, span->n_vectors++) {
        double *row = rows + span->n_vectors * length;
        for (size_t j = 0; j < n_kept; j++) row[operand->kept[j]] = found[i * n_kept + j];
        if (n_before) svd_symmetric(self)->orthonormalize(self, rows, length, span->n_vectors);
    }
    const svd_view accepted = view_of_doubles(rows, span->n_vectors, length, length);
    svd_blocks(self, WM_FLOAT64)->read(transposed(accepted), (void *)span->columns, span->n_vectors);
    return true;
}

svd_span svd_vectors_above(wm_thread *self, const svd_operand *operand, size_t count, double least,
                           double *values) {
    count = wm_min(count, operand->n_kept);
    svd_span span = svd_empty_span(self, count, operand->view.columns.size);
    const size_t mark = wm_mark(self);
    for (bool grew = true; grew && span.n_vectors < count; wm_release(self, mark)) {
        const double noise = span.n_vectors ? noise_level(operand->view.rows.size) * values[0] : 0;
        svd_reduction gram = svd_gram(self, operand, span.n_vectors ? &span : NULL);
        const double *largest = values + span.n_vectors;
        /* A round that resolves `least` has left no value above it. */
        grew = svd_extend_span(self, operand, &gram, count, fmax(noise, least), &span, values) &&
               least < RESOLUTION * *largest;
    }
    return span;
}

svd_span svd_right_vectors(wm_thread *self, const svd_operand *operand, size_t count, double *values) {
    return svd_vectors_above(self, operand, count, 0, values);
}

/* Rounding to float32 adds to A a matrix E with |E_ij| <= e |A_ij|, for e = 2^-24. A singular value s due
 * to E alone is u'Ev, for its vectors u and v, so s <= e |u|'|A||v| with magnitudes taken entry by entry.
 * The simpler bound e |A|_F suffices for the leading vectors. It is too coarse for the others if A has a fill
 * value or a column of timestamps, which the sharper bound ignores wherever u or v is zero. */
size_t svd_rank_above_float32(wm_thread *self, const svd_operand *operand, const svd_span *span,
                              const double *values) {
    const double rounding = FLT_EPSILON / 2;
    const size_t rank = span->n_vectors;
    size_t n_certain = 0;
    while (n_certain < rank && values[n_certain] > rounding * sqrt((double)operand->n_kept) * values[0])
        n_certain++;
    if (n_certain == rank) return rank;
    wm_note_route(self, "svd rank/float32 rounding");

    const svd_projection_table *projection = svd_projection(self, WM_FLOAT64);
    const size_t width = svd_blocks(self, WM_FLOAT64)->strip, length = span->length, count = rank - n_certain;
    const double *doubtful = (const double *)span->rows + n_certain * length;
    double *magnitudes = WM_NEW(self, double, count *length), *bounds = WM_NEW(self, double, count *width);
    double *excess = WM_ZEROS(self, double, count); /* s (s - e |u|'|A||v|), using s u = Av */
    for (size_t i = 0; i < count * length; i++) magnitudes[i] = fabs(doubtful[i]);
    const size_t mark = wm_mark(self);
    for (size_t top = 0; top < operand->view.rows.size; top += width, wm_release(self, mark)) {
        if (top % (64 * width) == 0) wm_checkpoint(self);
        svd_strip strip =
            projection->read_strip(self, operand->view, top, &(svd_span){count, length, doubtful, NULL});
        double *entries = strip.entries, *sums = strip.coefficients;
        for (size_t i = 0; i < length * width; i++) entries[i] = fabs(entries[i]);
        strip.coefficients = bounds;
        projection->find_coefficients(self, &(svd_span){count, length, magnitudes, NULL}, strip);
        for (size_t i = 0; i < count; i++)
            for (size_t at = i * width; at < i * width + strip.n_samples; at++)
                excess[i] += fabs(sums[at]) * (fabs(sums[at]) - rounding * bounds[at]);
    }
    size_t n_real = 0;
    while (n_real < count && excess[n_real] > 0) n_real++;
    return n_certain + n_real;
}
