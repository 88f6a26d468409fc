"""Graphs of machines' scores: sums of kernel values, or products with weights.

Everything is computed in float64, with one exception. A kernel whose values are at most 1 may first
be summed in float32, with an estimate of each row's error. The rows for which that error could
matter are then computed again.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import normalize

from ..._checks.sparse import dense
from ..._core.runtime import note_route
from ..._kernel.arrays import FLOAT32_SPAN
from ..._kernel.expansion import Expansion
from ..._kernel.kernels import Kernel
from ..._typing import Floats, Indices, Matrix
from .graph import Value, in_blocks, op, redone, side_by_side

# A graph is one protocol buffer, which holds under 2 GB.
_MOST_VALUES = 200_000_000
# A block of rows gives about this many intermediate values, which stay in cache.
_BLOCK_VALUES = 1 << 20
_MOST_BLOCK_ROWS = 1024
# An exponent is off by about gamma times the vector's norm, in roundoffs. Up to the first number
# for every vector, float32 may be tried. Up to the second, rbf may use dot products in float64.
_MOST_NORM_FLOAT32, _MOST_NORM_FLOAT64 = 1e5, 1e6
# A float32 score's error is taken to be at most this many roundoffs times its spread, which is
# defined below, plus sqrt(n_features) more. That is about ten standard deviations of the errors.
_ROUNDOFFS = 8
# A feature is compared once for each of its distinct values if it has at most this many.
_MOST_LEVELS = 32
# Smaller kernel values are raised to exp of this, so that none is a slow subnormal number.
_LEAST_EXPONENT = {np.dtype(np.float32): -60.0, np.dtype(np.float64): -600.0}

# From float32 scores and each row's error: numbers that are all positive if the row may stay so.
Slack = Callable[[Value, Value], Value]


class Values(NamedTuple):
    """How to compute a block's kernel values against the vectors."""

    of: Callable[[Value], Value]
    block_rows: int


def require_room(name: str, *shape: int) -> None:
    if math.prod(shape) > _MOST_VALUES:
        raise TypeError(
            f"its {name} would be a dense array of shape {shape}, which an ONNX file cannot hold"
        )


