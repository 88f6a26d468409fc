/* The linear solver's vector kernels, compiled once per instruction set. See linear/kernels.h. */
#include <float.h>
#include <math.h>

#include "linear/kernels.h"
#include "simd/read.h"

/* The product's register tile: PRODUCT_ROWS x PRODUCT_VECTORS sums, beside one row of b and one
 * broadcast, fill 28 of AVX-512's 32 registers and all 16 elsewhere. */
#define PRODUCT_ROWS (LANES == 8 ? 8 : 4)
#define PRODUCT_VECTORS 3
/* Rows that share each load of a vector when they are added up or reflected. */
#define GROUP 4
/* Rows of Cholesky's factor that are brought up to date in one pass over the rows above them. */
#define PANEL 48
/* Inverting a larger matrix takes long enough to need interrupting. */
#define LONG_ORDER 512

#define LANE_OF_PAIR(lane, odd) (2 * (lane) + (odd))

INLINE vreal add_scaled(vreal sum, double scale, vreal term) { return v_fma(v_splat(scale), term, sum); }

/* Lane i of the result is the sum of the lanes of sums[i]. */
INLINE vreal sum_each(vreal *sums) {
    UNROLL
    for (int left = LANES / 2; left > 0; left /= 2) {
        UNROLL
        for (int i = 0; i < left; i++) {
            vreal a = sums[2 * i], b = sums[2 * i + 1];
            sums[i] = V_SHUFFLE(a, b, LANE_OF_PAIR, 0) + V_SHUFFLE(a, b, LANE_OF_PAIR, 1);
        }
    }
    return sums[0];
}

INLINE void dot_rows(const wm_rows *rows, const double *vector, const bool square, double *out) {
    const wm_rows from = *rows;
    for (size_t first = 0; first < from.count; first += LANES) {
        size_t left = from.count - first;
        const double *row[LANES];
        vreal sums[LANES];
        UNROLL
        for (size_t i = 0; i < LANES; i++) {
            row[i] = wm_row(&from, first + (i < left ? i : 0));
            sums[i] = v_load(row[i]) * v_load(square ? row[i] : vector);
        }
        for (size_t j = LANES; j < from.width; j += LANES) {
            UNROLL
            for (size_t i = 0; i < LANES; i++)
                sums[i] = v_fma(v_load(row[i] + j), v_load((square ? row[i] : vector) + j), sums[i]);
        }
        v_store_first(out + first, sum_each(sums), left);
    }
}

static void dots(const wm_rows *rows, const double *vector, double *out) {
    dot_rows(rows, vector, false, out);
}
static void squares(const wm_rows *rows, double *out) { dot_rows(rows, NULL, true, out); }

static void scale(const double *from, double factor, size_t count, double *to) {
    for (size_t j = 0; j < count; j += LANES) v_store(to + j, factor * v_load(from + j));
}

static void gather(const wm_rows *rows, size_t first, size_t count, const double *weights, double *block) {
    const wm_rows from = *rows;
    const size_t stride = wm_padded(from.width);
    for (size_t i = first; i < first + count; i++, block += stride) {
        const double weight = weights ? weights[i] : 1;
        if (from.start) {
            const wm_entries row = wm_sparse_row(&from, i);
            memset(block, 0, stride * sizeof *block);
            for (size_t k = 0; k < row.count; k++) block[row.columns[k]] = weight * row.values[k];
        } else {
            scale(wm_row(&from, i), weight, stride, block);
        }
    }
}

static void gather_columns(const wm_rows *rows, size_t first, size_t count, double *block) {
    const wm_rows from = *rows;
    const size_t stride = wm_padded(from.count);
    for (size_t top = 0; top < stride; top += LANES) {
        for (size_t j = 0; j < count; j += LANES) {
            vreal square[LANES];
            UNROLL
            for (size_t i = 0; i < LANES; i++)
                square[i] = top + i < from.count ? v_load(wm_row(&from, top + i) + first + j) : (vreal){0};
            v_transpose(square);
            UNROLL
            for (size_t i = 0; i < LANES; i++) v_store(block + (j + i) * stride + top, square[i]);
        }
    }
}

