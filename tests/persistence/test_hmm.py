"""A saved, pickled or cloned HMM is the same model."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from hmm_series import INTERLEAVED, SERIES, VALUES, by_hand, hmm
from numpy.testing import assert_allclose, assert_equal
from sklearn.base import clone

import emkit as em

SETTINGS = {
    "plain": {},
    "n_mix": {"n_mix": 2, "prior": True},
    "stationary": {"initial": "stationary"},
    "held start": {"initial": np.array([0.3, 0.7])},
    "fixed": {"fixed": {"transition": [[0.9, 0.1], [np.nan, np.nan]]}},
    "zeros": {"start": {"transition": np.array([[0.9, 0.1], [0, 1]])}},
    "t": {"family": {"x": "t"}},
}


@pytest.mark.filterwarnings("ignore::emkit.FitWarning")
@pytest.mark.parametrize("kind", SETTINGS)
def test_copies_are_the_same_model(kind, tmp_path):
    model = hmm(**SETTINGS[kind]).fit(INTERLEAVED, groups="id")
    model.save(tmp_path / "model.json")
    loaded = em.load(tmp_path / "model.json")
    for copy in (loaded, pickle.loads(pickle.dumps(model)), clone(model).fit(INTERLEAVED, groups="id")):
        assert_equal(copy.params_, model.params_)
        assert_equal(copy.predict_proba(SERIES), model.predict_proba(SERIES))
        assert str(copy.summary().entries) == str(model.summary().entries)
        assert str(copy.attach(INTERLEAVED, groups="id").summary()) == str(model.summary())  # It names the sequences.
    assert_allclose(loaded.attach(INTERLEAVED).icl(), model.icl())
    assert_allclose(clone(loaded).fit(INTERLEAVED, groups="id").log_likelihood_, model.log_likelihood_)


def test_a_fit_to_one_sequence_still_starts_uniformly(tmp_path):
    model = hmm().fit(VALUES)
    model.save(tmp_path / "model.json")
    assert_allclose(em.load(tmp_path / "model.json").filter([[np.nan]]), [[0.5, 0.5]])


def test_a_file_of_the_first_format_loads():
    model = em.load(Path(__file__).parent / "saved" / "hmm_1.json")
    expected = sum(by_hand(model, part[["x"]].to_numpy(), model.initial_)[1] for _, part in SERIES.groupby("id"))
    assert_allclose([model.score_samples(INTERLEAVED).sum(), model.log_likelihood_], expected)
    assert model.standard_errors()["transition"].all()
