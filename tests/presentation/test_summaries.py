import re
import shlex
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import emkit as em
from emkit.cli.app import app
from emkit.presentation.grid import Grid
from emkit.presentation.groups import Groups
from emkit.presentation.lines import Line, chance, located
from emkit.presentation.text import rounded

EXAMPLES = Path(__file__).parents[2] / "examples"
QUICK = {"n_init": 1, "random_state": 0}
ITEMS = "alcohol,tobacco,cannabis,truancy,fighting,vandalism,theft"


@pytest.fixture(scope="module")
def birds():
    """Two kinds, far apart in mass, and alike in span."""
    rng = np.random.default_rng(0)
    kind = rng.permutation(np.repeat(["gull", "tern"], [120, 80]))
    mass = np.where(kind == "gull", 5000, 1000) + 200 * rng.normal(size=200)
    span = rng.normal(50, 3, 200)
    return pd.DataFrame({"mass": mass, "span": span, "kind": kind, "site": rng.choice(["north", "south"], 200)})


def printed(*arguments):
    done = CliRunner().invoke(app, ["fit", *map(str, arguments)])
    assert done.exit_code == 0, done.output
    return done


@pytest.mark.parametrize(
    "command",
    [
        "faithful.csv -k 1-3",
        "faithful.csv -k 9 --covariance EEI",
        "faithful.csv --model kmeans -k 30",
        "faithful.csv --model bayesian -k 4",
        "customers.csv -k 3 --family auto --columns age,spend,visits,plan,newsletter",
        f"students.sav --columns {ITEMS} --family categorical -k 2-3",
        "trial.csv --formula 'pain ~ dose' --gate '~ age' --group patient -k 2",
        "relapses.csv --formula 'Surv(months, relapsed) ~ arm + age' --family weibull -k 1",
        "pumps.csv --model hmm --group pump -k 2 --family vibration=gaussian,alarms=poisson",
        "recovery.csv --formula 'pain ~ month + (1 | patient)' -k 2",
        "indicators.csv --model dynamic-factors -k 1",
        "scores.csv --model factors -k 1-2",
        "notes.csv --model topics -k 3",
    ],
)
def test_the_default_fits_one_screen_and_ends_with_the_verdict(command):
    file, *flags = shlex.split(command)
    lines = printed(EXAMPLES / file, *flags).stdout.splitlines()
    assert len(lines) <= 37
    assert max(map(len, lines)) <= 120
    rule = next(i for i, line in enumerate(lines) if line.startswith("---"))
    assert rule < next(i for i, line in enumerate(lines) if line.startswith("Verdict: "))


def test_the_groups_have_the_moments_of_their_rows_and_the_text_is_counted_in_them(birds):
    summary = em.cluster(birds, n_components=2, random_state=0).best_estimator_.summary()
    table = summary.groups.to_frame()
    kinds = table.loc["kind"].idxmax()
    assert table.loc["site"].to_numpy().tolist() == pd.crosstab(birds.site, birds.kind)[kinds].to_numpy().tolist()
    assert table.loc["mass", "mean"].tolist() == pytest.approx(birds.groupby("kind").mass.mean()[kinds].tolist())
    assert table.loc["", "share"].tolist() == pytest.approx(birds.kind.value_counts(normalize=True)[kinds].tolist())
    assert "go with 'kind', which is not in the fit: 100% of the rows" in summary.found[-1]
    assert "and 60% the one" in summary.found[-1]
    traits = {"gull": "high mass", "tern": "low mass"}
    assert summary.side_by_side.described() == [f"component {c}: {traits[kind]}" for c, kind in kinds.items()]


def test_the_command_counts_weighted_rows_that_it_moved_or_dropped(birds, tmp_path):
    rows = birds.assign(n=1 + np.arange(200) % 3, span=birds.span.mask(np.arange(200) % 7 == 0))
    rows.to_csv(file := tmp_path / "birds.csv", index=False)
    text = printed(file, "--formula", "mass ~ span", "-k", 2, "--weights", "n", "--drop-incomplete").stdout
    for kind, total in rows.dropna().groupby("kind").n.sum().items():
        assert sorted(map(int, re.search(rf"{kind} \(rows\) +(\d+) +(\d+)", text).groups())) == [0, total]


def test_an_hmm_names_its_sequences_in_python_and_in_the_command(tmp_path):
    rng = np.random.default_rng(0)
    strained = {"west": 10, "east": 0, "north": 30}
    days = [(pump, day, rng.normal(9 * (day < n))) for pump, n in strained.items() for day in range(50)]
    rows = pd.DataFrame(days, columns=["pump", "day", "load"]).sample(frac=1, random_state=0)
    model = em.HMM(2, **QUICK).fit(rows, groups="pump", time="day")
    assert model.summary().groups.to_frame().loc["pump"][1].to_dict() == {"west": 0.2, "east": 0, "north": 0.6}
    assert model.summary().groups.to_frame().loc["goes next to"].T.to_numpy() == pytest.approx(
        model.params_["transition"]
    )
    assert [text.get_text() for text in model.plot().get_xticklabels()] == rows.pump.unique().tolist()
    rows.to_csv(file := tmp_path / "pumps.csv", index=False)
    command = printed(file, "--model", "hmm", "--group", "pump", "--time", "day", "-k", 2).stdout
    for text in (command, model.summary().brief()):
        assert "Most time in state 1: north (60%) and west (20%)." in text


