"""Distances to subspaces, and the classifier that picks the nearest class's subspace."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from .._base.classes import group_rows
from .._base.config import thread_count
from .._base.estimator import Estimator, fit_method
from .._base.paths import Fitted, Training, working_copy
from .._base.scores import Classifier
from .._checks.blocks import in_blocks
from .._checks.data import check_finite, check_labels, check_matrix
from .._checks.fields import Field
from .._checks.matrices import (
    MATRIX_RULES,
    check_batch,
    check_matrices,
    check_numbers,
    float_type,
    holds_matrices,
    require_finite,
    require_representable,
    stack_of,
)
from .._checks.parameters import check_parameters, integer
from .._core import svd
from .._core.runtime import NotFiniteError, note_route
from .._typing import Array, Data, Floats, Indices, Matrix

_DEFAULT_COMPONENTS = 10

# A basis B is accepted if each absolute row sum of B B' - I is at most this, apart from its rows of
# zeros. That is loose enough for bases computed in float32.
_ORTHONORMAL_TOLERANCE = 1e-3

# Sparse queries, and selected rows of dense ones, are copied in blocks of this many entries.
_BLOCK_ENTRIES = 1 << 22

# Sparse classes are made dense this many entries at a time, or one at a time if they are larger.
_SPARSE_FIT_ENTRIES = 1 << 18

# Screening finds labels in float32, and leaves to float64 the rows where rounding could matter.
# Below this many queries, converting the bases to float32 costs more than screening saves.
_FEWEST_SCREENED = 64

# From this many queries, first screen a sample of them to see whether screening will pay.
_FEWEST_SAMPLED = 4096

# Rounding rotates the span of k singular vectors by about 1e-16 s_1^2 / (s_k^2 - s_{k+1}^2). A
# search reuses the first k vectors of a larger basis only if s_k^2 - s_{k+1}^2 is at least this
# share of s_1^2. Otherwise they could differ from those of a fit with n_components=k.
_LEAST_SPECTRAL_GAP = 1e-8

# The core's arguments after the queries: (bases, basis_error, one_norm, n_threads).
_Settings: TypeAlias = tuple[Floats, float, bool, int]

# The parameters that may be changed between a fit and a prediction.
_QUERY_RULES = {name: MATRIX_RULES[name] for name in ("norm", "n_jobs")}


def _check_bases(bases: Floats, name: str, n_threads: int) -> float:
    """Refuse bases that are not orthonormal. Returns the largest absolute row sum of B B' - I."""
    errors = svd.basis_errors(bases, n_threads)
    if not errors.max() <= _ORTHONORMAL_TOLERANCE:
        check_finite(bases, name)
        raise ValueError(
            f"The rows of {name}[{errors.argmax()}] must be orthonormal or zero, but their dot "
            f"products are off by {errors.max():.2g}. numpy.linalg.qr gives an orthonormal basis."
        )
    return float(errors.max())


