"""Wherever the rows are, and however they are cut, the fit is that of the rows in memory."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from streamed import as_csv, as_dask, as_parquet, assert_alike, frame

import emkit as em
from emkit.data.out_of_core import survey

TABLE = frame()
CUTS = [0, 1, 700, 700, 1900, 2950]
SOURCES = [as_parquet, as_csv, as_dask]
MODELS = {
    "gaussian": (em.GaussianMixture(2), ["u", "v"], {}),
    "gaps": (em.GaussianMixture(2), ["u", "gappy"], {}),
    "weighted": (em.GaussianMixture(2, covariance_type="diag"), ["u", "v"], {"sample_weight": "w"}),
    "mixed": (em.Mixture(2, {"u": "gaussian", "kind": "categorical", "count": "poisson"}), ["u", "kind", "count"], {}),
    "experts": (em.MixtureOfExperts(2, "y ~ x + kind", gate="~ u", shared=["kind"]), ["y", "x", "kind", "u"], {}),
    "groups": (em.GaussianMixture(2), ["x", "u"], {"groups": "who"}),
    "hmm": (em.HMM(2), ["signal"], {"groups": "who"}),
}


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(survey, "sample_size", lambda n_columns: 800)


def in_memory(estimator, table, roles):
    values = {role: name if role == "groups" else table[name] for role, name in roles.items()}
    return estimator.fit(table.drop(columns=roles.get("sample_weight", [])), **values)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("name", MODELS)
def test_from_one_start_the_fits_agree(name, source, tmp_path):
    estimator, columns, roles = MODELS[name]
    table = TABLE[[*columns, *roles.values()]]
    rough = in_memory(estimator._with(max_iter=2, tol=0, random_state=0), table, roles)
    estimator = estimator._with(start=rough.params_, tol=0, max_iter=150, accelerate=False)
    expected = in_memory(estimator._with(), table, roles)
    X = source(table, CUTS, tmp_path)
    found = estimator.fit(X, **roles)
    np.testing.assert_allclose(found.history_, expected.history_, rtol=1e-12)
    assert_alike(found.params_, expected.params_)
    assert found.bic() == pytest.approx(expected.bic(), rel=1e-12)
    assert found.icl() == pytest.approx(expected.icl(), rel=1e-11)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("name", MODELS)
def test_standard_errors_agree(name, source, tmp_path):
    estimator, columns, roles = MODELS[name]
    table = TABLE[[*columns, *roles.values()]]
    estimator = estimator._with(start=in_memory(estimator._with(random_state=0), table, roles).params_)
    expected, found = in_memory(estimator._with(), table, roles), estimator.fit(source(table, CUTS, tmp_path), **roles)
    assert found.diagnose().verdict == expected.diagnose().verdict
    assert_alike(found.standard_errors(), expected.standard_errors())
    assert_alike(found.standard_errors("sandwich"), expected.standard_errors("sandwich"))


@pytest.mark.parametrize("name", MODELS)
def test_the_search_on_a_sample_finds_the_optimum_of_sorted_rows(name, tmp_path):
    estimator, columns, roles = MODELS[name]
    table, estimator = TABLE[[*columns, *roles.values()]], estimator._with(random_state=1)
    expected = in_memory(estimator._with(), table, roles).log_likelihood_
    assert estimator.fit(as_parquet(table, CUTS, tmp_path), **roles).log_likelihood_ == pytest.approx(
        expected, abs=1e-4
    )


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, len(TABLE)), max_size=6).map(sorted))
def test_sequences_may_be_cut_anywhere(cuts):
    start = {"means": [[0.5], [2.0]], "covariances": [[[1.0]], [[1.0]]], "transition": [[0.8, 0.2], [0.3, 0.7]]}
    estimator = em.HMM(2, start=start | {"initial": [0.5, 0.5]}, max_iter=2, tol=0)
    values, lengths = TABLE[["signal"]].to_numpy(), TABLE.groupby("who").size().to_numpy()
    X = da.from_array(values, (tuple(np.diff([0, *cuts, len(values)])), 1))
    expected = estimator._with().fit(values, lengths=lengths)
    assert_alike(estimator.fit(X, lengths=lengths).params_, expected.params_)
    np.testing.assert_array_equal(
        estimator.predict(X, lengths=lengths).compute(), expected.predict(values, lengths=lengths)
    )


@pytest.mark.parametrize(
    "estimator",
    [em.KMeans(3), em.FactorAnalysis(1), em.Mixture(2, "t"), em.GaussianMixture(2, assignment="hard")],
    ids=repr,
)
def test_other_models_on_a_mapped_array(estimator, tmp_path, monkeypatch):
    monkeypatch.setattr("emkit.data.out_of_core.scan.CHUNK_CELLS", 1000)
    np.save(tmp_path / "rows.npy", values := TABLE[["u", "v", "size", "count"]].to_numpy())
    estimator = estimator._with(
        start=estimator._with(random_state=0, max_iter=3, tol=0).fit(values).params_, max_iter=5, tol=0
    )
    expected, X = estimator._with().fit(values), em.scan(tmp_path / "rows.npy")
    assert_alike(estimator.fit(X).params_, expected.params_, 1e-5 if hasattr(estimator, "family") else 1e-9)
    assert estimator.score(X) == pytest.approx(expected.score(values))
    method = "transform" if hasattr(estimator, "transform") else "predict_proba"
    np.testing.assert_allclose(getattr(estimator, method)(X), getattr(expected, method)(values), atol=1e-6)


def test_a_variational_bound_counts_its_prior_once(tmp_path):
    priors = {"mean_prior": [0, 0], "covariance_prior": np.eye(2), "random_state": 0}
    expected = em.BayesianGaussianMixture(2, **priors).fit(TABLE[["u", "v"]])
    found = em.BayesianGaussianMixture(2, **priors).fit(as_dask(TABLE[["u", "v"]], CUTS))
    assert found.lower_bound_ == pytest.approx(expected.lower_bound_, rel=1e-9)


def test_select_and_attach(tmp_path):
    X = as_parquet(TABLE[["u", "v"]], CUTS, tmp_path)
    expected, found = (
        em.select(em.GaussianMixture(random_state=0), own, n_components=[1, 2, 3]) for own in (TABLE[["u", "v"]], X)
    )
    assert found.best_params_ == expected.best_params_ == {"n_components": 2}
    assert found.best_score_ == pytest.approx(expected.best_score_, abs=1e-4)
    found.best_estimator_.save(tmp_path / "m.json")
    errors = em.load(tmp_path / "m.json").attach(X).standard_errors("louis")
    assert_alike(errors, expected.best_estimator_.standard_errors(), 1e-4)


def test_dask_predictions_are_lazy():
    table, calls = TABLE[["u", "v"]], []
    model = em.GaussianMixture(2, random_state=0).fit(table)
    X = as_dask(table, CUTS).map_partitions(lambda part: calls.append(1) or part, meta=table.iloc[:0])
    labels, shares = model.predict(X), model.predict_proba(da.from_array(table.to_numpy(), (700, 1)))
    assert not calls
    np.testing.assert_array_equal(labels.compute(), model.predict(table))
    np.testing.assert_allclose(shares.compute(), model.predict_proba(table))


def test_experts_take_a_lazy_response_and_predict_without_one(tmp_path):
    X, y = TABLE[["x", "u"]].to_numpy(), TABLE["y"].to_numpy()
    expected = em.MixtureOfExperts(2, random_state=0).fit(X, y)
    found = em.MixtureOfExperts(2, start=expected.params_).fit(da.from_array(X, 900), da.from_array(y, 1100))
    assert found.log_likelihood_ == pytest.approx(expected.log_likelihood_, rel=1e-10)
    model = em.MixtureOfExperts(2, "y ~ x", gate="~ u", random_state=0).fit(TABLE)
    np.testing.assert_allclose(model.predict(as_parquet(TABLE[["u", "x"]], CUTS, tmp_path)), model.predict(TABLE))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("source", [as_parquet, as_csv])
def test_predictions_are_written_beside_the_rows(source, suffix, tmp_path):
    table = TABLE[["who", "signal", "kind"]].replace({"rare": "=1+1"})
    model = em.HMM(2, random_state=0).fit(table[["who", "signal"]], groups="who")
    model.write_predictions(source(table, CUTS, tmp_path), path := tmp_path / f"out.{suffix}")
    written = getattr(pd, f"read_{suffix}")(path)
    np.testing.assert_array_equal(written["state"], model.predict(table))
    np.testing.assert_allclose(written["probability_1"], model.predict_proba(table)[:, 1], atol=1e-12)
    np.testing.assert_allclose(written["signal"], table["signal"])
    assert written["kind"].iloc[-1] == ("'=1+1" if suffix == "csv" else "=1+1")
