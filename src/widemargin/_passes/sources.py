"""From what `fit` is given to `Rows`: the checks of X, y and the weights, wherever they are."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from .._checks.data import check_features, check_labels, check_weights, warn_of_negative_weights
from .._checks.foreign import check_foreign_features, device_namespace, is_dask, to_host
from .._checks.targets import check_label_columns, check_target_columns
from .._typing import Array, Data, Floats, Matrix
from .loss import ROUNDED_BALANCE, SquaredLoss
from .rows import Block, LocalRows, Rows


class Source(NamedTuple):
    """Checked training data, and a summary of its y over the rows that have weight.

    A column here is a class, or for a y of several columns one of those.
    """

    rows: Rows
    classes: Array | None  # None unless y is one column of labels
    weight: float  # of all the rows
    n_weighted: int  # the rows whose weight is not zero
    counts: Floats  # each class's number of those rows
    totals: Floats  # each class's weight, or each column's weighted sum
    lowest: Floats  # each column's range
    highest: Floats

    def sample_shares(self, n_wanted: int) -> Floats:
        """The share of each class, or of all the rows, that gives a sample of this size.

        Every class gives the same number of rows until it runs out.
        """
        counts = np.array([self.n_weighted]) if self.classes is None else self.counts
        ascending = np.sort(counts)
        before = np.cumsum(ascending) - ascending
        quota = ((n_wanted - before) / np.arange(len(counts), 0, -1)).max()
        return quota / np.maximum(counts, 1)

    def hinge(self, C: float, factors: Floats, weighs_rows: bool = False) -> SquaredLoss:
        """The squared hinge, with the class weights of `LabelColumns.factors`.

        With `weighs_rows`, one of many classes has its weight in every machine, not only its own.
        """
        table, positive = factors.T, None
        if self.classes is not None:
            positive = np.arange(len(factors)) + (len(self.classes) == 2)
        if len(factors) > 1 and positive is not None:
            table = factors[:, 1:] if weighs_rows else np.where(np.eye(len(factors)), table[1], 1)
        return SquaredLoss(C, None, positive, None if (table == 1).all() else table)

    def side_weights(self, loss: SquaredLoss) -> Floats:
        """The weights of each hinge machine's negative and positive rows, with class weights."""
        factors = 1.0 if loss.factors is None else loss.factors
        if loss.positive is None:
            # The difference is rounded, but it must be exactly zero if a label has no zeros.
            zeros = np.where(self.lowest == 0, np.maximum(self.weight - self.totals, 0), 0)
            return np.array([zeros, self.totals]) * factors
        is_own = np.arange(len(self.totals))[:, None] == loss.positive
        by_class = self.totals[:, None] * factors
        return np.array([(by_class * side).sum(axis=0) for side in (~is_own, is_own)])

    def total_costs(self, loss: SquaredLoss) -> Floats:
        """For each machine, the sum of the costs of all the rows."""
        if loss.epsilon is None:
            return loss.C * self.side_weights(loss).sum(axis=0)
        return np.full(len(self.totals), loss.C * self.weight)

    def constants(self, loss: SquaredLoss) -> Floats:
        """For each machine the weighted mean of its targets, or a constant that has no loss."""
        if loss.epsilon is not None:
            middle, radius = self.lowest / 2 + self.highest / 2, self.highest / 2 - self.lowest / 2
            return np.where(radius <= loss.epsilon, middle, self.totals / self.weight)
        negative, positive = self.side_weights(loss)
        means = (positive - negative) / np.where(positive + negative > 0, positive + negative, 1)
        return np.where(np.abs(means) < ROUNDED_BALANCE, 0, means)

    def require_costs(self, loss: SquaredLoss) -> None:
        """Raise an error if the rows' costs underflow, since they would count as having none."""
        with np.errstate(over="ignore"):
            if (self.total_costs(loss) < self.n_weighted * np.finfo(float).tiny).all():
                raise ValueError(
                    "C times the weights underflows float64. Raise C, or scale the weights."
                )


def _read_indicators(y: Data, n_rows: int) -> Matrix:
    return sp.csr_array(check_label_columns(y, n_rows))


def _read_targets(y: Data, n_rows: int) -> Floats:
    return check_target_columns(y, n_rows).reshape(n_rows, -1)


def _compact(labels: Array, n_classes: int) -> Array:
    return labels.astype(np.min_scalar_type(n_classes))


def _number_labels(classes: Array, y: Data, n_rows: int) -> Array:
    return _compact(classes.searchsorted(np.ravel(y)), len(classes))


