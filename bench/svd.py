"""Time singular values, low-rank approximation and the subspace classifier against NumPy."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.linalg

from widemargin import SubspaceClassifier, low_rank, singular_values

from .common import best_time, geometric_mean, load, parser, print_header, print_machine, print_row

# (n_samples, height, width, values wanted, the data set of that shape)
HEADLINE_SHAPES = [
    (20000, 28, 28, 10, "mnist"),
    (400, 112, 92, 25, "orl_faces"),
    (200, 200, 200, 25, "steel_surface"),
    (4, 1024, 1280, 50, None),
]
OTHER_SHAPES = [
    (50000, 3, 3, 3),
    (20000, 8, 8, 8),
    (1000, 64, 64, 25),
    (1000, 65, 65, 25),
    (200, 127, 128, 25),
    (100, 200, 200, 200),
    (10, 480, 640, 25),
    (400, 3, 10000, 3),
    (200, 5000, 10, 10),
    (40, 40, 8000, 25),
]
N_COMPONENTS = 10

MEMORY_PROGRAM = """
import numpy as np, widemargin
stack = np.empty((500, 1024, 1280), np.uint8)
stack[:] = np.random.default_rng(0).integers(0, 256, stack.shape[1:], np.uint8)
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
before = peak()
widemargin.singular_values(stack, 50)
print((peak() - before) / 1e6)
"""


def noise(*shape: int) -> np.ndarray:
    """Random pixels. Their flat spectrum is the worst case for stopping early."""
    return np.random.default_rng(0).integers(0, 256, shape).astype(float)


def headline_stacks(folder: Path | None) -> Iterator[tuple[np.ndarray, int]]:
    """Real images where the folder has them, scaled to [0, 1] so that they are not integers."""
    for n_samples, height, width, count, name in HEADLINE_SHAPES:
        if folder and name:
            yield load(name, folder)["X"][:n_samples] / 255, count
        else:
            yield noise(n_samples, height, width) / 255, count


def compare_values(stack: np.ndarray, count: int) -> float:
    theirs, expected = best_time(lambda: np.linalg.svd(stack, compute_uv=False), budget=0.5)
    ours, found = best_time(lambda: singular_values(stack, count), budget=0.3)
    error = (np.abs(found - expected[:, :count]) / expected[:, :1]).max()
    print_row([" x ".join(map(str, stack.shape)), count, theirs, ours, theirs / ours, error])
    return theirs / ours


def time_values(folder: Path | None) -> None:
    print_header("Batch", "Values", "NumPy (s)", "widemargin (s)", "Ratio", "Error")
    ratios = [compare_values(*case) for case in headline_stacks(folder)]
    print(f"Geometric mean: {geometric_mean(ratios):.3g}")


def time_shapes(folder: Path | None) -> None:
    print_header("Batch", "Values", "NumPy (s)", "widemargin (s)", "Ratio", "Error")
    for *shape, count in OTHER_SHAPES:
        compare_values(noise(*shape) / 255, count)


def numpy_low_rank(stack: np.ndarray, rank: int) -> np.ndarray:
    left, values, right = np.linalg.svd(stack, full_matrices=False)
    return (left[..., :rank] * values[:, None, :rank]) @ right[:, :rank]


def time_low_rank(folder: Path | None) -> None:
    print_header("Batch", "Rank", "NumPy (s)", "widemargin (s)", "Ratio")
    for stack, rank in headline_stacks(folder):
        theirs, _ = best_time(partial(numpy_low_rank, stack, rank), budget=0.5)
        ours, _ = best_time(partial(low_rank, stack, rank), budget=0.3)
        print_row([" x ".join(map(str, stack.shape)), rank, theirs, ours, theirs / ours])


def gram_fit(top_vectors: Callable[[np.ndarray], Any], X: np.ndarray, y: np.ndarray) -> np.ndarray:
    # All products come first: NumPy's and SciPy's BLAS threads would otherwise contend.
    classes = (X[y == label].astype(float, copy=False) for label in np.unique(y))
    grams = [rows.T @ rows for rows in classes]
    return np.array([top_vectors(gram).T for gram in grams])


def numpy_top(gram: np.ndarray) -> np.ndarray:
    return np.linalg.eigh(gram)[1][:, -N_COMPONENTS:]


def scipy_top(gram: np.ndarray) -> np.ndarray:
    return scipy.linalg.eigh(gram, subset_by_index=[len(gram) - N_COMPONENTS, len(gram) - 1])[1]


def numpy_predict(X: np.ndarray, bases: np.ndarray, norm: str) -> np.ndarray:
    """One stacked product; in the 1-norm, residuals a cache-sized block at a time."""
    X = X.astype(bases.dtype, copy=False)
    coefficients = (X @ bases.reshape(-1, X.shape[1]).T).reshape(len(X), len(bases), -1)
    if norm == "l2":
        return np.einsum("nck,nck->nc", coefficients, coefficients).argmax(axis=1)
    distances, ones = np.empty(coefficients.shape[:2]), np.ones(X.shape[1], X.dtype)
    for start in range(0, len(X), 64):
        block = slice(start, start + 64)
        for label, basis in enumerate(bases):
            residuals = coefficients[block, label] @ basis
            residuals -= X[block]
            distances[block, label] = np.abs(residuals, out=residuals) @ ones
    return distances.argmin(axis=1)


def time_subspace(folder: Path | None) -> None:
    data = load("mnist", folder)
    print_header("MNIST", "Input", "NumPy (s)", "widemargin (s)", "Ratio", "Accuracy")
    for dtype in ("float64", "float32", "uint8"):
        X, X_test = (
            (data[key].reshape(-1, 784) / (1 if dtype == "uint8" else 255)).astype(dtype, order="C")
            for key in ("X", "X_test")
        )
        fits = [partial(gram_fit, top, X, data["y"]) for top in (numpy_top, scipy_top)]
        theirs = min(best_time(fit, budget=0.5)[0] for fit in fits)
        ours, model = best_time(partial(SubspaceClassifier(N_COMPONENTS).fit, X, data["y"]), 0.4)
        print_row(["fit", dtype, theirs, ours, theirs / ours, ""])
        bases = model.components_.astype("float64" if dtype == "float64" else "float32")
        for norm in ("l2", "l1"):
            theirs, _ = best_time(partial(numpy_predict, X_test, bases, norm), budget=0.3)
            ours, labels = best_time(partial(model.set_params(norm=norm).predict, X_test))
            accuracy = f"{np.mean(labels == data['y_test']):.2%}"
            print_row([f"predict, {norm}", dtype, theirs, ours, theirs / ours, accuracy])
    usps = load("usps", folder)
    model = SubspaceClassifier(N_COMPONENTS).fit(usps["X"], usps["y"])
    print(f"USPS accuracy: {model.score(usps['X_test'], usps['y_test']):.2%}")


def numpy_wide_fit(X: np.ndarray, y: np.ndarray, count: int) -> np.ndarray:
    """Each class's basis, from the Gram matrix of its few samples."""
    bases = []
    for label in np.unique(y):
        rows = X[y == label].astype(float, copy=False)
        squares, left = np.linalg.eigh(rows @ rows.T)
        bases.append((left[:, -count:] / np.sqrt(squares[-count:])).T @ rows)
    return np.array(bases)


