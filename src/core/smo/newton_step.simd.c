/* Newton steps on all free variables of a working set at once: an active-set method.
 *
 * With K the kernel matrix of the free variables and g their pulls (the negative gradient), a step
 * follows the direction d that minimises d'Kd / 2 - g'd while the equality constraints hold: d sums to
 * zero over each constraint's variables. It uses the Cholesky factor R'R = K + a small ridge, and an exact
 * line search. A variable that reaches a bound is removed from R, and the steps continue with the rest.
 * Only the pair steps free a variable again. */
#include "dense/tables.h"
#include "kernel/rounding.h"
#include "smo/subproblem.h"
#include "simd/vector.h"

enum {
    MOST_FREE = 1536,    /* K and R take 16 n^2 bytes for n free variables */
    FACTOR_ATTEMPTS = 3, /* each with 100 times the ridge of the last */
};

/* The cost model: multiply-adds per processor cycle in these memory-bound loops. */
static const double RATE = LANES / 2.0;

/* A free variable, the part of it that moves, and the number of that part's equality constraint. */
typedef struct {
    wm_variable *variable;
    wm_part part;
    int s;
} entry;

typedef struct {
    wm_subproblem *problem;
    const wm_cholesky_table *cholesky;
    size_t n, pitch; /* the number of variables still free, and the stride of K and R */
    entry *entries;
    double *kernel, *factor, *pull, *direction;
    double *work[4]; /* scratch vectors */
} descent;

/* The scale of K: the geometric mean of its diagonal, which one huge outlier barely moves. */
static double typical_diagonal(const descent *at) {
    double logarithms = 0, count = 0;
    for (size_t a = 0; a < at->n; a++)
        if (at->kernel[a * at->pitch + a] > 0) logarithms += log(at->kernel[a * at->pitch + a]), count++;
    return count ? exp(logarithms / count) : 0;
}

/* Factors K + c sum_s e_s e_s', where e_s marks the variables of equality constraint s. Feasible
 * directions have e_s'd = 0, so the added term changes no step, but it makes the matrix definite when K
 * is singular only along infeasible directions. Each diagonal entry is also raised by the share `ridge`. */
static bool factorise(wm_thread *self, const descent *at, double ridge) {
    const size_t n = at->n, pitch = at->pitch;
    const double constant = DBL_MIN / DBL_EPSILON + typical_diagonal(at) / (double)n;
    for (size_t a = 0; a < n; a++) {
        double *row = at->factor + a * pitch;
        for (size_t b = a - a % WM_DENSE_PAD; b < n; b++)
            row[b] = at->kernel[a * pitch + b] + (at->entries[a].s == at->entries[b].s ? constant : 0);
        for (size_t b = n; b < pitch; b++) row[b] = 0;
    }
    return at->cholesky->factor(self, at->factor, n, ridge, 0, at->factor);
}

/* Projects x on the directions that satisfy the equality constraints. */
static void remove_part_means(const descent *at, double *x) {
    double sums[2] = {0}, counts[2] = {0};
    for (size_t a = 0; a < at->n; a++) sums[at->entries[a].s] += x[a], counts[at->entries[a].s]++;
    for (size_t a = 0; a < at->n; a++) x[a] -= sums[at->entries[a].s] / counts[at->entries[a].s];
}

/* d = R^-1 P R'^-1 g, where P projects out the vectors R'^-1 e_s of the equality constraints. */
static void find_direction(const descent *at) {
    const size_t n = at->n;
    double *x = at->work[2], *given = at->work[3];
    remove_part_means(at, at->pull);
    WM_COPY(given, at->pull, n);
    at->cholesky->solve_lower(at->factor, at->pitch, n, given, x);
    for (int s = 0; s < at->problem->n_equalities; s++) {
        double *normal = at->work[s];
        for (size_t a = 0; a < n; a++) given[a] = at->entries[a].s == s;
        at->cholesky->solve_lower(at->factor, at->pitch, n, given, normal);
        if (s > 0) wm_add_multiple(normal, -v_dot(normal, at->work[0], n), at->work[0], n);
        const double length = sqrt(v_dot(normal, normal, n));
        for (size_t a = 0; a < n && length > 0; a++) normal[a] /= length;
        wm_add_multiple(x, -v_dot(x, normal, n), normal, n);
    }
    at->cholesky->solve_upper(at->factor, at->pitch, n, x, at->direction);
    remove_part_means(at, at->direction);
}

/* Deletes element `gone` from an array of n elements of `size` bytes. */
static void close_up(void *array, size_t size, size_t gone, size_t n) {
    memmove((char *)array + gone * size, (char *)array + (gone + 1) * size, (n - gone - 1) * size);
}

