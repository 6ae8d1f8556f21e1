"""Normal responses, against the likelihood with one large covariance matrix."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from repeated_measures import columns, covariance, normal_log_likelihood, unbalanced
from scipy import optimize, stats

import emkit as em

TERMS = [
    "(1 | g)",
    "(1 + t | g)",
    "(t || g)",
    "(0 + t | g) + (1 + x | g)",
    "(1 | s/g)",
    "(1 | g) + (1 | h)",
    "(1 + t | g) + (1 + x | h)",
    "(1 | h) + (t || g) + (1 | s)",
]
quietly = pytest.mark.filterwarnings("ignore:The fit's verdict is boundary")


def best_nearby(frame, model):
    """A general optimiser from beside the fit, with each covariance as the square of a free matrix."""
    params = model.params_
    names = [name for name in params if name != "weights"]
    patterns = {name: model._fitted.space.constraints[name].free for name in names}

    def root(name):
        if not name.startswith("random"):
            return np.log(params[name]) if name == "residual_variances" else params[name]
        values, axes = np.linalg.eigh(params[name])
        return (axes * np.sqrt(values.clip(0) + 1e-3)) @ axes.mT

    def loss(vector):
        parts = np.split(vector, np.cumsum([params[name].size for name in names]))
        own = {
            name: part.reshape(params[name].shape) * patterns[name] for name, part in zip(names, parts, strict=False)
        }
        own |= {name: own[name] @ own[name].mT for name in names if name.startswith("random")}
        V = covariance(frame, model, own | {"residual_variances": np.exp(own["residual_variances"])})
        X = columns(frame, model.columns_["coefficients"])
        residuals = frame.y.to_numpy() - X @ own["coefficients"][0]
        value = np.linalg.slogdet(2 * np.pi * V)[1] + residuals @ np.linalg.solve(V, residuals)
        return (value + model.reml * np.linalg.slogdet(X.T @ np.linalg.solve(V, X) / (2 * np.pi))[1]) / 2

    start = np.concatenate([root(name) for name in names], axis=None)
    return -optimize.minimize(loss, start, options={"maxiter": 12}).fun


@quietly
@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(TERMS), st.booleans(), st.integers(0, 999), st.sampled_from([0.0, 0.3, 1.0, 20.0]))
def test_the_fit_is_the_maximum_of_the_textbook_likelihood(terms, reml, seed, scale):
    frame = unbalanced(seed, n_rows=60, deviations=scale * np.array([1, 0.5, 0.7, 0.8]))
    model = em.MixedModel(1, f"y ~ t + x + {terms}", reml=reml).fit(frame)
    assert model.log_likelihood_ == pytest.approx(normal_log_likelihood(frame, model, model.params_), abs=1e-7)
    assert model.diagnose().verdict in ("maximum", "boundary")
    assert model.n_passes_ < 60
    if seed % 3 == 0:
        assert best_nearby(frame, model) < model.log_likelihood_ + 1e-6


@quietly
@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize("reml", [False, True])
def test_the_score_is_the_gradient_of_the_likelihood(terms, reml):
    model = em.MixedModel(1, f"y ~ t + x + {terms}", reml=reml, max_iter=0).fit(unbalanced())
    likelihood = model._result.attached().likelihood
    slopes = [(likelihood.height(z) - likelihood.height(-z)) / 2e-5 for z in 1e-5 * np.eye(likelihood.size)]
    assert_allclose(likelihood.score(likelihood.zero), slopes, atol=1e-6)


@quietly
@pytest.mark.parametrize("terms", ["(1 + t | g)", "(1 + t | g) + (1 + x | h)", "(1 | s) + (t || g)"])
def test_effects_and_predictions_are_conditional_normals(terms):
    frame = unbalanced(3)
    model = em.MixedModel(1, f"y ~ t + {terms}").fit(frame)
    params = model.params_
    precision = np.linalg.inv(V := covariance(frame, model, params))
    fixed_part = columns(frame, ["Intercept", "t"]) @ params["coefficients"][0]
    weighted = precision @ (frame.y - fixed_part)
    for name, factor in zip(("random_covariances", "random_covariances_2"), model.n_groups_, strict=False):
        for level, found in model.random_effects(factor=factor).iterrows():
            cross = params[name][0] @ columns(frame, model.columns_[name]).T * (frame[factor] == level).to_numpy()
            assert_allclose(found["mean"], cross @ weighted, atol=1e-9)
            assert_allclose(found["sd"] ** 2, np.diag(params[name][0] - cross @ precision @ cross.T), atol=1e-9)
    signal = V - params["residual_variances"] * np.eye(len(V))
    assert_allclose(model.predict(frame), fixed_part + signal @ weighted)
    assert_allclose(model.predict_population(frame, return_std=True), [fixed_part, np.sqrt(V.diagonal())])
    if len(model.n_groups_) == 1:
        assert_allclose(model.predict(frame, return_std=True)[1] ** 2, np.diag(V - signal @ precision @ signal))


@pytest.mark.parametrize("reml", [False, True])
def test_a_balanced_design_has_the_exact_t_and_f(reml):
    """For a treatment of whole groups, those of the groups' means."""
    rng = np.random.default_rng(0)
    g = np.arange(60) // 5
    frame = pd.DataFrame(
        {"g": g, "arm": np.array(list("abc"))[g % 3], "y": rng.normal(size=12)[g] + rng.normal(size=60)}
    )
    means = frame.groupby(["arm", "g"]).y.mean()
    model = em.MixedModel(1, "y ~ arm + (1 | g)", reml=reml).fit(frame)
    assert model.wald_test(lambda p: p["coefficients"][0, 1:]).p_value == pytest.approx(
        stats.f_oneway(*(means[arm] for arm in "abc")).pvalue, rel=1e-5
    )
    model.fit(frame[frame.arm != "c"])
    test = stats.ttest_ind(means["b"], means["a"])
    assert_allclose(np.array(model.conf_int()["coefficients"])[:, 0, 1], test.confidence_interval(), rtol=1e-5)
    assert_allclose(model.conf_int(of=lambda p: p["coefficients"][0, 1]), test.confidence_interval(), rtol=1e-5)
    entry = model.summary().entries[1]
    assert_allclose([entry.lower, entry.upper, entry.p_value], [*test.confidence_interval(), test.pvalue], rtol=1e-5)


