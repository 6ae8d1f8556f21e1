"""The filter: the states given the rows so far. It can go on from where it stopped."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows
from emkit.models.state_space.first_state import Constant, clear_factor
from emkit.models.state_space.recursions.passes import Passes, Series
from emkit.models.state_space.recursions.readout import Moments, Readout, depend_on
from emkit.models.state_space.system import System

_MOST_CELLS = 1 << 22


class Belief(NamedTuple):
    """The distribution of the next state, given the rows so far and the diffuse states' constant."""

    mean: Array
    covariance: Array
    responses: Array
    """How the mean changes with each entry of the constant. There are none once the rows have determined it."""
    score: Array
    information: Array
    """Of the constant, at zero."""

    @classmethod
    def at_first(cls, system: System, diffuse: Array) -> Belief:
        k = len(diffuse)
        responses = np.eye(system.n_states)[diffuse]
        return cls(system.first_mean, system.first_covariance, responses, np.zeros(k), np.zeros((k, k)))

    @classmethod
    def proper(cls, mean: Array, covariance: Array) -> Belief:
        return cls(mean, covariance, np.empty((0, len(mean))), np.empty(0), np.empty((0, 0)))


class Filtered(NamedTuple):
    means: Array
    variances: Array
    """Both as in `Moments`."""
    log_densities: Array
    """Of each row given those before it. They add up to the log-likelihood."""
    spent: Array
    """Whether a row went to determine diffuse states. Its log-density is then not that of a distribution."""
    blurred: Array
    """Whether rounding lost what a spent row determines. The spent rows then have a log-density only in sum."""


def filtered(system: System, diffuse: Array, rows: Rows, readout: Readout) -> Filtered:
    """Each sequence from its first state."""
    belief = Belief.at_first(system, diffuse)
    if not len(diffuse):
        return _proper(system, belief, rows, readout)[0]
    sequences = (rows[start:end] for start, end in pairwise(Series.of(rows).bounds))
    parts = [advanced(system, belief, own, readout)[0] for own in sequences]
    for part in parts:
        if part.blurred.any():
            part.log_densities[part.spent] = part.log_densities[part.spent].mean()
    return _joined(parts)


def advanced(system: System, belief: Belief, rows: Rows, readout: Readout) -> tuple[Filtered, Belief]:
    """Through the next rows of one sequence."""
    parts = []
    done = 0
    while done < len(rows) and (k := len(belief.score)):
        size = min(max(done, 4 * k + 16), 1 + _MOST_CELLS // (k * sum(system.loadings.shape)))
        part, belief = _augmented(system, belief, rows[done : done + size], readout)
        parts.append(part)
        done += size
    if done < len(rows):
        part, belief = _proper(system, belief, rows[done:], readout)
        parts.append(part)
    return _joined(parts), belief


def _joined(parts: Sequence[Filtered]) -> Filtered:
    return parts[0] if len(parts) == 1 else Filtered(*map(np.concatenate, zip(*parts, strict=True)))


def _proper(system: System, belief: Belief, rows: Rows, readout: Readout) -> tuple[Filtered, Belief]:
    series = Series.of(rows)
    passes = Passes(system._replace(first_covariance=belief.covariance), series)
    _, states, ahead = passes.filter_means(np.tile(belief.mean, (1, len(series.weights), 1)))
    moments = readout.moments(states[0], passes.filtered_covariances, passes.slots, (), ())
    found = Filtered(*moments, passes.log_densities, *np.zeros((2, len(rows)), bool))
    return found, Belief.proper(ahead[0, -1], passes.next_covariance)


def _augmented(system: System, belief: Belief, rows: Rows, readout: Readout) -> tuple[Filtered, Belief]:
    """The constant is estimated by least squares after each row."""
    passes = Passes(system._replace(first_covariance=belief.covariance), Series.of(rows))
    errors, states, ahead = passes.filter_means(np.vstack([belief.mean, belief.responses])[:, None])
    slopes = errors[1:].swapaxes(0, 1)
    weighted = slopes * passes.precisions[passes.slots][:, None, :]
    scores = np.cumsum([belief.score, *-np.matvec(weighted, errors[0])], axis=0)
    information = np.cumsum([belief.information, *weighted @ slopes.mT], axis=0)
    constant = Constant.given(information)
    peaks = constant.peak(scores)

    responses = states[1:].swapaxes(0, 1)
    moments: Moments = readout.moments(
        states[0] + np.vecmat(peaks[1:], responses),
        passes.filtered_covariances,
        passes.slots,
        (constant.root[1:] @ responses).swapaxes(0, 1),
        (constant.undetermined[1:] @ responses).swapaxes(0, 1),
    )
    log_densities = passes.log_densities + np.diff(np.vecdot(peaks, scores) / 2 + constant.log_volume)
    was_open = depend_on(constant.undetermined[:-1], weighted.mT).any(axis=(1, 2))
    determines = np.diff(constant.root.any(axis=-1).sum(axis=-1)) != 0
    found = Filtered(*moments, log_densities, was_open | determines, was_open & ~determines)

    mean = ahead[0, 0]
    responses = ahead[1:, 0]
    if clear_factor(information[-1]) is None:
        return found, Belief(mean, passes.next_covariance, responses, scores[-1], information[-1])
    deviations = constant.root[-1] @ responses
    return found, Belief.proper(mean + peaks[-1] @ responses, passes.next_covariance + deviations.T @ deviations)
