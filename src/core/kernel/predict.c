/* Scores and labels (see wm_predict_call). Each task computes one panel of queries against all support
 * vectors, so every kernel value is computed once, however many machines use it. In float32, each score
 * comes with a bound on its error (rounding.h), which decides whether the query must be computed again in
 * float64. If the support vectors are arranged, they are taken cell by cell (cells.h). Each query then skips
 * the cells that are far from it, whatever the other queries of its panel are. */
#include <math.h>

#include "kernel/cells.h"
#include "multiclass/votes.h"
#include "runtime/select.h"

enum {
    /* The kernel values of this many support vectors against a panel fit the first-level cache, where they
     * stay while every machine reads them. */
    SUPPORT_BLOCK = 3 * WM_BUFFER_ROWS,
    /* If machines outnumber support vectors, the machines are summed this many at a time. */
    MACHINE_BLOCK = 64,
    /* The narrowest panel that fills a vector on every instruction set. */
    NARROW_PANEL = 16,
    MANY_MACHINES = 4096,
    SUPPORT_FOR_CELLS = 256,
    /* Queries are arranged this many at a time, so that those of a panel skip the same cells. */
    ARRANGED_QUERIES = 1 << 16,
};

/* A score is accepted on its spread (see wm_predict_call) only if its worst-case error bound is at most
 * this many times the allowed error. */
static const double SPREAD_REACH = 1000;

/* Float32 underflow causes an absolute error, not a relative one. Adding these floors to the magnitudes
 * and coefficients makes the bounds cover it. */
static const double LEAST_MAGNITUDE = 0x1p-40, LEAST_COEFFICIENT = 0x1p-40;

/* In float32, skipped cells may add up to this share of a score's tolerance, or to SKIPPED_IN_LABELS. In
 * float64, only kernel values below 2^FLOAT64_CUTOFF are skipped, which is less than the rounding error of a
 * large one. */
static const double SKIPPED_SHARE = 0.01, SKIPPED_IN_LABELS = 1e-5, FLOAT64_CUTOFF = -48;

typedef struct {
    const wm_predict_call *call;
    const void **support;
    const double *only_coef; /* set if there is one machine, and it uses every support vector */
    bool one_each;           /* machine m has one term, on support vector m, as with linear weights */
    /* For each machine, the sum and the largest of |coef| * magnitude over its terms. NULL in float64. */
    double *term_sums, *largest_term;
    /* If not NULL, each support vector's largest |coef| in any machine. Every term sum is then the sum of
     * these, and one sum of sizes tightens the bounds of all machines. */
    double *largest_coef;
    const wm_cell *cells; /* may be NULL */
    wm_cutoff cutoff;
    double skipped_value;    /* the largest kernel value that may be skipped */
    size_t n, panel_queries; /* the number of queries that are being answered, and of those in a panel */
    const int32_t *order;    /* which queries they are; NULL for all */
} prediction;

/* What is known so far about one panel of queries. */
typedef struct {
    const prediction *job;
    size_t n, pitch; /* pitch is n rounded up to whole vectors */
    size_t rows[WM_PANEL];
    wm_row_facts facts[WM_PANEL];
    /* For query q and machine m, of_sum[q] * term_sums[m] bounds the error of the score, and of_term[q] *
     * largest_term[m] that of any one term. shared[q] bounds the relative error that all terms may have in
     * common. All are zero in float64. */
    double of_sum[WM_PANEL], of_term[WM_PANEL], shared[WM_PANEL];
    double not_finite[WM_PANEL]; /* NaN if any score is not finite */
    bool inaccurate[WM_PANEL];
    wm_votes votes;
} answers;

/* Error bounds, scores and votes --------------------------------------------------------------- */

/* Fills in of_sum, of_term and shared for each query. sizes[q] is sum_j |coef_j| k(query q, z_j), which
 * tightens the bound for a metric. `sizes` may be NULL. */
