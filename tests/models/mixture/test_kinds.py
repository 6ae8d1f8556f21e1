"""What every kind of mixture offers: weights, fixed values, labels, starts, choice, errors, samples and files."""

import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_params_close, with_gaps
from scipy import stats
from sklearn.utils.estimator_checks import check_estimator

import emkit as em
from emkit.families import Binomial

N = 200
r = np.random.default_rng(0)
Z = (np.arange(N) % 5 < 2).astype(int)
TWO = np.c_[Z, Z]
TRIALS, AMOUNTS = r.integers(5, 30, N), r.gamma(8 + 40 * Z)
LOGISTIC = em.Density(
    lambda x, loc, scale: -(z := np.abs(x - loc) / scale) - 2 * np.log1p(np.exp(-z)) - np.log(scale),
    {"loc": em.Real(), "scale": em.Positive()},
    draw=lambda rng, loc, scale: rng.logistic(loc, scale),
    name="logistic",
)
KINDS = {
    "gaps": ("gaussian", with_gaps(r.normal(6 * TWO))),
    "t": ("t", with_gaps(9 * TWO + r.standard_t(3, (N, 2)))),
    "limit": ("lognormal", {"x": ["<0.6" if x < 0.6 else str(x) for x in r.lognormal(3 * Z, 0.5)]}),
    "exponential": ("exponential", with_gaps(r.exponential(1 + 40 * TWO))),
    "gamma": ("gamma", {"x": AMOUNTS}),
    "weibull": ("weibull", {"x": em.Intervals.right_censored(np.minimum(AMOUNTS, 55), AMOUNTS < 55)}),
    "beta": ("beta", {"x": r.beta(3 + 20 * Z, 20 - 15 * Z)}),
    "poisson": ("poisson", with_gaps(r.poisson(2 + 9 * TWO))),
    "negative_binomial": ("negative_binomial", {"x": r.negative_binomial(4 + 6 * Z, 0.5 - 0.38 * Z)}),
    "binomial": (Binomial("n"), {"n": TRIALS, "x": r.binomial(TRIALS, 0.2 + 0.6 * Z)}),
    "bernoulli": ("bernoulli", with_gaps(r.random((N, 5)) < 0.2 + 0.6 * Z[:, None])),
    "categorical": ("categorical", np.array(list("abc"))[r.binomial(2, 0.3 + 0.42 * Z[:, None], (N, 6))]),
    "multinomial": ("multinomial", r.multinomial(TRIALS, np.array([[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]])[Z])),
    "zero_inflated": ("zero_inflated_poisson", {"x": r.poisson(4 + 15 * Z) * (r.random(N) < 0.8)}),
    "unlike": (["exponential", "gaussian"], {"x": np.where(Z, r.normal(12, 1, N), r.exponential(2, N))}),
    "own": (LOGISTIC, {"x": r.logistic(14 * Z)}),
    "mixed": (
        "auto",
        {
            "x": with_gaps(r.normal(5 * Z)),
            "n": r.poisson(2 + 6 * Z),
            "kind": np.array(list("abc"))[r.binomial(2, 0.35 + 0.3 * Z)],
            "flag": r.random(N) < 0.3 + 0.4 * Z,
        },
    ),
}
REFUSED = {
    "louis": ("limit",),
    "sem": ("t", "weibull", "negative_binomial", "own"),
    "parametric_bootstrap": ("limit", "weibull"),
}
kinds = pytest.mark.parametrize("kind", KINDS)


def data(kind):
    X = KINDS[kind][1]
    return pd.DataFrame({name: np.asarray(x) for name, x in X.items()} if isinstance(X, dict) else X).rename(
        columns=str
    )


def mixture(kind, **settings):
    return em.Mixture(2, KINDS[kind][0], **{"random_state": 0, "n_init": 3} | settings)


@cache
def fitted(kind):
    return mixture(kind, n_init="auto").fit(data(kind))


def flat(values):
    return np.concatenate([np.ravel(value) for value in values.values()])


@kinds
def test_the_default_fit_finds_the_groups_as_does_a_start_from_labels(kind):
    model, X = fitted(kind), data(kind)
    assert abs(np.mean(model.predict(X) == Z) - 0.5) > 0.35
    assert model.diagnose().verdict == "maximum"
    assert model.score_samples(X).sum() == pytest.approx(model.log_likelihood_)
    assert mixture(kind, start=Z).fit(X).log_likelihood_ == pytest.approx(model.log_likelihood_, abs=1e-4)
    assert f"{model.log_likelihood_:.4f}" in str(model.summary())
    assert_array_equal(model.profile().iloc[0], model.weights_)


@kinds
def test_weights_equal_repeated_rows(kind):
    X, weights, start = data(kind), np.arange(N) % 4, fitted(kind).params_
    weighted = mixture(kind, start=start).fit(X, sample_weight=weights)
    repeated = mixture(kind, start=start).fit(X.loc[X.index.repeat(weights)])
    assert weighted.bic() == pytest.approx(repeated.bic(), abs=1e-5)
    assert_params_close(weighted.params_, repeated.params_, rtol=1e-3)
    assert_params_close(weighted.standard_errors(), repeated.standard_errors(), rtol=1e-2)


