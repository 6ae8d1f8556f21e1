"""Gaps, intervals, bins and truncation, against plain formulas and direct maximisation."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import blobs, conditional, evaluated, with_gaps
from scipy import optimize, stats
from scipy.special import expit, logsumexp, softmax
from simulate_files import biomarker
from sklearn.mixture import GaussianMixture

import emkit as em
from emkit.families.gaussian import STRUCTURES

WHOLE, Z = blobs(150, 3, 2, apart=7)
X = with_gaps(WHOLE, 0.15)
X[0] = np.nan


def log_joint(params, X):
    joint = np.tile(np.log(params["weights"]), (len(X), 1))
    for seen in np.unique(~np.isnan(X), axis=0):
        rows = (np.isnan(X) != seen).all(axis=1)
        for c, mean in enumerate(params["means"] if seen.any() else []):
            matrix = params["scale_matrices" if "df" in params else "covariances"][c][np.ix_(seen, seen)]
            law = (
                stats.multivariate_t(mean[seen], matrix, params["df"][c].item())
                if "df" in params
                else stats.multivariate_normal(mean[seen], matrix)
            )
            joint[rows, c] += law.logpdf(X[rows][:, seen])
    return joint


@pytest.mark.parametrize("family", ["gaussian", "t"])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_gaps_under_every_structure(structure, family):
    model = em.Mixture(2, family, covariance_type=structure, n_init=2, random_state=0).fit(X)
    joint = log_joint(model.params_, X)
    assert model.log_likelihood_ == pytest.approx(logsumexp(joint, axis=1).sum(), rel=1e-9)
    assert_allclose(model.predict_proba(X), softmax(joint, axis=1), atol=1e-8)
    assert np.diff(model.history_).min() > -1e-8
    assert model.diagnose().verdict in ("maximum", "boundary")
    assert np.mean((model.predict(X) == Z)[~np.isnan(X[:, 0])]) > 0.97


@pytest.mark.parametrize("family", ["gaussian", "t"])
@pytest.mark.parametrize("structure", ["VVV", "EEE", "VEI", "EVE"])
@pytest.mark.parametrize("option", [{"noise": True}, {"prior": True}, {"assignment": "hard"}], ids=str)
def test_gaps_with_options_weights_and_labels(option, structure, family):
    weights, labels = np.arange(150) % 3, np.where(np.arange(150) % 7 == 1, Z, -1)
    data = np.r_[X[:-1], [[40, np.nan, -30]]] if "noise" in option else X
    model = em.Mixture(2, family, covariance_type=structure, start=Z, **option)
    weighted = model.fit(data, sample_weight=weights, labels=labels).log_likelihood_
    assert np.diff(model.history_).min() > -1e-8
    assert (model.predict(data)[-1] == -1) == ("noise" in option)
    assert_allclose(model.predict_proba(data[:1])[0, :2], model.weights_)
    model.set_params(start=Z.repeat(weights)).fit(data.repeat(weights, axis=0), labels=labels.repeat(weights))
    assert model.log_likelihood_ == pytest.approx(weighted, abs=1e-3)


@pytest.mark.parametrize("family", ["gaussian", "t"])
def test_imputed_means(family):
    model = em.Mixture(2, family, start=Z).fit(X)
    params, matrices = model.params_, model.params_["covariances" if family == "gaussian" else "scale_matrices"]
    means = [[conditional(x, *own)[0] for own in zip(params["means"], matrices, strict=True)] for x in X]
    assert_allclose(model.impute(X), np.einsum("ic,icj->ij", softmax(log_joint(params, X), axis=1), means), atol=1e-7)


@pytest.mark.parametrize("family", ["gaussian", "t"])
def test_imputed_draws(family):
    matrix, row = np.array([[2, 1, 0.8], [1, 1, 0.3], [0.8, 0.3, 1]]), np.array([3, np.nan, np.nan])
    shape = {"covariances": [matrix]} if family == "gaussian" else {"scale_matrices": [matrix], "df": [9]}
    model = evaluated(family, {"weights": [1], "means": np.zeros((1, 3))} | shape, X)
    draws = model.impute(np.tile(row, (20_000, 1)), draw=True, random_state=0)
    mean, spread = conditional(row, np.zeros(3), matrix)
    assert_allclose(draws.mean(axis=0), mean, atol=0.03)
    assert_allclose(np.cov(draws.T), spread * (1 if family == "gaussian" else (9 + 4.5) / 8), atol=0.04)


def test_select_passes_over_structures_that_take_no_intervals():
    data = {"a": em.Intervals(np.floor(WHOLE[:, 0]), np.ceil(WHOLE[:, 0])), "b": WHOLE[:, 1]}
    selection = em.select(em.GaussianMixture(2, random_state=0), data, covariance_type=["full", "diag"])
    assert selection.best_estimator_.covariance_type == "diag"


def test_gaussian_mixture_takes_gaps_too():
    model, general = (kind(2, random_state=0).fit(X) for kind in (em.GaussianMixture, em.Mixture))
    assert_allclose(model.impute(X), general.impute(X), atol=1e-5)


@pytest.mark.filterwarnings("ignore::emkit.DataWarning")
@pytest.mark.parametrize("draw", [False, True])
@pytest.mark.parametrize("backend", ["numpy", "nullable", "polars", "dict"])
def test_impute_changes_the_gaps_of_a_copy_and_nothing_else(backend, draw):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "id": [f"p{i}" for i in range(150)],
            "x": X[:, 0].astype("f4"),
            "n": with_gaps(rng.poisson(1 + 6 * Z), seed=1),
            "kind": pd.Categorical.from_codes(rng.integers(-1, 3, 150), ["low", "mid", "high"], ordered=True),
            "word": rng.choice(np.array(["a", "b", "c", None]), 150),
            "flag": rng.choice(np.array([True, False, None]), 150),
            "whole": rng.poisson(3, 150),
        },
        index=rng.integers(20, size=150),
    )
    cells = {name: [None if pd.isna(x) else x for x in frame[name].tolist()] for name in frame}
    data = {"numpy": frame, "nullable": frame.convert_dtypes(), "dict": cells}.get(backend)
    if backend == "polars":
        data = pl.DataFrame(cells).cast({"kind": pl.Enum(["low", "mid", "high"]), "n": pl.Int32})
    before = repr(data)
    filled = em.Mixture(2, "auto", start=Z).fit(data).impute(data, draw=draw, random_state=0)
    assert repr(data) == before
    assert type(filled) is type(data)
    for name, own in cells.items():
        assert not pd.isna(list(filled[name])).any()
        assert all(old is None or new == old for old, new in zip(own, filled[name], strict=True))
    if backend != "dict":
        assert all(filled[name].dtype == data[name].dtype for name in ("id", "kind", "word", "flag", "whole"))
    if backend in ("numpy", "nullable"):
        assert_array_equal(filled.index, frame.index)


def test_impute_returns_the_columns_of_an_array_that_the_model_ignores():
    model = em.Mixture(2, {0: "gaussian"}, start=Z).fit(X)
    assert_array_equal(model.impute(X)[:, 1:], X[:, 1:])


def mixture_of(law, theta, method, x):
    w = expit(theta[0])
    return w * getattr(law(*theta[1:3]), method)(x) + (1 - w) * getattr(law(*theta[3:5]), method)(x)


def highest(log_likelihood, start):
    return -optimize.minimize(lambda theta: -log_likelihood(theta), start, method="L-BFGS-B").fun


LAWS = {
    "gaussian": (lambda m, s: stats.norm(m, np.exp(s)), [0, 3, 0, 9, 0.3]),
    "lognormal": (lambda m, s: stats.lognorm(np.exp(s), scale=np.exp(m)), [0, 1, -1, 2.2, -2]),
    "gamma": (lambda a, m: stats.gamma(np.exp(a), scale=np.exp(m - a)), [0, 2, 1, 3.5, 2.2]),
    "weibull": (lambda a, m: stats.weibull_min(np.exp(a), scale=np.exp(m)), [0, 1, 1, 2, 2.2]),
}


def drawn(family):
    law, theta = LAWS[family]
    return law, theta, np.r_[law(*theta[1:3]).rvs(300, random_state=0), law(*theta[3:]).rvs(300, random_state=1)]


@pytest.mark.parametrize("family", ["gaussian", "weibull"])
def test_bins_with_weights(family):
    (law, theta, x), edges = drawn(family), np.r_[-np.inf, 2:12, np.inf]
    counts = np.histogram(x, edges)[0]
    model = em.Mixture(2, family, random_state=0).fit(em.Intervals(edges[:-1], edges[1:]), sample_weight=counts)
    best = highest(lambda t: counts @ np.log(np.diff(mixture_of(law, t, "cdf", edges))), theta)
    assert model.log_likelihood_ == pytest.approx(best, abs=1e-3)
    cut = em.Mixture(2, family, random_state=0).fit(pd.DataFrame({"x": pd.cut(x, edges)}))
    assert cut.bic() == pytest.approx(model.bic(), abs=1e-4)


@pytest.mark.parametrize("family", LAWS)
def test_truncation(family, tmp_path):
    (law, theta, x), limits = drawn(family), (2, 10.5)
    x = x[(x > 2) & (x < 10.5)]
    model = em.Mixture(2, family, truncation=limits, random_state=0).fit(x[:, None])
    best = highest(
        lambda t: np.log(mixture_of(law, t, "pdf", x) / np.diff(mixture_of(law, t, "cdf", limits))).sum(), theta
    )
    assert model.log_likelihood_ == pytest.approx(best, abs=1e-3)
    assert_allclose(model.standard_errors()["weights"], model.standard_errors("hessian")["weights"], rtol=0.02)
    assert 0.5 < model.standard_errors("sandwich")["weights"][0] / model.standard_errors()["weights"][0] < 2
    for values in (model.sample(200, 0)[0], model.impute(np.full((50, 1), np.nan), draw=True, random_state=0)):
        assert 2 <= values.min() < values.max() <= 10.5
    model.save(tmp_path / "model.json")
    assert em.load(tmp_path / "model.json").score_samples(x[:, None]).sum() == pytest.approx(best, abs=1e-3)
    with pytest.raises(em.InputError, match="row 1, column 0 is outside"):
        model.predict([[3], [11]])


def test_a_detection_limit_gives_two_components_where_substitution_does_not():
    cells = biomarker()[["level"]]
    model = em.select(em.Mixture(family="lognormal", random_state=0), cells, n_components=range(1, 4)).best_estimator_
    assert model.n_components == 2
    lower, upper = model.conf_int()["log_means"]
    assert (lower.ravel() < [-0.3, 2]).all()
    assert (upper.ravel() > [-0.3, 2]).all()
    cut = model.cutoff()
    assert cut.lower < cut.value < cut.upper
    assert_allclose(model.predict_proba([[cut.value]]), 0.5)

    substituted = np.log(cells.level.str.lstrip("<").astype(float)).to_frame()
    two, three = (GaussianMixture(k, n_init=3, random_state=0).fit(substituted).bic(substituted) for k in (2, 3))
    assert three < two
