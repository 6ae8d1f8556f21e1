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


def test_small_partitions_share_tasks_and_stay_on_their_workers(client):
    X, seen = da.random.default_rng(0).normal(size=(200_000, 2), chunks=(2000, 2)) ** 3, []
    estimator = em.GaussianMixture(2, random_state=0, n_init=1, max_iter=6, tol=0)
    expected = estimator._with().fit(X)

    def look(iteration):
        keys = {key for own in client.has_what().values() for key in own if "emkit-pass" not in str(key)}
        held = client.nbytes(list(keys), summary=False)
        moved = client.run(lambda dask_worker: sum(own["total"] for own in dask_worker.transfer_incoming_log))
        seen.append((held, sum(moved.values())))

    with Client(client.scheduler.address):
        estimator.fit(X, callback=look)
    (held, moved_at_first), moved_at_last = seen[0], seen[-1][1]
    assert len(held) == 10
    assert sum(held.values()) == pytest.approx(X.nbytes, rel=0.05)
    assert moved_at_last - moved_at_first <= X.nbytes  # Dask may even out the load, and keeps the copies.
    np.testing.assert_array_equal(estimator.history_, expected.history_)


def test_the_command_line(client, tmp_path):
    as_parquet(TABLE[["u", "v"]], [1000, 2000], tmp_path)
    words = ["fit", str(tmp_path / "part*.parquet"), "-k", "2", "--json", "--labels", str(tmp_path / "out.csv")]
    result = CliRunner().invoke(app, [*words, "--scheduler", client.scheduler.address])
    expected = em.GaussianMixture(2, random_state=0).fit(TABLE[["u", "v"]])
    assert_alike(json.loads(result.stdout)["standard_errors"], expected.standard_errors(), 1e-4)
    np.testing.assert_array_equal(pd.read_csv(tmp_path / "out.csv")["component"], expected.predict(TABLE))
