"""Detecting changes to a fitted model's arrays, so that they take effect at the next prediction.

A model predicts from data that it derives from its public arrays, such as packed support vectors.
An assignment is easy to see, since each public array is a descriptor. A change in place, as in
``model.dual_coef_[0, 3] = 0``, is not. So the descriptor takes a checksum of the array when it is
first read, and the next prediction after each read compares the array with that checksum.

This applies to the fields that are marked `copied`. The model reads the others directly.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from .._checks.fields import Field, as_stored
from .._core.checksum import checksum


class Watch(NamedTuple):
    """A fitted model's record of edits, in its `_watch` attribute. A first fit has none yet.

    It is replaced and never changed, since threads and shallow copies of a model share it.
    """

    checksums: Mapping[str, tuple[Any, int]] = {}  # by name: the array, and its last checksum
    exposed: frozenset[str] = frozenset()  # arrays read or assigned since the last prediction
    stale: bool = False  # whether the derived data must be rebuilt


def _checksum(array: Any) -> int:
    if sp.issparse(array) and array.format == "csr":
        return hash((array.shape, *map(_checksum, (array.data, array.indices, array.indptr))))
    if not isinstance(array, np.ndarray):  # None, or a value that the model's checks will refuse
        return id(array)
    return hash((array.shape, checksum(np.ascontiguousarray(array))))


def _last_checksum(state: dict[str, Any], name: str) -> int | None:
    """None if the array that now has this name has not had its checksum taken."""
    array, known = state["_watch"].checksums.get(name, (None, None))
    return known if array is state.get(name) else None


def _expose(state: dict[str, Any], name: str, known: int | None) -> int:
    """Note that the user can now change this array. Returns `known`, or else a new checksum."""
    array = state.get(name)
    known = _checksum(array) if known is None else known
    checksums, exposed, stale = state["_watch"]
    state["_watch"] = Watch({**checksums, name: (array, known)}, exposed | {name}, stale)
    return known


def _mark_stale(state: dict[str, Any]) -> None:
    if (watch := state.get("_watch")) is not None and not watch.stale:
        state["_watch"] = watch._replace(stale=True)


def watch_array(model: Any, name: str) -> int:
    """Start to watch an array that is about to be read or replaced. Returns its last checksum."""
    model._before_edit(name)
    return _expose(model.__dict__, name, _last_checksum(model.__dict__, name))


class FittedArray:
    """The descriptor of a public fitted array. The array itself is in the model's `__dict__`."""

    def __init__(self, name: str, field: Field) -> None:
        self._name, self._field = name, field

    def __get__(self, model: Any, owner: Any = None) -> Any:
        if model is None:
            return self
        state, name = model.__dict__, self._name
        if name not in state:
            raise AttributeError(f"{type(model).__name__!r} object has no attribute {name!r}")
        if self._field.copied and "_watch" in state:
            value = state[name]
            if sp.issparse(value) or (value is not None and value.flags.writeable):
                watch_array(model, name)
        return state[name]

    def __set__(self, model: Any, value: Any) -> None:
        state, name, value = model.__dict__, self._name, as_stored(value, self._field)
        before = None
        if "_watch" in state:
            before = watch_array(model, name) if self._field.copied else None
            _mark_stale(state)
        state[name] = value
        if before is None or before != _expose(state, name, None):
            model._follow_edit(name)

    def __delete__(self, model: Any) -> None:
        self.__get__(model)
        _mark_stale(model.__dict__)
        del model.__dict__[self._name]


def follow_edits_in_place(model: Any, names: Iterable[str]) -> None:
    """Treat each of these arrays as newly assigned, if it no longer matches its checksum."""
    state = model.__dict__
    for name in names:
        before = _last_checksum(state, name)
        if before is not None and before != _expose(state, name, None):
            _mark_stale(state)
            model._follow_edit(name)
