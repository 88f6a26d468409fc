"""A fitted kernel machine: the state that it stores, and scoring with it."""

import copy
import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from sklearn import get_config

from .._base.classes import block_rows
from .._base.config import thread_count
from .._base.estimator import Estimator
from .._checks.fields import Field
from .._checks.parameters import FINITE, KERNEL_NAMES, NON_NEGATIVE, RULES, Rule, integer
from .._checks.sparse import is_very_wide
from .._kernel.expansion import EXACT, Accuracy, Expansion, Machines
from .._kernel.kernels import Kernel
from .._kernel.weights import UsedColumns, Weights, smaller_form, summed_weights
from .._typing import Array, Data, Floats, Indices, Matrix
from .inputs import map_queries

_EPS = np.finfo(np.float64).eps
# The typical size of a machine's scores is measured at about this many support vectors.
_N_SAMPLED_VECTORS = 32


def sparse_type() -> Any:
    """The CSR type that scikit-learn is configured to return."""
    return sp.csr_array if get_config().get("sparse_interface") == "sparray" else sp.csr_matrix


def as_sparse(matrix: Matrix) -> Matrix:
    """A CSR matrix as the `sparse_type`."""
    return sparse_type()((matrix.data, matrix.indices, matrix.indptr), shape=matrix.shape)


def dense(matrix: Matrix) -> Array:
    return matrix.toarray() if sp.issparse(matrix) else matrix


