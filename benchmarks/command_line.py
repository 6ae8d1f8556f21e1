"""The whole run of the command, against a script that does the same."""

import compileall
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import ENVIRONMENT, HERE, Table, best_time, duration
from inputs import clusters

FIRST_RUN = "Old Faithful, first run, with compilation"
LARGE = "1,000,000 x 4, k = 5"
SCRIPT = """
import sys, pandas, sklearn.mixture
frame = pandas.read_csv(sys.argv[1])
model = sklearn.mixture.GaussianMixture(int(sys.argv[2]), random_state=0).fit(frame)
print(model.weights_, model.means_, model.covariances_, model.bic(frame))
"""


def _run(*arguments, **variables):
    subprocess.run([sys.executable, *map(str, arguments)], env=ENVIRONMENT | variables, capture_output=True, check=True)


def row(name):
    compileall.compile_dir(HERE.parent / "src", quiet=1)  # As pip does, for emkit and for its peers.
    with tempfile.TemporaryDirectory() as folder:
        path = HERE.parent / "examples" / "faithful.csv"
        k = 2
        if name == FIRST_RUN:
            start = time.perf_counter()
            _run("-m", "emkit", "fit", path, "-k", k, NUMBA_CACHE_DIR=folder)
            return duration(time.perf_counter() - start), "-"
        if name == LARGE:
            path = Path(folder, "large.csv")
            k = 5
            np.savetxt(path, clusters(1_000_000, 4, k, apart=8)[0], "%.6f", ",", header="a,b,c,d", comments="")
        ours, _ = best_time(lambda: _run("-m", "emkit", "fit", path, "-k", k), 4)
        theirs, _ = best_time(lambda: _run("-c", SCRIPT, path, k), 4)
        return duration(ours), duration(theirs)


HEADER = ["file", "emkit fit", "a script with pandas and scikit-learn"]
TABLES = [Table("command-line", HEADER, [(FIRST_RUN,), ("Old Faithful",), (LARGE,)], row)]
