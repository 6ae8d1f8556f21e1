"""The search for topics.

Where passes are dear, there is no time for moves. A poor optimum has two topics in one and another in two, so we fit a
few topics too many, to a sample and under smoothing, and merge those that are most alike.
"""

from dataclasses import replace

import numpy as np

from emkit.arrays import Array, Params
from emkit.engine import Problem, Result, Settings, begin, finish
from emkit.engine.search import SearchBudget, search
from emkit.engine.stopping import SlowGainRule
lazy from emkit.models.topics.model import Topics

_SAMPLED_COUNTS = 300_000
_DOCUMENTS_PER_TOPIC = 100
_SMALL = 3e7  # Multiplications in a pass.


def search_topics(
    model: Topics, problem: Problem, settings: Settings, budget: SearchBudget, given: Params, rng: np.random.Generator
) -> Result:
    data = problem.data
    if given or model.work_per_pass(data) < _SMALL:
        # Without priors, the local optima are many more.
        return search(problem, settings, replace(budget, share=3.0 if model.variational else 6.0), given, rng)
    size = max(_SAMPLED_COUNTS * len(data) // len(data.counts), _DOCUMENTS_PER_TOPIC * model.n_components)
    lots = rng.exponential(size=len(data)) / (data.weights * np.sqrt(data.lengths) + 1e-300)
    sample = data if len(data) < 1.5 * size else data[np.sort(np.argsort(lots)[:size])]
    spare = model.n_components + max(model.n_components // 5, 3)
    smooth = Problem(model.smoothed(spare, sample, data), sample)
    rules = Settings(max_iter=30, accelerate=False, own_rule=SlowGainRule(3e-4))
    found = search(smooth, rules, SearchBudget(budget.n_init or 1), {}, rng)
    problem.n_passes += smooth.n_passes * len(sample) // len(data)
    term_counts = _merged(found.state.stats.terms[:, :spare], model.n_components) * data.n / sample.n
    start = model.warmed(model.started(term_counts, data), data)
    result = finish(begin(problem, start), settings)
    for _, nudged in model.nudges(result.state.params, result.state.stats, data) if result.converged else ():
        onward = finish(begin(problem, nudged), settings)
        result = replace(onward, history=np.r_[result.history, onward.history])
    return replace(result, n_starts=found.n_starts, n_best=found.n_best)


def _merged(counts: Array, k: int) -> Array:
    """Terms x k topics, by joining the pairs that lose least by it (Ward, on the roots of the shares)."""
    while counts.shape[1] > k:
        sizes = counts.sum(axis=0) + 1e-300
        roots = np.sqrt(counts / sizes)
        losses = (1 - roots.T @ roots) / (1 / sizes + 1 / sizes[:, None]) + np.diag(sizes + np.inf)
        kept, gone = np.unravel_index(losses.argmin(), losses.shape)
        counts[:, kept] += counts[:, gone]
        counts = np.delete(counts, gone, axis=1)
    return counts