def _block_rows(values_per_row: int, n_features: int = 0) -> int:
    """A matrix product over many features needs many rows too, to be worth reading the vectors."""
    return min(max(_BLOCK_VALUES // values_per_row, n_features // 2, 1), _MOST_BLOCK_ROWS)


def _exp(exponents: Value) -> Value:
    return op("Exp", op("Clip", exponents, _LEAST_EXPONENT[exponents.dtype], 0))


def unit_rows(rows: Value) -> Value:
    """Rows of length 1, or of zeros. They are first scaled so that no square overflows."""
    rows = rows / op("Max", abs(rows).reduce("Max"), np.finfo(np.float64).tiny)
    return rows / op("Max", rows.reduce("L2"), 1)


def _power(base: Value, degree: int) -> Value:
    if degree < 2:
        return base if degree else base * 0 + 1
    root = _power(base, degree // 2)
    return root * root * base if degree % 2 else root * root


def _by_products(kernel: Kernel, stored: Value, vectors: Floats) -> Values:
    def values(rows: Value) -> Value:
        affine = rows @ (stored.transposed() * kernel.gamma) + kernel.coef0
        return _power(affine, kernel.degree) if kernel.name == "poly" else op("Tanh", affine)

    # These values are always float64, so half as many fit the cache.
    return Values(values, _block_rows(2 * len(vectors), vectors.shape[1]))


def _tanimoto(stored: Value, vectors: Floats, dtype: type) -> Values:
    def marked(rows: Value) -> Value:
        """One more feature marks a row of zeros, so that two such rows have a value of 1."""
        return side_by_side(rows, rows.reduce("L1").equals(0).cast(np.float64)).cast(dtype)

    def values(rows: Value) -> Value:
        x, z = marked(rows), marked(stored).transposed()
        products = x @ z
        return products / (x.reduce("SumSquare") + z.reduce("SumSquare", axis=0) - products)

    return Values(values, _block_rows(*vectors.shape))


def _rbf_by_products(
    gamma: float, stored: Value, vectors: Floats, centre: Floats, dtype: type
) -> Values:
    """Two more columns bring the norms of the centred rows into the one matrix product."""
    centred = (stored - centre) * math.sqrt(gamma)
    ones = np.ones((len(vectors), 1))
    right = side_by_side(centred * 2, -centred.reduce("SumSquare"), -ones).transposed().cast(dtype)

    def values(rows: Value) -> Value:
        # A row this far away has no kernel value left, and farther ones could overflow.
        rows = op("Clip", (rows - centre) * math.sqrt(gamma), -1e9, 1e9)
        norms = rows.reduce("SumSquare")
        return _exp(side_by_side(rows, norms * 0 + 1, norms).cast(dtype) @ right)

    return Values(values, _block_rows(*vectors.shape))


def _term(name: str, x: Value, z: Value) -> Value:
    """One feature's share of the distance."""
    gap = x - z
    if name == "chi2":
        return gap * (gap / (x + op("Max", z, np.finfo(x.dtype).tiny)))
    return gap * gap if name == "rbf" else abs(gap)


def _by_differences(
    kernel: Kernel, stored: Value, vectors: Floats, centre: Floats, dtype: type
) -> Values:
    """Sum a term for each feature.

    A feature of few distinct values needs a term only for each of those. A matrix product with a
    matrix of 0 and 1 then picks out each vector's terms, far faster than they could be computed.
    """
    distinct = [np.unique(column) for column in vectors.T]
    counts = np.array(list(map(len, distinct)))
    is_coarse = counts <= _MOST_LEVELS
    is_coarse &= (counts * is_coarse).cumsum() * len(vectors) <= _MOST_VALUES // 4
    coarse, fine = np.flatnonzero(is_coarse), np.flatnonzero(~is_coarse)
    # The exponent is `factor` times the sum of the terms of (x - centre) * scale. Float64 takes the
    # values as they are. For float32 they are centred, and scaled so that gamma is 1.
    is_narrow = dtype is np.float32
    scale = kernel.gamma if is_narrow else 1.0
    factor = -1.0 if is_narrow else -kernel.gamma
    centre = centre if is_narrow else np.zeros_like(centre)

    def columns(rows: Value, chosen: Indices) -> Value:
        moved = (rows.take(chosen, axis=1) - centre[chosen]) * scale
        return op("Clip", moved, *np.array([-0.25, 0.25]) * np.finfo(dtype).max ** 0.5).cast(dtype)

    def of_coarse(rows: Value) -> Value:
        note_route("onnx/levels")
        features = coarse.repeat(counts[coarse])
        levels = np.concatenate([distinct[feature] for feature in coarse])
        picks = stored.take(features, axis=1).equals(levels).transposed().cast(dtype) * factor
        moved = stored.graph.constant((levels - centre[features]) * scale, dtype)
        return _term(kernel.name, columns(rows, features), moved) @ picks

    def of_fine(rows: Value) -> Value:
        note_route("onnx/differences")
        x, z = columns(rows, fine).with_axis(2), columns(stored, fine).transposed()
        return (np.full((1, len(fine)), factor) @ _term(kernel.name, x, z)).reshape(0, -1)

    def values(rows: Value) -> Value:
        if len(coarse) and len(fine):
            return _exp(of_coarse(rows) + of_fine(rows))
        return _exp(of_fine(rows) if len(fine) else of_coarse(rows))

    n_levels = 0 if len(fine) else int(counts.sum())
    return Values(values, _block_rows(len(vectors) * max(len(fine), 1), n_levels))


def _norms(kernel: Kernel, vectors: Floats, centre: Floats) -> Floats:
    """For each vector, how many roundoffs a kernel value can be off by, beyond the usual few."""
    with np.errstate(over="ignore", invalid="ignore"):
        if kernel.name == "tanimoto":
            squares = np.vecdot(vectors, vectors)[vectors.any(axis=1)]
            is_in_range = ((squares > 1 / FLOAT32_SPAN) & (squares < FLOAT32_SPAN)).all()
            return np.full(len(vectors), 1 if is_in_range else np.inf)
        if kernel.name in ("poly", "sigmoid"):  # no estimate is made for these
            return np.full(len(vectors), np.inf)
        gaps = np.abs(vectors - centre)
        return kernel.gamma * (gaps**2 if kernel.name == "rbf" else gaps).sum(axis=1)


def _kernel_scores(
    kernel: Kernel,
    vectors: Floats,
    coef: Floats,
    intercept: Floats,
    rows: Value,
    slack: Slack | None,
) -> Value:
    stored, factors, width = rows.graph.constant(vectors), rows.graph.constant(coef), len(intercept)
    is_movable = kernel.name in ("rbf", "laplacian")  # the others depend on the origin
    centre = np.median(vectors, axis=0) if is_movable else np.zeros(vectors.shape[1])
    norms, size = _norms(kernel, vectors, centre), np.abs(coef).max()

    def sums(rows: Value, factors: Value, width: int) -> Value:
        dtype = factors.dtype.type
        if kernel.name in ("poly", "sigmoid"):
            values = _by_products(kernel, stored, vectors)
        elif kernel.name == "tanimoto":
            values = _tanimoto(stored, vectors, dtype)
        elif kernel.name == "rbf" and norms.max() <= _MOST_NORM_FLOAT64:
            values = _rbf_by_products(kernel.gamma, stored, vectors, centre, dtype)
        else:
            values = _by_differences(kernel, stored, vectors, centre, dtype)
        return in_blocks(lambda block: values.of(block) @ factors, rows, values.block_rows, width)

    def exact(rows: Value) -> Value:
        return sums(rows, factors, width) + intercept

    if slack is None or not norms.max() <= _MOST_NORM_FLOAT32:
        return exact(rows)
    note_route("onnx/float32")
    # Term i has an error of a few roundoffs times e_i = |coef_i| (1 + norm_i) k_i. These errors are
    # nearly independent, so their sum is about as large as the spread, sqrt(sum e_i^2). Since
    # k_i^2 <= k_i, the spread's square is at most one more weighted sum of the kernel values.
    # Tanimoto's products can cancel, so there each k_i counts as 1.
    squares = (np.abs(coef).max(axis=1) / size * (1 + norms))[:, None] ** 2
    rough = sums(rows, side_by_side(factors / size, squares).cast(np.float32), width + 1)
    scores = rough.between(0, width, axis=1).cast(np.float64) * size + intercept
    bound = rough.between(width, width + 1, axis=1).cast(np.float64)
    spread = op("Sqrt", bound * 0 + squares.sum() if kernel.name == "tanimoto" else bound)
    errors = spread * ((_ROUNDOFFS + math.sqrt(vectors.shape[1])) * 2.0**-24 * size)
    return redone(scores, slack(scores, errors), exact, rows)


def linear_scores(weights: Matrix, intercept: Floats, rows: Value) -> Value:
    """`weights` has a row per machine."""
    require_room("weights", *weights.shape)
    transposed = rows.graph.constant(dense(weights).T)
    return in_blocks(
        lambda block: block.cast(np.float64) @ transposed + intercept,
        rows,
        _block_rows(16 * weights.shape[1], 128),  # small enough for the second-level cache
        len(intercept),
    )


def expansion_scores(expansion: Expansion, rows: Value, slack: Slack | None = None) -> Value:
    """The (n_rows, n_machines) scores, as float64. Without `slack`, they are computed in it."""
    kernel, intercept = expansion.kernel, expansion.machines.intercept
    vectors = expansion.vectors_as_given()
    terms = expansion.machines.matrix(vectors.shape[0])
    if not terms.nnz:
        return linear_scores(sp.csr_array((len(intercept), vectors.shape[1])), intercept, rows)
    if kernel.is_linear or kernel.is_precomputed:
        return linear_scores(terms @ vectors, intercept, rows)
    rows = rows.cast(np.float64)
    if kernel.name == "cosine":
        largest = abs(sp.csr_array(vectors)).max(axis=1).toarray().ravel()
        units = normalize(sp.diags_array(1 / np.where(largest > 0, largest, 1)) @ vectors)
        return linear_scores(terms @ units, intercept, unit_rows(rows))
    require_room(
        "support vectors and coefficients", vectors.shape[0], vectors.shape[1] + len(intercept)
    )
    # Shuffled, the terms' signs alternate. That keeps the partial sums and their rounding small.
    order = np.random.default_rng(0).permutation(vectors.shape[0])
    vectors, coef = dense(vectors)[order].astype(np.float64), terms.T.toarray()[order]
    return _kernel_scores(kernel, vectors, coef, intercept, rows, slack)