def time_corners(folder: Path | None) -> None:
    """The calls on which NumPy comes closest."""

    def compare(name: str, theirs: Callable[[], Any], ours: Callable[[], Any]) -> None:
        times = [1e3 * best_time(call, 0.1, 1000)[0] for call in (theirs, ours)]
        print_row([name, *times, times[0] / times[1]])

    print_header("Call", "NumPy (ms)", "widemargin (ms)", "Ratio")
    for shape in ((3, 3), (8, 8), (28, 28), (64, 64), (65, 65), (500, 2), (400, 10)):
        matrix = noise(*shape) / 255
        theirs = partial(np.linalg.svd, matrix, compute_uv=False)
        compare(f"Singular values of one {shape}", theirs, partial(singular_values, matrix))
    faces = load("orl_faces", folder) if folder else {"X": noise(400, 112, 92)}
    X, y = faces["X"].reshape(400, -1), faces.get("y", np.arange(400) // 10)
    for rows in (X / 255, X.astype(np.uint8)):
        fit = partial(SubspaceClassifier(5).fit, rows, y)
        compare(f"Fit, ORL faces, {rows.dtype}", partial(numpy_wide_fit, rows, y, 5), fit)
    usps = load("usps", folder)
    X, y = usps["X"].reshape(len(usps["y"]), -1), usps["y"]
    for name, offset in (("clean", 0.0), ("offset", 1e6), ("timestamp", 1.7e9 * np.eye(256)[7])):
        rows = X + offset
        model = SubspaceClassifier(N_COMPONENTS).fit(rows, y)
        theirs = partial(numpy_predict, rows, model.components_, "l2")
        compare(f"Predict, USPS, {name}", theirs, partial(model.predict, rows))


def measure_memory(folder: Path | None) -> None:
    """Linux only. A process of its own starts with a fresh peak and an empty heap."""
    megabytes = float(subprocess.check_output([sys.executable, "-c", MEMORY_PROGRAM]))
    print(
        f"\nTop 50 values of 500 uint8 images of 1024 x 1280: {megabytes:.0f} MB beyond the input"
    )


CASES = {
    "values": time_values,
    "subspace": time_subspace,
    "shapes": time_shapes,
    "low_rank": time_low_rank,
    "corners": time_corners,
    "memory": measure_memory,
}


def main() -> None:
    options = parser(__doc__).parse_args()
    print_machine()
    for name in options.cases or list(CASES)[: 2 if options.quick else None]:
        CASES[name](options.data)
