"""The limits that an iterative fit runs under, its progress bar, and its warning."""

import math
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._checks.stack import user_stacklevel
from .._core import runtime
from .._typing import Array, Floats
from .config import thread_count


class Outcome(IntEnum):
    """Why a solver stopped."""

    CONVERGED = 0
    MAX_ITER = 1
    MAX_TIME = 2
    STALLED = 3
    UNBOUNDED = 4  # a hard margin on inseparable data
    OUTLIERS = 5  # stalled, and then solved without the rows whose kernel values dwarf the others


_ADVICE = {
    Outcome.MAX_ITER: "it reached max_iter. Raise max_iter, or scale the features",
    Outcome.MAX_TIME: "it reached max_time. {time_advice}",
    Outcome.STALLED: "it stopped making progress. Scale the features, {relax} or raise tol",
    Outcome.UNBOUNDED: "no hard margin fits these data. Use a finite C",
    Outcome.OUTLIERS: (
        "some rows are so large that float64 cannot resolve their kernel values, so it fitted the "
        "other rows. Look for fill values or missing-value codes, or scale the features"
    ),
}


@contextmanager
def cancellable(cancelled: threading.Event) -> Iterator[None]:
    """Make this thread's calls into the core raise `KeyboardInterrupt` once the event is set.

    Ctrl-C reaches only the main thread, which passes it on to other threads by setting the event.
    """
    before, runtime.CANCELLED.event = runtime.CANCELLED.event, cancelled
    try:
        yield
    finally:
        runtime.CANCELLED.event = before


def progress_bar(total: int, unit: str) -> Any:
    """A tqdm bar for a terminal or a notebook. tqdm is imported only when a bar is wanted."""
    from tqdm.auto import tqdm

    return tqdm(total=total, unit=unit, miniters=0)


@dataclass
class Control:
    """A fit's tolerance, limits, threads and progress bar. Use it in `with`, to close the bar."""

    tol: float
    max_iter: int = -1
    deadline: float = math.inf  # on the clock of `time.monotonic`
    n_threads: int = 1
    verbose: bool = False
    n_planned: int = 0  # the sub-problems of the whole fit, if it has several batches of them
    _bar: Any = None
    _n_before: int = 0
    _n_expected: int = 0

    @classmethod
    def of(cls, estimator: Any) -> Self:
        """The estimator's limits, with `max_time` counted from now."""
        max_time = math.inf if estimator.max_time is None else float(estimator.max_time)
        return cls(
            float(estimator.tol),
            min(int(estimator.max_iter), 2**62),
            time.monotonic() + max_time,
            thread_count(estimator.n_jobs),
            bool(estimator.verbose),
        )

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def silent(self) -> Self:
        """The same limits, for work that the progress bar does not count."""
        return replace(self, verbose=False, _bar=None)

    def expect(self, n_problems: int) -> None:
        """Begin a batch of sub-problems, counting all earlier ones as done."""
        # The bar gets the whole fit's total at once, since a notebook's bar cannot change it.
        if self.verbose and self._bar is None:
            self._bar = progress_bar(self.n_planned or n_problems, "problem")
        self._n_before, self._n_expected = self._n_expected, self._n_expected + n_problems

    def progress(self, n_done: int, gap: float) -> None:
        """Show how many problems of the current batch are done, and the gap that remains."""
        if self._bar is not None:
            self._bar.set_postfix_str(f"gap {gap:.1e}, tol {self.tol:.0e}", refresh=False)
            self._bar.update(self._n_before + n_done - self._bar.n)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()


def warn_if_unconverged(
    estimator: Any, outcome: Array, gap: Floats, tol: float, time_advice: str = "Raise max_time"
) -> None:
    """Say how far from optimal the worst sub-problem stopped, and what to do."""
    if not outcome.any():
        return
    worst = np.where(outcome != Outcome.CONVERGED, gap, -np.inf).argmax()
    relax = "lower C" if hasattr(estimator, "C") else "raise nu"
    advice = _ADVICE[Outcome(outcome.flat[worst])].format(relax=relax, time_advice=time_advice)
    # A multi-rank machine's gap is that of its last convex step, and may be within the tolerance.
    shortfall = f", with a gap of {gap.flat[worst]:.3g} against a tolerance of {tol:.3g}"
    warnings.warn(
        f"{type(estimator).__name__} terminated early on {np.count_nonzero(outcome)} of "
        f"{outcome.size} sub-problems{'' if gap.flat[worst] <= tol else shortfall}: {advice}.",
        ConvergenceWarning,
        stacklevel=user_stacklevel(),
    )
