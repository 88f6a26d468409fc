"""`ReducedSVR`."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Tags

from .._base.limits import Control
from .._base.scores import Regressor
from .._checks.fields import Field
from .._checks.parameters import POSITIVE
from .._kernel.expansion import Accuracy
from .._passes.driver import Minimum
from .._passes.loss import SquaredLoss
from .._passes.sources import Source
from .._typing import Data, Floats
from .docs import documented
from .machine import ReducedMachine, Setup


@documented
class ReducedSVR(Regressor, ReducedMachine):
    """Kernel regression on a fixed number of basis vectors, for millions of rows.

    With the kernel matrix K of the basis z_1 .. z_m, the machine
    ``f(x) = sum_j a_j k(z_j, x) + b`` minimises::

        a'Ka / 2 + C sum_i w_i max(|y_i - f(x_i)| - epsilon, 0)^2

    With the default epsilon of 0, that is kernel ridge regression with an intercept and
    ``alpha = 1 / (2 C)``. A y of several columns gets a machine for each.

    Parameters
    ----------
    epsilon : float, default=0.0
        Half the width of the tube within which errors cost nothing.
    {common}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from widemargin import ReducedSVR
    >>> X = np.linspace(0, 6, 5000)[:, None]
    >>> model = ReducedSVR(n_basis=10, random_state=0).fit(X, np.sin(X[:, 0]))
    >>> model.predict([[np.pi / 2]]).round(1).tolist()
    [1.0]
    """

    # Float32 queries are scored to tol * max(_unit, |score|). `_unit` is the median distance of the
    # basis vectors' scores from their median, for the machine where that is least, and at most 1.
    _stored: ClassVar[Mapping[str, Field]] = {"_unit": Field(POSITIVE)}

    epsilon: float

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.0,
        n_basis: int = 2000,
        kernel: str = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        max_iter: int = -1,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        random_state: Any = None,
    ) -> None:
        self._keep(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _loss(self, source: Source) -> SquaredLoss:
        return SquaredLoss(float(self.C), float(self.epsilon))

    def _finish(self, setup: Setup, loss: SquaredLoss, found: Minimum, control: Control) -> None:
        scores = self._expansion.scores(self._columns.vectors, control.n_threads)
        spread = np.median(np.abs(scores - np.median(scores, axis=0)), axis=0).min()
        self._unit = float(np.clip(spread, np.finfo(float).tiny, 1))

    def predict(self, X: Data) -> Floats:
        """The regression function at each sample, with a column per target if there are several."""
        self._check_fitted()
        accuracy = Accuracy(float(self.tol), self._unit, signs=False)
        return self._map_scores(
            X, np.ravel if len(self.intercept_) == 1 else np.asarray, of_float32=accuracy
        )
