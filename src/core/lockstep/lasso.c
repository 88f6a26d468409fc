/* The proximal Newton direction for the L1 penalty.
 *
 * Each machine minimises the penalty plus the quadratic model of its loss, over a working set of features:
 * those in use, and those that most want to enter. That is a lasso problem,
 *
 *     minimise over u   |u|_1 - pull.(u - v) + (u - v)' H (u - v) / 2,   where pull = X'b.
 *
 * Coordinate descent solves it on a copy of the free rows by column, which is quick for sparse, well-scaled
 * features. Otherwise H is formed, and sweeps over it alternate with exact solves on the features in use. */
#include "lockstep/newton.h"
#include "lockstep/root.h"
#include "runtime/select.h"

/* A working set admits as many new features as are in use, or this many if that is more. */
#define LEAST_NEWCOMERS 64
/* H is formed only up to MOST_FORMED, and is cheap below FEW_FORMED. */
#define MOST_FORMED 2500
#define FEW_FORMED 400
/* The lasso is solved until its largest violation is a share of the first. The share is smaller near the
 * optimum, where under NEAR_FLIPS of the free rows changed in the last step, and smaller again for a careful
 * step. */
#define LOOSE_VIOLATION 0.05
#define NEAR_VIOLATION 0.003
#define NEAR_FLIPS 0.1
#define TIGHT_VIOLATION 1e-6
#define MOST_SWEEPS 200
#define PLAIN_SWEEPS 4 /* over the columns, before momentum begins */
#define SWEEPS_PER_SOLVE 4

typedef struct {
    size_t count;
    int32_t *features, *places;
    double *start, *weights; /* v and u */
    /* u - v, with the digits that u cannot hold. Beside a timestamp, those still change X'b by over 1. */
    double *changes;
    double *curvatures;      /* the diagonal of H */
    double *pull;            /* minus the gradient of the quadratic model, at v */
    double enough;           /* the violation at which to stop */
    bool is_near;            /* to the optimum: see NEAR_FLIPS */
    wm_gram_terms free_rows; /* with their curvatures as the factors */
} lasso;

/* How far a feature is from its optimality condition. */
static double lasso_violation(double weight, double pull) {
    return weight != 0 ? fabs(pull - copysign(1, weight)) : wm_greater(fabs(pull) - 1, 0);
}

/* The change in one weight that minimises the lasso along it. */
static double best_change(double weight, double pull, double curvature) {
    if (!(curvature > 0)) return -weight;
    if (weight != 0) { /* in this form a weight that keeps its sign loses no digits */
        const double change = (pull - copysign(1, weight)) / curvature;
        if (copysign(1, weight) * (weight + change) > 0) return change;
    }
    const double at_zero = pull + curvature * weight;
    return copysign(wm_greater(fabs(at_zero) - 1, 0), at_zero) / curvature - weight;
}

static void move_weight(lasso *l, size_t j, double change) {
    l->weights[j] += change;
    l->changes[j] = l->weights[j] == 0 ? -l->start[j] : l->changes[j] + change;
}

/* The features that are in use, or want to enter, in some machine of the cohort. */
typedef struct {
    wm_newton_run *run;
    const int32_t *features;
    size_t count;
} shortlist;

