"""The splits of a race, and the growing samples of them on which its rungs are scored.

A sample only ever leaves rows out of a split's training part or its test part. So whatever a
splitter keeps apart, such as groups or the past and the future, stays apart.
"""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, check_cv

from .._base.calibration import stratified_folds
from .._search.folds import Split
from .._typing import Array, Data, Indices

_DEFAULT_FOLDS = 5
# Even the smallest sample has this many rows of each class, if there are so many.
_FEWEST_PER_CLASS = 3
# Each rung trains on this many times the rows of the one before. Smaller rungs are added until the
# first has rows in this range, or there are this many.
_GROWTH, _FIRST_ROWS, _MOST_RUNGS = 4, (800, 1500), 3


def spread_order(labels: Indices, random: np.random.RandomState) -> Indices:
    """The rows in a random order of which every beginning is a stratified sample."""
    by_class, counts = np.argsort(labels + random.random_sample(len(labels))), np.bincount(labels)
    places = np.arange(len(labels)) - np.repeat(counts.cumsum() - counts, counts)
    keys = (places + 0.5) / np.repeat(counts, counts)
    keys = np.where(places < _FEWEST_PER_CLASS, places - _FEWEST_PER_CLASS, keys)
    return by_class[np.argsort(keys, kind="stable")]


def _check_groups(groups: Data, n_rows: int) -> tuple[Array, int]:
    """The groups as an array, and their number."""
    groups = np.asarray(groups)
    if groups.shape != (n_rows,):
        raise ValueError(f"groups has shape {groups.shape}, expected ({n_rows},).")
    try:
        return groups, len(np.unique(groups))
    except TypeError:
        raise ValueError("groups must be all numbers or all text, with none missing.") from None


def make_splits(
    cv: Any, X: Data, y: Data, labels: Indices, groups: Data, random: np.random.RandomState
) -> list[tuple[Indices, Indices]]:
    """The (train, test) rows of `cv`. A number of folds is shuffled, and stratified by `labels`."""
    rows = np.arange(len(labels))
    groups, n_groups = (None, 0) if groups is None else _check_groups(groups, len(rows))
    if cv is not None and not isinstance(cv, Integral):
        return [(rows[train], rows[test]) for train, test in check_cv(cv).split(X, y, groups)]
    n_folds = int(cv or _DEFAULT_FOLDS)
    if groups is None:
        folds = stratified_folds(labels, n_folds, random)
        return [(rows[folds != fold], rows[folds == fold]) for fold in range(n_folds)]
    if n_groups < 2:
        raise ValueError("groups must hold at least two different values.")
    splitter = GroupKFold(min(n_folds, n_groups), shuffle=True, random_state=random)
    return list(splitter.split(rows, groups=groups))


class Sampler:
    """Draws nested samples of the splits."""

    def __init__(
        self,
        splits: list[tuple[Indices, Indices]],
        labels: Indices,
        may_skip: bool,
        random: np.random.RandomState,
    ) -> None:
        """With `may_skip`, a sample has only as many of the splits as its test rows need."""
        self._splits, self._labels, self._may_skip = splits, labels, may_skip
        self._seed = random.randint(2**31)
        self.n_train = max((len(train) for train, _ in splits), default=0)

    def sizes(self, most: int) -> list[int]:
        """The training rows of each rung, up to `most`."""
        sizes = [min(self.n_train, most)]
        while sizes[0] > _FIRST_ROWS[1] and len(sizes) < _MOST_RUNGS:
            sizes.insert(0, max(sizes[0] // _GROWTH, _FIRST_ROWS[0]))
        return sizes

    def draw(self, n_train: int, n_test: int, most_test: int) -> list[Split]:
        """Splits that train on up to `n_train` rows, and test about `n_test` to `most_test`."""
        drawn: list[Split] = []
        for train, test in self._splits:
            if self._may_skip and sum(len(split.test) for split in drawn) >= n_test:
                break
            random = np.random.RandomState(self._seed + len(drawn))
            if len(test) > (share := most_test if self._may_skip else self._share(most_test)):
                test = np.sort(random.permutation(test)[:share])
            drawn.append(Split(len(drawn), sample_of(train, self._labels, n_train, random), test))
        return drawn

    def _share(self, n_rows: int) -> int:
        return -(-n_rows // len(self._splits))


def sample_of(rows: Indices, labels: Indices, size: int, random: np.random.RandomState) -> Indices:
    """A stratified sample of the rows, in their order. It has every class, whatever `size` is."""
    if len(rows) <= size:
        return rows
    size = max(size, _FEWEST_PER_CLASS * (int(labels.max()) + 1))
    return rows[np.sort(spread_order(labels[rows], random)[:size])]
