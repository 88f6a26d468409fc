"""Matrices with chosen singular values, and structured ones that trouble decompositions."""

import numpy as np

SPECTRA = {
    "decaying": lambda i, n: 1 / (1 + i) ** 1.5,
    "graded": lambda i, n: 10 ** (-18 * i / n),
    "steep": lambda i, n: 10.0**-i,
    "equal": lambda i, n: np.ones(n),
    "repeated": lambda i, n: 0.2 ** (i // 3),
    "clustered": lambda i, n: 0.1 ** (i // 4) * (1 - 1e-9 * i),
    "deficient": lambda i, n: np.maximum(3 - i, 0),
    "cliff": lambda i, n: np.where(i < 1, 1, 1.1e-4 * 0.999**i),
    "zero": lambda i, n: np.zeros(n),
}

STRUCTURES = {
    "constant": lambda rng, shape: np.full(shape, 0.1),
    "identity": lambda rng, shape: np.eye(*shape),
    "diagonal": lambda rng, shape: np.eye(*shape) * rng.permutation(shape[1]) ** 4.0,
    "triangle": lambda rng, shape: np.tri(*shape),
    "band": lambda rng, shape: np.eye(*shape) - np.eye(*shape, k=1),
    "sparse": lambda rng, shape: rng.normal(size=shape) * (rng.random(shape) < 0.01),
    "offset": lambda rng, shape: 1e6 + rng.normal(size=shape),
    "columns": lambda rng, shape: rng.normal(size=shape) * 10 ** rng.uniform(-99, 0, shape[1]),
}

KINDS = [*SPECTRA, *STRUCTURES]


def orthonormal_rows(rng, count, length):
    return np.linalg.qr(rng.normal(size=(length, count)))[0].T


def hard_matrix(rng, kind, shape):
    if kind in STRUCTURES:
        return STRUCTURES[kind](rng, shape)
    n = min(shape)
    left, right = (orthonormal_rows(rng, n, side) for side in shape)
    return (left.T * SPECTRA[kind](np.arange(n), n)) @ right
