/* A band: the kernel values of a few dozen rows against the whole basis, which stay in the second-level cache
 * while they are used. The basis forms the panels of kernel/panel.h, and is packed once for a whole call. */
#ifndef WM_BANDS_H
#define WM_BANDS_H

#include "kernel/block.h"
#include "widemargin/reduced.h"

typedef struct {
    const wm_samples *basis, *rows;
    const void **columns; /* the encoded basis vectors, or NULL if the rows hold their kernel values */
    wm_panel *panels;     /* or NULL, if sparse panels are too large to keep and each band builds them */
    size_t height;        /* the rows of a full band: a multiple of WM_BUFFER_ROWS */
    size_t pitch;         /* the values from one row of a band to the next; those past the basis are zero */
    double row_cycles;    /* roughly what one row's values cost */
} wm_bands;

/* Prepares the basis, in this thread's scratch memory. All threads may then use it. */
wm_bands wm_open_bands(wm_thread *self, const wm_samples *basis, const wm_samples *rows);

/* Pointers to the rows of a band of zeros, in scratch memory. The rows follow each other. */
void **wm_new_band(wm_thread *self, const wm_bands *bands);

/* Computes the values of rows first .. first + count - 1, where count is at most the height. */
void wm_fill_band(wm_thread *self, const wm_bands *bands, size_t first, size_t count, void *const *band);

/* to[j] = from[j], where `to` has this precision. */
static inline void wm_store_reals(wm_precision precision, const double *restrict from, size_t count,
                                  void *restrict to) {
    if (precision == WM_FLOAT64) memcpy(to, from, count * sizeof *from);
    else
        for (size_t j = 0; j < count; j++) ((float *)to)[j] = (float)from[j];
}

/* Vector routines on the rows of a band, which read `width` values rounded up to whole vectors. */
typedef struct {
    /* out[i * n_vectors + v] = band[i] . vectors[v], where the vectors have the band's precision. Rows are
     * read, and `out` is written, up to the next multiple of WM_BUFFER_ROWS. */
    void (*dots)(const void *const *band, size_t n_rows, const void *const *vectors, size_t n_vectors,
                 size_t width, double *out);
    /* The position of a row's largest value, or -1 if none is positive. */
    ptrdiff_t (*largest)(const void *row, size_t width);
} wm_band_routines_table;

WM_DISPATCH(wm_band_routines)

#endif
