/* Newton steps on all free variables of a working set at once: an active-set method.
 *
 * With K the kernel matrix of the free variables and g their pulls (the negative gradient), a step
 * follows the direction d that minimises d'Kd / 2 - g'd while the equality constraints hold: d sums to
 * zero over each constraint's variables. It uses the Cholesky factor R'R = K + D, where D is a small diagonal
 * ridge, and an exact line search. A variable j that reaches a bound stays there, and the steps continue with
 * the rest. Only the pair steps free a variable again.
 *
 * R does not change meanwhile. In the coordinates x = R d, a constraint c'd = 0 says that x is orthogonal to
 * the normal R'^-1 c, and the direction is R'^-1 g with all normals projected out. So holding a variable, by
 * d_j = 0, only adds a normal. That takes less than two triangular solves. */
#include "dense/tables.h"
#include "kernel/rounding.h"
#include "smo/subproblem.h"
#include "simd/vector.h"

enum {
    MOST_FREE = 2048, /* R and the normals take 11 n^2 bytes for n free variables */
    HELD_PART = 3,    /* once 1 / this of the variables are held, the others are factored afresh */
    GATHERED_ROWS = 32,
    FACTOR_ATTEMPTS = 3, /* each with 100 times the ridge of the last */
};

/* The cost model: multiply-adds per processor cycle in these memory-bound loops. */
static const double RATE = LANES / 2.0;

/* The ridge's effect on the pulls is applied to x once it changes the slope by this share. */
static const double NOTICEABLE_RIDGE = 0.02;

/* A free variable, the part of it that moves, and the number of that part's equality constraint. */
typedef struct {
    int32_t member;
    wm_part part;
    int s;
    bool held;
    double pull; /* when R was computed */
} entry;

typedef struct {
    wm_subproblem *problem;
    const wm_cholesky_table *cholesky;
    size_t n, pitch; /* the number of variables in R, and its stride */
    entry *entries;
    double *factor, *ridge, *normals; /* the normals are orthonormal rows */
    size_t n_normals, n_held;
    /* The pulls are R'x + pending, up to multiples of the constraints, where `pending` is the ridge's part of
     * the latest steps. */
    double *x, *pending, *direction, *moved, *work[2];
    double cycles; /* that are left */
} descent;

static wm_variable *variable_at(const descent *at, size_t a) {
    return &at->problem->variables[at->entries[a].member];
}

static double kernel_entry(const descent *at, size_t a, size_t b) {
    return wm_get_real(at->problem->precision, at->problem->rows[at->entries[a].member],
                       (size_t)at->entries[b].member);
}

/* The scale of K: the geometric mean of its diagonal, which one huge outlier barely moves. */
static double typical_diagonal(const descent *at) {
    double logarithms = 0, count = 0;
    for (size_t a = 0; a < at->n; a++)
        if (kernel_entry(at, a, a) > 0) logarithms += log(kernel_entry(at, a, a)), count++;
    return count ? exp(logarithms / count) : 0;
}

typedef struct {
    const descent *at;
    double constant;
} gathering;

static void gather_rows(wm_thread *self, void *context, size_t task) {
    (void)self;
    const gathering *job = context;
    const descent *at = job->at;
    for (size_t a = task * GATHERED_ROWS; a < wm_min((task + 1) * GATHERED_ROWS, at->n); a++) {
        double *row = at->factor + a * at->pitch;
        for (size_t b = a - a % WM_DENSE_PAD; b < at->n; b++)
            row[b] = kernel_entry(at, a, b) + (at->entries[a].s == at->entries[b].s ? job->constant : 0);
        for (size_t b = at->n; b < at->pitch; b++) row[b] = 0;
    }
}

/* Factors K + c sum_s e_s e_s' + D, where e_s marks the variables of equality constraint s. Feasible
 * directions have e_s'd = 0, so the middle term changes no step, but it makes the matrix definite when K
 * is singular only along infeasible directions. D raises each diagonal entry by the share `ridge`. */
static bool factorise(wm_thread *self, const descent *at, double ridge) {
    const size_t n = at->n;
    gathering job = {at, DBL_MIN / DBL_EPSILON + typical_diagonal(at) / (double)n};
    wm_parallel_for(self, wm_ceil_div(n, GATHERED_ROWS), (double)(n * n), gather_rows, &job);
    for (size_t a = 0; a < n; a++) at->ridge[a] = ridge * fabs(at->factor[a * at->pitch + a]);
    return at->cholesky->factor(self, at->factor, n, ridge, 0, at->factor);
}

