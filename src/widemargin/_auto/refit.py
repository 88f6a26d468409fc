"""The final fit of a race's winner, on as many rows as the time allows."""

import math
import time
import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler

from .._search.folds import take
from .._typing import Array, Matrix
from .race import MOST_EXACT_ROWS
from .rung import Result
from .samples import sample_of
from .space import Steps, Task, typical_distance
from .targets import target_scaler

# Of the time that is left for the final fit, the steps before the machine may take the first share.
# The machine is told to stop once the second has passed, since it then still builds its model.
_STEPS_SHARE, _MACHINE_SHARE = 0.4, 0.9
# However short the time, the final fit has this many rows, or else its machine this much time.
_FEWEST_ROWS, _FEWEST_SECONDS = 500, 0.02
# The values that are sampled for filling gaps that first appear in prediction.
_FILLING_VALUES = 200_000


def _affordable_rows(best: Result, seconds: float) -> int:
    """The rows of the final fit, from the time that the candidate took on its rung."""
    is_exact = best.candidate.machine == "exact"
    if seconds == math.inf:
        return MOST_EXACT_ROWS if is_exact else 2**62
    for_steps = _STEPS_SHARE * seconds / max(best.steps_time, 1e-9)
    for_machine = max(seconds, 0) / max(best.fit_time, 1e-9)
    # An exact fit takes quadratic time, and falls back on a sample if it is stopped. The others
    # must have time to finish.
    for_machine = for_machine**0.5 if is_exact else _STEPS_SHARE * for_machine
    rows = max(int(best.n_rows * min(for_steps, for_machine)), _FEWEST_ROWS)
    return min(rows, MOST_EXACT_ROWS) if is_exact else rows


def _least_time(best: Result, n_rows: int) -> float:
    """The seconds that the final machine gets, however late it is.

    A linear fit that is stopped in its first steps predicts nothing, so it gets time to finish.
    """
    is_linear = best.candidate.machine == "linear"
    return _FEWEST_SECONDS + (2 * best.fit_time * n_rows / max(best.n_rows, 1) if is_linear else 0)


def _fit_transform(step: Any, X: Matrix, y: Array) -> Matrix:
    if type(step) is not StandardScaler or X.dtype != np.float32:
        return step.fit_transform(X, y)
    # scikit-learn may round the mean for float32 rows alone. Beside a large offset, the same rows
    # in float64 would then be shifted.
    step.mean_ = step.fit(X).mean_.astype(np.float32).astype(np.float64)
    return step.transform(X)


def refit(
    task: Task, best: Result, deadline: float, options: dict[str, Any]
) -> tuple[Steps, Result, bool]:
    """Fit the best candidate's steps and machine, with these options, on as many rows as it may.

    Also returns the result with that fit's parameters and rows, and whether time cut it short.
    """
    candidate, random = best.candidate, np.random.RandomState(task.seed)
    every = np.arange(len(task.y))
    rows = sample_of(
        every, task.labels, _affordable_rows(best, deadline - time.monotonic()), random
    )
    is_cut = len(rows) < min(len(every), _affordable_rows(best, math.inf))
    X, y = (task.X, task.y) if len(rows) == len(every) else (task.X[rows], task.y[rows])

    steps: Steps = [("encode", task.encoder(rows))] if task.needs_encoding else []
    if candidate.scaling != "none":
        steps.append(("scale", task.scaler(candidate.scaling, len(rows))))
    if candidate.rounds:
        steps.append(("weigh", task.weigher(candidate.rounds)))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of rare classes
        for _, step in steps:
            X = _fit_transform(step, X, y)
    if not task.needs_encoding and not sp.issparse(X):
        few = sample_of(rows, task.labels, max(_FILLING_VALUES // X.shape[1], 1), random)
        steps.insert(0, ("encode", task.encoder(few).fit(task.X[few])))

    parameters = best.parameters or task.parameters(
        candidate, typical_distance(X, candidate.kernel)
    )
    model = machine = task.machine(candidate, **parameters, **options)
    if task.regression:
        model = TransformedTargetRegressor(
            machine, transformer=target_scaler(y), check_inverse=False
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*epsilon", UserWarning)  # which the user did not set
        begun = time.monotonic()
        if deadline < math.inf and len(rows) > _FEWEST_ROWS:
            machine.max_time = max(
                _MACHINE_SHARE * (deadline - begun), _least_time(best, len(rows))
            )
            warnings.filterwarnings("ignore", ".*max_time", ConvergenceWarning)
        weighted = {} if task.weights is None else {"sample_weight": take(task.weights, rows)}
        model.fit(X, y, **weighted)
    fitted = getattr(model, "regressor_", model)
    is_cut |= machine.max_time is not None and time.monotonic() - begun >= machine.max_time
    machine.max_time = fitted.max_time = None
    return [*steps, ("svm", model)], best._replace(parameters=parameters, n_rows=len(rows)), is_cut
