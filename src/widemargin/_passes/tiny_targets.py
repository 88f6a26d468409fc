"""A change of units for regression targets whose squares would underflow float64.

Under a squared loss the solution is proportional to the targets and epsilon, so it is the case of
`_solvers/units.py` in which the rows and the costs stay as they are.
"""

from dataclasses import replace

import numpy as np

from .._base.underflow import exponent_if_tiny, warn_of_underflow
from .._typing import Floats
from .driver import Minimum
from .loss import SquaredLoss
from .sources import Source

# A warm start is dropped if it is over this many times the targets, since it could overflow.
_LARGEST_START = 1e30


def raise_targets(source: Source, loss: SquaredLoss, start: Floats) -> tuple[SquaredLoss, Floats]:
    """The loss and the starting points, in units in which any tiny targets are near 1."""
    if loss.epsilon is None:
        return loss, start
    sizes = np.maximum(source.highest, -source.lowest)
    if loss.epsilon > 0:  # the machines share it, and so must share their units
        sizes[:] = max(sizes.max(), loss.epsilon)
    if not (exponents := np.array([exponent_if_tiny(size) for size in sizes])).any():
        return loss, start
    is_kept = (exponents == 0) | (np.abs(start).max(axis=1) / _LARGEST_START <= sizes)
    raised = replace(loss, epsilon=np.ldexp(loss.epsilon, -exponents[0]), exponents=exponents)
    return raised, np.ldexp(start * is_kept[:, None], -exponents[:, None])


def in_given_units(found: Minimum, loss: SquaredLoss) -> Minimum:
    """The minimum of a loss from `raise_targets`, in the units of the caller's targets."""
    if loss.exponents is None:
        return found
    points = np.ldexp(found.points, loss.exponents[:, None])
    if (has_weights := found.points[:, :-1].any(axis=1)).any():
        warn_of_underflow(np.abs(points[has_weights, :-1]).max(axis=1).min())
    return found._replace(points=points, objective=np.ldexp(found.objective, 2 * loss.exponents))
