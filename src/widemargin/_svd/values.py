"""Singular values and low-rank approximations of batches of matrices."""

import math

import numpy as np

from .._base.config import thread_count
from .._checks.data import check_matrix
from .._checks.matrices import (
    Batch,
    check_batch,
    count_axes,
    count_values,
    float_type,
    has_channels,
    holds_matrices,
    require_representable,
    shapes_of,
    split_channels,
)
from .._checks.parameters import RULES, check_parameters, integer
from .._core import svd
from .._core.runtime import NotFiniteError
from .._typing import Array, Data, Floats

# Each thread needs up to about one float64 copy of a matrix. If `n_jobs` is None, the number of
# threads is limited so that those copies fit in _SCRATCH_BYTES, but never to below _FEWEST_THREADS.
_SCRATCH_BYTES = 128 << 20
_FEWEST_THREADS = 4

# A matrix of up to this many entries gains nothing from threads.
_SMALL = 64 * 64
# The types that have a shortcut for one such matrix, and the largest result for each.
_LARGEST = {np.dtype(each): math.inf for each in (np.float64, np.uint8, np.int64)}
_LARGEST[np.dtype(np.float32)] = float(np.finfo(np.float32).max)

_RANK_RULES = {"n_components": integer(1), "n_jobs": RULES["n_jobs"]}


def _threads_for(batch: Batch, n_jobs: int | None) -> int:
    n_threads = thread_count(n_jobs)
    if n_jobs is not None or min(n_threads, len(batch)) <= _FEWEST_THREADS:
        return n_threads
    largest = max(height * width for height, width in shapes_of(batch))
    return min(n_threads, max(_SCRATCH_BYTES // (8 * largest), _FEWEST_THREADS))


def top_values(batch: Batch, count: int, n_jobs: int | None) -> Floats:
    """The `count` largest singular values of each matrix, in float64. Each must have that many.

    A sample's row holds the values of its first channel, then those of its second, and so on.
    """
    if has_channels(batch):
        return np.hstack([top_values(channel, count, n_jobs) for channel in split_channels(batch)])
    n_threads = _threads_for(batch, n_jobs)
    if isinstance(batch, list):
        # Sort by shape, largest first. The core reduces adjacent small matrices together, padded to
        # one shape, and threads finish more evenly if the longest tasks start first.
        shapes = np.sort(shapes_of(batch), axis=1)
        order = np.lexsort(-shapes.T[::-1])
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
    return check_matrix(X)[np.newaxis], True


def _magnitudes(batch: Batch) -> Array:
    """The largest absolute entry of each matrix."""
    if isinstance(batch, list):
        return np.array([_magnitudes(matrix[np.newaxis]) for matrix in batch])
    return np.asarray(np.maximum(batch.max(axis=(1, 2)), -batch.min(axis=(1, 2))))


def _values_of_small_matrix(X: Data, count: int | None) -> Array | None:
    """The singular values of one small array, or None if the call needs the full checks.

    Those would take longer than the decomposition.
    """
    if type(X) is not np.ndarray or X.ndim != 2 or X.dtype not in _LARGEST:
        return None
    most = min(X.shape)
    count = most if count is None else count
    if type(count) is not int or not 0 < count <= most or X.size > _SMALL or not X.flags.aligned:
        return None
    values = svd.matrix_values(X, count)
    if not values[0] < _LARGEST[X.dtype]:
        return None
    return values.astype(np.float32) if X.dtype.char == "f" else values


def singular_values(
    X: Data, n_components: int | None = None, *, n_jobs: int | None = None
) -> Array:
    """The largest singular values of each matrix in a batch.

    The error of each value is at most 1e-10 times its matrix's largest singular value, before any
    rounding to float32.

    Parameters
    ----------
    X : array-like of shape (n_samples, height, width), list of matrices, or one matrix
        Any real type and layout. The matrices of a list may differ in size. They are converted a
        few at a time, so a memory-mapped stack may be larger than memory. A stack, or the samples
        of a list, may have a last axis of channels.
    n_components : int, optional
        How many values to give for each channel. The default is the smallest height or width.
    n_jobs : int, optional
        The number of threads. The default is the cores that the process may use.

    Returns
    -------
    ndarray of shape (n_samples, channels * n_components), or (n_components,) for one matrix
        One channel after another, each in descending order. They are float32 for float32 input,
        and otherwise float64.

    Examples
    --------
    >>> from widemargin import singular_values
    >>> singular_values([[[3, 0], [0, -4]], [[1, 1, 1, 1], [1, 1, 1, 1], [1, -1, 0, 0]]]).round(3)
    array([[4.   , 3.   ],
           [2.828, 1.414]])
    """
    if n_jobs is None and (quick := _values_of_small_matrix(X, n_components)) is not None:
        return quick
    check_parameters("singular_values", locals())
    batch, single = _as_batch(X)
    values = top_values(batch, count_values(batch, n_components), n_jobs)
    values = require_representable(values, float_type(batch))
    return values[0] if single else values


def _approximate(batch: Batch, rank: int, n_jobs: int | None) -> Batch:
    result: Batch
    if isinstance(batch, list):
        result = [np.empty(matrix.shape, float_type(matrix)) for matrix in batch]
    else:
        result = np.empty(batch.shape, float_type(batch))
    if not has_channels(batch):
        svd.low_rank(batch, rank, result, _threads_for(batch, n_jobs))
        if isinstance(result, list) or result.size > _SMALL or not np.isfinite(result).all():
            require_representable(_magnitudes(result), np.float64)
        return result
    # The core writes only contiguous matrices, so each channel is copied to its place.
    for channel, places in zip(split_channels(batch), split_channels(result), strict=True):
        found = _approximate(channel, rank, n_jobs)
        if isinstance(places, list):
            for place, matrix in zip(places, found, strict=True):
                place[...] = matrix
        else:
            places[...] = found
    return result


def low_rank(X: Data, n_components: int, *, n_jobs: int | None = None) -> Array | list[Array]:
    """Each matrix's best approximation of a given rank: its truncated SVD, multiplied out.

    Parameters
    ----------
    X : array-like of shape (n_samples, height, width), list of matrices, or one matrix
        Any real type and layout. The matrices of a list may differ in size. A stack, or the
        samples of a list, may have a last axis of channels, which are approximated one by one.
    n_components : int
        The rank, at most min(height, width) of each matrix.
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
    check_parameters("low_rank", locals(), _RANK_RULES)
    batch, single = _as_batch(X)
    result = _approximate(batch, count_values(batch, n_components), n_jobs)
    return result[0] if single else result
