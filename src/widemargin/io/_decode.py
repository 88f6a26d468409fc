"""The inverse of `_encode.py`. Invalid input raises one of the errors in `estimator.MALFORMED`."""

from collections.abc import Callable, Iterable
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy import stats

from .._checks.sparse import check_rows
from .._typing import Array
from . import _foreign
from ._registry import CONSTRUCTED, ESTIMATORS, restore

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    name = state["bit_generator"]
    # NumPy does not check that a generator's position lies within its buffer.
    if not (
        name in _BIT_GENERATORS
        and 0 <= state["state"].get("pos", 0) <= len(state["state"].get("key", ()))
        and len(state["state"].get("key", ())) <= 624
        and 0 <= state.get("buffer_pos", 0) <= 4
    ):
        raise ValueError("a random_state is not valid")
    random = np.random.RandomState(getattr(np.random, name)())
    random.set_state(state)
    return random


def _sparse(cls: Any, data: Array, indices: Array, indptr: Array, shape: tuple[int, int]) -> Any:
    if indices.dtype.kind != "i" or indptr.dtype.kind != "i":
        raise ValueError("the indices of a sparse matrix are not integers")
    matrix = cls((data, indices, indptr), shape=shape)
    check_rows(matrix)
    if matrix.nnz != len(data):
        raise ValueError("a sparse matrix has values beyond its last row")
    return matrix


class Decoder:
    """Turns a file's JSON back into values. `read_array` fetches an array by its member's name."""

    def __init__(
        self, read_array: Callable[[str], Array], version: int, trusted: Iterable[str] = ()
    ) -> None:
        self._read_array, self._version, self._trusted = read_array, version, trusted

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        match kind, content:
            case "estimator", [str(name), dict(state)] if name in ESTIMATORS:
                return restore(ESTIMATORS[name], self._named(state), self._version)
            case "sklearn", [str(name), dict(arguments)] if name in CONSTRUCTED:
                return CONSTRUCTED[name](**self._named(arguments))
            case "estimator" | "sklearn", [name, _]:
                raise ValueError(f"it holds a {name}, which this release does not know")
        return self._value(kind, self.decode(content))

    def _named(self, nodes: dict[str, Any]) -> dict[str, Any]:
        return {name: self.decode(node) for name, node in nodes.items()}

    def _value(self, kind: str, content: Any) -> Any:
        match kind, content:
            case "float", str(text):
                return float(text)
            case "scalar", [str(dtype), bool() | int() | float() | str() as value]:
                if np.dtype(dtype).kind in "biufU":
                    return np.dtype(dtype).type(value)
            case "decimal", str(text):
                return Decimal(text)
            case "fraction", [int(numerator), int(denominator)]:
                return Fraction(numerator, denominator)
            case "bytes", str(text):
                return bytes.fromhex(text)
            case "tuple", list(items):
                return tuple(items)
            case "range", [start, stop, step]:
                return range(start, stop, step)
            case "dict", list(pairs):
                return dict(pairs)
            case "array", str(name):
                return self._read_array(name)
            case "table", [np.ndarray() as values, np.ndarray() as indices] if values.ndim == 1:
                if values.dtype == np.float64 and indices.dtype == np.uint8:
                    return values[indices]
            case "widened", np.ndarray() as narrow if narrow.dtype == np.float32:
                return narrow.astype(np.float64)
            case "element", str(name):
                return self._read_array(name)[()]
            case "objects" | "strings", [list(shape), list(items)]:
                array = np.fromiter(items, object, len(items)).reshape(shape)
                return array if kind == "objects" else array.astype(np.dtypes.StringDType())
            case "masked", [np.ndarray() as data, np.ndarray() as mask] if data.shape == mask.shape:
                return np.ma.MaskedArray(data, mask)
            case "csr_array" | "csr_matrix", list(parts):
                return _sparse(getattr(sp, kind), *parts)
            case "random_state", dict(state):
                return _random_state(state)
            case "distribution", [str(name), tuple(arguments), dict(keywords)]:
                if isinstance(
                    family := getattr(stats, name), (stats.rv_continuous, stats.rv_discrete)
                ):
                    return family(*arguments, **keywords)
            case "skops", [np.ndarray() as data, list(parts)]:
                return _foreign.join(data.tobytes(), parts, self._trusted)
        raise ValueError(f"it holds a malformed or unknown value of the kind {kind!r}")