@pytest.mark.parametrize("terms", ["(1 | g)", "(1 | g) + (1 | h)"])
def test_a_variance_of_zero_is_reached_exactly_and_quickly(terms):
    frame = unbalanced(deviations=(0, 0, 1, 0))
    frame["y"] -= frame.groupby("g").y.transform("mean")
    with pytest.warns(em.FitWarning, match="the variance of Intercept is zero between the groups of g"):
        model = em.MixedModel(1, f"y ~ 1 + {terms}", n_init=1).fit(frame)
    assert model.params_["random_covariances"].item() == 0
    assert model.diagnose().verdict == "boundary"
    assert model.n_passes_ < 20
    assert np.isnan(model.standard_errors()["random_covariances"]).all()
    if terms == "(1 | g)":
        assert model.log_likelihood_ == pytest.approx(stats.norm.logpdf(frame.y, 0, frame.y.std(ddof=0)).sum())


def test_a_start_at_zero_is_left():
    frame = unbalanced()
    usual = em.MixedModel(1, "y ~ t + (t | g)").fit(frame)
    model = em.MixedModel(1, "y ~ t + (t | g)", start={"random_covariances": np.zeros((2, 2))}).fit(frame)
    assert model.log_likelihood_ == pytest.approx(usual.log_likelihood_)


def test_a_perfect_correlation_is_named():
    frame = unbalanced(1, deviations=(0, 0, 0, 0))
    frame["y"] += np.linspace(-2, 2, 12)[frame.g] * (1 + frame.t)
    with pytest.warns(em.FitWarning, match="Intercept and t are perfectly correlated"):
        model = em.MixedModel(1, "y ~ t + (t | g)").fit(frame)
    assert np.linalg.det(model.params_["random_covariances"][0]) == pytest.approx(0, abs=1e-12)
    assert best_nearby(frame, model) < model.log_likelihood_ + 1e-6


def test_many_predictors_take_the_rows_and_agree():
    frame = unbalanced(n_groups=30, n_rows=150)
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(150, 20))).add_prefix("z")
    frame = frame.join(noise)
    model = em.MixedModel(1, f"y ~ {' + '.join(noise)} + (1 | g)", reml=True).fit(frame)
    assert not model._fitted.model.family.keeps_products
    assert model.log_likelihood_ == pytest.approx(normal_log_likelihood(frame, model, model.params_))
    assert model.diagnose().verdict == "maximum"


def test_a_large_crossed_block():
    frame = unbalanced(n_groups=90, n_rows=400)
    frame["h"] = np.random.default_rng(1).integers(80, size=400)
    frame["y"] += np.sin(frame.h)
    model = em.MixedModel(1, "y ~ t + (1 | g) + (1 | h)").fit(frame)
    assert model.log_likelihood_ == pytest.approx(normal_log_likelihood(frame, model, model.params_))
    assert model.diagnose().verdict == "maximum"


@quietly
@pytest.mark.parametrize("terms", ["(1 + t | g)", "(1 + t + x | g)", "(t || g) + (1 | h)"])
@pytest.mark.parametrize("reml", [False, True])
def test_the_information_is_the_hessian(terms, reml):
    model = em.MixedModel(1, f"y ~ t + x + {terms}", reml=reml).fit(unbalanced())
    for name, errors in model.standard_errors("hessian").items():
        assert_allclose(model.standard_errors()[name], errors, rtol=2e-3, err_msg=name)


def balanced():
    rng = np.random.default_rng(0)
    g, t = np.divmod(np.arange(180), 10)
    effects = rng.normal(size=(3, 18))[:, g]
    y = 2 * effects[0] + effects[1] * (t - 4) + effects[2] * (t - 4) ** 2 / 3 + rng.normal(size=180)
    return pd.DataFrame({"g": g, "t": t, "y": y})


