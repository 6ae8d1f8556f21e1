import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import SCIKIT_STRUCTURES, blobs, log_joint
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.base import clone
from wide_data import many_groups

import emkit as em

X = blobs(600, 3, 5)[0]
structures = pytest.mark.parametrize("structure", SCIKIT_STRUCTURES)


def background_of(structure, data=X, k=5):
    return em.GaussianMixture(k, covariance_type=structure, n_init=1, random_state=0).fit(data)


def textbook(params, background, rows, relevance):
    """As Reynolds, Quatieri and Dunn have it."""
    responsibilities = softmax(log_joint(params, rows), axis=1)
    n = responsibilities.sum(axis=0)[:, None]
    alpha = n / (n + relevance)
    return alpha * (responsibilities.T @ rows) / np.maximum(n, 1e-300) + (1 - alpha) * background.means_


@structures
@pytest.mark.parametrize("n", [1, 3, 200])
def test_one_step_is_the_textbook_update_and_the_fit_is_its_fixed_point(structure, n):
    background = background_of(structure)
    rows = X[:n] + 0.7
    known = {"covariance_type": structure, "prior": background, "relevance": 4}
    once = em.GaussianMixture(5, max_iter=1, tol=0, **known).fit(rows)
    assert_allclose(once.means_, textbook(background.params_, background, rows, 4), atol=1e-12)
    model = em.GaussianMixture(5, **known).fit(rows)
    assert_allclose(model.means_, textbook(model.params_, background, rows, 4), atol=1e-6)
    assert_array_equal(model.weights_, background.weights_)
    assert_array_equal(model.covariances_, background.covariances_)
    assert model.diagnose().verdict == "maximum"
    each = zip(model.means_, background.means_, background.params_["covariances"], strict=True)
    log_prior = sum(multivariate_normal(centre, covariance / 4).logpdf(mean) for mean, centre, covariance in each)
    assert model.history_[-1] == pytest.approx(model.log_likelihood_ + log_prior)


@pytest.mark.parametrize("n", [10, 2000])
def test_a_large_codebook(n):
    data = many_groups(4000, d=64, k=50, apart=0.5)[0]
    background = background_of("diag", data, 50)
    rows = data[:n] + 0.2
    model = em.GaussianMixture(50, covariance_type="diag", prior=background, max_iter=1, tol=0).fit(rows)
    assert_allclose(model.means_, textbook(background.params_, background, rows, 16), atol=1e-12)
    assert model.set_params(max_iter=100, tol="auto").fit(rows).score(rows) > background.score(rows)


def test_it_is_saved_cloned_and_matched_by_name(tmp_path):
    frame = pd.DataFrame(X, columns=list("abc"))
    background = background_of("diag", frame)
    model = em.GaussianMixture(5, covariance_type="diag", prior=background)
    means = model.fit(frame[:9].assign(name="x").iloc[:, ::-1]).means_
    model.save(tmp_path / "model.json")
    loaded = em.load(tmp_path / "model.json")
    assert_array_equal(loaded.score_samples(frame), model.score_samples(frame))
    assert_allclose(loaded.attach(frame[:9]).standard_errors()["means"], model.standard_errors()["means"])
    assert_allclose(em.load(tmp_path / "model.json").fit(frame[:9].iloc[:, ::-1]).means_, means)
    for other in (clone(model), loaded, em.GaussianMixture(5, covariance_type="diag", prior=background.params_)):
        assert_allclose(other.fit(X[:9]).means_, means)
    assert_allclose(model.fit(em.scan(X[:9])).means_, means, atol=1e-7)


@pytest.mark.parametrize(
    ("known", "message"),
    [
        ({"n_components": 4}, "n_components=5 and covariance_type='diag'"),
        ({"covariance_type": "full"}, "covariance_type='diag'"),
        ({"relevance": 0}, "relevance must be above 0"),
        ({"noise": True}, "noise"),
        ({"prior": em.GaussianMixture()}, "that is fitted"),
        ({"prior": em.KMeans()}, "must be a GaussianMixture"),
    ],
)
def test_what_cannot_be_adapted(known, message):
    known = {"n_components": 5, "covariance_type": "diag", "prior": background_of("diag")} | known
    with pytest.raises(em.InputError, match=message):
        em.GaussianMixture(**known).fit(X)


def test_other_columns_are_refused():
    with pytest.raises(em.InputError, match="2 features, but the prior is expecting 3"):
        em.GaussianMixture(5, prior=background_of("full")).fit(X[:, :2])


@structures
def test_from_params_keeps_the_structure(structure):
    model = background_of(structure)
    for covariances in (model.params_["covariances"], model.covariances_):
        made = em.GaussianMixture.from_params(model.params_ | {"covariances": covariances})
        assert made.covariance_type == structure
        assert_allclose(made.covariances_, model.covariances_)
        assert made.bic(X) == pytest.approx(model.bic())
    assert em.GaussianMixture.from_params(model.params_, covariance_type="full").covariances_.shape == (5, 3, 3)


def test_from_params_asks_when_a_shape_has_two_meanings():
    params = {"weights": [0.5, 0.5], "means": np.eye(2), "covariances": [[2, 1], [1, 2]]}
    with pytest.raises(em.InputError, match="'diag' or 'tied'"):
        em.GaussianMixture.from_params(params)
    assert em.GaussianMixture.from_params(params | {"covariances": [[2, 1], [3, 2]]}).covariance_type == "diag"
    assert em.GaussianMixture.from_params(params | {"covariances": np.eye(2)}).covariance_type == "tied"


@pytest.mark.parametrize("call", ["fit", "partial_fit"])
def test_the_backgrounds_codes_for_missing_apply(call, tmp_path):
    background = em.GaussianMixture(5, n_init=1, random_state=0, missing_values=[-999]).fit(X)
    coded = X[:6].copy()
    coded[0, 1] = -999
    gappy = np.where(coded == -999, np.nan, coded)
    getattr(em.GaussianMixture(5, prior=background), call)(coded).save(tmp_path / "m.json")
    model = em.load(tmp_path / "m.json")
    expected = getattr(em.GaussianMixture(5, prior=background), call)(gappy)
    assert_allclose(model.means_, expected.means_)
    assert_allclose(model.score_samples(coded), expected.score_samples(gappy))


def test_the_call_in_a_report_names_the_background(tmp_path):
    em.GaussianMixture(5, prior=background_of("full")).fit(X[:6]).report(tmp_path / "r.html")
    assert "prior=background" in (tmp_path / "r.html").read_text(encoding="utf-8")