static void bound_errors(answers *found, const double *sizes) {
    const prediction *job = found->job;
    const wm_encoding *encoding = &job->call->queries.encoding;
    const double n_summed = job->only_coef ? WM_BUFFER_ROWS : SUPPORT_BLOCK;
    const double least = wm_unit_roundoff(WM_FLOAT32) * LEAST_MAGNITUDE;
    for (size_t q = 0; q < found->n && job->term_sums; q++) {
        const wm_row_facts query = found->facts[q];
        const double mean_value = sizes ? sizes[q] / job->term_sums[0] : NAN;
        found->of_sum[q] =
            least + job->skipped_value + wm_worst_rounding(encoding, query, n_summed, mean_value);
        if (!job->call->scores) continue;
        found->of_term[q] = least + wm_worst_rounding(encoding, query, n_summed, NAN);
        found->shared[q] =
            found->of_term[q] / (wm_magnitude(&encoding->kernel, query.norm) + LEAST_MAGNITUDE);
    }
}

/* Whether a float32 score is within tol, and has the right sign if that matters. */
static bool is_accurate(wm_thread *self, const answers *found, size_t q, size_t m, double score) {
    const prediction *job = found->job;
    const wm_predict_call *call = job->call;
    const double size = fabs(score), allowed = call->tol * (size > call->unit ? size : call->unit);
    const double bound = found->of_sum[q] * job->term_sums[m];
    const double spread = sqrt(bound * found->of_term[q] * job->largest_term[m]);
    if (call->spreads) call->spreads[found->rows[q] * call->n_machines + m] = spread;
    /* Rounding the query changes all of its terms in the same way, so that part of the error does not
     * cancel. */
    const double likely = call->spread_multiple * spread +
                          found->shared[q] * fabs(score - call->intercept[m]) +
                          job->skipped_value * job->term_sums[m];
    const bool by_spread = bound > allowed && bound <= SPREAD_REACH * allowed && likely <= allowed;
    if (!(bound <= allowed || by_spread) || (call->signs_matter && bound > size)) return false;
    wm_note_route(self, by_spread ? "float32 score/by spread" : "float32 score/by bound");
    return true;
}

/* Adds the intercepts to the sums of machines [first, end), and then stores the scores or counts their
 * votes. Machines must come in ascending order. */
static void take_sums(wm_thread *self, answers *found, size_t first, size_t end, double *sums) {
    const prediction *job = found->job;
    const wm_predict_call *call = job->call;
    for (size_t m = first; m < end; m++) {
        double *scores = sums + (m - first) * found->pitch;
        const double intercept = call->intercept[m];
        for (size_t q = 0; q < found->n; q++) found->not_finite[q] += 0 * (scores[q] += intercept);
        if (call->labels)
            wm_voting(self)->count(&found->votes, scores, found->of_sum,
                                   job->term_sums ? job->term_sums[m] : 0);
    }
    for (size_t q = 0; q < found->n && call->scores; q++)
        for (size_t m = first; m < end; m++) {
            const double score = sums[(m - first) * found->pitch + q];
            call->scores[found->rows[q] * call->n_machines + m] = score;
            if (job->term_sums) found->inaccurate[q] |= !is_accurate(self, found, q, m, score);
        }
}

/* Three orders in which to sum the terms ------------------------------------------------------- */

/* Computes the kernel values of support vectors [first, end), which must be one cell if there are cells.
 * Returns false if they are all zero. */
static bool support_values(wm_thread *self, const prediction *job, const wm_panel *panel, size_t first,
                           size_t end, wm_sink sink) {
    const wm_samples *queries = &job->call->queries;
    if (!job->cells || (job->cells[first / WM_CELL].by_masks && !job->call->narrow)) {
        wm_panel_values(self, queries, panel, job->support + first, end - first, sink);
        return true;
    }
    const bool near =
        wm_cells(self, queries->encoding.precision)
            ->values(&queries->encoding, &job->cells[first / WM_CELL], panel, &job->cutoff, &sink);
    wm_note_route(self, near ? "scored cell/near" : "scored cell/skipped");
    return near;
}

