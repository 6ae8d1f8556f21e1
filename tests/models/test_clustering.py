"""`em.cluster`, which is also what `emkit fit` does with no flags."""

import html
import json

import numpy as np
import pandas as pd
import pytest
from commands import run
from numpy.testing import assert_array_equal
from sklearn.metrics import adjusted_rand_score

import emkit as em

TRUTH = np.arange(300) % 2


def clustered(X, **settings):
    return em.cluster(X, random_state=0, **settings).best_estimator_


def mixed_table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": np.arange(300),
            "size": (rng.normal(size=300) + 8 * TRUTH).round(3),
            "month": rng.integers(1, 13, 300),
            "member": rng.integers(2, size=300),
            "visits": rng.poisson(2, 300),
            "shop": rng.choice(["north", "south"], 300),
        }
    )


def test_discrete_columns_get_their_families_and_the_summary_says_so():
    model = clustered(table := mixed_table())
    assert model.family_ == {"size": "gaussian", "month": "categorical", "member": "bernoulli", "visits": "poisson"}
    assert set(model.columns_left_out_) == {"id", "shop"}
    assert "categorical for 'month'" in " ".join(model.summary().notes)
    assert_array_equal(model.predict_cluster(table), TRUTH)


def test_the_command_does_the_same(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mixed_table().to_csv("table.csv", index=False)
    result = run("fit table.csv --json --labels labels.csv --save model.json")
    fit = json.loads(result.stdout)
    assert "month=categorical" in result.stderr
    assert fit["log_likelihood"] == pytest.approx(clustered(mixed_table()).log_likelihood_)
    assert (fit["n_clusters"], fit["clusters"]) == (2, [0, 1])
    assert_array_equal(pd.read_csv("labels.csv").cluster, TRUTH)
    run("predict model.json table.csv -o again.csv")
    assert_array_equal(pd.read_csv("again.csv").cluster, TRUTH)
    assert "family" not in json.loads(run("fit table.csv -k 1-2 --family gaussian --json").stdout)


def test_measurements_alone_get_a_gaussian_mixture():
    model = clustered(table := mixed_table()[["id", "size", "shop"]])
    assert isinstance(model, em.GaussianMixture)
    assert_array_equal(model.predict_cluster(table), TRUTH)


def test_ratings_and_words_get_latent_classes():
    rng = np.random.default_rng(0)
    assert clustered(rng.integers(1, 6, (300, 5))).n_components == 1
    agrees = rng.random((300, 8)) < np.where(TRUTH, 0.9, 0.1)[:, None]
    words = pd.DataFrame(np.where(agrees, "yes", "no")).add_prefix("q")
    assert adjusted_rand_score(TRUTH, clustered(words).predict_cluster(words)) > 0.95


def test_one_group_of_dispersed_counts_is_one_negative_binomial():
    model = clustered(np.random.default_rng(0).negative_binomial(2, 0.3, (300, 2)))
    assert (model.n_components, set(model.family_.values())) == (1, {"negative_binomial"})


def test_it_looks_further_unless_it_is_given_the_sizes():
    group = np.arange(480) % 12
    X = np.random.default_rng(0).normal(size=(480, 2)) + 10 * np.c_[group % 4, group // 4]
    assert adjusted_rand_score(group, clustered(X).predict_cluster(X)) == 1
    assert clustered(X, n_components=range(1, 4)).n_components <= 3


@pytest.mark.parametrize("kind", ["measurements", "counts"])
def test_stray_rows_are_noise_and_the_groups_are_found(kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=300) + 8 * TRUTH if kind == "measurements" else rng.poisson(2 + 25 * TRUTH)
    x[[7, 70]] = [999, -800 if kind == "measurements" else 400]
    found = clustered(x[:, None]).predict_cluster(x[:, None])
    assert_array_equal(found, np.where(np.isin(np.arange(300), [7, 70]), -1, TRUTH))


def test_noise_does_not_take_a_quarter_of_the_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2)) + 6 * TRUTH[:, None]
    X[:75] = rng.uniform(-20, 26, (75, 2))
    X[0] = 200
    assert np.mean(clustered(X).predict(X) == -1) <= 0.05


def test_noise_among_counts_is_a_distribution():
    counts = np.r_[np.random.default_rng(0).poisson(3, 200), 60][:, None]
    model = em.Mixture(1, "poisson", noise=True).fit(counts)
    assert np.exp(model.score_samples(np.arange(61)[:, None])).sum() == pytest.approx(1)
    drawn, components = model.sample(20_000, random_state=0)
    assert set(drawn[components == -1, 0]) <= set(range(61))


