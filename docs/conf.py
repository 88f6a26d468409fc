"""The Sphinx site: ``sphinx-build -W docs build/site``, with the `docs` extra installed."""

import re
from typing import Any

import widemargin

project, release = "widemargin", widemargin.__version__
html_theme, html_title, html_show_copyright = "furo", f"widemargin {release}", False
templates_path, exclude_patterns = ["_templates"], ["_templates", "examples/*.ipynb"]
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_gallery.gen_gallery",
]

myst_heading_anchors = 3  # so that links to headings are the same as on a code host
default_role = "code"
autodoc_typehints = "none"  # the docstrings give the types
autosummary_ignore_module_all = False
napoleon_use_ivar, napoleon_use_rtype = True, False
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "examples",
    "filename_pattern": r"\.py$",
    "reset_argv": lambda *_: ["--plot"],
    "download_all_examples": False,
    "notebook_extensions": set(),
    "write_computation_times": False,
    "show_signature": False,
    "abort_on_example_error": True,
}
suppress_warnings = ["config.cache"]  # a function in the configuration cannot be cached


def skip_foreign(app: Any, what: str, name: str, member: Any, skip: bool, options: Any) -> bool:
    """Leave out the methods that scikit-learn defines, which its own manual describes."""
    module = getattr(getattr(member, "fget", member), "__module__", None) or ""
    return skip or not module.startswith("widemargin")


def escape_underscores(
    app: Any, what: str, name: str, obj: Any, options: Any, lines: list[str]
) -> None:
    """In reStructuredText, a bare word that ends in an underscore would be a link."""
    for number, line in enumerate(lines):
        if line.startswith((":vartype", ":type", ":rtype")):
            lines[number] = re.sub(r"(?<=\w)_(?=[,)])", r"\\_", line)


def setup(app: Any) -> None:
    app.connect("autodoc-process-docstring", escape_underscores, priority=900)  # after napoleon
    app.connect("autodoc-skip-member", skip_foreign)
