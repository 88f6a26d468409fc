/* Prepares a tall matrix A of any type and layout, and feeds it to the product of dense/ to form A'A.
 *
 * A is converted one block of rows at a time, so it is never copied whole. Columns of zeros, such as the
 * borders of images, are left out. Small integers are multiplied in float32, and uint8 data by integer
 * instructions. Both are exact, and faster than float64. */
#include <string.h>

#include "dense/tables.h"
#include "svd/steps.h"

enum {
    DEPTH = 128,              /* rows of words in a gram_block, so that a strip of it fits in L1 */
    TASK_COLUMNS = 256,       /* columns read by one task: runs long enough for the prefetcher */
    INSPECTED_ENTRIES = 2048, /* entries that svd_inspect converts at a time, to fit in L1 */
    PIECES_PER_CHECKPOINT = 64,
    LARGEST_EXACT = 362, /* DEPTH * 362^2 < 2^24, so float32 sums a block of such integers exactly */
};

svd_operand svd_inspect(wm_thread *self, svd_view view, size_t sample) {
    const svd_blocks_table *blocks = svd_blocks(self, WM_FLOAT64);
    const size_t n_columns = view.columns.size;
    svd_operand operand = {.view = view, .kept = WM_NEW(self, ptrdiff_t, n_columns)};
    double *largest = WM_ZEROS(self, double, wm_round_up(n_columns, blocks->lanes));
    double *block = WM_NEW(self, double, INSPECTED_ENTRIES);

    /* Follow the layout in memory, except that rows shorter than a vector are read by columns too. */
    const bool by_columns = !lies_in_rows(view) || n_columns < blocks->lanes;
    const svd_view source = by_columns ? transposed(view) : view;
    const size_t widest = by_columns && lies_in_rows(view) ? DEPTH : INSPECTED_ENTRIES;
    double fractions = 0;
    size_t n_pieces = 0;
    for (size_t left = 0; left < source.columns.size; left += widest) {
        const svd_view band = column_range(source, left, widest);
        const size_t stride = wm_round_up(band.columns.size, blocks->lanes),
                     height = INSPECTED_ENTRIES / stride;
        if (stride > band.columns.size) WM_SET_ZERO(block, wm_min(height, band.rows.size) * stride);
        for (size_t top = 0; top < band.rows.size; top += height) {
            const svd_view piece = row_range(band, top, height);
            blocks->read(piece, block, stride);
            fractions += blocks->find_maxima(block, piece.rows.size, stride, by_columns,
                                             largest + (by_columns ? top : left));
            if (++n_pieces % PIECES_PER_CHECKPOINT == 0) wm_checkpoint(self);
        }
    }
    if (isnan(fractions)) wm_fail(self, WM_NOT_FINITE, sample);

    double magnitude = 0;
    for (size_t j = 0; j < n_columns; j++) {
        if (largest[j] > 0) operand.kept[operand.n_kept++] = (ptrdiff_t)j;
        if (largest[j] > magnitude) magnitude = largest[j];
    }
    operand.exact_in_float32 = fractions == 0 && magnitude <= LARGEST_EXACT;
    if (!operand.exact_in_float32) operand.view.scale = normalizing_scale(magnitude);
    return operand;
}

/* An odd number of cache lines, so that the rows of a block spread over all cache sets. */
static size_t odd_stride(size_t width, wm_precision precision) {
    const size_t per_line = 64 / wm_real_size(precision);
    return (wm_ceil_div(width, per_line) | 1) * per_line;
}

/* A block of the operand's rows on its way to the product: `depth` rows of words, with a word for each
 * kept column. A word is a double, a float, or the bytes of several rows. */
typedef struct {
    const svd_operand *operand;
    const svd_span *removed;
    wm_precision precision;
    size_t bytes_per_word; /* 0 unless the words are packed bytes */
    svd_view rows;
    char *words;
    size_t depth, stride;
} gram_block;

/* Converts a view to the block's words. For packed bytes, it also pads each row to whole vectors with
 * zeros. */
