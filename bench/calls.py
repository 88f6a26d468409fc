"""Every public call against its natural peer, on generated data, with the worst ratios first.

A ratio is the peer's time over ours. Times are the CPU time of one thread, so they also hold on a
busy machine. With --threads they are wall-clock times on all cores. --cases takes the names of
groups, and --only keeps the calls whose names match a regular expression.
"""

import pickle
import re
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse as sp
from sklearn import clone, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from threadpoolctl import threadpool_limits

import widemargin as wm

from .common import geometric_mean, parser, print_header, print_machine, print_row
from .svd import numpy_low_rank, numpy_predict, numpy_wide_fit

# A call's name, our version of it, and the peer's.
Calls = Iterator[tuple[str, Callable[[], Any], Callable[[], Any]]]

# Each side runs in batches of at least BATCH seconds, in turn, until both have spent BUDGET.
BATCH, BUDGET = 0.001, 0.02

TINY, SMALL, WIDE, MEDIUM, LONG = (40, 8), (200, 30), (100, 2000), (1500, 40), (20_000, 40)


@cache
def table(shape: tuple[int, int], task: str = "2 classes") -> tuple[Any, Any]:
    """Correlated features of about unit variance, and a noisy function of them."""
    rng, (n_rows, width) = np.random.default_rng(shape), shape
    sources = rng.normal(size=(n_rows, 8))
    X = sources @ rng.normal(size=(8, width)) / 4 + 0.7 * rng.normal(size=shape)
    signals = sources[:, :5] + 0.5 * np.sin(2 * sources[:, 3:]) + 0.3 * rng.normal(size=(n_rows, 5))
    targets = {
        "2 classes": (signals[:, 0] > np.median(signals[:, 0])).astype(int),
        "5 classes": signals[:, 0].argsort().argsort() * 5 // n_rows,
        "5 labels": (signals > 0).astype(int),
        "1 target": signals[:, 0].copy(),
        "5 targets": signals,
    }
    return X, targets[task]


def namesakes(name: str, **parameters: Any) -> tuple[Any, Any]:
    return getattr(wm, name)(**parameters), getattr(svm, name)(**parameters)


def nystroem(last_step: Any) -> Any:
    return make_pipeline(Nystroem(n_components=200, random_state=0), last_step)


# Our model, its peer, the task, and the largest table on which the peer takes under a second.
MODELS = {
    "SVC": (*namesakes("SVC"), "2 classes", MEDIUM),
    "SVC, linear": (*namesakes("SVC", kernel="linear"), "2 classes", MEDIUM),
    "LinearSVC": (*namesakes("LinearSVC"), "2 classes", LONG),
    "SVR": (*namesakes("SVR"), "1 target", MEDIUM),
    "ReducedSVC": (wm.ReducedSVC(n_basis=200), nystroem(svm.LinearSVC()), "2 classes", MEDIUM),
}
MORE_MODELS = {
    "SVC, 5 classes": (*namesakes("SVC"), "5 classes", MEDIUM),
    "SVC, linear, 5 classes": (*namesakes("SVC", kernel="linear"), "5 classes", MEDIUM),
    "SVC, poly": (*namesakes("SVC", kernel="poly"), "2 classes", MEDIUM),
    "SVC, sigmoid": (*namesakes("SVC", kernel="sigmoid"), "2 classes", MEDIUM),
    "SVC, balanced": (*namesakes("SVC", class_weight="balanced"), "2 classes", SMALL),
    "SVC, probability": (*namesakes("SVC", probability=True), "5 classes", SMALL),
    "SVC, 5 labels": (wm.SVC(), OneVsRestClassifier(svm.SVC()), "5 labels", SMALL),
    "NuSVC": (*namesakes("NuSVC"), "2 classes", MEDIUM),
    "NuSVC, linear": (*namesakes("NuSVC", kernel="linear"), "2 classes", MEDIUM),
    "SVR, linear": (*namesakes("SVR", kernel="linear"), "1 target", SMALL),
    "SVR, 5 targets": (wm.SVR(), MultiOutputRegressor(svm.SVR()), "5 targets", SMALL),
    "NuSVR": (*namesakes("NuSVR"), "1 target", MEDIUM),
    "OneClassSVM": (*namesakes("OneClassSVM"), "2 classes", MEDIUM),
    "LinearSVC, 5 classes": (*namesakes("LinearSVC"), "5 classes", LONG),
    "LinearSVC, hinge": (*namesakes("LinearSVC", loss="hinge"), "2 classes", LONG),
    "LinearSVC, L1": (*namesakes("LinearSVC", penalty="l1"), "2 classes", LONG),
    "LinearSVC, joint": (*namesakes("LinearSVC", multi_class="crammer_singer"), "5 classes", SMALL),
    "LinearSVC, probability": (
        wm.LinearSVC(probability=True),
        CalibratedClassifierCV(svm.LinearSVC(), ensemble=False),
        "2 classes",
        MEDIUM,
    ),
    "LinearSVR": (*namesakes("LinearSVR"), "1 target", MEDIUM),
    "LinearSVR, squared": (
        *namesakes("LinearSVR", loss="squared_epsilon_insensitive"),
        "1 target",
        LONG,
    ),
    "ReducedSVC, ridge": (
        wm.ReducedSVC(n_basis=200),
        nystroem(RidgeClassifier()),
        "5 classes",
        LONG,
    ),
    "ReducedSVR": (wm.ReducedSVR(n_basis=200), nystroem(Ridge()), "1 target", LONG),
}
# These solve problems that no other library does, so scikit-learn's nearest is only a yardstick.
OWN_MODELS = {
    "SequentialSVC": (wm.SequentialSVC(), svm.SVC(), "2 classes", MEDIUM),
    "SequentialSVR": (wm.SequentialSVR(), svm.SVR(), "1 target", MEDIUM),
    "TwinSVC, rbf": (wm.TwinSVC(kernel="rbf"), svm.SVC(), "2 classes", SMALL),
} | {
    type(model).__name__: (model, svm.SVC(kernel="linear"), "2 classes", MEDIUM)
    for model in (
        wm.TwinSVC(),
        wm.MultiRankSVC(matrix_shape=(2, -1)),
        wm.MultiRankTwinSVC(matrix_shape=(2, -1)),
        wm.SupportMatrixClassifier(matrix_shape=(2, -1)),
        wm.SVDTwinSVC(matrix_shape=(2, -1)),
    )
}


