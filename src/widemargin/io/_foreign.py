"""Storing other libraries' objects in a model file, with skops.

skops builds only the types that it is told to trust. An object of scikit-learn may hold our own
estimators, which must be stored in our versioned format. So skops gets a shell: a copy of the
object with a numbered slot in place of each such part.
"""

import io
import zipfile
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from types import SimpleNamespace as Slot  # a file names this class, so it must never move
from typing import Any

import numpy as np
from sklearn import feature_selection, metrics
from sklearn.compose import make_column_selector
from sklearn.metrics import pairwise
from sklearn.utils import Bunch

from .._compat import HELPER_CLASSES, is_metadata_request, without_owner
from ._nested import copy_replacing, found_within
from ._registry import CONSTRUCTED


def is_inflated(archive: zipfile.ZipFile, n_bytes: int) -> bool:
    """Whether reading an archive of this size would take more memory than the archive does."""
    return sum(member.file_size for member in archive.infolist()) > n_bytes


class UntrustedError(Exception):
    """Loading would build these types, or import these functions, which nobody has vouched for."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(names)
        self.names = names


@cache
def _trusted() -> frozenset[str]:
    """What we trust beyond skops's own list: classes that only hold data, and pure functions."""
    functions = [getattr(feature_selection, name) for name in feature_selection.__all__]
    endings = ("_score", "_error", "_loss", "_deviance", "_corrcoef")
    functions += [getattr(metrics, name) for name in metrics.__all__ if name.endswith(endings)]
    functions += pairwise.kernel_metrics().values()
    known = [each for each in functions if not isinstance(each, type) and callable(each)]
    known += [Slot, Bunch, make_column_selector, *CONSTRUCTED.values()]
    # A step may name these as the types of its columns.
    known += [np.dtype, np.number, np.integer, np.floating, np.bool_, object, type(None)]
    names = {f"{each.__module__}.{each.__name__}" for each in known}
    return frozenset({*names, *HELPER_CLASSES})


def _load_shell(data: bytes, trusted: Iterable[str]) -> Any:
    from skops import io as skops  # the import takes a second, and most files do not need it

    if is_inflated(zipfile.ZipFile(io.BytesIO(data)), len(data)):
        raise ValueError("a part that skops wrote is compressed")
    needed = skops.get_untrusted_types(data=data)
    if names := sorted(
        set(needed).difference(_trusted(), [trusted] if isinstance(trusted, str) else trusted)
    ):
        raise UntrustedError(names)
    return skops.loads(data, trusted=needed)


def _is_slot(value: Any) -> bool:
    return type(value) is Slot


def split(
    value: Any, is_part: Callable[[Any], bool], trusted: Iterable[str]
) -> tuple[bytes, list[Any]]:
    """The shell of `value`, as skops writes it, and the parts that its slots stand for."""
    from skops import io as skops

    if found_within(value, _is_slot):
        raise TypeError("it holds a SimpleNamespace")
    found = found_within(value, lambda each: is_part(each) or is_metadata_request(each))
    parts = list(filter(is_part, found))
    slots: dict[int, Any] = {id(part): Slot(part=number) for number, part in enumerate(parts)}
    # skops cannot store a cycle, and a request for metadata refers to the object that holds it.
    slots |= {id(each): without_owner(each) for each in filter(is_metadata_request, found)}
    data = skops.dumps(copy_replacing(value, slots))
    _load_shell(data, trusted)  # whatever `load` would refuse is refused now
    return data, parts


def join(data: bytes, parts: Sequence[Any], trusted: Iterable[str]) -> Any:
    """The inverse of `split`."""
    shell = _load_shell(data, trusted)
    slots = found_within(shell, _is_slot)
    return copy_replacing(shell, {id(slot): parts[slot.part] for slot in slots}) if slots else shell
