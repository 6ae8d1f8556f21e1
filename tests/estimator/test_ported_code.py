"""Habits of scikit-learn's users, with its own classes as the measure."""

import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from oracles import SCIKIT_STRUCTURES, blobs, with_gaps
from sklearn import cluster, datasets, decomposition, mixture
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GroupKFold, cross_val_score

import emkit as em

X = blobs(300, 4, 3, apart=3)[0]
OF_A_MIXTURE = ("weights_", "means_", "covariances_", "precisions_cholesky_")
structures = pytest.mark.parametrize("structure", SCIKIT_STRUCTURES)


def reloaded(model, folder):
    model.save(folder / "model.json")
    return em.load(folder / "model.json")


@structures
@pytest.mark.parametrize("names", [OF_A_MIXTURE, ("precisions_", "means_", "weights_", "converged_", "n_iter_")])
def test_a_mixture_is_rebuilt_from_its_attributes(structure, names, tmp_path):
    theirs = mixture.GaussianMixture(3, covariance_type=structure, random_state=0).fit(X)
    ours = em.GaussianMixture(3, covariance_type=structure)
    for name in names:
        setattr(ours, name, getattr(theirs, name))
    for own in (ours, reloaded(ours, tmp_path), pickle.loads(pickle.dumps(ours))):
        assert_allclose(own.score_samples(X), theirs.score_samples(X))
        assert own.bic(X) == pytest.approx(theirs.bic(X))
        assert_allclose(own.covariances_, theirs.covariances_)


@pytest.mark.parametrize("structure", ["full", "diag", "spherical"])
@pytest.mark.parametrize("kept", [[2, 0, 1], [2, 0]])
def test_components_are_reordered_and_dropped_one_attribute_at_a_time(structure, kept):
    model = em.GaussianMixture(3, covariance_type=structure, random_state=0).fit(X)
    expected = model.predict_proba(X)[:, kept]
    for name in OF_A_MIXTURE:
        setattr(model, name, getattr(model, name)[kept])
    model.weights_ = model.weights_ / model.weights_.sum()
    assert_allclose(model.predict_proba(X), expected / expected.sum(axis=1, keepdims=True), atol=1e-12)
    assert model.converged_
    with pytest.raises(em.InferenceError):
        model.standard_errors()
    assert len(model.fit(X).weights_) == 3


def test_an_assignment_keeps_the_columns_of_the_fit(faithful):
    with pytest.warns(em.DataWarning):
        model = em.GaussianMixture(2, random_state=0).fit(frame := faithful.assign(constant=1.0))
    before = model.score_samples(frame)
    model.means_ = model.means_ + np.array([1, 0, 0])
    model.covariances_ = model.covariances_
    assert_allclose(model.score_samples(frame.assign(eruptions=frame.eruptions + 1).iloc[:, ::-1]), before)


def test_attributes_that_make_no_model_say_why():
    model = em.GaussianMixture(3)
    model.means_ = X[:3]
    with pytest.raises(NotFittedError, match="weights_ has not been assigned"):
        model.predict(X)
    model.fit(X).weights_ = [0.5, 0.5, 0.5]
    with pytest.raises(NotFittedError, match="sum to 1"):
        model.predict(X)
    with pytest.raises(AttributeError, match="from_params"):
        em.BayesianGaussianMixture().fit(X).means_ = X[:1]


@pytest.mark.parametrize(
    ("model", "names"),
    [
        (em.GaussianMixture(), (*OF_A_MIXTURE, "precisions_")),
        (em.BayesianGaussianMixture(), OF_A_MIXTURE),
        (em.KMeans(2), ["cluster_centers_"]),
        (em.FactorAnalysis(1, noise="isotropic"), ("components_", "mean_", "noise_variance_", "loadings_")),
    ],
)
def test_an_edit_in_place_raises(model, names):
    model.fit(X)
    for name in names:
        with pytest.raises(ValueError, match="read-only"):
            getattr(model, name)[0] = 9


