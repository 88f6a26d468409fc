/* The one-vs-one vote count (tally), and the coupling of pairwise probabilities. Each vector lane works on
 * its own query. */
#include "multiclass/pairwise.h"

#include "simd/elementary.h"

/* As in LIBSVM, pairwise probabilities are clipped to [this, 1 - this], which keeps the linear system in
 * fill_system() nonsingular. */
static const double LEAST_PAIRWISE = 1e-7;

/* This many rows of the Cholesky factor are computed together, so that each pivot row is loaded once for
 * all of them. */
enum { ROWS_TOGETHER = 4 };

/* From this many classes on, conjugate gradients are cheaper than a Cholesky factorisation. They get one
 * iteration per CLASSES_PER_ITERATION classes, and the factorisation takes over if that is not enough. */
enum { CLASSES_TO_ITERATE = 256, CLASSES_PER_ITERATION = 4 };
/* Iteration stops once the residual has fallen to this share of its first size. */
static const double RESIDUAL_SHARE = 1e-14;

static size_t triangle(size_t n) { return n * (n + 1) / 2; }

/* The scores of LANES queries. Lanes past the last query repeat it. */
typedef struct {
    const double *rows[LANES];
    size_t next_pair, n_pairs;
    vreal square[LANES]; /* the current block of LANES pairs, transposed to a vector per pair */
} reader;

static reader new_reader(const wm_pairwise_call *call, size_t first, size_t end) {
    reader from = {.n_pairs = triangle(call->n_classes - 1)};
    for (size_t lane = 0; lane < LANES; lane++)
        from.rows[lane] = call->scores + wm_min(first + lane, end - 1) * from.n_pairs;
    return from;
}

INLINE vreal next_scores(reader *from) {
    const size_t pair = from->next_pair++;
    if (pair % LANES == 0 && pair + LANES <= from->n_pairs) {
        UNROLLED_FOR (size_t lane = 0; lane < LANES; lane++)
            from->square[lane] = v_load(from->rows[lane] + pair);
        v_transpose(from->square);
    } else if (pair >= from->n_pairs / LANES * LANES) {
        for (size_t lane = 0; lane < LANES; lane++) from->square[pair % LANES][lane] = from->rows[lane][pair];
    }
    return from->square[pair % LANES];
}

static void scatter_classes(const wm_pairwise_call *call, size_t first, size_t end, const vreal *values) {
    for (size_t lane = 0; lane < wm_min(LANES, end - first); lane++)
        for (size_t c = 0; c < call->n_classes; c++)
            call->out[(first + lane) * call->n_classes + c] = values[c][lane];
}

static void tally(wm_thread *self, const wm_pairwise_call *call, size_t first, size_t end) {
    const size_t k = call->n_classes;
    vreal *votes = WM_NEW(self, vreal, k), *sums = WM_NEW(self, vreal, k);
    for (; first < end; first += LANES) {
        reader scores = new_reader(call, first, end);
        for (size_t c = 0; c < k; c++) votes[c] = sums[c] = v_splat(0);
        for (size_t i = 0; i < k; i++) {
            vreal own_votes = votes[i], sum = sums[i];
            for (size_t j = i + 1; j < k; j++) {
                const vreal score = next_scores(&scores), won = v_select(score >= 0, v_splat(1), v_splat(0));
                own_votes += won, votes[j] += 1 - won;
                sum += score, sums[j] -= score;
            }
            votes[i] = own_votes + sum / (3 * (v_abs(sum) + 1));
        }
        scatter_classes(call, first, end, votes);
    }
}

/* With r_ij = P(i | i or j), Wu, Lin and Weng's (2004) second method is
 *
 *     minimise  sum_{i<j} (r_ji p_i - r_ij p_j)^2 = p'Qp   subject to   sum(p) = 1.
 *
 * Under that constraint, adding the matrix of ones E to Q only adds a constant, and Q + E is positive
 * definite. So p is proportional to (Q + E)^-1 1. This stores the lower triangle of Q + E, row after row. */
static void fill_system(const wm_pairwise_call *call, reader scores, vreal *system) {
    const size_t k = call->n_classes;
    for (size_t i = 0; i < k; i++) system[triangle(i) + i] = v_splat(1);
    for (size_t i = 0, pair = 0; i < k; i++)
        for (size_t j = i + 1; j < k; j++, pair++) {
            const vreal exact =
                0.5 - 0.5 * v_tanh((next_scores(&scores) * call->a[pair] + call->b[pair]) * 0.5);
            const vreal win = v_min(v_max(exact, v_splat(LEAST_PAIRWISE)), v_splat(1 - LEAST_PAIRWISE)),
                        loss = 1 - win;
            system[triangle(j) + i] = 1 - win * loss;
            system[triangle(i) + i] += loss * loss;
            system[triangle(j) + j] += win * win;
        }
}

/* Computes columns [from, to) of `n_rows` rows of the Cholesky factor, in place. Diagonal entries are
 * stored as their reciprocals. */
