"""Pseudo-residuals of every family, and forecasts of directions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import emkit as em
from emkit.families import Binomial

pytestmark = pytest.mark.filterwarnings("ignore::emkit.FitWarning")

N = 1500
RNG = np.random.default_rng(0)
STATES = np.cumsum(RNG.random(N) < 0.1) % 2
X = RNG.normal(size=N)
SIZE = np.exp(STATES + RNG.normal(0, 0.4, N))
COUNTS = RNG.poisson(2 * SIZE)
CASES = {
    "gaussian": ({}, {"a": SIZE, "b": X + SIZE}),
    "nested": ({"n_mix": 2}, {"a": SIZE}),
    "unlike": ({"family": ["gamma", "lognormal"]}, {"a": SIZE}),
    "mixed": (
        {
            "family": {
                "a": "t",
                "b": "zero_inflated_weibull",
                "c": "negative_binomial",
                "d": "von_mises",
                "e": Binomial(5),
                "f": "ordinal",
            }
        },
        {
            "a": SIZE,
            "b": SIZE * (X > -1),
            "c": COUNTS,
            "d": RNG.vonmises(3 * STATES, 2),
            "e": COUNTS % 6,
            "f": COUNTS.clip(0, 3),
        },
    ),
    "regression": ({"family": "poisson", "formula": "a ~ x"}, {"a": COUNTS, "x": X}),
}


@pytest.mark.parametrize("name", CASES)
def test_a_models_own_draws_have_independent_normal_residuals(name):
    settings, data = CASES[name]
    model = em.HMM(2, start=STATES, max_iter=3, **settings).fit(data)
    given = {"given": data} if "formula" in settings else {}
    drawn, _ = model.sample(N, random_state=1, **given)
    residuals = model.pseudo_residuals(drawn.assign(x=X) if given else drawn)
    assert stats.kstest(residuals, "norm").pvalue.min() > 0.002
    assert np.abs(np.mean(residuals[1:] * residuals[:-1], axis=0)).max() < 4 / np.sqrt(N)


def test_a_wrong_model_shows_in_the_plot():
    series = np.convolve(X, np.ones(5), "valid")[:, None]
    series[7] = np.nan
    model = em.HMM(1).fit(series)
    assert_allclose(model.pseudo_residuals(series), (series - np.nanmean(series)) / np.nanstd(series), atol=1e-6)
    autocorrelations = model.plot(kind="residuals")[0, 2].collections[0].get_segments()
    assert_allclose([own[1, 1] for own in autocorrelations[:5]], [0.8, 0.6, 0.4, 0.2, 0], atol=0.08)


def test_a_regression_forecasts_from_given_covariates():
    model = em.HMM(2, "poisson", formula="a ~ x", start=STATES, max_iter=3).fit(data := {"a": COUNTS, "x": X})
    forecast = model.forecast(data, given={"x": [0.0, 2.0]}, level=0.8)
    rates = np.exp(model.params_["coefficients"] @ [[1, 1], [0, 2]]).T
    assert_allclose(forecast.mean[:, 0], np.vecdot(forecast.states, rates))
    reached = [np.vecdot(forecast.states, stats.poisson.cdf(forecast.upper - less, rates)) >= 0.9 for less in (0, 1)]
    assert np.array_equal(reached, [[True, True], [False, False]])


def test_the_von_mises_is_scipys_and_its_forecast_goes_round():
    angles = np.random.default_rng(0).vonmises(3.1, 4, (N, 1))
    model = em.HMM(1, "von_mises").fit(angles % (2 * np.pi))
    kappa, mean, _ = stats.vonmises.fit(angles, fscale=1)
    assert_allclose([model.params_["mean_angles"][0, 0], model.params_["concentrations"][0, 0]], [mean, kappa])
    assert model.log_likelihood_ == pytest.approx(stats.vonmises.logpdf(angles, kappa, mean).sum())
    at_the_seam = stats.norm.ppf(stats.vonmises.cdf(np.pi, kappa, mean))
    assert_allclose(model.pseudo_residuals([[np.pi], [-np.pi]]), at_the_seam, atol=1e-6)
    forecast = model.forecast(angles, level=0.9)
    assert_allclose(np.ravel(forecast[1:]), stats.vonmises.ppf([0.5, 0.05, 0.95], kappa, mean), atol=0.02)


def test_directions_have_a_forecast():
    points = np.c_[4 * STATES - 2, np.ones(N), np.zeros(N)] + np.random.default_rng(0).normal(0, 0.5, (N, 3))
    model = em.HMM(2, "von_mises_fisher", start=STATES).fit(points)
    forecast = model.forecast(points, 80)
    assert_allclose(forecast.mean[-1], model.sample(40_000, random_state=0)[0].mean(axis=0), atol=0.03)
    assert np.all((forecast.lower < forecast.mean) & (forecast.mean < forecast.upper))
    with pytest.raises(em.InputError, match="no pseudo-residuals"):
        model.pseudo_residuals(points)
