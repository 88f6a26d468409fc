"""All 464,810 training rows of covtype, with the gap recomputed over all of them."""

import numpy as np

import widemargin

from .cases import LARGEST, prepare
from .common import (
    best_time,
    parser,
    print_header,
    print_machine,
    print_row,
    time_and_memory,
    timed,
)
from .gaps import gap_of_scores

# The scores from which the gap is recomputed are compared with NumPy's on this many rows.
CHECKED_ROWS = 100


def main() -> None:
    options = parser(__doc__).parse_args()
    case = LARGEST["covtype_all"]
    X, y, queries, truth = prepare(case, options.data)
    print_machine()
    titles = "Support vectors", "Fit (s)", "Memory (MB)", "Gap / tol", "Score error"
    print_header("Rows", *titles, "Accuracy", "First predict (s)", "Predict (s)")
    for n_rows in map(int, options.cases or [100_000] + [len(y)] * (not options.quick)):
        model = widemargin.SVC(**case.parameters)
        seconds, megabytes = time_and_memory(model.fit, X[:n_rows], y[:n_rows])
        first, accuracy = timed(model.score, queries, truth)
        again, _ = best_time(lambda model=model: model.predict(queries))
        vectors, coef = model.support_vectors_, model.dual_coef_[0]
        plain = [
            np.exp(-model.gamma * np.square(vectors - x).sum(axis=1)) @ coef + model.intercept_[0]
            for x in X[:CHECKED_ROWS]
        ]
        error = np.abs(model.decision_function(X[:CHECKED_ROWS]) - plain).max()
        gap = gap_of_scores(model, X[:n_rows], y[:n_rows]) / model.tol
        cells = [len(coef), seconds, round(megabytes), gap, error, f"{accuracy:.4f}", first, again]
        print_row([n_rows, *cells])
