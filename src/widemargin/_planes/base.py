"""What the twin and matrix classifiers share: planes on explicit features.

Each machine of `code_` is one plane, or for a twin machine two: plane 0 lies near the classes that
the machine scores negative, and plane 1 near the others. Fitted arrays lead with an axis of
machines and then, for twin machines, one of planes. With two classes a twin machine has only
the axis of planes.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._base.classes import MarginClassifier, Targets, constant_scores, group_rows
from .._base.config import thread_count
from .._base.estimator import fit_method
from .._base.limits import Control, warn_if_unconverged
from .._base.paths import Fitted, Training, is_limited, working_copy
from .._base.sides import Sides
from .._checks.blocks import block_rows, in_checked_blocks
from .._checks.fields import Field
from .._checks.matrices import MATRIX_RULES, check_matrices, is_sequence_of, require_finite
from .._checks.parameters import BOOLEAN, POSITIVE, RULES, Rule, check_parameters, either, integer
from .._checks.stack import user_stacklevel
from .._core import linear
from .._kernel.expansion import Expansion
from .._kernel.weights import Weights
from .._solvers.newton import Fit, TwinPenalties, hinge_part, solve_twin_planes
from .._solvers.problems import Formulation, Problems
from .._typing import Array, Data, Floats, Matrix

# The least |w| that a distance is divided by. It keeps a nearly flat plane's distances finite.
_LEAST_NORM = 1e-150
# Two flat planes (w = 0, b = -1) are equally far from every sample. To let the side with more
# sample weight win, the other side's intercept is lowered by at most this, which is below any tol.
_TIE_BREAK = 1e-9
# The cost used for C=inf. A twin plane's hard-margin problem is always feasible, since w = 0 and b
# = -1 meets every constraint.
_HARD_COST = 1e100
# Checked again at each prediction, since this parameter may be changed after the fit.
_QUERY_RULES = {"normalize_distance": BOOLEAN}


def _one_or_pair(rule: Rule) -> Rule:
    return either(rule, Rule(lambda value: is_sequence_of(value, rule, 2), "a pair of these"))


class PlaneClassifier(MarginClassifier):
    """Base of the twin and matrix classifiers.

    A subclass implements `_features`, `_train`, `_store_weights` and `_weights`.
    """

    _rules = MATRIX_RULES | {"rank": integer(1)}
    _derived = ("_scorer",)
    _stored: ClassVar[dict[str, Field]] = {
        "intercept_": Field("finite", (...,)),
        "kkt_violation_": Field("float", (...,)),
        "objective_": Field("float", (...,)),
        "n_iter_": Field("index", (...,)),
        "_dual": Field("finite", (None,)),
        "_order": Field("index", (None,)),
        "_group_start": Field("index", (None,)),
        "_n_samples": Field(integer(1)),
    }

    C: Any

    def _features(self, X: Data, *, reset: bool) -> Matrix:
        """Validate `X` and return a row per sample, which need not be finite."""
        raise NotImplementedError

    def _train(
        self,
        rows: Matrix,
        problems: Problems,
        targets: Targets,
        Cs: Sequence[Any],
        control: Control,
    ) -> list[Fit]:
        """A fit for each `_setting` in `Cs`. The bounds of `problems` are the samples' weights."""
        raise NotImplementedError

    def _store_weights(self, fit: Fit) -> None:
        """Set the attributes that `_weights` reads."""
        raise NotImplementedError

    def _weights(self) -> Matrix:
        """Every plane's weights on the features, in the order of `intercept_`."""
        raise NotImplementedError

    def _setting(self) -> Any:
        """What `_train` needs of the parameters that may change along a path."""
        return self.C

    def _plane_shape(self) -> tuple[int, ...]:
        return (len(self._code),)

    def _plane_sides(self, code: Sides) -> Sides:
        """`Problems.sides`, with a row per plane."""
        return code

    def _set_constants(self, intercepts: Floats, untrained: Array, scores: Floats) -> None:
        """Give the machines that lack weight on a side, and so were not trained, these scores."""
        intercepts[untrained] = scores[untrained]

    def _fit_each(self, X: Data, y: Data, sample_weight: Data, Cs: Sequence[Any]) -> list[Fit]:
        with Control.of(self) as control:
            rows = self._features(X, reset=True)
            self._n_samples = rows.shape[0]
            targets = self._fit_targets(y, sample_weight, self._n_samples)
            self._fit_code(rows, targets)
            self._order, self._group_start = group_rows(
                targets.labels, len(self.classes_), targets.weights
            )
            problems = self._problems(targets.weights[None, self._order])
            return self._train(rows, problems, targets, Cs, control)

    def _problems(self, bounds: Floats) -> Problems:
        untrained = constant_scores(self._code, self._weighted)[0]
        sides = self._plane_sides(self._code.blank_except(~untrained))
        return Problems(
            self._order, self._group_start, sides, bounds, np.zeros(len(sides), np.intp)
        )

    def _store(self, fit: Fit) -> Self:
        shape = self._plane_shape()
        intercepts = fit.intercept.copy()
        if not self._weighted.all():
            self._set_constants(intercepts, *constant_scores(self._code, self._weighted))
        self.intercept_ = intercepts.reshape(shape)
        self.kkt_violation_ = fit.gap.reshape(shape)
        self.objective_ = fit.objective.reshape(shape)
        self.n_iter_ = fit.n_iter.reshape(shape)
        self._dual = fit.coef
        self.__dict__.pop("_norms", None)
        self._store_weights(fit)
        self._rebuild()
        self._mark_ready()
        return self

    def _check_state(self) -> None:
        super()._check_state()
        if self.intercept_.shape != self._plane_shape() or 0 in self._weights().shape:
            raise ValueError("its planes do not match its classes")
        starts, order = self._group_start, self._order
        if not (
            starts[0] == 0
            and starts[-1] == len(order)
            and (starts[:-1] <= starts[1:]).all()
            and order.max() < self._n_samples
            and self._hinges().offsets()[-1] == len(self._dual)
        ):
            raise ValueError("its dual variables do not match its samples")

    def _rebuild(self) -> None:
        weights = self._weights().reshape(self.intercept_.size, -1)
        self._scorer = self._make_scorer(weights, self.intercept_.ravel())

    def _hinges(self) -> Problems:
        """Problems that give the layout of `_dual`. They have no bounds."""
        return hinge_part(self._problems(np.empty((0, 0))))

    def _make_scorer(self, weights: Matrix, intercepts: Floats) -> Expansion:
        return Weights(weights, intercepts)

    @fit_method
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit the model. A sample of weight k counts as k copies of it."""
        (fit,) = self._fit_each(X, y, sample_weight, [self._setting()])
        self._store(fit)
        self._warn_about(fit)
        return self

    def _warn_about(self, fit: Fit) -> None:
        warn_if_unconverged(self, fit.outcome, fit.gap, float(self.tol))

    def _path_parameters(self) -> tuple[str, ...]:
        return () if is_limited(self) else ("C",)

    def _path_position(self) -> tuple[float, ...]:
        return tuple(np.broadcast_to(self.C, 2))

    @classmethod
    def _fit_path(cls, models: Sequence[Self], fold: Training) -> Iterator[Fitted]:
        """Fit the whole path in one call, which checks X and computes its features once."""
        shared = working_copy(models[0], fold.n_threads())
        settings = [model._setting() for model in models]
        try:
            fits = shared._fit_each(fold.X, fold.y, fold.sample_weight, settings)
        except ValueError:
            if len(models) == 1:
                raise
            for model in models:  # only fitting them apart tells which one is at fault
                yield from cls._fit_path([model], fold)
            return
        for wanted, fit in zip(models, fits, strict=True):
            own = {name: getattr(wanted, name) for name in wanted._path_parameters()}
            model = working_copy(shared, fold.n_threads(), **own)._store(fit)
            model._warn_about(fit)
            yield Fitted(model)

    @property
    def dual_coef_(self) -> Floats:
        """The dual variable of each training sample in each plane, built when it is read."""
        self._check_fitted()
        problems = self._hinges()
        offsets, places = problems.variables()
        dual = np.zeros((len(problems.sides), self._n_samples))
        dual[np.repeat(np.arange(len(dual)), np.diff(offsets)), self._order[places]] = self._dual
        return dual.reshape(*self._plane_shape(), -1)

    def _combine_planes(self, values: Floats) -> Floats:
        """Each machine's score, from each plane's value."""
        return values

    def _map_scores(self, X: Data, finish: Callable[[Floats], Array]) -> Array:
        rows, n_threads = self._features(X, reset=False), thread_count(self.n_jobs)

        def answer(block: Matrix) -> Array:
            return finish(self._combine_planes(self._scorer.scores(block, n_threads)))

        return in_checked_blocks(answer, rows, block_rows(self.intercept_.size, n_threads))


class MatrixClassifier(PlaneClassifier):
    """Base of the classifiers whose planes are ``<W, X> + b``, for matrices X of one shape.

    A sample of shape (height, width, channels) is read in place, as the matrix of that height whose
    column ``j * channels + c`` is column j of channel c. That is its channels side by side, up to
    an order of the columns, which changes neither the rank of W nor its norms.
    """

    matrix_shape_: tuple[int, ...]

    def _features(self, X: Data, *, reset: bool) -> Array:
        stack = check_matrices(self, X, reset=reset)
        if reset:
            require_finite(stack)
        return stack.reshape(len(stack), -1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


def _both_flat(fit: Fit) -> Array:
    return fit.flat[0::2] & fit.flat[1::2]


def _break_ties(fit: Fit, problems: Problems) -> None:
    """Give each machine with two flat planes a constant score, in favour of its heavier side."""
    if not fit.flat.any() or not (collapsed := _both_flat(fit)).any():
        return
    # A plane's dual variables belong to the rows of the other side.
    other = hinge_part(problems).capacities()[1].reshape(-1, 2)[collapsed]
    lead = (other - other[:, ::-1]) / other.sum(axis=1, keepdims=True)
    fit.intercept.reshape(-1, 2)[collapsed] -= _TIE_BREAK * np.maximum(lead, 0)


class TwinClassifier(PlaneClassifier):
    """Base of the classifiers with two planes per machine.

    A sample's distance to a plane is |f(x)|, divided by the plane's entry in `_norms` if
    `normalize_distance` is set.
    """

    _rules = PlaneClassifier._rules | {
        "C": _one_or_pair(RULES["C"]),
        "normalize_distance": BOOLEAN,
        "ridge": _one_or_pair(POSITIVE),
    }
    _stored: ClassVar[dict[str, Field]] = {"_norms": Field("finite", (...,), optional=True)}
    # Whether the norms wait until they are used. They must then depend on no parameter.
    _defers_norms = False

    ridge: Any
    normalize_distance: bool
    _norms: Floats | None

    def _plane_shape(self) -> tuple[int, ...]:
        return (2,) if len(self.classes_) == 2 else (len(self._code), 2)

    def _plane_sides(self, code: Sides) -> Sides:
        rows, counts = code.rows(), code.counts()
        # Each class of a machine is drawn towards one of its planes, and pushed from the other.
        first = np.arange(len(rows)) + code.start[rows]
        groups, signs = np.empty(2 * len(rows), np.int32), np.empty(2 * len(rows), np.int8)
        for places, own in ((first, code.signs < 0), (first + counts[rows], code.signs > 0)):
            groups[places], signs[places] = code.groups, np.where(own, linear.OWN_SIDE, -1)
        return Sides(np.append(0, counts.repeat(2).cumsum()), groups, signs, code.n_groups)

    def _set_constants(self, intercepts: Floats, untrained: Array, scores: Floats) -> None:
        intercepts.reshape(-1, 2)[untrained] = np.maximum(np.outer(scores[untrained], [1, -1]), 0)

    def _solve_planes(
        self,
        rows: Matrix,
        problems: Problems,
        Cs: Sequence[Any],
        control: Control,
        solve: Callable[[Matrix, Problems, Control, TwinPenalties], list[Fit]] = solve_twin_planes,
    ) -> list[Fit]:
        """A fit for each C, from `solve`, with the dual variables as the papers state them."""
        n_planes = len(problems.sides)
        ridge, costs = np.empty((n_planes // 2, 2)), np.empty((n_planes // 2, 2, len(Cs)))
        ridge[:] = self.ridge
        for place, C in enumerate(Cs):
            costs[:, :, place] = C
        np.minimum(costs, _HARD_COST, out=costs)
        control.expect(n_planes)
        planes = replace(problems, formulation=Formulation.BIAS_IN_KERNEL, bias_scale=1.0)
        fits = solve(rows, planes, control, TwinPenalties(ridge, costs.reshape(n_planes, -1)))
        control.progress(n_planes, fits[-1].gap.max())
        for fit in fits:
            # The core's dual coefficients are never positive. The papers' multipliers are their
            # absolute values.
            np.abs(fit.coef, out=fit.coef)
            _break_ties(fit, problems)
        return fits

    def _warn_about(self, fit: Fit) -> None:
        super()._warn_about(fit)
        if (collapsed := _both_flat(fit)).any():
            warnings.warn(
                f"Both planes collapsed to w = 0 in {np.count_nonzero(collapsed)} of "
                f"{len(collapsed)} machines of {type(self).__name__}, which therefore always "
                f"choose their heavier class: the classes overlap too much for C={self.C}. Lower "
                "C, or scale the features up if they are tiny.",
                ConvergenceWarning,
                stacklevel=user_stacklevel(),
            )

    def _squared_norms(self) -> Floats:
        """|w|^2 for each plane."""
        raise NotImplementedError

    def _set_norms(self) -> None:
        # A square is negative only by rounding, or under a poly kernel with a negative coef0.
        norms = np.sqrt(np.abs(self._squared_norms())).reshape(-1, 2)
        # A flat plane has |w| = 0, so it takes the norm of the machine's other plane. Both
        # distances are then divided by one number, which does not change the labels.
        norms = np.where(norms > 0, norms, np.where(norms[:, ::-1] > 0, norms[:, ::-1], 1.0))
        np.maximum(norms, _LEAST_NORM, out=norms)
        if not self._weighted.all():
            norms[constant_scores(self._code, self._weighted)[0]] = 1.0
        self._norms = norms.reshape(self._plane_shape())

    def _follow_edit(self, name: str) -> None:
        if self._fields[name].copied:  # the weights, their factors or the basis vectors
            self._norms = None

    def _check_state(self) -> None:
        if (norms := self.__dict__.get("_norms")) is not None and not (norms > 0).all():
            raise ValueError("the norms of its planes must be positive")
        super()._check_state()

    def _rebuild(self) -> None:
        super()._rebuild()
        is_wanted = self.normalize_distance or not self._defers_norms
        if is_wanted and self.__dict__.get("_norms") is None:
            self._set_norms()

    def _divisors(self) -> Floats | float:
        """What each plane's |f(x)| is divided by."""
        check_parameters(type(self).__name__, self.__dict__, _QUERY_RULES)
        if not self.normalize_distance:
            return 1.0
        if self.__dict__.get("_norms") is None:
            self._set_norms()
        return np.ravel(self.__dict__["_norms"])

    def _combine_planes(self, values: Floats) -> Floats:
        distances = np.abs(values)
        distances /= self._divisors()
        return distances[:, 0::2] - distances[:, 1::2]
