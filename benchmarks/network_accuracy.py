"""The autoencoder and the diffusion model against exact answers and simpler models. All of it is seeded."""

import numpy as np
from harness import Table, isolated
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.datasets import load_digits
lazy import torch

import emkit as em
lazy from emkit.models.neural.diffusion import lower_bounds

WEIGHTS = np.array([0.5, 0.3, 0.2])
MEANS = np.array([[0.0, 0.0], [1.5, 1.0], [-0.7, 1.8]])
COVARIANCES = np.array([[[1, 0.8], [0.8, 1]], [[0.3, 0], [0, 2]], [[0.2, -0.1], [-0.1, 0.1]]]) / 10


def sheet(n, seed=0):
    """Two uniform numbers, through ten sine waves, with noise."""
    shape = np.random.default_rng(100)
    rng = np.random.default_rng(seed)
    angles = rng.uniform(-1.7, 1.7, (n, 2)) @ shape.normal(size=(2, 10)) + shape.uniform(0, 2 * np.pi, 10)
    return np.sin(angles) + 0.1 * rng.normal(size=(n, 10))


def mixture(n, seed):
    """Rows, and their log-densities."""
    rng = np.random.default_rng(seed)
    which = rng.choice(3, n, p=WEIGHTS)
    X = MEANS[which] + np.matvec(np.linalg.cholesky(COVARIANCES)[which], rng.normal(size=(n, 2)))
    parts = [multivariate_normal(*own).logpdf(X) for own in zip(MEANS, COVARIANCES, strict=True)]
    return X, logsumexp(parts, axis=0, b=WEIGHTS[:, None])


def with_error(differences, errors):
    return f"{differences.mean():+.4f} ± {np.linalg.norm(errors) / len(errors):.4f}"


def linear(n, d, q):
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, q)) @ rng.normal(size=(q, d)) + rng.normal(size=(n, d)) * rng.uniform(0.3, 1.5, d)
    model = em.VariationalAutoencoder(q, hidden=(), random_state=0).fit(X)
    mean = model.inverse_transform(np.zeros((1, q)))[0]
    loadings = model.inverse_transform(np.eye(q)) - mean
    exact = multivariate_normal(mean, loadings.T @ loadings + np.diag(model.noise_variance_)).logpdf(X)
    scores, errors = model.score_samples(X, return_error=True)
    bound = model.lower_bound_ / n
    bound_error = model._figures["monte_carlo_error"] / n
    short = em.FactorAnalysis(q).fit(X).score(X) - bound
    return f"{short:.4f}", f"{bound - exact.mean():+.4f} ± {bound_error:.4f}", with_error(scores - exact, errors)


def exact_prediction(z, t):
    """Of v, from the score of the noisy mixture, by Tweedie's formula."""
    alpha, sigma = t.sigmoid().sqrt(), (-t).sigmoid().sqrt()
    covariances = alpha[..., None, None] ** 2 * torch.tensor(COVARIANCES) + sigma[..., None, None] ** 2 * torch.eye(2)
    offsets = z[..., None, :] - alpha[..., None] * torch.tensor(MEANS)
    pulls = torch.linalg.solve(covariances, offsets)
    shares = (torch.tensor(WEIGHTS).log() - (covariances.logdet() + (offsets * pulls).sum(-1)) / 2).softmax(-1)
    return sigma * ((shares[..., None] * pulls).sum(-2) - z) / alpha


def denoiser(kind):
    torch.set_num_threads(1)
    X, truth = mixture(10_000, seed=1)
    if kind == "The mixture's exact one":
        parts = [lower_bounds(exact_prediction, batch, 512) for batch in torch.tensor(X).split(100)]
        bounds, errors = (torch.cat(own).numpy() for own in zip(*parts, strict=True))
    else:
        model = em.Diffusion(random_state=0).fit(mixture(20_000, seed=0)[0])
        bounds, errors = model.score_samples(X, n_draws=512, return_error=True)
    return [with_error(bounds - truth, errors)]


def held_out(name, q):
    torch.set_num_threads(1)
    X = sheet(6000) if name == "Sheet" else np.random.default_rng(0).permutation(load_digits().data)
    train, test = np.split(X, [len(X) * 4 // 5])
    model = em.VariationalAutoencoder(q, random_state=0).fit(train)
    return f"{model.score(test):.2f}", f"{em.FactorAnalysis(q).fit(train).score(test):.2f}", f"{model.kl_gap_:.2f}"


def imputed(kind):
    torch.set_num_threads(1)
    X = sheet(5000)
    holed = np.where(np.random.default_rng(1).random(X.shape) < 0.2, np.nan, X)
    ours, gaussian = (
        np.sqrt(np.mean((model.fit(holed).impute(holed) - X)[np.isnan(holed)] ** 2))
        for model in (getattr(em, kind)(random_state=0), em.GaussianMixture(1))
    )
    return f"{ours:.3f}", f"{gaussian:.3f}", f"{ours / gaussian:.2f}"


def rescaled(kind):
    torch.set_num_threads(1)
    X = sheet(600)
    scales = np.geomspace(1e-6, 1e9, 10)
    first, second = (getattr(em, kind)(random_state=0).fit(own).score_samples(own) for own in (X, X * scales))
    return [f"{np.abs(second - first + np.log(scales).sum()).max():.0e}"]


def table(name, header, cases, measure):
    n_cells = len(header) - len(cases[0])
    return Table(name, header, cases, lambda *case: isolated(measure, *case) or ["-"] * n_cells)


BOTH = [("VariationalAutoencoder",), ("Diffusion",)]
TABLES = [
    table(
        "linear-autoencoder",
        ["rows", "columns", "factors", "bound, short of the maximum", "bound less exact", "score less exact"],
        [(300, 10, 3), (2000, 8, 2), (5000, 20, 5)],
        linear,
    ),
    table(
        "diffusion-bound",
        ["denoiser", "bound less the truth"],
        [("The mixture's exact one",), ("Trained on 20,000 rows",)],
        denoiser,
    ),
    table(
        "autoencoder-held-out",
        ["data", "dimensions", "autoencoder", "factor analysis", "KL gap"],
        [("Sheet", 2), ("Digits", 2), ("Digits", 10)],
        held_out,
    ),
    table("network-imputation", ["model", "its error", "one Gaussian's", "ratio"], BOTH, imputed),
    table("network-units", ["model", "largest change in a score, beyond the Jacobian"], BOTH, rescaled),
]
