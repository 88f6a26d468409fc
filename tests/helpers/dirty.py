"""Tables as people really have them: fill values, codes, timestamps, identifiers and the like.

Each kind of dirt changes a few cells, a column or the whole of an array in place. The last axis
holds the features, so a stack of matrices can be soiled too.
"""

import numpy as np
from hypothesis import strategies as st


def _cells(rng, X, count):
    return tuple(rng.integers(length, size=count) for length in X.shape)


def _column(rng, X):
    return X[..., rng.integers(X.shape[-1])]


def _fill_value(rng, X, limit):
    fills = [1e6, 99999999, 1e15, 1e20, 9.969209968386869e36, 3.4e38, 1e100, 1e160, 1e300, limit]
    fill = rng.choice([value for value in fills if value <= limit])
    X[_cells(rng, X, rng.integers(1, 4))] = fill * rng.choice([-1, 1])


def _missing_code(rng, X, limit):
    column = _column(rng, X)
    column[rng.random(column.shape) < rng.choice([0.02, 0.3])] = rng.choice([-999, -9999, 999999])


def _timestamp(rng, X, limit):
    column, unit = _column(rng, X), rng.choice([1, 1e3, 1e9])
    column[...] = unit * (1.7e9 + rng.integers(rng.choice([100, 30_000_000]), size=column.shape))


def _identifier(rng, X, limit):
    column = _column(rng, X)
    column[...] = rng.choice([0, 1e5, 1e12]) + rng.permutation(column.size).reshape(column.shape)


def _offset(rng, X, limit):
    part = X if rng.random() < 0.5 else _column(rng, X)
    part += rng.choice([30, 1e3, 2e4, 1e7])


def _heavy_tails(rng, X, limit):
    X *= np.exp(rng.choice([1, 3]) * rng.normal(size=X.shape))


def _mixed_scales(rng, X, limit):
    X *= 10.0 ** rng.uniform(-4, 4, size=X.shape[-1])


def _extreme_scale(rng, X, limit):
    X *= limit ** rng.choice([-0.6, -0.3, -0.1, 0.1, 0.3])


def _grid(rng, X, limit):
    n_steps = rng.choice([1, 16, 255])
    X[...] = np.rint(np.clip((X + 2) / 4, 0, 1) * n_steps) / rng.choice([1, n_steps])


def _near_grid(rng, X, limit):
    _grid(rng, X, limit)
    X += rng.choice([1e-15, 1e-12, 1e-8, 1e-7, 1e-5]) * X.max() * rng.random(X.shape)


def _duplicates(rng, X, limit):
    X[...] = X[rng.integers(max(len(X) // rng.choice([2, 20]), 1), size=len(X))]


# In the order in which they are applied, so that a later kind does not undo an earlier one.
_DIRT = {
    "heavy tails": _heavy_tails,
    "grid": _grid,
    "near grid": _near_grid,
    "mixed scales": _mixed_scales,
    "extreme scale": _extreme_scale,
    "offset": _offset,
    "identifier": _identifier,
    "timestamp": _timestamp,
    "missing code": _missing_code,
    "fill value": _fill_value,
    "duplicates": _duplicates,
}
KINDS = tuple(_DIRT)

# No kind, one or two.
dirt = st.lists(st.sampled_from(KINDS), max_size=2, unique=True)


def soiled(rng, X, kinds, dtype=np.float64):
    """A finite copy of X, of the given floating-point type, with these kinds of dirt."""
    X, limit = np.array(X, dtype=np.float64), float(np.finfo(dtype).max)
    for kind in sorted(kinds, key=KINDS.index):
        _DIRT[kind](rng, X, limit)
    return np.clip(X, -limit, limit).astype(dtype)
