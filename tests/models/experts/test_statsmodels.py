"""One component, and switching regressions, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from regressions import two_lines
from scipy.special import expit

import emkit as em
from emkit.families import Binomial

NEWTON = {"method": "newton", "disp": 0, "tol": 1e-12}


@pytest.fixture
def data():
    rng, frame = np.random.default_rng(1), two_lines(500)
    frame["t"], frame["n"], frame["times"] = rng.uniform(0.5, 2, 500), *rng.integers(1, [[12], [4]], (2, 500))
    eta = 0.8 + 0.5 * frame["x"] - 0.4 * (frame["g"] == "b") + np.log(frame["t"])
    kept = rng.random(500) > expit(frame["z"] - 1)
    return frame.assign(
        gaussian=eta + rng.normal(size=500),
        poisson=rng.poisson(np.exp(eta)),
        binomial=rng.binomial(frame["n"], expit(eta)),
        bernoulli=rng.binomial(1, expit(eta)),
        spread=rng.poisson(np.exp(eta) * rng.gamma(3, 1 / 3, 500)),
    ).assign(inflated=lambda own: own["spread"] * kept)


def design(data):
    return np.c_[np.ones(len(data)), data["x"], data["g"] == "b", data["g"] == "c"]


def assert_agrees(model, log_likelihood, values, errors):
    assert model.log_likelihood_ == pytest.approx(log_likelihood, abs=1e-6)
    assert model.n_parameters_ == sum(map(np.size, values.values()))
    for name, own in model.standard_errors().items():
        if name in values:
            free = ~np.isnan(own)
            assert_allclose(model.params_[name][free], np.ravel(values[name]), rtol=1e-4, atol=1e-6, err_msg=name)
            assert_allclose(own[free], np.ravel(errors[name]), rtol=1e-3, err_msg=name)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", ["gaussian", "poisson", "binomial", "bernoulli"])
def test_generalised_linear_models(data, name, weighted):
    weights = data["times"] if weighted else None
    model = em.MixtureOfExperts(1, f"{name} ~ x + g + offset(log(t))", Binomial("n") if name == "binomial" else name)
    model.fit(data, sample_weight=weights)
    y = np.c_[data[name], data["n"] - data[name]] if name == "binomial" else data[name].to_numpy()
    family = {"gaussian": sm.families.Gaussian, "poisson": sm.families.Poisson}.get(name, sm.families.Binomial)()
    glm = sm.GLM(y, design(data), family, offset=np.log(data["t"].to_numpy()), freq_weights=weights)
    peer = glm.fit(tol=1e-12)
    values, errors = {"coefficients": peer.params}, {"coefficients": peer.bse}
    if name == "gaussian":  # statsmodels divides by the residual degrees of freedom.
        n = glm.wnobs
        scale = np.sqrt(peer.deviance / n)
        values["scales"] = scale
        errors = {"coefficients": peer.bse * scale / peer.scale**0.5, "scales": scale / np.sqrt(2 * n)}
    assert_agrees(model, peer.llf, values, errors)
    assert_allclose(model.predict(data), peer.mu * (data["n"] if name == "binomial" else 1), rtol=1e-5, atol=1e-6)


def test_the_sandwich(data):
    model = em.MixtureOfExperts(1, "spread ~ x + g", "poisson").fit(data)
    peer = sm.GLM(data["spread"], design(data), sm.families.Poisson()).fit(cov_type="HC0")
    assert_allclose(model.standard_errors("sandwich")["coefficients"][0], peer.bse, rtol=2e-3)


def test_categories(data):
    model = em.MixtureOfExperts(1, "g ~ x + poisson", "categorical").fit(data)
    peer = sm.MNLogit(pd.Categorical(data["g"]).codes, sm.add_constant(data[["x", "poisson"]].to_numpy())).fit(**NEWTON)
    assert_agrees(model, peer.llf, {"coefficients": peer.params.T}, {"coefficients": peer.bse.T})
    assert_allclose(model.level_probabilities(data), peer.predict(), atol=1e-6)
    assert list(model.predict(data)) == list(np.array(list("abc"))[peer.predict().argmax(axis=1)])


@pytest.mark.parametrize("family", ["negative_binomial", "zero_inflated_poisson", "zero_inflated_negative_binomial"])
def test_counts(data, family):
    inflated, offset = "inflated" in family, np.log(data["t"].to_numpy())
    response = "inflated" if inflated else "spread"
    model = em.MixtureOfExperts(1, f"{response} ~ x + g + offset(log(t))" + " | z" * inflated, family).fit(data)
    given = data[response].to_numpy(), design(data)
    if inflated:
        kind = sm.ZeroInflatedPoisson if "poisson" in family else sm.ZeroInflatedNegativeBinomialP
        peer = kind(*given, exog_infl=sm.add_constant(data["z"].to_numpy()), offset=offset)
    else:
        peer = sm.NegativeBinomial(*given, offset=offset)
    fitted = peer.fit(method="bfgs", gtol=1e-7, maxiter=500, disp=0)
    # The analytic Hessian of statsmodels' zero-inflated Poisson lacks the block between its two parts.
    errors = np.sqrt(np.linalg.inv(-sm.tools.numdiff.approx_hess(fitted.params, peer.loglike)).diagonal())
    places = {"zero_coefficients": slice(2), "coefficients": slice(2, 6)} if inflated else {"coefficients": slice(4)}
    values, own = ({name: whole[place] for name, place in places.items()} for whole in (fitted.params, errors))
    if "negative" in family:
        values["sizes"], own["sizes"] = 1 / fitted.params[-1], errors[-1] / fitted.params[-1] ** 2
    assert_agrees(model, fitted.llf, values, own)
    assert_allclose(model.predict(data), fitted.predict(), rtol=1e-4)


def test_switching_regression():
    rng = np.random.default_rng(2)
    x, state = rng.normal(size=300), np.cumsum(rng.random(300) < 0.1) % 2
    data = pd.DataFrame({"x": x, "y": np.where(state, 2 - x, x) + rng.normal(0, 0.5 + 0.3 * state)})
    model = em.HMM(2, formula="y ~ x", initial="stationary", random_state=0).fit(data)
    peer = sm.tsa.MarkovRegression(data["y"].to_numpy(), 2, exog=x, switching_variance=True)

    def flat(params, variances):
        return np.r_[params["transition"][:, 0], params["coefficients"].T.ravel(), variances]

    scales, errors = model.params_["scales"], model.standard_errors()
    ours = flat(model.params_, scales**2)
    there = peer.smooth(ours, cov_type="approx")
    assert model.log_likelihood_ == pytest.approx(there.llf, abs=1e-8)
    assert model.log_likelihood_ > peer.fit().llf - 1e-6
    assert_allclose(model.predict_proba(data), there.smoothed_marginal_probabilities, atol=1e-8)
    assert_allclose(flat(errors, 2 * scales * errors["scales"]), there.bse, rtol=1e-3)
