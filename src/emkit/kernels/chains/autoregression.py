"""A series that follows its own past."""

from emkit.arrays import Array
from emkit.kernels.compiler import integer, kernel, reads, writes


@kernel(reads(1, integer), reads(1, integer), reads(4), writes(2))
def add_lags(steps: Array, states: Array, ar: Array, series: Array) -> None:
    """At each of the `steps` in turn, add the earlier rows times the matrices (lags x series x series) of its state."""
    for t in steps:
        for lag in range(ar.shape[1]):
            for a in range(series.shape[1]):
                for b in range(series.shape[1]):
                    series[t, a] += ar[states[t], lag, a, b] * series[t - 1 - lag, b]
