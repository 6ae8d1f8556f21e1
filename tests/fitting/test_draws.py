"""`impute(draw=True)` draws the parameters too, so copies vary by as much as the estimates are uncertain."""

import numpy as np
import pytest

import emkit as em


def holed(n=400):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 1)) + rng.normal(size=(n, 3))
    X[n // 10 :, 2] = np.nan
    return X


def spread_of_means(model, X, m=60):
    return np.std([model.impute(X, draw=True, random_state=seed)[:, 2].mean() for seed in range(m)], ddof=1)


@pytest.mark.parametrize(
    "model", [em.GaussianMixture(1), em.FactorAnalysis(1), em.HMM(1), em.BayesianGaussianMixture(1)], ids=type
)
def test_the_mean_of_a_copy_varies_by_its_standard_error(model):
    X = holed()
    error = em.GaussianMixture(1).fit(X).standard_errors()["means"][0, 2]
    assert spread_of_means(model.fit(X), X) == pytest.approx(error, rel=0.3)


def test_near_a_boundary_the_parameters_come_from_the_bootstrap():
    rng = np.random.default_rng(1)
    classes = rng.random((600, 1)) < 0.5
    X = 1.0 * (rng.random((600, 5)) < np.where(classes, [0.9, 0.9, 1, 0.9, 0.9], [0.1, 0.1, 0.4, 0.1, 0.1]))
    X[100:, 2] = np.nan
    model = em.Mixture(2, "bernoulli", random_state=0).fit(X)
    assert model.diagnose().verdict == "boundary"
    assert 0.025 < spread_of_means(model, X, 40) < 0.06


def test_without_the_data_the_draws_say_what_they_lack(tmp_path):
    X = holed()
    em.GaussianMixture(1).fit(X).save(tmp_path / "model.json")
    loaded = em.load(tmp_path / "model.json")
    with pytest.warns(em.FitWarning, match="leave out the uncertainty.*attach"):
        loaded.impute(X, draw=True)
    assert spread_of_means(loaded.attach(X), X) > 0.13
    assert spread_of_means(em.GaussianMixture.from_params(loaded.params_), X) < 0.08
