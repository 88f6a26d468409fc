"""Measure the twin and matrix machines: the tables of docs/matrix-machines.md.

Give --data a folder that holds steel_surface, cbcl_faces, orl_faces, usps and eeg_alcoholism.
"""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn import datasets
from sklearn.base import clone
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold
from sklearn.preprocessing import scale

from widemargin import (
    SVC,
    MultiRankSVC,
    MultiRankTwinSVC,
    PathSearchCV,
    SingularValueMap,
    SupportMatrixClassifier,
    SVDTwinSVC,
    TwinSVC,
)
from widemargin._planes.multirank import first_factor
from widemargin._svd.spectra import Spectra

from .common import best_time, load, parser, print_header, print_machine, print_row, timed

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from reference import conic
from reference.linear import alternate

SETS = ["steel_surface", "cbcl_faces", "orl_faces", "usps", "eeg_alcoholism"]
TABULAR = ["pima", "sonar", "spambase", "magic", "ijcnn1", "letter"]
COSTS = {"C": [1e-3, 0.03, 1.0]}
MODELS = {
    "linear SVM": (SVC(kernel="linear"), {"C": [1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0]}),
    "rbf SVM": (SVC(), {"C": [1.0, 10.0, 100.0]}),
    "tensor machine": (MultiRankSVC(rank=1), COSTS),
    "multi-rank": (MultiRankSVC(), COSTS),
    "support matrix": (SupportMatrixClassifier(), COSTS | {"nuclear": [0.1, 1.0]}),
    "multi-rank twin": (MultiRankTwinSVC(), {"C": [0.1, 1.0], "ridge": [1.0, 100.0]}),
    "SVD twin": (SVDTwinSVC(), {"C": [0.01, 0.1, 1.0, 10.0], "ridge": [1e-4, 1e-2, 1.0, 100.0]}),
}


class Task(NamedTuple):
    name: str
    X: Any
    y: Any
    groups: Any = None

    def folds(self, n_folds: int, rows: Any = slice(None)) -> list[tuple[Any, Any]]:
        if self.groups is None:
            return list(
                StratifiedKFold(n_folds, shuffle=True, random_state=0).split(
                    self.y[rows], self.y[rows]
                )
            )
        splitter = StratifiedGroupKFold(n_folds, shuffle=True, random_state=0)
        return list(splitter.split(self.y[rows], self.y[rows], self.groups[rows]))

    def input_for(self, model: Any) -> Any:
        return self.X if hasattr(model, "matrix_shape") else self.X.reshape(len(self.X), -1)

    def accuracy(self, model: Any) -> str:
        X, y = self.input_for(model), self.y
        return percent(
            [model.fit(X[fit], y[fit]).score(X[test], y[test]) for fit, test in self.folds(4)]
        )


def percent(scores: list[float]) -> str:
    return f"{100 * np.mean(scores):.1f}"


def tasks(folder: Path, names: list[str]) -> Iterator[Task]:
    """Pixels lie in [0, 1] or [-1, 1], and the EEG has unit variance."""
    for name in names:
        data = load(name, folder)
        X, y = data["X"], data["y"]
        if name == "usps":
            pair = np.isin(y, [3, 5])
            yield Task("usps 3 / 5", X[pair] / 1000, y[pair])
        else:
            yield Task(name, X / (255 if X.dtype == np.uint8 else X.std()), y, data.get("groups"))


def tuned(task: Task, model: Any, grid: dict[str, list[float]]) -> str:
    """Accuracy over four outer folds, each tuned on four inner ones, and a tuned fit's time."""
    X = searched = task.input_for(model)
    if isinstance(model, SVDTwinSVC):  # the diagonal matrices give the same models, and are small
        searched = SingularValueMap(output="diagonal").fit_transform(X)
    scores, seconds = [], []
    for fit, test in task.folds(4):
        search = PathSearchCV(model, grid, cv=task.folds(4, fit), refit=False)
        best = clone(model).set_params(**search.fit(searched[fit], task.y[fit]).best_params_)
        seconds.append(timed(best.fit, X[fit], task.y[fit])[0])
        scores.append(best.score(X[test], task.y[test]))
    return f"{percent(scores)} ({1000 * np.median(seconds):.0f} ms)"


def accuracy_table(args: Any) -> None:
    names = args.models or list(MODELS)
    print_header("data", *names)
    for task in tasks(args.data, args.cases or SETS):
        print_row([task.name, *(tuned(task, *MODELS[name]) for name in names)])


def sizes_table(args: Any) -> None:
    ranks, counts = (1, 2, 4, 8), (2, 5, 10, 25, 50)
    print_header("data", *(f"rank {k}" for k in ranks), *(f"{k} values" for k in counts))
    for task in tasks(args.data, args.cases or SETS):
        side = min(task.X.shape[1:])
        diagonals = task._replace(
            X=SingularValueMap(min(side, 50), output="diagonal").fit_transform(task.X)
        )
        by_rank = [task.accuracy(MultiRankSVC(C=0.1, rank=k)) for k in ranks]
        by_count = [diagonals.accuracy(SVDTwinSVC(k)) if k <= side else "-" for k in counts]
        print_row([task.name, *by_rank, *by_count])


