"""How time and memory step as the data cross from one route to another.

Each sweep grows one quantity in small steps. Wherever the routes that a fit or a prediction takes
differ between neighbours, the ratio of their times is divided by what the growth explains.
"""

import ctypes
import warnings
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

import widemargin
from widemargin._core import runtime

from .common import best_time, measure_memory, parser, print_header, print_machine, print_row

# Time may grow with the square of the rows. Nothing that is swept should cost more than that.
GROWTH = 1.3
# Memory is compared above this many megabytes, which the allocator's own habits can account for.
NOISE_MEGABYTES = 8
N_QUERIES = 500


class Point(NamedTuple):
    rows: int = 600
    width: int = 40
    density: float = 1.0
    classes: int = 2
    pixels: bool = False


def data_of(point: Point) -> tuple[Any, Any, Any]:
    rng, n_rows = np.random.default_rng(0), point.rows + N_QUERIES
    if point.density < 1:
        X = sp.random_array((n_rows, point.width), density=point.density, format="csr", rng=rng)
    else:
        X = rng.normal(size=(n_rows, point.width))
        X = np.clip(np.rint(40 * X + 128), 0, 255) / 255 if point.pixels else X
    signal = (X @ rng.normal(size=point.width))[: point.rows]
    noisy = signal + 0.5 * signal.std() * rng.normal(size=point.rows)
    return X[: point.rows], noisy.argsort().argsort() * point.classes // point.rows, X[point.rows :]


def sweep(name: str, first: float, last: float, **fixed: Any) -> list[Point]:
    values = np.geomspace(first, last, round(np.log(last / first) / np.log(GROWTH)) + 1)
    values = values if name == "density" else np.unique(values.round().astype(int))
    return [Point(**fixed, **{name: value}) for value in values.tolist()]


SWEEPS = {
    "rows": sweep("rows", 30, 6000),
    "rows, wide": sweep("rows", 30, 3000, width=400),
    "rows, 10 classes": sweep("rows", 40, 4000, classes=10, width=150),
    "rows, sparse": sweep("rows", 30, 3000, width=50_000, density=1e-3, classes=10),
    "width": sweep("width", 2, 3000),
    "width, pixels": sweep("width", 2, 30_000, rows=300, pixels=True),
    "width, sparse": sweep("width", 100, 100_000, density=0.01),
    "density": sweep("density", 1e-3, 0.9, width=1000),
    "density, 10 classes": sweep("density", 1e-3, 0.9, width=1000, classes=10),
    "classes": sweep("classes", 3, 200, rows=1000),
}
MODELS = {
    "rbf": widemargin.SVC(),
    "linear": widemargin.SVC(kernel="linear"),
    "twin": widemargin.TwinSVC(C=0.1),
}


class Run(NamedTuple):
    routes: set[str]
    seconds: float
    megabytes: float


def run(call: Callable[[], Any]) -> Run:
    if release_memory := getattr(ctypes.CDLL(None), "malloc_trim", None):
        release_memory(0)  # or memory that glibc has kept would not be counted
    with runtime.recording_routes() as routes:
        megabytes = measure_memory(call)
    return Run(routes, best_time(call, budget=0.1, most=20, pause=0)[0], megabytes)


def steps(model: Any, points: list[Point]) -> Iterator[tuple[str, Point, float, float]]:
    """For each change of route: the call, the point after it, and its steps in time and memory."""
    runs = []
    for point in points:
        X, y, queries = data_of(point)
        fit = run(lambda X=X, y=y: model.fit(X, y))
        runs.append((point, fit, run(lambda queries=queries: model.predict(queries))))
        if fit.seconds > 0.5:
            break
    for (_, *before), (point, *after) in pairwise(runs):
        for call, one, other in zip(("fit", "predict"), before, after, strict=True):
            if one.routes != other.routes:
                memory = (other.megabytes + NOISE_MEGABYTES) / (one.megabytes + NOISE_MEGABYTES)
                ratios = other.seconds / one.seconds, memory
                yield call, point, *(max(ratio / GROWTH**2, 1 / ratio, 1.0) for ratio in ratios)


def main() -> None:
    options = parser(__doc__).parse_args()
    warnings.simplefilter("ignore")
    print_machine()
    print_header("Sweep", "Model", "Changes", "Largest step in time", "Where", "In memory")
    for name in options.cases or SWEEPS:
        for title, model in MODELS.items():
            if found := list(steps(model, SWEEPS[name])):
                call, point, time, _ = max(found, key=lambda step: step[2])
                where = f"{call}, {getattr(point, name.partition(',')[0]):.4g}"
                print_row([name, title, len(found), time, where, max(step[3] for step in found)])
