"""`kernel_matrix`, and the routes to a whole matrix of kernel values."""

import numpy as np
import scipy.sparse as sp

from .._base.config import thread_count
from .._checks.data import check_finite, check_matrix
from .._checks.parameters import (
    KERNEL_NAMES,
    NON_NEGATIVE,
    NONE,
    RULES,
    check_parameters,
    either,
    one_of,
)
from .._checks.sparse import compressed_rows
from .._core.kernel import Samples, Survey
from .._core.runtime import NotFiniteError, note_route
from .._typing import Array, Data, Matrix
from .kernels import Kernel, fastest_layout, for_conversion_blocks, survey_rows

# A sparse X is compared with a dense Y by making Y sparse if X has less than this density, and
# otherwise by making each row of X dense.
_SPARSE_AGAINST_DENSE = 1 / 16
# Against at most this many rows, a survey of the others costs more than it can save.
_FEW_ROWS = 32
# Float32 may sum this many products, as it does in the core.
_LONGEST_FLOAT32_SUM = 256
# Up to this gamma, a product that underflows is negligible in any kernel.
_LARGEST_PLAIN_GAMMA = 1e6

_MATRIX_RULES = RULES | {"kernel": one_of(*KERNEL_NAMES), "gamma": either(NONE, NON_NEGATIVE)}


def _common_encoding(rows: Survey, columns: Survey, kernel: Kernel, float32: bool) -> Samples:
    """`columns` in the fastest encoding that also suits `rows`, to the result's precision."""
    for single in (float32 and rows.encoded(kernel, True, False) is not None, False):
        if (quantised := columns.encoded(kernel, single, True)) and quantised.shares_grid(rows):
            return quantised
        if samples := columns.encoded(kernel, single, False, True):
            return samples
    raise AssertionError("Float64 serves all rows.")


def _products_with_one(rows: Matrix, columns: Matrix, kernel: Kernel) -> Array | None:
    """A kernel of dot products between one dense row and many, or None if this route does not suit.

    It reads the many rows once, in their own layout. Each of their values is in some product, so
    if one is not finite the result is None too.
    """
    is_short = rows.shape[1] <= _LONGEST_FLOAT32_SUM
    if not (
        kernel.is_of_products
        and kernel.gamma <= _LARGEST_PLAIN_GAMMA
        and all(isinstance(each, np.ndarray) for each in (rows, columns))
        and min(len(rows), len(columns)) == 1
        and rows.dtype == columns.dtype
        and (rows.dtype == np.float64 or (rows.dtype == np.float32 and is_short))
    ):
        return None
    with np.errstate(all="ignore"):  # not matmul, since a BLAS may skip the factors of a zero
        products = np.einsum("ik,jk->ij", rows, columns).astype(np.float64, copy=False)
        if not np.isfinite(products.sum()):
            return None
        note_route("kernel matrix/one row")
        return kernel.diagonal(products)


def _few_rows(few: Matrix, kernel: Kernel, n_threads: int) -> Samples:
    """The rows in float64, an encoding that serves any other rows without a survey of those."""
    note_route("kernel matrix/few rows")
    samples = survey_rows(few, kernel.name, n_threads).encoded(kernel, False, False)
    assert samples is not None
    return samples


def _by_best_route(
    rows: Matrix, columns: Matrix, kernel: Kernel, float32: bool, n_threads: int
) -> tuple[Array, float]:
    """The kernel matrix, and the largest norm of any row, or infinity if that was not measured."""
    if rows is not columns:
        if (values := _products_with_one(rows, columns, kernel)) is not None:
            return values, np.inf
        if columns.shape[0] <= _FEW_ROWS:
            return _few_rows(columns, kernel, n_threads).matrix(rows, n_threads), np.inf
        if rows.shape[0] <= _FEW_ROWS and sp.issparse(rows) == sp.issparse(columns):
            return _few_rows(rows, kernel, n_threads).matrix(columns, n_threads, True), np.inf
    row_survey = survey_rows(rows, kernel.name, n_threads)
    survey = row_survey if rows is columns else survey_rows(columns, kernel.name, n_threads)
    values = _common_encoding(row_survey, survey, kernel, float32).matrix(rows, n_threads)
    if rows is columns and not kernel.is_of_products:
        np.fill_diagonal(values, kernel.diagonal(survey.norms))
    return values, max(row_survey.largest_norm, survey.largest_norm)


