"""Rows that come in sequences."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows
from emkit.errors import InferenceError
from emkit.models.components.coreset import remoteness

_STRETCH = 100
_WINDOW = 9


def starts_of(rows: Rows) -> Array:
    return np.arange(len(rows)) == 0 if rows.sequence_starts is None else rows.sequence_starts


def batches(data: Rows, size: int) -> list[tuple[Rows, slice]]:
    """Whole sequences, about `size` rows at a time, with their places."""
    if (known := data.kept.get("whole sequences")) is None or known[0] != size:
        firsts = np.flatnonzero(starts_of(data))
        cuts = [*firsts[np.unique(firsts // size, return_index=True)[1]].tolist(), len(data)]
        places = [slice(*span) for span in pairwise(cuts)]
        known = data.kept["whole sequences"] = size, [(data[place], place) for place in places]
    return known[1]


def running_sums(values: Array, data: Rows) -> Array:
    """Along the last axis, within each sequence. By doubling, so that no sequence loses digits to another."""
    sums = values.copy()
    place = positions(data)
    reach = 1
    while reach <= place.max():
        sums[..., reach:] += np.where(place[reach:] >= reach, sums[..., :-reach], 0)
        reach *= 2
    return sums


def numbers(data: Rows) -> Array:
    """Which sequence each row is in."""
    return np.cumsum(starts_of(data)) - 1


def positions(data: Rows) -> Array:
    """How far into its sequence each row is."""
    return np.arange(len(data)) - np.flatnonzero(starts_of(data))[numbers(data)]


def counted(data: Rows, states: Array, k: int) -> tuple[Array, Array]:
    """The weighted counts of first states and of moves, leaving out rows whose state is -1."""
    sequence_starts = starts_of(data)
    weights = data.weight_of_each
    known = states >= 0
    moving = ~sequence_starts[1:] & known[1:] & known[:-1]
    moves = np.bincount((states[:-1] * k + states[1:])[moving], weights[1:][moving], k * k)
    return np.bincount(states[sequence_starts & known], weights[sequence_starts & known], k), moves.reshape(k, k)


def moving_average(values: Array) -> Array:
    sums = np.cumsum(np.pad(values, ((_WINDOW // 2 + 1, _WINDOW // 2), (0, 0)), mode="edge"), axis=0)
    return (sums[_WINDOW:] - sums[:-_WINDOW]) / _WINDOW


def require_units(count: float, fewest: int) -> None:
    if count < fewest:
        raise InferenceError(
            f"This treats whole sequences as independent units, and needs at least {fewest}, but there "
            f"are {count:g}. The default errors, or method='parametric_bootstrap', need only one."
        )


def repeated(data: Rows) -> Rows:
    """Each sequence as often as its weight says."""
    if data.weights is None:
        return data
    if not data.frequencies:
        raise InferenceError("The parametric bootstrap cannot make up sampling weights. Use method='bootstrap'.")
    times = np.round(data.weights)
    return data[np.concatenate([np.flatnonzero(times > done) for done in range(int(times.max()))])].weighted(None)


def sample(
    data: Rows, size: int, features: Callable[[Rows], Array], anywhere: bool, rng: np.random.Generator
) -> Rows | None:
    """About `size` rows in stretches, some of them around remote rows. Unless `anywhere`, these are whole sequences."""
    if len(data) < 2 * size or data.labels is not None:
        return None
    cuts = starts_of(data) | (anywhere & (positions(data) % _STRETCH == 0))
    firsts = np.flatnonzero(cuts)
    share = size / len(data)
    if len(firsts) * share < 10:
        return None
    chosen = (rng.random() + share * np.arange(len(firsts) + 1)) // 1  # Evenly spread, as regimes can last long.
    chosen = np.diff(chosen) > 0
    by_remoteness = np.argsort(np.maximum.reduceat(remoteness(data, features, rng), firsts))
    chosen[by_remoteness[-max(int(chosen.sum()) // 10, 1) :]] = True
    rows = replace(data, sequence_starts=cuts)[chosen[np.cumsum(cuts) - 1]]
    if rows.weights is None or not rows.weights.any():
        return rows if rows.weights is None else None
    return rows.weighted(rows.weights / rows.weights.mean(), frequencies=False)
