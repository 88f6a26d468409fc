"""Continuation in C, for a machine whose steps keep being cut short.

At a large C on nearly separable classes, a Newton step soon meets an inactive row, which stops it
like a wall. Rows then enter and leave one at a time, for hundreds of steps. From the solution at a
tenth of that C, a few steps suffice, since the active rows then mostly just leave.

So such a machine's costs are multiplied by a factor below 1, which rises again as each problem is
roughly solved. A pass's sums are linear in the costs, so a new factor needs no new pass.
"""

import numpy as np

from .._typing import Floats
from .descent import Descent
from .rows import Block, Rows

# The factor is divided by _RETREAT once the descent's blockage reaches this.
_MOST_BLOCKAGE, _RETREAT = 2.0, 1000.0
_LEAST_FACTOR = 1e-30
# A problem is roughly solved at this gap, or when a step that is not blocked gains less than this
# share of the objective, or after this many passes without progress.
_ROUGH_GAP, _SMALL_GAIN, _PATIENCE = 1.0, 0.003, 6
# The factor rises by a growth within these limits. That doubles after a problem that took few
# steps, and halves after one that took many.
_LEAST_GROWTH, _FIRST_GROWTH, _MOST_GROWTH = 3.0, 5.0, 100.0
_FEW_STEPS, _MANY_STEPS = 1, 6
# Weights are even if their mean is at most this multiple of their geometric mean.
_MOST_UNEVEN = 10.0


def _sum_weights(block: Block, n_threads: int) -> Floats:
    weights = block.weights_of(block.rows())
    weights = weights[weights > 0]
    return np.array([len(weights), weights.sum(), np.log(weights).sum()])


def has_even_weights(rows: Rows) -> bool:
    """If not, continuation only adds steps: a factor that eases the heavy rows erases the rest."""
    count, total, logs = np.sum(rows.map(_sum_weights), axis=0)
    return bool(np.log(total / count / _MOST_UNEVEN) <= logs / count)


class Continuation:
    """One machine's factor of the costs. Once it has begun to rise, it never falls again."""

    def __init__(self) -> None:
        self.factor = 1.0
        self._growth: float | None = None

    def adjust(self, descent: Descent, may_rise: bool) -> bool:
        """Change the factor if the descent's last step calls for that, and say whether it did."""
        if descent.is_searching or descent.best is None:
            return False
        is_near = descent.best.gap <= _ROUGH_GAP
        may_fall = self._growth is None and self.factor > _LEAST_FACTOR
        if may_fall and descent.blockage >= _MOST_BLOCKAGE and not is_near:
            self.factor /= _RETREAT
            return True
        is_solved = is_near or descent.free_gain < _SMALL_GAIN or descent.n_idle >= _PATIENCE
        if self.factor == 1 or not (is_solved and may_rise):
            return False
        if self._growth is None:
            self._growth = _FIRST_GROWTH
        elif descent.n_steps <= _FEW_STEPS:
            self._growth = min(2 * self._growth, _MOST_GROWTH)
        elif descent.n_steps >= _MANY_STEPS:
            self._growth = max(self._growth / 2, _LEAST_GROWTH)
        self.factor *= self._growth
        if self.factor > 1 / 2:
            self.factor = 1.0
        return True
