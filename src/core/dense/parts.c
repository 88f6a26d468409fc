/* Sharing a sum over rows among threads. The rows are cut into parts by the size of the work alone, and the
 * parts' sums are added in order. So no result depends on the number of threads. */
#include "dense/dense.h"

/* A part should hold at least this many processor cycles of work, to repay handing it to a thread. */
#define PART_CYCLES 4e4

typedef struct {
    wm_parts parts;
    size_t part_rows, size;
    double *out, *copies; /* the first part adds to `out`, and each other to a zeroed copy */
} parted_sum;

static void run_part(wm_thread *self, void *context, size_t part) {
    const parted_sum *all = context;
    const size_t first = part * all->part_rows;
    double *sum =
        part && all->size ? wm_clear(self, all->copies + (part - 1) * all->size, all->size) : all->out;
    all->parts.task(self, all->parts.context, first, wm_min(all->part_rows, all->parts.count - first), sum);
}

void wm_sum_in_parts(wm_thread *self, wm_parts parts, double *out, size_t size) {
    const size_t mark = wm_mark(self);
    const double cycles = parts.row_cycles * (double)parts.count;
    if (parts.count == 0) return;
    size_t n_parts = wm_min((size_t)wm_lesser(cycles / PART_CYCLES, WM_MOST_PARTS), parts.most_parts);
    n_parts -= n_parts > 2 && n_parts % 2; /* an even number divides among two threads */
    const size_t part_rows = wm_padded(wm_ceil_div(parts.count, wm_max(n_parts, 1)));
    n_parts = wm_ceil_div(parts.count, part_rows);
    if (n_parts == 1) {
        parts.task(self, parts.context, 0, parts.count, out);
    } else {
        parted_sum all = {parts, part_rows, size, out, WM_NEW(self, double, (n_parts - 1) * size)};
        wm_parallel_for(self, n_parts, cycles, run_part, &all);
        const wm_rows sums = wm_dense_rows(all.copies, size, n_parts - 1);
        double ones[WM_MOST_PARTS];
        for (size_t part = 0; part < WM_MOST_PARTS; part++) ones[part] = 1;
        wm_dense(self)->accumulate(&sums, ones, out);
    }
    wm_release(self, mark);
}