static void sum_one_machine(wm_thread *self, answers *found, const wm_panel *panel) {
    const prediction *job = found->job;
    const wm_predict_call *call = job->call;
    wm_note_route(self, "scoring/one machine");
    double *sums = WM_ZEROS(self, double, 2 * found->pitch);
    double *sizes = job->term_sums && wm_decays(&call->queries.encoding.kernel) ? sums + found->pitch : NULL;
    const size_t n_support = call->support.n, block = job->cells ? WM_CELL : n_support;
    for (size_t first = 0; first < n_support; first += block) {
        if (first / block % 1024 == 1023) wm_checkpoint(self);
        support_values(self, job, panel, first, wm_min(first + block, n_support),
                       (wm_sink){.coef = job->only_coef + first, .sums = sums, .sizes = sizes});
    }
    bound_errors(found, sizes);
    take_sums(self, found, 0, 1, sums);
}

/* Allocates a zeroed row for each of n support vectors, to hold its kernel values against the queries. */
static void **new_value_rows(wm_thread *self, const answers *found, size_t n) {
    const size_t row_bytes = found->pitch * wm_real_size(found->job->call->support.encoding.precision);
    return wm_row_pointers(self, wm_alloc_zeros(self, n, row_bytes), n, row_bytes);
}

/* A machine's progress through its terms. */
typedef struct waiting {
    ptrdiff_t term, end;
    double *sums;
    struct waiting *next;
} waiting;

/* Adds to a machine's sums its next terms, at most SUPPORT_BLOCK of them, whose support vectors lie in
 * [first, end). values[0] holds the kernel values of support vector `first`. If `values` is NULL, they are
 * zero. */
static void add_next_terms(wm_thread *self, const answers *found, waiting *machine, void *const *values,
                           size_t first, size_t end) {
    const wm_predict_call *call = found->job->call;
    const double *coef = call->term_coef + machine->term;
    const int32_t *support = call->term_support + machine->term;
    const size_t most = wm_min((size_t)(machine->end - machine->term), SUPPORT_BLOCK);
    const void *used[SUPPORT_BLOCK];
    size_t n_used = 0;
    if (!values) {
        while (n_used < most && (size_t)support[n_used] < end) n_used++;
        machine->term += (ptrdiff_t)n_used;
        return;
    }
    for (; n_used < most && (size_t)support[n_used] < end; n_used++)
        used[n_used] = values[(size_t)support[n_used] - first];
    machine->term += (ptrdiff_t)n_used;
    wm_panels(self, call->support.encoding.precision)
        ->accumulate(used, 0, coef, n_used, found->n, machine->sums);
}

static void enlist(const wm_predict_call *call, waiting *machine, waiting **lists, bool by_cells) {
    if (machine->term == machine->end) return;
    const int32_t next = call->term_support[machine->term];
    waiting **list = &lists[by_cells ? next / WM_CELL : next / SUPPORT_BLOCK];
    machine->next = *list;
    *list = machine;
}

