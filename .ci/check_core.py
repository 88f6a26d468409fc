"""Check that the C core's includes go one way, and that no two of its declarations share a name."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parent.parent

# A folder may include its own headers, and those of the folders before it.
LAYERS = (
    "runtime",
    "simd",
    "dense",
    "multiclass",
    "kernel",
    "svd",
    "smo",
    "lockstep",
    "linear",
    "reduced",
)
# The public headers that are not named after their folder.
PUBLIC_LAYERS = {"matrix": "runtime", "problems": "runtime"}

# clang-format starts every declaration at file scope in the first column.
FUNCTION = re.compile(r"^(?!typedef)\w[\w *()]*?\b(\w+)\([^;{}]*\) *([;{])", re.MULTILINE)
TYPE = re.compile(r"^(?:typedef [^(\n]*|\}) \*?(\w+);", re.MULTILINE)
MACRO = re.compile(r"^#define (\w+)", re.MULTILINE)


def layer_of(path: Path) -> int:
    if path.parent.name == "widemargin":
        return LAYERS.index(PUBLIC_LAYERS.get(path.stem, path.stem))
    return LAYERS.index(path.parent.name)


def upward_includes(sources: dict[Path, str]) -> Iterator[str]:
    for path, text in sources.items():
        for name in re.findall(r'^#include "(\w+/[\w.]+)"', text, re.MULTILINE):
            if layer_of(Path(name)) > layer_of(path):
                yield f"{path} includes {name}, which belongs to a higher layer"


def shared_names(sources: dict[Path, str]) -> Iterator[str]:
    places = defaultdict(set)
    for path, text in sources.items():
        # Each instruction set's header defines the same names, and a build takes one of them.
        place = "simd/isa_*.h" if path.name.startswith("isa_") else str(path)
        defined = [name for name, end in FUNCTION.findall(text) if end == "{"]
        macros = MACRO.findall(text) if path.suffix == ".h" else []
        for name in defined + macros + TYPE.findall(text):
            places[name].add(place)
    for name, files in sorted(places.items()):
        if len(files) > 1:
            yield f"{name} is declared in {' and '.join(sorted(files))}"


def main() -> None:
    paths = (path for folder in ("include", "src/core") for path in (ROOT / folder).rglob("*.[ch]"))
    sources = {path.relative_to(ROOT): path.read_text(encoding="utf-8") for path in sorted(paths)}
    sys.exit("\n".join([*upward_includes(sources), *shared_names(sources)]) or None)


if __name__ == "__main__":
    main()
