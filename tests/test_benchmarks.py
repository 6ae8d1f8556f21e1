"""docs/benchmarks.md has the benchmarks' tables, whole, and a run replaces a table whole or not at all."""

import re
from dataclasses import replace
from importlib import import_module

import harness
import pytest
import run

TABLES = [table for name in run.NAMES for table in import_module(name).TABLES]
TEXT = harness.PAGE.read_text(encoding="utf-8")
MARKED = re.compile(r"<!-- table (\S+) -->\n\n((?:\|.*\n)+)\n<!-- end -->")
SQUARES = harness.Table("gaps", ["n", "square"], [(1,), (2,), (3,)], lambda n: [n * n])


@pytest.fixture
def page(tmp_path):
    path = tmp_path / "page.md"
    path.write_text(TEXT, encoding="utf-8")
    return path


def test_every_table_on_the_page_belongs_to_a_benchmark():
    assert sorted(name for name, _ in MARKED.findall(TEXT)) == sorted(table.name for table in TABLES)
    assert "\n|" not in MARKED.sub("", TEXT)
    assert {path.stem for path in harness.HERE.glob("*.py")} == {*run.NAMES, "harness", "inputs", "run"}


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table.name)
def test_a_table_has_all_its_rows(table):
    lines = dict(MARKED.findall(TEXT))[table.name].splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    assert header == table.header
    for row, case in zip(rows, table.cases, strict=True):
        label = [str(cell) for cell in table.label(*case)]
        assert row[: len(label)] == label
        assert len(row) == len(header)


def test_a_run_replaces_its_table_and_nothing_else(page, capsys):
    harness.publish(SQUARES, page)
    expected = "| n | square |\n|---|---|\n| 1 | 1 |\n| 2 | 4 |\n| 3 | 9 |\n"
    assert page.read_text(encoding="utf-8") == TEXT.replace(dict(MARKED.findall(TEXT))["gaps"], expected)
    assert capsys.readouterr().out.endswith(expected)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"measure": lambda n: [1 / (3 - n)]}, ZeroDivisionError, "zero"),
        ({"measure": lambda n: range(n)}, ValueError, "has 2 columns"),
        ({"name": "unknown"}, ValueError, "needs the lines"),
    ],
)
def test_a_run_that_fails_leaves_the_page(page, changes, error, message):
    with pytest.raises(error, match=message):
        harness.publish(replace(SQUARES, **changes), page)
    assert page.read_text(encoding="utf-8") == TEXT


def test_a_missing_peer_costs_the_page_no_figure(page, monkeypatch, capsys):
    monkeypatch.setitem(harness.ENVIRONMENT, "PATH", "")  # Hides R.
    mclust = import_module("steps").mclust
    table = replace(SQUARES, cases=[(9,)], measure=lambda n: [harness.isolated(mclust, n, 1, 2, "full") or "-"])
    harness.publish(table, page)
    assert page.read_text(encoding="utf-8") == TEXT
    assert "for lack of mclust" in capsys.readouterr().err


@pytest.mark.parametrize(("flags", "is_written"), [([], True), (["--print"], False)])
def test_the_command_writes_unless_told_to_print(page, monkeypatch, capsys, flags, is_written):
    monkeypatch.setattr(run, "PAGE", page)
    monkeypatch.setattr("families.TABLES", [SQUARES])
    run.main(["families", *flags])
    assert "| 3 | 9 |" in capsys.readouterr().out
    assert ("| 3 | 9 |" in page.read_text(encoding="utf-8")) == is_written
