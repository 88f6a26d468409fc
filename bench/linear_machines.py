"""Time LinearSVC and LinearSVR against LIBLINEAR, scikit-learn and Snap ML, at C=1.

A peer counts at the loosest tolerance that brings its objective within 1e-3 of ours. Where a case
has many machines, the peers fit only the first few, and their time is scaled up.
"""

import importlib
import importlib.util
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_iris

import widemargin
from widemargin._base.config import thread_count
from widemargin.io import to_sklearn

from .common import (
    best_time,
    geometric_mean,
    measure_memory,
    parser,
    print_header,
    print_machine,
    print_row,
)
from .linear_sets import linear_set, zipf_text

ACCURACY = 1e-3
SQUARED_TUBE = {"loss": "squared_epsilon_insensitive", "epsilon": 0.1}


class Case(NamedTuple):
    data: str
    parameters: dict[str, Any]
    quick_peers: tuple[str, ...]  # the others are known to be slower, and --quick skips them
    n_timed: int = 1000  # the most machines that a peer fits


CASES = {
    "news20": Case("news20", {}, ("LIBLINEAR dual", "LIBLINEAR primal")),
    "text": Case("text", {}, ("LIBLINEAR primal", "LIBLINEAR dual")),
    "text_hinge": Case("text", {"loss": "hinge"}, ("LIBLINEAR dual",)),
    "a9a": Case("a9a", {}, ("LIBLINEAR primal", "scikit-learn primal", "Snap ML")),
    "covtype_50k": Case("covtype_50k", {}, ("LIBLINEAR primal",)),
    "mnist": Case("mnist", {}, ("LIBLINEAR primal",), 2),
    "table": Case("table", {}, ("LIBLINEAR primal",)),
    "embeddings": Case("embeddings", {}, ("Snap ML", "LIBLINEAR dual"), 2),
    "news20_l1": Case("news20", {"penalty": "l1"}, ("LIBLINEAR primal",), 4),
    "regression": Case("table, regression", SQUARED_TUBE, ("LIBLINEAR primal",)),
}

# A peer's fit at a multiple of its default tolerance. It returns each machine's weights, with the
# intercept last.
Fit = Callable[[float], list[Any]]


def objective(model: Any, X: Any, targets: list[Any], planes: list[Any]) -> float:
    total = 0.0
    for target, plane in zip(targets, planes, strict=True):
        residuals = target - X @ plane[:-1] - plane[-1]
        excess = abs(residuals) - model.epsilon if hasattr(model, "epsilon") else target * residuals
        total += (np.maximum(excess, 0) ** (2 if "squared" in model.loss else 1)).sum()
        total += abs(plane).sum() if getattr(model, "penalty", "") == "l1" else plane @ plane / 2
    return total


def plane_of(peer: Any) -> Any:
    return np.r_[np.ravel(peer.coef_), np.ravel(peer.intercept_)]


def peer_fits(model: Any, X: Any, targets: list[Any]) -> Iterator[tuple[str, Callable[[], Fit]]]:
    """Each peer's name, and a function that converts the input for it, which is not timed."""
    is_regression, n_threads = hasattr(model, "epsilon"), thread_count(None)
    is_l1, is_hinge = getattr(model, "penalty", "") == "l1", model.loss == "hinge"
    solvers = {"primal": 11, "dual": 12} if is_regression else {"primal": 2, "dual": 1}
    solvers = {"primal": 5} if is_l1 else {"dual": 3} if is_hinge else solvers

    @cache
    def liblinear_problem() -> Any:
        from liblinear import liblinearutil

        problem = liblinearutil.problem(targets[0], sp.csr_matrix(X))
        problem.set_bias(1)
        return liblinearutil, problem

    def liblinear(solver: int, n_threads: int = n_threads) -> Fit:
        library, problem = liblinear_problem()
        usual = {11: 1e-4, 2: 0.01, 5: 0.01}.get(solver, 0.1)
        threads = f"-m {n_threads}" if solver != 12 and n_threads > 1 else ""

        def fit(target: Any, looseness: float) -> Any:
            np.ctypeslib.as_array(problem.y, target.shape)[:] = target
            options = f"-q -B 1 -p 0.1 -s {solver} -e {usual * looseness} {threads}"
            found = library.train(problem, options)
            sign = 1 if is_regression else found.label[0]
            return sign * np.ctypeslib.as_array(found.w, (X.shape[1] + 1,))

        def fit_together(looseness: float) -> Any:
            """All the classes in one call, which LIBLINEAR does faster."""
            np.ctypeslib.as_array(problem.y, targets[0].shape)[:] = np.argmax(targets, axis=0)
            found = library.train(problem, f"-q -B 1 -s {solver} -e {usual * looseness} {threads}")
            planes = np.ctypeslib.as_array(found.w, (X.shape[1] + 1, len(targets))).T
            return list(planes[np.argsort(found.get_labels())])

        if len(targets) == len(model.intercept_) > 2:
            return fit_together
        return lambda looseness: [fit(target, looseness) for target in targets]

    def scikit_learn(dual: bool) -> Fit:
        peer = getattr(svm, type(model).__name__)(dual=dual)
        names = ("loss", "penalty", "epsilon")
        peer.set_params(**{name: getattr(model, name) for name in names if hasattr(model, name)})
        return lambda looseness: [
            plane_of(peer.set_params(tol=1e-4 * looseness).fit(X, target)) for target in targets
        ]

    def snap_ml() -> Fit:
        machine = importlib.import_module("snapml").SupportVectorMachine
        options = {"loss": model.loss, "fit_intercept": True, "n_jobs": n_threads}
        rows = X.astype(np.float32)
        return lambda looseness: [
            plane_of(machine(tol=1e-3 * looseness, **options).fit(rows, target))
            for target in targets
        ]

    if importlib.util.find_spec("liblinear"):
        yield from (
            (f"LIBLINEAR {form}", partial(liblinear, each)) for form, each in solvers.items()
        )
        if "dual" in solvers:  # threads do not always speed this solver up
            yield "LIBLINEAR dual, serial", partial(liblinear, solvers["dual"], 1)
    if importlib.util.find_spec("snapml") and not is_regression and not is_l1:
        yield "Snap ML", snap_ml
    yield from ((f"scikit-learn {form}", partial(scikit_learn, form == "dual")) for form in solvers)


