/* Singular values, low-rank approximations, class subspaces and distances to them.
 *
 * Every matrix here is dense and not empty. Each entry point fails with WM_NOT_FINITE on NaN or
 * infinity. A sample's result depends neither on the other samples nor on the number of threads. */
#ifndef WIDEMARGIN_SVD_H
#define WIDEMARGIN_SVD_H

#include "widemargin/matrix.h"

/* A list of matrices. If `stacked`, only matrices[0] is given, and matrix i has the same shape and starts
 * i * stride bytes later. Otherwise `matrices` has an entry for each, and the work is fastest if matrices of
 * similar shape are adjacent. */
typedef struct {
    const wm_matrix *matrices;
    size_t n_matrices;
    bool stacked;
    ptrdiff_t stride;
} wm_matrix_list;

/* The largest singular values of each matrix. */
typedef struct {
    wm_matrix_list inputs;
    size_t n_values; /* at most min(height, width) of every matrix */
    double *values;  /* out: n_matrices x n_values, descending */
} wm_singular_values_call;
WM_ENTRY_POINT(wm_singular_values, const wm_singular_values_call)

/* Each matrix's best approximation of a given rank. */
typedef struct {
    wm_matrix_list inputs;
    size_t rank;                   /* at most min(height, width) of every matrix */
    wm_matrix_list approximations; /* out: the same shapes, each C-contiguous float32 or float64 */
} wm_low_rank_call;
WM_ENTRY_POINT(wm_low_rank, const wm_low_rank_call)

/* The leading right singular vectors of each class's rows. */
typedef struct {
    wm_matrix samples;
    const ptrdiff_t *members;     /* row numbers, class by class */
    const ptrdiff_t *class_start; /* n_classes + 1 positions in `members` */
    size_t n_classes, n_components;
    double *bases;  /* out, given as zeros: n_classes x n_components x n_columns */
    double *values; /* out, given as zeros: n_classes x n_components; zero beyond a class's rank */
} wm_subspaces_call;
WM_ENTRY_POINT(wm_fit_subspaces, const wm_subspaces_call)

/* How far each basis B is from having rows that are orthonormal or zero: the largest absolute row sum of
 * BB' - D, where D is the nearest diagonal matrix of zeros and ones. A basis that is not finite gives NaN
 * or infinity, and does not fail the call. */
typedef struct {
    const double *bases; /* n_subspaces x n_components x n_features */
    size_t n_subspaces, n_components, n_features;
    double *errors; /* out: n_subspaces */
} wm_basis_errors_call;
WM_ENTRY_POINT(wm_basis_errors, const wm_basis_errors_call)

/* The norm of x - B'Bx for each query x and each basis B, whose rows are orthonormal or zero. */
typedef struct {
    wm_matrix queries;
    const double *bases; /* n_subspaces x n_components x n_columns */
    size_t n_subspaces, n_components;
    double basis_error; /* the largest from wm_basis_errors */
    bool one_norm;
    double *distances;  /* out: n_rows x n_subspaces, or NULL to ask for `nearest` */
    ptrdiff_t *nearest; /* out: n_rows; the first subspace at the least distance */
} wm_projection_call;
WM_ENTRY_POINT(wm_projection_distances, const wm_projection_call)

/* Finds each query's nearest subspace in float32, and gives -1 where the rounding error could change the
 * answer. A query that is not finite also gets -1, and does not fail the call. */
WM_ENTRY_POINT(wm_screen_subspaces, const wm_projection_call)

#endif
