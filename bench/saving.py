"""Time the ways in which a large model leaves and enters a process."""

import os
import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib
from libsvm import svmutil

import widemargin
from widemargin.io import read_libsvm_model, write_libsvm_model

from . import common

# Pixels that repeat, sparse counts, and real values that all differ.
CASES = ("mnist", "a9a", "california_housing")


def time_formats(name: str, model: Any, path: Path) -> None:
    def row(title: str, write: Callable[[], Any], read: Callable[[], Any]) -> None:
        def write_to_disk() -> None:
            path.unlink(missing_ok=True)
            write()
            with path.open("rb+") as file:
                os.fsync(file.fileno())

        writing, reading = common.best_time(write_to_disk)[0], common.best_time(read)[0]
        megabytes = path.stat().st_size / 1e6
        common.print_row([name, title, megabytes, 1e3 * writing, 1e3 * reading])

    row("save, load", lambda: widemargin.save(model, path), lambda: widemargin.load(path))
    row(
        "pickle",
        lambda: path.write_bytes(pickle.dumps(model, 5)),
        lambda: pickle.loads(path.read_bytes()),
    )
    row("joblib, mapped", lambda: joblib.dump(model, path), lambda: joblib.load(path, "r"))
    row("widemargin.io", lambda: write_libsvm_model(model, path), lambda: read_libsvm_model(path))
    theirs = svmutil.svm_load_model(str(path))
    row(
        "LIBSVM itself",
        lambda: svmutil.svm_save_model(str(path), theirs),
        lambda: svmutil.svm_load_model(str(path)),
    )
    reading = common.best_time(lambda: read_libsvm_model(path))[0]
    common.print_row([name, "widemargin.io on LIBSVM's file", "", "", 1e3 * reading])


def main() -> None:
    options = common.parser(__doc__).parse_args()
    common.print_machine()
    common.print_header("Model", "Format", "MB", "Write (ms)", "Read (ms)")
    for name in options.cases or CASES[options.quick :]:
        data = common.load(name, options.data)
        X, y = data["X"], data["y"]
        if name == "california_housing":
            model = widemargin.SVR().fit((X - X.mean(axis=0)) / X.std(axis=0), y)
        else:
            model = widemargin.SVC().fit(X.reshape(len(X), -1) / 255 if name == "mnist" else X, y)
        with tempfile.TemporaryDirectory() as folder:
            time_formats(f"{name}, {len(model.support_)} vectors", model, Path(folder, "model"))
