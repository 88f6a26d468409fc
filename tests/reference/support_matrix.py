"""The support matrix machine's two objectives. Any feasible pair brackets the optimum."""

import numpy as np


def _singular_values(matrix):
    return np.linalg.svd(matrix.astype(np.float64), compute_uv=False)


def shrink(matrix, threshold):
    """The matrix with each singular value lowered by `threshold`, stopping at zero."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    return left * np.maximum(values - threshold, 0) @ right


def primal(X, signs, bounds, nuclear, W, intercept):
    losses = 1 - signs * (np.sum(X.astype(np.longdouble) * W, axis=(1, 2)) + intercept)
    hinge = np.broadcast_to(bounds, len(X))[losses > 0] @ losses[losses > 0]
    return float(np.sum(W**2) / 2 + nuclear * _singular_values(W).sum() + hinge)


def dual(X, signs, bounds, nuclear, coef):
    """The dual objective of coef = alpha * signs, which must be feasible."""
    alpha = signs * coef
    assert ((alpha >= 0) & (alpha <= bounds * (1 + 1e-14))).all()
    assert abs(coef.sum()) <= 1e-13 * alpha.sum()
    # Since sum(coef) = 0, centring changes nothing but the rounding.
    centred = X.astype(np.longdouble) - np.median(X, axis=0)
    values = _singular_values(np.sum(coef[:, None, None] * centred, axis=0))
    return alpha.sum() - np.sum(np.maximum(values - nuclear, 0) ** 2) / 2
