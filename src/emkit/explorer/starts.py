"""The starts that the page offers. Each that promises an ending has been run to it.

They have a variance for each component and column under any rules, so the page can keep one through a change of rules.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
lazy from scipy.spatial import KDTree

from emkit.arrays import Array, Params
from emkit.engine import EMRun, Result, Settings, finish
from emkit.errors import InputError
from emkit.explorer import endings
from emkit.explorer.run import MOST_ITERATIONS, Setting
from emkit.families.gaussian import rounding

_TRIES = 40
_FINALISTS = 4
_LONE_ROWS = 8
_LEAST_SEEN = 0.5  # Rows. A spike that holds less does not show.
_CLEARLY = 0.5  # A difference in the objective that shows on the chart.


def _at(setting: Setting, means: Array, widths: Array | float, weights: Array | None = None) -> Params:
    """`widths` are the standard deviations, as shares of the columns' own."""
    k = setting.rules.k
    variances = np.outer(np.broadcast_to(widths, k) ** 2, setting.sample.rows.values.var(axis=0))
    floor = rounding.floor(setting.sample.columns, k)  # From under it, the first step could go down.
    weights = np.ones(k) if weights is None else weights
    return {"weights": weights / weights.sum(), "means": means, "covariances": np.maximum(variances, floor)}


def _run(setting: Setting, start: Params, limits: Settings | None = None) -> Result:
    """By default, as the page would run it to the end."""
    limits = limits or Settings(MOST_ITERATIONS, accelerate=setting.rules.accelerate)
    return finish(EMRun(setting.problem, setting.suited(start)), limits)


def first(setting: Setting) -> Params:
    """Far enough off to leave something to watch."""
    values = setting.sample.rows.values
    means = np.quantile(values, np.linspace(0.35, 0.97, setting.rules.k), axis=0)
    means[:, 1:] -= values[:, 1:].std(axis=0)
    return _at(setting, means, 0.6)


@lru_cache(maxsize=64)
def collapsing(setting: Setting) -> Params:
    """One from which a component collapses, unless it is guarded."""
    if setting.rules.assignment == "kmeans" or setting.rules.k == 1:
        raise InputError(
            "Nothing can collapse while one variance serves all the rows. Use two or more components, without k-means."
        )
    if setting.rules.guard:
        return collapsing(setting.under(guard=False))

    def has_collapsed(result: Result) -> bool:
        params, stats, *_ = result.state
        return stats.counts.min() > _LEAST_SEEN and bool(setting.model.collapse(params, stats, setting.sample.rows))

    for start in _on_lone_rows(setting):
        if has_collapsed(_run(setting, start, Settings(60, accelerate=False))) and has_collapsed(_run(setting, start)):
            return start
    raise InputError("No start that was tried collapses on these rows: none of them lies far enough from the others.")


def _on_lone_rows(setting: Setting) -> Iterator[Params]:
    """The last component sits on a row that is far from any other, and is ever narrower than that distance."""
    values = setting.sample.rows.values
    k = setting.rules.k
    distinct, n_ties = np.unique(values, axis=0, return_counts=True)
    gaps = KDTree(scaled := distinct / values.std(axis=0)).query(scaled, 2)[0][:, 1]
    others = np.quantile(values, np.linspace(0, 1, k + 1)[1:-1], axis=0)
    ones = np.ones(k - 1)
    for share in (0.45, 0.2, 0.05):
        for row in np.argsort(-gaps / n_ties, kind="stable")[:_LONE_ROWS]:
            yield _at(setting, np.r_[others, distinct[[row]]], np.r_[ones, share * gaps[row]], np.r_[ones, 0.02])


@lru_cache(maxsize=64)
def bad(setting: Setting) -> Params:
    """One that ends clearly under both the first start and the best known.

    That is at a lesser maximum if one is found, or else from components that are all alike.
    """
    k = setting.rules.k
    if k == 1:
        raise InputError("With one component, every start ends in the same place. Use two or more.")
    ceiling = min(_run(setting, first(setting)).state.objective, endings.best(setting) or np.inf) - _CLEARLY
    alike = _at(setting, np.tile(setting.sample.rows.values.mean(axis=0), (k, 1)), 0.5)
    for start in [*_towards_lesser_maxima(setting, ceiling), alike]:
        if _run(setting, start).state.objective < ceiling:
            return start
    raise InputError("No start that was tried ends lower than First does here. Try more components, or drag a mean.")


def _towards_lesser_maxima(setting: Setting, ceiling: float) -> list[Params]:
    """The random starts whose quick runs end lowest under the `ceiling`, with no collapse."""
    values = setting.sample.rows.values
    k = setting.rules.k
    rng = np.random.default_rng(0)
    found = []
    for _ in range(_TRIES if len(values) < 3000 else _TRIES // 3):
        widths = np.r_[1.0, 10 ** rng.uniform(-1.3, -0.3, k - 1)]
        start = _at(setting, values[rng.choice(len(values), k, replace=False)], widths, widths)
        result = _run(setting, start, Settings(100, 1e-4, accelerate=setting.model.smooth))
        if result.converged and result.state.objective < ceiling and endings.is_sound(setting, result.state):
            found.append((result.state.objective, start))
    return [start for _, start in sorted(found, key=lambda pair: pair[0])[:_FINALISTS]]
