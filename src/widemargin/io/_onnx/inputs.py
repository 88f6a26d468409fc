"""The inputs that a model's graph takes, and their values for some samples."""

from contextlib import suppress
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from ..._auto.reader import is_frame
from ..._checks.sparse import dense
from ..._typing import Array, Data
from .graph import Inputs
from .pipelines import reads_columns, table_steps

_TEXT = np.dtype(object)


def _float_type(*dtypes: Any) -> np.dtype:
    is_numeric = all(each.kind in "biuf" for each in dtypes)
    is_narrow = is_numeric and np.result_type(np.float32, *dtypes) == np.float32
    return np.dtype(np.float32 if is_narrow else np.float64)


def _as_array(X: Data) -> Array:
    """An array of Python objects becomes float64 if they are all numbers."""
    array = np.asarray(X)
    if array.dtype == object and not any(isinstance(each, str) for each in array.flat):
        with suppress(TypeError, ValueError):
            return array.astype(np.float64)
    return array


def _column_type(column: Array) -> np.dtype:
    if column.dtype.kind in "biu":
        return np.dtype(np.int64)
    return _float_type(column.dtype) if column.dtype.kind == "f" else _TEXT


def inputs_for(model: Any, X: Data) -> Inputs:
    steps = table_steps(model)  # whose reader takes text for numbers, unless it `reads_columns`
    if reads_columns(model):
        reader = steps[0]
        names = [
            name or f"x{j}" for j, name in enumerate(reader._names or [""] * len(reader.kinds_))
        ]
        types = [_TEXT if kind == "category" else np.dtype(np.float64) for kind in reader.kinds_]
        return [(names[place], types[place], (None, 1)) for place in reader._used()]
    first = model
    while isinstance(first, Pipeline):
        first = first[0]
    if is_frame(X):
        columns = {str(name): _as_array(X[name]) for name in X.columns}
        has_text = not steps and _TEXT in map(_column_type, columns.values())
        if has_text or isinstance(first, ColumnTransformer):
            return [(name, _column_type(column), (None, 1)) for name, column in columns.items()]
        if list(columns) != (fitted := list(getattr(first, "feature_names_in_", columns))):
            raise ValueError(f"A graph reads columns by position, so X must have them as {fitted}.")
        dtype = _float_type(*(column.dtype for column in columns.values()))
    else:
        X = X if sp.issparse(X) else _as_array(X)
        dtype = _TEXT if X.dtype.kind in "OUST" and not steps else _float_type(X.dtype)
    width = getattr(first, "n_features_in_", None)
    if dtype.kind == "f" and (len(X.shape) < 2 or width not in (None, np.prod(X.shape[1:]))):
        raise ValueError(f"X has shape {X.shape}, but the model takes samples of {width} values.")
    return [("X", dtype, (None, *X.shape[1:]))]


def values_for(model: Any, inputs: Inputs, X: Data) -> list[Array]:
    """For any model but one that `reads_columns`."""
    if steps := table_steps(model):
        values = np.zeros(X.shape, inputs[0][1])
        values[:, steps[0]._used()] = dense(steps[0].transform(X))
        return [values]
    is_whole = len(inputs) == 1 and (not is_frame(X) or inputs[0][2] == (None, *X.shape[1:]))
    parts = [dense(X)] if is_whole else [X[name] for name in X.columns]
    return [
        np.asarray(part, dtype).reshape(-1, *shape[1:])
        for part, (_, dtype, shape) in zip(parts, inputs, strict=True)
    ]