static void accumulate(const wm_rows *rows, const double *coefficients, double *sum) {
    const wm_rows from = *rows;
    for (size_t first = 0; first < from.count; first += GROUP) {
        const double *row[GROUP];
        double by[GROUP];
        UNROLL
        for (size_t i = 0; i < GROUP; i++) {
            bool present = first + i < from.count;
            row[i] = wm_row(&from, present ? first + i : first);
            by[i] = present ? coefficients[first + i] : 0;
        }
        for (size_t j = 0; j < from.width; j += LANES) {
            vreal part = by[0] * v_load(row[0] + j);
            UNROLL
            for (size_t i = 1; i < GROUP; i++) part = add_scaled(part, by[i], v_load(row[i] + j));
            v_store(sum + j, v_load(sum + j) + part);
        }
    }
}

INLINE void multiply_tile(const wm_product *p, size_t row, size_t column, size_t depth, const size_t n_rows,
                          const size_t n_vectors) {
    const size_t a_stride = p->a.stride, a_step = p->a.step, b_stride = p->b.stride;
    const double *a = p->a.data + row * a_stride, *b = p->b.data + column;
    vreal sums[PRODUCT_ROWS][PRODUCT_VECTORS];
    UNROLL
    for (size_t i = 0; i < n_rows; i++) UNROLL
    for (size_t v = 0; v < n_vectors; v++) sums[i][v] = (vreal){0};
    for (size_t step = 0; step < depth; step++, a += a_step, b += b_stride) {
        UNROLL
        for (size_t i = 0; i < n_rows; i++) {
            UNROLL
            for (size_t v = 0; v < n_vectors; v++)
                sums[i][v] = add_scaled(sums[i][v], a[i * a_stride], v_load(b + v * LANES));
        }
    }
    const size_t c_stride = p->c.stride;
    const double sign = p->sign;
    double *c = p->c.data + row * c_stride + column;
    UNROLL
    for (size_t i = 0; i < n_rows; i++, c += c_stride) {
        UNROLL
        for (size_t v = 0; v < n_vectors; v++)
            v_store(c + v * LANES, add_scaled(v_load(c + v * LANES), sign, sums[i][v]));
    }
}

/* One strip of b's columns, which stays in cache while the rows of a pass by. */
INLINE void multiply_strip(const wm_product *p, size_t column, const size_t n_vectors) {
    size_t end = column + n_vectors * LANES;
    size_t depth = p->shape == WM_UPPER_B && end < p->k ? end : p->k;
    size_t height = p->shape == WM_UPPER_C && end < p->m ? end : p->m;
    size_t row = 0;
    for (; row + PRODUCT_ROWS <= height; row += PRODUCT_ROWS)
        multiply_tile(p, row, column, depth, PRODUCT_ROWS, n_vectors);
    for (; row + 2 <= height; row += 2) multiply_tile(p, row, column, depth, 2, n_vectors);
    if (row < height) multiply_tile(p, row, column, depth, 1, n_vectors);
}

static void multiply(const wm_product *product) {
    /* The narrow strip goes first, where a triangle gives it the least work. */
    size_t odd = product->n / LANES % PRODUCT_VECTORS;
    if (odd == 1) multiply_strip(product, 0, 1);
    if (odd == 2) multiply_strip(product, 0, 2);
    for (size_t column = odd * LANES; column < product->n; column += PRODUCT_VECTORS * LANES)
        multiply_strip(product, column, PRODUCT_VECTORS);
}

/* row = scale * (row - sum of by[p] others[p]), over `width` columns. */
INLINE void eliminate(double *row, const double *others, size_t stride, size_t count, const double *by,
                      size_t width, double scale) {
    for (size_t j = 0; j < width; j += LANES) {
        vreal rest = v_load(row + j);
        for (size_t p = 0; p < count; p++) rest = add_scaled(rest, -by[p], v_load(others + p * stride + j));
        v_store(row + j, scale * rest);
    }
}

