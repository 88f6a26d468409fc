"""Exported graphs in onnxruntime, against our own `predict`, on the kernel machines' cases."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import scipy.sparse as sp
from sklearn.base import is_regressor

import widemargin
from widemargin._base.config import thread_count

from .cases import CASES, HEADLINE, TUNED, Case, prepare
from .common import best_time, parser, print_header, print_machine, print_row

# ONNX takes only dense input, so sparse queries are limited to this many values.
MOST_VALUES = 100_000_000

OTHERS = {
    "magic_raw": Case("magic", features="dense"),
    "spambase_raw": Case("spambase", features="dense"),
    "magic_laplacian": Case("magic", parameters={"C": 10, "kernel": "laplacian"}),
    "letter_laplacian": Case("letter", parameters={"C": 10, "kernel": "laplacian"}),
    "magic_poly": Case("magic", parameters={"kernel": "poly", "coef0": 1}),
    "a9a_tanimoto": Case("a9a", parameters={"kernel": "tanimoto"}, features="dense"),
    "usps_probabilities": Case("usps", parameters={"C": 10, "probability": True}),
    "covtype_linear": Case("covtype_50k", "LinearSVC", {}, "dense"),
    "covtype_reduced": Case("covtype_50k", "ReducedSVC", {}, label=1),
    "usps_twin": Case("usps", "TwinSVC", {"kernel": "rbf"}),
    "mnist_subspace": Case("mnist", "SubspaceClassifier", {}, "pixels"),
    "mnist_multi_rank": Case(
        "mnist", "MultiRankSVC", {"matrix_shape": (28, 28)}, "pixels", n_rows=5000
    ),
}


def compare(case: Case, folder: Path | None) -> Iterator[Any]:
    X, y, queries, _ = prepare(case, folder)
    model = getattr(widemargin, case.estimator)(**case.parameters).fit(X, y)
    if sp.issparse(queries):
        queries = queries[: MOST_VALUES // queries.shape[1]].toarray()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count(None)
    for dtype in (np.float32, np.float64):
        rows = queries[:10_000].astype(dtype)
        graph = widemargin.io.to_onnx(model, rows).SerializeToString()
        ours, expected = best_time(partial(model.predict, rows), 0.3)
        if hasattr(model, "predict_proba"):
            ours = best_time(partial(model.predict_proba, rows), 0.3)[0]
        session = onnxruntime.InferenceSession(graph, options)
        theirs, (found, *_) = best_time(partial(session.run, None, {"X": rows}), 0.5)
        if is_regressor(model):
            error = f"{np.abs(found[:, 0] - model.predict(rows.astype(np.float64))).max():.0e}"
        else:
            error = str(np.count_nonzero(found != expected))
        yield from (1e3 * theirs, theirs / ours, error)
    yield len(graph) / 1e6


def main() -> None:
    options = parser(__doc__).parse_args()
    print_machine()
    titles = "Over ours", "Labels that differ, or largest error"
    print_header("Case", "float32 (ms)", *titles, "float64 (ms)", *titles, "File (MB)")
    for name in options.cases or HEADLINE | ({} if options.quick else TUNED | OTHERS):
        print_row([name, *compare((CASES | OTHERS)[name], options.data)])
