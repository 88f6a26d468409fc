"""Scoring with fitted machines: sums of kernel values over shared support vectors.

Encodings are tried from the fastest to the most precise. A query is settled, that is, gets its
final result, in the first encoding whose error bound is small enough for it. The unsettled queries
go on to the next. That choice depends only on the query, so its result does not depend on the rest
of its batch.
"""

import math
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from .._base.sides import sort_by_group
from .._checks.sparse import compressed_rows, narrow_csr
from .._core.kernel import Samples, Survey
from .._core.runtime import instruction_set
from .._typing import Array, Floats, Indices, Matrix
from .kernels import Kernel, for_conversion_blocks, layout_for, survey_rows

# The encodings to try, as (float32, quantised), fastest first.
_ENCODINGS = ((True, True), (False, True), (True, False), (False, False))
# With fewer queries than this, float32 is no faster, so labels come straight from float64.
_FEW_ROWS = 9
# A float32 score's error is taken to be at most this multiple of its spread, which is the size of a
# sum of independent worst-case errors (see `wm_predict_call` in kernel.h). Actual errors have a
# standard deviation near 1/40 of the spread, so this is ten standard deviations.
_LEAST_SPREAD_MULTIPLE = 0.25
# Duplicate support vectors have identical errors, which add up instead of cancelling. So the error
# is also measured, with up to this many support vectors as queries, and the multiple is raised to
# _SAFETY times the largest ratio of error to spread that is found.
_SPOT_CHECKS = 128
_SAFETY = 5
# Support vectors are arranged in cells of neighbours (src/core/kernel/cells.h) if there are this
# many, and if the kernel is narrow or constant features make up this share of its cost. That
# scatters each machine's terms, which costs more than it saves if there are many machines.
_LEAST_ARRANGED = 1000
_CONSTANT_SHARE_TO_ARRANGE = 0.2
_MOST_ARRANGED_MACHINES = 64


class Accuracy(NamedTuple):
    """Scores may be off by ``tol * max(unit, |score|)``. A `tol` of 0 asks for float64."""

    tol: float = 0.0
    unit: float = 1.0
    signs: bool = True  # whether labels follow the scores' signs, which must then be exact


EXACT = Accuracy()


class Wanted(NamedTuple):
    """The array that a prediction fills in: scores, or one-vs-one labels."""

    scores: Floats | None = None
    labels: Indices | None = None
    n_classes: int = 0
    accuracy: Accuracy = EXACT
    spreads: Floats | None = None  # laid out as the scores


class _Float32Error(NamedTuple):
    """The measured error of one float32 encoding in a model's scores."""

    spread_multiple: float  # the error is at most this multiple of a score's spread
    errors: Floats  # that bound, for the scores of the sampled support vectors
    sizes: Floats  # the absolute values of those scores


class Machines(NamedTuple):
    """The machines' coefficients in CSR form: a row per machine, a column per support vector."""

    term_start: Indices
    term_support: Array  # int32, ascending within a machine
    term_coef: Floats
    intercept: Floats

    @classmethod
    def from_terms(cls, machine: Array, support: Array, coef: Floats, intercept: Floats) -> Self:
        """From each term's machine, support vector and coefficient, sorted by support vector."""
        if len(intercept) == 1:
            start = np.array([0, len(coef)], dtype=np.intp)
        else:
            order, start = sort_by_group(machine, len(intercept))
            support, coef = support[order], coef[order]
        return cls(start, support.astype(np.int32), coef, intercept)

    @classmethod
    def of_dense(cls, coef: Floats, intercept: Floats) -> Self:
        support, machine = np.nonzero(coef.T)
        return cls.from_terms(machine, support, coef[machine, support], intercept)

    @classmethod
    def of_csr(cls, terms: Matrix, intercept: Floats) -> Self:
        terms = terms.sorted_indices()
        return cls(
            terms.indptr.astype(np.intp), terms.indices.astype(np.int32), terms.data, intercept
        )

    def matrix(self, n_support: int) -> Matrix:
        terms = (self.term_coef, self.term_support, self.term_start)
        return narrow_csr(*terms, (len(self.intercept), n_support))


class _Plan(NamedTuple):
    """The support vectors in the order in which they are summed, and the terms in that order."""

    survey: Survey
    machines: Machines
    arranged: bool = False
    narrow: bool = False


