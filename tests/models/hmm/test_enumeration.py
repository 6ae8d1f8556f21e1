"""On tiny models, every result equals a sum or a maximum over all paths."""

import itertools

import numpy as np
import pytest
from chain_oracles import after_steps, chain, draw_states, normal_densities, path_scores, split, total
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import emkit as em

pytestmark = pytest.mark.filterwarnings("ignore::emkit.FitWarning")


@st.composite
def cases(draw):
    k, lengths = draw(st.integers(1, 3)), [*draw(st.lists(st.integers(1, 5), min_size=1, max_size=3)), 6]
    rng, n = np.random.default_rng(draw(st.integers(0, 10**6))), sum(lengths)
    table = rng.uniform(0.05, 1, (k + 1, k)) * (rng.random((k + 1, k)) >= draw(st.sampled_from([0, 0.5])))
    table[np.arange(k + 1), rng.integers(k, size=k + 1)] += 0.2
    table /= table.sum(axis=1, keepdims=True)
    start = {"initial": table[0], "transition": table[1:]}
    start |= {"means": rng.normal(size=k) * draw(st.sampled_from([1, 20])), "covariances": rng.uniform(0.5, 2, k)}
    states = draw_states(table[0], table[1:], lengths, rng)
    X = start["means"][states] + rng.normal(size=n)
    X[rng.integers(n)] += draw(st.sampled_from([0, 50, -300]))
    X[:-3][rng.random(n - 3) < draw(st.sampled_from([0, 0.3]))] = np.nan
    labels = np.where(rng.random(n) < 0.3, states, -1) if draw(st.booleans()) else None
    weights = np.r_[rng.integers(0, 4, len(lengths) - 1), 2] if draw(st.booleans()) else None
    return start, X[:, None], lengths, labels, weights


def densities_of(start, X, labels):
    densities = normal_densities(X, start["means"], start["covariances"])
    if labels is not None:
        densities[(labels[:, None] >= 0) & (labels[:, None] != np.arange(densities.shape[1]))] = -np.inf
    return densities


def enumerated(densities, start):
    """The log-likelihood, the best path's score, the smoothed probabilities and the expected moves."""
    n, k = densities.shape
    paths = np.array(list(itertools.product(range(k), repeat=n)))
    scores = path_scores(paths, densities, start["initial"], start["transition"])
    chances, visits = np.exp(scores - total(scores)), np.eye(k)[paths]
    moves = np.einsum("p,pti,ptj->ij", chances, visits[:, :-1], visits[:, 1:])
    return total(scores), scores.max(), np.tensordot(chances, visits, 1), moves


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(cases())
def test_calls_on_data(case):
    start, X, lengths, labels, _ = case
    model, how = after_steps(0, start, X, lengths=lengths), {"lengths": lengths, "initial": "fitted"}
    found = model.predict(X, labels=labels, **how), model.predict_proba(X, labels=labels, **how)
    for densities, path, smoothed in zip(
        *(split(values, lengths) for values in (densities_of(start, X, labels), *found)), strict=True
    ):
        _, best, expected, _ = enumerated(densities, start)
        assert path_scores(path, densities, start["initial"], start["transition"]) == pytest.approx(best, abs=1e-9)
        assert_allclose(smoothed, expected, atol=1e-9)
    found = model.filter(X, **how), model.score_samples(X, **how)
    for densities, filtered, predictive in zip(
        *(split(values, lengths) for values in (densities_of(start, X, None), *found)), strict=True
    ):
        so_far = [enumerated(densities[: t + 1], start) for t in range(len(densities))]
        assert_allclose(filtered, [part[2][-1] for part in so_far], atol=1e-9)
        assert_allclose(predictive.cumsum(), [part[0] for part in so_far], atol=1e-9)


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(cases())
def test_the_likelihood_and_one_step(case):
    start, X, lengths, labels, weights = case
    model = after_steps(1, start, X, lengths=lengths, labels=labels, sample_weight=weights)
    weights = np.ones(len(lengths)) if weights is None else weights
    parts = [enumerated(densities, start) for densities in split(densities_of(start, X, labels), lengths)]
    log_likelihoods, _, smoothed, moves = zip(*parts, strict=True)
    assert model.history_[0] == pytest.approx(weights @ log_likelihoods, abs=1e-8)
    shares = np.vstack(smoothed) * np.repeat(weights, lengths)[:, None]
    if len(model.history_) == 1:  # A step that would collapse a state is not taken.
        assert model.diagnose().verdict == "degenerate"
        return
    assert_allclose(model.initial_, weights @ [own[0] for own in smoothed] / weights.sum(), atol=1e-8)
    moves = np.tensordot(weights, moves, 1)
    left = moves.sum(axis=1) > 1e-3
    assert_allclose(model.transition_[left], moves[left] / moves[left].sum(axis=1, keepdims=True), atol=1e-7)
    missing = np.isnan(X[:, 0])
    for state in np.flatnonzero(shares.sum(axis=0) > 1e-3):
        filled = np.where(missing, start["means"][state], X[:, 0])
        mean = np.average(filled, weights=shares[:, state])
        variance = np.average((filled - mean) ** 2 + missing * start["covariances"][state], weights=shares[:, state])
        assert model.params_["means"][state, 0] == pytest.approx(mean, abs=1e-7)
        if variance > 0.1:
            assert model.params_["covariances"][state].item() == pytest.approx(variance, rel=1e-7)


@pytest.mark.parametrize("n", [30, 3000])
def test_with_equal_transition_rows_the_likelihood_is_the_mixtures(n):
    X, weights, emissions = chain(n)[0], [0.3, 0.7], {"means": [0.5, 3], "covariances": [1, 2]}
    mixture = em.Mixture(2, "gaussian", start=emissions | {"weights": weights}, max_iter=0).fit(X)
    model = after_steps(0, emissions | {"initial": weights, "transition": [weights] * 2}, X)
    assert model.log_likelihood_ == pytest.approx(mixture.log_likelihood_, rel=1e-13)
    assert_allclose(model.score_samples(X, initial="fitted"), mixture.score_samples(X), atol=1e-12)
    assert_allclose(model.predict_proba(X, initial="fitted"), mixture.predict_proba(X), atol=1e-12)
