"""The lower bound that EM climbs, for any responsibilities of a mixture."""

from typing import NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.models.mixture.model import Mixture


class Bound(NamedTuple):
    """log_likelihood = lower_bound + divergence, and lower_bound = expected_complete + entropy."""

    log_likelihood: float
    lower_bound: float
    divergence: float
    """KL from the responsibilities to the posterior. The E-step makes it zero."""
    expected_complete: float
    entropy: float


class StepGain(NamedTuple):
    """What one EM step adds to the log-likelihood: total = in_q + divergence."""

    total: float
    in_q: float
    """By the M-step, which raises the bound."""
    divergence: float
    """By the next E-step, which closes the gap between the old posterior and the new."""


def bound(model: Mixture, params: Params, data: Rows, responsibilities: Array) -> Bound:
    joint = model.log_joint(params, data)
    weights = data.weight_of_each
    marginal = np.logaddexp.reduce(joint, axis=1)
    log_responsibilities = np.log(np.where(responsibilities > 0, responsibilities, 1))

    def expected(values: Array) -> float:
        return float(weights @ (responsibilities * np.where(responsibilities > 0, values, 0)).sum(axis=1))

    complete = expected(joint)
    entropy = -expected(log_responsibilities)
    divergence = expected(log_responsibilities - joint + marginal[:, None])
    return Bound(float(weights @ marginal), complete + entropy, divergence, complete, entropy)


def step_gain(model: Mixture, params: Params, data: Rows) -> StepGain:
    responsibilities = model.posterior(params, data)
    updated = model.m_step(params, model.e_step(params, data)[0])
    before, after = (bound(model, at, data, responsibilities) for at in (params, updated))
    total = after.log_likelihood - before.log_likelihood
    return StepGain(total, after.lower_bound - before.lower_bound, after.divergence)
