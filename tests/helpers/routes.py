"""The routes that the source names, so that a test fails when a new one is not covered."""

import re
from functools import cache
from pathlib import Path

_SOURCE = Path(__file__).parents[2] / "src"


@cache
def _text():
    return "".join(path.read_text() for kind in ("c", "py") for path in _SOURCE.rglob(f"*.{kind}"))


def named_routes(*subjects):
    """Every "subject/route" in the source for these subjects. A header's path has a dot."""
    return set(re.findall(rf'"((?:{"|".join(subjects)})/[^".]+)"', _text()))