/* Projects v on the directions that satisfy the equality constraints, and do not move a held variable. */
static void make_feasible_direction(const descent *at, double *v) {
    double sums[2] = {0}, counts[2] = {0};
    for (size_t a = 0; a < at->n; a++)
        if (!at->entries[a].held) sums[at->entries[a].s] += v[a], counts[at->entries[a].s]++;
    const double means[2] = {sums[0] / fmax(counts[0], 1), sums[1] / fmax(counts[1], 1)};
    for (size_t a = 0; a < at->n; a++) v[a] = at->entries[a].held ? 0 : v[a] - means[at->entries[a].s];
}

/* Projects normals [first, n_normals) out of v. A second pass removes the rounding errors of a first that
 * cancelled most of v. Returns the squared length that is left. */
static double project_out(descent *at, size_t first, double *v) {
    double before, after = v_dot(v, v, at->pitch);
    int n_passes = 0;
    do {
        for (const double *normal = at->normals + first * at->pitch;
             normal < at->normals + at->n_normals * at->pitch; normal += at->pitch)
            wm_add_multiple(v, -v_dot(v, normal, at->pitch), normal, at->pitch);
        at->cycles -= (double)(2 * at->n * (at->n_normals - first)) / RATE;
        before = after, after = v_dot(v, v, at->pitch);
    } while (++n_passes < 2 && after < 1e-4 * before);
    return after;
}

/* out = R'^-1 v, for a v that is zero before entry `first`. Destroys v. */
static void to_coordinates(descent *at, double *v, size_t first, double *out) {
    first -= first % WM_DENSE_PAD;
    WM_SET_ZERO(out, at->pitch);
    at->cholesky->solve_lower(at->factor + first * at->pitch + first, at->pitch, at->n - first, v + first,
                              out + first);
    at->cycles -= (double)((at->n - first) * (at->n - first + 30)) / 2 / RATE;
}

/* Adds the constraint c'd = 0, where c is work[0], and is zero before entry `first`. */
static void add_constraint(descent *at, size_t first) {
    double *normal = at->normals + at->n_normals * at->pitch;
    to_coordinates(at, at->work[0], first, normal);
    const double length = sqrt(project_out(at, 0, normal));
    for (size_t a = 0; a < at->n; a++) normal[a] = length > 0 ? normal[a] / length : 0;
    at->n_normals++;
    project_out(at, at->n_normals - 1, at->x);
}

static void apply_pending(descent *at) {
    make_feasible_direction(at, at->pending);
    to_coordinates(at, at->pending, 0, at->work[0]);
    wm_add_multiple(at->x, 1, at->work[0], at->n);
    WM_SET_ZERO(at->pending, at->pitch);
    project_out(at, 0, at->x);
}

/* Takes one step, and returns whether a bound cut it short. */
static bool step_along_direction(descent *at) {
    const size_t n = at->n;
    double *direction = at->direction, *ridge_part = at->work[1];
    at->cholesky->solve_upper(at->factor, at->pitch, n, at->x, direction);
    at->cycles -= (double)(n * (n + 100)) / 2 / RATE;
    make_feasible_direction(at, direction);
    for (size_t a = 0; a < n; a++) ridge_part[a] = at->ridge[a] * direction[a];
    const double squares = v_dot(at->x, at->x, n), slope = squares + v_dot(at->pending, direction, n);
    const double curvature = squares - v_dot(ridge_part, direction, n);
    if (!(slope > 0) || !isfinite(curvature)) return false;

    /* A full Newton step has length 1. The line search asks for far more only if the curvature is far below
     * the ridge, where it is rounding error. So the length is limited to this. */
    const double longest = 1e3;
    double step = curvature * longest > slope ? slope / curvature : longest;
    size_t blocker = n;
    for (size_t a = 0; a < n; a++) {
        const wm_part part = at->entries[a].part;
        const double room = direction[a] > 0 ? wm_room_to_rise(variable_at(at, a), part)
                                             : wm_room_to_fall(variable_at(at, a), part);
        if (room < step * fabs(direction[a])) step = room / fabs(direction[a]), blocker = a;
    }
    for (size_t a = 0; a < n; a++)
        if (step * direction[a] != 0) wm_move(variable_at(at, a), at->entries[a].part, step * direction[a]);
    if (blocker == n) return false;

    /* The pulls fall by step Kd = step (R'x - Dd). */
    wm_add_multiple(at->moved, step, direction, n);
    wm_add_multiple(at->pending, step, ridge_part, n);
    for (size_t a = 0; a < n; a++) at->x[a] *= 1 - step;
    for (size_t a = 0; a < n; a++) {
        entry *each = &at->entries[a];
        if (each->held || (a != blocker && wm_is_free(variable_at(at, a), each->part))) continue;
        each->held = true;
        if (++at->n_held > n / HELD_PART) continue; /* this factor is finished with */
        WM_SET_ZERO(at->work[0], at->pitch);
        at->work[0][a] = 1;
        add_constraint(at, a);
    }
    const bool stale =
        step > 0.5 || fabs(v_dot(at->pending, direction, n)) > NOTICEABLE_RIDGE * v_dot(at->x, at->x, n);
    if (stale) apply_pending(at);
    return true;
}

