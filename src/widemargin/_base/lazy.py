"""Predicting a Dask array gives a lazy Dask array, with a task for each chunk of rows."""

import copy
import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from .._checks.foreign import is_dask
from .._typing import Array, Data

# The methods that give each sample an answer which does not depend on the other samples.
_METHODS = ("predict", "decision_function", "predict_proba", "predict_log_proba", "score_samples")

Method = Callable[..., Any]


def whole_rows(X: Data) -> Data:
    """A Dask array whose chunks each hold whole samples."""
    return X.rechunk(dict.fromkeys(range(1, X.ndim), -1)) if X.npartitions > X.numblocks[0] else X


def _answer_chunk(chunk: Data, model: Any, owner: type, name: str, empty: Array) -> Array:
    return getattr(owner, name)(model, chunk) if chunk.shape[0] else empty


def _answer_lazily(model: Any, owner: type, name: str, X: Data) -> Data:
    """Map the method of the class `owner`. A user's override of it has been called already."""
    import dask

    model._check_fitted()
    if np.isnan(X.shape[1:]).any():
        X = X.copy().compute_chunk_sizes()
    # One made-up sample shows the type and shape of an answer, and raises any error in X's shape.
    empty = getattr(owner, name)(model, np.ones((1, *X.shape[1:]), X.dtype))[:0]
    # The tasks get a copy, which a later fit or edit does not change. Dask supplies the threads.
    model = copy.copy(model)
    model.n_jobs = model.n_jobs or 1
    X = whole_rows(X)
    return X.map_blocks(
        _answer_chunk,
        dask.delayed(model, traverse=False),
        owner,
        name,
        empty,
        drop_axis=range(empty.ndim, X.ndim),
        chunks=(X.chunks[0], *((length,) for length in empty.shape[1:])),
        meta=empty,
    )


def _accepting_dask(method: Method, owner: type, name: str) -> Method:
    @wraps(method)
    def answer(self: Any, X: Data) -> Any:
        if type(X) is not np.ndarray and is_dask(X):
            return _answer_lazily(self, owner, name, X)
        return method(self, X)

    answer.accepts_dask = True  # type: ignore[attr-defined]
    return answer


def accept_dask(cls: type) -> None:
    """Make the prediction methods of one of our classes lazy on Dask arrays."""
    for name in _METHODS:
        found = inspect.getattr_static(cls, name, None)
        if inspect.isfunction(found):
            if not hasattr(found, "accepts_dask"):
                setattr(cls, name, _accepting_dask(found, cls, name))
        elif found is not None and not hasattr(found.fn, "accepts_dask"):  # from `available_if`
            found.fn = _accepting_dask(found.fn, cls, name)
