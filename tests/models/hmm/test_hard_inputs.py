"""Inputs on which other libraries' hidden Markov models go wrong."""

import numpy as np
import pytest
from chain_oracles import chain
from numpy.testing import assert_allclose

import emkit as em

pytestmark = pytest.mark.filterwarnings("ignore::emkit.FitWarning")

TRUE = {"initial": [0.5, 0.5], "transition": [[0.95, 0.05], [0.05, 0.95]], "means": [0, 4], "covariances": [1, 1]}
LEFT_TO_RIGHT = {"initial": [1, 0, 0], "transition": [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]}


def at(start, X):
    return em.HMM(len(start["initial"]), start=start, max_iter=0).fit(X)


@pytest.mark.parametrize("scale", [1, 1e-3])
def test_the_states_are_found_from_every_seed(scale):
    X = chain(1000)[0] * scale
    found = [em.HMM(2, random_state=seed).fit(X).log_likelihood_ for seed in range(20)]
    assert_allclose(found, -1617.070 - 1000 * np.log(scale), rtol=0, atol=1e-3)


@pytest.mark.parametrize("copies", [1, 40])
@pytest.mark.parametrize(("spike", "expected"), [(20, -226.526415), (50, -1276.526415)])
def test_a_path_that_a_spike_all_but_rules_out_is_not_lost(spike, expected, copies):
    X, lengths = np.tile(np.r_[np.zeros(5), spike, np.zeros(20)], copies)[:, None], [26] * copies
    start = {"initial": [1, 0], "transition": [[0.9, 0.1], [0, 1]], "means": [0, 20], "covariances": [1, 1]}
    model = em.HMM(2, start=start, max_iter=0).fit(X, lengths=lengths)
    assert model.log_likelihood_ / copies == pytest.approx(expected, abs=1e-6)
    assert model.score_samples(X, lengths=lengths).sum() / copies == pytest.approx(expected, abs=1e-6)
    assert not model.predict(X, lengths=lengths).any()
    assert_allclose(model.predict_proba(X, lengths=lengths)[:, 0], 1)


def test_an_outlier_does_not_underflow():
    X = chain(200_000)[0]
    X[100_000] = 60
    assert at(TRUE, X).log_likelihood_ == pytest.approx(-323128.2455, abs=1e-4)


def test_a_wild_outlier_does_not_spoil_the_path_after_it():
    X, states = chain(200_000)
    X[100_000] = 1e9
    model = at(TRUE, X)
    for found in model.predict(X), model.predict_proba(X).argmax(axis=1), model.filter(X).argmax(axis=1):
        assert np.mean((found == states)[100_000:]) > 0.99


@pytest.mark.parametrize("last", [0, 1000])
def test_a_state_never_visited_or_seen_only_last_is_named_and_leaves_a_usable_model(last):
    X = np.r_[chain(300)[0], [[last]]]
    with pytest.warns(em.FitWarning, match=r"[Ss]tate 2"):
        model = em.HMM(3, start={"means": [0, 4, 1000], "covariances": [1, 1, 1]}).fit(X)
    assert all(np.isfinite(values).all() for values in model.params_.values())
    assert_allclose(model.transition_.sum(axis=1), 1)
    assert np.mean(model.predict(X)[:-1] == chain(300)[1]) > 0.98
    assert np.isfinite(model.predict_proba(X)).all()
    assert np.isfinite(model.score(X))


def test_left_to_right_zeros_stay_and_are_not_counted():
    X = (np.random.default_rng(1).normal(size=90) + 5 * np.repeat([0, 1, 2], 30))[:, None]
    for seed in range(20):
        model = em.HMM(3, start=LEFT_TO_RIGHT, random_state=seed).fit(X)
        assert model.log_likelihood_ == pytest.approx(-120.436, abs=1e-3)
        assert model.n_parameters_ == 8
        assert np.array_equal(model.transition_ == 0, np.equal(LEFT_TO_RIGHT["transition"], 0))
        assert model.initial_.tolist() == [1, 0, 0]


@pytest.mark.parametrize("n", [30, 300])
def test_labels_that_the_zeros_rule_out_are_refused(n):
    X = (np.random.default_rng(1).normal(size=3 * n) + 5 * np.repeat([0, 1, 2], n))[:, None]
    labels = np.full(3 * n, -1)
    labels[[3, 40 * n // 30, -1]] = 0, 1, 2
    model = em.HMM(3, start=LEFT_TO_RIGHT, random_state=0).fit(X, labels=labels)
    labels[-5] = 0
    for call in model.predict, model.predict_proba, model.fit, em.HMM(3, start=model.params_).fit:
        with pytest.raises(em.InputError, match=f"no path reaches state 0 at row {3 * n - 5}"):
            call(X, labels=labels)


def test_a_new_symbol_is_named_unless_it_was_declared():
    X, new = np.array(["a", "b", "c"])[np.clip(chain(300)[0] // 2, 0, 2).astype(int)], [["a"], ["z"], ["b"]]
    model = em.HMM(2, "categorical", random_state=0).fit(X)
    for call in model.predict, model.predict_proba, model.filter, model.score:
        with pytest.raises(em.InputError, match="'z'"):
            call(new)
    declared = em.HMM(2, em.families.Categorical(levels=["a", "b", "c", "z"]), prior=True, random_state=0).fit(X)
    assert np.isfinite(declared.score(new))
    assert_allclose(declared.predict_proba(new).sum(axis=1), 1)


def test_a_few_sequences_rule_out_no_first_state(tmp_path):
    states = np.tile(np.repeat([0, 1, 0], 20), 6)
    X = np.random.default_rng(0).normal(4 * states)[:, None]
    model = em.HMM(2, random_state=0).fit(X, lengths=[60] * 6)
    assert model.score_samples(X, lengths=[60] * 6).sum() == pytest.approx(model.log_likelihood_)
    model.save(tmp_path / "model.json")
    new = [[4.0], [4.2], [3.9]]
    assert model.predict(new, initial="fitted").tolist() == [0, 1, 1]
    for each in (model, em.load(tmp_path / "model.json")):
        assert each.predict(new).tolist() == [1, 1, 1]
        assert each.predict_proba([[np.nan]])[0] == pytest.approx([8 / 9, 1 / 9])


@pytest.mark.parametrize("marked_by", ["chain", "formula", "groups", "labels"])
def test_components_that_are_told_apart_have_their_own_extra_zeros(marked_by):
    rng = np.random.default_rng(0)
    states = np.arange(1200) // 20 % 2
    counts = {"y": np.where(states, rng.poisson(9, 1200), rng.poisson(4, 1200) * (rng.random(1200) < 0.3))}
    if marked_by in ("chain", "formula"):
        formula = "y ~ 1" if marked_by == "formula" else None
        params = em.HMM(2, "zero_inflated_poisson", formula=formula, random_state=0).fit(counts).params_
    else:
        given = {marked_by: states if marked_by == "labels" else np.arange(1200) // 20}
        params = em.Mixture(2, "zero_inflated_poisson", random_state=0).fit(counts, **given).params_
    zeros = params["zero_probabilities"] if marked_by != "formula" else 1 / (1 + np.exp(-params["zero_coefficients"]))
    assert zeros.ravel() == pytest.approx([0.7, 0], abs=0.06)
