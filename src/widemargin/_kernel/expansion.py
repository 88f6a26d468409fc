"""Scoring with fitted machines: sums of kernel values over shared support vectors.

A query tries arithmetics from the cheapest up, and is settled by the first that surely serves it.
That depends on the query alone, so its result does not depend on the rest of its batch.
"""

import math
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from .._checks.sparse import compressed_rows
from .._core.kernel import Samples, Survey
from .._core.runtime import instruction_set
from .._typing import Array, Floats, Indices, Matrix
from .kernels import Kernel, fastest_layout, for_conversion_blocks, matching_layout, survey_rows

# (float32, quantised), cheapest first.
_ARITHMETICS = ((True, True), (False, True), (True, False), (False, False))
# Fewer rows than this fill no float32 vector, so their labels may as well come from float64.
_FEW_ROWS = 9
# A float32 score is trusted to within this multiple of its spread (see kernel.h). Independent
# rounding errors typically reach a fortieth of the spread, so this is ten standard deviations.
_LEAST_SPREAD_MULTIPLE = 0.25
# Repeated support vectors repeat their errors, which then add up. So errors are also measured at
# this many support vectors, and the multiple is raised to a few times the largest that is found.
_SPOT_CHECKS = 128
_SAFETY = 5


class Accuracy(NamedTuple):
    """Scores may be off by ``tol * max(unit, |score|)``. With no `tol` they are exact."""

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
    """What one float32 arithmetic does to a model's scores."""

    spread_multiple: float  # the multiple of a score's spread that its error stays within
    errors: Floats  # that error for some support vectors' scores
    sizes: Floats  # of those scores


class Machines(NamedTuple):
    """Compressed rows of coefficients, a row per machine and a column per support vector."""

    term_start: Indices
    term_support: Array  # int32, ascending within a machine
    term_coef: Floats
    intercept: Floats

    @classmethod
    def from_terms(cls, machine: Array, support: Array, coef: Floats, intercept: Floats) -> Self:
        """From terms in ascending order of their support vectors."""
        start = np.zeros(len(intercept) + 1, dtype=np.intp)
        if len(intercept) == 1:
            start[1] = len(coef)
        else:
            np.cumsum(np.bincount(machine, minlength=len(intercept)), out=start[1:])
            order = np.argsort(machine.astype(np.min_scalar_type(len(intercept))), kind="stable")
            support, coef = support[order], coef[order]
        return cls(start, support.astype(np.int32), coef, intercept)

    def matrix(self, n_support: int) -> Matrix:
        terms = (self.term_coef, self.term_support, self.term_start)
        return sp.csr_array(terms, shape=(len(self.intercept), n_support))


class Expansion:
    """Machines and their support vectors, which are encoded for each arithmetic on first use.

    With a precomputed kernel, `vectors` is an empty matrix as wide as the queries, and `positions`
    says which of their columns belong to support vectors.
    """

    def __init__(
        self, kernel: Kernel, vectors: Matrix, machines: Machines, positions: Indices | None = None
    ) -> None:
        self.kernel, self.machines, self._positions = kernel, machines, positions
        self._vectors = compressed_rows(vectors) if sp.issparse(vectors) else vectors
        self._survey: Survey | None = None
        self._encoded: dict[tuple[str, bool, bool], Samples | None] = {}
        self._float32_errors: dict[Samples, _Float32Error] = {}

    def _samples(self, float32: bool, quantised: bool, n_threads: int) -> Samples | None:
        key = (instruction_set(), float32, quantised)
        if key not in self._encoded:
            if self._positions is not None:
                zeros = np.zeros(len(self._positions))
                self._survey = Survey(self._vectors, self._positions, None, False, 1, zeros)
            elif self._survey is None:
                self._survey = survey_rows(
                    fastest_layout(self._vectors), self.kernel.name, n_threads
                )
            samples = self._survey.encoded(self.kernel, float32, quantised)
            self._encoded[key] = samples and samples.store(n_threads)
        return self._encoded[key]

    def _float32_error(self, samples: Samples, n_threads: int) -> _Float32Error:
        """Measured on first use, at support vectors that are drawn by their weight."""
        if samples not in self._float32_errors:
            weights = np.abs(self.machines.term_coef).cumsum()
            terms = weights.searchsorted(np.linspace(0, weights[-1], _SPOT_CHECKS))
            X = samples.survey.X[np.unique(self.machines.term_support[terms])]
            X = compressed_rows(X) if sp.issparse(X) else X
            exact = self.scores(X, n_threads)
            rough, spreads = np.empty_like(exact), np.empty_like(exact)
            wanted = Wanted(scores=rough, spreads=spreads)
            samples.predict(self.machines, X, None, wanted, math.inf, n_threads)
            with np.errstate(all="ignore"):  # an overflow gives NaN, which rules float32 out
                shares = np.abs(rough - exact) / np.maximum(spreads, np.finfo(float).tiny)
                multiple = np.maximum(_SAFETY * shares.max(), _LEAST_SPREAD_MULTIPLE)
                errors = multiple * spreads
            self._float32_errors[samples] = _Float32Error(multiple, errors, np.abs(exact))
        return self._float32_errors[samples]

    def _settle(self, X: Matrix, allow_float32: bool, n_threads: int, wanted: Wanted) -> None:
        rows, (tol, unit, _) = None, wanted.accuracy
        for float32, quantised in _ARITHMETICS:
            samples = (allow_float32 or not float32) and self._samples(
                float32, quantised, n_threads
            )
            if not samples:
                continue
            multiple = math.inf
            if float32 and tol and len(self.machines.term_coef) >= _SPOT_CHECKS:
                multiple, errors, sizes = self._float32_error(samples, n_threads)
                passes = (errors <= tol * np.maximum(sizes, unit)).all(axis=1)
                if 2 * np.count_nonzero(passes) < len(errors):  # most would be computed twice
                    continue
            X = matching_layout(X, samples.survey.X)
            unsettled = samples.predict(self.machines, X, rows, wanted, multiple, n_threads)
            rows = unsettled.nonzero()[0] if rows is None else rows[unsettled]
            if not len(rows):
                return

    def _fill(self, X: Matrix, allow_float32: bool, n_threads: int, wanted: Wanted) -> None:
        """Fill in `wanted`. Dense queries on sparse vectors go in blocks, as they become CSR."""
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
