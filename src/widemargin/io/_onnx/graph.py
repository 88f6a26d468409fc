"""Writing ONNX graphs as expressions.

An operation on values adds a node to the innermost graph that any of them belongs to. So whatever
depends only on constants lands outside every loop, where a runtime computes it once, on loading.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from .._narrow import narrowed

OPSETS = {"": 18, "ai.onnx.ml": 3}

# Each input of a model: its name, type and shape.
Inputs = list[tuple[str, np.dtype, tuple[int | None, ...]]]

_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "IsNaN")
_INDEXING = ("ArgMax", "NonZero", "Shape")


@dataclass
class Graph:
    """A list of nodes: the main graph, or the body of a loop in its `parent`."""

    names: Iterator[str]
    parent: "Graph | None" = None
    nodes: list[NodeProto] = field(default_factory=list)
    constants: list[TensorProto] = field(default_factory=list)

    @classmethod
    def new(cls) -> "Graph":
        return cls(f"widemargin/{number}" for number in itertools.count())

    @property
    def depth(self) -> int:
        return self.parent.depth + 1 if self.parent else 0

    def constant(self, array: Any, dtype: Any = None) -> "Value":
        """A constant of the main graph. A large one is stored in fewer bytes if it can be."""
        if self.parent:
            return self.parent.constant(array, dtype)
        array = np.asarray(array, dtype)
        match narrowed(array):
            case [values, indices]:
                return self.constant(values).take(self.constant(indices).cast(np.int32))
            case [narrow]:
                return self.constant(narrow).cast(np.float64)
        self.constants.append(numpy_helper.from_array(array, name := next(self.names)))
        return Value(self, name, array.dtype)


def onnx_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _operator(name: str, reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    return lambda self, other: op(name, other, self) if reflected else op(name, self, other)


@dataclass(frozen=True)
class Value:
    """A tensor in a graph. In arithmetic, a number or an array becomes a constant of its type."""

    graph: Graph
    name: str
    dtype: np.dtype

    __array_ufunc__ = None  # so that `array + value` comes to `__radd__`
    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", True)
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    equals = _operator("Equal")

    def __neg__(self) -> "Value":
        return op("Neg", self)

    def __abs__(self) -> "Value":
        return op("Abs", self)

    def named(self, name: str) -> "Value":
        self.graph.nodes.append(helper.make_node("Identity", [self.name], [name]))
        return Value(self.graph, name, self.dtype)

    def integers(self, values: Any) -> "Value":
        return values if isinstance(values, Value) else self.graph.constant(values, np.int64)

    def cast(self, dtype: Any) -> "Value":
        return self if self.dtype == dtype else op("Cast", self, dtype=dtype, to=onnx_type(dtype))

    def take(self, indices: Any, axis: int = 0) -> "Value":
        return op("Gather", self, self.integers(indices), axis=axis)

    def between(self, start: Any, end: Any, axis: int) -> "Value":
        bounds = (each if isinstance(each, Value) else [each] for each in (start, end, axis))
        return op("Slice", self, *map(self.integers, bounds))

    def reshape(self, *shape: int) -> "Value":
        return op("Reshape", self, self.integers(shape))

    def with_axis(self, axis: int) -> "Value":
        return op("Unsqueeze", self, self.integers([axis]))

    def transposed(self, *axes: int) -> "Value":
        return op("Transpose", self, perm=axes or (1, 0))

    def reduce(self, kind: str, axis: int = 1, keep: bool = True) -> "Value":
        return op(f"Reduce{kind}", self, self.integers([axis]), keepdims=int(keep))

    def where(self, if_true: Any, if_false: Any) -> "Value":
        """For a mask. At least one of the alternatives must be a `Value`."""
        typed = if_true if isinstance(if_true, Value) else if_false
        return op("Where", self, if_true, if_false, dtype=typed.dtype, operands=typed.dtype)


def op(
    kind: str, *inputs: Any, dtype: Any = None, operands: Any = None, **attributes: Any
) -> Value:
    """A node's result. Inputs that are not values get the type `operands`, or the first value's."""
    values = [each for each in inputs if isinstance(each, Value)]
    graph = max((each.graph for each in values), key=lambda each: each.depth)
    operands = values[0].dtype if operands is None else operands
    names = [(v if isinstance(v, Value) else graph.constant(v, operands)).name for v in inputs]
    if kind == "Add" and any(
        np.size(v) == 1 and 0 < np.abs(v) < 1e-37 for v in inputs if not isinstance(v, Value)
    ):
        kind = "Sum"  # onnxruntime drops an Add of what is zero in float32
    if dtype is None:
        dtype = bool if kind in _COMPARISONS else np.int64 if kind in _INDEXING else operands
    graph.nodes.append(helper.make_node(kind, names, [name := next(graph.names)], **attributes))
    return Value(graph, name, np.dtype(dtype))


def side_by_side(*blocks: Any) -> Value:
    return op("Concat", *blocks, axis=1)


def describe(value: Value, shape: Sequence[int | str | None]) -> Any:
    return helper.make_tensor_value_info(value.name, onnx_type(value.dtype), shape)


def in_blocks(function: Callable[[Value], Value], rows: Value, most_rows: int, width: int) -> Value:
    """`function` of the rows, which gives `width` columns, as a loop over blocks of rows.

    That keeps the intermediate results in cache, and their size independent of the batch's.
    """
    n_rows = op("Shape", rows, end=1)
    n_blocks = (n_rows + (most_rows - 1)) / most_rows
    size = (n_rows + n_blocks - 1) / op("Max", n_blocks, 1)
    steps = op("Range", 0, size.reshape(), 1)

    body = Graph(rows.graph.names, rows.graph)
    number, go_on = (Value(body, next(body.names), np.dtype(each)) for each in (np.int64, bool))
    # The blocks must be equally long, so the last one repeats the last row.
    result = function(rows.take(op("Min", number * size + steps, n_rows - 1)))
    inputs = [describe(number, ()), describe(go_on, ())]
    outputs = [describe(op("Identity", go_on), ()), describe(result, (None, width))]
    loop = helper.make_graph(body.nodes, next(body.names), inputs, outputs)
    stacked = op("Loop", n_blocks.reshape(), True, body=loop, dtype=result.dtype, operands=bool)
    return stacked.reshape(-1, width).between(0, n_rows, axis=0)


def redone(rough: Value, slack: Value, function: Callable[[Value], Value], rows: Value) -> Value:
    """`rough`, but with `function` of the row wherever a row of `slack` is not all positive."""
    n_doubts = op("Not", slack > 0).cast(np.float32).reduce("Sum", keep=False)
    doubtful = op("NonZero", n_doubts).reshape(-1)
    return op("ScatterND", rough, doubtful.with_axis(1), function(rows.take(doubtful)))
