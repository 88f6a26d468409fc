"""Look for slow corners: vary one thing at a time on generated data, against the fastest peer."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.datasets import make_classification

import widemargin
from widemargin._base.config import thread_count
from widemargin._core import runtime

from .common import best_time, geometric_mean, parser, print_header, print_machine, print_row
from .peers import installed_peers


@dataclass(frozen=True)
class Point:
    estimator: str = "SVC"
    rows: int = 4000
    features: int = 30
    classes: int = 2
    kernel: str = "rbf"
    C: float = 1.0
    form: str = "float64"
    threads: int = thread_count(None)
    simd: str = runtime.instruction_set()


CHANGES: list[dict[str, Any]] = [
    {},
    *({"rows": rows} for rows in (30, 300, 1500, 15000)),
    *({"features": features} for features in (2, 8, 150)),
    *({"features": 1000, "rows": 2000}, {"features": 10000, "rows": 600}),
    *({"classes": classes} for classes in (3, 10, 100)),
    {"classes": 100, "features": 500},
    *({"kernel": kernel} for kernel in ("linear", "poly", "sigmoid")),
    *({"kernel": "linear", "classes": 30}, {"kernel": "linear", "features": 3000, "rows": 1000}),
    *({"C": C} for C in (0.01, 100.0, 1e4)),
    *({"C": 1e4, "features": 2, "rows": 1500}, {"C": 1e4, "features": 8, "rows": 1500}),
    *({"form": form} for form in ("float32", "uint8", "fortran", "frame")),
    *({"form": form, "features": 800, "rows": 2500} for form in ("float32", "uint8", "frame")),
    *({"form": "sparse", "features": features, "rows": 2500} for features in (100, 10000)),
    {"form": "sparse", "features": 10000, "rows": 2500, "kernel": "linear"},
    *({"estimator": name} for name in ("SVR", "NuSVC", "NuSVR", "OneClassSVM")),
    *({"estimator": "SVR", "C": C, "features": 8, "rows": 1500} for C in (0.01, 100.0)),
    *({"estimator": "SVR", "kernel": kernel} for kernel in ("linear", "poly")),
    {"estimator": "NuSVC", "kernel": "linear"},
    *({"threads": 1}, {"threads": 1, "classes": 10}),
    *({"simd": "avx2"}, {"simd": "avx2", "features": 1000, "rows": 2000}),
]


def generate(point: Point) -> tuple[Any, Any]:
    informative = min(point.features, max(point.features // 4, 10))
    X, y = make_classification(
        point.rows,
        min(point.features, 2000) if point.form == "sparse" else point.features,
        n_informative=min(informative, 200),
        n_redundant=0,
        n_classes=point.classes,
        class_sep=1.5,
        flip_y=0.05,
        random_state=0,
    )
    X /= X.std(axis=0)
    if point.estimator.endswith("SVR"):
        y = np.sin(X[:, 0]) + X[:, 1] * X[:, -1] / 2 + 0.3 * y
    if point.form == "sparse":  # the largest few values of each row, spread over all the features
        X = sp.csr_matrix(X * (np.abs(X) > 1.8))
        columns = X.indices * (point.features // X.shape[1])
        return sp.csr_matrix((X.data / 10, columns, X.indptr), (point.rows, point.features)), y
    if point.form == "uint8":
        return np.clip(128 + 30 * X, 0, 255).astype(np.uint8), y
    convert = {"float32": np.float32, "fortran": np.asfortranarray, "frame": pd.DataFrame}
    return convert.get(point.form, np.asarray)(X), y


def time_model(model: Any, X: Any, y: Any) -> tuple[float, float]:
    fit = best_time(lambda: model.fit(X, y), budget=0.1)[0]
    return fit, best_time(lambda: model.predict(X), budget=0.05)[0]


def main() -> None:
    options = parser(__doc__).parse_args()
    print_machine()
    print_header("Change", "Fit (ms)", "Ratio", "Predict (ms)", "Ratio")
    ratios = []
    for number, change in enumerate(CHANGES):
        if (options.cases and str(number) not in options.cases) or (options.quick and number % 3):
            continue
        point = replace(Point(), **change)
        X, y = generate(point)
        parameters: dict[str, Any] = {"kernel": point.kernel}
        if point.estimator not in ("NuSVC", "OneClassSVM"):
            parameters["C"] = point.C
        peers = [
            time_model(peer.make(point.estimator, parameters, point.threads), X, y)
            for peer in installed_peers(point.threads, with_defaults=False)
            if peer.fit_dtype is None and peer.has(point.estimator)
        ]
        runtime.use_instruction_set(point.simd)
        model = getattr(widemargin, point.estimator)(**parameters, n_jobs=point.threads)
        fit, predict = time_model(model, X, y)
        ratios.append(np.min(peers, axis=0) / (fit, predict))
        label = ", ".join(f"{name}={value}" for name, value in change.items()) or "none"
        print_row([f"{number}: {label}", 1e3 * fit, ratios[-1][0], 1e3 * predict, ratios[-1][1]])
    for task, column in zip(("fit", "predict"), np.transpose(ratios), strict=True):
        print(f"{task}: geometric mean {geometric_mean(column):.1f}, worst {column.min():.1f}")