/* Removes a variable that has reached a bound from K, R and the pulls. */
static void remove_entry(descent *at, size_t gone) {
    const size_t n = at->n--, pitch = at->pitch;
    close_up(at->entries, sizeof(entry), gone, n);
    close_up(at->pull, sizeof(double), gone, n);
    close_up(at->kernel, pitch * sizeof(double), gone, n);
    for (size_t a = 0; a + 1 < n; a++) close_up(at->kernel + a * pitch, sizeof(double), gone, n);
    at->cholesky->remove(at->factor, pitch, n, gone);
}

/* Takes one step, and returns whether a bound cut it short. */
static bool step_along_direction(descent *at) {
    const size_t n = at->n;
    find_direction(at);
    const double *direction = at->direction;
    double *image = at->work[0];
    for (size_t a = 0; a < n; a++) image[a] = v_dot(at->kernel + a * at->pitch, direction, n);
    const double slope = v_dot(at->pull, direction, n), curvature = v_dot(image, direction, n);
    if (!(slope > 0) || !isfinite(curvature)) return false;

    /* A full Newton step has length 1. The line search asks for far more only if the curvature is far below
     * the ridge, where it is rounding error. So the length is limited to this. */
    const double longest = 1e3;
    double step = curvature * longest > slope ? slope / curvature : longest;
    size_t blocker = n;
    for (size_t a = 0; a < n; a++) {
        const wm_variable *variable = at->entries[a].variable;
        const wm_part part = at->entries[a].part;
        const double room =
            direction[a] > 0 ? wm_room_to_rise(variable, part) : wm_room_to_fall(variable, part);
        if (room < step * fabs(direction[a])) step = room / fabs(direction[a]), blocker = a;
    }
    for (size_t a = 0; a < n; a++)
        if (step * direction[a] != 0)
            wm_move(at->entries[a].variable, at->entries[a].part, step * direction[a]);
    wm_add_multiple(at->pull, -step, image, n);
    for (size_t a = n; a-- > 0;)
        if (a == blocker || !wm_is_free(at->entries[a].variable, at->entries[a].part)) remove_entry(at, a);
    return blocker < n;
}

/* Copies the free variables' kernel matrix and pulls, as float64. */
static void gather_free(wm_thread *self, descent *at) {
    wm_subproblem *problem = at->problem;
    const size_t n = at->n, pitch = at->pitch = wm_padded(n);
    int32_t *members = WM_NEW(self, int32_t, n);
    for (size_t a = 0; a < n; a++) members[a] = (int32_t)(at->entries[a].variable - problem->variables);
    problem->fill(self, problem, members, n);
    at->kernel = WM_NEW(self, double, 2 * n * pitch);
    at->factor = at->kernel + n * pitch;
    at->pull = WM_ZEROS(self, double, 6 * pitch);
    at->direction = at->pull + pitch;
    for (size_t k = 0; k < 4; k++) at->work[k] = at->direction + (k + 1) * pitch;
    for (size_t a = 0; a < n; a++) {
        const void *row = problem->rows[members[a]];
        for (size_t b = 0; b < n; b++)
            at->kernel[a * pitch + b] = problem->precision == WM_FLOAT32 ? ((const float *)row)[members[b]]
                                                                         : ((const double *)row)[members[b]];
        at->pull[a] = problem->residual[members[a]] +
                      wm_rise_correction(at->entries[a].variable, at->entries[a].part, problem->epsilon, 0);
    }
}

static bool step_free(wm_thread *self, wm_subproblem *problem, double cycles) {
    const size_t mark = wm_mark(self);
    descent at = {problem, wm_cholesky(self), .entries = WM_NEW(self, entry, 2 * problem->n)};
    for (int s = 0; s < problem->n_equalities; s++)
        for (size_t i = 0; i < problem->n; i++)
            if (wm_is_free(&problem->variables[i], problem->parts[s]))
                at.entries[at.n++] = (entry){&problem->variables[i], problem->parts[s], s};
    const double n = (double)at.n;
    const bool affordable = at.n > 2 && at.n <= MOST_FREE && n * n * (n / 6 + 30) / RATE <= cycles;
    if (affordable) {
        gather_free(self, &at);
        double ridge = wm_unit_roundoff(problem->precision) * (16 + 4 * sqrt(n));
        bool going = false;
        for (int attempt = 0; attempt < FACTOR_ATTEMPTS && !going; attempt++, ridge *= 100) {
            wm_checkpoint(self);
            going = factorise(self, &at, ridge);
        }
        for (; going && at.n > 1 && cycles > 0; cycles -= (double)(at.n * (at.n + 30)) / RATE) {
            wm_checkpoint(self);
            going = step_along_direction(&at);
        }
    }
    wm_release(self, mark);
    return affordable;
}

const wm_newton_table WM_TABLE(wm_newton) = {step_free};