/* Take the factor's rows `from` .. top - 1 out of the rows top .. end - 1, from column `top` on. */
static wm_product downdate(double *factor, size_t stride, size_t from, size_t top, size_t end) {
    const double *above = factor + from * stride + top;
    return (wm_product){end - top,
                        stride - top,
                        top - from,
                        {above, 1, stride},
                        {above, stride},
                        {factor + top * stride + top, stride},
                        -1,
                        WM_UPPER_C};
}

static void multiply_columns(wm_thread *self, void *context, size_t task) {
    (void)self;
    wm_product part = *(const wm_product *)context;
    part.n = wm_min(PANEL, part.n - task * PANEL);
    part.b.data += task * PANEL;
    part.c.data += task * PANEL;
    if (task > 0) part.shape = WM_FULL;
    multiply(&part);
}

/* Finish a band of rows that starts at its diagonal. Leaves zeros to the left of each pivot, so that
 * `solve` can load whole vectors; entries further left are never read. */
static bool factor_band(double *band, size_t stride, size_t height, size_t width, const double *noise) {
    for (size_t i = 0; i < height; i++) {
        double *row = band + i * stride, pivot = row[i], by[WM_LINEAR_PAD];
        for (size_t p = 0; p < i; p++) {
            by[p] = band[p * stride + i];
            pivot -= by[p] * by[p];
        }
        if (!(pivot > noise[i])) return false;
        pivot = sqrt(pivot);
        eliminate(row, band, stride, i, by, width, 1 / pivot);
        for (size_t p = 0; p < i; p++) row[p] = 0;
        row[i] = pivot;
    }
    return true;
}

/* Left-looking, in panels of bands. */
static bool cholesky(wm_thread *self, const double *matrix, size_t order, double shift, double unit,
                     double *factor) {
    const size_t stride = wm_padded(order);
    for (size_t first = 0; first < order; first += PANEL) {
        const size_t last = wm_min(first + PANEL, order);
        double noise[PANEL];
        for (size_t i = first; i < last; i++) {
            const double diagonal = fabs(matrix[i * stride + i]);
            const size_t start = i - i % WM_LINEAR_PAD;
            memset(factor + i * stride + first, 0, (start - first) * sizeof *factor);
            scale(matrix + i * stride + start, 1, stride - start, factor + i * stride + start);
            noise[i - first] = DBL_EPSILON * diagonal;
            if (shift > 0) factor[i * stride + i] += shift * (diagonal + unit);
        }
        if (first > 0) {
            wm_product update = downdate(factor, stride, 0, first, last);
            const double cycles = (double)(update.m * update.n * update.k) / 12;
            wm_parallel_for(self, wm_ceil_div(update.n, PANEL), cycles, multiply_columns, &update);
        }
        for (size_t top = first; top < last; top += WM_LINEAR_PAD) {
            const size_t end = wm_min(top + WM_LINEAR_PAD, last);
            const wm_product update = downdate(factor, stride, first, top, end);
            if (top > first) multiply(&update);
            if (!factor_band(update.c.data, stride, end - top, stride - top, noise + (top - first)))
                return false;
        }
    }
    return true;
}

static void solve(const double *factor, size_t order, double *vector, double *out) {
    const size_t stride = wm_padded(order);
    for (size_t i = 0; i < order; i++) {
        const double *row = factor + i * stride;
        double value = out[i] = vector[i] / row[i];
        for (size_t j = i - i % LANES; j < stride; j += LANES)
            v_store(vector + j, add_scaled(v_load(vector + j), -value, v_load(row + j)));
    }
    for (size_t i = 0; i < stride; i++) {
        vector[i] = i < order ? out[i] : 0;
        out[i] = 0;
    }
    for (size_t i = order; i-- > 0;) {
        /* Entries just stored are read singly: a vector load would wait for the stores. */
        const double *row = factor + i * stride;
        size_t near = i - i % LANES + LANES;
        vreal known = {0};
        for (size_t j = stride; j > near; j -= LANES)
            known = v_fma(v_load(row + j - LANES), v_load(out + j - LANES), known);
        double rest = vector[i] - v_sum(known);
        for (size_t j = near - 1; j > i; j--) rest -= row[j] * out[j];
        out[i] = rest * (1 / row[i]);
    }
}

