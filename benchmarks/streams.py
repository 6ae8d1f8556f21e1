"""Rows that are not in memory: a large Parquet file, a Dask cluster, and online EM. Linux only."""

import pickle
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import numpy as np
from harness import Table, best_time, duration, isolated, require_equal
from inputs import clusters, shape
from memory import resident

D, K, APART = 4, 8, 8
NAMES = [f"x{j}" for j in range(D)]


def blocks(n):
    """A million rows at a time, around the same centres."""
    centres = np.random.default_rng(0).normal(size=(K, D)) * APART / np.sqrt(D)
    for seed in range(1, 1 + n // 10**6):
        rng = np.random.default_rng(seed)
        yield centres[rng.integers(K, size=10**6)] + rng.standard_normal((10**6, D))


def write(path, n):
    import pyarrow as pa
    import pyarrow.parquet as pq

    with pq.ParquetWriter(path, pa.schema(dict.fromkeys(NAMES, pa.float64()))) as writer:
        for block in blocks(n):
            writer.write_table(pa.table(list(block.T), NAMES))
    return Path(path).stat().st_size


def steps(X, n_steps=6, then=None):
    """The least time of a step, and the fit."""
    import emkit as em

    start = {
        "weights": np.full(K, 1 / K),
        "means": clusters(1, D, K, APART)[0][:1] + np.eye(K, D) * 3 - np.arange(K)[:, None] / 3,
    }
    start["covariances"], clock = np.tile(4 * np.eye(D), (K, 1, 1)), []

    def note(iteration):
        clock.append(time.perf_counter())
        if then is not None:
            then(iteration)

    model = em.GaussianMixture(K, start=start, accelerate=False, tol=0, max_iter=n_steps).fit(X, callback=note)
    return min(b - a for a, b in pairwise(clock)), model


def streamed(path):
    import emkit as em

    start = time.perf_counter()
    model = em.GaussianMixture(K, random_state=0).fit(em.scan(path))
    whole = time.perf_counter() - start
    step, stepped = steps(em.scan(path), 3)
    return step, stepped.log_likelihood_, whole, model.converged_, resident("VmHWM")


def reading(path):
    """The faster of Arrow's two ways, on all cores."""
    import pyarrow.parquet as pq

    def in_groups():
        file = pq.ParquetFile(path)
        return sum(len(file.read_row_group(i)) for i in range(file.num_row_groups))

    return min(best_time(in_groups)[0], best_time(lambda: len(pq.read_table(path)))[0])


def held(n):
    X = np.empty((n, D))
    for i, block in enumerate(blocks(n)):
        X[i * 10**6 : (i + 1) * 10**6] = block
    step, model = steps(X, 3)
    return step, model.log_likelihood_


def on_cluster(n, n_parts):
    """With a scheduler and two workers that are started as the manual says."""
    import dask.array as da
    from distributed import Client

    X = da.random.default_rng(0).normal(size=(n, D), chunks=(n // n_parts, D)) * 3
    threaded, expected = steps(X.compute(), 12)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:

        def started(*words):
            command = [sys.executable, "-m", "dask", *words, "--host", "127.0.0.1", "--no-dashboard"]
            process = subprocess.Popen([*command, "--scheduler-file", f"{folder}/address"], stderr=subprocess.DEVNULL)
            stack.callback(lambda: (process.kill(), process.wait()))
            return process

        started("scheduler", "--port", "0")
        workers = [started("worker", "--nthreads", "1", "--no-nanny", "--memory-limit", "0") for _ in range(2)]
        with Client(scheduler_file=f"{folder}/address") as client:
            client.wait_for_workers(2)
            step, model = steps(X, 12)
            require_equal(expected.log_likelihood_, model.log_likelihood_, "Dask", 1e-12)
            analysis = model._result.attached()
            sent, received = (model._fitted.model, model._fitted.params), analysis.state.stats
            idle = steps(X[: n_parts * 100].rechunk((100, D)), 12)[0]
            after_death = steps(X, 12, lambda iteration: iteration.iteration == 4 and workers[0].kill())[1]
    same = all(np.array_equal(value, model.params_[name]) for name, value in after_death.params_.items())
    return threaded, step, idle, len(pickle.dumps(sent)), len(pickle.dumps(received)), same


def online(n, d, k, apart, batch):
    import emkit as em

    X, model = clusters(n, d, k, apart)[0], em.GaussianMixture(k, random_state=0)
    start = time.perf_counter()
    for first in range(0, n, batch):
        model.partial_fit(X[first : first + batch])
    return time.perf_counter() - start, em.GaussianMixture(k, random_state=0).fit(X).score(X) - model.score(X)


def parquet_row(n):
    with tempfile.TemporaryDirectory() as folder:
        size = isolated(write, path := f"{folder}/rows.parquet", n)
        step, found, whole, converged, peak = isolated(streamed, path)
        read = isolated(reading, path)
    in_memory, expected = isolated(held, n)
    require_equal(expected, found, "The stream", 1e-11)
    assert converged
    times = *map(duration, (step, read, in_memory)), f"{step / (read + in_memory):.2f}x", duration(whole)
    return f"{size / 1e9:.1f} GB", *times, f"{peak / 1e6:.0f} MB"


def dask_row(n_parts, n=20_000_000):
    threaded, step, idle, sent, received, same = isolated(on_cluster, n, n_parts)
    sizes = (f"{size / 1e3:.1f} kB" for size in (sent, received))
    return duration(step), f"{step / threaded:.2f}x", duration(idle), *sizes, "same" if same else "DIFFERS"


def online_row(*case):
    seconds, shortfall = isolated(online, *case)
    return duration(seconds), f"{shortfall:.1e}"


TABLES = [
    Table(
        "parquet",
        ["file", "a pass", "reading the file", "a pass in memory", "over their sum", "default fit", "peak memory"],
        [(100_000_000,)],
        parquet_row,
        lambda _: [],
    ),
    Table(
        "dask",
        [
            "partitions",
            "a step",
            "over two threads",
            "a step with no work",
            "out, per task",
            "back",
            "with a worker killed",
        ],
        [(4,), (20,), (100,)],
        dask_row,
    ),
    Table(
        "partial-fit",
        ["rows x d, k", "separation", "batch", "time", "short of the batch optimum, per row"],
        [(5_000_000, 4, 8, 8, 10_000), (5_000_000, 2, 5, 4, 1000), (5_000_000, 20, 6, 5, 5000)],
        online_row,
        lambda n, d, k, apart, batch: [shape(n, d, k), apart, f"{batch:,}"],
    ),
]
