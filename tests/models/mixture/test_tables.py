"""Latent classes, mixed tables, verdicts, and what is refused."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import same_partition, two_clusters
from scipy import stats
from scipy.special import logsumexp
from simulate_files import customers

import emkit as em
from emkit.families import Binomial, Categorical, StudentT

R = np.random.default_rng
r = R(6)
CLASSES = r.random(600) < 0.4
B = (r.random((600, 5)) < np.where(CLASSES[:, None], 0.85, 0.15)).astype(int)
CHOSEN = {"age": "gaussian", "spend": "gaussian", "visits": "poisson", "plan": "categorical", "newsletter": "bernoulli"}
CUSTOMERS = customers(200)


def fit(X, family="bernoulli", k=2, sample_weight=None, **settings):
    return em.Mixture(k, family, random_state=0, **settings).fit(X, sample_weight=sample_weight)


@pytest.mark.parametrize("family", ["bernoulli", "categorical", "auto"])
@pytest.mark.parametrize("X", [B, B + 1, 2 * B - 1, B / 2, B > 0, np.where(B, "yes", "no")], ids=range(6))
def test_any_coding_gives_one_fit(X, family):
    model = fit(X, family)
    assert (model.log_likelihood_, model.n_parameters_) == (pytest.approx(-1621.0055, abs=1e-4), 11)
    assert model.levels_[0] == np.unique(X).tolist()


def test_distinct_rows_with_counts():
    rows, counts = np.unique(B, axis=0, return_counts=True)
    model = fit(rows, sample_weight=counts)
    assert model.bic() == pytest.approx(3312.4, abs=0.05)
    expected = 600 * np.exp(model.score_samples(rows))
    assert model.g_squared()[:2] == (pytest.approx(2 * counts @ np.log(counts / expected)), 20)
    assert model.g_squared(B).statistic == pytest.approx(model.g_squared().statistic)


def test_too_many_classes_for_the_table():
    with pytest.warns(em.FitWarning, match="11 parameters.* 3 degrees"):
        assert fit(B[:, :2], k=4).diagnose().verdict == "not_identified"


def test_swapped_columns_and_an_unseen_level():
    frame = pd.DataFrame(np.where(B, "yes", "no"), columns=list("abcde")).assign(a=R(0).choice(["no", "yes"], 600))
    model = fit(frame)
    assert_array_equal(model.predict_proba(frame[list("bacde")]), model.predict_proba(frame))
    frame.loc[3, "c"] = "maybe"
    with pytest.raises(em.InputError, match="'maybe' in row 3, column 'c'"):
        model.predict(frame)
    with pytest.raises(em.InputError, match="'maybe', in row 3, column 'c'"):
        fit(frame)
    declared = fit(frame.drop(3), Categorical(1.0, levels=np.array(["no", "maybe", "yes"])))
    assert np.isfinite(declared.score_samples(frame)).all()


def test_residual_associations_find_a_dependent_pair():
    X = np.c_[B, np.where(R(0).random(600) < 0.7, B[:, 2], 1 - B[:, 2])]
    assert tuple(fit(X).residual_associations().iloc[0][["first", "second"]]) == (2, 5)
    pearson = stats.chi2_contingency(pd.crosstab(B[:, 0], B[:, 1]), correction=False).statistic
    assert fit(B[:, :2], k=1).residual_associations().chi_squared[0] == pytest.approx(pearson)


def test_the_t_family_keeps_the_clusters_despite_an_outlier():
    X = np.r_[two_clusters(), [[1e4, 1e4]]]
    assert same_partition(fit(X, "t").predict(X)[:400], fit(X[:400], "gaussian").predict(X[:400]))


def test_a_mixed_table_multiplies_its_columns():
    model, frame = fit(CUSTOMERS, CHOSEN, k=3), CUSTOMERS.dropna()
    profile = model.profile()

    def cells(name):
        return frame[name].to_numpy(float)[:, None]

    joint = np.log(model.weights_) + stats.poisson.logpmf(cells("visits"), profile.loc["visits", "mean"].values)
    for name in ("age", "spend"):
        joint += stats.norm.logpdf(cells(name), profile.loc[name, "mean"].values, profile.loc[name, "sd"].values)
    for name in ("plan", "newsletter"):
        joint += np.log(profile.loc[name].loc[frame[name]].values)
    assert_allclose(model.score_samples(frame), logsumexp(joint, axis=1))
    assert model.n_parameters_ == 2 + 3 * (2 + 2 + 1 + 2 + 1)
    assert fit(CUSTOMERS, {("age", "spend"): "gaussian", "visits": "poisson"}, k=3).n_parameters_ == 2 + 3 * (5 + 1)


@pytest.mark.parametrize("backend", ["nullable", "object", "category", "polars", "polars categorical"])
def test_auto_says_what_it_chose_and_what_it_left_out(backend):
    frame = CUSTOMERS.assign(newsletter=CUSTOMERS.newsletter == "yes", day=datetime.date(2020, 1, 1), row=range(200))
    frame["time"] = pd.date_range("2020", periods=200)
    polars = pl.DataFrame({name: [None if pd.isna(x) else x for x in frame[name].tolist()] for name in frame})
    X = {
        "nullable": frame,
        "object": frame.astype(object),
        "category": frame.astype({"plan": "category", "newsletter": "category"}),
        "polars": polars,
        "polars categorical": polars.cast({"plan": pl.Categorical}),
    }[backend]
    with pytest.warns(em.DataWarning):
        model = fit(X, "auto", n_init=2)
    assert model.family_ == CHOSEN
    assert set(model.columns_left_out_) == {"customer", "day", "row", "time"}
    assert model.log_likelihood_ == pytest.approx(fit(CUSTOMERS, CHOSEN, n_init=2).log_likelihood_, abs=1e-4)


def test_auto_takes_a_categorical_type_at_its_word():
    codes = R(0).integers(100, 120, 200)
    assert fit({"a": pd.Categorical(codes), "b": codes}, "auto", k=1).family_ == {"a": "categorical", "b": "gaussian"}


@pytest.mark.parametrize("levels", [[(1, 2), (3, 4)], [b"a", b"b"], [pd.Interval(0, 1), pd.Interval(1, 2)]])
def test_levels_of_any_type_can_be_saved(levels, tmp_path):
    frame = pd.DataFrame({"a": [*levels, levels[0]]})
    fit(frame, k=1).save(tmp_path / "model.json")
    assert_allclose(em.load(tmp_path / "model.json").score_samples(frame), np.log([2 / 3, 1 / 3, 2 / 3]))


def test_cross_validation_with_a_level_that_occurs_once():
    X = {"x": two_clusters()[::2, 0], "kind": ["rare", *R(0).choice(["u", "v"], 199)]}
    model = em.Mixture(family="auto", random_state=0)
    assert em.select(model, X, n_components=[1, 2], criterion="cv").best_estimator_.n_components == 2


@pytest.mark.parametrize("pair", [("poisson", Binomial(30)), ("gamma", "gaussian")])
def test_the_order_of_unlike_components_does_not_change_the_fit(pair):
    r, z = R(0), np.arange(200) % 2
    X = {"a": np.where(z, r.binomial(30, 0.7, 200), 1 + r.poisson(5, 200)), "b": r.poisson(1 + 4 * z)}
    one, other = (fit(X, {"a": list(order), "b": "poisson"}) for order in (pair, pair[::-1]))
    assert one.log_likelihood_ == pytest.approx(other.log_likelihood_, abs=1e-4)


def test_negative_binomial_of_huge_counts_is_a_gamma():
    X = R(0).negative_binomial(5, 1e-9 / np.repeat([1, 10], 100))[:, None]
    model = fit(X, "negative_binomial")
    assert model.log_likelihood_ == pytest.approx(fit(X, "gamma").log_likelihood_, abs=1e-3)
    assert model.diagnose().verdict == "maximum"


def test_a_date_cannot_be_given_a_family():
    with pytest.raises(em.InputError, match="'day'"):
        fit({"day": pd.date_range("2020", periods=9), "x": np.arange(9.0)}, "gaussian")


def test_a_family_at_its_limit_is_on_the_boundary():
    counts, even = R(0).binomial(20, 0.3, (400, 1)), R(0).uniform(size=(400, 1))
    for X, family, limit in [(counts, "negative_binomial", "poisson"), (even, "t", "gaussian")]:
        model = fit(X, family, k=1)
        assert model.diagnose().verdict == "boundary"
        assert model.log_likelihood_ == pytest.approx(fit(X, limit, k=1).log_likelihood_, abs=0.2)


@pytest.mark.parametrize("family", ["gaussian", "t", "lognormal", "gamma", "weibull", "beta"])
def test_spikes_on_repeated_values_never_win(family):
    X = (np.round(R(2).normal(0, 1.5, (300, 1))) + 20) / 40
    best = em.select(em.Mixture(family=family, n_init=2, random_state=0), X, n_components=[1, 4]).best_estimator_
    assert best.n_components == 1


X2 = np.abs(two_clusters()[::4]) + 0.1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *[({"family": family}, "family") for family in ("normalish", None, 3, {}, [], ["gamma"], Binomial, "binomial")],
        ({"family": {"a": "gamma"}}, "'a'"),
        ({"family": {5: "gamma"}}, "column 5"),
        ({"family": {(): "gamma"}}, "family"),
        ({"family": {0: "gamma", (0, 1): "t"}}, "twice"),
        ({"family": {(0, 0): "gamma"}}, "twice"),
        ({"family": ["gamma", "poisson"]}, "not of one kind"),
        ({"family": Binomial("n")}, "'n'"),
        ({"family": [Binomial(3), Binomial(4)]}, "same trials"),
        ({"family": Binomial(-1)}, "trials"),
        ({"family": "zero_inflated_categorical"}, "ZeroInflated"),
        ({"family": "gamma", "prior": True}, "prior"),
        ({"family": "gaussian", "noise": "yes"}, "noise"),
        ({"covariance_type": "round"}, "covariance_type"),
        *[({"truncation": limits}, "truncation") for limits in (3, (2, 1), "ab", (0, None))],
        *[({"family": "gamma", "start": start}, "start") for start in ("random", {"rates": 1}, {"shapes": -X2[:2]})],
        *[({"family": "gamma", "fixed": fixed}, "fixed") for fixed in (3, {"rates": 1}, {"shapes": [1, 2, 3]})],
        ({"covariance_type": "diag", "fixed": {"covariances": [[[1, 2], [3]]]}}, "fixed"),
    ],
    ids=str,
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(em.InputError, match=message):
        em.Mixture(2, **settings).fit(X2)


@pytest.mark.parametrize(
    ("family", "name", "value"),
    [
        *[(StudentT, "df", value) for value in (0, None, [3, 4], "few")],
        *[(Categorical, "pseudocount", value) for value in (-1, "some")],
        *[(Categorical, "levels", value) for value in (3, "abc", ["a", "a"])],
    ],
)
def test_a_bad_setting_of_a_family_is_named(family, name, value):
    with pytest.raises(em.InputError, match=name):
        family(**{name: value})


@pytest.mark.parametrize(
    ("family", "X", "message"),
    [
        ("poisson", {"n": ["1", "<3", "4"]}, "row 1, column 'n'"),
        ("gamma", {"n": ["1", "<0", "4"]}, "row 1, column 'n'"),
        ("lognormal", {"n": ["1", "<0", "4"]}, "row 1, column 'n'"),
        ("gamma", {"n": ["1", "two", "4"]}, "Row 1 of column 'n'"),
        ("auto", {"n": [*map(str, range(2, 30)), "oops"]}, "Row 28 of column 'n'"),
        *[(family, {"a": [1, 2, 4], "b": [None] * 3}, "'b'") for family in ("gaussian", "poisson", "categorical")],
        ("poisson", {"a": [1, 2], "b": [1]}, "'b'"),
        (Binomial("n"), {"x": [1, 2], "n": [3, None]}, "row 1"),
        ({"x": Binomial("n"), "n": "poisson"}, {"x": [1, 2], "n": [3, 4]}, "'n' holds a binomial's trials"),
        ("auto", {"a": [1, 1]}, "no column"),
        ("gaussian", {"a": ["<1", "2", "3", "5"], "b": [1, 4, 2, 3]}, "diag"),
    ],
    ids=str,
)
def test_bad_data_are_named(family, X, message):
    with pytest.raises(em.InputError, match=message):
        fit(X, family, k=1)


def test_a_covariance_with_nothing_fixed_still_needs_enough_rows():
    with pytest.raises(em.InputError, match="at least 42 different rows"):
        em.GaussianMixture(2, fixed={"covariances": np.full((2, 20, 20), np.nan)}).fit(R(0).normal(size=(30, 20)))


@pytest.mark.filterwarnings("ignore::emkit.FitWarning")
@pytest.mark.parametrize("settings", [{"assignment": "hard"}, {"max_iter": 0, "start": {"means": [[2, 0], [2.5, 0]]}}])
def test_a_loaded_fit_says_why_it_has_no_errors(settings, tmp_path):
    model = em.GaussianMixture(2, random_state=0, **settings).fit(two_clusters())
    with pytest.raises(em.InferenceError) as before:
        model.standard_errors()
    model.save(tmp_path / "model.json")
    with pytest.raises(em.InferenceError) as after:
        em.load(tmp_path / "model.json").standard_errors()
    assert str(after.value) == str(before.value)
