"""However a table was saved, the commands give the clean file's result, or say what is in the way."""

import datetime
import functools
import gzip
import io
import json
import os
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from commands import run
from typer.testing import CliRunner

from emkit.cli.app import app

N = 40
_rng = np.random.default_rng(0)
NUMERIC = pd.DataFrame({"x": _rng.normal(5, 1, N).round(2), "y": _rng.normal(70, 9, N).round(1)})
NUMERIC.loc[7, "x"] = np.nan
_days = [datetime.date(2024, 1, 1) + datetime.timedelta(i % 20) for i in range(N)]
KINDS = {
    "numeric": (NUMERIC, "-k 1"),
    "mixed": (
        NUMERIC.assign(id=np.arange(N) * 3 + 100, plan=_rng.choice(["basic", "plüs"], N)),
        "-k 1 --family auto",
    ),
    "sequence": (NUMERIC.assign(day=_days, pump=np.repeat(["P1", "P2"], N // 2)), "-k 1 --model hmm --group pump"),
}


def text(frame, **options):
    return frame.to_csv(index=False, **{"lineterminator": "\n"} | options)


def workbook(**sheets):
    book = openpyxl.Workbook()  # Its first sheet stays empty.
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(packed := io.BytesIO())
    return packed.getvalue()


def rows_of(frame):
    return [list(frame), *frame.astype(object).where(frame.notna(), None).to_numpy().tolist()]


def some_as_text(frame):
    return [
        [str(cell).replace(".", ",") if i % 2 and cell is not None else cell for cell in row]
        for i, row in enumerate(rows_of(frame))
    ]


FORMS = {
    "tabs": lambda frame: text(frame, sep="\t"),
    "spaces": lambda frame: frame.to_string(index=False),
    "parquet": lambda frame: frame.to_parquet(),
    "gzip": lambda frame: gzip.compress(text(frame).encode()),
    "decimal commas": lambda frame: text(frame, sep=";", decimal=","),
    "byte-order mark": lambda frame: text(frame).encode("utf-8-sig"),
    "utf-16": lambda frame: text(frame, sep="\t", lineterminator="\r\n").encode("utf-16"),
    "utf-16 big-endian gzip": lambda frame: gzip.compress(("\ufeff" + text(frame)).encode("utf-16-be")),
    "titles": lambda frame: "Plant survey\nExported on Monday\n\n" + text(frame),
    "blank rows": lambda frame: text(frame, lineterminator="\n\n"),
    "trailing separator": lambda frame: text(frame).replace("\n", ",\n"),
    "padding": lambda frame: text(frame).replace(",", " , "),
    "missing as #N/A": lambda frame: text(frame, na_rep="#N/A"),
    "upper-case names": lambda frame: text(frame.rename(columns=str.upper)),
    "row numbers": lambda frame: frame.to_csv(),
    "xlsx": lambda frame: workbook(data=rows_of(frame)),
    "xlsx with a title and margins": lambda frame: workbook(
        data=[[None, "Plant survey"], [], *([None, *row] for row in rows_of(frame)), [], [None, " "]]
    ),
    "xlsx with numbers as text": lambda frame: workbook(data=some_as_text(frame)),
}


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(content, name="data"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def piped(line, content, status=0):
    result = CliRunner().invoke(app, line.split(), input=content, catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def essence(result):
    fit = json.loads(result.stdout)
    return fit["n_rows"], len(fit["columns"]), round(fit["log_likelihood"], 5)


@functools.cache
def clean(kind):
    frame, flags = KINDS[kind]
    found = essence(run(f"fit {saved(text(frame), 'clean.csv')} {flags} --json"))
    assert found[:2] == (N, 3 if kind == "mixed" else 2)
    return found


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_fit(form, kind):
    frame, flags = KINDS[kind]
    assert essence(run(f"fit {saved(FORMS[form](frame))} {flags} --json")) == clean(kind)


@pytest.mark.parametrize("kind", KINDS)
def test_without_a_header(kind):
    frame, flags = KINDS[kind]
    name = saved(text(frame.drop(columns="id", errors="ignore"), header=False))
    assert essence(run(f"fit {name} {flags.replace('pump', 'column4')} --json")) == clean(kind)


@pytest.mark.parametrize(
    ("form", "kind", "stream"),
    [
        ("utf-16", "numeric", ""),
        ("xlsx", "mixed", ""),
        ("parquet", "sequence", ""),
        ("gzip", "sequence", "--stream"),
        ("parquet", "numeric", "--stream"),
        ("xlsx", "numeric", "--stream"),
    ],
)
def test_standard_input(form, kind, stream):
    frame, flags = KINDS[kind]
    assert essence(piped(f"fit - {flags} {stream} --json", FORMS[form](frame))) == clean(kind)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="No named pipes.")
def test_a_named_pipe_is_read_once():
    os.mkfifo("pipe")
    threading.Thread(target=saved, args=(NUMERIC.to_parquet(), "pipe"), daemon=True).start()
    assert essence(run("fit pipe -k 1 --stream --json")) == clean("numeric")


@pytest.mark.skipif(sys.platform != "linux", reason="The system does not say which file was redirected.")
def test_a_redirected_input_is_not_overwritten():
    with open(saved(text(NUMERIC))) as file:
        command = [sys.executable, "-m", "emkit", "fit", "-", "-k", "1", "--save", "data"]
        assert b"is also an input" in subprocess.run(command, stdin=file, capture_output=True).stderr


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("form", "word"), [("decimal commas", "oops"), ("xlsx", "oops"), ("xlsx", "#DIV/0!")])
def test_a_stray_word_is_named(form, word, kind):
    frame, flags = KINDS[kind]
    frame = frame.astype({"y": object})
    frame.loc[20, "y"] = word
    content = FORMS[form](frame) if form == "xlsx" else text(frame, sep=";").replace(".", ",")
    assert f"standard input, column 'y', data row 21: cannot read '{word}'" in (
        piped(f"fit - {flags}", content, status=2).stderr
    )


@pytest.mark.parametrize("stream", ["", "--stream"])
def test_predictions_keep_the_rows_and_defuse_formulas(stream):
    run(f"fit {saved(text(NUMERIC))} -k 1 --save model.json")
    rows = [["id", "note", "day", "Y", "X"], ["009", "@SUM(A1)", _days[0], 70, 1.5e-12], ["002", "+a", None, 60.5, 4]]
    lines = piped(f"predict model.json - {stream}", workbook(data=rows)).stdout.splitlines()
    assert [line.split(",")[:5] for line in lines] == [
        rows[0],
        ["009", "'@SUM(A1)", "2024-01-01", "70", "1.5e-12"],
        ["002", "'+a", "", "60.5", "4"],
    ]


def test_several_sheets():
    name = saved(workbook(Notes=[["Ask Ann"]], Data=rows_of(NUMERIC)))
    assert "several sheets with data: Notes, Data. Choose one with --sheet" in run(f"fit {name}", 2).stderr
    assert "no sheet 'Dta'" in run(f"explore {name} --sheet Dta --no-browser", 2).stderr
    assert essence(run(f"fit {name} -k 1 --sheet data --json")) == clean("numeric")
    assert "not a workbook" in run(f"fit {saved(text(NUMERIC))} --sheet Data", 2).stderr


def edited(content, old, new):
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(packed := io.BytesIO(), "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    return packed.getvalue()


def test_formulas_give_their_saved_results():
    rows = rows_of(NUMERIC)
    result, rows[3][1] = rows[3][1], "=1+1"
    content = workbook(data=rows)
    assert "formula in cell B4 has no saved result" in piped("fit -", content, 2).stderr
    content = edited(content, b"</f>", f"</f><v>{result}</v>".encode())
    assert essence(piped("fit - -k 1 --json", content)) == clean("numeric")


def test_huge_and_damaged_workbooks(monkeypatch):
    content = workbook(data=rows_of(NUMERIC))
    assert "is damaged" in piped("fit -", edited(content, b"</row>", b"</r>"), 2).stderr
    assert "cells that one may have" in (piped("fit -", workbook(data=[{"XFD": 1}, *[[1]] * 400]), 2).stderr)
    monkeypatch.setattr("emkit.data.files.workbook.MOST_MEGABYTES", 0.001)
    assert "It unpacks to" in piped("fit -", content, 2).stderr


@pytest.mark.parametrize("form", ["lines", "xlsx", "parquet"])
def test_topics_from_a_pipe(form):
    notes = pd.DataFrame({"text": ["soil seed soil roots", "goal team goal match"] * 3})
    content = "\n".join(notes["text"]).encode("utf-16") if form == "lines" else FORMS[form](notes)
    fit = json.loads(piped("fit - --model topics -k 1 --json", content).stdout)
    assert (fit["n_rows"], fit["columns"]) == (6, ["goal", "match", "roots", "seed", "soil", "team"])


def test_a_word_among_numbered_categories_is_pointed_out():
    result = piped("fit - -k 1 --family grade=categorical", "grade\n1\n2\n1\noops\n2\n")
    assert "'grade' is numbers but for 'oops'" in result.stderr


def test_a_last_row_of_sums_is_refused_when_streaming():
    assert "holds totals" in piped("fit - -k 1 --stream", text(NUMERIC) + ",".join(map(str, NUMERIC.sum())), 2).stderr


def test_kmeans_takes_one_k():
    assert "Give -k one number" in piped("fit - --model kmeans -k 1-3", text(NUMERIC), 2).stderr
