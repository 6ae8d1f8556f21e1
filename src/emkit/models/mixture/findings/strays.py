"""Finding the stray rows of a mixture, whatever its family."""

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows, add_up
from emkit.engine import Problem, State
from emkit.kernels.posterior import Outputs
from emkit.models.components.strays import Strays, far_below, few_of, smallest_component
lazy from emkit.models.mixture.model import Mixture

_TYPICAL_ROWS = 500
_TENFOLD = 0.7  # What each row's log-density loses when a variance is ten times too large.


def find_stray(model: Mixture, problem: Problem, state: State) -> Strays | None:
    """Of rows that are streamed or on a device, the problem's sample has each column's extremes."""
    family = model.family
    if all(family.family_of(j).categorical for j in range(len(family.columns))):
        return None
    counts = state.stats.counts[: model.n_components]
    model, params, data = model.row_by_row(state, problem.data)
    smallest = smallest_component(counts)
    few = few_of(problem.n)
    rows, log_densities, components, typical = _scanned(model, params, data, few, smallest)
    if smallest is not None and len(own := rows[components == smallest]):
        single = family.continuous and counts[smallest] < min(1.5 * data.weight_of_each[own].max(), 2.5)
        elsewhere = np.delete(model.log_joint(params, data[own].labelled(None)), smallest, axis=1).max(axis=1)
        if single or elsewhere.max() < far_below(typical):
            return Strays(np.sort(own), smallest, alone=True)
    order = np.argsort(log_densities, kind="stable")[:few]
    if (component := int(components[order[0]])) >= model.n_components:
        return None  # The noise has taken them.
    drops = np.median(typical) - log_densities[order]
    suspect = (drops >= drops[0] / 10) & (components[order] == component)
    suspect &= np.cumsum(data.weight_of_each[rows[order]] * suspect) < few + 0.5
    count = counts[component] * data.n / problem.n
    # Rows that supply nine tenths of a variance have squared distances that add up to about the component's count.
    if drops[suspect] @ data.weight_of_each[rows[order[suspect]]] < count / 4:
        return None
    found = _bending(model, params, data, rows[order[suspect]], count)
    return Strays(found, component, alone=False) if len(found) else None


def _scanned(model: Mixture, params: Params, data: Rows, few: int, smallest: int | None) -> list[Array]:
    """The least likely rows and those of the smallest component, with their log-densities and their components.

    Last come the log-densities of rows from all over.
    """
    fill = model.evaluation(params, data)

    def of_batch(batch: Rows, place: slice) -> list[tuple[Array, ...]]:
        outputs = Outputs(np.empty(len(batch)), np.empty(len(batch), np.int64))
        fill(batch, outputs)
        counted = np.flatnonzero(batch.weight_of_each)
        log_densities = outputs.log_density[counted]
        chosen = outputs.best[counted] == smallest
        chosen[np.argpartition(log_densities, min(few, len(counted)) - 1)[:few]] = True
        at = counted[chosen]
        typical = log_densities[:: 1 + len(data) // _TYPICAL_ROWS].copy()  # A view would keep the whole batch.
        return [(place.start + at, outputs.log_density[at], outputs.best[at], typical)] if len(at) else []

    return list(map(np.concatenate, zip(*add_up(of_batch, data, model.work_per_row, model.n_jobs), strict=True)))


def _bending(model: Mixture, params: Params, data: Rows, suspects: Array, count: float) -> Array:
    """Those suspects that lie far from the fit to the other rows, if that is much better than chance would make it."""
    weights = data.weight_of_each.copy()
    m = weights[suspects].sum()
    weights[suspects] = 0
    d = data.values.shape[1] + (0 if data.covariates is None else data.covariates.shape[1])
    if count <= m + d:
        return suspects[:0]
    others = data.weighted(weights)
    with np.errstate(all="ignore"):
        stats, before = model.e_step(params, others)
        for _ in range(4 if model.takes_newton_steps else 1):
            params = model.m_step(params, stats)
            stats, after = model.e_step(params, others)
    gain = (after - before) / (count - m)
    if not (gain > _TENFOLD and (count - m - d) * (gain + 0.45) > m * (np.log(count) + d) + 14):
        return suspects[:0]
    typical = model.row_log_likelihoods(params, others.spaced(_TYPICAL_ROWS))
    return np.sort(suspects[model.row_log_likelihoods(params, data[suspects]) < far_below(typical)])
