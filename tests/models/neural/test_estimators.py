"""What both networks do as every estimator does."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from commands import run
from every_model import NETWORKS, POINTS, fitted, made
from hypothesis import given, settings
from hypothesis import strategies as st
from latent import failed_checks
from numpy.testing import assert_allclose, assert_array_equal

import emkit as em

both = pytest.mark.parametrize("kind", NETWORKS)
X = POINTS.to_numpy()


def kept(kind):
    return em.load(Path(__file__).parents[2] / "persistence" / "saved" / f"{kind.lower()}.json")


@both
def test_the_weights_of_a_kept_file_still_mean_the_same(kind):
    pytest.importorskip("torch")
    assert kept(kind).score(POINTS) == pytest.approx(kept(kind).lower_bound_ / 120, abs=0.1)


@both
def test_without_pytorch_it_says_what_to_install(kind, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ImportError, match=r"emkit\[torch\]"):
        getattr(em, kind)().fit(POINTS)
    saved = kept(kind)
    assert "Lower bound" in str(saved.summary())
    for call in (saved.sample, lambda: saved.score_samples(POINTS), lambda: saved.impute(POINTS * np.nan)):
        with pytest.raises(ImportError, match=r"emkit\[torch\]"):
            call()
    POINTS.to_csv("rows.csv", index=False)
    assert "emkit[torch]" in run("fit rows.csv --model diffusion", status=2).stderr


@both
def test_a_seed_gives_the_same_fit_and_touches_no_global_state(kind):
    torch = pytest.importorskip("torch")
    before = torch.get_rng_state(), torch.get_num_threads()
    first = made(kind, max_iter=1, tol=0).fit(X)
    with torch.no_grad():
        again = made(kind, max_iter=1, tol=0, n_jobs=2).fit(torch.tensor(X))
    assert_array_equal(again.history_, first.history_)
    assert_array_equal(again.sample(3), first.sample(3))
    assert made(kind, max_iter=1, tol=0, random_state=1).fit(X).lower_bound_ != first.lower_bound_
    assert torch.equal(before[0], torch.get_rng_state())
    assert before[1] == torch.get_num_threads()


@both
def test_a_row_s_score_does_not_depend_on_the_others(kind):
    model = fitted(kind)
    holed = np.where(np.eye(120, 4), np.nan, X)
    scores = model.score_samples(holed)

    @settings(max_examples=5, derandomize=True, deadline=None, database=None)
    @given(st.lists(st.integers(0, 119), min_size=1, max_size=9))
    def check(rows):
        assert_allclose(model.score_samples(holed[rows]), scores[rows], atol=1e-8)

    check()


@both
def test_a_wild_row_scores_low_and_spoils_no_other(kind):
    scores = fitted(kind).score_samples(np.r_[X[:2], [[1e4, 0, 0, 0], [0, -1e100, np.nan, 0]]])
    assert_allclose(scores[:2], fitted(kind).score_samples(X[:2]))
    assert (scores[2:] < -1e4).all()


@both
def test_rows_without_weight_or_cells_count_for_nothing(kind):
    plain = made(kind, max_iter=1, tol=0).fit(X)
    padded = made(kind, max_iter=1, tol=0).fit(np.r_[X, X + 50], sample_weight=np.repeat([1, 0], 120))
    assert_allclose(padded.history_, plain.history_)


@both
def test_copies_agree(kind, tmp_path):
    model = fitted(kind)
    model.save(tmp_path / "model.json")
    for other in (em.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(other.score_samples(POINTS), model.score_samples(POINTS))
        assert str(other.summary()) == str(model.summary())
        assert other.attach(POINTS).lower_bound_ == model.lower_bound_


@both
def test_a_callback_sees_and_stops_the_training(kind, capsys):
    model = made(kind, verbose=1, max_iter=9).fit(X, callback=lambda iteration: iteration.iteration == 2)
    assert (model.n_iter_, model.stop_reason_) == (2, "callback")
    assert "Iteration 2, objective" in capsys.readouterr().out
    with pytest.warns(em.FitWarning, match="not_converged"):
        made(kind, max_iter=1, tol="auto").fit(X)


@both
def test_pictures_and_the_report(kind, tmp_path):
    model = fitted(kind)
    data, drawn = model.plot(columns=["d", "b"])[0, 0].lines
    assert_array_equal(data.get_xydata(), POINTS[["d", "b"]])
    assert drawn.get_xydata().mean() == pytest.approx(X.mean(), abs=1)
    assert model.plot(kind="trace").lines[1].get_ydata().max() == pytest.approx(model.held_out_bound_, abs=0.5)
    assert model.plot(columns="a").patches
    model.report(tmp_path / "report.html")
    assert f"em.{kind}(" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_command_line(tmp_path, monkeypatch):
    model = fitted("VariationalAutoencoder")
    monkeypatch.chdir(tmp_path)
    POINTS.to_csv("rows.csv", index=False)
    found = json.loads(run("fit rows.csv --model autoencoder -k 1 --hidden none --json").stdout)
    assert found["lower_bound"] == pytest.approx(em.FactorAnalysis(1).fit(POINTS).log_likelihood_, abs=2)
    model.save("model.json")
    run("predict model.json rows.csv -o out.csv")
    assert_allclose(
        em.read("out.csv")[["latent_0", "log_density"]], np.c_[model.transform(X), model.score_samples(X)], atol=1e-4
    )
    for flags, message in [("-k 2", "has no components"), ("--hidden 3x", "--hidden takes"), ("--stream", "streamed")]:
        assert message in run(f"fit rows.csv --model diffusion {flags}", status=2).stderr


def test_they_are_ranked_beside_mixtures_and_factors():
    others = [em.FactorAnalysis(1), em.GaussianMixture(2, random_state=0)]
    choice = em.select([*others, *(made(kind) for kind in NETWORKS)], POINTS, criterion="cv", cv=2)
    found = {row["model"].partition("(")[0]: row["cv_of"] for row in choice.rows_}
    alone = em.select(made("Diffusion"), POINTS, cv=2)
    assert alone.best_score_ in choice.table_.cv.tolist()
    assert (
        choice.best_score_ < alone.best_score_ < -2 * em.GaussianMixture(covariance_type="diag").fit(X).log_likelihood_
    )
    assert [found[kind] for kind in ("FactorAnalysis", *NETWORKS)] == [
        "log-likelihood",
        "importance bound",
        "lower bound",
    ]
    assert "lower bound" in str(choice)


@both
def test_refusals(kind, monkeypatch, tmp_path):
    monkeypatch.setattr(pytest.importorskip("torch").cuda, "device_count", lambda: 0)
    with pytest.raises(em.InputError, match="needs a GPU"):
        made(kind, device="cuda").fit(X)
    with pytest.raises(em.InputError, match="no checkpoint"):
        made(kind).fit(X, checkpoint=tmp_path / "progress")


@both
def test_check_estimator(kind):
    assert failed_checks(made(kind, max_iter=0)).keys() <= {"check_transformer_n_iter"}  # It wants an iteration.
