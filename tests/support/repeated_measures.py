"""Data with random effects, and their likelihoods as the textbook writes them, with one large covariance matrix."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats

import emkit as em

PAIN = "pain ~ month + (1 + month | patient)"


@cache
def recovery():
    return pd.read_csv(Path(__file__).parents[2] / "examples" / "recovery.csv")


@cache
def growth(n_components=3, **settings):
    return em.MixedModel(n_components, PAIN, random_state=0, **settings).fit(recovery())


def unbalanced(seed=0, n_groups=12, n_rows=90, deviations=(1.0, 0.5, 0.7, 0.8)):
    """Groups g of unequal sizes, in random order. They are nested in s and crossed with h."""
    rng = np.random.default_rng(seed)
    g = rng.permutation(np.r_[np.arange(n_groups), rng.integers(n_groups, size=n_rows - n_groups)])
    h = rng.integers(7, size=n_rows)
    t, x = rng.uniform(0, 3, n_rows), rng.normal(size=n_rows)
    level, slope, of_h, of_s = rng.normal(size=(4, n_groups + 7)) * np.array(deviations)[:, None]
    eta = 0.2 + 0.3 * t + level[g] + slope[g] * (t - 1)
    y = eta + of_h[h] + of_s[g // 3] + rng.normal(size=n_rows)
    return pd.DataFrame({"y": y, "t": t, "x": x, "g": g, "h": h, "s": g // 3, "eta": eta})


def columns(frame, names):
    return np.column_stack([np.ones(len(frame)) if name == "Intercept" else frame[name] for name in names])


def covariance(frame, model, params, c=0):
    total = params["residual_variances"][c] * np.eye(len(frame))
    names = [name for name in model.columns_ if name.startswith("random_covariances")]
    for name, factor in zip(names, model.n_groups_, strict=False):
        groups = frame.groupby(factor.split(":")).ngroup().to_numpy()
        Z = columns(frame, model.columns_[name])
        total += Z @ params[name][c] @ Z.T * (groups[:, None] == groups)
    return total


def normal_log_likelihood(frame, model, params, c=0, response="y"):
    X = columns(frame, model.columns_["coefficients"])
    V = covariance(frame, model, params, c)
    value = stats.multivariate_normal.logpdf(frame[response], X @ params["coefficients"][c], V)
    if model.reml:
        value += (X.shape[1] * np.log(2 * np.pi) - np.linalg.slogdet(X.T @ np.linalg.solve(V, X))[1]) / 2
    return value


def on_a_grid(frame, model, params, c=0):
    """For one subject's counts: the effects on a fine, fixed grid, and the log of their joint probability with y."""
    values, axes = np.linalg.eigh(params["random_covariances"][c])
    line = np.linspace(-7, 7, 141)
    u = np.stack(np.meshgrid(*[line] * len(values)), axis=-1).reshape(-1, len(values))
    effects = u @ (axes * np.sqrt(values.clip(0))).T
    eta = columns(frame, model.columns_["coefficients"]) @ params["coefficients"][c]
    eta = eta + effects @ columns(frame, model.columns_["random_covariances"]).T
    y = frame.y.to_numpy()
    if model.family == "poisson":
        logs = stats.poisson.logpmf(y, np.exp(eta))
    elif model.family == "negative_binomial":
        size = 1 / params["dispersions"][c]
        logs = stats.nbinom.logpmf(y, size, size / (size + np.exp(eta)))
    else:
        logs = stats.binom.logpmf(y, frame.n.to_numpy(), special.expit(eta))
    return effects, logs.sum(axis=1) + (stats.norm.logpdf(u) + np.log(line[1] - line[0])).sum(axis=1)
