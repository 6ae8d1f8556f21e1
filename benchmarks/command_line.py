"""The whole run of the command, against a script that does the same."""

import compileall
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import ENVIRONMENT, HERE, best_time, duration, print_table
from inputs import clusters

SCRIPT = """
import sys, pandas, sklearn.mixture
frame = pandas.read_csv(sys.argv[1])
model = sklearn.mixture.GaussianMixture(int(sys.argv[2]), random_state=0).fit(frame)
print(model.weights_, model.means_, model.covariances_, model.bic(frame))
"""


def _run(*arguments, **variables):
    subprocess.run([sys.executable, *map(str, arguments)], env=ENVIRONMENT | variables, capture_output=True, check=True)


def main():
    compileall.compile_dir(HERE.parent / "src", quiet=1)  # As pip does, for emkit and for its peers.

    def rows():
        with tempfile.TemporaryDirectory() as folder:
            faithful, large = HERE.parent / "examples" / "faithful.csv", Path(folder, "large.csv")
            np.savetxt(large, clusters(1_000_000, 4, 5, apart=8)[0], "%.6f", ",", header="a,b,c,d", comments="")
            start = time.perf_counter()
            _run("-m", "emkit", "fit", faithful, "-k", 2, NUMBA_CACHE_DIR=folder)
            yield "Old Faithful, first run, with compilation", duration(time.perf_counter() - start), "-"
            for name, path, k in [("Old Faithful", faithful, 2), ("1,000,000 x 4, k = 5", large, 5)]:
                commands = [("-m", "emkit", "fit", path, "-k", k), ("-c", SCRIPT, path, k)]
                yield name, *(duration(best_time(lambda command=command: _run(*command), 4)[0]) for command in commands)

    print_table("The command line", ["file", "emkit fit", "a script with pandas and scikit-learn"], rows())
