"""The manual as a site: `python bootstrap.py sphinx-build -W -c docs . build/site`.

The source is the repository's root, so that the same relative links work in the site and in a view of the files.
"""

import inspect
import re
import shutil
from pathlib import Path
from types import MethodDescriptorType
from typing import Any

from sphinx.application import Sphinx

import emkit

CONTENTS = {
    "Start": ["installing", "which-model", "gallery", "manual"],
    "Tutorials": ["gaussian-mixtures", "latent-classes", "motorcycle", "mixed-models", "own-models"],
    "Guides to the models": [
        "families", "bayesian-mixtures", "embeddings", "three-step", "latent-transitions", "experts", "survival", "hmm",
        "hmm-transitions", "switching-autoregressions", "state-space", "factor-analysis", "topics", "neural",
    ],
    "Guides to the jobs": [
        "choosing", "inference", "surveys", "incomplete-data", "imputation", "seeing", "large-data",
        "from-scikit-learn", "from-hmmlearn", "from-mclust", "from-mplus",
    ],
    "Reference": ["api", "command-line", "files", "model-files", "abilities", "limits", "../CHANGELOG"],
    "Method": ["how-em-works", "explorer", "benchmarks", "../CONTRIBUTING", "architecture"],
}  # fmt: skip

project = html_title = "emkit"
release = emkit.__version__
root_doc = "README"
include_patterns = ["*.md", "docs/**"]
templates_path = [str(Path(__file__).parent / "templates")]
exclude_patterns = ["docs/templates"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]

myst_heading_anchors = 4
smartquotes = False  # They would turn --flags into dashes.
default_role = "literal"
autodoc_typehints = "none"
autodoc_member_order = "groupwise"
autosummary_filename_map = {"emkit.Fit": "emkit.Fit-class"}  # Some file systems would take it for emkit.fit.
napoleon_use_ivar = True
napoleon_google_docstring = napoleon_use_param = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_show_copyright = html_copy_source = False


def add_contents(_: Sphinx, page: str, source: list[str]) -> None:
    if page == root_doc:
        for caption, pages in CONTENTS.items():
            entries = "\n".join(f"docs/{name}" for name in pages)
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```\n"


def skip_foreign(_app: Sphinx, _what: str, name: str, member: Any, *_: Any) -> bool | None:
    """Leave out what is inherited from other libraries, such as scikit-learn's metadata routing."""
    built_in = inspect.isbuiltin(member) or isinstance(member, MethodDescriptorType)
    foreign = inspect.isfunction(member) and not member.__module__.startswith("emkit")
    return built_in or foreign or bool(re.fullmatch(r"set_\w+_request", name)) or None


def escape_markup(_app: Sphinx, _what: str, _name: str, _member: Any, _options: Any, lines: list[str]) -> None:
    """Docstrings are plain text but for `code`: a star or a last underscore, as in "rows/*.parquet", is no markup."""
    prose = lines.index("Examples") if "Examples" in lines else len(lines)
    for at, line in enumerate(lines[:prose]):
        if not line.lstrip().startswith((">>>", "...")):
            lines[at] = re.sub(r"(`[^`]*`)|\*|_\b", lambda found: found[1] or f"\\{found[0]}", line)


def add_index(app: Sphinx, error: Exception | None) -> None:
    if error is None and app.builder.name == "html":
        shutil.copyfile(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_contents)
    app.connect("autodoc-skip-member", skip_foreign)
    app.connect("autodoc-process-docstring", escape_markup, priority=400)  # Before Napoleon adds its markup.
    app.connect("build-finished", add_index)
