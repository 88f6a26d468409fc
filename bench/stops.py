"""The quality of fits that max_time stops, the cost of a limit not reached, and warm starts.

A stopped fit gets a fifth of the time that the whole fit takes. It is compared with the largest
sample, in steps of 1.25, that is solved in a third of that time.
"""

import pickle
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import balanced_accuracy_score
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import widemargin

from .cases import CASES, Case, prepare
from .common import best_time, load, parser, print_header, print_machine, print_row, timed

MOST_ROWS = 60000
ALL_CASES = CASES | {
    "flights_balanced": Case("flights", parameters={"class_weight": "balanced"}),
    "flights_regression": Case("flights", "SVR", {}),
    "a9a_balanced": Case("a9a", parameters={"C": 1, "class_weight": "balanced"}, features="dense"),
    "letter_ovr": Case("letter", parameters={"C": 10, "multi_class": "ovr"}),
}
STOPPED = ["flights_balanced", "flights_regression", "a9a_balanced", "covtype_50k", "letter_ovr"]
STOPPED += ["mnist", "california_housing", "magic_nu", "magic_nu_regression", "magic_one_class"]
WARM = ["magic", "ijcnn1", "a9a", "a9a_sparse", "w8a_sparse", "covtype_50k", "letter", "usps"]
WARM += ["california_housing", "magic_nu"]


def flights(folder: Path | None) -> tuple[Any, Any]:
    """Standardised numbers and one-hot categories, and the delay in minutes."""
    arrays = load("flights", folder)
    numbers = np.nan_to_num(StandardScaler().fit_transform(arrays["X"]))
    flags = OneHotEncoder(sparse_output=False, dtype=np.float32).fit_transform(arrays["categories"])
    return np.hstack([numbers, flags], dtype=np.float32), arrays["y"]


def shuffled(name: str, folder: Path | None) -> tuple[Any, Any, Any]:
    case = ALL_CASES[name]
    X, y = flights(folder) if case.data == "flights" else prepare(case, folder)[:2]
    if case.data == "flights" and case.estimator == "SVC":
        y = y > 15
    elif case.data == "flights":
        y = y / y.std()
    order = np.random.default_rng(0).permutation(len(y))[:MOST_ROWS]
    return getattr(widemargin, case.estimator)(**case.parameters), X[order], y[order]


def compare_stopped(name: str, folder: Path | None) -> None:
    model, X, y = shuffled(name, folder)
    n_test = len(y) // 5
    queries, truth, X, y = X[:n_test], y[:n_test], X[n_test:], y[n_test:]
    seconds, whole = best_time(partial(clone(model).fit, X, y), 1.0, 3)

    def score(fitted: Any) -> float:
        """Balanced accuracy, R2, or a one-class machine's agreement with the whole fit."""
        if is_classifier(model):
            return float(balanced_accuracy_score(truth, fitted.predict(queries)))
        if is_regressor(model):
            return float(fitted.score(queries, truth))
        return float(np.mean(fitted.predict(queries) == whole.predict(queries)))

    limit = seconds / 5
    taken, stopped = timed(clone(model).set_params(max_time=limit).fit, X, y)
    n_rows = len(y) // 2
    while (sample := timed(clone(model).fit, X[:n_rows], y[:n_rows]))[0] > limit / 3:
        n_rows = int(n_rows / 1.25)
    costs = [
        best_time(partial(clone(model).set_params(max_time=k * seconds).fit, X, y), 1.0, 3)[0]
        for k in (2, 10)
    ]
    scores = map(score, (whole, stopped, sample[1]))
    print_row([name, seconds, taken / limit, *scores, *(cost / seconds for cost in costs)])


def compare_warm(name: str, folder: Path | None, scale: bool) -> None:
    model, X, y = shuffled(name, folder)
    step = len(y) // 100
    if not scale:
        model.set_params(gamma=clone(model).set_params(max_iter=0).fit(X, y)._gamma)
    stored = pickle.dumps(model.set_params(warm_start=True).fit(X[:-step], y[:-step]))
    cells = []
    reordered = step + np.random.default_rng(1).permutation(len(y) - step)
    for rows in (slice(None), slice(step, -step), reordered):
        data = X[rows], y[rows]
        cold = min(timed(clone(model).fit, *data)[0] for _ in range(2))
        cells.append(cold / min(timed(pickle.loads(stored).fit, *data)[0] for _ in range(2)))
    print_row([name, cold, *cells])


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--only", choices=["stopped", "warm"])
    arguments.add_argument("--scale", action="store_true", help='warm fits with gamma="scale"')
    options = arguments.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    print_machine()
    if options.only != "warm":
        scores = ("Score", "Score, stopped", "Score, sample")
        costs = ("Time with a limit of 2x", "of 10x")
        print_header("Case", "Fit, s", "Time / max_time", *scores, *costs)
        for name in options.cases or STOPPED:
            compare_stopped(name, options.data)
    if options.only != "stopped":
        print_header("Case", "Cold fit, s", "1% added", "1% dropped", "Both, and reordered")
        for name in options.cases or WARM:
            compare_warm(name, options.data, options.scale)
