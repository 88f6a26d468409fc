/* An active-set descent on the free variables of a working set.
 *
 * With R'R = K + a small ridge on them, the Newton direction that keeps each side's sum is followed
 * by an exact line search. A variable that meets its bound on the way leaves the factor, and the
 * descent goes on with the rest. Bringing variables back in is left to the pair steps. */
#include "kernel/encoding.h"
#include "smo/subproblem.h"
#include "simd/vector.h"

enum {
    MOST_FREE = 1536,    /* the factor and the kernel take 16 bytes for each pair of them */
    FACTOR_ATTEMPTS = 3, /* each with a hundred times the ridge */
};

/* Multiply-adds per cycle in these memory-bound loops. */
static const double RATE = LANES / 2.0;

typedef struct {
    int32_t member;
    int s;
} entry;

typedef struct {
    wm_subproblem *problem;
    size_t n, pitch; /* entries still free, and the length of a matrix row */
    entry *entries;
    double *kernel, *factor, *score, *direction, *work[2];
} descent;

static void subtract_multiple(double *restrict from, double multiple, const double *restrict row, size_t n) {
    for (size_t k = 0; k < n; k++) from[k] -= multiple * row[k];
}

/* The geometric mean of the diagonal, which one outlier's huge value does not carry away. */
static double typical_diagonal(const descent *at) {
    double logarithms = 0, count = 0;
    for (size_t a = 0; a < at->n; a++)
        if (at->kernel[a * at->pitch + a] > 0) logarithms += log(at->kernel[a * at->pitch + a]), count++;
    return count ? exp(logarithms / count) : 0;
}

/* A constant within each side changes nothing along directions that keep the sums, but keeps the
 * sums themselves out of the null space. */
static bool factorise(const descent *at, double ridge) {
    const size_t n = at->n, pitch = at->pitch;
    const double constant = DBL_MIN / DBL_EPSILON + typical_diagonal(at) / (double)n;
    for (size_t a = 0; a < n; a++) {
        double *row = at->factor + a * pitch;
        for (size_t b = a; b < n; b++)
            row[b] = at->kernel[a * pitch + b] + (at->entries[a].s == at->entries[b].s ? constant : 0);
        row[a] *= 1 + ridge;
        size_t k = 0;
        for (; k + 4 <= a; k += 4) {
            const double *above = at->factor + k * pitch;
            const double m0 = above[a], m1 = above[pitch + a], m2 = above[2 * pitch + a],
                         m3 = above[3 * pitch + a];
            for (size_t b = a; b < n; b++)
                row[b] -= (m0 * above[b] + m1 * above[pitch + b]) +
                          (m2 * above[2 * pitch + b] + m3 * above[3 * pitch + b]);
        }
        for (; k < a; k++)
            subtract_multiple(row + a, at->factor[k * pitch + a], at->factor + k * pitch + a, n - a);
        if (!(row[a] > 0)) return false;
        const double scale = 1 / sqrt(row[a]);
        for (size_t b = a; b < n; b++) row[b] *= scale;
    }
    return true;
}

static void solve_transposed(const descent *at, double *x) {
    for (size_t a = 0; a < at->n; a++) {
        const double *row = at->factor + a * at->pitch;
        subtract_multiple(x + a + 1, x[a] /= row[a], row + a + 1, at->n - a - 1);
    }
}

static void remove_side_means(const descent *at, double *x) {
    double sums[2] = {0}, counts[2] = {0};
    for (size_t a = 0; a < at->n; a++) sums[at->entries[a].s] += x[a], counts[at->entries[a].s]++;
    for (size_t a = 0; a < at->n; a++) x[a] -= sums[at->entries[a].s] / counts[at->entries[a].s];
}

/* In the coordinates of R, the direction is the score less its projection on the equalities. */
static void find_direction(const descent *at) {
    const size_t n = at->n;
    double *x = at->direction;
    remove_side_means(at, at->score);
    memcpy(x, at->score, n * sizeof *x);
    solve_transposed(at, x);
    for (int s = 0; s < at->problem->n_sides; s++) {
        double *normal = at->work[s];
        for (size_t a = 0; a < n; a++) normal[a] = at->entries[a].s == s;
        solve_transposed(at, normal);
        if (s > 0) subtract_multiple(normal, v_dot(normal, at->work[0], n), at->work[0], n);
        const double length = sqrt(v_dot(normal, normal, n));
        for (size_t a = 0; a < n && length > 0; a++) normal[a] /= length;
        subtract_multiple(x, v_dot(x, normal, n), normal, n);
    }
    for (size_t a = n; a-- > 0;) {
        const double *row = at->factor + a * at->pitch;
        x[a] = (x[a] - v_dot(row + a + 1, x + a + 1, n - a - 1)) / row[a];
    }
    remove_side_means(at, x);
}

static void close_up(void *array, size_t size, size_t gone, size_t n) {
    memmove((char *)array + gone * size, (char *)array + (gone + 1) * size, (n - gone - 1) * size);
}

