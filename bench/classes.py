"""A thousand classes of five rows: time and memory against scikit-learn.

Each fit runs in a fresh process, so that its peak memory is its own.
"""

import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np
import sklearn.svm

import widemargin

from .common import measure_memory, parser, print_header, print_machine, print_row

N_CLASSES, ROWS_EACH, N_QUERIES = 1000, 5, 200
CASES = {
    "rbf, 8 features": (8, {}),
    "rbf, 128 features": (128, {}),
    "rbf, 512 features": (512, {}),
    "linear, 64 features": (64, {"kernel": "linear"}),
    "rbf, 32 features, probabilities": (32, {"probability": True}),
}


def measure(estimator: type, width: int, parameters: dict[str, Any]) -> list[float]:
    """Seconds to fit and to predict, and the megabytes that both add."""
    warnings.simplefilter("ignore")
    rng, y = np.random.default_rng(0), np.arange(N_CLASSES).repeat(ROWS_EACH)
    X = rng.normal(size=(N_CLASSES, width))[y] + 0.5 * rng.normal(size=(len(y), width))
    model, times = estimator(**parameters), [time.perf_counter()]

    def fit_and_predict() -> None:
        model.fit(X, y)
        times.append(time.perf_counter())
        (model.predict_proba if "probability" in parameters else model.predict)(X[:N_QUERIES])
        times.append(time.perf_counter())

    megabytes = measure_memory(fit_and_predict)
    return [*np.diff(times).tolist(), megabytes]


def main() -> None:
    options = parser(__doc__).parse_args()
    print_machine()
    print_header("Case", "Fit (s)", "Ratio", "Predict (s)", "Ratio", "Memory (MB)", "Peer (MB)")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in options.cases or CASES:
            ours, theirs = (
                pool.submit(measure, estimator, *CASES[name]).result()
                for estimator in (widemargin.SVC, sklearn.svm.SVC)
            )
            ratios = theirs[0] / ours[0], theirs[1] / ours[1]
            print_row([name, ours[0], ratios[0], ours[1], ratios[1], ours[2], theirs[2]])
