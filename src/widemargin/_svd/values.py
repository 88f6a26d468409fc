"""Singular values and low-rank approximations of batches of matrices."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from .._base.config import thread_count
from .._base.estimator import Estimator, fit_method
from .._checks.data import check_matrix, require_unmasked
from .._checks.fields import Field
from .._checks.matrices import (
    DEFAULT_N_VALUES,
    MATRIX_RULES,
    Batch,
    check_batch,
    check_matrices,
    count_axes,
    count_values,
    float_type,
    holds_matrices,
    require_finite,
    require_representable,
    shapes_of,
)
from .._checks.parameters import RULES, Rule, check_parameters, integer, one_of
from .._core import svd
from .._core.runtime import NotFiniteError
from .._typing import Array, Data, Floats

# Each thread works on a float64 copy of one matrix, or on something smaller. Unless `n_jobs` asks
# for more, threads are limited so that those copies fit in this many bytes, but a few always run.
_SCRATCH_BYTES = 128 << 20
_FEWEST_THREADS = 4


def _threads_for(batch: Batch, n_jobs: int | None) -> int:
    n_threads = thread_count(n_jobs)
    if n_jobs is not None or min(n_threads, len(batch)) <= _FEWEST_THREADS:
        return n_threads
    largest = max(height * width for height, width in shapes_of(batch))
    return min(n_threads, max(_SCRATCH_BYTES // (8 * largest), _FEWEST_THREADS))


def top_values(batch: Batch, count: int, n_jobs: int | None) -> Floats:
    """The `count` largest singular values of each matrix, which must have so many, in float64."""
    n_threads = _threads_for(batch, n_jobs)
    if isinstance(batch, list):
        # Like shapes can share vectors, and starting with the largest balances the threads.
        sides = np.sort(shapes_of(batch), axis=1)
        order = np.lexsort(-sides.T[::-1])
        values = np.empty((len(batch), count))
        try:
            values[order] = svd.singular_values([batch[i] for i in order], count, n_threads)
        except NotFiniteError as error:
            raise NotFiniteError(int(order[error.sample])) from None
    else:
        values = svd.singular_values(batch, count, n_threads)
    return require_representable(values, np.float64)


def _as_batch(X: Data) -> tuple[Batch, bool]:
    """The matrices, and whether `X` was a single one."""
    if holds_matrices(X):
        return check_batch(X), False
    if count_axes(X) < 2:
        raise ValueError("X must be a matrix, a stack or a list of matrices, but has too few axes.")
    require_unmasked(X)
    return check_matrix(X)[np.newaxis], True


def _magnitudes(batch: Batch) -> Array:
    if isinstance(batch, list):
        return np.array([_magnitudes(matrix[np.newaxis]) for matrix in batch])
    return np.asarray(np.maximum(batch.max(axis=(1, 2)), -batch.min(axis=(1, 2))))


def singular_values(
    X: Data, n_components: int | None = None, *, n_jobs: int | None = None
) -> Array:
    """The largest singular values of each matrix in a batch.

    Each value is right to within 1e-10 of its matrix's largest, before any rounding to float32.

    Parameters
    ----------
    X : array-like of shape (n_samples, height, width), list of matrices, or one matrix
        Any real type and layout. The matrices of a list may differ in size. They are converted a
        few at a time, so a memory-mapped stack may be larger than memory.
    n_components : int, optional
        How many values to give. The default is as many as every matrix has.
    n_jobs : int, optional
        The number of threads. The default is the cores that the process may use.

    Returns
    -------
    ndarray of shape (n_samples, n_components), or (n_components,) for one matrix
        In descending order: float32 for float32 input, and otherwise float64.

    Examples
    --------
    >>> from widemargin import singular_values
    >>> singular_values([[[3, 0], [0, -4]], [[1, 1, 1, 1], [1, 1, 1, 1], [1, -1, 0, 0]]]).round(3)
    array([[4.   , 3.   ],
           [2.828, 1.414]])
    """
    check_parameters("singular_values", {"n_components": n_components, "n_jobs": n_jobs})
    batch, single = _as_batch(X)
    values = top_values(batch, count_values(batch, n_components), n_jobs)
    values = require_representable(values, float_type(batch))
    return values[0] if single else values


def low_rank(X: Data, n_components: int, *, n_jobs: int | None = None) -> Array | list[Array]:
    """Each matrix's best approximation of a given rank: its truncated SVD, multiplied out.

    Parameters
    ----------
    X : array-like of shape (n_samples, height, width), list of matrices, or one matrix
        Any real type and layout. The matrices of a list may differ in size.
    n_components : int
        The rank, at most each matrix's shorter side.
    n_jobs : int, optional
        The number of threads. The default is the cores that the process may use.

    Returns
    -------
    ndarray of the shape of `X`, or a list of them for a list
        float32 for float32 input, and otherwise float64.

    Examples
    --------
    >>> from widemargin import low_rank
    >>> low_rank([[2, 1], [1, 2]], 1).round(3)
    array([[1.5, 1.5],
           [1.5, 1.5]])
    """
    parameters = {"n_components": n_components, "n_jobs": n_jobs}
    check_parameters("low_rank", parameters, RULES | {"n_components": integer(1)})
    batch, single = _as_batch(X)
    rank = count_values(batch, n_components)
    result: Batch
    if isinstance(batch, list):
        result = [np.empty(matrix.shape, float_type(matrix)) for matrix in batch]
    else:
        result = np.empty(batch.shape, float_type(batch))
    svd.low_rank(batch, rank, result, _threads_for(batch, n_jobs))
    require_representable(_magnitudes(result), np.float64)
    return result[0] if single else result


class SingularValueMap(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Describe each matrix by its largest singular values.

    Singular values ignore flips, transposition and permutations of rows or columns, so they suit
    textures better than shapes. The matrices need not have one size, in `fit` or after it.

    Parameters
    ----------
    n_components : int, optional
        How many values to keep. The default is 25, or the shortest side seen in `fit`.
    output : {"vector", "diagonal"}, default="vector"
        Whether each sample becomes a row of values, or the diagonal matrix that holds them.
    matrix_shape : (int, int), optional
        The (height, width) into which flat rows are folded. One side may be -1.
    n_jobs : int, optional
        The number of threads. The default is the cores that the process may use.

    Attributes
    ----------
    n_components_ : int
        The number of values kept.
    matrix_shape_ : (int, int)
        The shape of the matrices seen in `fit`, if they had only one.
    n_features_in_ : int
        The entries in such a matrix.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names, if `X` was a data frame with string names.

    Examples
    --------
    >>> from widemargin import SingularValueMap
    >>> SingularValueMap(matrix_shape=(2, 2)).fit_transform([[3, 0, 0, 4], [1, 1, 1, 1]]).round(3)
    array([[4., 3.],
           [2., 0.]])
    """

    _rules: ClassVar[dict[str, Rule]] = MATRIX_RULES | {"output": one_of("vector", "diagonal")}
    _stored: ClassVar[dict[str, Field]] = {"n_components_": Field(integer(1))}

    def __init__(
        self,
        n_components: int | None = None,
        *,
        output: str = "vector",
        matrix_shape: tuple[int, int] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.output = output
        self.matrix_shape = matrix_shape
        self.n_jobs = n_jobs

    def _fit(self, X: Data) -> Batch:
        batch: Batch = check_matrices(self, X, reset=True, unequal=True)
        self.n_components_ = count_values(batch, self.n_components, DEFAULT_N_VALUES)
        return batch

    def _transform(self, batch: Batch) -> Array:
        count = count_values(batch, self.n_components_)
        values = require_representable(top_values(batch, count, self.n_jobs), float_type(batch))
        if self.output == "vector":
            return values
        return values[:, np.newaxis] * np.eye(count, dtype=values.dtype)

    @fit_method
    def fit(self, X: Data, y: Data = None) -> Self:
        """Check the matrices and settle the number of values. `y` is ignored."""
        require_finite(self._fit(X))
        return self

    @fit_method
    def fit_transform(self, X: Data, y: Data = None) -> Array:
        """`fit` and `transform` in one pass over `X`. `y` is ignored."""
        return self._transform(self._fit(X))

    def transform(self, X: Data) -> Array:
        """The singular values of a stack, a list of matrices, or flat rows.

        Returns
        -------
        ndarray of shape (n_samples, n_components_), or (n_samples, n_components_, n_components_)
            float32 for float32 input, and otherwise float64.
        """
        self._check_fitted()
        check_parameters(type(self).__name__, self.__dict__, self._rules)
        return self._transform(check_matrices(self, X, reset=False, unequal=True))

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
