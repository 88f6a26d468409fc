"""The twin bounded SVM, linear or with a kernel.

The kernel form is a reduced SVM: it picks some training rows as a basis, replaces each sample by
its kernel values against them, and fits linear planes to those.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp

from .._base.classes import Targets
from .._base.edits import watch_array
from .._base.limits import Control, Outcome, cancellable
from .._base.pool import ThreadPool
from .._base.sides import Sides
from .._checks.data import check_features
from .._checks.fields import Field
from .._checks.matrices import require_finite
from .._checks.parameters import either, integer, one_of
from .._checks.sparse import compressed_rows
from .._core.runtime import CANCELLED, note_route
from .._kernel.basis import basis_vectors, draw_rows
from .._kernel.expansion import Expansion, Machines
from .._kernel.kernels import (
    KERNEL_FIELD,
    NON_NEGATIVE_KERNELS,
    SEMIDEFINITE_KERNELS,
    Kernel,
    resolve_gamma,
    survey_rows,
)
from .._kernel.matrix import kernel_matrix
from .._kernel.weights import smaller_form
from .._solvers.newton import Fit, hessian_size
from .._solvers.problems import Problems
from .._typing import Array, Data, Floats, Indices, Matrix
from .base import TwinClassifier, hinge_part

# The default size of the basis. A plane's cost grows with its cube, and is 0.1 s at this size.
_BASIS_ROWS = 1000
# A one-vs-one machine uses only the basis rows of its two classes, so the default grows with the
# number of classes. The limit keeps the model small: it has a weight per basis row and plane.
_BASIS_ROWS_PER_CLASS = 150
_MOST_BASIS_ROWS = 4000
# Sparse rows are refused if a plane's dense matrices would take more than this.
_MOST_PLANE_BYTES = 8e9
# Machines that are trained at once may together hold this many bytes of kernel values.
_BYTES_IN_FLIGHT = 1 << 29
# A machine whose Hessian takes fewer multiply-adds spends most of its time in Python, with the GIL.
_LEAST_WORK_FOR_A_THREAD = 5e6

# The basis rows that a kernel machine uses, and its fit for each C.
Machine = tuple[Indices, list[Fit]]


def _check_plane_size(rows: Matrix, n_rows: int) -> None:
    """Refuse sparse rows if a plane on `n_rows` of them needs too large dense matrices."""
    size = hessian_size(rows, n_rows)
    if (n_bytes := 8 * size * (n_rows + 8 * size)) > _MOST_PLANE_BYTES:
        raise ValueError(
            f"A linear TwinSVC on {n_rows} sparse rows works on dense matrices of order {size}, "
            f"which would take {n_bytes / 1e6:,.0f} MB. Use a kernel, or SVC(kernel='linear')."
        )


def _ranges(starts: Indices, chosen: Array) -> Indices:
    """``range(starts[g], starts[g + 1])`` for each chosen g, concatenated."""
    parts = [np.arange(starts[group], starts[group + 1]) for group in chosen]
    return np.concatenate(parts) if parts else starts[:0]


def _not_begun(problems: Problems, C: Any, like: Fit) -> Fit:
    """The result for planes that `max_time` left no time for: w, b and the multipliers are 0.

    Every hinge term, and the gradient of the dual, is then 1. `like` gives the arrays' types.
    """
    hinges, n_planes = hinge_part(problems), len(problems.sides)
    totals = hinges.capacities()[1].reshape(-1, 2)
    has_rows = totals.ravel() > 0
    return Fit(
        coef=np.zeros(hinges.offsets()[-1]),
        scores=like.scores,
        intercept=np.zeros(n_planes),
        margin=np.zeros(n_planes),
        n_iter=np.zeros(n_planes, like.n_iter.dtype),
        flat=np.zeros(n_planes, bool),
        weights=np.empty(0),
        gap=has_rows.astype(np.float64),
        objective=(np.where(totals > 0, np.asarray(C, np.float64), 0) * totals).ravel(),
        outcome=(has_rows * Outcome.MAX_TIME).astype(like.outcome.dtype),
    )


def _side_by_side(
    train: Callable[[int, Control], Machine],
    n_machines: int,
    shape: tuple[int, int],
    control: Control,
) -> list[Machine]:
    """Train machines whose kernel values have at most this shape, several at once if that pays.

    Once `max_time` has passed no further machine is begun, so the list may be short.
    """
    n_rows, width = shape
    n_wanted = min(control.n_threads, n_machines, _BYTES_IN_FLIGHT // (8 * n_rows * width + 1))
    if n_wanted < 2 or n_rows * width**2 < _LEAST_WORK_FOR_A_THREAD:
        n_wanted = 0
    timely = takewhile(lambda m: m == 0 or control.seconds_left() > 0, range(n_machines))
    found: dict[int, Machine] = {}
    with ThreadPool[tuple[int, Machine]](n_wanted) as pool, ExitStack() as stack:
        if not pool:
            return [train(machine, control) for machine in timely]
        note_route("twin/machines side by side")
        # The threads stop if this one fails, unless a search's own event is there to stop them.
        cancelled = CANCELLED.event
        if cancelled is None:
            cancelled = threading.Event()
            stack.callback(cancelled.set)
        each = replace(control.silent(), n_threads=-(-control.n_threads // len(pool)))

        def on_thread(machine: int) -> tuple[int, Machine]:
            with cancellable(cancelled):
                return machine, train(machine, each.silent())

        control.expect(2 * n_machines)
        for machine in timely:
            pool.submit(partial(on_thread, machine))
            found.update(pool.collect(len(pool) - 1))
            control.progress(2 * len(found), 0.0)
        found.update(pool.collect(0))
        control.progress(2 * len(found), 0.0)
    return [found[machine] for machine in range(len(found))]


class TwinSVC(TwinClassifier):
    """Twin support vector classifier, linear or with a kernel.

    Each class gets a plane ``f(x) = w.x + b`` that passes near its own samples and keeps the
    others on one side, by minimising::

        1/2 sum_own f(x)^2 + C sum_other max(1 + f(x), 0) + ridge/2 (|w|^2 + b^2)

    A sample belongs to the class of the nearer plane. If the classes overlap so much that a large
    C gives both planes w = 0, the fit warns, and the class with more weight is always predicted.
    Input may be sparse.

    Parameters
    ----------
    C : float or pair of floats, default=1.0
        The cost of the other class's samples. A pair gives one value per plane, in the order of
        `classes_`; with more classes, for the sides that `code_` marks -1 and +1.
    ridge : float or pair of floats, default=1.0
        The penalty on the weights and the intercept.
    kernel : str, default="linear"
        Any kernel of `SVC` that has a name, except "sigmoid". With a nonlinear one, x stands
        for its kernel values against the basis rows.
    degree, gamma, coef0
        The kernel's parameters, as in `SVC`.
    n_basis : int or "auto", default="auto"
        The most training rows to use as the kernel's basis, over all classes. They are sampled with
        a fixed seed, equally from each class and at least one from each. "auto" is 1000, or for
        one-vs-one 150 per class if that is more, up to 4000. A fit needs about
        ``32 * n_samples * n_basis`` bytes.
    normalize_distance : bool, default=False
        Whether to divide ``|f(x)|`` by the length of w, as the papers do.
    multi_class : {"ovo", "ovr", "tree"}, default="ovo"
        How three or more classes become two-class machines.
    class_weight : dict or "balanced", default=None
        Multiplies the sample weights of each class.
    tol : float, default=1e-3
        The largest projected gradient of each plane's dual at which to stop.
    max_iter : int, default=-1
        The most Newton steps per plane; -1 for no limit.
    max_time : float, default=None
        The most seconds for the fit. With a nonlinear kernel, a two-class machine whose fit has
        not begun by then scores 0.
    n_jobs : int, default=None
        Threads; None uses every core. The result does not depend on it.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    coef_ : ndarray of shape (2, n_features)
        Row c is the plane of ``classes_[c]``. Only for the linear kernel. With more than two
        classes, this and the other per-plane arrays have an extra first axis, for the machines.
    intercept_ : ndarray of shape (2,)
    dual_coef_ : ndarray of shape (2, n_samples)
        Each sample's multiplier, from 0 to C times its weight; 0 in its own class's plane.
    basis_ : ndarray of shape (n_basis,)
        The basis rows' numbers in the training data. This and the next two exist only with
        a nonlinear kernel.
    basis_vectors_ : ndarray or sparse array of shape (n_basis, n_features)
    basis_coef_ : ndarray of shape (2, n_basis)
        ``f(x) = basis_coef_ @ k(basis_vectors_, x) + intercept_``.
    kkt_violation_, objective_, n_iter_ : ndarray of shape (2,)
        Each plane's largest projected gradient, objective above, and Newton steps.
    classes_, code_, class_weight_, n_features_in_, feature_names_in_
        As in `SVC`.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from widemargin import TwinSVC
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = TwinSVC().fit(X, y)
    >>> model.coef_.shape, model.score(X, y) > 0.95
    ((2, 30), True)
    """

    _rules = TwinClassifier._rules | {
        "kernel": one_of(*SEMIDEFINITE_KERNELS),
        "n_basis": either(one_of("auto"), integer(1)),
    }
    _stored: ClassVar[dict[str, Field]] = {
        "n_features_in_": Field(integer(1)),
        "coef_": Field("finite", (..., "n_features_in_"), optional=True, copied=True),
        "_sparse_coef": Field("finite", (None, None), optional=True, sparse=True),
        "basis_": Field("index", ("basis",), optional=True),
        "basis_vectors_": Field(
            "finite", ("basis", "n_features_in_"), optional=True, sparse=True, copied=True
        ),
        "basis_coef_": Field("finite", (..., "basis"), optional=True, copied=True),
        "_kernel": KERNEL_FIELD._replace(optional=True),
    }
    _defers_norms = True  # with a kernel they take the basis's whole kernel matrix

    def __init__(
        self,
        *,
        C: float | tuple[float, float] = 1.0,
        ridge: float | tuple[float, float] = 1.0,
        kernel: str = "linear",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        n_basis: int | str = "auto",
        normalize_distance: bool = False,
        multi_class: str = "ovo",
        class_weight: Any = None,
        tol: float = 1e-3,
        max_iter: int = -1,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def _features(self, X: Data, *, reset: bool) -> Matrix:
        rows = check_features(self, X, reset=reset, sparse=True)
        if reset:
            require_finite(rows)
            for name in TwinSVC._stored.keys() - {"n_features_in_"}:  # left by an earlier fit
                self.__dict__.pop(name, None)
        return rows

    def _basis_size(self) -> int:
        if not isinstance(self.n_basis, str):
            return int(self.n_basis)
        by_class = _BASIS_ROWS_PER_CLASS * len(self.classes_) if self._scheme == "ovo" else 0
        return min(max(_BASIS_ROWS, by_class), _MOST_BASIS_ROWS)

    def _kernel_values(self, rows: Matrix, basis: Matrix, n_jobs: int | None) -> Floats:
        name, gamma, degree, coef0 = self._kernel
        return kernel_matrix(
            rows.astype(np.float64, copy=False),
            basis,
            kernel=name,
            gamma=gamma,
            degree=degree,
            coef0=coef0,
            n_jobs=n_jobs,
        )

    def _train(
        self,
        rows: Matrix,
        problems: Problems,
        targets: Targets,
        Cs: Sequence[Any],
        control: Control,
    ) -> list[Fit]:
        if self.kernel == "linear":
            if sp.issparse(rows):
                _check_plane_size(rows, problems.largest())
            return self._solve_planes(rows, problems, Cs, control)
        weights = targets.sample_weight[problems.order]
        survey = survey_rows(rows, self.kernel, control.n_threads, problems.order, weights)
        gamma = resolve_gamma(self.gamma, self.kernel, survey)
        self._kernel = (self.kernel, gamma, int(self.degree), float(self.coef0))
        basis = draw_rows(problems.group_start, self._basis_size(), np.random.default_rng(0))
        self.basis_ = problems.order[basis]
        self.basis_vectors_ = basis_vectors(rows, self.basis_)
        control.n_planned = len(problems.sides)
        class_basis = basis.searchsorted(problems.group_start)
        train = partial(self._train_kernel_machine, rows, problems, basis, class_basis, Cs)
        width = (
            min(len(basis), 2 * int(np.diff(class_basis).max()))
            if self._scheme == "ovo"
            else len(basis)
        )
        machines = _side_by_side(train, len(self._code), (problems.largest(), width), control)
        columns = np.concatenate([np.tile(columns, 2) for columns, _ in machines])
        counts = np.zeros(len(self._code), dtype=np.intp)
        counts[: len(machines)] = [len(columns) for columns, _ in machines]
        start = np.append(0, counts.repeat(2).cumsum())
        if len(machines) < len(self._code):
            late = problems.between(2 * len(machines), len(problems.sides))
            machines.append((columns[:0], [_not_begun(late, C, machines[0][1][0]) for C in Cs]))
        shape = len(problems.sides), len(basis)
        fits = [Fit.joined(fits) for fits in zip(*(fits for _, fits in machines), strict=True)]
        return [
            replace(fit, weights=sp.csr_array((fit.weights, columns, start), shape)) for fit in fits
        ]

    def _train_kernel_machine(
        self,
        rows: Matrix,
        problems: Problems,
        basis: Indices,
        class_basis: Indices,
        Cs: Sequence[Any],
        machine: int,
        control: Control,
    ) -> Machine:
        """Fit one machine's two planes, on the samples and the basis rows of its own classes.

        `basis` holds positions in `problems.order`, and `class_basis` says where each class starts
        in it. Returns the indices into `basis` that the machine uses, and a fit for each C. A fit's
        weights are those of plane 0 on these basis rows, followed by those of plane 1.
        """
        planes = problems.sides.between(2 * machine, 2 * machine + 2)
        classes = planes.groups[: planes.start[1]]
        seen, columns = _ranges(problems.group_start, classes), _ranges(class_basis, classes)
        # A basis row of weight k must act as k copies of it. They would share a coefficient c
        # equally, for a penalty of c^2 / k, and scaling the column by sqrt(k) gives that penalty.
        scales = np.sqrt(problems.bounds[0, basis[columns]])
        features = np.empty((0, 0))
        if len(classes):
            vectors = self.basis_vectors_[columns]
            own = vectors if len(columns) == len(seen) else rows[problems.order[seen]]
            features = self._kernel_values(own, vectors, control.n_threads)
            features *= scales
        sizes = problems.group_start[classes + 1] - problems.group_start[classes]
        renumbered = np.tile(np.arange(len(classes), dtype=np.int32), 2)
        own_rows = Problems(
            np.arange(len(seen)),
            np.append(0, sizes.cumsum()),
            Sides(planes.start, renumbered, planes.signs, len(classes)),
            problems.bounds[0, seen][None],
            problems.bound_set[:2],
        )
        fits = self._solve_planes(features, own_rows, Cs, control)
        return columns, [replace(fit, weights=(fit.weights * scales).ravel()) for fit in fits]

    def _weights_name(self) -> str:
        """The public attribute of the weights. `_sparse_coef` replaces it if most are zero."""
        return "basis_coef_" if self.__dict__.get("_kernel") else "coef_"

    def _store_weights(self, fit: Fit) -> None:
        weights = smaller_form(fit.weights.copy())
        if sp.issparse(weights):
            self._sparse_coef = weights
        else:
            setattr(self, self._weights_name(), weights.reshape(*self._plane_shape(), -1))

    def __getattr__(self, name: str) -> Any:
        """Build the dense weights of planes that are stored sparse, when a user reads them.

        They are kept until the next prediction, which adopts them if they have been edited.
        """
        state = self.__dict__
        if "_sparse_coef" in state and name == self._weights_name():
            weights = state[name] = self._sparse_coef.toarray().reshape(*self._plane_shape(), -1)
            if "_watch" in state:
                watch_array(self, name)
            return weights
        return object.__getattribute__(self, name)

    def _drop_temporaries(self) -> None:
        if "_sparse_coef" in self.__dict__:
            self.__dict__.pop(self._weights_name(), None)

    def _follow_edit(self, name: str) -> None:
        super()._follow_edit(name)
        if name == self._weights_name():
            self.__dict__.pop("_sparse_coef", None)

    def _weights(self) -> Matrix:
        return self.__dict__.get("_sparse_coef", self.__dict__.get(self._weights_name()))

    def _squared_norms(self) -> Floats:
        weights = self._weights().reshape(self.intercept_.size, -1)
        if self._weights_name() == "coef_":
            sparse = sp.issparse(weights)
            return weights.power(2).sum(axis=1) if sparse else np.vecdot(weights, weights)
        gram = self._kernel_values(self.basis_vectors_, self.basis_vectors_, self.n_jobs)
        if not sp.issparse(weights):
            return np.vecdot(weights @ gram, weights)
        squares = np.zeros(weights.shape[0])
        for plane in np.flatnonzero(np.diff(weights.indptr)):
            terms = slice(*weights.indptr[plane : plane + 2])
            coef, columns = weights.data[terms], weights.indices[terms]
            squares[plane] = coef @ gram[columns[:, None], columns] @ coef
        return squares

    def _check_state(self) -> None:
        weights, width = self._weights(), self.n_features_in_
        if self._weights_name() == "basis_coef_":
            if self._kernel[0] not in SEMIDEFINITE_KERNELS or Kernel(*self._kernel).is_linear:
                raise ValueError("its kernel does not suit its basis")
            width = self.basis_vectors_.shape[0]
        if weights is None:
            raise ValueError(f"{self._weights_name()} is missing")
        if sp.issparse(weights) and weights.shape != (self.intercept_.size, width):
            raise ValueError("its weights do not match its planes")
        super()._check_state()

    def _make_scorer(self, weights: Matrix, intercepts: Floats) -> Expansion:
        if self._weights_name() == "coef_":
            return super()._make_scorer(weights, intercepts)
        if sp.issparse(weights):
            machines = Machines.of_csr(compressed_rows(weights), intercepts)
        else:
            machines = Machines.of_dense(weights, intercepts)
        return Expansion(Kernel(*self._kernel), self.basis_vectors_, machines)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.positive_only = self.kernel in NON_NEGATIVE_KERNELS
        return tags
