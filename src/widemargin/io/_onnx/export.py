"""Choosing a graph's inputs, and putting the whole model together."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp
from onnx import ModelProto, helper
from sklearn.base import is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.validation import check_is_fitted

from ..._auto.reader import is_frame
from ..._base.config import __version__
from ..._base.estimator import Estimator
from ..._base.limits import user_stacklevel
from ..._compat import take_rows
from ..._search.search import PathSearchCV
from ..._svd.subspace import SubspaceClassifier
from ..._svm.cancellation import dense
from ..._typing import Data
from .._dual import full_name
from .._nested import copy_replacing, found_within, instances_within
from .._registry import ESTIMATORS, is_model, is_ours
from .graph import OPSETS, Graph, Inputs, Value, describe
from .pipelines import label_type, output_shape, refusals_of, table_steps, write

_IR_VERSION = 8  # the oldest that has our operator sets
# A graph that skl2onnx has a part in is compared with the model on this many samples. Regression
# must agree to this share of a prediction's size or of their spread.
_COMPARED_ROWS, _AGREEMENT = 256, 1e-2


def _without_searches(model: Any) -> Any:
    """`model`, with each fitted `PathSearchCV` replaced by its best estimator."""
    ours = found_within(model, is_ours)
    searches = [
        each for each in ours if isinstance(each, PathSearchCV) and hasattr(each, "cv_results_")
    ]
    if not searches:
        return model
    if not all(search.refit for search in searches):
        raise NotFittedError("A PathSearchCV with refit=False has no model to export.")
    best = {id(search): _without_searches(search.best_estimator_) for search in searches}
    return copy_replacing(model, {id(each): each for each in ours} | best)


def _refuse_subspace_transforms(model: Any) -> None:
    """skl2onnx would take the labels of a classifier in that place for its transform."""
    for each in instances_within(model, (), through=(Pipeline, FeatureUnion, ColumnTransformer)):
        if instances_within(
            each.steps[:-1] if isinstance(each, Pipeline) else each, SubspaceClassifier
        ):
            raise TypeError("SubspaceClassifier can be exported to ONNX only as a classifier.")


def _float_type(*dtypes: Any) -> np.dtype:
    is_numeric = all(each.kind in "biuf" for each in dtypes)
    is_narrow = is_numeric and np.result_type(np.float32, *dtypes) == np.float32
    return np.dtype(np.float32 if is_narrow else np.float64)


def _inputs_for(model: Any, X: Data) -> Inputs:
    first = model
    while isinstance(first, Pipeline) or hasattr(first, "best_estimator_"):
        first = first[0] if isinstance(first, Pipeline) else first.best_estimator_
    if (steps := table_steps(model)) and {"category", "date"}.intersection(steps[0].kinds_):
        names = steps[0]._names or [f"x{place}" for place in range(len(steps[0].kinds_))]
        types = [np.dtype(object if kind == "category" else float) for kind in steps[0].kinds_]
        return [(names[place], types[place], (None, 1)) for place in steps[0]._used()]
    if is_frame(X):
        columns = {str(name): np.asarray(X[name][:1]).dtype for name in X.columns}
        if isinstance(first, ColumnTransformer):
            kinds = {"f": None, "i": np.int64, "u": np.int64, "b": np.int64}
            return [
                (name, np.dtype(kinds.get(dtype.kind, object) or _float_type(dtype)), (None, 1))
                for name, dtype in columns.items()
            ]
        dtype, shape = _float_type(*columns.values()), X.shape
    else:
        X = X if sp.issparse(X) else np.asarray(X)
        is_text = X.dtype.kind in "OUST" and not steps and not is_ours(first)
        dtype, shape = np.dtype(object) if is_text else _float_type(X.dtype), X.shape
    width = getattr(first, "n_features_in_", None)
    if dtype.kind == "f" and (len(shape) < 2 or width not in (None, np.prod(shape[1:]))):
        raise ValueError(f"X has shape {shape}, but the model takes samples of {width} values.")
    return [("X", dtype, (None, *shape[1:]))]


def _alone(model: Any, inputs: Inputs) -> ModelProto:
    graph, outputs = Graph.named("widemargin"), []
    values = [Value(graph, name, dtype) for name, dtype, _ in inputs]
    with refusals_of(model):
        written = write(model, values)
    for name, value in written.items():
        is_taken = any(each.name == name for each in values)  # by a column of the table
        outputs.append(describe(value.named(name + "_" * is_taken), output_shape(model, name)))
    described = [describe(value, each[2]) for value, each in zip(values, inputs, strict=True)]
    name = type(model).__name__
    return helper.make_model(
        helper.make_graph(graph.nodes, name, described, outputs, graph.constants)
    )


def _compare(graph: ModelProto, model: Any, X: Data, inputs: Inputs) -> None:
    """Run the graph on the first samples, since skl2onnx silently converts some options wrongly."""
    import onnxruntime

    X = take_rows(X.tocsr() if sp.issparse(X) else X, slice(_COMPARED_ROWS))
    feeds = {
        name: np.asarray(X[name] if name in getattr(X, "columns", ()) else dense(X), dtype).reshape(
            -1, *shape[1:]
        )
        for name, dtype, shape in inputs
    }
    expected = np.asarray(model.predict(X))
    refusal = f"skl2onnx does not convert this {type(model).__name__} correctly"
    try:
        found = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, feeds)[0]
        found = found.reshape(expected.shape)
    except Exception as error:  # onnxruntime's errors have no other base in common
        raise TypeError(f"{refusal}: {error}") from error
    if is_regressor(model):
        unit = expected.std() or np.abs(expected).max()
        differs = ~np.isclose(found, expected, rtol=_AGREEMENT, atol=_AGREEMENT * unit)
    else:
        differs = found != expected
    if differs.any():
        warnings.warn(
            f"The graph's prediction differs from the model's in {np.count_nonzero(differs)} of "
            f"{differs.size} cases. Either {refusal}, or its steps lose too much in float32.",
            stacklevel=user_stacklevel(),
        )


def export(model: Any, X: Data) -> ModelProto:
    if not is_model(model):
        raise TypeError(f"model must be a fitted estimator; got {full_name(model)}.")
    check_is_fitted(model)
    model = _without_searches(model)
    inputs = _inputs_for(model, X)
    if is_own := is_ours(model) or bool(table_steps(model)):
        result = _alone(model, inputs)
    else:
        from .nested import convert  # skl2onnx takes seconds to import

        _refuse_subspace_transforms(model)
        for each in instances_within(model, Estimator):
            with refusals_of(each):
                if each.__sklearn_is_fitted__() or type(each) not in ESTIMATORS.values():
                    label_type(each)  # which raises an error for a model that has no graph
        result = convert(model, inputs)
    opsets = {each.domain: each.version for each in result.opset_import} | OPSETS
    opsets.pop("widemargin", None)
    result.ClearField("opset_import")
    result.opset_import.extend(helper.make_opsetid(*each) for each in opsets.items())
    result.ir_version, result.producer_name, result.producer_version = (
        _IR_VERSION,
        "widemargin",
        __version__,
    )
    if not is_own and hasattr(model, "predict") and np.shape(X)[0]:
        _compare(result, model, X, inputs)
    return result
