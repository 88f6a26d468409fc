"""Sparse rows in the form that the core reads, and the columns that they use."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import get_config

from .._typing import Array, Data, Matrix


def check_rows(matrix: Any) -> None:
    """Raise `ValueError` unless this is a CSR matrix whose indices all stay within it."""
    if matrix.format != "csr" or matrix.ndim != 2:
        raise ValueError(f"a sparse matrix is stored as {matrix.format}, not as rows")
    matrix.check_format()
    if (np.diff(matrix.indptr) < 0).any():  # SciPy skips this when the last row ends at zero
        raise ValueError("the rows of a sparse matrix overlap")


def dense(matrix: Matrix) -> Array:
    return matrix.toarray() if sp.issparse(matrix) else matrix


def compressed_rows(X: Data) -> Matrix:
    """A CSR array as the core reads it: float64 values, sorted int32 columns, and no duplicates.

    It shares with `X` any arrays that need no conversion.
    """
    if X.shape[1] > np.iinfo(np.int32).max:
        raise ValueError(f"X has {X.shape[1]} features; sparse input may have at most 2**31 - 1.")
    try:
        rows = sp.csr_array(X, dtype=np.float64)
        check_rows(rows)
    except ValueError as error:
        raise ValueError(f"X is not a valid sparse matrix: {error}") from None
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    rows.data = np.ascontiguousarray(rows.data)
    rows.indices = np.ascontiguousarray(rows.indices, dtype=np.int32)
    rows.indptr = np.ascontiguousarray(rows.indptr, dtype=np.intp)
    return rows


def narrow_csr(values: Array, columns: Array, starts: Array, shape: tuple[int, int]) -> Matrix:
    """A CSR array of these parts, with 32-bit indices if they suffice.

    SciPy widens the columns of every operand of a product or a selection if one index is 64-bit.
    """
    dtype = np.int32 if max(len(values), *shape) < 2**31 else np.int64
    indices = columns.astype(dtype, copy=False), starts.astype(dtype, copy=False)
    return sp.csr_array((values, *indices), shape=shape)


def as_sparse(matrix: Matrix) -> Matrix:
    """A CSR matrix as the class that scikit-learn is configured to return, array or matrix."""
    cls = sp.csr_array if get_config().get("sparse_interface") == "sparray" else sp.csr_matrix
    return cls((matrix.data, matrix.indices, matrix.indptr), shape=matrix.shape)


def is_very_wide(X: Matrix) -> bool:
    """Whether X is sparse, and so wide that an array with an entry per column would dwarf it."""
    return bool(sp.issparse(X) and X.shape[1] > 16 * X.nnz > 0)


def used_columns(X: Matrix) -> Array:
    """The columns of a CSR matrix that store a value, in ascending order."""
    if is_very_wide(X):
        return np.unique(X.indices)
    used = np.zeros(X.shape[1], dtype=bool)
    used[X.indices] = True
    return used.nonzero()[0]


def only_columns(X: Matrix, columns: Array) -> Matrix:
    """``X[:, columns]`` for ascending columns, in time independent of the number of columns."""
    if not is_very_wide(X):
        return X[:, columns]
    places = columns.searchsorted(X.indices)
    kept = np.append(columns, -1)[places] == X.indices
    starts = np.r_[0, kept.cumsum()][X.indptr]
    return sp.csr_array((X.data[kept], places[kept], starts), shape=(X.shape[0], len(columns)))
