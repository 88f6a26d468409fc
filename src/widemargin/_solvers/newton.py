"""Calls into the core's Newton solver: for linear SVMs, twin planes and machines on matrices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from .._base.limits import Control
from .._checks.sparse import used_columns
from .._core import linear
from .._typing import Array, Floats, Indices, Matrix
from .problems import Problems, Solution

# The scores of twin planes and machines on matrices are not computed.
_NO_SCORES = np.empty(0)


class TwinPenalties(NamedTuple):
    """What twin planes add to `Problems`."""

    ridge: Floats  # (n_problems,)
    costs: Floats  # (n_problems, n_costs); each plane is solved once for each of its costs


@dataclass(frozen=True)
class Fit(Solution):
    """The solution of twin planes or of machines on matrices.

    It has no scores, and its objective is the primal's. A multi-rank machine's row of `weights`
    holds U' and then V'.
    """

    weights: Matrix = None
    flat: Any = None  # for twin planes, (n_problems,): whether each is the constant f = -1
    objective_path: Any = None  # for multi-rank machines, (max_iter, n_problems)

    @classmethod
    def joined(cls, fits: Sequence[Self]) -> Self:
        """The problems of several fits of twin planes, one after another."""
        arrays = [name for name, value in vars(fits[0]).items() if isinstance(value, np.ndarray)]
        joined: Any = {name: np.concatenate([vars(fit)[name] for fit in fits]) for name in arrays}
        return cls(**joined)


def hessian_size(X: Matrix, n_rows: int) -> int:
    """The size of the matrices that Newton's method factorises for a problem of so many rows."""
    return min(n_rows, len(used_columns(X)) if sp.issparse(X) else X.shape[1])


def hinge_part(problems: Problems) -> Problems:
    """The same problems without the twin planes' own rows, which have no dual variables."""
    sides = problems.sides
    return replace(problems, sides=sides.only_entries(sides.signs != linear.OWN_SIDE))


def weight_starts(X: Matrix, problems: Problems) -> Indices:
    """Where each problem's weights begin in one flat array, and then that array's length.

    If X is sparse, a problem needs room for no more weights than its rows have stored values.
    """
    if not sp.issparse(X):
        return np.arange(len(problems.sides) + 1) * X.shape[1]
    stored = np.r_[0, np.diff(X.indptr)[problems.order].cumsum()]
    by_value = replace(problems, group_start=stored[problems.group_start])
    return np.r_[0, np.minimum(np.diff(by_value.offsets()), X.shape[1]).cumsum()]


def _fields(
    outputs: tuple[Array, ...], starts: Indices | None, width: int, cost: int = 0
) -> dict[str, Any]:
    """The fields of a `Solution`, except for its scores, from the core's outputs for one cost."""
    coef, results, weights, columns = (None if part is None else part[cost] for part in outputs)
    assert results is not None
    fields = {name: results[name].copy() for name in results.dtype.names} | {"coef": coef}
    if weights is None:
        return fields
    if columns is None:
        weights = weights.reshape(len(results), width)
    else:
        weights = sp.csr_array((weights, columns, starts), shape=(len(results), width), copy=False)
        weights.indptr = weights.indptr.copy()  # the next line changes it in place
        weights.eliminate_zeros()
        weights.sort_indices()
    return fields | {"weights": weights, "needs_weights": True}


def solve_by_newton(
    X: Matrix,
    problems: Problems,
    control: Control,
    *,
    with_weights: bool = True,
    max_cg_steps: int = 0,
    given: Solution | None = None,
) -> Solution:
    """Solve the problems for K = XX'.

    If `max_cg_steps` is not zero, no Hessian is factorised. Newton steps then come from conjugate
    gradients, and a problem that needs more than `max_cg_steps` iterations of them in total ends
    with `Outcome.MAX_ITER`.

    If a solution is `given`, no step is taken. It is returned with the weights X'b, and with the
    scores, gap and outcome that those give.
    """
    starts = weight_starts(X, problems) if with_weights else None
    offsets = problems.offsets()
    outputs, scores = linear.solve_svms(X, problems, offsets, control, starts, max_cg_steps, given)
    return Solution(scores=scores, **_fields(outputs, starts, X.shape[1]))


def solve_twin_planes(
    X: Matrix, problems: Problems, control: Control, penalties: TwinPenalties, norm_rank: int = 0
) -> list[Fit]:
    """A fit for each cost. A `norm_rank` of k > 0 puts the ridge on the k-support norm."""
    starts, offsets = weight_starts(X, problems), hinge_part(problems).offsets()
    outputs, flat = linear.solve_twin_planes(
        X, problems, offsets, control, starts, penalties, norm_rank
    )
    return [
        Fit(scores=_NO_SCORES, flat=flat[cost], **_fields(outputs, starts, X.shape[1], cost))
        for cost in range(len(flat))
    ]


def solve_multirank(
    X: Matrix,
    problems: Problems,
    control: Control,
    penalties: TwinPenalties | None = None,
    *,
    height: int,
    first_factor: Floats,
) -> list[Fit]:
    """Fit multi-rank SVMs or, with `penalties`, twin planes. Returns a list of one `Fit`.

    Each row of X is a flattened matrix of this `height`. `first_factor` is the factor that the
    first step holds fixed.
    """
    width = len(first_factor) * (height + X.shape[1] // height)
    starts, offsets = np.arange(len(problems.sides) + 1) * width, hinge_part(problems).offsets()
    outputs, flat, path = linear.solve_multirank(
        X, problems, offsets, control, starts, penalties, height, first_factor
    )
    fields = _fields(outputs, starts, width)
    return [Fit(scores=_NO_SCORES, flat=flat, objective_path=path, **fields)]


def solve_support_matrix(
    X: Array, problems: Problems, control: Control, height: int, settings: Sequence[Any]
) -> list[Fit]:
    """A fit for each setting (C, nuclear). Each row of X is a flattened matrix of this `height`."""
    starts, (costs, nuclear) = weight_starts(X, problems), np.array(settings).T.copy()
    outputs = linear.solve_support_matrix(
        X, problems, problems.offsets(), control, starts, height, costs, nuclear
    )
    return [
        Fit(scores=_NO_SCORES, **_fields(outputs, starts, X.shape[1], place))
        for place in range(len(settings))
    ]
