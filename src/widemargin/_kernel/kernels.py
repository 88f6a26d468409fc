"""The kernels, and matrices of their values."""

import math
from typing import Any, NamedTuple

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
from .._core.runtime import NotFiniteError
from .._typing import Array, Data, Floats, Indices, Matrix

# From this density on, dense rows are faster than sparse ones, and take at most twice the memory.
_DENSE_FROM = 1 / 3
# Below this density, sparse rows meet dense ones sooner as they are than spread out.
_SPARSE_AGAINST_DENSE = 1 / 16

_MATRIX_RULES = RULES | {"kernel": one_of(*KERNEL_NAMES), "gamma": either(NONE, NON_NEGATIVE)}


class Kernel(NamedTuple):
    """A kernel with a numeric gamma."""

    name: str
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0

    def of_products(self, products: Any) -> Floats:
        """k(x, x), given x.x."""
        if self.name in ("linear", "precomputed"):
            return products
        argument = self.gamma * np.asarray(products) + self.coef0
        if self.name == "poly":
            with np.errstate(over="ignore"):
                return argument**self.degree
        return np.tanh(argument) if self.name == "sigmoid" else np.ones_like(argument)


def fastest_layout(X: Matrix) -> Matrix:
    """Sparse rows that are mostly full, as dense ones."""
    if sp.issparse(X) and X.nnz >= _DENSE_FROM * X.shape[0] * X.shape[1]:
        return X.toarray()
    return X


def matching_layout(X: Matrix, other: Matrix) -> Matrix:
    """`X` in a layout that the core can set against `other`."""
    return compressed_rows(X) if sp.issparse(other) and not sp.issparse(X) else X


def survey_rows(
    X: Matrix,
    name: str,
    n_threads: int,
    order: Indices | None = None,
    weights: Floats | None = None,
) -> Survey:
    """Survey rows for the kernel of this name. Only rbf is indifferent to where the origin lies."""
    if name == "precomputed":
        diagonal = X.diagonal() if order is None else X.diagonal()[order]
        # The core reads a sample's kernel values down a column of what it is given.
        return Survey(X.T, order, None, False, n_threads, diagonal.astype(np.float64))
    return Survey(X, order, weights, name == "rbf", n_threads)


def resolve_gamma(gamma: float | str, survey: Survey) -> float:
    """A number for "scale", by the weighted variance of the surveyed rows, or for "auto"."""
    n_features = survey.X.shape[1]
    if not isinstance(gamma, str):
        return float(gamma)
    if gamma == "auto":
        return 1 / n_features
    variance = survey.variance
    scaled = 1 / (n_features * variance) if variance else 1.0
    if not 0 < scaled < math.inf:
        raise ValueError("The variance of X overflows or underflows float64. Scale X.")
    return scaled


def fastest_encoding(survey: Survey, kernel: Kernel) -> Samples:
    """The quickest arithmetic that is exact to float64."""
    samples = survey.encoded(kernel, False, True) or survey.encoded(kernel, False, False)
    assert samples is not None
    return samples


def _common_layout(X: Matrix, Y: Matrix) -> tuple[Matrix, Matrix]:
    """The two sides of a kernel matrix, in layouts whose cost follows their stored values."""
    if X is Y:
        return (fastest_layout(X),) * 2
    if sp.issparse(X) and X.nnz < _SPARSE_AGAINST_DENSE * X.shape[0] * X.shape[1]:
        return X, compressed_rows(Y)
    Y = fastest_layout(Y)
    return matching_layout(X, Y), Y


def _common_encoding(rows: Survey, columns: Survey, kernel: Kernel, narrow: bool) -> Samples:
    """The columns, in the quickest arithmetic that gives every value to the result's precision."""
    for float32 in (narrow and rows.encoded(kernel, True, False) is not None, False):
        if (levels := columns.encoded(kernel, float32, True)) and levels.shares_grid(rows):
            return levels
        if samples := columns.encoded(kernel, float32, False, True):
            return samples
    raise AssertionError("Float64 serves all rows.")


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
    kernel : {"rbf", "linear", "poly", "sigmoid"}, default="rbf"
        ``exp(-gamma |x - y|^2)``, ``x.y``, ``(gamma x.y + coef0)^degree`` or
        ``tanh(gamma x.y + coef0)``.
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
    narrow = all(
        (given if sp.issparse(given) else each).dtype == np.float32
        for given, each in zip(inputs, checked, strict=True)
    )
    rows, columns = _common_layout(checked[0], checked[-1])
    if rows.shape[1] != columns.shape[1]:
        raise ValueError(f"X has {rows.shape[1]} features, but Y has {columns.shape[1]}.")
    chosen = Kernel(
        kernel, 1 / rows.shape[1] if gamma is None else float(gamma), int(degree), float(coef0)
    )
    n_threads = thread_count(n_jobs)

    row_survey = survey = survey_rows(rows, kernel, n_threads)
    if rows is not columns:
        try:
            survey = survey_rows(columns, kernel, n_threads)
        except NotFiniteError:
            check_finite(columns, "Y")
            raise
    values = _common_encoding(row_survey, survey, chosen, narrow).matrix(rows, n_threads)

    with np.errstate(over="ignore"):
        values = values.astype(np.float32 if narrow else np.float64, copy=False)
    if kernel == "rbf":
        if rows is columns:
            np.fill_diagonal(values, 1)
        return values
    largest = max(row_survey.largest_norm, survey.largest_norm)
    bound = max(largest, float(chosen._replace(coef0=abs(chosen.coef0)).of_products(largest)))
    # A pass over the values is spared where their bound leaves no doubt.
    doubtful = not bound < float(np.finfo(values.dtype).max) / 2
    if doubtful and not np.isfinite([values.min(), values.max()]).all():
        raise ValueError(
            f"The {kernel} kernel overflows {values.dtype}. Scale X, or lower gamma or degree."
        )
    return values