def sampled_rows(vectors: Matrix) -> Matrix:
    """A few evenly spaced support vectors, to stand for typical queries."""
    return vectors[:: vectors.shape[0] // _N_SAMPLED_VECTORS + 1]


def product_bounds(vectors: Matrix) -> tuple[Floats, Floats]:
    """The largest ``|x_ij|`` in each column j, and a bound on ``|x_i| . |x|`` for each row i.

    The bound holds for every query x whose features are within those largest values.
    """
    sizes = abs(sp.csr_array(vectors) if sp.issparse(vectors) else vectors)
    largest = dense(sizes.max(axis=0)).ravel()
    return largest, sizes @ largest


def _split_edit(old: Matrix, new: Matrix) -> tuple[Matrix, Matrix]:
    """A diagonal F and a sparse D with ``new = F @ old + D``, for CSR rows of coefficients.

    Each factor is 1, or the change in the row's first coefficient, whichever leaves less in D.
    What differs only by the rounding of the product with that factor is left out of D.
    """

    def remainder(factors: Floats) -> Matrix:
        rest = new - sp.diags_array(factors) @ old
        return sp.csr_array(rest.multiply(abs(rest) > 4 * _EPS * abs(new)))

    ones, ratios = np.ones(old.shape[0]), np.ones(old.shape[0])
    if len(rows := np.flatnonzero(np.diff(old.indptr))):
        ratios[rows] = new[rows, old.indices[old.indptr[rows]]] / old.data[old.indptr[rows]]
    scaled, plain = (abs(remainder(factors)).sum(axis=1) for factors in (ratios, ones))
    factors = np.where(scaled < plain, ratios, ones)
    return sp.diags_array(factors, format="csr"), remainder(factors)


def _is_shape(value: Any) -> bool:
    return type(value) is tuple and len(value) > 0 and all(map(integer(0).accepts, value))


def _is_kernel(value: Any) -> bool:
    name, gamma, degree, coef0 = value
    return (
        name in (*KERNEL_NAMES, "precomputed")
        and NON_NEGATIVE.accepts(gamma)
        and RULES["degree"].accepts(degree)
        and FINITE.accepts(coef0)
    )


class KernelModel(Estimator):
    """Base of the kernel machines, once they are fitted."""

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
        "_kernel": Field(Rule(_is_kernel, "a kernel's name, gamma, degree and coef0")),
        "_training_data": Field(Rule(lambda value: True, "present")),
        "_weights": Field("finite", ("machines", "n_features_in_"), optional=True, sparse=True),
    }

    kernel: Any
    tol: float
    n_jobs: int | None
    n_features_in_: int
    shape_fit_: tuple[int, ...]
    support_: Array
    support_vectors_: Matrix
    dual_coef_: Matrix
    intercept_: Floats
    n_support_: Array
    _kernel: tuple[str, float, int, float]  # the fields of a `Kernel`
    _weights: Matrix | None  # of a linear kernel, unless they would dwarf the support vectors
    _unedited: dict[str, Any]
    _training_data: Data  # for a callable kernel, and otherwise None

    def _machines(self) -> Machines:
        """The terms of `dual_coef_`, a row per machine."""
        dual_coef = self._dense_dual_coef()
        support, machine = np.nonzero(dual_coef.T)
        return Machines.from_terms(machine, support, dual_coef[machine, support], self.intercept_)

    def _dense_dual_coef(self) -> Floats:
        return dense(self.dual_coef_)

    def _build_expansion(self, machines: Machines) -> None:
        kernel = Kernel(*self._kernel)
        self.__dict__.pop("_unedited", None)
        if self._weights is not None:
            self._expansion: Expansion = Weights(self._weights, self.intercept_)
        elif kernel.name == "linear" and is_very_wide(self.support_vectors_):
            self._expansion = UsedColumns(self.support_vectors_, machines)
        elif kernel.name == "precomputed":
            width = np.empty((0, self.shape_fit_[0]))
            self._expansion = Expansion(kernel, width, machines, self.support_.astype(np.intp))
        else:
            self._expansion = Expansion(kernel, self.support_vectors_, machines)

    def _dual_coef_rows(self) -> int:
        return len(self.intercept_)

    def _check_state(self) -> None:
        name, n_support = self._kernel[0], len(self.support_)
        called = self._training_data is not None
        if self.dual_coef_.shape[0] != self._dual_coef_rows():
            raise ValueError("dual_coef_ has the wrong number of rows")
        if sum(self.n_support_.tolist()) != n_support:
            raise ValueError("n_support_ does not add up to the number of support vectors")
        if (called and name != "precomputed") or (self._weights is not None and name != "linear"):
            raise ValueError("its fields belong to different kernels")
        if called and not callable(self.kernel):
            raise ValueError("it keeps samples for a callable kernel, but has none")
        if name != "precomputed":
            if self.support_vectors_.shape != (n_support, self.n_features_in_):
                raise ValueError("support_vectors_ has the wrong shape")
        elif self.support_.max(initial=0) >= self.shape_fit_[0] or (
            not called and self.n_features_in_ != self.shape_fit_[0]
        ):
            raise ValueError("support_ does not suit the size of the kernel matrix")

    # A linear model's `_weights` come from the solver. They can be far more accurate than the sum
    # ``dual_coef_ @ support_vectors_``, whose terms cancel on features with a large offset. So an
    # edit is applied to them as a difference. For that, `_unedited` keeps the weights, and a copy
    # of each of `dual_coef_` and `n_support_` from before the user could change it.

    def _before_edit(self, name: str) -> None:
        if name in ("dual_coef_", "n_support_"):
            kept = self.__dict__.get("_unedited", {"_weights": self.__dict__.get("_weights")})
            if kept["_weights"] is not None and name not in kept:
                self._unedited = kept | {name: copy.deepcopy(self.__dict__.get(name))}

    def _follow_edit(self, name: str) -> None:
        if name == "support_vectors_" and (
            self.__dict__.get("_weights") is not None or "_unedited" in self.__dict__
        ):
            self._unedited = {"_weights": None}  # no difference can be taken
        if name in ("dual_coef_", "support_vectors_", "n_support_"):
            self._weights = None

    def _rebuild(self) -> None:
        machines, unedited = self._machines(), self.__dict__.get("_unedited", {})
        if unedited:
            self._weights = self._edited_weights(machines, unedited)
        self._build_expansion(machines)
        for name in unedited:  # the user may still hold these arrays
            self._before_edit(name)

    def _edited_weights(self, machines: Machines, unedited: dict[str, Any]) -> Matrix | None:
        """The weights after an edit, or None if only the sum over the support vectors is left."""
        state, vectors = self.__dict__, self.support_vectors_
        weights, terms = unedited["_weights"], machines.matrix(vectors.shape[0])
        if weights is not None and all(
            np.shape(old) == np.shape(state[name])
            for name, old in unedited.items()
            if name != "_weights"
        ):
            old = object.__new__(type(self))
            old.__dict__.update({n: v for n, v in state.items() if n != "_watch"} | unedited)
            factors, terms = _split_edit(old._machines().matrix(vectors.shape[0]), terms)
            change = Machines(terms.indptr, terms.indices, terms.data, machines.intercept)
            weights = smaller_form(factors @ weights + summed_weights(change, vectors))
        else:
            weights = None
        if terms.nnz:
            self._warn_if_sum_cancels(terms, weights)
        return weights

    def _warn_if_sum_cancels(self, terms: Matrix, weights: Matrix | None) -> None:
        """Warn if rounding in ``terms @ support_vectors_`` may move scores by more than `tol`."""
        vectors = self.support_vectors_
        errors = _EPS * (abs(terms) @ product_bounds(vectors)[1])
        if errors.max() <= self.tol:
            return
        queries = sampled_rows(vectors).T
        sums = dense(terms @ (vectors @ queries) if weights is None else weights @ queries)
        scores = np.median(abs(sums + self.intercept_[:, None]), axis=1)
        if (errors > self.tol * np.maximum(scores, 1)).any():
            warnings.warn(
                f"The scores of this edited {type(self).__name__} may be off by "
                f"{errors.max():.1g}: the terms of dual_coef_ @ support_vectors_ cancel. Centre "
                "and scale the features, and fit it again before editing it.",
                RuntimeWarning,
                stacklevel=2,
            )

    def _float32_accuracy(self) -> Accuracy:
        """What the scores of float32 queries must meet."""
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
        """(n_samples, n_machines). Unless `exact`, float32 queries are scored to `tol` only."""
        self._check_fitted()
        n_threads = thread_count(self.n_jobs)

        def score(block: Matrix) -> Floats:
            rough = not exact and block.dtype == np.float32
            accuracy = self._float32_accuracy() if rough else EXACT
            return self._expansion.scores(block, n_threads, accuracy)

        return map_queries(self, X, score)

    def _map_scores(self, X: Data, finish: Callable[[Floats], Array]) -> Array:
        """``finish(self._machine_scores(X))``, a block of rows at a time."""
        n_threads = thread_count(self.n_jobs)
        most_rows = block_rows(len(self.intercept_), n_threads)
        return map_queries(
            self, X, lambda block: finish(self._expansion.scores(block, n_threads)), most_rows
        )

    def _winners(self, X: Data, n_classes: int) -> Indices:
        """The class that wins each sample's one-vs-one vote."""
        self._check_fitted()
        n_threads = thread_count(self.n_jobs)
        return map_queries(
            self, X, lambda block: self._expansion.winners(block, n_classes, n_threads)
        )
