"""The memory that a fit needs beyond its data. Linux only."""

import re
from pathlib import Path

from harness import isolated, print_table
from inputs import clusters, shape
from steps import estimator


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


def main():
    case = 10_000_000, 4, 32
    runs = [
        ("emkit", "float64", False),
        ("emkit", "float64", True),
        ("emkit", "float32", True),
        ("scikit-learn", "float64", False),
    ]
    rows = (
        (
            library,
            dtype,
            "default fit" if default else "two steps",
            f"{isolated(extra_memory, library, *case, dtype, default):.3g}",
        )
        for library, dtype, default in runs
    )
    print_table(f"Peak extra memory for {shape(*case)}", ["library", "type", "fit", "in multiples of the data"], rows)
