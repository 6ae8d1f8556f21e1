"""The ordinal family and direct effects, against Poisson regressions and a likelihood written out in full."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from commands import run
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import softmax
from simulate_files import ACTS, students
from statsmodels.tools.numdiff import approx_hess

import emkit as em
from emkit.testing import Column

GAPPY = students()[ACTS]
WHOLE = GAPPY.dropna().astype(int)
LINK = [("tobacco", "cannabis")]


@pytest.mark.parametrize(
    ("family", "pairs", "terms"),
    [
        ("ordinal", [], "k:(a + b + c)"),
        ("ordinal", ["ab", "bc"], "k:(a + b + c) + a:b + b:c"),
        ("categorical", ["ab"], "k:(C(a) + C(b) + C(c)) + C(a):C(b)"),
        ("categorical", ["ab", "bc", "ac"], "k:(C(a) + C(b) + C(c)) + C(a):C(b) + C(b):C(c) + C(a):C(c)"),
    ],
)
def test_with_known_classes_it_is_a_poisson_regression(family, pairs, terms):
    data = WHOLE.iloc[:, :3].set_axis(list("abc"), axis=1).replace({"a": {3: 5}})
    classes = (WHOLE.theft > 1).astype(int)
    cells = data.assign(k=classes).astype("category").groupby(list("abck"), observed=False).size()
    cells = cells.reset_index(name="n").astype(int)
    theirs = smf.poisson(f"n ~ k + C(a) + C(b) + C(c) + {terms}", cells).fit(disp=0, maxiter=100)
    model = em.Mixture(2, family, direct_effects=[tuple(pair) for pair in pairs]).fit(data, labels=classes)
    assert model.log_likelihood_ == pytest.approx(cells.n @ np.log(theirs.predict() / len(data)), abs=1e-6)
    assert model.n_parameters_ == len(theirs.params) - 1
    effects = [name for name in theirs.params.index if ":" in name and "k" not in name]
    ours = model.log_odds_ratios().sort_values("estimate")
    assert_allclose(ours.estimate, theirs.params[effects].sort_values(), atol=1e-5)
    assert_allclose(ours.error, theirs.bse[theirs.params[effects].sort_values().index], rtol=1e-4)


def test_hidden_classes_with_gaps_equal_a_direct_maximisation():
    data = GAPPY.iloc[:400, :4]
    cells = np.indices((3,) * 4).reshape(4, -1)
    possible = ((data.to_numpy()[..., None] == cells + 1) | data.isna().to_numpy()[..., None]).all(axis=1)

    def loss(theta):
        common = np.c_[np.zeros(4), theta[:8].reshape(4, 2)][np.arange(4)[:, None], cells].sum(axis=0)
        logs = common + theta[12] * cells[1] * cells[2] + np.outer([0, 1], theta[8:12] @ cells)
        return -np.log(possible @ (softmax([0, theta[13]]) @ softmax(logs, axis=1))).sum()

    best = minimize(loss, np.r_[-np.ones(8), np.ones(4), 0, 0])
    model = em.Mixture(2, "ordinal", direct_effects=LINK, random_state=0).fit(data)
    assert (model.log_likelihood_, model.n_parameters_) == (pytest.approx(-best.fun, abs=1e-5), 14)
    error = np.linalg.inv(approx_hess(best.x, loss))[12, 12] ** 0.5
    assert_allclose(model.log_odds_ratios()[["estimate", "error"]], [[best.x[12], error]], rtol=1e-3)
    for name, errors in model.standard_errors().items():
        assert_allclose(model.standard_errors("oakes")[name], errors, rtol=1e-4)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 5), st.lists(st.integers(1, 7), min_size=1, max_size=3))
def test_the_m_step_matches_the_sufficient_statistics_from_any_start(seed, k, sizes):
    rng = np.random.default_rng(seed)
    family = em.families.Ordinal().bound(k, [Column(j, levels=tuple(range(n))) for j, n in enumerate(sizes)])
    constraint = family.simplex
    counts = (rng.poisson(rng.lognormal(0, 2, constraint.shape)) + (np.arange(max(sizes)) == 0)) * constraint.exists
    table = constraint.maximize(counts, rng.random(constraint.shape) ** rng.choice([1, 30]))
    residuals = counts - counts.sum(axis=2, keepdims=True) * table
    assert_allclose(np.c_[residuals.sum(axis=0), (residuals @ np.arange(max(sizes))).T], 0, atol=1e-7 * counts.sum())
    assert constraint.contains(table)
    assert constraint.size == sum(n - 1 + (k - 1) * (n > 1) for n in sizes)


def test_a_direct_effect_mends_the_residual_association_and_the_choice(tmp_path):
    choice = em.select(em.Mixture(3, "ordinal", random_state=0), GAPPY, direct_effects=[None, LINK])
    model = choice.best_estimator_
    assert model.direct_effects == LINK
    assert model.residual_associations().set_index(["first", "second"]).residual[LINK[0]] < 2
    assert model.profile().loc["cannabis"].sum().tolist() == pytest.approx([1, 1, 1])
    filled = model.impute(GAPPY, draw=True, random_state=0)
    assert filled.isin([1, 2, 3]).all(axis=None)
    assert filled.where(GAPPY.notna()).equals(GAPPY)
    model.save(tmp_path / "model.json")
    loaded = em.load(tmp_path / "model.json")
    assert_allclose(loaded.predict_proba(GAPPY), model.predict_proba(GAPPY))
    pd.testing.assert_frame_equal(loaded.attach(GAPPY).log_odds_ratios(), model.log_odds_ratios())
    model.report(tmp_path / "report.html")
    assert "tobacco=1, cannabis=2" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_class_that_never_leaves_the_lowest_level_is_on_the_boundary():
    classes = np.arange(len(WHOLE)) % 2
    data = WHOLE.iloc[:, :2].assign(alcohol=np.where(classes, WHOLE.alcohol, 1))
    model = em.Mixture(2, "ordinal").fit(data, labels=classes)
    assert model.diagnose().verdict == "boundary"
    chances = model.params_["probabilities"][1, 0]
    assert_allclose(
        model.standard_errors()["probabilities"][1, 0] ** 2, chances * (1 - chances) / classes.sum(), rtol=1e-3
    )


def test_text_needs_an_order(tmp_path):
    names = ["never", "sometimes", "often"]
    words = WHOLE.map(lambda code: names[code - 1])
    expected = em.Mixture(2, "ordinal", random_state=0).fit(WHOLE).log_likelihood_
    for family, data in [
        (em.families.Ordinal(levels=names), words),
        ("ordinal", words.astype(pd.CategoricalDtype(names, True))),
    ]:
        assert em.Mixture(2, family, random_state=0).fit(data).log_likelihood_ == pytest.approx(expected)
    for data in (words, words.astype("category")):
        with pytest.raises(em.InputError, match="no order"):
            em.Mixture(2, "ordinal").fit(data)
    (4 * WHOLE).to_csv(file := tmp_path / "codes.csv", index=False)  # As text, 12 would come first.
    assert f"{expected:.4f}" in run(f"fit {file} -k 2 --family ordinal --full").stdout
    assert "joint" in run(f"fit {file} -k 2 --family ordinal --direct-effect Tobacco,cannabis").stdout


def test_ordinal_states_of_an_hmm():
    model = em.HMM(2, "ordinal", random_state=0, n_init=2).fit(WHOLE[:300])
    assert_allclose(
        model.standard_errors()["probabilities"], model.standard_errors("oakes")["probabilities"], rtol=1e-3
    )


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"direct_effects": ("tobacco", "cannabis")}, "list of pairs"),
        ({"direct_effects": [("tobacco", "snuff")]}, "'snuff'"),
        ({"direct_effects": [("theft", "theft")]}, "with itself"),
        ({"direct_effects": LINK, "family": "poisson"}, "'tobacco' is none of those"),
        ({"direct_effects": list(pairwise(ACTS))}, "6,561, and the limit is 5,000"),
        (
            {"fixed": {"probabilities": np.where(np.eye(3)[0, :, None, None], np.full((7, 3), 1 / 3), np.nan)}},
            "or none",
        ),
        ({"start": {"probabilities": np.eye(3)[:, None].repeat(7, 1) * 0.7 + 0.1}}, "log-linear form"),
    ],
)
def test_bad_settings(asked, message):
    with pytest.raises(em.InputError, match=message):
        em.Mixture(3, **{"family": "ordinal"} | asked).fit(WHOLE)
