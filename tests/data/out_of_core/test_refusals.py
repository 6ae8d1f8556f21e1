"""Bad rows are named wherever they are, and what needs rows in memory says so."""

import numpy as np
import pytest
from streamed import as_csv, as_dask, as_parquet, frame

import emkit as em
from emkit.data.out_of_core import survey

TABLE = frame()


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(survey, "sample_size", lambda n_columns: 300)
    monkeypatch.setattr("emkit.data.files.table.HEAD_ROWS", 100)


@pytest.mark.parametrize(
    ("source", "place"),
    [(as_parquet, "row 1222 of part1"), (as_csv, "row 1223 of part1"), (as_dask, "row 2222")],
)
@pytest.mark.parametrize("value", [np.inf, -1.0, 2.5])
def test_a_bad_cell_outside_the_sample_is_named(source, place, value, tmp_path):
    table = TABLE[["count"]].astype(float)
    table.iloc[2222, 0] = value
    with pytest.raises(em.InputError, match=f"(?i){place}"):
        em.Mixture(2, "poisson").fit(source(table, [1000], tmp_path))


def test_a_stray_word_far_down_a_csv_is_an_error(tmp_path):
    table = TABLE[["u", "v"]].astype(object)
    table.iloc[2500, 1] = "oops"
    table.to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(em.InputError, match=r"row 2501 of rows.csv, column 'v': cannot read 'oops'"):
        em.GaussianMixture(2).fit(em.scan(tmp_path / "rows.csv"))


def test_a_limit_far_down_a_csv_is_an_interval(tmp_path):
    table = TABLE[["u"]].astype(object)
    table.iloc[2500, 0] = "<-1.5"
    table.to_csv(tmp_path / "rows.csv", index=False)
    found, expected = (em.GaussianMixture(1).fit(X) for X in (em.scan(tmp_path / "rows.csv"), table))
    assert found.log_likelihood_ == pytest.approx(expected.log_likelihood_, rel=1e-10)


@pytest.mark.parametrize("last", ["Total,9000", ",4215"])
def test_a_row_of_totals(last, tmp_path):
    (tmp_path / "rows.csv").write_text("name,u\n" + "".join(f"n{i},{i % 17}.5\n" for i in range(500)) + last)
    with pytest.raises(em.InputError, match="holds totals"):
        em.GaussianMixture(2).fit(em.scan(tmp_path / "rows.csv", "u"))


def test_padding_does_not_split_a_group(tmp_path):
    table = TABLE[["signal", "who"]]
    table.assign(who=[f"P{who}{' ' * (i % 2)}" for i, who in enumerate(table.who)]).to_csv(tmp_path / "rows.csv")
    model = em.HMM(2, random_state=0).fit(table, groups="who")
    assert model.score(em.scan(tmp_path / "rows.csv")) == pytest.approx(model.score(table), rel=1e-12)


def test_a_csv_is_parsed_once(tmp_path):
    model = em.GaussianMixture(2, random_state=0).fit(as_csv(TABLE[["u", "v"]], [], tmp_path))
    (tmp_path / "part0.csv").unlink()
    assert model.diagnose().verdict == "maximum"


def test_a_file_that_changes_is_noticed(tmp_path):
    model = em.GaussianMixture(2, random_state=0).fit(as_parquet(TABLE[["u", "v"]], [], tmp_path))
    TABLE[["u", "v"]][:100].to_parquet(tmp_path / "part0.parquet")
    with pytest.raises(em.InputError, match="has changed"):
        model.standard_errors()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: em.HMM(2).fit(X), "many sequences"),
        (lambda X: em.HMM(2).fit(X, groups=np.arange(3000) % 7), "follow each other"),
        (lambda X: em.GaussianMixture(2).fit(X, sample_weight="w"), "names a column"),
        (lambda X: em.GaussianMixture(2).fit(X, sample_weight=np.ones(5)), "each of 3,000 rows"),
        (lambda X: em.GaussianMixture(2, start=np.arange(3000) % 2).fit(X), "in memory"),
        (lambda X: em.GaussianMixture(2).fit(X).standard_errors("bootstrap"), "in memory"),
        (lambda X: em.GaussianMixture(2).fit(X).impute(X), "in memory"),
        (lambda X: em.select(em.GaussianMixture(), X, criterion="cv", n_components=[1, 2]), "in memory"),
        (lambda X: em.likelihood_ratio_test(em.GaussianMixture(1), em.GaussianMixture(2), X), "in memory"),
        (lambda X: em.KMeans(2).fit(X).labels_, "Use predict"),
        (lambda X: em.TopicModel(2).fit(X), "in memory"),
        (lambda X: em.KMeans(2).fit(X).write_predictions(X, X.paths[0]), "would become part of the input"),
        (lambda X: em.KMeans(2).fit(em.scan(X.paths, ["u", "q"])), r"needs the columns \['q'\]"),
        (lambda X: em.scan(X.paths[0].with_name("*.none")), "No file matches"),
    ],
)
def test_what_cannot_be_streamed_says_so(call, message, tmp_path):
    with pytest.raises((em.InputError, em.InferenceError), match=message):
        call(as_parquet(TABLE[["u", "v"]], [1000], tmp_path))