static void read_words(wm_thread *self, const gram_block *block, svd_view view, char *words, size_t stride) {
    const svd_blocks_table *blocks = svd_blocks(self, block->precision);
    const size_t per_word = block->bytes_per_word, width = wm_round_up(view.columns.size, blocks->lanes);
    if (!per_word) {
        blocks->read(view, words, stride);
        return;
    }
    const size_t height = lies_in_rows(view) && width > blocks->lanes ? 16 : DEPTH;
    float *floats = WM_ZEROS(self, float, height *width);
    for (size_t top = 0; top < view.rows.size; top += height) {
        const svd_view rows = row_range(view, top, height);
        WM_SET_ZERO(floats + rows.rows.size * width, (height - rows.rows.size) * width);
        blocks->read(rows, floats, width);
        wm_products(self, WM_FLOAT32)
            ->pack_bytes(floats, wm_ceil_div(rows.rows.size, per_word), width,
                         (float *)words + top / per_word * stride, stride);
    }
}

/* Reads TASK_COLUMNS kept columns. Reading the columns of zeros between them and then dropping those is
 * faster than converting scattered entries. */
static void read_columns(wm_thread *self, void *context, size_t task) {
    const gram_block *block = context;
    const size_t first = task * TASK_COLUMNS, count = wm_min(TASK_COLUMNS, block->operand->n_kept - first);
    const ptrdiff_t *kept = block->operand->kept + first;
    const svd_view range =
        column_range(block->rows, (size_t)kept[0], (size_t)(kept[count - 1] - kept[0]) + 1);
    char *words = block->words + first * wm_real_size(block->precision);
    if (range.columns.size == count) {
        read_words(self, block, range, words, block->stride);
        return;
    }
    const size_t stride = odd_stride(range.columns.size, block->precision);
    char *all = wm_alloc(self, block->depth * stride, wm_real_size(block->precision));
    read_words(self, block, range, all, stride);
    svd_blocks(self, block->precision)
        ->pick_columns(all, stride, block->depth, kept, count, words, block->stride);
}

/* Reads one strip of rows, with the `removed` vectors projected out of each. */
static void read_deflated_rows(wm_thread *self, void *context, size_t task) {
    const gram_block *block = context;
    const svd_blocks_table *blocks = svd_blocks(self, WM_FLOAT64);
    const svd_projection_table *projection = svd_projection(self, WM_FLOAT64);
    const svd_strip strip = projection->read_strip(self, block->rows, task * blocks->strip, block->removed);
    projection->remove_span(block->removed, strip);
    svd_view kept = view_of_doubles(strip.entries, block->operand->n_kept, strip.n_samples, blocks->strip);
    kept.rows.indices = block->operand->kept;
    blocks->read(transposed(kept), (double *)block->words + task * blocks->strip * block->stride,
                 block->stride);
}

/* Scaling a huge fill value down to 1 makes all ordinary entries negligible. This sets them to zero. */
static void flush(double *entries, size_t count) {
    for (size_t i = 0; i < count; i++) entries[i] = flushed(entries[i]);
}

static svd_reduction zero_gram(wm_thread *self, size_t order) {
    /* The stride holds whole vectors of floats, and is an odd number of cache lines. Only the lower
     * triangle, and what the product writes beyond it, is cleared. */
    const size_t n_rows = wm_padded(order);
    const size_t stride = wm_round_up(order, 16) + 8;
    svd_reduction gram = {.order = order, .stride = stride, .matrix = WM_NEW(self, double, n_rows *stride)};
    for (size_t i = 0; i < n_rows; i++)
        WM_SET_ZERO(gram.matrix + i * stride, wm_min(i + WM_WIDEST_STRIP, stride));
    gram.work = memset(WM_NEW(self, double, (3 + SVD_PARTS) * stride), 0, 3 * stride * sizeof(double));
    gram.diagonal = WM_NEW(self, double, 2 * stride);
    gram.off_diagonal = gram.diagonal + stride;
    return gram;
}

