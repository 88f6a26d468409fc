"""A change of units, for linear machines whose squares would leave the range of float64.

With costs C = 2^c C', targets t = 2^s t' and weights v = 2^h v', a loss of degree p gives

    |v|^2 / 2 + C loss(t - x.v) = 2^(2h) (|v'|^2 / 2 + C' loss(t' - x'.v')),

where 2h = c + ps and x' = 2^(h - s) x. For the L1 penalty, h = c and the factor is 2^h. So the
costs and the targets can be brought near 1 without any rounding, and x' carries the whole scale.

If x' is tiny, so are the scores, and the loss is linear over their whole range. Then v' is
proportional to x', and the problem is solved with x' raised to a size that float64 can square.
"""

import math
import warnings
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from .._base.limits import user_stacklevel
from .._typing import Floats, Matrix
from .scale import typical_size

# Sizes between 1 / _ORDINARY and _ORDINARY need no change of units.
_ORDINARY = 1e30
# The exponent to which a tiny x' is raised. The scores are then about 2^-200 per row.
_LEAST_EXPONENT = -100
# Numbers below this have lost digits to underflow, or their differences will.
_SMALLEST = 1e-300


def _largest(values: Floats) -> float:
    return max(float(values.max(initial=0)), -float(values.min(initial=0)))


def _exponent(size: float) -> int:
    return math.frexp(size)[1]


def has_ordinary_units(
    X: Matrix, bias: float, sample_weights: Floats, costs: Floats, targets: Floats | None
) -> bool:
    """Whether every machine can be solved as it stands. Other units do not help huge features."""
    heaviest = float(sample_weights.max())
    sizes = [heaviest * max(pair) for pair in costs.tolist()]
    if targets is not None:
        extremes = zip(targets.max(axis=0).tolist(), targets.min(axis=0).tolist(), strict=True)
        sizes += [max(high, -low) or 1.0 for high, low in extremes]
    if not 1 / _ORDINARY < min(sizes) <= max(sizes) < _ORDINARY:
        return False
    if bias > 1 / _ORDINARY:
        return True
    values = X.data if sp.issparse(X) else X
    if _largest(values[:: len(values) // 8 + 1]) > 1 / _ORDINARY:
        return True
    return not 0 < max(_largest(values), bias) <= 1 / _ORDINARY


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
        largest_entry: float,
        sample_weights: Floats,
        costs: Floats,
        targets: Floats | None,
        epsilon: float,
        *,
        is_squared: bool,
        is_l1: bool,
    ) -> Self:
        """The units of one machine, or of coupled ones."""
        s = 0 if targets is None else _exponent(max(typical_size(targets), epsilon))
        of_samples = _exponent(sample_weights.max())
        objective = of_samples + _exponent(costs.max()) + (1 + is_squared) * s
        objective += objective % 2
        h = objective if is_l1 else objective // 2
        lift = max(_LEAST_EXPONENT - (_exponent(largest_entry) + h - s), 0)
        of_costs = objective - (1 + is_squared) * s - of_samples
        return cls(of_samples, of_costs, s, s - h - lift, h - lift, objective)

    def warn_of_underflow(self, largest_weight: float, largest_entry: float) -> None:
        """Both arguments are in the solver's units."""
        with np.errstate(over="ignore"):
            weight = np.ldexp(largest_weight, self.weights)
            score = np.ldexp(largest_weight * largest_entry, self.weights + self.rows)
        if largest_weight > 0 and min(weight, score) < _SMALLEST:
            warnings.warn(
                "The model's weights or scores underflow float64, so its predictions may be "
                "constant. Raise C or the sample weights, or scale X and y.",
                RuntimeWarning,
                stacklevel=user_stacklevel(),
            )
