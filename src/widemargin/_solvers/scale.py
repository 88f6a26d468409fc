"""The scale of targets and scores, measured so that a few wild values cannot set it."""

import numpy as np

from .._typing import Floats
from .problems import Problems

# The cap in `typical_size`, as a multiple of the median.
_MOST_TIMES_MEDIAN = 16.0
# The cap in `typical_ranges`, as a multiple of the range between the quartiles.
_MOST_TIMES_QUARTILES = 4.0
# Quartiles are estimated from this many evenly spaced rows of each group.
_SAMPLED_ROWS = 16


def typical_size(values: Floats) -> float:
    """The largest absolute value, capped at a multiple of the median non-zero absolute value."""
    sizes = np.abs(values[values != 0])
    if not len(sizes):
        return 0.0
    middle = (len(sizes) - 1) // 2
    sizes.partition(middle)
    return min(float(sizes.max()), _MOST_TIMES_MEDIAN * float(sizes[middle]))


def clipped_targets(problems: Problems, share: float) -> Floats:
    """Each variable's target, with this share of its problem's targets clipped at either end."""
    target = problems.target
    assert target is not None
    limits = np.quantile(target, (share, 1 - share), axis=-1, keepdims=True)
    return problems.by_variable(target.clip(*limits))


def typical_ranges(problems: Problems, scores: Floats) -> Floats:
    """The range of each problem's scores, but at most a fixed multiple of that of their bulk.

    The bulk reaches from the lowest first quartile of any of the problem's groups to the highest
    third quartile, so a small class counts as much as a large one.
    """
    sizes, offsets = problems.entry_sizes(), problems.offsets()[:-1]
    count = min(_SAMPLED_ROWS, int(sizes.max()))
    places = (sizes.cumsum() - sizes)[:, None] + sizes[:, None] * np.arange(count) // count
    sample = np.sort(scores.take(places, mode="clip"), axis=1)
    sample[sizes == 0] = np.nan
    entries = problems.sides.start[:-1]
    low = np.fmin.reduceat(sample[:, count // 4], entries)
    high = np.fmax.reduceat(sample[:, -1 - count // 4], entries)
    full = np.maximum.reduceat(scores, offsets) - np.minimum.reduceat(scores, offsets)
    return np.minimum(full, _MOST_TIMES_QUARTILES * (high - low))
