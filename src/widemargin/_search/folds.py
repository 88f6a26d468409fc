"""Cutting the data into folds, and passing a fold through the earlier steps of a pipeline."""

import time
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn import clone
from sklearn.utils import indexable

from .._base.paths import is_ours
from .._compat import take_rows
from .._svd.spectra import Spectra
from .._typing import Data, Indices
from .plan import Path, Step


class Split(NamedTuple):
    number: int
    train: Indices
    test: Indices


def count_rows(value: Any) -> int | None:
    """The length of an array-like, and None for anything else."""
    if hasattr(value, "shape"):
        return int(value.shape[0]) if len(value.shape) else None
    if isinstance(value, (str, bytes, dict)):
        return None
    if hasattr(value, "__len__"):
        return len(value)
    return count_rows(np.asarray(value)) if hasattr(value, "__array__") else None


def take(values: Data, rows: Indices) -> Data:
    if values is None:
        return None
    return values[rows] if type(values) in (np.ndarray, Spectra) else take_rows(values, rows)


def take_samples(X: Data, rows: Indices, split: Split, pairwise: bool) -> Data:
    """The given rows of X. If X is a kernel matrix, only the columns of the training rows."""
    if not pairwise:
        return take(X, rows)
    if len(getattr(X, "shape", ())) != 2 or X.shape[0] != X.shape[1]:
        raise ValueError("X should be a square kernel matrix: an array or a sparse matrix.")
    return (X if sp.issparse(X) else np.asarray(X))[np.ix_(rows, split.train)]


def take_metadata(metadata: dict[str, Any], rows: Indices, n_samples: int) -> dict[str, Any]:
    """Take these rows of each value that has an entry per sample, and keep the other values."""
    return {
        name: take(indexable(value)[0], rows) if count_rows(value) == n_samples else value
        for name, value in metadata.items()
    }


@dataclass(frozen=True)
class Fold:
    """One split of the data, as the next step or the model will see it."""

    split: Split
    X_fit: Data
    y_train: Data
    X_test: Data
    y_test: Data
    # For the training score. A step's `transform` may differ from its `fit_transform`.
    X_train: Data
    steps: list[tuple[str, Any]] = field(default_factory=list)  # fitted so far
    seconds: float = 0.0  # spent in fitting them
    fit_error: Exception | None = None
    transformed: bool = True  # False once a step has failed to transform the rows to be scored


def cut_fold(path: Path, y: Data, split: Split, train_score: bool) -> Fold:
    X_fit, X_test = (take_samples(path.source, rows, split, path.pairwise) for rows in split[1:])
    y_train, y_test = take(y, split.train), take(y, split.test)
    return Fold(split, X_fit, y_train, X_test, y_test, X_fit if train_score else None)


def _own(X: Data) -> Data:
    """A copy of X, since a step may work in place (``copy=False``) on input that others share."""
    return X.copy() if isinstance(X, np.ndarray) or hasattr(X, "iloc") or sp.issparse(X) else X


def _through(fold: Fold, step: Step, n_samples: int, n_threads: int) -> Fold:
    if fold.fit_error or step.transformer is None or step.transformer == "passthrough":
        return replace(fold, steps=[*fold.steps, (step.name, step.transformer)])
    begun = time.perf_counter()
    transformer, X, y = clone(step.transformer), fold.X_fit, fold.y_train
    if is_ours(transformer) and getattr(transformer, "n_jobs", 1) in (None, -1):
        transformer.n_jobs = n_threads

    def metadata(method: str) -> dict[str, Any]:
        return take_metadata(step.metadata[method], fold.split.train, n_samples)

    try:
        if hasattr(transformer, "fit_transform"):
            X = transformer.fit_transform(_own(X), y, **metadata("fit_transform"))
        else:
            X = _own(X)
            X = transformer.fit(X, y, **metadata("fit")).transform(X, **metadata("transform"))
    except Exception as error:
        return replace(fold, fit_error=error)
    seconds = fold.seconds + time.perf_counter() - begun
    fold = replace(fold, X_fit=X, steps=[*fold.steps, (step.name, transformer)], seconds=seconds)
    try:
        X_test, X_train = (
            transformer.transform(_own(each)) if fold.transformed and each is not None else None
            for each in (fold.X_test, fold.X_train)
        )
    except Exception:  # scoring the whole pipeline will raise it again, and report it
        return replace(fold, transformed=False)
    return replace(fold, X_test=X_test, X_train=X_train)


class FoldTrail:
    """The fold after each step of the latest pipeline, for reuse by one that starts alike."""

    def __init__(self, start: Fold, n_samples: int, n_threads: int) -> None:
        self._states: list[tuple[Hashable, Fold]] = [(None, start)]
        self._n_samples, self._n_threads = n_samples, n_threads

    def follow(self, steps: tuple[Step, ...]) -> Fold:
        for depth, step in enumerate(steps, 1):
            if depth >= len(self._states) or self._states[depth][0] != step.key:
                del self._states[depth:]
                fold = _through(self._states[-1][1], step, self._n_samples, self._n_threads)
                self._states.append((step.key, fold))
        return self._states[len(steps)][1]
