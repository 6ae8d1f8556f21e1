"""The rows that a sample lacks to identify every coefficient of a formula, such as that of a rare pair of levels."""

from functools import partial

import numpy as np

from emkit.arrays import Array
from emkit.data.formulas.parsing import Side
from emkit.data.formulas.terms import Terms
from emkit.data.out_of_core.chunks import Chunk, joined
from emkit.data.out_of_core.planes import furthest, null_directions
from emkit.data.out_of_core.stream import Stream


def with_identifying_rows(sample: Chunk, side: Side, stream: Stream, n_jobs: int | None) -> Chunk:
    """It costs a pass only if the sample's design matrix is singular."""
    if side.terms is None or not side.uses.columns or not set(side.uses.columns) <= set(sample.table.keys):
        return sample
    if not (usable := _usable(side, sample)).n_rows:
        return sample
    terms = Terms.for_table(side, usable.table)
    normals = null_directions(terms.matrix(usable.table).T)
    while len(normals):
        found = joined(stream.parts.then(partial(_furthest_rows, terms, normals)).gathered(n_jobs))
        wider = joined([sample, _furthest_rows(terms, normals, found)])
        if len(remaining := null_directions(terms.matrix(_usable(side, wider).table).T)) >= len(normals):
            break
        sample = wider
        normals = remaining
    return sample


def _usable(side: Side, chunk: Chunk) -> Chunk:
    """The rows that have weight, and all the covariates."""
    known = ~np.isnan(chunk.table.of_columns(list(side.uses.columns)).values).any(axis=1)
    return chunk.take(np.flatnonzero(known & (np.asarray(chunk.given.get("sample_weight", 1), float) > 0)))


def _furthest_rows(terms: Terms, normals: Array, chunk: Chunk) -> Chunk:
    usable = _usable(terms.side, chunk)
    return usable.take(furthest(terms.matrix(usable.table).T, normals)) if usable.n_rows else usable
