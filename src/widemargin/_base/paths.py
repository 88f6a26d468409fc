"""The protocol through which a search fits many candidates of one estimator at little extra cost.

A path is a run of candidates on one training fold that differ only in parameters which are cheap to
change, such as C. The estimator says which those are, and fits the run in its own way.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self, TypeVar, runtime_checkable

from .._typing import Data, Indices
from .estimator import Estimator

Model = TypeVar("Model", bound=Estimator)


@dataclass
class Training:
    """A training fold, and the resources for fitting a path on it."""

    X: Data
    y: Data
    sample_weight: Data
    rows: Indices  # the fold's rows among all of the search's
    n_threads: Callable[[], int]  # the threads for the next fit: more as other paths finish
    shared: Any = None  # what `SharesFolds._share_folds` returned


class Fitted(NamedTuple):
    model: Any
    repeats: bool = False  # whether it predicts exactly as the one before it


@runtime_checkable
class FitsPaths(Protocol):
    """An estimator that can fit a path."""

    def _path_parameters(self) -> tuple[str, ...]:
        """The parameters that may change along a path."""

    def _path_position(self) -> tuple[float, ...]:
        """A key that sorts a path's candidates into the order in which they are best fitted."""

    @classmethod
    def _fit_path(cls, models: Sequence[Self], fold: Training) -> Iterator[Fitted]:
        """Yield a fitted copy of each model in turn, as its own `fit` would give to within `tol`.

        An error counts as the failed fit of the model that was due, and is reported as
        `GridSearchCV` would report it. The search then starts a new path with the models after it.
        """


@runtime_checkable
class SharesFolds(Protocol):
    """An estimator whose paths on different folds can share work."""

    def _can_share_folds(self, X: Data) -> bool:
        """Whether sharing pays on these samples. If so, one thread fits all the path's folds."""

    def _share_folds(self, X: Data, y: Data, sample_weight: Data) -> Any:
        """The object that each fold's path gets as `Training.shared`."""


def is_ours(estimator: Any) -> bool:
    """Whether this is one of our own classes. A user's subclass is not: it may override `fit`."""
    return isinstance(estimator, Estimator) and type(estimator).__module__ == "widemargin"


def is_limited(model: Any) -> bool:
    """Whether a fit may be cut short, so that its result depends on where it starts."""
    return bool(model.max_iter >= 0 or model.max_time is not None)


def working_copy(model: Model, n_threads: int, **changes: Any) -> Model:
    """A shallow copy with other parameters, which shows no progress bar of its own."""
    new = object.__new__(type(model))
    state: dict[str, Any] = new.__dict__
    state.update(vars(model), n_jobs=n_threads, **changes)
    if "verbose" in state:
        state["verbose"] = False
    if "random_state" in state:  # as `clone` does, so that every copy draws the same numbers
        state["random_state"] = copy.deepcopy(state["random_state"])
    return new
