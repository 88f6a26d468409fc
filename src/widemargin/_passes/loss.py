"""The squared losses, and the sums that one pass over the rows gives for them.

Each machine minimises ``|w|^2 / 2 + sum_i cost_i r_i^2``, where the score f_i is linear in w. For
the squared hinge the target y_i is +1 or -1, and the residual is ``r_i = y_i (1 - y_i f_i)+``. In
regression it is ``y_i - f_i``, shrunk toward zero by epsilon. Row i's dual coefficient is
``2 cost_i r_i``, and the row is active if that is not zero.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import scipy.sparse as sp

from .._checks.foreign import take_to_host
from .._core.runtime import NotFiniteError
from .._typing import Data, Floats, Indices, Matrix
from .rows import Block

N_TOTALS = 4
# Sums over two sides count as equal if they differ by less than this share.
ROUNDED_BALANCE = 2.0**-42
# A block is taken in pieces of about this many rows times machines.
_PIECE_VALUES = 1 << 20
# The lightest row's chance to be sampled for a Hessian, relative to a row of the mean cost.
_LEAST_ODDS = 0.25


@dataclass(frozen=True)
class SquaredLoss:
    """Each row's target and cost in each machine. The cost is C times the row's weights."""

    C: float
    epsilon: float | None  # None for the hinge
    # If y holds class numbers: for each machine, the class whose target is +1.
    positive: Indices | None = None
    # Further factors of the costs, with a row for each class, or for 0 and 1 of an indicator.
    # There is a column for each machine, or one for all.
    factors: Floats | None = None
    # A fold whose rows cost nothing, and the number of folds.
    held_out: tuple[int, int] | None = None
    # Each machine's regression targets are divided by 2 to this power: see `tiny_targets.py`.
    exponents: Indices | None = None

    @property
    def is_quadratic(self) -> bool:
        """Whether every row is always active, so that the Hessian is constant."""
        return self.epsilon == 0

    def terms(self, block: Block, rows: Indices, machines: Indices) -> tuple[Floats, Floats]:
        """The targets and the costs, both of shape (len(rows), len(machines))."""
        y, costs = block.y[rows], np.full((1, 1), self.C)
        if self.positive is not None:
            targets, classes = 2.0 * (y[:, None] == self.positive[machines]) - 1, y[:, None]
        elif sp.issparse(y):
            indicators = y[:, machines].toarray().astype(np.float64)
            targets, classes = 2 * indicators - 1, indicators.astype(np.intp)
        else:
            targets = y[:, machines]
        if self.exponents is not None:  # a row without weight could overflow
            has_weight = block.weights_of(rows)[:, None] > 0
            targets = np.ldexp(targets * has_weight, -self.exponents[machines])
        if self.factors is not None:
            costs = costs * self.factors[classes, machines if self.factors.shape[1] > 1 else 0]
        if block.weights is not None:
            costs = costs * block.weights[rows, None]
        if self.held_out is not None:
            costs = costs * (block.folds(rows, self.held_out[1]) != self.held_out[0])[:, None]
        return targets, np.broadcast_to(costs, targets.shape)


def residuals(xp: Any, scores: Any, targets: Any, epsilon: float | None) -> Any:
    """The residuals, in the array namespace `xp`. An `epsilon` of None stands for the hinge."""
    errors = targets - scores
    if epsilon is None:
        return xp.where(errors * targets < 0, xp.zeros_like(errors), errors)
    return errors - xp.clip(errors, -epsilon, epsilon)


class Sums(NamedTuple):
    """What a pass gives. Each array's first two axes are the machine and the side.

    Side 0 is the rows whose dual coefficient is positive, and side 1 those where it is negative.
    """

    columns: Floats  # sum_i |dual coefficient| times each column of row i
    coef: Floats  # sum_i |dual coefficient|
    loss: Floats
    n_active: Floats
    cost: Floats  # of the active rows

    @classmethod
    def unpack(cls, packed: Floats) -> Self:
        """From one array that holds them all along its last axis, as passes add them up."""
        return cls(packed[..., :-N_TOTALS], *np.moveaxis(packed[..., -N_TOTALS:], -1, 0))


def packed_sums(
    xp: Any, columns: Any, scores: Any, targets: Any, costs: Any, epsilon: float | None
) -> Any:
    """The packed `Sums` of rows whose `columns` are stored, in the array namespace `xp`."""
    errors, sides = residuals(xp, scores, targets, epsilon), []
    for sign in (1, -1):
        sizes = xp.clip(sign * errors, 0.0, None)
        coef, active = 2 * costs * sizes, xp.astype((costs > 0) & (sizes > 0), scores.dtype)
        totals = [xp.sum(each, axis=0) for each in (coef, coef * sizes / 2, active, active * costs)]
        products = xp.astype((columns.T @ xp.astype(coef, columns.dtype)).T, coef.dtype)
        sides.append(xp.concat([products, xp.stack(totals, axis=1)], axis=1))
    return xp.stack(sides, axis=1)


class Query(NamedTuple):
    """What a pass is asked about. Apart from the `Columns`, it is all that a task needs."""

    loss: SquaredLoss
    machines: Indices
    coef: Floats  # a row for each of those machines
    intercept: Floats
    float32: bool = False  # whether that precision is enough
    share: float = 1.0  # of the rows, which are taken by their lots


class Columns(Protocol):
    """The values that a row has in a model: scores are ``columns @ coef.T + intercept``."""

    def scores(self, X: Data, rows: Indices, query: Query, n_threads: int) -> Floats: ...

    def sums(
        self, X: Data, rows: Indices, query: Query, targets: Floats, costs: Floats, n_threads: int
    ) -> Floats:
        """The packed `Sums` of these rows."""


def _piece_rows(query: Query) -> int:
    return int(_PIECE_VALUES / len(query.machines) / query.share) + 1


def sum_block(columns: Columns, query: Query, block: Block, n_threads: int) -> Floats:
    """The task of a pass."""
    total = np.zeros((len(query.machines), 2, query.coef.shape[1] + N_TOTALS))
    for piece in block.pieces(_piece_rows(query)):
        if len(rows := piece.rows(query.share)):
            targets, costs = query.loss.terms(piece, rows, query.machines)
            try:
                total += columns.sums(block.X, rows, query, targets, costs, n_threads)
            except NotFiniteError as error:
                raise NotFiniteError(block.offset + error.sample) from None
    return total


def sample_active(
    columns: Columns,
    query: Query,
    rates: Floats,
    shares: Floats,
    reaches: Floats,
    factors: Floats,
    block: Block,
    n_threads: int,
) -> tuple[Matrix, Floats]:
    """Sample each machine's active rows, for an estimate of its Hessian.

    Machine j takes an active row with the probability ``rates[j] * cost``, which for a row of the
    mean cost is ``shares[j]``. No row gets much less than that, or a few rows of huge weight would
    be the whole sample. A row counts as active if a change of ``reaches[j]`` in its score would
    make it so. Returns the rows that any machine takes, and for each machine their multipliers:
    ``2 factors[j] cost / probability``, or 0.
    """
    chosen, multipliers = [], []
    for piece in block.pieces(_piece_rows(query)):
        rows = piece.rows(query.share)
        targets, costs = query.loss.terms(piece, rows, query.machines)
        with np.errstate(over="ignore"):
            odds = np.clip(rates * costs, _LEAST_ODDS * shares * (costs > 0), 1)
        taken = piece.lots(rows)[:, None] < query.share * odds
        kept = np.flatnonzero(taken.any(axis=1))
        if len(kept) and not query.loss.is_quadratic:
            scores = columns.scores(block.X, rows[kept], query, n_threads)
            errors, epsilon = targets[kept] - scores, query.loss.epsilon
            depths = errors * targets[kept] if epsilon is None else np.abs(errors) - epsilon
            taken[kept] &= depths > -reaches
            kept = kept[taken[kept].any(axis=1)]
        chosen.append(rows[kept])
        sizes = np.zeros((len(kept), len(rates)))
        multipliers.append(np.divide(2 * costs[kept], odds[kept], out=sizes, where=taken[kept]))
    return take_to_host(block.X, np.concatenate(chosen)), factors * np.concatenate(multipliers)
