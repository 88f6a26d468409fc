"""Small raw tables for the automatic estimators."""

import numpy as np
import pandas as pd


def orders(n=240, seed=0):
    """A frame with every kind of column, and a number that depends on several of them."""
    random = np.random.default_rng(seed)
    price, shop = np.exp(random.normal(size=n)), random.integers(12, size=n)
    days, offer = random.integers(700, size=n), random.random(n) < 0.4
    frame = pd.DataFrame(
        {
            "order_id": np.arange(n) + seed * n,
            "price": np.where(random.random(n) < 0.03, np.nan, price),
            "shop": [f"shop {each}" for each in shop],
            "size": pd.Categorical(random.choice(["S", "M", "L"], n)),
            "offer": offer,
            "sold": pd.Timestamp("2021-01-01") + pd.to_timedelta(days, unit="D"),
            "weight": random.normal(size=n),
            "currency": "EUR",
            "token": [f"{each:x}-t" for each in random.integers(2**40, size=n)],
        }
    )
    signal = np.log(price) + 2 * (shop % 2) + offer + days / 350
    return frame, 1e5 + 1e3 * (signal + 0.1 * random.normal(size=n))


def curve(n, n_features=4, seed=0):
    """Features of very different scales, of which two decide a number."""
    X = np.random.default_rng(seed).normal(size=(n, n_features))
    return X * 10.0 ** np.arange(n_features), np.sin(2 * X[:, 0]) + X[:, 1]
