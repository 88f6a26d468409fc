"""`SVC`, from `fit` to `predict_proba`.

`KernelClassifier` has everything but the constructor and `_constrain`, so that `NuSVC` and
`SequentialSVC` can share it. A model is a set of two-class machines, each the solution of one dual
problem; `MarginClassifier` decides which classes each machine separates.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metaestimators import available_if

from .._base.calibration import N_FOLDS, offers_probabilities, wants_probabilities
from .._base.classes import MarginClassifier, centroid_products, constant_scores, group_rows
from .._base.columns import weigh_labels
from .._base.config import thread_count
from .._base.estimator import fit_method
from .._base.limits import Control
from .._base.sides import Sides
from .._checks.data import check_finite, check_weights
from .._checks.fields import Field
from .._checks.parameters import BOOLEAN
from .._checks.targets import check_label_columns
from .._kernel.expansion import Machines
from .._solvers.choice import Solves
from .._solvers.problems import SIDE_OF_TARGET, Problems, Solution
from .._solvers.smo import DEFAULT_CACHE_SIZE
from .._typing import Array, Data, Floats, Indices, Matrix
from . import probability
from .docs import documented
from .machine import KernelMachine
from .steps import Setup, adopt, make_solver, prepare


def _kernel_products(gram: Array, shares: Any) -> Floats:
    """Inner products of the class centroids in a precomputed kernel's feature space."""
    return shares @ (shares @ gram).T


def _pair_layout_rows(pairs: Sides) -> Array:
    """The row of `dual_coef_` for each class of each pair.

    As in scikit-learn, a support vector's column lists its coefficient in the machine against each
    other class in turn, skipping its own class.
    """
    return (pairs.groups.reshape(-1, 2)[:, ::-1] - np.array([1, 0], dtype=np.int32)).ravel()