def thinned(X: Any) -> Any:
    return np.where(np.abs(X) > 1.5, X, 0)  # about an eighth of the values


def named(X: Any) -> dict[str, Any]:
    return {f"x{j}": column for j, column in enumerate(X.T)}


def words(y: Any) -> Any:
    return np.array(["left", "right"])[y] if y.dtype.kind == "i" else y


FORMS: dict[str, Callable[[Any, Any], tuple[Any, Any]]] = {
    "Fortran": lambda X, y: (np.asfortranarray(X), y),
    "strided": lambda X, y: (np.dstack([X] * 8)[..., 0], y),
    "float32": lambda X, y: (X.astype(np.float32), y),
    "integer": lambda X, y: (np.rint(X).astype(int), y),
    "lists": lambda X, y: (X.tolist(), y.tolist()),
    "pandas": lambda X, y: (pd.DataFrame(named(X)), pd.Series(y)),
    "pandas, mixed": lambda X, y: (pd.DataFrame(named(X) | {"flag": X[:, 0] > 0}), pd.Series(y)),
    "polars": lambda X, y: (pl.DataFrame(named(X)), pl.Series(y)),
    "CSR": lambda X, y: (sp.csr_matrix(thinned(X)), y),
    "CSC": lambda X, y: (sp.csc_array(thinned(X)), y),
    "COO": lambda X, y: (sp.coo_array(thinned(X)), y),
    "string labels": lambda X, y: (X, words(y)),
    "pandas labels": lambda X, y: (X, pd.Series(words(y))),
}


def size(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))