static void invert(wm_thread *self, const double *factor, size_t order, double *inverse) {
    const size_t stride = wm_padded(order);
    for (size_t below = stride; below > 0; below -= WM_LINEAR_PAD) {
        size_t top = below - WM_LINEAR_PAD, end = below < order ? below : order;
        if (order > LONG_ORDER) wm_checkpoint(self);
        if (below < order)
            multiply(&(wm_product){WM_LINEAR_PAD,
                                   stride - below,
                                   order - below,
                                   {factor + top * stride + below, stride, 1},
                                   {inverse + below * stride + below, stride},
                                   {inverse + top * stride + below, stride},
                                   -1,
                                   WM_UPPER_B});
        for (size_t i = end; i-- > top;) {
            const double *diagonal = factor + i * stride + i;
            double *row = inverse + i * stride + top;
            row[i - top] = 1;
            eliminate(row, row + stride, stride, end - i - 1, diagonal + 1, stride - top, 1 / *diagonal);
        }
    }
}

INLINE void reflect_group(const double *v, size_t width, double *rows, size_t stride, const size_t count) {
    vreal sums[GROUP] = {{0}};
    double along[GROUP];
    for (size_t j = 0; j < width; j += LANES) {
        UNROLL
        for (size_t i = 0; i < count; i++)
            sums[i] = v_fma(v_load(rows + i * stride + j), v_load(v + j), sums[i]);
    }
    UNROLL
    for (size_t i = 0; i < count; i++) along[i] = v_sum(sums[i]);
    for (size_t j = 0; j < width; j += LANES) {
        vreal part = v_load(v + j);
        UNROLL
        for (size_t i = 0; i < count; i++)
            v_store(rows + i * stride + j, add_scaled(v_load(rows + i * stride + j), -along[i], part));
    }
}

static void reflect(const double *v, size_t width, double *rows, size_t stride, size_t count) {
    size_t i = 0;
    for (; i + GROUP <= count; i += GROUP) reflect_group(v, width, rows + i * stride, stride, GROUP);
    for (; i < count; i++) reflect_group(v, width, rows + i * stride, stride, 1);
}

static double probe(const wm_ray *ray, double step, double *curvature) {
    const wm_ray at = *ray;
    const vreal zero = {0};
    vreal slope = zero, bend = zero;
    for (size_t i = 0; i < at.count; i += LANES) {
        vreal change = v_load(at.change + i), value = v_load(at.unclipped + i) - step * change;
        if (at.dead_width > 0) {
            const vreal start = v_load(at.dead_start + i);
            value -= v_min(v_max(value, start), start + at.dead_width);
        }
        vreal trial = v_min(v_max(value, v_load(at.lower + i)), v_load(at.upper + i));
        v_store(at.trial + i, trial);
        slope += change * (trial - v_load(at.dual + i));
        bend += change * v_select((trial == value) & (trial != zero), change, zero);
    }
    *curvature = v_sum(bend);
    return v_sum(slope);
}

static size_t advance(wm_ray *ray, double step, ptrdiff_t *changed) {
    const wm_ray at = *ray;
    vreal travel = {0}, largest = {0};
    size_t count = 0;
    for (size_t i = 0; i < at.count; i += LANES) {
        vreal move = v_load(at.trial + i) - v_load(at.centre + i);
        travel += move * move;
        largest = v_max(largest, v_abs(move));
        v_store(at.unclipped + i, v_load(at.unclipped + i) - step * v_load(at.change + i));
        UNROLL
        for (size_t lane = 0; lane < LANES; lane++) {
            changed[count] = (ptrdiff_t)(i + lane);
            count += at.trial[i + lane] != at.dual[i + lane];
        }
    }
    ray->travel = v_sum(travel);
    ray->largest_move = v_largest(largest);
    return count;
}

