"""One pass over a stream for what a fit must know first: its size, its weights, and a sample from all over it.

The model is laid out on the sample. So that nothing in the data can surprise it, the sample also has each column's
least and greatest value, a missing and a censored one, and a row for every category. If its columns are
collinear, it gets the rows in which they are not.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from emkit.arrays import Array
from emkit.data.annotations import read_weights
from emkit.data.cells.suspects import may_be_code
from emkit.data.formulas import Formulas
from emkit.data.out_of_core.chunks import Chunk, joined
from emkit.data.out_of_core.identifying import with_identifying_rows
from emkit.data.out_of_core.planes import flat_directions, furthest
from emkit.data.out_of_core.stream import Stream
from emkit.data.rows import spaced_positions
from emkit.errors import InputError

FormulasOf = Callable[[Sequence[str]], Formulas | None]
"""A model's formulas, given the names of the columns."""

SAMPLE_ROWS = 200_000
_STRETCH = 200
_MOST_LEVELS = 10_001
_GLANCE = 4096


class Survey(NamedTuple):
    sample: Chunk
    total_weight: float
    n_weighted: int
    """The rows whose weight is not zero."""

    whole_weights: bool
    gaps: Array
    """The number of missing cells in each column."""


def sample_size(n_columns: int) -> int:
    return int(np.clip(8_000_000 // max(n_columns, 1), 10_000, SAMPLE_ROWS))


def survey(stream: Stream, n_jobs: int | None, formulas_of: FormulasOf) -> Survey:
    """Groups are sampled in stretches, each of which then counts as a group."""
    weighted = "sample_weight" in stream.roles
    weighings = stream.parts.then(_weighed).gathered(n_jobs) if weighted else [(n, n, 0) for n in stream.sizes]
    total, n_weighted, n_fractional = np.sum(weighings, axis=0)
    if not total:
        raise InputError("Every sample_weight is zero, so there is nothing to fit.")
    sizes = stream.sizes if stream.grouped else [n for _, n, _ in weighings]
    chosen = _chosen(sum(sizes), sample_size(stream.n_columns), stream.grouped)
    ends = np.cumsum(sizes)
    pieces = np.split(chosen, np.searchsorted(chosen, ends[:-1]))
    within = [own - first for own, first in zip(pieces, ends - sizes, strict=True)]
    samples, witnesses, gaps = zip(*stream.parts.then(_surveyed, within).gathered(n_jobs), strict=True)
    sample = _with_telling(joined(samples), witnesses)
    if len(chosen) < sum(sizes):
        sample = _off_its_planes(sample, stream, n_jobs)
        formulas = formulas_of(sample.table.names) if sample.table.names else None
        for side in formulas.sides.values() if formulas else ():
            sample = with_identifying_rows(sample, side, stream, n_jobs)
    if stream.grouped:
        keys = sample.given["groups"]
        apart = np.r_[np.diff(chosen) > 1, np.ones(sample.n_rows - len(chosen), bool)]
        sample = sample.with_given({"groups": np.r_[0, np.cumsum((keys[1:] != keys[:-1]) | apart)]})
    return Survey(sample, float(total), int(n_weighted), not n_fractional, np.sum(gaps, axis=0))


def _chosen(n: int, size: int, grouped: bool) -> Array:
    if not grouped or n <= size:
        return spaced_positions(n, size)
    return np.unique(np.minimum(spaced_positions(n, size // _STRETCH)[:, None] + np.arange(_STRETCH), n - 1))


def _weighed(chunk: Chunk) -> tuple[float, int, int]:
    """The sum of the weights, how many are not zero, and how many are not whole."""
    weights = read_weights(chunk.given["sample_weight"], chunk.table, all_zero_allowed=True)
    assert weights is not None
    return float(weights.sum()), int(np.count_nonzero(weights)), int(np.count_nonzero(weights != np.floor(weights)))


def _counting(chunk: Chunk) -> Chunk:
    """Without the rows of weight zero, unless they are needed to keep groups whole."""
    if "sample_weight" not in chunk.given or "groups" in chunk.given:
        return chunk
    return chunk.take(np.flatnonzero(chunk.given["sample_weight"].astype(float)))


def _surveyed(chunk: Chunk, at: Array) -> tuple[Chunk, Chunk, Array]:
    counting = _counting(chunk)
    witnesses = [counting.take(_telling(counting, at))] if counting.n_rows else []
    if counting.n_rows < chunk.n_rows:  # Even a row that does not count must be one that the model can read.
        witnesses.append(chunk.take(_telling(chunk, at[:0])))
    return counting.take(at), joined(witnesses), chunk.table.count_gaps()


def _with_telling(sample: Chunk, witnesses: Sequence[Chunk]) -> Chunk:
    """First from the witnesses that count, and then from all of them."""
    everyone = joined(witnesses)
    for candidates in (_counting(everyone), everyone):
        own = np.arange(sample.n_rows)
        both = joined([sample, candidates])
        sample = both.take(np.r_[own, _telling(both, own)]) if candidates.n_rows else sample
        if candidates.n_rows == everyone.n_rows:
            break
    return sample


def _off_its_planes(sample: Chunk, stream: Stream, n_jobs: int | None) -> Chunk:
    """A column that follows from others in the sample alone would be left out of the model."""
    normals = flat_directions(_numbers(_counting(sample)))
    while len(normals):
        found = joined(stream.parts.then(partial(_furthest_rows, normals)).gathered(n_jobs))
        wider = joined([sample, _furthest_rows(normals, found)])
        if len(remaining := flat_directions(_numbers(_counting(wider)))) >= len(normals):
            break
        sample = wider
        normals = remaining
    return sample


def _numbers(chunk: Chunk) -> Array:
    """With zeros for the columns of text."""
    values = chunk.table.values.astype(float)
    values[:, list(chunk.table.levels)] = 0
    return values


def _furthest_rows(normals: Array, chunk: Chunk) -> Chunk:
    counting = _counting(chunk)
    return counting.take(furthest(_numbers(counting), normals))


def _telling(chunk: Chunk, known: Array) -> Array:
    """The rows that show something that the `known` ones do not."""
    table = chunk.table
    found = [np.empty(0, int)]
    others = [
        pd.factorize(values)[0] if values.dtype.kind not in "fiub" else values
        for role, values in chunk.given.items()
        if role in ("y", "labels")
    ]
    for j, column in enumerate([*table.values.T, *others]):
        extremes = [column.argmin(), column.argmax()]  # If there is a gap, both are at the first.
        if column[extremes[0]] != column[extremes[0]] and not np.isnan(column).all():
            extremes += [np.nanargmin(column), np.nanargmax(column)]
        for value in filter(may_be_code, column[extremes]):  # A code for missing is known by its repeats.
            extremes.extend(np.flatnonzero(column == value)[:3])
        if table.upper is not None and j < len(table.keys):
            extremes.append((table.upper[:, j] > column).argmax())
        found.append(np.array(extremes))
        if j in table.levels or _repeats_itself(column):
            firsts = np.flatnonzero(~pd.Series(column).duplicated().to_numpy())
            found.append(firsts[~np.isin(column[firsts], column[known])][:_MOST_LEVELS])
    return np.setdiff1d(np.concatenate(found), known)


def _repeats_itself(column: Array) -> bool:
    """Whether its numbers may be the codes of categories."""
    glance = column[:: 1 + len(column) // _GLANCE]
    return len(np.unique(glance)) < max(0.8 * len(glance), 100)
