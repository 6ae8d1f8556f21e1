"""A user's own model whose variances can run to zero: a random walk seen through noise."""

import math

import numpy as np

import emkit as em


class LocalLevel(em.Model):
    parameters = {"observation_variance": em.Positive(), "level_variance": em.Positive()}

    def __init__(self, first_mean=1000.0, first_variance=1e6):
        self.first_level = first_mean, first_variance

    def e_step(self, params, y):
        noise, drift = params["observation_variance"], params["level_variance"]
        level, variance, log_likelihood = self.filter(y, noise, drift)
        steps = np.empty(len(y) - 1)  # The expected square of each change in the level.
        for t in reversed(range(len(y) - 1)):
            gain = variance[t] / (variance[t] + drift)
            change = (1 - gain) * (level[t + 1] - level[t])
            steps[t] = change**2 + (1 - gain) ** 2 * variance[t + 1] + gain * drift
            level[t], variance[t] = level[t + 1] - change, gain**2 * variance[t + 1] + gain * drift
        return {"level": level, "errors": (y - level) ** 2 + variance, "steps": steps}, log_likelihood

    def filter(self, y, noise, drift):
        (mean, spread), filtered, log_likelihood = self.first_level, [], 0.0
        for value in y:
            surprise, total = value - mean, spread + noise
            log_likelihood -= (math.log(2 * math.pi * total) + surprise**2 / total) / 2
            mean, spread = mean + spread / total * surprise, spread * noise / total
            filtered.append((mean, spread))
            spread += drift
        return *np.transpose(filtered), log_likelihood

    def m_step(self, params, stats):
        return {"observation_variance": stats["errors"].mean(), "level_variance": stats["steps"].mean()}


def simulated(n=100, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(1000 + np.cumsum(rng.normal(0, 40, n)), 120)


START = {"observation_variance": 10_000, "level_variance": 10_000}
