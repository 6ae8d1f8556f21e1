"""How long the whole default choice takes: on real tables, and from the command line on wide and long files."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import ENVIRONMENT, TIME_OUT, Table, best_time, duration, in_r, isolated, ratio
from right_answer import LARGER, table

SHAPES = [(300, 200), (5000, 50), (100_000, 20), (1_000_000, 5)]
N_GROUPS = 3
SCRIPT = """
import sys, pandas
from sklearn.mixture import GaussianMixture
X = pandas.read_csv(sys.argv[1]).to_numpy()
grid = [(k, name) for k in range(1, 10) for name in ("spherical", "diag", "tied", "full")]
print(min((GaussianMixture(k, covariance_type=name, random_state=0).fit(X).bic(X), k) for k, name in grid)[1])
"""


def seconds(library, name):
    X = table(name)[0]
    if library == "emkit":
        import emkit as em

        return best_time(lambda: em.cluster(X, random_state=0))[0]
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(path := Path(folder, "rows"), X)
        timed = "system.time(Mclust(X, verbose = FALSE))[['elapsed']]"
        return in_r("mclust", f"X <- read.table(a[1]); cat(min({timed}, {timed}))", path)[0]


def tables_row(name):
    names = LARGER if name == "geometric mean" else [name]
    times = [[isolated(seconds, library, own) for own in names] for library in ("emkit", "mclust")]
    ours, theirs = (None if None in own else np.exp(np.log(own).mean()) for own in times)
    return ["-"] * 3 if ours is None else [duration(ours), duration(theirs) if theirs else "-", ratio(theirs, ours)]


def write_groups(path, n, d):
    import pandas as pd

    rng = np.random.default_rng(0)
    rows = rng.normal(size=(n, d)) + 2 * rng.normal(size=(N_GROUPS, d))[rng.integers(N_GROUPS, size=n)]
    pd.DataFrame(rows).round(4).add_prefix("v").to_csv(path, index=False)


def timed(*arguments):
    """The seconds that a Python program takes, and what it prints."""
    start = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=3 * TIME_OUT, check=True)
    return time.perf_counter() - start, json.loads(done.stdout)


def files_row(n, d):
    with tempfile.TemporaryDirectory() as folder:
        write_groups(path := Path(folder, "rows.csv"), n, d)
        ours, fit = min((timed("-m", "emkit", "fit", path, "--json") for _ in range(2)), key=lambda run: run[0])
        theirs, k = timed("-c", SCRIPT, path)
    return [duration(ours), fit["n_clusters"], duration(theirs), k, ratio(theirs, ours)]


TABLES = [
    Table(
        "cluster-time",
        ["table", "emkit", "mclust", "ratio"],
        [(name,) for name in (*LARGER, "geometric mean")],
        tables_row,
    ),
    Table(
        "shapes",
        ["rows x columns", "emkit fit", "clusters", "scikit-learn", "components", "ratio"],
        SHAPES,
        files_row,
        lambda n, d: [f"{n:,} x {d}"],
    ),
]
