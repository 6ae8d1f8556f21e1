"""Every family's density, interval probabilities, imputations and support, against SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import evaluated
from scipy import integrate, stats
from scipy.special import logsumexp

import emkit as em
from emkit.families import Binomial, StudentT

WEIGHTS = [0.3, 0.7]
CONTINUOUS = {
    "gaussian": ({"means": [0, 5], "covariances": [1, 4]}, [stats.norm(0, 1), stats.norm(5, 2)]),
    "t": ({"means": [0, 5], "scale_matrices": [1, 4], "df": [3, 7]}, [stats.t(3), stats.t(7, 5, 2)]),
    "lognormal": (
        {"log_means": [0, 2], "log_covariances": [1, 0.25]},
        [stats.lognorm(1), stats.lognorm(0.5, scale=np.exp(2))],
    ),
    "exponential": ({"means": [1, 9]}, [stats.expon(), stats.expon(scale=9)]),
    "gamma": ({"shapes": [0.7, 9], "scales": [1, 2]}, [stats.gamma(0.7), stats.gamma(9, scale=2)]),
    "weibull": ({"shapes": [0.8, 3], "scales": [1, 6]}, [stats.weibull_min(0.8), stats.weibull_min(3, scale=6)]),
    "beta": ({"alphas": [2, 9], "betas": [8, 1.5]}, [stats.beta(2, 8), stats.beta(9, 1.5)]),
}
DISCRETE = {
    "poisson": ({"rates": [0.5, 30]}, [stats.poisson(0.5), stats.poisson(30)]),
    "negative_binomial": ({"means": [2, 30], "sizes": [2, 10]}, [stats.nbinom(2, 0.5), stats.nbinom(10, 0.25)]),
    "binomial": ({"probabilities": [0.1, 0.8]}, [stats.binom(12, 0.1), stats.binom(12, 0.8)]),
}
ALL = CONTINUOUS | DISCRETE


def example(name):
    params, laws = ALL[name]
    X = np.concatenate([law.rvs(30, random_state=0) for law in laws])[:, None].astype(float)
    family = {"t": StudentT("separate"), "binomial": Binomial(12)}.get(name, name)
    return evaluated(family, params | {"weights": WEIGHTS}, X), X, laws


def mixed(logs):
    return logsumexp(np.transpose(logs) + np.log(WEIGHTS), axis=-1)


@pytest.mark.parametrize("name", ALL)
def test_density_and_a_blank_row(name):
    model, X, laws = example(name)
    x = np.r_[X[:, 0], [end for law in laws for end in law.ppf([1e-12, 1 - 1e-12])]]
    expected = mixed([(law.logpdf if name in CONTINUOUS else law.logpmf)(x) for law in laws])
    assert_allclose(model.score_samples(x[:, None]), expected, rtol=1e-10)
    assert_allclose(model.score_samples(np.r_[x, np.nan][:, None]), np.r_[expected, 0], rtol=1e-10, atol=1e-14)
    assert model.log_likelihood_ == pytest.approx(expected[: len(X)].sum(), rel=1e-10)
    assert_allclose(model.predict_proba([[np.nan]]), [WEIGHTS], rtol=1e-13)
    assert_allclose(model.impute([[np.nan]]), np.dot(WEIGHTS, [law.mean() for law in laws]))


@pytest.mark.parametrize("name", CONTINUOUS)
def test_interval_probabilities(name):
    model, X, laws = example(name)
    x = np.sort(X[:, 0])
    assert_allclose(model.score_samples(em.Intervals(np.nan, x)), mixed([law.logcdf(x) for law in laws]), atol=1e-10)
    assert_allclose(model.score_samples(em.Intervals(x, np.inf)), mixed([law.logsf(x) for law in laws]), atol=1e-10)
    bins = mixed([np.log(np.maximum(np.diff(law.cdf(x)), 1e-300)) for law in laws])
    assert_allclose(model.score_samples(em.Intervals(x[:-1], x[1:])), bins, atol=1e-7)
    narrow = x + 1e-8 * np.abs(x)
    assert_allclose(model.score_samples(em.Intervals(x, narrow)), model.score_samples(x[:, None]) + np.log(narrow - x))


@pytest.mark.parametrize(
    ("name", "lower", "upper"),
    [
        *[("gaussian", 300, 301), ("gaussian", -200.1, -200), ("t", 1e60, 2e60), ("t", -2e110, -1e110)],
        *[("lognormal", 1e30, 2e30), ("lognormal", 1e-30, 2e-30), ("exponential", 1e4, 1e4 + 5)],
        *[("gamma", 5000, 5003), ("gamma", 1e-100, 2e-100), ("weibull", 1e4, 1e4 + 9), ("weibull", 1e-90, 2e-90)],
        *[("beta", 1e-120, 2e-120), ("beta", 1 - 2e-6, 1 - 1e-6), ("exponential", 1e-40, 2e-40)],
    ],
)
def test_intervals_far_out_in_the_tails(name, lower, upper):
    model, _, laws = example(name)

    def log_pdf(x):
        return mixed([law.logpdf(x) for law in laws])

    peak = max(log_pdf(lower), log_pdf(upper))
    area = integrate.quad(lambda u: np.exp(log_pdf(lower + u * (upper - lower)) - peak), 0, 1)[0] * (upper - lower)
    assert_allclose(model.score_samples(em.Intervals([lower], [upper])), peak + np.log(area), rtol=1e-10)
    assert lower < model.impute(em.Intervals([lower], [upper]))[0] < upper


@pytest.mark.parametrize("name", CONTINUOUS)
def test_imputed_intervals(name):
    model, X, laws = example(name)
    low, high = np.quantile(X, [0.25, 0.7])

    def cdf(x):
        return np.dot(WEIGHTS, [law.cdf(x) for law in laws])

    for lower, upper in [(laws[0].support()[0], low), (low, high), (high, laws[0].support()[1])]:
        mass = cdf(upper) - cdf(lower)
        mean = np.dot(WEIGHTS, [law.expect(lb=lower, ub=upper) for law in laws]) / mass
        assert_allclose(model.impute(em.Intervals([lower], [upper])), mean, rtol=1e-5)
        draws = model.impute(em.Intervals(np.full(300, lower), upper), draw=True, random_state=0)
        assert stats.kstest((cdf(draws) - cdf(lower)) / mass, "uniform").pvalue > 1e-3


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("lognormal", 0), ("exponential", -1), ("gamma", 0), ("weibull", -2), ("beta", 1), ("gaussian", np.inf)],
        *[("poisson", 1.5), ("poisson", -1), ("negative_binomial", 0.5), ("binomial", 13)],
    ],
)
def test_a_value_outside_the_support_is_named(name, value):
    model, X, _ = example(name)
    X[7] = value
    for call in (model.predict, model.impute, lambda X: em.Mixture(2, model.family).fit({"dose": X[:, 0]})):
        with pytest.raises(em.InputError, match=r"row 7, column (0|'dose')"):
            call(X)


def test_categories_with_gaps():
    table = np.array([[[0.2, 0.3, 0.5], [0.9, 0.1, 0]], [[0.6, 0.3, 0.1], [0.2, 0.8, 0]]])
    X = {"a": ["x", "y", "z", None, None], "b": [5, None, 9, 9, None]}
    model = evaluated("categorical", {"weights": WEIGHTS, "probabilities": table}, X)
    expected = [[0.2 * 0.9, 0.3, 0.5 * 0.1, 0.1, 1], [0.6 * 0.2, 0.3, 0.1 * 0.8, 0.8, 1]]
    assert_allclose(model.score_samples(X), mixed(np.log(expected)), atol=1e-14)
    assert_array_equal(model.impute(X)["a"], ["x", "y", "z", "x", "x"])


def test_multinomial_whose_gap_leaves_the_other_categories():
    p, X = np.array([[0.6, 0.3, 0.1], [0.1, 0.2, 0.7]]), np.array([[3, 0, 9], [700, 1, 0], [0, 0, 0]])
    model = evaluated("multinomial", {"weights": WEIGHTS, "probabilities": p}, X)
    assert_allclose(model.score_samples(X), mixed([stats.multinomial.logpmf(X, X.sum(1), q) for q in p]), atol=1e-9)
    assert_allclose(model.score_samples([[3, 2, np.nan]]), mixed(stats.binom.logpmf(3, 5, p[:, 0] / p[:, :2].sum(1))))
    with pytest.raises(em.InputError, match="row 0, column 2"):
        model.predict([[1, 1, -1]])


def test_binomial_with_trials_for_each_row():
    X = {"n": np.array([3, 40, 0, 1000]), "hits": np.array([3, 2, 0, 500])}
    model = evaluated(Binomial("n"), {"weights": WEIGHTS, "probabilities": [0.1, 0.8]}, X)
    expected = mixed([stats.binom.logpmf(X["hits"], X["n"], p) for p in (0.1, 0.8)])
    assert_allclose(model.score_samples(X), expected, atol=1e-9)
    assert model.impute({"n": [100], "hits": [None]})["hits"] == pytest.approx([59])
    assert np.isnan(model.impute({"n": [None], "hits": [None]}, draw=True)["hits"]).all()
    with pytest.raises(em.InputError, match="row 1, column 'hits'"):
        model.predict({"n": [3, 3], "hits": [3, 4]})


@pytest.mark.parametrize("name", ["poisson", "negative_binomial", "gamma", "lognormal"])
def test_zero_inflation(name):
    params, laws = ALL[name]
    x = np.array([0, 1, 2, 3, 5, 30.0])
    start = params | {"weights": WEIGHTS, "zero_probabilities": [0.2, 0.2]}
    model = evaluated(f"zero_inflated_{name}", start, x[:, None])
    inner = [law.pmf(x) if name in DISCRETE else np.r_[0, law.pdf(x[1:])] for law in laws]
    assert_allclose(model.score_samples(x[:, None]), np.log(0.2 * (x == 0) + 0.8 * np.dot(WEIGHTS, inner)))


def test_unlike_components_need_only_one_to_allow_a_value():
    x = np.array([-1, 0.5, 2, 7, 9])
    start = {"weights": WEIGHTS, "exponential.means": 2, "gaussian.means": 8, "covariances": 4}
    model = evaluated(["exponential", "gaussian"], start, x[:, None])
    laws = stats.expon(scale=2), stats.norm(8, 2)
    assert_allclose(model.score_samples(x[:, None]), mixed([law.logpdf(x) for law in laws]))
    assert_allclose(model.score_samples(em.Intervals(np.nan, x)), mixed([law.logcdf(x) for law in laws]))