INLINE vreal load_some(const double *from, size_t left) {
    if (left >= LANES) return v_load(from);
    vreal some = {0};
    for (size_t i = 0; i < left; i++) some[i] = from[i];
    return some;
}

/* Knuth's two-sum: what the addition rounds away goes to `lost`. */
INLINE void add_exactly(vreal term, vreal *total, vreal *lost) {
    const vreal sum = *total + term, taken = sum - *total;
    *lost += (*total - (sum - taken)) + (term - taken);
    *total = sum;
}

static void survey(wm_optimality *survey) {
    const wm_optimality at = *survey;
    const vreal zero = {0}, never = v_splat(-INFINITY), epsilon = v_splat(at.epsilon);
    vreal violation = zero, total_drift = zero, slack = zero, mass = zero, total = zero, lost = zero;
    for (size_t i = 0; i < at.count; i += LANES) {
        size_t left = at.count - i;
        vreal residual = load_some(at.target + i, left) - load_some(at.gain + i, left);
        vreal dual = load_some(at.dual + i, left);
        vreal lower = at.cost * load_some(at.lower + i, left);
        vreal upper = at.cost * load_some(at.upper + i, left);
        vreal up = v_select(dual < upper, residual - v_select(dual >= zero, epsilon, -epsilon), never);
        vreal down = v_select(dual > lower, v_select(dual > zero, epsilon, -epsilon) - residual, never);
        vreal gain = v_max(up, down), drift = v_abs(residual - load_some(at.residual + i, left));
        slack += v_select(gain > zero, gain * v_select(up > down, upper - dual, dual - lower), zero);
        violation = v_max(violation, gain);
        total_drift += drift;
        mass += v_abs(dual);
        add_exactly(dual, &total, &lost);
        v_store(at.gain + i, gain);
        v_store(at.residual + i, residual);
        v_store(at.drift + i, drift);
    }
    survey->violation = v_largest(violation);
    survey->total_drift = v_sum(total_drift);
    survey->mass = v_sum(mass);
    vreal whole = zero, rest = v_splat(v_sum(lost));
    for (size_t lane = 0; lane < LANES; lane++) add_exactly(v_splat(total[lane]), &whole, &rest);
    survey->total = whole[0] + rest[0];
    survey->slack = v_sum(slack);
}

static void read_into(const wm_matrix *matrix, size_t i, const double *centre, double *out) {
    const size_t width = matrix->n_columns;
    const double *row = read_row(matrix, i, out);
    if (centre)
        for (size_t j = 0; j < width; j++) out[j] = row[j] - centre[j];
    else if (row != out) memcpy(out, row, width * sizeof *out);
}

INLINE wm_entries read_entries(const wm_matrix *X, ptrdiff_t sample, double *buffer) {
    if (!X->row_start) return (wm_entries){read_row(X, (size_t)sample, buffer), NULL, X->n_columns};
    const ptrdiff_t *start = X->row_start + sample;
    return (wm_entries){(const double *)X->data + start[0], X->columns + start[0],
                        (size_t)(start[1] - start[0])};
}

INLINE void add_one_exactly(double term, double *total, double *lost) {
    const double sum = *total + term, taken = sum - *total;
    *lost += (*total - (sum - taken)) + (term - taken);
    *total = sum;
}

