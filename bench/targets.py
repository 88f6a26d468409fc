"""A y of many columns in one fit, against our own loop over the columns.

The columns are shuffles of y, as in a permutation test. Give --data a folder that holds
eeg_alcoholism, spambase and concrete.
"""

from functools import partial
from typing import Any

import numpy as np
from sklearn import clone
from sklearn.preprocessing import scale

from widemargin import SVC, SVR

from .common import best_time, load, parser, print_header, print_machine, print_row

CASES = [
    ("eeg_alcoholism", SVC(), 100),
    ("eeg_alcoholism", SVC(kernel="linear"), 100),
    ("spambase", SVC(), 10),
    ("concrete", SVR(), 20),
]


def fit_each(model: Any, X: Any, Y: Any) -> list[Any]:
    """The intercept of each column's own model. A hundred models would fill the memory."""
    return [clone(model).fit(X, column).intercept_[0] for column in Y.T]


def main() -> None:
    arguments = parser(__doc__).parse_args()
    print_machine()
    print_header(
        "Data", "Model", "Columns", "One fit (ms)", "Loop (ms)", "Gain", "Intercepts differ by"
    )
    for name, model, n_columns in CASES:
        if arguments.cases and name not in arguments.cases:
            continue
        data, random = load(name, arguments.data), np.random.default_rng(0)
        X = scale(data["X"].reshape(len(data["y"]), -1).astype(np.float64))
        y = scale(data["y"]) if isinstance(model, SVR) else data["y"] == data["y"].max()
        Y = np.column_stack([random.permutation(y) for _ in range(n_columns)])
        seconds, together = best_time(partial(clone(model).fit, X, Y))
        loop, intercepts = best_time(partial(fit_each, model, X, Y))
        difference = float(np.abs(together.intercept_ - intercepts).max())
        print_row([name, model, n_columns, 1e3 * seconds, 1e3 * loop, loop / seconds, difference])