def both(name: str, pair: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    """The call of one function on our model and on its peer."""
    return name, *(partial(function, model, *arguments) for model in pair)


def methods(name: str, pair: Any, X: Any, y: Any, others: tuple[str, ...]) -> Calls:
    """`fit` comes first, so the other methods find the models fitted."""
    pair = [clone(model) for model in pair]
    yield f"{name}: fit", *(partial(model.fit, X, y) for model in pair)
    row = X.tocsr()[:1].asformat(X.format) if sp.issparse(X) else X[:1]
    yield f"{name}: predict one row", *(partial(model.predict, row) for model in pair)
    for method in others:
        if all(hasattr(model, method) for model in pair):
            given = (X, y) if method == "score" else (X,)
            yield f"{name}: {method}", *(partial(getattr(m, method), *given) for m in pair)


def estimators(models: dict[str, Any]) -> Calls:
    others = ("predict", "decision_function", "predict_proba", "score")
    for name, (*pair, task, largest) in models.items():
        for shape in dict.fromkeys([TINY, SMALL, WIDE, largest]):
            yield from methods(f"{name}, {size(shape)}", pair, *table(shape, task), others)


def forms() -> Calls:
    for name, (*pair, task, largest) in MODELS.items():
        for shape in (TINY, LONG if largest == LONG else (600, 40)):
            for form, convert in FORMS.items():
                data = convert(*table(shape, task))
                yield from methods(f"{name}, {size(shape)}, {form}", pair, *data, ("score",))


def slide(model: Any, epochs: Any, y: Any) -> None:
    """What MNE's `SlidingEstimator` does: a clone for each time, on a strided slice of epochs."""
    train, test = slice(len(y) // 5, None), slice(len(y) // 5)
    for X in np.moveaxis(epochs, -1, 0):
        clone(model).fit(X[train], y[train]).score(X[test], y[test])


def sliding() -> Calls:
    for name in ("SVC", "SVC, linear", "LinearSVC"):
        alone = MODELS[name][:2]
        scaled = [make_pipeline(StandardScaler(), model) for model in alone]
        for n_trials, n_channels in ((40, 20), (40, 300), (100, 64), (200, 20), (200, 300)):
            X, y = table((n_trials, 10 * n_channels))
            epochs = X.reshape(n_trials, n_channels, 10)
            yield both(f"{name}, {size(epochs.shape)}", alone, slide, epochs, y)
            yield both(f"scaler and {name}, {size(epochs.shape)}", scaled, slide, epochs, y)


def through_file(dump: Callable[..., Any], load: Callable[..., Any], model: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        dump(model, Path(folder, "model"))
        load(Path(folder, "model"))


def interface() -> Calls:
    calls = {
        "construct": lambda model: type(model)(),
        "clone": clone,
        "get_params": lambda model: model.get_params(),
        "set_params": lambda model: model.set_params(C=1.0),
        "tags": get_tags,
        "repr": repr,
        "pickle and unpickle": lambda model: pickle.loads(pickle.dumps(model)),
    }
    for name in ("SVC", "LinearSVC", "SVR"):
        *pair, task, _ = MODELS[name]
        ours, peer = pair = [clone(model).fit(*table(SMALL, task)) for model in pair]
        yield from (both(f"{name}: {call}", pair, function) for call, function in calls.items())
        yield (
            f"{name}: save and load, against joblib",
            partial(through_file, wm.save, wm.load, ours),
            partial(through_file, joblib.dump, joblib.load, peer),
        )
    for shape in (TINY, LONG):
        for form in ("Fortran", "CSR"):
            data = FORMS[form](*table(shape, "2 classes"))
            calls = (partial(library.l1_min_c, *data) for library in (wm, svm))
            yield f"l1_min_c, {size(shape)}, {form}", *calls


def searches() -> Calls:
    for shape in (TINY, (400, 30)):
        for name, (*pair, task, _) in MODELS.items():
            X, y = table(shape, task)
            label = f"{name}, {size(shape)}"
            yield both(f"{label}: cross_val_score", pair, cross_val_score, X, y)
            for form, steps in (("Fortran", []), ("CSR", []), ("pandas", [StandardScaler()])):
                fits = []
                for search, model in zip((wm.PathSearchCV, GridSearchCV), pair, strict=True):
                    model = make_pipeline(*steps, model) if steps else model
                    C = next(key for key in model.get_params() if key.split("__")[-1] == "C")
                    fits.append(search(model, {C: [0.1, 1, 10]}, cv=3).fit)
                data = FORMS[form](X, y)
                yield f"{label}, {form}: search", *(partial(fit, *data) for fit in fits)
        grid = {"svc__C": [0.1, 1, 10, 100], "svc__gamma": [0.003, 0.01, 0.03, 0.1]}
        grid_search = GridSearchCV(make_pipeline(StandardScaler(), svm.SVC()), grid)
        pair = wm.AutoSVC(random_state=0), grid_search
        yield from methods(f"AutoSVC, {size(shape)}", pair, *table(shape), ("predict",))


def kernels() -> Calls:
    for shape in (TINY, WIDE, MEDIUM, LONG):
        X, y = table(shape)
        for kernel in ("rbf", "linear", "poly", "sigmoid", "laplacian", "cosine", "chi2"):
            for form in ("Fortran", "float32", "CSR") if kernel != "chi2" else ("Fortran",):
                rows = FORMS[form](np.abs(X) if kernel == "chi2" else X, y)[0]
                operands = {", one row": (rows[:1], rows), ", 20 rows": (rows[:20], rows)}
                for name, given in (operands | ({} if shape == LONG else {"": (rows,)})).items():
                    yield (
                        f"kernel_matrix, {kernel}, {size(shape)}, {form}{name}",
                        partial(wm.kernel_matrix, *given, kernel=kernel),
                        partial(pairwise_kernels, *given, metric=kernel),
                    )


def numpy_distances(X: Any, bases: Any) -> Any:
    return np.column_stack([np.linalg.norm(X - X @ B.T @ B, axis=1) for B in bases])


def singular_values() -> Calls:
    rng = np.random.default_rng(0)
    for shape in ((4, 4), (30, 20), (300, 200), (10, 8, 8), (2000, 5, 5), (100, 40, 60)):
        for dtype in ("float64", "float32", "uint8"):
            X, label = (255 * rng.random(shape)).astype(dtype), f"{size(shape)}, {dtype}"
            stack = X.reshape(-1, *shape[-2:])
            values = partial(np.linalg.svd, X, compute_uv=False)
            yield f"singular_values, {label}", partial(wm.singular_values, X), values
            ranks = partial(wm.low_rank, X, 2), partial(numpy_low_rank, stack, 2)
            yield f"low_rank, {label}", *ranks
            if X.ndim == 3:
                transform = wm.SingularValueMap().fit(X).transform
                yield f"SingularValueMap, {label}", partial(transform, X), values
    for shape in (TINY, SMALL, WIDE, MEDIUM):
        (X, y), label = table(shape, "5 classes"), size(shape)
        model = wm.SubspaceClassifier(3).fit(X, y)
        bases = model.components_
        fits = partial(model.fit, X, y), partial(numpy_wide_fit, X, y, 3)
        yield f"SubspaceClassifier, {label}: fit", *fits
        for name, rows in (("predict", X), ("predict one row", X[:1])):
            calls = partial(model.predict, rows), partial(numpy_predict, rows, bases, "l2")
            yield f"SubspaceClassifier, {label}: {name}", *calls
        calls = (partial(each, X, bases) for each in (wm.projection_distances, numpy_distances))
        yield f"projection_distances, {label}", *calls


GROUPS: dict[str, Callable[[], Calls]] = {
    "sliding": sliding,
    "interface": interface,
    "estimators": partial(estimators, MODELS | MORE_MODELS),
    "forms": forms,
    "searches": searches,
    "kernels": kernels,
    "svd": singular_values,
    "own": partial(estimators, OWN_MODELS),
}


def race(calls: list[Callable[[], Any]], clock: Callable[[], float]) -> list[float]:
    """The least seconds of each call. They take turns, so that a slow spell slows them all."""
    best, repeats, spent = [np.inf] * len(calls), [1] * len(calls), [0.0] * len(calls)
    while min(spent) < BUDGET / 2:
        for i, call in enumerate(calls):
            if spent[i] < BUDGET:
                start = clock()
                for _ in range(repeats[i]):
                    call()
                seconds = max(clock() - start, 1e-7)
                best[i], spent[i] = min(best[i], seconds / repeats[i]), spent[i] + seconds
                repeats[i] = int(BATCH / best[i]) + 1
    return best


def import_seconds(module: str) -> float:
    program = f"import time, {module}; print(time.process_time())"
    return float(subprocess.check_output([sys.executable, "-c", program]))


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--only", default="", help="a regular expression")
    arguments.add_argument("--threads", action="store_true", help="use all cores")
    arguments.add_argument("--rows", type=int, default=12, help="calls to print for each group")
    options = arguments.parse_args()
    warnings.simplefilter("ignore")  # the peers often stop at max_iter
    clock, results = time.perf_counter if options.threads else time.process_time, {}
    with threadpool_limits(None if options.threads else 1):
        print_machine()
        for group in options.cases or GROUPS:
            timed = (
                (name, *race(calls, clock))
                for name, *calls in GROUPS[group]()
                if re.search(options.only, name)
            )
            results[group] = sorted((peer / own, name, own) for name, own, peer in timed)
    ranked = sorted((rows[0], group, rows) for group, rows in results.items() if rows)
    for _, group, rows in ranked:
        print_header(f"Worst of {group}", "Microseconds", "Ratio")
        for ratio, name, seconds in rows[: options.rows]:
            print_row([name, f"{1e6 * seconds:,.1f}", ratio])
    print_header("Group", "Calls", "Slower than the peer", "Lowest ratio", "Geometric mean")
    for _, group, rows in ranked:
        ratios = [row[0] for row in rows]
        print_row([group, len(rows), sum(r < 1 for r in ratios), ratios[0], geometric_mean(ratios)])
    if not options.cases:
        own, peer = (import_seconds(module) for module in ("widemargin", "sklearn.svm"))
        print(f"\nImport: {own:.2f} s, against {peer:.2f} s for sklearn.svm")
