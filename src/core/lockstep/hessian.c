/* The Hessians of Newton's method, as Cholesky factors.
 *
 * A factor is only ever a preconditioner, so it may be stale or inaccurate without harm to the result. Each
 * machine keeps the Gram matrix of its free rows, and updates it from the rows that enter and leave. That is
 * done in float32 for as long as the factor's pivots show that float32 resolves the matrix. */
#include "lockstep/newton.h"
#include "lockstep/root.h"

/* A cohort's Hessians may take two bytes per stored value of X, or this many if that is more. */
#define LEAST_BUDGET (128 << 20)
/* Coupled machines have one Hessian for all classes up to this order, and above it a block for each. */
#define MOST_JOINT_ORDER 1600
/* A step by conjugate gradients is assumed to take at least this many passes over the free rows. */
#define USUAL_PASSES 12
/* A factor is accurate if every squared pivot is at least this share of its diagonal entry. */
#define FLOAT32_PIVOT 2e-5
#define FLOAT64_PIVOT 1e-11
/* This share of the diagonal is added to it, so that no pivot is mere rounding. */
#define DAMPING (16 * DBL_EPSILON)
/* If the penalty's curvature is below LOST_PENALTY of a typical entry's, a step in a direction that no free
 * row resists would be too long for float64. STAND_IN_RIDGE of the Gram matrix's diagonal then takes its
 * place. */
#define LOST_PENALTY 1e-25
#define STAND_IN_RIDGE 1e-10
/* Up to this order, reflections cost too little to be worth avoiding. */
#define CHEAP_ROOT_ORDER 128
/* float32 is not worth trying on a smaller order. */
#define LEAST_FLOAT32_ORDER 24
/* Subtracting rows leaves their rounding in the Gram matrix. It is rebuilt once a diagonal entry has been
 * this many times its present size, in total. */
#define MOST_WEAR 200

double wm_hessian_budget(const wm_matrix *X) {
    return wm_greater(2 * wm_values_per_row(X) * (double)X->n_rows, LEAST_BUDGET);
}

static bool is_joint(const wm_newton_run *run) { return run->n_hessians < run->cohort->n_machines; }

void wm_allocate_hessians(wm_thread *self, wm_newton_run *run) {
    const wm_cohort *c = run->cohort;
    const bool joint = c->objective.is_coupled && c->n_machines * c->width <= MOST_JOINT_ORDER;
    run->n_hessians = joint ? 1 : c->n_machines;
    run->hessians = WM_ZEROS(self, wm_hessian, run->n_hessians);
    for (wm_hessian *h = run->hessians; h < run->hessians + run->n_hessians; h++) {
        h->order = joint ? c->n_machines * c->width : c->width;
        /* Nothing is written until it is needed: conjugate gradients may never ask for a factor. */
        h->gram = WM_NEW(self, double, 2 * wm_gram_size(h->order));
        h->factor = h->gram + wm_gram_size(h->order);
        wm_use_huge_pages(h->gram, (size_t)wm_hessian_bytes(h->order));
        h->wear = WM_ZEROS(self, double, h->order);
        h->held = WM_ZEROS(self, bool, c->source.count);
        const bool is_faster = wm_gram_cycles(c->source.X, c->width, WM_FLOAT32) <
                               wm_gram_cycles(c->source.X, c->width, WM_FLOAT64);
        h->precision = is_faster && !joint && h->order >= LEAST_FLOAT32_ORDER ? WM_FLOAT32 : WM_FLOAT64;
    }
}

size_t wm_list_free_rows(const wm_newton_run *run, size_t m, ptrdiff_t *chosen, double *factors) {
    const wm_cohort *c = run->cohort;
    size_t count = 0;
    for (size_t i = 0, e = m; i < c->source.count; i++, e += c->n_machines) {
        chosen[count] = (ptrdiff_t)i, factors[count] = c->cost[e];
        count += run->rows.curvature[e] > 0;
    }
    return count;
}

/* Room for a list of rows, and for the terms of a Gram matrix over all features that it gives. */
typedef struct {
    ptrdiff_t *chosen;
    double *factors;
    wm_gram_terms terms;
} row_list;

static row_list new_row_list(wm_thread *self, const wm_cohort *c) {
    row_list list = {
        WM_NEW(self, ptrdiff_t, c->source.count + 1), WM_NEW(self, double, c->source.count + 1), {0}};
    list.terms = (wm_gram_terms){&c->source, list.chosen, list.factors, .sign = 1, .order = c->width};
    return list;
}