/* For few machines: keeps the sums of all machines, and computes kernel values block by block. */
static void sum_by_support(wm_thread *self, answers *found, const wm_panel *panel) {
    const prediction *job = found->job;
    const wm_predict_call *call = job->call;
    const size_t n_support = call->support.n, block = job->cells ? WM_CELL : SUPPORT_BLOCK;
    const size_t n_blocks = wm_ceil_div(n_support, block);
    wm_note_route(self, "scoring/by support vectors");
    void **values = new_value_rows(self, found, wm_min(SUPPORT_BLOCK, n_support));
    double *sums = WM_ZEROS(self, double, (call->n_machines + 1) * found->pitch);
    double *sizes = job->largest_coef ? sums + call->n_machines * found->pitch : NULL;
    /* Each machine waits in the list of the next block in which it has a term. */
    waiting *machines = WM_NEW(self, waiting, call->n_machines),
            **lists = WM_ZEROS(self, waiting *, n_blocks);
    for (size_t m = 0; m < call->n_machines; m++) {
        machines[m] = (waiting){call->term_start[m], call->term_start[m + 1], sums + m * found->pitch, NULL};
        enlist(call, &machines[m], lists, job->cells);
    }
    for (size_t b = 0; b < n_blocks; b++) {
        const size_t first = b * block, end = wm_min(first + block, n_support);
        if (b % 16 == 15) wm_checkpoint(self);
        const bool near = support_values(self, job, panel, first, end, (wm_sink){.rows = values});
        if (near && sizes)
            wm_panels(self, WM_FLOAT32)
                ->accumulate((const void *const *)values, 0, job->largest_coef + first, end - first, found->n,
                             sizes);
        for (waiting *machine = lists[b], *next; machine; machine = next) {
            add_next_terms(self, found, machine, near ? values : NULL, first, end);
            next = machine->next;
            enlist(call, machine, lists, job->cells);
        }
    }
    bound_errors(found, sizes);
    take_sums(self, found, 0, call->n_machines, sums);
}

/* For many machines: keeps all the kernel values, and sums the machines block by block. If each machine has
 * only its own support vector (one_each), only the current block's kernel values are kept. */
static void sum_by_machines(wm_thread *self, answers *found, const wm_panel *panel) {
    const prediction *job = found->job;
    const wm_predict_call *call = job->call;
    wm_note_route(self, "scoring/by machines");
    const size_t n_held = job->one_each ? wm_min(MACHINE_BLOCK, call->support.n) : call->support.n;
    void **values = new_value_rows(self, found, n_held);
    bound_errors(found, NULL);
    double *sums = WM_NEW(self, double, wm_min(MACHINE_BLOCK, call->n_machines) * found->pitch);
    for (size_t first = 0; first < call->n_machines; first += MACHINE_BLOCK) {
        const size_t end = wm_min(first + MACHINE_BLOCK, call->n_machines);
        const size_t first_held = job->one_each ? first : 0, end_held = job->one_each ? end : n_held;
        if (first % (16 * MACHINE_BLOCK) == 0) wm_checkpoint(self);
        if (first == 0 || job->one_each)
            wm_panel_values(self, &call->queries, panel, job->support + first_held, end_held - first_held,
                            (wm_sink){.rows = values});
        WM_SET_ZERO(sums, (end - first) * found->pitch);
        for (size_t m = first; m < end; m++) {
            waiting machine = {call->term_start[m], call->term_start[m + 1],
                               sums + (m - first) * found->pitch, NULL};
            while (machine.term < machine.end)
                add_next_terms(self, found, &machine, values, first_held, end_held);
        }
        take_sums(self, found, first, end, sums);
    }
}

/* Panels --------------------------------------------------------------------------------------- */

static void predict_panel(wm_thread *self, void *context, size_t task) {
    const prediction *job = context;
    const wm_predict_call *call = job->call;
    const size_t first = task * job->panel_queries, n = wm_min(job->panel_queries, job->n - first);
    answers found = {job, n, .pitch = wm_round_up(n, job->cells && n > 1 ? WM_PANEL : NARROW_PANEL)};
    const void **queries =
        wm_fetch_rows(self, &call->queries, job->order ? job->order + first : NULL, first, n, found.facts);
    size_t n_fitting = 0, places[WM_PANEL];
    for (size_t q = 0; q < n; q++) {
        places[q] = job->order ? (size_t)job->order[first + q] : first + q;
        found.rows[q] = call->queries.order ? (size_t)call->queries.order[places[q]] : places[q];
        n_fitting += !(call->unsettled[places[q]] =
                           !(found.facts[q].grid_error <= call->queries.encoding.grid_tolerance));
    }
    if (!n_fitting) return;

    if (call->labels) found.votes = wm_new_votes(self, call->n_classes, n);
    const wm_panel panel = wm_open_panel(self, &call->queries, queries, n);
    if (job->only_coef) sum_one_machine(self, &found, &panel);
    else if (job->one_each || call->n_machines > call->support.n) sum_by_machines(self, &found, &panel);
    else sum_by_support(self, &found, &panel);
    wm_close_panel(&panel);

    for (size_t q = 0; q < n; q++) {
        uint8_t *unsettled = &call->unsettled[places[q]];
        if (*unsettled) continue;
        if (isnan(found.not_finite[q]) && !job->term_sums) wm_fail(self, WM_OVERFLOW, 0);
        *unsettled = isnan(found.not_finite[q]) || found.inaccurate[q];
        if (call->labels)
            *unsettled |= (call->labels[found.rows[q]] = wm_voting(self)->winner(&found.votes, q)) < 0;
    }
}