@kinds
def test_a_fixed_entry_is_kept_and_the_rest_maximised(kind):
    best = fitted(kind)
    name, values = list(best.params_.items())[1]
    held = np.full(values.shape, np.nan)
    held.flat[0] = 0.9 * values.flat[0]
    model = mixture(kind, fixed={name: held}).fit(data(kind))
    assert model.params_[name].flat[0] == held.flat[0]
    assert np.isnan(model.standard_errors()[name].flat[0])
    assert model.n_parameters_ == best.n_parameters_ - 1
    assert model.log_likelihood_ < best.log_likelihood_
    assert model.diagnose().verdict == "maximum"


@kinds
def test_labels_name_the_components(kind):
    names = np.where(np.arange(N) < 40, np.array(["a", "b"])[Z], None)
    model = mixture(kind).fit(data(kind), labels=names)
    assert model.label_names_ == list(model.profile().columns) == ["a", "b"]
    assert np.mean(model.predict(data(kind)) == Z) > 0.85


@kinds
def test_every_kind_of_error_agrees(kind):
    model = fitted(kind)
    errors = flat(model.standard_errors())
    for method in ("oakes", "hessian", "louis", "sem", "sandwich", "bootstrap", "parametric_bootstrap"):
        if kind in REFUSED.get(method, ()):
            with pytest.raises(em.InferenceError, match=r"does not apply|censored|EM map"):
                model.standard_errors(method)
            continue
        ratios = flat(model.standard_errors(method, n_resamples=12, random_state=0)) / errors
        if method in ("oakes", "hessian", "louis", "sem"):
            assert_allclose(ratios[~np.isnan(errors)], 1, rtol=0.02, err_msg=method)
        assert 0.6 < np.nanmedian(ratios) < 1.5, method
    wald = model.conf_int(of=lambda params: params["weights"][0])
    assert_allclose(model.conf_int(method="profile", of=lambda params: params["weights"][0]), wald, atol=0.02)
    assert_allclose(np.array(model.conf_int()["weights"])[:, 0], wald, atol=0.02)


@kinds
def test_samples_and_imputations_can_be_used_as_data(kind):
    model, X = fitted(kind), data(kind)
    rows, components = model.sample(400, random_state=0)
    assert np.mean(model.predict(rows) == components) > 0.85
    assert components.mean() == pytest.approx(model.weights_[1], abs=0.08)
    holed = X.assign(**{X.columns[-1]: X.iloc[:, -1].mask(X.index < 9)})
    assert np.isfinite(model.score_samples(drawn := model.impute(holed, draw=True, random_state=0))).all()
    assert drawn.notna().all(axis=None)


@kinds
def test_saved_and_pickled_models_are_the_same(kind, tmp_path):
    model, X = fitted(kind), data(kind)
    model.save(tmp_path / "model.json")
    copies = [em.load(tmp_path / "model.json", families=[LOGISTIC])]
    for copy in copies if kind == "own" else [*copies, pickle.loads(pickle.dumps(model))]:
        assert_array_equal(copy.predict_proba(X), model.predict_proba(X))
        assert_params_close(copy.standard_errors(), model.standard_errors(), rtol=0, atol=0)
        assert str(copy.summary()) == str(model.summary())
        assert copy.attach(X).icl() == pytest.approx(model.icl())


def test_a_file_of_format_1_still_loads():
    model = em.load(Path(__file__).parents[2] / "persistence" / "saved" / "mixture_1.json")
    p, X = model.params_, {"x": [1.0], "n": [3], "kind": ["c"], "flag": [None]}
    joint = (
        p["weights"]
        * stats.norm.pdf(1, p["means"][:, 0], np.sqrt(p["covariances"][:, 0, 0]))
        * stats.poisson.pmf(3, p["rates"][:, 0])
        * p["categorical.probabilities"][:, 0, 2]
    )
    assert_allclose(model.score_samples(X), np.log(joint.sum()))


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "unlike"])
def test_select_finds_two(kind):
    assert em.select(mixture(kind, n_init=1), data(kind), n_components=[1, 2]).best_estimator_.n_components == 2


def test_select_ranks_families_but_not_a_mass_against_a_density():
    X = data("negative_binomial")
    assert em.select(mixture("poisson"), X, family=["poisson", "negative_binomial"]).best_estimator_.family != "poisson"
    with pytest.raises(em.InputError, match="cannot be ranked"):
        em.select(mixture("poisson"), X, family=["poisson", "gaussian"])


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in ("unlike", *REFUSED["parametric_bootstrap"])])
def test_the_ratio_test_rejects_one_component(kind):
    null = em.Mixture(1, KINDS[kind][0])
    result = em.likelihood_ratio_test(null, mixture(kind, n_init=1), data(kind), n_resamples=3, random_state=0)
    assert result.statistic == pytest.approx(2 * (fitted(kind).log_likelihood_ - null.fit(data(kind)).log_likelihood_))
    assert result.null_statistics.max() < result.statistic / 2


@pytest.mark.parametrize("kind", ["gaps", "t", "gamma", "exponential", "mixed"])
def test_threads_do_not_change_a_bit(kind):
    X = data(kind).sample(70_000, replace=True, random_state=0)
    settings = {"start": fitted(kind).params_, "max_iter": 2, "tol": 0, "accelerate": False}
    one, three = (mixture(kind, n_jobs=n, **settings).fit(X) for n in (1, 3))
    assert_array_equal(flat(one.params_), flat(three.params_))


@pytest.mark.filterwarnings("ignore::emkit.FitWarning", "ignore::emkit.DataWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_check_estimator():
    results = check_estimator(em.Mixture(2, n_init=1), on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert {name: why for name, why in failed.items() if "sample_weight_equivalence" not in name} == {}
