"""`SVR`, and what it shares with the other kernel regressors."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin

from .._base.limits import user_stacklevel
from .._checks.data import check_targets
from .._checks.fields import Field
from .._checks.parameters import POSITIVE
from .._kernel.expansion import Accuracy
from .._solvers.problems import BOTH_SIDES, Problems
from .._solvers.scale import typical_size
from .._solvers.smo import DEFAULT_CACHE_SIZE
from .._typing import Data, Floats, Matrix
from .docs import documented
from .single import SingleMachine
from .steps import Setup


def _standard_deviation(values: Floats, weights: Floats) -> float:
    """The weighted standard deviation of values that are not all zero, safe from overflow."""
    size = np.abs(values).max()
    shares, scaled = weights / weights.sum(), values / size
    scaled -= (shares * scaled).sum()
    return float(size * math.sqrt((shares * scaled * scaled).sum()))


class KernelRegressor(RegressorMixin, SingleMachine):
    """Base of `SVR`, `NuSVR` and `SequentialSVR`."""

    # The solver stops at a gap of tol * _unit. `_unit` is the least of 1, the targets' standard
    # deviation, and the `typical_size` of their distances from the median. If it is missing, as in
    # an imported model, it counts as 1.
    _stored: ClassVar[Mapping[str, Field]] = {"_unit": Field(POSITIVE, optional=True)}
    _unit: float | None = None

    def _formulate(self, X: Matrix, y: Data, sample_weight: Data) -> Setup:
        setup = self._one_problem(X, check_targets(y, X.shape[0]), sample_weight, BOTH_SIDES)
        targets, epsilon, self._unit = setup.problems.target, setup.problems.epsilon, 1.0
        assert targets is not None
        middle = len(targets) // 2
        offsets = targets / 2 - np.partition(targets, middle)[middle] / 2  # halves cannot overflow
        if size := typical_size(offsets):
            deviation = _standard_deviation(targets, setup.sample_weight[setup.problems.order])
            self._unit = min(deviation, 2 * size, 1.0) or 1.0
        usual = targets[np.abs(offsets) <= size]
        low, high = float(usual.min()), float(usual.max())
        if 0 < high - low <= 2 * epsilon:
            warnings.warn(
                f"epsilon={epsilon:g} puts every target within the tube, outliers aside, since "
                f"they span only {high - low:.3g}, so the model is nearly constant. Lower epsilon, "
                "or scale y.",
                stacklevel=user_stacklevel(),
            )
        return replace(setup, tol=setup.tol * self._unit)

    def _float32_accuracy(self) -> Accuracy:
        return Accuracy(float(self.tol), self._unit or 1.0, signs=False)

    def predict(self, X: Data) -> Floats:
        """The regression function at each sample."""
        return self._machine_scores(X, exact=False)[:, 0]


@documented
class SVR(KernelRegressor):
    """Support vector regression: a replacement for `sklearn.svm.SVR`.

    Parameters
    ----------
    {C}
    {epsilon}
    {common}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from widemargin import SVR
    >>> model = SVR(C=10).fit([[0], [1], [2], [3]], [0.0, 1.0, 2.0, 3.0])
    >>> model.predict([[1.5]]).round(1).tolist()
    [1.5]
    """

    C: float
    epsilon: float

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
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
    ) -> None:
        self._keep(locals())

    def _constrain(self, problems: Problems) -> Problems:
        return replace(
            problems, bounds=float(self.C) * problems.bounds, epsilon=float(self.epsilon)
        )
