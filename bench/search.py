"""Time PathSearchCV against GridSearchCV, over this library's estimators and over the peers'.

A search's time includes its refit. The peers take minutes, so they run only with --peers, and
--folds picks the splits to time; their figure is then scaled to all five.
"""

from functools import partial
from typing import Any

import numpy as np
from joblib import cpu_count
from sklearn import svm
from sklearn.base import is_classifier
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin
from widemargin import PathSearchCV

from .cases import CASES, prepare
from .common import best_time, load, parser, print_header, print_machine, print_row, timed

N_FOLDS = 5
HEADLINE = ["spambase", "usps", "cpusmall", "steel_surface"]
OTHERS = ["letter", "pima", "spambase_pipeline", "spambase_linear", "usps_subspace"]


def kernel_grid(X: Any, classifier: bool) -> dict[str, Any]:
    """Five decades of C, and gamma from 1/16 to 16 times its default on standardised features."""
    lowest = -1 if classifier else -2
    gammas = 4.0 ** np.arange(-2, 3) / X.shape[1]
    return {"C": np.logspace(lowest, lowest + 4, 5), "gamma": gammas}


def problem(name: str, folder: Any) -> tuple[Any, dict[str, Any], Any, Any, int]:
    """An estimator, its grid, the data and the number of folds."""
    data, _, variant = name.partition("_")
    if name == "steel_surface":
        arrays, decades = load(name, folder), np.logspace(-7, 7, 15)
        grid = {"C": decades, "ridge": decades}
        return widemargin.SVDTwinSVC(), grid, arrays["X"], arrays["y"], 4
    if data not in CASES or variant in ("pipeline", "subspace"):
        arrays = load(data, folder)
        X, y = arrays["X"].reshape(len(arrays["y"]), -1).astype(np.float64), arrays["y"]
        if variant == "subspace":
            return widemargin.SubspaceClassifier(), {"n_components": range(2, 41, 2)}, X, y, N_FOLDS
        grid = {f"svc__{key}": values for key, values in kernel_grid(X, True).items()}
        return make_pipeline(StandardScaler(), widemargin.SVC()), grid, X, y, N_FOLDS
    X, y, _, _ = prepare(CASES[data], folder)
    model = getattr(widemargin, CASES[data].estimator)()
    if variant == "linear":
        return model.set_params(kernel="linear"), {"C": np.logspace(-3, 3, 13)}, X, y, N_FOLDS
    return model, kernel_grid(X, is_classifier(model)), X, y, N_FOLDS


def splits_of(model: Any, X: Any, y: Any, n_folds: int) -> list[Any]:
    kind = StratifiedKFold if is_classifier(model) else KFold
    return list(kind(n_folds, shuffle=True, random_state=0).split(X, y))


def compare(name: str, options: Any) -> None:
    model, grid, X, y, n_folds = problem(name, options.data)
    splits = splits_of(model, X, y, n_folds)
    ours, found = best_time(partial(PathSearchCV(model, grid, cv=splits).fit, X, y), 4.0, 3)
    splits = [splits[fold] for fold in options.folds] if options.folds else splits
    cells: list[Any] = []
    for n_jobs in options.jobs:
        search = GridSearchCV(model, grid, cv=splits, n_jobs=n_jobs)
        seconds, plain = best_time(partial(search.fit, X, y), 4.0, 3)
        seconds = (seconds - plain.refit_time_) * n_folds / len(splits) + plain.refit_time_
        cells += [seconds, seconds / ours]
    timed = options.folds or range(n_folds)
    means = np.mean([found.cv_results_[f"split{fold}_test_score"] for fold in timed], axis=0)
    print_row(
        [name, ours, *cells, float(np.abs(means - plain.cv_results_["mean_test_score"]).max())]
    )


def time_peer(name: str, peer: str, options: Any) -> None:
    model, grid, X, y, n_folds = problem(name, options.data)
    splits = [splits_of(model, X, y, n_folds)[fold] for fold in options.folds or range(n_folds)]
    module: Any = svm
    if peer == "intelex":
        from sklearnex import svm as module

        X = X.astype(np.float32)
    theirs = getattr(module, type(model).__name__)(cache_size=4000)
    for n_jobs in options.jobs:
        # The workers start, and import the peer, before the clock does.
        GridSearchCV(theirs, {"C": [1, 2]}, cv=2, n_jobs=n_jobs).fit(X[::20], y[::20])
        search = GridSearchCV(theirs, grid, cv=splits, n_jobs=n_jobs, refit=False)
        seconds = timed(search.fit, X, y)[0] * n_folds / len(splits)
        print_row([name, peer, n_jobs, seconds, search.best_score_])


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--peers", nargs="+", choices=["sklearn", "intelex"], default=[])
    arguments.add_argument(
        "--folds", nargs="+", type=int, help="the splits GridSearchCV is timed on"
    )
    arguments.add_argument("--jobs", nargs="+", type=int, default=[1, cpu_count()])
    options = arguments.parse_args()
    print_machine()
    if options.peers:
        print_header("Case", "Peer", "n_jobs", "GridSearchCV without refit, s", "Best score")
        for name in options.cases or HEADLINE[:3]:
            for peer in options.peers:
                time_peer(name, peer, options)
        return
    titles = [title for n in options.jobs for title in (f"GridSearchCV(n_jobs={n}), s", "Ratio")]
    print_header("Case", "PathSearchCV, s", *titles, "Largest difference in mean score")
    for name in options.cases or HEADLINE + ([] if options.quick else OTHERS):
        compare(name, options)