def distance_table(args: Any) -> None:
    """Accuracy at the defaults, with distances normalised and not."""
    trials = [
        (task, model)
        for task in tasks(args.data, SETS)
        for model in (TwinSVC(), MultiRankTwinSVC(), SVDTwinSVC())
    ]
    tables = {name: load(name, args.data) for name in TABULAR}
    for name in ("breast_cancer", "wine", "iris", "digits"):
        tables[name] = dict(
            zip("Xy", getattr(datasets, f"load_{name}")(return_X_y=True), strict=True)
        )
    trials += [
        (Task(name, scale(data["X"].astype(float)), data["y"]), TwinSVC())
        for name, data in tables.items()
    ]
    print_header("data", "model", "normalised", "raw")
    for task, model in trials:
        X, y, scores = task.input_for(model), task.y, {True: [], False: []}
        for fit, test in task.folds(4):
            model.fit(X[fit], y[fit])
            for rule, found in scores.items():
                found.append(model.set_params(normalize_distance=rule).score(X[test], y[test]))
        print_row([task.name, type(model).__name__, *map(percent, scores.values())])


def through_clarabel(model: Any, X: Any, y: Any) -> float:
    """The model's total objective, from as many problems as it solved, at Clarabel's own tol."""
    rank = model.rank if isinstance(model, SVDTwinSVC) else None

    def solve(rows: Any, plane: int) -> Any:
        if isinstance(model, MultiRankSVC):
            return conic.linear_svm(rows, 2.0 * y - 1, model.C, tol=1e-8)
        return conic.twin_plane(
            rows[y == plane], rows[y != plane], model.C, model.ridge, rank, 1e-8
        )

    if X.ndim == 2:
        return solve(X, 0)[2] + solve(X, 1)[2]
    start = first_factor(X.shape[2], model.rank).T
    return sum(
        alternate(X, start, partial(solve, plane=plane), n_steps)[2][-1]
        for plane, n_steps in enumerate(model.n_iter_)
    )


def conic_table(args: Any) -> None:
    print_header("data", "model", "seconds", "Clarabel", "times", "objective", "Clarabel's")
    for task in tasks(args.data, args.cases or ["usps", "cbcl_faces"]):
        y, values = task.y == task.y.max(), SingularValueMap().fit_transform(task.X)
        for name, model in {
            "TwinSVC": TwinSVC(),
            "tensor machine": MultiRankSVC(rank=1),
            "MultiRankSVC": MultiRankSVC(),
            "MultiRankTwinSVC": MultiRankTwinSVC(),
            "SVDTwinSVC": SVDTwinSVC(),  # given the singular values, as Clarabel is
        }.items():
            if args.models and name not in args.models:
                continue
            X = values if isinstance(model, SVDTwinSVC) else task.input_for(model)
            given = Spectra(X) if isinstance(model, SVDTwinSVC) else X
            ours = best_time(partial(model.fit, given, y))[0]
            theirs, objective = best_time(partial(through_clarabel, model, X, y), budget=0.2)
            objectives = (f"{value:.7g}" for value in (model.objective_.sum(), objective))
            print_row([task.name, name, ours, theirs, round(theirs / ours), *objectives])


def nuclear_table(args: Any) -> None:
    """The support matrix machine at its defaults. Clarabel cannot hold the last set."""
    print_header("data", "steps", "rank", "seconds", "Clarabel", "times", "excess objective")
    digits = datasets.load_digits()
    pair = np.isin(digits.target, [3, 8])
    small = [Task("digits 3 / 8", digits.images[pair] / 16, digits.target[pair])]
    usps, faces, eeg = tasks(args.data, ["usps", "cbcl_faces", "eeg_alcoholism"])
    for task, step in ((usps, 12), (usps, 1), (faces, 20)):
        small.append(Task(task.name, task.X[::step], task.y[::step]))
    for task in (*small, eeg):
        model, signs = SupportMatrixClassifier(), np.where(task.y == task.y.max(), 1.0, -1.0)
        ours, theirs = best_time(partial(model.fit, task.X, signs))[0], ["-"] * 3
        if task is not eeg:
            solve = partial(conic.support_matrix, task.X, signs, model.C, model.nuclear, 1e-8)
            seconds, (_, _, optimum) = best_time(solve, budget=0.2)
            theirs = [seconds, round(seconds / ours), f"{model.objective_[0] / optimum - 1:.0e}"]
        name = "{}: {} of {} x {}".format(task.name, *task.X.shape)
        print_row([name, int(model.n_iter_[0]), int(model.rank_[0]), ours, *theirs])


def main() -> None:
    tables = {
        "accuracy": accuracy_table,
        "sizes": sizes_table,
        "distance": distance_table,
        "conic": conic_table,
        "nuclear": nuclear_table,
    }
    options = parser(__doc__)
    options.add_argument(
        "--tables", nargs="+", choices=tables, help="default: all, or conic if quick"
    )
    options.add_argument("--models", nargs="+", help="run only the models with these names")
    args = options.parse_args()
    print_machine()
    for name in args.tables or (["conic"] if args.quick else tables):
        tables[name](args)
