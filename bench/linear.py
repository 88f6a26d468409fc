"""Time SVC and SVR with a linear kernel against scikit-learn, intelex and LinearSVC."""

import importlib.util
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn import svm
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

import widemargin

from .common import best_time, load, parser, print_header, print_machine, print_row

# Generated cases: rows, features, classes (0 for regression) and C. The peers take minutes or hours
# on those with more than PEER_ROWS rows, so those are timed alone.
GENERATED = [
    (100, 2, 2, 1.0),
    (100, 300, 2, 1.0),
    (1000, 10, 2, 100.0),
    (1000, 50, 0, 1.0),
    (1000, 500, 2, 1.0),
    (3000, 200, 2, 0.01),
    (3000, 30, 100, 1.0),
    (5000, 100, 10, 1.0),
    (1_000_000, 10, 2, 1.0),
    (1_000_000, 100, 2, 1e4),
]
PEER_ROWS = 60_000


class Case(NamedTuple):
    name: str
    X: Any
    y: Any
    C: float


def cases(folder: Path | None, names: list[str] | None) -> Iterator[Case]:
    if not names or "breast_cancer" in names:
        yield Case("breast_cancer, raw", *load_breast_cancer(return_X_y=True), 100.0)
    for name in ("magic", "ijcnn1", "covtype_50k"):
        if not names or name in names:
            data = load(name, folder)
            yield Case(name, scale(data["X"].astype(float)), data["y"] == 1, 1.0)
    for n_rows, n_features, n_classes, C in GENERATED if not names or "generated" in names else []:
        rng = np.random.default_rng(0)
        X = rng.normal(size=(n_rows, n_features))
        signal = X @ rng.normal(size=(n_features, max(n_classes, 1))) / np.sqrt(n_features)
        signal += 0.3 * rng.normal(size=signal.shape)
        y = signal.argmax(axis=1) if n_classes else signal[:, 0]
        kind = f"{n_classes} classes" if n_classes else "regression"
        yield Case(f"{n_rows} x {n_features}, {kind}", X, y, C)


def kkt_gap(model: Any, case: Case) -> float:
    """The gap of the maximal violating pair of a two-class model, recomputed in float64."""
    signs = np.where(case.y == model.classes_[1], 1.0, -1.0)
    dual = np.zeros(len(signs))
    dual[model.support_] = model.dual_coef_[0]
    residual = signs - case.X @ (case.X.T @ dual)
    can_rise, can_fall = dual < np.maximum(case.C * signs, 0), dual > np.minimum(case.C * signs, 0)
    return float(residual[can_rise].max() - residual[can_fall].min())


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--skip", nargs="+", default=[], choices=["scikit-learn", "intelex"])
    args = options.parse_args()
    peers = {"scikit-learn": (svm, np.float64)}
    if importlib.util.find_spec("sklearnex"):
        peers["intelex"] = (importlib.import_module("sklearnex.svm"), np.float32)

    print_machine()
    print_header(
        *("case", "C", "seconds", "score", "KKT gap", "scikit-learn", "intelex"),
        *("times the faster", "LinearSVC", "its score"),
    )
    for case in cases(args.data, args.cases):
        _, X, y, C = case
        if args.quick and len(X) > 20_000:
            continue
        kind = "SVR" if y.dtype.kind == "f" else "SVC"
        model = getattr(widemargin, kind)(kernel="linear", C=C)
        seconds = best_time(partial(model.fit, X, y), most=20)[0]
        two_classes = kind == "SVC" and len(model.classes_) == 2

        times = {}
        for name, (module, dtype) in peers.items():
            if name not in args.skip and len(X) <= PEER_ROWS:
                peer = getattr(module, kind)(kernel="linear", C=C, cache_size=4000)
                times[name] = best_time(partial(peer.fit, X.astype(dtype), y))[0]
        liblinear: list[Any] = ["-", "-"]
        if two_classes and len(X) <= PEER_ROWS:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", ConvergenceWarning)
                spent, peer = best_time(partial(svm.LinearSVC(loss="hinge", C=C).fit, X, y))
            liblinear = [
                f"{spent:.3g}" + " (unconverged)" * bool(caught),
                f"{peer.score(X, y):.4f}",
            ]

        print_row(
            [
                *(case.name, C, seconds, f"{model.score(X, y):.4f}"),
                kkt_gap(model, case) if two_classes else "-",
                *(times.get(name, "-") for name in ("scikit-learn", "intelex")),
                round(min(times.values()) / seconds, 1) if times else "-",
                *liblinear,
            ]
        )
