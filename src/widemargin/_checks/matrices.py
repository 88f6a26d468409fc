"""Checks of input whose samples are matrices.

A batch is one array of shape (n_samples, height, width) or, where sizes differ, a list of
two-dimensional arrays. Either may have a last axis of channels too, as colour images do. An array
that the core can read is neither copied nor scanned, so a memory-mapped stack stays on disk: the
core looks for NaN as it reads.
"""

from math import prod
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from .._core.runtime import NotFiniteError
from .._typing import Array, Data, Matrix
from .data import check_features, check_matrix, numeric_array, readable, require_unmasked
from .parameters import NONE, RULES, Rule, either, integer

Batch: TypeAlias = Array | list[Array]

# The number of singular values taken unless the matrices are smaller or the user says otherwise.
DEFAULT_N_VALUES = 25

# The fitted attributes in which `check_matrices` describes the training matrices.
INPUT_ATTRIBUTES = ("matrix_shape_", "n_channels_", "n_features_in_", "feature_names_in_")

# `require_finite` looks at this many entries at a time, to keep its mask in cache.
_SCAN_ENTRIES = 1 << 18


def is_sequence_of(value: Any, rule: Rule, *lengths: int) -> bool:
    """Whether this is a sequence, of one of these lengths, of values that the rule accepts."""
    listed = isinstance(value, (tuple, list)) or np.ndim(value) == 1
    return listed and len(value) in lengths and all(map(rule.accepts, value))


_SIDE = integer(-1)


def _is_shape(value: Any) -> bool:
    return is_sequence_of(value, _SIDE, 2, 3) and all(value) and list(value).count(-1) <= 1


MATRIX_RULES = RULES | {
    "matrix_shape": either(
        NONE,
        Rule(_is_shape, "(height, width[, channels]): positive integers, of which one may be -1"),
    )
}


def check_numbers(X: Data, name: str) -> Array:
    """An array of any number of axes that the core can read."""
    require_unmasked(X, name)
    if not (isinstance(X, np.ndarray) and X.dtype.kind in "biuf"):
        try:
            X = numeric_array(
                X,
                allow_nd=True,
                ensure_2d=False,
                ensure_min_samples=0,
                ensure_min_features=0,
                input_name=name,
            )
        except ValueError as error:
            raise ValueError(f"{name} must be an array of real numbers: {error}") from None
    return readable(np.asarray(X))


def count_axes(X: Data) -> int:
    """`numpy.ndim`, judging nested lists by their first items so that ragged ones do not fail."""
    return 1 + count_axes(X[0]) if isinstance(X, (list, tuple)) and X else int(np.ndim(X))


def _is_sequence_of_matrices(X: Data) -> bool:
    boxed = getattr(X, "dtype", None) == np.dtype(object) and X.ndim == 1
    return (boxed or isinstance(X, (list, tuple))) and len(X) > 0 and count_axes(next(iter(X))) >= 2


def holds_matrices(X: Data) -> bool:
    """Whether `X` is meant as a stack or a list of matrices, and not as one table."""
    if type(X) is np.ndarray and X.ndim == 2:
        return False
    if _is_sequence_of_matrices(X):
        return True
    if hasattr(X, "shape"):
        return len(X.shape) > 2
    return hasattr(X, "__array__") and np.asarray(X).ndim > 2


def check_batch(X: Data) -> Batch:
    """A stack as one array, or a sequence as a list of arrays that have the same channels."""
    if not _is_sequence_of_matrices(X):
        stack = check_numbers(X, "X")
        if stack.ndim not in (3, 4) or stack.size == 0:
            raise ValueError(
                "X must have shape (n_samples, height, width) or (n_samples, height, width, "
                f"channels), none of them 0; got {stack.shape}."
            )
        return stack
    matrices = [check_numbers(matrix, f"Sample {index} of X") for index, matrix in enumerate(X)]
    for index, matrix in enumerate(matrices):
        if matrix.ndim not in (2, 3) or matrix.size == 0:
            raise ValueError(
                f"Sample {index} of X must be a non-empty matrix; its shape is {matrix.shape}."
            )
        if matrix.shape[2:] != matrices[0].shape[2:]:
            raise ValueError(
                f"Sample {index} of X has shape {matrix.shape}, but all must have the channels of "
                f"sample 0, whose shape is {matrices[0].shape}."
            )
    return matrices


def has_channels(batch: Batch) -> bool:
    """Whether the samples have an axis of channels, even if there is only one."""
    return bool(batch[0].ndim == 3)


def count_channels(batch: Batch) -> int:
    return prod(batch[0].shape[2:])


def split_channels(batch: Batch) -> list[Batch]:
    """A batch of plain matrices for each channel. They are views, not copies."""
    if not has_channels(batch):
        return [batch]
    if isinstance(batch, list):
        return [[sample[..., c] for sample in batch] for c in range(count_channels(batch))]
    return list(np.moveaxis(batch, -1, 0))


def shapes_of(batch: Batch) -> list[tuple[int, ...]]:
    """The shape of each matrix in a list. For a stack, its matrices' one shape, listed once."""
    return [matrix.shape for matrix in batch] if isinstance(batch, list) else [batch.shape[1:]]


def shorter_sides(batch: Batch) -> list[int]:
    """For each of `shapes_of`, the number of singular values that one channel has."""
    return [min(shape[:2]) for shape in shapes_of(batch)]


def _require_shape(batch: Batch, expected: Any, source: str) -> None:
    for index, shape in enumerate(shapes_of(batch)):
        sides = zip(expected, shape, strict=False)
        if len(expected) != len(shape) or any(side not in (-1, found) for side, found in sides):
            raise ValueError(
                f"Sample {index} of X has shape {shape}, but {source} {tuple(map(int, expected))}."
            )


