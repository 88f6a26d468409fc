"""Reused scratch blocks hide no overrun, nor use after release, from the address sanitizer."""

import os
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


@pytest.mark.skipif("libasan" not in os.environ.get("LD_PRELOAD", ""), reason="for .ci/sanitize")
def test_only_a_live_block_and_its_spare_bytes_may_be_touched(tmp_path):
    sources = [HERE / "scratch_probe.c", *(ROOT / "src/core/runtime").glob("*.c")]
    options = ["-fsanitize=address", "-pthread", f"-I{ROOT}/include", f"-I{ROOT}/src/core"]
    plain = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    subprocess.run(
        ["gcc", *options, *sources, "-lm", "-o", tmp_path / "probe"], env=plain, check=True
    )
    allowed = subprocess.check_output(tmp_path / "probe", env=plain).split()
    assert list(map(int, allowed)) == [1000 + 64, 0, 10 + 64, 0]
