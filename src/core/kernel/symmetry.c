/* One pass over a precomputed kernel matrix, which compares each entry with its mirror image. */
#include <math.h>

#include "widemargin/kernel.h"

/* A square block of this size and its transpose fit the first-level cache together. */
enum { SQUARE = 32 };

typedef struct {
    double asymmetry;
    size_t row, column;
} finding;

typedef struct {
    const wm_matrix *matrix;
    const double *roots; /* of the diagonal's absolute values */
    finding *worst;      /* of each band of rows */
} comparison;

static void compare_band(wm_thread *self, void *context, size_t band) {
    const comparison *job = context;
    const wm_matrix matrix = *job->matrix;
    const size_t n = matrix.n_rows, top = band * SQUARE;
    finding worst = {0};
    for (size_t left = top; left < n; left += SQUARE)
        for (size_t i = top; i < wm_min(top + SQUARE, n); i++)
            for (size_t j = left; j < wm_min(left + SQUARE, n); j++) {
                const double upper = wm_element(&matrix, i, j), lower = wm_element(&matrix, j, i);
                const double difference = fabs(upper - lower);
                if (difference <= worst.asymmetry * job->roots[i] * job->roots[j]) continue;
                if (!isfinite(upper) || !isfinite(lower))
                    wm_fail(self, WM_NOT_FINITE, isfinite(upper) ? j : i);
                const double share =
                    difference / fmax(fmax(fabs(upper), fabs(lower)), job->roots[i] * job->roots[j]);
                if (share > worst.asymmetry) worst = (finding){share, i, j};
            }
    job->worst[band] = worst;
}

void wm_measure_asymmetry(wm_thread *self, wm_symmetry_call *call) {
    const size_t n = call->matrix.n_rows, n_bands = wm_ceil_div(n, SQUARE);
    double *roots = WM_NEW(self, double, n);
    for (size_t i = 0; i < n; i++)
        if (!isfinite(roots[i] = sqrt(fabs(wm_element(&call->matrix, i, i)))))
            wm_fail(self, WM_NOT_FINITE, i);
    comparison job = {&call->matrix, roots, WM_NEW(self, finding, n_bands)};
    wm_parallel_for(self, n_bands, 2 * (double)n * (double)n, compare_band, &job);
    finding worst = {0};
    for (size_t band = 0; band < n_bands; band++)
        if (job.worst[band].asymmetry > worst.asymmetry) worst = job.worst[band];
    call->asymmetry = worst.asymmetry;
    call->row = worst.row;
    call->column = worst.column;
}