class Expansion:
    """Machines and their support vectors, which are converted to each encoding on first use.

    With a precomputed kernel, `vectors` is an empty matrix as wide as the queries, and `positions`
    says which columns of the queries belong to support vectors.
    """

    def __init__(
        self, kernel: Kernel, vectors: Matrix, machines: Machines, positions: Indices | None = None
    ) -> None:
        self.kernel, self.machines, self._positions = kernel, machines, positions
        self._vectors = compressed_rows(vectors) if sp.issparse(vectors) else vectors
        self._plan: _Plan | None = None
        self._encoded: dict[tuple[str, bool, bool], Samples | None] = {}
        self._float32_errors: dict[Samples, _Float32Error] = {}

    def vectors_as_given(self) -> Matrix:
        """The vectors, as wide as the queries. A precomputed kernel's each pick out one column."""
        if self._positions is None:
            return self._vectors
        return sp.eye_array(self._vectors.shape[1], format="csr")[self._positions]

    def _make_plan(self, n_threads: int) -> _Plan:
        if self._positions is not None:
            zeros = np.zeros(len(self._positions))
            return _Plan(
                Survey(self._vectors, self._positions, None, False, 1, zeros), self.machines
            )
        X = layout_for(self._vectors, self.kernel)
        plan = _Plan(survey_rows(X, self.kernel.name, n_threads), self.machines)
        if X.shape[0] < _LEAST_ARRANGED or len(self.machines.intercept) > _MOST_ARRANGED_MACHINES:
            return plan
        samples = plan.survey.encoded(self.kernel, False, False)
        if not samples or plan.survey.encoded(self.kernel, True, True):  # quantised is faster still
            return plan
        narrow, constant_share = samples.locality() or (False, 0)
        if not narrow and constant_share < _CONSTANT_SHARE_TO_ARRANGE:
            return plan
        order = samples.arrangement(n_threads)
        terms = self.machines.matrix(len(order))[:, order]
        machines = Machines.of_csr(terms, self.machines.intercept)
        return _Plan(survey_rows(X, self.kernel.name, n_threads, order), machines, True, narrow)

    def _planned(self, n_threads: int) -> _Plan:
        if self._plan is None:
            self._plan = self._make_plan(n_threads)
        return self._plan

    def _predict(
        self,
        samples: Samples,
        X: Matrix,
        rows: Indices | None,
        wanted: Wanted,
        multiple: float,
        n_threads: int,
    ) -> Array:
        _, machines, arranged, narrow = self._planned(n_threads)
        return samples.predict(machines, X, rows, wanted, multiple, n_threads, arranged, narrow)

    def _samples(self, float32: bool, quantised: bool, n_threads: int) -> Samples | None:
        key = (instruction_set(), float32, quantised)
        if key not in self._encoded:
            samples = self._planned(n_threads).survey.encoded(self.kernel, float32, quantised)
            self._encoded[key] = samples and samples.store(n_threads)
        return self._encoded[key]

    def _float32_error(self, samples: Samples, n_threads: int) -> _Float32Error:
        """Compare float32 with float64 scores, at support vectors sampled by |coef|. Cached."""
        if samples not in self._float32_errors:
            weights = np.abs(self.machines.term_coef).cumsum()
            terms = weights.searchsorted(np.linspace(0, weights[-1], _SPOT_CHECKS))
            X = samples.survey.X[np.unique(self.machines.term_support[terms])]
            X = compressed_rows(X) if sp.issparse(X) else X
            exact = self.scores(X, n_threads)
            rough, spreads = np.empty_like(exact), np.empty_like(exact)
            wanted = Wanted(scores=rough, spreads=spreads)
            self._predict(samples, X, None, wanted, math.inf, n_threads)
            with np.errstate(all="ignore"):  # an overflow gives NaN, which rules float32 out
                shares = np.abs(rough - exact) / np.maximum(spreads, np.finfo(float).tiny)
                multiple = np.maximum(_SAFETY * shares.max(), _LEAST_SPREAD_MULTIPLE)
                errors = multiple * spreads
            self._float32_errors[samples] = _Float32Error(multiple, errors, np.abs(exact))
        return self._float32_errors[samples]

    def _settle(self, X: Matrix, allow_float32: bool, n_threads: int, wanted: Wanted) -> None:
        """Fill in `wanted`, passing the rows that one encoding leaves unsettled to the next."""
        rows, (tol, unit, _) = None, wanted.accuracy
        for float32, quantised in _ENCODINGS:
            samples = (allow_float32 or not float32) and self._samples(
                float32, quantised, n_threads
            )
            if not samples:
                continue
            multiple = math.inf
            if float32 and tol and len(self.machines.term_coef) >= _SPOT_CHECKS:
                multiple, errors, sizes = self._float32_error(samples, n_threads)
                passes = (errors <= tol * np.maximum(sizes, unit)).all(axis=1)
                if 2 * np.count_nonzero(passes) < len(errors):  # most would need float64 too
                    continue
            if sp.issparse(samples.survey.X) and not sp.issparse(X):
                X = compressed_rows(X)  # the core compares sparse samples only with sparse rows
            unsettled = self._predict(samples, X, rows, wanted, multiple, n_threads)
            rows = unsettled.nonzero()[0] if rows is None else rows[unsettled]
            if not len(rows):
                return

    def _fill(self, X: Matrix, allow_float32: bool, n_threads: int, wanted: Wanted) -> None:
        """`_settle`, in blocks of rows if dense queries must become CSR to meet sparse vectors."""
        if isinstance(self._vectors, np.ndarray) or sp.issparse(X):
            return self._settle(X, allow_float32, n_threads, wanted)
        field = "labels" if wanted.scores is None else "scores"

        def fill(block: slice) -> None:
            part = wanted._replace(**{field: getattr(wanted, field)[block]})
            self._settle(X[block], allow_float32, n_threads, part)

        for_conversion_blocks(X, fill)

    def scores(self, X: Matrix, n_threads: int, accuracy: Accuracy = EXACT) -> Floats:
        """(n_samples, n_machines) scores."""
        scores = np.empty((X.shape[0], len(self.machines.intercept)))
        self._fill(X, accuracy.tol > 0, n_threads, Wanted(scores, accuracy=accuracy))
        return scores

    def winners(self, X: Matrix, n_classes: int, n_threads: int) -> Indices:
        """The class that wins the one-vs-one vote of the exact scores."""
        labels = np.empty(X.shape[0], dtype=np.intp)
        self._fill(
            X, X.shape[0] >= _FEW_ROWS, n_threads, Wanted(labels=labels, n_classes=n_classes)
        )
        return labels
