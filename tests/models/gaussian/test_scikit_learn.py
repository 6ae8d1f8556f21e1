"""Taking the place of scikit-learn's estimators."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import SCIKIT_STRUCTURES, blobs
from sklearn import mixture
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import emkit as em

X = blobs(500, 4, 3, apart=2.5)[0]
ATTRIBUTES = [
    "weights_",
    "means_",
    "covariances_",
    "precisions_",
    "precisions_cholesky_",
    "lower_bound_",
    "n_iter_",
    "converged_",
]
PRECISIONS = {
    "full": np.stack([np.eye(4) + 0.1] * 3),
    "tied": np.eye(4),
    "diag": np.ones((3, 4)),
    "spherical": [1, 2, 3],
}
structures = pytest.mark.parametrize("structure", SCIKIT_STRUCTURES)
kinds = pytest.mark.parametrize("kind", [em.GaussianMixture, em.KMeans])


def pair(structure, **settings):
    start = {
        "weights_init": [0.2, 0.3, 0.5],
        "means_init": X[:3],
        "precisions_init": np.array(PRECISIONS[structure], float),
    }
    settings |= start | {"covariance_type": structure}
    return em.GaussianMixture(3, accelerate=False, **settings), mixture.GaussianMixture(3, **settings)


def assert_alike(ours, theirs):
    for name in ATTRIBUTES + ["lower_bounds_"] * hasattr(theirs, "lower_bounds_"):
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name)), name
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-8, atol=1e-11, err_msg=name)
    for method in ("predict", "predict_proba", "score_samples", "score", "bic", "aic"):
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), rtol=1e-7, atol=1e-12, err_msg=method)


@structures
@pytest.mark.parametrize(("tol", "reg_covar"), [(1e-3, 1e-6), (1e-6, 0.0), (1e-5, 0.3)])
def test_the_same_steps_and_the_same_stop(structure, tol, reg_covar):
    assert_alike(*(model.fit(X) for model in pair(structure, tol=tol, reg_covar=reg_covar, max_iter=1000)))


@structures
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_warm_start_goes_on_step_by_step(structure):
    models = pair(structure, tol=0, reg_covar=1e-6, max_iter=2, warm_start=True)
    for _ in range(3):
        assert_alike(*(model.fit(X) for model in models))


def test_warm_start_refuses_other_columns(faithful):
    model = em.GaussianMixture(2, warm_start=True, random_state=0).fit(faithful)
    with pytest.raises(em.InputError, match=r"warm_start.*columns"):
        model.fit(faithful.iloc[:, ::-1])


def test_scikit_learn_s_warning_filters_apply():
    with pytest.warns(ConvergenceWarning):
        em.GaussianMixture(3, max_iter=1, random_state=0).fit(X)


@pytest.mark.parametrize("method", ["kmeans", "k-means++", "random", "random_from_data"])
def test_each_init_params(faithful, method):
    model = em.GaussianMixture(2, init_params=method, n_init=4, random_state=0).fit(faithful)
    theirs = mixture.GaussianMixture(2, tol=1e-10, reg_covar=0, random_state=0).fit(faithful)
    assert model.n_starts_ == 4
    assert model.score(faithful) == pytest.approx(theirs.score(faithful))


@pytest.mark.filterwarnings("ignore::emkit.FitWarning", "ignore::emkit.DataWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator", [em.GaussianMixture(), em.GaussianMixture(2), em.KMeans(), em.KMeans(2)], ids=repr
)
def test_check_estimator(estimator):
    failed = {
        r["check_name"]: r["exception"] for r in check_estimator(estimator, on_fail=None) if r["status"] == "failed"
    }
    assert {name: why for name, why in failed.items() if "sample_weight_equivalence" not in name} == {}


def test_grid_search_over_a_pipeline_in_worker_processes():
    data = blobs(400, 2, 3, apart=7)[0]
    pipeline = make_pipeline(StandardScaler(), em.GaussianMixture(random_state=0))
    grid = {"gaussianmixture__n_components": [1, 2, 3]}
    here, there = (GridSearchCV(pipeline, grid, cv=2, n_jobs=n_jobs).fit(data) for n_jobs in (1, 2))
    assert there.best_params_ == {"gaussianmixture__n_components": 3}
    assert_array_equal(here.cv_results_["mean_test_score"], there.cv_results_["mean_test_score"])


@kinds
def test_clone_and_pickle(kind):
    model = kind(3, random_state=0).fit(X)
    labels = model.predict(X)
    with pytest.raises(NotFittedError):
        clone(model).predict(X)
    assert_array_equal(clone(model).fit(X).params_["means"], model.params_["means"])
    pickled = pickle.dumps(model)
    assert X[7].tobytes() not in pickled
    assert_array_equal(pickle.loads(pickled).predict(X), labels)
