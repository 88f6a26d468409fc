"""Prediction in blocks of rows, to bound the memory of the intermediate arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._compat import take_rows
from .._core.runtime import NotFiniteError
from .._typing import Array, Data, Indices, Matrix
from .sparse import compressed_rows

# Queries are scored in blocks of about _BLOCK_SCORES scores. With very many machines such a block
# has too few rows to keep the threads busy. It is then enlarged to _ROWS_PER_THREAD rows per
# thread, up to _MOST_BLOCK_SCORES scores. It never has fewer than _LEAST_ROWS_PER_THREAD rows per
# thread.
_BLOCK_SCORES, _MOST_BLOCK_SCORES = 1 << 21, 1 << 23
_ROWS_PER_THREAD, _LEAST_ROWS_PER_THREAD = 192, 8


def block_rows(n_scores: int, n_threads: int) -> int:
    """The number of queries in a block, if each query needs `n_scores` machine scores."""
    busy = min(_ROWS_PER_THREAD * n_threads, _MOST_BLOCK_SCORES // n_scores)
    return max(_BLOCK_SCORES // n_scores, busy, _LEAST_ROWS_PER_THREAD * n_threads)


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


def in_checked_blocks(answer: Callable[[Matrix], Array], X: Matrix, step: int) -> Array:
    """`in_blocks` for a checked matrix. A sparse slice may have other index types."""
    if sp.issparse(X) and X.shape[0] > step:
        return in_blocks(lambda block: answer(compressed_rows(block)), X, step)
    return in_blocks(answer, X, step)
