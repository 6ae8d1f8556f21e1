"""How well a mixture accounts for the associations between categorical columns."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
lazy from scipy.special import chdtrc, xlogy

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.data.repeats import row_codes
from emkit.errors import InferenceError
lazy from emkit.models.mixture.model import Mixture


class GSquared(NamedTuple):
    statistic: float
    dof: float
    p_value: float
    """From the chi-squared law, which holds only if most cells of the table expect several rows."""


def table_freedom(model: Mixture) -> float | None:
    """The free probabilities of a table of all the columns, if they are all categorical."""
    sizes = [len(column.levels) for column in model.family.columns]
    plain = model.gate is None and model.independent and "coefficients" not in model.parameters
    return float(np.exp(min(np.log(sizes).sum(), 700)).round() - 1) if all(sizes) and plain else None


def g_squared(model: Mixture, params: Params, data: Rows) -> GSquared:
    if (freedom := table_freedom(model)) is None or data.gaps:
        raise InferenceError(
            "G² needs categorical columns alone, with no gaps, gate or groups. Use residual_associations()."
        )
    counts = np.bincount(row_codes(data.labelled(None))[1], data.weights)
    fitted = data.weight_of_each @ model.row_log_likelihoods(params, data.labelled(None))
    statistic = max(2 * float(xlogy(counts, counts / data.n).sum() - fitted), 0.0)
    dof = freedom - model.space.size
    return GSquared(statistic, dof, float(chdtrc(dof, statistic)) if dof > 0 else np.nan)


def residual_associations(model: Mixture, params: Params, data: Rows) -> Iterator[tuple[object, object, float, int]]:
    """For each pair of categorical columns: Pearson's chi-squared of their table against the model's, and its dof."""
    columns = model.family.columns
    priors = model.prior_probabilities(params, data)[: model.n_components]
    weights = np.average(priors, axis=1, weights=data.weights)
    lines: dict[object, list[Array]] = {}
    for name, _, probabilities in model.family.profile(params):
        lines.setdefault(name, []).append(probabilities)
    for a, b in combinations([j for j, column in enumerate(columns) if len(column.levels) > 1], 2):
        chances = np.array(lines[columns[a].name]) * weights @ np.array(lines[columns[b].name]).T
        cells = data.values[:, a] * chances.shape[1] + data.values[:, b]
        both = ~np.isnan(cells)
        observed = np.bincount(cells[both].astype(int), data.weight_of_each[both], chances.size)
        expected = np.maximum(chances.ravel() * observed.sum(), 1e-300)
        dof = (chances.shape[0] - 1) * (chances.shape[1] - 1)
        yield columns[a].name, columns[b].name, float(((observed - expected) ** 2 / expected).sum()), dof
