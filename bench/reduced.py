"""The reduced machines: scale, Nystroem pipelines, the choice of machine, and a local cluster.

Each case is one table. --size takes the numbers of rows, or for "basis" and "peers" of vectors.
"""

import pickle
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import widemargin
from widemargin._passes import loss
from widemargin._passes.space import Gram

from .common import (
    load,
    parser,
    print_header,
    print_machine,
    print_row,
    time_and_memory,
    timed,
)

N_TEST = 27_346
# A pipeline counts as equally accurate if its AUC is at most this far below.
SAME_AUC = 0.001


def noisy(n_rows: int) -> tuple[Any, Any]:
    """A smooth boundary under label noise, where half the rows would be support vectors."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, 20), dtype=np.float32)
    s = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + (X[:, 3] ** 2 - X[:, 4] ** 2) / 2 + X[:, 5] / 2
    return X, s + rng.standard_normal(n_rows, dtype=np.float32) > 0


def split(name: str, folder: Path | None) -> tuple[Any, Any, Any, Any]:
    """Shuffled float32 rows and their labels, for training and for testing."""
    if name == "noisy":
        X, y = noisy(500_000 + N_TEST)
    elif name == "flights":  # a delay of over 15 minutes
        data = load(name, folder)
        numbers = np.nan_to_num(StandardScaler().fit_transform(data["X"]))
        categories = OneHotEncoder(sparse_output=False).fit_transform(data["categories"])
        X, y = np.hstack([StandardScaler().fit_transform(numbers), categories]), data["y"] > 15
    else:  # covtype's second class against the rest
        data = load(name, folder)
        X, y = data["X"].astype(np.float32), data["y"] == 2
        X[:, :10] = StandardScaler().fit_transform(X[:, :10])
    order = np.random.default_rng(0).permutation(len(y))
    X, y = X[order].astype(np.float32), y[order]
    return X[:-N_TEST], y[:-N_TEST], X[-N_TEST:], y[-N_TEST:]


def reduced(**options: Any) -> Any:
    return widemargin.ReducedSVC(random_state=0, **options)


def auc(model: Any, X: Any, y: Any) -> float:
    return float(roc_auc_score(y, model.decision_function(X)))


def scale(options: Any, mapped: bool = False) -> None:
    print_header("Rows", "Fit (s)", "Added (MB)", "Steps", "Gap", "Scoring (s)", "Fit / scoring")
    for n_rows in options.size or (1_000_000, 3_000_000, 10_000_000):
        (X, y), model = noisy(n_rows), reduced()
        with tempfile.TemporaryDirectory() as folder:
            if mapped:
                np.save(path := Path(folder, "X.npy"), X)
                X = np.load(path, mmap_mode="r")
                X.max()  # the file's pages are the system's cache, and not the fit's memory
            fit = time_and_memory(model.fit, X, y)
            methods = model.predict, model.decision_function
            scoring = min(timed(method, X)[0] for method in methods)
            X = None  # so that the file can be deleted
        print_row([n_rows, *fit, model.n_iter_, model.kkt_violation_[0], scoring, fit[0] / scoring])


def basis(options: Any) -> None:
    print_header("Vectors", "Fit (s)", "Added (MB)", "Steps", "Gap")
    X, y = noisy(100_000)
    for n_basis in options.size or (2000, 8000, 20_000):
        model = reduced(n_basis=n_basis)
        fit = time_and_memory(model.fit, X, y)
        print_row([n_basis, *fit, model.n_iter_, model.kkt_violation_[0]])


def peers(options: Any) -> None:
    """Nystroem grows until it is as accurate. Ridge is the fastest linear model on its features."""
    print_header(
        "Data", "Model", "Vectors", "Fit (s)", "Added (MB)", "AUC", "Time ratio", "Memory ratio"
    )
    for name in options.sets:
        X, y, *test = split(name, options.data)
        model = reduced()
        ours = time_and_memory(model.fit, X, y)
        print_row([name, "ReducedSVC", model.n_basis, *ours, f"{auc(model, *test):.4f}", "", ""])
        for size in options.size or (1000, 2000, 3000):
            features = Nystroem(gamma=model._kernel[1], n_components=size, random_state=0)
            peer = make_pipeline(features, RidgeClassifier(0.5, copy_X=False))
            theirs = time_and_memory(peer.fit, X, y)
            ratios = (a / max(b, 1e-9) for a, b in zip(theirs, ours, strict=True))
            print_row([name, "Nystroem, ridge", size, *theirs, f"{auc(peer, *test):.4f}", *ratios])
            if auc(peer, *test) >= auc(model, *test) - SAME_AUC:
                break


def choice(options: Any) -> None:
    print_header("Data", "Model", "Rows", "Fit (s)", "Vectors", "AUC")
    for name in options.sets:
        X, y, *test = split(name, options.data)
        tuned = {"C": 10, "gamma": 0.5} if name == "covtype" else {}
        models = [(widemargin.LinearSVC(), len(y)), (reduced(**tuned), len(y))]
        models += [(widemargin.SVC(**tuned), size) for size in options.size or (20_000, 100_000)]
        for model, n_rows in models:
            seconds = timed(model.fit, X[:n_rows], y[:n_rows])[0]
            n_vectors = model.dual_coef_.shape[1] if hasattr(model, "dual_coef_") else 1
            print_row(
                [
                    name,
                    type(model).__name__,
                    n_rows,
                    seconds,
                    n_vectors,
                    f"{auc(model, *test):.4f}",
                ]
            )


def cluster(options: Any) -> None:
    """Two workers of one thread against two local threads, and the bytes that a fit sends.

    Those are the whole machine's, since Dask's own count guesses the sizes of our objects.
    """
    import dask.array as da
    import psutil
    from distributed import Client, wait

    titles = "Local (s)", "Cluster (s)", "Ratio", "Objectives differ by", "X (MB)", "Sent (MB)"
    print_header("Rows", "Chunks", *titles)
    with Client(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0") as client:
        client.run(exec, "import widemargin")
        for n_rows in options.size or (2_000_000,):
            (X, y), local = noisy(n_rows), reduced(n_jobs=2)
            alone = timed(local.fit, X, y)[0]
            for n_chunks in (8, 40):
                step = -(-n_rows // n_chunks)
                with warnings.catch_warnings(action="ignore"):  # about the size of this graph
                    data = [da.from_array(a, (step, *a.shape[1:])).persist() for a in (X, y)]
                wait(data)
                model, before = reduced(n_jobs=2), psutil.net_io_counters().bytes_sent
                seconds = timed(model.fit, *data)[0]
                sent = psutil.net_io_counters().bytes_sent - before
                difference = abs(model.objective_[0] / local.objective_[0] - 1)
                times = alone, seconds, seconds / alone
                print_row([n_rows, n_chunks, *times, difference, X.nbytes / 1e6, sent / 1e6])
    hinge = loss.SquaredLoss(1.0, None)
    query = loss.Query(hinge, np.arange(1), local.dual_coef_, local.intercept_)
    sums = np.zeros((1, 2, local.n_basis + loss.N_TOTALS))
    print_header(
        "The basis, once to each worker",
        "A pass, to each worker",
        "From each task",
        "A Hessian, from each worker",
    )
    hessian = Gram(np.zeros((local.n_basis + 1,) * 2))
    sent = local._columns, query, sums, hessian
    print_row([f"{len(pickle.dumps(each)):,} bytes" for each in sent])


CASES: dict[str, Callable[[Any], None]] = {
    "scale": scale,
    "mapped": lambda options: scale(options, mapped=True),
    "basis": basis,
    "peers": peers,
    "choice": choice,
    "cluster": cluster,
}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--size", type=int, nargs="+", help="in place of a case's own sizes")
    arguments.add_argument("--sets", nargs="+", default=["flights", "covtype", "noisy"])
    options = arguments.parse_args()
    if options.quick:
        options.cases, options.size = options.cases or ["scale"], options.size or [1_000_000]
    print_machine()
    for name in options.cases or CASES:
        CASES[name](options)