INLINE void eliminate_lanes(vreal *system, size_t first_row, size_t n_rows, size_t from, size_t to) {
    vreal *rows[ROWS_TOGETHER];
    UNROLLED_FOR (size_t r = 0; r < n_rows; r++) rows[r] = system + triangle(first_row + r);
    for (size_t j = from; j < to; j++) {
        const vreal *pivot = system + triangle(j);
        vreal sums[ROWS_TOGETHER] = {0};
        for (size_t m = 0; m < j; m++)
            UNROLLED_FOR (size_t r = 0; r < n_rows; r++) sums[r] = v_fma(rows[r][m], pivot[m], sums[r]);
        UNROLLED_FOR (size_t r = 0; r < n_rows; r++)
            rows[r][j] =
                j == first_row + r ? 1 / v_sqrt(rows[r][j] - sums[r]) : (rows[r][j] - sums[r]) * pivot[j];
    }
}

static void factorise_lanes(wm_thread *self, vreal *system, size_t k) {
    for (size_t first = 0; first < k; first += ROWS_TOGETHER) {
        const bool together = first + ROWS_TOGETHER <= k;
        if (together) eliminate_lanes(system, first, ROWS_TOGETHER, 0, first);
        for (size_t i = first; i < wm_min(first + ROWS_TOGETHER, k); i++)
            eliminate_lanes(system, i, 1, together ? first : 0, i + 1);
        if (first > 0 && first % 128 == 0) wm_checkpoint(self);
    }
}

/* p = (L L')^-1 1 */
static void substitute(const vreal *factor, size_t k, vreal *p) {
    for (size_t i = 0; i < k; i++) {
        const vreal *row = factor + triangle(i);
        vreal sum = {0};
        for (size_t m = 0; m < i; m++) sum = v_fma(row[m], p[m], sum);
        p[i] = (1 - sum) * row[i];
    }
    for (size_t i = k; i-- > 0;) {
        const vreal *row = factor + triangle(i);
        p[i] *= row[i];
        for (size_t m = 0; m < i; m++) p[m] = v_fma(row[m], -p[i], p[m]);
    }
}

/* image = system * x. Returns x . image. */
static vreal multiply_lanes(const vreal *system, size_t k, const vreal *restrict x, vreal *restrict image) {
    for (size_t i = 0; i < k; i++) {
        const vreal *row = system + triangle(i);
        vreal sum = row[i] * x[i];
        for (size_t m = 0; m < i; m++) {
            sum += row[m] * x[m];
            image[m] = v_fma(row[m], x[i], image[m]);
        }
        image[i] = sum;
    }
    vreal curvature = {0};
    for (size_t i = 0; i < k; i++) curvature = v_fma(x[i], image[i], curvature);
    return curvature;
}

/* Solves system * p = 1 by conjugate gradients, with the diagonal as the preconditioner. Each lane stops
 * on its own residual, so no query depends on its neighbours. Returns the mask of the lanes that
 * converged. */
static vmask iterate(wm_thread *self, const vreal *system, size_t k, vreal *p, vreal *work) {
    vreal *residual = work, *direction = work + k, *image = work + 2 * k;
    vreal before = v_splat(1), enough = {0};
    vmask done = {0};
    for (size_t i = 0; i < k; i++) p[i] = direction[i] = v_splat(0), residual[i] = v_splat(1);
    for (size_t n_steps = 0; n_steps < k / CLASSES_PER_ITERATION; n_steps++) {
        vreal size = {0};
        for (size_t i = 0; i < k; i++)
            size += residual[i] * (image[i] = residual[i] / system[triangle(i) + i]);
        if (!n_steps) enough = size * (RESIDUAL_SHARE * RESIDUAL_SHARE);
        done |= size <= enough;
        if (v_smallest(v_select(done, v_splat(1), v_splat(0))) > 0) break;
        wm_checkpoint(self);
        for (size_t i = 0; i < k; i++)
            direction[i] = v_select(done, v_splat(0), image[i] + size / before * direction[i]);
        const vreal step = v_select(done, v_splat(0), size / multiply_lanes(system, k, direction, image));
        for (size_t i = 0; i < k; i++) p[i] += step * direction[i], residual[i] -= step * image[i];
        before = size;
    }
    return done;
}

static void solve_system(wm_thread *self, vreal *system, size_t k, vreal *p, vreal *work) {
    const vmask done = k >= CLASSES_TO_ITERATE ? iterate(self, system, k, p, work) : (vmask){0};
    const bool all_done = v_smallest(v_select(done, v_splat(1), v_splat(0))) > 0;
    wm_note_route(self, all_done ? "coupling/iterated" : "coupling/factorised");
    if (all_done) return;
    factorise_lanes(self, system, k);
    substitute(system, k, work);
    for (size_t i = 0; i < k; i++) p[i] = k >= CLASSES_TO_ITERATE ? v_select(done, p[i], work[i]) : work[i];
}

static void normalise(vreal *p, size_t k) {
    vreal normaliser = {0};
    for (size_t i = k; i-- > 0;)
        normaliser += p[i] = v_max(p[i], v_splat(DBL_EPSILON)); /* smaller values are rounding noise */
    for (size_t i = 0; i < k; i++) p[i] /= normaliser;
}

static void couple(wm_thread *self, const wm_pairwise_call *call, size_t first, size_t end) {
    const size_t k = call->n_classes;
    vreal *system = WM_NEW(self, vreal, triangle(k)), *p = WM_NEW(self, vreal, 4 * k);
    for (; first < end; first += LANES) {
        fill_system(call, new_reader(call, first, end), system);
        solve_system(self, system, k, p, p + k);
        normalise(p, k);
        scatter_classes(call, first, end, p);
    }
}

const wm_pairwise_table WM_TABLE(wm_pairwise) = {tally, couple};
