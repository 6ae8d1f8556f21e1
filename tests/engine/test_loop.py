"""Stopping, callbacks, acceleration and the search, as a mixture's user meets them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from oracles import SCIKIT_STRUCTURES, blobs, log_likelihood, quick

import emkit as em

X, Z = blobs(1000, 2, 2, apart=1.5)


def test_the_callback_sees_each_iteration():
    seen = []
    model = em.GaussianMixture(2, start=Z).fit(X, callback=seen.append)
    assert model.stop_reason_ is em.StopReason.CONVERGED
    assert [step.iteration for step in seen] == list(range(1, model.n_iter_ + 1))
    assert [step.objective for step in seen] == model.history_[1:].tolist()
    for step in seen:
        assert step.log_likelihood == pytest.approx(log_likelihood(step.params, X))


@pytest.mark.parametrize("kind", [em.GaussianMixture, em.KMeans])
def test_the_callback_stops_the_fit_without_a_warning(kind):
    model = kind(2, start=np.arange(1000) % 2).fit(X, callback=lambda step: step.iteration == 2)
    assert (model.stop_reason_, model.n_iter_, model.converged_) == (em.StopReason.CALLBACK, 2, False)


def test_after_a_search_the_callback_sees_the_winner_s_last_iterations():
    seen = []
    model = em.GaussianMixture(2, random_state=0).fit(X, callback=seen.append)
    assert [step.objective for step in seen] == model.history_[-len(seen) :].tolist()


def test_no_tolerance_takes_every_step(faithful):
    model = em.GaussianMixture(2, start=faithful["waiting"] > 70, accelerate=False, tol=0, max_iter=200).fit(faithful)
    assert (model.n_iter_, model.stop_reason_) == (200, em.StopReason.MAX_ITER)


def test_acceleration_reaches_the_same_point_in_fewer_passes():
    fast, plain = (em.GaussianMixture(2, start=Z, accelerate=flag).fit(X) for flag in (True, False))
    limit = em.GaussianMixture(2, start=plain.params_, accelerate=False, tol=0, max_iter=3000).fit(X)
    for model in (fast, plain):
        assert np.abs(model.means_ - limit.means_).max() < 1e-5
    assert fast.n_passes_ < plain.n_passes_ / 3


@pytest.mark.filterwarnings("ignore::emkit.FitWarning")
@pytest.mark.parametrize("structure", [*SCIKIT_STRUCTURES, "VVE", "VEV"])
@quick
@given(seed=st.integers(0, 10_000), k=st.integers(2, 4))
def test_acceleration_never_falls_or_leaves_the_constraints(structure, seed, k):
    seen, data = [], blobs(200, 2, 2, seed, apart=2)[0]
    model = em.GaussianMixture(k, covariance_type=structure, start=np.arange(200) % k, max_iter=60)
    model.fit(data, callback=seen.append)
    assert np.diff(model.history_).min() > -1e-8
    assert all(
        (step.params["weights"] >= 0).all() and step.params["weights"].sum() == pytest.approx(1) for step in seen
    )
    assert np.linalg.eigvalsh(model.params_["covariances"]).min() > 0


def test_effort_follows_difficulty(faithful):
    easy, hard = (em.GaussianMixture(k, random_state=0).fit(faithful) for k in (2, 5))
    assert easy.n_starts_ < hard.n_starts_ / 2
    assert easy.n_best_ / easy.n_starts_ > 0.5 > hard.n_best_ / hard.n_starts_ > 0
    assert (np.diff(hard.means_[:, 0]) > 0).all()


@pytest.mark.parametrize("seed", [lambda: 3, lambda: np.random.RandomState(3), lambda: np.random.default_rng(3)])
def test_a_seed_repeats_the_search(faithful, seed):
    assert_array_equal(*(em.GaussianMixture(3, random_state=seed()).fit(faithful).history_ for _ in range(2)))


def test_verbose_writes_to_standard_output(capsys):
    em.GaussianMixture(2, start=Z, verbose=1, verbose_interval=2).fit(X)
    printed = capsys.readouterr()
    lines = printed.out.splitlines()
    assert (lines[0], lines[1][:12], printed.err) == ("Fitting.", "Iteration 2,", "")
    assert lines[-1].startswith("The iterations converged.")
