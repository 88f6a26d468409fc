"""Finding the models inside any object, so that a deep copy of it can replace them.

`copy.deepcopy` takes a memo, a dict from the id of each object that it has copied to the copy. If a
model's conversion is put in the memo beforehand, the deep copy uses it in place of that model.
"""

import copy
import gc
from collections.abc import Callable
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

# The search stops at these. A deep copy does not enter them, and they refer to the whole process.
_OPAQUE = (type, ModuleType, FunctionType, FrameType)


def full_name(model: Any) -> str:
    return f"{type(model).__module__}.{type(model).__qualname__}"


def found_within(
    root: Any, is_wanted: Callable[[Any], bool], through: tuple[type, ...] = ()
) -> list[Any]:
    """The outermost wanted objects that `root` is or holds.

    Instances of `through` are listed too, and the search continues inside them.
    """
    found, seen, pending = [], {id(root)}, [root]
    while pending:
        value = pending.pop()
        cls, wanted = type(value), is_wanted(value)
        if wanted or issubclass(cls, through):
            found.append(value)
        if wanted or issubclass(cls, _OPAQUE):
            continue
        held = gc.get_referents(value)
        if issubclass(cls, np.ndarray) and value.dtype == object:  # gc does not see its items
            held += list(np.asarray(value).flat)
        for each in held:
            if id(each) not in seen:
                seen.add(id(each))
                pending.append(each)
    return found


def instances_within(root: Any, kind: Any, through: tuple[type, ...] = ()) -> list[Any]:
    """`found_within`, for the instances of a class or of a tuple of classes."""
    # Not `isinstance`, since a wrapper may report the `__class__` of what it wraps.
    return found_within(root, lambda value: issubclass(type(value), kind), through)


def copy_replacing(root: Any, memo: dict[int, Any]) -> Any:
    """A deep copy of `root`, with each object whose id is in `memo` replaced by its entry."""
    # NumPy's deep copy of a masked array ignores the memo. A search keeps its candidates'
    # parameters, which may be models, in such arrays.
    for array in instances_within(root, np.ma.MaskedArray):
        if array.dtype == object and id(array) not in memo:
            memo[id(array)] = result = array.copy()
            result.data[...] = copy.deepcopy(array.data, memo)
    return copy.deepcopy(root, memo)
