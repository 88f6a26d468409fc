"""Descriptions of stored attributes, against which a loaded model is checked before it is used."""

import copy
from collections.abc import Mapping
from types import EllipsisType
from typing import Any, NamedTuple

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


class Field(NamedTuple):
    """A stored attribute: an array of some kind and shape, or a value that a rule accepts.

    An axis is a length, None for any length, or a name. All axes of one name have one length, which
    is the value of the attribute of that name if there is one. A leading ``...`` is such a name
    for any number of axes. An optional field may be None or absent, and a sparse one may be CSR.
    A field is `copied` if the model predicts from a copy of it, in a form that suits the core.
    """

    kind: str | Rule
    axes: tuple[int | str | EllipsisType | None, ...] = ()
    optional: bool = False
    sparse: bool = False
    copied: bool = False


def as_stored(value: Any, field: Field) -> Any:
    """What a user assigns to an array's attribute, in the type that is stored, if it has one."""
    if field.sparse and sp.issparse(value):
        return value.tocsr().astype(np.float64, copy=False)
    if value is None or sp.issparse(value):
        return value
    dtype = np.float64 if field.kind in ("finite", "float") else None
    return np.array(value, dtype, copy=None, order="C", ndmin=1)


def _has_kind(values: Any, kind: str) -> bool:
    match kind:
        case "finite":
            # Two reductions, which NaN and infinity survive, need no mask the size of the array.
            return values.dtype == np.float64 and bool(
                np.isfinite([values.min(initial=0), values.max(initial=0)]).all()
            )
        case "float":
            return values.dtype == np.float64
        case "index":
            return values.dtype.kind == "i" and values.min(initial=0) >= 0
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
    if sparse := field.sparse and sp.issparse(value):
        check_rows(copy.copy(value))  # SciPy's check may change the type of the indices
    elif not isinstance(value, np.ndarray) or np.ma.isMaskedArray(value):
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
