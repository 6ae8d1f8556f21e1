"""Plain EM steps of a Gaussian mixture, from one start, through each library's own fit."""

import tempfile
from pathlib import Path

import numpy as np
from harness import PEER_PYTHON, Table, best_time, duration, in_r, isolated, ratio, require_equal
from inputs import clusters, shape_label

N_STEPS = 10
IN_FLOAT32 = {"pomegranate": 1e-5, "gmmx": 1e-3}  # Tolerances for the peers that keep some or all sums so.
SHAPES = [
    (1_000_000, 1, 3, "full"),
    (1_000_000, 2, 8, "full"),
    (300_000, 5, 4, "full"),
    (200_000, 10, 10, "full"),
    (100_000, 17, 6, "full"),
    (50_000, 32, 16, "full"),
    (30_000, 70, 3, "full"),
    (20_000, 128, 8, "full"),
    (100_000, 40, 64, "diag"),
    (200_000, 10, 10, "tied"),
    (200_000, 10, 10, "spherical"),
    (272, 2, 2, "full"),
]


def estimator(library, means, structure, n_steps=N_STEPS):
    k, d = means.shape
    unit = {"full": np.tile(np.eye(d), (k, 1, 1)), "tied": np.eye(d), "diag": np.ones((k, d)), "spherical": np.ones(k)}
    start = {"weights_init": np.full(k, 1 / k), "means_init": means, "precisions_init": unit[structure]}
    if library == "emkit":
        from emkit import GaussianMixture

        start["accelerate"] = False
    else:
        from sklearn.mixture import GaussianMixture

        start["reg_covar"] = 0
    return GaussianMixture(k, covariance_type=structure, tol=0, max_iter=n_steps, **start)


def scikit_like(library, n, d, k, structure):
    X, means = clusters(n, d, k)
    seconds, model = best_time(lambda: estimator(library, means, structure).fit(X))
    return seconds, model.score(X)


def pomegranate(n, d, k, structure):
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    X, means = map(torch.from_numpy, clusters(n, d, k))
    unit = torch.eye(d).double() if structure == "full" else torch.ones(d).double()

    def fit():
        components = [Normal(mean.clone(), unit.clone(), covariance_type=structure) for mean in means]
        weights = torch.full((k,), 1 / k).double()
        return GeneralMixtureModel(components, weights, max_iter=N_STEPS, tol=-np.inf).fit(X)

    seconds, model = best_time(fit)
    return seconds, float(model.log_probability(X).mean())


def gmmx(n, d, k, structure):
    """In float32, which is all that it accepts."""
    import jax
    from gmmx import EMFitter, GaussianMixtureModelJax

    X, means = map(jax.numpy.asarray, clusters(n, d, k))
    unit = np.tile(np.eye(d), (k, 1, 1)) if structure == "full" else np.ones((k, d))
    unit, weights = jax.numpy.asarray(unit), jax.numpy.full(k, 1 / k)
    start = GaussianMixtureModelJax.from_squeezed(means, unit, weights, covariance_type=structure)
    fitter = EMFitter(max_iter=N_STEPS, tol=-1.0, reg_covar=0.0)
    seconds, result = best_time(lambda: jax.block_until_ready(fitter.fit(X, start)))
    return seconds, float(result.gmm.score(X))


MCLUST = """
size <- as.integer(a[3:6]); n <- size[1]; d <- size[2]; k <- size[3]; model <- a[2]
numbers <- readBin(a[1], "double", n * (d + k))
X <- matrix(numbers[1:(n * d)], n); z <- matrix(numbers[-(1:(n * d))], n)
control <- emControl(tol = 0, itmax = size[4]); repeats <- if (n < 1000) 200 else 1
seconds <- system.time(for (r in 1:repeats) fit <- me(drop(X), model, z, control = control, warn = FALSE))[[3]]
cat(format(c(seconds / repeats, fit$loglik / n), digits = 15))
"""


def mclust(n, d, k, structure):
    """It starts from responsibilities, so it is spared the first E-step."""
    X, means = clusters(n, d, k)
    joint = X @ means.T - (means**2).sum(axis=1) / 2
    posterior = np.exp(joint - np.logaddexp.reduce(joint, axis=1, keepdims=True))
    code = "V" if d == 1 else {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}[structure]
    with tempfile.TemporaryDirectory() as folder:
        np.c_[X, posterior].T.tofile(path := Path(folder, "numbers"))
        return in_r("mclust", MCLUST, path, code, n, d, k, N_STEPS)


def row(*case):
    ours, reached = isolated(scikit_like, "emkit", *case)
    others = case[3] in ("full", "diag")
    peers = {
        "scikit-learn": isolated(scikit_like, "scikit-learn", *case),
        "pomegranate": isolated(pomegranate, *case, python=PEER_PYTHON) if others else None,
        "gmmx": isolated(gmmx, *case, python=PEER_PYTHON) if others else None,
        "mclust": isolated(mclust, *case),
    }
    for name, result in peers.items():
        if result:
            require_equal(reached, result[1], name, IN_FLOAT32.get(name, 1e-8))
    return duration(ours / N_STEPS), *(ratio(result and result[0], ours) for result in peers.values())


HEADER = ["rows x d, k", "emkit", "scikit-learn", "pomegranate", "gmmx", "mclust"]
TABLES = [Table("steps", HEADER, SHAPES, row, shape_label)]