def _map_dense(function: Callable[[Array], Array], X: Matrix, rows: Indices | None = None) -> Array:
    """Apply `function` to all rows of X, or to the given ones, passing it only dense arrays."""
    if rows is None and isinstance(X, np.ndarray):
        return function(X)
    step = max(_BLOCK_ENTRIES // X.shape[1], _FEWEST_SCREENED)
    if sp.issparse(X):
        return in_blocks(lambda block: function(block.toarray()), X, step, rows)
    return in_blocks(function, X, step, rows)


def projection_distances(
    X: Data, bases: Data, *, norm: str = "l2", n_jobs: int | None = None
) -> Array:
    """The norm of ``x - B.T @ B @ x`` for each sample x and each basis B.

    The error of a distance is at most 1e-10 times the norm of its sample, even for a distance near
    zero, before any rounding to float32.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The samples. A stack of matrices, with or without channels, is flattened.
    bases : array-like of shape (n_subspaces, k, n_features)
        Each subspace's orthonormal rows. Rows of zeros pad a subspace of fewer dimensions.
    norm : {"l2", "l1"}, default="l2"
        The norm in which the residual is measured. The projection is orthogonal in both.
    n_jobs : int, optional
        The number of threads. The default is the cores that the process may use.

    Returns
    -------
    ndarray of shape (n_samples, n_subspaces)
        float32 if `X` is, and otherwise float64.

    Examples
    --------
    >>> from widemargin import projection_distances
    >>> x_axis, z_axis = [[1, 0, 0]], [[0, 0, 1]]
    >>> projection_distances([[3, 4, 0]], [x_axis, z_axis])
    array([[4., 5.]])
    """
    check_parameters("projection_distances", locals())
    if holds_matrices(X):
        stack = stack_of(check_batch(X))
        rows = stack.reshape(len(stack), -1)
    else:
        rows = check_matrix(X, sparse=True)
    bases = np.asarray(check_numbers(bases, "bases"), dtype=np.float64, order="C")
    if bases.ndim != 3 or bases.size == 0 or bases.shape[2] != rows.shape[1]:
        raise ValueError(
            f"bases must have shape (n_subspaces, k, {rows.shape[1]}), to match the features of X, "
            f"and must not be empty; got {bases.shape}."
        )
    n_threads = thread_count(n_jobs)
    settings = (bases, _check_bases(bases, "bases", n_threads), norm == "l1", n_threads)
    distances = _map_dense(lambda block: svd.projection_distances(block, *settings), rows)
    return require_representable(distances, float_type(X if sp.issparse(X) else rows))


def _is_worth_screening(X: Matrix, settings: _Settings) -> bool:
    """Whether float32 is likely to prove most labels, which it cannot if X has a large offset."""
    if not isinstance(X, np.ndarray) or len(X) < _FEWEST_SCREENED:
        return False
    if len(X) < _FEWEST_SAMPLED:
        return True
    sample = X[:: len(X) // _FEWEST_SCREENED][:_FEWEST_SCREENED]
    unproven = svd.screen_subspaces(sample, *settings) < 0
    return bool(np.count_nonzero(unproven) < len(sample) / 3)


def _runs_of_classes(sizes: Indices, widths: Indices, count: int) -> Iterator[slice]:
    """Group consecutive classes so that each group's dense copy has _SPARSE_FIT_ENTRIES at most.

    Class c adds ``sizes[c]`` rows of samples and `count` rows for its basis. A group has as many
    columns as the largest of its classes' `widths`. A class that is too large by itself is a group
    of its own.
    """
    first = height = widest = 0
    for label, (size, width) in enumerate(zip(sizes.tolist(), widths.tolist(), strict=True)):
        height, widest = height + size + count, max(widest, width)
        if label > first and height * widest > _SPARSE_FIT_ENTRIES:
            yield slice(first, label)
            first, height, widest = label, size + count, width
    yield slice(first, len(sizes))


def _fit_sparse(
    X: Matrix, class_start: Indices, count: int, dtype: type[np.floating], n_threads: int
) -> tuple[Floats, Floats]:
    """Fit each class on a dense copy of the columns that it uses. X's rows are grouped by class."""
    sizes = np.diff(class_start)
    n_classes, n_features = len(sizes), X.shape[1]
    # Renumber each class's used columns from zero, so that many classes fit in few columns.
    labels = np.repeat(np.arange(n_classes), np.diff(X.indptr[class_start]))
    used = np.zeros((n_classes, n_features), bool)
    used[labels, X.indices] = True
    places, widths = used.cumsum(axis=1, dtype=np.int32), np.count_nonzero(used, axis=1)
    packed = sp.csr_array((X.data.astype(dtype), places[labels, X.indices] - 1, X.indptr), X.shape)

    bases, values = np.zeros((n_classes, count, n_features)), np.zeros((n_classes, count))
    for run in _runs_of_classes(sizes, widths, count):
        bounds, width = class_start[run.start : run.stop + 1], max(widths[run].max(), 1)
        dense = packed[bounds[0] : bounds[-1], :width].toarray()
        found, values[run] = svd.fit_subspaces(
            dense, np.arange(len(dense)), bounds - bounds[0], count, n_threads
        )
        label, column = np.nonzero(used[run])
        bases[run][label, :, column] = found[label, :, places[run][label, column] - 1]
    return bases, values


def _can_cut(values: Floats, count: int | None) -> bool:
    """Whether every class has the spectral gap needed to reuse its first `count` vectors."""
    if count is None or count == values.shape[1]:
        return True
    # A class of rank `count` or less loses only rows of zeros.
    values = values[values[:, count] != 0]
    last, following = values[:, count - 1] / values[:, 0], values[:, count] / values[:, 0]
    return bool((last**2 - following**2 >= _LEAST_SPECTRAL_GAP).all())


class SubspaceClassifier(ClassNamePrefixFeaturesOutMixin, Classifier, TransformerMixin, Estimator):
    """Predict the class whose subspace lies nearest, each subspace coming from a truncated SVD.

    The samples are not centred, so every subspace passes through the origin. They may be rows,
    dense or sparse, or matrices of one shape, which are flattened with any channels.

    Parameters
    ----------
    n_components : int, optional
        The dimension of each subspace, which must be below the number of features. The default is
        10, or half the features if that is fewer. A class of lower rank uses the rank that it has.
    norm : {"l2", "l1"}, default="l2"
        The norm in which a sample's residual is measured. It does not affect the subspaces.
    matrix_shape : (int, int) or (int, int, int), optional
        The height, width and any channels that flat rows stand for. One may be -1. It does not
        affect the model; it is checked, and kept as `matrix_shape_` for drawing the bases.
    n_jobs : int, optional
        The number of threads. The default is the cores that the process may use.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    components_ : ndarray of shape (n_classes, n_components_, n_features_in_)
        Each class's leading singular vectors, then rows of zeros beyond its rank.
        ``components_[:, :k]`` is the model with ``n_components=k``.
    singular_values_ : ndarray of shape (n_classes, n_components_)
        Their singular values, descending, and zero beyond a class's rank.
    n_components_ : int
        The dimension used.
    matrix_shape_ : (int, int) or (int, int, int)
        The shape of a sample, if `X` held matrices or `matrix_shape` was given.
    n_channels_ : int
        The number of channels, if that shape has them.
    n_features_in_ : int
        The number of entries in a sample.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names, if `X` was a data frame with string names.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from widemargin import SubspaceClassifier
    >>> digits = load_digits()
    >>> model = SubspaceClassifier().fit(digits.images[:1000], digits.target[:1000])
    >>> model.predict(digits.images[1000:1005])
    array([1, 4, 0, 5, 3])
    """

    _rules = MATRIX_RULES
    _derived = ("_bases", "_basis_error")
    _stored: ClassVar[dict[str, Field]] = {
        "n_features_in_": Field(integer(2)),
        "n_components_": Field(integer(1)),
        "classes_": Field("label", ("classes",)),
        "components_": Field("finite", ("classes", "n_components_", "n_features_in_"), copied=True),
        "singular_values_": Field("float", ("classes", "n_components_")),
    }

    def __init__(
        self,
        n_components: int | None = None,
        *,
        norm: str = "l2",
        matrix_shape: tuple[int, ...] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    @fit_method
    def fit(self, X: Data, y: Data) -> Self:
        """Find each class's subspace from samples `X` and labels `y`."""
        rows = check_matrices(self, X, reset=True, flat=True)
        n_samples, n_features = rows.shape
        self.classes_, labels = check_labels(y, n_samples)
        count = int(self.n_components or max(min(_DEFAULT_COMPONENTS, n_features // 2), 1))
        if count >= n_features:
            raise ValueError(
                f"n_components={count} must be below n_features={n_features}: a subspace that "
                "fills the space contains every sample."
            )
        n_threads = thread_count(self.n_jobs)
        members, class_start = group_rows(labels, len(self.classes_), np.ones(n_samples))
        try:
            if sp.issparse(rows):
                note_route("svd subspace/sparse")
                dtype = float_type(X if sp.issparse(X) else rows)
                bases, values = _fit_sparse(rows[members], class_start, count, dtype, n_threads)
            else:
                bases, values = svd.fit_subspaces(rows, members, class_start, count, n_threads)
        except NotFiniteError:
            require_finite(rows)  # names the sample; the core can tell only its class
            raise
        if np.isinf(values).any():
            label = self.classes_[values[:, 0].argmax()]
            raise ValueError(f"The largest singular value of class {label} overflows. Scale X.")
        self._stop_watching()
        self.components_, self.singular_values_ = bases, values
        self.n_components_ = count
        self._rebuild()
        return self

    def _check_state(self) -> None:
        if len(self.components_) < 2:
            raise ValueError("it has fewer than two classes")

    def _rebuild(self) -> None:
        self._bases = np.require(self.components_, np.float64, ["C", "A"])
        self._basis_error = _check_bases(self._bases, "components_", thread_count(self.n_jobs))

    def _path_parameters(self) -> tuple[str, ...]:
        return ("norm",) if self.n_components is None else ("norm", "n_components")

    def _path_position(self) -> tuple[float, ...]:
        return (-(self.n_components or 0),)

    @classmethod
    def _fit_path(cls, models: Sequence[Self], fold: Training) -> Iterator[Fitted]:
        """Fit the largest basis, which comes first, and slice the smaller ones from it."""
        fitted = working_copy(models[0], fold.n_threads()).fit(fold.X, fold.y)
        for wanted in models:
            if _can_cut(fitted.singular_values_, wanted.n_components):
                note_route("search subspaces/cut")
            else:
                note_route("search subspaces/fitted")
                fitted = working_copy(wanted, fold.n_threads()).fit(fold.X, fold.y)
            count = int(wanted.n_components or fitted.n_components_)
            model = working_copy(
                fitted, fold.n_threads(), norm=wanted.norm, n_components=wanted.n_components
            )
            model.n_components_ = count
            model.components_ = fitted._bases[:, :count]
            model.singular_values_ = fitted.singular_values_[:, :count]
            yield Fitted(model)

    def _queries(self, X: Data) -> tuple[Matrix, _Settings]:
        self._check_fitted()
        check_parameters(type(self).__name__, self.__dict__, _QUERY_RULES)
        rows = check_matrices(self, X, reset=False, flat=True)
        return rows, (self._bases, self._basis_error, self.norm == "l1", thread_count(self.n_jobs))

    def _distances(self, X: Data) -> Floats:
        rows, settings = self._queries(X)
        distances = _map_dense(lambda block: svd.projection_distances(block, *settings), rows)
        return require_representable(distances, np.float64)

    def transform(self, X: Data) -> Floats:
        """Each sample's distance to each class's subspace: float64, (n_samples, n_classes)."""
        return self._distances(X)

    def decision_function(self, X: Data) -> Floats:
        """The negated distances, of shape (n_samples, n_classes).

        With two classes there is one score for each sample: its distance to the first class less
        its distance to the second.
        """
        distances = self._distances(X)
        return distances[:, 0] - distances[:, 1] if len(self.classes_) == 2 else -distances

    def predict(self, X: Data) -> Array:
        """The class of each sample's nearest subspace; in a tie, the first."""
        rows, settings = self._queries(X)

        def in_float64(block: Array) -> Indices:
            return svd.nearest_subspaces(block, *settings)

        if not _is_worth_screening(rows, settings):
            note_route("svd labels/float64")
            return self.classes_[_map_dense(in_float64, rows)]
        note_route("svd labels/screened")
        nearest = svd.screen_subspaces(rows, *settings)
        unproven = np.flatnonzero(nearest < 0)
        if len(unproven):
            note_route("svd labels/unproven")
            nearest[unproven] = _map_dense(in_float64, rows, unproven)
        return self.classes_[nearest]

    @property
    def _n_features_out(self) -> int:
        return len(self.classes_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        # scikit-learn's test data are blobs in a plane, which lines through the origin do not fit.
        tags.classifier_tags.poor_score = True
        return tags
