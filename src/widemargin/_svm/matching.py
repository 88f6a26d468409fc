"""Finds a model's support vectors among new training rows, by hashes of their values.

A wrong match only makes a worse start, so collisions need no check.
"""

import numpy as np
import scipy.sparse as sp

from .._typing import Array, Floats, Indices, Matrix

# Dense rows are hashed in blocks of this many values, which stay in the cache.
_BLOCK_VALUES = 1 << 15


def _scrambled(numbers: Array) -> Array:
    """An odd 64-bit number for each integer, with no simple relation between them."""
    words = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    words ^= words >> np.uint64(29)
    words *= words | np.uint64(1)
    return words ^ (words >> np.uint64(32)) | np.uint64(1)


def _words(values: Array) -> Array:
    """The bits of each value as a float64, with the high half folded into the low. Zero gives 0."""
    words = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # the sum turns -0.0 into 0.0
    words ^= words >> np.uint64(32)
    return words


def row_hashes(X: Matrix) -> Array:
    """A hash of each row's values, which is the same for any type and layout, dense or sparse."""
    if sp.issparse(X):
        sums = np.zeros(X.indptr[-1] + 1, np.uint64)
        stored = slice(X.indptr[-1])
        np.cumsum(_words(X.data[stored]) * _scrambled(X.indices[stored]), out=sums[1:])
        return np.diff(sums[X.indptr])
    factors, step = _scrambled(np.arange(X.shape[1])), _BLOCK_VALUES // X.shape[1] + 1
    blocks = (X[first : first + step] for first in range(0, len(X), step))
    return np.concatenate([np.einsum("ij,j->i", _words(block), factors) for block in blocks])


def row_keys(hashes: Array, group_start: Indices) -> Array:
    """The hashes of rows that are sorted by group, made to differ between the groups."""
    return hashes + _scrambled(np.arange(len(group_start) - 1)).repeat(np.diff(group_start))


def _ranked(keys: Array, priority: Floats) -> Indices:
    """The order that sorts `keys`, and equal ones by descending priority."""
    order = np.argsort(keys)
    same = keys[order[1:]] == keys[order[:-1]]
    tied = np.append(same, False) | np.append(False, same)
    order[tied] = order[tied][np.lexsort((-priority[order[tied]], keys[order[tied]]))]
    return order


def match(wanted: Array, wanted_priority: Floats, keys: Array, priority: Floats) -> Indices:
    """For each wanted key, a position of its own in `keys` that holds it, or -1 if none is left.

    Copies of one key are paired off in the order of their priorities.
    """
    found = np.full(len(wanted), -1)
    if not len(wanted):
        return found
    wanted_order, order = _ranked(wanted, wanted_priority), _ranked(keys, priority)
    wanted, keys = wanted[wanted_order], keys[order]
    places = keys.searchsorted(wanted) + np.arange(len(wanted)) - wanted.searchsorted(wanted)
    present = places < keys.searchsorted(wanted, side="right")
    found[wanted_order[present]] = order[places[present]]
    return found
