"""The diffusion's bound and sampler, with a mixture's exact denoiser and with a trained one."""

import numpy as np
import pytest
from networks import COVARIANCES, MEANS, WEIGHTS, imputation_error, mixture, mixture_log_density
from numpy.testing import assert_allclose
from scipy import stats

import emkit as em
from emkit.models.neural.diffusion import denoised, lower_bounds

torch = pytest.importorskip("torch")

NEW = mixture(600, seed=1)


def exact_prediction(z, t):
    """Of v, from the score of the noisy mixture, by Tweedie's formula."""
    alpha = t.sigmoid().sqrt()
    sigma = (-t).sigmoid().sqrt()
    covariances = alpha[..., None, None] ** 2 * torch.tensor(COVARIANCES) + sigma[..., None, None] ** 2 * torch.eye(2)
    offsets = z[..., None, :] - alpha[..., None] * torch.tensor(MEANS)
    pulls = torch.linalg.solve(covariances, offsets)
    shares = (torch.tensor(WEIGHTS).log() - (covariances.logdet() + (offsets * pulls).sum(-1)) / 2).softmax(-1)
    return sigma * ((shares[..., None] * pulls).sum(-2) - z) / alpha


def diffusion(**settings):
    return em.Diffusion(**{"hidden": (48, 48), "tol": 0.03, "random_state": 0} | settings)


@pytest.fixture(scope="module")
def trained():
    return diffusion().fit(mixture(2000))


def test_the_exact_denoiser_gives_the_log_likelihood():
    bounds, errors = (own.numpy() for own in lower_bounds(exact_prediction, torch.tensor(NEW), 256))
    differences = bounds - mixture_log_density(NEW)
    error_of_mean = np.linalg.norm(errors) / len(NEW)
    assert abs(differences.mean()) < 3 * error_of_mean < 0.05
    assert np.linalg.norm(differences) / np.linalg.norm(errors) == pytest.approx(1, abs=0.15)


def test_the_exact_denoiser_draws_from_the_mixture():
    rng = np.random.default_rng(0)
    drawn = denoised(exact_prediction, lambda: torch.tensor(rng.normal(size=(1500, 2)))).numpy()
    for statistic in (mixture_log_density, lambda X: X[:, 0], lambda X: X[:, 1]):
        assert stats.ks_2samp(statistic(drawn), statistic(mixture(20_000))).pvalue > 0.01


def test_untrained_it_is_independent_gaussians():
    X = mixture(100)
    scores, errors = diffusion(max_iter=0).fit(X).score_samples(NEW, return_error=True)
    assert_allclose(scores, stats.norm.logpdf(NEW, X.mean(axis=0), X.std(axis=0)).sum(axis=1), atol=1e-5)
    assert not errors.any()


def assert_like_the_mixture(drawn):
    assert np.median(mixture_log_density(drawn)) == pytest.approx(np.median(mixture_log_density(NEW)), abs=0.3)
    assert_allclose(np.cov(drawn.T), np.cov(NEW.T), atol=0.12)


def test_trained_it_comes_near_to_the_truth(trained):
    assert -0.15 < trained.score(NEW) - mixture_log_density(NEW).mean() < 0.03
    assert_like_the_mixture(trained.sample(600, 0))


def test_a_row_with_a_gap_has_its_marginal_and_its_conditional(trained):
    holed = NEW * [1, np.nan]
    assert trained.score(holed) == pytest.approx(mixture_log_density(NEW, [0]).mean(), abs=0.15)
    truth = em.GaussianMixture.from_params({"weights": WEIGHTS, "means": MEANS, "covariances": COVARIANCES})
    assert imputation_error(trained, NEW, holed) < 1.15 * imputation_error(truth, NEW, holed)
    assert_like_the_mixture(trained.impute(holed, draw=True, random_state=0))


def test_rescaling_a_column_changes_only_the_jacobian():
    first, second = (diffusion(max_iter=2, tol=0).fit(mixture(200) * scales) for scales in ([1, 1], [1e9, 0.5]))
    assert_allclose(second.score_samples(NEW * [1e9, 0.5]), first.score_samples(NEW) - np.log(0.5e9), atol=1e-6)


def test_rounding_earns_nothing():
    """The density of a whole number is at most about its probability."""
    X = np.random.default_rng(0).choice(3, (400, 1), p=[0.2, 0.5, 0.3])
    model = diffusion(hidden=(24,), max_iter=8, tol=0).fit(X)
    assert_allclose(np.exp(model.score_samples([[0], [1], [2]], n_draws=1024)), [0.2, 0.5, 0.3], atol=0.08)
