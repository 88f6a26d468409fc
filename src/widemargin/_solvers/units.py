"""A change of units, for linear machines whose squares would leave the range of float64.

With costs C = 2^c C', targets t = 2^s t' and weights v = 2^h v', a loss of degree p gives

    |v|^2 / 2 + C loss(t - x.v) = 2^(2h) (|v'|^2 / 2 + C' loss(t' - x'.v')),

where 2h = c + ps and x' = 2^(h - s) x. For the L1 penalty, h = c and the factor is 2^h. So the
costs and the targets can be brought near 1 without any rounding, and x' carries the whole scale.

If x' is tiny, so are the scores, and the loss is linear over their whole range. Then v' is
proportional to x', and the problem is solved with x' raised to a size that float64 can square.
"""

import math
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from .._base.underflow import ORDINARY, warn_of_underflow
from .._checks.sparse import compressed_rows, narrow_csr
from .._typing import Array, Floats, Matrix
from .scale import typical_size

# The exponent to which a tiny x' is raised. The scores are then about 2^-200 per row.
_LEAST_EXPONENT = -100
# This many rows are looked at first, since one entry of ordinary size settles the question.
_SAMPLED_ROWS = 8


def _largest(values: Array, where: Array | bool = True) -> float:
    return max(
        float(values.max(initial=0, where=where)), -float(values.min(initial=0, where=where))
    )


def _exponent(size: float) -> int:
    return math.frexp(size)[1]


def _entries(X: Matrix, is_chosen: Array) -> tuple[Array, Array]:
    """The stored values of a dense or checked sparse X, and a mask of those in the chosen rows."""
    if sp.issparse(X):
        return X.data, is_chosen.repeat(np.diff(X.indptr))
    return X, is_chosen[:, None]


def largest_entry(X: Matrix, sample_weights: Floats) -> float:
    """The largest absolute value in the rows that have weight."""
    return _largest(*_entries(compressed_rows(X) if sp.issparse(X) else X, sample_weights > 0))


def _has_tiny_rows(X: Matrix, bias: float, sample_weights: Floats) -> bool:
    if bias > 1 / ORDINARY:
        return False
    weighted = np.flatnonzero(sample_weights)
    for i in weighted[:: len(weighted) // _SAMPLED_ROWS + 1]:
        if (
            _largest(X.data[X.indptr[i] : X.indptr[i + 1]] if sp.issparse(X) else X[i])
            > 1 / ORDINARY
        ):
            return False
    return 0 < max(largest_entry(X, sample_weights), bias) <= 1 / ORDINARY


def _weighty_targets(targets: Floats, sample_weights: Floats) -> Floats:
    """The targets that may set the units. A row of no weight often holds a fill value."""
    is_weighty = sample_weights > sample_weights.max() / ORDINARY
    return targets if is_weighty.all() else targets[is_weighty]


def has_ordinary_units(
    X: Matrix, bias: float, sample_weights: Floats, costs: Floats, targets: Floats | None
) -> bool:
    """Whether every machine can be solved as it stands. Other units do not help huge features."""
    heaviest = float(sample_weights.max())
    sizes = [heaviest * max(pair) for pair in costs.tolist()]
    if targets is not None:
        targets = _weighty_targets(targets, sample_weights)
        extremes = zip(targets.max(axis=0).tolist(), targets.min(axis=0).tolist(), strict=True)
        sizes += [max(high, -low) or 1.0 for high, low in extremes]
    is_ordinary = 1 / ORDINARY < min(sizes) <= max(sizes) < ORDINARY
    return is_ordinary and not _has_tiny_rows(X, bias, sample_weights)


class Units(NamedTuple):
    """The exponents of two by which each quantity exceeds its value in the solver's units."""

    sample_weights: int
    costs: int
    targets: int
    rows: int
    weights: int
    objective: int

    @classmethod
    def of(
        cls,
        largest: float,
        sample_weights: Floats,
        costs: Floats,
        targets: Floats | None,
        epsilon: float,
        *,
        is_squared: bool,
        is_l1: bool,
    ) -> Self:
        """The units of one machine, or of coupled ones. `largest` is the largest entry of X."""
        s = 0
        if targets is not None:
            s = _exponent(max(typical_size(_weighty_targets(targets, sample_weights)), epsilon))
        of_samples = _exponent(sample_weights.max())
        objective = of_samples + _exponent(costs.max()) + (1 + is_squared) * s
        objective += objective % 2
        h = objective if is_l1 else objective // 2
        lift = max(_LEAST_EXPONENT - (_exponent(largest) + h - s), 0)
        of_costs = objective - (1 + is_squared) * s - of_samples
        return cls(of_samples, of_costs, s, s - h - lift, h - lift, objective)

    def scaled_rows(self, X: Matrix, sample_weights: Floats) -> Matrix:
        """A float64 copy of X in these units. Rows without weight could overflow, so are zero."""
        X = compressed_rows(X) if sp.issparse(X) else X
        values, has_weight = _entries(X, sample_weights > 0)
        scaled = np.zeros(values.shape)
        np.copyto(scaled, values, where=has_weight)
        np.ldexp(scaled, -self.rows, out=scaled)
        return narrow_csr(scaled, X.indices, X.indptr, X.shape) if sp.issparse(X) else scaled

    def check_weights(self, largest_weight: float, largest: float) -> None:
        """Warn of an underflow. The weight and the entry of X are in the solver's units."""
        weight = np.ldexp(largest_weight, self.weights)
        score = np.ldexp(largest_weight * largest, self.weights + self.rows)
        if largest_weight > 0:
            warn_of_underflow(min(weight, score))
