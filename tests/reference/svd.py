"""The SVD module's results, straight from their definitions."""

import numpy as np


def singular_values(matrix, count=None):
    return np.linalg.svd(np.asarray(matrix, float), compute_uv=False)[:count]


def low_rank(matrix, rank):
    left, values, right = np.linalg.svd(np.asarray(matrix, float), full_matrices=False)
    return (left[:, :rank] * values[:rank]) @ right[:rank]


def subspace(rows, count):
    """The leading right singular vectors, padded with zeros beyond the rank."""
    _, values, right = np.linalg.svd(np.asarray(rows, float), full_matrices=False)
    basis = np.zeros((count, right.shape[1]))
    rank = min(count, np.count_nonzero(values > 1e-12 * values[0]))
    basis[:rank] = right[:rank]
    return basis


def projection_distances(X, bases, norm="l2", dtype=float):
    X, order = np.asarray(X, dtype), {"l1": 1, "l2": 2}[norm]
    residuals = (X - X @ basis.T @ basis for basis in np.asarray(bases, dtype))
    return np.column_stack([np.linalg.norm(residual, order, axis=1) for residual in residuals])
