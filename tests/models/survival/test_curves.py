"""`cdf`, `survival` and `quantile` of mixtures of one column, against SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import emkit as em

LEVELS = np.array([1e-9, 0.05, 0.5, 0.9, 0.999])
LAWS = {
    "gaussian": (stats.norm(1e6, 2), lambda p: stats.norm(p["means"], np.sqrt(p["covariances"][:, 0]))),
    "t": (stats.t(4), lambda p: stats.t(p["df"][:, None], p["means"], np.sqrt(p["scale_matrices"][:, 0]))),
    "lognormal": (stats.lognorm(1), None),
    "exponential": (stats.expon(scale=1e-7), None),
    "weibull": (stats.weibull_min(2), lambda p: stats.weibull_min(p["shapes"], scale=p["scales"])),
    "gamma": (stats.gamma(3), lambda p: stats.gamma(p["shapes"], scale=p["scales"])),
    "beta": (stats.beta(2, 3), None),
    "poisson": (stats.poisson(70), lambda p: stats.poisson(p["rates"])),
    "negative_binomial": (stats.nbinom(3, 0.2), None),
}


def fit(family, n=4000, k=1):
    X = LAWS[family][0].rvs((n, 1), random_state=0)
    return em.Mixture(k, family, random_state=0).fit(X)


@pytest.mark.parametrize("family", LAWS)
def test_every_family(family):
    truth, exact = LAWS[family]
    model = fit(family)
    x = truth.ppf(LEVELS[1:4])
    below = model.cdf(x, level=0.9999)
    assert ((below.lower < truth.cdf(x)) & (truth.cdf(x) < below.upper)).all()
    assert_allclose(np.array(model.survival(x, level=0.9999))[[0, 2, 1]], 1 - np.array(below), rtol=1e-6)
    found = model.quantile(LEVELS[1:4], level=0.9999)
    assert ((found.lower <= x) & (x <= found.upper) & (found.upper - found.lower < np.ptp(x))).all()
    assert_allclose(model.cdf([-np.inf, np.inf]), [0, 1], atol=1e-11)
    if exact:
        law = exact(model.params_)
        assert_allclose(below.value, law.cdf(x)[0], rtol=1e-8)
        assert_allclose(model.quantile(LEVELS), law.ppf(LEVELS)[0], rtol=1e-7)


def test_a_far_tail_keeps_its_digits():
    model = fit("weibull")
    assert model.survival(20) == pytest.approx(LAWS["weibull"][1](model.params_).sf(20).item(), rel=1e-9, abs=0)
    assert model.cdf(-1) == 0


def test_the_interval_for_an_exponential_is_that_of_its_rate():
    X = np.random.default_rng(0).exponential(3, (500, 1))
    model = em.Mixture(1, "exponential").fit(X)
    hazard = 2 / X.mean()
    error = hazard / -np.expm1(-hazard) / np.sqrt(500)
    expected = special.expit(special.logit(np.exp(-hazard)) + np.array([0, -1, 1]) * stats.norm.ppf(0.975) * error)
    assert_allclose(model.survival(2, level=0.95), expected, rtol=1e-5)
    medians = np.log(2) * X.mean() * np.exp(np.array([0, -1, 1]) * 1.96 / np.sqrt(500))
    assert_allclose(model.quantile(0.5, level=0.95), medians, rtol=3e-3)
    assert_allclose(model.survival(2, level=0.95, method="profile"), expected, rtol=3e-3)


def test_gaussian_mixtures_with_and_without_noise(faithful):
    model = em.GaussianMixture(2, random_state=0).fit(faithful[["waiting"]])
    assert_allclose(model.cdf([50, 70], level=0.95).value, model.cdf([50, 70]))
    assert_allclose(model.quantile(LEVELS, level=0.95).value, model.quantile(LEVELS))
    assert model.survival(70) == pytest.approx(1 - model.cdf(70))
    X = np.r_[stats.norm.rvs(size=300, random_state=0), np.linspace(-20, 20, 60)][:, None]
    noisy = em.GaussianMixture(1, noise=True, random_state=0).fit(X)
    assert noisy.cdf(-10) == pytest.approx(noisy.params_["noise_weight"] / 4, rel=0.02)


def test_levels_zeros_trials_gates_groups_and_truncation():
    rng = np.random.default_rng(0)
    ratings = em.Mixture(1, "categorical").fit(np.repeat([2, 10, 5], [20, 30, 50])[:, None])
    assert_allclose(ratings.cdf([1, 2, 7, 10]), [0, 0.2, 0.7, 1], atol=1e-9)
    assert_array_equal(ratings.quantile([0.1, 0.5, 0.9]), [2, 5, 10])
    counts = rng.poisson(4, (500, 1)) * (rng.random((500, 1)) < 0.7)
    assert em.Mixture(1, "zero_inflated_poisson").fit(counts).cdf(0) == pytest.approx(np.mean(counts == 0), rel=1e-5)
    hits = {"n": (n := rng.integers(5, 20, 200)), "hits": rng.binomial(n, 0.3)}
    binomial = em.Mixture(1, {"hits": em.families.Binomial("n")}).fit(hits)
    expected = stats.binom([[4], [30]], hits["hits"].sum() / n.sum()).cdf([2, 9])
    assert_allclose(binomial.cdf([2, 9], given={"n": [4, 30]}), expected)
    g = np.repeat(np.arange(100), 4)
    z = rng.normal(size=100)[g]
    data = {"g": g, "z": z, "y": rng.normal(size=400) + 9 * (z + rng.logistic(size=100)[g] > 0)}
    gated = em.MixtureOfExperts(2, "y ~ 1", gate="~ z", random_state=0).fit(data, groups="g")
    new = {"z": [-1.0, 2.0]}
    assert_allclose(gated.quantile([0.1, 0.6], given=new), gated.predict_quantiles(new, [0.1, 0.6]), rtol=1e-8)
    X = rng.normal(size=(900, 1))
    truncated = em.Mixture(1, truncation=(-1, None)).fit(X[X[:, 0] > -1])
    assert truncated.cdf(0.2) == pytest.approx(LAWS["gaussian"][1](truncated.params_).cdf(0.2).item())


def test_a_plot_of_censored_times():
    times = em.Intervals.right_censored([6, 7, 9, 10, 13, 17], events=[1, 1, 0, 1, 1, 0])
    steps = em.Mixture(1, "weibull").fit(times).plot(kind="survival").lines[0]
    assert_allclose(steps.get_ydata(), [1, 5 / 6, 4 / 6, 4 / 6, 4 / 9, 2 / 9, 2 / 9])
    binned = em.Mixture(1, "weibull").fit(em.Intervals([0, 1, 2, 1.5], [1, 2, 4, 3]))
    with pytest.raises(em.InputError, match="other intervals"):
        binned.plot(kind="survival")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit("gamma", 50).cdf(np.nan), "numbers"),
        (lambda: fit("gamma", 50).quantile(1), "between 0 and 1"),
        (lambda: fit("gamma", 50).cdf(1, level=95), "level"),
        (lambda: fit("gamma", 50).cdf(1, given={"x": [1]}), "has none"),
        (lambda: em.Mixture(1, "categorical").fit({"a": list("abcab")}).cdf(1), "no order"),
        (lambda: em.Mixture(1, "poisson").fit(np.eye(3)).survival(1), "one column"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(em.InputError, match=message):
        call()
