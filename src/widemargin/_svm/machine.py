"""The base of the kernel machines: what they supply to a fit, what they store, and their scores.

A model has one or more machines, each a function ``f(x) = sum_i b_i k(x_i, x) + intercept``. They
share the support vectors x_i. The public attributes follow scikit-learn's layout, and prediction
uses an `Expansion` that is derived from them.
"""

import copy
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from .._base.config import thread_count
from .._base.estimator import Estimator
from .._base.limits import Control
from .._base.paths import Fitted, Training
from .._checks.blocks import block_rows
from .._checks.fields import Field
from .._checks.parameters import NON_NEGATIVE, Rule, integer
from .._checks.sparse import as_sparse, dense, is_very_wide
from .._checks.stack import user_stacklevel
from .._core.kernel import Survey
from .._kernel.expansion import EXACT, Accuracy, Expansion, Machines
from .._kernel.kernels import KERNEL_FIELD, NON_NEGATIVE_KERNELS, Kernel
from .._kernel.weights import UsedColumns, Weights, smaller_form, summed_weights
from .._solvers.choice import Solves
from .._solvers.problems import Problems, Solution
from .._typing import Array, Data, Floats, Indices, Matrix
from . import path
from .cancellation import harmful_error, split_edit
from .inputs import map_queries
from .products import KEPT_FIELDS
from .steps import Setup


def in_format_of(vectors: Matrix, coef: Floats) -> Matrix:
    """`coef` as scikit-learn holds `dual_coef_`: beside sparse vectors, CSR with stored zeros."""
    if not sp.issparse(vectors):
        return np.ascontiguousarray(coef)
    n_rows, n_columns = coef.shape
    indices, indptr = np.tile(np.arange(n_columns), n_rows), np.arange(n_rows + 1) * n_columns
    return as_sparse(sp.csr_array((coef.ravel(), indices, indptr), shape=coef.shape))


def _is_shape(value: Any) -> bool:
    return type(value) is tuple and len(value) > 0 and all(map(integer(0).accepts, value))