def fastest_peer(case: Case, model: Any, X: Any, y: Any, quick: bool) -> tuple[float, str]:
    n_machines, targets = len(model.intercept_), [y]
    if hasattr(model, "classes_"):
        targets = [np.where(y == each, 1.0, -1.0) for each in model.classes_[-n_machines:]]
    targets = targets[: case.n_timed]
    best, fastest = model.objective_[: len(targets)].sum(), (np.inf, "none")
    for name, prepare in peer_fits(model, X, targets):
        if quick and name.partition(",")[0] not in case.quick_peers:
            continue
        fit = prepare()
        for looseness in (1, 0.3, 0.1, 0.01, 0.001):
            seconds, planes = best_time(partial(fit, looseness), budget=0.5)
            seconds *= n_machines / len(targets)
            if objective(model, X, targets, planes) <= (1 + ACCURACY) * best:
                fastest = min(fastest, (seconds, name))
                break
            if seconds > fastest[0]:
                break
    return fastest


def large_fits(args: Any) -> None:
    print_header("case", "seconds", "gap", "MB", "peer's seconds", "peer", "ratio", "predict ratio")
    ratios, data = [], cache(partial(linear_set, folder=args.data))
    for name in [each for each in args.cases if each in CASES]:
        case = CASES[name]
        X, y = data(case.data)
        kind = widemargin.LinearSVR if "epsilon" in case.parameters else widemargin.LinearSVC
        model = kind(**case.parameters)
        megabytes = measure_memory(partial(model.fit, X, y))
        seconds = best_time(partial(model.fit, X, y))[0]
        ours, theirs = (
            best_time(partial(each.predict, X), 0.3)[0] for each in (model, to_sklearn(model))
        )
        peer_seconds, peer = fastest_peer(case, model, X, y, args.quick)
        ratios.append(peer_seconds / seconds)
        gap = f"{model.kkt_violation_.max():.0e}"
        print_row(
            [name, seconds, gap, round(megabytes), peer_seconds, peer, ratios[-1], theirs / ours]
        )
    if ratios:
        print_row(["geometric mean", "", "", "", "", "", geometric_mean(ratios), ""])


def small_calls() -> None:
    print_header("data", "fit (us)", "times scikit-learn", "one row (us)", "times scikit-learn")
    sets = {
        "iris": load_iris(return_X_y=True),
        "breast cancer": load_breast_cancer(return_X_y=True),
    }
    for name, (X, y) in (sets | {"text, 1000 rows": zipf_text(1000, 20_000)}).items():
        models, row, cells = (widemargin.LinearSVC(), svm.LinearSVC()), X[:1], []
        for calls in (
            [partial(m.fit, X, y) for m in models],
            [partial(m.predict, row) for m in models],
        ):
            ours, theirs = (best_time(call, 0.2, 500)[0] for call in calls)
            cells += [1e6 * ours, theirs / ours]
        print_row([name, *cells])


def linear_kernel() -> None:
    print_header("text", "seconds", "times LinearSVC(loss='hinge')")
    X, y = zipf_text()
    hinge = best_time(partial(widemargin.LinearSVC(loss="hinge").fit, X, y))[0]
    for model in (widemargin.SVC(kernel="linear"), widemargin.SVR(kernel="linear")):
        seconds = best_time(partial(clone(model).fit, X, 2.0 * y - 1), 2)[0]
        print_row([repr(model), seconds, seconds / hinge])


def many_labels(n_labels: int = 1000) -> None:
    print_header("100,000 rows of text", "seconds", "MB", "of which the model")
    X = zipf_text(100_000, 50_000)[0]
    Y = sp.csr_array(X[:, 100 : 100 + n_labels] > 0)  # a label is the presence of a word
    model = widemargin.LinearSVC()
    seconds, megabytes = best_time(partial(measure_memory, partial(model.fit, X, Y)))
    print_row([f"{n_labels} labels", seconds, round(megabytes), round(model.coef_.nbytes / 2**20)])


def main() -> None:
    others = {"small": small_calls, "kernel": linear_kernel, "labels": many_labels}
    args = parser(__doc__).parse_args()
    args.cases = args.cases or [*CASES, *others]
    warnings.filterwarnings("ignore", "Liblinear failed")
    print_machine()
    large_fits(args)
    for name in others.keys() & args.cases:
        others[name]()
