"""The tables of the `auto` benchmark, as a user would have them: raw, and some as data frames."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets

from .common import load

REGRESSION = {
    *("california_housing", "concrete", "cpusmall", "diabetes", "flights"),
    *("friedman", "outliers", "sales", "Bikeshare", "Boston", "Carseats", "College", "Hitters"),
    "Wage",
}

# The target of each table of the ISLP package, and the columns that would give it away.
ISLP = {
    "Bikeshare": ("bikers", "casual", "registered"),
    "Boston": ("medv",),
    "Caravan": ("Purchase",),
    "Carseats": ("Sales",),
    "College": ("Outstate",),
    "Default": ("default",),
    "Hitters": ("Salary",),
    "OJ": ("Purchase",),
    "Wage": ("wage", "logwage"),
}


def _stored(name: str, folder: Path | None) -> tuple[Any, Any]:
    if name == "heart_scale" and folder:
        X, y = datasets.load_svmlight_file(folder / name)
        return X.toarray(), y
    arrays = load(name.removesuffix("_late"), folder)
    X, y = arrays["X"], arrays["y"]
    if name.startswith("flights"):
        names = arrays["columns"].tolist()
        X = pd.DataFrame(X, columns=names[: X.shape[1]])
        for title, codes in zip(names[X.shape[1] :], arrays["categories"].T, strict=True):
            X[title] = pd.Series(codes).map(f"{title}{{}}".format)
        return X, y > 15 if name == "flights_late" else y
    return X.toarray() if hasattr(X, "toarray") else X, y


def _bundled(name: str, folder: Path | None) -> tuple[Any, Any]:
    return getattr(datasets, f"load_{name}")(return_X_y=True)


def _islp(name: str, folder: Path | None) -> tuple[Any, Any]:
    table = pd.read_csv(Path(folder or ".") / f"{name}.csv").dropna(subset=ISLP[name][0])
    return table.drop(columns=list(ISLP[name])), table[ISLP[name][0]].to_numpy()


def _generated(name: str, folder: Path | None) -> tuple[Any, Any]:
    random, n = np.random.default_rng(0), 6000
    if name == "friedman":  # five features of thirty matter
        return datasets.make_friedman1(n, 30, noise=1, random_state=0)
    if name == "irrelevant":  # six of a hundred
        return datasets.make_classification(
            n, 100, n_informative=6, n_redundant=0, n_clusters_per_class=4, random_state=1
        )
    Z = random.normal(size=(n, 12))
    signal = np.sin(2 * Z[:, 0]) + Z[:, 1] * Z[:, 2] + np.abs(Z[:, 3]) + (Z[:, 4] > 0.5)
    if name == "skewed":
        return np.exp(2 * Z), signal + 0.5 * random.normal(size=n) > 1
    if name == "outliers":  # wild values and gaps among the features, and heavy tails in y
        X = np.where(random.random(Z.shape) < 0.01, 1e4 * random.normal(size=Z.shape), Z)
        X[random.random(Z.shape) < 0.05] = np.nan
        return X, signal + 0.3 * random.standard_t(3, n)
    if name == "rules":  # thresholds on single features, which is what trees do best
        X = random.random((n, 10))
        inside = np.where(X[:, 0] > 0.5, X[:, 1] > 0.3, (X[:, 2] > 0.6) ^ (X[:, 3] > 0.5))
        return X, inside ^ (random.random(n) < 0.05)
    shops, days = random.zipf(1.3, n) % 240, random.integers(1000, size=n)
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, unit="D")
    table = pd.DataFrame({"order_id": np.arange(n), "date": dates, "price": np.exp(Z[:, 0])})
    table = table.assign(shop=[f"s{each}" for each in shops], offer=Z[:, 1] > 1, noise=Z[:, 2])
    sales = random.normal(size=240)[shops] - Z[:, 0] * (1 + table["offer"]) + days / 500
    return table, 1e4 * (sales.to_numpy() + 0.5 * random.normal(size=n))


def _loaders(load_one: Callable[..., Any], names: str) -> dict[str, Callable[..., Any]]:
    return {name: partial(load_one, name) for name in names.split()}


# The method was developed on the first group. The others settled only two of its constants.
GROUPS = {
    "development": _loaders(_bundled, "iris wine breast_cancer diabetes digits")
    | _loaders(
        _stored,
        "sonar heart_scale pima concrete spambase cpusmall letter magic california_housing a9a "
        "shuttle ijcnn1 w8a covtype_50k flights flights_late",
    ),
    "generated": _loaders(_generated, "friedman irrelevant skewed outliers rules sales"),
    "islp": _loaders(_islp, " ".join(ISLP)),
}
