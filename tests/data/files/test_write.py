"""Output keeps the input's rows as they were, and is safe to open in a spreadsheet."""

import csv

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from emkit.data.files import read_table
from emkit.errors import InputError


def table_of(folder, text):
    (folder / "in.csv").write_text(text, encoding="utf-8")
    return read_table(folder / "in.csv")


def test_csv_keeps_text_and_disarms_formulas(tmp_path, capsys):
    table = table_of(tmp_path, 'id,=note,x,X,label\n007,=1+1,-1.50,1,"a,b"\n\n010,-2+3,NA,2,@c\n')
    extra = {"label": np.array([1, 0]), "p": np.array([-0.25, 1.0])}
    expected = "id,'=note,x,X,label,label_2,p\n007,'=1+1,-1.50,1,\"a,b\",1,-0.25\n010,'-2+3,NA,2,'@c,0,1.0\n"
    table.write_with(tmp_path / "it's out.csv", extra)
    table.write_with(None, extra)
    assert (tmp_path / "it's out.csv").read_text() == expected
    assert capsys.readouterr().out == expected


def test_decimal_commas_are_written_as_points(tmp_path, capsys):
    table_of(tmp_path, "x;note\n-1.234,5;1,234,567\n").write_with(None, {"p": np.array([0.5])})
    assert capsys.readouterr().out == 'x,note,p\n-1234.5,"1,234,567",0.5\n'


def test_parquet_has_numbers_and_intact_identifiers(tmp_path):
    table = table_of(tmp_path, 'code;x;say "a"\n007;1,5;=b\n010;NA;c\n')
    table.write_with(tmp_path / "out.parquet", {"label": np.array([1, 0])})
    expected = {"code": ["007", "010"], "x": [1.5, None], 'say "a"': ["=b", "c"], "label": [1, 0]}
    assert pl.read_parquet(tmp_path / "out.parquet").to_dict(as_series=False) == expected
    read_table(tmp_path / "out.parquet").write_with(tmp_path / "again.parquet", {})
    assert pl.read_parquet(tmp_path / "again.parquet").to_dict(as_series=False) == expected


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_many_rows_keep_their_order(tmp_path, name):
    order = np.arange(300_000)
    table = table_of(tmp_path, "x\n" + "\n".join(map(str, order)))
    table.write_with(tmp_path / name, {"y": -order})
    assert_array_equal(read_table(tmp_path / name).numbers(["x", "y"]), np.c_[order, -order])


@pytest.mark.parametrize(
    ("name", "message"), [("in.csv", "input file"), ("no/out.csv", "does not exist"), ("", "Cannot write")]
)
def test_refused_targets_change_nothing(tmp_path, name, message):
    table = table_of(tmp_path, "x\n1.5\n")
    with pytest.raises(InputError, match=message):
        table.write_with(tmp_path / name, {"label": np.array([0])})
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("in.csv", "x\n1.5\n")]


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(
    rows=st.lists(
        st.tuples(st.text("ab ,;\"'\né", max_size=6).map("n{}n".format), st.floats(-1e300, 1e300)),
        min_size=1,
        max_size=5,
    ),
    separator=st.sampled_from(",;\t"),
    decimal=st.sampled_from(".,"),
)
def test_round_trip(tmp_path_factory, rows, separator, decimal):
    folder = tmp_path_factory.mktemp("trip")
    with (folder / "in.csv").open("w", newline="", encoding="utf-8") as file:
        spelled = [(text, f"{x:.17e}".replace(".", decimal)) for text, x in rows]
        csv.writer(file, delimiter=separator).writerows([("note", "x"), *spelled])
    table = read_table(folder / "in.csv")
    table.write_with(folder / "out.csv", {"copy": table.numbers(["x"])[:, 0]})
    with (folder / "out.csv").open(newline="", encoding="utf-8") as file:
        written = [(row["note"], float(row["x"]), float(row["copy"])) for row in csv.DictReader(file)]
    assert written == [(text, x, x) for text, x in rows]
