"""Noticing when a user changes a fitted model's arrays, so that the change acts at once.

A model predicts from forms that it derives from its attributes. Its `_lent` attribute says whether
those are still good. It is absent if they are not, as during a fit or after an assignment.
Otherwise it lists the arrays that have been read since the last prediction, and may therefore have
been changed in place, each with a checksum from before.
"""

import zlib
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._checks.fields import Field, as_stored

# A larger array is first summed along its rows and its columns, which is several times quicker.
_MOST_CHECKED_VALUES = 1 << 16


def _checksum(array: Any) -> int:
    if sp.issparse(array):
        return hash(tuple(map(_checksum, (array.data, array.indices, array.indptr))))
    if array.size > _MOST_CHECKED_VALUES and array.ndim > 1:
        bits = array.reshape(-1, array.shape[-1]).view(np.uint64)
        array = np.concatenate([bits.sum(axis=0), bits.sum(axis=1)])
    return zlib.crc32(array)


class FittedArray:
    """The attribute of a public array, whose value lies in the model's `__dict__`."""

    def __init__(self, name: str, field: Field) -> None:
        self._name, self._field, self._copied = name, field, field.copied

    def __get__(self, model: Any, owner: Any = None) -> Any:
        if model is None:
            return self
        state, name = model.__dict__, self._name
        if name not in state:
            raise AttributeError(f"{type(model).__name__!r} object has no attribute {name!r}")
        value = state[name]
        if self._copied and "_lent" in state and name not in dict(state["_lent"]):
            writeable = sp.issparse(value) or (value is not None and value.flags.writeable)
            state["_lent"] += ((name, _checksum(value)),) if writeable else ()
        return value

    def __set__(self, model: Any, value: Any) -> None:
        if "_lent" in model.__dict__:
            follow_edits_in_place(model)
            model.__dict__.pop("_lent", None)
        model.__dict__[self._name] = as_stored(value, self._field)
        model._follow_edit(self._name)

    def __delete__(self, model: Any) -> None:
        self.__get__(model)
        model.__dict__.pop("_lent", None)
        del model.__dict__[self._name]


def follow_edits_in_place(model: Any) -> None:
    """Treat each array that has changed since it was lent out as if it had been assigned."""
    state = model.__dict__
    edited = [name for name, before in state.get("_lent", ()) if _checksum(state[name]) != before]
    for name in edited:
        state.pop("_lent", None)
        model._follow_edit(name)
