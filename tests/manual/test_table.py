"""examples/table.py, on its generated table and on a CSV file."""

import runpy
import sys
from pathlib import Path

import pytest

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "table.py"))


def test_a_csv_file_is_learned_and_a_wrong_target_is_explained(monkeypatch, capsys, tmp_path):
    EXAMPLE["generated_homes"](400).to_csv(path := tmp_path / "homes.csv")
    monkeypatch.setattr(sys, "argv", ["table.py", str(path)])
    EXAMPLE["main"]()
    assert float(capsys.readouterr().out.split()[-1]) > 0.7
    monkeypatch.setattr(sys, "argv", ["table.py", str(path), "--target", "cost"])
    with pytest.raises(SystemExit):
        EXAMPLE["main"]()
    assert "--target must be one of" in capsys.readouterr().err
