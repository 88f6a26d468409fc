"""The support matrix machine: a linear SVM on matrices, with a penalty on the nuclear norm."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from .._base.classes import Targets
from .._base.limits import Control, Outcome
from .._base.paths import Fitted, Training, is_limited
from .._checks.fields import Field
from .._checks.parameters import NON_NEGATIVE
from .._core.runtime import note_route
from .._solvers.newton import Fit, solve_support_matrix
from .._solvers.outliers import not_outlying
from .._solvers.problems import Problems
from .._svd.values import top_values
from .._typing import Array, Floats
from .base import MatrixClassifier

# A path's models are all in memory at once, so a long path is fitted in runs of this many.
_MOST_AT_ONCE = 8
# `rank_` counts the singular values above this share of the largest. Smaller ones may be rounding.
_RANK_THRESHOLD = 1e-9
# A fit that stalls within this relative gap is a good model already.
_USABLE_GAP = 0.05
# An entry of the matrices is huge if over this share of the samples lie far from its median.
_HUGE_SHARE = 0.05
# Scaled down to this multiple of a typical entry's spread, its weight still costs nearly nothing.
_SCALED_SPREAD = 1e5


def _ruined(fit: Fit) -> list[int]:
    """The machines that have stalled too far from the optimum to be of use."""
    return np.flatnonzero((fit.outcome == Outcome.STALLED) & (fit.gap > _USABLE_GAP)).tolist()


def _penalty(weights: Floats, height: int, nuclear: float) -> float:
    W = weights.reshape(1, height, -1)
    return float(np.sum(W**2) / 2 + nuclear * top_values(W, min(W.shape[1:]), 1).sum())


def _refit_with_huge_entries_scaled(
    rows: Array, problems: Problems, control: Control, height: int, setting: Any, fit: Fit
) -> list[int]:
    """Improve the stalled machines of `fit`, if entries are huge. Returns those that it could not.

    A timestamp in nanoseconds needs a weight of 1e-17, whose penalty is as negligible as that of a
    weight of 1e-5. So the problem with that entry scaled down has nearly the same optimum, and
    float64 can solve it. But no float64 dual point proves that, so the fit still warns.
    """
    samples = rows[problems.order].astype(np.float64)
    distances = np.abs(samples - np.median(samples, axis=0))
    spreads = np.quantile(distances, 1 - _HUGE_SHARE, axis=0, method="lower")
    if (is_usual := not_outlying(spreads)).all():
        return _ruined(fit)
    scales = np.ones(len(spreads))
    scales[~is_usual] = _SCALED_SPREAD * np.median(spreads[spreads > 0]) / spreads[~is_usual]
    scaled, left = rows * scales, []
    for machine in _ruined(fit):
        one = problems.between(machine, machine + 1)
        (found,) = solve_support_matrix(scaled, one, control.silent(), height, [setting])
        weights = found.weights[0] * scales
        penalties = [_penalty(each, height, setting[1]) for each in (weights, found.weights[0])]
        objective = found.objective[0] + penalties[0] - penalties[1]
        if found.outcome.any() or not objective < fit.objective[machine]:
            left.append(machine)
            continue
        note_route("support matrix/huge entries scaled")
        fit.gap[machine] = 1 - (1 - fit.gap[machine]) * fit.objective[machine] / objective
        fit.weights[machine], fit.intercept[machine] = weights, found.intercept[0]
        fit.objective[machine] = objective
        fit.n_iter[machine] += found.n_iter[0]
    return left


def _refit_without_outliers(
    rows: Array,
    problems: Problems,
    control: Control,
    height: int,
    setting: Any,
    fit: Fit,
    stalled: list[int],
) -> None:
    """Replace each `stalled` machine of `fit` by that of its other rows, if it has outliers.

    Beside a fill value such as 1e20 the solver's steps are lost in rounding, which spoils the model
    for all rows. The new dual is feasible for all rows, so the gap over them is still known.
    """
    extremes = np.array([rows.min(axis=1), rows.max(axis=1)], dtype=np.float64)
    sizes = np.abs(extremes).max(axis=0)[problems.order]
    kept, offsets = not_outlying(sizes), problems.offsets()
    for machine in stalled:
        one = problems.between(machine, machine + 1)
        places, signs = one.variables()[1], one.variable_sides()
        inside, outliers = kept[places], places[~kept[places]]
        if inside.all() or len(np.unique(signs[inside])) < 2:
            continue
        (rest,) = solve_support_matrix(rows, one.on_rows(kept), control.silent(), height, [setting])
        if rest.outcome.any():
            continue
        note_route("support matrix/without outliers")
        scores = np.sum(rows[one.order[outliers]] * rest.weights, axis=1) + rest.intercept
        losses = one.bounds[0, outliers] @ np.maximum(1 - signs[~inside] * scores, 0)
        objective = rest.objective[0] + (setting[0] * float(losses) if losses else 0)
        gap = 1 - (1 - rest.gap[0]) * rest.objective[0] / objective
        coef = fit.coef[offsets[machine] : offsets[machine + 1]]
        coef[~inside], coef[inside] = 0, rest.coef
        fit.weights[machine], fit.intercept[machine] = rest.weights[0], rest.intercept[0]
        fit.objective[machine], fit.gap[machine] = objective, gap
        fit.n_iter[machine] += rest.n_iter[0]
        fit.outcome[machine] = Outcome.CONVERGED if gap <= control.tol else Outcome.OUTLIERS


class SupportMatrixClassifier(MatrixClassifier):
    """The support matrix machine: a linear SVM that favours a weight matrix of low rank.

    The score of a matrix X is ``f(X) = <W, X> + b``, where W and b minimise::

        1/2 |W|_F^2 + nuclear |W|_* + C sum max(1 - y f(X), 0)

    and ``|W|_*`` is the sum of W's singular values. Unlike `MultiRankSVC`, the problem is convex:
    it has one optimum, and the rank follows from `nuclear`.

    Parameters
    ----------
    C : float, default=1.0
        The cost of margin violations.
    nuclear : float, default=1.0
        The weight of the nuclear norm. 0 gives the linear SVM, and a larger value a lower rank.
        W is zero once ``nuclear / C`` is large enough.
    matrix_shape : (int, int) or (int, int, int), default=None
        The height, width and any channels of samples that come as flat rows. One may be -1.
    multi_class, class_weight, max_time, n_jobs, verbose
        As in `TwinSVC`.
    tol : float, default=1e-3
        The relative duality gap of each machine at which to stop.
    max_iter : int, default=-1
        The most steps per machine, each of which is one SVM and one SVD; -1 for no limit.

    Attributes
    ----------
    coef_ : ndarray of shape (n_machines, height, width) or (n_machines, height, width, channels)
    intercept_ : ndarray of shape (n_machines,)
    rank_ : ndarray of shape (n_machines,)
        The rank of each W, with any channels side by side.
    dual_coef_ : ndarray of shape (n_machines, n_samples)
        Each sample's multiplier, times its sign in `code_`.
    kkt_violation_, objective_, n_iter_ : ndarray of shape (n_machines,)
        The relative duality gap, the objective above, and the steps taken.
    classes_, code_, class_weight_, matrix_shape_, n_channels_, n_features_in_

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from widemargin import SupportMatrixClassifier
    >>> digits = load_digits(n_class=2)
    >>> model = SupportMatrixClassifier().fit(digits.images, digits.target)
    >>> model.coef_.shape, model.score(digits.images, digits.target)
    ((1, 8, 8), 1.0)
    """

    _rules = MatrixClassifier._rules | {"nuclear": NON_NEGATIVE}
    # `coef_` may have an axis of channels, so its "..." cannot also stand for the axis of machines.
    _stored: ClassVar[dict[str, Field]] = {
        name: field._replace(axes=("machines",))
        for name, field in MatrixClassifier._fields.items()
        if field.axes == (...,)
    } | {"coef_": Field("finite", (...,), copied=True)}

    nuclear: float

    def __init__(
        self,
        *,
        C: float = 1.0,
        nuclear: float = 1.0,
        matrix_shape: tuple[int, ...] | None = None,
        multi_class: str = "ovo",
        class_weight: Any = None,
        tol: float = 1e-3,
        max_iter: int = -1,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def _setting(self) -> tuple[float, float]:
        return float(self.C), float(self.nuclear)

    def _train(
        self, rows: Array, problems: Problems, targets: Targets, Cs: Sequence[Any], control: Control
    ) -> list[Fit]:
        control.expect(len(problems.sides))
        height = self.matrix_shape_[0]
        fits = solve_support_matrix(rows, problems, control, height, Cs)
        for setting, fit in zip(Cs, fits, strict=True):
            if fit.outcome.any() and _ruined(fit):
                given = rows, problems, control, height, setting, fit
                still_ruined = _refit_with_huge_entries_scaled(*given)
                _refit_without_outliers(*given, still_ruined)
        control.progress(len(problems.sides), fits[-1].gap.max())
        return fits

    def _store_weights(self, fit: Fit) -> None:
        self.coef_ = fit.weights.reshape(-1, *self.matrix_shape_).copy()

    def _weights(self) -> Floats:
        return self.coef_

    def _check_state(self) -> None:
        if self.coef_.shape != (*self.intercept_.shape, *self.matrix_shape_):
            raise ValueError("its weights do not match its matrices")
        super()._check_state()

    @property
    def rank_(self) -> Array:
        """The rank of each weight matrix, computed when it is read."""
        self._check_fitted()
        weights = self.__dict__["coef_"].reshape(len(self._code), self.matrix_shape_[0], -1)
        values = top_values(weights, min(weights.shape[1:]), self.n_jobs)
        return np.asarray(np.count_nonzero(values > _RANK_THRESHOLD * values[:, :1], axis=1))

    def _path_parameters(self) -> tuple[str, ...]:
        return () if is_limited(self) else ("C", "nuclear")

    def _path_position(self) -> tuple[float, ...]:
        return float(self.nuclear), float(self.C)

    @classmethod
    def _fit_path(cls, models: Sequence[Self], fold: Training) -> Iterator[Fitted]:
        """Each fit resumes from the one before it."""
        for start in range(0, len(models), _MOST_AT_ONCE):
            yield from super()._fit_path(models[start : start + _MOST_AT_ONCE], fold)
