/* The Newton solver's passes over rows: choosing the active ones, moving their dual variables, and
 * keeping X'b and the free rows' Gram matrix up to date from the few rows that change. */
#include "linear/active.h"

#include <float.h>

/* Shrinking: a row is left out of a stage if the distance from its residual to the kink of its loss exceeds
 * REACH times the sum of two changes in the last stage: its own residual's, and the mean over all rows. A
 * wrong guess only costs time, since every row is checked again at the end of the stage. */
#define REACH 2.0
/* Subtracting rows from the Gram matrix leaves their rounding error in it. The matrix is rebuilt once that
 * error is WEAR_LIMIT times the error of a fresh sum, unless it changes the Hessian I + sigma F'F by less
 * than NEGLIGIBLE_WEAR. */
#define WEAR_LIMIT 256
#define NEGLIGIBLE_WEAR 1e-8
/* Likewise, X'b is recomputed once sum |change in b_i| |x_i| over its updates exceeds this many times
 * sum |b_i| |x_i|. A row with a huge value can leave a large error behind even if its b ends up tiny. */
#define TRAFFIC_LIMIT 16

/* The bits of a row's state: its b is free; `gram` includes it; it is listed in `pending`. */
enum { FREE = 1, IN_GRAM = 2, PENDING = 4 };

static void sum_afresh(wm_active *set) {
    const wm_active at = *set;
    size_t count = 0;
    double size = 0;
    for (size_t i = 0; i < at.rows.count; i++) {
        size += fabs(at.dual[i]) * at.norms[i];
        at.list[count] = wm_row_number(&at.rows, i);
        at.ray.trial[count] = at.dual[i];
        count += at.dual[i] != 0;
    }
    const wm_rows support = wm_chosen(&at.rows, at.list, count);
    WM_SET_ZERO(at.sum, wm_padded(at.rows.width));
    wm_accumulate(at.self, &support, at.ray.trial, at.sum);
    set->size = size;
    set->traffic = 0;
}

void wm_active_init(wm_active *set, wm_thread *self, const wm_hinge *problem, double cost, double *dual) {
    const wm_rows *rows = &problem->rows;
    size_t room = wm_padded(rows->count + 1), stride = wm_padded(rows->width);
    double *real = WM_NEW(self, double, 12 * room);
    ptrdiff_t *whole = WM_NEW(self, ptrdiff_t, 4 * room);
    double *sums = wm_new_zeros(self, (problem->max_cg_steps ? 2 : stride + 2) * stride);
    *set = (wm_active){.self = self,
                       .rows = *rows,
                       .dual = dual,
                       .free_intercept = problem->free_intercept,
                       .all = {rows->count, problem->target, problem->lower, problem->upper, dual, cost,
                               problem->epsilon, .descent = real, .residual = real + room,
                               .drift = real + 2 * room},
                       .ray = {.unclipped = real + 3 * room,
                               .change = real + 4 * room,
                               .lower = real + 5 * room,
                               .upper = real + 6 * room,
                               .dual = real + 7 * room,
                               .trial = real + 8 * room,
                               .proximal_centre = real + 9 * room,
                               .dead_start = real + 10 * room},
                       .position = whole,
                       .index = whole + room,
                       .pending = whole + 2 * room,
                       .list = whole + 3 * room,
                       .values = real,
                       .norms = real + 11 * room,
                       .sum = sums,
                       .wear = sums + stride,
                       .gram = sums + 2 * stride,
                       .state = WM_ZEROS(self, unsigned char, room)};
    wm_dots(self, rows, NULL, set->norms);
    for (size_t i = 0; i < rows->count; i++) set->norms[i] = sqrt(set->norms[i]);
    for (size_t i = 0; i < rows->count; i++) {
        double lower = cost * problem->lower[i], upper = cost * problem->upper[i];
        dual[i] = wm_lesser(wm_greater(dual[i], lower), upper);
        if (wm_dual_is_free(dual[i], lower, upper)) {
            set->state[i] = FREE | PENDING;
            set->pending[set->n_pending++] = (ptrdiff_t)i;
        }
        set->all.residual[i] = 0;
    }
    set->n_free = set->n_pending;
    sum_afresh(set);
}

void wm_active_measure(wm_active *set, const double *weights) {
    wm_dots(set->self, &set->rows, weights, set->all.descent);
    wm_linear(set->self)->check_optimality(&set->all);
    if (set->traffic > TRAFFIC_LIMIT * set->size) sum_afresh(set);
    /* The rows are sorted by class, so a plain sum of b cancels badly. Use the compensated one. */
    if (set->free_intercept) set->sum[set->rows.width - 1] = set->all.dual_sum;
}

