/* The largest eigenvalues of a Gram matrix, and their eigenvectors.
 *
 * Householder steps turn the matrix into a tridiagonal T, coupled by one entry to a block C that
 * is still to be reduced. The steps can stop early, with proof. If |C| <= c, each eigenvalue above c
 * lies between that of T and that of T extended by the single diagonal entry c. When the two agree,
 * nothing can be hiding in C, not even a repeated value that a Krylov method would miss. */
#include <float.h>
#include <string.h>

#include "svd/steps.h"

/* Bounds this close, relative to the largest eigenvalue, differ only by rounding. So does a
 * residual this small. */
#define ROUNDING_LEVEL 0x1p-48

/* Added to the diagonal, relative to its largest entry, so that rounding cannot leave T indefinite. */
#define DEFINITE_SHIFT 0x1p-30

/* Bytes of rotations allocated at a time. */
enum { POOL_BYTES = 1 << 18 };

/* The steps to have taken at the next look, given those so far. Once most of the work is done, a
 * look costs more than it can save. That comes later for vectors, whose cost grows as n_steps^2. */
static size_t next_look(size_t so_far, size_t order, size_t count, bool vectors) {
    const size_t n_steps = so_far ? so_far + so_far / 3 : 2 * count + 16;
    return 3 * n_steps > (vectors ? 2 : 1) * order ? order : n_steps;
}

/* T's largest eigenvalues, as the squared singular values of its bidiagonal Cholesky factor. */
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

static bool bounds_agree(const double *lower, const double *upper, size_t count, double resolution) {
    const double too_small = resolution * resolution * lower[0];
    for (size_t i = 0; i < count; i++)
        if (upper[i] - lower[i] > ROUNDING_LEVEL * lower[0] && upper[i] >= too_small) return false;
    return true;
}

/* Whether each of T's eigenvalues is the matrix's own, or else is certainly too small to matter. */
static bool is_settled(wm_thread *self, svd_reduction *gram, const double *lower, size_t count,
                       double resolution) {
    const double rest = svd_symmetric(self)->remaining_norm(gram),
                 too_small = resolution * resolution * lower[0];
    if (rest > fmax(lower[count - 1], too_small)) return false;
    gram->diagonal[gram->n_steps] = rest;
    return bounds_agree(lower, largest_eigenvalues(self, gram, gram->n_steps + 1, count), count, resolution);
}

bool svd_gram_values(wm_thread *self, svd_reduction *gram, size_t count, double resolution, double *values) {
    for (const size_t mark = wm_mark(self);; wm_release(self, mark)) {
        svd_symmetric(self)->advance(self, gram, next_look(gram->n_steps, gram->order, count, false));
        const double *found = largest_eigenvalues(self, gram, gram->n_steps, count);
        if (gram->n_steps < gram->order && !is_settled(self, gram, found, count, resolution)) continue;
        wm_note_route(self,
                      gram->n_steps < gram->order ? "svd reduction/stopped early" : "svd reduction/whole");
        if (resolution > 0 && found[count - 1] < resolution * resolution * found[0]) return false;
        for (size_t i = 0; i < count; i++) values[i] = sqrt(fmax(found[i], 0));
        return true;
    }
}

/* One implicit QR sweep with Wilkinson's shift, over a block with no zero off the diagonal. */
static void qr_sweep(double *diagonal, double *off, svd_sweep *sweep) {
    const size_t first = sweep->first, last = sweep->last;
    const double half_gap = (diagonal[last - 1] - diagonal[last]) / 2,
                 coupling = off[last - 1] * off[last - 1];
    const double root = copysign(sqrt(half_gap * half_gap + coupling), half_gap);
    double kept = diagonal[first] - diagonal[last] + coupling / (half_gap + root), bulge = off[first];
    for (size_t i = first; i < last; i++) {
        const double square = kept * kept + bulge * bulge, length = sqrt(square);
        const bool turns = square >= DBL_MIN;
        const double cosine = turns ? kept / length : 1, sine = turns ? bulge / length : 0;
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

/* Leaves T's eigenvalues in `diagonal`, in no order, and returns the last sweep. Replaying the
 * sweeps backwards gives just the eigenvectors that are wanted, orthogonal however close their
 * eigenvalues are. */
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
        n_steps = next_look(n_steps, gram->order, count, true);
        svd_symmetric(self)->advance(self, gram, n_steps);
        /* The reduction may have gone further, for values. Its first steps give vectors at less cost. */
        svd_reduction head = *gram;
        head.n_steps = n_steps;
        if (n_steps < gram->order) {
            const double *all = largest_eigenvalues(self, gram, gram->n_steps, count);
            if (gram->n_steps < gram->order && !is_settled(self, gram, all, count, resolution)) continue;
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
