"""`AutoSVC` and `AutoSVR` against gradient boosting, and against grid searches over our machines.

Each table is shuffled, and a quarter of it is held out. Small tables are split several times, and
their figures are means. Scores are accuracy or R², in points. Boosting is scikit-learn's
`HistGradientBoosting*` at its defaults. The grid is `GridSearchCV` over the rbf `SVC` or `SVR`: 4
values of C, 5 of gamma and 5 folds, on standardised features and targets, and one-hot categories.
On large tables it searches a sample (marked *), which understates its time, and then fits the best
candidate on as many rows as the automatic model did.
"""

import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from widemargin import SVC, SVR, AutoSVC, AutoSVR, LinearSVC, PathSearchCV

from .auto_sets import GROUPS, REGRESSION
from .common import (
    PAUSE_SECONDS,
    geometric_mean,
    load,
    parser,
    print_header,
    print_machine,
    print_row,
    timed,
)

GRID_C, GRID_GAMMA = [0.1, 1, 10, 100], np.logspace(-2, 1, 5)  # gamma is over n_features
GRID_ROWS = 8000
# A table is split until this many rows have been held out, but at most `--splits` times.
HELD_OUT = 2000
AS_GIVEN = ("digits_pixels", "usps", "mnist", "news20")


def count_splits(n_rows: int, most: int) -> int:
    return min(-(-4 * HELD_OUT // n_rows), most)


def for_peers(X: Any) -> Any:
    """The table with strings as categories and dates as numbers, which the peers need."""
    if not isinstance(X, pd.DataFrame):
        return X
    X = X.astype(dict.fromkeys(X.select_dtypes(["object", "string"]), "category"))
    return X.astype(dict.fromkeys(X.select_dtypes(["datetime", "bool"]), "int64"))


def standardised(X: Any, X_test: Any) -> tuple[Any, Any]:
    steps = make_pipeline(SimpleImputer(), StandardScaler())
    if isinstance(X, pd.DataFrame):
        one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        categories = make_column_selector(dtype_include="category")
        steps = ColumnTransformer([("one_hot", one_hot, categories)], remainder=steps)
    return steps.fit_transform(X), steps.transform(X_test)


def grid_search(X: Any, y: Any, X_test: Any, y_test: Any, regression: bool, n_final: int) -> Any:
    """The grid's score and time. Standardising is done once, and is not timed."""
    X, X_test = standardised(X, X_test)
    if regression:
        y, y_test = (y - y.mean()) / y.std(), (y_test - y.mean()) / y.std()
    machine = SVR() if regression else SVC()
    search = GridSearchCV(machine, {"C": GRID_C, "gamma": GRID_GAMMA / X.shape[1]}, refit=False)

    def fit() -> Any:
        best = search.fit(X[:GRID_ROWS], y[:GRID_ROWS]).best_params_
        return machine.set_params(**best).fit(X[:n_final], y[:n_final])

    seconds, model = timed(fit)
    return 100 * model.score(X_test, y_test), seconds


def compare(X: Any, y: Any, regression: bool, seed: int, peers: list[str]) -> tuple[Any, Any]:
    """The score and time of the automatic model, boosting and the grid, and the first's choice."""
    train, test = train_test_split(np.arange(len(y)), random_state=seed)

    def parts(table: Any) -> tuple[Any, ...]:
        rows = getattr(table, "iloc", table)
        return rows[train], y[train], rows[test], y[test]

    def measure(model: Any, X: Any, y: Any, X_test: Any, y_test: Any) -> tuple[float, float]:
        seconds, _ = timed(model.fit, X, y)
        return 100 * model.score(X_test, y_test), seconds

    auto = (AutoSVR if regression else AutoSVC)(random_state=seed)
    boosting = HistGradientBoostingRegressor if regression else HistGradientBoostingClassifier
    figures, plain = np.full((3, 2), np.nan), parts(for_peers(X))
    figures[0] = measure(auto, *parts(X))
    if "boosting" in peers:
        figures[1] = measure(boosting(random_state=seed), *plain)
        time.sleep(PAUSE_SECONDS)  # its idle threads spin
    if "grid" in peers:
        figures[2] = grid_search(*plain, regression, auto.n_samples_fit_)
    return figures, auto.best_params_


def run_tables(group: str, names: list[str], folder: Path | None, options: Any) -> None:
    print_header(
        *(group.capitalize(), "Rows x columns", "Auto", "Boosting", "Difference", "Grid"),
        *("Auto, s", "Boosting, s", "Grid, s", "Choice"),
    )
    table = []
    for name in names:
        X, y = GROUPS[group][name](folder)
        n_splits = count_splits(len(y), options.splits)
        runs = [compare(X, y, name in REGRESSION, seed, options.peers) for seed in range(n_splits)]
        (scores, times), choice = np.mean([run[0] for run in runs], axis=0).T, runs[0][1]
        is_sampled = 0.75 * len(y) > GRID_ROWS
        table.append([*scores, np.nan if is_sampled else times[0] / times[2]])
        words = [choice["kernel"], choice["scaling"], *["weighted"][: choice["weighting_rounds"]]]
        words += ["reduced"] if choice["machine"] == "reduced" else []
        cells = [f"{scores[0]:.1f}", f"{scores[1]:.1f}", f"{scores[0] - scores[1]:+.1f}"]
        cells += [f"{scores[2]:.1f}", *(f"{each:.2f}" for each in times)]
        cells[-1] += "*" * is_sampled
        print_row([name, f"{len(y):,} x {X.shape[1]}", *cells, ", ".join(words)])
    auto, boosting, grid, ratios = np.transpose(table)
    print(
        f"\nAt least boosting's score on {np.sum(auto >= boosting - 1e-9)} of {len(table)}; the "
        f"worst difference is {np.min(auto - boosting):+.1f}. Against the grid: "
        f"{np.mean(auto - grid):+.1f} on average."
    )
    if len(ratios := ratios[~np.isnan(ratios)]):
        print(
            f"Where the grid searched all rows, the time is {geometric_mean(ratios):.2f} of the "
            f"grid's in geometric mean, and {ratios.max():.2f} at most."
        )


def as_given(name: str, folder: Path | None, n_splits: int) -> Iterator[Sequence[Any]]:
    """X, X_test, y and y_test of each split of a set of pixels or of tf-idf."""
    if name == "digits_pixels":
        X, y = GROUPS["development"]["digits"](folder)
        for seed in range(count_splits(len(y), n_splits)):
            yield train_test_split(X, y, random_state=seed)
        return
    X, X_test, y, y_test = map(load(name, folder).get, ("X", "X_test", "y", "y_test"))
    if name == "news20":
        tfidf = TfidfTransformer().fit(X)
        yield tfidf.transform(X), tfidf.transform(X_test), y, y_test
    else:
        yield X.reshape(len(X), -1)[:10_000], X_test.reshape(len(X_test), -1), y[:10_000], y_test


def run_as_given(names: list[str], options: Any) -> None:
    """Pixels and tf-idf, against a search over the rbf `SVC` or `LinearSVC` on the same input."""
    print_header("Input", "Rows x columns", "Auto", "Tuned", "Auto, s", "Tuned, s", "Choice")
    for name in names:
        runs = []
        for seed, (X, X_test, y, y_test) in enumerate(as_given(name, options.data, options.splits)):
            if name == "news20":
                search = PathSearchCV(LinearSVC(), {"C": GRID_C})
            else:
                gammas = 2.0 ** np.arange(-2, 3) / (X.shape[1] * X.var())
                search = PathSearchCV(SVC(), {"C": GRID_C, "gamma": gammas})
            auto = AutoSVC(random_state=seed)
            times = [timed(model.fit, X, y)[0] for model in (auto, search)]
            runs.append([*(100 * model.score(X_test, y_test) for model in (auto, search)), *times])
        figures = [f"{mean:.2f}" for mean in np.mean(runs, axis=0)]
        choice = f"{auto.best_params_['kernel']}, {auto.best_params_['scaling']}"
        print_row([name, f"{X.shape[0]:,} x {X.shape[1]:,}", *figures, choice])


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--islp", type=Path, help="the ISLP package's folder of .csv files")
    arguments.add_argument("--peers", nargs="*", default=["boosting", "grid"])
    arguments.add_argument(
        "--splits", type=int, default=10, help="the most splits of a small table"
    )
    options = arguments.parse_args()
    warnings.simplefilter("ignore")
    print_machine()

    def chosen(group: str, names: Any) -> list[str]:
        wanted = [name for name in names if not options.cases or {name, group} & {*options.cases}]
        return [name for name in wanted if not (options.quick and name.startswith("flights"))]

    for group, loaders in GROUPS.items():
        if (names := chosen(group, loaders)) and (group != "islp" or options.islp):
            run_tables(group, names, options.islp if group == "islp" else options.data, options)
    if names := chosen("given", AS_GIVEN):
        run_as_given(names, options)
