"""The n of BIC counts the independent units of which anything is observed."""

import numpy as np
import pandas as pd
import pytest
from every_model import POINTS, made
from numpy.random import default_rng

import emkit as em

WITH_BLANKS = POINTS.reindex(range(300))


def n_of(model, *data, **given):
    return np.exp((model.bic(*data, **given) - model.aic(*data, **given)) / model.n_parameters_ + 2)


@pytest.mark.parametrize("kind", ["GaussianMixture", "HMM", "FactorAnalysis"])
def test_blank_rows_do_not_count(kind, tmp_path):
    model = made(kind).fit(WITH_BLANKS)
    model.save(tmp_path / "model.json")
    assert [n_of(model), n_of(model, WITH_BLANKS), n_of(em.load(tmp_path / "model.json"))] == pytest.approx([120] * 3)
    assert f"{model.bic():.3f}" in str(model.summary())


def test_blank_rows_do_not_change_the_choice():
    X = default_rng(0).normal(np.repeat([0, 2.9], 60))[:, None]
    model = em.GaussianMixture(random_state=0)
    tables = [em.select(model, data, n_components=[1, 2]).table_["bic"] for data in (X, np.r_[X, np.nan * X])]
    assert list(tables[0]) == pytest.approx(list(tables[1]))


def test_a_blank_row_counts_if_it_has_a_label_and_others_by_their_weights():
    labels = np.where(np.arange(300) >= 290, 0, -1)
    assert n_of(made("GaussianMixture").fit(WITH_BLANKS, None, np.full(300, 2), labels=labels)) == pytest.approx(260)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_mixture_of_groups_counts_the_groups(streamed, tmp_path):
    data = WITH_BLANKS.assign(unit=np.arange(300) // 10)
    data.to_parquet(path := tmp_path / "rows.parquet")
    model = made("GaussianMixture").fit(em.scan(path) if streamed else pd.read_parquet(path), groups="unit")
    assert n_of(model) == pytest.approx(12)
