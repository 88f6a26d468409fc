"""What to tell the user about a kernel fit that `max_time` stopped, according to the cause."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from .._solvers.problems import Problems, Solution
from .._typing import Matrix

# The features are badly scaled if the widest has this many times the range of the median one.
_UNEVEN_RANGES = 1000.0
# The ranges are those of about this many rows.
_ROWS_SEEN = 256
# A fit is nearly done if its gap is below this many times its tolerance.
_NEARLY_DONE = 100.0
# A well-conditioned problem takes fewer steps per variable than this.
_USUAL_STEPS = 10
# From this many rows, a reduced machine is usually much faster.
_MANY_ROWS = 100_000


def _is_badly_scaled(X: Matrix) -> bool:
    rows = X[np.arange(0, X.shape[0], X.shape[0] // _ROWS_SEEN + 1)].astype(np.float64)
    if sp.issparse(rows):
        ranges = abs(rows).max(axis=0).data
    else:
        ranges = rows.max(axis=0) / 2 - rows.min(axis=0) / 2
    ranges = ranges[ranges > 0]
    return bool(len(ranges) and ranges.max() / _UNEVEN_RANGES > np.median(ranges))


def time_advice(model: Any, X: Matrix, problems: Problems, solution: Solution, tol: float) -> str:
    """The sentences that follow "it reached max_time" in the warning."""
    more = "Raise max_time, or fit again with warm_start=True to go on"
    if solution.unfinished is not None:
        more = f"The model is that of a sample of the rows. {more}"
    elif solution.gap.max() < _NEARLY_DONE * tol:
        return f"The model is close to the optimum. {more}, or raise tol to accept it"
    has_features = not model._fitted_kernel().is_precomputed
    if has_features and _is_badly_scaled(X):
        return f"{more}. The features differ widely in scale, so scaling them may save time"
    if (solution.n_iter > _USUAL_STEPS * np.diff(problems.offsets())).any():
        change = "a lower C" if hasattr(model, "C") else "a higher nu"
        return f"{more}. The problem is ill-conditioned, and {change} would be solved sooner"
    if (
        has_features
        and len(problems.order) >= _MANY_ROWS
        and type(model).__name__ in ("SVC", "SVR")
    ):
        return f"{more}. Reduced{type(model).__name__} is made for this many rows"
    return more
