"""A kind of model that is no mixture gets everything from its two files and one line of the registry."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import run
from scipy import linalg, optimize, stats

import emkit as em
from emkit import registry

RNG = np.random.default_rng(0)
SERIES = pd.DataFrame({"flow": RNG.normal(0, 1, 150).cumsum() + RNG.normal(0, 3, 150)})


@pytest.fixture(autouse=True)
def registered(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.setitem(registry.MODELS, "LocalLevel", registry.Kind("level.estimator", "level"))
    monkeypatch.chdir(tmp_path)


def log_likelihood(step, noise):
    """The differences are a moving average, with a tridiagonal covariance."""
    covariance = linalg.toeplitz([step + 2 * noise, -noise] + [0] * (len(SERIES) - 3))
    return stats.multivariate_normal.logpdf(np.diff(SERIES.flow), cov=covariance)


@pytest.fixture
def model():
    return em.LocalLevel(random_state=0).fit(SERIES)


def test_it_reaches_the_maximum_and_has_criteria(model):
    best = optimize.minimize(lambda logs: -log_likelihood(*np.exp(logs)), [0, 2])
    assert [model.params_["step"], model.params_["noise"]] == pytest.approx(np.exp(best.x), rel=1e-3)
    assert model.bic() == pytest.approx(2 * best.fun + 2 * np.log(149))
    assert model.aic(SERIES) == pytest.approx(2 * best.fun + 4)
    assert model.diagnose().verdict == "maximum"


def test_selection_ranks_its_settings(model):
    choice = em.select(em.LocalLevel(random_state=0), SERIES, tied=[True, False])
    assert choice.best_params_ == {"tied": False}
    assert choice.best_score_ == pytest.approx(model.bic())
    tied = optimize.minimize_scalar(lambda log: -log_likelihood(np.exp(log), np.exp(log)))
    assert choice.rows_[1]["log_likelihood"] == pytest.approx(-tied.fun)
    for criterion in ("icl", "cv"):
        with pytest.raises(em.InputError, match="LocalLevel"):
            em.select(em.LocalLevel(), SERIES, tied=[True, False], criterion=criterion)


def test_it_has_a_summary_a_plot_and_a_report(model):
    error = f"{model.standard_errors()['noise']:#.4g}"
    assert error in str(model.summary())
    assert model.plot().has_data()
    model.report("report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    assert all(words in page for words in (error, "150 rows", "em.LocalLevel(random_state=0)"))


def test_it_is_saved_and_loaded(model):
    model.save("model.json")
    for again in (em.load("model.json"), pickle.loads(pickle.dumps(model))):
        assert type(again) is em.LocalLevel
        assert again.params_ == model.params_
        assert again.bic(SERIES) == model.bic()
        assert str(again.summary()) == str(model.summary())


def test_the_command_fits_it(model):
    SERIES.to_csv("rows.csv", index=False)
    found = json.loads(run("fit rows.csv --model level --json --save model.json").stdout)
    assert found["bic"] == pytest.approx(model.bic())
    assert em.load("model.json").params_ == pytest.approx(model.params_, rel=1e-4)
    assert "--noise is for --model mixture" in run("fit rows.csv --model level --noise", status=2).stderr