def test_wide_data_get_factors_rather_than_groups():
    rng = np.random.default_rng(0)
    model = clustered(rng.normal(size=(120, 40)) + rng.normal(size=(120, 2)) @ rng.normal(size=(2, 40)))
    assert (model.n_components, model.covariance_type, model.n_factors) == (1, "factor_tied", 2)


def test_the_report_has_the_call(tmp_path):
    em.cluster(mixed_table()[["size"]], random_state=0).report(tmp_path / "report.html")
    assert "em.cluster(data[" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_components": []}, "0 candidates"),
        ({"n_components": [0]}, "n_components"),
        ({"criterion": "x"}, "criterion"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(em.InputError, match=message):
        em.cluster(mixed_table(), **settings)


def test_the_summary_names_the_columns_that_are_left_out():
    notes = " ".join(clustered(mixed_table(), n_components=2).summary().notes)
    assert "left out: 'id' holds row numbers; 'shop' is text." in notes


@pytest.mark.parametrize("way", ["--no-stream", "--stream"])
@pytest.mark.parametrize("name", ["answers.csv", "answers.dta", "words.csv"])
def test_the_command_and_python_use_the_same_answers(tmp_path, name, way):
    table = mixed_table()[["size", "shop"]].assign(smokes=np.where(np.arange(300) % 7 < 2 + 3 * TRUTH, "yes", "no"))
    if name == "answers.dta":
        table["smokes"] = pd.Categorical.from_codes(np.arange(300) % 3, ["never", "some", "daily"], ordered=True)
        table.to_stata(tmp_path / name, write_index=False)
    elif name == "words.csv":
        table[["shop"]].assign(size=np.where(TRUTH, "large", "small")).to_csv(tmp_path / name, index=False)
    else:
        table.to_csv(tmp_path / name, index=False)
    model = clustered(em.read(tmp_path / name), n_components=[1, 2])
    found = json.loads(run(f"fit {tmp_path / name} -k 1-2 --json {way}").stdout)
    assert set(found["family"]) == set(model.family_) == {"size", "shop" if name == "words.csv" else "smokes"}
    assert found["log_likelihood"] == pytest.approx(model.log_likelihood_)


def test_the_values_of_a_table_of_frequencies_are_not_row_numbers(tmp_path):
    rng = np.random.default_rng(0)
    visits = rng.poisson(3 + 12 * TRUTH)
    table = pd.DataFrame({"visits": np.arange(visits.max() + 1), "n": np.bincount(visits)})
    table.to_csv(tmp_path / "t.csv", index=False)
    expected = pytest.approx(clustered({"visits": visits}, n_components=[1, 2]).log_likelihood_)
    assert clustered(table[["visits"]], sample_weight=table.n, n_components=[1, 2]).log_likelihood_ == expected
    assert json.loads(run(f"fit {tmp_path / 't.csv'} --weights n -k 1-2 --json").stdout)["log_likelihood"] == expected


def test_a_column_that_is_named_is_used(tmp_path):
    mixed_table().assign(year=1950 + np.arange(300) % 50).to_csv(tmp_path / "t.csv", index=False)
    found = json.loads(run(f"fit {tmp_path / 't.csv'} --columns size,year -k 1-2 --json").stdout)
    assert np.shape(found["params"]["means"])[1] == 2


def test_the_call_in_a_report_has_the_codes_for_missing(tmp_path):
    data = mixed_table()[["id", "size"]]
    data.loc[::20, "size"] = -999
    clustered(data, n_components=2, missing_values={"size": [-999], "id": [-1]}).report(tmp_path / "r.html")
    assert "missing_values={'size': [-999]}" in html.unescape((tmp_path / "r.html").read_text(encoding="utf-8"))


def test_a_path_is_not_data():
    with pytest.raises(em.InputError, match=r"em\.read"):
        em.cluster("rows.csv")


@pytest.mark.parametrize("counts", [[90, 110, 120, 100, 80], [300, 250, 120, 40, 10, 2], [500, 90, 20, 9, *[1] * 9]])
def test_a_table_of_frequencies_gets_the_family_of_its_rows(counts):
    values = np.arange(len(counts))[:, None]
    rows = values.repeat(counts, axis=0)
    assert em.Mixture(1, "auto").fit(values, sample_weight=counts).family_ == em.Mixture(1, "auto").fit(rows).family_
    expected = clustered(rows, n_components=[1, 2]).family_
    assert clustered(values, sample_weight=counts, n_components=[1, 2]).family_ == expected
