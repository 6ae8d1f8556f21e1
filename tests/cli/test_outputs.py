"""Outputs never cost a file of data, and a failed output never costs the fit."""

import errno
import glob
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import run
from every_model import COUNTS, LINES, PLAIN, POINTS, fitted
from hypothesis import given, settings
from hypothesis import strategies as st

import emkit as em
from emkit.cli import main
from emkit.data.out_of_core.writing import require_outside


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    POINTS.to_csv("rows.csv", index=False)


@pytest.mark.parametrize("flag", ["--save", "--labels", "--report", "--checkpoint"])
@pytest.mark.parametrize("name", ["other.csv", "other.csv.gz", "other.parquet", "other.json"])
def test_a_file_of_data_is_not_replaced(flag, name):
    write = {".parquet": LINES.to_parquet, ".json": LINES.to_json}.get(Path(name).suffix, LINES.to_csv)
    write(name)
    before = Path(name).read_bytes()
    result = run(f"fit rows.csv -k 1 {flag} {name}", status=2)
    assert name in result.stderr
    assert (result.stdout, Path(name).read_bytes()) == ("", before)


@pytest.mark.parametrize(("flag", "name"), [("--save", "m.json"), ("--labels", "l.csv"), ("--report", "r.html")])
def test_an_earlier_output_is_replaced_unless_it_is_read_only(flag, name):
    run(f"fit rows.csv -k 1 --columns a {flag} {name}")
    first = Path(name).read_bytes()
    run(f"fit rows.csv -k 1 --columns b {flag} {name}")
    assert (Path(name).read_bytes() != first) == (flag != "--labels")
    Path(name).chmod(0o444)
    assert (
        run(f"fit rows.csv -k 1 {flag} {name}", status=2).stderr
        == f"Error: Cannot write {name}: it is read-only. Choose another name.\n"
    )


@pytest.mark.parametrize("kind", PLAIN)
@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.parquet"])
def test_every_model_s_results_are_known_again(kind, name):
    X = PLAIN[kind][1]
    X.to_csv("rows.csv", index=False)
    model = fitted(kind)
    if kind == "TopicModel":
        Path("rows.csv").write_text("text\nash beech\ncat dog\n")
        model = em.TopicModel(2, n_init=1, random_state=0).fit(
            COUNTS.to_numpy(), vocabulary=["ash", "beech", "cat", "dog"]
        )
    model.save("model.json")
    for _ in range(2):
        run(f"predict model.json rows.csv -o {name}")
    assert "is not a table" in run("fit rows.csv -k 1 --labels model.json", status=2).stderr


def test_python_keeps_to_the_same_rules():
    model = fitted("GaussianMixture")
    LINES.to_csv("other.csv")
    for write in (model.save, model.report, lambda path: model.write_predictions(em.scan("rows.csv"), path)):
        with pytest.raises(em.InputError, match=r"other\.csv exists and is not"):
            write("other.csv")
    with pytest.raises(em.InputError, match="would become part of the input"):
        model.write_predictions(em.scan("rows*.csv"), "rows_labelled.csv")


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("parts", "--labels parts/labelled.parquet"),
        ("parts/*", "--save parts/m.json"),
        ("p*", "--labels parts/l.parquet"),
    ],
)
def test_an_output_does_not_become_input(source, output):
    Path("parts").mkdir()
    POINTS.to_parquet("parts/0.parquet")
    assert "would become part of the input" in run(f"fit {source} -k 1 {output}", status=2).stderr
    assert os.listdir("parts") == ["0.parquet"]
    run("fit parts -k 1 --labels parts/labelled.csv")


def test_an_output_is_refused_just_when_a_scan_would_find_it(tmp_path):
    paths = [
        Path("top", *parts) for parts in (["a.csv"], [".a.csv"], ["a", "b.csv"], ["a", ".b", "b.csv"], ["b", "a", "c"])
    ]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()

    @settings(derandomize=True, max_examples=200, deadline=None)
    @given(st.lists(st.sampled_from(["*", "**", "a", "?", ".*", "*.csv", "[ab]*"]), min_size=1, max_size=3))
    def check(parts):
        pattern = os.path.join("top", *parts)
        found = set(map(Path, glob.glob(pattern, recursive=True)))
        for path in paths:
            if path in found:
                with pytest.raises(em.InputError):
                    require_outside(path, pattern)
            else:
                require_outside(path, pattern)

    check()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="There is no device that is always full.")
@pytest.mark.parametrize("flag", ["--save", "--labels", "--report"])
def test_a_failed_write_costs_neither_the_fit_nor_the_other_outputs(flag):
    other = "--labels" if flag == "--save" else "--save"
    result = run(f"fit rows.csv -k 1 --json {flag} /dev/full {other} other", status=2)
    np.testing.assert_allclose(json.loads(result.stdout)["params"]["means"], [POINTS.mean()])
    assert "Cannot write /dev/full: No space left on device" in result.stderr
    assert Path("other").stat().st_size > 500


def test_a_checkpoint_that_fills_the_disk_does_not_end_the_fit(monkeypatch):
    savez = np.savez

    def filling(file, **arrays):
        if len(arrays) > 1:
            raise OSError(errno.ENOSPC, "No space left on device")
        savez(file, **arrays)

    monkeypatch.setattr(np, "savez", filling)
    with pytest.warns(em.FitWarning, match=r"progress\.npz: No space"):
        model = em.GaussianMixture(2, random_state=0).fit(POINTS, checkpoint="progress.npz")
    assert model.log_likelihood_ == pytest.approx(fitted("GaussianMixture").log_likelihood_)


class Windows:
    """The module os, as Typer sees it there."""

    name = "nt"

    def __getattr__(self, name):
        return getattr(os, name)


def test_a_quoted_pattern_on_windows(monkeypatch, capsys):
    POINTS.to_csv("rows2.csv", index=False)
    monkeypatch.setattr("typer.core.os", Windows())
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.setattr("gc.set_threshold", lambda _: None)
    monkeypatch.setattr("sys.argv", ["emkit", "fit", "rows*.csv", "-k", "1", "--json"])
    with pytest.raises(SystemExit, match="0"):
        main()
    assert json.loads(capsys.readouterr().out)["n_rows"] == 2 * len(POINTS)


def test_letters_that_the_console_lacks():
    def output(line):
        variables = os.environ | {"PYTHONIOENCODING": "cp1252"}
        return subprocess.check_output([sys.executable, "-m", "emkit", *line.split()], env=variables)

    POINTS[["a"]].set_axis(["Łódź"], axis=1).assign(town="Kraśnik").to_csv("rows.csv", index=False)
    assert "\\u0141ód\\u017a" in output("fit rows.csv -k 1 --save model.json --labels out.csv").decode("cp1252")
    assert output("predict model.json rows.csv") == Path("out.csv").read_bytes()
    assert set(pd.read_csv("out.csv").town) == {"Kraśnik"}
