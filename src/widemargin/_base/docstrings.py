"""Docstrings of estimators that share the descriptions of their parameters and attributes."""

from collections.abc import Callable, Mapping
from typing import TypeVar

Class = TypeVar("Class", bound=type)


def documented_with(parts: Mapping[str, str]) -> Callable[[Class], Class]:
    """A decorator that fills in the ``{name}`` lines of a class's docstring from `parts`."""

    def fill_in(cls: Class) -> Class:
        text = cls.__doc__ or ""
        # Python 3.13 strips the indentation of docstrings.
        margin = "\n    " if "\n    Parameters" in text else "\n"
        cls.__doc__ = text.format_map(
            {name: part.replace("\n    ", margin) for name, part in parts.items()}
        )
        return cls

    return fill_in
