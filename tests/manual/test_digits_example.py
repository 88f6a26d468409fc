"""examples/digits.py, on the bundled digits and on a folder of IDX files."""

import gzip
import re
import runpy
import struct
from pathlib import Path

import pytest
from sklearn.datasets import load_digits

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "digits.py")


@pytest.fixture
def accuracies(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr("sys.argv", [EXAMPLE, *map(str, arguments)])
        runpy.run_path(EXAMPLE, run_name="__main__")
        return [float(figure) for figure in re.findall(r"([\d.]+)%", capsys.readouterr().out)]

    return run


def test_bundled_digits(accuracies):
    assert [figure > 97 for figure in accuracies()] == [True] * 3


def test_folder_of_idx_files(accuracies, tmp_path):
    with pytest.raises(SystemExit, match="no file named train-images"):
        accuracies(tmp_path)
    digits = load_digits()
    for part, rows in {"train": slice(1000), "t10k": slice(1000, None)}.items():
        for name, array in {"images": digits.images[rows], "labels": digits.target[rows]}.items():
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            content = gzip.compress(header + array.astype("u1").tobytes())
            (tmp_path / f"{part}-{name}-idx{array.ndim}-ubyte.gz").write_bytes(content)
    assert [figure > 94 for figure in accuracies(tmp_path)] == [True] * 3