static void rebuild_gram(wm_thread *self, const wm_newton_run *run, size_t m, row_list list) {
    wm_hessian *h = run->hessians + m;
    list.terms.count = wm_list_free_rows(run, m, list.chosen, list.factors);
    WM_SET_ZERO(h->wear, h->order);
    WM_SET_ZERO(h->held, run->cohort->source.count);
    for (size_t r = 0; r < list.terms.count; r++) h->held[list.chosen[r]] = true;
    wm_add_source_gram(self, &list.terms, h->precision, wm_clear(self, h->gram, wm_gram_size(h->order)));
}

/* Lists the rows that enter machine m's Gram matrix from the front, and those that leave it from the back. */
static void list_flipped_rows(const wm_newton_run *run, size_t m, row_list list, size_t counts[2]) {
    const wm_cohort *c = run->cohort;
    const bool *held = run->hessians[m].held;
    const size_t last = c->source.count;
    size_t n_in = 0, n_out = 0;
    for (size_t i = 0, e = m; i < last; i++, e += c->n_machines) {
        const bool is_free = run->rows.curvature[e] > 0;
        if (is_free == held[i]) continue;
        const size_t place = is_free ? n_in++ : last - n_out++;
        list.chosen[place] = (ptrdiff_t)i, list.factors[place] = c->cost[e];
    }
    counts[0] = n_in, counts[1] = n_out;
}

/* Adds and subtracts the listed rows. Returns false if that has left the Gram matrix too inaccurate. */
static bool update_gram(wm_thread *self, const wm_newton_run *run, size_t m, row_list list,
                        const size_t counts[2]) {
    wm_hessian *h = run->hessians + m;
    const size_t step = wm_padded(h->order) + 1, back = run->cohort->source.count + 1 - counts[1];
    const double unit = 1 / run->given[WM_STIFFNESS * run->cohort->n_machines + m];
    wm_gram_terms in = list.terms, out = list.terms;
    in.count = counts[0];
    out.count = counts[1], out.chosen += back, out.factors += back, out.sign = -1;
    for (size_t r = 0; r < in.count; r++) h->held[in.chosen[r]] = true;
    for (size_t r = 0; r < out.count; r++) h->held[out.chosen[r]] = false;
    wm_add_source_gram(self, &in, h->precision, h->gram);
    for (size_t j = 0; out.count > 0 && j < h->order; j++) h->wear[j] += h->gram[j * step];
    wm_add_source_gram(self, &out, h->precision, h->gram);
    for (size_t j = 0; j < h->order; j++)
        if (!(h->wear[j] <= MOST_WEAR * (h->gram[j * step] + unit))) return false;
    return true;
}

/* The Gram matrix of Crammer and Singer's loss. A row whose free classes are S adds C x x' / |S| for each
 * pair of them: to the blocks of both on the diagonal, and with a minus sign to the block between them. */
static void build_joint_gram(wm_thread *self, const wm_newton_run *run, row_list list) {
    const wm_cohort *c = run->cohort;
    const size_t k = c->n_machines, width = c->width, stride = wm_padded(k * width);
    double *gram = wm_clear(self, run->hessians->gram, wm_gram_size(k * width));
    double *block = WM_NEW(self, double, wm_gram_size(width));
    row_list first = new_row_list(self, c);
    for (size_t a = 0; a < k; a++) {
        const size_t count = wm_list_free_rows(run, a, first.chosen, first.factors);
        for (size_t r = 0; r < count; r++) {
            double n_free = 0;
            for (size_t m = 0; m < k; m++) n_free += run->rows.curvature[(size_t)first.chosen[r] * k + m] > 0;
            first.factors[r] /= n_free;
        }
        for (size_t b = a + 1; b < k; b++) {
            list.terms.count = 0;
            for (size_t r = 0; r < count; r++) {
                list.chosen[list.terms.count] = first.chosen[r],
                list.factors[list.terms.count] = first.factors[r];
                list.terms.count += run->rows.curvature[(size_t)first.chosen[r] * k + b] > 0;
            }
            if (list.terms.count == 0) continue;
            wm_add_source_gram(self, &list.terms, WM_FLOAT64, WM_SET_ZERO(block, wm_gram_size(width)));
            for (size_t i = 0; i < width; i++)
                for (size_t j = i; j < width; j++) {
                    const double entry = block[i * wm_padded(width) + j];
                    gram[(a * width + i) * stride + a * width + j] += entry;
                    gram[(b * width + i) * stride + b * width + j] += entry;
                    gram[(a * width + i) * stride + b * width + j] = -entry;
                    gram[(a * width + j) * stride + b * width + i] = -entry;
                }
        }
    }
    /* The loss has no curvature where all classes move together, and the gradient has no part there but its
     * rounding. Curvature that is added there keeps the matrix regular, and does not change the step. */
    for (size_t j = 0; j < width; j++) {
        double mean = 0;
        for (size_t a = 0; a < k; a++) mean += gram[(a * width + j) * (stride + 1)] / (double)(k * k);
        for (size_t a = 0; a < k; a++)
            for (size_t b = a; b < k; b++) gram[(a * width + j) * stride + b * width + j] += mean;
    }
}

