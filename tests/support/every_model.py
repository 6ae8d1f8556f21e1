"""One small fit of each kind of model, on data that all the product's tests share."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import emkit as em

rng = np.random.default_rng(0)
CLASSES = np.tile(np.repeat([0, 1], 10), 6)
POINTS = pd.DataFrame(
    6 * CLASSES[:, None] + rng.normal(size=(120, 1)) + rng.normal(size=(120, 4)), columns=list("abcd")
)
COUNTS = pd.DataFrame(rng.poisson(np.array([[9, 7, 1, 1], [1, 1, 8, 6]])[CLASSES]), columns=list("abcd"))
LINES = pd.DataFrame({"a": POINTS.b, "b": 20 * CLASSES + (1 - 2 * CLASSES) * POINTS.b + rng.normal(size=120) / 2})
MIXED = POINTS[["a", "b"]].assign(n=COUNTS.a, kind=rng.choice(list("xyz"), 120), unit=np.arange(120) // 10, same=1.0)
VISITS = LINES.assign(b=LINES.b + np.repeat(np.tile([-1, -1, 0, 0, 1, 1], 2), 10), subject=np.arange(120) // 10)
WAVE = 3 * np.sin(np.arange(120) / 4)[:, None]
SERIES = pd.DataFrame(WAVE + np.random.default_rng(1).normal(size=(120, 4)), columns=list("abcd"))

PLAIN = {
    "GaussianMixture": ({"n_components": 2}, POINTS),
    "Mixture": ({"n_components": 2, "family": "poisson"}, COUNTS),
    "MixtureOfExperts": ({"n_components": 2, "formula": "b ~ a"}, LINES),
    "MixedModel": ({"n_components": 2, "formula": "b ~ a + (1 | subject)"}, VISITS),
    "HMM": ({"n_components": 2}, POINTS),
    "StateSpace": ({"n_components": 1}, SERIES),
    "StructuralSeries": ({}, SERIES[["a"]]),
    "DynamicFactors": ({"n_components": 1}, SERIES),
    "BayesianGaussianMixture": ({"n_components": 2}, POINTS),
    "FactorAnalysis": ({"n_components": 1}, POINTS),
    "TopicModel": ({"n_components": 2}, COUNTS),
    "KMeans": ({"n_components": 2}, POINTS),
    "VariationalAutoencoder": ({"n_components": 1, "hidden": (4,), "tol": 0, "max_iter": 2}, POINTS),
    "Diffusion": ({"hidden": (8,), "tol": 0, "max_iter": 5}, POINTS),
}
NETWORKS = ("VariationalAutoencoder", "Diffusion")


def made(kind, **settings):
    if kind in NETWORKS:
        pytest.importorskip("torch")
    return getattr(em, kind)(**PLAIN[kind][0] | {"random_state": 0} | settings)


@cache
def fitted(kind):
    return made(kind).fit(PLAIN[kind][1])


def outputs(model, X):
    """What tells one model of a kind from another."""
    return model.transform(X) if hasattr(model, "transform") else model.score_samples(X)
