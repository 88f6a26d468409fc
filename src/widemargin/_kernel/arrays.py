"""Comparisons of rows in the array API, from which kernels are computed on a device.

X and Z are float64 arrays of the namespace `xp`, and a result has a row for each row of X.
"""

import math
from collections.abc import Callable
from typing import Any

from .._core.runtime import NegativeValueError, note_route

# gamma (2 x.z - |x|^2 - |z|^2) is off by about gamma |z|^2 roundoffs wherever its exponential is
# not negligible. As in the core, it is used while that is at most this, by the bits of the type.
_MOST_EXPONENT = {32: 8.0, 64: 1e3}
# A row this far from every z has kernel values of zero. Farther rows are moved to this distance, so
# that they cannot overflow.
_FAR = 1e4
# A sum of squares in [1 / this, this] has lost nothing to underflow, and a few cannot overflow.
_SQUARES_SPAN = 2.0**960
FLOAT32_SPAN = 1e15  # the same for float32


def products(xp: Any, X: Any, Z: Any, dtype: Any) -> Any:
    return xp.astype(X, dtype) @ xp.astype(Z, dtype).T


def euclidean_exponents(xp: Any, gamma: float, X: Any, Z: Any, dtype: Any) -> Any:
    """``-gamma |x - z|^2``, accurate wherever its exponential is not negligible."""
    root = math.sqrt(gamma)
    if not root:
        return products(xp, xp.zeros_like(X), xp.zeros_like(Z), dtype)
    centre = xp.mean(Z, axis=0)
    columns = root * (Z - centre)
    norms = xp.sum(columns**2, axis=1, keepdims=True)
    for each in dict.fromkeys((dtype, xp.float64)):
        if float(xp.max(norms)) <= _MOST_EXPONENT[xp.finfo(each).bits]:
            note_route("device/products")
            rows = xp.clip(root * (X - centre), -_FAR, _FAR)
            own = xp.sum(rows**2, axis=1, keepdims=True)
            # Two more columns bring the norms into the one matrix product.
            left = xp.concat([rows, own, xp.ones_like(own)], axis=1)
            right = xp.concat([2 * columns, -xp.ones_like(norms), -norms], axis=1)
            return xp.astype(products(xp, left, right, each), dtype, copy=False)
    note_route("device/differences")
    exponents = 0.0
    for j in range(X.shape[1]):
        exponents -= xp.clip(root * (X[:, j : j + 1] - Z[:, j]), -_FAR, _FAR) ** 2
    return xp.astype(exponents, dtype, copy=False)


def _summing_type(xp: Any, gamma: float, Z: Any, dtype: Any) -> Any:
    """`dtype` if rounding the rows to it moves ``gamma sum |x - z|`` by only a few roundoffs."""
    reach = gamma * float(xp.max(xp.sum(xp.abs(Z), axis=1)))
    return dtype if reach <= _MOST_EXPONENT[32] else xp.float64


def _scaled(xp: Any, gamma: float, X: Any, dtype: Any) -> Any:
    """`X` in this type. Float32 holds ``gamma X``, clipped so that nothing can overflow."""
    return X if dtype == xp.float64 else xp.astype(xp.clip(gamma * X, -_FAR, _FAR), dtype)


def _exponents(xp: Any, term: Callable[..., Any], gamma: float, X: Any, Z: Any, dtype: Any) -> Any:
    """``-gamma sum_j term(x_j, z_j)``, for a term that is linear in the scale of the rows."""
    if not gamma:
        return products(xp, xp.zeros_like(X), xp.zeros_like(Z), dtype)
    summed = _summing_type(xp, gamma, Z, dtype)
    X, Z, total = _scaled(xp, gamma, X, summed), _scaled(xp, gamma, Z, summed), 0.0
    for j in range(X.shape[1]):
        total += term(X[:, j : j + 1], Z[:, j])
    factor = gamma if summed == xp.float64 else 1.0
    return xp.astype(xp.clip(-factor * total, -_FAR, 0.0), dtype, copy=False)


def manhattan_exponents(xp: Any, gamma: float, X: Any, Z: Any, dtype: Any) -> Any:
    """``-gamma sum |x - z|``."""
    centre = xp.mean(Z, axis=0)
    # Centring serves only to admit float32. Far from the centre it would lose digits.
    if _summing_type(xp, gamma, Z - centre, dtype) != xp.float64:
        X, Z = X - centre, Z - centre
    return _exponents(xp, lambda x, z: xp.abs(x - z), gamma, X, Z, dtype)


def chi2_exponents(xp: Any, gamma: float, X: Any, Z: Any, dtype: Any) -> Any:
    """``-gamma sum (x - z)^2 / (x + z)``."""
    if bool(xp.any(X < 0)):
        raise NegativeValueError

    def term(x: Any, z: Any) -> Any:
        half = x / 2 - z / 2
        return half * (half / (x / 4 + xp.finfo(x.dtype).smallest_normal + z / 4))

    return _exponents(xp, term, gamma, X, Z, dtype)


def _unit_rows(xp: Any, X: Any) -> Any:
    largest = xp.max(xp.abs(X), axis=1, keepdims=True)
    X = X / xp.where(largest > 0, largest, xp.ones_like(largest))  # so that no square overflows
    return X / xp.clip(xp.sqrt(xp.sum(X**2, axis=1, keepdims=True)), 1.0, None)


def cosines(xp: Any, X: Any, Z: Any, dtype: Any) -> Any:
    """``x.z / (|x| |z|)``, or 0 if a row is zero."""
    return products(xp, _unit_rows(xp, X), _unit_rows(xp, Z), dtype)


def product_ratios(xp: Any, X: Any, Z: Any, dtype: Any) -> Any:
    """``x.z / (x.x + z.z - x.z)``, or 1 if both rows are zero."""
    own, others = xp.sum(X**2, axis=1), xp.sum(Z**2, axis=1)
    norms = xp.concat([own, others])
    is_zero = xp.concat([xp.all(X == 0, axis=1), xp.all(Z == 0, axis=1)])

    def fits(span: float) -> bool:
        return bool(xp.all(is_zero | ((norms > 1 / span) & (norms < span))))

    if not fits(_SQUARES_SPAN):
        raise ValueError("The length of a row of X overflows or underflows float64. Scale X.")
    each = dtype if fits(FLOAT32_SPAN) else xp.float64
    shared = products(xp, X, Z, each)
    total = xp.astype(own, each)[:, None] + xp.astype(others, each) - shared
    both_zero = xp.astype(total == 0, each)
    return xp.astype((shared + both_zero) / (total + both_zero), dtype, copy=False)
