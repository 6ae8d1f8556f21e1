"""The associations between two categorical columns that the classes do not explain."""

from collections.abc import Callable, Iterator
from itertools import combinations
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.families import Family
from emkit.families.columns import Columns
from emkit.families.loglinear import Joint
from emkit.families.univariate.exponential_family import safe_log
from emkit.models.mixture.model import Mixture


def _joint_parts(family: Family) -> Iterator[tuple[Joint, Callable[[Params], Params]]]:
    """Each with the way to its own parameters."""
    if isinstance(family, Joint):
        yield family, dict
    for i, part in enumerate(family.parts if isinstance(family, Columns) else ()):
        if isinstance(part, Joint):
            yield part, lambda params, i=i: family.inner(i, params)  # type: ignore[attr-defined,misc]


def residual_associations(model: Mixture, params: Params, data: Rows) -> Iterator[tuple[object, object, float, int]]:
    """For each pair of categorical columns: Pearson's chi-squared of their table against the model's, and its dof."""
    columns = model.family.columns
    priors = model.prior_probabilities(params, data)[: model.n_components]
    weights = np.average(priors, axis=1, weights=data.weights)
    lines: dict[object, list[Array]] = {}
    for name, _, probabilities in model.family.profile(params):
        lines.setdefault(name, []).append(probabilities)
    joint = {
        (part.columns[a].name, part.columns[b].name): np.tensordot(weights, part.margin(own(params), a, b), 1)
        for part, own in _joint_parts(model.family)
        for a, b in combinations(range(len(part.columns)), 2)
    }
    for a, b in combinations([j for j, column in enumerate(columns) if len(column.levels) > 1], 2):
        names = columns[a].name, columns[b].name
        chances = joint[names] if names in joint else np.array(lines[names[0]]) * weights @ np.array(lines[names[1]]).T
        cells = data.values[:, a] * chances.shape[1] + data.values[:, b]
        both = ~np.isnan(cells)
        observed = np.bincount(cells[both].astype(int), data.weight_of_each[both], chances.size)
        expected = np.maximum(chances.ravel() * observed.sum(), 1e-300)
        dof = (chances.shape[0] - 1) * (chances.shape[1] - 1)
        yield *names, float(((observed - expected) ** 2 / expected).sum()), dof


def direct_effects(model: Mixture, params: Params) -> tuple[list[tuple[Any, ...]], Callable[[Params], Array]]:
    """The columns and levels of each, and their log odds ratios as a function of parameters near `params`."""
    effects = [(*effect, own) for part, own in _joint_parts(model.family) for effect in part.effects(own(params))]

    def log_odds_ratios(near: Params) -> Array:
        return np.array([weights @ safe_log(own(near)["probabilities"]).ravel() for _, weights, own in effects])

    return [names for names, _, _ in effects], log_odds_ratios
