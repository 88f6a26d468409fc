"""Finds a model's support vectors among new training rows, by hashes of their values.

A wrong match here only makes a worse start. But `products.py` trusts the same hashes, so all their
64 bits must vary: two of a million rows then collide in one fit out of thirty million.
"""

import numpy as np
import scipy.sparse as sp

from .._checks.data import readable
from .._checks.sparse import compressed_rows
from .._core.kernel import hash_rows
from .._typing import Array, Floats, Indices, Matrix


def row_hashes(X: Matrix, n_threads: int) -> Array:
    """A hash of each row's values, which is the same for any type and layout, dense or sparse."""
    return hash_rows(compressed_rows(X) if sp.issparse(X) else readable(X), n_threads)


def row_keys(hashes: Array, group_start: Indices) -> Array:
    """The hashes of rows that are sorted by group, made to differ between the groups."""
    groups = np.arange(len(group_start) - 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return hashes + groups.repeat(np.diff(group_start))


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