/* The terms of a group of dense rows are added up plainly, and only their total exactly. */
INLINE void add_dense_terms(const double *const *row, const double *by, size_t width, double *restrict sum,
                            double *restrict lost, double *restrict size) {
    size_t j = 0;
    for (; j + LANES <= width; j += LANES) {
        vreal part = {0}, sizes = v_load(size + j), total = v_load(sum + j), rest = v_load(lost + j);
        UNROLL
        for (size_t i = 0; i < WM_TERM_ROWS; i++) {
            const vreal term = by[i] * v_load(row[i] + j);
            part += term;
            sizes += v_abs(term);
        }
        add_exactly(part, &total, &rest);
        v_store(sum + j, total);
        v_store(lost + j, rest);
        v_store(size + j, sizes);
    }
    for (; j < width; j++) {
        double part = 0, sizes = 0;
        UNROLL
        for (size_t i = 0; i < WM_TERM_ROWS; i++) part += by[i] * row[i][j], sizes += fabs(by[i] * row[i][j]);
        add_one_exactly(part, sum + j, lost + j);
        size[j] += sizes;
    }
}

static void add_terms(const wm_originals *rows, const double *dual, double *buffer, double *sum, double *lost,
                      double *size) {
    const size_t width = rows->X->n_columns;
    const double *group[WM_TERM_ROWS];
    double by[WM_TERM_ROWS];
    size_t n_grouped = 0;
    for (size_t i = 0; i < rows->count; i++) {
        if (dual[i] == 0) continue;
        if (rows->X->row_start) {
            const wm_entries row = read_entries(rows->X, rows->samples[i], buffer);
            for (size_t k = 0; k < row.count; k++) {
                add_one_exactly(dual[i] * row.values[k], sum + row.columns[k], lost + row.columns[k]);
                size[row.columns[k]] += fabs(dual[i] * row.values[k]);
            }
            continue;
        }
        group[n_grouped] = read_row(rows->X, (size_t)rows->samples[i], buffer + n_grouped * width);
        by[n_grouped] = dual[i];
        if (++n_grouped == WM_TERM_ROWS) add_dense_terms(group, by, width, sum, lost, size), n_grouped = 0;
    }
    if (n_grouped == 0) return;
    for (size_t i = n_grouped; i < WM_TERM_ROWS; i++) group[i] = group[0], by[i] = 0;
    add_dense_terms(group, by, width, sum, lost, size);
}

/* As if in twice the precision (Ogita, Rump and Oishi 2005). */
static double exact_residual(const wm_entries *row, double target, const double *weights, double intercept) {
    double total = intercept, lost = 0;
    add_one_exactly(-target, &total, &lost);
    for (size_t k = 0; k < row->count; k++) {
        const double weight = weights[wm_column(row, k)];
        const double term = row->values[k] * weight;
        lost += fma(row->values[k], weight, -term);
        add_one_exactly(term, &total, &lost);
    }
    return -(total + lost);
}

static void residuals(const wm_originals *rows, const double *target, const double *weights, double intercept,
                      double accuracy, double *buffer, double *out) {
    for (size_t i = 0; i < rows->count; i++) {
        const wm_entries row = read_entries(rows->X, rows->samples[i], buffer);
        vreal totals = {0}, sizes = {0};
        size_t k = 0;
        for (; !row.columns && k + LANES <= row.count; k += LANES) {
            const vreal term = v_load(row.values + k) * v_load(weights + k);
            totals += term;
            sizes += v_abs(term);
        }
        double total = v_sum(totals), size = v_sum(sizes);
        for (; k < row.count; k++) {
            const double term = row.values[k] * weights[wm_column(&row, k)];
            total += term;
            size += fabs(term);
        }
        const bool close = DBL_EPSILON * ((double)(row.count + 1) * size + fabs(intercept)) <= accuracy;
        out[i] =
            close ? target[i] - (total + intercept) : exact_residual(&row, target[i], weights, intercept);
    }
}

const wm_linear_kernels WM_TABLE(wm_linear) = {
    read_into, v_dot, scale,  dots,    squares, gather,  gather_columns, accumulate, multiply,
    cholesky,  solve, invert, reflect, probe,   advance, survey,         add_terms,  residuals,
};
