"""The one rule for when a variance has collapsed. Neither a small nor a narrow component is enough alone."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from emkit.arrays import Array
from emkit.data.columns import Column
from emkit.families.abilities import Collapse, RowCounts
from emkit.families.gaussian import rounding
from emkit.families.gaussian.moments import diagonals, each, matrices, outer
from emkit.families.gaussian.rounding import all_exceed
from emkit.families.gaussian.structures import Structure
from emkit.kernels.gaussian.ldl import SINGULAR
from emkit.parameters.floors import AT_FLOOR, raised

HANDFUL = 30
"""A component of fewer rows may have fallen on tied values, or on a plane, by chance."""

NARROW = ((2, 1e-2), (5, 1e-3))
"""Pairs (m, r): a variance under r times the others' needs m times the fewest rows that could estimate it."""


def collapse(
    means: Array,
    covariances: Array,
    structure: Structure,
    columns: Sequence[Column],
    counts: Array,
    count_rows: RowCounts,
    judged: Array,
    floor: Array | float = 0.0,
) -> Collapse:
    """The first of the `judged` components that has collapsed, and how. The M-step keeps them above `floor`."""
    floors = np.maximum(rounding.rounding_variances(columns), floor)
    if all_exceed(covariances, np.maximum(rounding.SPIKE * floors, 10 * SINGULAR * diagonals(covariances))):
        return _narrow_beside_others(covariances, structure, counts, count_rows, judged)
    count_rows = cache(count_rows)
    proportions = (counts + 1e-250) / (counts + 1e-250).sum()
    offsets = means - proportions @ means
    overall = (each(proportions, covariances) * (covariances + outer(offsets, offsets, covariances))).sum(0)[None]
    if np.any(floor) and all_exceed(covariances, judged[:, None] * (floor / AT_FLOOR + 0 * floors)):
        rows, fewest = _support(structure, count_rows(), len(columns))
        found = spike_on_few_rows(*rounding.beside_floor(covariances, overall, floors), rows, fewest, judged)
        found = found or _below(np.zeros(len(columns)), covariances, columns, judged)
        # That many rows agree to within a few steps is no sign of a collapse, unless a few steps are narrow too.
        blurred = raised(covariances, 3**2 * rounding.STEP * floors)
        covariances = np.where(each(count_rows() < HANDFUL, covariances), covariances, blurred)
    else:
        found = _below(_finest(structure, columns, overall), covariances, columns, judged)
    return found or _narrow_beside_others(covariances, structure, counts, count_rows, judged)


def _support(structure: Structure, rows: Array, d: int) -> tuple[Array, int]:
    """The rows on which each component's least variance rests, and the fewest that could estimate it."""
    n_slopes = d - 1 if structure.correlated else 0
    if structure.shape == "V" or structure.axes == "V" or structure.code == "VII":
        return rows, 2 + n_slopes
    return np.full_like(rows, rows.sum()), len(rows) + 1 + n_slopes


def spike_on_few_rows(ratios: Array, overall: Array, rows: Array, fewest: int, judged: Array) -> Collapse:
    """`ratios` has the components' variances in each direction, and `overall` the data's, both over the floor."""
    spikes = ratios < rounding.SPIKE
    in_steps = np.max(overall / rounding.STEP * spikes, axis=1)
    # Where the data hardly leave one value, any rows may tie. Where they take hundreds, few do by chance.
    needed = np.where(in_steps < 1, min(fewest, HANDFUL), np.clip(2 * fewest, 10, HANDFUL))
    needed = np.where(in_steps * NARROW[1][1] > 1, np.maximum(needed, 2 * fewest), needed)
    for c in np.flatnonzero(judged & spikes.any(axis=1) & (rows < needed - 0.5)):
        return int(c), f"rests on {rows[c]:.0f} rows, among which it has no spread beyond their rounding"
    return None


