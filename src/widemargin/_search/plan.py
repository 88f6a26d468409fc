"""Sorts a search's candidates into paths: those that differ only in what is cheap to change."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from numbers import Number
from typing import Any, NamedTuple, cast

from sklearn import clone, get_config
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.validation import has_fit_parameter

from .._base.paths import FitsPaths, is_ours
from .._checks.parameters import check_parameters
from .._typing import Data

_STEP_METHODS = ("fit", "fit_transform", "transform")


class Step(NamedTuple):
    """A pipeline's transformer. Two steps have equal keys if they and all earlier steps match."""

    key: Hashable
    name: str
    transformer: Any
    metadata: dict[str, dict[str, Any]]  # by method


@dataclass
class Path:
    """Candidates in the order in which they are best fitted."""

    source: Data  # what the folds are cut from: X, or its singular values
    pairwise: bool
    metadata: dict[str, Any]  # for the models' fit, on all rows
    shares_work: bool = False  # through `FitsPaths`; if not, its one candidate gets a plain `fit`
    steps: tuple[Step, ...] = ()
    final_name: str | None = None  # the model's name in its pipeline
    candidates: list[int] = field(default_factory=list)
    models: list[Any] = field(default_factory=list)


def _identity(parameters: dict[str, Any]) -> tuple[Any, ...]:
    """A key that compares numbers and strings by value, and other objects by identity."""
    return tuple(
        (name, type(value), value if isinstance(value, (Number, str)) else id(value))
        for name, value in sorted(parameters.items())
    )


def _step_metadata(pipeline: Pipeline, metadata: dict[str, Any]) -> Any:
    """What each method of each step is passed. Raises for what `Pipeline.fit` would refuse."""
    by_step: Any = {name: {method: {} for method in _STEP_METHODS} for name, _ in pipeline.steps}
    if metadata and get_config()["enable_metadata_routing"]:
        for name, routed in process_routing(pipeline, "fit", **metadata).items():
            by_step[name] = {method: dict(routed.get(method, {})) for method in _STEP_METHODS}
        return by_step
    for key, value in metadata.items():
        name, argument = key.split("__", 1)
        by_step[name]["fit"][argument] = by_step[name]["fit_transform"][argument] = value
    return by_step


def _shared_path(
    candidate: Any, parameters: dict[str, Any], X: Data, metadata: dict[str, Any]
) -> tuple[Hashable, Path, FitsPaths] | None:
    """A candidate's path key, an empty `Path` for that key, and the candidate's final estimator.

    Returns None if the candidate cannot share work.
    """
    # A path cannot transform metadata, as a pipeline does with those in `transform_input`.
    piped = type(candidate) is Pipeline and metadata.keys().isdisjoint(
        candidate.transform_input or ()
    )
    final_name, model = candidate.steps[-1] if piped else (None, candidate)
    if not (is_ours(model) and isinstance(model, FitsPaths)):
        return None
    check_parameters(type(model).__name__, vars(model), cast(Any, model)._rules)

    steps, own = [], parameters
    key: Hashable = ()
    if piped:
        by_step, names = _step_metadata(candidate, metadata), list(candidate.named_steps)
        by_name: dict[str | None, dict[str, Any]] = {name: {} for name in (None, *names)}
        for name, value in parameters.items():
            step, _, rest = name.partition("__")
            by_name[step if step in names else None][rest if step in names else name] = value
        key = _identity(by_name[None])
        for name, transformer in candidate.steps[:-1]:
            key = (key, _identity(by_name[name]))
            steps.append(Step(key, name, transformer, by_step[name]))
        own, metadata = by_name[final_name], by_step[final_name]["fit"]
    if any(name != "sample_weight" or not has_fit_parameter(model, name) for name in metadata):
        return None
    varying = model._path_parameters()
    fixed = _identity({name: value for name, value in own.items() if name not in varying})
    pairwise = get_tags(candidate).input_tags.pairwise
    return (key, varying, fixed), Path(X, pairwise, metadata, True, tuple(steps), final_name), model


def plan_paths(
    estimator: Any, grid: list[dict[str, Any]], X: Data, metadata: dict[str, Any]
) -> list[Path]:
    """Put every candidate on a path, and paths with the same first steps next to each other."""
    paths: dict[Hashable, Path] = {}
    for index, parameters in enumerate(grid):
        candidate = clone(estimator).set_params(**clone(parameters, safe=False))
        try:
            shared = _shared_path(candidate, parameters, X, metadata)
        except (KeyError, TypeError, ValueError):
            shared = None  # its own fit will report the mistake, under `error_score`
        key, path, model = shared or (
            index,
            Path(X, get_tags(candidate).input_tags.pairwise, metadata),
            candidate,
        )
        path = paths.setdefault(key, path)
        path.candidates.append(index)
        path.models.append(model)

    ranks: dict[Hashable, int] = {}
    for path in paths.values():
        if path.shares_work:
            places = [model._path_position() for model in path.models]
            order = sorted(range(len(places)), key=places.__getitem__)
            path.candidates = [path.candidates[each] for each in order]
            path.models = [path.models[each] for each in order]
    return sorted(
        paths.values(),
        key=lambda path: [ranks.setdefault(step.key, len(ranks)) for step in path.steps],
    )
