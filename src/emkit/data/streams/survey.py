"""One pass over a stream for what a fit must know first: its size, its weights, and a sample from all over it.

The model is laid out on the sample. So that nothing in the data can surprise it, the sample also has each column's
least and greatest value, a missing and a censored one, and a row for every category.
"""

from typing import NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.data.annotations import read_weights
from emkit.data.rows import spaced_positions
from emkit.data.streams.chunks import Chunk, joined
from emkit.data.streams.stream import Stream

SAMPLE_ROWS = 200_000
_STRETCH, _MOST_LEVELS, _GLANCE = 200, 10_001, 4096


class Survey(NamedTuple):
    sample: Chunk
    total_weight: float
    n_weighted: int
    """The rows whose weight is not zero."""

    whole_weights: bool


def sample_size(n_columns: int) -> int:
    return int(np.clip(8_000_000 // max(n_columns, 1), 10_000, SAMPLE_ROWS))


def survey(stream: Stream, n_jobs: int | None) -> Survey:
    """Groups are sampled in stretches, each of which then counts as a group."""
    n, size, ends = stream.n_rows, sample_size(stream.n_columns), np.cumsum(stream.sizes)
    if stream.grouped and n > size:
        chosen = np.unique(np.minimum(spaced_positions(n, size // _STRETCH)[:, None] + np.arange(_STRETCH), n - 1))
    else:
        chosen = spaced_positions(n, size)
    pieces = [
        own - (end - own_size)
        for own, end, own_size in zip(
            np.split(chosen, np.searchsorted(chosen, ends[:-1])), ends, stream.sizes, strict=True
        )
    ]
    samples, witnesses, facts = zip(*stream.parts.then(_surveyed, pieces).gathered(n_jobs), strict=True)
    sample, others = joined(samples), joined(witnesses)
    if others.n_rows:
        both = joined([sample, others])
        sample = both.take(np.r_[np.arange(sample.n_rows), _telling(both, np.arange(sample.n_rows))])
    if stream.grouped:
        keys, apart = sample.given["groups"], np.r_[np.diff(chosen) > 1, np.ones(sample.n_rows - len(chosen), bool)]
        sample = sample.with_given({"groups": np.r_[0, np.cumsum((keys[1:] != keys[:-1]) | apart)]})
    total, n_weighted, n_fractional = np.sum(facts, axis=0)
    return Survey(sample, float(total), int(n_weighted), not n_fractional)


def _surveyed(chunk: Chunk, at: Array) -> tuple[Chunk, Chunk, tuple[float, int, int]]:
    facts = float(chunk.n_rows), chunk.n_rows, 0
    if "sample_weight" in chunk.given:
        weights = read_weights(chunk.given["sample_weight"], chunk.table, all_zero_allowed=True)
        assert weights is not None
        facts = float(weights.sum()), int(np.count_nonzero(weights)), int(np.any(weights != np.floor(weights)))
    return chunk.take(at), chunk.take(_telling(chunk, at)), facts


def _telling(chunk: Chunk, known: Array) -> Array:
    """The rows that show something that the `known` ones do not."""
    import pandas as pd

    table, found = chunk.table, [np.empty(0, int)]
    others = [
        pd.factorize(values)[0] if values.dtype.kind not in "fiub" else values
        for role, values in chunk.given.items()
        if role in ("y", "labels")
    ]
    for j, column in enumerate([*table.values.T, *others]):
        extremes = [column.argmin(), column.argmax()]  # If there is a gap, both are at the first.
        if column[extremes[0]] != column[extremes[0]] and not np.isnan(column).all():
            extremes += [np.nanargmin(column), np.nanargmax(column)]
        if table.upper is not None and j < len(table.keys):
            extremes.append((table.upper[:, j] > column).argmax())
        found.append(np.array(extremes))
        if j in table.levels or len(pd.unique(glance := column[:: 1 + len(column) // _GLANCE])) < max(
            len(glance) * 0.8, 100
        ):
            firsts = np.flatnonzero(~pd.Series(column).duplicated().to_numpy())
            found.append(firsts[~np.isin(column[firsts], column[known])][:_MOST_LEVELS])
    return np.setdiff1d(np.concatenate(found), known)
