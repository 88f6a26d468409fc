"""The data of the linear machines' benchmark: real sets, and generated ones that are larger."""

from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize, scale

from .common import load


def zipf_text(n_rows: int = 500_000, n_words: int = 200_000, length: int = 75) -> tuple[Any, Any]:
    """Sublinear tf-idf rows of words with Zipf's frequencies. A tenth of the words carry signal."""
    rng = np.random.default_rng(0)
    frequencies = 1 / np.arange(1, n_words + 1)
    words = rng.choice(n_words, n_rows * length, p=frequencies / frequencies.sum()).astype(np.int32)
    starts = length * np.arange(n_rows + 1, dtype=np.int32)
    counts = sp.csr_matrix((np.ones(len(words)), words, starts), (n_rows, n_words))
    counts.sum_duplicates()
    X = TfidfTransformer(sublinear_tf=True).fit_transform(counts)
    signal = X @ np.where(rng.random(n_words) < 0.1, rng.normal(size=n_words), 0)
    return X, (signal - np.median(signal)) / signal.std() + 0.3 * rng.normal(size=n_rows) > 0


def correlated_table(n_rows: int, width: int = 50) -> tuple[Any, Any]:
    """Standardised, mildly correlated columns, and a linear target with half as much noise."""
    rng = np.random.default_rng(0)
    mixing = np.eye(width) + 0.1 * rng.normal(size=(width, width))
    X = rng.normal(size=(n_rows, width)) @ (mixing / np.linalg.norm(mixing, axis=0))
    return X, scale(X @ rng.normal(size=width)) + 0.5 * rng.normal(size=n_rows)


def embeddings(n_rows: int = 50_000, width: int = 384, n_classes: int = 100) -> tuple[Any, Any]:
    """Unit rows around class means, with a common offset and variances that fall as 1 / rank."""
    rng = np.random.default_rng(0)
    labels = rng.integers(n_classes, size=n_rows)
    means = 0.5 * rng.normal(size=width) + 0.22 * rng.normal(size=(n_classes, width))
    rotation = np.linalg.qr(rng.normal(size=(width, width)))[0]
    axes = rotation / np.sqrt(np.arange(1, width + 1))[:, None]
    return normalize((means[labels] + rng.normal(size=(n_rows, width))) @ axes), labels


def linear_set(name: str, folder: Path | None) -> tuple[Any, Any]:
    if name == "text":
        return zipf_text()
    if name == "embeddings":
        return embeddings()
    if name == "table":
        X, target = correlated_table(1_000_000)
        return X, target > 0
    if name == "table, regression":
        return correlated_table(200_000)
    arrays = load(name, folder)
    X, y = arrays["X"], arrays["y"]
    if name == "news20":
        return TfidfTransformer().fit_transform(X), y
    if name == "covtype_50k":
        return scale(X.astype(float)), y == 1
    if name == "mnist":
        return X.reshape(len(X), -1) / 255, y
    return X.astype(float), y
