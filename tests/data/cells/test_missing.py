"""Codes for missing values stop a fit until they are declared, and honest values do not."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from commands import run
from numpy.testing import assert_allclose, assert_array_equal

import emkit as em
from emkit.data import as_table
from emkit.data.cells.missing import UNDECLARED
from emkit.data.cells.suspects import refuse_undeclared_codes
from emkit.data.schema import levels_in

ROOT = Path(__file__).parents[3]
RNG = np.random.default_rng(0)
HIGH = RNG.random((400, 1)) < 0.5
WHOLE = pd.DataFrame(RNG.normal([10, 20], 1, (400, 2)) + 5 * HIGH, columns=["a", "b"]).round(2)
ABSENT = RNG.random((400, 2)) < 0.05
GAPPY = WHOLE.mask(ABSENT)
CODED = WHOLE.mask(ABSENT, -999)
GAPS = dict(zip("ab", ABSENT.sum(axis=0).tolist(), strict=True))
COUNTED = "Missing cells, by column: a ({a}), b ({b}).".format(**GAPS)
TAKE_GAPS = [em.GaussianMixture, em.Mixture, em.HMM, em.BayesianGaussianMixture, em.FactorAnalysis]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(X):
    table = as_table(X, dates_allowed=True)
    refuse_undeclared_codes(table, UNDECLARED)
    return [levels_in(table, j) for j in table.levels]


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (RNG.normal(170, 10, 5000), [9999]),
        (RNG.normal(0, 1, 400).astype(np.float32), [-999.9]),
        (RNG.integers(1, 6, 400), [98, 99]),
        (RNG.integers(18, 66, 400), [99]),
        (RNG.poisson(30, 400), [-9]),
        (RNG.lognormal(10, 0.5, 400), [-9, 999999]),
    ],
)
def test_codes_are_named(values, codes):
    values = values.copy()
    values[:24] = np.resize(codes, 24)
    for X in (np.c_[values, values], {"text": [f"{value:g}" for value in values]}):
        with pytest.raises(em.InputError, match=rf"missing_values=\[{', '.join(map(str, codes))}\]"):
            check(X if len(np.unique(values)) > 9 else values[:, None])


@pytest.mark.parametrize("kind", [*TAKE_GAPS, em.KMeans, em.MixtureOfExperts])
def test_every_model_stops_unless_the_values_are_real(kind):
    with pytest.raises(em.InputError, match=f"column 'a' has -999 in {GAPS['a']} of its cells"):
        kind(1).fit(CODED[["a"]], WHOLE.b if kind is em.MixtureOfExperts else None)
    if kind is not em.FactorAnalysis:
        X = CODED[["a"]]
        assert kind(1, missing_values=[]).fit(X, WHOLE.b if kind is em.MixtureOfExperts else None).converged_


@pytest.mark.filterwarnings("ignore::emkit.FitWarning")
@pytest.mark.parametrize("kind", TAKE_GAPS)
def test_declared_codes_give_the_fit_with_gaps(kind):
    given = CODED.copy()
    model = kind(1, missing_values=[-999], random_state=0).fit(given)
    expected = kind(1, random_state=0).fit(GAPPY)
    assert_array_equal(model.history_, expected.history_)
    assert given.equals(CODED)
    model.save("model.json")
    for own in (model, em.load("model.json")):
        assert own.score(CODED) == pytest.approx(expected.score(GAPPY))
        assert_allclose(own.impute(CODED), expected.impute(GAPPY))
        assert COUNTED in str(own.summary())


def test_a_code_in_one_column_may_be_real_in_another():
    X = {"age": [20, 30, 99, 40.0], "score": ["90", "*", "99", "96"], "kind": ["a", "b", "n.k.", "a"]}
    family = {"age": "lognormal", "score": "poisson", "kind": "categorical"}
    model = em.Mixture(1, family, missing_values={"age": 99, "*": ["*", "n.k."]}).fit(X)
    filled = model.impute(X)
    assert (filled["score"][1], filled["kind"][2], model.levels_) == (
        pytest.approx(95, 1e-4),
        "a",
        {"kind": ["a", "b"]},
    )
    assert 20 < filled["age"][2] < 40
    with pytest.raises(em.InputError, match="missing_values takes"):
        em.Mixture(1, missing_values=[[1]]).fit(WHOLE)


@pytest.mark.parametrize("code", ["-999", "*", ".a", "#NULL!"])
def test_files_and_streams(code):
    GAPPY.to_csv("rows.csv", index=False, na_rep=code)
    expected = em.GaussianMixture(2, random_state=0).fit(GAPPY)
    for way in ("--stream", "--no-stream"):
        assert "--missing" in run(f"fit rows.csv -k 2 {way}", 2).stderr
        found = json.loads(run(f"fit rows.csv -k 2 --missing {code} --json --save model.json {way}").stdout)
        assert (found["log_likelihood"], found["gaps"]) == (pytest.approx(expected.log_likelihood_), GAPS)
        run(f"predict model.json rows.csv -o labelled.csv {way}")
        assert_allclose(pd.read_csv("labelled.csv").probability_0, expected.predict_proba(GAPPY)[:, 0], atol=1e-3)
    expected.save("plain.json")
    run(f"predict plain.json rows.csv -o labelled.csv --missing {code}")
    assert_allclose(pd.read_csv("labelled.csv").probability_0, expected.predict_proba(GAPPY)[:, 0])
    as_text = pd.read_csv("rows.csv")
    for X in (em.scan("rows.csv"), as_text, dd.from_pandas(as_text, npartitions=3)):
        model = em.GaussianMixture(2, missing_values=[code], random_state=0).fit(X)
        assert model.log_likelihood_ == pytest.approx(expected.log_likelihood_)
        assert_allclose(np.asarray(model.score_samples(X)), expected.score_samples(GAPPY), atol=1e-3)
        assert COUNTED in str(model.summary())


def test_the_flag_spares_weights_and_can_say_that_all_is_real():
    CODED.assign(times=99).to_csv("rows.csv", index=False)
    found = json.loads(run("fit rows.csv -k 1 --weights times --missing=99,-999 --json").stdout)
    assert found["gaps"] == GAPS
    found = json.loads(run("fit rows.csv -k 1 --columns a,b --missing= --missing b=-999 --json").stdout)
    assert found["gaps"] == {"b": GAPS["b"]}
    assert "['c']" in run("fit rows.csv --missing c=9", 2).stderr


def test_a_stream_finds_codes_that_its_sample_would_miss(monkeypatch):
    monkeypatch.setattr("emkit.data.out_of_core.survey.sample_size", lambda n_columns: 100)
    X = RNG.normal(size=(20_000, 1))
    X[[7, 15_001]] = -999
    with pytest.raises(em.InputError, match="-999 in 2 of"):
        em.GaussianMixture(1).fit(em.scan(X))


def test_batches_are_checked_and_counted():
    with pytest.raises(em.InputError, match="-999"):
        em.GaussianMixture(1).partial_fit(WHOLE).partial_fit(CODED)
    model = em.GaussianMixture(1, missing_values=-999).fit(WHOLE).partial_fit(CODED)
    assert COUNTED in str(model.summary())


def honest_table(rng):
    n = rng.choice([50, 200, 1000])
    dispersion = rng.uniform(0.5, 3)
    return {
        "age": np.clip(rng.normal(rng.uniform(40, 85), rng.uniform(8, 20), n).round(), 0, 99),
        "percentage": np.clip(np.round(100 * rng.beta(*rng.uniform(0.2, 4, 2), n)), 1, 99),
        "count": np.minimum(rng.negative_binomial(dispersion, dispersion / (dispersion + rng.uniform(5, 60)), n), 99),
        "visits": rng.poisson(rng.choice([95, 990]), n),
        "price": rng.choice(rng.choice([9, 19, 29, 49, 79, 99, 149, 299, 499, 999], 5, replace=False), n),
        "spend": np.minimum(rng.lognormal(rng.uniform(3, 6), rng.uniform(0.5, 1.5), n).round(), 999),
        "change": np.maximum(rng.normal(rng.uniform(-3, 5), rng.uniform(3, 8), n).round(), -9),
    }


def test_honest_nines_stop_nothing():
    tables = [honest_table(np.random.default_rng(seed)) for seed in range(1000)]
    assert sum(any(np.isin(own, [99, 999, -9]).sum() > 1 for own in table.values()) for table in tables) > 950
    for table in tables:
        check(table)


def test_no_example_is_stopped():
    assert [check(em.read(path)) for path in ROOT.glob("examples/*.csv")]


def test_no_real_table_is_stopped(reference):
    paths = [path for name in ("reference", "tables", "structured") for path in ROOT.glob(f"../shared/{name}/**/*.csv")]
    assert [check(em.read(path)) for path in paths]


def test_a_code_repeats_by_its_frequency():
    heights = np.r_[-999, np.arange(150.0, 190)][:, None]
    with pytest.raises(em.InputError, match="has -999 in 40 of its cells"):
        em.GaussianMixture(1).fit(heights, sample_weight=np.full(41, 40))
