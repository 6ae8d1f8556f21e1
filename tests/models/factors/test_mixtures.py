"""Factor analysers as the components of a mixture."""

import numpy as np
import pytest
from latent import LOADINGS, assert_copies_agree, marks
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score

import emkit as em
from emkit.testing import CHECKS, Trial

each_structure = pytest.mark.parametrize("structure", ["factor", "factor_tied", "ppca"])


@pytest.mark.parametrize("noise", ["diagonal", "shared", "isotropic"])
@pytest.mark.parametrize("gaps", [False, True])
def test_the_family_is_coherent(noise, gaps):
    family = em.families.Factors(2, noise)
    truth = {
        "means": np.array([np.zeros(6), np.tile([4.0, -4], 3)]),
        "loadings": np.array([LOADINGS, 1.5 * LOADINGS[::-1]]),
        "noise_variances": np.full((2, 6), 0.3),
    }
    for check in CHECKS:  # The truth is on the axes that a fit reports.
        check(Trial(family, family.reported(truth), 6, gaps=gaps, n_rows=600))


@each_structure
def test_wide_data_are_clustered(structure):
    rng, labels = np.random.default_rng(0), np.arange(150) % 3
    lines, means = rng.normal(size=(3, 200, 2)), rng.normal(0, 0.7, (3, 200))
    x = means[labels] + (lines[labels] @ rng.normal(size=(150, 2, 1)))[..., 0] + rng.normal(size=(150, 200))
    model = em.GaussianMixture(3, covariance_type=structure, n_factors=2, random_state=0).fit(x)
    assert adjusted_rand_score(labels, model.predict(x)) == 1


@each_structure
def test_densities_counts_and_copies(structure, tmp_path):
    x = np.r_[marks(), 1.5 * marks(seed=1) + np.tile([4, -4], 3)]
    model = em.GaussianMixture(2, covariance_type=structure, n_factors=2, n_init=1, random_state=0).fit(x)
    parts = zip(model.weights_, model.means_, model.covariances_, strict=True)
    assert_allclose(model.score_samples(x), np.log(sum(w * multivariate_normal.pdf(x, *own) for w, *own in parts)))
    assert model.n_parameters_ == 1 + 2 * (6 + 11) + {"factor": 12, "factor_tied": 6, "ppca": 2}[structure]
    assert_allclose(
        model.marginal([0, 2]).score_samples(x[:5, [0, 2]]), model.score_samples(x[:5] * [1, np.nan, 1, *[np.nan] * 3])
    )
    assert_copies_agree(model, x, tmp_path)
    assert model.set_params(warm_start=True).fit(x).n_iter_ <= 2


@pytest.mark.parametrize(("settings", "message"), [({}, "needs n_factors"), ({"n_factors": 1, "fixed": 3}, "dict")])
def test_bad_settings_are_named(settings, message):
    with pytest.raises(em.InputError, match=message):
        em.GaussianMixture(2, covariance_type="factor", **settings).fit(marks())


def test_few_columns_take_the_same_steps_by_way_of_the_moments(monkeypatch):
    rng = np.random.default_rng(5)
    X = (
        1e4
        + rng.normal(size=(400, 2)) @ rng.normal(size=(2, 7))
        + rng.normal(size=(400, 7))
        + 4 * (np.arange(400) % 2)[:, None]
    )
    model = em.GaussianMixture(
        2, covariance_type="factor", n_factors=2, start=np.arange(400) % 2, max_iter=8, tol=0, accelerate=False
    )
    quick = model.fit(X).history_
    monkeypatch.setattr("emkit.families.factors.family._FEW_COLUMNS", 1)
    np.testing.assert_allclose(quick, model.fit(X).history_, rtol=1e-11)
