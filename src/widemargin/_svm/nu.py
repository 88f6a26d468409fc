"""The machines whose parameter nu bounds the shares of errors and of support vectors."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import OutlierMixin

from .._base.edits import follow_edits_in_place
from .._checks.fields import Field
from .._checks.parameters import POSITIVE, RULES
from .._solvers.problems import Formulation, Problems
from .._solvers.smo import DEFAULT_CACHE_SIZE
from .._typing import Data, Floats, Indices, Matrix
from .docs import documented
from .single import SingleMachine
from .steps import Setup
from .svc import KernelClassifier
from .svr import KernelRegressor

# A one-class model stores its intercept with both signs. An edit of either updates the other.
_NEGATION_OF = {"intercept_": "offset_", "offset_": "intercept_"}

# The relative slack in the test that nu is feasible, for rounding in the sums of the weights.
_ROUNDING = 1e-12


@documented
class NuSVC(KernelClassifier):
    """Nu-support vector classification: a replacement for `sklearn.svm.NuSVC`.

    Parameters
    ----------
    nu : float, default=0.5
        An upper bound on the share of margin errors, and a lower bound on that of support vectors.
    {common}
    {classifier}

    Attributes
    ----------
    {attributes}
    {classifier_attributes}

    Examples
    --------
    >>> from widemargin import NuSVC
    >>> X, y = [[0, 0], [0, 1], [3, 3], [3, 4]], ["a", "a", "b", "b"]
    >>> model = NuSVC().fit(X, y)
    >>> model.predict([[1, 0], [3, 2]]).tolist()
    ['a', 'b']
    """

    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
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
        positive, negative = problems.capacities()
        totals, lighter = float(self.nu) * (positive + negative) / 2, np.minimum(positive, negative)
        if (totals > lighter * (1 + _ROUNDING)).any():
            limits = 2 * lighter / (positive + negative)
            worst = int(limits.argmin())
            among = self.classes_[problems.sides.between(worst, worst + 1).groups].tolist()
            raise ValueError(
                f"The specified nu is infeasible: nu={self.nu}, but the sizes and weights of the "
                f"classes {among} allow at most {limits.min():.4g}."
            )
        return replace(
            problems,
            formulation=Formulation.NU_CLASSIFIER,
            totals=np.minimum(totals, lighter),
            target=np.zeros(len(problems.order)),
        )


@documented
class NuSVR(KernelRegressor):
    """Nu-support vector regression: a replacement for `sklearn.svm.NuSVR`.

    Parameters
    ----------
    nu : float, default=0.5
        An upper bound on the share of rows outside the tube, and a lower bound on that of support
        vectors.
    C : float, default=1.0
        The penalty on errors.
    {common}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from widemargin import NuSVR
    >>> model = NuSVR(C=10).fit([[0], [1], [2], [3]], [0.0, 1.0, 2.0, 3.0])
    >>> model.predict([[1.5]]).round(1).tolist()
    [1.5]
    """

    _rules = RULES | {"C": POSITIVE}
    nu: float
    C: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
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
    ) -> None:
        self._keep(locals())

    def _constrain(self, problems: Problems) -> Problems:
        bounds = problems.costs(self.C)
        return replace(
            problems,
            bounds=bounds,
            formulation=Formulation.NU_REGRESSOR,
            totals=float(self.nu) * bounds.sum(axis=1) / 2,
        )


@documented
class OneClassSVM(OutlierMixin, SingleMachine):
    """Outlier detection: a replacement for `sklearn.svm.OneClassSVM`.

    Parameters
    ----------
    nu : float, default=0.5
        An upper bound on the share of training rows that are outliers, and a lower bound on that of
        support vectors. The solver stops at a gap of ``nu * tol``, since scores shrink with nu.
    {common}

    Attributes
    ----------
    {attributes}
    offset_ : ndarray of shape (1,)
        ``decision_function = score_samples - offset_``.

    Examples
    --------
    >>> from widemargin import OneClassSVM
    >>> model = OneClassSVM(nu=0.2, gamma=0.1).fit([[0], [1], [2], [3], [4]])
    >>> model.predict([[2], [9]]).tolist()
    [1, -1]
    """

    _stored: ClassVar[Mapping[str, Field]] = {
        "intercept_": Field("finite", ("machines",), copied=True),
        "offset_": Field("finite", (1,), copied=True),
    }
    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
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

    def _formulate(self, X: Matrix, y: Data, sample_weight: Data) -> Setup:
        setup = self._on_all_rows(X, np.zeros(X.shape[0]), sample_weight, side=1)
        # The scores shrink with nu, and with weights that add up to less than 1.
        return replace(setup, tol=setup.tol * float(self.nu) * min(setup.sample_weight.sum(), 1.0))

    def _constrain(self, problems: Problems) -> Problems:
        return replace(
            problems,
            formulation=Formulation.ONE_CLASS,
            totals=float(self.nu) * problems.bounds.sum(axis=1),
        )

    def _before_edit(self, name: str) -> None:
        super()._before_edit(name)
        if name in _NEGATION_OF:
            follow_edits_in_place(self, [_NEGATION_OF[name]])

    def _follow_edit(self, name: str) -> None:
        super()._follow_edit(name)
        if name in _NEGATION_OF:
            self.__dict__[_NEGATION_OF[name]] = -self.__dict__[name]

    def decision_function(self, X: Data) -> Floats:
        """A score per sample, negative for outliers."""
        return self._machine_scores(X, exact=False)[:, 0]

    def score_samples(self, X: Data) -> Floats:
        """The score before `offset_` is subtracted."""
        return self.decision_function(X) - self._expansion.machines.intercept

    def predict(self, X: Data) -> Indices:
        """+1 for inliers, whose score is at least zero, and -1 for outliers."""
        return 2 * self._winners(X, 2) - 1
