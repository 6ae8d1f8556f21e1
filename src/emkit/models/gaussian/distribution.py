"""A Gaussian mixture as a distribution: its marginals and conditionals, and in one dimension its quantiles."""

import numpy as np
lazy from scipy.special import ndtr, ndtri

from emkit.arrays import Array, Params


def marginal(params: Params, columns: Array) -> Params:
    covariances = params["covariances"][:, columns][:, :, columns]
    return {"weights": params["weights"], "means": params["means"][:, columns], "covariances": covariances}


def conditional(params: Params, given: Array, values: Array, rest: Array) -> Params:
    """The mixture of the `rest` of the columns. Each component is regressed, and reweighted by Bayes' rule."""
    known = marginal(params, given)
    wanted = marginal(params, rest)
    cross = params["covariances"][:, given][:, :, rest]
    deviations = (values - known["means"])[:, :, None]
    slopes = np.linalg.solve(known["covariances"], cross).mT
    distances = (deviations.mT @ np.linalg.solve(known["covariances"], deviations))[:, 0, 0]
    log_volumes = np.linalg.slogdet(known["covariances"])[1]
    log_odds = np.log(np.maximum(params["weights"], 1e-300)) - (distances + log_volumes) / 2
    covariances = wanted["covariances"] - slopes @ cross
    return {
        "weights": np.exp(log_odds - np.logaddexp.reduce(log_odds)),
        "means": wanted["means"] + (slopes @ deviations)[:, :, 0],
        "covariances": (covariances + covariances.mT) / 2,
    }


def _univariate(params: Params) -> tuple[Array, Array, Array]:
    return params["weights"], params["means"].ravel(), np.sqrt(params["covariances"].ravel())


def cdf(params: Params, x: Array) -> Array:
    weights, means, sds = _univariate(params)
    return np.asarray(np.sum(ndtr((x[..., None] - means) / sds) * weights, axis=-1))


def quantile(params: Params, probabilities: Array) -> Array:
    """By bisection, between the least and the greatest of the components' own quantiles."""
    _, means, sds = _univariate(params)
    mirrored = params | {"means": -params["means"]}
    upper = probabilities > 0.5  # The upper tail keeps its digits.
    own = means + sds * ndtri(probabilities)[..., None]
    low = own.min(axis=-1)
    high = own.max(axis=-1)
    for _ in range(90):
        middle = (low + high) / 2
        short = np.where(upper, cdf(mirrored, -middle) > 1 - probabilities, cdf(params, middle) < probabilities)
        low = np.where(short, middle, low)
        high = np.where(short, high, middle)
    return (low + high) / 2
