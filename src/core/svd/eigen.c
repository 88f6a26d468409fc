/* The largest eigenvalues of a Gram matrix, and their eigenvectors.
 *
 * After some Householder steps, the matrix is a tridiagonal block T, joined by one off-diagonal entry to a
 * block C that is not yet reduced. Let c = |C|_F, and let T+ be T with that entry and the diagonal entry c
 * appended. Each eigenvalue of the matrix above c is at least the matching one of T, and at most that of T+.
 * So the reduction can stop as soon as those bounds agree for the eigenvalues wanted. Unlike the stopping
 * rule of a Krylov method, this cannot miss a repeated eigenvalue. */
#include <float.h>

#include "svd/steps.h"

/* The tolerance for the distance between the two bounds, and for an eigenvector's residual, relative to the
 * largest eigenvalue. It is a few rounding errors. */
#define ROUNDING_LEVEL 0x1p-48

/* Added to the diagonal, relative to its largest entry, so that rounding cannot leave T indefinite. */
#define DEFINITE_SHIFT 0x1p-30

/* Storage for the QR sweeps' rotations is allocated this many bytes at a time. */
enum { POOL_BYTES = 1 << 18 };

/* The total number of Householder steps after which the eigenvalue bounds are next tested. Beyond a third of
 * the order, a test costs more than stopping could save, so the reduction runs to the end. With `vectors` the
 * limit is two thirds, because stopping also saves on the eigenvectors, whose cost grows as n_steps^2. */
static size_t next_check(size_t so_far, size_t order, size_t count, bool vectors) {
    const size_t n_steps = so_far ? so_far + so_far / 3 : 2 * count + 16;
    return 3 * n_steps > (vectors ? 2 : 1) * order ? order : n_steps;
}

/* The largest eigenvalues of the leading order x order block of T, found as the squared singular values of
 * its bidiagonal Cholesky factor. */
static const double *largest_eigenvalues(wm_thread *self, const svd_reduction *gram, size_t order,
                                         size_t count) {
    const size_t lanes = svd_blocks(self, WM_FLOAT64)->lanes;
    double *values = WM_NEW(self, double, wm_round_up(count, lanes));
    double *squares = WM_NEW(self, double, (2 * order + 2) * lanes);
    double largest = sqrt(DBL_MIN), above = 0;
    for (size_t i = 0; i < order; i++) largest = fmax(largest, gram->diagonal[i]);
    const double shift = DEFINITE_SHIFT * largest;
    for (size_t i = 0; i < order; i++) {
        const double pivot = gram->diagonal[i] + shift - above;
        for (size_t lane = 0; lane < lanes; lane++) {
            squares[2 * i * lanes + lane] = above;
            squares[(2 * i + 1) * lanes + lane] = pivot;
        }
        above = gram->off_diagonal[i] * gram->off_diagonal[i] / pivot;
    }
    svd_bisection(self)->largest_values(self, false, squares, order, count, values);
    for (size_t i = 0; i < count; i++) values[i] = values[i] * values[i] - shift;
    return values;
}

/* Whether each pair of bounds is equal to within rounding, or lies below what can be resolved. */
static bool bounds_agree(const double *lower, const double *upper, size_t count, double resolution) {
    const double too_small = resolution * resolution * lower[0];
    for (size_t i = 0; i < count; i++)
        if (upper[i] - lower[i] > ROUNDING_LEVEL * lower[0] && upper[i] >= too_small) return false;
    return true;
}

/* Whether each of T's eigenvalues `lower` either equals the whole matrix's to within rounding, or is
 * certainly too small to be resolved. */
static bool has_converged(wm_thread *self, svd_reduction *gram, const double *lower, size_t count,
                          double resolution) {
    const double rest = svd_symmetric(self)->remaining_norm(gram),
                 too_small = resolution * resolution * lower[0];
    if (rest > fmax(lower[count - 1], too_small)) return false;
    gram->diagonal[gram->n_steps] = rest;
    return bounds_agree(lower, largest_eigenvalues(self, gram, gram->n_steps + 1, count), count, resolution);
}

bool svd_gram_values(wm_thread *self, svd_reduction *gram, size_t count, double resolution, double *values) {
    for (const size_t mark = wm_mark(self);; wm_release(self, mark)) {
        svd_symmetric(self)->advance(self, gram, next_check(gram->n_steps, gram->order, count, false));
        const double *found = largest_eigenvalues(self, gram, gram->n_steps, count);
        if (gram->n_steps < gram->order && !has_converged(self, gram, found, count, resolution)) continue;
        wm_note_route(self,
                      gram->n_steps < gram->order ? "svd reduction/stopped early" : "svd reduction/whole");
        if (resolution > 0 && found[count - 1] < resolution * resolution * found[0]) return false;
        for (size_t i = 0; i < count; i++) values[i] = sqrt(fmax(found[i], 0));
        return true;
    }
}

/* One implicit QR sweep with Wilkinson's shift, over a block of T with no zero off-diagonal entry. It
 * records its rotations in `sweep`. */
