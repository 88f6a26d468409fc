"""`LinearSVR`."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags

from .._base.estimator import fit_method
from .._base.limits import Control
from .._base.scores import Regressor
from .._checks.data import check_features, check_weights
from .._checks.foreign import is_dask
from .._checks.parameters import Rule, one_of
from .._checks.targets import check_target_columns
from .._solvers.lockstep import LinearProblems, Objective, Planes
from .._typing import Array, Data, Floats
from .chunks import fit_chunks
from .docs import documented
from .model import LinearModel


@documented
class LinearSVR(Regressor, LinearModel):
    """Linear support vector regression: a replacement for `sklearn.svm.LinearSVR`.

    Parameters
    ----------
    epsilon : float, default=0.0
        Errors up to this size cost nothing.
    loss : {{"epsilon_insensitive", "squared_epsilon_insensitive"}}, default="epsilon_insensitive"
    random_state : int or RandomState, default=None
        Ignored: the fit draws no random numbers.
    {common}

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,), or (n_targets, n_features) for a y of several columns
    {attributes}

    Examples
    --------
    >>> from widemargin import LinearSVR
    >>> model = LinearSVR(C=10).fit([[0], [1], [2], [3]], [0.0, 1.0, 2.0, 3.0])
    >>> model.predict([[1.5]]).round(1).tolist()
    [1.5]
    """

    _rules: ClassVar[Mapping[str, Rule]] = {
        **LinearModel._rules,
        "loss": one_of("epsilon_insensitive", "squared_epsilon_insensitive"),
    }

    epsilon: float
    loss: str

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: bool | str = "auto",
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = -1,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @fit_method
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            A Dask array needs the squared loss.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of k equals k copies of the row.
        """
        with Control.of(self) as control:
            if is_dask(X):
                fit_chunks(self, X, y, sample_weight, control)
                return self
            X = check_features(self, X, reset=True, sparse="unchecked")
            self._train(X, self._formulate(y, sample_weight, X.shape[0]).at(self.C), control)
        return self

    def _formulate(self, y: Data, sample_weight: Data, n_samples: int) -> LinearProblems:
        targets = check_target_columns(y, n_samples).reshape(n_samples, -1)
        is_squared = self.loss == "squared_epsilon_insensitive"
        objective = Objective(is_squared, self._bias(), epsilon=float(self.epsilon))
        costs = np.ones((targets.shape[1], 2))
        return LinearProblems(objective, check_weights(sample_weight, n_samples), costs, targets)

    def _adopt(self, planes: Planes, results: Array, tol: float) -> None:
        weights = planes.weights[:, 0] if len(results) == 1 else planes.weights
        super()._adopt(planes._replace(weights=weights), results, tol)

    def predict(self, X: Data) -> Floats:
        """The regression function at each sample, with a column per target if there are several."""
        return self._map_scores(X, lambda scores: scores[:, 0] if scores.shape[1] == 1 else scores)
