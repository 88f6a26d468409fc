"""examples/forecast.py, on its generated series and on a CSV file."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "forecast.py"))


@pytest.fixture
def run(monkeypatch, capsys):
    def figures(*arguments):
        """Each model's MAE, RMSE and next forecast, and the interval's figures."""
        monkeypatch.setattr(sys, "argv", ["forecast.py", *map(str, arguments)])
        EXAMPLE["main"]()
        *lines, interval = capsys.readouterr().out.splitlines()[2:]
        found = {name: list(map(float, values)) for name, *values in map(str.split, lines)}
        return found | {"coverage": list(map(float, re.findall(r"([\d.]+)%", interval)))}

    return figures


def test_both_machines_beat_the_naive_forecast_and_the_interval_holds(run):
    figures = run()
    assert max(figures["SVR"][0], figures["SequentialSVR"][0]) < 0.7 * figures["naive"][0]
    assert figures["coverage"] == [80, pytest.approx(80, abs=8)]


def test_a_target_lies_the_horizon_after_its_lags():
    X, y = EXAMPLE["lagged"](np.arange(7), 3, 2)
    assert X.tolist() == [[0, 1, 2], [1, 2, 3], [2, 3, 4]]
    assert y.tolist() == [4, 5, 6]


def test_a_rising_column_is_followed_beyond_its_range(run, tmp_path):
    path = tmp_path / "sales.csv"
    path.write_text("day;sales\n" + "".join(f"d{day};{3 * day}\n" for day in range(150)))
    figures = run(path, "--column", "sales", "--delimiter", ";", "--lags", 4, "--horizon", 2)
    assert figures["naive"] == [6, 6, 447]
    assert figures["SVR"][2] == pytest.approx(453, abs=0.2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n1,2\n", "--column must be one of ['a', 'b']"),
        ("a\n1\nn/a\n", "line 3"),
        ("a\n1,5\n", "line 2"),
        ("a\n1\n2\n", "has 2 values"),
    ],
)
def test_a_bad_file_is_explained(text, cause, run, tmp_path, capsys):
    (tmp_path / "series.csv").write_text(text)
    with pytest.raises(SystemExit):
        run(tmp_path / "series.csv")
    assert cause in capsys.readouterr().err
