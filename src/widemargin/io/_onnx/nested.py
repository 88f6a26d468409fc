"""Exporting our estimators inside those of scikit-learn, which skl2onnx converts.

skl2onnx reorders nodes without regard to what the body of a loop reads. So it is given one marker
node for each of our estimators, and their graphs replace the markers afterwards.
"""

from contextvars import ContextVar
from typing import Any

import numpy as np
import skl2onnx
from onnx import ModelProto
from skl2onnx.common import data_types
from sklearn.base import is_classifier, is_outlier_detector
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline

from .._nested import instances_within
from .._registry import ESTIMATORS
from .graph import OPSETS, Graph, Inputs, Value
from .models import has_probabilities
from .pipelines import label_type, last_model, output_shape, refusals_of, write

# What a marker stands for: a model, the types of its inputs, and its option `raw_scores`.
Marker = tuple[Any, list[np.dtype], bool]

_MARKER_DOMAIN = "widemargin"
_TYPES = {
    np.dtype(np.float32): data_types.FloatTensorType,
    np.dtype(np.float64): data_types.DoubleTensorType,
    np.dtype(np.int64): data_types.Int64TensorType,
    np.dtype(object): data_types.StringTensorType,
}
_markers: ContextVar[list[Marker]] = ContextVar("markers")


def _output_names(model: Any) -> tuple[str, ...]:
    if is_classifier(model) or is_outlier_detector(model):
        return "label", "probabilities" if has_probabilities(last_model(model)) else "scores"
    return ("variable",)


def _parse(scope: Any, model: Any, inputs: Any, custom_parsers: Any = None) -> Any:
    operator = scope.declare_local_operator(f"Widemargin{type(model).__name__}", model)
    operator.inputs = inputs
    for name in _output_names(model):
        operator.outputs.append(scope.declare_local_variable(name, missing_type=True))
    _set_shapes(operator)
    return operator.outputs


def _set_shapes(operator: Any) -> None:
    model = operator.raw_operator
    is_narrow = all(isinstance(each.type, data_types.FloatTensorType) for each in operator.inputs)
    for name, output in zip(_output_names(model), operator.outputs, strict=True):
        dtype = label_type(model) if name == "label" else np.dtype("f4" if is_narrow else "f8")
        output.set_type(_TYPES[dtype](list(output_shape(model, name))))


def _add_marker(scope: Any, operator: Any, container: Any) -> None:
    if (markers := _markers.get(None)) is None:
        raise TypeError("Export a model that holds widemargin's with widemargin.io.to_onnx.")
    options = container.get_options(operator.raw_operator, {"raw_scores": False})
    types = [np.dtype(data_types.guess_numpy_type(each.type)) for each in operator.inputs]
    names = operator.input_full_names, operator.output_full_names
    container.add_node("Model", *names, _MARKER_DOMAIN, 1, number=len(markers))
    markers.append((operator.raw_operator, types, options["raw_scores"]))


for _name, _class in ESTIMATORS.items():
    skl2onnx.update_registered_converter(
        _class,
        f"Widemargin{_name}",
        _set_shapes,
        _add_marker,
        parser=_parse,
        options={"raw_scores": [True, False], "zipmap": [False], "nocl": [False]},
    )


def convert(model: Any, inputs: Inputs) -> ModelProto:
    types = [(name, _TYPES[dtype](list(shape))) for name, dtype, shape in inputs]
    options: dict[int, dict[str, Any]] = (
        {id(model): {"zipmap": False}} if is_classifier(model) else {}
    )
    last = model[-1] if isinstance(model, Pipeline) else model
    # skl2onnx would label by the probabilities, where scikit-learn labels by the scores.
    if gives_scores := isinstance(last, OneVsRestClassifier) and not last.multilabel_:
        options.setdefault(id(last), {})["raw_scores"] = True
    for each in instances_within(model, CountVectorizer):  # most servers lack the default, en_US
        options[id(each)] = {"locale": "C.UTF-8"}
    markers: list[Marker] = []
    token = _markers.set(markers)
    try:
        result = skl2onnx.convert_sklearn(
            model, type(model).__name__, types, target_opset=dict(OPSETS), options=options
        )
    except Exception as error:  # it refuses with errors of many types
        reason = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise TypeError(f"skl2onnx cannot convert {model!r}. {reason}") from error
    finally:
        _markers.reset(token)

    # skl2onnx turns the inputs' names into identifiers. They get their own back, if those are free.
    graph, taken = Graph.new(), {name for node in result.graph.node for name in node.output}
    for given, (name, dtype, _) in zip(result.graph.input, inputs, strict=True):
        if name and name != given.name and name not in taken:
            Value(graph, name, dtype).named(given.name)
            given.name = name
    for node in result.graph.node:
        if node.domain != _MARKER_DOMAIN:
            graph.nodes.append(node)
            continue
        part, dtypes, raw_scores = markers[node.attribute[0].i]
        values = [Value(graph, *each) for each in zip(node.input, dtypes, strict=True)]
        with refusals_of(part):
            outputs = write(part, values, raw_scores)
        for name, value in zip(node.output, outputs.values(), strict=True):
            value.named(name)
    if gives_scores:
        second = result.graph.output[1]
        second.name = Value(graph, second.name, np.dtype(np.float32)).named("scores").name
    for opset in [each for each in result.opset_import if each.domain == _MARKER_DOMAIN]:
        result.opset_import.remove(opset)
    result.graph.ClearField("node")
    result.graph.node.extend(graph.nodes)
    result.graph.initializer.extend(graph.constants)
    return result