def _least_ratios(covariances: Array, references: Array) -> tuple[Array, Array]:
    """Each component's least variance in any direction, over the reference's, and the column nearest to it."""
    if covariances.ndim == 2:
        ratios = covariances / references
        return ratios.min(axis=1), ratios.argmin(axis=1)
    # By the largest ratio the other way round, which stays accurate however small the least one is.
    units = np.sqrt(diagonals(covariances))
    units = units[:, :, None] * units[:, None, :]
    variances, axes = np.linalg.eigh(covariances / units)
    whitening = axes / np.sqrt(np.maximum(variances, 1e-16))[:, None, :]
    ratios, directions = np.linalg.eigh(whitening.mT @ (references / units) @ whitening)
    return 1 / ratios[:, -1], np.abs(whitening @ directions[:, :, -1:]).argmax(axis=1)[:, 0]


def _finest(structure: Structure, columns: Sequence[Column], overall: Array) -> Array:
    """The least variance of each column, given the `overall` covariance of all the components together.

    Data that themselves hardly leave one value are judged by half their own variance, unless that has collapsed too.
    """
    spreads = np.array([column.spread for column in columns])
    by_step = rounding.SPIKE * rounding.rounding_variances(columns)
    finest = np.minimum(by_step, diagonals(overall)[0] / 2)
    if overall.ndim == 3 and not all_exceed(overall, doubled := matrices(2 * finest[None])):
        finest *= min(_least_ratios(overall, doubled)[0][0], 1)  # Such as indicators, whose sum hardly varies.
    finest = np.maximum(finest, np.minimum(by_step, (spreads / 30) ** 2))
    return np.full_like(finest, finest.mean()) if structure.shape == "I" else finest


def _below(finest: Array, covariances: Array, columns: Sequence[Column], judged: Array) -> Collapse:
    """A variance under the `finest` of its column, or a matrix that is all but singular."""
    least = np.maximum(finest, 10 * SINGULAR * diagonals(covariances))
    least = matrices(least) if covariances.ndim == 3 else least
    if all_exceed(covariances, least):
        return None
    ratios, nearest = _least_ratios(covariances, least)
    for c in np.flatnonzero(judged & (ratios < 1)):
        column = columns[nearest[c]]
        if diagonals(covariances)[c, nearest[c]] < finest[nearest[c]]:
            return int(c), f"has a spread in {column} far below the step between its values ({column.step:.3g})"
        return int(c), f"lies on a plane, on which {column} follows from the other columns"
    return None


def _narrow_beside_others(
    covariances: Array, structure: Structure, counts: Array, count_rows: RowCounts, judged: Array
) -> Collapse:
    """Only what a component estimates on its own is judged: what is shared rests on all the rows."""
    k, d = covariances.shape[:2]
    if k == 1 or "V" not in (structure.volume, structure.shape):
        return None
    references = rounding.of_others(covariances, counts)
    if structure.shape == "V":
        if all_exceed(covariances, NARROW[0][1] * references):
            return None
        ratios, _ = _least_ratios(covariances, references)
    else:
        ratios = diagonals(covariances).sum(1) / diagonals(references).sum(1)
    fewest = d + 1 if structure.shape == "V" and structure.correlated else 2
    return narrow_on_few_rows(ratios, count_rows, fewest, judged, " in one direction" if d > 1 else "")


def narrow_on_few_rows(ratios: Array, count_rows: RowCounts, fewest: int, judged: Array, where: str = "") -> Collapse:
    """`ratios` has each component's variance over the others'. It takes the `fewest` rows to estimate one."""
    if not (judged & (ratios < NARROW[0][1])).any():
        return None
    rows = count_rows()
    for multiple, ratio in NARROW:
        for c in np.flatnonzero(judged & (rows < multiple * fewest) & (ratios < ratio)):
            how = f"{ratios[c] ** -0.5:.0f} times narrower than the others"
            return int(c), f"rests on {rows[c]:.0f} rows, and{where} is {how}"
    return None
