"""Running a new graph on some samples, and comparing it with its model.

skl2onnx converts some options wrongly, without an error. And a model whose scores are only rounding
noise, as fill values can make them, has labels that no other program can repeat.
"""

import math
import warnings
from typing import Any

import numpy as np
import onnxruntime
import scipy.sparse as sp
from onnx import ModelProto
from sklearn.base import is_regressor

from ..._checks.stack import user_stacklevel
from ..._compat import take_rows
from ..._typing import Array, Data
from .graph import Inputs
from .inputs import values_for

_MOST_ROWS, _MOST_VALUES = 256, 1 << 22
# Probabilities must agree to this, and a regression to this share of its size or of its spread.
_AGREEMENT = 1e-2


def _run(graph: ModelProto, values: list[Array], name: str) -> list[Array]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # its errors are raised, and need not be printed too
    try:
        session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
        names = (each.name for each in graph.graph.input)
        return session.run(None, dict(zip(names, values, strict=True)))
    except Exception as error:  # onnxruntime's errors have no other base in common
        advice = " Some of skl2onnx's steps need float32 X." * any(v.dtype == float for v in values)
        raise TypeError(
            f"onnxruntime cannot run the graph of this {name}: {error}.{advice}"
        ) from error


def compare(graph: ModelProto, model: Any, X: Data, inputs: Inputs) -> None:
    width = math.prod(side or 1 for side in inputs[0][2])
    X = take_rows(
        X.tocsr() if sp.issparse(X) else X, slice(min(_MOST_VALUES // width + 1, _MOST_ROWS))
    )
    if not np.shape(X)[0]:
        return
    with warnings.catch_warnings(action="ignore"):  # X may lack the names of the features
        expected = np.asarray(model.predict(X))
        has_shares = graph.graph.output[-1].name == "probabilities" and hasattr(
            model, "predict_proba"
        )
        shares: Any = model.predict_proba(X) if has_shares else None
    found, *others = _run(graph, values_for(model, inputs, X), type(model).__name__)
    if found.size != expected.size:
        raise TypeError(f"skl2onnx does not convert the predictions of {type(model).__name__}.")
    found = found.reshape(expected.shape)
    if is_regressor(model):
        unit = expected.std() or np.abs(expected).max()
        differs = ~np.isclose(found, expected, rtol=_AGREEMENT, atol=_AGREEMENT * unit)
    else:
        differs = found != expected
    differs = differs.reshape(len(expected), -1).any(axis=1)
    if has_shares and np.shape(shares) == np.shape(others[-1]):
        differs |= ~np.isclose(others[-1], shares, rtol=0, atol=_AGREEMENT).all(axis=1)
    if differs.any():
        warnings.warn(
            f"The graph differs from this {type(model).__name__} on {np.count_nonzero(differs)} of "
            f"{len(differs)} samples. Either skl2onnx converts a step wrongly, or rounding decides "
            "those predictions, as it can with float32, fill values or large offsets.",
            stacklevel=user_stacklevel(),
        )
