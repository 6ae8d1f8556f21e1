"""Every public call of every model, small and large, and how a step grows with each dimension."""

import tempfile
import time
import tracemalloc
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from harness import Table, best_time, duration, isolated
from inputs import clusters

SIZES = (700, 300_000)
CALLS = ["fit", "predict", "predict_proba", "transform", "score", "sample", "impute", "standard_errors", "save", "load"]


def model_and_data(name, n, d=6, k=3, levels=4):
    import pandas as pd

    import emkit as em

    rng, X = np.random.default_rng(1), clusters(n, d, k, apart=7)[0]
    if name == "gaps":
        return em.GaussianMixture(k), np.where(rng.random(X.shape) < 0.1, np.nan, X)
    if name == "censored":
        return em.Mixture(k, "gamma"), em.Intervals(
            np.exp(X[:, :2] / 3).clip(max=4), np.where(X[:, :2] / 3 > np.log(4), np.inf, np.exp(X[:, :2] / 3))
        )
    if name in ("categorical", "bernoulli"):
        cuts = np.linspace(-4, 4, levels - 1) if name == "categorical" else [0]
        return em.Mixture(k, name), np.digitize(X, cuts).astype(float)
    if name in ("poisson", "negative_binomial", "zero_inflated_poisson"):
        return em.Mixture(k, name), rng.poisson(np.exp(1 + X / 3)) * (
            rng.random(X.shape) > 0.2 * name.startswith("zero")
        )
    if name in ("gamma", "weibull", "lognormal"):
        return em.Mixture(k, name), np.exp(X / 3)
    if name == "mixed":
        table = {
            "a": X[:, 0],
            "b": X[:, 1],
            "c": rng.poisson(np.exp(X[:, 2] / 3)),
            "d": np.where(X[:, 3] > 0, "up", "down"),
        }
        return em.Mixture(k, "auto"), pd.DataFrame(table)
    if name == "experts":
        table = pd.DataFrame(X).add_prefix("x").assign(y=np.abs(X[:, 0]) + X[:, 1] + rng.normal(0, 0.5, n))
        return em.MixtureOfExperts(2, "y ~ .", gate=True), table
    if name == "hmm":
        return em.HMM(k), X[np.argsort(np.arange(n) // 100 + X[:, 0] / 100)]
    if name == "topics":
        from scipy.sparse import csr_array

        topics = rng.dirichlet(np.full(100 * d, 0.05), k)
        return em.TopicModel(k), csr_array(rng.poisson(60 * rng.dirichlet(np.full(k, 0.2), n // 10) @ topics))
    return {
        "gaussian": em.GaussianMixture(k),
        "t": em.Mixture(k, "t"),
        "bayesian": em.BayesianGaussianMixture(k),
        "factors": em.FactorAnalysis(2),
        "analysers": em.GaussianMixture(k, covariance_type="factor", n_factors=1),
        "kmeans": em.KMeans(k),
    }[name], X


def calls(name, n):
    import emkit as em

    def once(call):
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    small, some = model_and_data(name, 700)
    small.set_params(random_state=0).fit(some).summary()  # Loads the code.
    model, X = model_and_data(name, n)
    times = {"fit": once(lambda: model.set_params(random_state=0).fit(X))}
    with suppress(em.InferenceError):  # Not every fit has them.
        times["standard_errors"] = once(model.standard_errors)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.json"
        arguments = {"sample": X if name == "experts" else n // (10 if name == "topics" else 1), "save": path}
        for call in CALLS[1:-1]:
            if call != "standard_errors" and hasattr(model, call):
                times[call] = best_time(lambda call=call: getattr(model, call)(arguments.get(call, X)), 0.05)[0]
        times["load"] = best_time(lambda: em.load(path), 0.05)[0]
    return times


def growth(name, dimension):
    """How five steps grow from one size to ten times that, in time and in the peak of what they allocate."""

    def measured(factor):
        sizes = {"n": 40_000, "d": 6, "k": 3, "levels": 4}
        model, X = model_and_data(name, **sizes | {dimension: sizes[dimension] * factor})
        model.set_params(random_state=0, n_init=1, max_iter=5, tol=0)
        seconds = best_time(lambda: model.fit(X), 0.2)[0]
        tracemalloc.start()
        model.fit(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return np.array([seconds, peak])

    small = measured(1)
    return (measured(10) / small).tolist()


MODELS = """gaussian gaps t poisson negative_binomial zero_inflated_poisson gamma weibull lognormal censored bernoulli
categorical mixed experts hmm bayesian factors analysers topics kmeans"""


def calls_row(name, n):
    times = isolated(calls, name, n)
    return [duration(times[call]) if call in times else "" for call in CALLS]


def growth_row(name):
    def cell(dimension):
        return "{:.1f}x, {:.1f}x".format(*isolated(growth, name, dimension))

    return cell("n"), cell("d"), cell("k"), cell("levels") if name == "categorical" else ""


GROWING = ["gaussian", "gaps", "poisson", "categorical", "hmm", "bayesian", "topics", "kmeans"]
TABLES = [
    *(
        Table(f"calls-{n}", ["model", *CALLS], [(name,) for name in MODELS.split()], partial(calls_row, n=n))
        for n in SIZES
    ),
    Table("growth", ["model", "rows", "columns", "k", "levels"], [(name,) for name in GROWING], growth_row),
]
