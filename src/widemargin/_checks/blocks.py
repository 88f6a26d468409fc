"""Prediction in blocks of rows, to bound the memory of the intermediate arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._compat import take_rows
from .._core.runtime import NotFiniteError
from .._typing import Array, Data, Indices


def count_samples(samples: Data) -> int:
    """The length of an array, a table or any sequence. It must not be zero."""
    if not hasattr(samples, "__len__") and hasattr(samples, "__array__"):
        samples = np.asarray(samples)
    try:
        n_samples = samples.shape[0] if hasattr(samples, "shape") else len(samples)
    except (IndexError, TypeError):
        raise TypeError(f"X must be a sequence of samples; got {samples!r}.") from None
    if not n_samples:
        raise ValueError("X has 0 samples, while a minimum of 1 is required.")
    return n_samples


def in_blocks(
    answer: Callable[[Any], Array], X: Data, step: int, rows: Indices | None = None
) -> Array:
    """Call `answer` on X, or on its given `rows`, `step` samples at a time, and concatenate."""
    if rows is None and count_samples(X) <= step:
        return answer(X)
    answers = []
    for start in range(0, count_samples(X) if rows is None else len(rows), step):
        part = slice(start, start + step)
        try:
            answers.append(answer(take_rows(X, part if rows is None else rows[part])))
        except NotFiniteError as error:
            place = start + error.sample
            raise NotFiniteError(place if rows is None else int(rows[place])) from None
    return np.concatenate(answers)
