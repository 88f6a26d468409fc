"""The machines with a penalty C: `SVC` and `SVR`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._solvers.problems import Problems
from .._solvers.smo import DEFAULT_CACHE_SIZE
from .classifier import KernelClassifier
from .docs import documented
from .single import KernelRegressor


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
        return replace(problems, bounds=float(self.C) * problems.bounds)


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
