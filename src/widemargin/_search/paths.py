"""How each family of estimators fits a run of its candidates on one training fold."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._base.estimator import Estimator
from .._core import runtime
from .._planes.base import PlaneClassifier
from .._svd.subspace import SubspaceClassifier
from .._svm.machine import KernelMachine
from .._svm.path import PathSolver, SharedKernel, is_limited
from .._typing import Data, Floats, Indices

Model = TypeVar("Model", bound=Estimator)

# Rounding turns the span of k singular vectors by about 1e-16 s_1^2 / (s_k^2 - s_{k+1}^2). A larger
# basis is cut short only where that difference is at least this share of s_1^2.
_LEAST_SPECTRAL_GAP = 1e-8


@dataclass
class Training:
    """A training fold, and what a path may use to fit it."""

    X: Data
    y: Data
    sample_weight: Data
    rows: Indices
    n_threads: Callable[[], int]  # grows as other paths finish
    kernel: SharedKernel | None


class Fitted(NamedTuple):
    model: Any
    repeats: bool = False  # it predicts exactly as the one before it


class Family(NamedTuple):
    varying: Callable[[Any], tuple[str, ...]]  # the parameters that may change along a route
    place: Callable[[Any], tuple[float, ...]]  # sorts a route
    fit: Callable[[list[Any], Training], Iterator[Fitted]]  # leaves the given models as they are


def working_copy(model: Model, n_threads: int, **changes: Any) -> Model:
    """A shallow copy that shows no progress bar of its own."""
    new = object.__new__(type(model))
    new.__dict__.update(model.__dict__, n_jobs=n_threads, **changes)
    if "verbose" in new.__dict__:
        new.__dict__["verbose"] = False
    if "random_state" in new.__dict__:  # every clone of an estimator draws the same numbers
        new.__dict__["random_state"] = copy.deepcopy(new.__dict__["random_state"])
    return new


# Kernel machines ----------------------------------------------------------------------------------


def _kernel_varying(model: KernelMachine) -> tuple[str, ...]:
    return tuple(name for name in ("epsilon", "nu", "C") if name in model.__dict__)


def _kernel_place(model: KernelMachine) -> tuple[float, ...]:
    """From few support vectors, and small coefficients, upward."""
    values = model.__dict__
    return -values.get("epsilon", 0), values.get("nu", 0), values.get("C", 0)


def _fit_kernel_machines(models: list[KernelMachine], fold: Training) -> Iterator[Fitted]:
    model = working_copy(models[0], fold.n_threads())
    matrix = model._check_training_data(fold.X)
    solver = PathSolver(len(models), fold.rows, fold.kernel)
    for wanted in models:
        changes = {name: wanted.__dict__[name] for name in _kernel_varying(wanted)}
        if "random_state" in wanted.__dict__:  # the last fit has drawn from its own
            changes["random_state"] = wanted.__dict__["random_state"]
        model = working_copy(model, fold.n_threads(), **changes)
        yield Fitted(model, solver.fit(model, model._formulate(matrix, fold.y, fold.sample_weight)))


# Twin and multi-rank machines ---------------------------------------------------------------------


def _plane_varying(model: PlaneClassifier) -> tuple[str, ...]:
    return () if is_limited(model) else ("C",)


def _plane_place(model: PlaneClassifier) -> tuple[float, ...]:
    return tuple(np.broadcast_to(model.C, 2))


def _fit_planes(models: list[PlaneClassifier], fold: Training) -> Iterator[Fitted]:
    first, costs = working_copy(models[0], fold.n_threads()), [model.C for model in models]
    return map(Fitted, first._fit_along_C(fold.X, fold.y, costs, fold.sample_weight))


# Subspaces ----------------------------------------------------------------------------------------


def _subspace_varying(model: SubspaceClassifier) -> tuple[str, ...]:
    return ("norm",) if model.n_components is None else ("norm", "n_components")


def _subspace_place(model: SubspaceClassifier) -> tuple[float, ...]:
    return (-(model.n_components or 0),)


def _can_cut(values: Floats, count: int) -> bool:
    """Whether each class's first `count` singular vectors stand apart from its later ones."""
    if count == values.shape[1]:
        return True
    # Classes of a lower rank lose nothing by the cut.
    values = values[values[:, count] != 0]
    last, following = values[:, count - 1] / values[:, 0], values[:, count] / values[:, 0]
    return bool((last**2 - following**2 >= _LEAST_SPECTRAL_GAP).all())


def _fit_subspaces(models: list[SubspaceClassifier], fold: Training) -> Iterator[Fitted]:
    largest = working_copy(models[0], fold.n_threads()).fit(fold.X, fold.y)
    for wanted in models:
        count = int(wanted.n_components or largest.n_components_)
        if _can_cut(largest.singular_values_, count):
            runtime.note_route("search subspaces/cut")
        else:
            runtime.note_route("search subspaces/fitted")
            largest = working_copy(wanted, fold.n_threads()).fit(fold.X, fold.y)
        model = working_copy(
            largest,
            fold.n_threads(),
            norm=wanted.norm,
            n_components=wanted.n_components,
            n_components_=count,
            components_=largest.components_[:, :count].copy(),
            singular_values_=largest.singular_values_[:, :count].copy(),
        )
        yield Fitted(model)


KERNEL_MACHINES = Family(_kernel_varying, _kernel_place, _fit_kernel_machines)
SUBSPACES = Family(_subspace_varying, _subspace_place, _fit_subspaces)
_FAMILIES = {
    KernelMachine: KERNEL_MACHINES,
    PlaneClassifier: Family(_plane_varying, _plane_place, _fit_planes),
    SubspaceClassifier: SUBSPACES,
}


def is_ours(estimator: Any) -> bool:
    """A user's subclass is not: it may do anything in `fit`."""
    return type(estimator).__module__.partition(".")[0] == "widemargin" and "n_jobs" in vars(
        estimator
    )


def family_of(model: Any) -> Family | None:
    families = (family for base, family in _FAMILIES.items() if isinstance(model, base))
    return next(families, None) if is_ours(model) else None
