"""`ReducedSVC`."""

from typing import Any

import numpy as np

from .._base.calibration import N_FOLDS, wants_probabilities
from .._base.columns import ColumnClassifier
from .._base.limits import Control
from .._kernel.expansion import EXACT, Accuracy
from .._passes.calibration import calibrate
from .._passes.driver import Minimum
from .._passes.loss import SquaredLoss
from .._passes.sources import Source
from .._typing import Array, Data, Floats
from .docs import documented
from .machine import ReducedMachine, Setup

# Scores of which only the signs must be right.
_SIGNS = Accuracy(tol=1.0)


@documented
class ReducedSVC(ReducedMachine, ColumnClassifier):
    """A kernel classifier on a fixed number of basis vectors, for millions of rows.

    With the kernel matrix K of the basis z_1 .. z_m, each machine
    ``f(x) = sum_j a_j k(z_j, x) + b`` minimises::

        a'Ka / 2 + C sum_i w_i max(1 - y_i f(x_i), 0)^2

    Its time is linear in the rows, and its size does not depend on them. Two classes have one
    machine. Otherwise there is one for each class against the rest, or for each label.

    Parameters
    ----------
    {common}
    class_weight : dict or "balanced", default=None
        A factor for the weights of each class. For a multi-label y, the classes are the values 0
        and 1 of each label.
    probability : bool, default=False
        Whether to calibrate `predict_proba`. `predict` is unchanged.

    Attributes
    ----------
    {attributes}
    classes_, class_weight_ : ndarray of shape (n_classes,)
    probA_, probB_ : ndarray of shape (n_machines,)
        Only with `probability`: a machine's class has the probability ``1 / (1 + exp(A f + B))``.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from widemargin import ReducedSVC
    >>> X, y = make_moons(5000, noise=0.2, random_state=0)
    >>> model = ReducedSVC(n_basis=30, random_state=0).fit(X, y)
    >>> model.basis_.shape, model.score(X, y) > 0.96
    ((30, 2), True)
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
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
        class_weight: Any = None,
        probability: bool = False,
    ) -> None:
        self._keep(locals())

    def _loss(self, source: Source) -> SquaredLoss:
        factors = self._weigh_columns(source.classes, source.totals, source.weight)
        return source.hinge(float(self.C), factors, weighs_rows=True)

    def _train(self, setup: Setup, control: Control, start: Floats | None = None) -> Minimum:
        n_machines = len(setup.source.constants(self._loss(setup.source)))
        control.n_planned = n_machines * (1 + N_FOLDS * wants_probabilities(self))
        return super()._train(setup, control, start)

    def _finish(self, setup: Setup, loss: SquaredLoss, found: Minimum, control: Control) -> None:
        if wants_probabilities(self):
            self.probA_, self.probB_ = calibrate(
                setup.source, setup.span.space, loss, found, control
            )

    def decision_function(self, X: Data) -> Floats:
        """Scores of shape (n_samples, n_classes), or (n_samples,) for two classes.

        With two classes a positive score stands for ``classes_[1]``.
        """
        self._check_fitted()
        if len(self.intercept_) > 1:
            return super().decision_function(X)
        return self._map_scores(X, np.ravel, of_float32=Accuracy(float(self.tol)))

    def predict(self, X: Data) -> Array:
        """The class with the highest score, or a multi-label model's indicator matrix."""
        self._check_fitted()
        by_signs = len(self.intercept_) == 1 or self._is_multilabel
        return self._map_scores(X, self._labels_of, _SIGNS if by_signs else EXACT)
