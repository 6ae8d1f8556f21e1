"""Multiple imputation of a large table, beside Amelia.

The columns are normal with correlations of 0.5, and each cell is missing with a chance of 10%. Amelia makes its copies
independently, so it is timed for two, and that is multiplied by ten. Both run on one thread.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
from harness import Table, duration, in_r, isolated, ratio

N_COPIES, N_TIMED_IN_R = 20, 2
AMELIA = """
x <- as.data.frame(matrix(readBin(a[1], "double", as.integer(a[2]) * as.integer(a[3])), as.integer(a[2]), byrow = TRUE))
x[is.na(x)] <- NA
set.seed(0)
seconds <- system.time(made <- amelia(x, m = as.integer(a[4]), p2s = 0, parallel = "no"))[["elapsed"]]
cat(seconds, mean(sapply(made$imputations, function(copy) cor(copy[, 1], copy[, 2]))))
"""


def table(n, d):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d)) + rng.normal(size=(n, 1))
    return np.where(rng.random((n, d)) < 0.1, np.nan, X)


def ours(n, d):
    import pandas as pd

    import emkit as em

    frame = pd.DataFrame(table(n, d)).add_prefix("x")
    em.impute(frame[:1000], 1)
    start = time.perf_counter()
    copies = em.impute(frame, N_COPIES, random_state=0, n_jobs=1)
    return time.perf_counter() - start, np.mean([copy["x0"].corr(copy["x1"]) for copy in copies])


def amelia(n, d):
    with tempfile.TemporaryDirectory() as folder:
        table(n, d).tofile(path := Path(folder) / "table")
        seconds, correlation = in_r("Amelia", AMELIA, path, n, d, N_TIMED_IN_R)
    return seconds * N_COPIES / N_TIMED_IN_R, correlation


def row(n, d):
    seconds, correlation = isolated(ours, n, d)
    theirs, their_correlation = isolated(amelia, n, d) or (None, correlation)
    if abs(correlation - their_correlation) > 2 / np.sqrt(n):
        raise AssertionError(f"Amelia's copies have a correlation of {their_correlation}, and emkit's {correlation}.")
    return duration(seconds), "-" if theirs is None else duration(theirs), ratio(theirs, seconds)


HEADER = ["rows x columns", "emkit", "Amelia", "faster by"]
TABLES = [Table("imputing", HEADER, [(100_000, 20)], row, lambda n, d: [f"{n:,} x {d}"])]