static lasso choose_features(wm_thread *self, const shortlist *list, size_t m) {
    const wm_newton_run *run = list->run;
    const wm_cohort *c = run->cohort;
    lasso l = {.places = WM_NEW(self, int32_t, c->width), .features = WM_NEW(self, int32_t, list->count)};
    memset(l.places, -1, c->width * sizeof *l.places);
    size_t n_used = 0;
    for (const int32_t *j = list->features; j < list->features + list->count; j++)
        if (c->weights[(size_t)*j * c->stride + m] != 0) l.places[*j] = 0, n_used++;
    wm_best best = wm_new_best(self, wm_max(n_used, LEAST_NEWCOMERS));
    for (const int32_t *j = list->features; j < list->features + list->count; j++) {
        const double violation = fabs(c->sum[(size_t)*j * c->stride + m]) - 1;
        if (l.places[*j] < 0 && violation > 0) wm_offer(&best, (float)wm_lesser(violation, FLT_MAX), *j);
    }
    wm_trim_best(&best);
    for (size_t r = 0; r < best.n; r++) l.places[wm_best_index(&best, r)] = 0;

    const size_t room = wm_padded(n_used + best.n);
    l.start = WM_ZEROS(self, double, 5 * room), l.weights = l.start + room, l.pull = l.weights + room;
    l.changes = l.pull + room, l.curvatures = l.changes + room;
    for (size_t r = 0; r < list->count; r++) {
        const size_t j = (size_t)list->features[r];
        if (l.places[j] < 0) continue;
        l.features[l.count] = (int32_t)j;
        l.start[l.count] = l.weights[l.count] = c->weights[j * c->stride + m];
        l.pull[l.count] = c->sum[j * c->stride + m];
        l.enough = wm_greater(lasso_violation(l.start[l.count], l.pull[l.count]), l.enough);
        l.places[j] = (int32_t)l.count++;
    }
    l.is_near =
        run->sums[WM_N_FLIPPED * c->n_machines + m] < NEAR_FLIPS * run->sums[WM_N_FREE * c->n_machines + m];
    l.enough = run->is_careful[m] ? TIGHT_VIOLATION * wm_lesser(l.enough, 1)
                                  : (l.is_near ? NEAR_VIOLATION : LOOSE_VIOLATION) * l.enough;
    return l;
}

/* The free rows by column, each times the root of its curvature, so that H = A'A. */
typedef struct {
    size_t *start;
    uint32_t *rows;
    double *values;
} column_copy;

static column_copy copy_columns(wm_thread *self, const lasso *l) {
    const wm_row_source *source = l->free_rows.source;
    const size_t width = source->X->n_columns, n_rows = l->free_rows.count;
    size_t room = 1, n_kept = 0;
    for (size_t r = 0; r < n_rows; r++)
        room += wm_min(wm_longest_row(self, source, (size_t)l->free_rows.chosen[r], 1) + 1, l->count);

    /* The entries are first collected by row. Only the memory that they fill is touched. */
    double *buffer = WM_NEW(self, double, width), *values = WM_NEW(self, double, room);
    int32_t *places = WM_NEW(self, int32_t, room);
    size_t *ends = WM_NEW(self, size_t, n_rows);
    for (size_t r = 0; r < n_rows; r++) {
        const wm_entries row = wm_source_passes(self)->read(source, (size_t)l->free_rows.chosen[r], buffer);
        for (size_t e = 0; e < row.count; e++) {
            values[n_kept] = row.values[e];
            const int32_t place = places[n_kept] = l->places[wm_column(&row, e)];
            n_kept += place >= 0;
        }
        values[n_kept] = source->bias, places[n_kept] = l->places[width];
        ends[r] = n_kept += l->places[width] >= 0;
        if (r % 1024 == 0) wm_checkpoint(self);
    }

    const column_copy A = {WM_ZEROS(self, size_t, l->count + 2), WM_NEW(self, uint32_t, n_kept),
                           WM_NEW(self, double, n_kept)};
    size_t *next = A.start + 1;
    for (size_t e = 0; e < n_kept; e++) next[places[e] + 1]++;
    for (size_t j = 1; j < l->count; j++) next[j] += next[j - 1];
    for (size_t r = 0, e = 0; r < n_rows; r++)
        for (const double root = sqrt(l->free_rows.factors[r]); e < ends[r]; e++) {
            const size_t to = next[places[e]]++;
            A.rows[to] = (uint32_t)r, A.values[to] = root * values[e];
        }
    return A;
}

