"""Rows that lack a covariate or the response."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from commands import run
from numpy.testing import assert_allclose, assert_array_equal

import emkit as em

RNG = np.random.default_rng(0)
N = 200
WHOLE = pd.DataFrame(
    {"x": RNG.normal(size=N), "g": RNG.choice(["a", "b"], N), "who": np.arange(N) // 4, "w": RNG.integers(1, 4, N)}
)
WHOLE["y"] = 1 + 2 * WHOLE.x + 6 * (WHOLE.who % 2) + RNG.normal(size=N)
ROWS = WHOLE.assign(**{name: WHOLE[name].mask(RNG.random(N) < 0.1) for name in "xgy"}, unused=np.nan)
ROWS.loc[:3, "x"] = np.nan  # A whole group.
KEPT = ROWS[["x", "g", "y"]].notna().all(axis=1).to_numpy()
DESIGN = np.c_[np.ones(N), WHOLE.x, WHOLE.g == "b"]
ROOTS = np.sqrt(ROWS.w.to_numpy()[KEPT])
EXPECTED = np.linalg.lstsq(DESIGN[KEPT] * ROOTS[:, None], ROWS.y[KEPT] * ROOTS)[0]


def regression(k=1, **settings):
    return em.MixtureOfExperts(k, "y ~ x + g", **{"missing": "drop", "random_state": 0} | settings)


@pytest.mark.parametrize("column", ["x", "g", "y"])
def test_the_refusal_names_the_way_on(column):
    with pytest.raises(em.InputError, match="missing='drop' or --drop-incomplete"):
        regression(missing="raise").fit(WHOLE.assign(**{column: ROWS[column]}))


@pytest.mark.parametrize("where", ["frame", "codes", "scan", "dask"])
def test_the_complete_rows_are_fitted_and_counted(where, tmp_path):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    model = regression(missing_values=[-999] if where == "codes" else None)
    if where in ("frame", "codes"):
        model.fit(ROWS.fillna({"x": -999}) if where == "codes" else ROWS, sample_weight=ROWS.w)
    else:
        model.fit(em.scan(tmp_path / "rows.csv") if where == "scan" else dd.from_pandas(ROWS, 60), sample_weight="w")
    assert_allclose(model.coefficients_[0], EXPECTED)
    model.save(tmp_path / "model.json")
    loaded = em.load(tmp_path / "model.json")
    assert loaded.n_dropped_ == N - KEPT.sum()
    assert f"missing covariate or response: {N - KEPT.sum()} rows" in str(loaded.summary())
    assert loaded.attach(ROWS, sample_weight=ROWS.w).bic() == pytest.approx(model.bic())


def test_results_keep_the_callers_rows():
    model = regression().fit(ROWS, sample_weight=ROWS.w)
    has_inputs = ROWS[["x", "g"]].notna().all(axis=1)
    assert_allclose(model.predict(ROWS), np.where(has_inputs, DESIGN @ EXPECTED, np.nan))
    assert_array_equal(np.isnan(model.score_samples(ROWS)), ~KEPT)
    assert model.score(ROWS, sample_weight=ROWS.w) == pytest.approx(model.score(ROWS[KEPT], sample_weight=ROWS.w[KEPT]))
    levels = em.MixtureOfExperts(1, "g ~ x", "categorical", missing="drop").fit(ROWS).predict(ROWS)
    assert_array_equal(pd.isna(levels), ROWS.x.isna())


def test_arrays():
    model = em.MixtureOfExperts(missing="drop").fit(ROWS[["x"]].to_numpy(), ROWS.y.to_numpy())
    both = ROWS.dropna(subset=["x", "y"])
    assert_allclose(model.coefficients_[0], np.polyfit(both.x, both.y, 1)[::-1])


def test_groups_keep_their_weights():
    weights = 1 + np.arange(N // 4) % 3
    model = regression(2).fit(ROWS, groups="who", sample_weight=weights)
    expected = regression(2, missing="raise").fit(ROWS[KEPT], groups="who", sample_weight=weights[ROWS.who[KEPT]])
    assert model.log_likelihood_ == pytest.approx(expected.log_likelihood_)


def test_a_gate_drops_for_its_covariates_alone():
    template = em.Mixture(2, {"y": "gaussian", "g": "categorical"}, gate="~ x", missing="drop", random_state=0)
    model = template._with().fit(ROWS)
    expected = template._with(missing="raise").fit(known := ROWS.dropna(subset="x"))
    assert (model.n_dropped_, model.log_likelihood_) == (ROWS.x.isna().sum(), pytest.approx(expected.log_likelihood_))
    assert_array_equal(model.predict(ROWS) == -1, ROWS.x.isna())
    assert_allclose(model.gate_probabilities(ROWS)[ROWS.x.notna()], expected.gate_probabilities(known))
    assert model.score(ROWS) == pytest.approx(expected.score(known))


def test_in_a_sequence_the_step_stays():
    model = em.HMM(2, formula="y ~ x + g", missing="drop", random_state=0).fit(ROWS)
    expected = em.HMM(2, formula="y ~ x + g", random_state=0).fit(WHOLE.assign(y=WHOLE.y.where(KEPT)))
    assert_allclose(model.transition_, expected.transition_, atol=1e-5)
    assert model.n_dropped_ == (ROWS.y.notna() & ~KEPT).sum()
    filled = model.impute(ROWS)
    assert filled.y[ROWS.y.notna()].equals(ROWS.y.dropna())
    assert_array_equal(filled.y.isna(), ROWS.y.isna() & ROWS[["x", "g"]].isna().any(axis=1))


def test_a_missing_status_is_dropped_and_an_open_end_is_not():
    times = pd.DataFrame({"t": [1.0, 2, 3, 4, 5], "status": [2, 1, np.nan, 2, 2], "upper": [1, np.nan, 3, 4, 5]})
    model = em.MixtureOfExperts(1, "Surv(t, status) ~ 1", "exponential", missing="drop").fit(times)
    assert model.coefficients_[0, 0] == pytest.approx(np.log(12 / 3))
    model = em.MixtureOfExperts(1, "Intervals(t, upper) ~ 1", "exponential", missing="drop").fit(times)
    assert model.coefficients_[0, 0] == pytest.approx(np.log(15 / 4))


def test_refusals():
    with pytest.raises(em.InputError, match="leaves each with other rows"):
        em.select(regression(), ROWS, formula=["y ~ x", "y ~ x + g"])
    with pytest.raises(em.InputError, match="leaves none"):
        em.MixtureOfExperts(1, "y ~ unused", missing="drop").fit(ROWS)
    with pytest.raises(em.InputError, match="missing must be"):
        regression(missing="omit").fit(ROWS)


@pytest.mark.parametrize("where", ["", "--stream"])
def test_the_command(where, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ROWS.to_csv("rows.csv", index=False, na_rep="NA")
    line = f"fit rows.csv --formula y~x+g --weights w {where}"
    assert "--drop-incomplete" in run(f"{line} -k 1", 2).stderr
    result = run(f"{line} -k 1 --drop-incomplete --json")
    assert_allclose(json.loads(result.stdout)["params"]["coefficients"][0], EXPECTED)
    assert json.loads(result.stdout)["n_dropped"] == N - KEPT.sum()
    assert f"{N - KEPT.sum()} rows" in result.stderr
    run(f"{line} -k 2 --drop-incomplete --labels out.csv")
    assert_array_equal(pd.read_csv("out.csv").component == -1, ~KEPT)
    assert "--formula or --gate" in run("fit rows.csv --drop-incomplete", 2).stderr
