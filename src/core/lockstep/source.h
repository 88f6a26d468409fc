/* The caller's rows, read in place, and the passes over them that all the machines of a cohort share. */
#ifndef WM_LOCKSTEP_SOURCE_H
#define WM_LOCKSTEP_SOURCE_H

#include "dense/dense.h"
#include "widemargin/lockstep.h"

typedef struct {
    const wm_matrix *X;
    const ptrdiff_t *rows; /* the rows of X that take part, or NULL for the first `count` */
    size_t count;
    double bias;
    const double *squares; /* |x|^2 for each row of X, without the bias; NULL if X has not been checked */
} wm_row_source;

static inline size_t wm_source_row(const wm_row_source *source, size_t i) {
    return source->rows ? (size_t)source->rows[i] : i;
}

static inline double wm_values_per_row(const wm_matrix *X) {
    return X->row_start ? (double)X->row_start[X->n_rows] / (double)X->n_rows : (double)X->n_columns;
}

/* The most values that any of the rows first .. first + count - 1 stores. */
size_t wm_longest_row(wm_thread *self, const wm_row_source *source, size_t first, size_t count);

/* Checks every row of X, and returns their squared norms. */
double *wm_check_rows(wm_thread *self, const wm_matrix *X);

typedef enum {
    WM_PLAIN_SUM,       /* sum += X' factors */
    WM_SUM_OF_SQUARES,  /* the same with each entry of X squared, which gives a Hessian's diagonal */
    WM_SUM_OF_SIZES,    /* sum += |X|' |factors|, which bounds the rounding of the plain sum */
    WM_HESSIAN_PRODUCT, /* sum += X' (factors * (X vector)) */
    WM_COUPLED_PRODUCT, /* the same, with each row of X vector centred on the machines that have a factor */
} wm_sum_kind;

/* One pass, for several machines. A matrix with a row per feature has the given stride. A matrix with a row
 * per sample has no padding. */
typedef struct {
    const wm_row_source *source;
    size_t n_machines, stride;
    const double *vector; /* may be NULL */
    const double *last;   /* the row of `vector` for the bias */
    double *scores;       /* out, unless it is NULL: X vector */
    /* Unless scores are wanted, a row is skipped if all its factors are zero. */
    const double *factors;
    wm_sum_kind kind;
    double *sum;  /* may be NULL. Its rows are padded, and one of them is for the bias */
    double share; /* an estimate of the share of the rows that is not skipped */
} wm_pass;

void wm_run_shared_pass(wm_thread *self, const wm_pass *pass);

/* The processor cycles that one row of a pass takes, roughly. */
double wm_pass_cycles(const wm_matrix *X, size_t n_machines);

/* gram += sign sum_i factors[i] x_i x_i', in the upper triangle. */
typedef struct {
    const wm_row_source *source;
    const ptrdiff_t *chosen; /* positions in the source */
    const double *factors;   /* positive, one per chosen row */
    size_t count;
    double sign;
    /* The features to use, in ascending order, and each feature's place among them or -1. The bias counts as
     * feature n_columns. Both are NULL for all features. */
    const int32_t *features, *places;
    size_t order;
} wm_gram_terms;

/* `gram` needs room for wm_gram_size(order) values. float32 is used only on rows that are copied into dense
 * blocks. */
void wm_add_source_gram(wm_thread *self, const wm_gram_terms *terms, wm_precision precision, double *gram);
static inline size_t wm_gram_size(size_t order) { return (order + 1) * wm_padded(order); }
double wm_gram_cycles(const wm_matrix *X, size_t order, wm_precision precision);

/* The vector routines beneath these. Each has the signature of a task of wm_sum_in_parts(). */
typedef void (*wm_part_task)(wm_thread *self, const void *context, size_t first, size_t count, double *sum);

typedef struct {
    wm_part_task check, pass;
    /* Row i of the source in float64: its stored values, in place or in `buffer`. */
    wm_entries (*read)(const wm_row_source *source, size_t i, double *buffer);
} wm_source_passes_table;
WM_DISPATCH_F64(wm_source_passes)

typedef struct {
    wm_part_task by_blocks, by_pairs;
} wm_source_grams_table;
WM_DISPATCH(wm_source_grams)

#endif
