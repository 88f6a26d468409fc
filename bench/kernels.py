"""The Laplacian, chi2, cosine and Tanimoto kernels, against scikit-learn's fastest way to them.

That is a Gram matrix followed by `SVC(kernel="precomputed")`, or for the cosine kernel also a
linear `SVC` on normalised rows. A second table compares the Laplacian kernel with our own rbf.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.optimize import brentq
from sklearn import svm
from sklearn.metrics import pairwise
from sklearn.preprocessing import normalize

import widemargin as wm

from .cases import Case, prepare
from .common import best_time, geometric_mean, parser, print_header, print_machine, print_row

N_ROWS, N_QUERIES, C = 8000, 2000, 10

# Each kernel's data sets, and how their features are prepared.
CASES = {
    "laplacian": {"magic": "standardised", "letter": "dense", "w8a": "sparse"},
    "chi2": {"letter": "dense", "usps": "unit", "w8a": "sparse"},
    "cosine": {"usps": "standardised", "mnist": "pixels", "news20": "tf-idf"},
    "tanimoto": {"fingerprints": "dense", "a9a": "dense", "w8a": "sparse"},
}
AGAINST_RBF = ("magic", "ijcnn1", "covtype_50k", "letter", "usps")


def fingerprints(n_rows: int, n_bits: int = 2048) -> tuple[Any, Any]:
    """Molecules of about 55 bits, made of shared fragments that decide a noisy activity."""
    rng = np.random.default_rng(0)
    fragments = rng.integers(n_bits, size=(1500, 6))
    chosen = (1500 * rng.random((n_rows, 10)) ** 2).astype(int)
    X = np.zeros((n_rows, n_bits), np.uint8)
    np.put_along_axis(X, fragments[chosen].reshape(n_rows, -1), 1, axis=1)
    return X, rng.normal(size=1500)[chosen].sum(axis=1) + rng.normal(size=n_rows) > 0


def rows_of(data: str, features: str, folder: Path | None) -> tuple[Any, Any, Any]:
    if data == "fingerprints":
        X, y = fingerprints(N_ROWS + N_QUERIES)
        return X[:N_ROWS], y[:N_ROWS], X[N_ROWS:]
    n_rows = 6000 if data == "usps" else N_ROWS
    X, y, queries, _ = prepare(Case(data, features=features, n_rows=n_rows), folder)
    return X, y, queries[:N_QUERIES].clip(0) if features == "unit" else queries[:N_QUERIES]


def dense(X: Any) -> Any:
    return X.toarray() if sp.issparse(X) else X


def tanimoto(X: Any, Z: Any) -> Any:
    """For binary rows, by one float32 matrix product."""
    rows = dense(X).astype(np.float32)
    columns = rows if Z is X else dense(Z).astype(np.float32)
    shared = rows @ columns.T
    either = rows.sum(axis=1)[:, None] + columns.sum(axis=1) - shared
    return np.divide(shared, either, out=np.ones(shared.shape), where=either > 0)


def gram_function(name: str, gamma: float) -> Callable[[Any, Any], Any]:
    if name == "tanimoto":
        return tanimoto
    if name == "cosine":
        return pairwise.cosine_similarity  # type: ignore[no-any-return]
    convert = dense if name == "chi2" else lambda X: X
    return lambda X, Z: pairwise.pairwise_kernels(
        convert(X), convert(Z), metric=name, gamma=gamma, n_jobs=-1
    )


def peer_times(name: str, gamma: float, X: Any, y: Any, queries: Any) -> tuple[float, float, Any]:
    """Scikit-learn's best times to fit and to predict, and its labels."""
    gram, given = gram_function(name, gamma), svm.SVC(kernel="precomputed", C=C, cache_size=2000)
    fit, _ = best_time(lambda: given.fit(gram(X, X), y), 0.5)
    predict, labels = best_time(lambda: given.predict(gram(queries, X)), 0.3)
    if name == "cosine" and not sp.issparse(X):  # on sparse rows this way is many times slower
        linear = svm.SVC(kernel="linear", C=C, cache_size=2000)
        fit = min(fit, best_time(lambda: linear.fit(normalize(X), y), 0.5)[0])
        predict = min(predict, best_time(lambda: linear.predict(normalize(queries)), 0.3)[0])
    return fit, predict, labels


def own_times(model: wm.SVC, X: Any, y: Any, queries: Any) -> tuple[float, float, Any]:
    fit, _ = best_time(partial(model.fit, X, y), 0.3)
    return fit, *best_time(partial(model.predict, queries), 0.2, pause=0)


def against_scikit_learn(name: str, folder: Path | None) -> list[float]:
    gains = []
    for data, features in CASES[name].items():
        X, y, queries = rows_of(data, features, folder)
        model = wm.SVC(kernel=name, C=C)
        fit, predict, labels = own_times(model, X, y, queries)
        peer_fit, peer_predict, expected = peer_times(name, model._gamma, X, y, queries)
        gains.append(peer_fit / fit)
        same = float(np.mean(labels == expected))
        print_row([name, data, fit, peer_fit, gains[-1], peer_predict / predict, same])
    return gains


def against_rbf(data: str, folder: Path | None) -> None:
    """The rbf kernel gets the gamma at which it has as many support vectors."""
    n_rows = 6000 if data == "usps" else 15_000
    X, y, queries, _ = prepare(Case(data, n_rows=n_rows), folder)
    laplacian = wm.SVC(kernel="laplacian", C=C)
    fit, predict, _ = own_times(laplacian, X, y, queries)

    def rbf(octaves: float) -> wm.SVC:
        return wm.SVC(C=C, gamma=2**octaves / X.shape[1])

    def excess(octaves: float) -> int:
        return len(rbf(octaves).fit(X, y).support_) - len(laplacian.support_)

    matched = rbf(0 if excess(0) >= 0 else brentq(excess, 0, 7, xtol=0.1))
    rbf_fit, rbf_predict, _ = own_times(matched, X, y, queries)
    sizes = len(laplacian.support_), len(matched.support_)
    print_row([data, *sizes, fit / rbf_fit, predict / rbf_predict])


def main() -> None:
    options = parser(__doc__).parse_args()
    wanted = options.cases or [*CASES, "rbf"]
    print_machine()
    print_header("Kernel", "Data", "Fit, s", "Peer, s", "Fit gain", "Predict gain", "Same labels")
    gains = [
        gain
        for name in CASES
        if name in wanted
        for gain in against_scikit_learn(name, options.data)
    ]
    if gains:
        print(
            f"\nFit gain: {geometric_mean(gains):.3g} in geometric mean, {min(gains):.3g} at least"
        )
    if "rbf" in wanted:
        print_header("Data", "Laplacian vectors", "rbf vectors", "Fit / rbf", "Predict / rbf")
        for data in AGAINST_RBF:
            against_rbf(data, options.data)
