"""Storing a float64 array in fewer bytes, where that loses nothing."""

import numpy as np

from .._typing import Array, Floats

# Smaller arrays are stored as they are.
_FEWEST_VALUES = 4096

_TABLE_SIZE = 256
# Values are looked up in pieces that stay in cache. Most arrays are given up on in the first.
_PIECE = 1 << 13


def as_indices(array: Floats) -> tuple[Floats, Array] | None:
    """The distinct values and each entry's index among them, if a byte can hold that index.

    Values are compared by their bits, so -0.0 and NaN come back as they were.
    """
    bits = array.reshape(-1).view(np.uint64)
    table, indices = np.zeros(1, np.uint64), np.zeros(len(bits), np.uint8)
    order = np.zeros(1, np.uint8)
    for start in range(0, len(bits), _PIECE):
        places = start + np.flatnonzero(bits[start : start + _PIECE] != 0)
        piece = bits[places]
        while True:
            found = order.take(table[order].searchsorted(piece), mode="clip")
            if not (is_new := table.take(found) != piece).any():
                break
            table = np.concatenate([table, np.unique(piece[is_new][: 2 * _TABLE_SIZE])])
            if len(table) > _TABLE_SIZE:
                return None
            order = table.argsort().astype(np.uint8)
        indices[places] = found
    return table.view(np.float64), indices.reshape(array.shape)


def as_float32(array: Floats) -> Array | None:
    """The array in float32, if that holds every value exactly."""
    with np.errstate(over="ignore"):
        for part in (array.flat[:_PIECE], array):
            if not ((narrow := part.astype(np.float32)) == part).all():
                return None
    return narrow


def narrowed(array: Array) -> tuple[Array, ...]:
    """The result of `as_indices`, or else that of `as_float32` alone, or else nothing."""
    if array.dtype != np.float64 or array.size < _FEWEST_VALUES:
        return ()
    if table := as_indices(array := np.asarray(array)):
        return table
    return () if (narrow := as_float32(array)) is None else (narrow,)
