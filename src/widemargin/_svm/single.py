"""Kernel machines with one sub-problem: the regressors and the one-class machine."""

from typing import Self

import numpy as np

from .._base.estimator import fit_method
from .._base.limits import Control
from .._base.sides import Sides
from .._checks.data import check_weights
from .._solvers.problems import Problems
from .._typing import Data, Floats, Matrix
from .machine import KernelMachine
from .steps import Setup, adopt, make_solver, prepare


class SingleMachine(KernelMachine):
    """Base of the regressors and `OneClassSVM`."""

    @fit_method
    def fit(self, X: Data, y: Data = None, sample_weight: Data = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            With ``kernel="precomputed"``, the (n_samples, n_samples) kernel matrix.
        y : array-like of shape (n_samples,)
            The targets. `OneClassSVM` ignores it.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of k equals k copies of the row.
        """
        with Control.of(self) as control:
            setup = prepare(self, X, y, sample_weight)
            solution = self._train(setup, make_solver(self, setup, control), control)
        adopt(self, setup, solution)
        return self

    def _one_problem(self, X: Matrix, target: Floats, sample_weight: Data, side: int) -> Setup:
        """One problem on one group: all the rows that have weight."""
        weights = check_weights(sample_weight, X.shape[0])
        order, only = np.flatnonzero(weights), np.zeros(1, dtype=np.intp)
        group_start = np.array([0, len(order)], dtype=np.intp)
        sides = Sides(np.arange(2), np.zeros(1, np.int32), np.array([side], np.int8), 1)
        problems = Problems(order, group_start, sides, weights[order][None], only, target[order])
        return Setup(X, weights, self._constrain(problems), only, np.zeros(1), float(self.tol))

    def _check_state(self) -> None:
        if len(self.intercept_) != 1:
            raise ValueError("it needs one intercept")
        super()._check_state()