/* A column's product with a vector, in four independent sums. */
static double column_dot(const column_copy *A, size_t j, const double *vector) {
    double sums[4] = {0};
    size_t e = A->start[j];
    for (; e + 4 <= A->start[j + 1]; e += 4)
        for (size_t q = 0; q < 4; q++) sums[q] += A->values[e + q] * vector[A->rows[e + q]];
    for (; e < A->start[j + 1]; e++) sums[0] += A->values[e] * vector[A->rows[e]];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/* The state of coordinate descent on the columns. One feature, usually the bias, is nearly a combination of
 * all the others, which would make the descent crawl. So this pivot follows each step of another feature at
 * once, as if the columns were centred. */
typedef struct {
    column_copy A;
    double *couplings; /* A_j.A_pivot */
    double *moves;     /* A (u - v), without the pivot's part */
    size_t pivot;
    double pivot_pull;
    double *last_moves, *last_changes; /* after the sweep before */
} column_descent;

static column_descent start_column_descent(wm_thread *self, const lasso *l) {
    column_descent d = {copy_columns(self, l),
                        WM_NEW(self, double, l->count),
                        WM_ZEROS(self, double, l->free_rows.count),
                        0,
                        0,
                        WM_ZEROS(self, double, l->free_rows.count),
                        WM_ZEROS(self, double, l->count)};
    const size_t *start = d.A.start;
    for (size_t j = 0; j < l->count; j++) {
        l->curvatures[j] = wm_squared_norm(self, d.A.values + start[j], start[j + 1] - start[j]);
        if (l->curvatures[j] > l->curvatures[d.pivot]) d.pivot = j;
    }
    for (size_t e = start[d.pivot]; e < start[d.pivot + 1]; e++) d.moves[d.A.rows[e]] = d.A.values[e];
    for (size_t j = 0; j < l->count; j++) d.couplings[j] = column_dot(&d.A, j, d.moves);
    WM_SET_ZERO(d.moves, l->free_rows.count);
    d.pivot_pull = l->pull[d.pivot];
    return d;
}

static void settle_pivot(lasso *l, column_descent *d) {
    const double change = best_change(l->weights[d->pivot], d->pivot_pull, l->curvatures[d->pivot]);
    d->pivot_pull -= change * l->curvatures[d->pivot];
    move_weight(l, d->pivot, change);
}

static void move_column(column_descent *d, size_t j, double change) {
    for (size_t e = d->A.start[j]; e < d->A.start[j + 1]; e++)
        d->moves[d->A.rows[e]] += change * d->A.values[e];
}

/* The lasso's objective, less its value at v. */
static double model_value(wm_thread *self, const lasso *l, const column_descent *d) {
    const double at_pivot = l->changes[d->pivot];
    double value = wm_squared_norm(self, d->moves, l->free_rows.count) / 2 -
                   at_pivot * at_pivot * l->curvatures[d->pivot] / 2;
    for (size_t j = 0; j < l->count; j++)
        value += fabs(l->weights[j]) - fabs(l->start[j]) +
                 (at_pivot * d->couplings[j] - l->pull[j]) * l->changes[j];
    return value;
}

/* Repeats `momentum` times the move since the last call. A weight stops at zero. */
static void add_momentum(lasso *l, column_descent *d, double momentum) {
    for (size_t r = 0; r < l->free_rows.count; r++) {
        const double now = d->moves[r];
        d->moves[r] += momentum * (now - d->last_moves[r]), d->last_moves[r] = now;
    }
    for (size_t j = 0; j < l->count; j++) {
        const double weight = l->weights[j], free_change = momentum * (l->changes[j] - d->last_changes[j]);
        d->last_changes[j] = l->changes[j];
        if (j == d->pivot || free_change == 0) continue;
        const double change =
            weight != 0 && copysign(1, weight) * (weight + free_change) > 0 ? free_change : -weight;
        if (change != free_change) move_column(d, j, change - free_change);
        move_weight(l, j, change);
        d->pivot_pull -= change * d->couplings[j];
    }
    settle_pivot(l, d);
}

/* Moves feature j, and returns its violation before the move. */
static double step_feature(lasso *l, column_descent *d, size_t j) {
    const double weight = l->weights[j], at_pivot = l->weights[d->pivot], coupling = d->couplings[j];
    const double pull = l->pull[j] - column_dot(&d->A, j, d->moves) - l->changes[d->pivot] * coupling;
    const double lean = coupling / l->curvatures[d->pivot];
    double change = best_change(weight, pull, l->curvatures[j] - (1 - 1e-9) * lean * coupling);
    /* The pivot can follow only as long as it keeps its sign. */
    if (!((at_pivot - lean * change) * at_pivot > 0)) change = best_change(weight, pull, l->curvatures[j]);
    if (change != 0) {
        move_weight(l, j, change);
        move_column(d, j, change);
        d->pivot_pull -= change * coupling;
        settle_pivot(l, d);
    }
    return lasso_violation(weight, pull);
}

/* Coordinate descent on the columns, for at most about `cycles`. Returns whether it converged.
 *
 * At a large C there are about as many features in use as free rows, and H is nearly singular. So the sweeps
 * have Nesterov's momentum, which starts afresh whenever the objective rises. */
static bool sweep_columns(wm_thread *self, lasso *l, double cycles, double deadline) {
    const size_t mark = wm_mark(self);
    column_descent d = start_column_descent(self, l);
    uint32_t *order = WM_NEW(self, uint32_t, l->count);
    uint64_t random = l->count;
    const double n_sweeps =
        wm_lesser(cycles / (double)(4 * d.A.start[l->count] + 20 * l->count), MOST_SWEEPS);
    double worst = INFINITY, n_falls = 0, last_value = INFINITY;
    settle_pivot(l, &d);
    for (size_t n_done = 0; worst > l->enough && (double)n_done < n_sweeps && !wm_is_past(deadline);
         n_done++) {
        worst = 0;
        if (n_done + 1 >= PLAIN_SWEEPS) {
            const double value = model_value(self, l, &d);
            n_falls = value < last_value && n_done >= PLAIN_SWEEPS ? n_falls + 1 : 0, last_value = value;
            add_momentum(l, &d, n_falls / (n_falls + 3));
        }
        /* On correlated features, any fixed order is far slower than a new random one for each sweep. */
        wm_random_order(&random, l->count, order);
        for (size_t r = 0; r < l->count; r++)
            if (order[r] != d.pivot) worst = wm_greater(step_feature(l, &d, order[r]), worst);
        wm_checkpoint(self);
    }
    wm_release(self, mark);
    return worst <= l->enough;
}

/* The quadratic model, as H or as its root L, with H = LL'. Row j of either belongs to feature j. */
typedef struct {
    const double *matrix;
    bool is_root;
    double *moves; /* H (u - v), or L'(u - v) */
} lasso_model;

static double pull_of(wm_thread *self, const lasso *l, const lasso_model *model, size_t j) {
    const double *row = model->matrix + j * wm_padded(l->count);
    return l->pull[j] - (model->is_root ? wm_dense(self)->dot(row, model->moves, j + 1) : model->moves[j]);
}

static void move_in_model(lasso *l, const lasso_model *model, size_t j, double change) {
    if (change == 0) return;
    wm_add_multiple(model->moves, change, model->matrix + j * wm_padded(l->count), l->count);
    move_weight(l, j, change);
}

static lasso_model start_model(wm_thread *self, const lasso *l, const double *matrix, bool is_root) {
    const size_t stride = wm_padded(l->count);
    const lasso_model model = {matrix, is_root, wm_new_zeros(self, stride)};
    for (size_t j = 0; j < l->count; j++)
        wm_add_multiple(model.moves, l->changes[j], matrix + j * stride, l->count);
    return model;
}

/* The Cholesky factor of H on the features in `used`. Returns false if there is none. */
static bool factor_support(wm_thread *self, const lasso *l, const lasso_model *model, const size_t *used,
                           size_t order, double *factor) {
    const size_t stride = wm_padded(order), full = wm_padded(l->count);
    double *matrix = wm_new_zeros(self, stride * stride);
    if (model->is_root) {
        double *rows = WM_NEW(self, double, order *full);
        for (size_t a = 0; a < order; a++) WM_COPY(rows + a * full, model->matrix + used[a] * full, full);
        wm_factor_lq(self, rows, order, l->count, matrix, stride);
        wm_root_to_factor(self, matrix, order, factor);
        return true;
    }
    for (size_t a = 0; a < order; a++)
        for (size_t b = a; b < order; b++) matrix[a * stride + b] = model->matrix[used[a] * full + used[b]];
    return wm_factor(self, matrix, order, 0, factor) >= 0;
}

/* Newton steps on the features in use, with their signs fixed. A step stops where a weight reaches zero, and
 * that feature leaves. If H is singular on them, the shift of its factor gives a long step along its null
 * space, and so removes a feature. Returns the largest diagonal entry of H whose pivot is still lost. */
static double solve_on_support(wm_thread *self, lasso *l, const lasso_model *model, double deadline) {
    const size_t mark = wm_mark(self);
    size_t *used = WM_NEW(self, size_t, l->count), order = 0;
    for (size_t j = 0; j < l->count; j++)
        if (l->weights[j] != 0) used[order++] = j;
    const size_t stride = wm_padded(order);
    double *factor = WM_ZEROS(self, double, (stride + 3) * stride), lost = 0;
    double *wanted = factor + stride * stride, *half = wanted + stride, *step = half + stride;
    if (!factor_support(self, l, model, used, order, factor)) order = 0;
    while (order > 0 && !wm_is_past(deadline)) {
        WM_SET_ZERO(wanted, 3 * stride);
        for (size_t a = 0; a < order; a++)
            wanted[a] = pull_of(self, l, model, used[a]) - copysign(1, l->weights[used[a]]);
        wm_cholesky(self)->solve_lower(factor, stride, order, wanted, half);
        wm_cholesky(self)->solve_upper(factor, stride, order, half, step);
        if (!isfinite(wm_squared_norm(self, half, order))) break;
        double length = 1;
        size_t leaving = order;
        for (size_t a = 0; a < order; a++) {
            const double to_zero = -l->weights[used[a]] / step[a];
            if (to_zero >= 0 && to_zero < length) length = to_zero, leaving = a;
        }
        for (size_t a = 0; a < order; a++)
            move_in_model(l, model, used[a], a == leaving ? -l->weights[used[a]] : length * step[a]);
        if (leaving == order) break;
        wm_cholesky(self)->remove(factor, stride, order, leaving);
        memmove(used + leaving, used + leaving + 1, (--order - leaving) * sizeof *used);
        wm_checkpoint(self);
    }
    for (size_t a = 0; a < order; a++) {
        const double pivot = factor[a * (stride + 1)], curvature = l->curvatures[used[a]];
        if (pivot * pivot < WM_LOST_PIVOT * curvature) lost = wm_greater(curvature, lost);
    }
    wm_release(self, mark);
    return lost;
}

/* Returns false, unfinished, if a feature with a curvature above `most_lost` has lost its pivot. */
static bool solve_on_model(wm_thread *self, lasso *l, lasso_model model, double most_lost, double deadline) {
    for (int n_done = 1; n_done <= MOST_SWEEPS && !wm_is_past(deadline); n_done++) {
        double worst = 0;
        for (size_t j = 0; j < l->count; j++) {
            const double pull = pull_of(self, l, &model, j);
            worst = wm_greater(lasso_violation(l->weights[j], pull), worst);
            move_in_model(l, &model, j, best_change(l->weights[j], pull, l->curvatures[j]));
        }
        /* An exact solve always comes first, since a badly scaled feature can hide the others' violations. */
        if (n_done > SWEEPS_PER_SOLVE && worst <= l->enough) break;
        if (n_done % SWEEPS_PER_SOLVE == 0 && solve_on_support(self, l, &model, deadline) > most_lost)
            return false;
        wm_checkpoint(self);
    }
    return true;
}

/* `loss` is the machine's present one. */
static void solve_on_hessian(wm_thread *self, lasso *l, double loss, bool is_closing, double deadline) {
    const size_t stride = wm_padded(l->count);
    double *H = wm_new_zeros(self, wm_gram_size(l->count)), *ridges = WM_NEW(self, double, l->count);
    wm_add_source_gram(self, &l->free_rows, WM_FLOAT64, H);
    for (size_t a = 0; a < l->count; a++)
        for (size_t b = 0; b < a; b++) H[a * stride + b] = H[b * stride + a];
    /* Rounding must not leave H indefinite, or the model would have no minimum. */
    for (size_t j = 0; j < l->count; j++)
        l->curvatures[j] = H[j * stride + j] *= 1 + 4 * DBL_EPSILON * sqrt((double)l->count);
    /* A direction of curvature h has a pull of at most sqrt(2 h loss). Below 1, the penalty outweighs that,
     * and nothing is lost with it. So copies of a feature of ordinary size need no root. */
    const bool may_reflect =
        !is_closing && wm_is_root_affordable(l->free_rows.source, l->count, (double)l->free_rows.count);
    const double most_lost = may_reflect ? 1 / (2 * WM_LOST_PIVOT * loss) : INFINITY;
    if (solve_on_model(self, l, start_model(self, l, H, false), most_lost, deadline)) return;

    wm_note_route(self, "lasso/reflections");
    WM_COPY(l->weights, l->start, l->count);
    WM_SET_ZERO(l->changes, l->count);
    for (size_t j = 0; j < l->count; j++) ridges[j] = WM_ROOT_DAMPING * l->curvatures[j];
    wm_root root = wm_start_root(self, ridges, l->count, l->free_rows.count);
    wm_add_root_terms(self, &root, &l->free_rows);
    solve_on_model(self, l, start_model(self, l, wm_finish_root(self, &root), true), INFINITY, deadline);
}

static void find_machine_direction(wm_thread *self, void *context, size_t m) {
    const shortlist *list = context;
    wm_newton_run *run = list->run;
    const wm_cohort *c = run->cohort;
    run->slope[m] = 0;
    if (!run->is_running[m]) return;
    lasso l = choose_features(self, list, m);
    if (l.count == 0) return;
    ptrdiff_t *chosen = WM_NEW(self, ptrdiff_t, c->source.count + 1);
    double *factors = WM_NEW(self, double, c->source.count + 1);
    const size_t n_free = wm_list_free_rows(run, m, chosen, factors);
    for (size_t r = 0; r < n_free; r++) factors[r] *= run->given[WM_STIFFNESS * c->n_machines + m];
    l.free_rows = (wm_gram_terms){&c->source, chosen, factors, n_free, 1, l.features, l.places, l.count};

    /* The columns get as long as forming and factoring H would take. */
    const wm_matrix *X = c->source.X;
    const bool may_form = l.count <= MOST_FORMED;
    const double forming =
        (double)n_free * wm_gram_cycles(X, l.count, WM_FLOAT64) + 2 * wm_cholesky_cycles(l.count);
    const bool tries_columns =
        !may_form || (X->row_start && c->width > 4 * LEAST_NEWCOMERS && !run->is_careful[m]);
    if (tries_columns) wm_note_route(self, "lasso/columns");
    const bool is_solved =
        tries_columns && sweep_columns(self, &l, may_form ? forming : INFINITY, c->deadline);
    /* Far from the optimum, an inexact direction serves as well as one that takes a large factorisation. */
    if (!is_solved && may_form && (!tries_columns || l.is_near || l.count < FEW_FORMED)) {
        wm_note_route(self, "lasso/hessian");
        solve_on_hessian(self, &l, run->sums[WM_LOSS * c->n_machines + m], run->is_closing[m], c->deadline);
    }
    double slope = 0;
    for (size_t j = 0; j < l.count; j++) {
        const double before = l.start[j], after = l.weights[j], change = l.changes[j];
        run->direction[(size_t)l.features[j] * c->stride + m] = change;
        slope += before * after > 0 ? (copysign(1, before) - l.pull[j]) * change
                                    : fabs(after) - fabs(before) - l.pull[j] * change;
    }
    run->slope[m] = slope;
}

void wm_find_lasso_direction(wm_thread *self, wm_newton_run *run) {
    const wm_cohort *c = run->cohort;
    const double cycles = (double)c->source.count * wm_pass_cycles(c->source.X, 1) + 10 * (double)c->width;
    const size_t mark = wm_mark(self);
    int32_t *features = WM_NEW(self, int32_t, c->width);
    shortlist list = {run, features, 0};
    for (size_t j = 0; j < c->width; j++) {
        int matters = 0;
        for (size_t e = j * c->stride; e < (j + 1) * c->stride; e++)
            matters |= (c->weights[e] != 0) | (fabs(c->sum[e]) > 1), run->direction[e] = 0;
        features[list.count] = (int32_t)j;
        list.count += (size_t)matters;
    }
    wm_parallel_for(self, c->n_machines, cycles * (double)c->n_machines, find_machine_direction, &list);
    wm_release(self, mark);
}
