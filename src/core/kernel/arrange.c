/* Arranging samples so that neighbours are next to each other, and judging whether that pays. See cells.h. */
#include "kernel/cells.h"
#include "runtime/select.h"

enum {
    /* A cut can be very uneven, so the tree's depth is limited, and with it the time to build it. */
    DEEPEST_CUT = 96,
    CYCLES_TO_ARRANGE = 100, /* per row */
    PROBED_ROWS = 48,
    PROBED_NEIGHBOURS = 3, /* each probed row is compared with this many others */
};

/* A kernel is narrow if at least NARROW_SHARE of its values are below 2^NARROW_EXPONENT. */
static const double NARROW_EXPONENT = -24, NARROW_SHARE = 0.2;
/* If a share s of the rows differ from a feature's commonest value, the feature is taken to vary in a share
 * of this times s of the cells. The features of one one-hot code then count as at most this many. */
static const double VARYING_PER_SHARE = 4;

typedef struct {
    const wm_encoding *encoding;
    const void *const *rows;
    int32_t *order, *spare;
    size_t ends[3]; /* its two children are order[ends[0] .. ends[1]) and order[ends[1] .. ends[2]) */
    int depth;
} tree_node;

static void arrange_child(wm_thread *self, void *context, size_t child) {
    tree_node node = *(const tree_node *)context;
    const size_t first = node.ends[child], n = node.ends[child + 1] - first;
    if (n <= WM_CELL || node.depth++ == DEEPEST_CUT) {
        if (n) node.spare[first] = (int32_t)n;
        return;
    }
    const size_t cut = wm_cells(self, node.encoding->precision)
                           ->cut_in_two(node.encoding, node.rows, node.order + first, n, node.spare + first);
    node.ends[0] = first, node.ends[1] = first + cut, node.ends[2] = first + n;
    wm_parallel_for(self, 2, CYCLES_TO_ARRANGE * (double)n, arrange_child, &node);
}

int32_t *wm_arrange(wm_thread *self, const wm_samples *samples, const int32_t *index, size_t first,
                    size_t n) {
    int32_t *order = WM_NEW(self, int32_t, 2 * n);
    const size_t mark = wm_mark(self);
    for (size_t i = 0; i < n; i++) order[i] = (int32_t)i;
    const void **rows = wm_fetch_rows(self, samples, index, first, n, NULL);
    arrange_child(self, &(tree_node){&samples->encoding, rows, order, order + n, .ends = {0, n}}, 0);
    wm_release(self, mark);
    return order;
}

static bool is_narrow(wm_thread *self, const wm_encoding *encoding, const void *const *rows) {
    const wm_cells_table *table = wm_cells(self, encoding->precision);
    const size_t box_bytes = wm_box_bytes(encoding);
    char *boxes = wm_alloc(self, PROBED_ROWS, box_bytes);
    for (size_t r = 0; r < PROBED_ROWS; r++) table->enclose(encoding, rows + r, 1, boxes + r * box_bytes);
    size_t n_apart = 0;
    for (size_t r = 0; r < PROBED_ROWS; r++)
        for (size_t k = 1; k <= PROBED_NEIGHBOURS; k++) {
            const char *other = boxes + (r + k * (PROBED_ROWS / 7 + 1)) % PROBED_ROWS * box_bytes;
            n_apart += table->box_exponent(encoding, boxes + r * box_bytes, other) <= NARROW_EXPONENT;
        }
    return (double)n_apart >= NARROW_SHARE * PROBED_ROWS * PROBED_NEIGHBOURS;
}

/* The share of the rows that differ from a feature's commonest value, if that is a majority. */
static double minority_share(const wm_encoding *encoding, const void *const *rows, size_t feature) {
    double values[PROBED_ROWS], leader;
    for (size_t r = 0; r < PROBED_ROWS; r++)
        values[r] = wm_get_real(encoding->precision, (const char *)rows[r] + WM_ADDEND_BYTES, feature);
    return (double)wm_count_minority(values, PROBED_ROWS, &leader) / PROBED_ROWS;
}

void wm_measure_locality(wm_thread *self, wm_locality_call *call) {
    const wm_samples *samples = &call->samples;
    const wm_encoding *encoding = &samples->encoding;
    int32_t index[PROBED_ROWS];
    for (size_t r = 0; r < PROBED_ROWS; r++) index[r] = (int32_t)(r * samples->n / PROBED_ROWS);
    const void **rows = wm_fetch_rows(self, samples, index, 0, PROBED_ROWS, NULL);
    double n_constant = 0;
    for (size_t k = 0; k < encoding->depth; k++)
        n_constant += fmax(1 - VARYING_PER_SHARE * minority_share(encoding, rows, k), 0);
    call->locality = (wm_locality){is_narrow(self, encoding, rows),
                                   n_constant * WM_KERNELS[encoding->kernel.kind].cost / encoding->effort};
    if (!call->order) return;
    const int32_t *order = wm_arrange(self, samples, NULL, 0, samples->n);
    for (size_t i = 0; i < samples->n; i++) call->order[i] = order[i];
}
