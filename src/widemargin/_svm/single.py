"""Kernel machines with one sub-problem: the regressors and the one-class machine."""

import math
import warnings
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from sklearn.base import RegressorMixin

from .._base.sides import Sides
from .._checks.data import check_targets, check_weights
from .._checks.fields import Field
from .._checks.parameters import POSITIVE
from .._kernel.expansion import Accuracy
from .._solvers.problems import BOTH_SIDES, Problems, Solution
from .._solvers.spread import typical_size
from .._typing import Data, Floats, Matrix
from .machine import KernelMachine
from .task import Task


class SingleMachine(KernelMachine):
    """Base of the regressors and `OneClassSVM`."""

    def _constrain(self, problems: Problems) -> Problems:
        """The subclass's problem, from one whose bounds are the plain weights."""
        raise NotImplementedError

    def _task(self, X: Matrix, target: Floats, sample_weight: Data, side: int) -> Task:
        weights = check_weights(sample_weight, X.shape[0])
        order, only = np.flatnonzero(weights), np.zeros(1, dtype=np.intp)
        group_start = np.array([0, len(order)], dtype=np.intp)
        sides = Sides(np.arange(2), np.zeros(1, np.int32), np.array([side], np.int8), 1)
        problems = Problems(order, group_start, sides, weights[order][None], only, target[order])
        return Task(X, weights, self._constrain(problems), only, np.zeros(1))

    def _adopt(self, task: Task, solution: Solution) -> None:
        super()._adopt(task, solution)
        self.n_iter_ = int(solution.n_iter[0])

    def _check_state(self) -> None:
        if len(self.intercept_) != 1:
            raise ValueError("it needs one intercept")
        super()._check_state()


def _standard_deviation(values: Floats, weights: Floats) -> float:
    """Of values that are not all equal. They are scaled first, so that no square leaves float64."""
    size = np.abs(values).max()
    shares, scaled = weights / weights.sum(), values / size
    scaled -= (shares * scaled).sum()
    return float(size * math.sqrt((shares * scaled * scaled).sum()))


class KernelRegressor(RegressorMixin, SingleMachine):
    """Base of `SVR`, `NuSVR` and `SequentialSVR`."""

    # `tol` is relative to this: the targets' standard deviation, or their `typical_size` around the
    # median if that is less, and at most 1. A model without it has an absolute `tol`.
    _stored: ClassVar[Mapping[str, Field]] = {"_unit": Field(POSITIVE, optional=True)}
    _unit: float | None = None

    def _formulate(self, X: Matrix, y: Data, sample_weight: Data) -> Task:
        task = self._task(X, check_targets(y, X.shape[0]), sample_weight, BOTH_SIDES)
        targets, epsilon, self._unit = task.problems.target, task.problems.epsilon, 1.0
        assert targets is not None
        middle = len(targets) // 2
        offsets = targets / 2 - np.partition(targets, middle)[middle] / 2  # halves cannot overflow
        if spread := typical_size(offsets):
            deviation = _standard_deviation(targets, task.sample_weight[task.problems.order])
            self._unit = min(deviation, 2 * spread, 1.0) or 1.0
        usual = targets[np.abs(offsets) <= spread]
        low, high = float(usual.min()), float(usual.max())
        if 0 < high - low <= 2 * epsilon:
            warnings.warn(
                f"epsilon={epsilon:g} puts every target within the tube, outliers aside, since they "
                f"span only {high - low:.3g}, so the model is nearly constant. Lower epsilon, or "
                "scale y.",
                stacklevel=5,
            )
        return task

    def _tolerance(self, task: Task) -> float:
        return float(self.tol) * (self._unit or 1.0)

    def _float32_accuracy(self) -> Accuracy:
        return Accuracy(float(self.tol), self._unit or 1.0, signs=False)

    def predict(self, X: Data) -> Floats:
        """The regression function at each sample."""
        return self._machine_scores(X, exact=False)[:, 0]
