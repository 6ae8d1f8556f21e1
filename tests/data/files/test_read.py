"""Files as people save them give the clean file's numbers, or a message that names the cause."""

import datetime
import gzip
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from emkit.data.files import read_table
from emkit.errors import InputError

CLEAN = "x,y\n3.6,79\n-1.8,54\n2,62\n"
NUMBERS = [[3.6, 79], [-1.8, 54], [2, 62]]
NAN = np.nan


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


def measured(table):
    return table.numbers(table.measurements()[0])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", " ").replace(".", ","),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("-", "\u2212"),
        "\ufeff" + CLEAN,
        CLEAN.encode("utf-16"),
        "Old Faithful\n" + CLEAN,
        "Old Faithful,\n,\n" + CLEAN,
        "# eruptions, waiting\n# 1985\n" + CLEAN,
        "Site,Yellowstone\nRows,3\n\n" + CLEAN,
        CLEAN.replace("y\n", "y\n-,-\n"),
        "x   y\n--- --\n3.6 79\n-1.8 54\n2 62\n",
        "Who,,What,\nname,site,x,y\na,n,3.6,79\nb,s,-1.8,54\nc,n,2,62\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        "x,y\r\n3.6,79\n\n-1.8,54\r\n,\n  \n2,62",
        "x,y\n3.6,79,\n-1.8,54,\n2,62,\n",
        "x,y,\n3.6,79\n-1.8,54\n2,62\n",
        "   x    y\n 3.6\t  79 \n-1.8   54\n   2   62\n",
        'x,y\n"3,6",79\n"-1,8",54\n2,62\n',
        '"","x","y"\n"1",3.6,79\n"2",-1.8,54\n"3",2,62\n',
        '"x" "y"\n"1" 3.6 79\n"2" -1.8 54\n"3" 2 62\n',
        ",x,y\n7,3.6,79\n0,-1.8,54\n7,2,62\n",
        'note,x,y\n"a;b,\nc",3.6,79\nd;1,-1.8,54\ne;2,2,62\n',
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
def test_saved_forms(read, content):
    table = read(content)
    assert table.measurements()[0] == ["x", "y"]
    assert table.n_rows == 3
    assert_array_equal(measured(table), NUMBERS)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("3.6,79\n-1.8,54\n2,62\n", {}, NUMBERS),
        ("3,6 79\n-1,8 54\n2 62\n", {}, NUMBERS),
        (",0,1\n0,3.6,79\n1,-1.8,54\n2,2,62\n", {}, NUMBERS),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}, NUMBERS),
        ("a,b\n" + CLEAN, {"skip": 1}, NUMBERS),
        (CLEAN.replace("x,y", "2020,2021"), {"header": True}, NUMBERS),
        (CLEAN.replace(",", ":"), {"separator": ":"}, NUMBERS),
        ("body mass\n3,6\n\n2\n1,25\n", {}, [[3.6], [2], [1.25]]),
        ("x\n9.172\n9.350\n", {}, [[9.172], [9.35]]),
        ('x\n5\n""\n7\n', {}, [[5], [NAN], [7]]),
        ("3,6\n1,8\n", {"decimal": ","}, [[3.6], [1.8]]),
        ("3,6\n1,8\n", {"separator": "comma"}, [[3, 6], [1, 8]]),
        ("x;y\n1.234;5\n", {"decimal": ","}, [[1234, 5]]),
        ('x,y\n"1,234",5\n', {"decimal": "."}, [[1234, 5]]),
        ('x,y\n"1,234.5",1 000\n', {}, [[1234.5, 1000]]),
        ("x;y\n1.234,5;1,234\n", {}, [[1234.5, 1.234]]),
        ("x,y\nNA,5\n7, n/a \n,nan\n", {}, [[NAN, 5], [7, NAN], [NAN, NAN]]),
        ("x,y\n-,-\n7,-\n8,3\n", {}, [[NAN, NAN], [7, NAN], [8, 3]]),
        ("kind,x\ntotal,5\npartial,3\ntotal,9\n", {}, [[5], [3], [9]]),
    ],
)
def test_values(read, content, options, expected):
    assert_array_equal(measured(read(content, **options)), expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("x,y\n", "no rows"),
        (b"\x89PNG\r\n\x1a\n\0\0", "an image"),
        (CLEAN.replace("x", "é").encode("latin-1"), "--encoding"),
        (b"PK\x03\x04....", "workbook"),
        (b"PAR1\x15 and no more", "Cannot read"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "Cannot read"),
        ("Title\n\n" + CLEAN + "4\n", "Line 7 has fewer cells"),
        (CLEAN + "4,5,6\n", "Line 5 has more cells"),
        (CLEAN + '"4,5\n6,7\n', "Line 5 has a misplaced quote"),
        ("1.5\n2.5,3\n4.5,5\n", "Line 1 does not have the 2 cells.*--skip 1"),
        ("x,y,z\n1.5,2\n3.5,4\n", "Line 1 does not have the 2 cells"),
        ("1.5,oops\n2.5,3\n4.5,5\n", "Line 1 .*--no-header"),
        ("country,2020,2021\nPeru,15,25\nChad,35,45\n", "--header"),
        ("red,yes\nblue,yes\nred,no\n", "Line 1 .*--no-header"),
        ("3,6\n1,8\n", "--separator , or --decimal ,"),
        ("x;y\n1.234;5\n", "1.234 has two readings.*--decimal"),
        ('x,y\n"1,234",5\n"2,345",7\n', "'x', data row 1.*'1,234'.*--decimal"),
        ("x;y\n1,5;2\n2,5;3\n3.5;4\n", "data row 3.*'3.5'.*--decimal"),
        (CLEAN + "4,oops\n", "'y', data row 4.*'oops'"),
        (CLEAN + "4,1_000\n", "'1_000'"),
        (CLEAN + "-inf,4\n", "'x', data row 4.*'-inf'"),
        ("x,y\n12%,5\n15%,7\n", "'12%'"),
        ("x,y\nmin,min\n3.6,79\n1.8,54\n", "data row 1.*--skip"),
        ("name,x\na,1.5\nb,2.5\nTotal,4.0\n", r"data row 3\) holds totals"),
        ("x,y\n1.5,9\n2.5,8\n3.5,1\n1.5,2\n1,5\n10,25\n", "holds totals"),
    ],
)
def test_refusals_name_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        measured(read(content))