def _distinct_labels(y: Data, n_rows: int) -> Array:
    return check_labels(y, n_rows, is_part=True)[0]


def _summarise(n_classes: int, block: Block, n_threads: int) -> tuple[Any, ...]:
    """One block's share of the fields of `Source` from `weight` on, and its negative weights."""
    rows = block.rows()
    weights = block.weights_of(rows)
    rows, weights = rows[weights > 0], weights[weights > 0]
    y, nothing = block.y[rows], np.empty(0)
    with np.errstate(over="ignore"):  # `open_source` reports an overflow
        weight = weights.sum()
    if n_classes:
        by_class = (np.bincount(y, each, n_classes) for each in (None, weights))
        return weight, len(rows), *by_class, nothing, nothing, block.n_negative
    if sp.issparse(y):
        counts = y.sum(axis=0)
        lowest, highest = np.where(counts < len(rows), 0.0, 1.0), np.minimum(counts, 1.0)
    else:
        counts, lowest, highest = nothing, y.min(0, initial=np.inf), y.max(0, initial=-np.inf)
    with np.errstate(over="ignore", invalid="ignore"):  # the first pass reports an overflow
        totals = (y * weights[:, None]).sum(axis=0)
    return weight, len(rows), counts, totals, lowest, highest, block.n_negative


def _local_rows(
    estimator: Any, X: Data, y: Data, weights: Data, has_labels: bool, n_threads: int
) -> tuple[Rows, Array | None]:
    if device_namespace(X) is None:
        X = check_features(estimator, X, reset=True, sparse=True)
    else:
        X = check_foreign_features(estimator, X, reset=True)
    y, n_rows, classes = to_host(y), X.shape[0], None
    if not has_labels:
        y = _read_targets(y, n_rows)
    elif (indicators := check_label_columns(y, n_rows)) is not None:
        y = sp.csr_array(indicators)
    else:
        classes, labels = check_labels(y, n_rows)
        y = _compact(labels, len(classes))
    weights = None if weights is None else check_weights(to_host(weights), n_rows)
    return LocalRows(X, y, weights, n_threads), classes


def _dask_rows(
    estimator: Any, X: Data, y: Data, weights: Data, has_labels: bool, n_threads: int
) -> tuple[Rows, Array | None]:
    import dask

    from .cluster import DaskRows, chunks_beside, with_known_rows

    X = with_known_rows(X)
    check_foreign_features(estimator, X, reset=True)
    if y is None:
        check_labels(y, X.shape[0])  # raises the usual error
    chunks, classes = chunks_beside(y, X, "y"), None
    shape = y.shape if hasattr(y, "shape") else np.shape(y)
    is_matrix = len(shape) == 2 and shape[1] != 1
    read: Callable[..., Matrix] = _read_indicators if has_labels else _read_targets
    if has_labels and not is_matrix:
        distinct, sizes = dask.delayed(_distinct_labels), X.chunks[0]
        tasks = [distinct(chunk, size) for chunk, size in zip(chunks, sizes, strict=True) if size]
        found = np.concatenate(dask.compute(*tasks))
        # Each label is given twice, so that many classes do not look like a regression target.
        classes = check_labels(found.repeat(2), 2 * len(found))[0]
        read = partial(_number_labels, classes)
    return DaskRows(X, chunks, weights, read, n_threads), classes


def open_source(
    estimator: Any, X: Data, y: Data, sample_weight: Data, *, has_labels: bool, n_threads: int
) -> Source:
    """Check the input, apart from the values of X, and record its features in the estimator."""
    read = _dask_rows if is_dask(X) else _local_rows
    rows, classes = read(estimator, X, y, sample_weight, has_labels, n_threads)
    parts = rows.map(partial(_summarise, 0 if classes is None else len(classes)))
    n_negative = sum(part[-1] for part in parts)
    if not (parts := [part[:-1] for part in parts if part[0]]):
        check_weights(np.zeros(1), 1)  # raises the usual error
    warn_of_negative_weights(n_negative, rows.n_rows)
    weight, n_weighted, counts, totals, lowest, highest = zip(*parts, strict=True)
    if (total_weight := sum(map(float, weight))) == np.inf:
        raise ValueError("The sum of sample_weight overflows float64. Scale the weights.")
    return Source(
        rows,
        classes,
        total_weight,
        sum(n_weighted),
        np.sum(counts, axis=0),
        np.sum(totals, axis=0),
        np.min(lowest, axis=0),
        np.max(highest, axis=0),
    )