@pytest.mark.parametrize(
    ("terms", "degree", "unit", "offset"), [("t + I(t**2)", 2, 1, 2010), ("t", 1, 1, 2460000), ("t", 1, 600, 1.7e9)]
)
def test_an_offset_in_a_slope_changes_no_verdict_or_interval(terms, degree, unit, offset):
    """The exact interval is that of the mean of the groups' own coefficients."""
    frame = balanced()
    own = np.polyfit(np.arange(10), frame.y.to_numpy().reshape(18, 10).T, degree)[0]
    usual = em.MixedModel(1, f"y ~ {terms} + ({terms} | g)").fit(frame)
    model = em.MixedModel(1, usual.formula).fit(frame.assign(t=frame.t * unit + offset))
    assert model.diagnose().verdict == "maximum"
    found = np.array(model.conf_int()["coefficients"])[:, 0, -1] * unit
    assert_allclose(found, stats.ttest_1samp(own, 0).confidence_interval(), rtol=1e-3)
    errors = [fit.standard_errors()["random_covariances"][0, -1, -1] for fit in (model, usual)]
    assert errors[0] * unit**2 == pytest.approx(errors[1], rel=0.01)


@pytest.mark.parametrize("terms", ["(t | g)", "(x + t | g)", "(t + I(t**2) | g)", "(1 | h) + (t | g)"])
def test_an_offset_that_leaves_no_digits_is_named(terms):
    frame = unbalanced()
    with pytest.raises(em.InputError, match=r"'t' is so far from zero.*Subtract its offset"):
        em.MixedModel(1, f"y ~ t + {terms}").fit(frame.assign(t=frame.t + (2e4 if "**" in terms else 1e8)))


@quietly
def test_a_lower_maximum_of_the_variances_is_left():
    rng = np.random.default_rng(1102)
    n_groups = rng.choice([6, 10, 20, 40])
    g = np.repeat(np.arange(n_groups), [12, *rng.choice([1, 2, 3, 5, 12], n_groups)[1:]])
    t = rng.normal(size=len(g)) + rng.choice([0, 3])
    levels, slopes = rng.choice([0, 1, 5], 2)[:, None] * rng.normal(size=(2, n_groups))
    frame = pd.DataFrame({"g": g, "t": t, "y": levels[g] + slopes[g] * t + rng.normal(size=len(g))})
    once, model, often = (em.MixedModel(1, "y ~ t + (t | g)", n_init=n).fit(frame) for n in (1, "auto", 6))
    assert normal_log_likelihood(frame, model, model.params_) > once.log_likelihood_ + 1
    assert often.log_likelihood_ == pytest.approx(model.log_likelihood_)
    assert (once.n_starts_, often.n_starts_) == (1, 6)
    assert em.MixedModel(1, "y ~ t + (t | g)").fit(balanced()).n_starts_ == 1


@quietly
@pytest.mark.parametrize("effects", ["1", "1 + t"])
def test_the_profile_of_a_singular_fit_lets_its_variances_rise(effects):
    """At each limit, the best textbook likelihood is lower by half of the chi-squared quantile."""
    frame = unbalanced(n_rows=60, deviations=(0, 0, 0, 0))
    frame["y"] -= 0.7 * frame.groupby("g").y.transform("mean")
    model = em.MixedModel(1, f"y ~ 1 + ({effects} | g)").fit(frame)
    assert model.diagnose().verdict == "boundary"
    if effects == "1":
        found = model.conf_int(method="profile")
        assert found["random_covariances"].lower.item() == 0
        limits = [(None, found["random_covariances"].upper.item()), (found["coefficients"].upper.item(), None)]
    else:
        limits = [(None, model.conf_int(method="profile", of=lambda p: p["random_covariances"][0, 0, 0]).upper)]
    Z = columns(frame, model.columns_["random_covariances"])
    together = np.equal.outer(frame.g.to_numpy(), frame.g.to_numpy())
    y = frame.y.to_numpy()

    def loss(free, level, variance):
        root = np.array([[free[2] if variance is None else np.sqrt(variance), 0], free[3:]])
        loadings = Z @ root[: Z.shape[1]]
        V = together * (loadings @ loadings.T) + np.exp(free[1]) * np.eye(len(y))
        residuals = y - (free[0] if level is None else level)
        return (np.linalg.slogdet(2 * np.pi * V)[1] + residuals @ np.linalg.solve(V, residuals)) / 2

    for held in limits:
        best = -optimize.minimize(loss, np.full(5, 0.2), args=held, tol=1e-4).fun
        assert model.log_likelihood_ - best == pytest.approx(stats.chi2.ppf(0.95, 1) / 2, abs=1e-3)


def test_a_response_that_is_constant_within_groups_is_told_so():
    frame = unbalanced()
    with pytest.warns(em.FitWarning, match="constant within each group, fit a plain regression"):
        model = em.MixedModel(1, "y ~ t + (1 | g)").fit(frame.assign(y=np.sin(frame.g)))
    assert model.diagnose().verdict == "degenerate"
