"""`SVR`, and what it shares with the other kernel regressors."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Tags

from .._base.scores import Regressor
from .._checks.data import check_targets
from .._checks.fields import Field
from .._checks.parameters import POSITIVE
from .._checks.stack import user_stacklevel
from .._checks.targets import check_target_columns
from .._kernel.expansion import Accuracy
from .._solvers.problems import BOTH_SIDES, Problems
from .._solvers.scale import typical_size
from .._solvers.smo import DEFAULT_CACHE_SIZE
from .._typing import Data, Floats, Matrix
from .docs import documented
from .single import SingleMachine
from .steps import Setup

# Columns of y whose units are within a factor of 2 to this power are solved together, to the
# smallest of their tolerances.
_SCALE_BITS = 3


def _standard_deviation(values: Floats, weights: Floats) -> float:
    """The weighted standard deviation of values that are not all zero, safe from overflow."""
    size = np.abs(values).max()
    shares, scaled = weights / weights.sum(), values / size
    scaled -= (shares * scaled).sum()
    return float(size * math.sqrt((shares * scaled * scaled).sum()))


def _unit_and_span(targets: Floats, weights: Floats) -> tuple[float, float]:
    """The factor of `tol` for one column of targets, and its range without the outliers."""
    middle, unit = len(targets) // 2, 1.0
    offsets = targets / 2 - np.partition(targets, middle)[middle] / 2  # halves cannot overflow
    if size := typical_size(offsets):
        unit = min(_standard_deviation(targets, weights), 2 * size, 1.0) or 1.0
    usual = targets[np.abs(offsets) <= size]
    return unit, float(usual.max()) - float(usual.min())


class KernelRegressor(Regressor, SingleMachine):
    """Base of `SVR`, `NuSVR` and `SequentialSVR`."""

    # The solver stops at a gap of tol * _unit. `_unit` is the least of 1, the targets' standard
    # deviation, and the `typical_size` of their distances from the median. If it is missing, as in
    # an imported model, it counts as 1. With several targets it is the least of their units.
    _stored: ClassVar[Mapping[str, Field]] = {"_unit": Field(POSITIVE, optional=True)}
    _unit: float | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self._takes_columns
        return tags

    def _formulate(self, X: Matrix, y: Data, sample_weight: Data) -> Setup:
        check = check_target_columns if self._takes_columns else check_targets
        setup = self._on_all_rows(X, check(y, X.shape[0]), sample_weight, BOTH_SIDES)
        problems = setup.problems
        assert problems.target is not None
        weights = setup.sample_weight[problems.order]
        units, spans = zip(
            *(_unit_and_span(each, weights) for each in np.atleast_2d(problems.target)), strict=True
        )
        if flat := [
            column for column, span in enumerate(spans) if 0 < span <= 2 * problems.epsilon
        ]:
            where = f" in column {flat[0]} of y" if len(spans) > 1 else ""
            warnings.warn(
                f"epsilon={problems.epsilon:g} puts every target{where} within the tube, outliers "
                f"aside, since they span only {spans[flat[0]]:.3g}, so the model is nearly "
                "constant. Lower epsilon, or scale y.",
                stacklevel=user_stacklevel(),
            )
        self._unit = min(units)
        if max(units) >= 2**_SCALE_BITS * self._unit:
            steps = (np.log2(units) - np.log2(self._unit)) // _SCALE_BITS
            looseness = 2.0 ** np.minimum(_SCALE_BITS * steps, 1000)
            problems = replace(problems, looseness=looseness)
        return replace(setup, problems=problems, tol=setup.tol * self._unit)

    def _float32_accuracy(self) -> Accuracy:
        return Accuracy(float(self.tol), self._unit or 1.0, signs=False)

    def predict(self, X: Data) -> Floats:
        """The regression function at each sample, with a column per target if there are several."""
        scores = self._machine_scores(X, exact=False)
        return scores[:, 0] if scores.shape[1] == 1 else scores


@documented
class SVR(KernelRegressor):
    """Support vector regression: a replacement for `sklearn.svm.SVR`.

    Parameters
    ----------
    {C}
    {epsilon}
    quantile : float, default=0.5
        The quantile q of y to estimate. A target above the tube costs 2 q times its distance, and
        one below it 2 (1 - q) times. With ``epsilon=0``, about a share q lie below the fit.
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

    _takes_columns = True
    C: float
    epsilon: float
    quantile: float = 0.5

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
        quantile: float = 0.5,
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
        q, factors = float(self.quantile), None
        if q != 0.5:
            factors = np.tile([2 * (1 - q), 2 * q], (len(problems.sides), 1))
        bounds = problems.costs(self.C)
        return replace(problems, bounds=bounds, epsilon=float(self.epsilon), bound_factors=factors)

    @classmethod
    def _migrate(cls, state: dict[str, Any], version: int) -> None:
        super()._migrate(state, version)
        state.setdefault("quantile", 0.5)
