"""Scoring with fitted machines: sums of kernel values over shared support vectors.

A query tries arithmetics from the cheapest up, and is settled by the first that surely serves it.
That depends on the query alone, so its result does not depend on the rest of its batch.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from ._core.kernel import Samples, Survey
from ._core.runtime import instruction_set
from ._kernels import Kernel, fastest_layout, matching_layout, survey_rows
from ._typing import Array, Floats, Indices, Matrix
from ._validation import compressed_rows

# (narrow, levels), cheapest first.
_ARITHMETICS = ((True, True), (False, True), (True, False), (False, False))
# Fewer rows than this fill no float32 vector, so their labels may as well come from float64.
_FEW_ROWS = 9
# Float32 errors are measured at this many support vectors, and the worst is multiplied by this.
_SPOT_CHECKS = 128
_SAFETY = 5
# With an error of this many times tol, too few scores are large enough to be worth trying.
_HOPELESS = 2


class Wanted(NamedTuple):
    """The array that a prediction fills in: scores to `tol`, or one-vs-one labels."""

    tol: float = 0.0
    scores: Floats | None = None
    labels: Indices | None = None
    n_classes: int = 0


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
        self._typical_errors: dict[Samples, Floats] = {}

    def _samples(self, narrow: bool, levels: bool, n_threads: int) -> Samples | None:
        key = (instruction_set(), narrow, levels)
        if key not in self._encoded:
            if self._positions is not None:
                zeros = np.zeros(len(self._positions))
                self._survey = Survey(self._vectors, self._positions, None, False, 1, zeros)
            elif self._survey is None:
                self._survey = survey_rows(
                    fastest_layout(self._vectors), self.kernel.name, n_threads
                )
            samples = self._survey.encoded(self.kernel, narrow, levels)
            # Sparse rows that the encoding has to spread out are not kept.
            if samples and not (
                sp.issparse(samples.survey.X) and samples.n_bytes > 64 * len(samples.survey.norms)
            ):
                samples.store(n_threads)
            self._encoded[key] = samples
        return self._encoded[key]

    def _typical_error(self, samples: Samples, n_threads: int) -> Floats:
        """A limit on each machine's float32 error, from support vectors drawn by their weight."""
        if samples not in self._typical_errors:
            weights = np.abs(self.machines.term_coef).cumsum()
            terms = weights.searchsorted(np.linspace(0, weights[-1], _SPOT_CHECKS))
            X = samples.survey.X[np.unique(self.machines.term_support[terms])]
            X = compressed_rows(X) if sp.issparse(X) else X
            exact = self.scores(X, n_threads)
            rough = np.empty_like(exact)
            samples.predict(self.machines, X, None, Wanted(scores=rough), None, n_threads)
            self._typical_errors[samples] = _SAFETY * np.abs(rough - exact).max(axis=0)
        return self._typical_errors[samples]

    def _settle(self, X: Matrix, allow_narrow: bool, n_threads: int, wanted: Wanted) -> None:
        rows = None
        for narrow, levels in _ARITHMETICS:
            samples = (allow_narrow or not narrow) and self._samples(narrow, levels, n_threads)
            if not samples:
                continue
            error = None
            if narrow and wanted.tol and len(self.machines.term_coef) >= _SPOT_CHECKS:
                error = self._typical_error(samples, n_threads)
                if not error.max() <= _HOPELESS * wanted.tol:
                    continue
            X = matching_layout(X, samples.survey.X)
            unsettled = samples.predict(self.machines, X, rows, wanted, error, n_threads)
            rows = unsettled.nonzero()[0] if rows is None else rows[unsettled]
            if not len(rows):
                return

    def scores(self, X: Matrix, n_threads: int, tol: float = 0.0) -> Floats:
        """(n_samples, n_machines) scores, right to `tol` x max(1, |score|) or else exact."""
        scores = np.empty((X.shape[0], len(self.machines.intercept)))
        self._settle(X, tol > 0, n_threads, Wanted(tol, scores))
        return scores

    def winners(self, X: Matrix, n_classes: int, n_threads: int) -> Indices:
        """The class that wins the one-vs-one vote of the exact scores."""
        labels = np.empty(X.shape[0], dtype=np.intp)
        self._settle(
            X, X.shape[0] >= _FEW_ROWS, n_threads, Wanted(labels=labels, n_classes=n_classes)
        )
        return labels
