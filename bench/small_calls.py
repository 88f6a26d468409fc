"""Small fits, one-row predictions, kernel matrices, and the micro-kernel against the peak rate."""

import numpy as np
import sklearn.svm
from sklearn import datasets
from sklearn.metrics.pairwise import rbf_kernel
from threadpoolctl import threadpool_limits

import widemargin

from .common import best_time, geometric_mean, parser, print_header, print_machine, print_row


def small_models() -> None:
    print_header("Data", "Fit (us)", "Ratio", "One-row predict (us)", "Ratio")
    for name in ("iris", "breast_cancer", "digits"):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        own, peer = (
            np.array(
                [
                    best_time(lambda m=model, X=X, y=y: m.fit(X, y), 0.3, 300)[0],
                    best_time(lambda m=model, X=X: m.predict(X[:1]), 0.1, 1000)[0],
                ]
            )
            for model in (widemargin.SVC(), sklearn.svm.SVC())
        )
        print_row([name, round(1e6 * own[0]), peer[0] / own[0], 1e6 * own[1], peer[1] / own[1]])


def kernel_matrices(n_rows: int) -> None:
    print_header(
        "Features", "Type", "kernel_matrix (ms)", "Ratio", "Over the bare product", "GFLOP/s"
    )
    ratios = []
    for n_features in (16, 128, 784):
        for dtype in (np.float64, np.float32):
            X, Y = np.random.default_rng(0).normal(size=(2, n_rows, n_features)).astype(dtype)
            own, peer, bare = (
                best_time(lambda f=function, X=X, Y=Y: f(X, Y), 2.0)[0]
                for function in (widemargin.kernel_matrix, rbf_kernel, lambda X, Y: X @ Y.T)
            )
            ratios.append(peer / own)
            rate = round(2e-9 * n_rows**2 * n_features / own)
            print_row([n_features, dtype.__name__, 1e3 * own, ratios[-1], own / bare, rate])
    print(f"geometric mean over rbf_kernel: {geometric_mean(ratios):.1f}")


def share_of_peak() -> None:
    """One thread's rate on rows that stay in cache, against the best that BLAS reaches."""
    print_header("Type", "Micro-kernel (GFLOP/s)", "BLAS at its best", "Share")
    rng = np.random.default_rng(0)
    for dtype in (np.float64, np.float32):
        X, Y = (rng.normal(size=(n_rows, 512)).astype(dtype) for n_rows in (3072, 1024))
        own = best_time(lambda X=X, Y=Y: widemargin.kernel_matrix(X, Y, n_jobs=1), 0.5, 20)[0]
        with threadpool_limits(1):
            peak = max(
                2e-9 * size**3 / best_time(lambda A=A: A @ A, 0.3, 20)[0]
                for size in (512, 1024, 2048)
                for A in [rng.normal(size=(size, size)).astype(dtype)]
            )
        rate = 2e-9 * X.size * len(Y) / own
        print_row([dtype.__name__, round(rate), round(peak), f"{rate / peak:.0%}"])


def main() -> None:
    options = parser(__doc__).parse_args()
    print_machine()
    small_models()
    kernel_matrices(2000 if options.quick else 6000)
    share_of_peak()