static void qr_sweep(double *diagonal, double *off, svd_sweep *sweep) {
    const size_t first = sweep->first, last = sweep->last;
    const double half_difference = (diagonal[last - 1] - diagonal[last]) / 2,
                 coupling = off[last - 1] * off[last - 1];
    const double root = copysign(sqrt(half_difference * half_difference + coupling), half_difference);
    double kept = diagonal[first] - diagonal[last] + coupling / (half_difference + root), bulge = off[first];
    for (size_t i = first; i < last; i++) {
        const double square = kept * kept + bulge * bulge, length = sqrt(square);
        const bool rotates = square >= DBL_MIN;
        const double cosine = rotates ? kept / length : 1, sine = rotates ? bulge / length : 0;
        const double mixed = (diagonal[i + 1] - diagonal[i]) * sine + 2 * cosine * off[i];
        if (i > first) off[i - 1] = length;
        diagonal[i] += sine * mixed;
        diagonal[i + 1] -= sine * mixed;
        kept = off[i] = cosine * mixed - off[i];
        bulge = sine * off[i + 1];
        off[i + 1] *= cosine;
        sweep->rotations[i - first].cosine = cosine;
        sweep->rotations[i - first].sine = sine;
    }
}

/* The QR algorithm. Writes T's eigenvalues to `diagonal`, unsorted, and returns the list of sweeps, last
 * first. Applying the sweeps in reverse to a unit vector gives one eigenvector. So only the wanted ones
 * are computed, and they are orthogonal however close their eigenvalues are. */
static const svd_sweep *diagonalize(wm_thread *self, const svd_reduction *gram, double *diagonal) {
    const size_t order = gram->n_steps;
    double *off = WM_NEW(self, double, order), largest = 0;
    for (size_t i = 0; i < order; i++) largest = fmax(largest, gram->diagonal[i]);
    const double scale = normalizing_scale(largest);
    for (size_t i = 0; i < order; i++) {
        diagonal[i] = scale * gram->diagonal[i];
        off[i] = scale * gram->off_diagonal[i];
    }
    const svd_sweep *previous = NULL;
    char *pool = NULL;
    size_t pool_bytes = 0;
    for (size_t last = order - 1; last > 0;) {
        size_t first = last;
        while (first > 0 && fabs(off[first - 1]) > DBL_EPSILON / 4) first--;
        if (first == last) {
            last--;
            continue;
        }
        const size_t bytes = sizeof *previous + (last - first) * sizeof *previous->rotations;
        if (bytes > pool_bytes) {
            wm_checkpoint(self);
            pool = wm_alloc(self, pool_bytes = POOL_BYTES + bytes, 1);
        }
        svd_sweep *sweep = (svd_sweep *)pool;
        pool += bytes, pool_bytes -= bytes;
        sweep->previous = previous, sweep->first = first, sweep->last = last;
        qr_sweep(diagonal, off, sweep);
        previous = sweep;
    }
    for (size_t i = 0; i < order; i++) diagonal[i] /= scale;
    return previous;
}

typedef struct {
    const svd_reduction *gram;
    const svd_sweep *last_sweep;
    size_t *positions, count, lanes;
    double *vectors, *residuals;
} vectors_job;

static void find_vectors(wm_thread *self, void *context, size_t task) {
    const vectors_job *job = context;
    const size_t first = task * job->lanes;
    double *vectors = job->vectors + first * job->gram->order;
    job->residuals[task] =
        svd_symmetric(self)->eigenvectors(self, job->gram, job->last_sweep, job->positions + first,
                                          wm_min(job->lanes, job->count - first), vectors);
}

size_t svd_gram_vectors(wm_thread *self, svd_reduction *gram, size_t count, double resolution, double noise,
                        double *values, double *vectors) {
    size_t n_steps = 0;
    for (const size_t mark = wm_mark(self);; wm_release(self, mark)) {
        n_steps = next_check(n_steps, gram->order, count, true);
        svd_symmetric(self)->advance(self, gram, n_steps);
        /* svd_gram_values may have taken more steps already. Use only the first n_steps of them, since
         * eigenvectors of a smaller T cost less. */
        svd_reduction head = *gram;
        head.n_steps = n_steps;
        if (n_steps < gram->order) {
            const double *all = largest_eigenvalues(self, gram, gram->n_steps, count);
            if (gram->n_steps < gram->order && !has_converged(self, gram, all, count, resolution)) continue;
            if (n_steps < gram->n_steps &&
                !bounds_agree(largest_eigenvalues(self, gram, n_steps, count), all, count, resolution))
                continue;
        }

        double *eigenvalues = WM_NEW(self, double, n_steps);
        vectors_job job = {.gram = &head,
                           .last_sweep = diagonalize(self, &head, eigenvalues),
                           .vectors = vectors,
                           .lanes = svd_blocks(self, WM_FLOAT64)->lanes};
        job.positions = WM_NEW(self, size_t, count);
        for (; job.count < count; job.count++) {
            size_t best = 0;
            for (size_t i = 1; i < n_steps; i++)
                if (eigenvalues[i] > eigenvalues[best]) best = i;
            const double value = sqrt(fmax(eigenvalues[best], 0));
            if (value <= noise || (job.count > 0 && value < resolution * values[0])) break;
            values[job.count] = value;
            job.positions[job.count] = best;
            eigenvalues[best] = -INFINITY;
        }

        const size_t n_tasks = wm_ceil_div(job.count, job.lanes);
        job.residuals = WM_NEW(self, double, n_tasks);
        wm_parallel_for(self, n_tasks, 6.0 * (double)(n_tasks * n_steps * gram->order), find_vectors, &job);
        bool converged = true;
        for (size_t task = 0; task < n_tasks; task++)
            converged &= job.residuals[task] <= ROUNDING_LEVEL * values[0] * values[0];
        if (converged) return job.count;
    }
}
