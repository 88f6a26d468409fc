"""Sets up the working-set (SMO) solver: chooses its encodings, and divides its memory."""

import math
from dataclasses import replace

import numpy as np

from .._base.limits import Control, Outcome
from .._core.kernel import Survey
from .._core.runtime import TINY_FIT, note_route
from .._core.solver import Source
from .._kernel.kernels import Kernel, fastest_encoding, survey_again
from .._typing import Indices
from .outliers import solve_without_outliers
from .problems import Problems, Solution

DEFAULT_CACHE_SIZE = 1024

# If a row of the kernel matrix costs fewer multiply-adds than this, or the fit has at most TINY_FIT
# samples, everything runs in float64: float32 would save less than certifying its result costs.
_CHEAP_ROW = 4000
# Kernel values are cached if computing one, times the number of solves expected to use it, costs
# this many multiply-adds. Writing one to fresh memory and reading it back costs about as much.
_EFFORT_TO_CACHE = 96
# From this many columns of y, costly kernel values are computed in float64 alone.
_COLUMNS_TO_SHARE = 8
# A cached row spans one group. If the average group is smaller than this, computing a row is
# quicker than looking it up.
_LEAST_CACHED_GROUP = 16
# Problems with this many variables spend most of their time on updating residuals. Cells do that
# for the active variables only, so against them a cache gains little more from further reuse.
_LARGE_PROBLEM = 2000
_REUSE_AGAINST_CELLS = 2
# The most variables in a working set. Beyond this, scanning them in each step costs too much.
_MOST_MEMBERS = 8000
# With a cache, the working sets' kernel submatrices get this share of `cache_size`.
_SUBMATRIX_SHARE = 0.25
# The float64 encoding of the rows is stored if it takes at most this share of `cache_size`.
# Otherwise rows are encoded whenever they are needed.
_FLOAT64_SHARE = 1 / 32
# The certificate recomputes in float64 each residual that missing terms could make an extreme one.
# If a start's products may lack more than this many times tol, computing them anew is cheaper.
_MOST_MISSING = 30
# A cap on `cache_size`, in megabytes, which keeps byte counts from overflowing.
_LARGEST_CACHE_SIZE = 2**30


def _shares_float64(effort: float, n_columns: int, n_rows: int, budget: float) -> bool:
    """Whether the columns of y are best solved from one cached kernel matrix in float64.

    After a solve in float32, each column's certificate computes float64 kernel values of its own.
    """
    fits = 8 * n_rows**2 <= (1 - _SUBMATRIX_SHARE - _FLOAT64_SHARE) * budget
    pays = n_rows <= TINY_FIT or (n_columns >= _COLUMNS_TO_SHARE and effort >= _EFFORT_TO_CACHE)
    if fits and pays:
        note_route("targets/one float64 matrix")
    return fits and pays


class Engine:
    """Solves any number of batches on the same surveyed samples, groups and kernel.

    Parameters
    ----------
    survey : Survey
        The survey of the rows `Problems.order`, from `survey_rows`.
    largest : int
        The most variables that a problem will have.
    reuse : float
        How many solves will want the same kernel values: folds times values of C, say.
    n_columns : int
        How many problems of a batch take all the rows, each with a column of y as its targets.
    learning_rate : float
        If above zero, run Vijayakumar and Wu's sweeps at this rate, in float64, instead of SMO.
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
        n_columns: int = 1,
        learning_rate: float = 0.0,
    ) -> None:
        budget = min(float(cache_size), _LARGEST_CACHE_SIZE) * 2**20
        float64, float32 = fastest_encoding(survey, kernel), None
        small = largest * float64.effort < _CHEAP_ROW or group_start[-1] <= TINY_FIT
        reuse *= n_columns
        shared = n_columns > 1 and _shares_float64(float64.effort, n_columns, largest, budget)
        if not small and not shared and not learning_rate:
            float32 = survey.encoded(kernel, True, True) or survey.encoded(kernel, True, False)
        if float32:
            float32.store(n_threads)
        if float64.n_bytes <= _FLOAT64_SHARE * budget:
            budget -= float64.store(n_threads).n_bytes
        locality = float32.locality() if float32 and largest >= _LARGE_PROBLEM else None
        saved_effort = (float32 or float64).effort * reuse
        if float32 and locality:
            _, constant_share = locality
            saved_effort = float32.effort * (1 - constant_share) * min(reuse, _REUSE_AGAINST_CELLS)
        cached = (
            saved_effort >= _EFFORT_TO_CACHE
            and not kernel.is_precomputed
            and (shared or not small)
            and group_start[-1] >= _LEAST_CACHED_GROUP * (len(group_start) - 1)
        )
        self._submatrix_bytes = int(budget * _SUBMATRIX_SHARE if cached else budget)
        cache_bytes = int(budget) - self._submatrix_bytes
        self._source = Source(
            float32, float64, group_start, cache_bytes, reuse > 1, locality, n_threads
        )
        # Tiny problems take microseconds once the cache is full, and threads would each fill it.
        self._one_thread = shared and cached and largest <= TINY_FIT
        self._shrinking, self._learning_rate = shrinking, learning_rate
        self._survey, self._kernel, self._cache_size = survey, kernel, cache_size
        self._scores_are_estimates = False  # as they may be after a deadline

    def solve(self, problems: Problems, control: Control) -> Solution:
        """Solve a batch to `control.tol`. After an error, discard the engine."""
        solution = self._solve(problems, control)
        if not self._kernel.magnifies_outliers or not solution.outcome.any():
            return solution

        def solve_any_rows(part: Problems, limits: Control) -> Solution:
            return self._for_rows(part, limits.n_threads)._solve(part, limits)

        diagonal = self._kernel.diagonal(self._survey.norms)
        retried = solve_without_outliers(problems, solution, diagonal, solve_any_rows, control)
        if retried is None:
            return solution
        ruined, again = retried
        return again.where(ruined, np.diff(problems.offsets()), solution)

    def _for_rows(self, part: Problems, n_threads: int) -> "Engine":
        """This engine if `part` uses all of its rows, and otherwise a new one for those rows."""
        if len(part.order) == len(self._survey.norms):
            return self
        return Engine(
            survey_again(self._survey, self._kernel, n_threads, part.order),
            self._kernel,
            part.group_start,
            part.largest(),
            n_threads,
            cache_size=self._cache_size,
            shrinking=self._shrinking,
            learning_rate=self._learning_rate,
        )

    def _solve(self, problems: Problems, control: Control) -> Solution:
        if self._one_thread:
            control = replace(control, n_threads=1)
        if self._scores_are_estimates or problems.start_missing > _MOST_MISSING * control.tol:
            problems = replace(problems, start_products=None)
        coef, scores, results, missing = self._source.solve(
            problems,
            control,
            control.tol,
            self._submatrix_bytes,
            _MOST_MEMBERS,
            self._shrinking,
            self._learning_rate,
        )
        if control.deadline < math.inf:
            self._scores_are_estimates |= Outcome.MAX_TIME in results["outcome"]
        return Solution.of_records(coef, scores, results, missing)