/* Deletes a column of R, and rotates the rows below it back into a triangle. */
static void remove_entry(descent *at, size_t gone) {
    const size_t n = at->n--, pitch = at->pitch;
    close_up(at->entries, sizeof(entry), gone, n);
    close_up(at->score, sizeof(double), gone, n);
    close_up(at->kernel, pitch * sizeof(double), gone, n);
    for (size_t a = 0; a < n; a++) {
        if (a + 1 < n) close_up(at->kernel + a * pitch, sizeof(double), gone, n);
        close_up(at->factor + a * pitch, sizeof(double), a > gone ? a - 1 : gone, n);
    }
    for (size_t a = gone; a + 1 < n; a++) {
        double *restrict upper = at->factor + a * pitch, *restrict lower = upper + pitch;
        const double length = sqrt(upper[a] * upper[a] + lower[a] * lower[a]);
        const double cosine = upper[a] / length, sine = lower[a] / length;
        for (size_t b = a; b + 1 < n; b++) {
            const double top = upper[b], bottom = lower[b];
            upper[b] = cosine * top + sine * bottom;
            lower[b] = cosine * bottom - sine * top;
        }
    }
}

/* Takes one step, and returns whether a bound cut it short. */
static bool advance(descent *at) {
    wm_subproblem *problem = at->problem;
    const size_t n = at->n;
    find_direction(at);
    const double *direction = at->direction;
    double *image = at->work[0];
    for (size_t a = 0; a < n; a++) image[a] = v_dot(at->kernel + a * at->pitch, direction, n);
    const double slope = v_dot(at->score, direction, n), curvature = v_dot(image, direction, n);
    if (!(slope > 0) || !isfinite(curvature)) return false;

    /* The ridge bounds how little curvature can be believed, and so how far to go. */
    const double longest = 1e3;
    double step = curvature * longest > slope ? slope / curvature : longest;
    size_t blocker = n;
    for (size_t a = 0; a < n; a++) {
        const wm_variable *variable = &problem->variables[at->entries[a].member];
        const wm_side side = problem->sides[at->entries[a].s];
        const double room =
            direction[a] > 0 ? wm_room_to_rise(variable, side) : wm_room_to_fall(variable, side);
        if (room < step * fabs(direction[a])) step = room / fabs(direction[a]), blocker = a;
    }
    for (size_t a = 0; a < n; a++)
        if (step * direction[a] != 0)
            wm_move(&problem->variables[at->entries[a].member], problem->sides[at->entries[a].s],
                    step * direction[a]);
    subtract_multiple(at->score, step, image, n);
    for (size_t a = n; a-- > 0;)
        if (a == blocker ||
            !wm_is_free(&problem->variables[at->entries[a].member], problem->sides[at->entries[a].s]))
            remove_entry(at, a);
    return blocker < n;
}

static void gather(wm_thread *self, descent *at) {
    wm_subproblem *problem = at->problem;
    const size_t n = at->n, pitch = at->pitch = wm_round_up(n, LANES);
    int32_t *members = WM_NEW(self, int32_t, n);
    for (size_t a = 0; a < n; a++) members[a] = at->entries[a].member;
    problem->fill(self, problem, members, n);
    at->kernel = WM_NEW(self, double, (2 * n + 4) * pitch);
    at->factor = at->kernel + n * pitch;
    at->score = at->factor + n * pitch;
    at->direction = at->score + pitch;
    at->work[0] = at->direction + pitch;
    at->work[1] = at->work[0] + pitch;
    for (size_t a = 0; a < n; a++) {
        const void *row = problem->rows[members[a]];
        for (size_t b = 0; b < n; b++)
            at->kernel[a * pitch + b] = problem->precision == WM_FLOAT32 ? ((const float *)row)[members[b]]
                                                                         : ((const double *)row)[members[b]];
        at->score[a] = problem->residual[members[a]] + wm_rise_offset(&problem->variables[members[a]],
                                                                      problem->sides[at->entries[a].s],
                                                                      problem->epsilon, 0);
    }
}

static bool step_free(wm_thread *self, wm_subproblem *problem, double cycles) {
    const size_t mark = wm_mark(self);
    descent at = {problem, .entries = WM_NEW(self, entry, 2 * problem->n)};
    for (int s = 0; s < problem->n_sides; s++)
        for (size_t i = 0; i < problem->n; i++)
            if (wm_is_free(&problem->variables[i], problem->sides[s]))
                at.entries[at.n++] = (entry){(int32_t)i, s};
    const double n = (double)at.n;
    const bool affordable = at.n > 2 && at.n <= MOST_FREE && n * n * (n / 6 + 30) / RATE <= cycles;
    if (affordable) {
        gather(self, &at);
        double ridge = wm_unit_roundoff(problem->precision) * (16 + 4 * sqrt(n));
        bool going = false;
        for (int attempt = 0; attempt < FACTOR_ATTEMPTS && !going; attempt++, ridge *= 100) {
            wm_checkpoint(self);
            going = factorise(&at, ridge);
        }
        for (; going && at.n > 1 && cycles > 0; cycles -= (double)(at.n * (at.n + 30)) / RATE) {
            wm_checkpoint(self);
            going = advance(&at);
        }
    }
    wm_release(self, mark);
    return affordable;
}

const wm_newton_kernels WM_TABLE(wm_newton) = {step_free};