/* Factors gram + I / stiffness, which is the Hessian over the stiffness. `stand_in` is 0, or if the penalty
 * is lost, the curvature to assume for a feature that no free row has. Returns the least share of its
 * diagonal entry that a squared pivot keeps, which is 0 if the matrix had to be shifted. */
static double factor_gram(wm_thread *self, wm_hessian *h, double stiffness, double stand_in) {
    const size_t step = wm_padded(h->order) + 1, mark = wm_mark(self);
    double *diagonal = WM_NEW(self, double, h->order), least = 1;
    for (size_t j = 0; j < h->order; j++) {
        diagonal[j] = h->gram[j * step];
        h->gram[j * step] =
            (diagonal[j] > 0 ? diagonal[j] * (1 + (stand_in > 0 ? STAND_IN_RIDGE : DAMPING)) : stand_in) +
            1 / stiffness;
    }
    const double shift = h->precision == WM_FLOAT64
                             ? wm_factor(self, h->gram, h->order, 0, h->factor)
                             : wm_cholesky(self)->factor(self, h->gram, h->order, 0, 0, h->factor) - 1.0;
    h->is_factored = shift >= 0;
    for (size_t j = 0; j < h->order; j++) {
        if (shift == 0)
            least = wm_lesser(h->factor[j * step] / h->gram[j * step] * h->factor[j * step], least);
        h->gram[j * step] = diagonal[j];
    }
    wm_release(self, mark);
    return shift == 0 ? least : 0;
}

/* The rows whose Gram matrix is that of build_joint_gram(). A row with the free classes S gives, for each
 * class a in S, the weights x (e_a - the mean of e over S). */
static void add_joint_rows(wm_thread *self, const wm_newton_run *run, wm_root *root) {
    const wm_cohort *c = run->cohort;
    const size_t k = c->n_machines, block = c->width * root->width, step = wm_padded(root->order) + 1;
    for (size_t j = 0; j < c->width; j++) {
        double *row = wm_new_root_row(self, root) + j * root->width;
        for (size_t m = 0; m < k; m++) row[m * block] = sqrt(run->hessians->gram[j * step] / (double)k);
    }
    for (size_t i = 0; i < c->source.count; i++) {
        const double *curvature = run->rows.curvature + i * k, size = sqrt(c->cost[i * k]);
        double n_free = 0;
        for (size_t m = 0; m < k; m++) n_free += curvature[m] > 0;
        for (size_t a = 0; a < k; a++) {
            double *row = curvature[a] > 0 ? wm_new_root_row(self, root) : NULL;
            for (size_t m = 0; row && m < k; m++)
                if (curvature[m] > 0)
                    wm_fill_root_row(self, root, &c->source, i, size * ((m == a) - 1 / n_free), NULL,
                                     row + m * block);
        }
    }
}

/* The factor of factor_gram(), from the rows themselves. It keeps twice the digits, so this returns the root
 * of the least share. */
