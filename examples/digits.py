"""Handwritten digits
==================

Compare the subspace classifier with a support vector machine. ::

    python examples/digits.py            scikit-learn's bundled 8 x 8 digits
    python examples/digits.py FOLDER     the four IDX files of MNIST or Fashion-MNIST
"""

import argparse
import math
import time
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from widemargin import SVC, SubspaceClassifier, plot
from widemargin.io import read_idx

# The files' names go on in several ways: "-idx3-ubyte", ".idx3-ubyte", and either with ".gz".
IDX_NAMES = ("train-images", "t10k-images", "train-labels", "t10k-labels")


def read_part(folder: Path, name: str) -> np.ndarray:
    for path in sorted(folder.glob(f"{name}*")):
        if path.is_file():
            array = read_idx(path)
            return array.reshape(len(array), -1) if array.ndim > 1 else array
    raise SystemExit(f"{folder} holds no file named {name}*.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", nargs="?", type=Path, help="a folder of IDX files")
    parser.add_argument("--plot", action="store_true", help="show the classes' subspaces")
    options = parser.parse_args()
    if (folder := options.folder) is None:
        X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
    else:
        X, X_test, y, y_test = (read_part(folder, name) for name in IDX_NAMES)

    print(f"{len(X)} training and {len(X_test)} test images of {X.shape[1]} pixels")
    print(f"{'model':32}{'accuracy':>10}{'fit (ms)':>12}{'predict (ms)':>14}")
    for model in (SubspaceClassifier(), SubspaceClassifier(norm="l1"), SVC(C=10)):
        start = time.perf_counter()
        model.fit(X, y)
        fitted = time.perf_counter()
        accuracy = np.mean(model.predict(X_test) == y_test)
        fit_ms, predict_ms = 1e3 * (fitted - start), 1e3 * (time.perf_counter() - fitted)
        print(f"{model!r:32}{accuracy:10.2%}{fit_ms:12.1f}{predict_ms:14.1f}")
    if options.plot:
        import matplotlib.pyplot as plt

        side = math.isqrt(X.shape[1])
        plot.subspace_bases(SubspaceClassifier().fit(X, y), 4, matrix_shape=(side, -1))
        plt.show()


if __name__ == "__main__":
    main()
