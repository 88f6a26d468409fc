"""Finding the models inside any object, so that a deep copy of it can hold others in their place.

`copy.deepcopy` takes a memo of the objects that are copied already. With a replacement entered for
each model, the copy has it wherever the original refers to that model.
"""

import copy
import gc
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

# A deep copy does not look inside these, and they lead to everything else in the process.
_OPAQUE = (type, ModuleType, FunctionType, FrameType)


def instances_within(root: Any, kind: type, through: tuple[type, ...] = ()) -> list[Any]:
    """The outermost instances of `kind` that `root` is or holds, in attributes or containers.

    Instances of `through` are listed too, and so is what they hold.
    """
    found, seen, pending = [], {id(root)}, [root]
    while pending:
        value = pending.pop()
        cls = type(value)  # a wrapper may report the `__class__` of what it wraps
        if issubclass(cls, (kind, *through)):
            found.append(value)
        if issubclass(cls, (kind, *_OPAQUE)):
            continue
        held = gc.get_referents(value)
        if issubclass(cls, np.ndarray) and value.dtype == object:  # hidden from the collector
            held += list(np.asarray(value).flat)
        for each in held:
            if id(each) not in seen:
                seen.add(id(each))
                pending.append(each)
    return found


def enter_masked_arrays(root: Any, memo: dict[int, Any]) -> None:
    """Copy the masked arrays in `root` into the memo, since NumPy copies their items without it.

    A search keeps its candidates' parameters, which may be models, in such arrays.
    """
    for array in instances_within(root, np.ma.MaskedArray):
        if array.dtype == object:
            memo[id(array)] = result = array.copy()
            result.data[...] = copy.deepcopy(array.data, memo)
