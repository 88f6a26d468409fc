"""The examples in the package's docstrings give what they show."""

import doctest
import importlib
from pathlib import Path

import pytest

import widemargin

ROOT = Path(widemargin.__file__).parent
MODULES = [
    ".".join(["widemargin", *path.relative_to(ROOT).with_suffix("").parts]).removesuffix(
        ".__init__"
    )
    for path in sorted(ROOT.rglob("*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    module = importlib.import_module(name)
    # A public name says that it belongs to the package, so doctest would not look at it here.
    source = Path(module.__file__).read_text(encoding="utf-8")
    public = {name: getattr(widemargin, name) for name in widemargin.__all__}
    examples = {
        name: each.__doc__
        for name, each in public.items()
        if f"\nclass {name}(" in source or f"\ndef {name}(" in source
    }
    monkeypatch.setattr(module, "__test__", examples, raising=False)
    results = doctest.testmod(module)
    assert results.attempted > 0
    assert results.failed == 0


@pytest.mark.parametrize("name", widemargin.__all__)
def test_each_public_name_has_an_example(name):
    public = getattr(widemargin, name)
    assert not callable(public) or ">>>" in public.__doc__
