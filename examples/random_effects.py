"""A random intercept and slope for each subject, by maximum likelihood (Laird and Ware, 1982).

A subject's reaction times are X b + noise, and the hidden b is normal around the coefficients.

Usage: python random_effects.py [CSV with reaction, days and subject]. Without a file, the data are simulated.
"""

import sys

import numpy as np
import pandas as pd

import emkit as em


class RandomEffects(em.Model):
    """The data are a list with a pair (X, y) for each subject."""

    parameters = {
        "coefficients": em.Real(),
        "random_covariance": em.PositiveDefinite(),
        "residual_variance": em.Positive(),
    }

    def e_step(self, params, subjects):
        beta, G, variance = params["coefficients"], params["random_covariance"], params["residual_variance"]
        effects, spread, squares, log_likelihood = [], 0, 0, 0
        for X, y in subjects:
            marginal, residual = X @ G @ X.T + variance * np.eye(len(y)), y - X @ beta
            precision = np.linalg.inv(marginal)
            gain = G @ X.T @ precision
            mean, covariance = beta + gain @ residual, G - gain @ X @ G
            effects.append(mean)
            spread += covariance
            squares += np.sum((y - X @ mean) ** 2) + np.trace(X @ covariance @ X.T)
            log_likelihood -= np.linalg.slogdet(2 * np.pi * marginal)[1] / 2
            log_likelihood -= residual @ precision @ residual / 2
        return (np.array(effects), spread, squares / sum(len(y) for _, y in subjects)), log_likelihood

    def m_step(self, params, stats):
        effects, spread, mean_square = stats
        centred = effects - effects.mean(axis=0)
        return {
            "coefficients": effects.mean(axis=0),
            "random_covariance": (centred.T @ centred + spread) / len(effects),
            "residual_variance": mean_square,
        }

    def resample(self, subjects, rng):
        return [subjects[i] for i in rng.integers(len(subjects), size=len(subjects))]


def simulated(n_subjects=20, seed=0):
    rng, X = np.random.default_rng(seed), np.vander(np.arange(10.0), 2, increasing=True)
    return [(X, rng.normal(X @ rng.normal([250, 10], [25, 6]), 25)) for _ in range(n_subjects)]


def from_frame(frame):
    return [
        (np.vander(rows["days"].to_numpy(float), 2, increasing=True), rows["reaction"].to_numpy())
        for _, rows in frame.groupby("subject")
    ]


START = {"coefficients": [200, 0], "random_covariance": 100 * np.eye(2), "residual_variance": 100}

if __name__ == "__main__":
    subjects = from_frame(pd.read_csv(sys.argv[1])) if sys.argv[1:] else simulated()
    print(em.fit(RandomEffects(), subjects, START).summary())
