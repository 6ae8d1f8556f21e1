"""The autoencoder against factor analysis, quadrature and SciPy's distributions."""

import numpy as np
import pandas as pd
import pytest
from latent import marks, with_gaps
from networks import arc
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp, softmax

import emkit as em

pytest.importorskip("torch")

MARKS = marks()
NEW = arc(200, seed=1)
GRID = np.linspace(-6, 6, 4001)
LOG_MASSES = stats.norm.logpdf(GRID) + np.log(GRID[1] - GRID[0])
FAMILIES = {"n": "poisson", "x": "gaussian", "kind": "categorical", "many": "negative_binomial", "yes": "bernoulli"}


def autoencoder(n_components=1, **settings):
    return em.VariationalAutoencoder(n_components, **{"hidden": (24,), "tol": 0.1, "random_state": 0} | settings)


@pytest.fixture(scope="module")
def linear():
    """From a start that knows nothing of the loadings."""
    rng = np.random.default_rng(0)
    start = {"decoder.linear": rng.normal(0, 0.1, (2, 6)), "encoder.linear": np.zeros((6, 4)), "log_noise": np.zeros(6)}
    return autoencoder(2, hidden=(), tol="auto", start=start).fit(MARKS)


@pytest.fixture(scope="module")
def curved():
    return autoencoder().fit(arc(600))


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    z = rng.normal(size=400)
    columns = {
        "n": rng.poisson(np.exp(1 + z / 2)),
        "x": 50 + 10 * z + 4 * rng.normal(size=400),
        "kind": np.array(["low", "mid", "top"])[np.digitize(z + rng.normal(size=400) / 3, [-0.5, 0.5])],
        "many": rng.negative_binomial(2, 2 / (2 + np.exp(3 - z / 2))),
        "yes": z + rng.normal(size=400) / 2 > 0,
    }
    return pd.DataFrame(columns).astype({"yes": object}).mask(rng.random((400, 5)) < 0.1)


@pytest.fixture(scope="module")
def mixed(table):
    return autoencoder(family=FAMILIES, hidden=(), tol=0, max_iter=12).fit(table)


def as_gaussian(model):
    """The exact distribution that a linear decoder implies."""
    mean = model.inverse_transform(np.zeros((1, model.n_components)))
    loadings = model.inverse_transform(np.eye(model.n_components)) - mean
    covariance = loadings.T @ loadings + np.diag(model.noise_variance_)
    return em.GaussianMixture.from_params({"weights": [1.0], "means": mean, "covariances": [covariance]})


def test_a_linear_one_reaches_the_maximum_of_factor_analysis(linear):
    best = em.FactorAnalysis(2).fit(MARKS).log_likelihood_
    assert linear.history_[0] < best - 200
    assert best - 0.02 * len(MARKS) < linear.lower_bound_ < best + 0.1
    assert linear.lower_bound_ <= as_gaussian(linear).score_samples(MARKS).sum() + 0.1
    assert 0 <= linear.kl_gap_ < 0.02
    assert np.isnan(linear.held_out_bound_)


@pytest.mark.parametrize("share", [0, 0.4])
def test_importance_sampling_finds_the_exact_likelihood_even_of_new_gaps(linear, share):
    X = with_gaps(marks(seed=1), share)
    scores, errors = linear.score_samples(X, return_error=True)
    differences = scores - as_gaussian(linear).score_samples(X)
    assert np.mean(abs(differences) <= 3 * errors + 1e-12) > 0.98
    assert abs(differences.mean()) < 0.006


def test_the_parts_of_a_linear_bound(linear):
    """Where q is the posterior, its divergence from the prior averages to the mutual information."""
    covariance = as_gaussian(linear).covariances_[0]
    information = (np.linalg.slogdet(covariance)[1] - np.log(linear.noise_variance_).sum()) / 2
    assert linear.divergence_ / len(MARKS) == pytest.approx(information, abs=0.05)
    at_noise = -np.log(2 * np.pi * np.e * linear.noise_variance_).sum() / 2
    assert linear.reconstruction_ / len(MARKS) == pytest.approx(at_noise, abs=0.05)


def test_linear_imputations_and_draws_are_the_gaussian_s(linear):
    exact = as_gaussian(linear)
    holed = with_gaps(MARKS[:60], 0.3)
    assert_allclose(linear.impute(holed), exact.impute(holed), atol=0.25)
    assert_allclose(np.cov(linear.sample(20_000, 0).T), exact.covariances_[0], atol=0.05)
    row = np.tile(np.r_[np.nan, MARKS[0, 1:]], (800, 1))
    draws = linear.impute(row, draw=True, random_state=0)[:, 0]
    assert draws.mean() == pytest.approx(exact.impute(row[:1])[0, 0], abs=0.08)
    assert draws.var() == pytest.approx(1 / exact.precisions_[0, 0, 0], rel=0.15)


def test_a_row_with_gaps_is_placed_at_its_posterior_mode(linear):
    mean = linear.inverse_transform(np.zeros((1, 2)))[0, 2:]
    loadings = linear.inverse_transform(np.eye(2))[:, 2:] - mean
    weighted = loadings / linear.noise_variance_[2:]
    expected = np.linalg.solve(np.eye(2) + weighted @ loadings.T, weighted @ (MARKS[:5, 2:] - mean).T).T
    assert_allclose(linear.transform(np.c_[np.full((5, 2), np.nan), MARKS[:5, 2:]]), expected, atol=1e-6)


def test_a_curve_beats_factor_analysis(curved):
    assert curved.score(NEW) > em.FactorAnalysis(1, noise="isotropic").fit(arc(600)).score(NEW) + 2
    assert_allclose(curved.inverse_transform(curved.transform(NEW)), NEW, atol=0.5)


