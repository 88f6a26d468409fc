"""Hypothesis strategies for the sizes, types and layouts that the compiled loops care about."""

import numpy as np
from hypothesis import strategies as st

DTYPES = ["f8", "f4", "f2", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "?", ">f8"]
LAYOUTS = ["C", "F", "strided", "reversed", "read-only", "unaligned"]

seeds = st.integers(0, 2**32 - 1)
dtypes = st.sampled_from(DTYPES)
layouts = st.sampled_from(LAYOUTS)


def edge_sizes(largest, smallest=1):
    """Sizes on and beside the edges of vectors, tiles and panels."""
    near = {
        edge + step for edge in (2, 4, 6, 8, 12, 16, 32, 64, 96, 128, 256) for step in (-1, 0, 1)
    }
    return st.sampled_from(sorted(size for size in near if smallest <= size <= largest))


def random_values(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return rng.normal(size=shape).astype(dtype)
    low, high = {"b": (0, 2), "u": (0, 200), "i": (-100, 100)}[dtype.kind]
    return rng.integers(low, high, size=shape).astype(dtype)


def in_layout(array, layout):
    """The same values, laid out differently in memory."""
    if layout == "F":
        return np.asfortranarray(array)
    if layout == "strided":
        return np.repeat(array, 2, axis=-1)[..., ::2]
    if layout == "reversed":
        return np.flip(np.flip(array).copy())
    if layout == "unaligned":
        return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)
    array = array.copy()
    array.flags.writeable = layout != "read-only"
    return array
