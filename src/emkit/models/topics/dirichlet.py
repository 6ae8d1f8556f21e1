"""The Dirichlet prior that best suits some expected log-probabilities."""

import numpy as np
from scipy.special import digamma, gammaln, zeta

from emkit.arrays import Array

WEAKEST = 1e-4
STRONGEST = 1e4


def from_logs(logs: Array) -> Array:
    """Within the limits, which an accelerating jump does not know of."""
    return np.clip(np.exp(np.minimum(logs, 100)), WEAKEST, STRONGEST)


def log_normaliser(prior: Array) -> float:
    return float(gammaln(prior.sum()) - gammaln(prior).sum())


def best_prior(prior: Array, mean_logs: Array, repeats: int = 1) -> Array:
    """By Newton's method from `prior`. Each entry stands for `repeats` alternatives, which then share it."""

    def height(at: Array) -> float:
        return float(gammaln(repeats * at.sum()) / repeats + at @ mean_logs - gammaln(at).sum())

    for _ in range(30 if len(prior) * repeats > 1 else 0):
        slope = digamma(repeats * prior.sum()) - digamma(prior) + mean_logs
        # The Hessian is diagonal but for a term in common (Sherman and Morrison).
        own = ((prior > WEAKEST) | (slope > 0)) * ((prior < STRONGEST) | (slope < 0)) / zeta(2, prior)
        step = own * (slope + own @ slope / (1 / (repeats * zeta(2, repeats * prior.sum())) - own.sum()))
        least = np.maximum(prior / 4, WEAKEST)
        trials = (np.clip(prior + step / 2**halvings, least, STRONGEST) for halvings in range(12))
        previous = prior
        prior = next((trial for trial in trials if height(trial) >= height(prior)), prior)
        if np.abs(prior / previous - 1).max() < 1e-6:
            break
    return prior
