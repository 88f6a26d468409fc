"""What a kernel machine is given: rows, a kernel matrix, or samples for a callable kernel."""

import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._base.config import thread_count
from .._checks.blocks import count_samples, in_blocks, in_checked_blocks
from .._checks.data import check_features, check_finite, check_kernel_result, check_matrix
from .._checks.stack import user_stacklevel
from .._core.kernel import measure_asymmetry
from .._core.runtime import NotFiniteError
from .._typing import Array, Data, Matrix

# A callable kernel is asked for about this many values at a time in prediction.
_CALLABLE_BLOCK = 1 << 24
# What messages call the result of a callable kernel.
_CALLED = "kernel(X, Y)"
# A kernel matrix that was computed in float32 can differ from its transpose by this share.
_ROUNDING_ASYMMETRY = 1e-4


def _as_floats(gram: Array) -> Array:
    """The core reads a given kernel matrix only as float32 or float64."""
    return gram if gram.dtype.kind == "f" else gram.astype(np.float64)


def _query_kernel(gram: Array, name: str = "X") -> Array:
    check_finite(gram, name)
    return _as_floats(gram)


def _training_kernel(gram: Array, name: str, n_threads: int) -> Array:
    """Check a training kernel matrix, and return it in row-major order, as the solver reads it."""
    if gram.shape[0] != gram.shape[1]:
        check_finite(gram, name)  # which scikit-learn reports first
        raise ValueError(
            "Precomputed matrix must be a square matrix. "
            f"{name} is a {gram.shape[0]}x{gram.shape[1]} matrix."
        )
    gram = _as_floats(gram)
    try:
        asymmetry, i, j = measure_asymmetry(gram, n_threads)
    except NotFiniteError:
        check_finite(gram, name)
        raise
    if asymmetry > _ROUNDING_ASYMMETRY:
        warnings.warn(
            f"The kernel matrix {name} is not symmetric: entry ({i}, {j}) is {gram[i, j]:.6g}, but "
            f"entry ({j}, {i}) is {gram[j, i]:.6g}. The fit uses its rows as they are, and has no "
            "optimum to certify. (K + K.T) / 2 is the nearest symmetric matrix.",
            stacklevel=user_stacklevel(),
        )
    if abs(gram.strides[1]) <= abs(gram.strides[0]):
        return gram
    return np.ascontiguousarray(gram) if asymmetry else gram.T


def _call_kernel(kernel: Callable[..., Any], X: Data, training_data: Data) -> Array:
    expected = count_samples(X), count_samples(training_data)
    gram = check_kernel_result(kernel(X, training_data), _CALLED)
    if gram.shape != expected:
        raise ValueError(
            f"{_CALLED} returned the shape {gram.shape}, which should be equal to {expected}: "
            "the number of samples in X, and the number of samples at training time."
        )
    return gram


def training_matrix(model: Any, X: Data) -> Matrix:
    """The checked rows or kernel matrix. Records the shape of X, and the names of any features."""
    model._training_data = X if callable(model.kernel) else None
    if callable(model.kernel):
        model.shape_fit_ = tuple(getattr(X, "shape", (count_samples(X),)))
        for name in ("n_features_in_", "feature_names_in_"):
            model.__dict__.pop(name, None)
        gram = _call_kernel(model.kernel, X, X)
        return _training_kernel(gram, _CALLED, thread_count(model.n_jobs))
    is_precomputed = model._given_kernel().is_precomputed
    if is_precomputed and sp.issparse(X):
        raise TypeError("Sparse precomputed kernels are not supported: X must be dense.")
    X = check_features(model, X, reset=True, sparse=True)
    model.shape_fit_ = X.shape
    return _training_kernel(X, "X", thread_count(model.n_jobs)) if is_precomputed else X


def map_queries(
    model: Any, X: Data, answer: Callable[[Matrix], Array], most_rows: int = sys.maxsize
) -> Array:
    """Check the queries, call `answer` on blocks of at most `most_rows`, and concatenate."""

    def answer_by_callable(block: Data) -> Array:
        values = _call_kernel(model.kernel, block, model._training_data)
        return answer(_query_kernel(values, _CALLED))

    if model._training_data is not None:
        if not callable(model.kernel):
            raise ValueError(
                f"This {type(model).__name__} was fitted with a callable kernel, but kernel is now "
                f"{model.kernel!r}. Set it back, or fit again."
            )
        most_rows = min(most_rows, _CALLABLE_BLOCK // model.shape_fit_[0] + 1)
        return in_blocks(answer_by_callable, X, most_rows)
    if model._fitted_kernel().is_precomputed:
        gram = _query_kernel(check_matrix(X, owner=model))
        check_features(model, X, reset=False)
        X = gram
    else:
        X = check_features(model, X, reset=False, sparse=True)
    return in_checked_blocks(answer, X, most_rows)
