"""Putting a whole model's graph together."""

from typing import Any

import scipy.sparse as sp
from onnx import ModelProto, helper
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.validation import check_is_fitted

from ..._auto.reader import as_table
from ..._base.config import __version__
from ..._base.estimator import Estimator
from ..._svd.subspace import SubspaceClassifier
from ..._typing import Data
from .._nested import copy_replacing, found_within, full_name, instances_within
from .._registry import ESTIMATORS, is_model, is_ours_or_derived
from .check import compare
from .graph import OPSETS, Graph, Inputs, Value, describe
from .inputs import inputs_for
from .pipelines import label_type, output_shape, reads_columns, refusals_of, table_steps, write

_IR_VERSION = 8  # the oldest that has our operator sets


def _wrapped(model: Any) -> Any:
    """The simpler estimator that predicts in place of this one, if there is one."""
    if issubclass(type(model), Estimator) or not is_model(model):
        return None
    if type(model) is FrozenEstimator:
        return model.estimator
    if type(model) is Pipeline:
        steps = [each for each in model.steps if is_model(each[1])]  # without "passthrough"
        return steps[0][1] if len(steps) == 1 else None if steps == model.steps else Pipeline(steps)
    if "cv_results_" in vars(model) and "refit" in vars(model):
        if not model.refit:
            raise NotFittedError(
                f"A {type(model).__name__} with refit=False has no model to export."
            )
        return model.best_estimator_
    return None


def _unwrapped(model: Any) -> Any:
    """`model`, with each search in it replaced by its best estimator, and the like."""
    wrappers = found_within(model, lambda each: _wrapped(each) is not None)
    if not wrappers:
        return model
    kept = {id(each): each for each in instances_within(model, Estimator)}  # and so not copied
    return copy_replacing(model, kept | {id(each): _unwrapped(_wrapped(each)) for each in wrappers})


def _refuse_parts(model: Any) -> None:
    """Raise an error for any of our estimators inside `model` that skl2onnx must not be given."""
    for each in instances_within(model, Estimator):
        with refusals_of(each):
            if each.__sklearn_is_fitted__() or type(each) not in ESTIMATORS.values():
                label_type(each)  # which raises an error for a model that has no graph
    # skl2onnx would hand a classifier's labels to the next step, in place of its transform.
    holders = (Pipeline, FeatureUnion, ColumnTransformer)
    for holder in found_within(model, lambda _: False, through=holders):
        transformers = holder.steps[:-1] if isinstance(holder, Pipeline) else holder
        if instances_within(transformers, SubspaceClassifier):
            raise TypeError("SubspaceClassifier can be exported to ONNX only as a classifier.")


def _alone(model: Any, inputs: Inputs) -> ModelProto:
    graph, outputs = Graph.new(), []
    values = [Value(graph, name, dtype) for name, dtype, _ in inputs]
    with refusals_of(model):
        written = write(model, values, by_column=reads_columns(model))
    for name, value in written.items():
        shape = output_shape(model, name)
        while any(each.name == name for each in values):  # a column of the table has this name
            name += "_"
        outputs.append(describe(value.named(name), shape))
    described = [describe(value, each[2]) for value, each in zip(values, inputs, strict=True)]
    name = type(model).__name__
    return helper.make_model(
        helper.make_graph(graph.nodes, name, described, outputs, graph.constants)
    )


def export(model: Any, X: Data) -> ModelProto:
    if not is_model(model):
        raise TypeError(f"model must be a fitted estimator; got {full_name(model)}.")
    check_is_fitted(model)
    model = _unwrapped(model)
    if table_steps(model) and not (reads_columns(model) or sp.issparse(X)) and len(X):
        X = as_table(X)
    inputs = inputs_for(model, X)
    if is_ours_or_derived(model) or table_steps(model):
        result = _alone(model, inputs)
    else:
        from .nested import convert  # skl2onnx takes seconds to import

        _refuse_parts(model)
        result = convert(model, inputs)
    opsets = {each.domain: each.version for each in result.opset_import} | OPSETS
    result.ClearField("opset_import")
    result.opset_import.extend(helper.make_opsetid(*each) for each in opsets.items())
    result.ir_version = _IR_VERSION
    result.producer_name, result.producer_version = "widemargin", __version__
    if hasattr(model, "predict") and not reads_columns(model):
        compare(result, model, X, inputs)
    return result