void svd_read_piece(wm_thread *self, svd_view view, size_t top, double *piece) {
    const size_t size = view.columns.size * SVD_PIECE;
    if (top % (PIECES_PER_CHECKPOINT * SVD_PIECE) == 0) wm_checkpoint(self);
    if (top + SVD_PIECE > view.rows.size) WM_SET_ZERO(piece, size);
    svd_blocks(self, WM_FLOAT64)->read(transposed(row_range(view, top, SVD_PIECE)), piece, SVD_PIECE);
    if (view.scale < SVD_NEGLIGIBLE) flush(piece, size);
}

static svd_reduction gram_of_long_columns(wm_thread *self, const svd_operand *operand) {
    wm_note_route(self, "svd Gram/long columns");
    const svd_reduction gram = zero_gram(self, operand->n_kept);
    double *piece = WM_NEW(self, double, operand->view.columns.size *SVD_PIECE);
    for (size_t top = 0; top < operand->view.rows.size; top += SVD_PIECE) {
        svd_read_piece(self, operand->view, top, piece);
        for (size_t j = 0; j < gram.order; j++)
            if ((size_t)operand->kept[j] != j)
                WM_COPY(piece + j * SVD_PIECE, piece + operand->kept[j] * SVD_PIECE, SVD_PIECE);
        svd_long_rows(self)->add_gram(piece, gram.order, gram.matrix, gram.stride);
    }
    /* The reduction reads each row to the end of the vector that holds its diagonal entry. */
    for (size_t i = 0; i < gram.order; i++)
        for (size_t j = 0; j < i; j++) gram.matrix[j * gram.stride + i] = gram.matrix[i * gram.stride + j];
    return gram;
}

svd_reduction svd_gram(wm_thread *self, const svd_operand *operand, const svd_span *removed) {
    if (!removed && svd_has_long_columns(operand->view)) return gram_of_long_columns(self, operand);
    const wm_precision precision = operand->exact_in_float32 && !removed ? WM_FLOAT32 : WM_FLOAT64;
    const wm_products_table *products = wm_products(self, precision);
    const svd_blocks_table *blocks = svd_blocks(self, precision);
    const size_t order = operand->n_kept, stride = odd_stride(order, precision);
    const svd_reduction gram = zero_gram(self, order);
    const size_t mark = wm_mark(self), per_word = operand->view.dtype == WM_U8 ? products->bytes_per_word : 0;
    if (removed) wm_note_route(self, "svd Gram/deflated");
    else if (per_word) wm_note_route(self, "svd Gram/bytes");
    else wm_note_route(self, precision == WM_FLOAT32 ? "svd Gram/small integers" : "svd Gram/float64");

    const size_t rows_per_word = wm_max(per_word, 1), size = wm_real_size(precision);
    const size_t most_depth = wm_min(DEPTH, operand->view.rows.size);
    gram_block block = {
        operand,         removed, precision, per_word, .words = wm_alloc(self, most_depth * stride, size),
        .stride = stride};
    for (size_t i = 0; i < most_depth; i++)
        memset(block.words + (i * stride + order) * size, 0, (stride - order) * size);
    for (size_t top = 0; order && top < operand->view.rows.size; top += DEPTH * rows_per_word) {
        block.rows = row_range(operand->view, top, DEPTH * rows_per_word);
        block.depth = wm_ceil_div(block.rows.rows.size, rows_per_word);
        const double entries = (double)(block.rows.rows.size * block.rows.columns.size);
        if (removed)
            wm_parallel_for(self, wm_ceil_div(block.depth, blocks->strip),
                            entries * (double)removed->n_vectors / 8, read_deflated_rows, &block);
        else wm_parallel_for(self, wm_ceil_div(order, TASK_COLUMNS), entries, read_columns, &block);
        if (operand->view.scale < SVD_NEGLIGIBLE) flush((double *)block.words, block.depth * stride);
        const wm_product product = {.m = wm_round_up(order, svd_blocks(self, WM_FLOAT64)->lanes),
                                    .n = wm_round_up(order, blocks->lanes),
                                    .k = block.depth,
                                    .a = {block.words, 1, stride},
                                    .b = {block.words, stride},
                                    .c = {gram.matrix, gram.stride},
                                    .sign = 1,
                                    .shape = WM_LOWER_C};
        (per_word ? products->multiply_bytes : products->multiply_threaded)(self, &product);
    }
    wm_release(self, mark);
    return gram;
}
