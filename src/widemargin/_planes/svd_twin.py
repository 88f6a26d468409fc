"""The twin matrix machine on each sample's top singular values, solved to its global optimum."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from .._base.classes import Targets
from .._base.limits import Control
from .._checks.fields import Field
from .._solvers.newton import Fit, solve_twin_planes
from .._solvers.problems import Problems
from .._svd.spectra import spectra_for
from .._typing import Array, Data, Floats
from .base import TwinClassifier


def k_support_squared(weights: Floats, rank: int) -> Floats:
    """The least squared Frobenius norm of a matrix of this rank whose diagonal is a row of weights.

    This is the squared k-support norm for k = rank. With the magnitudes s sorted from the largest,
    it is ``sum_{j < k} max(s_j, t)^2``, where ``t = min_{h < k} sum(s[h:]) / (k - h)``.
    """
    sizes = -np.sort(-np.abs(weights), axis=1)
    tails = np.cumsum(sizes[:, ::-1], axis=1)[:, ::-1][:, :rank]
    sizes = sizes[:, :rank]
    shares = tails / np.arange(rank, 0, -1)
    return np.sum(np.maximum(sizes, shares.min(axis=1, keepdims=True)) ** 2, axis=1)


class SVDTwinSVC(TwinClassifier):
    """Twin support matrix classifier on the top singular values of each matrix.

    Each sample becomes the diagonal matrix of its largest singular values s, and a
    `MultiRankTwinSVC` is trained on those. On such input a plane is ``f = w.s + b``, and the
    problem is the convex one::

        1/2 sum_own f^2 + C sum_other max(1 + f, 0) + ridge/2 (|w|_(rank)^2 + b^2)

    where ``|w|_(rank)`` is the k-support norm. It is solved directly, to its global optimum.
    Singular values ignore the order of rows and of columns, so they suit textures, not shapes.
    The samples may be matrices of different sizes. If they have a last axis of channels, s holds
    the values of each channel in turn.

    Parameters
    ----------
    n_components : int, default=None
        How many singular values to take from each channel. None is 25, or the smaller side if that
        is less.
    C, ridge : float or pair of floats, default=1.0
        As in `TwinSVC`.
    rank : int, default=2
        The rank of the weight matrix, at most the length of s. Rank 1 penalises the 1-norm of w and
        full rank its 2-norm.
    normalize_distance : bool, default=False
        Whether to divide ``|f|`` by ``|w|_(rank)``, as the paper does.
    matrix_shape : (int, int) or (int, int, int), default=None
        The height, width and any channels of samples that come as flat rows. One may be -1.
    multi_class, class_weight, max_time, n_jobs, verbose
        As in `TwinSVC`.
    tol : float, default=1e-6
        The relative duality gap of each plane at which to stop.
    max_iter : int, default=-1
        The most Newton steps per plane; -1 for no limit.

    Attributes
    ----------
    coef_ : ndarray of shape (2, channels * n_components)
        Row c is the plane of ``classes_[c]``. With more than two classes, this and the other
        arrays of planes lead with an axis of machines.
    intercept_ : ndarray of shape (2,)
    dual_coef_ : ndarray of shape (2, n_samples)
    kkt_violation_, objective_, n_iter_ : ndarray of shape (2,)
        Each plane's relative duality gap, objective above, and Newton steps.
    classes_, code_, class_weight_, matrix_shape_, n_channels_, n_features_in_

    Examples
    --------
    >>> import numpy as np
    >>> from widemargin import SVDTwinSVC
    >>> noise = np.random.default_rng(0).normal(size=(40, 16, 16))
    >>> X, y = np.r_[noise[:20], noise[20:].cumsum(axis=1)], [0] * 20 + [1] * 20
    >>> SVDTwinSVC(n_components=5).fit(X, y).score(X, y)
    1.0
    """

    _stored: ClassVar[dict[str, Field]] = {"coef_": Field("finite", (..., None), copied=True)}

    def __init__(
        self,
        n_components: int | None = None,
        *,
        C: float | tuple[float, float] = 1.0,
        ridge: float | tuple[float, float] = 1.0,
        rank: int = 2,
        normalize_distance: bool = False,
        matrix_shape: tuple[int, ...] | None = None,
        multi_class: str = "ovo",
        class_weight: Any = None,
        tol: float = 1e-6,
        max_iter: int = -1,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def _features(self, X: Data, *, reset: bool) -> Array:
        n_channels = self.__dict__.get("n_channels_", 1)
        count = self.n_components if reset else self.__dict__["coef_"].shape[-1] // n_channels
        return spectra_for(self, X, count, reset=reset).values

    def _train(
        self, rows: Array, problems: Problems, targets: Targets, Cs: Sequence[Any], control: Control
    ) -> list[Fit]:
        rank = min(int(self.rank), rows.shape[1])
        return self._solve_planes(
            rows, problems, Cs, control, partial(solve_twin_planes, norm_rank=rank)
        )

    def _store_weights(self, fit: Fit) -> None:
        self.coef_ = fit.weights.reshape(*self._plane_shape(), -1).copy()

    def _check_state(self) -> None:
        if self.coef_.shape[-1] % self.__dict__.get("n_channels_", 1):
            raise ValueError("its weights do not match its channels")
        super()._check_state()

    def _squared_norms(self) -> Floats:
        weights = self.coef_.reshape(self.intercept_.size, -1)
        return k_support_squared(weights, min(int(self.rank), weights.shape[1]))

    def _weights(self) -> Floats:
        return self.coef_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.classifier_tags.poor_score = True  # on data whose class lies in signs and positions
        return tags
