import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import blobs, quick
from scipy.integrate import trapezoid
from scipy.stats import norm

import emkit as em

WEIGHTS, MEANS, SDS = np.array([0.3, 0.7]), np.array([-1.0, 4.0]), np.array([0.5, 2.0])
KNOWN = em.GaussianMixture.from_params({"weights": WEIGHTS, "means": MEANS, "covariances": SDS**2})


@pytest.mark.parametrize("structure", ["full", "tied", "diag", "spherical", "VEV"])
def test_marginal_times_conditional_is_the_joint(structure):
    X = blobs(300, 4, 2)[0]
    model = em.GaussianMixture(2, covariance_type=structure, random_state=0).fit(X)
    for row in X[:5]:
        given_part = model.marginal([3, 0]).score([row[[3, 0]]])
        rest = model.conditional({3: row[3], 0: row[0]}).score([row[1:3]])
        assert given_part + rest == pytest.approx(model.score([row]))


def test_a_marginal_integrates_the_other_column_out(faithful):
    model, grid = em.GaussianMixture(2, random_state=0).fit(faithful), np.linspace(-2, 9, 2001)
    integral = trapezoid(np.exp(model.score_samples(np.c_[grid, np.full(2001, 70)])), grid)
    assert np.exp(model.marginal("waiting").score([[70]])) == pytest.approx(integral)
    assert model.conditional(faithful.loc[0, ["waiting"]]).feature_names_in_.tolist() == ["eruptions"]


def test_cdf():
    x = np.linspace(-8, 20, 30)
    assert_allclose(KNOWN.cdf(x), norm.cdf(x[:, None], MEANS, SDS) @ WEIGHTS, rtol=1e-12)
    assert KNOWN.quantile([0, 1]).tolist() == [-np.inf, np.inf]
    assert norm.sf(KNOWN.quantile(1 - 2.0**-50), MEANS, SDS) @ WEIGHTS == pytest.approx(2.0**-50, rel=1e-9, abs=0)


@quick
@given(st.floats(1e-200, 1, exclude_max=True))
def test_quantile_inverts_cdf(p):
    assert KNOWN.cdf(KNOWN.quantile(p)) == pytest.approx(p, rel=1e-9, abs=0)


@pytest.mark.parametrize("probability", [0.5, 0.9])
def test_cutoff(probability):
    value, lower, upper = KNOWN.cutoff(probability=probability)
    joint = WEIGHTS * norm.pdf(value, MEANS, SDS)
    assert joint[1] / joint.sum() == pytest.approx(probability)
    assert np.isnan([lower, upper]).all()


def test_noise_allows_a_cutoff_but_no_marginal(faithful):
    model = em.GaussianMixture(2, noise=True, fixed={"noise_weight": 0.01}, random_state=0).fit(faithful["waiting"])
    first, second, _ = model.predict_proba([[model.cutoff().value]])[0]
    assert first == pytest.approx(second)
    with pytest.raises(em.InputError, match="noise"):
        model.marginal(0)


def test_the_cutoff_s_interval_has_the_width_of_its_sampling_distribution():
    fits = [em.GaussianMixture(2, start=KNOWN.params_).fit(KNOWN.sample(2000, seed)[0]) for seed in range(100)]
    values, lower, upper = np.array([fit.cutoff() for fit in fits]).T
    assert np.mean(upper - lower) == pytest.approx(2 * 1.96 * values.std(), rel=0.2)
    assert np.mean((lower < KNOWN.cutoff().value) & (KNOWN.cutoff().value < upper)) >= 0.88


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.marginal("height"), "height"),
        (lambda model: model.marginal([0, "eruptions"]), "each once"),
        (lambda model: model.conditional({0: 1, 1: 2}), "not all"),
        (lambda model: model.conditional({"waiting": np.inf}), "finite"),
        (lambda model: model.conditional([70]), "dict"),
        (lambda model: model.cdf(1), "marginal first"),
        (lambda model: model.cutoff(), "one continuous column"),
        (lambda model: model.marginal(0).quantile(1.5), "between 0 and 1"),
        (lambda model: model.marginal(0).cutoff(0, 2), "b must"),
    ],
)
def test_refusals(faithful, call, message):
    with pytest.raises(em.InputError, match=message):
        call(em.GaussianMixture(2, random_state=0).fit(faithful))


def test_pearson_s_solution_has_the_data_s_moments():
    x = KNOWN.sample(5000, 0)[0][:, 0]
    weights, means, variances = (value.ravel() for value in em.pearson_moments(x).values())
    for order in range(1, 6):
        assert weights @ norm(means, np.sqrt(variances)).moment(order) == pytest.approx(np.mean(x**order))
    with pytest.raises(em.FitError, match="five moments"):
        em.pearson_moments(np.ones(10))