class KernelClassifier(KernelMachine, MarginClassifier):
    """Base of `SVC`, `NuSVC` and `SequentialSVC`."""

    _stored: ClassVar[Mapping[str, Field]] = {
        "probA_": Field("finite", ("calibrated",)),
        "probB_": Field("finite", ("calibrated",)),
        "_is_multilabel": Field(BOOLEAN, optional=True),
        # A model from a LIBSVM file gives tied votes to the first class in that file's order.
        "_vote_order": Field("index", ("classes",), optional=True),
    }

    probability: bool | str
    decision_function_shape: str
    break_ties: bool
    random_state: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self._takes_columns
        return tags

    @fit_method
    def fit(self, X: Data, y: Data = None, sample_weight: Data = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            With ``kernel="precomputed"``, the (n_samples, n_samples) kernel matrix.
        y : array-like of shape (n_samples,)
            The labels. `SVC` also takes an (n_samples, n_labels) matrix of 0 and 1, dense or
            sparse, and fits a machine to each column.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of k equals k copies of the row, except in the random folds of `probability`.
        """
        with Control.of(self) as control:
            setup = prepare(self, X, y, sample_weight)  # checks X, and calls `_formulate`
            solution = self._train(setup, make_solver(self, setup, control), control)
        # Only a warm start uses the training scores, which can take a third of the memory.
        if not self.warm_start:
            solution = replace(solution, scores=np.empty(0))
        adopt(self, setup, solution)
        return self

    def _formulate(self, X: Matrix, y: Data, sample_weight: Data) -> Setup:
        """A dual problem for each machine whose two sides both have weight."""
        for name in ("_vote_order", "_is_multilabel"):
            self.__dict__.pop(name, None)
        if self._takes_columns and (indicator := check_label_columns(y, X.shape[0])) is not None:
            return self._formulate_labels(X, indicator, check_weights(sample_weight, X.shape[0]))
        targets = self._fit_targets(y, sample_weight, X.shape[0])
        if self.multi_class == "tree":
            check_finite(X)
        self._fit_code(
            X,
            targets,
            _kernel_products if self._given_kernel().is_precomputed else centroid_products,
        )
        order, group_start = group_rows(targets.labels, len(self.classes_), targets.weights)
        constant, intercept = constant_scores(self._code, self._weighted)
        trained = (~constant).nonzero()[0]
        sides = self._code.only_rows(~constant)
        # All the problems share one set of bounds: the rows' weights.
        bounds, bound_set = targets.weights[order].reshape(1, -1), np.zeros_like(trained)
        problems = Problems(order, group_start, sides, bounds, bound_set)
        problems, tol = self._constrain(problems), float(self.tol)  # applies C, or nu
        rows = _pair_layout_rows(sides) if self._in_pair_layout() else None
        return Setup(X, targets.sample_weight, problems, trained, intercept, tol, rows)

    def _formulate_labels(self, X: Matrix, indicator: Matrix, weights: Floats) -> Setup:
        """A dual problem for each column of a multi-label y whose 0s and 1s both have weight."""
        factors = weigh_labels(self, weights @ indicator, weights.sum())
        self._is_multilabel, self._scheme, self._tree = True, "ovr", None
        self._weighted = np.ones(len(factors), dtype=bool)
        self._build_code()
        ones = indicator.T.astype(bool).toarray()
        negative, positive = (
            side[:, weights > 0].any(axis=1) & (factor > 0)
            for side, factor in zip((~ones, ones), factors.T, strict=True)
        )
        if not len(trained := np.flatnonzero(negative & positive)):
            raise ValueError(
                "No column of y has both a 0 and a 1 among the rows to which sample_weight and "
                "class_weight give weight."
            )
        problems = Problems.on_one_group(weights, 2.0 * ones[trained] - 1, SIDE_OF_TARGET)
        problems = self._constrain(replace(problems, bound_factors=factors[trained]))
        return Setup(X, weights, problems, trained, 1.0 * positive - negative, float(self.tol))

    def _train(self, setup: Setup, solver: Solves, control: Control) -> Solution:
        """Solve the problems, and fit a sigmoid to each if probabilities are wanted."""
        calibrated = wants_probabilities(self)
        control.n_planned = len(setup.trained) * (1 + N_FOLDS * calibrated)
        solution = solver.solve(setup.problems, control, setup.tol)
        self.probA_, self.probB_ = np.empty(0), np.empty(0)
        if calibrated:
            slopes, offsets = probability.calibrate(
                solver,
                setup.problems,
                solution,
                setup.sample_weight[setup.problems.order],
                control,
                check_random_state(self.random_state),
            )
            # An untrained machine always scores +1 or -1. A steep sigmoid turns that into 1 or 0.
            self.probA_ = np.full(len(setup.intercept), -probability.CERTAIN_SLOPE)
            self.probB_ = np.zeros(len(setup.intercept))
            # As in LIBSVM, 1 / (1 + exp(A f + B)) is the probability of a pair's first class, where
            # f is the score that is positive for that class. With two classes, our score is -f.
            self.probA_[setup.trained] = -slopes
            self.probB_[setup.trained] = offsets if len(setup.intercept) == 1 else -offsets
        return solution

    def _allows_hard_classes(self) -> bool:
        return hasattr(self, "C")  # nu is a share of the total weight, which must be finite

    def _pairs(self) -> tuple[Array, Array]:
        """The first and second class of each one-vs-one machine."""
        return self._code.groups[0::2], self._code.groups[1::2]

    def _in_pair_layout(self) -> bool:
        """Whether `dual_coef_` has the layout of `_pair_layout_rows`, not a row per machine."""
        return self._scheme == "ovo" and len(self.classes_) > 2

    def _dual_coef_rows(self) -> int:
        return len(self.classes_) - 1 if self._scheme == "ovo" else len(self._code)

    def _machines(self) -> Machines:
        if not self._in_pair_layout():
            return super()._machines()
        n_classes, by_vector = len(self.classes_), np.ascontiguousarray(self._dense_dual_coef().T)
        first, second = self._pairs()
        machine_at = np.empty((n_classes, n_classes - 1), dtype=np.int32)
        machine_at[first, second - 1] = machine_at[second, first] = np.arange(len(first))
        terms = (by_vector != 0).ravel().nonzero()[0]
        machine = machine_at.repeat(self.n_support_, axis=0).ravel()[terms]
        return Machines.from_terms(
            machine, terms // (n_classes - 1), by_vector.ravel()[terms], self.intercept_
        )

    def _check_state(self) -> None:
        MarginClassifier._check_state(self)
        if len(self._code) != len(self.intercept_):
            raise ValueError("intercept_ does not have an entry per machine")
        if len(self.n_support_) != (1 if self._is_multilabel else len(self.classes_)):
            raise ValueError("n_support_ has the wrong length")
        if self._is_multilabel and not (self._takes_columns and self._scheme == "ovr"):
            raise ValueError("it is multi-label, but has no machine for each label")
        if len(self.probA_) not in (0, len(self.intercept_)):
            raise ValueError("probA_ does not have an entry per machine")
        order = self.__dict__.get("_vote_order")
        if order is not None and (
            not self._in_pair_layout() or sorted(order) != list(range(len(order)))
        ):
            raise ValueError("the order of the votes is not an order of the classes")
        super()._check_state()

    def decision_function(self, X: Data) -> Floats:
        """Scores of shape (n_samples, n_classes), or (n_samples,) for two classes.

        With two classes a positive score stands for ``classes_[1]``. With one-vs-one machines and
        ``decision_function_shape="ovo"`` there is a column per pair of classes instead. A
        multi-label model has a column per label.
        """
        self._check_fitted()
        if self._is_multilabel:
            return self._machine_scores(X, exact=False)
        if len(self.classes_) == 2:
            return self._machine_scores(X, exact=False)[:, 0]
        if self.decision_function_shape == "ovo" and self._scheme == "ovo":
            return self._machine_scores(X, exact=False)
        return self._map_scores(X, self._class_scores)

    def _first_in_vote_order(self, scores: Floats) -> Indices:
        """The winning classes, with ties broken as by the LIBSVM file that this model came from."""
        order, (first, second) = self.__dict__["_vote_order"], self._pairs()
        # A zero goes to whichever of its pair came later in the file.
        place = np.argsort(order)
        signs = np.sign(np.where(scores == 0, place[first] - place[second], scores))
        return order[np.rint(self._class_scores(signs))[:, order].argmax(axis=1)]

    def predict(self, X: Data) -> Array:
        """The class of each sample, or a multi-label model's indicator matrix."""
        self._check_fitted()
        if self._is_multilabel:
            return (self._machine_scores(X, exact=False) > 0).astype(int)
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        n_classes = len(self.classes_)
        if not self.break_ties and self.__dict__.get("_vote_order") is not None:
            return self.classes_.take(self._map_scores(X, self._first_in_vote_order))
        if n_classes == 2 or (self._scheme == "ovo" and not self.break_ties):
            return self.classes_.take(self._winners(X, n_classes))
        return super().predict(X)

    @available_if(offers_probabilities)
    def predict_proba(self, X: Data) -> Floats:
        """The probability of each class, or of each label. Needs ``probability=True`` in `fit`."""
        self._check_fitted()
        if not self.probA_.size:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        if self._is_multilabel:
            return self._map_scores(X, lambda scores: expit(-self.probA_ * scores - self.probB_))
        sigmoids, n_threads = (self.probA_, self.probB_), thread_count(self.n_jobs)
        return self._map_scores(
            X,
            lambda scores: probability.combine(
                self._scheme, self._code, scores, sigmoids, self._weighted, n_threads
            ),
        )

    @available_if(offers_probabilities)
    def predict_log_proba(self, X: Data) -> Floats:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


@documented
class SVC(KernelClassifier):
    """Support vector classification: a replacement for `sklearn.svm.SVC`.

    Parameters
    ----------
    {C}
    {common}
    {classifier}

    Attributes
    ----------
    {attributes}
    {classifier_attributes}

    Examples
    --------
    >>> from widemargin import SVC
    >>> X, y = [[0, 0], [0, 1], [3, 3], [3, 4]], ["a", "a", "b", "b"]
    >>> model = SVC(C=10).fit(X, y)
    >>> model.predict([[1, 0], [3, 2]]).tolist()
    ['a', 'b']
    """

    _takes_columns = True
    C: float

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str | Callable[..., Any] = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = DEFAULT_CACHE_SIZE,
        max_iter: int = -1,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: bool = False,
        multi_class: str = "ovo",
        class_weight: Any = None,
        probability: bool = False,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
    ) -> None:
        self._keep(locals())

    def _constrain(self, problems: Problems) -> Problems:
        return replace(problems, bounds=problems.costs(self.C))