def test_scores_and_imputations_of_a_curve_agree_with_quadrature(curved):
    X = with_gaps(NEW, 0.2)
    decoded = curved.inverse_transform(GRID[:, None])
    joint = np.nansum(stats.norm.logpdf(X[:, None], decoded, np.sqrt(curved.noise_variance_)), axis=2) + LOG_MASSES
    exact = logsumexp(joint, axis=1)
    assert np.mean(abs(curved.impute(X) - softmax(joint, axis=1) @ decoded)[np.isnan(X)]) < 0.06
    assert np.mean(abs(curved.score_samples(X) - exact)) < 0.12
    assert np.mean(abs(curved.score_samples(X, n_draws=1024) - exact)) < 0.03


def test_every_family_agrees_with_scipy(mixed, table):
    params = mixed.params_
    decoded = mixed.inverse_transform(GRID[:, None])
    logits = GRID[:, None] * params["decoder.linear"] + params["decoder.bias"]
    size = np.exp(params["log_sizes"])
    for (_, row), score in zip(table[:40].iterrows(), mixed.score_samples(table[:40], n_draws=1024), strict=True):
        terms = [
            stats.poisson.logpmf(row.n, decoded.n),
            stats.norm.logpdf(row.x, decoded.x, np.sqrt(mixed.noise_variance_[1])),
            stats.nbinom.logpmf(row.many, size, size / (size + decoded.many)),
        ]
        if not pd.isna(row.kind):
            terms.append(np.log(softmax(logits[:, 2:5], axis=1)[:, ["low", "mid", "top"].index(row.kind)]))
        if not pd.isna(row.yes):
            terms.append(np.log(softmax(logits[:, 6:], axis=1)[:, int(row.yes)]))
        assert score == pytest.approx(logsumexp(np.nansum(terms, axis=0) + LOG_MASSES), abs=0.05)


def test_a_mixed_table_is_drawn_and_filled_as_it_came(mixed, table):
    drawn = mixed.sample(4000, 0)
    assert list(drawn) == list(table)
    assert_allclose(drawn[["n", "x", "many"]].mean(), table[["n", "x", "many"]].mean(), rtol=0.07)
    assert drawn.many.std() == pytest.approx(table.many.std(), rel=0.2)
    assert_allclose(*(own.groupby("kind").x.mean() for own in (drawn, table)), atol=4)  # They are 10 apart.
    for filled in (mixed.impute(table), mixed.impute(table, draw=True)):
        assert filled.notna().all(axis=None)
        assert ((filled == table) | table.isna()).all(axis=None)
        assert (filled.kind[table.kind.isna() & (table.x > 62)] == "top").mean() > 0.7


def test_rescaling_a_column_changes_only_the_jacobian():
    def moved(X):
        return X * [1e-6, 1, 3e7, 1] + [0, 100, 0, 0]

    holed = with_gaps(NEW)
    jacobians = ~np.isnan(holed) @ np.log([1e-6, 1, 3e7, 1])
    plain, other = (autoencoder(max_iter=3, tol=0).fit(X) for X in (arc(200), moved(arc(200))))
    assert_allclose(other.score_samples(moved(holed)), plain.score_samples(holed) - jacobians, atol=1e-6)


def test_a_table_of_frequencies_is_its_rows():
    patterns = np.array(np.meshgrid(*[[0, 1]] * 3)).reshape(3, -1).T
    counts = np.where(patterns.sum(axis=1) % 3 == 0, 700, 100)
    model = autoencoder(family="bernoulli", tol=0.01).fit(patterns, sample_weight=counts)
    probabilities = np.exp(model.score_samples(patterns, n_draws=4096))
    assert probabilities.sum() == pytest.approx(1, abs=0.02)
    assert_allclose(probabilities, counts / counts.sum(), atol=0.05)  # Under independence, each would be 0.125.


def test_unneeded_dimensions_fall_out_of_use():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 1)) + rng.normal(size=(400, 3)) / 3
    start = autoencoder(1, hidden=(), max_iter=0).fit(X)
    padded = {
        "decoder.linear": np.r_[start.params_["decoder.linear"], np.zeros((1, 3))],
        "encoder.linear": np.zeros((3, 4)),
    }
    model = autoencoder(2, hidden=(), start=padded).fit(X)
    assert_array_equal(model.active_dimensions_, [0])
    assert "unused" in str(model.summary())


@pytest.mark.parametrize("hidden", [(), (24,)])
def test_independent_columns_are_a_collapse(hidden):
    with pytest.warns(em.FitWarning, match="degenerate: The posterior has"):
        model = autoencoder(2, hidden=hidden).fit(np.random.default_rng(0).normal(size=(200, 5)))
    assert model.diagnose().verdict == "degenerate"


def test_held_out_rows_stop_a_network_that_learns_rows_by_heart():
    seen = []
    X = marks(60)
    model = autoencoder(2, hidden=(32, 32), tol=0, max_iter=20)
    model.fit(X, callback=lambda iteration: seen.append(iteration.params))
    last = autoencoder(2, hidden=(32, 32), start=seen[-1], max_iter=0).fit(X)
    assert model.score(MARKS) > last.score(MARKS) + 1


@pytest.mark.parametrize(
    ("settings", "X", "message"),
    [
        ({"family": "gamma"}, np.exp(MARKS), "families are gaussian, .* but column 0 has gamma"),
        ({"family": "poisson"}, MARKS, "The poisson family takes"),
        ({}, em.Intervals(MARKS, MARKS + np.eye(300, 6, -2)), "no intervals, but there is one in row 2"),
        ({}, MARKS[:9], "10 rows or more"),
    ],
)
def test_refusals(settings, X, message):
    with pytest.raises(em.InputError, match=message):
        autoencoder(**settings).fit(X)
