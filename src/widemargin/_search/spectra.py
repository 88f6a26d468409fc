"""Computes singular values outside the candidates' fits, so each matrix is decomposed once.

A matrix's singular values depend on that matrix alone. So if the first step of a candidate takes
them, they are computed for all rows, before the folds are cut. If other steps come first, they are
computed once per fold. Either way the estimator is given `Spectra` in place of the matrices.
"""

from collections import defaultdict
from typing import Any

from sklearn import clone
from sklearn.base import BaseEstimator

from .._checks.matrices import (
    DEFAULT_N_VALUES,
    Batch,
    check_matrices,
    count_values,
    float_type,
    shorter_sides,
)
from .._checks.parameters import check_parameters
from .._core import runtime
from .._planes.svd_twin import SVDTwinSVC
from .._svd.spectra import Spectra, spectra_for
from .._svd.value_map import SingularValueMap
from .._typing import Data
from .plan import Path, Step


class Decomposition(BaseEstimator):
    """A step that the search puts before an `SVDTwinSVC`, for its candidates to share."""

    def __init__(self, model: SVDTwinSVC) -> None:
        self.model = model

    def fit_transform(self, X: Data, y: Data = None) -> Spectra:
        runtime.note_route("search spectra/one fold")
        spectra = spectra_for(self.model, X, self.model.n_components, reset=True)
        self.count_ = spectra.count
        return spectra

    def transform(self, X: Data) -> Spectra:
        return spectra_for(self.model, X, self.count_, reset=False)


def _first_estimator(path: Path) -> Any:
    """The estimator that a path's matrices reach first, if it looks only at singular values."""
    if not path.steps:
        return path.models[0] if path.shares_work and type(path.models[0]) is SVDTwinSVC else None
    first = path.steps[0]
    plain = type(first.transformer) is SingularValueMap and not any(first.metadata.values())
    return first.transformer if plain else None


def _suits_all_folds(estimator: Any, batch: Batch, count: int) -> bool:
    """Whether any part of the batch would give values of the same count and type."""
    if not isinstance(batch, list):
        return True
    # The default count follows the smallest matrix, which may lie in a test fold.
    clipped = estimator.n_components is None and count < DEFAULT_N_VALUES
    same_count = not clipped or len(set(shorter_sides(batch))) == 1
    same_type = type(estimator) is SVDTwinSVC or len(set(map(float_type, batch))) == 1
    return same_count and same_type


def _share_between_folds(paths: list[Path], X: Data) -> None:
    """Decompose all rows once, and make that the `source` of the paths that start with an SVD.

    A path with invalid input is left as it is, so that its own fits report the error.
    """
    groups: dict[str, list[tuple[int, Path, Any, Batch]]] = defaultdict(list)
    for path in paths:
        if (first := _first_estimator(path)) is None:
            continue
        first = clone(first)
        try:
            check_parameters(type(first).__name__, vars(first), first._rules)
            batch = check_matrices(first, X, reset=True, unequal=True)
            count = count_values(batch, first.n_components, DEFAULT_N_VALUES)
        except (TypeError, ValueError):
            continue
        if _suits_all_folds(first, batch, count):
            groups[str(first.matrix_shape)].append((count, path, first, batch))

    for members in groups.values():
        count, _, widest, batch = max(members, key=lambda member: member[0])
        try:
            spectra = Spectra.of(widest, batch, count)
        except ValueError:
            continue
        runtime.note_route("search spectra/all folds")
        for _, path, _, _ in members:
            path.source = spectra


def share_singular_values(paths: list[Path], X: Data) -> None:
    """Change the paths that take singular values, so that they share them."""
    _share_between_folds(paths, X)
    for path in paths:
        model = path.models[0]
        alone = not path.steps and isinstance(path.source, Spectra)
        if path.shares_work and type(model) is SVDTwinSVC and not alone:
            before = path.steps[-1].key if path.steps else ()
            key = (before, "spectra", model.n_components, str(model.matrix_shape))
            path.steps += (Step(key, "", Decomposition(model), defaultdict(dict)),)
