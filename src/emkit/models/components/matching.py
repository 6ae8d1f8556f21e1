"""What models with components share: which coincide, which correspond between two fits, which have collapsed."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.engine import PartitionedModel
from emkit.engine.search.partitions import Views
from emkit.errors import InferenceError
from emkit.families import Family
from emkit.families.abilities import Collapse, Degeneracy, RowCounts, Similarity
from emkit.families.nested import Nested
from emkit.parameters import Constraint
from emkit.protocols import supports


def _best_pairing(affinity: Array) -> Array:
    return linear_sum_assignment(affinity, maximize=True)[1]


def closest_pairing(divergences: Array) -> Array:
    """For each row, a column. The cost is concave, so one pair that is far apart does not shift the close ones."""
    return _best_pairing(-np.log1p(divergences - divergences.min(axis=1, keepdims=True)))


def agreeing_with(known: Array, labels: Array, k: int) -> Array:
    """`labels` renumbered to suit the known ones as well as can be, and then replaced by them where they exist."""
    both = (known >= 0) & (known < k) & (labels >= 0) & (labels < k)
    overlap = np.bincount(labels[both] * k + known[both], minlength=k * k).reshape(k, k)
    renumbered = np.r_[_best_pairing(overlap), k, -1][labels]
    return np.where(known >= 0, known, renumbered)


def for_each_run(renumber: Callable[[Array], Array], labels: Array) -> Array:
    """The labels may have a column for each of several runs."""
    return renumber(labels) if labels.ndim == 1 else np.array([renumber(own) for own in labels.T]).T


def matching_order(family: Family, params: Params, reference: Params) -> Array:
    """For each component of `reference`, the one of `params` that is most like it."""
    if supports(family, Similarity):
        return closest_pairing(-family.affinity(params, reference))
    k = family.n_components

    def rows_to_match(own: Params) -> Rows:
        return Rows(family.sample(own, np.full(k, 64), np.random.default_rng(0)))

    drawn = family.prepared(reference, rows_to_match)
    return closest_pairing(-np.maximum(family.log_density(params, drawn), -1e100).reshape(k, k, -1).mean(axis=2).T)


def coinciding(family: Family, params: Params, data: Rows) -> Iterator[tuple[int, int]]:
    """Pairs of components that give the same density to rows from all over the data."""
    log_density = np.maximum(family.log_density(params, data.spaced(64)), -1e100)
    order = np.argsort(log_density.sum(axis=1), kind="stable")
    gaps = np.abs(np.diff(log_density[order], axis=0)).max(axis=1)
    for position in np.flatnonzero(gaps < 1e-3):
        yield min(order[position : position + 2].tolist()), max(order[position : position + 2].tolist())


def pulled_apart(model: PartitionedModel, params: Params, data: Rows, a: int, b: int) -> Iterator[Params]:
    """Starts in which the rows of two equal components are split, side against side or core against fringe."""
    data = data.spaced(20_000) if data.sequence_starts is None else data
    labels = model.log_joint(params, data).argmax(axis=1)
    shared = (labels == a) | (labels == b)
    if shared.sum() < 2:
        yield params
        return
    features, weights = model.features(data[shared])
    points = Views(features, weights, model.features_share_units).standardised.points
    longest_axis = np.linalg.svd(points, full_matrices=False)[2][0]
    for side in (points @ longest_axis, points[:, 0], (points**2).sum(axis=1)):
        labels[shared] = np.where(side > side.mean(), b, a)
        yield model.from_partition(data, np.where(labels < model.n_components, labels, -1), near=params)


def dealt_out(family: Nested, data: Rows) -> Array:
    """From each row's component to one of that component's parts, in equal shares."""
    assert data.labels is not None
    features = family.features(data)
    parts = data.labels * family.n_mix
    for component in np.unique(data.labels[data.labels >= 0]):
        members = np.flatnonzero(data.labels == component)
        points = Views(features[members], np.ones(len(members)), share_units=False).standardised.points
        along = points @ np.linalg.eigh(points.T @ points)[1][:, -1]
        parts[members] += along.argsort().argsort() * family.n_mix // len(members)
    return np.maximum(parts, -1)


def collapse(family: Family, params: Params, stats: Any, counts: Array, count_rows: RowCounts) -> Collapse:
    for component in np.flatnonzero(counts < 1e-9 * counts.sum()).tolist():
        if family.estimates(component):
            return component, "holds no rows"
    return family.collapse(params, stats, counts, count_rows) if supports(family, Degeneracy) else None


def moved_unless_fixed(
    constraints: Mapping[str, Constraint], params: Params, move: Callable[[Params], Params | None]
) -> Params | None:
    fixed = {name: np.full(c.shape, np.nan) if c.fixed is None else c.fixed for name, c in constraints.items()}
    moved = move(fixed)
    unmoved = moved and all(np.array_equal(moved[name], fixed[name], equal_nan=True) for name in fixed)
    return move(params) if unmoved else None


def drawn_from(family: Family, params: Params, labels: Array, rng: np.random.Generator, like: Rows | None) -> Array:
    """A row from the component of each label."""
    order = np.argsort(labels.astype(np.uint16), kind="stable")
    values = np.empty((len(labels), len(family.columns)))
    values[order] = family.sample(params, np.bincount(labels, minlength=family.n_components), rng, like and like[order])
    return values


def observed_like(drawn: Rows, like: Rows) -> Rows:
    """Drawn rows with the gaps of `like`, and with labels only where it has them."""
    if like.upper is not None:
        raise InferenceError("The data do not say how new rows would be censored. Use method='bootstrap'.")
    values = np.where(np.isnan(like.numbers), np.nan, drawn.values) if like.gaps else drawn.values
    labels = None if like.labels is None or drawn.labels is None else np.where(like.labels < 0, -1, drawn.labels)
    totals = like.totals
    if totals is not None and like.total_loadings is not None:
        totals = np.where(np.isnan(totals), np.nan, drawn.values @ like.total_loadings.T)
    return replace(like.with_cells(values), labels=labels, totals=totals)
