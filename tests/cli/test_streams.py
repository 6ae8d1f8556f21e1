import json

import pandas as pd
import pytest
from streamed import frame
from typer.testing import CliRunner

from emkit.cli.app import app


def emkit(*words):
    return CliRunner().invoke(app, list(map(str, words)))


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.setattr("emkit.data.files.table.HEAD_ROWS", 500)
    monkeypatch.setattr("emkit.data.out_of_core.survey.sample_size", lambda n_columns: 800)
    monkeypatch.setattr("emkit.cli.streaming.LARGE_TEXT", 1000)
    frame().assign(id=[f"{i:05}" for i in range(3000)]).to_csv(tmp_path / "rows.csv", index=False, sep=";", decimal=",")
    return tmp_path / "rows.csv"


@pytest.mark.parametrize(
    "options",
    [
        "--columns U,v --weights W -k 1-2 --covariance full",
        "--family kind=categorical,count=poisson,u=gaussian -k 2",
        "--model hmm --columns signal --group who -k 2",
        "--formula y~x+kind --gate ~u --shared kind -k 2",
        "--model kmeans --columns u,v -k 2",
    ],
)
def test_a_large_file_streams_by_itself_to_the_same_result(options, rows):
    results = {}
    for way in ("", "--no-stream"):
        labels, model, again = (rows.with_name(way + name) for name in ("labels.csv", "m.json", "again.csv"))
        fitted = emkit("fit", rows, *options.split(), *way.split(), "--json", "--labels", labels, "--save", model)
        assert fitted.exit_code == 0, fitted.output
        assert ("Streaming" in fitted.stderr) == (not way)
        assert emkit("predict", model, rows, "-o", again, *way.split()).exit_code == 0
        assert again.read_text() == labels.read_text()
        results[way] = json.loads(fitted.stdout), pd.read_csv(labels, dtype={"id": str})
    (streamed, own), (held, expected) = results.values()
    assert streamed["n_rows"] == 3000
    assert (streamed["bic"] or streamed["inertia"]) == pytest.approx(held["bic"] or held["inertia"], abs=1e-3)
    pd.testing.assert_frame_equal(own, expected, atol=1e-3)


def test_a_checkpoint_and_a_report(rows):
    words = ["fit", rows, "--columns", "u,v", "--checkpoint", rows.with_name("progress")]
    first, second = (emkit(*words, "-k", 3, "--report", rows.with_name("report.html")) for _ in range(2))
    assert first.stdout == second.stdout
    assert "3,000" in rows.with_name("report.html").read_text()
    assert "n_components differs" in emkit(*words, "-k", 2).stderr
    assert "one fit" in emkit(*words, "-k", "1-3").stderr


def test_one_long_sequence_is_read_into_memory(rows):
    words = ["fit", rows, "--model", "hmm", "--columns", "signal", "-k", 2]
    assert "Using 3,000 rows" in emkit(*words).stderr
    assert "cannot be streamed" in emkit(*words, "--stream").stderr
