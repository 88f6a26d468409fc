"""The kernels, and matrices of their values."""

import itertools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp

from .._base.config import thread_count
from .._checks.data import check_finite, check_matrix
from .._checks.fields import Field
from .._checks.parameters import (
    FINITE,
    KERNEL_NAMES,
    NON_NEGATIVE,
    NONE,
    RULES,
    Rule,
    check_parameters,
    either,
    one_of,
)
from .._checks.sparse import compressed_rows
from .._core.kernel import Samples, Survey
from .._core.runtime import NegativeValueError, NotFiniteError, instruction_set, note_route
from .._typing import Array, Data, Floats, Indices, Matrix
from . import arrays

# From this density on, dense rows are faster than sparse ones, and take at most twice the memory.
_DENSE_FROM = 1 / 3
# Binary rows are faster dense, as bytes, from this density on.
_BITS_FROM = 1 / 28
# Rows of at most this many features, and so 1 kB, are faster dense from this density on.
_SHORT_ROW, _SHORT_DENSE_FROM = 128, 1 / 10
# Fewer rows than this gain nothing from either.
_MANY_ROWS = 1000
# A sparse X is compared with a dense Y by making Y sparse if X has less than this density, and
# otherwise by making each row of X dense.
_SPARSE_AGAINST_DENSE = 1 / 16

# Dense rows that meet sparse ones are converted to CSR in blocks of about this many stored values.
_BLOCK_VALUES = 1 << 20

_MATRIX_RULES = RULES | {"kernel": one_of(*KERNEL_NAMES), "gamma": either(NONE, NON_NEGATIVE)}


class Moments(Protocol):
    """The weighted mean and variance of all the elements of X."""

    @property
    def mean(self) -> float: ...
    @property
    def variance(self) -> float: ...


def _mean_element(moments: Moments) -> float:
    if moments.mean < 0:
        raise NegativeValueError
    return moments.mean


def _ones(_: "Kernel", norms: Any) -> Any:
    return np.ones_like(norms)


class _Description(NamedTuple):
    """What Python needs to know about a kernel. `src/core/kernel/kinds.h` computes its values."""

    # How two rows are compared: by x.z, by x.z relative to their lengths, by x - z, by a distance
    # that also depends on x + z, or by their position in a given matrix.
    comparison: Literal["product", "ratio", "difference", "distance", "position"]
    parameters: tuple[str, ...]  # the fields of `Kernel` that the formula uses
    diagonal: Callable[["Kernel", Any], Any]  # k(x, x), given `Survey.norms`
    is_semidefinite: Callable[["Kernel"], bool] = lambda _: True
    # Whether a row of large norm can have kernel values so large that the solver stalls on them.
    magnifies_outliers: bool = False
    libsvm_name: str | None = None
    array_values: Callable[..., Any] | None = None  # see `Kernel.array_values`
    absolute: bool = False  # whether `Survey.norms` sums |x|, instead of x^2
    # gamma="scale" is 1 / (n_features * this).
    element_scale: Callable[[Moments], float] = lambda moments: moments.variance


_DESCRIPTIONS = {
    "linear": _Description(
        "product",
        (),
        lambda _, norms: norms,
        libsvm_name="linear",
        array_values=lambda _, xp, *rows: arrays.products(xp, *rows),
    ),
    "poly": _Description(
        "product",
        ("degree", "gamma", "coef0"),
        lambda k, norms: (k.gamma * norms + k.coef0) ** k.degree,
        is_semidefinite=lambda k: k.coef0 >= 0,
        magnifies_outliers=True,
        libsvm_name="polynomial",
        array_values=lambda k, xp, X, *rest: (
            (arrays.products(xp, k.gamma * X, *rest) + k.coef0) ** k.degree
        ),
    ),
    "rbf": _Description(
        "difference",
        ("gamma",),
        _ones,
        libsvm_name="rbf",
        array_values=lambda k, xp, *rows: xp.exp(arrays.euclidean_exponents(xp, k.gamma, *rows)),
    ),
    "sigmoid": _Description(
        "product",
        ("gamma", "coef0"),
        lambda k, norms: np.tanh(k.gamma * norms + k.coef0),
        is_semidefinite=lambda _: False,
        libsvm_name="sigmoid",
    ),
    "laplacian": _Description(
        "difference",
        ("gamma",),
        _ones,
        array_values=lambda k, xp, *rows: xp.exp(arrays.manhattan_exponents(xp, k.gamma, *rows)),
        absolute=True,
        element_scale=lambda moments: math.sqrt(moments.variance),
    ),
    "chi2": _Description(
        "distance",
        ("gamma",),
        _ones,
        array_values=lambda k, xp, *rows: xp.exp(arrays.chi2_exponents(xp, k.gamma, *rows)),
        absolute=True,
        element_scale=_mean_element,
    ),
    "cosine": _Description(
        "ratio",
        (),
        lambda _, norms: np.sign(norms),
        array_values=lambda _, xp, *rows: arrays.cosines(xp, *rows),
        absolute=True,
        element_scale=lambda _: 0.0,
    ),
    "tanimoto": _Description(
        "ratio",
        (),
        _ones,
        array_values=lambda _, xp, *rows: arrays.product_ratios(xp, *rows),
        element_scale=lambda _: 0.0,
    ),
    "precomputed": _Description(
        "position", (), lambda _, norms: norms, magnifies_outliers=True, libsvm_name="precomputed"
    ),
}
LIBSVM_KERNELS = {
    each.libsvm_name: name for name, each in _DESCRIPTIONS.items() if each.libsvm_name
}


