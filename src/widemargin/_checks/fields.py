"""Descriptions of stored attributes, against which a loaded model is checked before it is used."""

import copy
from collections.abc import Mapping
from types import EllipsisType
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.sparse as sp

from .parameters import Rule
from .sparse import check_rows

_KINDS = {
    "finite": "finite float64",
    "float": "float64",
    "index": "non-negative integer",
    "int": "integer",
    "bool": "boolean",
    "label": "one-dimensional",
    "name": "string",
}

_FEW_VALUES = 1 << 16


class Field(NamedTuple):
    """The description of one stored attribute.

    Attributes
    ----------
    kind
        For an array, a key of `_KINDS`. For any other value, a rule that it must satisfy.
    axes
        An array's shape. An entry is a fixed length, None for any length, or a name. Axes with the
        same name must have the same length in all fields; if an attribute has that name, its value
        is the length. A leading ``...`` is any number of axes, the same in all fields that have it.
    optional
        The attribute may be None or absent.
    sparse
        The array may be CSR.
    copied
        Prediction uses data that is computed from the array, and not the array itself. So it is
        watched for edits in place: see `_base/edits.py`.
    order
        The layout in memory that the core needs: "C" by rows, or "F" by columns.
    """

    kind: str | Rule
    axes: tuple[int | str | EllipsisType | None, ...] = ()
    optional: bool = False
    sparse: bool = False
    copied: bool = False
    order: Literal["C", "F"] = "C"


def as_stored(value: Any, field: Field) -> Any:
    """Convert a value that is assigned to an array attribute. `check_fields` checks it later."""
    if value is None:
        return None
    if type(value) is not np.ndarray and sp.issparse(value):  # the first test is far quicker
        return value.tocsr().astype(np.float64, copy=False) if field.sparse else value
    dtype = np.float64 if field.kind in ("finite", "float") else None
    return np.array(value, dtype, copy=None, order=field.order, ndmin=1)


def _is_finite(values: Any) -> bool:
    if values.size <= _FEW_VALUES:
        return bool(np.count_nonzero(np.isfinite(values)) == values.size)
    # Any NaN or infinity shows in the minimum or the maximum, and those allocate nothing.
    return bool(np.isfinite([values.min(), values.max()]).all())


def _has_kind(values: Any, kind: str) -> bool:
    match kind:
        case "finite":
            return values.dtype == np.float64 and _is_finite(values)
        case "float":
            return values.dtype == np.float64
        case "index":
            return values.dtype.kind == "i" and not np.count_nonzero(values < 0)
        case "int":
            return values.dtype.kind == "i"
        case "bool":
            return values.dtype == np.bool_
        case "label":
            return bool(values.ndim == 1)
        case _:
            return all(isinstance(value, str) for value in values.flat)


def _check_array(name: str, value: Any, field: Field, lengths: dict[Any, Any]) -> None:
    assert isinstance(field.kind, str)
    is_plain = type(value) is np.ndarray
    if sparse := not is_plain and field.sparse and sp.issparse(value):
        check_rows(copy.copy(value))  # a copy, since SciPy's check may convert the indices
    elif not is_plain and (not isinstance(value, np.ndarray) or np.ma.isMaskedArray(value)):
        raise ValueError(f"{name} is not an array")
    if not _has_kind(value.data if sparse else value, field.kind):
        raise ValueError(f"{name} must hold {_KINDS[field.kind]} values")
    found: tuple[Any, ...] = value.shape
    if field.axes[:1] == (...,):
        n_leading = max(len(found) - len(field.axes) + 1, 0)
        found = (found[:n_leading], *found[n_leading:])
    if len(found) != len(field.axes):
        raise ValueError(f"{name} has the wrong number of axes: its shape is {value.shape}")
    for axis, length in zip(field.axes, found, strict=True):
        expected = axis if isinstance(axis, int) else lengths.setdefault(axis, length)
        if axis is not None and length != expected:
            raise ValueError(
                f"{name} has shape {value.shape}, but its other fields need {expected}"
            )


def check_fields(state: Mapping[str, Any], fields: Mapping[str, Field]) -> None:
    """Raise `ValueError` for the first attribute that is missing or not as described."""
    lengths = {name: value for name, value in state.items() if name in fields and value is not None}
    for name, field in fields.items():
        value = state.get(name)
        if value is None and field.optional:
            continue
        if name not in state:
            raise ValueError(f"{name} is missing")
        if isinstance(field.kind, str):
            _check_array(name, value, field, lengths)
        elif not field.kind.accepts(value):
            raise ValueError(f"{name} must be {field.kind.description}")
