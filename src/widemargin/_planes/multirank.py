"""Multi-rank machines: linear classifiers of matrices whose weight matrix has a low rank."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, ClassVar

import numpy as np

from .._base.classes import Targets
from .._base.limits import Control, Outcome
from .._checks.fields import Field
from .._checks.parameters import Rule, either, integer
from .._solvers.newton import Fit, solve_multirank
from .._solvers.problems import Problems
from .._typing import Array, Floats
from .base import MatrixClassifier, TwinClassifier

# The array of each step's objective is allocated before the fit, so there is a limit on steps even
# with max_iter=-1. Most fits take tens of steps.
_MOST_STEPS = 10_000
# With very many machines, the limit is lowered to keep that array within _MOST_PATH_VALUES values,
# but not below _LEAST_STEPS.
_MOST_PATH_VALUES, _LEAST_STEPS = 1 << 28, 200
# `_add_rounding` ignores a bound on the rounding error that is below this share of tol.
_HARMLESS_ROUNDING = 0.05
_STEP_LIMIT = {"max_iter": either(integer(1), Rule(lambda value: value == -1, "-1"))}


def first_factor(length: int, rank: int) -> Floats:
    """The factor that the first step holds fixed: `rank` rows of low-frequency cosines.

    The offsets to their frequency and phase keep every entry from being zero, and every row from
    being orthogonal to a constant or symmetric vector.
    """
    return np.cos(np.pi / length * np.outer(np.arange(rank) + 0.2, np.arange(length) + 0.3))


class MultiRankClassifier(MatrixClassifier):
    """Planes ``<U V', X> + b``, stored as their factors."""

    _stored: ClassVar[dict[str, Field]] = {
        "left_factors_": Field("finite", (..., None, "rank_"), copied=True),
        "right_factors_": Field("finite", (..., None, "rank_"), copied=True),
        "objective_path_": Field("float", (..., None)),
    }

    rank: int

    def _sides(self) -> tuple[int, int]:
        """The height and width of W, with any channels side by side."""
        return self.matrix_shape_[0], prod(self.matrix_shape_[1:])

    def _alternation(self, control: Control) -> Callable[..., list[Fit]]:
        """`solve_multirank` for these matrices. Also gives `control` a finite limit on steps."""
        most = min(_MOST_STEPS, max(_MOST_PATH_VALUES // prod(self._plane_shape()), _LEAST_STEPS))
        if not 0 < control.max_iter < most:
            control.max_iter = most
        height, width = self._sides()
        start = first_factor(min(height, width), min(int(self.rank), height, width))
        if width <= height:  # the start is V, so interleave its channels as those of X are
            start = start.reshape(len(start), -1, self.matrix_shape_[1]).mT.reshape(-1, width)
        return partial(solve_multirank, height=height, first_factor=np.ascontiguousarray(start))

    def _factors(self, fit: Fit) -> tuple[Floats, Floats]:
        """U' and V' of each plane."""
        height, width = self._sides()
        rank = fit.weights.shape[1] // (height + width)
        left, right = fit.weights[:, : rank * height], fit.weights[:, rank * height :]
        return left.reshape(-1, rank, height), right.reshape(-1, rank, width)

    def _add_rounding(self, fits: list[Fit], rows: Array, tol: float) -> list[Fit]:
        """Add to each gap a bound on the rounding error in projecting the samples on a factor.

        A step is certified on the projected samples, X V or U' X. Each of their entries sums
        several entries of X, so a huge one, such as a timestamp in nanoseconds, can round the
        others away.
        """
        extremes = np.array([rows.min(axis=0), rows.max(axis=0)], dtype=np.float64)
        sizes = np.finfo(np.float64).eps * np.abs(extremes).max(axis=0).reshape(self._sides())
        for fit in fits:
            left, right = map(np.abs, self._factors(fit))
            rounding = 2 * np.sum((left @ sizes) * right, axis=(1, 2))
            doubtful = rounding > _HARMLESS_ROUNDING * tol
            fit.gap[doubtful] += rounding[doubtful]
            fit.outcome[(fit.outcome == Outcome.CONVERGED) & (fit.gap > tol)] = Outcome.STALLED
        return fits

    def _store_weights(self, fit: Fit) -> None:
        shape = self._plane_shape()
        self.left_factors_, self.right_factors_ = (
            factor.mT.reshape(*shape, *factor.shape[:0:-1]).copy() for factor in self._factors(fit)
        )
        steps = np.minimum(np.arange(fit.n_iter.max()), fit.n_iter[:, None] - 1)
        self.objective_path_ = np.take_along_axis(fit.objective_path.T, steps, axis=1).reshape(
            *shape, -1
        )

    @property
    def coef_(self) -> Floats:
        """The weight matrices, built from the factors when they are read."""
        self._check_fitted()
        return self._weights().reshape(*self._plane_shape(), *self.matrix_shape_)

    def _check_state(self) -> None:
        height, width = self.left_factors_.shape[-2], self.right_factors_.shape[-2]
        if (height, width) != self._sides():
            raise ValueError("its factors do not match its matrices")
        super()._check_state()

    def _weights(self) -> Floats:
        return self.left_factors_ @ self.right_factors_.mT


class MultiRankSVC(MultiRankClassifier):
    """Multi-rank multilinear SVM. With ``rank=1`` it is the support tensor machine.

    The score of a matrix X is ``f(X) = <W, X> + b``, where ``W = U V'`` has at most the given
    rank. U and V are fitted in turn, each by a linear SVM, to a local minimum of::

        1/2 |W|_F^2 + C sum max(1 - y f(X), 0)

    At full rank it is the linear SVM on the matrices' entries.

    Parameters
    ----------
    C : float, default=1.0
        The cost of margin violations.
    rank : int, default=2
        The rank of W; it is clipped to the matrices' smaller side.
    matrix_shape : (int, int) or (int, int, int), default=None
        The height, width and any channels of samples that come as flat rows. One may be -1.
    multi_class, class_weight, max_time, n_jobs, verbose
        As in `TwinSVC`.
    tol : float, default=1e-3
        Stop when two consecutive steps, one for each factor, lower the objective by less than this
        share. It also bounds the last step's gap of the maximal violating pair.
    max_iter : int, default=-1
        The most steps per machine, each of which fits one factor; at most 10,000, also for -1.

    Attributes
    ----------
    coef_ : ndarray of shape (n_machines, height, width)
    left_factors_ : ndarray of shape (n_machines, height, rank)
    right_factors_ : ndarray of shape (n_machines, width, rank)
        U and V. The one that the last step held fixed has orthonormal columns. With channels,
        `coef_` ends in an axis of them, and row ``j * channels + c`` of V is column j of channel c.
    intercept_ : ndarray of shape (n_machines,)
    dual_coef_ : ndarray of shape (n_machines, n_samples)
        Each sample's multiplier in the last step, times its sign in `code_`.
    objective_path_ : ndarray of shape (n_machines, n_steps)
        The objective after each step. A machine that stops early repeats its last value.
    kkt_violation_, objective_, n_iter_ : ndarray of shape (n_machines,)
        The last step's gap, the objective above, and the steps taken.
    classes_, code_, class_weight_, matrix_shape_, n_channels_, n_features_in_

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from widemargin import MultiRankSVC
    >>> digits = load_digits(n_class=2)
    >>> model = MultiRankSVC(rank=1).fit(digits.images, digits.target)
    >>> model.coef_.shape, model.score(digits.images, digits.target)
    ((1, 8, 8), 1.0)
    """

    _rules = MultiRankClassifier._rules | _STEP_LIMIT

    def __init__(
        self,
        *,
        C: float = 1.0,
        rank: int = 2,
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

    def _train(
        self, rows: Array, problems: Problems, targets: Targets, Cs: Sequence[Any], control: Control
    ) -> list[Fit]:
        solve, fits = self._alternation(control), []
        for C in Cs:
            control.expect(len(problems.sides))
            scaled = replace(problems, bounds=problems.costs(C))
            fits += solve(rows, scaled, control)
            control.progress(len(problems.sides), fits[-1].gap.max())
        return self._add_rounding(fits, rows, control.tol)


class MultiRankTwinSVC(MultiRankClassifier, TwinClassifier):
    """Multi-rank multilinear twin support matrix classifier.

    `TwinSVC` for matrices: each class's plane is ``f(X) = <W, X> + b``, where ``W = U V'`` has at
    most the given rank. U and V are fitted in turn, each as a twin plane, to a local minimum of::

        1/2 sum_own f(X)^2 + C sum_other max(1 + f(X), 0) + ridge/2 (|W|_F^2 + b^2)

    At full rank it is the linear `TwinSVC` on the matrices' entries.

    Parameters
    ----------
    C, ridge : float or pair of floats, default=1.0
        As in `TwinSVC`.
    rank : int, default=2
        The rank of W; it is clipped to the matrices' smaller side.
    normalize_distance : bool, default=False
        Whether to divide ``|f(X)|`` by ``|W|_F``, as the paper does.
    matrix_shape : (int, int) or (int, int, int), default=None
        The height, width and any channels of samples that come as flat rows. One may be -1.
    multi_class, class_weight, max_time, n_jobs, verbose
        As in `TwinSVC`.
    tol : float, default=1e-3
        Stop when two consecutive steps, one for each factor, lower the objective by less than this
        share. It also bounds the last step's largest projected gradient.
    max_iter : int, default=-1
        The most steps per plane, each of which fits one factor; at most 10,000, also for -1.

    Attributes
    ----------
    coef_ : ndarray of shape (2, height, width)
        Entry c is the plane of ``classes_[c]``. With more than two classes, this and the other
        arrays of planes lead with an axis of machines.
    left_factors_ : ndarray of shape (2, height, rank)
    right_factors_ : ndarray of shape (2, width, rank)
        U and V. The one that the last step held fixed has orthonormal columns. With channels,
        `coef_` ends in an axis of them, and row ``j * channels + c`` of V is column j of channel c.
    intercept_ : ndarray of shape (2,)
    dual_coef_ : ndarray of shape (2, n_samples)
    objective_path_ : ndarray of shape (2, n_steps)
        The objective after each step. A plane that stops early repeats its last value.
    kkt_violation_, objective_, n_iter_ : ndarray of shape (2,)
        The last step's largest projected gradient, the objective above, and the steps taken.
    classes_, code_, class_weight_, matrix_shape_, n_channels_, n_features_in_

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from widemargin import MultiRankTwinSVC
    >>> digits = load_digits(n_class=2)
    >>> model = MultiRankTwinSVC(rank=2).fit(digits.images, digits.target)
    >>> model.left_factors_.shape, model.score(digits.images, digits.target)
    ((2, 8, 2), 1.0)
    """

    _rules = TwinClassifier._rules | _STEP_LIMIT

    def __init__(
        self,
        *,
        C: float | tuple[float, float] = 1.0,
        ridge: float | tuple[float, float] = 1.0,
        rank: int = 2,
        normalize_distance: bool = False,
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

    def _train(
        self, rows: Array, problems: Problems, targets: Targets, Cs: Sequence[Any], control: Control
    ) -> list[Fit]:
        solve = self._alternation(control)
        fits = [self._solve_planes(rows, problems, [C], control, solve)[0] for C in Cs]
        return self._add_rounding(fits, rows, control.tol)

    def _squared_norms(self) -> Floats:
        left, right = self.left_factors_, self.right_factors_
        return np.sum((left.mT @ left) * (right.mT @ right), axis=(-2, -1))