static double factor_by_reflections(wm_thread *self, const wm_newton_run *run, size_t m, row_list list) {
    const wm_hessian *h = run->hessians + m;
    const size_t step = wm_padded(h->order) + 1;
    const double unit = 1 / run->given[WM_STIFFNESS * run->cohort->n_machines + m];
    const size_t n_rows =
        (size_t)run->sums[WM_N_FREE * run->cohort->n_machines + m] + (is_joint(run) ? h->order : 0);
    double *ridges = WM_NEW(self, double, h->order), least = 1;
    wm_note_route(self, "hessian/reflections");
    for (size_t j = 0; j < h->order; j++) ridges[j] = WM_ROOT_DAMPING * h->gram[j * step] + unit;
    wm_root root = wm_start_root(self, ridges, h->order, n_rows);
    if (is_joint(run)) {
        add_joint_rows(self, run, &root);
    } else {
        list.terms.count = wm_list_free_rows(run, m, list.chosen, list.factors);
        wm_add_root_terms(self, &root, &list.terms);
    }
    wm_root_to_factor(self, wm_finish_root(self, &root), h->order, h->factor);
    for (size_t j = 0; j < h->order; j++)
        least = wm_lesser(h->factor[j * step] / (h->gram[j * step] + unit) * h->factor[j * step], least);
    return sqrt(least);
}

static void refresh_hessian(wm_thread *self, void *context, size_t m) {
    const wm_newton_run *run = context;
    const wm_cohort *c = run->cohort;
    const size_t k = c->n_machines;
    wm_hessian *h = run->hessians + m;
    h->is_exact = false;
    if (!run->is_running[m]) return;
    const row_list list = new_row_list(self, c);
    const double stiffness = run->given[WM_STIFFNESS * k + m];
    const double n_free =
        run->sums[WM_N_FREE * k + m] / (c->objective.is_coupled && !is_joint(run) ? (double)k : 1);
    size_t counts[2] = {c->source.count, c->source.count};
    if (h->is_factored && !is_joint(run)) list_flipped_rows(run, m, list, counts);
    const double n_flipped = (double)(counts[0] + counts[1]);

    /* Conjugate gradients go on with the old preconditioner until they have cost as much as a new one. */
    const double cycles = wm_cholesky_cycles(h->order) +
                          wm_lesser(n_flipped, n_free) * wm_gram_cycles(c->source.X, c->width, h->precision);
    const double pass_cycles = 2 * wm_share_of_rows(run, WM_N_FREE) * (double)c->source.count *
                               wm_pass_cycles(c->source.X, k) / (double)run->n_hessians;
    const double usual = USUAL_PASSES * (pass_cycles + (h->is_factored ? pow((double)h->order, 2) : 0));
    if (cycles > h->spent_cycles + wm_greater(usual, 1e6) && !run->is_careful[m]) return;
    h->spent_cycles = 0;

    if (is_joint(run)) build_joint_gram(self, run, list);
    else if (n_flipped > n_free || !update_gram(self, run, m, list, counts)) rebuild_gram(self, run, m, list);
    const bool is_penalty_lost = stiffness * run->typical_curvature[m] > 1 / LOST_PENALTY;
    const double stand_in = is_penalty_lost ? run->typical_curvature[m] : 0;
    double pivot = factor_gram(self, h, stiffness, stand_in);
    if (h->precision == WM_FLOAT32 && (!(pivot >= FLOAT32_PIVOT) || run->is_careful[m])) {
        wm_note_route(self, "hessian/float32 given up");
        h->precision = WM_FLOAT64;
        rebuild_gram(self, run, m, list);
        pivot = factor_gram(self, h, stiffness, stand_in);
    }
    const bool is_lost = h->is_factored && !(pivot >= WM_LOST_PIVOT) && !is_penalty_lost;
    /* Few rows leave few lost directions, which conjugate gradients usually find sooner. */
    const bool is_needed = n_free >= (double)h->order || h->order <= CHEAP_ROOT_ORDER || run->is_careful[m];
    if (is_lost && is_needed && !run->is_closing[m] && wm_is_root_affordable(&c->source, h->order, n_free))
        pivot = factor_by_reflections(self, run, m, list);
    h->is_singular = !(pivot >= FLOAT64_PIVOT);
    h->is_exact = h->is_factored &&
                  (is_penalty_lost || (h->is_singular ? run->is_damped[m] : !run->is_careful[m])) &&
                  (is_joint(run) || !c->objective.is_coupled);
    if (h->is_singular) wm_note_route(self, "hessian/singular");
}

void wm_refresh_hessians(wm_thread *self, wm_newton_run *run) {
    const double cycles = wm_cholesky_cycles(run->hessians->order) + 4 * (double)run->cohort->source.count;
    wm_parallel_for(self, run->n_hessians, cycles * (double)run->n_hessians, refresh_hessian, run);
}