def test_components_of_unlike_families_share_a_line(faithful):
    model = em.Mixture(2, ["gaussian", "gamma"], **QUICK).fit(faithful[["waiting"]])
    means = model.summary().groups.to_frame().loc["waiting", "mean"]
    assert means @ model.weights_ == pytest.approx(faithful.waiting.mean(), rel=1e-4)


def test_the_full_table_is_behind_a_flag():
    arguments = EXAMPLES / "faithful.csv", "-k", 2
    assert "covariances[" not in printed(*arguments).stdout
    assert "covariances[1, eruptions, waiting]" in printed(*arguments, "--full").stdout


def test_zero_is_tested_only_where_it_means_something(faithful):
    tested = em.GaussianMixture(1).fit(faithful).summary().estimates.to_frame().z.dropna()
    assert list(tested.index) == ["covariances[0, eruptions, waiting]"]
    regression = em.MixtureOfExperts(1, "waiting ~ eruptions").fit(faithful)
    tested = regression.summary().estimates.to_frame().z.dropna()
    slope, covariance = np.polyfit(faithful.eruptions, faithful.waiting, 1, cov=True)
    assert tested.to_dict() == {"coefficients[0, eruptions]": pytest.approx(slope[0] / covariance[0, 0] ** 0.5, 0.01)}


def test_messages_name_an_item_and_its_label():
    answers = pd.DataFrame({"tea": ["no", "some", "some", "much", "no", "some"] * 9})
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = em.Mixture(2, "categorical", **QUICK).fit(answers, labels=[0, 0, 0, 1, 1, 1] * 9)
    for message in (model.diagnose().reason, model.summary().notes[0], *(str(own.message) for own in caught)):
        assert "probabilities[0, tea=much]" in message


def test_a_message_names_the_predictor_and_keeps_other_brackets():
    rows = pd.DataFrame({"y": np.arange(20.0) % 7, "dose": np.arange(20.0), "arm": [0.0, 1.0] * 10})
    model = em.MixtureOfExperts(1, "y ~ dose + arm").fit(rows)
    assert model._view.labelled("coefficients[0, 2] and other[1] move") == "coefficients[0, arm] and other[1] move"


def test_the_candidates_read_by_size_and_none_comes_twice(faithful):
    structures = ["full", "tied", "EEV", "diag"]
    choice = em.select(em.GaussianMixture(**QUICK), faithful, n_components=[2, 1], covariance_type=structures)
    table = choice.summary().to_frame().reset_index()
    assert table.k.tolist() == ["1"] * 2 + ["2"] * 4  # One component is correlated, or it is not.
    assert table.model[1] == "no correlations (diag)"
    assert table["above the best"].min() == 0
    assert choice.summary(2).to_frame().index.get_level_values("k").tolist() == ["1", "2"]


def test_users_text_stays_text_in_every_form():
    grid = Grid(["a|b", "n"], [["[x]_1 & <i>\n", "5%"]], numbers=[["name", "n"], ["x", 0.0501]])
    assert grid.to_markdown().splitlines() == [r"| a\|b | n |", "| :-- | --: |", r"| \[x\]\_1 \& \<i\>\\n | 5% |"]
    assert r"{[}x]\_1 \& \textless{}i\textgreater{}\textbackslash{}n & 5\% \\" in grid.to_latex().splitlines()
    assert "<i>" not in grid._repr_html_()
    assert grid.to_frame().n["x"] == 0.0501


@pytest.mark.parametrize(
    ("value", "scale", "text"),
    [(3689.3, 279, "3,689"), (18.311, 0.73, "18.31"), (-0.001, 1, "0.0"), (1e9 + 0.26, 3, "1,000,000,000.3"),
     (1.2341e-9, 2e-11, "1.234e-09"), (2.5e30, 1e29, "2.50e+30"), (np.nan, 1, "")],
)  # fmt: skip
def test_numbers_are_rounded_to_what_matters(value, scale, text):
    assert rounded(value, scale) == text


def test_groups_at_one_place_are_told_apart_by_their_spread():
    groups = Groups("state", range(2), [located("return", "mean", np.array([0.1, 0.0]), "sd", np.array([1.0, 3.0]))])
    assert groups.described() == ["state 0: narrow spread of return", "state 1: wide spread of return"]


@pytest.mark.parametrize("seed", range(25))
def test_any_table_is_cut_to_the_screen_and_keeps_what_tells_most(seed):
    rng = np.random.default_rng(seed)
    k = int(rng.choice([2, 3, 7, 12, 40, 300]))
    unit = 10.0 ** rng.integers(-12, 12)
    shares = rng.dirichlet(np.full(k, 5))
    lines = [Line("", "share", shares, "share")]
    for j in range(rng.integers(60)):
        lines.append(located(f"x{j}", "mean", unit * rng.normal(size=k), "sd", np.full(k, 9 * unit)))
    for j in range(rng.integers(9)):
        table = rng.dirichlet(np.full(6, 50), k)
        lines += [chance(f"item{j}", f"answer {i}", own, "it", True) for i, own in enumerate(table.T)]
    lines.append(located("telling", "mean", np.arange(k) * 1.0, "sd", np.full(k, 0.1)))
    text = Groups("component", range(k), lines, shares).text(22)
    assert len(text) <= 22
    assert max(map(len, text)) <= 120
    assert any(line.startswith("telling") for line in text) or "telling" in text[0]
