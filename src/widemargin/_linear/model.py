"""What `LinearSVC` and `LinearSVR` share: the steps of a fit, paths over C, and scoring."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags

from .._base.config import thread_count
from .._base.estimator import Estimator
from .._base.limits import Control, warn_if_unconverged
from .._base.paths import Fitted, Training, is_limited, working_copy
from .._checks.blocks import block_rows, in_blocks
from .._checks.data import check_features
from .._checks.fields import Field
from .._checks.parameters import BOOLEAN, POSITIVE, RULES, Rule, either, one_of
from .._checks.sparse import dense
from .._solvers.lockstep import LinearProblems, Planes, score_planes, solve_in_lockstep
from .._typing import Array, Data, Floats, Matrix

# A path solves several values of C at once, up to this many machines, which fill the vector lanes.
_MACHINES_AT_ONCE = 16


class LinearModel(Estimator):
    """Base of `LinearSVC` and `LinearSVR`."""

    _rules: ClassVar[Mapping[str, Rule]] = RULES | {
        "C": POSITIVE,
        "dual": either(BOOLEAN, one_of("auto")),
        "fit_intercept": BOOLEAN,
        "intercept_scaling": POSITIVE,
    }
    _derived: ClassVar[tuple[str, ...]] = ("_dual",)
    _stored: ClassVar[Mapping[str, Field]] = {
        # All machines' weights for one feature lie together, as sparse rows need them.
        "coef_": Field("finite", (..., "n_features_in_"), sparse=True, order="F"),
        "intercept_": Field("finite", ("machines",)),
        "kkt_violation_": Field("float", ("machines",), optional=True),
        "objective_": Field("float", ("machines",), optional=True),
    }

    C: float
    fit_intercept: bool
    intercept_scaling: float
    warm_start: bool
    n_jobs: int | None
    coef_: Matrix
    intercept_: Floats

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _bias(self) -> float:
        return float(self.intercept_scaling) if self.fit_intercept else 0.0

    def _formulate(self, y: Data, sample_weight: Data, n_samples: int) -> LinearProblems:
        """Check the targets and weights, and state the problems for C = 1."""
        raise NotImplementedError

    def _train(self, X: Matrix, problems: LinearProblems, control: Control) -> None:
        start = self._last_planes(X.shape, len(problems.costs)) if self.warm_start else None
        # The weights determine the dual of a squared loss, but not that of a plain one.
        keep_dual = bool(self.warm_start) and not problems.objective.is_squared
        self._adopt(*solve_in_lockstep(X, problems, control, start, keep_dual), control.tol)

    def _last_planes(self, shape: tuple[int, int], n_machines: int) -> Planes | None:
        """The fitted machines, or None unless they can start a fit of this shape."""
        coef, intercept, dual = (
            self.__dict__.get(name) for name in ("coef_", "intercept_", "_dual")
        )
        if coef is None or intercept is None:
            return None
        weights = np.atleast_2d(dense(coef)).T
        if weights.shape != (shape[1], n_machines) or intercept.shape != (n_machines,):
            return None
        return Planes(
            weights,
            intercept,
            dual if getattr(dual, "shape", None) == (shape[0], n_machines) else None,
        )

    def _adopt(self, planes: Planes, results: Array, tol: float) -> None:
        """Set the fitted attributes, and warn if a machine falls short of the tolerance."""
        self.__dict__.update(
            coef_=planes.weights.T,
            intercept_=planes.intercepts,
            kkt_violation_=results["gap"].copy(),
            objective_=results["objective"].copy(),
            n_iter_=int(results["n_iter"].max()),
            _dual=planes.dual,
        )
        self._mark_ready()
        warn_if_unconverged(self, results["outcome"], results["gap"], tol)

    def _follow_edit(self, name: str) -> None:
        """One number may stand for every machine's intercept, as scikit-learn's 0.0 does."""
        state: Any = self.__dict__
        coef, intercept = state.get("coef_"), state.get("intercept_")
        if name == "intercept_" and np.shape(intercept) == (1,) and np.ndim(coef) == 2:
            state["intercept_"] = intercept.repeat(coef.shape[0])

    def _check_state(self) -> None:
        # As in scikit-learn, a model may be made by assigning only its weights.
        self.__dict__.setdefault("n_features_in_", self.coef_.shape[-1])
        if (self.coef_.shape[:-1] or (1,)) != self.intercept_.shape:
            raise ValueError("coef_ does not have a row for each entry of intercept_")

    def _map_scores(self, X: Data, finish: Callable[[Floats], Array]) -> Array:
        """Validate `X`, and apply `finish` to its (n_samples, n_machines) scores, in blocks."""
        self._check_fitted()
        X = check_features(self, X, reset=False, sparse="unchecked")
        coef, intercept, n_threads = self.coef_, self.intercept_, thread_count(self.n_jobs)
        return in_blocks(
            lambda block: finish(score_planes(block, coef.T, intercept, n_threads)),
            X,
            block_rows(len(intercept), n_threads) * 4,
        )

    # The search's protocol, `FitsPaths`.

    def _path_parameters(self) -> tuple[str, ...]:
        return ("C",)

    def _path_position(self) -> tuple[float, ...]:
        return (self.C,)

    def _shares_lanes(self, problems: LinearProblems) -> bool:
        """Whether a path may solve this model together with others, and from another's weights."""
        return not (is_limited(self) or problems.objective.is_coupled)

    @classmethod
    def _fit_path(cls, models: Sequence[Self], fold: Training) -> Iterator[Fitted]:
        """Solve several values of C in each call, starting from the largest C of the last call."""
        first = working_copy(models[0], fold.n_threads())
        X = check_features(first, fold.X, reset=True, sparse="unchecked")
        unit = first._formulate(fold.y, fold.sample_weight, X.shape[0])
        if not first._shares_lanes(unit):
            for model in models:
                alone: Any = working_copy(model, fold.n_threads())
                yield Fitted(alone.fit(fold.X, fold.y, fold.sample_weight))
            return
        width, start = len(unit.costs), None
        step = max(_MACHINES_AT_ONCE // width, 1)
        for begun in range(0, len(models), step):
            Cs = [model.C for model in models[begun : begun + step]]
            if start is not None:
                start = Planes(np.tile(start.weights, len(Cs)), np.tile(start.intercepts, len(Cs)))
            control = Control.of(working_copy(first, fold.n_threads()))
            planes, results = solve_in_lockstep(X, unit.at(*Cs), control, start)
            for place, C in enumerate(Cs):
                own = slice(place * width, (place + 1) * width)
                start = Planes(np.ascontiguousarray(planes.weights[:, own]), planes.intercepts[own])
                model = working_copy(first, fold.n_threads(), C=C)
                model._adopt(start, results[own], control.tol)
                yield Fitted(model)
