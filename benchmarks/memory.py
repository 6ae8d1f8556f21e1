"""The memory that a fit needs beyond its data. Linux only."""

import re
from pathlib import Path

from harness import Table, isolated
from inputs import clusters
from steps import estimator

SIZE = 10_000_000, 4, 32


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def peak_during(call):
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before = resident("VmRSS")
    call()
    return resident("VmHWM") - before


def extra_memory(library, n, d, k, dtype, default):
    X, means = clusters(n, d, k, apart=20)
    X = X.astype(dtype, copy=False)
    model = estimator(library, means, "full", n_steps=2)
    if default:
        model = type(model)(k, random_state=0)
    model.fit(X[:20_000])  # Loads the code.
    return peak_during(lambda: model.fit(X)) / X.nbytes


def row(library, dtype, fit):
    return [f"{isolated(extra_memory, library, *SIZE, dtype, fit == 'default fit'):.2g}"]


CASES = [
    ("emkit", "float64", "two steps"),
    ("emkit", "float64", "default fit"),
    ("emkit", "float32", "default fit"),
    ("scikit-learn", "float64", "two steps"),
]
TABLES = [Table("memory", ["library", "type", "fit", "in multiples of the data"], CASES, row)]