class KernelMachine(Estimator):
    """Base of the kernel machines: their fitted state, its checks and edits, and their scores.

    A subclass states its dual problems in `_formulate`, and its `fit` calls the functions of
    `steps.py` in turn.
    """

    _derived: ClassVar[tuple[str, ...]] = ("_expansion", "_unedited")
    _stored: ClassVar[Mapping[str, Field]] = {
        "intercept_": Field("finite", ("machines",)),
        "support_": Field("index", ("support",), copied=True),
        "n_support_": Field("index", (None,), copied=True),
        "dual_coef_": Field("finite", (None, "support"), sparse=True, copied=True),
        "support_vectors_": Field("finite", (None, None), sparse=True, copied=True),
        "kkt_violation_": Field("float", ("machines",)),
        "objective_": Field("float", ("machines",)),
        "shape_fit_": Field(Rule(_is_shape, "a shape")),
        "_dual_scale": Field("finite", ("machines",)),
        "_unfinished": Field("finite", ("machines", None), optional=True, sparse=True),
        "_time_allowed": Field(NON_NEGATIVE, optional=True),
        "_kept_keys": Field("int", (None,), optional=True),
        "_kept_groups": Field("index", (None,), optional=True),
        "_kept_products": Field("finite", (None,), optional=True),
        "_kept_missing": Field(NON_NEGATIVE, optional=True),
        "_kept_seal": Field(integer(0), optional=True),
        "_kernel": KERNEL_FIELD,
        "_training_data": Field(Rule(lambda value: True, "present")),
        "_weights": Field("finite", ("machines", "n_features_in_"), optional=True, sparse=True),
    }

    _takes_columns: ClassVar[bool] = False  # whether y may have several, each with its own machine

    kernel: Any
    degree: int
    gamma: float | str
    coef0: float
    shrinking: bool
    cache_size: float
    warm_start: bool
    tol: float
    max_time: float | None
    n_jobs: int | None
    n_features_in_: int
    shape_fit_: tuple[int, ...]
    support_: Array
    support_vectors_: Matrix
    dual_coef_: Matrix
    intercept_: Floats
    n_support_: Array
    _kernel: tuple[Any, ...]  # the fields of a `Kernel`
    _gamma: float
    _weights: Matrix | None  # a linear kernel's w, or None if far larger than the support vectors
    _unedited: dict[str, Any]
    # If `max_time` made the model that of a sample: the solver's own coefficients, with a column
    # per training row, from which a warm start resumes; and that `max_time`.
    _unfinished: Matrix | None = None
    _time_allowed: float | None = None
    # What a fit with `warm_start=True` keeps of its training rows: see `products.py`.
    _kept_keys: Array  # a hash of each row of `Problems.order`
    _kept_groups: Indices  # `Problems.group_start`
    _kept_products: Floats  # Kb, laid out as `Solution.coef`
    _kept_missing: float  # their `Solution.missing`
    _kept_seal: int
    _training_data: Data  # the samples that a callable kernel is called on; otherwise None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        tags.input_tags.positive_only = self.kernel in NON_NEGATIVE_KERNELS
        return tags

    def _formulate(self, X: Matrix, y: Data, sample_weight: Data) -> Setup:
        """Check the targets, and state the dual problems."""
        raise NotImplementedError

    def _constrain(self, problems: Problems) -> Problems:
        """Apply C or nu to problems whose bounds are the plain weights of the rows."""
        raise NotImplementedError

    def _train(self, setup: Setup, solver: Solves, control: Control) -> Solution:
        return solver.solve(setup.problems, control, setup.tol)

    def _learning_rate(self, survey: Survey) -> float:
        """The rate of the sequential machines' sweeps, or zero for the working-set solver."""
        return 0.0

    def _given_kernel(self) -> Kernel:
        """The kernel of the parameters, but for gamma. A callable's values count as precomputed."""
        name = "precomputed" if callable(self.kernel) else self.kernel
        return Kernel(name, degree=int(self.degree), coef0=float(self.coef0))

    def _fitted_kernel(self) -> Kernel:
        return Kernel(*self._kernel)

    def _set_fitted_state(
        self,
        support: Array,
        n_support: Array,
        vectors: Matrix,
        dual_coef: Floats,
        intercept: Floats,
        *,
        gap: Floats | None = None,
        objective: Floats | None = None,
        n_iter: Array | None = None,
        dual_scale: Floats | None = None,
        converged: bool = True,
    ) -> None:
        """Set the attributes that describe the machines, for a fit or for an imported model.

        The keyword arrays have an entry per machine. Their defaults are for a source that does not
        record them: NaN for the gap and the objective, and no iterations. A warm start begins from
        each machine's coefficients times its `dual_scale`. The caller sets any linear `_weights`.
        """
        self._stop_watching()
        for name in ("_unedited", "_unfinished", "_time_allowed", *KEPT_FIELDS):
            self.__dict__.pop(name, None)
        n_machines = len(intercept)
        self.support_, self.n_support_ = support.astype(np.int32), n_support.astype(np.int32)
        self.support_vectors_ = as_sparse(vectors) if sp.issparse(vectors) else vectors
        self.dual_coef_, self.intercept_ = in_format_of(vectors, dual_coef), intercept
        self.kkt_violation_ = np.full(n_machines, np.nan) if gap is None else gap
        self.objective_ = np.full(n_machines, np.nan) if objective is None else objective
        n_iter = np.zeros(n_machines, dtype=np.int32) if n_iter is None else n_iter
        is_array = n_machines > 1 or isinstance(self, ClassifierMixin)
        self.n_iter_: Any = n_iter if is_array else int(n_iter[0])
        self.fit_status_ = int(not converged)
        self._dual_scale = np.ones(n_machines) if dual_scale is None else dual_scale
        self._weights = None

    def _machines(self) -> Machines:
        """The nonzero coefficients of each machine. Here `dual_coef_` has a row per machine."""
        return Machines.of_dense(self._dense_dual_coef(), self.intercept_)

    def _dense_dual_coef(self) -> Floats:
        return dense(self.dual_coef_)

    def _build_expansion(self, machines: Machines) -> None:
        kernel = self._fitted_kernel()
        if self._weights is not None:
            self._expansion: Expansion = Weights(self._weights, self.intercept_)
        elif kernel.is_linear and is_very_wide(self.support_vectors_):
            self._expansion = UsedColumns(self.support_vectors_, machines)
        elif kernel.is_precomputed:
            width = np.empty((0, self.shape_fit_[0]))
            self._expansion = Expansion(kernel, width, machines, self.support_.astype(np.intp))
        else:
            self._expansion = Expansion(kernel, self.support_vectors_, machines)

    def _dual_coef_rows(self) -> int:
        """The number of rows of `dual_coef_`."""
        return len(self.intercept_)

    def _check_state(self) -> None:
        kernel, n_support = self._fitted_kernel(), len(self.support_)
        called = self._training_data is not None
        if self.dual_coef_.shape[0] != self._dual_coef_rows():
            raise ValueError("dual_coef_ has the wrong number of rows")
        if sum(self.n_support_.tolist()) != n_support:
            raise ValueError("n_support_ does not add up to the number of support vectors")
        if (called and not kernel.is_precomputed) or (
            self._weights is not None and not kernel.is_linear
        ):
            raise ValueError("its fields belong to different kernels")
        if called and not callable(self.kernel):
            raise ValueError("it keeps samples for a callable kernel, but has none")
        if not kernel.is_precomputed:
            if self.support_vectors_.shape != (n_support, self.n_features_in_):
                raise ValueError("support_vectors_ has the wrong shape")
        elif self.support_.max(initial=0) >= self.shape_fit_[0] or (
            not called and self.n_features_in_ != self.shape_fit_[0]
        ):
            raise ValueError("support_ does not suit the size of the kernel matrix")

    # An edit of a linear model is applied to its `_weights` as a difference: see `cancellation.py`.
    # For that, `_unedited` keeps the weights, and copies of `dual_coef_` and `n_support_` from
    # before the user could change them. `n_support_` decides which machine a one-vs-one coefficient
    # belongs to.

    def _before_edit(self, name: str) -> None:
        if name in ("dual_coef_", "n_support_"):
            kept = self.__dict__.get("_unedited", {"_weights": self.__dict__.get("_weights")})
            if kept["_weights"] is not None and name not in kept:
                self._unedited = kept | {name: copy.deepcopy(self.__dict__.get(name))}

    def _follow_edit(self, name: str) -> None:
        if name == "support_vectors_" and (
            self.__dict__.get("_weights") is not None or "_unedited" in self.__dict__
        ):
            self._unedited = {"_weights": None}  # the old vectors are too large to keep
        if name in ("dual_coef_", "support_vectors_", "n_support_"):
            self._weights = None

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if "_inconsistent" in state and "_unedited" in self.__dict__:  # an edit is half done
            state["_unedited"] = self._unedited
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_inconsistent" in state and "_unedited" in state:
            self._unedited = state["_unedited"]

    def _rebuild(self) -> None:
        machines = self._machines()
        if self._weights is None and (unedited := self.__dict__.get("_unedited")):
            self._weights = self._edited_weights(machines, unedited)
            del self._unedited
            for name in unedited:  # the user may still hold these arrays
                self._before_edit(name)
        self._build_expansion(machines)

    def _edited_weights(self, machines: Machines, unedited: dict[str, Any]) -> Matrix | None:
        """The weights after an edit, or None if the model must sum over its support vectors."""
        state, vectors = self.__dict__, self.support_vectors_
        weights, terms = None, machines.matrix(vectors.shape[0])
        copied = unedited.keys() - {"_weights"}
        if copied and all(np.shape(unedited[name]) == np.shape(state[name]) for name in copied):
            old = object.__new__(type(self))
            old.__dict__.update({n: v for n, v in state.items() if n != "_watch"} | unedited)
            factors, terms = split_edit(old._machines().matrix(vectors.shape[0]), terms)
            change = Machines.of_csr(terms, machines.intercept)
            weights = smaller_form(factors @ old._weights + summed_weights(change, vectors))
        if error := harmful_error(terms, vectors, weights, self.intercept_, float(self.tol)):
            warnings.warn(
                f"The scores of this edited {type(self).__name__} may be off by {error:.1g}: the "
                "terms of dual_coef_ @ support_vectors_ cancel. Centre and scale the features, and "
                "fit it again before editing it.",
                RuntimeWarning,
                stacklevel=user_stacklevel(),
            )
        return weights

    def _float32_accuracy(self) -> Accuracy:
        """How far the scores of float32 queries may be from the exact ones."""
        return Accuracy(float(self.tol))

    @property
    def coef_(self) -> Matrix:
        """The weights of each machine, (n_machines, n_features). Only for a linear kernel."""
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        self._check_fitted()
        if self._weights is None:
            coef = summed_weights(self._machines(), self.support_vectors_)
        else:
            coef = self._weights.copy() if sp.issparse(self._weights) else self._weights.view()
        coef = as_sparse(sp.csr_array(coef)) if sp.issparse(self.support_vectors_) else coef
        (coef.data if sp.issparse(coef) else coef).flags.writeable = False
        return coef

    def _machine_scores(self, X: Data, exact: bool = True) -> Floats:
        """Each machine's score for each sample, of shape (n_samples, n_machines).

        Unless `exact`, float32 queries may be scored in float32, to `_float32_accuracy`.
        """
        self._check_fitted()
        n_threads = thread_count(self.n_jobs)

        def score(block: Matrix) -> Floats:
            rough = not exact and block.dtype == np.float32
            accuracy = self._float32_accuracy() if rough else EXACT
            return self._expansion.scores(block, n_threads, accuracy)

        return map_queries(self, X, score)

    def _map_scores(self, X: Data, finish: Callable[[Floats], Array]) -> Array:
        """``finish(self._machine_scores(X))``, in blocks of rows, so few scores exist at once."""
        n_threads = thread_count(self.n_jobs)
        most_rows = block_rows(len(self.intercept_), n_threads)
        return map_queries(
            self, X, lambda block: finish(self._expansion.scores(block, n_threads)), most_rows
        )

    def _winners(self, X: Data, n_classes: int) -> Indices:
        """The number of the class that wins each sample's one-vs-one vote."""
        self._check_fitted()
        n_threads = thread_count(self.n_jobs)
        return map_queries(
            self, X, lambda block: self._expansion.winners(block, n_classes, n_threads)
        )

    # The search's protocols, `FitsPaths` and `SharesFolds`.

    def _path_parameters(self) -> tuple[str, ...]:
        return tuple(name for name in ("epsilon", "nu", "C") if hasattr(self, name))

    def _path_position(self) -> tuple[float, ...]:
        """Falling epsilon, then rising nu, then rising C: from the cheapest fit to the dearest."""
        return -getattr(self, "epsilon", 0), getattr(self, "nu", 0), getattr(self, "C", 0)

    @classmethod
    def _fit_path(cls, models: Sequence[Self], fold: Training) -> Iterator[Fitted]:
        return path.fit_path(models, fold)

    def _can_share_folds(self, X: Data) -> bool:
        return path.SharedKernel.suits(self, X)

    def _share_folds(self, X: Data, y: Data, sample_weight: Data) -> path.SharedKernel:
        return path.SharedKernel(X, y, sample_weight)
