import multiprocessing
import time

import numpy as np
import pytest
from streamed import as_parquet, frame

import emkit as em

TABLE = frame()
COUNTS = np.random.default_rng(0).poisson(0.4, (80, 60))
CASES = {
    "gaussian": (em.GaussianMixture(4, n_init=1), TABLE[["u", "v"]]),
    "kmeans": (em.KMeans(9, start={"means": TABLE[["u", "v"]][:9].to_numpy()}), TABLE[["u", "v"]]),
    "hmm": (em.HMM(3, n_init=1, start={"means": [[0.0], [1.0], [3.0]]}), TABLE[["signal"]]),
    "experts": (em.MixtureOfExperts(3, "count ~ x", "poisson", n_init=1), TABLE),
    "topics": (em.TopicModel(3, start={"topics": (COUNTS[:3] + 1) / (COUNTS[:3] + 1).sum(axis=1)[:, None]}), COUNTS),
}


def interrupt_at(when):
    def callback(iteration):
        if iteration.iteration >= when:
            raise KeyboardInterrupt

    return callback


@pytest.fixture(autouse=True)
def every_iteration(monkeypatch):
    monkeypatch.setattr("emkit.engine.checkpoint._SPARING", 0)


@pytest.mark.filterwarnings("ignore::emkit.FitWarning")
@pytest.mark.parametrize("name", CASES)
def test_an_interrupted_fit_goes_on_to_the_same_bits(name, tmp_path):
    estimator, X = CASES[name]
    estimator, path, seen = estimator._with(random_state=3), tmp_path / "progress", []
    expected = estimator._with().fit(X, callback=lambda step: seen.append(step.iteration))
    with pytest.raises(KeyboardInterrupt):
        estimator.fit(X, checkpoint=path, callback=interrupt_at(middle := seen[len(seen) // 3]))
    resumed = []
    estimator.fit(X, checkpoint=path, callback=lambda step: resumed.append(step.iteration))
    assert resumed == seen[seen.index(middle) + 1 :] != []
    np.testing.assert_array_equal(estimator.history_, expected.history_)
    for name, values in expected.params_.items():
        np.testing.assert_array_equal(estimator.params_[name], values)


def test_without_a_seed_the_checkpoint_keeps_one(tmp_path):
    X = as_parquet(TABLE[["u", "v"]], [1000], tmp_path)
    first, second = (em.GaussianMixture(3).fit(X, checkpoint=tmp_path / "progress") for _ in range(2))
    np.testing.assert_array_equal(first.history_, second.history_)


def test_other_data_settings_and_files_are_refused_and_left_alone(tmp_path):
    X, path = TABLE[["u", "v"]].to_numpy(), tmp_path / "progress"
    em.GaussianMixture(2, random_state=0).fit(X, checkpoint=path)
    kept, changed = path.read_bytes(), X.copy()
    changed[1234, 1] += 1e-3
    for k, other, cause in [(2, X[1:], "rows"), (2, changed, "likelihood"), (3, X, "n_components")]:
        with pytest.raises(em.InputError, match=f"other data, or with other settings: .*{cause}"):
            em.GaussianMixture(k, random_state=0).fit(other, checkpoint=path)
    assert path.read_bytes() == kept
    path.write_text("my thesis")
    with pytest.raises(em.InputError, match="not a checkpoint"):
        em.GaussianMixture(2).fit(X, checkpoint=path)
    assert path.read_text() == "my thesis"


def long_fit(folder):
    model = em.GaussianMixture(4, n_init=1, random_state=0, max_iter=400, tol=0, n_jobs=1)
    return model.fit(TABLE[["u", "v"]], checkpoint=folder and folder / "progress")


def fit_and_save_for_ever(folder, started):
    model = em.GaussianMixture(2, n_init=1, random_state=0, n_jobs=1).fit(TABLE[["u"]])
    model.save(folder / "m.json")
    original = em.engine.checkpoint.Checkpoint._write
    em.engine.checkpoint.Checkpoint._write = lambda self: (original(self), model.save(folder / "m.json"), started.set())
    long_fit(folder)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="It would take too long.")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_killed_at_random_moments(tmp_path):
    expected, context = long_fit(None), multiprocessing.get_context("fork")
    for delay in np.random.default_rng(0).uniform(0, 0.03, 12):
        process = context.Process(target=fit_and_save_for_ever, args=(tmp_path, started := context.Event()))
        process.start()
        assert started.wait(60)
        time.sleep(delay)
        process.kill()
        process.join()
        assert em.load(tmp_path / "m.json").n_components == 2
    np.testing.assert_array_equal(long_fit(tmp_path).history_, expected.history_)
