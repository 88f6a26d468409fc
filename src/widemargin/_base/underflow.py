"""The sizes at which float64 loses a linear machine's numbers, and the warning when it does."""

import math
import warnings

from .._checks.stack import user_stacklevel

# Sizes between 1 / ORDINARY and ORDINARY can be squared and summed without a change of units.
ORDINARY = 1e30
# Numbers below this have lost digits to underflow, or their differences will.
_SMALLEST = 1e-300


def exponent_if_tiny(size: float) -> int:
    """The exponent of two of a size that needs a change of units to be squared, and otherwise 0."""
    return math.frexp(size)[1] if size <= 1 / ORDINARY else 0


def warn_of_underflow(size: float) -> None:
    """Warn if this size of a model's weights or scores, which should not be zero, is too small."""
    if size < _SMALLEST:
        warnings.warn(
            "The model's weights or scores underflow float64, so its predictions may be "
            "constant. Raise C or the sample weights, or scale X and y.",
            RuntimeWarning,
            stacklevel=user_stacklevel(),
        )
