"""Finding the models inside any object, so that a deep copy of it can replace them.

`copy.deepcopy` takes a memo, a dict from the id of each object that it has copied to the copy. If a
model's conversion is put in the memo beforehand, the deep copy uses it in place of that model.
"""

import copy
import gc
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

# The search stops at these. A deep copy does not enter them, and they refer to the whole process.
_OPAQUE = (type, ModuleType, FunctionType, FrameType)


def instances_within(root: Any, kind: Any, through: tuple[type, ...] = ()) -> list[Any]:
    """The outermost instances of `kind`, as in `isinstance`, that `root` is or holds.

    Instances of `through` are listed too, and the search continues inside them.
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
        if issubclass(cls, np.ndarray) and value.dtype == object:  # gc does not see its items
            held += list(np.asarray(value).flat)
        for each in held:
            if id(each) not in seen:
                seen.add(id(each))
                pending.append(each)
    return found


def enter_masked_arrays(root: Any, memo: dict[int, Any]) -> None:
    """Put copies of `root`'s masked object arrays in the memo, as NumPy's deep copy ignores it.

    A search keeps its candidates' parameters, which may be models, in such arrays.
    """
    for array in instances_within(root, np.ma.MaskedArray):
        if array.dtype == object:
            memo[id(array)] = result = array.copy()
            result.data[...] = copy.deepcopy(array.data, memo)
