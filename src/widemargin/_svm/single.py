"""Kernel machines that have no classes: the regressors and the one-class machine."""

from typing import Self

import numpy as np

from .._base.estimator import fit_method
from .._base.limits import Control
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
            The targets. `SVR` also takes (n_samples, n_targets). `OneClassSVM` ignores it.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of k equals k copies of the row.
        """
        with Control.of(self) as control:
            setup = prepare(self, X, y, sample_weight)
            solution = self._train(setup, make_solver(self, setup, control), control)
        adopt(self, setup, solution)
        return self

    def _on_all_rows(self, X: Matrix, target: Floats, sample_weight: Data, side: int) -> Setup:
        """A problem for `target`, or for each of its columns."""
        weights = check_weights(sample_weight, X.shape[0])
        problems = self._constrain(Problems.on_one_group(weights, target.T, side))
        n = len(problems.sides)
        return Setup(X, weights, problems, np.arange(n), np.zeros(n), float(self.tol))

    def _check_state(self) -> None:
        if len(self.intercept_) != 1 and not (self._takes_columns and len(self.intercept_)):
            raise ValueError("it needs one intercept")
        super()._check_state()
