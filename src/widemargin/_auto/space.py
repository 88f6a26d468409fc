"""What a race chooses among: its candidates, and the steps and the machine that each stands for."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, QuantileTransformer, StandardScaler

from .._compat import target_encoder
from .._kernel.kernels import NON_NEGATIVE_KERNELS, Kernel
from .._linear.svc import LinearSVC
from .._linear.svr import LinearSVR
from .._reduced.svc import ReducedSVC
from .._reduced.svr import ReducedSVR
from .._svm.svc import SVC
from .._svm.svr import SVR
from .._typing import Array, Floats, Indices, Matrix
from .relevance import RelevanceScaler

# A category gets a column of its own if it has this share of the rows.
_LEAST_CATEGORY_SHARE = 0.02
# A column with more categories than this is also encoded by their mean targets. That takes a column
# per class, so the classes are limited too. A mean is shrunk as if by `_PRIOR_ROWS` average rows.
_MANY_CATEGORIES, _MOST_ENCODED_CLASSES, _PRIOR_ROWS = 8, 10, 10.0
_ENCODER_FOLDS = 5
# Medians of more values than this take long, so missing values are then replaced by means.
_MOST_MEDIAN_VALUES = 2_000_000
_N_QUANTILES = 200
# Features share a unit, as pixels do, if the median of their ranges is this share of the largest.
_LEAST_COMMON_RANGE = 0.25
_FEWEST_PIXELS = 64
# Wider tables get neither weights nor ranks, whose cost grows with the columns.
_MOST_WEIGHTED_FEATURES = 5000
# The rows that decide whether a scaling is worth trying, or the typical distance between rows.
_SURVEY_ROWS = 500

Steps = list[tuple[str, Any]]


class Candidate(NamedTuple):
    """A point of the search. C, gamma and epsilon are given as powers of two.

    gamma is relative to the inverse of the typical distance between rows, and epsilon to the
    standard deviation of y. A number that the machine does not have stays as it is.
    """

    kernel: str
    scaling: str
    rounds: int = 0  # of `RelevanceScaler`
    C: int = 1
    gamma: float = 0
    epsilon: int = -3
    reduced: bool = False

    @property
    def machine(self) -> str:
        return "linear" if self.kernel == "linear" else "reduced" if self.reduced else "exact"

    @property
    def has_gamma(self) -> bool:
        return "gamma" in Kernel(self.kernel).parameters


def typical_distance(X: Matrix, kernel: str) -> float:
    """The median distance between distinct rows: squared Euclidean, or L1 if the kernel is so."""
    first, second = np.random.RandomState(0).randint(X.shape[0], size=(2, _SURVEY_ROWS))
    gaps = abs(X[first].astype(np.float64) - X[second])
    if not Kernel(kernel).has_absolute_norm:
        gaps = gaps.power(2) if sp.issparse(gaps) else gaps**2
    distances = np.asarray(gaps.sum(axis=1)).ravel()
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


@dataclass
class Task:
    """The checked input of a fit, and the settings that all its candidates share."""

    X: Matrix  # as `TableReader` gives it
    y: Array
    labels: Indices  # each row's class, or zeros in regression
    weights: Floats | None  # with a mean of 1
    categories: dict[int, int]  # for each column of X that holds categories, their number
    regression: bool
    class_weight: Any
    seed: int
    n_jobs: int | None

    @cached_property
    def needs_encoding(self) -> bool:
        return bool(self.categories) or bool(np.isnan(self.X.min()))

    def scalings(self, kernel: str, rows: Indices) -> list[str]:
        """The scalings that suit a kernel on these training rows, with the likeliest first."""
        X = self.X[rows[:: max(len(rows) // _SURVEY_ROWS, 1)]]
        if sp.issparse(X):
            is_whole = (X.data == np.rint(X.data)).all() and X.min() >= 0
            if is_whole:
                return ["tfidf", "none"] if X.max() > 1 else ["none", "tfidf"]
            return ["none"] if abs(X).max() <= 1 else ["maxabs", "none"]
        found = ["rank", "standard"] if kernel == "laplacian" else ["standard", "rank"]
        if X.shape[1] > _MOST_WEIGHTED_FEATURES:
            found.remove("rank")
        # gamma takes up the unit of unscaled features. A linear machine has none to do that.
        if not self.needs_encoding and "gamma" in Kernel(kernel).parameters:
            ranges = X.max(axis=0).astype(np.float64) - X.min(axis=0)
            if np.median(ranges) >= _LEAST_COMMON_RANGE * ranges.max() > 0:
                found.append("none")
        if kernel in NON_NEGATIVE_KERNELS:
            return ["none", "rank"] if "none" in found and self.X.min() >= 0 else ["rank"]
        return found

    def is_wide_and_dense(self) -> bool:
        """Whether the features may be pixels, if they also share a unit."""
        return not sp.issparse(self.X) and self.X.shape[1] >= _FEWEST_PIXELS

    def can_weigh(self) -> bool:
        return not sp.issparse(self.X) and 1 < self.X.shape[1] <= _MOST_WEIGHTED_FEATURES

    def encoder(self, rows: Indices) -> Any:
        """The step that fills gaps and encodes categories, for fitting on these rows."""
        is_small = len(rows) * self.X.shape[1] <= _MOST_MEDIAN_VALUES
        imputer = SimpleImputer(
            strategy="median" if is_small else "mean", add_indicator=True, keep_empty_features=True
        )
        if not self.categories:
            return imputer
        one_hot = OneHotEncoder(
            min_frequency=_LEAST_CATEGORY_SHARE,
            handle_unknown="infrequent_if_exist",
            sparse_output=False,
        )
        numbers = [column for column in range(self.X.shape[1]) if column not in self.categories]
        parts = [("numbers", imputer, numbers), ("one_hot", one_hot, list(self.categories))]
        many = [column for column, count in self.categories.items() if count > _MANY_CATEGORIES]
        counts = np.bincount(self.labels[rows])
        n_classes = np.count_nonzero(counts)
        if many and n_classes <= _MOST_ENCODED_CLASSES and counts.max() >= _ENCODER_FOLDS:
            kind = "continuous" if self.regression else "binary" if n_classes == 2 else "multiclass"
            means = target_encoder(kind, _PRIOR_ROWS, _ENCODER_FOLDS, self.seed)
            parts.append(("mean_target", means, many))
        return ColumnTransformer(parts, sparse_threshold=0)

    def scaler(self, scaling: str, n_rows: int) -> Any:
        match scaling:
            case "standard":
                return StandardScaler()
            case "rank":
                n_quantiles = min(n_rows, _N_QUANTILES)
                return QuantileTransformer(n_quantiles=n_quantiles, random_state=self.seed)
            case "tfidf":
                return TfidfTransformer(sublinear_tf=True)
        return MaxAbsScaler()

    def weigher(self, n_rounds: int) -> RelevanceScaler:
        return RelevanceScaler(
            n_rounds=n_rounds,
            regression=self.regression,
            random_state=self.seed,
            n_jobs=self.n_jobs,
        )

    def parameters(self, candidate: Candidate, distance: float) -> dict[str, Any]:
        """The machine's parameters that are searched, given the typical distance between rows."""
        found = {"C": 2.0**candidate.C}
        if candidate.has_gamma:
            found["gamma"] = 2.0**candidate.gamma / distance
        if self.regression and candidate.machine == "exact":
            found["epsilon"] = 2.0**candidate.epsilon
        return found

    def machine(self, candidate: Candidate, **options: Any) -> Any:
        options["n_jobs"] = self.n_jobs
        if not self.regression:
            options |= {"class_weight": self.class_weight, "random_state": self.seed}
        if candidate.machine == "linear":
            if self.regression:
                return LinearSVR(loss="squared_epsilon_insensitive", **options)
            return LinearSVC(**options)
        options["kernel"] = candidate.kernel
        if candidate.kernel == "poly":
            options["coef0"] = 1.0
        if candidate.reduced:
            options["random_state"] = self.seed
            return (ReducedSVR if self.regression else ReducedSVC)(**options)
        return (SVR if self.regression else SVC)(**options)
