"""Runs that share their passes must find what each would find alone."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import blobs
from scipy.cluster.hierarchy import fcluster, ward
from sklearn.metrics import adjusted_rand_score

import emkit as em
from emkit.engine import SearchBudget, Settings
from emkit.engine.lockstep import EMMap, em_map, em_maps
from emkit.engine.loop import begin, finish
from emkit.engine.search import search_each
from emkit.engine.search.partitions import Cloud, hierarchical
from emkit.families.gaussian import STRUCTURES
from emkit.inference.bootstrap import refits

pytestmark = pytest.mark.filterwarnings("ignore::emkit.FitWarning")

RNG = np.random.default_rng(0)
X = blobs(150, 3, 3, apart=5)[0]
ROUNDED = np.round(X * [0.6, 1, 30])  # Some components are then on the floor.
GAPPED = np.where(RNG.random(X.shape) < 0.1, np.nan, X)
POSITIVE = np.exp(X / 4)
COUNTS = RNG.poisson(3 * POSITIVE)
LINES = np.where(X[:, 1] > np.median(X[:, 1]), X[:, 0], 8 - X[:, 0]) + RNG.normal(size=len(X))
FRAME = pd.DataFrame({"x": X[:, 0], "y": LINES, "n": COUNTS[:, 2], "c": np.where(X[:, 2] > 0, "u", "d")})
DIRICHLET = {"weight_concentration_prior_type": "dirichlet_distribution"}
CASES = {
    **{code: (em.GaussianMixture(3, covariance_type=code), X) for code in STRUCTURES},
    **{f"{code} rounded": (em.GaussianMixture(3, covariance_type=code), ROUNDED) for code in STRUCTURES},
    "wide": (em.GaussianMixture(2), blobs(300, 9, 2, apart=5)[0]),
    "gaps": (em.GaussianMixture(3), GAPPED),
    "prior": (em.GaussianMixture(3, prior=True), X),
    "hard": (em.GaussianMixture(3, assignment="hard"), X),
    **{name: (em.Mixture(3, name), POSITIVE) for name in ("t", "gamma", "lognormal", "weibull", "exponential")},
    **{name: (em.Mixture(3, name), COUNTS) for name in ("poisson", "negative_binomial", "multinomial")},
    "categorical": (em.Mixture(2, "categorical"), np.minimum(COUNTS // 2, 2)),
    "auto": (em.Mixture(3, "auto"), FRAME),
    "regressions": (em.MixtureOfExperts(2, "y ~ x", gate=None), FRAME),
    "gate": (em.MixtureOfExperts(3, "y ~ x", gate="~ x"), FRAME),
    "Poisson experts": (em.MixtureOfExperts(2, "n ~ x", "poisson", gate=None), FRAME),
    "logistic experts": (em.MixtureOfExperts(2, "c ~ x", "bernoulli", gate=None), FRAME),
    **{
        f"Bayesian {structure}": (em.BayesianGaussianMixture(3, covariance_type=structure, **settings), X)
        for structure, settings in [("full", {}), ("tied", {}), ("diag", DIRICHLET), ("spherical", DIRICHLET)]
    },
    "chain": (em.HMM(3), X),
    "chain of counts": (em.HMM(2, "poisson"), COUNTS),
}
every_case = pytest.mark.parametrize("name", CASES)


def prepared(name):
    """The problem, and five partitions of its rows."""
    estimator, data = CASES[name]
    problem = estimator.set_params(n_init=1, max_iter=2, random_state=0).fit(data)._result.attached().problem
    features = problem.model.features(problem.data)[0]
    sides = features @ np.random.default_rng(1).normal(size=(features.shape[1], 5))
    ranks = sides.argsort(axis=0, kind="stable").argsort(axis=0)
    return problem, list(ranks.T * problem.model.n_components // len(ranks))


def assert_same_images(together, points, problems):
    for _ in range(4):
        found = together(points, problems, [False] * len(points))
        expected = EMMap(problems)(points, problems, [False] * len(points))
        assert found.states == [None] * len(points)  # It has not fallen back on one run at a time.
        assert np.isfinite(expected.objectives).all()
        assert_allclose(found.objectives, expected.objectives, rtol=1e-9)
        assert_allclose(found.ends, expected.ends, rtol=1e-4, atol=1e-6)
        points = expected.ends


@every_case
def test_stacked_steps_are_those_of_one_run_at_a_time(name):
    problem, partitions = prepared(name)
    points = np.array(em_map(problem).from_partitions(problem, partitions))
    if not problem.model.takes_newton_steps:  # Those go on until all the runs have settled.
        assert_allclose(points, EMMap([problem]).from_partitions(problem, partitions), rtol=1e-4, atol=1e-6)
    assert_same_images(em_map(problem), points, [problem] * len(points))


POOLED = ["VVV", "VEE", "wide", "gaps", "prior", "t", "gamma", "poisson", "multinomial", "categorical", "gate"]


@pytest.mark.parametrize(
    ("name", "parametric"), [*product(POOLED, [False, True]), ("chain", True), ("chain of counts", True)]
)
def test_each_run_in_a_pool_sees_only_its_own_data(name, parametric):
    problem, partitions = prepared(name)
    model = problem.model
    points = np.array(em_map(problem).from_partitions(problem, partitions))
    rng = np.random.default_rng(2)
    params = problem.space.unflatten(points[0])
    drawn = [
        model.simulate(params, problem.data, rng) if parametric else model.resample(problem.data, rng) for _ in "ab"
    ]
    a, b = map(problem.on, drawn)
    (together,) = em_maps([a, b], runs_each=1)
    assert_same_images(together, points, [a, b, b, a, b])


@pytest.mark.parametrize("parametric", [False, True])
@pytest.mark.parametrize("name", ["VVV", "EEI", "poisson", "regressions"])
def test_the_bootstrap_finds_each_resamples_own_maximum(name, parametric):
    estimator, data = CASES[name]
    fit = estimator.set_params(n_init="auto", max_iter=1000, random_state=0).fit(data)._result
    problem = fit.attached().problem
    model = problem.model
    rng = np.random.default_rng(3)
    fits = refits(problem, fit.params, parametric, 12, np.random.default_rng(3))
    assert len(fits) == 12
    for params in fits:
        own = problem.on(
            model.simulate(fit.params, problem.data, rng) if parametric else model.resample(problem.data, rng)
        )
        assert finish(begin(own, params), Settings()).state.objective < own.evaluate(params).objective + 1e-3


def test_searches_that_share_their_passes_find_each_data_sets_own_optimum():
    problem, _ = prepared("VVV")
    data_sets = [X * scale + shift for scale, shift in [(1, 0), (2, 5), (0.5, -3), (3, 1)]]
    problems = [problem.on(problem.data.with_cells(rows)) for rows in data_sets]
    results = search_each(problems, Settings(), SearchBudget(width=8), {}, np.random.default_rng(0))
    expected = [em.GaussianMixture(3, random_state=0).fit(rows).log_likelihood_ for rows in data_sets]
    assert_allclose([result.state.log_likelihood for result in results], expected, atol=1e-5)


def test_a_users_subclass_of_a_family_is_not_stacked():
    class Tied(em.families.Poisson):
        pass

    problem = em.Mixture(2, Tied(), random_state=0).fit(COUNTS)._result.attached().problem
    assert not em_map(problem).is_stacked


@pytest.mark.parametrize(
    "given", [{"groups": np.arange(150) // 3}, {"noise": True}, {"fixed": {"weights": [0.5, 0.5]}}]
)
def test_a_model_with_steps_of_its_own_is_not_stacked(given):
    groups = (settings := dict(given)).pop("groups", None)
    fit = em.GaussianMixture(2, n_init=1, random_state=0, **settings).fit(X, groups=groups)._result
    assert not em_map(fit.attached().problem).is_stacked


def test_the_search_uses_no_statistics_that_an_m_step_has_written_to():
    class Mean(em.Model):
        def initial(self, data, rng):
            return {"mean": rng.normal()}

        def e_step(self, params, data):
            return np.array([data.sum(), len(data)]), -np.sum((data - params["mean"]) ** 2) / 2

        def m_step(self, params, stats):
            stats[0] /= stats[1]
            return {"mean": stats[0]}

    fit = em.fit(Mean(), POSITIVE[:, 0], random_state=0)
    assert fit.converged
    assert fit.params["mean"] == pytest.approx(POSITIVE[:, 0].mean())


def test_stacked_runs_have_the_same_bits_on_any_number_of_threads():
    rows = blobs(2500, 6, 4, apart=3)[0]  # A stacked pass over these takes several batches.
    first, second = (em.GaussianMixture(4, random_state=0, n_jobs=n_jobs).fit(rows) for n_jobs in (1, 3))
    assert_array_equal(first.history_, second.history_)
    assert_array_equal(first.covariances_, second.covariances_)


@pytest.mark.parametrize("k", [1, 2, 5, 40])
def test_the_hierarchical_start_cuts_wards_tree(k):
    points = RNG.normal(size=(100, 3)).astype(np.float32).astype(float)
    labels = hierarchical(Cloud(points, np.ones(100)), k, np.random.default_rng(0))
    assert adjusted_rand_score(labels, fcluster(ward(points), k, "maxclust")) == 1
    assert set(labels) == set(range(k))