static void weigh_machines(wm_thread *self, prediction *job) {
    const wm_predict_call *call = job->call;
    double *magnitudes = WM_NEW(self, double, call->support.n);
    for (size_t s = 0; s < call->support.n; s++)
        magnitudes[s] =
            wm_magnitude(&call->support.encoding.kernel, call->support_norms[s]) + LEAST_MAGNITUDE;
    job->term_sums = WM_NEW(self, double, call->n_machines);
    job->largest_term = WM_NEW(self, double, call->n_machines);
    for (size_t m = 0; m < call->n_machines; m++) {
        double term_sum = 0, largest_term = 0;
        for (ptrdiff_t k = call->term_start[m]; k < call->term_start[m + 1]; k++) {
            const double term_size =
                (fabs(call->term_coef[k]) + LEAST_COEFFICIENT) * magnitudes[call->term_support[k]];
            term_sum += term_size;
            largest_term = term_size > largest_term ? term_size : largest_term;
        }
        job->term_sums[m] = term_sum;
        job->largest_term[m] = largest_term;
    }
}

/* Under a narrow kernel, most terms of a score are tiny, and a bound that ignores this settles few queries.
 */
static void share_term_sums(wm_thread *self, prediction *job) {
    const wm_predict_call *call = job->call;
    double *largest = job->largest_coef = WM_ZEROS(self, double, call->support.n), total = 0;
    for (ptrdiff_t k = 0; k < call->term_start[call->n_machines]; k++) {
        const double size = fabs(call->term_coef[k]) + LEAST_COEFFICIENT;
        if (size > largest[call->term_support[k]]) largest[call->term_support[k]] = size;
    }
    for (size_t s = 0; s < call->support.n; s++) total += largest[s] * (1 + LEAST_MAGNITUDE);
    for (size_t m = 0; m < call->n_machines; m++) job->term_sums[m] = total;
}

/* Cells in which every feature counts as varying. They need no boxes, which would take as long to find as a
 * single query takes to answer. */
static wm_cell *unenclosed_cells(wm_thread *self, const prediction *job) {
    const size_t n = job->call->support.n, depth = job->call->support.encoding.depth;
    uint8_t *features = WM_NEW(self, uint8_t, depth);
    void *unread_box = wm_alloc(self, 1, wm_box_bytes(&job->call->support.encoding));
    for (size_t k = 0; k < depth; k++) features[k] = (uint8_t)k;
    wm_cell *cells = WM_NEW(self, wm_cell, wm_ceil_div(n, WM_CELL));
    const bool by_masks = job->call->support.encoding.has_masks;
    for (size_t first = 0; first < n; first += WM_CELL)
        cells[first / WM_CELL] = (wm_cell){
            job->support + first, wm_min(WM_CELL, n - first), depth, unread_box, features, by_masks};
    return cells;
}

