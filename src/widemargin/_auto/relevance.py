"""`RelevanceScaler`: weights for the features, from the slopes of a pilot machine.

A kernel counts every feature alike, so irrelevant ones blur its distances. The remedy here is the
diagonal form of the recursive feature machine: fit a machine, multiply each feature by the root
mean square of the machine's slope along it, and repeat. The pilot has the Laplacian kernel, whose
slopes also show effects that rise and fall many times over a feature's range:

    df/dx_j = gamma sum_i a_i k(x, z_i) sign(z_ij - x_j)
"""

import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state

from .._base.estimator import Estimator, fit_method
from .._checks.data import check_features, check_finite, check_labels, check_targets
from .._checks.fields import Field
from .._checks.parameters import BOOLEAN, RULES, integer
from .._kernel.matrix import kernel_matrix
from .._svm.svc import SVC
from .._svm.svr import SVR
from .._typing import Array, Data, Floats, Indices
from .samples import spread_order
from .targets import target_units

# The pilot is fitted on a third of the rows, within these limits.
_FEWEST_ROWS, _MOST_ROWS = 1000, 8000
# The slopes are measured at a tenth of the pilot's rows, within these limits.
_FEWEST_PROBES, _MOST_PROBES = 64, 256
# The pilot has a machine for each of this many classes, the commonest.
_MOST_MACHINES = 8
# Differences are signed in blocks of about this many, which stay in cache.
_BLOCK = 1 << 16
# A difference of at least the feature's mean difference divided by this has a sign of 1 or -1.
_SHARPNESS = 1e6


def _mean_squared_slopes(terms: Array, vectors: Array, probes: Array) -> Floats:
    """For each feature j, the mean over the probes p of (sum_i terms_pi sign(z_ij - x_pj))^2.

    `vectors` and `probes` have a row per feature, scaled so that clipping a difference signs it.
    """
    squares, step = np.empty(len(vectors)), max(_BLOCK // terms.size, 1)
    for start in range(0, len(vectors), step):
        block = slice(start, start + step)
        signs = vectors[block, None, :] - probes[block, :, None]
        squares[block] = np.square(np.vecdot(signs.clip(-1, 1, out=signs), terms)).mean(axis=1)
    return squares


class RelevanceScaler(OneToOneFeatureMixin, TransformerMixin, Estimator):
    """Multiplies each feature by a weight that says how much the target depends on it.

    Each round fits a machine with the Laplacian kernel to a sample of the weighted rows, and
    multiplies each weight by the root mean square of that machine's slope along the feature. The
    weights keep the mean L1 distance between rows as it was. The features should be on a common
    scale already.

    Parameters
    ----------
    n_rounds : int, default=3
        More rounds move more of the weight to fewer features.
    regression : bool, default=False
        Whether y holds numbers to predict, rather than classes.
    random_state : int or RandomState, default=None
        Draws the sample.
    n_jobs : int, default=None
        The number of threads. None uses all cores.

    Attributes
    ----------
    weights_ : ndarray of shape (n_features,)
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> import numpy as np
    >>> from widemargin import RelevanceScaler
    >>> X = np.random.default_rng(0).normal(size=(300, 5))
    >>> scaler = RelevanceScaler(random_state=0).fit(X, X[:, 1] * X[:, 3] > 0)
    >>> np.flatnonzero(scaler.weights_ > 1).tolist()
    [1, 3]
    """

    _rules = RULES | {"n_rounds": integer(0), "regression": BOOLEAN}
    _stored: ClassVar[Mapping[str, Field]] = {
        "n_features_in_": Field(integer(1)),
        "weights_": Field("finite", ("n_features_in_",)),
    }

    n_rounds: int
    regression: bool
    random_state: Any
    n_jobs: int | None

    def __init__(
        self,
        *,
        n_rounds: int = 3,
        regression: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    @fit_method
    def fit(self, X: Data, y: Data) -> Self:
        """Find the weights."""
        X, random = self._check(X, reset=True), check_random_state(self.random_state)
        n_rows = min(max(len(X) // 3, _FEWEST_ROWS), _MOST_ROWS)
        if self.regression:
            y = check_targets(y, len(X))
            rows = random.permutation(len(X))[:n_rows]
            centre, spread = target_units(y[rows])
            targets = (y[rows] - centre) / spread
            machine_of = np.zeros(len(rows), np.intp)
        else:
            labels = check_labels(y, len(X), is_part=True)[1]
            rows = random.permutation(spread_order(labels, random)[:n_rows])
            targets, machine_of = _indicators(labels[rows])
        X = X[rows] - X[rows].mean(axis=0, dtype=np.float64)
        gaps, weights = np.abs(X - np.roll(X, 1, axis=0)).mean(axis=0), np.ones(X.shape[1])
        if gaps.any() and np.ptp(targets):
            sharpened = (X / np.where(gaps > 0, gaps, 1) * _SHARPNESS).T.astype("f4", order="C")
            for _ in range(self.n_rounds):
                slopes = self._slopes(X * (weights / gaps.sum()), targets, machine_of, sharpened)
                if total := (weights * slopes * gaps).sum():
                    weights = weights * slopes * (gaps.sum() / total)
        self.weights_ = weights
        return self

    def _slopes(self, X: Floats, targets: Array, machine_of: Indices, sharpened: Array) -> Floats:
        """A pilot's root mean square slope along each feature, at the first rows.

        Each of those rows measures the machine of its own class, without its own term.
        """
        kernel: dict[str, Any] = {"kernel": "laplacian", "gamma": 1.0, "n_jobs": self.n_jobs}
        pilot = SVR(epsilon=0.2, tol=0.1, **kernel) if self.regression else SVC(tol=0.1, **kernel)
        with warnings.catch_warnings(action="ignore"):
            pilot.fit(X, targets)
        support, X = pilot.support_, X.astype(np.float32)
        if not len(support):
            return np.ones(X.shape[1])
        probes = slice(min(max(len(X) // 10, _FEWEST_PROBES), _MOST_PROBES))
        values = kernel_matrix(X[probes], X[support], **kernel)
        values[np.arange(len(values))[:, None] == support] = 0
        terms = values * pilot.dual_coef_.astype(np.float32)[machine_of[probes]]
        return np.sqrt(_mean_squared_slopes(terms, sharpened[:, support], sharpened[:, probes]))

    def transform(self, X: Data) -> Floats:
        """X times the weights."""
        self._check_fitted()
        return self._check(X, reset=False) * self.weights_

    def _check(self, X: Data, reset: bool) -> Array:
        X = check_features(self, X, reset=reset)
        check_finite(X)
        return X


def _indicators(labels: Indices) -> tuple[Array, Indices]:
    """The pilot's y, with a column for each common class, and the column that each row measures."""
    counts = np.bincount(labels)
    if np.count_nonzero(counts) <= 2:
        return (labels == labels[0]).astype(np.intp), np.zeros_like(labels)
    order = np.argsort(-counts, kind="stable")
    common = order[: min(np.count_nonzero(counts), _MOST_MACHINES)]
    return (labels[:, None] == common).astype(np.intp), order.argsort()[labels] % len(common)
