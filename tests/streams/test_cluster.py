"""A real scheduler, with two worker processes on loopback."""

import json
import os
import signal

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from streamed import as_parquet, assert_alike, frame
from typer.testing import CliRunner

import emkit as em
from emkit.cli.app import app

pytestmark = [pytest.mark.filterwarnings("ignore::ResourceWarning")]
TABLE = frame()


@pytest.fixture(scope="module")
def client():
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**settings, silence_logs=50) as cluster, Client(cluster, set_as_default=False) as own:
        yield own


def test_killing_a_worker_changes_nothing(client):
    X = da.random.default_rng(0).normal(size=(40_000, 2), chunks=(5000, 2)) ** 3
    estimator = em.GaussianMixture(2, random_state=0, n_init=1, max_iter=12, tol=0)
    expected, killed = estimator._with().fit(X), []

    def kill(iteration):
        if not killed:
            holder = next(worker for worker, keys in client.has_what().items() if keys)
            killed.append(client.run(os.getpid)[holder])
            os.kill(killed[0], signal.SIGKILL)

    with Client(client.scheduler.address):
        estimator.fit(X, callback=kill)
    assert killed
    np.testing.assert_array_equal(estimator.history_, expected.history_)
    assert_alike(estimator.params_, expected.params_, 0)


def test_the_command_line(client, tmp_path):
    as_parquet(TABLE[["u", "v"]], [1000, 2000], tmp_path)
    words = ["fit", str(tmp_path / "part*.parquet"), "-k", "2", "--json", "--labels", str(tmp_path / "out.csv")]
    result = CliRunner().invoke(app, [*words, "--scheduler", client.scheduler.address])
    expected = em.GaussianMixture(2, random_state=0).fit(TABLE[["u", "v"]])
    assert_alike(json.loads(result.stdout)["standard_errors"], expected.standard_errors(), 1e-4)
    np.testing.assert_array_equal(pd.read_csv(tmp_path / "out.csv")["component"], expected.predict(TABLE))
