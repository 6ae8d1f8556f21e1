"""Every example in the manual and in the docstrings runs. Links and anchors are checked by the build of the site."""

import doctest
import re
import shlex
import shutil
import sys
import warnings
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pytest
from typer.testing import CliRunner

import emkit
from emkit.cli.app import app
from emkit.errors import DataWarning

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_DOCTESTS = sorted(
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(".__init__")
    for path in (ROOT / "src").rglob("*.py")
    if ">>> " in path.read_text(encoding="utf-8")
)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, request):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "page", module := ModuleType("page"))
    text = page.read_text(encoding="utf-8")
    if page.name == "neural.md":
        pytest.importorskip("torch")
    if "mcycle.csv" in text:
        request.getfixturevalue("reference").table("mcycle").to_csv("mcycle.csv", index=False)
    for block in re.finditer(r"^```(python|console)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if block[1] == "python":
            lines_above = "\n" * text.count("\n", 0, block.start(2))  # So that a traceback has the page's line.
            exec(compile(lines_above + block[2], page, "exec"), vars(module))
        else:
            for line in re.findall(r"^\$ emkit\b(.*)", block[2], re.MULTILINE):
                with warnings.catch_warnings(action="always", category=DataWarning):  # Such as a column left out.
                    result = CliRunner().invoke(app, shlex.split(line, comments=True), catch_exceptions=False)
                assert result.exit_code == 0, f"emkit{line}: {result.stderr}"


@pytest.mark.parametrize("name", WITH_DOCTESTS)
def test_doctests(name):
    failed, attempted = doctest.testmod(import_module(name))
    assert attempted > failed == 0


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"^   (?:\w+\.)?(\w+)$", (ROOT / "docs/api.rst").read_text(encoding="utf-8"), re.MULTILINE)
    assert {*emkit.__all__, *emkit.families.__all__} <= set(listed)


def test_the_contents_link_to_every_page():
    contents = (ROOT / "docs/manual.md").read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"({page.name}" not in contents] == ["manual.md"]
