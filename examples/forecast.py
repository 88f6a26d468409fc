"""Forecasts with intervals
========================

Forecast a series from its own lags with SVR and SequentialSVR, against a naive forecast. ::

    python examples/forecast.py                          a generated series
    python examples/forecast.py FILE.csv --column NAME   a column of yours, oldest value first

Every forecast is made by a model that was scaled, tuned and fitted on earlier values only.
Two quantile machines give a prediction interval, whose coverage is measured in the same way.
"""

import argparse
import csv
import math
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.metrics import make_scorer, mean_pinball_loss
from sklearn.model_selection import TimeSeriesSplit

from widemargin import SVR, PathSearchCV, SequentialSVR

N_PERIODS = 5
# Enough that the first period's own search has a few rows in each of its folds.
FEWEST_ROWS = 60


def generated_series(length: int = 1500) -> np.ndarray:
    """The Mackey-Glass delay equation, which is chaotic, seen through a little noise."""
    delay, settling = 17, 200
    values = [1.2] * (delay + 1)
    while len(values) < settling + length:
        delayed = values[-1 - delay]
        values.append(0.9 * values[-1] + 0.2 * delayed / (1 + delayed**10))
    return np.array(values[settling:]) + np.random.default_rng(0).normal(0, 0.02, length)


def read_column(path: Path, column: str | None, delimiter: str) -> np.ndarray:
    with path.open(newline="", encoding="utf-8-sig") as file:
        reader = csv.DictReader(file, delimiter=delimiter, restval="", skipinitialspace=True)
        names = list(reader.fieldnames or [])
        column = names[0] if column is None and len(names) == 1 else column
        if column not in names:
            raise ValueError(f"--column must be one of {names}; see also --delimiter")
        values = []
        for row in reader:
            try:
                values.append(float(row[column]))
            except ValueError:
                values.append(math.nan)
            if None in row or not math.isfinite(values[-1]):
                raise ValueError(
                    f"line {reader.line_num} needs {len(names)} cell(s), with a number such as 1.5 "
                    f"for {column!r}; it has {list(row.values())}"
                )
    return np.array(values)


def lagged(series: np.ndarray, n_lags: int, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of `n_lags` consecutive values, and the value `horizon` steps after each row's last."""
    return sliding_window_view(series[:-horizon], n_lags), series[n_lags + horizon - 1 :]


def forecast(
    model: SVR | SequentialSVR, X: np.ndarray, y: np.ndarray, queries: np.ndarray, horizon: int
) -> np.ndarray:
    """Learn the change from the last value, so that a series may leave the range it has been in."""
    centre, scale = X.mean(), X.std() or 1.0
    change = y - X[:, -1]
    step = change.std() or 1.0
    search = PathSearchCV(
        model,
        {"C": [0.3, 1, 3, 10], "gamma": np.array([0.03, 0.1, 0.3, 1]) / X.shape[1]},
        # At the median, the pinball loss is half the absolute error.
        scoring=make_scorer(
            mean_pinball_loss, alpha=getattr(model, "quantile", 0.5), greater_is_better=False
        ),
        cv=TimeSeriesSplit(3, gap=horizon - 1),
    ).fit((X - centre) / scale, change / step)
    return queries[:, -1] + step * search.predict((queries - centre) / scale)


def report(series: np.ndarray, n_lags: int, horizon: int, coverage: float, plot: bool) -> None:
    if len(series) < (needed := n_lags + FEWEST_ROWS + 30 * horizon):
        raise ValueError(f"the series has {len(series)} values, but {needed} are needed")
    X, y = lagged(series, n_lags, horizon)
    # The gap keeps out training rows whose targets are not yet known at the first forecast.
    periods = list(TimeSeriesSplit(N_PERIODS, gap=horizon - 1).split(X))
    tested = np.concatenate([test for _, test in periods])
    print(f"{len(series)} values, {n_lags} lags, {len(tested)} forecasts {horizon} step(s) ahead")
    print(f"{'model':16}{'MAE':>12}{'RMSE':>12}{'next forecast':>16}")

    def print_row(name: str, forecasts: np.ndarray) -> None:
        errors = forecasts[:-1] - y[tested]
        mae, rmse = np.abs(errors).mean(), np.sqrt(np.mean(errors**2))
        print(f"{name:16}{mae:12.4g}{rmse:12.4g}{forecasts[-1]:16.4g}")

    def forecasts_of(model: SVR | SequentialSVR) -> np.ndarray:
        """The forecasts of all the held-out periods, and then the one beyond the series."""
        parts = [forecast(model, X[train], y[train], X[test], horizon) for train, test in periods]
        return np.concatenate([*parts, forecast(model, X, y, series[None, -n_lags:], horizon)])

    print_row("naive", np.append(X[tested, -1], series[-1]))
    for model in (SVR(), SequentialSVR()):
        print_row(type(model).__name__, forecasts_of(model))

    # The two machines are fitted separately, so they can cross. Sorting puts them in order.
    ends = [SVR(epsilon=0, quantile=(1 + sign * coverage) / 2) for sign in (-1, 1)]
    low, high = np.sort([forecasts_of(model) for model in ends], axis=0)
    covered = np.mean((low[:-1] <= y[tested]) & (y[tested] <= high[:-1]))
    print(
        f"The {coverage:.0%} interval held {covered:.1%} of the held-out values, with a mean width "
        f"of {np.mean(high[:-1] - low[:-1]):.4g}. The next is {low[-1]:.4g} to {high[-1]:.4g}."
    )
    if plot:
        import matplotlib.pyplot as plt

        steps = np.arange(len(series))[-min(len(tested), 150) :]
        last = slice(-len(steps) - 1, -1)
        plt.fill_between(steps, low[last], high[last], alpha=0.4, label=f"{coverage:.0%} interval")
        plt.plot(steps, series[steps], ".", color="C1", label="held-out values")
        plt.xlabel("step")
        plt.legend()
        plt.show()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", nargs="?", type=Path, help="a CSV file with a header line")
    parser.add_argument("--column", help="the name of the series, if there are several columns")
    parser.add_argument("--delimiter", default=",", help="between cells (default: a comma)")
    parser.add_argument("--lags", type=int, default=24, help="past values to use (default: 24)")
    parser.add_argument("--horizon", type=int, default=1, help="steps ahead (default: 1)")
    parser.add_argument(
        "--coverage", type=float, default=0.8, help="the interval's intended share (default: 0.8)"
    )
    parser.add_argument("--plot", action="store_true", help="show the last intervals")
    options = parser.parse_args()
    if not 0 < options.coverage < 1:
        parser.error("--coverage must lie between 0 and 1")
    if min(options.lags, options.horizon) < 1 or len(options.delimiter) != 1:
        parser.error("--lags and --horizon must be at least 1, and --delimiter one character")
    try:
        if options.file is None:
            series = generated_series()
        else:
            series = read_column(options.file, options.column, options.delimiter)
        report(series, options.lags, options.horizon, options.coverage, options.plot)
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
