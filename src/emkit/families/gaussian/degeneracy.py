"""The one rule for when a variance has collapsed. Neither a small nor a narrow component is enough alone."""

from collections.abc import Sequence

import numpy as np

from emkit.arrays import Array
from emkit.data.columns import Column
from emkit.families.abilities import Collapse, RowCounts
from emkit.families.gaussian.moments import diagonals, each, matrices, outer
from emkit.families.gaussian.structures import Structure
from emkit.kernels.gaussian.ldl import SINGULAR, factorize

FINEST = (2 * np.pi) ** -0.5
"""The least standard deviation, in rounding steps. Under it, a density claims more than all of a step's mass."""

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
) -> Collapse:
    """The first of the `judged` components that has collapsed, and how."""
    proportions = (counts + 1e-250) / (counts + 1e-250).sum()
    offsets = means - proportions @ means
    overall = (each(proportions, covariances) * (covariances + outer(offsets, offsets, covariances))).sum(0)[None]
    too_fine = _below_rounding(covariances, structure, columns, judged, overall)
    return too_fine or _narrow_beside_others(covariances, structure, counts, count_rows, judged)


def _all_exceed(covariances: Array, references: Array) -> bool:
    """Whether each is wider than its reference in every direction. This is the usual case, and quick to see."""
    if covariances.ndim == 2:
        return bool((covariances > references).all())
    return not factorize(covariances - references, np.zeros(covariances.shape[1]))[2]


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


def _finest(columns: Sequence[Column], overall: Array) -> Array:
    """The least variance of each column, given the `overall` covariance of all the components together.

    Data that themselves hardly leave one value are judged by half their own variance, unless that has collapsed too.
    """
    # An interval has a probability, which no spike can inflate, so there the bar is lower.
    steps, spreads = np.array([(column.step / (1 + column.censored), column.spread) for column in columns]).T
    by_step = (FINEST * steps) ** 2
    finest = np.minimum(by_step, diagonals(overall)[0] / 2)
    if overall.ndim == 3 and not _all_exceed(overall, doubled := matrices(2 * finest[None])):
        finest *= min(_least_ratios(overall, doubled)[0][0], 1)  # Such as indicators, whose sum hardly varies.
    return np.maximum(finest, np.minimum(by_step, (spreads / 30) ** 2))


def _below_rounding(
    covariances: Array, structure: Structure, columns: Sequence[Column], judged: Array, overall: Array
) -> Collapse:
    finest = _finest(columns, overall)
    if structure.shape == "I":
        finest[:] = finest.mean()
    least = np.maximum(finest, 10 * SINGULAR * diagonals(covariances))
    least = matrices(least) if covariances.ndim == 3 else least
    if _all_exceed(covariances, least):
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
    others = (1 - np.eye(k)) * (counts + 1e-300)
    others /= others.sum(1, keepdims=True)
    if structure.shape == "V":
        references = (others @ covariances.reshape(k, -1)).reshape(covariances.shape)
        if _all_exceed(covariances, NARROW[0][1] * references):
            return None
        ratios, _ = _least_ratios(covariances, references)
    else:
        volumes = diagonals(covariances).sum(1)
        ratios = volumes / (others @ volumes)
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
