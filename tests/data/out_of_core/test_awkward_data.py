"""Data whose sample, or whose first file or batch, would mislead."""

import array_api_strict as xp
import numpy as np
import pandas as pd
import pytest
from streamed import as_csv, as_dask, as_parquet, frame, pieces

import emkit as em
from emkit.data.out_of_core import survey

TABLE = frame()
PAIRS, ROW, CUTS = TABLE[["u", "v"]], np.arange(len(TABLE)), [1000, 2000]


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(survey, "sample_size", lambda n_columns: 300)
    monkeypatch.setattr("emkit.fitting.device.sample_size", lambda n_columns: 300)
    monkeypatch.setattr("emkit.estimator.online.FIRST_ROWS", 600)
    monkeypatch.setattr("emkit.data.files.table.HEAD_ROWS", 100)


def assert_same_fit(model, X, table, **given):
    found, expected = model._with().fit(X, **given), model._with().fit(table, **given)
    assert found.log_likelihood_ == pytest.approx(expected.log_likelihood_, rel=1e-8)
    assert getattr(found, "levels_", None) == getattr(expected, "levels_", None)


@pytest.mark.filterwarnings("ignore:.*is set by row")
@pytest.mark.parametrize("on_device", [False, True])
def test_columns_that_are_collinear_in_the_sample_alone(on_device, tmp_path):
    table = PAIRS.assign(sum=PAIRS.u + PAIRS.v + (ROW == 1234), twice=2 * PAIRS.u - (ROW == 2345))
    X = xp.asarray(table.to_numpy()) if on_device else as_parquet(table, CUTS, tmp_path)
    assert_same_fit(em.GaussianMixture(1), X, table)


def test_a_column_that_is_collinear_everywhere_is_left_out(tmp_path):
    table = PAIRS.assign(sum=PAIRS.u + PAIRS.v)
    with pytest.warns(em.DataWarning, match="linear function"):
        assert_same_fit(em.GaussianMixture(1), as_parquet(table, CUTS, tmp_path), table)


@pytest.mark.parametrize("weights", [(ROW % 50 == 1) & (ROW > 1000), 2], ids=["mostly zero", "one number"])
def test_weights(weights, tmp_path):
    assert_same_fit(em.GaussianMixture(1), as_parquet(PAIRS, CUTS, tmp_path), PAIRS, sample_weight=weights)


def test_the_sample_is_of_rows_that_count(tmp_path):
    model = em.GaussianMixture(2, random_state=0)
    assert_same_fit(model, as_parquet(PAIRS, CUTS, tmp_path), PAIRS, sample_weight=ROW % 100 == 1)


