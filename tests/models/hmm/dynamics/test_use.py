"""The richer models as users meet them: recovery, other forms of the same data, files, and refusals."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from commands import run
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, stats

import emkit as em
from emkit.models.hmm.transitions.exponential import exponential, pulled_back

pytestmark = pytest.mark.filterwarnings("ignore::emkit.FitWarning")

EXAMPLES = Path(__file__).parents[4] / "examples"
ECONOMY = pd.read_csv(EXAMPLES / "growth.csv")
TRACKS = pd.read_csv(EXAMPLES / "tracks.csv")
VISITS = pd.read_csv(EXAMPLES / "visits.csv")
GROWTH = ECONOMY[["growth"]]
PANEL = {"groups": "patient", "time": "years"}
DISEASE = {
    "n_components": 3,
    "family": {"grade": "categorical"},
    "continuous_time": True,
    "moves": [("mild", "severe"), ("mild", "dead"), ("severe", "dead")],
    "misclassification": [("mild", "severe"), ("severe", "mild")],
    "exact_absorption": True,
}
MODELS = {
    "covariates": ({"transition_formula": "~ spread"}, ECONOMY, {}),
    "mean form": ({"ar_order": 1, "ar_form": "mean", "shared": ["ar"]}, ECONOMY[["quarter", "growth"]], {}),
    "two series": ({"ar_order": 2, "covariance_type": "diag", "shared": ["ar"]}, ECONOMY, {}),
    "durations": (
        {"family": {"step": "gamma", "turn": "von_mises"}, "durations": "negative_binomial"},
        TRACKS,
        {"groups": "animal"},
    ),
    "disease": (DISEASE | {"transition_formula": "~ smoker"}, VISITS, PANEL),
}


@cache
def fitted(name):
    settings, X, given = MODELS[name]
    return em.HMM(**settings, n_init=2, random_state=0).fit(X, **given)


def within_errors(model, name, truth):
    errors = model.standard_errors()[name]
    return np.all(np.abs(model.params_[name] - truth)[errors > 0] < 3 * errors[errors > 0])


def test_the_simulated_values_are_recovered():
    assert within_errors(fitted("covariates"), "transition_coefficients", [[[0, 0], [-1.1, 0]], [[-3, -2], [0, 0]]])
    assert within_errors(fitted("mean form"), "means", [[-0.8], [1]])
    assert within_errors(fitted("durations"), "duration_means", [12, 6])
    assert within_errors(fitted("durations"), "concentrations", [[0.7], [6]])
    rates = np.zeros((3, 3, 2))  # The states are dead, mild and severe.
    rates[1, 2] = np.log([0.15, 2])
    rates[1:, 0, 0] = np.log([0.03, 0.25])
    assert within_errors(fitted("disease"), "transition_coefficients", rates)


@pytest.mark.parametrize("name", MODELS)
def test_steps_ascend_to_a_maximum_which_a_file_keeps(name, tmp_path):
    model = fitted(name)
    _, X, given = MODELS[name]
    assert np.diff(model.history_).min() > -1e-9
    assert model.diagnose().verdict in ("maximum", "boundary")
    model.save(tmp_path / "model.json")
    loaded = em.load(tmp_path / "model.json")
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert str(loaded.attach(X, **given).summary()) == str(model.summary())


@pytest.mark.parametrize("name", ["covariates", "mean form", "disease"])
def test_shuffled_rows_in_polars_give_the_same_fit(name):
    settings, X, given = MODELS[name]
    order = np.random.default_rng(0).permutation(len(X))
    shuffled = pl.from_pandas(X.iloc[order])
    model = em.HMM(**settings, n_init=2, random_state=0).fit(shuffled, **given)
    assert model.log_likelihood_ == pytest.approx(fitted(name).log_likelihood_, abs=1e-6)
    assert_allclose(model.pseudo_residuals(shuffled).isna(), fitted(name).pseudo_residuals(X).isna().iloc[order])
    assert_array_equal(model.predict(shuffled), fitted(name).predict(X)[order])


@pytest.mark.parametrize("name", ["mean form", "two series"])
def test_an_autoregression_is_free_of_units(name):
    settings, X, _ = MODELS[name]
    moved = X.assign(growth=(X.growth + 1e4) * 1e-6)
    model = em.HMM(**settings, n_init=2, random_state=0).fit(moved)
    n_modelled = len(X) - settings["ar_order"]
    assert model.log_likelihood_ == pytest.approx(fitted(name).log_likelihood_ - n_modelled * np.log(1e-6), abs=1e-4)
    assert model.diagnose().verdict == "maximum"


def test_rates_are_per_day_for_dates():
    dated = VISITS.assign(years=pd.Timestamp("2001-01-01") + pd.to_timedelta(VISITS.years * 365, "D"))
    model = em.HMM(**MODELS["disease"][0]).fit(dated, **PANEL)
    assert_allclose(model.generator_ * 365, fitted("disease").generator_, rtol=1e-4)
    forecast = model.forecast(dated[:1], [1.5], given={"smoker": [0]})
    assert forecast.states.index[0] == pd.Timestamp("2001-01-02 12:00")


def test_one_state_is_least_squares():
    from statsmodels.tsa.api import VAR

    X = ECONOMY[["growth", "spread"]].to_numpy()
    theirs = VAR(X).fit(3)
    model = em.HMM(1, ar_order=3).fit(X)
    assert model.log_likelihood_ == pytest.approx(theirs.llf)
    assert_allclose(model.params_["ar"][0], theirs.coefs, atol=1e-9)
    assert_allclose(model.forecast(X, 5).mean, theirs.forecast(X[-3:], 5), atol=1e-9)


def test_fixed_lags_leave_the_lower_order():
    lower = em.HMM(2, ar_order=1, hold_back=2, shared=["scales"], random_state=0).fit(GROWTH)
    held = em.HMM(2, ar_order=2, shared=["scales"], fixed={"ar": [[np.nan, 0]] * 2}, random_state=0).fit(GROWTH)
    assert (held.log_likelihood_, held.n_parameters_) == pytest.approx((lower.log_likelihood_, lower.n_parameters_))


def test_a_gap_in_an_autoregression():
    """With one state, the rows are jointly Gaussian."""
    start = {"means": 1, "ar": [0.5, 0.3], "covariances": 2, "transition": 1}
    X = GROWTH[:12].to_numpy(copy=True)
    model = em.HMM(1, ar_order=2, ar_form="mean", start=start, max_iter=0).fit(X)
    X[[4, 5, 10]] = np.nan
    assert np.flatnonzero(model.score_samples(X)).tolist() == [2, 3, 8, 9]
    padded = np.r_[X[:, 0] - 1, np.nan, np.nan]
    operator = (np.eye(14) - 0.5 * np.eye(14, k=-1) - 0.3 * np.eye(14, k=-2))[2:]
    gaps = np.isnan(padded)
    covariance = 2 * np.linalg.inv(operator[:, gaps].T @ operator[:, gaps])
    means = 1 - covariance / 2 @ operator[:, gaps].T @ operator[:, ~gaps] @ padded[~gaps]
    assert_allclose(model.impute(X)[[4, 5, 10], 0], means[:3])
    forecast = model.forecast(X, 2)
    assert_allclose(forecast.mean[:, 0], means[3:])
    assert_allclose(forecast.upper[:, 0], stats.norm.ppf(0.975, means[3:], np.sqrt(covariance.diagonal()[3:])))


def test_long_forecasts_and_draws_agree():
    model = fitted("mean form")
    X, states = model.sample(40_000, random_state=0)
    forecast = model.forecast(GROWTH, 60, level=0.9)
    assert_allclose(np.bincount(states) / len(states), forecast.states[-1], atol=0.02)
    assert_allclose([forecast.lower[-1, 0], forecast.upper[-1, 0]], np.quantile(X, [0.05, 0.95]), atol=0.06)
    assert stats.kstest(model.pseudo_residuals(X)[1:, 0], "norm").pvalue > 0.01


def test_drawn_stays_have_their_distribution():
    model = fitted("durations")
    _, states = model.sample(20_000, random_state=0)
    ends = np.flatnonzero(np.diff(states))
    stays = np.diff(ends)[states[ends[1:]] == 0]
    expected = model.duration_probabilities(stays.max())[0].cumsum()
    assert np.abs(np.bincount(stays)[1:].cumsum() / len(stays) - expected).max() < 0.05


def test_long_data_start_from_geometric_stays():
    model = fitted("durations")
    X, _ = model.sample(3200, random_state=0)
    again = model._with(n_init="auto", family={0: "gamma", 1: "von_mises"}).fit(X)
    assert within_errors(again, "duration_sizes", model.params_["duration_sizes"])


def test_a_broken_constant_lowers_the_score_of_a_long_sequence_too():
    X = pd.concat([GROWTH] * 3).assign(unit=1.0)
    with pytest.warns(em.DataWarning, match="constant"):
        model = em.HMM(2, random_state=0).fit(X)
    broken = X.assign(unit=np.where(np.arange(len(X)) == 5, 2.0, 1.0))
    assert model.score_samples(broken)[5] == pytest.approx(model.score_samples(broken[:20])[5])
    assert model.score_samples(broken)[5] < model.score_samples(X)[5] - 10


def test_a_random_walk_far_from_zero():
    X = 1e5 + np.random.default_rng(0).normal(size=(300, 1)).cumsum(axis=0)
    assert em.HMM(2, ar_order=1, random_state=0).fit(X).log_likelihood_ > em.HMM(1, ar_order=1).fit(X).log_likelihood_


def test_simple_cases_of_each_kind_are_the_plain_model():
    plain = em.HMM(2, random_state=0).fit(GROWTH)
    kinds = [
        ({"transition_formula": "~ 1"}, {}),
        ({"durations": "negative_binomial", "fixed": {"duration_sizes": [1, 1]}}, {}),
        ({"continuous_time": True}, {"time": np.arange(len(GROWTH)) * 0.25}),
    ]
    for settings, given in kinds:
        model = em.HMM(2, n_init=2, random_state=0, **settings).fit(GROWTH, **given)
        assert (model.log_likelihood_, model.n_parameters_) == pytest.approx((plain.log_likelihood_, 7))
        assert_allclose(model.stationary_distribution_, plain.stationary_distribution_, atol=1e-4)


def test_a_skipped_step_takes_the_covariates_before_it():
    model = fitted("covariates")
    blank = ECONOMY.assign(growth=ECONOMY.growth.mask(ECONOMY.index == 30))
    blank.loc[30, "spread"] = blank.spread[29]
    expected = model.filter(blank).drop(index=pd.Timestamp(blank.quarter[30]))
    assert_allclose(model.filter(ECONOMY.drop(index=30)), expected)
    online = model.online_filter()
    online.update(ECONOMY[:30])
    assert_allclose(online.update(ECONOMY[31:]), expected[30:])


def test_weights_repeat_sequences_and_files_stream(tmp_path):
    settings = {"ar_order": 1, "ar_form": "mean", "transition_formula": "~ spread", "random_state": 0}
    X = ECONOMY[["growth", "spread"]].assign(part=ECONOMY.index // 40)
    model = em.HMM(2, **settings).fit(X, groups="part")
    step = model._with(start=model.params_, max_iter=2, tol=0, accelerate=False)
    weighted = step.fit(X, sample_weight=[2, 1, 1, 1, 1, 0], groups="part").history_
    repeated = pd.concat([X[:200], X[:40].assign(part=9)])
    assert_allclose(step.fit(repeated, groups="part").history_, weighted)
    repeated.to_parquet(tmp_path / "rows.parquet", index=False)
    assert_allclose(step.fit(em.scan(tmp_path / "rows.parquet"), groups="part").history_, weighted)


def test_known_states_in_the_mean_form():
    model = fitted("mean form")
    labels = np.where(ECONOMY.index % 9, -1, GROWTH.growth > 0)
    labelled = model._with(n_init="auto").fit(GROWTH, labels=labels)
    result = labelled._result.attached()
    assert labelled._fitted.model.log_likelihood(result.state.params, result.problem.data) == pytest.approx(
        labelled.log_likelihood_
    )
    assert labelled.log_likelihood_ < model.log_likelihood_ - 1


def test_a_marker_with_labelled_deaths():
    is_dead = VISITS.grade == "dead"
    marker = (5 * (VISITS.grade == "severe") + np.random.default_rng(0).normal(size=len(VISITS))).mask(is_dead)
    settings = {"moves": [(0, 1), (0, 2), (1, 2)], "continuous_time": True, "exact_absorption": True, "n_init": 4}
    X = VISITS[["patient", "years"]].assign(marker=marker)
    model = em.HMM(3, **settings, initial=[0.8, 0.2, 0], random_state=0).fit(
        X, labels=np.where(is_dead, 2, -1), **PANEL
    )
    assert model.n_parameters_ == 7
    assert model.means_[1, 0] - model.means_[0, 0] > 3
    assert model.generator_[1, 2] > 3 * model.generator_[0, 2]
    late = model.forecast(X[:1], [60])
    assert late.states.iloc[0, 2] > 0.99
    assert model.means_[0, 0] < late.mean.iloc[0, 0] < model.means_[1, 0]


@pytest.mark.parametrize("scale", [1e-9, 0.3, 40, 1e5])
def test_the_matrix_exponential_and_its_derivative(scale):
    rng = np.random.default_rng(0)
    rates = rng.exponential(scale, (4, 4, 3)) * (rng.random((4, 4, 3)) < 0.6)
    generators = rates - np.eye(4)[..., None] * rates.sum(axis=1, keepdims=True)
    gradients = rng.random(generators.shape)
    found = exponential(generators), *pulled_back(generators, gradients)
    for i in range(3):
        value, slope = linalg.expm_frechet(generators[..., i].T, gradients[..., i])
        assert_allclose([own[..., i] for own in found], [value.T, value.T, slope], atol=1e-9)


def test_the_command_fits_saves_and_predicts(tmp_path):
    saved = tmp_path / "model.json"
    flags = "--model hmm -k 3 --columns grade --group patient --time years --continuous-time --exact-absorption --json"
    pairs = "--moves mild:severe,mild:dead,severe:dead --misclassification mild:severe,severe:mild"
    done = run(f"fit {EXAMPLES}/visits.csv {flags} {pairs} --transition-formula ~smoker --save {saved}")
    assert json.loads(done.stdout)["log_likelihood"] == pytest.approx(fitted("disease").log_likelihood_)
    run(f"predict {saved} {EXAMPLES}/visits.csv -o {tmp_path}/states.csv")
    assert_array_equal(pd.read_csv(tmp_path / "states.csv").state, fitted("disease").predict(VISITS))


@pytest.mark.parametrize(
    ("settings", "X", "given", "message"),
    [
        ({"continuous_time": True}, GROWTH, {}, "needs its time"),
        ({"continuous_time": True, "ar_order": 1}, GROWTH, {}, "do not go together"),
        ({"exact_absorption": True}, GROWTH, {}, "continuous_time=True"),
        ({"durations": "weibull"}, GROWTH, {}, "negative_binomial"),
        ({"durations": "negative_binomial", "initial": "stationary"}, GROWTH, {}, "one transition matrix"),
        ({"ar_order": 1, "family": "t"}, GROWTH, {}, "Gaussian series"),
        ({"ar_order": 1, "shared": ["means"]}, GROWTH, {}, "intercepts"),
        ({"ar_order": 4}, GROWTH[:7], {}, "needs at least 7 complete rows"),
        ({"ar_order": 20, "ar_form": "mean"}, GROWTH, {}, "limit is 20,000"),
        ({"moves": [(0, 2)]}, GROWTH, {}, "names state 2"),
        ({"moves": [0, 1]}, GROWTH, {}, "list of pairs"),
        ({"transition_formula": "y ~ spread"}, ECONOMY, {}, "transition_formula takes terms alone"),
        ({"transition_formula": "~ growth", "family": {"growth": "t"}}, ECONOMY, {}, "shifted copy"),
        (
            {"transition_formula": "~ spread"},
            ECONOMY.assign(spread=ECONOMY.spread.shift(2)),
            {},
            "row 1, column 'spread'",
        ),
        ({"family": "von_mises"}, TRACKS[["turn"]] * 57, {}, "radians"),
        (DISEASE | {"misclassification": []}, VISITS, PANEL, "No path of states can give row"),
        (DISEASE | {"moves": [("mild", "worse")]}, VISITS, PANEL, "state 'worse'"),
        (DISEASE | {"n_components": 2}, VISITS, PANEL, "must be 3"),
    ],
)
def test_refusals(settings, X, given, message):
    with pytest.raises(em.InputError, match=message):
        em.HMM(**settings).fit(X, **given)


def test_continuous_time_keeps_to_the_kind_of_times_of_its_fit(tmp_path):
    numbers = VISITS[VISITS.patient < 40]
    days = pd.to_timedelta(numbers.years, unit="D")
    dates = numbers.assign(years=pd.Timestamp("2000") + days)
    template = em.HMM(**DISEASE, n_init=1, max_iter=2, random_state=0)
    for own, other, cause in ((numbers, dates, "times that are numbers"), (dates, numbers, "rates are per day")):
        model = template.fit(own, **PANEL)
        model.save(tmp_path / "model.json")
        for each in (model, em.load(tmp_path / "model.json")):
            for call in (each.score, each.predict, each.online_filter().update):
                with pytest.raises(em.InputError, match=f"{cause}.*'years' holds"):
                    call(other[:2])
        with pytest.raises(em.InputError, match=cause):
            model.sample(time=other.years[:2])
    assert model.score(numbers.assign(years=days)) == pytest.approx(model.score(dates))