def _describe(name: str) -> _Description:
    if name not in _DESCRIPTIONS:
        raise ValueError(f"Unknown kernel {name!r}. The kernels are {', '.join(_DESCRIPTIONS)}.")
    return _DESCRIPTIONS[name]


class Kernel(NamedTuple):
    """A kernel and its parameters, with the properties that the solvers ask about."""

    name: str
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters that the kernel's formula uses."""
        return _describe(self.name).parameters

    @property
    def is_linear(self) -> bool:
        """Whether k(x, z) = x.z, so that a machine reduces to a vector of weights."""
        return self.name == "linear"

    @property
    def is_precomputed(self) -> bool:
        """Whether the input holds kernel values instead of features."""
        return _describe(self.name).comparison == "position"

    @property
    def is_semidefinite(self) -> bool:
        """Whether every kernel matrix is positive semi-definite. Precomputed ones are trusted."""
        return bool(_describe(self.name).is_semidefinite(self))

    @property
    def magnifies_outliers(self) -> bool:
        """Whether a few rows can have kernel values so large that the solver stalls on them."""
        return _describe(self.name).magnifies_outliers

    @property
    def libsvm_name(self) -> str | None:
        """LIBSVM's name for this kernel, or None if LIBSVM and scikit-learn do not have it."""
        return _describe(self.name).libsvm_name

    def diagonal(self, products: Any) -> Floats:
        """The diagonal k(x, x), given each row's x.x or its entry in `Survey.norms`."""
        with np.errstate(over="ignore"):
            return _describe(self.name).diagonal(self, np.asarray(products))

    def array_values(self, xp: Any, X: Any, Z: Any, dtype: Any) -> Any:
        """The kernel matrix, of this type, of two float64 arrays in the array namespace `xp`."""
        if (formula := _describe(self.name).array_values) is None:
            raise ValueError(f"The {self.name} kernel cannot be computed on a device.")
        return formula(self, xp, X, Z, dtype)


def _is_kernel(value: Any) -> bool:
    name, gamma, degree, coef0 = value
    return (
        name in (*KERNEL_NAMES, "precomputed")
        and NON_NEGATIVE.accepts(gamma)
        and RULES["degree"].accepts(degree)
        and FINITE.accepts(coef0)
    )


# How a model stores its `Kernel`: as a plain tuple.
KERNEL_FIELD = Field(Rule(_is_kernel, "a kernel's name, gamma, degree and coef0"))
SEMIDEFINITE_KERNELS = tuple(name for name in KERNEL_NAMES if Kernel(name).is_semidefinite)


def fastest_layout(X: Matrix) -> Matrix:
    """`X`, converted to a dense array if it is sparse but at least a third full."""
    if sp.issparse(X) and X.nnz >= _DENSE_FROM * X.shape[0] * X.shape[1]:
        return X.toarray()
    return X


def layout_for(X: Matrix, kernel: "Kernel") -> Matrix:
    """`fastest_layout`, for the rows of a machine.

    Sparser rows are also made dense where a kernel then gains more than it loses: binary rows can
    then be compared as bits, and far groups of short rows be skipped. A linear kernel uses neither.
    """
    if sp.issparse(X := fastest_layout(X)) and not kernel.is_linear and X.shape[0] >= _MANY_ROWS:
        density = X.nnz / (X.shape[0] * X.shape[1])
        if density >= _BITS_FROM and instruction_set() != "baseline" and (X.data == 1).all():
            note_route("layout/binary rows")
            return X.astype(np.uint8).toarray()
        if density >= _SHORT_DENSE_FROM and X.shape[1] <= _SHORT_ROW:
            note_route("layout/short rows")
            return X.toarray()
    return X