@pytest.mark.parametrize(
    ("source", "column"),
    [
        (as_parquet, pd.Categorical(TABLE["kind"], ["rare", "b", "a"])),
        (as_dask, pd.Categorical(ROW // 250)),
        (as_parquet, ROW > 1500),
        (as_csv, TABLE["kind"].where(ROW % 1000 > 500)),
    ],
    ids=["in a declared order", "numbered", "true or false", "empty at first"],
)
def test_categories(source, column, tmp_path):
    table = PAIRS.assign(kind=column)
    assert_same_fit(em.Mixture(1, "auto"), source(table, CUTS, tmp_path), table)


def test_an_index_is_no_measurement(tmp_path):
    PAIRS.sample(frac=1, random_state=0).rename_axis("id").to_parquet(path := tmp_path / "rows.parquet")
    assert_same_fit(em.GaussianMixture(1), em.scan(path), PAIRS)
    assert em.scan(path, ["id", "u"]).columns == ["id", "u"]


def test_a_partitioned_folder(tmp_path):
    (table := TABLE[["u", "kind"]]).to_parquet(folder := tmp_path / "rows", partition_cols=["kind"])
    (folder / ".unfinished.parquet").touch()
    assert_same_fit(em.Mixture(1, "auto"), em.scan(folder, ["u", "kind"]), table)
    em.GaussianMixture(1).fit(em.scan(folder)).write_predictions(em.scan(folder), tmp_path / "out.parquet")
    assert sorted(pd.read_parquet(tmp_path / "out.parquet")["kind"]) == sorted(table["kind"])


def test_a_group_crosses_from_integers_to_floats(tmp_path):
    table = PAIRS.assign(who=ROW // 30)
    table[:1000].to_parquet(tmp_path / "0.parquet")
    table[1000:].astype(float).to_parquet(tmp_path / "1.parquet")
    assert_same_fit(em.GaussianMixture(2, random_state=0), em.scan(tmp_path), table, groups="who")


def test_what_cannot_be_read_says_so(tmp_path):
    with pytest.raises(em.InputError, match=r"has no \.parquet file"):
        em.scan(tmp_path)
    with pytest.raises(em.InputError, match="path of a file"):
        em.GaussianMixture(1).fit(PAIRS, checkpoint=tmp_path)
    with pytest.raises(em.InputError, match="'pair' holds list"):
        em.GaussianMixture(1).fit(as_parquet(PAIRS.assign(pair=[[1, 2]] * len(ROW)), CUTS, tmp_path))


def test_inference_after_the_client_has_closed():
    from distributed import Client

    with Client(processes=False, n_workers=1, protocol="tcp://", host="127.0.0.1", dashboard_address=None):
        model = em.GaussianMixture(1).fit(as_dask(PAIRS, CUTS))
    with pytest.raises(em.InferenceError, match="has been closed"):
        model.standard_errors("sandwich")
    assert model.attach(PAIRS).standard_errors("sandwich")


def online(model, table, weight=None):
    for batch in pieces(table, list(range(100, len(table), 100))):
        model.partial_fit(batch, sample_weight=weight)
    return model


def test_the_scale_of_sampling_weights_does_not_matter_online():
    table = PAIRS.sample(frac=1, random_state=0)
    small, plain = (online(em.GaussianMixture(2, random_state=0), table, weight) for weight in (0.001, None))
    np.testing.assert_allclose(small.means_, plain.means_, atol=1e-3)


def test_a_new_category_is_taken_in_while_the_first_rows_are_kept():
    table = PAIRS.assign(kind=np.where(ROW == 250, "c", np.where(ROW % 2, "a", "b")))
    assert online(em.Mixture(1, "auto"), table[:300]).levels_ == {"kind": ["a", "b", "c"]}


@pytest.mark.filterwarnings("ignore::emkit.DataWarning")
def test_a_column_that_was_constant_online():
    assert online(em.GaussianMixture(1), PAIRS.assign(v=PAIRS.v * (ROW > 250))[:300]).covariances_[0, 1, 1] > 0
    with pytest.raises(em.InputError, match="'v' was left out"):
        online(em.GaussianMixture(1), PAIRS.assign(v=PAIRS.v * (ROW > 1000)))


@pytest.mark.parametrize(("kind", "first", "second"), [("parquet", None, "a"), ("parquet", 1, 1.5), ("csv", None, "a")])
def test_predictions_beside_files_whose_other_columns_differ(kind, first, second, tmp_path):
    for i, table in enumerate([PAIRS.assign(note=first), PAIRS.assign(extra=7, note=second)]):
        getattr(table, f"to_{kind}")(tmp_path / f"{i}.{kind}", index=False)
    em.KMeans(2).fit(PAIRS).write_predictions(em.scan(tmp_path / f"?.{kind}", ["u", "v"]), tmp_path / "out.parquet")
    written = pd.read_parquet(tmp_path / "out.parquet")
    assert list(written) == ["u", "v", "note", "extra", "component"]
    assert written["note"].iloc[-1] == second
    assert written["extra"].count() == len(PAIRS)


@pytest.mark.filterwarnings("ignore::emkit.DataWarning")
def test_row_numbers_and_the_report_of_a_sampled_stream(tmp_path, monkeypatch):
    monkeypatch.setattr("emkit.data.out_of_core.survey.sample_size", lambda n_columns: 100)
    table = PAIRS.assign(id=ROW, times=2)
    model = em.Mixture(1, "auto").fit(as_parquet(table, CUTS, tmp_path), sample_weight="times")
    assert model.columns_left_out_ == {"id": "holds row numbers"}
    model.report(tmp_path / "report.html")
    assert f"{len(ROW):,} rows, with weights that add up to {2 * len(ROW):,}." in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("formula", ["y ~ g * h", "y ~ rare * x"])
def test_a_coefficient_that_rests_on_a_few_rows(formula, tmp_path):
    rng = np.random.default_rng(0)
    few = np.isin(ROW, [1501, 1503, 2505])
    table = pd.DataFrame({"g": np.where((ROW % 3 == 0) | few, "b", "a"), "h": np.where((ROW % 3 == 1) | few, "b", "a")})
    table = table.assign(rare=np.where(few, "b", "a"), x=rng.normal(size=len(ROW)), y=rng.normal(size=len(ROW)))
    found = em.MixtureOfExperts(1, formula).fit(as_parquet(table, CUTS, tmp_path))
    first, second = (table.g == "b", table.h == "b") if "g" in formula else (few, table.x)
    design = np.c_[np.ones(len(ROW)), first, second, first * second]
    np.testing.assert_allclose(found.coefficients_[0], np.linalg.lstsq(design, table.y)[0], atol=1e-6)
