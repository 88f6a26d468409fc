"""The kernels, and the layout and the survey of the rows that they compare."""

import itertools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp

from .._checks.fields import Field
from .._checks.parameters import (
    FINITE,
    KERNEL_NAMES,
    NON_NEGATIVE,
    RULES,
    Rule,
)
from .._core.kernel import Samples, Survey
from .._core.runtime import NegativeValueError, NotFiniteError, instruction_set, note_route
from .._typing import Array, Floats, Indices, Matrix
from . import arrays

# From this density on, dense rows are faster than sparse ones, and take at most twice the memory.
_DENSE_FROM = 1 / 3
# Binary rows are faster dense, as bytes, from this density on.
_BITS_FROM = 1 / 28
# Rows of at most this many features, and so 1 kB, are faster dense from this density on.
_SHORT_ROW, _SHORT_DENSE_FROM = 128, 1 / 10
# Fewer rows than this gain nothing from either.
_MANY_ROWS = 1000

# Dense rows that meet sparse ones are converted to CSR in blocks of about this many stored values.
_BLOCK_VALUES = 1 << 20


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


def _power(bases: Any, degree: int) -> Any:
    """NumPy raises negative numbers to a power twenty times more slowly than positive ones."""
    return np.abs(bases) ** degree * np.sign(bases) ** (degree % 2)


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
    needs_non_negative: bool = False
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
        lambda k, norms: _power(k.gamma * norms + k.coef0, k.degree),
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
        needs_non_negative=True,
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
NON_NEGATIVE_KERNELS = tuple(name for name, d in _DESCRIPTIONS.items() if d.needs_non_negative)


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
    def is_of_products(self) -> bool:
        """Whether k(x, z) is a function of x.z alone, which `diagonal` then is."""
        return _describe(self.name).comparison == "product"

    @property
    def is_precomputed(self) -> bool:
        """Whether the input holds kernel values instead of features."""
        return _describe(self.name).comparison == "position"

    @property
    def has_absolute_norm(self) -> bool:
        """Whether a row's size is the sum of |x|, and not of x^2."""
        return _describe(self.name).absolute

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


def survey_again(survey: Survey, kernel: Kernel, n_threads: int, order: Indices) -> Survey:
    """A survey of other rows of the same matrix, which `survey_rows` may have transposed."""
    X = survey.X.T if kernel.is_precomputed else survey.X
    return survey_rows(X, kernel.name, n_threads, order)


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
