"""The passes that run strands side by side, against plain recursions on logarithms."""

import numpy as np
import pytest
from chain_oracles import after_steps, best_score, draw_states, forward_backward, normal_densities, path_scores, split
from numpy.testing import assert_allclose, assert_array_equal

from emkit.models.hmm.recursions.homogeneous import HomogeneousRecursions

pytestmark = pytest.mark.filterwarnings("ignore::emkit.FitWarning")


def transitions(kind, k, rng):
    stay, on = np.eye(k), np.roll(np.eye(k), 1, axis=1)
    table = {
        "mixing": rng.dirichlet(np.ones(k), k) + 2 * stay,
        "sticky": 0.9999 * stay + 1e-4 / k,
        "periodic": on,
        "ring": 0.9 * stay + 0.1 * on,
        "left to right": 0.995 * stay + 0.005 * np.eye(k, k=1),
        "frozen": stay,
    }[kind]
    return table / table.sum(axis=1, keepdims=True)


def simulated(kind, k, lengths, gap=2.0):
    rng = np.random.default_rng([k, sum(lengths)])
    initial = np.eye(k)[0] if kind == "left to right" else rng.dirichlet(np.full(k, 5))
    start = {"initial": initial, "transition": transitions(kind, k, rng)}
    start |= {"means": gap * np.arange(k), "covariances": rng.uniform(0.9, 1.1, k)}
    states = draw_states(initial, start["transition"], lengths, rng)
    return start, (start["means"][states] + rng.normal(size=len(states)))[:, None], states


def check(start, X, lengths, weights=None, labels=None):
    chain, how = (start["initial"], start["transition"]), {"lengths": lengths, "initial": "fitted"}
    densities = normal_densities(X, start["means"], start["covariances"])
    if labels is not None:
        densities[(labels[:, None] >= 0) & (labels[:, None] != np.arange(len(chain[0])))] = -np.inf
    predictive, smoothed, moves = zip(
        *(forward_backward(own, *chain) for own in split(densities, lengths)), strict=True
    )
    model = after_steps(0, start, X, lengths=lengths)
    assert_allclose(model.predict_proba(X, labels=labels, **how), np.vstack(smoothed), atol=1e-9)
    if labels is None:
        assert_allclose(model.score_samples(X, **how), np.concatenate(predictive), rtol=1e-12, atol=1e-9)
    relative, paths = densities - densities.max(axis=1, keepdims=True), model.predict(X, labels=labels, **how)
    for own, path in zip(split(relative, lengths), split(paths, lengths), strict=True):
        assert path_scores(path, own, *chain) == pytest.approx(best_score(own, *chain), rel=1e-12, abs=1e-9)

    model = after_steps(1, start, X, lengths=lengths, sample_weight=weights, labels=labels)
    weights = np.ones(len(lengths)) if weights is None else weights
    assert model.history_[0] == pytest.approx(weights @ [own.sum() for own in predictive], rel=1e-12)
    if len(model.history_) == 1:
        assert model.diagnose().verdict == "degenerate"
        return
    assert_allclose(model.initial_, weights @ [own[0] for own in smoothed] / weights.sum(), atol=1e-8)
    moves, seen = np.tensordot(weights, moves, 1), ~np.isnan(X[:, 0])
    used = moves.sum(axis=1) > 2
    assert_allclose(model.transition_[used], moves[used] / moves[used].sum(axis=1, keepdims=True), atol=1e-8)
    shares = (np.vstack(smoothed) * np.repeat(weights, lengths)[:, None])[:, used]
    if seen.all():
        assert_allclose(model.params_["means"][used, 0], X[:, 0] @ shares / shares.sum(axis=0), rtol=1e-9, atol=1e-8)


@pytest.mark.parametrize("k", [1, 2, 3, 5, 8, 17, 40])
def test_any_number_of_states_takes_the_fast_way(k, monkeypatch):
    monkeypatch.delattr(HomogeneousRecursions, "densities")
    check(*simulated("mixing", k, [1500])[:2], [1500])


# Strands begin at 400 steps and come in 30s. With 8 states, a block has 7680 steps, and blocks come in pairs.
@pytest.mark.parametrize("n", [399, 400, 401, 420, 421, 1920, 1921, 7680, 7681, 15361])
def test_lengths_around_each_threshold(n):
    check(*simulated("mixing", 8, [n])[:2], [n])


@pytest.mark.parametrize("kind", ["sticky", "periodic", "ring", "left to right", "frozen"])
@pytest.mark.parametrize(("k", "n", "gap"), [(2, 600, 0.05), (3, 2000, 3.0), (5, 2000, 30.0), (8, 8000, 0.1)])
def test_chains_that_are_slow_to_forget(kind, k, n, gap):
    check(*simulated(kind, k, [n], gap)[:2], [n])


@pytest.mark.parametrize("kind", ["mixing", "sticky", "ring", "left to right"])
@pytest.mark.parametrize("size", [15, 60, 1000])
def test_outliers(kind, size):
    start, X, _ = simulated(kind, 4, [900], 6.0)
    X[[0, 29, 30, 31, 450, 899], 0] += size * np.array([1, -1, 1, 1, -1, -1])
    check(start, X, [900])


@pytest.mark.parametrize("chance", [1e-30, 1e-120, 1e-160, 1e-320])
@pytest.mark.parametrize("gap", [8, 30])
def test_moves_that_are_all_but_ruled_out(chance, gap):
    start, X, _ = simulated("mixing", 3, [600], gap)
    check(start | {"transition": np.eye(3) + chance}, X, [600])


def test_a_gap_longer_than_a_strand_where_two_blocks_meet():
    start, X, _ = simulated("sticky", 8, [8000])
    X[3000:5000] = np.nan
    check(start, X, [8000])


@pytest.mark.parametrize("kind", ["mixing", "periodic", "left to right"])
@pytest.mark.parametrize(("k", "longest", "count"), [(3, 1, 500), (2, 6, 300), (8, 120, 140)])
def test_many_sequences_with_weights_and_labels(kind, k, longest, count):
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, longest + 1, count)
    start, X, states = simulated(kind, k, lengths)
    labels = np.where(rng.random(len(X)) < 0.05, states, -1) if kind == "mixing" else None
    check(start, X, lengths, rng.integers(0, 4, count), labels)


@pytest.mark.parametrize("kind", ["mixing", "sticky", "left to right"])
def test_threads_change_no_bit(kind):
    start, X, _ = simulated(kind, 8, [40_000])
    one, two = (after_steps(3, start, X, n_jobs) for n_jobs in (1, 2))
    assert_array_equal(one.history_, two.history_)
    for call in "predict", "predict_proba", "score_samples":
        assert_array_equal(getattr(one, call)(X), getattr(two, call)(X))
