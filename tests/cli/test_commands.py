import ctypes
import io
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from commands import run
from numpy.testing import assert_allclose, assert_array_equal
from oracles import blobs, log_likelihood, two_clusters

import emkit as em
from emkit.cli.terminal import reporting

pytestmark = pytest.mark.filterwarnings("always::emkit.FitWarning", "always::emkit.DataWarning")
EMKIT = [sys.executable, "-m", "emkit"]


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch, faithful):
    monkeypatch.chdir(tmp_path)
    faithful.to_csv("faithful.csv", index=False)


def fit_json(line):
    return json.loads(run(f"fit {line} --json").stdout)


def test_the_summary_goes_to_standard_output_and_the_columns_to_standard_error(faithful):
    faithful.assign(note="dry").to_csv("noted.csv", index=False)
    result = run("fit noted.csv -k 2")
    assert "Log-likelihood: -1,130.3." in result.stdout
    assert "54.5 (5.8)   80.0 (6.0)" in result.stdout
    assert "Using 272 rows of: eruptions, waiting" in result.stderr
    assert "Left out: note" in result.stderr


@pytest.mark.parametrize("file", ["faithful.csv", "faithful.parquet"])
def test_json(faithful, file):
    import polars as pl

    pl.read_csv("faithful.csv").write_parquet("faithful.parquet")
    found = fit_json(f"{file} -k 2")
    assert [found[key] for key in ("n_components", "n_rows", "columns", "converged")] == [2, 272, list(faithful), True]
    assert found["log_likelihood"] == pytest.approx(log_likelihood(found["params"], faithful))
    assert found["bic"] == pytest.approx(2 * 1130.26396 + 11 * np.log(272))


@pytest.mark.parametrize(
    ("flags", "settings"),
    [("--covariance diag", {"covariance_type": "diag"}), ("--prior", {"prior": True}), ("--noise", {"noise": True})],
)
def test_flags_reach_the_model(faithful, flags, settings):
    expected = em.GaussianMixture(2, random_state=4, **settings).fit(faithful)
    assert_allclose(fit_json(f"faithful.csv -k 2 --seed 4 --jobs 1 {flags}")["params"]["means"], expected.means_)


def test_a_column_of_weights(faithful):
    faithful.value_counts("waiting").to_csv("counts.csv")
    counted, plain = fit_json("counts.csv -k 2 --weights count"), fit_json("faithful.csv -k 2 --columns waiting")
    assert counted["bic"] == pytest.approx(plain["bic"])
    assert (counted["columns"], list(plain["left_out"])) == (["waiting"], ["eruptions"])


def test_without_k_the_number_and_the_structure_are_chosen():
    found = fit_json("faithful.csv --columns waiting")
    assert (found["n_components"], found["covariance_type"], len(found["candidates"])) == (2, "E", 18)
    assert "3 components, with the same covariance (EEE)" in run("fit faithful.csv -k 2-3").stdout
    assert "4 candidates by ICL" in run("fit faithful.csv -k 1-2 --covariance full,diag --criterion icl").stdout


def test_save_labels_and_predict(faithful):
    run("fit faithful.csv -k 2 --save model.json --labels labels.csv")
    model, labelled = em.load("model.json"), pd.read_csv("labels.csv")
    assert_array_equal(labelled[list(faithful)], faithful)
    assert_array_equal(labelled["component"], model.predict(faithful))
    assert_allclose(labelled[["probability_0", "probability_1"]], model.predict_proba(faithful))
    faithful.assign(id="x").iloc[:, ::-1].to_csv("swapped.csv", index=False)
    run("predict model.json swapped.csv -o out.csv")
    assert_array_equal(pd.read_csv("out.csv")[list(labelled)], labelled)
    assert pd.read_csv(io.StringIO(run("predict model.json faithful.csv").stdout)).equals(labelled)
    faithful[["waiting"]].to_csv("narrow.csv", index=False)
    assert "eruptions" in run("predict model.json narrow.csv", 2).stderr


def test_predict_with_k_means_fitted_to_an_array(faithful):
    model = em.KMeans(2, random_state=0).fit(faithful.to_numpy())
    model.save("model.json")
    result = run("predict model.json faithful.csv")
    assert "in this order: eruptions, waiting" in result.stderr
    assert_array_equal(pd.read_csv(io.StringIO(result.stdout))["component"], model.labels_)


def test_no_usable_fit_names_the_row_and_writes_nothing():
    pd.DataFrame(np.r_[two_clusters(), [[1e4, 1e4]]], columns=["a", "b"]).to_csv("outlier.csv", index=False)
    result = run("fit outlier.csv -k 2 --json --save model.json", 1)
    assert json.loads(result.stdout)["verdict"] == "degenerate"
    assert "data row 401" in result.stderr
    assert not os.path.exists("model.json")
    run("fit outlier.csv -k 2 --noise --labels labels.csv")
    assert pd.read_csv("labels.csv").iloc[-1][["component", "probability_noise"]].tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv", "absent.csv"),
        ("fit .", "folder|directory"),
        *((f"fit faithful.csv -k {k}", "-k takes") for k in ("0", "two", "5-2")),
        ("fit faithful.csv -k 300", "300 components"),
        ("fit faithful.csv --columns height", "height"),
        ("fit faithful.csv --covariance round", "--covariance"),
        ("fit faithful.csv -k 2 --criterion dic", "criterion"),
        ("fit faithful.csv -k 2 --jobs 0", "jobs"),
        ("fit faithful.csv --labels faithful.csv", "also an input"),
        ("fit faithful.csv --save no/model.json", "folder does not exist"),
        ("fit faithful.csv --colour", "--colour"),
        ("predict absent.json faithful.csv", "absent.json"),
        ("predict faithful.csv faithful.csv", "not an emkit model"),
    ],
)
def test_bad_input_has_status_2_and_a_message(line, message):
    result = run(line, 2)
    assert result.stdout == ""
    assert any(words in result.stderr for words in message.split("|"))


def test_help_imports_nothing_heavy():
    done = subprocess.run([sys.executable, "-X", "importtime", *EMKIT[1:], "--help"], capture_output=True, text=True)
    assert "predict" in done.stdout
    assert not {"numba", "sklearn", "pandas", "pyarrow"} & {line.split()[-1] for line in done.stderr.splitlines()}


def read_until(terminal, words):
    shown = b""
    while words not in shown:
        shown += terminal.read(4096)
    return shown


def test_ctrl_c_in_a_callback_from_c_is_not_lost():
    def interrupted():
        raise KeyboardInterrupt

    def work():
        with reporting():
            ctypes.CFUNCTYPE(None)(interrupted)()
            for _ in range(1000):
                time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt):
        work()


def test_a_terminal_shows_compilation_and_progress_and_ctrl_c_ends_them(tmp_path):
    reader, writer = pytest.importorskip("pty").openpty()
    pd.DataFrame(blobs(3000, 6, 3)[0]).add_prefix("x").to_csv("long.csv", index=False)
    changes = {"EMKIT_PROGRESS": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [*EMKIT, "fit", "long.csv"]
    with (
        open(reader, "rb", buffering=0) as terminal,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=writer, env=os.environ | changes) as process,
    ):
        os.close(writer)
        read_until(terminal, b"This happens once")
        assert b"Comparing models: [" in read_until(terminal, b" of 126")
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in read_until(terminal, b"  \r")  # The bar is wiped.
        assert (process.stdout.read(), process.wait()) == (b"", 130)