/* Brings the pulls of the variables that are not held up to date, and drops the others. */
static void drop_held(descent *at) {
    size_t n_kept = 0;
    for (size_t a = 0; a < at->n; a++)
        for (size_t b = 0; b < at->n && !at->entries[a].held; b++)
            at->entries[a].pull -= kernel_entry(at, a, b) * at->moved[b];
    for (size_t a = 0; a < at->n; a++)
        if (!at->entries[a].held) at->entries[n_kept++] = at->entries[a];
    at->n = n_kept;
}

static double factoring_cycles(size_t order) {
    const double n = (double)order;
    return n * n * (n / 12 + 30) / RATE;
}

/* Factors the matrix, and takes steps with that factor. Returns whether to go on with a new one. */
static bool descend_with_one_factor(wm_thread *self, descent *at) {
    const size_t n = at->n, pitch = at->pitch = wm_padded(n);
    at->factor = WM_NEW(self, double, (n + n / HELD_PART + 2) * pitch);
    at->normals = at->factor + n * pitch;
    double *vectors = WM_ZEROS(self, double, 7 * pitch);
    double **users[] = {&at->ridge, &at->x,       &at->pending, &at->direction,
                        &at->moved, &at->work[0], &at->work[1]};
    for (size_t k = 0; k < 7; k++) *users[k] = vectors + k * pitch;
    at->n_normals = at->n_held = 0;

    double ridge = wm_unit_roundoff(at->problem->precision) * (16 + 4 * sqrt((double)n));
    bool going = false;
    for (int attempt = 0; attempt < FACTOR_ATTEMPTS && !going; attempt++, ridge *= 100) {
        wm_checkpoint(self);
        going = factorise(self, at, ridge);
    }
    if (!going) return false;
    for (int s = 0; s < at->problem->n_equalities; s++) {
        for (size_t a = 0; a < n; a++) at->work[0][a] = at->entries[a].s == s;
        add_constraint(at, 0);
    }
    for (size_t a = 0; a < n; a++) at->pending[a] = at->entries[a].pull;
    apply_pending(at);
    while (going && at->n_held <= n / HELD_PART && at->cycles > 0) {
        wm_checkpoint(self);
        going = step_along_direction(at);
    }
    if (!going || (at->cycles -= factoring_cycles(n - at->n_held)) <= 0) return false;
    drop_held(at);
    return at->n > 1;
}

static bool step_free(wm_thread *self, wm_subproblem *problem, double cycles) {
    const size_t mark = wm_mark(self);
    descent at = {problem, wm_cholesky(self), .entries = WM_NEW(self, entry, 2 * problem->n),
                  .cycles = 2 * cycles};
    int32_t *members = WM_NEW(self, int32_t, 2 * problem->n);
    for (int s = 0; s < problem->n_equalities; s++)
        for (int32_t i = 0; (size_t)i < problem->n; i++) {
            const wm_variable *variable = &problem->variables[i];
            if (!wm_is_free(variable, problem->parts[s])) continue;
            const double correction = wm_rise_correction(variable, problem->parts[s], problem->epsilon, 0);
            members[at.n] = i;
            at.entries[at.n++] = (entry){i, problem->parts[s], s, false, problem->residual[i] + correction};
        }
    const bool affordable = at.n > 2 && at.n <= MOST_FREE && factoring_cycles(at.n) <= cycles;
    if (affordable) problem->fill(self, problem, members, at.n);
    const size_t inner = wm_mark(self);
    while (affordable && descend_with_one_factor(self, &at)) wm_release(self, inner);
    wm_release(self, mark);
    return affordable;
}

const wm_newton_table WM_TABLE(wm_newton) = {step_free};
