"""What a fitted HMM is asked for, against closed forms."""

import numpy as np
import pytest
from hmm_series import INTERLEAVED, LENGTHS, SERIES, STATES, VALUES, by_hand, emissions, hmm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import emkit as em

FIRST = SERIES[:70]


@pytest.fixture(scope="module")
def model():
    return hmm().fit(SERIES, groups="id")


def test_the_chain_in_the_long_run(model):
    leaving = model.transition_[[0, 1], [1, 0]]
    assert_allclose(model.stationary_distribution_, leaving[::-1] / leaving.sum())
    assert_allclose(model.expected_stays_, 1 / leaving)


def test_where_new_sequences_start(model):
    single, gap = hmm().fit(VALUES), [[np.nan]]
    assert_allclose(model.filter(gap)[0], model.initial_)
    assert_allclose(single.filter(gap)[0], [0.5, 0.5])
    assert_allclose(single.filter(gap, initial="fitted")[0], single.initial_)
    assert_allclose(single.filter(gap, initial="stationary")[0], single.stationary_distribution_)
    assert_allclose(single.filter(gap, initial=[0.2, 0.8])[0], [0.2, 0.8])
    assert_allclose(hmm(initial=[0.3, 0.7]).fit(VALUES).filter(gap)[0], [0.3, 0.7])
    for wrong in ([1, 1], [1], [np.nan, 1], "first"):
        with pytest.raises(em.InputError, match=r"^initial"):
            model.filter(gap, initial=wrong)


@pytest.mark.parametrize(
    "rows",
    [
        FIRST.x.tolist(),
        [None if np.isnan(x) else x for x in FIRST.x],
        list(VALUES[:70]),
        FIRST.to_dict("records"),
        [row for _, row in FIRST.iterrows()],
        [FIRST[:1], FIRST[1:30], FIRST.x[30:31], FIRST.x[31:50], VALUES[50:60, 0], VALUES[60:70].tolist()],
    ],
)
def test_the_online_filter_is_the_filter(rows, model):
    online, (expected, total) = model.online_filter(), by_hand(model, VALUES[:70], model.initial_)
    assert_allclose(np.vstack([online.update(row) for row in rows]), expected, atol=1e-12)
    assert_allclose(online.log_likelihood, total)
    assert_allclose(model.filter(FIRST), expected, atol=1e-12)


def test_a_gaussian_forecast(model):
    last, found = by_hand(model, VALUES[:70], model.initial_)[0][-1], model.forecast(FIRST, 4, level=0.8)
    states = np.array([last @ np.linalg.matrix_power(model.transition_, h) for h in range(1, 5)])
    assert_allclose(found.states, states)
    assert_allclose(found.mean, states @ model.means_)
    for end, share in ((found.lower, 0.1), (found.upper, 0.9)):
        assert_allclose(np.sum(states * emissions(model).cdf(end), axis=1), share)
    for several in (SERIES, [VALUES, VALUES[:9]]):
        with pytest.raises(em.InputError, match="continues one sequence"):
            model.forecast(several)


def test_a_forecast_of_counts():
    counts = np.random.default_rng(1).poisson(2 + 9 * STATES)[:, None]
    model = hmm(family="poisson").fit(counts)
    found, rates = model.forecast(counts, 3), model.params_["rates"]
    cumulative = found.states @ stats.poisson.cdf(np.arange(50), rates)
    assert_allclose(found.mean, found.states @ rates)
    assert_array_equal(found.lower[:, 0], (cumulative < 0.025).sum(axis=1))
    assert_array_equal(found.upper[:, 0], (cumulative < 0.975).sum(axis=1))


def test_samples_follow_the_model(model):
    X, states = model.sample(random_state=0, lengths=[2] * 20_000, initial=[0.3, 0.7])
    pairs = np.bincount(2 * states[::2] + states[1::2]).reshape(2, 2) / 20_000
    assert_allclose(pairs, [[0.3], [0.7]] * model.transition_, atol=0.01)
    assert_allclose([X[states == j].mean() for j in range(2)], model.means_[:, 0], atol=0.03)


def test_drawn_paths_have_the_smoothed_shares(model):
    paths = model.sample_paths(INTERLEAVED, 4000, random_state=0)
    assert_allclose(paths.mean(axis=0), model.predict_proba(INTERLEAVED)[:, 1], atol=0.03)


def test_gaps_are_filled_from_the_whole_sequence(model):
    expected = SERIES.x.where(SERIES.x.notna(), model.predict_proba(SERIES) @ model.means_[:, 0])
    filled = model.impute(INTERLEAVED)
    assert filled.id.equals(INTERLEAVED.id)
    assert_allclose(filled.x, expected[INTERLEAVED.index])
    frames = model.impute([FIRST, SERIES[70:130]])
    assert_allclose(frames[1].x, expected[70:130])
    assert_allclose(model.impute([VALUES[:70, 0], VALUES[70:130, 0]])[0], expected[:70])
    assert model.impute(SERIES, draw=True, random_state=0).x.notna().all()


@pytest.mark.parametrize("criterion", ["bic", "cv"])
def test_select_finds_two_states(criterion, model):
    best = em.select(hmm(), INTERLEAVED, groups="id", n_components=[1, 2], criterion=criterion).best_estimator_
    assert_allclose(best.log_likelihood_, model.log_likelihood_, atol=1e-5)
    assert_array_equal(best.predict(SERIES), best.predict(VALUES, lengths=LENGTHS))


@pytest.mark.parametrize("method", ["sandwich", "bootstrap", "parametric_bootstrap"])
def test_errors_from_many_sequences_agree(method, model):
    X, _ = model.sample(random_state=1, lengths=[15] * 60, initial="uniform")
    fitted = hmm().fit(X, lengths=[15] * 60)
    found = fitted.standard_errors(method=method, random_state=0)
    for name, expected in fitted.standard_errors().items():
        assert_allclose(found[name], expected, rtol=0.3)


def test_known_states_may_use_some_of_the_names():
    model = hmm().fit(VALUES, labels=[("low", "high")[s] if i % 9 == 0 else None for i, s in enumerate(STATES)])
    shares = model.predict_proba([[np.nan], [np.nan]], labels=["low", None])
    assert_allclose(shares, [[0, 1], model.transition_[1]], atol=1e-12)
    with pytest.raises(em.InputError, match="one is 'middle'"):
        model.predict([[1.0]], labels=["middle"])


def test_setting_one_of_hmmlearns_attributes_says_what_to_do_instead():
    with pytest.raises(AttributeError, match="start="):
        em.HMM(2).transmat_ = np.eye(2)
