"""Takes the singular values out of the candidates, so that each matrix is decomposed once.

A matrix's singular values depend on that matrix alone, so where they come first they are computed
for all rows, before the folds are cut. Behind other steps they are computed once per fold.
"""

import copy
from collections import defaultdict
from typing import Any, Self

import numpy as np
from sklearn import get_config

from .._checks.matrices import (
    DEFAULT_N_VALUES,
    Batch,
    check_matrices,
    count_values,
    float_type,
    require_representable,
    shapes_of,
)
from .._checks.parameters import check_parameters
from .._core import runtime
from .._planes.svd_twin import SpectrumTwinSVC, SVDTwinSVC
from .._svd.values import SingularValueMap, top_values
from .._typing import Array, Data
from .routes import Route, Step


def _recast(model: Any, kind: type, **changes: Any) -> Any:
    new: Any = object.__new__(kind)
    new.__dict__.update(model.__dict__, **changes)
    return new


class Spectrum:
    """A step that stands for the decomposition in `owner`, a `SingularValueMap` or `SVDTwinSVC`."""

    def __init__(self, owner: Any) -> None:
        self.owner, self.n_jobs = owner, owner.n_jobs
        self.known = False  # its input is a table of singular values, and not matrices
        self.seen: dict[str, Any] = {}  # what the owner's fit would record of the matrices

    def __sklearn_clone__(self) -> Self:
        return copy.copy(self)

    def informed(self, model: Any) -> Any:
        """A copy of the owner, or of the twin machine fitted after it, that takes matrices."""
        return _recast(model, type(self.owner), **self.seen)

    def _type_of(self, batch: Batch) -> type[np.floating]:
        return float_type(batch) if type(self.owner) is SingularValueMap else np.float64

    def suits_all_folds(self, batch: Batch) -> bool:
        """Whether any part of the measured batch would give values of the same count and type."""
        if not isinstance(batch, list):
            return True
        # The default count follows the smallest matrix, which may lie in a test fold.
        clipped = self.owner.n_components is None and self.count < DEFAULT_N_VALUES
        same_count = not clipped or len(set(map(min, shapes_of(batch)))) == 1
        return same_count and len(set(map(self._type_of, batch))) == 1

    def measure(self, X: Data) -> Batch:
        """Record what depends on the matrices' shapes and type."""
        probe = _recast(self.owner, type(self.owner))
        batch: Batch = check_matrices(probe, X, reset=True, unequal=True)
        self.seen = {name: value for name, value in vars(probe).items() if name.endswith("_")}
        self.count = count_values(batch, probe.n_components, DEFAULT_N_VALUES)
        self.dtype = self._type_of(batch)
        if type(probe) is SingularValueMap:
            self.seen["n_components_"] = self.count
        return batch

    def fit_transform(self, X: Data, y: Data = None) -> Array:
        if not self.known:
            self.measure(X)
        return self.transform(X)

    def transform(self, X: Data) -> Array:
        if self.known:
            runtime.note_route("search spectra/all folds")
            values = X[:, : self.count].astype(self.dtype)
        else:
            runtime.note_route("search spectra/one fold")
            batch = check_matrices(self.informed(self.owner), X, reset=False, unequal=True)
            values = top_values(batch, count_values(batch, self.count), self.n_jobs)
            values = require_representable(values, self._type_of(batch))
        if getattr(self.owner, "output", None) == "diagonal":
            return values[:, np.newaxis] * np.eye(self.count, dtype=values.dtype)
        return values


def restored(steps: list[tuple[str, Any]], model: Any) -> tuple[list[tuple[str, Any]], Any]:
    """The fitted steps and model as the user stated them, taking matrices."""
    if type(model) is SpectrumTwinSVC:
        steps, model = steps[:-1], steps[-1][1].informed(model)
    return [
        (name, step.informed(step.owner) if type(step) is Spectrum else step)
        for name, step in steps
    ], model


def _split_twin(route: Route) -> None:
    model = route.models[0]
    before = route.steps[-1].key if route.steps else ()
    key = (before, "spectrum", model.n_components, str(model.matrix_shape))
    route.steps += (Step(key, "", Spectrum(model), defaultdict(dict)),)
    route.models = [_recast(each, SpectrumTwinSVC) for each in route.models]


def _leading_spectrum(step: Step) -> Spectrum | None:
    first = step.transformer
    if type(first) is not SingularValueMap:
        return first if type(first) is Spectrum else None
    check_parameters(type(first).__name__, first.__dict__, first._rules)
    as_arrays = getattr(first, "_sklearn_output_config", {}).get("transform", "default")
    plain = as_arrays == get_config()["transform_output"] == "default"
    return Spectrum(first) if plain and not any(step.metadata.values()) else None


def share_singular_values(routes: list[Route], X: Data) -> None:
    """Rewrite the routes that decompose matrices. Bad input is left for their fits to report."""
    groups: dict[str, list[tuple[Route, Spectrum]]] = defaultdict(list)
    batches: dict[str, Batch] = {}
    for route in routes:
        if route.family and type(route.models[0]) is SVDTwinSVC:
            _split_twin(route)
        try:
            if not route.steps or not (spectrum := _leading_spectrum(route.steps[0])):
                continue
            batch = spectrum.measure(X)
        except (TypeError, ValueError):
            continue
        if spectrum.suits_all_folds(batch):
            batches[str(spectrum.owner.matrix_shape)] = batch
            groups[str(spectrum.owner.matrix_shape)].append((route, spectrum))

    for shape, members in groups.items():
        widest = max((spectrum for _, spectrum in members), key=lambda each: each.count)
        try:
            table = top_values(batches[shape], widest.count, widest.n_jobs)
            for dtype in {spectrum.dtype for _, spectrum in members}:
                require_representable(table, dtype)
        except ValueError:
            continue
        for route, spectrum in members:
            spectrum.known, route.source = True, table
            route.steps = (route.steps[0]._replace(transformer=spectrum), *route.steps[1:])
