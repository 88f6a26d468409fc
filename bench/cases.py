"""The kernel machines' benchmark cases: rbf, C=10 and standardised features, unless noted."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from .common import load

# Without a test part, this many training rows are the queries.
MOST_QUERIES = 10000


@dataclass(frozen=True)
class Case:
    data: str
    estimator: str = "SVC"
    parameters: dict[str, Any] = field(default_factory=lambda: {"C": 10})
    features: str = "standardised"  # or "dense" (as given), "sparse", "pixels", "unit", "tf-idf"
    # Peers known to be several times slower than the fastest on this case, in both tasks.
    slow_peers: tuple[str, ...] = ()
    slow: bool = False  # left out of --quick
    n_rows: int | None = None  # train on this many shuffled rows, and query the others
    label: int | None = None  # tell this label from the rest


def tuned(data: str, n_rows: int, C: float, gamma: float, estimator: str = "SVC") -> Case:
    parameters = {"C": C, "gamma": gamma}
    return Case(data, estimator, parameters, slow_peers=("sklearn",), slow=True, n_rows=n_rows)


HEADLINE = {
    "spambase": Case("spambase"),
    "magic": Case("magic", slow_peers=("sklearn",)),
    "ijcnn1": Case("ijcnn1", parameters={"C": 32}, features="dense", slow_peers=("sklearn",)),
    "a9a": Case("a9a", parameters={"C": 1}, features="dense", slow_peers=("sklearn",)),
    "covtype_50k": Case("covtype_50k", slow_peers=("sklearn",), slow=True, label=1),
    "letter": Case("letter"),
    "shuttle": Case("shuttle"),
    "usps": Case("usps"),
    "mnist": Case("mnist", features="pixels", slow_peers=("sklearn",), slow=True),
    "news20": Case(
        "news20", "SVC", {"C": 1, "kernel": "linear"}, "tf-idf", ("sklearn",), slow=True
    ),
    "cpusmall": Case("cpusmall", "SVR"),
    "california_housing": Case("california_housing", "SVR", slow_peers=("sklearn",)),
}

# C and gamma as a search chooses them: narrow kernels, or a large C.
TUNED = {
    "covtype_gamma_0.3": tuned("covtype_50k", 27_000, 100, 0.3),
    "covtype_gamma_1": tuned("covtype_50k", 27_000, 10, 1),
    "california_tuned": tuned("california_housing", 18_576, 3, 1, "SVR"),
    "ijcnn1_tuned": tuned("ijcnn1", 44_991, 32, 0.1),
    "magic_C_1000": tuned("magic", 9_000, 1000, 0.1),
}

# More of that kind. The solver's constants were not set on these.
MORE_TUNED = {
    "letter_tuned": tuned("letter", 14_400, 10, 0.3),
    "cpusmall_tuned": tuned("cpusmall", 7_372, 30, 0.3, "SVR"),
    "shuttle_tuned": tuned("shuttle", 39_150, 1000, 3),
    "a9a_tuned": tuned("a9a", 15_000, 10, 0.03),
    "usps_tuned": tuned("usps", 6_561, 10, 0.01),
}

LARGEST = {
    "covtype_all": Case("covtype", "SVC", {"C": 32, "gamma": 32}, "unit", n_rows=464_810, label=2)
}

CASES = (
    HEADLINE
    | TUNED
    | MORE_TUNED
    | {
        "mnist_standardised": Case("mnist", slow_peers=("sklearn",), slow=True),
        "a9a_sparse": Case(
            "a9a", parameters={"C": 1}, features="sparse", slow_peers=("sklearn",), slow=True
        ),
        "w8a_sparse": Case("w8a", features="sparse", slow_peers=("sklearn",), slow=True),
        "magic_nu": Case("magic", "NuSVC", {"nu": 0.5}),
        "magic_nu_regression": Case("magic", "NuSVR", {"nu": 0.5}, slow=True),
        "magic_one_class": Case("magic", "OneClassSVM", {"nu": 0.5}),
    }
)


def prepare(case: Case, folder: Path | None) -> tuple[Any, Any, Any, Any]:
    """Training rows and targets, and queries and theirs, in float64 as a user would hold them."""
    arrays = load(case.data, folder)
    X, y = arrays["X"], arrays["y"]
    if case.label is not None:
        y = y == case.label
    if case.n_rows:
        train, test = np.split(np.random.default_rng(0).permutation(len(y)), [case.n_rows])
        X, y, queries, truth = X[train], y[train], X[test], y[test]
    elif "X_test" in arrays:
        queries, truth = arrays["X_test"], arrays["y_test"]
    else:
        rows = np.random.default_rng(0).permutation(len(y))[:MOST_QUERIES]
        queries, truth = X[rows], y[rows]

    if case.features == "tf-idf":
        weighting = TfidfTransformer().fit(X)
        X, queries = weighting.transform(X), weighting.transform(queries)
    elif case.features == "sparse":
        X, queries = (sp.csr_matrix(each, dtype=np.float64) for each in (X, queries))
    else:
        X, queries = (each.toarray() if sp.issparse(each) else each for each in (X, queries))
        X, queries = (each.reshape(len(each), -1).astype(np.float64) for each in (X, queries))
    if case.features == "pixels":
        X, queries = X / 255, queries / 255
    elif case.features in ("standardised", "unit"):
        scaler = (MinMaxScaler() if case.features == "unit" else StandardScaler()).fit(X)
        X, queries = scaler.transform(X), scaler.transform(queries)
    if case.estimator.endswith("SVR"):
        y, truth = (y - y.mean()) / y.std(), (truth - y.mean()) / y.std()
    return X, y, queries, truth
