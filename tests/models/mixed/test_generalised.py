"""Binomial and count responses, against sums over a fine grid and against statsmodels."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from repeated_measures import on_a_grid, unbalanced
from scipy import special

import emkit as em

FAMILIES = ["binomial", "poisson", "negative_binomial"]
pytestmark = pytest.mark.filterwarnings("ignore:The fit's verdict is boundary")


def counts(family, seed=0, **design):
    frame = unbalanced(seed, **design)
    rng = np.random.default_rng(seed)
    frame["n"] = rng.integers(1, 6, len(frame))
    frailties = rng.gamma(2, 0.5, len(frame)) if family == "negative_binomial" else 1
    y = (
        rng.binomial(frame.n, special.expit(frame.eta))
        if family == "binomial"
        else rng.poisson(np.exp(frame.eta) * frailties)
    )
    return frame.assign(y=y)


def made(family, terms, k=1, **settings):
    response = "cbind(y, n - y)" if family == "binomial" else "y"
    return em.MixedModel(k, f"{response} ~ t + {terms}", family, random_state=0, **settings)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("terms", ["(1 | g)", "(1 + t | g)"])
def test_the_likelihood_and_the_effects_are_those_of_a_fine_grid(family, terms):
    frame = counts(family)
    model = made(family, terms).fit(frame)
    found = model.random_effects()
    total = 0.0
    for g, own in frame.groupby("g"):
        effects, logs = on_a_grid(own, model, model.params_)
        total += special.logsumexp(logs)
        mean = special.softmax(logs) @ effects
        assert_allclose(found["mean"].loc[g], mean, atol=2e-4)
        assert_allclose(found["sd"].loc[g] ** 2, special.softmax(logs) @ (effects - mean) ** 2, atol=2e-4)
    assert model.log_likelihood_ == pytest.approx(total, abs=2e-4)
    assert model.diagnose().verdict in ("maximum", "boundary")
    assert model.n_passes_ < 40 * model.n_starts_


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("terms", "k", "n_nodes"), [("(1 | g)", 2, "auto"), ("(1 | g)", 1, 1), ("(t | g)", 1, "auto")])
def test_predictions_for_known_subjects_are_those_of_a_fine_grid(family, terms, k, n_nodes):
    frame = counts(family, deviations=(1.5, 0.3, 0, 0))
    model = made(family, terms, k, n_nodes=n_nodes, n_init=1, max_iter=5, tol=0).fit(frame)
    params = model.params_
    later = frame.drop_duplicates("g").sort_values("x").assign(t=frame.t.max() + 1)
    expected = []
    for g, t in zip(later.g, later.t, strict=True):
        logs, means, squares = [], [], []
        for c in range(k):
            effects, own = on_a_grid(frame[frame.g == g], model, params, c)
            eta = params["coefficients"][c] @ [1, t] + effects @ [1, t][: effects.shape[1]]
            mean = special.expit(eta) if family == "binomial" else np.exp(eta)
            logs.append(own + np.log(params["weights"][c]))
            means.append(mean)
            squares.append(mean + (family != "binomial") * mean**2 * (1 + params.get("dispersions", [0, 0])[c]))
        shares = special.softmax(logs)
        expected.append([np.sum(shares * means), np.sqrt(np.sum(shares * squares) - np.sum(shares * means) ** 2)])
    assert_allclose(np.transpose(model.predict(later, return_std=True)), expected, rtol=1e-3)


def test_predicted_counts_add_up_to_the_observed():
    frame = counts("poisson", deviations=(1.5, 0, 0, 0))
    model = made("poisson", "(1 | g)").fit(frame)
    many = frame.loc[frame.index.repeat(50)]
    assert model.predict(many).sum() == pytest.approx(many.y.sum(), rel=1e-5)
    new = frame.assign(g=-1)
    assert_allclose(model.predict(new), model.predict_population(new))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("terms", "n_nodes"), [("(1 | g)", 1), ("(t | g)", 1), ("(t | g)", 3), ("(t + x || g)", 2)])
def test_the_score_is_that_of_the_sum_with_any_nodes(family, terms, n_nodes):
    model = made(family, terms, n_nodes=n_nodes, max_iter=1, tol=0).fit(counts(family, 1))
    likelihood = model._result.attached().likelihood
    slopes = [(likelihood.height(z) - likelihood.height(-z)) / 2e-5 for z in 1e-5 * np.eye(likelihood.size)]
    assert_allclose(likelihood.score(likelihood.zero), slopes, atol=1e-5)


@pytest.mark.parametrize(("family", "peer"), [("poisson", smf.poisson), ("negative_binomial", smf.negativebinomial)])
def test_without_effects_it_is_the_plain_regression(family, peer):
    frame = counts("negative_binomial").assign(log_n=lambda own: np.log(own.n))
    theirs = peer("y ~ t", frame, offset=frame.log_n).fit(method="bfgs", gtol=1e-7, maxiter=200, disp=False)
    for terms, fixed in [("(0 | g)", None), ("(1 | g)", {"random_covariances": 0})]:
        model = made(family, f"offset(log(n)) + {terms}", fixed=fixed).fit(frame)
        assert model.log_likelihood_ == pytest.approx(theirs.llf, abs=1e-7)
        assert_allclose(model.standard_errors()["coefficients"][0], theirs.bse[:2], rtol=1e-4)


def test_counts_without_dispersion_are_poisson():
    frame = counts("binomial")
    model = made("negative_binomial", "(1 | g)").fit(frame)
    assert "no dispersion beyond" in model.diagnose().reason
    assert model.log_likelihood_ == pytest.approx(made("poisson", "(1 | g)").fit(frame).log_likelihood_, abs=1e-5)


def test_the_ways_to_give_a_binomial_agree():
    frame = counts("binomial")
    expected = made("binomial", "(1 | g)").fit(frame).coefficients_
    by_column = em.MixedModel(1, "y ~ t + (1 | g)", em.families.Binomial("n")).fit(frame)
    assert_allclose(by_column.coefficients_, expected)
    trials = frame.loc[frame.index.repeat(frame.n)]
    trials["y"] = np.where(trials.groupby(level=0).cumcount() < trials.y, "yes", "no")
    by_trial = em.MixedModel(1, "y ~ t + (1 | g)", "binomial").fit(trials)
    assert_allclose(by_trial.coefficients_, expected, rtol=1e-6)
    assert set(by_trial.sample(trials, 0)[0]) == {"no", "yes"}


@pytest.mark.parametrize("family", FAMILIES)
def test_draws_have_the_mean_and_spread_of_the_population(family):
    model = made(family, "(1 | g)").fit(counts(family))
    new = {"g": np.arange(40_000), "t": np.ones(40_000), "n": np.ones(40_000), "y": np.zeros(40_000)}
    drawn, _ = model.sample(new, 0)
    mean, deviation = model.predict_population({"t": [1.0]}, return_std=True)
    assert drawn.mean() == pytest.approx(mean[0], abs=4 * deviation[0] / 200)
    assert drawn.std() == pytest.approx(deviation[0], rel=0.08)


def test_a_mixture_of_counts():
    frame = counts("poisson", n_groups=40, n_rows=240, deviations=(0.3, 0, 0, 0))
    frame["y"] = np.random.default_rng(0).poisson(np.exp(frame.eta + 1.5 - (frame.g % 2) * frame.t))
    model = made("poisson", "(1 | g)", k=2).fit(frame)
    params = model.params_
    logs = [[special.logsumexp(on_a_grid(own, model, params, c)[1]) for c in (0, 1)] for _, own in frame.groupby("g")]
    assert model.log_likelihood_ == pytest.approx(special.logsumexp(logs, axis=1, b=params["weights"]).sum(), abs=1e-6)
    assert_allclose(np.sort(model.coefficients_[:, 1]), [-0.7, 0.3], atol=0.15)


def test_separation_is_the_boundary():
    frame = counts("binomial").assign(y=lambda own: np.where(own.x > 1, own.n, own.y), high=lambda own: own.x > 1)
    diagnosis = made("binomial", "high + (1 | g)").fit(frame).diagnose()
    assert diagnosis.verdict == "boundary"
    assert "off to infinity" in diagnosis.reason


def test_counts_in_the_millions():
    frame = counts("poisson")
    frame["y"] = np.random.default_rng(0).poisson(np.exp(frame.eta + 14))
    model = made("poisson", "(t | g)").fit(frame)
    assert model.diagnose().verdict == "maximum"
    assert_allclose(np.log(model.predict(frame)), frame.eta + 14, atol=0.01)


def test_a_large_variance_gets_more_nodes(tmp_path):
    frame = counts("binomial", n_groups=40, n_rows=200, deviations=(10, 0, 0, 0))
    model = made("binomial", "(1 | g)").fit(frame)
    many = made("binomial", "(1 | g)", n_nodes=200).fit(frame)
    assert model.log_likelihood_ == pytest.approx(many.log_likelihood_, abs=0.01)
    assert "integrals are coarse" in made("binomial", "(1 | g)", n_nodes=24).fit(frame).diagnose().cautions[0]
    model.save(tmp_path / "model.json")
    assert em.load(tmp_path / "model.json").score(frame) == model.score(frame)


@pytest.mark.parametrize("terms", ["(1 | g)", "(t | g)"])
def test_a_variance_that_runs_off_ends_the_fit(terms):
    g, t = np.divmod(np.arange(240), 6)
    has_happened = t >= np.random.default_rng(0).integers(0, 8, 40)[g]
    model = em.MixedModel(1, f"y ~ t + {terms}", "binomial").fit({"g": g, "t": t, "y": has_happened})
    assert "sd of over 25" in model.diagnose().reason
    assert model.n_passes_ < 200


def test_a_variance_that_is_held_on_its_way_is_the_boundary():
    g = np.repeat(range(4), [6, 2, 5, 3])
    t = [0.28, 1.01, 0.38, -0.29, -1.49, -0.78, -0.65, 1.15, -2.13, 0.54, -0.49, 0.49, -1.92, -0.2, 0.57, 0.03]
    frame = {"g": g, "t": t, "y": ~np.isin(range(16), [8, 12, 14])}
    model = em.MixedModel(1, "y ~ t + (t || g)", "binomial", n_nodes=1).fit(frame)
    assert "sd of over 25" in model.diagnose().reason
    assert model.n_iter_ < 200


def test_a_large_variance_may_be_fixed_or_come_back():
    frame = counts("binomial")
    held = made("binomial", "(1 | g)", fixed={"random_covariances": 900}).fit(frame)
    assert held.params_["random_covariances"].item() == pytest.approx(900)
    far = made("binomial", "(1 | g)", start={"random_covariances": 10_000}).fit(frame)
    assert far.log_likelihood_ == pytest.approx(made("binomial", "(1 | g)").fit(frame).log_likelihood_)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_an_arm_without_events_gets_a_verdict_and_no_warning_from_numpy():
    rng = np.random.default_rng(0)
    g = np.arange(240) // 6
    frame = {"g": g, "arm": g % 2, "y": rng.poisson(np.exp(1 + rng.normal(size=40)[g])) * (g % 2)}
    model = em.MixedModel(1, "y ~ arm + (1 | g)", "poisson").fit(frame)
    assert "off to infinity" in model.diagnose().reason
    assert_allclose(model.predict(frame)[g % 2 == 0], 0, atol=1e-6)