def for_conversion_blocks(X: Array, action: Callable[[slice], None]) -> None:
    """Call `action` on slices of a dense matrix's rows, each small enough to convert to CSR."""
    n_rows, width = X.shape
    if X.size <= _BLOCK_VALUES:
        return action(slice(None))
    note_route("dense against sparse/in blocks")
    step = _BLOCK_VALUES // width + 1
    counts = [np.count_nonzero(X[i : i + step], axis=1) for i in range(0, n_rows, step)]
    costs = np.concatenate(counts) + width / 16  # zeros take temporary memory too
    ends = np.flatnonzero(np.diff(costs.cumsum() // _BLOCK_VALUES)) + 1
    for start, end in itertools.pairwise([0, *ends.tolist(), n_rows]):
        try:
            action(slice(start, end))
        except NotFiniteError as error:
            raise NotFiniteError(start + error.sample) from None


def survey_rows(
    X: Matrix,
    name: str,
    n_threads: int,
    order: Indices | None = None,
    weights: Floats | None = None,
) -> Survey:
    """Measure the rows `order` of `X` (None for all) for the kernel of this name.

    Norms are measured from the mean row if the kernel depends only on x - z, which reduces
    rounding errors. Otherwise they are measured from the origin.
    """
    described = _describe(name)
    if described.comparison == "position":
        diagonal = X.diagonal() if order is None else X.diagonal()[order]
        # The core reads a sample's kernel values down a column of what it is given.
        return Survey(X.T, order, None, False, n_threads, diagonal.astype(np.float64))
    centred = described.comparison == "difference"
    return Survey(X, order, weights, centred, n_threads, None, described.absolute)


def resolve_gamma(gamma: float | str, name: str, survey: Survey) -> float:
    """Gamma as a number, for the kernel of this name on the surveyed rows."""
    return numeric_gamma(gamma, name, survey.X.shape[1], survey)


def numeric_gamma(gamma: float | str, name: str, n_features: int, moments: Moments) -> float:
    """Gamma as a number: "auto" is 1 / n_features, and "scale" depends on the kernel."""
    if not isinstance(gamma, str):
        return float(gamma)
    if gamma == "auto":
        return 1 / n_features
    scale = _describe(name).element_scale(moments)
    scaled = 1 / (n_features * scale) if scale else 1.0
    if not 0 < scaled < math.inf:
        raise ValueError("The variance of X overflows or underflows float64. Scale X.")
    return scaled


def fastest_encoding(survey: Survey, kernel: Kernel) -> Samples:
    """The surveyed rows, in the fastest encoding that has float64 accuracy."""
    samples = survey.encoded(kernel, False, True) or survey.encoded(kernel, False, False)
    assert samples is not None
    return samples


def _common_encoding(rows: Survey, columns: Survey, kernel: Kernel, float32: bool) -> Samples:
    """`columns` in the fastest encoding that also suits `rows`, to the result's precision."""
    for single in (float32 and rows.encoded(kernel, True, False) is not None, False):
        if (quantised := columns.encoded(kernel, single, True)) and quantised.shares_grid(rows):
            return quantised
        if samples := columns.encoded(kernel, single, False, True):
            return samples
    raise AssertionError("Float64 serves all rows.")


def _values(rows: Matrix, columns: Matrix, kernel: Kernel, float32: bool, n_threads: int) -> Array:
    """The kernel matrix of checked input. If `columns` is sparse, `rows` must be too."""
    row_survey = survey = survey_rows(rows, kernel.name, n_threads)
    if rows is not columns:
        try:
            survey = survey_rows(columns, kernel.name, n_threads)
        except NotFiniteError:
            check_finite(columns, "Y")
            raise
    values = _common_encoding(row_survey, survey, kernel, float32).matrix(rows, n_threads)

    with np.errstate(over="ignore"):
        values = values.astype(np.float32 if float32 else np.float64, copy=False)
    if _describe(kernel.name).comparison != "product":  # such values are at most 1
        if rows is columns:
            np.fill_diagonal(values, kernel.diagonal(survey.norms))
        return values
    largest = max(row_survey.largest_norm, survey.largest_norm)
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
