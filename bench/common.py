"""What the benchmarks share: options, data, timing and tables."""

import argparse
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import datasets
from sklearn.preprocessing import LabelEncoder

import widemargin

# Idle BLAS threads spin for about 0.1 s, and would slow whatever is timed next.
PAUSE_SECONDS = 0.15

# Public copies: the OpenML name and version, and the size of the standard training part.
OPENML = {
    "a9a": ("a9a", 1, 32561),
    "cpusmall": ("cpu_small", 1, None),
    "ijcnn1": ("ijcnn", 1, 49990),
    "letter": ("letter", 1, 16000),
    "magic": ("MagicTelescope", 1, None),
    "mnist": ("mnist_784", 1, 60000),
    "shuttle": ("shuttle", 1, 43500),
    "spambase": ("spambase", 1, None),
    "usps": ("USPS", 2, 7291),
    "w8a": ("w8a", 1, 49749),
}


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--data", type=Path, help="folder of .npz files; else fetch public copies")
    options.add_argument("--cases", nargs="+", help="run only the cases with these names")
    options.add_argument("--quick", action="store_true", help="leave out the slowest work")
    return options


def _fetch(name: str) -> dict[str, Any]:
    if name == "news20":
        parts = [
            datasets.fetch_20newsgroups_vectorized(subset=part, normalize=False, return_X_y=True)
            for part in ("train", "test")
        ]
        return dict(zip(("X", "y", "X_test", "y_test"), [*parts[0], *parts[1]], strict=True))
    if name == "california_housing":
        X, y = datasets.fetch_california_housing(return_X_y=True)
        return {"X": X, "y": y}
    if name == "covtype":
        X, y = datasets.fetch_covtype(return_X_y=True)
        return {"X": X, "y": y}
    if name == "covtype_50k":
        X, y = datasets.fetch_covtype(return_X_y=True, shuffle=True, random_state=0)
        return {"X": X[:50000], "y": y[:50000] - 1}
    if name not in OPENML:
        raise SystemExit(f"There is no fetcher for {name}: pass --data with {name}.npz in it.")
    title, number, n_train = OPENML[name]
    X, y = datasets.fetch_openml(title, version=number, return_X_y=True, as_frame=False)
    y = y.astype(float) if name == "cpusmall" else LabelEncoder().fit_transform(y)
    if n_train is None:
        return {"X": X, "y": y}
    return {"X": X[:n_train], "y": y[:n_train], "X_test": X[n_train:], "y_test": y[n_train:]}


def load(name: str, folder: Path | None) -> dict[str, Any]:
    """`X` and `y`, with `X_test` and `y_test` where the set has a standard split."""
    if folder is None:
        return _fetch(name)
    arrays = dict(np.load(folder / f"{name}.npz"))
    for key in ("X", "X_test"):
        if f"{key}_indptr" in arrays:
            *parts, shape = (
                arrays.pop(f"{key}_{p}") for p in ("data", "indices", "indptr", "shape")
            )
            arrays[key] = sp.csr_matrix(tuple(parts), shape=tuple(shape))
    return arrays


def timed(call: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """The seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - start, result


def best_time(
    call: Callable[[], Any], budget: float = 1.0, most: int = 5, pause: float = PAUSE_SECONDS
) -> tuple[float, Any]:
    """The fastest of up to `most` runs, repeated until `budget` seconds are spent, and a result."""
    time.sleep(pause)
    times: list[float] = []
    while not times or (len(times) < most and sum(times) < budget):
        seconds, result = timed(call)
        times.append(seconds)
    return min(times), result


def measure_memory(call: Callable[[], Any]) -> float:
    """Megabytes that the call adds to the process at its peak. Only Linux can tell; else NaN."""
    status = Path("/proc/self/status")

    def peak() -> float:
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024

    if not status.exists():
        call()
        return float("nan")
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = peak()
    call()
    return peak() - before


def time_and_memory(call: Callable[..., Any], *arguments: Any) -> tuple[float, float]:
    """The seconds and the added megabytes of one call."""
    return timed(measure_memory, lambda: call(*arguments))


def geometric_mean(ratios: Iterable[float]) -> float:
    return statistics.geometric_mean(ratios)


def print_row(cells: Sequence[Any]) -> None:
    """One row of a Markdown table, with floats to at least three figures."""
    texts = (
        f"{cell:{'.0f' if abs(cell) >= 1000 else '.3g'}}" if isinstance(cell, float) else str(cell)
        for cell in cells
    )
    print("| " + " | ".join(texts) + " |", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(titles)
    print_row(["---"] * len(titles))


def print_machine() -> None:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    print(names[0] if names else platform.processor(), platform.machine())
    widemargin.show_config()
    print(", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "scikit-learn")))