def stack_of(batch: Batch) -> Array:
    """The batch as one array, for callers that need its matrices to have one shape."""
    _require_shape(batch, batch[0].shape, "all must have the shape of sample 0,")
    return np.asarray(batch)


def _fold(rows: Array, shape: Any) -> Array:
    if shape is None:
        raise ValueError(
            f"X has flat rows (shape {rows.shape}), but matrices are needed. Pass an array of "
            "shape (n_samples, height, width), or set matrix_shape=(height, width)."
        )
    try:
        return rows.reshape(len(rows), *map(int, shape))
    except ValueError:
        raise ValueError(
            f"X has {rows.shape[1]} feature(s), which do not fill matrix_shape={tuple(shape)}."
        ) from None


def _record(estimator: Any, batch: Batch) -> None:
    shapes = set(shapes_of(batch))
    if len(shapes) == 1:
        estimator.matrix_shape_ = shapes.pop()
        estimator.n_features_in_ = prod(estimator.matrix_shape_)
    if has_channels(batch):
        estimator.n_channels_ = count_channels(batch)


def check_matrices(
    estimator: Any, X: Data, *, reset: bool, unequal: bool = False, flat: bool = False
) -> Any:
    """The samples of a matrix estimator, which has a `matrix_shape` parameter.

    `reset` records those of `INPUT_ATTRIBUTES` that apply: `matrix_shape_` and `n_features_in_`
    only if all samples have one shape. Otherwise they are compared. The values are not checked.

    The result is a stack. With `unequal`, matrices of any heights and widths are accepted, also
    after the fit, and a list stays a list. With `flat`, the shape does not matter: the result has a
    row per sample, and rows, which may be sparse, need no `matrix_shape`.
    """
    if reset:
        for name in INPUT_ATTRIBUTES:
            estimator.__dict__.pop(name, None)
    fitted_shape = estimator.__dict__.get("matrix_shape_")
    shape = fitted_shape or estimator.matrix_shape

    if not holds_matrices(X):
        sized = reset or "n_features_in_" in estimator.__dict__
        rows = check_features(estimator, X, reset=reset, sparse=flat) if sized else check_matrix(X)
        if flat and (shape is None or not reset):
            return rows
        stack = _fold(np.broadcast_to(0, rows.shape) if sp.issparse(rows) else rows, shape)
        if reset:
            _record(estimator, stack)
        return rows if flat else stack

    batch = check_batch(X)
    if estimator.matrix_shape is not None:
        _require_shape(batch, estimator.matrix_shape, "matrix_shape is")
    if reset:
        _record(estimator, batch)
    if unequal:
        if count_channels(batch) != (expected := estimator.__dict__.get("n_channels_", 1)):
            raise ValueError(
                f"X has {count_channels(batch)} channel(s), but {type(estimator).__name__} was "
                f"fitted on {expected}."
            )
        return batch
    if fitted_shape is not None:
        _require_shape(batch, fitted_shape, "the model was fitted on matrices of shape")
    stack = stack_of(batch)
    if not flat:
        return stack
    rows = stack.reshape(len(stack), -1)
    if rows.shape[1] != estimator.n_features_in_:
        raise ValueError(
            f"X has matrices of {rows.shape[1]} entries, but {type(estimator).__name__} is "
            f"expecting {estimator.n_features_in_} features as input."
        )
    return rows


def require_finite(samples: Batch | Matrix) -> None:
    """Raise an error that names the first sample, row or matrix, to hold NaN or infinity."""
    if not isinstance(samples, (list, np.ndarray)):
        for entry in np.flatnonzero(~np.isfinite(samples.data))[:1]:
            raise NotFiniteError(int(np.searchsorted(samples.indptr, entry, "right")) - 1) from None
        return
    step = 1 if isinstance(samples, list) else max(_SCAN_ENTRIES // samples[0].size, 1)
    for start in range(0, len(samples), step):
        block = np.asarray(samples[start : start + step])
        if block.dtype.kind == "f":
            finite = np.isfinite(block).reshape(len(block), -1).all(axis=1)
            if not finite.all():
                raise NotFiniteError(start + int(finite.argmin())) from None


def count_values(batch: Batch, n_components: int | None, default: int | None = None) -> int:
    """The number of singular values to take from each channel.

    That is `n_components`, which every matrix must have. If it is None, it is the smallest height
    or width in the batch, capped at `default`.
    """
    sides = shorter_sides(batch)
    if n_components is None:
        available = min(sides)
        return available if default is None else min(available, default)
    for index, side in enumerate(sides):
        if n_components > side:
            raise ValueError(
                f"n_components={n_components} is too large: sample {index} of X has shape "
                f"{shapes_of(batch)[index]}, and so only {side} singular values."
            )
    return int(n_components)


def float_type(X: Any) -> type[np.floating]:
    """The type of a result: float32 if all the input is, and otherwise float64."""
    parts = X if isinstance(X, list) else [X]
    return np.float32 if all(part.dtype == np.float32 for part in parts) else np.float64


def require_representable(results: Array, dtype: type[np.floating]) -> Array:
    """Convert non-negative results to `dtype`, or raise an error naming a row that overflows."""
    if not results.max() <= np.finfo(dtype).max:
        sample = np.unravel_index(results.argmax(), results.shape)[0]
        raise ValueError(f"The result for sample {sample} of X overflows. Scale X.")
    return results.astype(dtype, copy=False)
