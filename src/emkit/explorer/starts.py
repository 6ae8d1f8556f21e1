"""The starts that the page offers."""

from functools import lru_cache

import numpy as np
lazy from scipy.spatial import KDTree

from emkit.arrays import Array, Params
from emkit.engine import EMRun, Settings, finish
from emkit.errors import InputError
from emkit.explorer.run import MOST_ITERATIONS, Setting

_TRIES = 40


def _at(setting: Setting, means: Array, widths: Array | float, weights: Array | None = None) -> Params:
    """`widths` are the standard deviations, as shares of the columns' own."""
    k = setting.rules.k
    variances = setting.sample.rows.values.var(axis=0)
    weights = np.ones(k) if weights is None else weights
    covariances = np.outer(np.broadcast_to(widths, k) ** 2, variances)
    return setting.suited({"weights": weights / weights.sum(), "means": means, "covariances": covariances})


def first(setting: Setting) -> Params:
    """Far enough off to leave something to watch."""
    values = setting.sample.rows.values
    k = setting.rules.k
    means = np.quantile(values, np.linspace(0.55, 0.97, k), axis=0)
    means[:, 1:] -= values[:, 1:].std(axis=0)
    return _at(setting, means, 0.6)


def collapsing(setting: Setting) -> Params:
    """One component sits on the row that is farthest from any other, and is narrower than that distance."""
    if setting.rules.assignment == "kmeans" or setting.rules.k == 1:
        raise InputError(
            "Nothing can collapse while one variance serves all the rows. Use two or more components, without k-means."
        )
    values = setting.sample.rows.values
    start = first(setting)
    distinct = np.unique(values, axis=0)
    gaps = KDTree(scaled := distinct / values.std(axis=0)).query(scaled, 2)[0][:, 1]
    means = start["means"].copy()
    widths = np.ones(setting.rules.k)
    weights = np.ones(setting.rules.k)
    means[:-1] = np.quantile(values, np.linspace(0, 1, setting.rules.k + 1)[1:-1], axis=0)
    means[-1] = distinct[gaps.argmax()]
    widths[-1] = gaps.max() / 2.5
    weights[-1] = 0.02
    return _at(setting, means, widths, weights)


@lru_cache(maxsize=64)
def bad(setting: Setting) -> Params:
    """One that is seen to end lower: at a lesser maximum if one is found, or else with all components alike."""
    problem = setting.problem
    values = setting.sample.rows.values
    k = setting.rules.k
    rng = np.random.default_rng(0)
    if k == 1:
        raise InputError("With one component, every start ends in the same place. Use two or more.")

    def end(start: Params, accelerate: bool, most: int) -> float:
        result = finish(EMRun(problem, start), Settings(most, 1e-4, accelerate and problem.model.smooth))
        sound = result.converged and not problem.model.spurious(*result.state[:2], problem.data)
        return result.state.objective if sound else np.nan

    starts = [first(setting)]
    for _ in range(_TRIES if len(values) < 3000 else _TRIES // 3):
        widths = np.r_[1.0, 10 ** rng.uniform(-1.3, -0.3, k - 1)]
        starts.append(_at(setting, values[rng.choice(len(values), k, replace=False)], widths, widths))
    ends = np.array([end(start, True, 100) for start in starts])
    lower = np.fmax.reduce(ends) - 1
    for candidate in [i for i in np.argsort(-ends) if ends[i] < lower][:4]:
        if end(starts[candidate], False, MOST_ITERATIONS) < lower:
            return starts[candidate]
    return _at(setting, np.tile(values.mean(axis=0), (k, 1)), 0.5)
