"""The kernel solver's front: which arithmetic it gets, and how its memory is divided."""

import math
from dataclasses import replace
from typing import Any

from .._base.limits import Control, Outcome
from .._core.kernel import Survey
from .._core.runtime import TINY_FIT
from .._core.solver import Source
from .._kernel.kernels import Kernel, fastest_encoding, survey_rows
from .._typing import Indices
from .outliers import solve_without_outliers
from .problems import Problems, Solution

DEFAULT_CACHE_SIZE = 1024

# A problem whose kernel rows cost fewer multiply-adds than this is over before float32 could
# repay its float64 check. So is any fit on at most TINY_FIT samples.
_CHEAP_ROW = 4000
# A kernel value is cached if, over the solves expected to use it, computing it costs this many
# multiply-adds. Writing a fresh one to memory and reading it back costs about as much.
_EFFORT_TO_CACHE = 96
# A cached row spans one group. Looking up a shorter one costs more than computing it.
_LEAST_CACHED_GROUP = 16
# With a cache, the working sets get this share of `cache_size`.
_SUBMATRIX_SHARE = 0.25
# Encoded float64 rows that take no more than this share of it are kept too.
_FLOAT64_SHARE = 1 / 32
# No machine has more, and byte counts stay far from overflowing.
_LARGEST_CACHE_SIZE = 2**30


class Engine:
    """Solves any number of batches on the same surveyed samples, groups and kernel.

    Parameters
    ----------
    survey : Survey
        Of the rows `Problems.order`.
    largest : int
        The most variables that a problem will have.
    reuse : float
        How many solves will want the same kernel values: folds times values of C, say.
    learning_rate : float
        Above zero for the literal sequential sweeps, which are float64 throughout.
    """

    def __init__(
        self,
        survey: Survey,
        kernel: Kernel,
        group_start: Indices,
        largest: int,
        n_threads: int,
        *,
        cache_size: float = DEFAULT_CACHE_SIZE,
        shrinking: bool = True,
        reuse: float = 1.0,
        learning_rate: float = 0.0,
    ) -> None:
        budget = min(float(cache_size), _LARGEST_CACHE_SIZE) * 2**20
        float64, float32 = fastest_encoding(survey, kernel), None
        small = largest * float64.effort < _CHEAP_ROW or group_start[-1] <= TINY_FIT
        if not small and not learning_rate:
            float32 = survey.encoded(kernel, True, True) or survey.encoded(kernel, True, False)
        if float32:
            float32.store(n_threads)
        if float64.n_bytes <= _FLOAT64_SHARE * budget:
            budget -= float64.store(n_threads).n_bytes
        cached = (
            (float32 or float64).effort * reuse >= _EFFORT_TO_CACHE
            and not kernel.is_precomputed
            and not small
            and group_start[-1] >= _LEAST_CACHED_GROUP * (len(group_start) - 1)
        )
        self._submatrix_bytes = int(budget * _SUBMATRIX_SHARE if cached else budget)
        cache_bytes = int(budget) - self._submatrix_bytes
        self._source = Source(float32, float64, group_start, cache_bytes, reuse > 1, n_threads)
        self._shrinking, self._learning_rate = shrinking, learning_rate
        self._survey, self._kernel, self._cache_size = survey, kernel, cache_size
        self._timed_out = False

    def solve(self, problems: Problems, control: Control, tol: float) -> Solution:
        """Solve a batch to `tol`. After an error, discard the engine."""
        solution = self._solve(problems, control, tol)
        if not self._kernel.magnifies_outliers or not solution.outcome.any():
            return solution

        def solve_any_rows(part: Problems, limits: Control) -> Solution:
            return self._for_rows(part, limits.n_threads)._solve(part, limits, tol)

        diagonal = self._kernel.of_products(self._survey.norms)
        return solve_without_outliers(problems, solution, diagonal, solve_any_rows, control)

    def _for_rows(self, part: Problems, n_threads: int) -> "Engine":
        """This engine if the problems are on all of its rows, and otherwise one for theirs."""
        if len(part.order) == len(self._survey.norms):
            return self
        X = self._survey.X.T if self._kernel.is_precomputed else self._survey.X
        return Engine(
            survey_rows(X, self._kernel.name, n_threads, part.order),
            self._kernel,
            part.group_start,
            part.largest(),
            n_threads,
            cache_size=self._cache_size,
            learning_rate=self._learning_rate,
        )

    def _solve(self, problems: Problems, control: Control, tol: float) -> Solution:
        if self._timed_out:  # the scores of a solve that max_time stopped may be estimates
            problems = replace(problems, start_products=None)
        coef, scores, results = self._source.solve(
            problems, control, tol, self._submatrix_bytes, self._shrinking, self._learning_rate
        )
        if control.deadline < math.inf:
            self._timed_out |= Outcome.MAX_TIME in results["outcome"]
        fields = ("intercept", "margin", "gap", "objective", "n_iter", "outcome")
        per_problem: dict[str, Any] = {name: results[name] for name in fields}
        return Solution(coef, scores, **per_problem)
