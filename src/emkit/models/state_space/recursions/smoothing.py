"""The smoother: the states given all the data, and the E-step.

The E-step smooths the disturbances (Koopman, 1993), and so gives the score itself. The usual sums of the states'
moments give it only by a difference that vanishes with the variances.
"""

from typing import NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.models.state_space.first_state import Constant, FirstState
from emkit.models.state_space.recursions.passes import Passes, Series, Totals
from emkit.models.state_space.recursions.readout import Moments, Readout
from emkit.models.state_space.system import System

_ROUNDING = 1e-5  # Of an open direction. It is more than in the filter, as it has been through the whole series twice.


class Sums(NamedTuple):
    score: System
    D: Array
    """For each series, the precisions of its cells given all others."""
    N: Array
    """The same for the disturbances of the states."""
    first_N: Array
    moments: Array
    """Of the regressors (x, 1, w): over each series' cells, and last over the transitions."""
    counts: Array
    """As in `Series`."""


class _FirstMeans(NamedTuple):
    runs: Array
    """Runs x sequences x states: the means, and then independent deviations of the diffuse states' constant."""
    undetermined: Array
    """Directions x sequences x diffuse states."""
    log_volumes: Array | float


def _first_means(system: System, diffuse: Array, passes: Passes, first_N: Array) -> _FirstMeans:
    runs = np.zeros((1 + len(diffuse), len(first_N), system.n_states))
    runs[0] = system.first_mean
    if not len(diffuse):
        return _FirstMeans(runs, runs[1:, :, :0], 0.0)
    at = diffuse if len(diffuse) < system.n_states else slice(None)
    score = passes.smooth_means(runs[:1], Totals.zeros(system))[0][0]
    constant = Constant.given(first_N[:, at][..., at])
    runs[0][:, at] = constant.peak(score[:, at])
    runs[1:, :, at] = constant.root.swapaxes(0, 1)
    return _FirstMeans(runs, constant.undetermined.swapaxes(0, 1), constant.log_volume)


def expected_sums(system: System, first: FirstState, series: Series, with_states: bool) -> tuple[Sums, Array]:
    """With the log-likelihood of each sequence. Without states, only variances, intercepts and slopes have a score."""
    p, size = system.observation.shape
    m = system.n_states
    passes = Passes(system, series, with_states)
    totals = Totals.zeros(system)
    runs, _, log_volumes = _first_means(system, first.diffuse, passes, passes.smooth_covariances(totals))
    passes.smooth_means(runs, totals)
    log_likelihoods = np.add.reduceat(passes.log_densities, series.bounds[:-1]) + log_volumes
    of_states = totals.of_states[..., :m]
    scores = totals.scores[:, :size]
    score = System(scores[:p], totals.of_noise[0], scores[p:-1], of_states[0], scores[-1, :m], of_states[2])
    first.pass_on(system, score)
    moments = totals.moments[-1, :, :size] - totals.moments[:-1, :, :size]
    return Sums(score, totals.of_noise[1], of_states[1], of_states[3], moments, series.counts), log_likelihoods


def profiled(system: System, diffuse: Array, series: Series) -> tuple[Array, Array]:
    """Each sequence's log-likelihood at its best constant, and how many directions of that it determines."""
    passes = Passes(system, series, with_states=False)
    totals = Totals.zeros(system)
    runs = _first_means(system, diffuse, passes, passes.smooth_covariances(totals)).runs
    passes.smooth_means(runs[:1], totals)
    return np.add.reduceat(passes.log_densities, series.bounds[:-1]), runs[1:].any(axis=-1).sum(axis=0)


def are_undetermined(system: System, diffuse: Array, series: Series) -> Array:
    """For each sequence, whether it says nothing of some combination of the diffuse states."""
    first_N = Passes(system, series, with_states=False).smooth_covariances(Totals.zeros(system))
    return np.any(Constant.given(first_N[:, diffuse[:, None], diffuse]).undetermined, axis=(1, 2))


def smoothed_means(system: System, first: FirstState, series: Series) -> Array:
    passes = Passes(system, series)
    totals = Totals.zeros(system)
    runs = _first_means(system, first.diffuse, passes, passes.smooth_covariances(totals)).runs
    return passes.smooth_means(runs[:1], totals)[1]


def smoothed(system: System, first: FirstState, series: Series, readout: Readout) -> Moments:
    passes = Passes(system, series)
    totals = Totals.zeros(system)
    first_N, covariances, slots = passes.smoothed_covariances(totals)
    runs, undetermined, _ = _first_means(system, first.diffuse, passes, first_N)

    def response(run: Array) -> Array:
        return passes.smooth_means(run[None], totals, has_values=False)[1]

    means = passes.smooth_means(runs[:1], totals)[1]
    directions = filter(np.any, undetermined @ np.eye(system.n_states)[first.diffuse])
    return readout.moments(means, covariances, slots, map(response, runs[1:]), map(response, directions), _ROUNDING)
