"""Comparisons of rows in the array API, from which kernels are computed on a device.

X and Z are float64 arrays of the namespace `xp`, and a result has a row for each row of X.
"""

import math
from typing import Any

from .._core.runtime import note_route

# gamma (2 x.z - |x|^2 - |z|^2) is off by about gamma |z|^2 roundoffs wherever its exponential is
# not negligible. As in the core, it is used while that is at most this, by the bits of the type.
_MOST_EXPONENT = {32: 8.0, 64: 1e3}
# A row this far from every z has kernel values of zero. Farther rows are moved to this distance, so
# that they cannot overflow.
_FAR = 1e4


def array_products(xp: Any, X: Any, Z: Any, dtype: Any) -> Any:
    return xp.astype(X, dtype) @ xp.astype(Z, dtype).T


def array_exponents(xp: Any, gamma: float, X: Any, Z: Any, dtype: Any) -> Any:
    """``-gamma |x - z|^2``, accurate wherever its exponential is not negligible."""
    root = math.sqrt(gamma)
    if not root:
        return array_products(xp, xp.zeros_like(X), xp.zeros_like(Z), dtype)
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
            return xp.astype(array_products(xp, left, right, each), dtype, copy=False)
    note_route("device/differences")
    exponents = 0.0
    for j in range(X.shape[1]):
        exponents -= xp.clip(root * (X[:, j : j + 1] - Z[:, j]), -_FAR, _FAR) ** 2
    return xp.astype(exponents, dtype, copy=False)
