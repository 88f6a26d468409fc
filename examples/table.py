"""From a raw table to a saved model
=================================

Tune a regressor on numbers, categories, dates and gaps in one line, and save it. Needs pandas. ::

    python examples/table.py                             generated house prices
    python examples/table.py FILE.csv --target NAME      a table of yours
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from widemargin import AutoSVR, load, plot, save

TOWNS = {"Ayr": 2000, "Bath": 5000, "Cork": 3500, "Derby": 2500}


def generated_homes(n_rows: int = 2000) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    area, town = rng.lognormal(4.5, 0.4, n_rows), rng.choice(list(TOWNS), n_rows)
    days = rng.integers(3650, size=n_rows)
    price = area * pd.Series(town).map(TOWNS) * (1 + days / 7000) * rng.lognormal(0, 0.1, n_rows)
    area[rng.random(n_rows) < 0.05] = np.nan
    sold = np.datetime64("2015-01-01") + days
    return pd.DataFrame({"area": area, "town": town, "sold": sold, "price": price})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", nargs="?", type=Path, help="a CSV file with a header line")
    parser.add_argument("--target", default="price", help="the column to predict")
    parser.add_argument("--plot", action="store_true", help="show what was tried")
    options = parser.parse_args()
    table = generated_homes() if options.file is None else pd.read_csv(options.file)
    if options.target not in table:
        parser.error(f"--target must be one of {list(table)}")
    targets = table.pop(options.target)
    train, test, y, y_test = train_test_split(table, targets, random_state=0)

    model = AutoSVR(random_state=0).fit(train, y)
    print(model.best_params_)
    with tempfile.TemporaryDirectory() as folder:
        save(model, Path(folder, "model.wm"))
        print(f"R2 of the saved model: {load(Path(folder, 'model.wm')).score(test, y_test):.3f}")
    if options.plot:
        import matplotlib.pyplot as plt

        plot.search_results(model)
        plt.show()


if __name__ == "__main__":
    main()
