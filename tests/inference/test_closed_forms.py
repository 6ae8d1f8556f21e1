"""The closed forms against differences, which share none of their formulas. No fit here needs to be at a maximum."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import emkit as em
from emkit.engine.numerical.curvature import inverse_root
from emkit.families import Factors, Gamma, StudentT, ZeroInflated
from emkit.families.gaussian import STRUCTURES
from emkit.inference.local_likelihood import LocalLikelihood
from emkit.inference.observed_information import louis, oakes, row_score_products
from emkit.models.hmm.model import HiddenMarkov

N = 2400  # Enough for the sums over pairs of components.
rng = np.random.default_rng(0)
GROUPS = np.arange(N) // 12
Z = rng.integers(3, size=N // 4).repeat(4)
POINTS = rng.normal(size=(N, 3)) @ [[1, 0.5, 0], [0, 1, 0.3], [0, 0, 1]] * (1 + Z[:, None] / 4) + 2.5 * Z[:, None]
HEAVY = 4 * Z[:, None] + rng.normal(size=(N, 3)) / np.sqrt(rng.chisquare(4, (N, 1)) / 4)
WIDE = rng.normal(size=(N, 2)) @ rng.normal(size=(2, 6)) + rng.normal(size=(N, 6)) + 3 * (Z[:, None] > 0)
COUNTS = rng.poisson(rng.gamma(4, (1 + 3 * Z[:, None]) / 4 * [1, 2, 3]))
ANSWERS = rng.binomial(2, 0.2 + 0.3 * Z[:, None], (N, 5))
AMOUNTS = rng.weibull(2, (N, 2)) * (1 + 3 * Z[:, None])
x = rng.normal(size=N)
FRAME = pd.DataFrame(
    {
        "x": x,
        "of_group": np.cos(GROUPS),
        "u": Z + rng.normal(size=N),
        "y": 2 * (Z - 1) * x + rng.standard_t(4, N),
        "count": rng.poisson(rng.gamma(4, np.exp(1 + (Z - 1) * x / 2 + Z) / 4)),
        "time": AMOUNTS[:, 0] * np.exp(x / 2),
        "event": rng.random(N) < 0.8,
        "answer": np.array(list("abc"))[ANSWERS[:, 0]],
    }
)


def with_gaps(X):
    return np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X)


CASES = {
    **{code: (em.GaussianMixture(3, covariance_type=code), POINTS) for code in STRUCTURES},
    **{
        f"{code} with gaps": (em.GaussianMixture(3, covariance_type=code), with_gaps(POINTS))
        for code in ("VVV", "EEE", "VVI", "VEV")
    },
    "far apart": (em.GaussianMixture(3), POINTS + 1e4 * (Z[:, None] == 2)),
    "noise": (em.GaussianMixture(2, noise=True), POINTS),
    "prior": (em.GaussianMixture(3, prior=True), POINTS),
    "fixed": (em.GaussianMixture(2, fixed={"covariances": [[[np.nan, 0], [0, np.nan]]] * 2}), POINTS[:, :2]),
    "t": (em.Mixture(3, StudentT("separate")), HEAVY),
    "t with gaps": (em.Mixture(3, "t"), with_gaps(HEAVY)),
    "diagonal t with gaps": (em.Mixture(3, StudentT(covariance_type="diag")), with_gaps(HEAVY)),
    "factors": (em.FactorAnalysis(2), WIDE),
    "factors with gaps": (em.FactorAnalysis(2), with_gaps(WIDE)),
    "analysers": (em.Mixture(2, Factors(2, "shared")), WIDE),
    "isotropic analysers with gaps": (em.Mixture(2, Factors(1, "isotropic")), with_gaps(WIDE)),
    **{name: (em.Mixture(2, name), COUNTS) for name in ("poisson", "negative_binomial", "multinomial")},
    **{f"{name} with gaps": (em.Mixture(2, name), with_gaps(COUNTS)) for name in ("poisson", "multinomial")},
    **{name: (em.Mixture(2, name), AMOUNTS) for name in ("gamma", "weibull", "lognormal")},
    "categorical": (em.Mixture(2, "categorical"), ANSWERS),
    "bernoulli with gaps": (em.Mixture(2, "bernoulli"), with_gaps(ANSWERS > 0)),
    "censored": (em.Mixture(2, "weibull"), em.Intervals(AMOUNTS.clip(0, 6), np.where(AMOUNTS > 6, np.inf, AMOUNTS))),
    "extra zeros": (em.Mixture(2, "zero_inflated_poisson"), with_gaps(COUNTS[:, 2:] * FRAME[["event"]].values)),
    "zeros beside amounts": (em.Mixture(2, ZeroInflated(Gamma())), AMOUNTS[:, :1] * FRAME[["event"]].values),
    "mixed": (em.Mixture(2, "auto"), FRAME[["u", "count", "answer"]]),
    "unlike": (em.Mixture(2, ["exponential", "gaussian"]), AMOUNTS[:, :1]),
    "gate": (em.MixtureOfExperts(3, "y ~ x", gate="~ of_group"), FRAME),
    "tree": (em.MixtureOfExperts((2, 2), "y ~ x", gate="~ u"), FRAME),
    "ridge": (em.MixtureOfExperts(2, "y ~ x + u", gate="~ u", ridge=5.0, shared=["u", "scales"]), FRAME),
    "t experts": (em.MixtureOfExperts(3, "y ~ x", "t"), FRAME),
    "count experts": (em.MixtureOfExperts(2, "count ~ x", "negative_binomial"), FRAME),
    "survival experts": (em.MixtureOfExperts(2, "Surv(time, event) ~ x", "weibull"), FRAME),
    "categorical expert": (em.MixtureOfExperts(1, "answer ~ u", "categorical"), FRAME),
    "hmm": (em.HMM(3), POINTS),
    "hmm with gaps": (em.HMM(2, prior=True), with_gaps(POINTS)),
    "stationary hmm": (em.HMM(3, "poisson", initial="stationary"), COUNTS),
    "hmm of mixtures": (em.HMM(2, n_mix=2), POINTS[:, :1]),
    "switching regression": (em.HMM(2, formula="y ~ x"), FRAME),
}


def near_a_fit(name, **given):
    model, X = CASES[name]
    model = type(model)(**model.get_params() | {"random_state": 0, "n_init": 1, "max_iter": 8, "tol": 0})
    with warnings.catch_warnings(action="ignore"):
        analysis = model.fit(X, **given)._result.attached()
    return LocalLikelihood(analysis.problem, analysis.state)


def assert_as_differences(likelihood):
    assert likelihood.closed_forms is not None
    basis = likelihood.basis
    assert_allclose(basis.T @ louis(likelihood) @ basis, basis.T @ oakes(likelihood) @ basis, atol=2e-5)
    if not isinstance(likelihood.problem.model, HiddenMarkov) or likelihood.problem.data.sequence_starts.sum() > 1:
        products = row_score_products(likelihood, 2)
        likelihood.closed_forms = None
        expected = row_score_products(likelihood, 2)
        assert_allclose(basis.T @ products @ basis, basis.T @ expected @ basis, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_information_and_scores_equal_differences(name):
    assert_as_differences(near_a_fit(name))


@pytest.mark.parametrize("name", ["VVV", "VVV with gaps", "gate", "poisson", "hmm", "stationary hmm"])
@pytest.mark.parametrize("grouped", [False, True])
def test_with_weights_labels_and_groups(name, grouped):
    weights = (GROUPS % 4).astype(float)
    given = {"groups": GROUPS} if grouped else {}
    if "hmm" in name and not grouped:
        given["labels"] = np.where(np.arange(N) % 9, -1, Z)
    elif name.startswith("VVV") and not grouped:
        given |= {"labels": np.where(np.arange(N) % 9, -1, Z), "sample_weight": weights}
    else:
        given["sample_weight"] = weights
    assert_as_differences(near_a_fit(name, **given))


def test_a_chain_that_rules_out_moves():
    X = np.r_[POINTS[:200, :1], POINTS[200:400, :1] + 60, POINTS[400:600, :1] + 120]
    forwards = np.where(np.eye(3) + np.eye(3, k=1), np.nan, 0)
    model = em.HMM(3, fixed={"transition": forwards}, random_state=0).fit(X)
    assert model.information().method == "louis"
    for name, errors in model.standard_errors().items():
        assert_allclose(errors, model.standard_errors("oakes")[name], rtol=1e-5)


def test_one_gaussian_has_the_textbook_errors():
    errors = em.GaussianMixture(1).fit(POINTS).standard_errors()
    covariance = np.cov(POINTS.T, bias=True)
    variances = covariance.diagonal()
    assert_allclose(errors["means"][0], np.sqrt(variances / N), rtol=1e-9)
    assert_allclose(errors["covariances"][0], np.sqrt((covariance**2 + np.outer(variances, variances)) / N), rtol=1e-9)


@pytest.mark.parametrize("gaps", [False, True])
def test_errors_have_the_same_bits_on_any_number_of_threads(gaps):
    X = np.tile(with_gaps(POINTS) if gaps else POINTS, (20, 1)) + np.random.default_rng(2).normal(size=(20 * N, 3)) / 9
    one, several = (em.GaussianMixture(3, start=np.tile(Z, 20), n_jobs=n_jobs).fit(X) for n_jobs in (1, 3))
    for method in ("auto", "sandwich"):
        assert_array_equal(one.standard_errors(method)["means"], several.standard_errors(method)["means"])


@pytest.mark.parametrize("size", [1, 47, 49, 203])
def test_the_inverse_root(size):
    factor = np.random.default_rng(size).normal(size=(size, 2 * size)) * np.logspace(-8, 8, size)[:, None]
    matrix = factor @ factor.T
    root = inverse_root(matrix)
    assert_allclose(root.T @ matrix @ root, np.eye(size), atol=1e-10)
    matrix[-1, -1] *= -1
    assert inverse_root(matrix) is None