def _values(rows: Matrix, columns: Matrix, kernel: Kernel, float32: bool, n_threads: int) -> Array:
    """The kernel matrix of checked input. If `columns` is sparse, `rows` must be too."""
    try:
        values, largest = _by_best_route(rows, columns, kernel, float32, n_threads)
    except NotFiniteError:
        if rows is not columns:
            check_finite(columns, "Y")
        raise
    with np.errstate(all="ignore"):
        values = values.astype(np.float32 if float32 else np.float64, order="C", copy=False)
        if not kernel.is_of_products:  # such values are at most 1
            return values
        bound = max(largest, float(kernel._replace(coef0=abs(kernel.coef0)).diagonal(largest)))
    # The values are scanned for overflow only if their upper bound is near the largest float.
    doubtful = not bound < float(np.finfo(values.dtype).max) / 2
    if doubtful and not np.isfinite([values.min(), values.max()]).all():
        raise ValueError(
            f"The {kernel.name} kernel overflows {values.dtype}. Scale X, or lower gamma or degree."
        )
    return values


def _mixed_values(X: Matrix, Y: Matrix, kernel: Kernel, float32: bool, n_threads: int) -> Array:
    """`_values` for one sparse and one dense matrix, which is converted to CSR block by block."""
    values = np.empty((X.shape[0], Y.shape[0]), np.float32 if float32 else np.float64)

    def fill(block: slice) -> None:
        if sp.issparse(X):
            values[:, block] = _values(X, compressed_rows(Y[block]), kernel, float32, n_threads)
        else:
            values[block] = _values(compressed_rows(X[block]), Y, kernel, float32, n_threads)

    for_conversion_blocks(Y if sp.issparse(X) else X, fill)
    return values


def kernel_matrix(
    X: Data,
    Y: Data = None,
    *,
    kernel: str = "rbf",
    gamma: float | None = None,
    degree: int = 3,
    coef0: float = 0.0,
    n_jobs: int | None = None,
) -> Array:
    """The kernel's value for every row of `X` with every row of `Y`.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_X, n_features)
    Y : array-like or sparse matrix of shape (n_Y, n_features), default=None
        None stands for `X`.
    kernel : str, default="rbf"
        - "rbf": ``exp(-gamma sum (x - y)^2)``
        - "laplacian": ``exp(-gamma sum |x - y|)``
        - "chi2": ``exp(-gamma sum (x - y)^2 / (x + y))``, for non-negative input
        - "linear": ``x.y``
        - "poly": ``(gamma x.y + coef0)^degree``
        - "sigmoid": ``tanh(gamma x.y + coef0)``
        - "cosine": ``x.y / (|x| |y|)``, or 0 if a row is zero
        - "tanimoto": ``x.y / (x.x + y.y - x.y)``, or 1 if both rows are zero
    gamma : float, default=None
        None stands for ``1 / n_features``.
    degree : int, default=3
    coef0 : float, default=0.0
    n_jobs : int, default=None
        Threads. None uses every core that the process may use.

    Returns
    -------
    ndarray of shape (n_X, n_Y)
        float32 if all input is, and float64 otherwise.

    Examples
    --------
    >>> from widemargin import kernel_matrix
    >>> kernel_matrix([[0.0, 1.0], [2.0, 3.0]], kernel="linear")
    array([[ 1.,  3.],
           [ 3., 13.]])
    """
    check_parameters("kernel_matrix", locals(), _MATRIX_RULES)
    inputs = [X] if Y is None or Y is X else [X, Y]
    checked = [
        check_matrix(each, name=name, sparse=True) for each, name in zip(inputs, "XY", strict=False)
    ]
    float32 = all(
        (given if sp.issparse(given) else each).dtype == np.float32
        for given, each in zip(inputs, checked, strict=True)
    )
    X, Y = checked[0], checked[-1]
    if X.shape[1] != Y.shape[1]:
        raise ValueError(f"X has {X.shape[1]} features, but Y has {Y.shape[1]}.")
    gamma = 1 / X.shape[1] if gamma is None else float(gamma)
    options = Kernel(kernel, gamma, int(degree), float(coef0)), float32, thread_count(n_jobs)

    # Choose dense or sparse layouts so that the time is proportional to the number of stored
    # values.
    if X is Y:
        X = Y = fastest_layout(X)
    elif not sp.issparse(X) or X.nnz >= _SPARSE_AGAINST_DENSE * X.shape[0] * X.shape[1]:
        Y = fastest_layout(Y)
    elif not sp.issparse(Y):
        return _mixed_values(X, Y, *options)
    return (_mixed_values if sp.issparse(Y) and not sp.issparse(X) else _values)(X, Y, *options)
