"""What `ReducedSVC` and `ReducedSVR` share: the steps of a fit, what they store, and scoring."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier
from sklearn.utils import Tags, check_random_state

from .._base.config import thread_count
from .._base.estimator import Estimator, fit_method
from .._base.limits import Control, Outcome, warn_if_unconverged
from .._base.paths import Fitted, Training, is_limited, working_copy
from .._checks.blocks import block_rows, in_checked_blocks
from .._checks.data import check_features
from .._checks.fields import Field
from .._checks.foreign import check_foreign_features, device_namespace, like, require_finite_rows
from .._checks.parameters import POSITIVE, RULES, integer, one_of
from .._checks.sparse import compressed_rows
from .._kernel.basis import basis_vectors
from .._kernel.expansion import EXACT, Accuracy, Expansion, Machines
from .._kernel.kernels import (
    KERNEL_FIELD,
    NON_NEGATIVE_KERNELS,
    SEMIDEFINITE_KERNELS,
    Kernel,
    numeric_gamma,
)
from .._passes.driver import Minimum, minimise
from .._passes.loss import Query, SquaredLoss
from .._passes.sources import Source, open_source
from .._passes.survey import measure_rows
from .._passes.tiny_targets import in_given_units, raise_targets
from .._typing import Array, Data, Floats, Matrix
from .basis import choose_basis
from .columns import KernelColumns
from .space import Span, require_memory, span_of
from .stored import with_stored_values

# What float64 may hide of the gap is ignored below this, whatever `tol` is.
_NEGLIGIBLE_GAP = 1e-6
_TIME_ADVICE = "Raise max_time, or lower n_basis"


class Setup(NamedTuple):
    """All that a fit needs which does not depend on C or epsilon."""

    source: Source
    span: Span


def _doubt(found: Minimum, hidden: Floats, span: Span, tol: float) -> None:
    """Withdraw the certificates that a partial factor or the limits of float64 make worthless."""
    if span.is_cut_short:
        found.gap[:], found.outcome[:] = 1, Outcome.MAX_TIME
    doubtful = hidden > max(tol, _NEGLIGIBLE_GAP)
    found.gap[doubtful] = np.minimum(found.gap + hidden, 1)[doubtful]
    found.outcome[doubtful & (found.outcome == Outcome.CONVERGED)] = Outcome.STALLED


class ReducedMachine(Estimator):
    """Base of `ReducedSVC` and `ReducedSVR`."""

    _rules = RULES | {"C": POSITIVE, "kernel": one_of(*SEMIDEFINITE_KERNELS), "n_basis": integer(1)}
    _derived: ClassVar[tuple[str, ...]] = ("_expansion", "_columns", "_coef")
    _stored: ClassVar[Mapping[str, Field]] = {
        "n_features_in_": Field(integer(1)),
        "basis_": Field("finite", ("basis", "n_features_in_"), sparse=True, copied=True),
        "dual_coef_": Field("finite", ("machines", "basis"), copied=True),
        "intercept_": Field("finite", ("machines",)),
        "kkt_violation_": Field("float", ("machines",)),
        "objective_": Field("float", ("machines",)),
        "n_iter_": Field(integer(0)),
        "_kernel": KERNEL_FIELD,
    }

    C: float
    n_basis: int
    kernel: str
    degree: int
    gamma: float | str
    coef0: float
    tol: float
    n_jobs: int | None
    random_state: Any
    n_features_in_: int
    basis_: Matrix
    dual_coef_: Floats
    intercept_: Floats
    _kernel: tuple[Any, ...]  # the fields of a `Kernel`

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.positive_only = self.kernel in NON_NEGATIVE_KERNELS
        return tags

    @fit_method
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            It may be memory-mapped, or an array of the array API that lies on a GPU.
        y : array-like of shape (n_samples,) or (n_samples, n_machines)
            Several columns are the indicators of labels, or several regression targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies each row's loss.
        """
        with Control.of(self) as control:
            self._train(self._prepare(X, y, sample_weight, control), control)
        return self

    def _loss(self, source: Source) -> SquaredLoss:
        """The loss of the parameters. A classifier also sets its classes."""
        raise NotImplementedError

    def _prepare(self, X: Data, y: Data, sample_weight: Data, control: Control) -> Setup:
        """Check the input, set the kernel and the basis, and factor the basis's kernel matrix."""
        kernel = Kernel(self.kernel, 1.0, int(self.degree), float(self.coef0))
        if not kernel.is_semidefinite:
            raise ValueError(
                f"{type(self).__name__} needs a positive semi-definite kernel, which {self.kernel} "
                f"with coef0={self.coef0} is not."
            )
        source = open_source(
            self, X, y, sample_weight, has_labels=is_classifier(self), n_threads=control.n_threads
        )
        self._loss(source)  # to raise any error in the class weights before the work begins
        require_memory(min(int(self.n_basis), source.n_weighted))
        moments = measure_rows(source.rows)
        gamma = numeric_gamma(self.gamma, kernel.name, self.n_features_in_, moments)
        kernel = kernel._replace(gamma=gamma)
        seed = int(check_random_state(self.random_state).randint(2**31))
        basis = choose_basis(source, self.n_features_in_, int(self.n_basis), seed, control)
        vectors = basis.vectors
        if sp.issparse(vectors) != basis.is_input_sparse:
            vectors = vectors.toarray() if sp.issparse(vectors) else compressed_rows(vectors)
        self._stop_watching()
        self.basis_, self._kernel = vectors, tuple(kernel)
        return Setup(*with_stored_values(source, span_of(basis, kernel, source, control), control))

    def _train(self, setup: Setup, control: Control, start: Floats | None = None) -> Minimum:
        """Solve the machines, from the points of an earlier solution if any, and adopt them."""
        (source, span), loss = setup, self._loss(setup.source)
        source.require_costs(loss)
        if start is None:
            start = np.pad(source.constants(loss)[:, None], ((0, 0), (span.space.size, 0)))
        loss, start = raise_targets(source, loss, start)
        found = minimise(source.rows, span.space, loss, start, control)
        coef = span.space.coefficients(found.points[:, :-1])
        _doubt(found, span.hidden_gaps(coef, found, loss, source), span, control.tol)
        found = in_given_units(found, loss)
        dual_coef = np.zeros((len(start), self.basis_.shape[0]))
        dual_coef[:, span.kept] = (
            coef if loss.exponents is None else np.ldexp(coef, loss.exponents[:, None])
        )
        self.dual_coef_, self.intercept_ = dual_coef, found.points[:, -1].copy()
        self.kkt_violation_, self.objective_ = found.gap, found.objective
        self.n_iter_, self.fit_status_ = int(found.n_steps.max()), int(found.outcome.any())
        self._rebuild()
        self._finish(setup, loss, found, control)
        self._mark_ready()
        warn_if_unconverged(self, found.outcome, found.gap, control.tol, _TIME_ADVICE)
        return found

    def _finish(self, setup: Setup, loss: SquaredLoss, found: Minimum, control: Control) -> None:
        """Set any attributes that need the fitted machines."""

    def _check_state(self) -> None:
        if self._kernel[0] not in SEMIDEFINITE_KERNELS or not self.dual_coef_.size:
            raise ValueError("its kernel or its basis does not suit a reduced machine")
        super()._check_state()

    def _rebuild(self) -> None:
        """Prepare to score with the vectors that any machine uses."""
        used = np.flatnonzero(self.dual_coef_.any(axis=0))
        used = used if len(used) else np.arange(1)
        self._coef = np.ascontiguousarray(self.dual_coef_[:, used])
        self._columns = KernelColumns(Kernel(*self._kernel), basis_vectors(self.basis_, used))
        machines = Machines.of_dense(self._coef, self.intercept_)
        self._expansion = Expansion(self._columns.kernel, self._columns.vectors, machines)

    def _map_scores(
        self,
        X: Data,
        finish: Callable[[Floats], Array],
        accuracy: Accuracy = EXACT,
        of_float32: Accuracy | None = None,
    ) -> Array:
        """Validate `X`, and apply `finish` to its (n_samples, n_machines) scores, in blocks.

        The scores have this `accuracy`, or for float32 queries `of_float32` if that is given. For
        an array on a device, an answer that consists of numbers is put on that device.
        """
        self._check_fitted()
        if device_namespace(X) is not None:
            answers = finish(self._device_scores(X))
            return like(answers, X) if answers.dtype.kind in "biuf" else answers
        X, n_threads = check_features(self, X, reset=False, sparse=True), thread_count(self.n_jobs)
        accuracy = of_float32 if of_float32 and X.dtype == np.float32 else accuracy

        def answer(block: Matrix) -> Array:
            return finish(self._expansion.scores(block, n_threads, accuracy))

        return in_checked_blocks(answer, X, block_rows(len(self.intercept_), n_threads))

    def _device_scores(self, X: Data) -> Floats:
        X = check_foreign_features(self, X, reset=False)
        require_finite_rows(X)
        query = Query(
            SquaredLoss(1.0, None), np.arange(len(self._coef)), self._coef, self.intercept_
        )
        return self._columns.scores(X, np.arange(X.shape[0]), query, 1)

    # The search's protocol, `FitsPaths`.

    def _path_parameters(self) -> tuple[str, ...]:
        names = ("epsilon", "C") if hasattr(self, "epsilon") else ("C",)
        return () if is_limited(self) else names

    def _path_position(self) -> tuple[float, ...]:
        return -getattr(self, "epsilon", 0), self.C

    @classmethod
    def _fit_path(cls, models: Sequence[Self], fold: Training) -> Iterator[Fitted]:
        """Choose and factor the basis once, and start each model from the last one's solution."""
        first, start = working_copy(models[0], fold.n_threads()), None
        control = Control.of(first)
        setup = first._prepare(fold.X, fold.y, fold.sample_weight, control)
        for wanted in models:
            changes = {name: getattr(wanted, name) for name in first._path_parameters()}
            model = working_copy(first, fold.n_threads(), **changes)
            points = model._train(setup, control, start).points
            start = points if points[:, :-1].any() else None
            yield Fitted(model)
