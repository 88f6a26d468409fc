"""The kernel machines' benchmark cases: rbf, C=10 and standardised features, unless noted."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import StandardScaler

from .common import load

# Without a test part, this many training rows are the queries.
MOST_QUERIES = 10000


@dataclass(frozen=True)
class Case:
    data: str
    estimator: str = "SVC"
    parameters: dict[str, Any] = field(default_factory=lambda: {"C": 10})
    features: str = "standardised"  # or "dense" (as given), "sparse", "pixels", "tf-idf"
    # Peers known to be several times slower than the fastest on this case, in both tasks.
    slow_peers: tuple[str, ...] = ()
    slow: bool = False  # left out of --quick


HEADLINE = {
    "spambase": Case("spambase"),
    "magic": Case("magic", slow_peers=("sklearn",)),
    "ijcnn1": Case("ijcnn1", parameters={"C": 32}, features="dense", slow_peers=("sklearn",)),
    "a9a": Case("a9a", parameters={"C": 1}, features="dense", slow_peers=("sklearn",)),
    "covtype_50k": Case("covtype_50k", slow_peers=("sklearn",), slow=True),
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

CASES = HEADLINE | {
    "mnist_standardised": Case("mnist", slow_peers=("sklearn",), slow=True),
    "a9a_sparse": Case("a9a", parameters={"C": 1}, features="sparse", slow=True),
    "w8a_sparse": Case("w8a", features="sparse", slow=True),
    "magic_nu": Case("magic", "NuSVC", {"nu": 0.5}),
    "magic_nu_regression": Case("magic", "NuSVR", {"nu": 0.5}, slow=True),
    "magic_one_class": Case("magic", "OneClassSVM", {"nu": 0.5}),
}


def prepare(case: Case, folder: Path | None) -> tuple[Any, Any, Any, Any]:
    """Training rows and targets, and queries and theirs, in float64 as a user would hold them."""
    arrays = load(case.data, folder)
    X, y = arrays["X"], arrays["y"]
    if case.data == "covtype_50k":
        y = y == 1
    if "X_test" in arrays:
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
    elif case.features == "standardised":
        scaler = StandardScaler().fit(X)
        X, queries = scaler.transform(X), scaler.transform(queries)
    if case.estimator.endswith("SVR"):
        y, truth = (y - y.mean()) / y.std(), (truth - y.mean()) / y.std()
    return X, y, queries, truth