void wm_active_select(wm_active *set, double sigma, bool everything) {
    const wm_optimality all = set->all;
    const wm_ray ray = set->ray;
    const double reach = everything ? INFINITY : REACH * all.drift_sum / (double)all.count;
    ptrdiff_t *position = set->position;
    size_t count = 0;
    for (size_t i = 0; i < all.count; i++) {
        position[count] = (ptrdiff_t)i;
        count += !(all.descent[i] + REACH * all.drift[i] < -reach);
    }
    /* A free row's descent is never negative, so all of them are among these. */
    for (size_t member = 0; member < count; member++) {
        ptrdiff_t i = position[member];
        set->index[member] = wm_row_number(&set->rows, (size_t)i);
        ray.lower[member] = all.cost * all.lower[i];
        ray.upper[member] = all.cost * all.upper[i];
        ray.dual[member] = ray.proximal_centre[member] = all.dual[i];
        double residual = all.residual[i];
        if (all.epsilon > 0) {
            const double edge = copysign(all.epsilon, all.dual[i] != 0 ? all.dual[i] : residual);
            residual -= edge;
            ray.dead_start[member] = -sigma * (edge + all.epsilon);
        }
        ray.unclipped[member] = all.dual[i] + sigma * residual;
    }
    for (size_t member = count; member < wm_padded(count); member++) {
        ray.lower[member] = ray.upper[member] = ray.unclipped[member] = 0;
        ray.dual[member] = ray.proximal_centre[member] = ray.dead_start[member] = 0;
    }
    WM_SET_ZERO(ray.change, wm_padded(count));
    set->ray.count = count;
    set->ray.dead_width = sigma * (2 * all.epsilon);
}

wm_rows wm_active_free_rows(wm_active *set) {
    const wm_ray *ray = &set->ray;
    size_t count = 0;
    for (size_t member = 0; member < ray->count; member++) {
        double dual = ray->dual[member];
        set->list[count] = set->index[member];
        set->values[count] = ray->unclipped[member] - dual;
        count += wm_dual_is_free(dual, ray->lower[member], ray->upper[member]);
    }
    return wm_chosen(&set->rows, set->list, count);
}

size_t wm_active_move(wm_active *set, double step) {
    const size_t count = wm_linear(set->self)->advance(&set->ray, step, set->list);
    const wm_active at = *set;
    double traffic = 0, growth = 0;
    size_t changes = 0, n_pending = at.n_pending, n_free = at.n_free;
    for (size_t i = 0; i < count; i++) {
        const ptrdiff_t member = at.list[i], position = at.position[member];
        const double before = at.ray.dual[member], after = at.ray.trial[member];
        const unsigned state = at.state[position], was_free = state & FREE;
        const unsigned is_free = wm_dual_is_free(after, at.ray.lower[member], at.ray.upper[member]);
        const unsigned flipped = is_free ^ was_free;
        at.pending[n_pending] = position;
        n_pending += flipped & !(state & PENDING);
        at.state[position] = (unsigned char)((state ^ flipped) | flipped * PENDING);
        n_free = n_free + is_free - was_free;
        changes += !(was_free & is_free & ((before > 0) == (after > 0)));
        at.list[i] = at.index[member];
        at.values[i] = after - before;
        at.ray.dual[member] = after;
        traffic += fabs(after - before) * at.norms[position];
        growth += (fabs(after) - fabs(before)) * at.norms[position];
    }
    set->traffic += traffic;
    set->size += growth;
    set->n_pending = n_pending;
    set->n_free = n_free;
    const wm_rows moved = wm_chosen(&set->rows, set->list, count);
    wm_accumulate(set->self, &moved, set->values, set->sum);
    return changes;
}

void wm_active_update_gram(wm_active *set, double sigma) {
    /* Rows to add fill the list from its front, and rows to remove from its back. */
    const wm_active at = *set;
    const size_t last = at.rows.count, stride = wm_padded(at.rows.width);
    size_t n_freed = 0, n_bound = 0;
    for (size_t i = 0; i < at.n_pending; i++) {
        const ptrdiff_t position = at.pending[i];
        const unsigned state = at.state[position] & (FREE | IN_GRAM);
        at.list[n_freed] = at.list[last - n_bound] = wm_row_number(&at.rows, (size_t)position);
        n_freed += state == FREE;
        n_bound += state == IN_GRAM;
        at.state[position] = (state & FREE) * (FREE | IN_GRAM);
    }
    set->n_pending = 0;
    bool rebuild = n_freed + n_bound > at.n_free;
    if (!rebuild) {
        const wm_rows freed = wm_chosen(&at.rows, at.list, n_freed);
        const wm_rows bound = wm_chosen(&at.rows, at.list + last + 1 - n_bound, n_bound);
        wm_add_gram(at.self, &freed, NULL, 1, at.gram);
        for (size_t j = 0; n_bound > 0 && j < at.rows.width; j++) at.wear[j] += at.gram[j * stride + j];
        wm_add_gram(at.self, &bound, NULL, -1, at.gram);
        const double negligible = NEGLIGIBLE_WEAR / (DBL_EPSILON * sigma);
        for (size_t j = 0; j < at.rows.width; j++)
            rebuild |= at.wear[j] > WEAR_LIMIT * at.gram[j * stride + j] + negligible;
    }
    if (rebuild) {
        const wm_rows free_rows = wm_active_free_rows(set);
        WM_SET_ZERO(at.wear, stride);
        WM_SET_ZERO(at.gram, stride * stride);
        wm_add_gram(at.self, &free_rows, NULL, 1, at.gram);
    }
}

void wm_active_undo(wm_active *set) {
    WM_COPY(set->ray.trial, set->ray.proximal_centre, wm_padded(set->ray.count));
    wm_active_move(set, 0);
}

void wm_active_commit(wm_active *set) {
    for (size_t member = 0; member < set->ray.count; member++)
        set->dual[set->position[member]] = set->ray.dual[member];
}