static void use_cells(wm_thread *self, prediction *job) {
    const wm_predict_call *call = job->call;
    job->cells = call->arranged ? wm_new_cells(self, &call->support.encoding, job->support, call->support.n)
                                : unenclosed_cells(self, job);
    job->cutoff.exponent = call->narrow ? FLOAT64_CUTOFF : -INFINITY;
    if (!call->narrow || !job->term_sums) return;
    if (!job->only_coef) share_term_sums(self, job);
    const double negligible = call->scores ? SKIPPED_SHARE * call->tol * call->unit : SKIPPED_IN_LABELS;
    job->cutoff.exponent = wm_cutoff_exponent(negligible, job->term_sums[0]);
    job->skipped_value = exp2(job->cutoff.exponent);
}

/* Shuffles the terms. Neighbours in the training data tend to have terms of the same sign, which would
 * make the float32 partial sums large, and so their rounding errors too. */
static void scatter_terms(wm_thread *self, prediction *job) {
    const size_t n = job->call->support.n, stride = wm_scattering_stride(n);
    const void **support = WM_NEW(self, const void *, n);
    double *coef = WM_NEW(self, double, n);
    for (size_t k = 0, s = 0; k < n; k++, s = (s + stride) % n)
        support[k] = job->support[s], coef[k] = job->only_coef[s];
    job->support = support;
    job->only_coef = coef;
}

static bool has_one_term_each(const wm_predict_call *call) {
    bool one_each = call->n_machines == call->support.n;
    for (size_t m = 0; m < call->n_machines && one_each; m++)
        one_each = (size_t)call->term_start[m + 1] == m + 1 && (size_t)call->term_support[m] == m;
    return one_each;
}

void wm_predict(wm_thread *self, const wm_predict_call *call) {
    const wm_encoding *encoding = &call->support.encoding;
    const size_t n_support = call->support.n, n_terms = (size_t)call->term_start[call->n_machines];
    const bool single = call->n_machines == 1 && n_terms == n_support && n_support > 0;
    prediction job = {call, wm_fetch_rows(self, &call->support, NULL, 0, n_support, NULL),
                      .only_coef = single ? call->term_coef : NULL, .one_each = has_one_term_each(call)};
    if (encoding->precision == WM_FLOAT32) weigh_machines(self, &job);
    if (single && encoding->precision == WM_FLOAT32 && call->scores && !call->arranged)
        scatter_terms(self, &job);
    /* Even cells that are not arranged are a little faster, since they apply the kernel's function in
     * registers. */
    const bool wants_cells = call->arranged || (single && n_support >= SUPPORT_FOR_CELLS);
    if (wants_cells && encoding->has_cells && !job.one_each && call->n_machines <= n_support)
        use_cells(self, &job);

    /* A model with many machines gets few queries per call, so narrower panels keep all threads busy. */
    const size_t each = wm_round_up(wm_ceil_div(call->queries.n, (size_t)wm_team_size(self)), NARROW_PANEL);
    job.panel_queries = call->n_machines >= MANY_MACHINES && each ? wm_min(each, WM_PANEL) : WM_PANEL;
    const double query_cycles = (double)n_support * encoding->cycles + (double)n_terms / 8 +
                                (double)call->n_machines + (double)encoding->depth + 60;
    const size_t n_queries = call->queries.n;
    const bool arranges = job.cells && call->narrow && n_queries > WM_PANEL && n_queries <= INT32_MAX;
    for (size_t first = 0; first < n_queries; first += job.n) {
        const size_t mark = wm_mark(self);
        job.n = arranges ? wm_min(ARRANGED_QUERIES, n_queries - first) : n_queries;
        if (arranges) {
            int32_t *order = wm_arrange(self, &call->queries, NULL, first, job.n);
            for (size_t k = 0; k < job.n; k++) order[k] += (int32_t)first;
            job.order = order;
        }
        wm_parallel_for(self, wm_ceil_div(job.n, job.panel_queries), query_cycles * (double)job.n,
                        predict_panel, &job);
        wm_release(self, mark);
    }
}
