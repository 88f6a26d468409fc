"""The hash of each row's values."""

import numpy as np


def row_hashes(X):
    factors = np.arange(1, X.shape[1] + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    factors ^= factors >> np.uint64(29)
    factors *= factors | np.uint64(1)
    factors = (factors ^ factors >> np.uint64(32)) | np.uint64(1)
    words = (X.astype(np.float64) + 0.0).view(np.uint64)
    words = (words ^ words >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    return ((words ^ words >> np.uint64(32)) * factors).sum(axis=1)