@pytest.mark.parametrize("options", [{"separator": "ab"}, {"decimal": ";"}, {"skip": -1}, {"encoding": "rot13"}])
def test_bad_flags(read, options):
    with pytest.raises(InputError, match=f"--{next(iter(options))}"):
        read(CLEAN, **options)


@pytest.mark.parametrize("name", ["absent.csv", "absent.parquet", "."])
def test_paths_that_are_no_file(tmp_path, name):
    with pytest.raises(InputError, match="Cannot read"):
        read_table(tmp_path / name)


def test_faults_far_down_are_placed(read):
    rows = "x y\n" + "1.5  2\n" * 100_000
    with pytest.raises(InputError, match="Line 100002 has fewer"):
        read(rows + "3\n")
    with pytest.raises(InputError, match=r"'y', data row 100001.*'oops'"):
        measured(read(rows + "3 oops\n"))


def test_choice_of_columns(read):
    header = "flower,PatientID,code,seen,year,ill,note,blank,age,height,index,lipid,dose"
    rows = [
        f"{i + 1},{900 - i},{7 * i:03},2024-03-{i + 1:02},{1990 + i},{i > 9},a b,,"
        f"{20 + i},{150 + 2 * i},{i * i},{i % 7},{i}.5"
        for i in range(25)
    ]
    used, left_out = read("\n".join([header, *rows])).measurements()
    assert used == ["age", "height", "index", "lipid", "dose"]
    assert left_out == {
        "flower": "row numbers",
        "PatientID": "identifiers",
        "code": "identifiers",
        "seen": "dates or times",
        "year": "dates",
        "ill": "true or false",
        "note": "text",
        "blank": "empty",
    }
    assert read("deaths,days\n0,162\n1,267\n2,271\n").measurements() == (["deaths", "days"], {})


@pytest.mark.parametrize("form", ["%b %d, %Y", "%B %Y", "%b-%y", "%Y%m%d", "%Y-%m-%dT%H:%M:%SZ", "%a, %d %b %Y"])
def test_dates_are_neither_measurements_nor_categories(read, form):
    rows = [f"{datetime.date(2024, month, 9):{form}}\t{month}.5\tMarket {month + 10}" for month in range(1, 13)]
    table = read("\n".join(["seen\tx\tshop", *rows]))
    assert (table.measurements()[0], table.categories()) == (["x"], ["shop"])


def test_resolve(read):
    table = read("ab,AB, Mass ,ab\n1.5,2,3,4\n")
    assert table.names == ["ab", "AB", "Mass", "ab_2"]
    assert table.resolve(["AB", "mass "]) == ["AB", "Mass"]
    with pytest.raises(InputError, match="more than one column like 'Ab'"):
        table.resolve(["Ab"])
    with pytest.raises(InputError, match=r"no column 'z'.*ab, AB, Mass"):
        table.resolve(["z"])


def test_parquet_under_a_name_that_looks_like_a_pattern(tmp_path):
    columns = {'it\'s "x" ': [1.25, None], "y": ["7", "9.5"], "flag": [True, False]}
    columns |= {"day": [datetime.date(2024, 1, 2), None], "list": [[1], [2]]}
    pl.DataFrame(columns).write_parquet(tmp_path / "plain.parquet")
    (tmp_path / "it's 1a.parquet").write_text("another file")
    table = read_table((tmp_path / "plain.parquet").rename(tmp_path / "it's [1]*.parquet"))
    assert list(table.measurements()[1]) == ["flag", "day", "list"]
    assert_array_equal(table.numbers(['it\'s "x"', "y"]), [[1.25, 7], [NAN, 9.5]])


def test_no_data_frame_library_is_imported(tmp_path):
    script = """
import sys
from emkit.data.files import read_table
table = read_table(sys.argv[1])
table.write_with(sys.argv[2], {"first": table.numbers(table.measurements()[0])[:, 0]})
assert not {"pandas", "polars", "sklearn"} & set(sys.modules)
"""
    faithful = Path(__file__).parents[3] / "examples" / "faithful.csv"
    subprocess.run([sys.executable, "-c", script, faithful, tmp_path / "out.csv"], check=True)
