"""The sequential machines of Vijayakumar and Wu (1999), whose bias is part of the kernel."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._core.kernel import Survey
from .._solvers.problems import Formulation, Problems
from .._solvers.smo import DEFAULT_CACHE_SIZE
from .docs import documented
from .machine import KernelMachine
from .svc import KernelClassifier
from .svr import KernelRegressor


class _Sequential(KernelMachine):
    _rate_limit: float  # the rate must be below this / max(k(x, x) + bias_scale**2)
    C: float
    bias_scale: float
    learning_rate: float | str

    def _constrain(self, problems: Problems) -> Problems:
        return replace(
            problems,
            bounds=problems.costs(self.C),
            epsilon=float(getattr(self, "epsilon", 0.0)),
            formulation=Formulation.BIAS_IN_KERNEL,
            bias_scale=float(self.bias_scale),
        )

    def _learning_rate(self, survey: Survey) -> float:
        if isinstance(self.learning_rate, str):
            return 0.0
        largest = self._fitted_kernel().diagonal(survey.norms).max() + float(self.bias_scale) ** 2
        bound = self._rate_limit / largest if largest > 0 else float("inf")
        if not 0 < self.learning_rate < bound:
            raise ValueError(
                f"learning_rate must lie in (0, {bound:.6g}) for these data, which is "
                f"{self._rate_limit:g} / max(k(x, x) + bias_scale**2); got {self.learning_rate}."
            )
        return float(self.learning_rate)


@documented
class SequentialSVC(_Sequential, KernelClassifier):
    """Vijayakumar and Wu's sequential support vector classifier.

    Parameters
    ----------
    {C}
    {sequential}
    {common}
    {classifier}

    Attributes
    ----------
    {attributes}
    {classifier_attributes}

    Examples
    --------
    >>> from widemargin import SequentialSVC
    >>> X, y = [[0, 0], [0, 1], [3, 3], [3, 4]], ["a", "a", "b", "b"]
    >>> model = SequentialSVC(learning_rate=0.5).fit(X, y)
    >>> model.predict([[1, 0], [3, 2]]).tolist()
    ['a', 'b']
    """

    _rate_limit = 2.0

    def __init__(
        self,
        *,
        C: float = 1.0,
        bias_scale: float = 1.0,
        learning_rate: float | str = "auto",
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


@documented
class SequentialSVR(_Sequential, KernelRegressor):
    """Vijayakumar and Wu's sequential support vector regression.

    Parameters
    ----------
    {C}
    {epsilon}
    {sequential}
    {common}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from widemargin import SequentialSVR
    >>> model = SequentialSVR(C=10, epsilon=0.01).fit([[0], [1], [2], [3]], [0.0, 1.0, 2.0, 3.0])
    >>> model.predict([[1], [2]]).round(1).tolist()
    [1.0, 2.0]
    """

    _rate_limit = 1.0  # half the classifier's, since a step moves both alpha and alpha*

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
        bias_scale: float = 1.0,
        learning_rate: float | str = "auto",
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
