"""`LinearSVC`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils import Tags

from .._base.calibration import N_FOLDS, wants_probabilities
from .._base.columns import ColumnClassifier, LabelColumns
from .._base.estimator import fit_method
from .._base.limits import Control, warn_if_unconverged
from .._checks.data import check_features
from .._checks.foreign import is_dask
from .._checks.parameters import Rule, one_of
from .._checks.sparse import as_sparse
from .._solvers.lockstep import LinearProblems, Objective, Planes, score_planes, solve_in_lockstep
from .._typing import Array, Data, Floats, Matrix
from .chunks import fit_chunks
from .docs import documented
from .model import LinearModel

# The calibration folds are solved only to this relative gap.
_FOLD_TOL = 1e-3
# Machines are calibrated this many at a time, which bounds the memory of their held-out scores.
_CALIBRATED_AT_ONCE = 64


@documented
class LinearSVC(LinearModel, ColumnClassifier):
    """Linear support vector classification: a replacement for `sklearn.svm.LinearSVC`.

    Parameters
    ----------
    penalty : {{"l2", "l1"}}, default="l2"
        ``|v|^2 / 2``, or ``|v|_1``, which makes most weights zero and needs the squared hinge.
    loss : {{"squared_hinge", "hinge"}}, default="squared_hinge"
    multi_class : {{"ovr", "crammer_singer"}}, default="ovr"
        A machine for each class against the rest, or Crammer and Singer's joint problem, which
        ignores `penalty` and `loss`.
    class_weight : dict or "balanced", default=None
        A factor on C for each class. With three or more classes and "ovr", it applies only in the
        class's own machine. For a multi-label y, the classes are the values 0 and 1 of each label.
    probability : bool, default=False
        Fit Platt's sigmoid to five-fold cross-validated scores, for `predict_proba`.
    random_state : int or RandomState, default=None
        Draws the folds of `probability`. The weights do not depend on it.
    {common}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (n_machines, n_features)
        Two classes have one machine. Otherwise there is one for each class or label.
    {attributes}

    Examples
    --------
    >>> from widemargin import LinearSVC
    >>> X, y = [[0, 0], [0, 1], [3, 3], [3, 4]], ["a", "a", "b", "b"]
    >>> LinearSVC().fit(X, y).predict([[0, 0], [3, 2]]).tolist()
    ['a', 'b']
    """

    _rules: ClassVar[Mapping[str, Rule]] = {
        **LinearModel._rules,
        "loss": one_of("squared_hinge", "hinge"),
        "multi_class": one_of("ovr", "crammer_singer"),
        "penalty": one_of("l2", "l1"),
    }

    penalty: str
    loss: str
    multi_class: str
    dual: bool | str
    random_state: Any
    tol: float
    kkt_violation_: Floats

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = -1,
        max_time: float | None = None,
        warm_start: bool = False,
        probability: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    @fit_method
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            A Dask array needs the squared loss, the L2 penalty and one-vs-rest.
        y : array-like of shape (n_samples,), or indicator matrix of shape (n_samples, n_labels)
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of k equals k copies of the row.
        """
        with Control.of(self) as control:
            if is_dask(X):
                fit_chunks(self, X, y, sample_weight, control)
                return self
            X = check_features(self, X, reset=True, sparse="unchecked")
            columns = self._fit_columns(y, sample_weight, X.shape[0])
            problems = self._problems_of(columns).at(self.C)
            calibrated = wants_probabilities(self)
            control.n_planned = len(problems.costs) * (1 + N_FOLDS * calibrated)
            self._train(X, problems, control)
            if calibrated:
                self.probA_, self.probB_ = self._calibrate(X, problems, columns, control)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self.multi_class != "crammer_singer"
        return tags

    def _formulate(self, y: Data, sample_weight: Data, n_samples: int) -> LinearProblems:
        return self._problems_of(self._fit_columns(y, sample_weight, n_samples))

    def _problems_of(self, columns: LabelColumns) -> LinearProblems:
        weights, costs = columns.sample_weight, columns.factors
        objective = Objective(
            self.loss == "squared_hinge", self._bias(), is_l1=self.penalty == "l1"
        )
        if self.multi_class == "crammer_singer":
            if columns.labels is None:
                raise ValueError("multi_class='crammer_singer' needs one label for each sample.")
            # With two classes v_0 = -v_1 at the optimum, and v_1 - v_0 is a plain SVM at 2 C.
            objective = Objective(False, self._bias(), is_coupled=len(costs) > 1)
            weights = weights * self.class_weight_[columns.labels]
            costs = np.full(costs.shape, 1.0 if objective.is_coupled else 2.0)
        elif objective.is_l1 and not objective.is_squared:
            raise ValueError(
                "Unsupported set of arguments: the combination of penalty='l1' and loss='hinge' "
                f"has no solver, with dual={self.dual} or any other. Use loss='squared_hinge'."
            )
        return LinearProblems(
            objective, weights, costs, None, columns.positive_start, columns.positives
        )

    def _adopt(self, planes: Planes, results: Array, tol: float) -> None:
        if self.multi_class == "crammer_singer" and len(results) == 1:
            results["objective"] /= 2  # that of the joint problem: see `_problems_of`
        super()._adopt(planes, results, tol)

    def _calibrate(
        self, X: Matrix, problems: LinearProblems, columns: LabelColumns, control: Control
    ) -> Floats:
        """Platt's A and B for each machine, from fits that each leave one fold out."""
        fold_of, n_machines = columns.folds(self.random_state), len(problems.costs)
        step = n_machines if problems.objective.is_coupled else _CALIBRATED_AT_ONCE
        control.tol, sigmoids, records = max(control.tol, _FOLD_TOL), [], []
        for first in range(0, n_machines, step):
            part, own = problems.between(first, first + step), slice(first, first + step)
            start = Planes(self.coef_[own].T, self.intercept_[own])
            scores = np.zeros((len(part.costs), X.shape[0]))
            for fold in range(N_FOLDS):
                held_out = fold_of == fold
                rest = replace(part, sample_weights=np.where(held_out, 0, part.sample_weights))
                found, results = solve_in_lockstep(X, rest, control, start)
                records.append(results)
                scores[:, held_out] = score_planes(X, *found[:2], control.n_threads)[held_out].T
            sigmoids.append(columns.sigmoids(first, scores, control.n_threads))
        # A fold that stops early is still near its start, which has seen the held-out rows.
        if self.kkt_violation_.max() <= self.tol:
            results = np.concatenate(records)
            warn_if_unconverged(self, results["outcome"], results["gap"], control.tol)
        return np.hstack(sigmoids)

    def _shares_lanes(self, problems: LinearProblems) -> bool:
        return super()._shares_lanes(problems) and not wants_probabilities(self)

    def _check_state(self) -> None:
        LinearModel._check_state(self)
        ColumnClassifier._check_state(self)
        if self.coef_.ndim != 2:
            raise ValueError("coef_ must have a row for each machine")

    def sparsify(self) -> Self:
        """Convert `coef_` to a sparse matrix, which saves memory if most weights are zero."""
        self._check_fitted()
        self.coef_ = as_sparse(sp.csr_array(self.coef_))
        return self

    def densify(self) -> Self:
        """Convert `coef_` back to an array."""
        self._check_fitted()
        if sp.issparse(self.coef_):
            self.coef_ = self.coef_.toarray()
        return self
