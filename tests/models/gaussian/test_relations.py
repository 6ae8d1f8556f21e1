"""A column that is left out, as constant or as a function of others, still scores new rows and informs gaps."""

import array_api_strict as xp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.random import default_rng
from numpy.testing import assert_allclose
from oracles import quick
from scipy import special, stats

import emkit as em
from emkit.data.out_of_core.device import to_host

pytestmark = pytest.mark.filterwarnings("ignore::emkit.DataWarning")

NAN = np.nan
PARTS = default_rng(0).normal(size=(300, 3)) + 4 * (np.arange(300)[:, None] // 10 % 2)
MAP = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [2, 0, -3], [2, 2, 0]])
X = np.c_[PARTS @ MAP.T, np.full(300, 5.0)]
MODELS = {
    "full": em.GaussianMixture(2, random_state=0),
    "diag": em.GaussianMixture(2, covariance_type="diag", random_state=0),
    "t": em.Mixture(2, "t", random_state=0),
    "hmm": em.HMM(2, random_state=0),
    "bayesian": em.BayesianGaussianMixture(2, random_state=0),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return MODELS[request.param].fit(X)


@pytest.mark.parametrize("column", [3, 6])
def test_a_row_that_breaks_a_relation_scores_far_lower(model, column, tmp_path):
    broken = X[:1] + np.eye(7)[column]
    model.save(tmp_path / "model.json")
    for each in (model, em.load(tmp_path / "model.json")):
        assert each.score_samples(broken)[0] < each.score_samples(X).min() - 1000
        assert each.score(broken) == pytest.approx(each.score_samples(broken)[0])
        assert_allclose(each.predict_proba(broken), each.predict_proba(X[:1]), atol=1e-9)
    assert_allclose(model.score_samples(X.astype(np.float32)), model.score_samples(X), atol=1e-4)


def test_a_constant_is_held_to_by_factors_groups_streams_and_devices(tmp_path):
    data = X[:, [0, 1, 2, 6]]
    broken = data + np.outer(np.arange(300) == 7, [0, 0, 0, 1])
    assert em.FactorAnalysis(1).fit(data).score_samples(broken)[7] < -1000
    groups = np.arange(300) // 10
    grouped = em.GaussianMixture(2, random_state=0).fit(data, groups=groups)
    assert np.flatnonzero(grouped.score_samples(broken, groups=groups) < -1000).tolist() == [7]
    model = em.GaussianMixture(2, random_state=0).fit(data)
    np.save(tmp_path / "rows.npy", broken)
    assert model.score(em.scan(tmp_path / "rows.npy")) == pytest.approx(model.score(broken))
    tensor = xp.asarray(broken, device=xp.Device("device1"))
    assert_allclose(to_host(model.score_samples(tensor)), model.score_samples(broken))
    assert model.score(tensor) == pytest.approx(model.score(broken))


def test_totals_give_their_missing_terms(model):
    filled = model.impute(np.array([[NAN, 4, NAN, 10, 9, NAN, NAN], [NAN, NAN, 4, 8, NAN, 16, 5]]))
    assert_allclose(filled[0], [6, 4, 1, 10, 9, 20, 5])
    assert filled[1, :2].sum() == pytest.approx(8)
    drawn = model.impute(np.tile([NAN, NAN, 4, 8, NAN, NAN, 5], (500, 1)), draw=True, random_state=0)
    assert_allclose(drawn[:, :2].sum(axis=1), 8)
    assert drawn[:, 0].std() == pytest.approx(0.5**0.5, rel=0.2)


@quick
@given(known=st.lists(st.booleans(), min_size=6, max_size=6).filter(any), row=st.integers(0, 299))
def test_probabilities_are_those_given_the_cells_that_are_known(known, row):
    model = em.GaussianMixture(2, start=np.arange(300) // 10 % 2).fit(X[:, :6])
    params = model.params_
    values = np.where(known, (X[row, :6] + X.mean(axis=0)[:6]) / 2, NAN)
    pairs = zip(params["means"], params["covariances"], strict=True)
    densities = [stats.multivariate_normal(m[known], c[known][:, known], True).logpdf(values[known]) for m, c in pairs]
    expected = special.softmax(np.log(params["weights"]) + densities)
    assert_allclose(model.predict_proba([values])[0], expected, atol=1e-6)


@pytest.mark.parametrize("structure", ["full", "diag"])
def test_the_fit_is_a_maximum_of_the_likelihood_with_the_totals(structure):
    data = X[:, [0, 1, 3]].copy()
    data[200:, :2] = NAN
    model = em.GaussianMixture(1, covariance_type=structure).fit(data)
    mean = model.params_["means"][0, :2]
    covariance = model.params_["covariances"][0, :2, :2]

    def log_likelihood(mean, covariance):
        of_totals = stats.norm.logpdf(data[200:, 2], mean.sum(), covariance.sum() ** 0.5)
        return stats.multivariate_normal.logpdf(data[:200, :2], mean, covariance).sum() + of_totals.sum()

    assert model.log_likelihood_ == pytest.approx(log_likelihood(mean, covariance))
    for change in np.r_[np.eye(2), -np.eye(2)] * 1e-3:
        assert log_likelihood(mean + change, covariance) < model.log_likelihood_
        assert log_likelihood(mean, covariance + np.diag(change)) < model.log_likelihood_
    assert model.diagnose().verdict == "maximum"
    assert model.bic() == pytest.approx(model.n_parameters_ * np.log(300) - 2 * model.log_likelihood_)
