"""The graph of any one of our estimators, with the steps around its machine if it has any."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import RobustScaler, StandardScaler

from ..._auto.estimators import AutoMachine
from ..._auto.reader import TableReader
from ..._auto.relevance import RelevanceScaler
from ..._planes.svd_twin import SVDTwinSVC
from ..._svd.value_map import SingularValueMap
from .._registry import ESTIMATORS
from . import tables
from .graph import Value, side_by_side
from .models import Outputs, is_multilabel, label_array, outputs_of, scores_pairs


@contextmanager
def refusals_of(model: Any) -> Iterator[None]:
    """The writers refuse with a `TypeError` that gives a reason. This adds the model's name."""
    try:
        yield
    except TypeError as error:
        raise TypeError(f"{type(model).__name__} cannot be exported to ONNX: {error}.") from error


def table_steps(model: Any) -> list[Any]:
    """The steps of a model that begins with a `TableReader`, or none."""
    if isinstance(model, AutoMachine):
        model._check_fitted()
        model = model.best_estimator_
    steps = [step for _, step in model.steps] if isinstance(model, Pipeline) else []
    return steps if steps and isinstance(steps[0], TableReader) else []


def reads_columns(model: Any) -> bool:
    """Whether the model picks a table's columns by name, or reads some that are not numbers."""
    if not (steps := table_steps(model)):
        return False
    kinds = set(steps[0].kinds_)
    return bool(kinds & {"category", "date"} or (steps[0]._names and kinds != {"number"}))


def last_model(model: Any) -> Any:
    """The fitted estimator whose outputs are those of `model`."""
    last = (table_steps(model) or [model])[-1]
    last = last.regressor_ if isinstance(last, TransformedTargetRegressor) else last
    if isinstance(last, TableReader):
        raise TypeError(
            "it is exported only as the first step of a pipeline that ends in a machine"
        )
    if type(last) not in ESTIMATORS.values():
        raise TypeError(
            f"{type(last).__name__} is not a class of widemargin, and may predict in its own way"
        )
    last._check_fitted()
    if isinstance(last, (SingularValueMap, SVDTwinSVC)):
        raise TypeError("ONNX has no operator for singular values")
    if getattr(last, "_training_data", None) is not None:
        raise TypeError("its kernel is a Python callable")
    return last


def output_shape(model: Any, name: str) -> tuple[int | None, ...]:
    last = last_model(model)
    if name == "label" and not is_multilabel(last):
        return (None,)
    if isinstance(last, RelevanceScaler):
        return None, len(last.weights_)
    by_class = hasattr(last, "classes_") and not (name == "scores" and scores_pairs(last))
    return None, len(last.classes_ if by_class else last.intercept_)


def label_type(model: Any) -> np.dtype:
    last = last_model(model)
    return label_array(last).dtype if hasattr(last, "classes_") else np.dtype(np.int64)


def _in_target_units(regressor: TransformedTargetRegressor, scores: Value) -> Value:
    if type(scaler := regressor.transformer_) not in (StandardScaler, RobustScaler):
        raise TypeError(f"its target's transformer {scaler!r} is not a plain scaler")
    centre = scaler.inverse_transform(np.zeros((1, scaler.n_features_in_)))
    return scores * (1 if scaler.scale_ is None else scaler.scale_) + centre


def write(
    model: Any, inputs: Sequence[Value], raw_scores: bool = False, by_column: bool = False
) -> Outputs:
    """The outputs of `model`, whose numbers are float32 if those of its inputs are."""
    last, steps = last_model(model), table_steps(model)
    dtype = np.float32 if all(each.dtype == np.float32 for each in inputs) else np.float64
    if by_column:
        rows = tables.read_columns(steps[0], inputs)
    elif steps and any(steps[0].levels_):
        raise TypeError(
            "it reads categories or dates, so export it by itself and not inside another"
        )
    else:
        rows = inputs[0] if len(inputs) == 1 else side_by_side(*(v.cast(dtype) for v in inputs))
        rows = rows.reshape(-1, (steps or [last])[0].n_features_in_)
        if steps:
            rows = rows.cast(np.float64).take(steps[0]._used(), axis=1)
    with config_context(transform_output="default"):
        for step in steps[1:-1]:
            rows = tables.transformed(step, rows)
    if isinstance(last, RelevanceScaler):
        outputs = {"variable": tables.transformed(last, rows.cast(np.float64))}
    else:
        outputs = outputs_of(last, rows, dtype is np.float32, raw_scores)
    if steps and isinstance(steps[-1], TransformedTargetRegressor):
        outputs = {"variable": _in_target_units(steps[-1], outputs["variable"])}
    return {name: v if name == "label" else v.cast(dtype) for name, v in outputs.items()}