@pytest.mark.filterwarnings("ignore:.*Heywood:emkit.FitWarning")
@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("is_fitted", [False, True])
def test_centres_and_loadings_are_assigned(k, is_fitted, tmp_path):
    pairs = [
        (em.KMeans(3), cluster.KMeans(k, random_state=0), ["cluster_centers_"]),
        (
            em.FactorAnalysis(1),
            decomposition.FactorAnalysis(k),
            ["components_", "mean_", "noise_variance_"],
        ),
    ]
    for ours, theirs, names in pairs:
        theirs.fit(X)
        if is_fitted:
            ours.fit(X)
        for name in names:
            setattr(ours, name, getattr(theirs, name))
        assert_allclose(reloaded(ours, tmp_path).transform(X), theirs.transform(X), atol=1e-7)
        assert ours.score(X) == pytest.approx(theirs.score(X))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("tol", [1e-3, 1e-6, "auto"])
def test_a_loop_of_single_warm_steps_ends_when_scikit_learns_does(tol):
    start = {"weights_init": [0.5, 0.5], "means_init": X[:2], "precisions_init": [np.eye(4)] * 2}

    def n_calls(kind, **known):
        model = kind(2, warm_start=True, max_iter=1, reg_covar=1e-6, **start, **known)
        return next(n for n in range(1000) if model.fit(X).converged_)

    ours = n_calls(em.GaussianMixture, tol=tol)
    assert (
        ours > n_calls(mixture.GaussianMixture, tol=1e-6)
        if tol == "auto"
        else ours == n_calls(mixture.GaussianMixture, tol=tol)
    )


def test_verbose_k_means_shows_its_inertia(capsys):
    model = em.KMeans(3, init=X[:3], verbose=1).fit(X, sample_weight=np.full(300, 0.5))
    assert f"Iteration {model.n_iter_}, inertia {model.inertia_:.9g}\n" in capsys.readouterr().out


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_k_means_begins_at_its_seeds(init):
    seeds = em.KMeans(3, init=init, n_init=1, max_iter=0, random_state=0).fit(X)
    assert all((centre == X).all(axis=1).any() for centre in seeds.cluster_centers_)
    assert em.KMeans(3, init=init, n_init=1, random_state=0).fit(X).history_[0] == pytest.approx(-seeds.inertia_)


def test_too_few_different_rows_give_scikit_learns_warning():
    with pytest.warns(ConvergenceWarning, match="different rows"):
        assert set(em.KMeans(3, random_state=0).fit_predict(X[[0, 1, 1, 0]])) == {0, 1}


@pytest.mark.parametrize("data", [X, with_gaps(X)])
def test_no_factors_are_independent_columns(data, tmp_path):
    model = reloaded(em.FactorAnalysis(0).fit(data), tmp_path)
    assert_allclose(model.get_covariance(), np.diag(np.nanvar(data, axis=0)), rtol=1e-6)
    assert model.transform(data).shape == (300, 0)
    assert model.bic(data) == pytest.approx(em.GaussianMixture(covariance_type="diag").fit(data).bic())


@pytest.mark.parametrize(
    "model",
    [em.GaussianMixture(2), em.BayesianGaussianMixture(2), em.KMeans(2), em.FactorAnalysis(1, noise="isotropic")],
    ids=repr,
)
def test_routed_groups_go_to_the_splitter(model):
    model.set_params(random_state=0)
    groups = np.arange(300) % 6
    expected = cross_val_score(model, X, groups=groups, cv=GroupKFold(2))
    with sklearn.config_context(enable_metadata_routing=True):
        assert_array_equal(cross_val_score(model, X, params={"groups": groups}, cv=GroupKFold(2)), expected)


@pytest.mark.filterwarnings("ignore::emkit.FitWarning")
@pytest.mark.parametrize("known", [{"reg_covar": 1e-6}, {"prior": True}])
def test_more_components_than_the_rows_support(known):
    digits = decomposition.PCA(20).fit_transform(datasets.load_digits().data[:300])
    with pytest.raises(em.InputError, match="prior=True, or with a number for reg_covar"):
        em.GaussianMixture(30).fit(digits)
    model = em.GaussianMixture(30, n_init=1, random_state=0, **known).fit(digits)
    assert model.sample(5000)[0].std() == pytest.approx(digits.std(), rel=0.15)
    assert np.isfinite(em.GaussianMixture(4, **known).fit(X[[0, 1] * 3]).score(X[:2]))
