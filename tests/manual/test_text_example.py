"""examples/text.py, on its own documents and on a folder."""

import re
import runpy
from pathlib import Path

import pytest

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "text.py")


@pytest.fixture
def output(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr("sys.argv", [EXAMPLE, *map(str, arguments)])
        runpy.run_path(EXAMPLE, run_name="__main__")
        return capsys.readouterr().out

    return run


def test_docstrings_are_classified(output):
    assert float(re.search(r"([\d.]+)%", output())[1]) > 85


def test_folder_of_text_files(output, tmp_path):
    with pytest.raises(SystemExit):
        output(tmp_path)
    for label, word in {"fruit": "plüm", "trees": "oak"}.items():
        (tmp_path / label).mkdir()
        for number in range(20):
            (tmp_path / label / f"{number}.txt").write_text(f"the {word} no{number}", "utf-8")
    assert "100.0%" in (printed := output(tmp_path))
    assert "fruit: plüm" in printed
