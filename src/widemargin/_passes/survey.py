"""The first pass over the rows, which checks their values and finds their variance."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from .._checks.foreign import like, namespace_of, require_finite_rows, to_host
from .._core.kernel import Survey
from .._core.runtime import NotFiniteError
from .._kernel.kernels import Kernel
from .._typing import Floats, Indices
from .rows import Block, Rows


class Moments(NamedTuple):
    """The weighted mean and variance of all the elements of some rows."""

    weight: float
    mean: float
    variance: float


def _host_moments(block: Block, rows: Indices, weights: Floats, n_threads: int) -> tuple[Any, Any]:
    kept, part = weights > 0, block.X[block.start : block.stop]
    if not kept.all():
        Survey(block.X, rows[~kept], None, False, n_threads)  # these must be finite too
        rows, weights, part = rows[kept], weights[kept], part[kept]
    variance = Survey(block.X, rows, weights, False, n_threads).variance
    if block.weights is None and not sp.issparse(part):
        total = part.sum(dtype=np.float64)
    else:
        total = (part.sum(axis=1, dtype=np.float64) * weights).sum()
    return total / weights.sum() / part.shape[1], variance


def _device_moments(block: Block, weights: Floats) -> tuple[Any, Any]:
    xp = namespace_of(block.X)
    part = xp.astype(block.X[block.start : block.stop, :], xp.float64)
    require_finite_rows(part, block.start)
    shares = like(weights / weights.sum() / part.shape[1], part)[:, None]
    part = xp.where(shares > 0, part, xp.zeros_like(part))
    pivot = float(part[int(weights.argmax()), 0])  # so that equal values have no variance at all
    mean = float(xp.sum(shares * (part - pivot)))
    return pivot + mean, float(xp.sum(shares * (part - pivot - mean) ** 2))


def _block_moments(block: Block, n_threads: int) -> Moments:
    rows = block.rows()
    weights = block.weights_of(rows)
    try:
        with np.errstate(all="ignore"):  # a block without weight is left out later
            if namespace_of(block.X) is None:
                return Moments(weights.sum(), *_host_moments(block, rows, weights, n_threads))
            return Moments(weights.sum(), *_device_moments(block, weights))
    except NotFiniteError as error:
        raise NotFiniteError(block.offset + error.sample) from None


def measure_rows(rows: Rows) -> Moments:
    """The moments of all the rows. Raises `NotFiniteError` if a value is not finite."""
    parts = [part for part in rows.map(_block_moments) if part.weight]
    if len(parts) == 1:
        return parts[0]
    weights, means, variances = np.transpose(parts)
    with np.errstate(over="ignore", invalid="ignore"):
        shares = weights / weights.sum()
        mean = (shares * means).sum()
        # The blocks' means differ by rounding even if all values are equal.
        apart = np.where(np.abs(means - mean) <= 2.0**-48 * abs(mean), 0, means - mean)
        return Moments(weights.sum(), mean, (shares * (variances + apart**2)).sum())


def _block_trace(kernel: Kernel, block: Block, n_threads: int) -> float:
    rows = block.rows()
    weights = block.weights_of(rows)
    if (xp := namespace_of(block.X)) is None:
        norms = Survey(block.X, rows, None, False, n_threads).norms
    else:
        part = xp.astype(block.X[block.start : block.stop, :], xp.float64)
        norms = to_host(xp.sum(part**2, axis=1))
    with np.errstate(over="ignore"):
        return float((kernel.diagonal(norms[weights > 0]) * weights[weights > 0]).sum())


def mean_diagonal(rows: Rows, kernel: Kernel, weight: float) -> float:
    """The weighted mean of k(x, x). It takes a pass, unless that is the same for all rows."""
    short, long = kernel.diagonal([1.0, 2.0])
    return float(short) if short == long else sum(rows.map(partial(_block_trace, kernel))) / weight
